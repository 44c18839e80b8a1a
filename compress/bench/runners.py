"""What a benchmark asks of a way to run a network, and ONNX Runtime's answer. Never imports torch."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from compress.bench.timing import milliseconds
from compress.runtime.session import Session


class Batch(NamedTuple):
    ids: np.ndarray  # [B, L]
    mask: np.ndarray


class Runner(Protocol):
    # What `time` reads: "wall" or "cuda-events".
    clock: str

    def width(self, length: int) -> int:
        """The length to which a batch is padded, given that of its longest row."""

    def logits(self, batch: Batch) -> np.ndarray:
        """From the host's memory to the host's memory, so it returns only when the device has finished."""

    def time(self, batch: Batch) -> float:
        """The milliseconds of the network alone."""


class OnnxRunner:
    # A run returns when its outputs are on the host, so on a GPU this counts the copies too.
    clock = "wall"

    def __init__(self, session: Session) -> None:
        self._session = session

    def width(self, length: int) -> int:
        return length

    def logits(self, batch: Batch) -> np.ndarray:
        return self._session.run(["logits"], {"input_ids": batch.ids, "attention_mask": batch.mask})[0]

    def time(self, batch: Batch) -> float:
        return milliseconds(self.logits, batch)


def padded(rows: Sequence[Sequence[int]], runner: Runner, pad_id: int = 0) -> Batch:
    shape = (len(rows), runner.width(max(1, *map(len, rows))))
    ids, mask = np.full(shape, pad_id, np.int64), np.zeros(shape, np.int64)
    for number, row in enumerate(rows):
        ids[number, : len(row)] = row
        mask[number, : len(row)] = 1
    return Batch(ids, mask)
