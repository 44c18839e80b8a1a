"""What each peer is given, and what it hands back."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import decoct
from compress.export.files import serialise
from compress.quantization import Storage, matrices, quantise_graph
from compress.runtime.session import feed, open_session
from compress.vocabulary.tokens import plain
from distill.teachers.backbone import load_backbone
from distill.teachers.runtimes import int8_graph

Predict = Callable[[Sequence[str]], Sequence[int]]


@dataclass(frozen=True)
class Rows:
    """A label is its place among the teacher's."""

    texts: list[str]
    labels: list[int]

    @classmethod
    def read(cls, path: Path, names: Sequence[str]) -> "Rows":
        examples = decoct.data(path).examples
        labels = [str(each.label) for each in examples]
        return cls(
            [each.text for each in examples],
            [names.index(label) if label in names else int(label) for label in labels],
        )

    def take(self, rows: Sequence[int] | np.ndarray) -> "Rows":
        return Rows([self.texts[row] for row in rows], [self.labels[row] for row in rows])

    def accuracy(self, predict: Predict) -> float:
        return float(np.mean(np.array(predict(self.texts)) == self.labels))


@dataclass
class Contest:
    """`limit` is the seconds that a distiller may take. `curve` has its seconds and its score as it goes."""

    teacher: str
    labels: list[str]
    train: Rows
    test: Rows
    folder: Path
    limit: float
    seed: int = 0
    curve: list[tuple[float, float]] = field(default_factory=list)
    started: float = field(default_factory=time.monotonic)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    def look(self, predict: Predict) -> bool:
        """Scores a model in training, off the clock. Returns whether it is the best so far."""
        seconds, score = self.seconds, self.test.accuracy(predict)
        self.started = time.monotonic() - seconds
        self.curve.append((round(seconds, 1), score))
        return score >= max(each for _, each in self.curve)


@dataclass(frozen=True)
class Made:
    predict: Predict
    bytes: int


def opened(folder: Path) -> Made:
    """A decoct model folder, by the files that inference opens."""
    model = decoct.load(folder)
    return Made(
        lambda texts: model.logits(texts).argmax(1).tolist(),
        sum((folder / name).stat().st_size for name in ("model.onnx", "tokenizer.json", "config.json")),
    )


def in_int8(model: str | Path, contest: Contest) -> Made:
    """Every Transformer ships in int8 ONNX, and runs on the same runtime as decoct's students."""
    out = contest.folder / "int8"
    decoct.export(
        model, out, data=contest.train.texts[:: 1 + len(contest.train.texts) // 500], overwrite=True
    )
    return opened(out)


def as_teacher_in_int8(name: str) -> Made:
    """The graph that decoct labels with, since it takes any teacher, with its tables in int8 too."""
    teacher = load_backbone(name)
    model = int8_graph(teacher)
    tokenizer = plain(teacher.tokenizer, teacher.max_length)
    # Not a mix of layers' centres and spreads, which are no weights and would round to nothing.
    read = {name for node in model.graph.node if node.op_type in ("Gather", "Gemm") for name in node.input}
    quantise_graph(model, dict.fromkeys(read & matrices(model.graph).keys(), Storage(8)))
    session = open_session(graph := serialise(model), 1)

    def label(text: str) -> int:
        ids = np.array([tokenizer.encode(text).ids])
        return int(session.run(["logits"], feed(ids, np.ones_like(ids), None))[0].argmax())

    return Made(lambda texts: [*map(label, texts)], len(graph) + len(tokenizer.to_str().encode()))
