"""Measures the native runtime, on the students that `experiments.frontier` left in the same scratch folder.

    python -m experiments.native DATA_FOLDER --work SCRATCH_FOLDER [--runs NAME ...]

`browser` needs Chromium and npm, and `throughput` the peers' packages. Each run leaves one file under
`results/native`, and is skipped if that file exists.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from compress.bench.hardware import hardware
from experiments.commands import run_each, versions
from experiments.native import browser, programs, python
from experiments.workshop import Workshop

RUNS: dict[str, Callable[[Workshop], dict[str, Any]]] = {
    "latency": python.latency,
    "throughput": python.throughput,
    "quickest": python.quickest,
    "quickest-median": partial(python.quickest, at_median=True),
    "arithmetic": programs.arithmetic,
    "start": programs.start,
    "browser": browser.measure,
}


def measure(name: str, data: Path, work: Path) -> dict[str, Any]:
    shop = Workshop(data, work)
    found = python.tokens(shop, data) if name == "tokens" else RUNS[name](shop)
    return found | {"hardware": hardware(), "versions": versions("tokenizers")}


if __name__ == "__main__":
    run_each(__doc__, "native", [*RUNS, "tokens"], measure)
