"""The tables of `experiments.search`."""

import math
from itertools import accumulate, product
from pathlib import Path
from statistics import mean

import numpy as np

from distill.host.formatting import size
from distill.report.standings import Scored, milliseconds, scored
from distill.report.study import Length, Study
from distill.search.results import correlation_net_of_size
from experiments.pages.cells import Result, Rows, results, seeds
from experiments.search import LEAST, MOST, SETS

# The volume is measured from a little over the largest size, and from twice the presets' median distance.
_WORST_SIZE, _WORST_DISTANCE = 1.1 * MOST, 2
_AS_GOOD_BY: tuple[tuple[str, Length, str], ...] = (
    ("distance, in the first rung", "short", "merit"),
    ("distance, in the last rung", "full", "merit"),
    ("validation accuracy, in the last rung", "full", "val_score"),
)


def _study(result: Result) -> Study:
    return Study.from_data(Path(), result["study"])


def finalists() -> Rows:
    yield "data", "model", "distance", "validation", "test", "bytes", "p95", "share of its epochs", ""
    for set_, study in _whole_studies():
        for run in sorted(scored(study, "full"), key=lambda run: run.figures.bytes):
            entry, of = run.entry, run.figures
            name = f"trial {entry.number}, {f'`{entry.preset}`' if entry.preset else 'searched'}"
            remark = "recommended" if entry.recommended else "frontier" if entry.on_frontier else ""
            costs = size(of.bytes), milliseconds(of.p95_ms), f"{entry.epochs_share:.0%}"
            scores = f"{of.distance:.2f}", f"{of.val_score:.1%}", f"{of.test_score:.1%}"
            yield f"`{set_}`", name, *scores, *costs, remark


def matches() -> Rows:
    """The searched trial that is smallest beside a preset that it is as good as."""
    yield "data", "as good by", "trial", "as the preset of", "share of its size", "share of its p95"
    for set_, study in _whole_studies():
        for name, length, measure in _AS_GOOD_BY:
            runs = scored(study, length)
            pairs = [
                (ours, preset.figures)
                for ours, preset in product(runs, runs)
                if preset.entry.preset and not ours.entry.preset
                if getattr(ours.figures, measure) >= getattr(preset.figures, measure)
            ]
            if pairs:
                run, of = min(pairs, key=lambda pair: pair[0].figures.bytes / pair[1].bytes)
                shares = f"{run.figures.bytes / of.bytes:.0%}", f"{run.figures.p95_ms / of.p95_ms:.0%}"
                yield f"`{set_}`", name, str(run.entry.number), size(of.bytes), *shares


def _whole_studies() -> list[tuple[str, Study]]:
    return [(set_, _study(each)) for set_ in SETS for each in results("search", f"{set_}-study").values()]


def correlations() -> Rows:
    yield (
        "data",
        "first distance with last distance",
        "first distance with test score",
        "first accuracy with test score",
    )
    for set_ in SETS:
        if found := [_correlations(_study(each)) for each in seeds("search", f"{set_}-rungs")]:
            yield (
                f"`{set_}`",
                *(", ".join(f"{each:.2f}" for each in part) for part in zip(*found, strict=True)),
            )


def _correlations(study: Study) -> list[float]:
    short = {run.entry.number: run.figures for run in scored(study, "short")}
    pairs = [(short[run.entry.number], run.figures) for run in scored(study, "full")]
    sizes = [first.bytes for first, _ in pairs]
    rows = [(a.merit, a.val_score, b.merit, b.test_score) for a, b in pairs]
    merit, accuracy, final, test = zip(*rows, strict=True)
    return [
        correlation_net_of_size(*pair, sizes=sizes)
        for pair in ((merit, final), (merit, test), (accuracy, test))
    ]


def samplers() -> Rows:
    yield "data", "the presets alone", "random search", "the default sampler", "seeds won"
    for set_ in SETS:
        arms = (map(_study, seeds("search", f"{set_}-{arm}")) for arm in ("random", "default"))
        if volumes := [_volumes(*pair) for pair in zip(*arms, strict=False)]:
            won = sum(default > random for _, random, default in volumes)
            means = (f"{mean(each):.3f}" for each in zip(*volumes, strict=True))
            yield f"`{set_}`", *means, f"{won} of {len(volumes)}"


def _volumes(*studies: Study) -> list[float]:
    """Returns the hypervolume of the presets, and of each study within the training time that all spent."""
    trials = [sorted(scored(study, "short"), key=lambda run: run.entry.number) for study in studies]
    spent = [list(accumulate(run.figures.training_seconds or 0 for run in each)) for each in trials]
    limit = min(each[-1] for each in spent)
    kept = [
        runs[: np.searchsorted(totals, limit, "right")] for runs, totals in zip(trials, spent, strict=True)
    ]
    presets = [run for run in trials[0] if run.entry.preset]
    worst = float(np.median([run.figures.merit for run in presets])) - math.log10(_WORST_DISTANCE)
    return [_hypervolume(runs, worst) for runs in (presets, *kept)]


def _hypervolume(runs: list[Scored], worst_merit: float) -> float:
    """Returns the mean over log size of how far the best trial so far is from the worst, in halvings."""
    volume, best = 0.0, worst_merit
    for of in sorted((run.figures for run in runs), key=lambda of: of.bytes):
        volume += max(0.0, of.merit - best) * math.log(_WORST_SIZE / of.bytes)
        best = max(best, of.merit)
    return volume / math.log10(2) / math.log(_WORST_SIZE / LEAST)
