"""The tables of `experiments.ablations`."""

from collections.abc import Iterator
from statistics import mean, stdev

from distill.host.formatting import duration
from experiments.ablations import cells, file_name
from experiments.pages.cells import Result, Rows, metric, seeds, spread

_COLUMNS = ("distance", "agreement", "accuracy", "training", "seeds")


def _variants(set_: str) -> Iterator[tuple[str, list[Result]]]:
    names = dict.fromkeys(variant for each, variant, _ in cells() if each == set_)
    return ((name, runs) for name in names if (runs := seeds("ablations", file_name(set_, name))))


def _cells(runs: list[Result]) -> tuple[str, ...]:
    distances = [run["distance"] for run in runs]
    distance = f"{mean(distances):.2f}" + (f" ± {stdev(distances):.2f}" if len(runs) > 1 else "")
    training = duration(mean(run["metrics"]["phase_seconds"]["training"] for run in runs))
    return (
        distance,
        spread(metric(runs, "agreement")),
        spread(metric(runs, "score")),
        training,
        str(len(runs)),
    )


def sst2() -> Rows:
    yield "variant", *_COLUMNS
    for name, runs in _variants("sst2"):
        yield name, *_cells(runs)


def other_sets() -> Rows:
    yield "data", "teacher", "variant", *_COLUMNS
    for set_ in dict.fromkeys(each for each, _, _ in cells() if each != "sst2"):
        for name, runs in _variants(set_):
            yield f"`{set_}`", spread(metric(runs, "teacher_score")[:1]), name, *_cells(runs)
