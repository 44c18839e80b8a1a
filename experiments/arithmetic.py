"""Where int8 arithmetic and fused attention are faster: each preset's graph in each form, on one thread.

    python -m experiments.arithmetic

The weights are random, since they change neither a graph's speed nor its size.
"""

import argparse
import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from compress import cost
from compress.bench.hardware import hardware
from compress.bench.latency import compare
from compress.export.graph import GraphBuilder
from compress.model.presets import PRESETS
from compress.model.student import Student
from compress.quantization import Storage
from compress.runtime.session import Session, open_session, runtime_version
from experiments.commands import RESULTS

NAMES, LENGTHS = ("micro", "tiny", "small", "medium", "tinybert-4", "albert"), (16, 128)


def _run(session: Session, ids: np.ndarray, _: str) -> None:
    session.run(None, {"input_ids": ids, "attention_mask": ids})


def measure(name: str) -> dict[str, Any]:
    student, built = Student(PRESETS[name].config(outputs=2, max_length=256)).eval(), {}
    for fused in (False, True):
        graphs, suffix = GraphBuilder(student, fused), ", fused" * fused
        stored = dict.fromkeys(graphs.matrices, Storage(8))
        built[f"float{suffix}"] = graphs.build(stored)
        built[f"int8{suffix}"] = graphs.build(
            stored | dict.fromkeys(graphs.multiplied, Storage(8, native=True))
        )
    sessions, p50_ms = [open_session(graph, 1) for graph in built.values()], {}
    for length in LENGTHS:
        calls = [partial(_run, session, np.ones((1, length), np.int64)) for session in sessions]
        p50_ms[length] = {
            form: round(t.p50_ms, 4) for form, t in zip(built, compare(calls, [""] * 8), strict=True)
        }
    return {
        "hidden_size": student.config.hidden_size,
        "passes": len(student.config.encoder.passes),
        "params": cost.parameters(student.config),
        "bytes": {form: len(graph) for form, graph in built.items()},
        "p50_ms": p50_ms,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--results", type=Path, default=RESULTS / "arithmetic")
    options = parser.parse_args()

    presets = {name: measure(name) for name in NAMES}
    options.results.mkdir(parents=True, exist_ok=True)
    record = {"hardware": hardware(), "onnxruntime": runtime_version(), "presets": presets}
    (options.results / "cpu.json").write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
