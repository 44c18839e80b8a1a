"""Metrics, in numpy alone so that a light install can score. Higher is better in each, and 1 is the best,
but for perplexities, which fall towards 1.

Each takes one row of numbers for each row of data, which is what lets the bootstrap resample them.
"""

import math
from collections.abc import Callable

import numpy as np

Metric = Callable[[np.ndarray], float]

# These run from -1, and are not shown as percentages.
CORRELATIONS = ("spearman", "pearson", "matthews")
PERPLEXITIES = ("perplexity", "token_perplexity")
_RESAMPLED_NUMBERS, _RESAMPLES = 5e6, (100, 1000)


def shown(metric: str, score: float, decimals: int = 1) -> str:
    if metric in PERPLEXITIES:
        return f"{score:,.{decimals}f}"
    return f"{score:.{decimals + 2}f}" if metric in CORRELATIONS else f"{score:.{decimals}%}"


def f1(right: np.ndarray, predicted: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """From counts. Where nothing is predicted and nothing wanted, 0."""
    return 2 * right / np.maximum(predicted + wanted, 1)


def class_counts(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From [rows, (predicted, gold)]: for each class, its rows that are right, predicted and wanted."""
    ours, gold = labels.T
    classes = int(labels.max()) + 1
    right, predicted, wanted = (
        np.bincount(each, minlength=classes) for each in (gold[ours == gold], ours, gold)
    )
    return right, predicted, wanted


def macro_f1(right: np.ndarray, predicted: np.ndarray, wanted: np.ndarray) -> float:
    """Over the classes that occur, in the gold or in the predictions."""
    seen = predicted + wanted > 0
    return float(f1(right, predicted, wanted)[seen].mean()) if seen.any() else 0.0


def matthews(labels: np.ndarray) -> float:
    right, predicted, wanted = (each.astype(float) for each in class_counts(labels))
    rows = len(labels)
    spread = math.sqrt((rows**2 - predicted @ predicted) * (rows**2 - wanted @ wanted))
    return float((right.sum() * rows - predicted @ wanted) / spread) if spread else 0.0


def pearson(numbers: np.ndarray) -> float:
    """Of [rows, 2]. 0 if either column is constant."""
    ours, gold = (numbers - numbers.mean(0)).T
    spread = math.sqrt((ours @ ours) * (gold @ gold))
    return float(ours @ gold / spread) if spread else 0.0


def spearman(numbers: np.ndarray) -> float:
    return pearson(np.stack([_ranks(column) for column in numbers.T], 1))


def wilson(share: float, rows: int) -> tuple[float, float]:
    """The 95 % Wilson interval of a share, which stays honest with few rows and near 0 or 1."""
    z = 1.959964
    centre = share + z * z / (2 * rows)
    reach = z * math.sqrt(share * (1 - share) / rows + z * z / (4 * rows * rows))
    return max(0.0, (centre - reach) / (1 + z * z / rows)), min(1.0, (centre + reach) / (1 + z * z / rows))


def bootstrap(metric: Metric, rows: np.ndarray) -> tuple[float, float]:
    """The middle 95 % of the metric over seeded resamples of the rows."""
    random, count = np.random.default_rng(0), int(np.clip(_RESAMPLED_NUMBERS / rows.size, *_RESAMPLES))
    scores = [metric(rows[random.integers(len(rows), size=len(rows))]) for _ in range(count)]
    low, high = np.percentile(scores, [2.5, 97.5]).tolist()
    return low, high


def _ranks(values: np.ndarray) -> np.ndarray:
    """Equal values share the mean of their ranks."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - (counts - 1) / 2)[places]
