"""How a classifier is scored. Imports no torch."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from distill.data.labels import UNLABELLED


@dataclass(frozen=True)
class Score:
    """`score` is a fraction, and higher is better. `rows` counts the rows that it rests on."""

    metric: Literal["accuracy", "agreement"]
    score: float
    rows: int
    interval: tuple[float, float]
    teacher_score: float | None = None
    agreement: float | None = None


def score(logits: np.ndarray, gold: np.ndarray, teacher_logits: np.ndarray | None = None) -> Score:
    """Accuracy on the rows with a gold label; if none has one, agreement with the teacher on all."""
    ours, labelled = logits.argmax(1), gold != UNLABELLED
    if teacher_logits is None:
        right = (ours == gold)[labelled]
        return Score("accuracy", float(right.mean()), len(right), wilson(right))
    theirs = teacher_logits.argmax(1)
    agreed = ours == theirs
    agreement = float(agreed.mean())
    if not labelled.any():
        return Score("agreement", agreement, len(agreed), wilson(agreed), 1.0, agreement)
    right, teacher_score = (ours == gold)[labelled], float((theirs == gold)[labelled].mean())
    return Score("accuracy", float(right.mean()), len(right), wilson(right), teacher_score, agreement)


def wilson(right: np.ndarray) -> tuple[float, float]:
    """The 95 % Wilson interval of a share, which stays honest with few rows and near 0 or 1."""
    z, rows, share = 1.959964, len(right), float(right.mean())
    centre = share + z * z / (2 * rows)
    reach = z * math.sqrt(share * (1 - share) / rows + z * z / (4 * rows * rows))
    return max(0.0, (centre - reach) / (1 + z * z / rows)), min(1.0, (centre + reach) / (1 + z * z / rows))
