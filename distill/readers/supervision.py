"""Decides which of a table's labels are gold, and which are a teacher's answers."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from compress.errors import DecoctError
from distill.readers.answer_columns import AnswerFinder, Found, header_words, is_a_prediction
from distill.readers.class_numbers import has_fractions, parse_number
from distill.readers.column_names import LABEL_NAMES
from distill.readers.columns import NUMBER, Column, by_name, list_columns, name_set
from distill.readers.examples import Columns, Example
from distill.readers.gold import (
    FEW_ROWS,
    LIST_NAMES,
    RATING_NAMES,
    Gold,
    could_be_class,
    find_labels,
    gold_in,
    is_a_judgement,
)
from distill.readers.grid import Row
from distill.readers.labels import label_key
from distill.readers.multilabel import is_indicator
from distill.readers.probabilities import Corrections, TeacherAnswers, labels_in
from distill.readers.serve_log import is_serve_log, log_readers

_GOLD_WORDS = name_set("gold true truth actual expected human")


class Supervision(NamedTuple):
    """The readers of a table's gold and of its teacher's answers. It may have either, both or neither."""

    gold: Gold | None = None
    answers: TeacherAnswers | None = None


def find_supervision(
    source: str, table: list[Column], rows: list[Row], columns: Columns, label: Column | None, is_pair: bool
) -> Supervision:
    """Finds the gold and the answers among the columns that hold no text. `label` is the user's choice."""
    finder = AnswerFinder(source, table, rows, columns, is_pair)
    if not columns.may_have_classes:
        return Supervision(_plain_gold(finder, label))
    if is_serve_log(table):
        return Supervision(*log_readers(table))
    if label and (answers := finder.in_column(label)):
        return _with_gold(finder, Found(answers, is_named=True))
    if label and columns.answers:
        return Supervision(answers=_as_answers(finder, _plain_gold(finder, label)))
    if label:
        gold = gold_in(source, label, rows, columns, is_pair)
        with suppress(DecoctError):
            found = replace(finder, table=[column for column in table if column is not label]).find()
            if found and _have_the_same_labels(gold, _answered(found.answers, rows), rows):
                return Supervision(gold, found.answers)
        return Supervision(gold)
    try:
        found = finder.find()
    except DecoctError:
        # Numbers that cannot be read are no reason to refuse the labels beside them.
        with suppress(DecoctError):
            if not columns.answers and by_name(table, LABEL_NAMES):
                return Supervision(_plain_gold(finder, None))
        raise
    if found is None and columns.answers:
        predictions = [column for column in table if is_a_prediction(column) and could_be_class(column)]
        labels = _plain_gold(finder, predictions[0] if len(predictions) == 1 else None)
        found = Found(_as_answers(finder, labels), is_named=True)
    return _with_gold(finder, found) if found else Supervision(_plain_gold(finder, None))


def _plain_gold(finder: AnswerFinder, label: Column | None) -> Gold | None:
    if label:
        return gold_in(finder.source, label, finder.rows, finder.columns, finder.is_pair)
    return find_labels(finder.source, finder.table, finder.rows, finder.columns, finder.is_pair)


def _as_answers(finder: AnswerFinder, labels: Gold | None) -> TeacherAnswers:
    """Returns the reader of a teacher's plain labels. Raises if there are none, or only a number a row."""
    cells = [row.cell(labels.columns[0]) for row in finder.rows] if labels else []
    are_numbers = finder.columns.output != "labels" and has_fractions([[parse_number(c) or 0 for c in cells]])
    if labels is None or are_numbers:
        where = f" in {list_columns(finder.table)}" if finder.table else ""
        raise DecoctError(
            f"{finder.source} has no answers{where}. A teacher's file needs a label for each text, or a "
            "probability for each class. If it has them, name their column with --label-column."
        )
    return finder.from_labels(labels)


def _with_gold(finder: AnswerFinder, found: Found) -> Supervision:
    """Returns the answers, with any gold that the other columns hold."""
    rows, answers = finder.rows, found.answers
    answered = _answered(answers, rows)
    others = [column for column in finder.table if column.index not in answers.columns]
    columns = replace(finder.columns, task="multi-label") if answers.multi_label else finder.columns
    candidates = [c for c in others if _could_be_gold(c, _labels_of(answered), answers.multi_label)]
    declared = [column for column in candidates if _GOLD_WORDS & {*header_words(column)}]
    gold = None
    if candidates:
        label = declared[0] if len(declared) == 1 else None
        gold = _plain_gold(replace(finder, table=candidates, columns=columns), label)
    if gold is None and not found.is_named:
        gold = _plain_gold(replace(finder, table=others), None)
    if gold is None:
        return Supervision(answers=answers)
    if not finder.columns.answers and not _have_the_same_labels(gold, answered, rows):
        return Supervision(gold)
    # No teacher is right about every one of many rows, so such a column is the teacher's own choice.
    copied = Corrections(gold)
    is_copy = all(copied.repeats_answer(gold.add(example, row)) for example, row in answered)
    is_clear = len(answered) >= FEW_ROWS or finder.columns.answers or finder.scored(gold)
    if is_copy and is_clear and not declared:
        return Supervision(copied, answers)
    return Supervision(gold, answers)


def _answered(answers: TeacherAnswers, rows: list[Row]) -> list[tuple[Example, Row]]:
    """Returns the rows that have an answer. A faulty one is reported when the table is read."""
    found = []
    for row in rows:
        with suppress(DecoctError):
            if (example := answers.add(Example(""), row)).probabilities is not None:
                found.append((example, row))
    return found


def _labels_of(answered: list[tuple[Example, Row]]) -> set[str]:
    return set(map(label_key, {name for example, _ in answered for name, _ in example.probabilities or ()}))


def _are_ids(labels: set[str]) -> bool:
    return all(label.removeprefix("label_").isdecimal() for label in labels)


def _could_be_gold(column: Column, labels: set[str], multi_label: bool) -> bool:
    """Whether a column beside answers about `labels` could hold the right ones, and not some other fact."""
    if column.is_group or is_a_prediction(column) or not column.values:
        return False
    if column.key in LABEL_NAMES[0] or (
        multi_label and label_key(column.name) in labels and is_indicator(column)
    ):
        return True
    is_named = bool(by_name([column], [*LABEL_NAMES, LIST_NAMES])) or is_a_judgement(column)
    is_named = is_named or (bool(_GOLD_WORDS & {*header_words(column)}) and not column.is_metadata)
    if _are_ids(labels) or column.all(NUMBER) or column.is_nested:
        return is_named and column.last_word not in RATING_NAMES
    is_alike = 2 * sum(label_key(value) in labels for value in column.values) >= len(column.values)
    return is_alike or (is_named and multi_label)


def _have_the_same_labels(gold: Gold, answered: list[tuple[Example, Row]], rows: list[Row]) -> bool:
    """Whether answers may be about the gold's labels. A sentiment's scores beside a topic are not."""
    own: set[str] = set()
    for row in rows:
        with suppress(DecoctError):
            own.update(labels_in(gold, row) or ())
    own, theirs = set(map(label_key, own)), _labels_of(answered)
    return bool(answered) and (bool(own & theirs) or _are_ids(own) or _are_ids(theirs))
