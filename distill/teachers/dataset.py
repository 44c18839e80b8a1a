"""The dataset of a distillation: batches in the student's tokens, and the teacher's aligned outputs.

Logits and reduced hidden states come from the memory-mapped cache. Attention and whole states are too large
for it, so for those the backbone runs in each step, on its own token ids.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from compress.model.outputs import Attention, Outputs, Signals
from distill.data.batches import Batch, batch_inputs, gold_batch, to_device
from distill.data.tokens import Ragged
from distill.host.devices import autocast
from distill.teachers.backbone import Backbone
from distill.teachers.labelling import CachedOutputs
from distill.transfer.building import TransferSet


def cacheable(signals: Signals, components: int | None) -> Signals:
    """Returns the signals that are cached, where hidden states are reduced to `components`."""
    return Signals(signals.logits, signals.hidden if components else ())


def uncached(signals: Signals, components: int | None) -> Signals:
    """Returns the signals that the backbone must compute in each training step."""
    return Signals(False, () if components else signals.hidden, signals.attention)


@dataclass(frozen=True)
class DistillationDataset:
    """The transfer set as the student reads it. `alignment` has the backbone's place for each token.

    `targets` are for the gold loss, where they are not simply the rows' labels.
    """

    transfer: TransferSet
    ids: Ragged
    alignment: Ragged
    backbone: Backbone
    cached: CachedOutputs | None
    device: torch.device
    bf16: bool = False
    targets: np.ndarray | Ragged | None = None

    def inputs(self, rows: np.ndarray) -> tuple[Tensor, Tensor, Tensor | None]:
        return batch_inputs(self.ids, rows, self.device)

    def batch(self, rows: np.ndarray, signals: Signals) -> tuple[Batch, Outputs]:
        places = self.alignment.padded(rows)[0]
        targets = self.transfer.rows.labels if self.targets is None else self.targets
        batch = gold_batch(self.ids, targets, rows, self.device)
        logits, hidden = torch.empty(0), {}
        if self.cached is not None:
            own = self.transfer.ids.bounds[rows, None] + places if self.backbone.task.per_token else rows
            logits = to_device(self.cached.logits[own], self.device)
            for layer in self.cached.states.keys() & signals.hidden:
                hidden[layer] = to_device(self._states(layer, rows, places), self.device).float()
        rest = Signals(False, tuple(n for n in signals.hidden if n not in hidden), signals.attention)
        if not rest:
            return batch, Outputs(logits, hidden)
        live = self._computed(rows, to_device(places, self.device), rest)
        return batch, Outputs(logits, hidden | live.hidden, live.attention)

    def probe_states(self, special: list[int]) -> tuple[Tensor, Tensor]:
        """Returns the student's id of each probe word, and the cached hidden states of that word alone."""
        rows = np.array(self.transfer.probes, np.int64)
        if self.cached is None or not self.cached.states or not len(rows):
            return torch.empty(0, dtype=torch.int64), torch.empty(0)
        ids, mask = self.ids.padded(rows)
        inner = mask & ~np.isin(ids, special)
        # A word can come to other tokens alone than after a space; each token takes its first probe.
        single = np.flatnonzero(inner.sum(1) == 1)
        columns = inner[single].argmax(1)
        tokens, first = np.unique(ids[single, columns], return_index=True)
        places = self.alignment.padded(rows)[0][single, columns][first, None]
        states = [self._states(layer, rows[single][first], places)[:, 0] for layer in self.cached.states]
        return torch.from_numpy(tokens), torch.from_numpy(np.hstack(states)).float()

    def _states(self, layer: int, rows: np.ndarray, places: np.ndarray) -> np.ndarray:
        assert self.cached is not None
        return self.cached.states[layer][self.cached.starts[layer][rows, None] + places]

    @torch.no_grad()
    def _computed(self, rows: np.ndarray, places: Tensor, signals: Signals) -> Outputs:
        ids, mask, segments = batch_inputs(self.transfer.ids, rows, self.device, self.backbone.pad_id)
        with autocast(self.device, self.bf16):
            outputs = self.backbone.network(ids, mask.long(), signals, segments)
        hidden = {n: states.take_along_dim(places[..., None], 1) for n, states in outputs.hidden.items()}
        return Outputs(
            outputs.logits, hidden, {n: aligned_attention(a, places) for n, a in outputs.attention.items()}
        )


def aligned_attention(attention: Attention, places: Tensor) -> Attention:
    """Returns the backbone's attention at the places of the student's tokens."""
    query, key, value = (
        part.take_along_dim(places[:, None, :, None], 2)
        for part in (attention.query, attention.key, attention.value)
    )
    bias = attention.bias
    if bias is not None:
        # A student's is the same for every row.
        bias = bias.expand(len(places), -1, -1, -1).take_along_dim(places[:, None, :, None], 2)
        bias = bias.take_along_dim(places[:, None, None, :], 3)
    return replace(attention, query=query, key=key, value=value, bias=bias)
