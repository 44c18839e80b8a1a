"""The stored description of a student. Every shape, shared or pruned, is only another config."""

from dataclasses import dataclass, field
from typing import Literal

from compress.task import ONE_LABEL, Task

Activation = Literal["gelu", "gelu_tanh", "relu"]
Norm = Literal["pre", "post"]
Pooler = Literal["none", "tanh", "relu", "gelu"]
Pooling = Literal["mean", "max", "first"]
Positions = Literal["relative", "learned", "sinusoidal"]


@dataclass(frozen=True)
class DistanceBias:
    """One head's fixed bias. With d = key - query position: -slope * |d - offset|, less `ahead` if d > 0."""

    slope: float
    offset: int = 0
    ahead: float = 0.0


@dataclass(frozen=True)
class MixerConfig:
    heads: int
    head_size: int
    biases: tuple[DistanceBias, ...] = ()
    kind: Literal["attention"] = "attention"

    @property
    def width(self) -> int:
        return self.heads * self.head_size


@dataclass(frozen=True)
class FeedForwardConfig:
    width: int


@dataclass(frozen=True)
class Pass:
    """One layer of computation: which stored mixer it applies, and then which stored FFN."""

    mixer: int
    ffn: int


@dataclass(frozen=True)
class StackConfig:
    mixers: tuple[MixerConfig, ...]
    ffns: tuple[FeedForwardConfig, ...]
    passes: tuple[Pass, ...]


@dataclass(frozen=True)
class StudentConfig:
    vocab_size: int
    embedding_size: int
    hidden_size: int
    max_length: int
    outputs: int
    stacks: dict[str, StackConfig]
    positions: Positions
    norm: Norm
    activation: Activation
    pooling: Pooling
    pooler: Pooler
    segments: int = 0
    norm_eps: float = 1e-5
    dropout: float = 0.0
    embedding_dropout: float = 0.0
    # Stored digests were taken of the repr, which must stay what it is for a classifier.
    task: Task = field(default=ONE_LABEL, repr=False)

    @property
    def encoder(self) -> StackConfig:
        return self.stacks["encoder"]

    @property
    def factorised(self) -> bool:
        return self.embedding_size != self.hidden_size
