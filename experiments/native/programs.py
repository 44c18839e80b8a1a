"""The runtime from C: its share of the processor's peak, and a whole program's time and memory."""

import statistics
import subprocess
import time
from pathlib import Path
from typing import Any

import decoct
from compress import cost
from compress.export.folder import read_shape
from compress.native.build import c_compiler
from compress.native.model import NativeModel
from experiments.native import student
from experiments.workshop import Workshop

_HERE = Path(__file__).parent
_EXAMPLE = _HERE.parents[1] / "examples" / "native" / "classify.c"
_STARTS = 50


def arithmetic(shop: Workshop) -> dict[str, Any]:
    """Dev, from text to label. Only the products count as work, and the time is that of everything."""
    native, texts, program = student.exported(shop), student.dev_texts(shop), shop.work / "arithmetic"
    flags = ("-O2", "-march=native", "-I", native, _HERE / "arithmetic.c", native / "libdecoct.so")
    subprocess.run([*c_compiler(), *flags, "-o", program], check=True)
    model, config = decoct.load(native), read_shape(student.folder(shop))
    assert isinstance(model, NativeModel)
    flops = sum(cost.flops(config, 2 + len(model.token_ids(text))) for text in texts)
    printed = subprocess.check_output([program, native / "model.decoct"], input="\n".join(texts), text=True)
    rounds = [tuple(map(float, line.split())) for line in printed.splitlines()]
    return {
        "instructions": model.instructions,
        "gflops": round(statistics.median(flops / seconds for seconds, _ in rounds) / 1e9, 1),
        "peak_gflops": round(statistics.median(peak for _, peak in rounds) / 1e9, 1),
    }


def start(shop: Workshop) -> dict[str, Any]:
    """The C example, from its start to its exit, with one answer. Its memory is measured by GNU time."""
    native, program = student.exported(shop), shop.work / "classify"
    subprocess.run(
        [*c_compiler(), "-O2", "-I", native, _EXAMPLE, native / "decoct.c", "-o", program], check=True
    )
    command: list[str | Path] = [program, native / "model.decoct", student.dev_texts(shop)[0]]
    # A process that Python starts would count Python's own memory in its peak.
    measured = subprocess.run(["time", "-f", "%M", *command], capture_output=True, check=True)
    seconds = []
    for _ in range(_STARTS):
        started = time.perf_counter()
        subprocess.check_output(command)
        seconds.append(time.perf_counter() - started)
    return {
        "first_answer_ms": round(1000 * statistics.median(seconds), 2),
        "peak_memory_bytes": 1024 * int(measured.stderr),
        "program_bytes": program.stat().st_size,
    }
