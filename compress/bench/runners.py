"""`Runner`, a benchmark's interface to a way of running a network, and the runners that need no torch."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from compress.bench.timing import Lap, Timer, milliseconds_since
from compress.clock import CallTimer, Descheduling
from compress.native.model import NativeModel
from compress.runtime.decoding import greedy
from compress.runtime.generator import Generator
from compress.runtime.session import Session, feed
from compress.task import Input

# Every generator is timed for so many tokens, whatever it has to say, so that all do the same work.
NEW_TOKENS = 16
# Cold caches can double the time of a call that is shorter than this, so it gets further attempts.
_QUICK_MS, _ATTEMPTS = 2.0, 4


class Batch(NamedTuple):
    ids: np.ndarray  # [B, L]
    mask: np.ndarray


class TextBatch(Batch):
    """Rows for a runner that has its own tokenizer. Nothing is padded, and the ids only count the tokens."""

    texts: Sequence[Input]

    @classmethod
    def of(cls, texts: Sequence[Input], tokens: int) -> "TextBatch":
        batch = cls(np.zeros((1, tokens), np.int64), np.ones((1, tokens), np.int64))
        batch.texts = texts
        return batch


class Runner(Protocol):
    # What times the network: "wall" or "cuda-events".
    clock: str = "wall"

    def width(self, length: int) -> int:
        """Returns the length to which a batch is padded, given that of its longest row."""
        return length

    def run(self, batch: Batch) -> tuple[np.ndarray, float]:
        """Returns the logits, on the host so that the device has finished, and the network's milliseconds."""


class OnnxRunner(Runner):
    """Times a session, which returns when its outputs are on the host, so on a GPU the copies count too."""

    def __init__(self, session: Session) -> None:
        self._session, self._pairs = session, len(session.get_inputs()) > 2

    def run(self, batch: Batch) -> tuple[np.ndarray, float]:
        # Which segment a token is in makes no difference to the time.
        segments = np.zeros_like(batch.ids) if self._pairs else None
        inputs = feed(batch.ids, batch.mask, segments)
        started = time.perf_counter()
        (logits,) = self._session.run(["logits"], inputs)
        return logits, milliseconds_since(started)


class NativeRunner(Runner):
    """Times a native model, a row at a time. On text, its tokenizer counts as a part of the network."""

    def __init__(self, model: NativeModel) -> None:
        self.model = model

    def run(self, batch: Batch) -> tuple[np.ndarray, float]:
        rows, answer = (
            (batch.texts, self.model.answer)
            if isinstance(batch, TextBatch)
            else (batch.ids.tolist(), self.model.run)
        )
        started = time.perf_counter()
        list(self.model.map_rows(answer, iter(rows)))
        return np.zeros(0), milliseconds_since(started)


class GenerationRunner(Runner):
    """Decodes greedily, and times the first token and each next one. `threads` is as for `CallTimer`."""

    def __init__(self, generator: Generator, threads: int | None = 1) -> None:
        generator.generate_exactly(NEW_TOKENS)
        self._generator, self._threads = generator, threads
        self._laps: list[tuple[float, float]] = []

    def run(self, batch: Batch) -> tuple[np.ndarray, float]:
        model = self._generator
        ticks: list[float] = []
        logits = np.empty(0)
        source, prompt = None, np.tile(model.opening, (len(batch.ids), 1))
        if model.task.has_source:
            source = (batch.ids, batch.mask)
        else:
            prompt = np.hstack([prompt, batch.ids])[:, : model.max_length - model.limits.most]

        def on_token(rows: np.ndarray, scores: np.ndarray, chosen: np.ndarray) -> None:
            nonlocal logits
            logits = scores
            ticks.append(stopwatch.milliseconds())

        stopwatch = CallTimer(self._threads)
        greedy(model.network, source, prompt, model.limits, on_token)
        self._laps.append((ticks[0], (ticks[-1] - ticks[0]) / max(1, len(ticks) - 1)))
        return logits.max(1), ticks[-1]

    def metrics(self) -> dict[str, float]:
        """Returns the median times to the first token and between tokens, since it was last asked."""
        first, later = (float(f"{statistics.median(each):.5g}") for each in zip(*self._laps, strict=True))
        self._laps.clear()
        return {"first_token_ms": first, "next_token_ms": later, "new_tokens": self._generator.limits.most}


def padded(rows: Sequence[Sequence[int]], runner: Runner, pad_id: int = 0) -> Batch:
    shape = (len(rows), runner.width(max(1, *map(len, rows))))
    ids, mask = np.full(shape, pad_id, np.int64), np.zeros(shape, np.int64)
    for number, row in enumerate(rows):
        ids[number, : len(row)] = row
        mask[number, : len(row)] = 1
    return Batch(ids, mask)


def timer(runner: Runner, batches: Sequence[Callable[[], Batch]], threads: int | None = None) -> Timer:
    """Returns a `Timer` over `batches`. Making a batch counts towards the call, and not the network.

    With `threads`, which is for a runner on the CPU, time spent waiting for a core is left out of both,
    and a quick call that has just waited is made again.
    """
    descheduling, was_descheduled = Descheduling(), False

    def lap(number: int) -> Lap:
        nonlocal was_descheduled
        for _ in range(1 if threads is None else _ATTEMPTS):
            taken = attempt(batches[number % len(batches)])
            started_cold, was_descheduled = was_descheduled, descheduling.since_last_asked()
            if taken[0] > _QUICK_MS or not (started_cold or was_descheduled):
                break
        return taken

    def attempt(make: Callable[[], Batch]) -> Lap:
        # Tokenising takes one thread, whatever the network has.
        making = CallTimer(None if threads is None else 1)
        batch = make()
        made = making.milliseconds()
        running = CallTimer(threads)
        _, network = runner.run(batch)
        ran = running.milliseconds()
        return made + ran, min(network, ran)

    return lap


def warm_up(runner: Runner, batches: Sequence[Batch]) -> None:
    """Warms a runner up on each shape: a GPU picks kernels, and captures a graph, on first meeting one."""
    for batch in {batch.ids.shape: batch for batch in batches}.values():
        if not np.isfinite(runner.run(batch)[0]).all():
            raise OverflowError("its logits are not finite")
