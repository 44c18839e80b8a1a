"""Self-attention, with a fixed bias for each head by the distance between two tokens."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from compress.model.config import MixerConfig, Side
from compress.model.outputs import Attention

# Added to a padded key's score. Finite, so that a row of padding alone gives no NaN, and within fp16.
MASKED = -30_000.0


class SelfAttention(nn.Module):
    biases: Tensor

    def __init__(self, config: MixerConfig, hidden_size: int, dropout: float) -> None:
        super().__init__()
        self.query = nn.Linear(hidden_size, config.width)
        self.key = nn.Linear(hidden_size, config.width)
        self.value = nn.Linear(hidden_size, config.width)
        self.output = nn.Linear(config.width, hidden_size)
        self.head_size = config.head_size
        self.dropout, self.causal = dropout, config.causal
        self.register_buffer("biases", bias_table(config), persistent=False)

    def context(self, mask: Tensor, side: Side) -> tuple[Tensor, Tensor | None]:
        """All that is added to the scores, and the distance bias."""
        added, side = (1.0 - mask[:, None, None, :].float()) * MASKED, "back" if self.causal else side
        if side == "both" and not self.biases.numel():
            return added, None
        places = torch.arange(mask.shape[1], device=mask.device).float()
        distance = places - places[:, None]
        if side != "both":
            added = added + MASKED * (distance > 0 if side == "back" else distance < 0)
        if not self.biases.numel():
            return added, None
        bias = distance_bias(distance, self.biases)
        return added + bias, bias

    def forward(self, states: Tensor, context: tuple[Tensor, Tensor | None]) -> tuple[Tensor, Attention]:
        added, bias = context
        query, key, value = self.heads(self.query, states), *self.memory(states)
        return self.attend(query, key, value, added), Attention(query, key, value, self.head_size**-0.5, bias)

    def step(
        self, states: Tensor, past: list[Tensor], learned: Tensor | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        """`learned` is the stack's own bias, if it has one."""
        present = self.memory(states)
        present = [torch.cat(both, 2) for both in zip(past, present, strict=True)] if past else present
        key, value = present
        distance = distances(states.shape[1], key.shape[2], states.device)
        added = MASKED * (distance > 0)[None] + (0.0 if learned is None else learned)
        added = added + distance_bias(distance, self.biases) if self.biases.numel() else added
        return self.attend(self.heads(self.query, states), key, value, added[None]), present

    def memory(self, states: Tensor) -> list[Tensor]:
        """Keys and values."""
        return [self.heads(layer, states) for layer in (self.key, self.value)]

    def heads(self, layer: nn.Module, states: Tensor) -> Tensor:
        # The head count is left to -1, so that pruning can change it.
        return layer(states).unflatten(-1, (-1, self.head_size)).transpose(1, 2)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, added: Tensor) -> Tensor:
        dropout = self.dropout if self.training else 0.0
        mixed = functional.scaled_dot_product_attention(query, key, value, added.to(query.dtype), dropout)
        return self.output(mixed.transpose(1, 2).flatten(2))


class LearnedBias(nn.Module):
    """T5's: near distances have a class each, and far ones share classes that widen geometrically."""

    classes: Tensor

    def __init__(self, count: int, farthest: int, heads: int, causal: bool) -> None:
        super().__init__()
        self.table, self.farthest = nn.Embedding(count, heads), farthest
        distance, a_side = torch.arange(-farthest, farthest + 1), count if causal else count // 2
        away, exact = (-distance).clamp(min=0) if causal else distance.abs(), a_side // 2
        far = (
            exact + ((away.clamp(min=1) / exact).log() / math.log(farthest / exact) * (a_side - exact)).long()
        )
        classes = torch.where(away < exact, away, far.clamp(max=a_side - 1))
        self.register_buffer("classes", classes + (distance > 0) * (count - a_side), persistent=False)

    def forward(self, queries: int, keys: int) -> Tensor:
        """[A, queries, keys]"""
        distance = distances(queries, keys, self.classes.device).clamp(-self.farthest, self.farthest)
        return self.table(self.classes[distance + self.farthest]).permute(2, 0, 1)


def distances(queries: int, keys: int, device: torch.device) -> Tensor:
    """Each key's place less each query's. The queries are the last of the keys."""
    places = torch.arange(keys, device=device)
    return places - places[keys - queries :, None]


def bias_table(config: MixerConfig) -> Tensor:
    """[3, A, 1, 1]: the slopes, the offsets, and the costs of looking ahead."""
    rows = [[bias.slope, bias.offset, bias.ahead] for bias in config.biases]
    return torch.tensor(rows).reshape(-1, 3).T[..., None, None]


def distance_bias(distance: Tensor, table: Tensor) -> Tensor:
    slope, offset, ahead = table
    return -slope * (distance - offset).abs() - ahead * (distance > 0)
