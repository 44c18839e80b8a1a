"""`Candidates`: the columns that may hold answers, with what the search for each form of answer shares."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from compress.errors import DecoctError
from distill.readers.columns import Column
from distill.readers.examples import Columns
from distill.readers.gold import Label
from distill.readers.grid import Row
from distill.readers.labels import label_key
from distill.readers.soft_labels.forms import Form, ScoredLabels, TeacherAnswers
from distill.readers.soft_labels.numbers import (
    LOGITS,
    VOTES,
    ClassNumbers,
    Scale,
    are_probabilities,
    exceeds_one,
    find_scale,
    has_fractions,
    nearly_all,
    sums_to_one,
    values_of,
)


class Found(NamedTuple):
    """A table's answers. `is_named` says that a header announces them, and not their numbers alone."""

    answers: TeacherAnswers
    is_named: bool


@dataclass(frozen=True)
class Candidates:
    """`table` is the columns that hold no text, `rows` a sample, and `columns` the reader's options."""

    source: str
    table: list[Column]
    rows: list[Row]
    columns: Columns
    is_pair: bool

    @property
    def known_labels(self) -> frozenset[str]:
        return frozenset(map(label_key, self.columns.labels))

    @property
    def wants_several(self) -> bool:
        """Whether the task is known to be multi-label."""
        return self.columns.output == "labels"

    def sample(self, form: Form) -> list[ClassNumbers]:
        """Returns the numbers of the answered rows. A faulty row is reported when the table is read."""
        found = []
        for row in self.rows:
            with suppress(DecoctError):
                if (numbers := form.numbers(row, self.source)) is not None:
                    found.append(numbers)
        return found

    def look_like_probabilities(self, lists: list[list[float]], is_named: bool) -> bool:
        """Whether numbers pass for probabilities. With no other sign of it, a row's must sum to 1."""
        fits = are_probabilities if is_named or self.wants_several else sums_to_one
        return has_fractions(lists) and nearly_all(lists, fits)

    def answers(self, form: Form, named: Scale | None) -> TeacherAnswers | None:
        """Returns the reader of a form's answers, or None if it is not clear what their numbers are."""
        scale = find_scale(list(filter(None, values_of(self.sample(form)))), named, self.wants_several)
        return scale and self.answers_on_scale(form, scale)

    def answers_on_scale(self, form: Form, scale: Scale) -> TeacherAnswers:
        """Completes a reader with whether a row may have several labels, and with the names of a list."""
        sample = self.sample(form)
        multi_label = self.wants_several
        if self.columns.output is None and scale not in (VOTES, LOGITS):
            multi_label = _are_multi_label(form, sample, scale)
        lengths = Counter(len(numbers) for numbers in sample if numbers).most_common(1)
        numbered = tuple(map(str, range(lengths[0][0] if lengths else 0)))
        given = self.columns.labels
        return TeacherAnswers(form, scale, multi_label, given or numbered, are_given=bool(given))


def _are_multi_label(form: Form, sample: list[ClassNumbers], scale: Scale) -> bool:
    """Whether probabilities are each label's own, and not shares of 1."""
    lists = list(map(scale.convert, values_of(sample)))
    filled = [each for each in lists if any(each)]
    if has_fractions(filled) and nearly_all(filled, lambda each: len(each) > 1 and sums_to_one(each)):
        return False
    if isinstance(form, ScoredLabels):
        return not isinstance(form.labels, Label)
    if len(filled) < len(lists) or any(map(exceeds_one, lists)):
        return True
    # The likeliest few classes sum to less than 1 too, but then not every row names them all.
    classes = len({name or place for numbers in sample for place, (name, _) in enumerate(numbers)})
    are_whole = classes > 1 and all(len(each) == classes for each in lists)
    return are_whole and not nearly_all(lists, sums_to_one)
