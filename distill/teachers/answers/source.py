"""`AnswerSource`: the interface of anything that can be asked for the labels of a text."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from compress.task import Input
from distill.readers.label_set import LabelSet
from distill.readers.labels import label_key

# Why a row has no answer.
REFUSED, MALFORMED = "refused", "malformed"
# The threshold of a multi-label teacher's probabilities.
CHOSEN = 0.5


@dataclass(frozen=True)
class Answer:
    """A teacher's probabilities for one text, by label name, or else the `problem` that left it with none.

    Labels that are not named share what is left of the probability; in a multi-label answer they have none.
    `detail` is a short account of the problem.
    """

    probabilities: Mapping[str, float] | None
    problem: str | None = None
    detail: str = ""


class Demonstration(NamedTuple):
    """A training row with its gold labels, which may be shown to an LLM in the prompt."""

    text: Input
    labels: tuple[str, ...]


class AnswerSource(ABC):
    """Answers texts with probabilities for `labels`. It stores nothing and has no budget: see `Asker`."""

    # As cards and messages show it, with no path or key in it.
    name: str
    labels: LabelSet
    # Whether a call may cost money, so that there must be a limit.
    is_paid: bool = True

    @property
    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """All that decides its answers, such as the model and the prompt, as JSON data."""

    @abstractmethod
    def ask(self, texts: Sequence[Input]) -> Iterator[tuple[int, Answer]]:
        """Yields each text's place and answer, in the order in which they arrive.

        An error that ends the asking is raised only after every answer that did arrive has been yielded.
        """

    @abstractmethod
    def describe_calls(self, sample: Sequence[Input], calls: int) -> str:
        """Says in a sentence what so many calls on texts like these will take, and where the text goes."""

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps(self.identity, sort_keys=True).encode()).hexdigest()


def as_matrix(answers: Sequence[Answer | None], labels: LabelSet) -> np.ndarray:
    """Returns the probabilities as [rows, labels], with NaN in each row that has no answer."""
    places = {label_key(name): place for place, name in enumerate(labels.names)}
    matrix = np.full((len(answers), len(places)), np.nan, np.float32)
    for row, answer in zip(matrix, answers, strict=True):
        if answer is None or answer.probabilities is None:
            continue
        for name, probability in answer.probabilities.items():
            if label_key(name) in places:
                row[places[label_key(name)]] = probability
        unnamed = np.isnan(row)
        if labels.multi_label:
            row[unnamed] = 0
        elif np.nansum(row) > 0:
            # The label that the teacher named stays the likeliest, however low its confidence.
            share = max(0.0, 1 - np.nansum(row)) / max(1, unnamed.sum())
            row[unnamed] = min(share, 0.99 * np.nanmax(row))
            row /= row.sum()
        else:
            row[:] = np.nan
    return matrix
