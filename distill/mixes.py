"""Refuses a student and losses that make no sense together, when the recipe is read."""

from collections.abc import Mapping

from compress.errors import DecoctError
from compress.model.shapes import Shape
from distill.losses.base import Loss
from distill.losses.layers import no_attention
from distill.pruning.start import NOT_PRUNABLE


def check_mix(shape: Shape, losses: Mapping[str, Loss.Settings], prunes: bool) -> None:
    shape.check()
    kinds = set(shape.kinds)
    is_plain = not (shape.causal or shape.reversible)
    for name in losses.keys() & {"attention", "relations"}:
        if "attention" not in kinds or not is_plain:
            raise no_attention(name)
    if prunes and (kinds != {"attention"} or shape.ffn_chunk or not is_plain):
        raise DecoctError(NOT_PRUNABLE)
