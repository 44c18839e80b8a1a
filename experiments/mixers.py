"""The mixers at equal parameters: speed, memory, long-range agreement, and accuracy on SST-2.

    python -m experiments.mixers FOLDER_WITH_TRAIN_AND_DEV --work SCRATCH_FOLDER [--parts NAME ...]

Each run leaves one file under `results/mixers`, and is skipped if that file exists.
"""

import json
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch

from compress import cost
from compress.bench.hardware import hardware
from compress.export.student import student_graph
from compress.model.config import MixerKind, StudentConfig
from compress.model.outputs import Outputs, Signals
from compress.model.presets import PRESETS
from compress.model.shapes import Shape
from compress.model.student import Student
from compress.runtime.session import feed, open_session
from distill.config.sections import TrainingSettings
from distill.data.batches import Batch, BatchSampler, gold_batch
from distill.data.tokens import Ragged
from distill.losses.base import Loss
from distill.losses.objective import Objective
from distill.training.trainer import Stage, Trainer
from experiments.commands import RESULTS, TEACHER, once, sst2_parser, timed

# Each of these is one way to mix. The ablations measure conv-attention, which joins two.
KINDS: tuple[MixerKind, ...] = tuple(kind for kind in get_args(MixerKind) if kind != "conv-attention")
# For the agreement task.
HEADS = {"attention": (1, 2, 4, 8), "lsh": (1, 4)}
_AGREEMENT_LENGTH, _AGREEMENT_STEPS, _DISTANCES = 48, 1000, ((2, 3), (4, 7), (8, 23), (24, 47))
_ARTICLE, _VERB = 40, 41
Run = tuple[str, Callable[[], dict[str, Any]]]


def at_equal_parameters(shape: Shape, **changes: Any) -> Shape:
    """The FFN gives up, or takes over, what the mixer has more or less than attention."""

    def size(each: Shape) -> int:
        return cost.parameters(each.config(outputs=2, max_length=64))

    options = (replace(shape, **changes, ffn_size=width) for width in range(4, 4 * shape.hidden_size + 64))
    wanted = size(shape)
    return min(options, key=lambda each: abs(size(each) - wanted))


def seconds(*calls: Callable[[], object], rounds: int = 7) -> list[float]:
    """The median of each, taking turns, after one round to warm up."""
    taken: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds + 1):
        for call, times in zip(calls, taken, strict=True):
            started = time.perf_counter()
            call()
            times.append(time.perf_counter() - started)
    return [statistics.median(times[1:]) for times in taken]


@dataclass
class Agreement:
    """Is the verb singular or plural? It is the first token, and agrees with a later subject.

    The subject is the noun that follows the row's one article. The same nouns stand among the filler to
    distract, so a bag of words cannot tell. A student with a mixer answers at the verb, with no pooling.
    Ids 0 to 7 are nouns, and the odd ones are plural.
    """

    ids: Ragged
    labels: np.ndarray
    distances: np.ndarray
    device = torch.device("cpu")

    @classmethod
    def made(cls, count: int, seed: int, length: int = _AGREEMENT_LENGTH) -> "Agreement":
        random, rows = np.random.default_rng(seed), np.arange(count)
        ids = random.integers(_ARTICLE, size=(count, length))
        # Evenly on a log scale, so that short distances show the rule.
        distances = np.exp(random.uniform(np.log(2), np.log(length), count)).astype(np.int64)
        subjects = random.integers(8, size=count)
        ids[:, 0], ids[rows, distances - 1], ids[rows, distances] = _VERB, _ARTICLE, subjects
        return cls(Ragged(ids.ravel(), np.full(count, length)), subjects % 2, distances)

    def batch(self, rows: np.ndarray, signals: Signals) -> tuple[Batch, Outputs]:
        return gold_batch(self.ids, self.labels, rows, self.device), Outputs(torch.empty(0))


def trainer_of(config: StudentConfig, rows: Agreement, tokens: int, seed: int = 0) -> Trainer:
    torch.manual_seed(seed)
    student = Student(config)
    objective = Objective(student, {"gold": Loss.Settings()}, student.dimensions)
    return Trainer(objective, rows, BatchSampler(rows.ids.lengths, tokens, seed), TrainingSettings())


def agreement(kind: MixerKind, heads: int, seed: int) -> dict[str, Any]:
    base = Shape(_VERB + 1, 32, 32, depth=3, ffn_size=96, sharing="none", embedding_dropout=0, hash_chunk=8)
    shape = at_equal_parameters(base, mixer=kind, heads=heads, pooling="mean" if kind == "none" else "first")
    config, test = shape.config(outputs=2, max_length=_AGREEMENT_LENGTH), Agreement.made(2000, 99)
    trainer = trainer_of(config, Agreement.made(32 * _AGREEMENT_STEPS, seed), 16 * _AGREEMENT_LENGTH, seed)
    trainer.run([Stage("main", ("gold",), _AGREEMENT_STEPS, 0.005)], None, lambda *_: None, dict)
    batch = test.batch(np.arange(len(test.labels)), Signals())[0]
    with torch.no_grad():
        right = trainer.objective.student(batch.ids, batch.mask).logits.argmax(1).numpy() == test.labels
    within = {f"{a}-{b}": (a <= test.distances) & (test.distances <= b) for a, b in _DISTANCES}
    accuracy = {name: round(float(right[rows].mean()), 4) for name, rows in within.items()}
    return {"accuracy_by_distance": accuracy, "params": cost.parameters(config), "shape": asdict(shape)}


def speed() -> dict[str, Any]:
    """Of the `tiny` preset: training on rows of 16 tokens, and one row in ONNX Runtime, in float."""
    shapes = [at_equal_parameters(PRESETS["tiny"], mixer=kind) for kind in KINDS]
    configs = [shape.config(outputs=2, max_length=2048) for shape in shapes]
    trainers = [trainer_of(config, Agreement.made(2048, 0, 16), 2048) for config in configs]
    steps = seconds(*(partial(each.step, 0, ["gold"], each.optimiser({}), 0.0) for each in trainers))
    sessions = [open_session(student_graph(t.objective.student).SerializeToString(), 1) for t in trainers]
    found: dict[str, Any] = {
        kind: {"params": cost.parameters(config), "tokens_a_second": round(2048 / step), "ms_by_length": {}}
        for kind, config, step in zip(KINDS, configs, steps, strict=True)
    }
    for length in (16, 128, 512, 2048):
        ids = np.random.default_rng(0).integers(1000, size=(1, length))
        calls = (partial(each.run, None, feed(ids, np.ones_like(ids), None)) for each in sessions)
        for kind, taken in zip(KINDS, seconds(*calls, rounds=max(5, 2048 // length)), strict=True):
            found[kind]["ms_by_length"][length] = round(1000 * taken, 3)
    return found


@torch.no_grad()
def long_rows() -> dict[str, Any]:
    """One layer's mixer with its projections, with no distance bias, so that torch's kernel is fused."""
    found, kinds = dict[str, Any](), list[MixerKind](["attention", "lsh"])
    for length in (2048, 4096, 8192, 16_384):
        shapes = (Shape(8, 8, 256, mixer=kind, positions="sinusoidal") for kind in kinds)
        layers = [
            Student(s.config(outputs=2, max_length=length)).eval().encoder.mixers[0].layer for s in shapes
        ]
        states, mask = torch.randn(1, length, 256), torch.ones(1, length)
        vectors = torch.randn(3, 1, 4, length, 64)
        calls = [partial(layer, states, layer.context(mask, "both")) for layer in layers]
        taken = seconds(*calls, partial(torch.nn.functional.scaled_dot_product_attention, *vectors))
        found[str(length)] = dict(
            zip([*kinds, "fused kernel alone"], np.round(taken, 4).tolist(), strict=True)
        )
    return found


def memory() -> dict[str, Any]:
    """The allocator's peak in a forward and backward pass over 2,048 tokens."""
    found = {}
    for reversible, depth in ((False, 2), (False, 12), (True, 2), (True, 12)):
        shape = Shape(100, 32, 128, depth, ffn_size=512, sharing="none", mixer="lsh", reversible=reversible)
        student, ids = Student(shape.config(outputs=2, max_length=2048)), torch.randint(100, (1, 2048))
        with torch.profiler.profile(profile_memory=True) as profile:
            student(ids, ids >= 0).logits.sum().backward()
        events = [each for each in profile.profiler.kineto_results.events() if each.name() == "[memory]"]
        peak = max(accumulate(each.nbytes() for each in sorted(events, key=lambda each: each.start_ns())))
        found[f"{'reversible' if reversible else 'ordinary'}, {depth} layers"] = peak
    return found


def accuracy(kind: MixerKind, seed: int, data: Path, work: Path) -> dict[str, Any]:
    width, out = at_equal_parameters(PRESETS["tiny"], mixer=kind).ffn_size, work / f"{kind}-{seed}"
    flags = f"--student tiny --set student.mixer={kind} --set student.ffn_size={width} --seed {seed}".split()
    files: list[str | Path] = ["--data", data / "train.tsv", "--test", data / "dev.tsv", "--out", out]
    spent = timed(["distill", TEACHER, *files, *flags], work / "home")
    return {"flags": flags, **spent, "metrics": json.loads((out / "metrics.json").read_bytes())}


def runs(part: str, seeds: int, data: Path, work: Path) -> Iterator[Run]:
    if part == "costs":
        yield from (("speed", speed), ("long-rows", long_rows), ("memory", memory))
    for seed in range(seeds):
        for kind in KINDS:
            if part == "sst2":
                yield f"sst2-{kind}-seed{seed}", partial(accuracy, kind, seed, data, work)
            for heads in HEADS.get(kind, (1,)) * (part == "agreement"):
                yield f"agreement-{kind}-{heads}-seed{seed}", partial(agreement, kind, heads, seed)


def main() -> None:
    parser, parts = sst2_parser(__doc__), ("costs", "agreement", "sst2")
    parser.add_argument("--results", type=Path, default=RESULTS / "mixers")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()

    options.work.mkdir(parents=True, exist_ok=True)
    machine = {"hardware": hardware(), "threads": torch.get_num_threads()}
    for part in options.parts:
        for name, measure in runs(part, options.seeds, options.data, options.work):
            path = options.results / f"{name}.json"
            once(path, options.work, partial(lambda each: each() | machine, measure))


if __name__ == "__main__":
    main()
