"""The tables of `experiments.asking`."""

from distill.host.formatting import duration, size
from experiments.asking import RUNS
from experiments.pages.cells import Rows, results


def scores() -> Rows:
    yield "run", "calls", "the assistant's base", "teacher", "assistant", "student", "bytes", "took"
    found = results("asking")
    for name in filter(found.__contains__, RUNS):
        run, metrics = found[name], found[name]["metrics"]
        teacher = f"{run['teacher_score']:.2%}" if "teacher_score" in run else ""
        accuracies = teacher, f"{run['assistant_score']:.2%}", f"{metrics['score']:.2%}"
        took = (
            f"{duration(metrics['seconds'])}, {run['threads']} {'core' if run['threads'] == 1 else 'cores'}"
        )
        base = metrics["asking"]["base"].partition("/")[2]
        yield f"`{name}`", f"{metrics['asking']['calls']:,}", base, *accuracies, size(metrics["bytes"]), took


def update() -> Rows:
    run = results("asking")["banking77-update"]
    yield "the 70 old intents, before", "after", "mean recall of the seven new", "texts asked", "asked twice"
    old, recalls = run["old_intents"], run["recall_of_added"].values()
    shares = old["old_score"], old["score"], sum(recalls) / len(recalls)
    yield *(f"{share:.2%}" for share in shares), f"{run['texts_asked']:,}", f"{run['asked_twice']:,}"
