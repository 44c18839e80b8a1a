"""Finds answers that are whole in one cell: a list, an object, or a classifier's predictions."""

from collections import Counter

from compress.errors import DecoctError
from distill.readers.column_names import LABEL_NAMES
from distill.readers.columns import Column, by_name, list_columns, name_set
from distill.readers.grid import NESTED
from distill.readers.soft_labels.candidates import Candidates, Found
from distill.readers.soft_labels.confidences import listed_labels
from distill.readers.soft_labels.forms import OneCell, TeacherAnswers
from distill.readers.soft_labels.headers import (
    SCORE_WORDS,
    announces_answers,
    header_words,
    is_a_prediction,
    named_scale,
)
from distill.readers.soft_labels.numbers import (
    PROBABILITIES,
    VOTES,
    ClassNumbers,
    holds_class_numbers,
    sample_numbers,
    values_of,
)

# `cats` is spaCy's name for a text's probabilities.
_HINTS = SCORE_WORDS | name_set("cats distribution")


def find_cells(candidates: Candidates) -> Found | None:
    """Returns the answers of the one column that has them. Raises if several do, or they are unclear."""
    found = {column: each for column in candidates.table if (each := _found_in(candidates, column))}
    best = [column for column in found if found[column].is_named] or list(found)
    # Logits beside probabilities say the same.
    best = [column for column in best if found[column].answers.scale is PROBABILITIES] or best
    if len(best) > 1:
        raise DecoctError(
            f"{candidates.source}: the teacher's answers could be any of {list_columns(best)}. "
            "Name one with --label-column, or pass --ignore-labels."
        )
    return found[best[0]] if best else None


def cells_of(candidates: Candidates, column: Column) -> TeacherAnswers | None:
    """Returns the answers in a column that the user named; None if it holds plain labels."""
    is_announced = named_scale(header_words(column.name)) and sample_numbers(column, candidates.rows)
    if is_announced or holds_class_numbers(column, candidates.rows):
        return _required(candidates, column)
    return None


def _found_in(candidates: Candidates, column: Column) -> Found | None:
    words = header_words(column.name)
    sample = sample_numbers(column, candidates.rows)
    if column.is_group or (sample and not _has_names(sample) and listed_labels(candidates, column)):
        return None
    is_label = bool(by_name([column], LABEL_NAMES)) and holds_class_numbers(column, candidates.rows)
    # Where the teacher answered no row, the columns that say why must not be taken for labels.
    is_unanswered = column.key == "probabilities" and set(column.values) <= {"{}", NESTED}
    if is_label or is_unanswered or (sample and announces_answers(words)):
        return Found(_required(candidates, column), is_named=True)
    if not sample or column.is_metadata or not (_has_names(sample) or _are_equally_long(sample)):
        return None
    named, lists = named_scale(words), values_of(sample)
    is_named = is_a_prediction(column) or candidates.columns.answers or bool(_HINTS & {*words})
    if named is VOTES:
        is_clear = candidates.columns.answers or (len(lists) > 1 and len(set(map(sum, lists))) == 1)
    else:
        is_clear = named is not None or candidates.look_like_probabilities(lists, is_named)
    answers = candidates.answers(OneCell((column.index,)), named) if is_clear else None
    return Found(answers, is_named or named is not None) if answers else None


def _has_names(sample: list[ClassNumbers]) -> bool:
    return all(name for name, _ in sample[0])


def _are_equally_long(sample: list[ClassNumbers]) -> bool:
    return max(Counter(map(len, sample)).values()) >= 0.9 * len(sample)


def _required(candidates: Candidates, column: Column) -> TeacherAnswers:
    if answers := candidates.answers(OneCell((column.index,)), named_scale(header_words(column.name))):
        return answers
    raise DecoctError(
        f"{candidates.source}: {list_columns([column])} holds a number for each class, but these are not "
        "probabilities. If they are logits, log-probabilities or, with one label a row, counts of votes, "
        "call the column `logits`, `logprobs` or `label_votes`. Otherwise pass --ignore-labels."
    )
