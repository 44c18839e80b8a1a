"""The tables of `experiments.native`."""

from distill.host.formatting import duration, size
from distill.report.standings import milliseconds
from experiments.pages.cells import Rows, results


def summary() -> Rows:
    found = results("native")
    yield "what", "measured"
    if each := found.get("latency"):
        teacher, onnx = (each["speed_ups"][rival]["ratio"] for rival in ("teacher", "onnx"))
        speed = f"{teacher:.0f} times the teacher in torch, and {onnx:.1f} times itself in ONNX Runtime"
        yield "one row, from Python", f"p50 of {1000 * each['p50_ms']:.0f} µs: {speed}"
        yield "`model.decoct`", size(each["bytes"])
    if each := found.get("arithmetic"):
        share = f"{each['gflops'] / each['peak_gflops']:.0%} of the core's {each['peak_gflops']:.0f}"
        yield (
            "its products, over all of its time",
            f"{each['gflops']:.0f} GFLOP/s with `{each['instructions']}`: {share}",
        )
    if each := found.get("start"):
        memory = size(each["peak_memory_bytes"])
        yield (
            "a C program, from start to exit",
            f"{each['first_answer_ms']:.1f} ms with one answer, in {memory}",
        )
    if each := found.get("tokens"):
        lines = f"{each['lines']:,} lines of {each['files']} data files"
        differing = f"{sum(each['differing'].values())} under {len(each['differing'])} vocabularies"
        yield f"token ids unlike the library's, in {lines}", differing
    for each in results("native", "quickest*").values():
        made = f"in {duration(each['wall_seconds'])} on {each['threads']} core{'s' * (each['threads'] > 1)}"
        speed = f"{each['speed_ups']['teacher']['ratio']:.0f} times the teacher"
        yield f"`{each['flags']}`", f"{each['metrics']['score']:.2%} on dev at {speed}, made {made}"


def browser() -> Rows:
    yield "in Chromium", "runtime", "first answer", "a row"
    for found in results("native", "browser").values():
        for key, name in {"decoct": "decoct", "onnx": "onnxruntime-web"}.items():
            times = (milliseconds(found[key][each]) for each in ("first_answer_ms", "row_ms"))
            yield name, size(found[key]["runtime_bytes"]), *times


def throughput() -> Rows:
    yield "all of dev in one call", "rows a second", "accuracy"
    for found in results("native", "throughput").values():
        for name, rate in found["rows_per_second"].items():
            yield name, f"{rate:,}", f"{found['scores'][name]:.2%}"
