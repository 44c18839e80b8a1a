"""The table of `experiments.tasks`."""

from experiments.pages.cells import Rows, processor, results
from experiments.tasks import RUNS


def scores() -> Rows:
    yield "run", "metric", "score", "95% interval", "teacher", "TF-IDF", "parameters", "minutes", "CPU"
    found = results("tasks")
    for name, run in ((name, found[name]) for name in RUNS if name in found):
        of = run["metrics"]
        score = f"{100 * of['score']:.2f}", " to ".join(f"{100 * end:.1f}" for end in of["interval"])
        others = (f"{100 * of[key]:.2f}" if of.get(key) else "" for key in ("teacher_score", "tfidf_score"))
        costs = f"{of['params']:,}", f"{run['wall_seconds'] / 60:.0f}", processor(run)
        yield f"`{name}`", of["metric"], *score, *others, *costs
