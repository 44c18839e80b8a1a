"""Self-attention, with a fixed bias for each head by the distance between two tokens."""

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
        vectors = [layer(states) for layer in (self.query, self.key, self.value)]
        # The head count is left to -1, so that pruning can change it.
        query, key, value = (each.unflatten(-1, (-1, self.head_size)).transpose(1, 2) for each in vectors)
        dropout = self.dropout if self.training else 0.0
        mixed = functional.scaled_dot_product_attention(query, key, value, added.to(query.dtype), dropout)
        mixed = mixed.transpose(1, 2).flatten(2)
        return self.output(mixed), Attention(query, key, value, self.head_size**-0.5, bias)


def bias_table(config: MixerConfig) -> Tensor:
    """[3, A, 1, 1]: the slopes, the offsets, and the costs of looking ahead."""
    rows = [[bias.slope, bias.offset, bias.ahead] for bias in config.biases]
    return torch.tensor(rows).reshape(-1, 3).T[..., None, None]


def distance_bias(distance: Tensor, table: Tensor) -> Tensor:
    slope, offset, ahead = table
    return -slope * (distance - offset).abs() - ahead * (distance > 0)
