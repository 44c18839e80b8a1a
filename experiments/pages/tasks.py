"""The tables of `experiments.tasks` and `experiments.pretraining`."""

from statistics import mean

from experiments import pretraining as pretraining_runs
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


def pretraining() -> Rows:
    """A gain is in points over the same shape from a random start, and has its range over the seeds."""
    found, tasks = results("pretraining"), pretraining_runs.TASKS
    yield "run", "held-out loss", "epochs", *(each for task in tasks for each in (f"`{task}`", "gain"))
    for name, run in ((name, found[name]) for name in pretraining_runs.RUNS if name in found):
        losses = (f"`{loss}` {a:.2f} to {b:.2f}" for loss, (a, b) in run["held_out_losses"].items())
        cells = [f"`{name}`", "; ".join(losses), f"{run['epochs']:.1f}"]
        for task in tasks:
            ours, control = run["pretrained"][task], run["random"][task]
            gains = [100 * (a - b) for a, b in zip(ours, control, strict=True)]
            cells += f"{mean(ours):.1%}", f"{mean(gains):+.1f} ({min(gains):+.0f} to {max(gains):+.0f})"
        yield cells
