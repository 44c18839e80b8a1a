"""The tasks with one row of logits for a text or a pair: a label, several labels, or a number."""

import math

import numpy as np

from compress.runtime.predictor import Prediction, Predictor


class Classifier(Predictor):
    def answers(self, outputs: np.ndarray) -> list[Prediction]:
        return [self._answer(logits) for logits in outputs.tolist()]

    def _answer(self, logits: list[float]) -> Prediction:
        best = max(logits)
        score = 1 / sum([math.exp(logit - best) for logit in logits])
        return {"label": self.labels[logits.index(best)], "score": round(score, 6)}


class MultiLabeller(Predictor):
    """`labels` are those at or over their thresholds, best first. `label` is the best, even if under."""

    def answers(self, outputs: np.ndarray) -> list[Prediction]:
        found = []
        for chances, chosen in zip(sigmoid(outputs).round(6), self.chosen(outputs), strict=True):
            order = np.argsort(-chances, kind="stable")
            kept = order[chosen[order]]
            found.append(
                {
                    "label": self.labels[order[0]],
                    "score": float(chances[order[0]]),
                    "labels": [self.labels[number] for number in kept],
                    "scores": chances[kept].tolist(),
                }
            )
        return found

    def chosen(self, logits: np.ndarray) -> np.ndarray:
        return sigmoid(logits) >= np.array(self.task.thresholds or 0.5)


class Regressor(Predictor):
    def answers(self, outputs: np.ndarray) -> list[Prediction]:
        return [{"score": round(row[0], 6)} for row in outputs.tolist()]


def sigmoid(logits: np.ndarray) -> np.ndarray:
    return 0.5 * (1 + np.tanh(logits.astype(np.float64) / 2))
