"""What other programs do to a measured latency: each preset's graph, at rest and beside busy processes.

    python -m experiments.load

Run it on an otherwise idle machine. The weights are random, since they do not change a graph's speed.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from compress.bench.hardware import hardware
from compress.bench.latency import compare
from compress.clock import usable_cores
from compress.export.graph import GraphBuilder
from compress.model.presets import PRESETS
from compress.model.student import Student
from compress.quantization import Storage
from compress.runtime.session import Session, feed, open_session, runtime_version
from compress.task import Input
from experiments.commands import RESULTS

# Presets and threads.
CASES = (("nano", 1), ("tiny", 1), ("small", 1), ("medium", 1), ("tinybert-4", 1), ("tinybert-4", 2))
# A character stands for a token.
TEXTS = ["a" * length for length in range(5, 45)]
_PROCESSES_PER_CORE, _REPEATS = 3, 3
# Products of large matrices, which take both the cores and their caches, as training does.
_BUSY = "import numpy\nmatrix = numpy.ones((1000, 1000), 'f')\nprint(flush=True)\nwhile True: matrix @ matrix"


@contextmanager
def busy_processes(count: int) -> Iterator[None]:
    processes = [
        subprocess.Popen([sys.executable, "-c", _BUSY], stdout=subprocess.PIPE) for _ in range(count)
    ]
    try:
        for process in processes:
            assert process.stdout is not None
            process.stdout.readline()
        yield
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def _run(session: Session, text: Input) -> None:
    ids = np.ones((1, len(text)), np.int64)
    session.run(None, feed(ids, ids))


def _by_the_wall_clock(model: Callable[[Input], object]) -> list[float]:
    times = []
    for text in TEXTS * 3:
        started = time.perf_counter()
        model(text)
        times.append(1000 * (time.perf_counter() - started))
    return np.percentile(times, [50, 95]).tolist()


def measure(name: str, threads: int) -> dict[str, Any]:
    """The p50 and p95 by each method, as medians of a few repeats, with and without load in turn."""
    graphs = GraphBuilder(Student(PRESETS[name].config(outputs=2, max_length=64)).eval(), fused=False)
    model = partial(_run, open_session(graphs.build(dict.fromkeys(graphs.matrices, Storage(8))), threads))
    taken: dict[str, list[list[float]]] = {}
    for _ in range(_REPEATS):
        for state, count in {"idle": 0, "busy": _PROCESSES_PER_CORE * usable_cores()}.items():
            with busy_processes(count):
                (ours,) = compare([model], TEXTS, threads)
                taken.setdefault(f"decoct, {state}", []).append([ours.p50_ms, ours.p95_ms])
                taken.setdefault(f"wall, {state}", []).append(_by_the_wall_clock(model))
    medians = {key: np.median(repeats, axis=0).round(4).tolist() for key, repeats in taken.items()}
    return {"preset": name, "threads": threads, "p50_and_p95_ms": medians}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--results", type=Path, default=RESULTS / "load")
    options = parser.parse_args()

    entries = [measure(name, threads) for name, threads in CASES]
    options.results.mkdir(parents=True, exist_ok=True)
    record = {"hardware": hardware(), "onnxruntime": runtime_version(), "entries": entries}
    (options.results / "cpu.json").write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
