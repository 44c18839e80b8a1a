"""Times text in to answer out, one row at a time, on the CPU.

Every model gets through all of the same few texts, as a budget's p95 needs. `timing.py` instead gives every
model the same time, so that `decoct bench` ends when it says it will.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from compress.task import Input

_ROUNDS, _KEPT_PASSES = 8, 10
# A quick model repeats its texts for this long, or one hiccup of the machine would be its whole turn.
_LEAST_TURN_SECONDS = 0.1


@dataclass(frozen=True)
class Latency:
    p50_ms: float
    p95_ms: float


def compare(models: Sequence[Callable[[Input], object]], texts: Sequence[Input]) -> list[Latency]:
    """Each model on the same texts. They take turns, so that a slow spell of the machine falls on all."""
    times: list[list[float]] = [[] for _ in models]
    for turn in range(min(_ROUNDS, len(texts))):
        part = texts[turn::_ROUNDS]
        for model, taken in zip(models, times, strict=True):
            # The model before has emptied the processor's caches.
            model(part[0])
            until, passes = time.perf_counter() + _LEAST_TURN_SECONDS, list[list[float]]()
            while not passes or time.perf_counter() < until:
                passes.append([_milliseconds(model, text) for text in part])
            # The same number of passes from each turn, so that every text counts equally.
            taken += [
                ms for place in np.linspace(0, len(passes) - 1, _KEPT_PASSES) for ms in passes[round(place)]
            ]
    return [Latency(*np.percentile(taken, [50, 95]).tolist()) for taken in times]


def _milliseconds(model: Callable[[Input], object], text: Input) -> float:
    started = time.perf_counter()
    model(text)
    return 1000 * (time.perf_counter() - started)
