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
from distill.readers.labels import UNLABELLED, label_key

# Why a row has no answer.
REFUSED, MALFORMED = "refused", "malformed"
# The same, for a row that could not be scored.
NO_ANSWER = "no answer from the teacher"
# Its logit would be infinite at 0.
_LEAST_PROBABILITY = 1e-4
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
    # Where the text goes, as in "at localhost:8080".
    place: str = "in this process"
    # The rows that its prompt may show.
    demonstrations: Sequence[Demonstration] = ()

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

    def connect(self) -> None:  # noqa: B027
        """Refuses now what would stop the first question, such as a missing key. It asks nothing."""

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
            share = max(0.0, 1 - float(np.nansum(row))) / max(1, int(unnamed.sum()))
            row[unnamed] = min(share, 0.99 * float(np.nanmax(row)))
            row /= row.sum()
        else:
            row[:] = np.nan
    return matrix


def as_logits(probabilities: np.ndarray, labels: LabelSet) -> np.ndarray:
    """Returns logits that give these probabilities: by a softmax, or with multi-label by a sigmoid."""
    logs = np.log(probabilities.clip(min=_LEAST_PROBABILITY))
    return logs - np.log((1 - probabilities).clip(min=_LEAST_PROBABILITY)) if labels.multi_label else logs


def as_decisions(probabilities: np.ndarray, labels: LabelSet) -> np.ndarray:
    """Returns probabilities in the form of gold, which is missing where they are NaN."""
    missing = np.isnan(probabilities[:, 0])
    if labels.multi_label:
        return np.where(missing[:, None], np.nan, probabilities >= CHOSEN).astype(np.float32)
    return np.where(missing, UNLABELLED, probabilities.argmax(1))
