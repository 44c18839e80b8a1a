"""A student's architecture, as it is stored. Every shape, shared or pruned, is only another config."""

from dataclasses import dataclass
from typing import Literal

from compress.task import SINGLE_LABEL, TaskSpec

Activation = Literal["gelu", "gelu_tanh", "relu"]
MixerKind = Literal[
    "attention",
    "conv-attention",
    "lsh",
    "lstm",
    "gru",
    "gated-conv",
    "dilated-conv",
    "separable-conv",
    "none",
]
# The mixers that score every pair of tokens, and those that pruning can cut.
FULL_ATTENTION: tuple[MixerKind, ...] = ("attention", "conv-attention")
PRUNABLE: tuple[MixerKind, ...] = (*FULL_ATTENTION, "lstm", "gru")
# Which tokens a token may see: all, only earlier ones, or only later ones.
Side = Literal["both", "back", "ahead"]
Norm = Literal["pre", "post"]
Pooler = Literal["none", "tanh", "relu", "gelu"]
Pooling = Literal["mean", "max", "first"]
Positions = Literal["relative", "learned", "sinusoidal"]


@dataclass(frozen=True)
class DistanceBias:
    """A head's fixed attention bias: -slope * |d - offset|, less `ahead` if d > 0, for d = key - query."""

    slope: float
    offset: int = 0
    ahead: float = 0.0


@dataclass(frozen=True)
class MixerConfig:
    """The sizes of a token mixer. One without heads counts as one head of its whole width."""

    heads: int
    head_size: int
    biases: tuple[DistanceBias, ...] = ()
    kind: MixerKind = "attention"
    causal: bool = False
    kernel: int = 0
    dilation: int = 1
    # These three are for `lsh`.
    rounds: int = 0
    chunk: int = 0
    buckets: int = 0

    @property
    def width(self) -> int:
        return self.heads * self.head_size

    @property
    def directions(self) -> int:
        return 1 if self.causal else 2

    @property
    def is_plain(self) -> bool:
        return self.kind == "attention" and not self.causal

    @property
    def has_scores(self) -> bool:
        """Whether it scores each token against every other, which an attention loss or map needs."""
        return self.kind in FULL_ATTENTION and not self.causal


@dataclass(frozen=True)
class FeedForwardConfig:
    width: int
    gated: bool = False


@dataclass(frozen=True)
class Pass:
    """One layer of computation: the indices of the stored mixer, FFN and cross-attention that it applies."""

    mixer: int
    ffn: int
    cross: int | None = None


@dataclass(frozen=True)
class StackConfig:
    """An encoder's or a decoder's stored blocks, and the passes that apply them.

    As in T5, each head may learn a relative position bias, in `distances` buckets, up to `farthest`.
    """

    mixers: tuple[MixerConfig, ...]
    ffns: tuple[FeedForwardConfig, ...]
    passes: tuple[Pass, ...]
    crosses: tuple[MixerConfig, ...] = ()
    distances: int = 0
    farthest: int = 0


NO_STACK = StackConfig((), (), ())


@dataclass(frozen=True)
class StudentConfig:
    """All that is needed to build a `Student`. `stacks` has an "encoder", a "decoder" or both.

    A decoder's output layer is the token table, unless `untied`. A `bare` model, such as T5, has no biases,
    and its norms do not subtract the mean.
    """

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
    task: TaskSpec = SINGLE_LABEL
    reversible: bool = False
    ffn_chunk: int = 0
    bare: bool = False
    untied: bool = False
    # The prototypes of a classifier's familiarity output. With none, it has no such output.
    prototypes: int = 0

    @property
    def is_plain(self) -> bool:
        """Whether it is a BERT-like encoder, whose blocks can be inherited."""
        return self.is_prunable and all(mixer.is_plain for mixer in self.encoder.mixers)

    @property
    def is_prunable(self) -> bool:
        unusual = self.reversible or self.ffn_chunk or self.decoder.passes
        return not unusual and all(
            mixer.kind in PRUNABLE and not mixer.causal for mixer in self.encoder.mixers
        )

    @property
    def encoder(self) -> StackConfig:
        return self.stacks.get("encoder", NO_STACK)

    @property
    def decoder(self) -> StackConfig:
        return self.stacks.get("decoder", NO_STACK)

    @property
    def factorised(self) -> bool:
        return self.embedding_size != self.hidden_size
