"""Reports what one score can hide: a run that `--minutes` cut short, and classes that a model has lost."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from compress.errors import first_few
from distill.data.rows import has_gold
from distill.host.formatting import printable
from distill.tasks.base import Task
from distill.tasks.breakdown import ClassMetrics
from distill.tasks.metrics import wilson

# Each part of a run that was cut, with how much it had and how much it would have had with no limit.
TimeShortfalls = Mapping[str, Sequence[float]]
# Makes a label safe for where it is shown.
Quote = Callable[[str], str]

# Epochs that fall short by only a few steps are not worth reporting.
_UNCUT_EPOCHS = 0.95
# A class is lost if its recall is under this share of the teacher's.
_LOST_RECALL = 0.25
_SHOWN_CLASSES, _WEAKEST_CLASSES, _FEWEST_ROWS = 5, 3, 10


def in_quotes(label: str) -> str:
    """Quotes a label for the terminal."""
    return f"'{printable(label, 40)}'"


def time_shortfalls(counts: Mapping[str, tuple[float, float | None]]) -> dict[str, list[float]]:
    """Keeps the counts, each (with the time limit, without it), that the limit lowered."""
    return {
        name: [got, wanted]
        for name, (got, wanted) in counts.items()
        if wanted and got < wanted * (_UNCUT_EPOCHS if name == "epochs" else 1)
    }


def lost_classes(
    task: Task, gold: np.ndarray, decisions: np.ndarray, teacher: np.ndarray | None = None
) -> list[dict[str, Any]]:
    """Returns the classes whose recall is far below the `teacher`'s, or 0 if there is no teacher."""
    kept = has_gold(gold)
    teacher_classes = None if teacher is None else task.per_class(teacher[kept], gold[kept])
    lost: list[dict[str, Any]] = []
    for number, each in enumerate(task.per_class(decisions[kept], gold[kept])):
        recall = teacher_classes[number].recall if teacher_classes else None
        is_lost = each.recall == 0 if recall is None else each.recall < _LOST_RECALL * recall
        if each.support and is_lost:
            found = {"label": each.label, "rows": each.support, "recall": each.recall}
            lost.append(found | {"teacher_recall": recall})
    return sorted(lost, key=lambda each: -each["rows"])


def weakest_classes(classes: Sequence[ClassMetrics]) -> list[dict[str, Any]]:
    """Returns the few classes with the lowest recall, if that is clearly below the best class's."""
    judged = sorted((each for each in classes if each.support >= _FEWEST_ROWS), key=lambda each: each.recall)
    weakest = [
        each
        for each in judged[:_WEAKEST_CLASSES]
        if each.recall < judged[-1].recall and wilson(each.recall, each.support)[1] < judged[-1].recall
    ]
    return [{"label": each.label, "rows": each.support, "recall": each.recall} for each in weakest]


def table_rows(
    shortfalls: TimeShortfalls, lost: Sequence[Mapping[str, Any]], quote: Quote
) -> list[tuple[str, str, str, str]]:
    """Returns the summary table's rows on lost classes and on training that was cut short."""
    rows = []
    for each in lost[:_SHOWN_CLASSES]:
        of_teacher = "" if each["teacher_recall"] is None else f"{each['teacher_recall']:.1%}"
        recalls = of_teacher, f"{each['recall']:.1%}"
        remark = f"class lost, on {each['rows']:,} {'row' if each['rows'] == 1 else 'rows'}"
        rows.append((f"recall of {quote(each['label'])}", *recalls, remark))
    if len(lost) > _SHOWN_CLASSES:
        rows.append(("other lost classes", "", f"{len(lost) - _SHOWN_CLASSES:,}", "see metrics.json"))
    return rows + [
        (f"training {name}", "", _amount(got), f"of {_amount(wanted)}; cut by --minutes")
        for name, (got, wanted) in shortfalls.items()
    ]


def time_limit_note(shortfalls: TimeShortfalls) -> list[str]:
    if not shortfalls:
        return []
    parts = [f"{_amount(got)} of {_amount(wanted)} {name}" for name, (got, wanted) in shortfalls.items()]
    return [f"--minutes cut training to {' and '.join(parts)}. More time would likely give a better model."]


def lost_note(lost: Sequence[Mapping[str, Any]], quote: Quote) -> list[str]:
    if not lost:
        return []
    names = first_few([quote(each["label"]) for each in lost], _SHOWN_CLASSES)
    return [f"It misses all or nearly all of the scored rows of {names}, so do not rely on it there."]


def weakest_note(weakest: Sequence[Mapping[str, Any]], quote: Quote) -> list[str]:
    if not weakest:
        return []
    parts = [f"{quote(each['label'])} ({1 - each['recall']:.0%} of {each['rows']:,})" for each in weakest]
    return [f"It most often misses {', '.join(parts)}."]


def _amount(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"
