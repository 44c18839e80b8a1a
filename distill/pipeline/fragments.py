"""Decides whether a transfer set does better without the rows that lie inside longer ones.

Whole rows hold every word of their fragments, and single words and augmented rows teach more for their time.
"""

import numpy as np

from distill.data.rows import Rows
from distill.data.tokens import encode
from distill.pipeline.data import PreparedData
from distill.pipeline.time_budget import TimeBudget

_CHECKED_ROWS, _MOST_CUT_ROWS = 500, 0.05
# What each class must keep of its share of the rows.
_LEAST_SHARE = 0.25


def can_spare_fragments(data: PreparedData, budget: TimeBudget) -> bool:
    """Whether they are most of the text, crowd out other rows, and have no word or class to themselves."""
    corpus = data.corpus
    if not (budget.minutes and budget.teacher and data.task.spec.has_classes):
        return False
    tokens = data.sample.tokens * len(corpus.train) / len(data.sample)
    if not (budget.is_crowded_by(tokens) and corpus.is_mostly_fragments):
        return False
    # The teacher never reads the end of a row that is cut, and so none of the fragments there.
    lengths = encode(data.tokenizer, corpus.whole_rows.texts[:_CHECKED_ROWS]).lengths
    if np.mean(lengths >= data.tokenizer.truncation["max_length"]) > _MOST_CUT_ROWS:
        return False
    kept, given = (_class_shares(rows, len(data.task.labels)) for rows in (corpus.whole_rows, corpus.train))
    return bool((kept >= _LEAST_SHARE * given).all())


def _class_shares(rows: Rows, classes: int) -> np.ndarray:
    """Returns the share of the rows that have each class as gold."""
    has_class = rows.labels > 0 if rows.labels.ndim == 2 else rows.labels[:, None] == np.arange(classes)
    return has_class.mean(0)
