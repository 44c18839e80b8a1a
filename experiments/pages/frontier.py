"""The tables of `experiments.frontier` and `experiments.speed`, and the published figures beside them."""

from collections.abc import Iterator
from typing import NamedTuple

from distill.host.formatting import count, size
from experiments.frontier import RUNS, WITHOUT_AVX512
from experiments.pages.cells import Result, Rows, metric, results, seeds, spread


class Published(NamedTuple):
    name: str
    paper: str
    score: float
    params: float
    cost: str
    # Pretrained for any task, and not made for this one.
    general: bool = True


PUBLISHED = (
    Published("NAS-BERT", "Xu et al., 2021", 0.873, 5e6, "2,304 GPU-hours for its supernet alone"),
    Published("XtremeDistil", "Mukherjee et al., 2021", 0.912, 13e6, ""),
    Published("CoFi", "Xia et al., 2022", 0.904, 28e6, "", general=False),
    Published("DistilBERT", "Sanh et al., 2019", 0.913, 66e6, "720 GPU-hours"),
)


_HEADLINES = (
    "1MB-30min",
    "1MB-5min",
    WITHOUT_AVX512,
    "400kB-30min",
    "1MB-30min-transformer",
)


def measured() -> Iterator[tuple[str, list[Result]]]:
    """Each run that has results, with its cold seed first."""
    return ((name, runs) for name in RUNS if (runs := seeds("frontier", name)))


def student(cold: Result) -> str:
    if cold["metrics"]["started_from"]:
        return "the teacher, pruned"
    return "Transformer" if cold["recipe"]["student"]["mixer"] == "attention" else "the default"


def _budget(name: str) -> str:
    flags = "make demo" if name == "demo" else RUNS[name].split(" --set")[0]
    return f"`{flags}` without AVX-512" if name == WITHOUT_AVX512 else f"`{flags}`"


def _time(cold: Result) -> str:
    return f"{cold['wall_seconds'] / 60:.1f} min, {cold['threads']} core{'s' * (cold['threads'] > 1)}"


def headline() -> Rows:
    yield "model", "SST-2 dev", "parameters", "bytes", "to make"
    for name, runs in ((name, runs) for name, runs in measured() if name in _HEADLINES):
        figures = runs[0]["metrics"]
        if name == next(iter(RUNS)):
            sizes = count(figures["teacher_params"]), size(figures["teacher_bytes"])
            yield "the teacher", spread([figures["teacher_score"]]), *sizes, ""
        sizes = count(figures["params"]), size(figures["bytes"])
        yield f"{_budget(name)}, {student(runs[0])}", spread(metric(runs, "score")), *sizes, _time(runs[0])


def scores() -> Rows:
    yield "budget", "student", "SST-2 dev", "agreement", "parameters", "bytes", "to make", "peak memory"
    for name, runs in measured():
        shares, cold = (spread(metric(runs, key)) for key in ("score", "agreement")), runs[0]
        sizes = count(cold["metrics"]["params"]), size(cold["metrics"]["bytes"])
        yield _budget(name), student(cold), *shares, *sizes, _time(cold), size(cold["peak_memory_bytes"])


def published() -> Rows:
    yield "published, and not run here", "made for", "SST-2 dev", "parameters", "to make"
    for each in PUBLISHED:
        name, purpose = f"{each.name} ({each.paper})", "any task" if each.general else "this task"
        yield name, purpose, f"{each.score:.1%}", f"{each.params / 1e6:.0f}M", each.cost


def latency() -> Rows:
    yield "budget", "student", "p50", "times the teacher in torch", "times the teacher in int8 ONNX"
    for name, (cold, *_) in measured():
        for found in results("speed", f"latency-{name}").values():
            ratios = (f"{found['speed_ups'][rival]['ratio']:.0f}" for rival in ("torch", "int8"))
            yield _budget(name), student(cold), f"{found['p50_ms']:.2f} ms", *ratios
