"""Attention over locally mixed states: a depthwise convolution, then self-attention, in one sublayer.

A small student would otherwise spend heads and passes on finding each word's neighbours (Primer, So et al.,
2021, convolves the queries, keys and values for the same reason).
"""

from typing import Any

from torch import Tensor

from compress.model.config import MixerConfig, Side
from compress.model.mixers.attention import SelfAttention
from compress.model.mixers.convolution import Depthwise
from compress.model.outputs import Attention


class ConvAttention(SelfAttention):
    def __init__(self, config: MixerConfig, hidden_size: int, dropout: float) -> None:
        super().__init__(config, hidden_size, dropout)
        self.local = Depthwise(config, hidden_size)

    def context(self, mask: Tensor, side: Side) -> tuple[Any, Any]:
        return self.local.context(mask, side), super().context(mask, side)

    def forward(self, states: Tensor, context: tuple[Any, Any]) -> tuple[Tensor, Attention]:
        for_convolution, for_attention = context
        return super().forward(states + self.local(states, for_convolution)[0], for_attention)

    def step(
        self, states: Tensor, past: list[Tensor], learned: Tensor | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        """Decodes new tokens. `past` has the convolution's last inputs, then the keys and the values."""
        local, inputs = self.local.step(states, past[:1])
        change, keys_and_values = super().step(states + local, past[1:], learned)
        return change, inputs + keys_and_values
