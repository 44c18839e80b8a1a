"""Stored mixers and FFNs, and the passes that apply them. A shared block is stored, and saved, once."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, nn

from compress.model.config import StackConfig, StudentConfig
from compress.model.mixers import MIXERS
from compress.model.outputs import Attention, Signals

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "gelu": nn.GELU,
    "gelu_tanh": partial(nn.GELU, approximate="tanh"),
    "relu": nn.ReLU,
    "tanh": nn.Tanh,
}


class FeedForward(nn.Module):
    def __init__(self, width: int, config: StudentConfig) -> None:
        super().__init__()
        self.up = nn.Linear(config.hidden_size, width)
        self.activation = ACTIVATIONS[config.activation]()
        self.down = nn.Linear(width, config.hidden_size)

    def forward(self, states: Tensor) -> Tensor:
        return self.down(self.activation(self.up(states)))


class Residual(nn.Module):
    """A sublayer with its norm, which is shared whenever the sublayer is."""

    def __init__(self, layer: nn.Module, config: StudentConfig) -> None:
        super().__init__()
        self.layer: Any = layer
        self.norm = nn.LayerNorm(config.hidden_size, config.norm_eps)
        self.dropout = nn.Dropout(config.dropout)
        self.pre_norm = config.norm == "pre"

    def before(self, states: Tensor) -> Tensor:
        return self.norm(states) if self.pre_norm else states

    def after(self, states: Tensor, change: Tensor) -> Tensor:
        states = states + self.dropout(change)
        return states if self.pre_norm else self.norm(states)


class Stack(nn.Module):
    def __init__(self, stack: StackConfig, config: StudentConfig) -> None:
        super().__init__()
        mixers = (MIXERS[mixer.kind](mixer, config.hidden_size, config.dropout) for mixer in stack.mixers)
        self.mixers: Any = nn.ModuleList(Residual(mixer, config) for mixer in mixers)
        self.ffns: Any = nn.ModuleList(Residual(FeedForward(ffn.width, config), config) for ffn in stack.ffns)
        self.passes = stack.passes
        self.norm = (
            nn.LayerNorm(config.hidden_size, config.norm_eps) if config.norm == "pre" else nn.Identity()
        )

    def forward(
        self, states: Tensor, mask: Tensor, signals: Signals
    ) -> tuple[Tensor, dict[int, Tensor], dict[int, Attention]]:
        contexts = [mixer.layer.context(mask) for mixer in self.mixers]
        hidden, attention = {0: states}, {}
        for number, step in enumerate(self.passes, 1):
            mixer, ffn = self.mixers[step.mixer], self.ffns[step.ffn]
            change, attention[number] = mixer.layer(mixer.before(states), contexts[step.mixer])
            states = mixer.after(states, change)
            states = hidden[number] = ffn.after(states, ffn.layer(ffn.before(states)))
        states = hidden[len(self.passes)] = self.norm(states)
        return states, {n: hidden[n] for n in signals.hidden}, {n: attention[n] for n in signals.attention}
