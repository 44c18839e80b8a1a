"""Token mixers: the part of a block, such as attention, through which tokens see one another.

A mixer's `context(mask, side)` is what every pass over one batch shares. Its `forward(states, context)` gives
the change to the states, and a record of how it attended, if it did. Padding never changes a real token, and
nor does a token on a side that `side`, or a causal config, hides.

A causal one also has `step(states, past)`, for new tokens alone. `past` is what its last step returned beside
the change: tensors whose first axis is the rows, and none at first.
"""

from collections.abc import Callable
from typing import Any

from compress.model.config import MixerConfig, MixerKind
from compress.model.mixers.attention import SelfAttention
from compress.model.mixers.conv_attention import ConvAttention
from compress.model.mixers.convolution import Dilated, Gated, Separable
from compress.model.mixers.hashed import HashedAttention
from compress.model.mixers.recurrent import Recurrent

# `none` has no module: its passes are their FFNs alone.
MIXERS: dict[MixerKind, Callable[[MixerConfig, int, float], Any]] = {
    "attention": SelfAttention,
    "conv-attention": ConvAttention,
    "lsh": HashedAttention,
    "lstm": Recurrent,
    "gru": Recurrent,
    "gated-conv": Gated,
    "dilated-conv": Dilated,
    "separable-conv": Separable,
}
