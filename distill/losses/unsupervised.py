"""What the self-supervised losses share. Each changes a batch in its own way, and runs the student."""

import json
import math
import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional

from compress.errors import DecoctError
from compress.model.config import Side
from compress.model.outputs import Signals
from compress.model.student import BERT_INITIAL_STD, Student
from distill.data.batches import Batch
from distill.losses.base import Loss, MeanOver
from distill.readers.columns import UNSPACED

# A shorter row, such as a probe, is no running text.
_FEWEST_TOKENS = 3
_MASKS, _STOPS = ("[MASK]", "<mask>"), {*".!?。！？"}
# Where a mark shows the start of a word. In a script without spaces, each piece is a word.
_INNER = re.compile(rf"[^\W_Ġ{UNSPACED}]")


class Tokens(nn.Module):
    """What a tokenizer's ids are. `frame` is the special ids before, between and after two texts."""

    special: Tensor
    continues: Tensor
    stops: Tensor
    ordinary: Tensor

    def __init__(self, tokenizer: Tokenizer) -> None:
        super().__init__()
        pieces = [tokenizer.id_to_token(id_) or "" for id_ in range(tokenizer.get_vocab_size())]
        added = {id_ for id_, token in tokenizer.get_added_tokens_decoder().items() if token.special}
        model = json.loads(tokenizer.to_str())["model"]
        inner = model["continuing_subword_prefix"] if model["type"] == "WordPiece" else None
        special = torch.tensor([id_ in added for id_ in range(len(pieces))])
        facts = {
            "special": special,
            "ordinary": (~special).nonzero().flatten(),
            "continues": torch.tensor(
                [p.startswith(inner) if inner else bool(_INNER.match(p)) for p in pieces]
            ),
            "stops": torch.tensor([piece.lstrip("Ġ▁") in _STOPS for piece in pieces]),
        }
        for name, values in facts.items():
            self.register_buffer(name, values, persistent=False)
        self.mask_id = next((id_ for id_ in added if pieces[id_] in _MASKS), None)
        pair, self.frame = tokenizer.encode("a", "a"), [list[int]() for _ in range(3)]
        gap = 0
        for side, run in groupby(zip(pair.sequence_ids, pair.ids, strict=True), key=lambda each: each[0]):
            if side is None:
                self.frame[gap] = [id_ for _, id_ in run]
            else:
                gap = side + 1

    def text(self, batch: Batch) -> Tensor:
        """[B, L]: the ordinary tokens of the rows that are running text."""
        found = batch.mask & ~self.special[batch.ids]
        return found & (found.sum(1, keepdim=True) >= _FEWEST_TOKENS)


class SelfSupervised(Loss):
    """It is given the student itself, in place of its outputs. Its random draws are torch's."""

    @dataclass(frozen=True)
    class Settings(Loss.Settings):
        def obstacle(self, mixers: Collection[str], causal: bool) -> str:
            """Why such a student cannot learn from this loss; empty if it can."""
            return "needs a mixer, or no token sees another" if set(mixers) == {"none"} else ""

    mean_over: MeanOver = "tokens"

    def attach(self, student: Student, tokens: Tokens) -> None:
        """Builds its heads."""
        self.tokens = tokens

    def of(self, student: Student, batch: Batch) -> Tensor:
        raise NotImplementedError


def check_fit(name: str, settings: Any, mixers: Collection[str], causal: bool) -> None:
    if isinstance(settings, SelfSupervised.Settings) and (reason := settings.obstacle(mixers, causal)):
        raise DecoctError(f"The {name} loss {reason}.")


def last_states(
    student: Student, ids: Tensor, mask: Tensor, segments: Tensor | None, side: Side = "both"
) -> Tensor:
    last = student.dimensions.depth
    return student(ids, mask, Signals(hidden=(last,)), segments, side).hidden[last]


class WordHead(nn.Module):
    """States to a choice of token, by the student's own table. A generated one is too slow to make whole."""

    def __init__(self, student: Student) -> None:
        super().__init__()
        config, table = student.config, student.embeddings.tokens
        size = config.embedding_size
        self.narrow = nn.Sequential(nn.Linear(config.hidden_size, size), nn.GELU(), nn.LayerNorm(size))
        self.bias = nn.Parameter(torch.zeros(config.vocab_size))
        self.table = (
            table.weight
            if isinstance(table, nn.Embedding)
            else nn.Parameter(BERT_INITIAL_STD * torch.randn(config.vocab_size, size))
        )
        # An inherited table is large, and would start the logits far from even.
        self.scale = min(1.0, 1 / (math.sqrt(size) * self.table.std().item()))

    def forward(self, states: Tensor) -> Tensor:
        return functional.linear(self.scale * self.narrow(states), self.table, self.bias)


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """The mean, or 0 of none."""
    return functional.cross_entropy(logits.float(), targets, reduction="sum") / max(1, len(targets))
