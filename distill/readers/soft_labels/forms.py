"""Reads a teacher's answer from a row into `Example.probabilities`, in each form that a table may have it."""

import re
from dataclasses import dataclass, replace
from typing import Protocol

from compress.errors import DecoctError, first_few
from distill.readers.examples import Example
from distill.readers.gold import Gold
from distill.readers.grid import Row, as_cell, parse_nested
from distill.readers.labels import MISSING_MARKS, label_key
from distill.readers.soft_labels.numbers import (
    PROBABILITIES,
    ClassNumbers,
    Scale,
    are_probabilities,
    exceeds_one,
    is_missing,
    numbers_in_cell,
    parse_number,
)


class Form(Protocol):
    """The columns that hold one form of answer, and how to read its numbers from a row."""

    @property
    def columns(self) -> tuple[int, ...]: ...

    def numbers(self, row: Row, source: str) -> ClassNumbers | None:
        """Returns the row's numbers, or None if it is unanswered. `source` is its file's name."""


@dataclass(frozen=True)
class OneCell:
    """An answer in one cell: a list, an object from label to number, or a classifier's predictions."""

    columns: tuple[int]

    def numbers(self, row: Row, source: str) -> ClassNumbers | None:
        cell, place = row.cell(self.columns[0]), f"{source}, line {row.line}"
        if is_missing(cell):
            return None
        if (numbers := numbers_in_cell(row, self.columns[0])) is not None:
            return numbers
        value = parse_nested(row, self.columns[0])
        if value is not None and all(is_missing(as_cell(item)) for item in value):
            return None
        raise DecoctError(
            f"{place}: {cell if value is None else value!r:.60} is not a number for each label, as the other "
            "rows have. Mend it, or leave the cell blank."
        )


@dataclass(frozen=True)
class ClassColumns:
    """An answer with a column for each class. A blank among numbers is a class that is not named."""

    columns: tuple[int, ...]
    names: tuple[str, ...]

    def numbers(self, row: Row, source: str) -> ClassNumbers | None:
        place = f"{source}, line {row.line}"
        cells = zip(self.names, map(row.cell, self.columns), strict=True)
        return [(name, _number(cell, place)) for name, cell in cells if not is_missing(cell)] or None


@dataclass(frozen=True)
class ScoredLabels:
    """An answer that is labels, each with the confidence that `scores` gives it, or else with certainty.

    `runners_up` are the columns of further labels and their scores, as `predict --top-k` writes them.
    """

    labels: Gold
    scores: int | None = None
    runners_up: tuple[tuple[int, int], ...] = ()
    # Where the score is the probability of one of two classes, the key of the other class.
    negative: str | None = None
    # The keys of the known labels, which are labels even if they look like the mark of a missing one.
    known: frozenset[str] = frozenset()
    # What a label without a confidence has: 100 among percentages.
    certain: float = 1.0

    @property
    def columns(self) -> tuple[int, ...]:
        scores = () if self.scores is None else (self.scores,)
        return (*self.labels.columns, *scores, *(column for pair in self.runners_up for column in pair))

    def numbers(self, row: Row, source: str) -> ClassNumbers | None:
        names = labels_in(self.labels, row, source)
        if names is None or (len(names) == 1 and label_key(names[0]) in MISSING_MARKS - self.known):
            return None
        place = f"{source}, line {row.line}"
        scores = self._scores(row, place)
        if scores and self.negative is not None and [*map(label_key, names)] == [self.negative]:
            scores = [round(self.certain - scores[0], 12)]
        if len(scores) <= 1:
            scores = (scores or [self.certain]) * len(names)
        if len(scores) != len(names):
            raise DecoctError(f"{place}: {len(names)} labels have {len(scores)} scores. Give each label one.")
        found = dict(zip(names, scores, strict=True))
        for label, score in self.runners_up:
            if row.cell(label) and not is_missing(row.cell(score)):
                found.setdefault(row.cell(label), _number(row.cell(score), place))
        return list(found.items())

    def _scores(self, row: Row, place: str) -> list[float]:
        if self.scores is None or is_missing(cell := row.cell(self.scores)):
            return []
        listed = parse_nested(row, self.scores)
        if listed is not None:
            return [_number(as_cell(item), place) for item in listed]
        parts = [cell] if parse_number(cell) is not None else re.split(r"\s*[;|]\s*|,?\s+", cell)
        return [_number(part, place) for part in parts]


def _number(cell: str, place: str) -> float:
    if (number := parse_number(cell)) is None:
        raise DecoctError(f"{place}: {cell[:40]!r} is not a probability. Mend it, or leave the cell blank.")
    return number


def labels_in(gold: Gold, row: Row, source: str = "") -> tuple[str, ...] | None:
    """Returns the label or labels that a reader of gold finds in a row; None if it has none."""
    example = gold.add(Example("", source=source, line=row.line), row)
    return example.labels if example.label is None else (example.label,)


@dataclass(frozen=True)
class TeacherAnswers:
    """A table's answers: their `form`, and what makes probabilities of its numbers.

    `classes` name the places of a list. `are_given` says that they are the model's, and not just numbered.
    """

    form: Form
    scale: Scale = PROBABILITIES
    multi_label: bool = False
    classes: tuple[str, ...] = ()
    are_given: bool = False

    @property
    def columns(self) -> tuple[int, ...]:
        return self.form.columns

    def add(self, example: Example, row: Row) -> Example:
        """Returns the example with its row's probabilities, if it has any."""
        numbers = self.form.numbers(row, example.source)
        if numbers is None:
            return example
        names = self._names(numbers, example.place)
        probabilities = self.scale.convert([number for _, number in numbers])
        if not are_probabilities(probabilities):
            odd = next(
                n for (_, n), p in zip(numbers, probabilities, strict=True) if not are_probabilities([p])
            )
            raise DecoctError(
                f"{example.place}: {odd:g} is out of range, where the other rows have {self.scale.name}. "
                "Mend it, or leave the cell blank."
            )
        if not self.multi_label and not any(probabilities):
            return example
        if not self.multi_label and exceeds_one(probabilities):
            raise DecoctError(
                f"{example.place}: the probabilities sum to {sum(probabilities):.3g}, which is more than 1. "
                "Mend them or, if a text may have several labels, pass --task multi-label."
            )
        return replace(example, probabilities=tuple(zip(names, probabilities, strict=True)))

    def _names(self, numbers: ClassNumbers, place: str) -> list[str]:
        names = [name for name, _ in numbers]
        if all(names):
            return names
        if len(names) != len(self.classes):
            wanted = (
                "the labels are " + first_few(self.classes, 10) if self.are_given else "other rows differ"
            )
            raise DecoctError(
                f"{place}: a list of {len(names)} numbers, where {len(self.classes)} are needed ({wanted}). "
                "Give one for each label, in order, or an object from label to probability."
            )
        return list(self.classes)


@dataclass(frozen=True)
class Corrections:
    """Gold in a column that repeats the teacher's answer: only a label that someone has changed is gold."""

    labels: Gold
    # Whether the answer names just the labels that apply, whatever their probabilities.
    names_the_chosen: bool = False

    @property
    def columns(self) -> tuple[int, ...]:
        return self.labels.columns

    def add(self, example: Example, row: Row) -> Example:
        labelled = self.labels.add(example, row)
        return labelled if labelled.has_gold and not self.repeats_answer(labelled) else example

    def repeats_answer(self, example: Example) -> bool:
        """Whether an example's label or labels are those of its probabilities."""
        if example.probabilities is None:
            return False
        answer = {label_key(name): probability for name, probability in example.probabilities}
        if example.label is not None:
            return bool(answer) and answer.get(label_key(example.label)) == max(answer.values())
        chosen = {name for name, probability in answer.items() if self.names_the_chosen or probability >= 0.5}
        return example.labels is not None and set(map(label_key, example.labels)) == chosen
