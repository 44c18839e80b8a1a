"""Finds answers that are a label beside its confidence, and tells a confidence from a rating or a measure."""

import re
from collections import defaultdict
from dataclasses import replace
from itertools import count, pairwise

from distill.readers.column_names import LABEL_NAMES
from distill.readers.columns import Column, by_name, name_set
from distill.readers.gold import DESCRIPTIVE_NAMES, Gold, Label, could_be_class
from distill.readers.labels import label_key
from distill.readers.multilabel import LabelList
from distill.readers.soft_labels.candidates import Candidates, Found
from distill.readers.soft_labels.forms import ScoredLabels, TeacherAnswers
from distill.readers.soft_labels.headers import CONFIDENCE, PREDICTION_WORDS, SCORE_WORDS, is_a_prediction
from distill.readers.soft_labels.numbers import (
    PERCENTAGES,
    PROBABILITIES,
    find_scale,
    has_fractions,
    holds_class_numbers,
    is_numeric,
    parse_number,
    values_of,
)

_PLAIN_LABEL = name_set("label labels")
# The last word of a prediction's header, unlike that of `model_version`.
_PREDICTION_ENDS = PREDICTION_WORDS.union(_PLAIN_LABEL, LABEL_NAMES[1])


def find_confidences(candidates: Candidates) -> Found | None:
    """Returns the answers of the one column of labels that has a confidence."""
    found: dict[int, TeacherAnswers] = {}
    # A `score` is the weakest sign.
    for column in sorted(candidates.table, key=lambda column: column.key.endswith("score")):
        if answers := _scored_by(candidates, column):
            found.setdefault(answers.columns[0], answers)
    labels = [column for column in candidates.table if column.index in found]
    labels = [column for column in labels if is_a_prediction(column)] or labels
    labels = [column for column in labels if column.key.endswith("labels")] or labels
    labels = by_name(labels, LABEL_NAMES) or labels
    if len(labels) != 1:
        return None
    return Found(found[labels[0].index], is_named=is_a_prediction(labels[0]) or labels[0].key in _PLAIN_LABEL)


def with_confidence(candidates: Candidates, labels: Gold) -> TeacherAnswers | None:
    """Returns these labels as answers, if another column holds their confidence."""
    return next(
        filter(None, (_scored_by(candidates, each, labels.columns) for each in candidates.table)), None
    )


def listed_labels(candidates: Candidates, scores: Column) -> Column | None:
    """Returns the column that names the numbers of a list, as `labels` does those of `scores`."""
    match = CONFIDENCE.fullmatch(scores.key)
    if not match or not match["word"].endswith("s"):
        return None
    scored = replace(candidates, rows=[row for row in candidates.rows if row.cell(scores.index)])
    for column in by_name(candidates.table, [name_set(f"{match['prefix']}labels")]):
        form = ScoredLabels(LabelList.of(column, candidates.rows, in_text=True), scores.index)
        # A score for every class may stand beside the few labels that are gold.
        if len(scored.sample(form)) >= 0.9 * len(scored.rows):
            return column
    return None


def _scored_by(candidates: Candidates, scores: Column, asked: tuple[int, ...] = ()) -> TeacherAnswers | None:
    """Returns the answers whose confidences are in `scores`, if that is what it holds.

    `asked` is the column that the labels must be in, if that is known.
    """
    match = None if scores.is_group else CONFIDENCE.fullmatch(scores.key)
    label = match and _column_of_labels(candidates, scores, match, asked)
    if not match or not label or asked not in ((), (label.index,)):
        return None
    is_list = match["word"].endswith("s") or candidates.wants_several or label.is_nested
    if not is_list and not is_numeric(scores):
        return None
    labels = LabelList.of(label, candidates.rows, in_text=True) if is_list else Label((label.index,))
    runners_up = _runners_up(candidates.table, match["prefix"])
    form = ScoredLabels(labels, scores.index, runners_up, known=candidates.known_labels)
    if runners_up or any(column.key == f"{match['prefix']}familiarity" for column in candidates.table):
        # Only `decoct predict` writes these.
        return candidates.answers_on_scale(form, PROBABILITIES)
    given = [
        numbers for numbers in candidates.sample(replace(form, certain=0)) if any(dict(numbers).values())
    ]
    is_score = match["word"] in SCORE_WORDS
    scale = find_scale(values_of(given), PROBABILITIES, multi_label=True) if given else None
    if scale is not PROBABILITIES and (scale is not PERCENTAGES or is_score):
        return None
    by_label: dict[str, list[float]] = defaultdict(list)
    for name, number in (numbers[0] for numbers in given):
        by_label[label_key(name)] += scale.convert([number])
    if is_score and not has_fractions(values_of(given)):
        return None
    if is_score and not is_list and not _could_be_confidences(by_label, len(candidates.columns.labels)):
        return None
    negative = _negative_class(by_label) if "prob" in match["word"] and not is_list else None
    form = replace(form, negative=negative, certain=100.0 if scale is PERCENTAGES else 1.0)
    return candidates.answers_on_scale(form, scale)


def _column_of_labels(
    candidates: Candidates, scores: Column, match: re.Match[str], asked: tuple[int, ...]
) -> Column | None:
    """Returns the column of labels that a confidence belongs to, by their names."""
    if match["word"].endswith("s"):
        return listed_labels(candidates, scores)
    prefix, is_score = match["prefix"], match["word"] in SCORE_WORDS
    table = [c for c in candidates.table if c is not scores and _could_be_labels(candidates, c)]
    found = by_name(table, [name_set(prefix + end) for end in ("label", "", "class")]) if prefix else []
    if not found and (prefix in ("", "max") or is_a_prediction(scores)):
        found = [column for column in table if column.index in asked]
        found = found or [c for c in table if is_a_prediction(c) and c.last_word in _PREDICTION_ENDS]
        found = found or by_name(table, [_PLAIN_LABEL])
        if not found and not is_score:
            found = by_name(table, LABEL_NAMES[1:]) or list(filter(could_be_class, table))
        # Two texts with a score and a topic are a regression.
        elif not found and not (candidates.is_pair and candidates.columns.output is None):
            found = by_name(table, [LABEL_NAMES[1] - DESCRIPTIVE_NAMES])
    return found[0] if len(found) == 1 else None


def _could_be_labels(candidates: Candidates, column: Column) -> bool:
    is_short = column.mean_words <= 8 or column.key.endswith(("label", "labels"))
    is_measure = has_fractions([[parse_number(cell) or 0 for cell in column.values]])
    return is_short and not (column.is_group or is_measure or holds_class_numbers(column, candidates.rows))


def _runners_up(table: list[Column], prefix: str) -> tuple[tuple[int, int], ...]:
    """Returns the columns `label_2` and `score_2`, and so on."""
    index = {column.key: column.index for column in table}
    found = []
    for rank in count(2):
        label, score = f"{prefix}label{rank}", f"{prefix}score{rank}"
        if label not in index or score not in index:
            break
        found.append((index[label], index[score]))
    return tuple(found)


def _could_be_confidences(by_label: dict[str, list[float]], known_classes: int) -> bool:
    """Whether scores could be those of the likeliest class, which has at least an even share."""
    least = 1 / max(2, len(by_label), known_classes) - 0.005
    scores = [score for each in by_label.values() for score in each]
    too_low = sum(score < least for score in scores)
    # Labels that were cut from a measure, such as a polarity, each have a range of it to themselves.
    ranges = sorted((min(each), max(each)) for each in by_label.values())
    are_cut = all(low[1] <= high[0] for low, high in pairwise(ranges))
    return too_low <= (0 if are_cut else 0.1 * len(scores))


def _negative_class(by_label: dict[str, list[float]]) -> str | None:
    """Returns the class of the low scores, where a probability is that of one of two classes throughout."""
    if len(by_label) != 2:
        return None
    low, high = sorted(by_label, key=lambda label: min(by_label[label]))
    return low if min(by_label[low]) < 0.5 and max(by_label[low]) <= 0.5 <= min(by_label[high]) else None
