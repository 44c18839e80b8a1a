"""Convolutional mixers. Each is a linear layer over shifted copies, so it is quantised like any other."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from compress.model.config import MixerConfig, Side


class Convolution(nn.Module):
    """Gathers the shifted copies ("taps") of the states, which a subclass combines in `mix`."""

    def __init__(self, config: MixerConfig) -> None:
        super().__init__()
        first = 1 - config.kernel if config.causal else -(config.kernel // 2)
        self.offsets = [config.dilation * (first + tap) for tap in range(config.kernel)]

    def context(self, mask: Tensor, side: Side) -> tuple[Tensor, Side]:
        return mask[..., None] != 0, side

    def forward(self, states: Tensor, context: tuple[Tensor, Side]) -> tuple[Tensor, None]:
        """Mixes a tap, [B, L, H], for each offset: zero beyond the row's ends, and on a hidden side."""
        real, side = context
        first, length = self.offsets[0], states.shape[1]
        padded = functional.pad(states * real, (0, 0, -first, self.offsets[-1]))
        unseen = {"both": 0, "back": 1, "ahead": -1}[side]
        taps = [
            torch.zeros_like(states) if offset * unseen > 0 else padded.narrow(1, offset - first, length)
            for offset in self.offsets
        ]
        return self.mix(taps), None

    def step(self, states: Tensor, past: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        rows, length, width = states.shape
        reach = -self.offsets[0]
        joined = torch.cat([past[0] if past else states.new_zeros(rows, reach, width), states], 1)
        return self.mix([joined.narrow(1, reach + n, length) for n in self.offsets]), [joined[:, length:]]

    def mix(self, taps: list[Tensor]) -> Tensor:
        raise NotImplementedError


class Gated(Convolution):
    """A gated convolution: half of the outputs gate the other half (ConvS2S, Gehring et al., 2017)."""

    def __init__(self, config: MixerConfig, hidden_size: int, dropout: float) -> None:
        super().__init__(config)
        self.filters = nn.Linear(config.kernel * hidden_size, 2 * hidden_size)

    def mix(self, taps: list[Tensor]) -> Tensor:
        return functional.glu(self.filters(torch.cat(taps, -1)))


class Dilated(Convolution):
    """A dilated convolution: each pass looks twice as far (ByteNet, Kalchbrenner et al., 2016)."""

    def __init__(self, config: MixerConfig, hidden_size: int, dropout: float) -> None:
        super().__init__(config)
        self.filters = nn.Linear(config.kernel * hidden_size, config.width)
        self.output = nn.Linear(config.width, hidden_size)

    def mix(self, taps: list[Tensor]) -> Tensor:
        return self.output(self.filters(torch.cat(taps, -1)).relu())


class Depthwise(Convolution):
    """A depthwise convolution, which filters each channel on its own. It is a part of other mixers."""

    def __init__(self, config: MixerConfig, hidden_size: int) -> None:
        super().__init__(config)
        # Row h is the filter of channel h.
        self.depthwise = nn.Linear(config.kernel, hidden_size)

    def mix(self, taps: list[Tensor]) -> Tensor:
        filtered: Tensor = self.depthwise.bias
        for tap, weights in zip(taps, self.depthwise.weight.T.contiguous(), strict=True):
            filtered = filtered.addcmul(tap, weights)
        return filtered


class Separable(Depthwise):
    """A depthwise convolution, then a pointwise one (SliceNet, Kaiser et al., 2017)."""

    def __init__(self, config: MixerConfig, hidden_size: int, dropout: float) -> None:
        super().__init__(config, hidden_size)
        self.filters = nn.Linear(hidden_size, config.width)
        self.output = nn.Linear(config.width, hidden_size)

    def mix(self, taps: list[Tensor]) -> Tensor:
        return self.output(self.filters(super().mix(taps)).relu())
