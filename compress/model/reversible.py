"""Reversible layers (Gomez et al., 2017): the backward pass computes each layer's inputs from its outputs.

There are two streams. The mixer reads the second and adds to the first; the FFN does the reverse. A layer's
state is their mean. Only the last pair is kept, so memory does not grow with depth.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

# Half a layer. It gives its change, and a tensor that it needs to give exactly the same change again.
Half = Callable[[Tensor, Tensor | None], tuple[Tensor, Tensor | None]]


def two_streams(states: Tensor, halves: Sequence[Half], layers: Sequence[int]) -> list[Tensor]:
    """The states after each of `layers`, in the ordinary way."""
    written, read, found = states, states, {}
    for number, half in enumerate(halves, 1):
        written, read = read, written + half(read, None)[0]
        if number / 2 in layers:
            found[number // 2] = (written + read) / 2
    return [found[layer] for layer in layers]


class Reversible(torch.autograd.Function):
    """As `two_streams`, given also the weights that the halves use."""

    @staticmethod
    def forward(
        ctx: Any, states: Tensor, halves: Sequence[Half], layers: Sequence[int], *weights: Tensor
    ) -> Any:
        kind, written, read, found = states.device.type, states, states, {}
        ctx.halves, ctx.layers, ctx.weights, ctx.notes = halves, layers, weights, []
        ctx.dtype, ctx.autocast = torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind)
        for number, half in enumerate(halves, 1):
            random = _random_state(states.device)
            change, record = half(read, None)
            ctx.notes.append((random, record))
            written, read = read, written + change
            if number / 2 in layers:
                found[number // 2] = (written + read) / 2
        ctx.save_for_backward(written, read)
        ctx.set_materialize_grads(False)
        return tuple(found[layer] for layer in layers)

    @staticmethod
    def backward(ctx: Any, *given: Tensor | None) -> Any:
        read, written = ctx.saved_tensors
        to_read = to_written = torch.zeros_like(read)
        to_weights: list[Tensor | None] = [None] * len(ctx.weights)
        by_layer = dict(zip(ctx.layers, given, strict=True))
        for number in range(len(ctx.halves), 0, -1):
            if (gradient := by_layer.get(number / 2)) is not None:
                to_read, to_written = to_read + gradient / 2, to_written + gradient / 2
            (random, record), read = ctx.notes[number - 1], read.detach().requires_grad_()
            # Weights that autocast cast during the forward pass have no gradients, and must not be reused.
            with (
                torch.enable_grad(),
                _drawing(random, read.device),
                torch.autocast(read.device.type, ctx.dtype, ctx.autocast, cache_enabled=False),
            ):
                change = ctx.halves[number - 1](read, record)[0]
            inner, *found = torch.autograd.grad(change, [read, *ctx.weights], to_written, allow_unused=True)
            to_weights = [
                b if a is None else a if b is None else a + b for a, b in zip(to_weights, found, strict=True)
            ]
            read, written = written - change.detach(), read.detach()
            to_read, to_written = to_written, to_read + inner
        return to_read + to_written, None, None, *to_weights


def _random_state(device: torch.device) -> Tensor:
    return (
        torch.get_rng_state()
        if device.type == "cpu"
        else torch.get_device_module(device).get_rng_state(device)
    )


@contextmanager
def _drawing(state: Tensor, device: torch.device) -> Iterator[None]:
    """Dropout drops what it dropped from `state` on."""

    def restore(each: Tensor) -> None:
        if device.type == "cpu":
            torch.set_rng_state(each)
        else:
            torch.get_device_module(device).set_rng_state(each, device)

    now = _random_state(device)
    restore(state)
    try:
        yield
    finally:
        restore(now)
