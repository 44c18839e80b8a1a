"""Batches of a few fixed shapes, which a GPU needs to reuse its kernels' plans and to replay a step."""

import math

import numpy as np

from distill.data.batches import BatchSampler

_NARROWEST = 4


def padded_lengths(lengths: np.ndarray, longest: int) -> np.ndarray:
    """Rounds lengths up to 4, 6, 8, 12, 16, 24 and so on, but no further than the `longest` row."""
    power = 2 ** np.ceil(np.log2(np.maximum(lengths, _NARROWEST))).astype(np.int64)
    between = power * 3 // 4
    return np.minimum(np.where((lengths <= between) & (power > _NARROWEST), between, power), longest)


class FixedShapeSampler(BatchSampler):
    """A sampler whose batches of one padded length all have the same number of rows.

    To fill its last batch, each length repeats a few of its rows in an epoch: fewer than it has batches.
    """

    def __init__(self, lengths: np.ndarray, tokens: int, seed: int, copies: np.ndarray | None = None) -> None:
        super().__init__(lengths, tokens, seed, copies)
        widths = padded_lengths(self._costs, int(lengths.max()))
        # The places in `_rows` that have each padded length, and how many batches they make.
        self._buckets: list[tuple[np.ndarray, int]] = []
        for width in np.unique(widths):
            places = np.flatnonzero(widths == width)
            self._buckets.append((places, math.ceil(len(places) / max(1, tokens // width))))

    def __len__(self) -> int:
        return sum(steps for _, steps in self._buckets)

    def _epoch_batches(self, random: np.random.Generator) -> list[np.ndarray]:
        batches: list[np.ndarray] = []
        for places, steps in self._buckets:
            batches += list(np.resize(random.permutation(places), (steps, math.ceil(len(places) / steps))))
        return batches
