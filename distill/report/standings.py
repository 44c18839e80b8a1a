"""Ranks a study's runs and formats its budget, for its plots and its page."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from distill.host.formatting import count, size
from distill.report.study import Entry, Length, Study, TrialMetrics


@dataclass(frozen=True)
class Scored:
    """A run of a study that finished, and so has metrics."""

    entry: Entry
    figures: TrialMetrics

    @property
    def score(self) -> float:
        return self.figures.val_score

    def cost(self, field: str) -> float:
        return getattr(self.figures, field)


def scored(study: Study, length: Length) -> list[Scored]:
    """Returns the finished runs of one length, best first. Finalists are ranked by their score."""
    runs = [Scored(e, e.figures) for e in study.entries if e.figures and e.length == length]
    return sorted(runs, key=lambda run: -(run.score if length == "full" else run.figures.merit))


def contenders(study: Study) -> list[Scored]:
    """Returns the runs that the frontier is drawn from. Short and full runs are never compared."""
    return scored(study, "full") or scored(study, "short")


def staircase(runs: list[Scored], field: str) -> list[Scored]:
    """Returns the Pareto frontier of score against one cost: each run that beats all cheaper ones."""
    steps: list[Scored] = []
    for run in sorted(runs, key=lambda run: (run.cost(field), -run.score)):
        if not steps or run.score > steps[-1].score:
            steps.append(run)
    return steps


def milliseconds(value: float) -> str:
    if value < 9.995:
        return f"{value:.2f} ms"
    return f"{value:.1f} ms" if value < 99.95 else f"{value:,.0f} ms"


def trimmed(text: str) -> str:
    """Drops trailing zeros: 1.00M becomes 1M, and 1.50 MB becomes 1.5 MB."""
    return re.sub(r"\.0+(?!\d)|(\.\d*[1-9])0+(?!\d)", r"\1", text)


@dataclass(frozen=True)
class Cost:
    """A field of `TrialMetrics`, how to show it, and the keys of the budget that bound it."""

    field: str
    label: str
    text: Callable[[float], str]
    least: str
    most: str
    larger: str
    unit: str


COSTS = {
    "params": Cost("params", "Parameters", count, "min_params", "max_params", "larger", " parameters"),
    "bytes": Cost("bytes", "Size on disk", size, "min_size", "max_size", "larger", ""),
    "p95_ms": Cost("p95_ms", "Latency, p95", milliseconds, "", "max_latency", "slower", " at p95"),
}


def budget_text(study: Study) -> str:
    parts = []
    for cost in COSTS.values():
        ends = [trimmed(cost.text(study.budget[k])) for k in (cost.least, cost.most) if k in study.budget]
        if len(ends) == 2:
            parts.append(f"{ends[0]} to {ends[1]}{cost.unit}")
        elif ends:
            parts.append(f"{'up to' if cost.most in study.budget else 'at least'} {ends[0]}{cost.unit}")
    return ", ".join(parts)
