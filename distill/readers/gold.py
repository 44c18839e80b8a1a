"""Finds the columns that hold the right answers, and says which kind they are."""

import re
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Protocol

from compress.errors import DecoctError
from distill.readers.columns import LABEL_NAMES, NUMBER, Column, by_name, listed, name_set
from distill.readers.examples import Columns, Example
from distill.readers.grid import NESTED, Row
from distill.readers.labels import clean_label
from distill.readers.multilabel import Listed, Ticked, is_ticks

# Below this many rows, a label need not repeat.
FEW_ROWS = 30

SCORE_NAMES = name_set(
    "score scores similarity sim relatedness relevance rating stars grade value similarityscore "
    "relatednessscore relevancescore goldscore"
)
PAIR_LABEL_NAMES = name_set("isduplicate duplicate quality paraphrase isparaphrase entailment relation match")
LIST_NAMES = name_set("tags categories classes topics genres intents emotions labelids labelnames")

_FRACTION = re.compile(r"[-+]?\d*[.,]\d*[1-9].*")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


class Gold(Protocol):
    @property
    def columns(self) -> tuple[int, ...]: ...

    def add(self, example: Example, row: Row) -> Example:
        """The example, with what its row says is right."""


@dataclass(frozen=True)
class Label:
    columns: tuple[int]
    is_number: bool = False
    # What the file writes for a row without a label.
    blank: str = ""

    def add(self, example: Example, row: Row) -> Example:
        label = row.cell(self.columns[0])
        if label == NESTED:
            return Listed(self.columns).add(example, row)
        label = clean_label(label)
        if self.is_number and NUMBER.fullmatch(label):
            label = clean_label(label.replace(",", "."))
        return replace(example, label=label) if label and label != self.blank else example


def label_in(source: str, column: Column, rows: list[Row], columns: Columns, is_pair: bool) -> Gold:
    if column.is_nested or columns.task == "multi-label":
        return Listed.of(column, rows, in_text=columns.task == "multi-label")
    # MNLI and SNLI write a dash where the annotators did not agree.
    blank = "-" if is_pair and column.key == "goldlabel" else ""
    if is_number := is_pair or columns.task in ("regression", "embedding"):
        _refuse_thousands(source, column.index, rows)
    return Label((column.index,), is_number, blank)


def _refuse_thousands(source: str, column: int, rows: list[Row]) -> None:
    """Either mark is read as a decimal one, unless the other numbers suggest that it is not."""
    numbers = [(row.line, cell) for row in rows if NUMBER.fullmatch(cell := row.cell(column))]
    has_hundreds = any(re.fullmatch(r"[-+]?[1-9]\d\d", cell) for _, cell in numbers)
    for mark, other in (",.", ".,"):
        marked = [(line, cell) for line, cell in numbers if mark in cell]
        doubted = any(other in cell for _, cell in numbers) or (mark == "," and has_hundreds)
        if marked and doubted and all(_THOUSANDS.fullmatch(cell) for _, cell in marked):
            raise DecoctError(
                f"{source}, line {marked[0][0]}: the {mark!r} in {marked[0][1]} could mark thousands or "
                "decimals. Save the column with no thousands separators, and one kind of decimal mark."
            )


def find_labels(
    source: str, table: list[Column], rows: list[Row], columns: Columns, is_pair: bool
) -> Gold | None:
    """`table` is the columns that hold no text."""
    if columns.task == "multi-label":
        found = by_name(table, LABEL_NAMES[:1])
        ticks = list(filter(is_ticks, table))
        if not found and sum(bool(column.values) for column in ticks) > 1:
            return Ticked.of(ticks)
        found = found or _lists(table)
    elif columns.task in ("regression", "embedding"):
        found = _scores(table)
    else:
        found = _pair_labels(table, columns) if is_pair else _classes(table)
    if len(found) > 1:
        several = " If each is a label of its own, pass --task multi-label." * all(map(is_ticks, found))
        raise DecoctError(
            f"{source}: the label could be any of {listed(found)}. "
            f"Name it with --label-column, or pass --ignore-labels.{several}"
        )
    return label_in(source, found[0], rows, columns, is_pair) if found else None


def _named_classes(table: list[Column]) -> list[Column]:
    found = by_name([column for column in table if column.values], LABEL_NAMES)
    # A label column left blank means that there are no labels, not that another column holds them.
    return by_name(table, LABEL_NAMES[:1]) or found or by_name(table, LABEL_NAMES)[:1]


def _classes(table: list[Column]) -> list[Column]:
    return _named_classes(table) or list(filter(_could_be_class, table))


def _lists(table: list[Column]) -> list[Column]:
    content = [column for column in table if column.is_content or (column.is_nested and not column.is_aside)]
    lists = [c for c in content if c.is_nested or (c.words <= 8 and re.search(r"[;|,\[]", "".join(c.values)))]
    return by_name(table, [LIST_NAMES]) or _named_classes(table) or lists or _classes(table)


def _scores(table: list[Column]) -> list[Column]:
    numeric = [column for column in table if column.nearly_all(NUMBER.fullmatch)]
    found = by_name(table, [LABEL_NAMES[0], SCORE_NAMES]) or by_name(
        numeric, [*LABEL_NAMES, PAIR_LABEL_NAMES]
    )
    return found or list(filter(_could_be_score, numeric)) or _named_classes(table)


def _pair_labels(table: list[Column], columns: Columns) -> list[Column]:
    classes = _named_classes(table) or by_name(table, [PAIR_LABEL_NAMES])
    scores = by_name(table, [LABEL_NAMES[0], SCORE_NAMES])
    found = (classes or scores) if columns.task == "classification" else (scores or classes)
    numbers = [column for column in table if column.nearly_all(NUMBER.fullmatch) and _could_be_score(column)]
    fractions = [column for column in numbers if any(map(_FRACTION.fullmatch, column.values))]
    return found or [c for c in table if _could_be_class(c) or c in fractions] or numbers


def _could_be_class(column: Column) -> bool:
    if not column.is_content or column.words > 5 or any(map(_FRACTION.fullmatch, column.values)):
        return False
    if column.distinct == 1 and column.name:
        return False
    return column.repeats or (len(column.values) < FEW_ROWS and (column.words <= 1 or not column.name))


def _could_be_score(column: Column) -> bool:
    """Whole numbers that never repeat are ids, if they only rise or if there are many of them."""
    values = column.values
    if column.is_aside or not all(value.isdecimal() and len(value) < 19 for value in values):
        return not column.is_aside
    rises = len(values) > 2 and all(int(a) < int(b) for a, b in pairwise(values))
    return not (rises or FEW_ROWS <= len(values) == column.distinct)
