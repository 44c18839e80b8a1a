"""The few settings by which people describe a student, and the presets. They generate a config."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

from annotated_types import Ge

from compress.errors import DecoctError
from compress.model.config import (
    Activation,
    DistanceBias,
    FeedForwardConfig,
    MixerConfig,
    Norm,
    Pass,
    Pooler,
    Pooling,
    Positions,
    StackConfig,
    StudentConfig,
)
from compress.settings import Dropout, Size
from compress.task import ONE_LABEL, Task

# The word before, the word after, recent words, everything.
_BIASES = (DistanceBias(1.5, -1), DistanceBias(1.5, 1), DistanceBias(0.25, ahead=4.0), DistanceBias(0.05))


@dataclass(frozen=True)
class Shape:
    """`heads` and `ffn_size` take one number, or one for each stored block. `vocab_size` is a limit.

    `max_length` has the student read less of a row than the teacher did, which leaves the cache as it is.
    """

    vocab_size: Size = 20_000
    embedding_size: Size = 32
    hidden_size: Size = 96
    depth: Size = 2
    heads: Size | tuple[Size, ...] = 4
    head_size: Size | None = None
    ffn_size: Size | tuple[Size, ...] = 192
    sharing: Literal["all", "attention", "ffn", "none"] = "all"
    groups: Size = 1
    positions: Positions = "relative"
    norm: Norm = "pre"
    activation: Activation = "gelu"
    pooling: Pooling = "mean"
    pooler: Pooler = "none"
    dropout: Dropout = 0.0
    embedding_dropout: Dropout = 0.1
    max_length: Annotated[int, Ge(4)] | None = None

    def config(
        self, *, outputs: int, max_length: int, task: Task = ONE_LABEL, segments: int = 0
    ) -> StudentConfig:
        return StudentConfig(
            vocab_size=self.vocab_size,
            embedding_size=self.embedding_size,
            hidden_size=self.hidden_size,
            max_length=min(max_length, self.max_length or max_length),
            outputs=outputs,
            stacks={"encoder": self._stack()},
            positions=self.positions,
            norm=self.norm,
            activation=self.activation,
            pooling=self.pooling,
            pooler="none" if task.per_token else self.pooler,
            segments=segments,
            task=task,
            dropout=self.dropout,
            embedding_dropout=self.embedding_dropout,
        )

    def _stack(self) -> StackConfig:
        if self.groups > self.depth:
            raise DecoctError(f"student.groups ({self.groups}) cannot exceed student.depth ({self.depth}).")
        own = list(range(self.depth))
        shared = [layer * self.groups // self.depth for layer in own]
        mixers = shared if self.sharing in ("all", "attention") else own
        ffns = shared if self.sharing in ("all", "ffn") else own
        heads = self._for_each("heads", mixers[-1] + 1)
        head_size = self.head_size or self.hidden_size // max(heads)
        if head_size == 0:
            raise DecoctError(f"{max(heads)} heads do not fit a student.hidden_size of {self.hidden_size}.")
        relative = self.positions == "relative"
        return StackConfig(
            mixers=tuple(MixerConfig(n, head_size, distance_biases(n) if relative else ()) for n in heads),
            ffns=tuple(FeedForwardConfig(width) for width in self._for_each("ffn_size", ffns[-1] + 1)),
            passes=tuple(Pass(mixer, ffn) for mixer, ffn in zip(mixers, ffns, strict=True)),
        )

    def _for_each(self, key: str, blocks: int) -> tuple[int, ...]:
        value = getattr(self, key)
        if isinstance(value, int):
            return (value,) * blocks
        if len(value) != blocks:
            raise DecoctError(
                f"student.{key} lists {len(value)} values, but with depth {self.depth}, sharing "
                f"{self.sharing} and groups {self.groups} it needs {blocks}, one for each stored block."
            )
        return tuple(value)


def distance_biases(heads: int) -> tuple[DistanceBias, ...]:
    """Each further set of four looks twice as far. With fewer than four, the far-sighted ones stay."""
    if heads < len(_BIASES):
        return _BIASES[-heads:]
    rounds = (divmod(head, len(_BIASES)) for head in range(heads))
    return tuple(replace(_BIASES[kind], slope=_BIASES[kind].slope / 2**turn) for turn, kind in rounds)


_BERT = Shape(
    vocab_size=30_522,
    heads=12,
    sharing="none",
    positions="learned",
    norm="post",
    pooling="first",
    pooler="tanh",
    dropout=0.1,
)

PRESETS = {
    "nano": Shape(vocab_size=8_000, embedding_size=8, hidden_size=32, ffn_size=64),
    "micro": Shape(vocab_size=12_000, embedding_size=12, hidden_size=64, ffn_size=128),
    "mini": Shape(vocab_size=16_000, embedding_size=24),
    "tiny": Shape(),
    "small": Shape(vocab_size=30_000, embedding_size=64, hidden_size=128, ffn_size=384, depth=4, groups=2),
    "medium": Shape(
        vocab_size=30_000, embedding_size=96, hidden_size=192, heads=8, ffn_size=768, depth=4, sharing="none"
    ),
    "tinybert-4": replace(_BERT, embedding_size=312, hidden_size=312, ffn_size=1200, depth=4),
    "tinybert-6": replace(_BERT, embedding_size=768, hidden_size=768, ffn_size=3072, depth=6),
    "albert": replace(
        _BERT,
        vocab_size=30_000,
        embedding_size=128,
        hidden_size=768,
        ffn_size=3072,
        depth=12,
        sharing="all",
        activation="gelu_tanh",
        dropout=0.0,
        embedding_dropout=0.0,
    ),
}
_SIZES = ("nano", "micro", "mini", "tiny", "small", "medium")
PRESETS |= {
    f"albert-{size}": replace(PRESETS[size], positions="learned", norm="post", pooling="first", pooler="tanh")
    for size in _SIZES
}
# For each export format: the student without a budget, and what a budget chooses from, smallest first.
DEFAULT_PRESETS = {"onnx": "tiny", "transformers": "albert-tiny"}
LADDERS = {"onnx": _SIZES, "transformers": tuple(f"albert-{size}" for size in _SIZES)}
