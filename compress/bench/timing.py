"""Has models take short turns, and sums up their times. Imports only numpy."""

import gc
import itertools
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np

# Runs the input of that number, modulo their count, and gives the milliseconds that it took.
Timer = Callable[[int], float]

# Much shorter than a machine's slow spells, so that each falls on every model alike.
TURN_SECONDS = 0.01
LEAST_ROUNDS = 3
_LEAD_IN_SECONDS = 0.002
_WARM_UP_SHARE = 0.1
_RESAMPLES = 200
_PERCENTILES = {"p50_ms": 50, "p95_ms": 95, "p99_ms": 99}


@dataclass(frozen=True)
class Times:
    """One timer's milliseconds, turn by turn.

    A spread is half the width of a 95 % bootstrap interval. Whole turns are resampled, because the calls
    of one turn share the machine's state and are not independent.
    """

    turns: Sequence[Sequence[float]]

    def figures(self, batch: int) -> dict[str, float]:
        values = _statistics(np.concatenate(self.turns)) * [1, 1, 1, batch]
        spreads = _spread(self._resampled) * [1, 1, 1, batch]
        figures: dict[str, float] = {}
        for name, value, spread in zip([*_PERCENTILES, "rows_per_second"], values, spreads, strict=True):
            figures |= {name: _rounded(value), f"{name}_spread": _rounded(spread)}
        return figures | {"calls": sum(map(len, self.turns))}

    def ratio_to(self, other: "Times") -> dict[str, float]:
        """Of the medians. Both resample the same rounds, so noise that they shared cancels."""
        ratio = np.median(np.concatenate(self.turns)) / np.median(np.concatenate(other.turns))
        spread = _spread(self._resampled[:, 0] / other._resampled[:, 0])
        return {"ratio": _rounded(ratio), "ratio_spread": _rounded(spread)}

    @cached_property
    def _resampled(self) -> np.ndarray:
        turns = [np.array(turn) for turn in self.turns]
        draws = np.random.default_rng(0).integers(len(turns), size=(_RESAMPLES, len(turns)))
        return np.array([_statistics(np.concatenate([turns[i] for i in draw])) for draw in draws])


def take_turns(
    timers: Sequence[Timer], seconds: float, clock: Callable[[], float] = time.perf_counter
) -> list[Times]:
    """Warms the timers up, then gives each one turn a round, in a new order every round.

    Ends with the round in which `seconds` run out, but not before `LEAST_ROUNDS`.
    """
    deadline = clock() + seconds
    warm_up = seconds * _WARM_UP_SHARE / len(timers)
    quick = [min(_repeat(timer, itertools.count(), warm_up, clock)) < 1000 * TURN_SECONDS for timer in timers]
    numbers = [itertools.count() for _ in timers]
    turns: list[list[list[float]]] = [[] for _ in timers]
    order, shuffler = list(range(len(timers))), random.Random(0)
    with _no_collection():
        while len(turns[0]) < LEAST_ROUNDS or clock() < deadline:
            shuffler.shuffle(order)
            for place in order:
                # The model before has emptied the processor's caches. A slow one never fitted in them.
                if quick[place]:
                    _repeat(timers[place], itertools.count(-1, -1), _LEAD_IN_SECONDS, clock)
                turns[place].append(_repeat(timers[place], numbers[place], TURN_SECONDS, clock))
    return [Times(each) for each in turns]


def milliseconds(call: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    call(*arguments)
    return 1000 * (time.perf_counter() - started)


def even_order(sizes: Sequence[int]) -> list[int]:
    """An order in which any run of inputs has about the sizes of them all, since a slow model sees few."""
    # Multiples of the golden ratio fill an interval evenly, wherever they start and stop.
    points = (0.5 + np.arange(len(sizes)) * (5**0.5 - 1) / 2) % 1
    return np.argsort(sizes, kind="stable")[points.argsort().argsort()].tolist()


def _repeat(timer: Timer, numbers: Iterator[int], seconds: float, clock: Callable[[], float]) -> list[float]:
    until, taken = clock() + seconds, list[float]()
    while not taken or clock() < until:
        taken.append(timer(next(numbers)))
    return taken


def _statistics(taken: np.ndarray) -> np.ndarray:
    """The percentiles, then calls a second."""
    return np.append(np.percentile(taken, list(_PERCENTILES.values())), 1000 / taken.mean())


def _spread(resampled: np.ndarray) -> np.ndarray:
    low, high = np.percentile(resampled, [2.5, 97.5], axis=0)
    return (high - low) / 2


def _rounded(value: float | np.ndarray) -> float:
    return float(f"{value:.5g}")


@contextmanager
def _no_collection() -> Iterator[None]:
    """A collection walks the objects of every model, and would be charged to whichever was running."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
