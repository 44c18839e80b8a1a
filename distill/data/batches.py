"""Batches of rows of like length, under a token budget. Each is a pure function of seed and step."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor


@dataclass(frozen=True)
class Batch:
    ids: Tensor  # [B, L], the student's, padded on the right
    mask: Tensor  # [B, L], true at real tokens
    labels: Tensor  # [B], -1 where there is no gold label


class Batches:
    def __init__(self, lengths: np.ndarray, tokens: int, seed: int) -> None:
        self._lengths, self._seed = lengths, seed
        self._cuts = _cuts(np.sort(lengths).tolist(), tokens)
        self._epoch, self._plan = -1, list[np.ndarray]()

    def __len__(self) -> int:
        """The steps in one epoch."""
        return len(self._cuts) + 1

    def rows(self, step: int) -> np.ndarray:
        epoch, place = divmod(step, len(self))
        if epoch != self._epoch:
            random = np.random.default_rng([self._seed, epoch])
            batches = np.split(np.lexsort((random.random(len(self._lengths)), self._lengths)), self._cuts)
            self._epoch, self._plan = epoch, [batches[i] for i in random.permutation(len(batches))]
        return self._plan[place]


def _cuts(ascending: list[int], tokens: int) -> list[int]:
    """Where batches start, so that each holds at most `tokens` with its padding, or is a single row."""
    cuts, start = [], 0
    for row, length in enumerate(ascending):
        if row > start and (row - start + 1) * length > tokens:
            cuts.append(start := row)
    return cuts
