"""A distillation's dataset as flat tensors on the device, where its batches are then gathered.

A step sends only its row numbers. `DistillationDataset` is the reference, and a test holds the two equal.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from compress.model.outputs import Outputs, Signals
from distill.data.batches import Batch, to_device
from distill.data.fixed_shapes import padded_lengths
from distill.data.tokens import Ragged
from distill.readers.labels import UNLABELLED
from distill.teachers.dataset import DistillationDataset

_MOST_OF_FREE_MEMORY = 0.5


@dataclass(frozen=True)
class _Tensors:
    """Each has an entry for every token of the student's. `logits` and `labels` may have one for a row."""

    ids: Tensor
    segments: Tensor | None
    hidden: dict[int, Tensor]
    logits: Tensor | None
    labels: Tensor
    # Each row's first token, and its number of tokens.
    starts: Tensor
    lengths: Tensor


class DeviceDataset(DistillationDataset):
    """Pads each batch to one of a few lengths. It gives only the signals that are cached."""

    @classmethod
    def where_it_fits(cls, dataset: DistillationDataset) -> DistillationDataset:
        """Returns the dataset on its device, or as it is if the device lacks the room."""
        if dataset.device.type == "cuda" and dataset.cached is not None:
            # The teacher's outputs are nearly all of it.
            states = sum(each[0].nbytes for each in dataset.cached.states.values()) * dataset.ids.tokens
            free, _ = torch.cuda.mem_get_info(dataset.device)
            if states + dataset.cached.logits.nbytes > _MOST_OF_FREE_MEMORY * free:
                return dataset
        moved = cls(**vars(dataset))
        try:
            # Copying them in the first step would make that wait for the GPU.
            _ = moved._tensors
        except torch.OutOfMemoryError:
            return dataset
        return moved

    def batch(self, rows: np.ndarray, signals: Signals) -> tuple[Batch, Outputs]:
        width = int(padded_lengths(self.ids.lengths[rows].max(), self._longest))
        return self.gather(to_device(rows, self.device), width, signals)

    def gather(self, rows: Tensor, width: int, signals: Signals) -> tuple[Batch, Outputs]:
        """Returns these rows, padded to `width`. No shape depends on their content, so nothing waits."""
        flat, columns = self._tensors, torch.arange(width, device=self.device)
        mask = columns < flat.lengths[rows, None]
        # Padding reads its row's first token.
        places = flat.starts[rows, None] + columns * mask

        def padded(values: Tensor, fill: int = 0) -> Tensor:
            return values[places].long().masked_fill(~mask, fill)

        labels = padded(flat.labels, UNLABELLED) if isinstance(self.targets, Ragged) else flat.labels[rows]
        batch = Batch(
            padded(flat.ids), mask, labels, None if flat.segments is None else padded(flat.segments)
        )
        logits = torch.empty(0)
        if flat.logits is not None:
            logits = flat.logits[places if self.backbone.task.per_token else rows]
        return batch, Outputs(logits, {layer: flat.hidden[layer][places].float() for layer in signals.hidden})

    @cached_property
    def _longest(self) -> int:
        return int(self.ids.lengths.max())

    @cached_property
    def _tensors(self) -> _Tensors:
        def moved(values: np.ndarray) -> Tensor:
            # Pinning a copy of all this, as `to_device` would, could fail.
            is_double = values.dtype == np.float64 and self.device.type == "mps"
            return torch.tensor(values, dtype=torch.float32 if is_double else None, device=self.device)

        def aligned(values: np.ndarray, starts: np.ndarray) -> Tensor:
            return moved(values[starts.repeat(self.ids.lengths) + self.alignment.values])

        cached, logits, hidden = self.cached, None, {}
        if cached is not None:
            hidden = {layer: aligned(states, cached.starts[layer]) for layer, states in cached.states.items()}
            per_token = self.backbone.task.per_token
            logits = (
                aligned(cached.logits, self.transfer.ids.bounds[:-1]) if per_token else moved(cached.logits)
            )
        targets = self.transfer.rows.labels if self.targets is None else self.targets
        return _Tensors(
            ids=moved(self.ids.values),
            segments=None if self.ids.segments is None else moved(self.ids.segments),
            hidden=hidden,
            logits=logits,
            labels=moved(targets.values if isinstance(targets, Ragged) else targets),
            starts=moved(self.ids.bounds[:-1]),
            lengths=moved(self.ids.lengths),
        )
