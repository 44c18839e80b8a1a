"""Predictors with one row of logits for a text or a pair: a classifier, a multi-label one, a regressor.

A long text is read in windows, whose logits each task combines in its own way. One label weighs them
by their margins, since the plain mean drowns a short telling passage and the largest follows one outlier.
"""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from compress.runtime.predictor import Prediction, Predictor, Run, tokens_of

# So that windows whose labels all tie still have a mean.
_LEAST_WEIGHT = 1e-6


class SequencePredictor(Predictor):
    """The base of the predictors that have one row of logits for a whole text."""

    def outputs(self, texts: Sequence[Any], run: Run | None = None) -> np.ndarray:
        if not len(texts):
            return np.empty((0, len(self.labels)), np.float32)
        inputs = [self._as_input(text) for text in texts]
        short = self._short_rows(inputs)
        has_segments = self._has_segments(inputs)
        if all(short):
            return np.asarray((run or self.run)(tokens_of(short, has_segments)), np.float32)
        rows = zip(inputs, short, strict=True)
        windows = ([window] if window else self._long_row_windows(text) for text, window in rows)
        results = ((logits for _, logits in row) for row in self._run_windows(windows, has_segments, run))
        are_pairs = [isinstance(text, tuple) for text in inputs]
        return np.array(list(map(self._combine_windows, results, are_pairs)), np.float32)

    def _combine_windows(self, windows: Iterator[np.ndarray], is_pair: bool) -> np.ndarray:
        """Returns a text's logits from those of its windows. A single window's must come back unchanged."""
        raise NotImplementedError


class LabelPredictor(SequencePredictor):
    """The base of the classifiers. With a `task.trust`, each answer also has `familiarity` and `trusted`.

    The last column of their `outputs` is then the network's familiarity output, after the logits.
    """

    def answers(self, outputs: np.ndarray) -> list[Prediction]:
        answers, trust = self._labelled(outputs[:, : len(self.labels)]), self.task.trust
        if trust:
            for answer, raw in zip(answers, outputs[:, -1].tolist(), strict=True):
                familiarity = answer["familiarity"] = round(rank(trust.quantiles, raw), 4)
                is_sure = self.confidence(answer) >= trust.min_score
                answer["trusted"] = is_sure and familiarity >= trust.min_familiarity
        return answers

    def logits(self, texts: Any) -> np.ndarray:
        return super().logits(texts)[:, : len(self.labels)]

    @staticmethod
    def confidence(answer: Prediction) -> float:
        """Returns the number in an answer that `Trust.min_score` is a threshold on."""
        return answer["score"]

    def _labelled(self, logits: np.ndarray) -> list[Prediction]:
        raise NotImplementedError

    def _no_answer(self, row: Any) -> Prediction:
        return super()._no_answer(row) | ({"familiarity": None, "trusted": False} if self.task.trust else {})


class Classifier(LabelPredictor, tasks=["classification"]):
    """Answers with the likeliest label and its probability."""

    columns: ClassVar = {"label": "string", "score": "double"}
    blank_answer: ClassVar = {"label": None, "score": None}

    def _labelled(self, logits: np.ndarray) -> list[Prediction]:
        return [self._answer(row) for row in logits.tolist()]

    def _answer(self, logits: list[float]) -> Prediction:
        best = max(logits)
        score = 1 / sum([math.exp(logit - best) for logit in logits])
        return {"label": self.labels[logits.index(best)], "score": round(score, 6)}

    def _combine_windows(self, windows: Iterator[np.ndarray], is_pair: bool) -> np.ndarray:
        """Returns the mean, weighted by margin, so that an undecided window counts for little."""
        return _weighted_mean((row, _margin(row[: len(self.labels)]) + _LEAST_WEIGHT) for row in windows)


class MultiLabelClassifier(LabelPredictor, tasks=["multi-label"]):
    """Answers with the `labels` that reach their thresholds, best first, and the best `label` regardless."""

    columns: ClassVar = {"labels": "string", "scores": "string"}
    blank_answer: ClassVar = {"label": None, "score": None, "labels": [], "scores": []}

    def _labelled(self, logits: np.ndarray) -> list[Prediction]:
        return list(map(self._answer, sigmoid(logits).round(6), self.chosen(logits)))

    @staticmethod
    def confidence(answer: Prediction) -> float:
        """Returns the least sure chosen label's probability, or with none, that the best does not apply."""
        return min(answer["scores"], default=1 - answer["score"])

    def _answer(self, probabilities: np.ndarray, chosen: np.ndarray) -> Prediction:
        order = np.argsort(-probabilities, kind="stable")
        kept = order[chosen[order]]
        best = {"label": self.labels[order[0]], "score": float(probabilities[order[0]])}
        return best | {"labels": [self.labels[n] for n in kept], "scores": probabilities[kept].tolist()}

    def chosen(self, logits: np.ndarray) -> np.ndarray:
        """Returns, for each row and label, whether the label reaches its threshold."""
        return sigmoid(logits[:, : len(self.labels)]) >= np.array(self.task.thresholds or 0.5)

    def _combine_windows(self, windows: Iterator[np.ndarray], is_pair: bool) -> np.ndarray:
        """A text has a label if any window has it. Its familiarity is the mean of its windows'."""
        highest, total, count = np.full(1, -np.inf), np.zeros(1), 0
        for row in windows:
            highest, total, count = np.maximum(highest, row), total + row, count + 1
        return np.append(highest[: len(self.labels)], total[len(self.labels) :] / count)


class Regressor(SequencePredictor, tasks=["regression"]):
    """Answers with one number, the `score`."""

    columns: ClassVar = {"score": "double"}
    blank_answer: ClassVar = {"score": None}

    def answers(self, outputs: np.ndarray) -> list[Prediction]:
        scores = sigmoid(outputs) if self.task.sigmoid else outputs
        return [{"score": round(row[0], 6)} for row in scores.tolist()]

    def _combine_windows(self, windows: Iterator[np.ndarray], is_pair: bool) -> np.ndarray:
        """Returns a text's mean, or a pair's best passage's score, as in Dai and Callan's (2019) reranker."""
        if is_pair:
            return reduce(np.maximum, windows)
        return _weighted_mean((logits, 1.0) for logits in windows)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 0.5 * (1 + np.tanh(logits.astype(np.float64) / 2))


def rank(quantiles: Sequence[float], value: float) -> float:
    """Returns the share of rows below `value`, interpolated between their evenly spaced `quantiles`."""
    above = bisect_right(quantiles, value)
    if above in (0, len(quantiles)):
        return float(above > 0)
    low, high = quantiles[above - 1], quantiles[above]
    return (above - 1 + (value - low) / (high - low)) / (len(quantiles) - 1)


def _margin(logits: np.ndarray) -> float:
    """Returns how far the best logit leads the next."""
    return float(np.ptp(np.sort(logits)[-2:]))


def _weighted_mean(weighted: Iterable[tuple[np.ndarray, float]]) -> np.ndarray:
    total, weights = np.zeros(1), 0.0
    for logits, weight in weighted:
        total = total + weight * logits.astype(np.float64)
        weights += weight
    return total / weights
