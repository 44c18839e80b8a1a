"""Training batches: rows of similar length under a token budget, as tensors on the device."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from distill.data.tokens import Ragged
from distill.readers.labels import UNLABELLED


@dataclass(frozen=True)
class Batch:
    """The student's input and the gold targets for one training step."""

    ids: Tensor  # [B, L], the student's, padded on the right
    mask: Tensor  # [B, L], true at real tokens
    labels: Tensor  # [B], -1 where there is no gold label; for other tasks, their `Task.targets`
    segments: Tensor | None = None  # [B, L], for pairs
    # An encoder's ids and mask, where `ids` are a decoder's and `labels` the next tokens.
    source: tuple[Tensor, Tensor] | None = None


def gold_batch(
    ids: Ragged, targets: np.ndarray | Ragged, rows: np.ndarray, device: torch.device, pad_id: int = 0
) -> Batch:
    """Returns the given rows as a padded `Batch` with their gold targets."""
    gold = targets.padded(rows, UNLABELLED)[0] if isinstance(targets, Ragged) else targets[rows]
    tokens, mask, segments = batch_inputs(ids, rows, device, pad_id)
    return Batch(tokens, mask, to_device(gold, device), segments)


def batch_inputs(
    ids: Ragged, rows: np.ndarray, device: torch.device, pad_id: int = 0
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Returns the rows' padded token ids, their mask and, for pairs, their segment ids."""
    tokens, mask = ids.padded(rows, pad_id)
    segments = ids.padded_segments(rows)
    on_device = None if segments is None else to_device(segments, device)
    return to_device(tokens, device), to_device(mask, device), on_device


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copies an array to the device. From pinned memory, the copy does not wait for a GPU's queued work."""
    tensor = torch.from_numpy(array)
    # Apple's GPUs have no float64.
    tensor = tensor.float() if device.type == "mps" and tensor.is_floating_point() else tensor
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


class BatchSampler:
    """A sampler that buckets rows by length, with at most `tokens` a batch. Seed and step fix each batch.

    `copies` says how often each row comes in an epoch. `beside` counts further tokens of each row, such as an
    encoder's, which take room in a batch and which no loss is a mean over.
    """

    def __init__(
        self,
        lengths: np.ndarray,
        tokens: int,
        seed: int,
        copies: np.ndarray | None = None,
        beside: np.ndarray | int = 0,
    ) -> None:
        self._rows = np.repeat(np.arange(len(lengths)), 1 if copies is None else copies)
        self.lengths = lengths
        self._costs = (lengths + beside)[self._rows]
        self._seed = seed
        self._starts = _batch_starts(np.sort(self._costs).tolist(), tokens)
        self._epoch = -1
        self._batches: list[np.ndarray] = []

    def __len__(self) -> int:
        """The steps in one epoch."""
        return len(self._starts) + 1

    def rows(self, step: int) -> np.ndarray:
        epoch, place = divmod(step, len(self))
        if epoch != self._epoch:
            random = np.random.default_rng([self._seed, epoch])
            batches = self._epoch_batches(random)
            self._batches = [batches[i] for i in random.permutation(len(batches))]
            self._epoch = epoch
        return self._rows[self._batches[place]]

    def _epoch_batches(self, random: np.random.Generator) -> list[np.ndarray]:
        return np.split(np.lexsort((random.random(len(self._costs)), self._costs)), self._starts)


def _batch_starts(ascending: list[int], tokens: int) -> list[int]:
    """Returns where each batch after the first starts. One holds at most `tokens`, padded, or one row."""
    starts = [0]
    for row, length in enumerate(ascending):
        if row > starts[-1] and (row - starts[-1] + 1) * length > tokens:
            starts.append(row)
    return starts[1:]
