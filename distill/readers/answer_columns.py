"""Finds the columns that hold a teacher's answers: one cell, a column for each class, or scored labels."""

import re
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count, pairwise
from typing import NamedTuple

from compress.errors import DecoctError
from distill.readers.class_numbers import (
    LOG_PROBABILITIES,
    LOGITS,
    PERCENTAGES,
    PROBABILITIES,
    VOTES,
    ClassNumbers,
    Scale,
    are_no_labels,
    are_probabilities,
    find_scale,
    has_fractions,
    is_missing,
    nearly_all,
    parse_number,
    sample_numbers,
    sums_to_one,
    values_of,
)
from distill.readers.column_names import LABEL_NAMES
from distill.readers.columns import Column, by_name, list_columns, name_key, name_set
from distill.readers.examples import Columns
from distill.readers.gold import DESCRIPTIVE_NAMES, Gold, Label, could_be_class
from distill.readers.grid import NESTED, Row
from distill.readers.labels import label_key
from distill.readers.multilabel import LabelList
from distill.readers.probabilities import (
    ClassColumns,
    Form,
    OneCell,
    ScoredLabels,
    TeacherAnswers,
    are_multi_label,
)

# What a word of a header says that its numbers are.
_SCALE_WORDS = {
    **dict.fromkeys(name_set("p prob probs proba probas probability probabilities soft"), PROBABILITIES),
    **dict.fromkeys(name_set("conf confidence confidences certainty pct percent"), PROBABILITIES),
    **dict.fromkeys(name_set("logit logits"), LOGITS),
    **dict.fromkeys(name_set("logp logprob logprobs"), LOG_PROBABILITIES),
    **dict.fromkeys(name_set("vote votes counts"), VOTES),
}
# These head probabilities, and as often ratings.
_SCORE_WORDS = name_set("score scores")
_PREDICTION_WORDS = name_set("pred preds predicted prediction predictions teacher model llm gpt top answer")
_AFFIX = "|".join([*_SCALE_WORDS, *_SCORE_WORDS, "pred"])
_CLASS_HEADERS = (
    re.compile(
        rf"(?P<affix>(?:.*?[_ .])??(?:{_AFFIX}))(?:[_ .:-]+|\s*[(\[])(?P<name>.+?)[)\]]?", re.IGNORECASE
    ),
    re.compile(rf"(?P<name>.+?)[_ .:-]+\(?(?P<affix>{_AFFIX}|%)\)?", re.IGNORECASE),
)
_CONFIDENCE = re.compile(r"(?P<prefix>.*?)(?P<word>confidences?|conf|certainty|probability|proba?|scores?)")


class Found(NamedTuple):
    """A table's answers. `is_named` says that a header announces them, and not their numbers alone."""

    answers: TeacherAnswers
    is_named: bool


def header_words(column: Column) -> list[str]:
    return [word.casefold() for word in re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])", column.name[:200]) if word]


def is_a_prediction(column: Column) -> bool:
    """Whether its name says that a model wrote it, as `predicted_label` does."""
    return not _PREDICTION_WORDS.isdisjoint(header_words(column))


def holds_class_numbers(column: Column, rows: list[Row]) -> bool:
    """Whether each of its cells has a number for each class, so that it is neither a text nor a label."""
    sample = sample_numbers(column, rows)
    is_object = bool(sample) and column.values[0][0] in ("{", "[", NESTED[0]) and bool(sample[0][0][0])
    return is_object or are_no_labels(sample)


@dataclass(frozen=True)
class AnswerFinder:
    """Looks for answers among `table`, the columns that hold no text."""

    source: str
    table: list[Column]
    rows: list[Row]
    columns: Columns
    is_pair: bool

    def find(self) -> Found | None:
        """Returns the fullest answers that the table has. Raises if their numbers are ambiguous."""
        return self._in_one_cell() or self._in_class_columns() or self._scored_labels()

    def in_column(self, column: Column) -> TeacherAnswers | None:
        """Returns the answers in a column that the user named, if it has a number for each class."""
        named = _named_scale(header_words(column))
        if not holds_class_numbers(column, self.rows) and not (named and sample_numbers(column, self.rows)):
            return None
        return self._answers(OneCell((column.index,)), named) or self._refuse([column])

    def from_labels(self, labels: Gold) -> TeacherAnswers:
        """Returns plain labels as answers, with their confidence if the table has it."""
        form = ScoredLabels(labels, known=self._known)
        return self.scored(labels) or self._with_scale(form, self._sample(form), PROBABILITIES)

    def scored(self, labels: Gold) -> TeacherAnswers | None:
        """Returns labels as answers if another column holds their confidence."""
        return next(filter(None, (self._with_confidence(each, labels.columns) for each in self.table)), None)

    @property
    def _known(self) -> frozenset[str]:
        return frozenset(map(label_key, self.columns.labels))

    @property
    def _multi_label(self) -> bool:
        return self.columns.output == "labels"

    def _in_one_cell(self) -> Found | None:
        found: list[tuple[Column, Found]] = []
        for column in self.table:
            words = header_words(column)
            named = _named_scale(words)
            sample = sample_numbers(column, self.rows)
            is_positional = bool(sample) and not sample[0][0][0]
            if column.is_group or (is_positional and self._listed_labels(column)):
                continue
            is_label = bool(by_name([column], LABEL_NAMES)) and holds_class_numbers(column, self.rows)
            # `votes` may count a review's readers.
            is_announced = bool(sample) and named is not None and (named is not VOTES or "label" in words)
            is_unanswered = (
                column.key == "probabilities" and set(column.values) <= {"{}", NESTED} and not sample
            )
            if is_label or is_announced or is_unanswered:
                answers = self._answers(OneCell((column.index,)), named) or self._refuse([column])
                found.append((column, Found(answers, is_named=True)))
            elif sample and not column.is_metadata:
                is_named = is_a_prediction(column) or self.columns.answers or bool(_SCORE_WORDS & {*words})
                are_votes = named is VOTES and len(sample) > 1 and len({*map(sum, values_of(sample))}) == 1
                is_clear = are_votes or self._look_like_probabilities(values_of(sample), is_named)
                if is_clear and (unnamed := self._answers(OneCell((column.index,)), named)):
                    found.append((column, Found(unnamed, is_named)))
        # Logits beside probabilities say the same.
        found = [each for each in found if each[1].is_named] or found
        found = [each for each in found if each[1].answers.scale is PROBABILITIES] or found
        if len(found) > 1:
            rivals = list_columns([column for column, _ in found])
            raise DecoctError(
                f"{self.source}: the teacher's answers could be any of {rivals}. "
                "Name one with --label-column, or pass --ignore-labels."
            )
        return found[0][1] if found else None

    def _listed_labels(self, scores: Column) -> list[Column]:
        """Returns the column that names a list's numbers, as `labels` does those of `scores`."""
        match = _CONFIDENCE.fullmatch(scores.key)
        if not match or not match["word"].endswith("s"):
            return []
        found = [column for column in self.table if column.key == f"{match['prefix']}labels"]
        # A list of scores for every class may stand beside the few labels that are gold.
        return [column for column in found if self._are_equally_long(column, scores)]

    def _are_equally_long(self, labels: Column, scores: Column) -> bool:
        form = ScoredLabels(LabelList.of(labels, self.rows, in_text=True), scores.index)
        scored = [row for row in self.rows if row.cell(scores.index)]
        return len(replace(self, rows=scored)._sample(form)) >= 0.9 * len(scored)

    def _look_like_probabilities(self, lists: list[list[float]], is_named: bool) -> bool:
        if not has_fractions(lists):
            return False
        return nearly_all(lists, are_probabilities if is_named or self._multi_label else sums_to_one)

    def _in_class_columns(self) -> Found | None:
        keys = {column.key for column in self.table}
        numeric = [column for column in self.table if _is_numeric(column) and not column.is_group]
        # `score_2` is the score of `label_2`.
        numeric = [c for c in numeric if "score" not in c.key or c.key.replace("score", "label") not in keys]
        for header in _CLASS_HEADERS:
            groups: dict[str, dict[str, Column]] = defaultdict(dict)
            for column in numeric:
                if label_key(column.name) not in self._known and (match := header.fullmatch(column.name)):
                    groups[match["affix"].casefold()][match["name"]] = column
            for affix, group in sorted(groups.items(), key=lambda each: "logit" in each[0]):
                named = _named_scale(re.split(r"[_ .]", affix.replace("%", "percent")))
                # In `topic_confidence` and `tone_confidence`, each belongs to a column of labels.
                has_own_labels = any(c.has_text and c.key in map(name_key, group) for c in self.table)
                if not has_own_labels and (answers := self._class_columns(group, named, named is not None)):
                    return Found(answers, is_named=True)
        known = [column for column in numeric if label_key(column.name) in self._known]
        if answers := self._class_columns({c.name: c for c in known}, None, is_named=True):
            return Found(answers, is_named=True)
        numeric = [column for column in numeric if column.values and not _CONFIDENCE.fullmatch(column.key)]
        plain = [column for column in numeric if not column.is_metadata]
        # A class may be called `email`, and a count of words is no class.
        for classes in (_within(plain, 1), _within(numeric, 1), _within(plain, 100)):
            group = {column.name or str(place): column for place, column in enumerate(classes)}
            if answers := self._class_columns(group, None, is_named=self.columns.answers):
                return Found(answers, is_named=self.columns.answers)
        return None

    def _class_columns(
        self, group: dict[str, Column], named: Scale | None, is_named: bool
    ) -> TeacherAnswers | None:
        if len(group) < 2 or not any(column.values for column in group.values()):
            return None
        form = ClassColumns(tuple(column.index for column in group.values()), tuple(group))
        lists = values_of(self._sample(form))
        are_percentages = len(lists) > 1 and nearly_all(list(map(PERCENTAGES.convert, lists)), sums_to_one)
        if named is VOTES and len(set(map(sum, lists))) > 1 and not self.columns.answers:
            return None
        if named is None and not (are_percentages or self._look_like_probabilities(lists, is_named)):
            return None
        return self._answers(form, named)

    def _scored_labels(self) -> Found | None:
        # A plain `score` is the weakest sign, and the last of two predictions is the newer.
        found: dict[int, TeacherAnswers] = {}
        for column in sorted(self.table, key=lambda column: column.key.endswith("score")):
            if answers := self._with_confidence(column):
                found.setdefault(answers.columns[0], answers)
        labels = [column for column in self.table if column.index in found]
        labels = [column for column in labels if is_a_prediction(column)] or labels
        labels = [column for column in labels if column.key.endswith("labels")] or labels
        labels = by_name(labels, LABEL_NAMES) or labels
        if len(labels) != 1:
            return None
        is_named = is_a_prediction(labels[0]) or labels[0].key in LABEL_NAMES[0]
        return Found(found[labels[0].index], is_named)

    def _with_confidence(self, scores: Column, asked: tuple[int, ...] = ()) -> TeacherAnswers | None:
        """Returns the answers of the labels whose confidence is in `scores`, if that is what it holds."""
        match = _CONFIDENCE.fullmatch(scores.key)
        label = match and not scores.is_group and self._scored_column(scores, match, asked)
        if not match or not label or (asked and asked != (label.index,)):
            return None
        is_list = match["word"].endswith("s") or self._multi_label or label.is_nested
        if not is_list and (not _is_numeric(scores) or not scores.values):
            return None
        reader = LabelList.of(label, self.rows, in_text=True) if is_list else Label((label.index,))
        runners_up = self._runners_up(match["prefix"])
        form = ScoredLabels(reader, scores.index, runners_up, known=self._known)
        bare = replace(form, certain=0)
        lists = [each for each in values_of(self._sample(bare)) if any(each)]
        is_predicts = bool(runners_up) or any(c.key == f"{match['prefix']}familiarity" for c in self.table)
        is_score = match["word"] in _SCORE_WORDS and not is_predicts
        if not is_predicts and (not lists or (is_score and not has_fractions(lists))):
            return None
        scale = find_scale(lists, None if is_score else PROBABILITIES, multi_label=True)
        if scale is None or (is_score and scale is not PROBABILITIES) or scale is LOG_PROBABILITIES:
            return None
        form = replace(form, certain=100 if scale is PERCENTAGES else 1)
        if not is_list and not is_predicts:
            by_label = self._scores_by_label(form, scale)
            if is_score and not self._could_be_confidence(by_label):
                return None
            form = replace(form, negative=_negative_class(by_label) if "prob" in match["word"] else None)
        return self._with_scale(form, self._sample(form), scale)

    def _scored_column(self, scores: Column, match: re.Match[str], asked: tuple[int, ...]) -> Column | None:
        """Returns the column of labels that a confidence belongs to, by their names."""
        prefix, is_score = match["prefix"], match["word"] in _SCORE_WORDS
        if match["word"].endswith("s"):
            return next(iter(self._listed_labels(scores)), None)
        table = [c for c in self.table if c is not scores and _could_be_labels(c, self.rows)]
        found = (
            by_name(table, [frozenset([prefix + end]) for end in ("label", "", "class")]) if prefix else []
        )
        if not found and (not prefix or prefix == "max" or is_a_prediction(scores)):
            found = [column for column in table if column.index in asked]
            found = found or [c for c in table if is_a_prediction(c) and not c.is_constant and _is_plain(c)]
            found = found or by_name(table, [name_set("label labels")])
            # Two texts with a score and a topic are a regression.
            if not found and not (is_score and self.is_pair and self.columns.output is None):
                found = by_name(table, [LABEL_NAMES[1] - DESCRIPTIVE_NAMES if is_score else LABEL_NAMES[1]])
            if not found and not is_score:
                found = list(filter(could_be_class, table))
        return found[0] if len(found) == 1 else None

    def _runners_up(self, prefix: str) -> tuple[tuple[int, int], ...]:
        index = {column.key: column.index for column in self.table}
        found = []
        for rank in count(2):
            label, score = f"{prefix}label{rank}", f"{prefix}score{rank}"
            if label not in index or score not in index:
                break
            found.append((index[label], index[score]))
        return tuple(found)

    def _scores_by_label(self, form: ScoredLabels, scale: Scale) -> dict[str, list[float]]:
        by_label: dict[str, list[float]] = defaultdict(list)
        for name, number in (answer[0] for answer in self._sample(form) if answer):
            by_label[label_key(name)] += scale.convert([number])
        return by_label

    def _could_be_confidence(self, by_label: dict[str, list[float]]) -> bool:
        """Whether scores could be those of the likeliest class, which has at least an even share."""
        least = 1 / max(2, len(by_label), len(self.columns.labels)) - 0.005
        scores = [score for each in by_label.values() for score in each]
        too_low = sum(score < least for score in scores)
        # Labels that were cut from a measure, such as a polarity, each have a range of it to themselves.
        ranges = sorted((min(each), max(each)) for each in by_label.values())
        are_cut = all(low[1] <= high[0] for low, high in pairwise(ranges))
        return too_low <= (0 if are_cut else 0.1 * len(scores))

    def _sample(self, form: Form) -> list[ClassNumbers]:
        """Returns the numbers of the answered rows. A faulty row is reported when the table is read."""
        found = []
        for row in self.rows:
            with suppress(DecoctError):
                if (numbers := form.numbers(row, self.source)) is not None:
                    found.append(numbers)
        return found

    def _answers(self, form: Form, named: Scale | None) -> TeacherAnswers | None:
        sample = self._sample(form)
        scale = find_scale([each for each in values_of(sample) if each], named, self._multi_label)
        return scale and self._with_scale(form, sample, scale)

    def _with_scale(self, form: Form, sample: list[ClassNumbers], scale: Scale) -> TeacherAnswers:
        """Completes a reader with whether a row may have several labels, and with the names of a list."""
        multi_label = self._multi_label
        has_one_label = isinstance(form, ScoredLabels) and isinstance(form.labels, Label)
        if self.columns.output is None and scale not in (VOTES, LOGITS) and not has_one_label:
            converted = [
                list(zip((name for name, _ in numbers), scale.convert(values), strict=True))
                for numbers, values in zip(sample, values_of(sample), strict=True)
            ]
            multi_label = are_multi_label(converted, lists_labels=isinstance(form, ScoredLabels))
        lengths = Counter(len(numbers) for numbers in sample if numbers).most_common(1)
        numbered = tuple(map(str, range(lengths[0][0] if lengths else 0)))
        given = self.columns.labels
        return TeacherAnswers(form, scale, multi_label, given or numbered, are_given=bool(given))

    def _refuse(self, found: list[Column]) -> TeacherAnswers:
        raise DecoctError(
            f"{self.source}: {list_columns(found)} holds a number for each class, but these are not "
            "probabilities. If they are logits, log-probabilities or, with one label a row, counts of votes, "
            "call the column `logits`, `logprobs` or `label_votes`. Otherwise pass --ignore-labels."
        )


def _named_scale(words: list[str]) -> Scale | None:
    if "log" in words and PROBABILITIES in map(_SCALE_WORDS.get, words):
        return LOG_PROBABILITIES
    return next((_SCALE_WORDS[word] for word in reversed(words) if word in _SCALE_WORDS), None)


def _is_numeric(column: Column) -> bool:
    """Whether it holds numbers, or nothing, as the column of a class that is never named does."""
    is_blank = bool(column.name) and not column.values
    return is_blank or column.nearly_all(lambda cell: parse_number(cell) is not None or is_missing(cell))


def _within(table: list[Column], most: float) -> list[Column]:
    def fits(cell: str) -> bool:
        return 0 <= (parse_number(cell) or 0) <= most

    return [column for column in table if column.nearly_all(fits)]


def _could_be_labels(column: Column, rows: list[Row]) -> bool:
    numbers = [number for value in column.values if (number := parse_number(value)) is not None]
    is_short = column.mean_words <= 8 or column.key.endswith(("label", "labels"))
    return is_short and not (column.is_group or has_fractions([numbers]) or holds_class_numbers(column, rows))


def _is_plain(column: Column) -> bool:
    """Whether a prediction's name has nothing after it but `label` or the like, unlike `model_version`."""
    last = header_words(column)[-1]
    return last in _PREDICTION_WORDS - {"model", "teacher", "llm"} or last in LABEL_NAMES[0] | LABEL_NAMES[1]


def _negative_class(by_label: dict[str, list[float]]) -> str | None:
    """Returns the class of the low scores, where a probability is that of one of two classes throughout."""
    if len(by_label) != 2:
        return None
    low, high = sorted(by_label, key=lambda label: min(by_label[label]))
    return low if min(by_label[low]) < 0.5 and max(by_label[low]) <= 0.5 <= min(by_label[high]) else None
