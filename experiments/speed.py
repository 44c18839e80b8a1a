"""Ratios of speed, each within one run: a student against its teacher, and our loops against bare products.

    python -m experiments.speed DATA_FOLDER --work SCRATCH_FOLDER

The students are those that `experiments.frontier` left in the same scratch folder. Leaves `results/speed`.
"""

import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from onnx import TensorProto, helper, numpy_helper

import decoct
from compress import cost
from compress.bench.hardware import hardware
from compress.model.presets import PRESETS
from compress.runtime.session import open_session
from distill.data.tokens import encode
from distill.host.devices import parallel_map, trains_in_bf16
from distill.host.progress import silence
from distill.teachers.backbone import load_backbone
from distill.teachers.labelling import Labeller
from distill.teachers.runtimes import OnnxRuntime
from experiments.commands import TEACHER, data_parser, once, versions
from experiments.mixers import Agreement, trainer_of
from experiments.speed_ups import speed_ups
from experiments.workshop import Workshop

STUDENTS = ("1MB-5min", "1MB-30min", "1MB-30min-transformer", "200k-30min-transformer")
_SIDE, _ROUNDS, _BATCH_TOKENS, _ROW_TOKENS = 2048, 7, 2048, 32
# Does some work, and returns its FLOPs.
Work = Callable[[], float]


def latency(student: str, shop: Workshop) -> dict[str, Any]:
    train, dev = ([row.text for row in decoct.data(file).examples] for file in shop.files("sst2"))
    if not (int8 := shop.work / "teacher-int8").exists():
        decoct.export(TEACHER, int8, data=train[:500])
    rivals = {"torch": load_backbone(TEACHER).predictor().one, "int8": decoct.load(int8).one}
    return speed_ups(decoct.load(shop.work / f"{student}-seed0").one, rivals, dev)


def training() -> dict[str, Any]:
    """A whole step of the TinyBERT-4 shape, with dropout, clipping and AdamW. Backwards counts twice."""
    config = PRESETS["tinybert-4"].config(outputs=2, max_length=128)
    trainer = trainer_of(config, Agreement.made(_BATCH_TOKENS, 0, _ROW_TOKENS), _BATCH_TOKENS)
    optimiser, bf16 = trainer.optimiser({}), trains_in_bf16(torch.device("cpu"), config.hidden_size)
    left, right = torch.randn(2, _SIDE, _SIDE).to(torch.bfloat16 if bf16 else torch.float32)

    def step() -> float:
        trainer.step(0, ["gold"], optimiser, 0.0)
        return 3 * cost.flops(config, _ROW_TOKENS) * _BATCH_TOKENS / _ROW_TOKENS

    return _rates(step, lambda: 2 * _SIDE * (left @ right).numel())


def labelling(shop: Workshop) -> dict[str, Any]:
    """Training rows into a cache, with two layers' states, against int8 products with one on each core."""
    teacher, texts = load_backbone(TEACHER), [row.text for row in decoct.data(shop.files("sst2")[0]).examples]
    rows, runtime = encode(teacher.tokenizer, list(dict.fromkeys(texts))), OnnxRuntime(teacher)
    parts = iter(np.arange(1000 * (_ROUNDS + 1)).reshape(-1, 1000))
    flops = {length: teacher.flops(length) for length in np.unique(rows.lengths).tolist()}
    basis, session = Labeller(teacher, runtime, (3, 6), 64).basis, open_session(_int8_product(), 1)
    left = {"left": np.random.default_rng(0).integers(256, size=(_SIDE, _SIDE), dtype=np.uint8)}

    def multiply() -> float:
        done = parallel_map(lambda _: session.run(None, left), range(8 * runtime.workers), runtime.workers)
        return sum(2 * _SIDE * product.size for [product] in done)

    with TemporaryDirectory(dir=shop.work) as empty, silence():
        os.environ["DECOCT_HOME"] = empty
        labeller = Labeller(teacher, runtime, (3, 6), 64, basis)

        def label() -> float:
            labeller.label(part := rows.take(next(parts)), "")
            return sum(flops[length] for length in part.lengths.tolist())

        rates = _rates(label, multiply)
    os.environ["DECOCT_HOME"] = str(shop.home)
    return rates


def _int8_product() -> bytes:
    right = np.random.default_rng(0).integers(-63, 64, (_SIDE, _SIDE), np.int8)
    graph = helper.make_graph(
        [helper.make_node("MatMulInteger", ["left", "right"], ["product"])],
        "product",
        [helper.make_tensor_value_info("left", TensorProto.UINT8, right.shape)],
        [helper.make_tensor_value_info("product", TensorProto.INT32, right.shape)],
        [numpy_helper.from_array(right, "right")],
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 20)])
    return model.SerializeToString()


def _rates(ours: Work, bare: Work) -> dict[str, Any]:
    """Medians of rounds in which the two take turns, after one that warms them up."""

    def rate(work: Work) -> float:
        started = time.perf_counter()
        return work() / (time.perf_counter() - started)

    rounds = [(rate(ours), rate(bare)) for _ in range(_ROUNDS + 1)][1:]
    own, peak = (statistics.median(each) / 1e9 for each in zip(*rounds, strict=True))
    return {"gflops": round(own, 1), "products_gflops": round(peak, 1), "threads": torch.get_num_threads()}


def main() -> None:
    options = data_parser(__doc__, "speed").parse_args()
    shop = Workshop(options.data, options.work)
    made = (name for name in STUDENTS if (shop.work / f"{name}-seed0").exists())
    runs: dict[str, Callable[[], dict[str, Any]]] = {
        "training": training,
        "labelling": partial(labelling, shop),
    }
    runs |= {f"latency-{name}": partial(latency, name, shop) for name in made}
    about = {"hardware": hardware(), "versions": versions()}
    for name, run in runs.items():
        once(options.results / f"{name}.json", shop.work, lambda: run() | about)  # noqa: B023


if __name__ == "__main__":
    main()
