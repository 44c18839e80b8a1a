"""An LSTM or a GRU in each direction, each with half the width; if causal, one with all of it."""

import torch
from torch import Tensor, nn

from compress.model.config import MixerConfig, Side


class Recurrent(nn.Module):
    def __init__(self, config: MixerConfig, hidden_size: int, dropout: float) -> None:
        super().__init__()
        cell, width = nn.LSTM if config.kind == "lstm" else nn.GRU, config.width // config.directions
        self.cells = nn.ModuleList(
            cell(hidden_size, width, batch_first=True) for _ in range(config.directions)
        )
        self.output = nn.Linear(width * config.directions, hidden_size)

    def context(self, mask: Tensor, side: Side) -> tuple[Tensor, Side]:
        """The order that reverses each row and leaves its padding. Packed rows would stall a GPU."""
        places, lengths = torch.arange(mask.shape[1], device=mask.device), mask.sum(1, keepdim=True).long()
        return torch.where(places < lengths, lengths - 1 - places, places)[..., None], side

    def forward(self, states: Tensor, context: tuple[Tensor, Side]) -> tuple[Tensor, None]:
        (reverse, side), (onwards, *others) = context, self.cells
        if side == "ahead":
            parts = [states.new_zeros(*states.shape[:2], self.output.in_features // 2)]
        else:
            parts = [onwards(states)[0]]
        for backwards in others:
            if side == "back":
                parts.append(torch.zeros_like(parts[0]))
            else:
                parts.append(backwards(states.take_along_dim(reverse, 1))[0].take_along_dim(reverse, 1))
        return self.output(torch.cat(parts, -1)), None

    def step(self, states: Tensor, past: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        carried = [each[None] for each in past]
        mixed, last = self.cells[0](states, tuple(carried) if len(past) > 1 else next(iter(carried), None))
        return self.output(mixed), [each[0] for each in (last if isinstance(last, tuple) else [last])]
