"""`Shape`, the few settings by which a user describes a student."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

from annotated_types import Ge, MinLen

from compress.errors import DecoctError
from compress.model.config import (
    FULL_ATTENTION,
    Activation,
    DistanceBias,
    FeedForwardConfig,
    MixerConfig,
    MixerKind,
    Norm,
    Pass,
    Pooler,
    Pooling,
    Positions,
    StackConfig,
    StudentConfig,
)
from compress.settings import Dropout, Size
from compress.task import SINGLE_LABEL, TaskSpec

# The word before, the word after, recent words, everything.
_BIASES = (DistanceBias(1.5, -1), DistanceBias(1.5, 1), DistanceBias(0.25, ahead=4.0), DistanceBias(0.05))
_DILATIONS = (1, 2, 4, 8, 16)
# The settings of a shape that go into its config unchanged.
_COPIED = ("vocab_size", "embedding_size", "hidden_size", "norm", "activation", "pooling", "reversible")


@dataclass(frozen=True)
class Shape:
    """The `student` section of a recipe, which `config` expands. The defaults are the preset `tiny`."""

    # The most tokens; the tokenizer or a budget may lower it.
    vocab_size: Size = 20_000
    # Numbers for each token. If it equals `hidden_size`, the embeddings are not factorised.
    embedding_size: Size = 32
    # The width of the blocks.
    hidden_size: Size = 96
    # Passes, which is what costs time.
    depth: Size = 2
    # One number, or one for each stored block.
    heads: Size | tuple[Size, ...] = 4
    # By default the hidden size over the most heads.
    head_size: Size | None = None
    # One number, or one for each stored block.
    ffn_size: Size | tuple[Size, ...] = 192
    # What the passes of a group share. It saves bytes and no time.
    sharing: Literal["all", "attention", "ffn", "none"] = "all"
    # Runs of consecutive passes, each with its own shared weights.
    groups: Size = 1
    # `relative` is a fixed bias by distance, for each head.
    positions: Positions = "relative"
    # Whether a norm comes before each sublayer or after it.
    norm: Norm = "pre"
    # The function inside each FFN.
    activation: Activation = "gelu"
    # How the tokens' states become the row's.
    pooling: Pooling = "mean"
    # A dense layer before the classifier, with this activation.
    pooler: Pooler = "none"
    # In the blocks and the head.
    dropout: Dropout = 0.0
    # On the embeddings' output.
    embedding_dropout: Dropout = 0.1
    # Tokens that the student reads, if fewer than `data.max_length`. The cache stays as it is.
    max_length: Annotated[int, Ge(4)] | None = None
    # How tokens see one another. The passes take a list in turn.
    mixer: MixerKind | Annotated[tuple[MixerKind, ...], MinLen(1)] = "attention"
    # Whether a token sees only those before it.
    causal: bool = False
    # The taps of a convolution.
    kernel: Size = 3
    # How many times `lsh` sorts the tokens.
    hash_rounds: Size = 4
    # The tokens in one of its chunks.
    hash_chunk: Size = 64
    # 1 or even; by default two for each chunk of the longest row. With 1, `lsh` sees the whole row.
    hash_buckets: Size | None = None
    # Whether activations are recomputed on the way back, so that memory does not grow with depth.
    reversible: bool = False
    # The FFN takes so many tokens at a time, and recomputes its inner states.
    ffn_chunk: Size | None = None
    # A generator's passes for each token. Beside an encoder, one by default; otherwise `depth`.
    decoder_depth: Size | None = None
    # Beside an encoder, attention by default; otherwise `mixer`.
    decoder_mixer: MixerKind | Annotated[tuple[MixerKind, ...], MinLen(1)] | None = None

    @property
    def kinds(self) -> list[MixerKind]:
        """The kind of mixer in each pass."""
        turns = (self.mixer,) if isinstance(self.mixer, str) else self.mixer
        return [turns[layer % len(turns)] for layer in range(self.depth)]

    def check(self) -> None:
        """Refuses settings that make no sense together."""
        kinds = set(self.kinds)
        if not isinstance(self.mixer, str) and len(self.mixer) > self.depth:
            problem = f"mixer lists more mixers than student.depth, {self.depth}, has passes for"
        elif self.causal and "lsh" in kinds:
            problem = "causal cannot go with the lsh mixer, whose sorting depends on later tokens"
        elif self.pooling == "first" and (self.causal or kinds == {"none"}):
            problem = "pooling=first would see one token, in a causal student or one with no mixer. Use mean"
        elif self.reversible and self.norm == "post":
            problem = "reversible needs student.norm=pre, since a norm of the sum cannot be undone"
        elif self.reversible and "none" in kinds:
            problem = "reversible needs a mixer in every pass"
        elif self.hash_buckets and self.hash_buckets > 1 and self.hash_buckets % 2:
            problem = "hash_buckets must be 1 or even: each direction makes two"
        else:
            return
        raise DecoctError(f"student.{problem}.")

    def decoder(self, task: TaskSpec) -> "Shape | None":
        """Returns the shape of the task's decoder, if it has one. Refuses what a decoder cannot be."""
        if not task.generates:
            if self.decoder_depth or self.decoder_mixer:
                key = "student.decoder_depth" if self.decoder_depth else "student.decoder_mixer"
                raise DecoctError(f"{key} is for a generator, and the task is {task.name}. Remove it.")
            return None
        if task.has_source:
            mixer = self.decoder_mixer or "attention"
            depth = self.decoder_depth or (1 if isinstance(mixer, str) else len(mixer))
        else:
            mixer = self.decoder_mixer or self.mixer
            depth = self.decoder_depth or self.depth
        shape = replace(self, depth=depth, mixer=mixer, causal=True, groups=min(self.groups, depth))
        if "lsh" in shape.kinds:
            raise DecoctError(
                "A decoder must not see later tokens, and the lsh mixer is two-way: its sorting depends on "
                "them. Use attention, a convolution, lstm or gru, which run one way there."
            )
        if self.reversible:
            raise DecoctError(
                "A generator cannot have student.reversible, which keeps nothing between tokens."
            )
        if task.has_source:
            # Lists count the encoder's blocks, so the decoder takes their largest value.
            heads, ffn_size = (n if isinstance(n, int) else max(n) for n in (self.heads, self.ffn_size))
            shape = replace(shape, heads=heads, ffn_size=ffn_size)
        shape.check()
        return shape

    def config(
        self, *, outputs: int, max_length: int, task: TaskSpec = SINGLE_LABEL, segments: int = 0
    ) -> StudentConfig:
        """Expands the shape into the full config of a student for a task."""
        self.check()
        max_length = min(max_length, self.max_length or max_length)
        stacks = {} if task.generates and not task.has_source else {"encoder": self._stack(max_length)}
        if decoder := self.decoder(task):
            stacks["decoder"] = decoder._stack(max_length, crossing=task.has_source)
        return StudentConfig(
            max_length=max_length,
            outputs=outputs,
            stacks=stacks,
            # Between a source and its target there are no distances, so each needs its own positions.
            positions="learned" if task.has_source and self.positions == "relative" else self.positions,
            pooler="none" if task.per_token or task.generates else self.pooler,
            segments=segments,
            task=task,
            dropout=self.dropout,
            embedding_dropout=self.embedding_dropout,
            ffn_chunk=self.ffn_chunk or 0,
            **{key: getattr(self, key) for key in _COPIED},
        )

    def _stack(self, max_length: int, crossing: bool = False) -> StackConfig:
        if self.groups > self.depth:
            raise DecoctError(f"student.groups ({self.groups}) cannot exceed student.depth ({self.depth}).")
        own = list(range(self.depth))
        shared = [layer * self.groups // self.depth for layer in own]
        groups = shared if self.sharing in ("all", "attention") else own
        ffns = shared if self.sharing in ("all", "ffn") else own
        # The passes of a group share a mixer if it is of the same kind and reach.
        kinds = self.kinds
        reach = [
            _DILATIONS[kinds[:n].count(k) % len(_DILATIONS)] if k == "dilated-conv" else 1
            for n, k in enumerate(kinds)
        ]
        used = list(zip(groups, kinds, reach, strict=True))
        stored = list(dict.fromkeys(used))
        heads = self._per_block("heads", len(stored))
        cross = self._mixer("attention", 1, max(heads), max(heads), 0) if crossing else None
        return StackConfig(
            mixers=tuple(
                self._mixer(kind, dilation, count, max(heads), max_length)
                for (_, kind, dilation), count in zip(stored, heads, strict=True)
            ),
            ffns=tuple(FeedForwardConfig(width) for width in self._per_block("ffn_size", ffns[-1] + 1)),
            passes=tuple(
                Pass(stored.index(mixer), ffn, group if crossing else None)
                for mixer, ffn, group in zip(used, ffns, groups, strict=True)
            ),
            crosses=(replace(cross, biases=(), causal=False),) * (groups[-1] + 1) if cross else (),
        )

    def _mixer(self, kind: MixerKind, dilation: int, heads: int, most_heads: int, length: int) -> MixerConfig:
        kernel = self.kernel if "conv" in kind else 0
        if kind not in (*FULL_ATTENTION, "lsh"):
            return MixerConfig(1, self.hidden_size, (), kind, self.causal, kernel, dilation)
        head_size = self.head_size or self.hidden_size // most_heads
        if not head_size:
            raise DecoctError(f"{most_heads} heads do not fit a student.hidden_size of {self.hidden_size}.")
        biases = distance_biases(heads) if self.positions == "relative" else ()
        mixer = MixerConfig(heads, head_size, biases, kind, self.causal, kernel)
        if kind != "lsh":
            return mixer
        # As in the paper, a bucket of the longest row is half a chunk. One bucket is one chunk.
        buckets = self.hash_buckets or 2 * max(1, length // self.hash_chunk)
        chunk = length if buckets == 1 else self.hash_chunk
        return replace(mixer, rounds=self.hash_rounds, chunk=chunk, buckets=buckets)

    def _per_block(self, key: str, blocks: int) -> tuple[int, ...]:
        """Returns the setting `key` as one value for each stored block."""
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
    """Returns a bias for each head. Each further four look twice as far; of fewer, the far-sighted stay."""
    if heads < len(_BIASES):
        return _BIASES[-heads:]
    rounds = (divmod(head, len(_BIASES)) for head in range(heads))
    return tuple(replace(_BIASES[kind], slope=_BIASES[kind].slope / 2**turn) for turn, kind in rounds)
