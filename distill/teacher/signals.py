"""A batch and the teacher's outputs for it, token for token with the student's.

Logits and reduced states come from the cache. Attention and whole states are too large for it: for those
the teacher runs on line, on its own token ids.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from compress.model.outputs import Attention, Outputs, Signals
from distill.data.batches import Batch
from distill.data.tokens import Ragged
from distill.data.transfer import TransferSet
from distill.teacher.labelling import Labelled
from distill.teacher.model import Teacher


def cacheable(signals: Signals, components: int) -> Signals:
    return Signals(signals.logits, signals.hidden if components else ())


def on_line(signals: Signals, components: int) -> Signals:
    return Signals(False, () if components else signals.hidden, signals.attention)


@dataclass(frozen=True)
class Lessons:
    """The transfer set as the student reads it. `places` has the teacher's place for each student token."""

    transfer: TransferSet
    ids: Ragged
    places: Ragged
    teacher: Teacher
    cached: Labelled | None
    device: torch.device
    bf16: bool = False

    def inputs(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        ids, mask = self.ids.padded(rows)
        return self._sent(ids), self._sent(mask)

    def batch(self, rows: np.ndarray, signals: Signals) -> tuple[Batch, Outputs]:
        places = self.places.padded(rows)[0]
        batch = Batch(*self.inputs(rows), self._sent(self.transfer.rows.labels[rows]))
        logits, hidden = torch.empty(0), {}
        if self.cached is not None:
            logits = self._sent(self.cached.logits[rows])
            for layer in self.cached.states.keys() & signals.hidden:
                hidden[layer] = self._sent(self._states(layer, rows, places)).float()
        rest = Signals(False, tuple(n for n in signals.hidden if n not in hidden), signals.attention)
        if not rest:
            return batch, Outputs(logits, hidden)
        live = self._on_line(rows, self._sent(places), rest)
        return batch, Outputs(logits, hidden | live.hidden, live.attention)

    def probe_states(self, special: list[int]) -> tuple[Tensor, Tensor]:
        """The student's id of each probe word, and the teacher's cached states for that word alone."""
        rows = np.array(self.transfer.probes, np.int64)
        if self.cached is None or not self.cached.states or not len(rows):
            return torch.empty(0, dtype=torch.int64), torch.empty(0)
        ids, mask = self.ids.padded(rows)
        inner = mask & ~np.isin(ids, special)
        # A word can come to other tokens alone than after a space; each token takes its first probe.
        single = np.flatnonzero(inner.sum(1) == 1)
        columns = inner[single].argmax(1)
        tokens, first = np.unique(ids[single, columns], return_index=True)
        places = self.places.padded(rows)[0][single, columns][first, None]
        states = [self._states(layer, rows[single][first], places)[:, 0] for layer in self.cached.states]
        return torch.from_numpy(tokens), torch.from_numpy(np.hstack(states)).float()

    def _states(self, layer: int, rows: np.ndarray, places: np.ndarray) -> np.ndarray:
        assert self.cached is not None
        return self.cached.states[layer][self.cached.starts[layer][rows, None] + places]

    @torch.no_grad()
    def _on_line(self, rows: np.ndarray, places: Tensor, signals: Signals) -> Outputs:
        ids, mask = self.transfer.teacher_ids.padded(rows, self.teacher.pad_id)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16):
            outputs = self.teacher.network(self._sent(ids), self._sent(mask).long(), signals)
        hidden = {n: states.take_along_dim(places[..., None], 1) for n, states in outputs.hidden.items()}
        return Outputs(outputs.logits, hidden, {n: _at(a, places) for n, a in outputs.attention.items()})

    def _sent(self, array: np.ndarray) -> Tensor:
        """From pinned memory, a copy to the GPU does not wait for the work queued there."""
        tensor = torch.from_numpy(array)
        return (
            tensor.pin_memory().to(self.device, non_blocking=True) if self.device.type == "cuda" else tensor
        )


def _at(attention: Attention, places: Tensor) -> Attention:
    query, key, value = (
        part.take_along_dim(places[:, None, :, None], 2)
        for part in (attention.query, attention.key, attention.value)
    )
    bias = attention.bias
    if bias is not None:
        bias = bias[:, places[:, :, None], places[:, None, :]].transpose(0, 1)
    return replace(attention, query=query, key=key, value=value, bias=bias)
