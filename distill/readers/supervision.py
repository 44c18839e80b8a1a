"""Decides which of a table's labels are gold, and which are a teacher's answers."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from compress.errors import DecoctError
from distill.readers.column_names import LABEL_NAMES
from distill.readers.columns import NUMBER, Column, by_name, list_columns, name_set
from distill.readers.examples import Example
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
from distill.readers.soft_labels.candidates import Candidates, Found
from distill.readers.soft_labels.cells import cells_of, find_cells
from distill.readers.soft_labels.class_columns import find_class_columns
from distill.readers.soft_labels.confidences import find_confidences, with_confidence
from distill.readers.soft_labels.forms import Corrections, ScoredLabels, TeacherAnswers, labels_in
from distill.readers.soft_labels.headers import header_words, is_a_prediction
from distill.readers.soft_labels.numbers import PROBABILITIES, has_fractions, parse_number, values_of
from distill.readers.soft_labels.serve_log import is_serve_log, log_readers

_GOLD_WORDS = name_set("gold true truth actual expected human")

# Rows of the sample that have an answer, each with an example that holds it.
_Answered: TypeAlias = list[tuple[Example, Row]]


class Supervision(NamedTuple):
    """The readers of a table's gold and of its teacher's answers. It may have either, both or neither."""

    gold: Gold | None = None
    answers: TeacherAnswers | None = None


def find_supervision(candidates: Candidates, label: Column | None) -> Supervision:
    """Finds the gold and the answers among the columns that hold no text. `label` is the user's choice."""
    if not candidates.columns.may_have_classes:
        return Supervision(_plain_gold(candidates, label))
    if is_serve_log(candidates.table):
        return Supervision(*log_readers(candidates.table))
    if label:
        return _with_named_column(candidates, label)
    try:
        found = _find_answers(candidates)
    except DecoctError:
        # Numbers that cannot be read are no reason to refuse the labels beside them.
        with suppress(DecoctError):
            if not candidates.columns.answers and by_name(candidates.table, LABEL_NAMES):
                return Supervision(_plain_gold(candidates))
        raise
    if found is None and candidates.columns.answers:
        predictions = [c for c in candidates.table if is_a_prediction(c) and could_be_class(c)]
        labels = _plain_gold(candidates, predictions[0] if len(predictions) == 1 else None)
        found = Found(_as_answers(candidates, labels), is_named=True)
    return _with_gold(candidates, found) if found else Supervision(_plain_gold(candidates))


def _find_answers(candidates: Candidates) -> Found | None:
    """Returns the fullest answers that the table has."""
    return find_cells(candidates) or find_class_columns(candidates) or find_confidences(candidates)


def _plain_gold(candidates: Candidates, label: Column | None = None) -> Gold | None:
    source, rows, columns = candidates.source, candidates.rows, candidates.columns
    if label:
        return gold_in(source, label, rows, columns, candidates.is_pair)
    return find_labels(source, candidates.table, rows, columns, candidates.is_pair)


def _with_named_column(candidates: Candidates, label: Column) -> Supervision:
    """Reads the column of --label-column as answers if it has probabilities, and else as gold."""
    if answers := cells_of(candidates, label):
        return _with_gold(candidates, Found(answers, is_named=True))
    gold = _plain_gold(candidates, label)
    if candidates.columns.answers:
        return Supervision(answers=_as_answers(candidates, gold))
    with suppress(DecoctError):
        found = _find_answers(replace(candidates, table=[c for c in candidates.table if c is not label]))
        if found and gold and _are_about(found, gold, candidates):
            return Supervision(gold, found.answers)
    return Supervision(gold)


def _as_answers(candidates: Candidates, labels: Gold | None) -> TeacherAnswers:
    """Returns the reader of a teacher's plain labels. Raises if there are none, or only a number a row."""
    numbers = [parse_number(row.cell(labels.columns[0])) or 0 for row in candidates.rows] if labels else []
    if labels is None or (has_fractions([numbers]) and not candidates.wants_several):
        where = f" in {list_columns(candidates.table)}" if candidates.table else ""
        raise DecoctError(
            f"{candidates.source} has no answers{where}. A teacher's file needs a label for each text, or a "
            "probability for each class. If it has them, name their column with --label-column."
        )
    certain = ScoredLabels(labels, known=candidates.known_labels)
    return with_confidence(candidates, labels) or candidates.answers_on_scale(certain, PROBABILITIES)


def _with_gold(candidates: Candidates, found: Found) -> Supervision:
    """Returns the answers with any gold beside them, or the gold alone if they are about something else."""
    answers = found.answers
    answered = _answered(answers, candidates.rows)
    others = replace(candidates, table=[c for c in candidates.table if c.index not in answers.columns])
    gold = _gold_beside(others, answers, _labels_of(answered))
    if gold is None and not found.is_named:
        gold = _plain_gold(others)
    if gold is None:
        return Supervision(answers=answers)
    is_declared = any(column.index in gold.columns for column in _declared_gold(others.table))
    has_confidence = not is_declared and with_confidence(candidates, gold) is not None
    if has_confidence and isinstance(answers.form, ScoredLabels):
        # Another prediction, such as the best of several labels.
        return Supervision(answers=answers)
    if not candidates.columns.answers and not _are_about(found, gold, candidates):
        return Supervision(_plain_gold(others))
    # No teacher is right about every one of many rows, so such a column is the teacher's own choice.
    copied = Corrections(gold)
    labelled = [gold.add(example, row) for example, row in answered]
    is_copy = all(copied.repeats_answer(each) or (has_confidence and not each.has_gold) for each in labelled)
    is_clear = len(answered) >= FEW_ROWS or candidates.columns.answers or has_confidence
    return Supervision(copied if is_copy and is_clear and not is_declared else gold, answers)


def _gold_beside(others: Candidates, answers: TeacherAnswers, labels: set[str]) -> Gold | None:
    """Returns the gold among the columns that could hold the right answers, where those are `labels`."""
    table = [column for column in others.table if _could_be_gold(column, labels, answers.multi_label)]
    has_one_label = any(labels.issuperset(map(label_key, c.values)) for c in by_name(table, LABEL_NAMES))
    if answers.multi_label and not has_one_label:
        others = replace(others, columns=replace(others.columns, task="multi-label"))
    declared = _declared_gold(table)
    return _plain_gold(replace(others, table=table), declared[0] if len(declared) == 1 else None)


def _declared_gold(table: list[Column]) -> list[Column]:
    return [
        column for column in table if _GOLD_WORDS & {*header_words(column.name)} and not column.is_metadata
    ]


def _could_be_gold(column: Column, labels: set[str], multi_label: bool) -> bool:
    if column.is_group or is_a_prediction(column) or not column.values:
        return False
    is_tick = multi_label and label_key(column.name) in labels and is_indicator(column)
    if column.key in LABEL_NAMES[0] or is_tick:
        return True
    is_named = bool(by_name([column], [*LABEL_NAMES, LIST_NAMES]) or _declared_gold([column]))
    is_named = is_named or (is_a_judgement(column) and column.last_word not in RATING_NAMES)
    if _are_ids(labels) or column.all(NUMBER) or column.is_nested:
        return is_named
    is_alike = 2 * sum(label_key(value) in labels for value in column.values) >= len(column.values)
    return is_alike or (is_named and multi_label)


def _are_about(found: Found, gold: Gold, candidates: Candidates) -> bool:
    """Whether answers can be read and may be about the gold's labels, unlike a tone's beside a topic."""
    answers, rows = found.answers, candidates.rows
    answered = _answered(answers, rows)
    if not answered or len(answered) < 0.9 * sum(map(any, values_of(candidates.sample(answers.form)))):
        return False
    own: set[str] = set()
    for row in rows:
        with suppress(DecoctError):
            own.update(map(label_key, labels_in(gold, row) or ()))
    theirs = _labels_of(answered)
    # Ids could stand for any labels, so then the header must vouch for the answers.
    is_vouched = found.is_named and answers.multi_label == candidates.wants_several
    return bool(own & theirs) or (is_vouched and (_are_ids(own) or _are_ids(theirs)))


def _answered(answers: TeacherAnswers, rows: list[Row]) -> _Answered:
    """Returns the rows that have an answer. A faulty one is reported when the table is read."""
    found = []
    for row in rows:
        with suppress(DecoctError):
            if (example := answers.add(Example(""), row)).probabilities is not None:
                found.append((example, row))
    return found


def _labels_of(answered: _Answered) -> set[str]:
    return set(map(label_key, {name for example, _ in answered for name, _ in example.probabilities or ()}))


def _are_ids(labels: set[str]) -> bool:
    return all(label.removeprefix("label_").isdecimal() for label in labels)
