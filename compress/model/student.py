"""The one student class, and its embedding layer. With the right config it is BERT, ALBERT, T5 or GPT-2."""

import torch
from torch import Tensor, nn

from compress.model.config import NO_STACK, Side, StudentConfig
from compress.model.familiarity import Familiarity
from compress.model.heads import Head, NextToken
from compress.model.outputs import LOGITS, Dimensions, Outputs, Signals
from compress.model.stack import Decoder, DecoderCache, Stack

BERT_INITIAL_STD = 0.02


class Embeddings(nn.Module):
    """Maps ids to the first hidden state: a table of width E, projected to H if they differ, as in ALBERT.

    Without a `table` of its own, it takes vectors in place of ids.
    """

    def __init__(self, config: StudentConfig, table: bool = True) -> None:
        super().__init__()
        size = config.embedding_size
        # Any module from ids to vectors: training may put a network here, and fold it away after.
        self.tokens: nn.Module = nn.Embedding(config.vocab_size, size) if table else nn.Identity()
        self.positions = nn.Embedding(config.max_length, size) if config.positions == "learned" else None
        self.segments = nn.Embedding(config.segments, size) if config.segments else None
        self.norm = nn.LayerNorm(size, config.norm_eps) if config.norm == "post" else nn.Identity()
        self.dropout = nn.Dropout(config.embedding_dropout)
        self.projection = nn.Linear(size, config.hidden_size) if config.factorised else nn.Identity()
        self.sinusoidal = config.positions == "sinusoidal"

    def forward(self, ids: Tensor, segments: Tensor | None = None, start: int = 0) -> Tensor:
        return self.dropout(self.projection(self.norm(self.summed(ids, segments, start))))

    def summed(self, ids: Tensor, segments: Tensor | None = None, start: int = 0) -> Tensor:
        """Returns the sum of token, segment and position vectors. `start` is the first position."""
        vectors = self.tokens(ids)
        positions = torch.arange(start, start + ids.shape[1], device=ids.device)
        if self.segments is not None:
            vectors = vectors + self.segments(torch.zeros_like(ids) if segments is None else segments)
        if self.positions is not None:
            vectors = vectors + self.positions(positions)
        elif self.sinusoidal:
            vectors = vectors + sinusoids(positions, vectors.shape[-1]).to(vectors.dtype)
        return vectors


def sinusoids(positions: Tensor, size: int) -> Tensor:
    """Returns the position encodings of Vaswani et al. (2017), [L, size]: even columns sines, odd cosines."""
    columns = torch.arange(size, device=positions.device)
    angles = positions[:, None] * 10_000.0 ** (-(columns - columns % 2) / size)
    return torch.where(columns % 2 == 0, angles.sin(), angles.cos())


class Student(nn.Module):
    def __init__(self, config: StudentConfig) -> None:
        super().__init__()
        self.config = config
        self.embeddings = Embeddings(config)
        if config.encoder.passes:
            self.encoder = Stack(config.encoder, config)
        if config.task.has_source:
            self.decoder_embeddings = Embeddings(config, table=False)
        if config.task.generates:
            self.decoder = Decoder(config.decoder, config)
            self.next_token = NextToken(config)
        else:
            self.head = Head(config)
        if config.prototypes:
            self.familiarity = Familiarity(config)
        for module in self.modules():
            # Large random rows would drown what a rare word learns.
            if isinstance(module, nn.Embedding):
                nn.init.normal_(module.weight, std=BERT_INITIAL_STD)
            # A post-norm stack trains only from small weights. A pre-norm one is quicker with torch's own.
            if isinstance(module, nn.Linear) and config.norm == "post":
                nn.init.normal_(module.weight, std=BERT_INITIAL_STD)
                nn.init.zeros_(module.bias)
            if isinstance(module, nn.Linear) and config.bare:
                module.register_parameter("bias", None)

    def forward(
        self,
        ids: Tensor,
        mask: Tensor,
        signals: Signals = LOGITS,
        segments: Tensor | None = None,
        side: Side = "both",
        source: tuple[Tensor, Tensor] | None = None,
    ) -> Outputs:
        """Runs `ids` and `mask`, [B, L], padded on the right. The ids under the padding do not matter.

        For a generator they are the decoder's input, and `source` is the encoder's ids and mask.
        """
        if self.config.task.generates:
            return Outputs(self.step(ids, self.begin(source))[0])
        states, hidden, attention = self.encoder(self.embeddings(ids, segments), mask, signals, side)
        return Outputs(self.head(states, mask), hidden, attention)

    def begin(self, source: tuple[Tensor, Tensor] | None = None) -> DecoderCache:
        """Encodes the ids and mask of any `source`, and returns the cache from which decoding starts."""
        if source is None:
            return self.decoder.begin()
        ids, mask = source
        return self.decoder.begin(self.encoder(self.embeddings(ids), mask, LOGITS)[0], mask)

    def step(self, ids: Tensor, past: DecoderCache) -> tuple[Tensor, DecoderCache]:
        """Returns the next-token logits after each of `ids`, which follow `past`, and the new cache."""
        tokens = self.embeddings.tokens
        if self.config.task.has_source:
            states = self.decoder_embeddings(tokens(ids), start=past.length)
        else:
            states = self.embeddings(ids, start=past.length)
        states, past = self.decoder.step(states, past)
        return self.next_token(states, tokens), past

    def stored_weights(self) -> dict[str, Tensor]:
        """Returns what a model folder stores: the trained weights, and those of the familiarity output."""
        fitted = self.familiarity.named_buffers("familiarity") if self.config.prototypes else ()
        return self.state_dict(keep_vars=True) | dict(fitted)

    def eval_for_gradients(self) -> None:
        """Like `eval`, but leaves RNNs training, since cuDNN gives their gradients only then."""
        for module in self.modules():
            module.training = isinstance(module, nn.RNNBase)

    @property
    def dimensions(self) -> Dimensions:
        """The sizes of the outputs. A generator exposes no layers."""
        stack = NO_STACK if self.config.task.generates else self.config.encoder
        mixers = [stack.mixers[step.mixer] for step in stack.passes]
        heads = tuple(each.heads if each.has_scores and not self.config.reversible else 0 for each in mixers)
        sizes = tuple(mixer.head_size for mixer in mixers)
        return Dimensions(self.config.hidden_size, heads, sizes, self.config.outputs, self.config.task)

    @property
    def token_table(self) -> Tensor:
        return self.embeddings.tokens.get_parameter("weight")
