"""Finds answers with a column for each class: by a common affix, by the known labels, or by their sums."""

import re
from collections import defaultdict
from collections.abc import Iterator

from distill.readers.column_names import LABEL_NAMES
from distill.readers.columns import Column, by_name, name_key
from distill.readers.labels import label_key
from distill.readers.multilabel import is_indicator
from distill.readers.soft_labels.candidates import Candidates, Found
from distill.readers.soft_labels.forms import ClassColumns, TeacherAnswers
from distill.readers.soft_labels.headers import (
    CONFIDENCE,
    SCALE_WORDS,
    SCORE_WORDS,
    header_words,
    named_scale,
)
from distill.readers.soft_labels.numbers import (
    PERCENTAGES,
    VOTES,
    Scale,
    has_fractions,
    is_numeric,
    nearly_all,
    parse_number,
    sums_to_one,
    values_of,
)

_AFFIX = "|".join([*SCALE_WORDS, *SCORE_WORDS, "pred", "pct", "percent"])
# As in `p_spam`, `teacher_prob_spam` and `P(spam)`; and in `spam_probability` and `spam (%)`.
_AFFIXED_HEADERS = (
    re.compile(rf"(?i)(?P<affix>(?:.*?[_ .])??(?:{_AFFIX}))(?:[_ .:-]+|\s*[(\[])(?P<name>.+?)[)\]]?"),
    re.compile(rf"(?i)(?P<name>.+?)[_ .:-]+\(?(?P<affix>{_AFFIX}|%)\)?"),
)


def find_class_columns(candidates: Candidates) -> Found | None:
    """Returns the answers in a group of numeric columns, if one holds probabilities or the like."""
    keys = {column.key for column in candidates.table}
    numeric = [column for column in candidates.table if is_numeric(column) and not column.is_group]
    # `score_2` is the score of `label_2`.
    numeric = [c for c in numeric if "score" not in c.key or c.key.replace("score", "label") not in keys]
    for affix, group in _affixed_groups(candidates, numeric):
        named = named_scale(header_words(affix))
        answers = _answers(candidates, group, named, is_named=named is not None)
        # `p_price` and `p_weight` are below 100 too.
        is_doubtful = answers and affix == "p" and answers.scale is PERCENTAGES and answers.multi_label
        if answers and (candidates.wants_several or not is_doubtful):
            return Found(answers, is_named=True)
    known = {column.name: column for column in numeric if label_key(column.name) in candidates.known_labels}
    if answers := _answers(candidates, known, None, is_named=True):
        return Found(answers, is_named=True)
    is_named = candidates.columns.answers
    for classes in _plain_groups(numeric):
        group = {column.name or str(place): column for place, column in enumerate(classes)}
        if answers := _answers(candidates, group, None, is_named):
            return Found(answers, is_named)
    return None


def _affixed_groups(candidates: Candidates, numeric: list[Column]) -> Iterator[tuple[str, dict[str, Column]]]:
    """Yields each affix with its columns by class, logits last, since probabilities beside them say more."""
    # In `topic_confidence` and `tone_confidence`, each belongs to a column of labels, and names no class.
    of_labels = {c.key for c in candidates.table if not is_indicator(c)} | LABEL_NAMES[0]
    for header in _AFFIXED_HEADERS:
        groups: dict[str, dict[str, Column]] = defaultdict(dict)
        for column in numeric:
            match = header.fullmatch(column.name[:200])
            if match and label_key(column.name) not in candidates.known_labels:
                groups[match["affix"].casefold()][match["name"]] = column
        for affix in sorted(groups, key=lambda affix: "logit" in affix):
            if not of_labels.issuperset(map(name_key, groups[affix])) and "label" not in groups[affix]:
                yield affix, groups[affix]


def _plain_groups(numeric: list[Column]) -> list[list[Column]]:
    """Returns the sets of columns that may be classes though no header says so, the likeliest first."""
    labels = by_name(numeric, LABEL_NAMES[:1])
    numeric = [c for c in numeric if c.values and c not in labels and not CONFIDENCE.fullmatch(c.key)]
    shares = [column for column in numeric if _is_within(column, 1)]
    fractions = [c for c in shares if has_fractions([[parse_number(cell) or 0 for cell in c.values]])]
    percentages = [column for column in numeric if not column.is_metadata and _is_within(column, 100)]
    # A class may be called `email`, and a column of 0 and 1 may be a class or some other fact.
    return [[column for column in shares if not column.is_metadata], shares, fractions, percentages]


def _is_within(column: Column, most: float) -> bool:
    return column.nearly_all(lambda cell: 0 <= (parse_number(cell) or 0) <= most)


def _answers(
    candidates: Candidates, group: dict[str, Column], named: Scale | None, is_named: bool
) -> TeacherAnswers | None:
    if len(group) < 2 or not any(column.values for column in group.values()):
        return None
    form = ClassColumns(tuple(column.index for column in group.values()), tuple(group))
    lists = values_of(candidates.sample(form))
    # `votes_funny` and `votes_useful` count a review's readers.
    if named is VOTES and len(set(map(sum, lists))) > 1 and not candidates.columns.answers:
        return None
    are_percentages = len(lists) > 1 and nearly_all(list(map(PERCENTAGES.convert, lists)), sums_to_one)
    if named is None and not (are_percentages or candidates.look_like_probabilities(lists, is_named)):
        return None
    return candidates.answers(form, named)
