"""Times text in to label out, one row at a time, on the CPU."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

_ROUNDS = 4


@dataclass(frozen=True)
class Latency:
    p50_ms: float
    p95_ms: float


def compare(models: Sequence[Callable[[str], object]], texts: Sequence[str]) -> list[Latency]:
    """Each model on the same texts. They take turns, so that a slow spell of the machine falls on all."""
    times: list[list[float]] = [[] for _ in models]
    for turn in range(min(_ROUNDS, len(texts))):
        part = texts[turn::_ROUNDS]
        for model, taken in zip(models, times, strict=True):
            # The model before has emptied the processor's caches.
            for text in part[:2]:
                model(text)
            for text in part:
                started = time.perf_counter()
                model(text)
                taken.append(1000 * (time.perf_counter() - started))
    return [Latency(*np.percentile(taken, [50, 95]).tolist()) for taken in times]
