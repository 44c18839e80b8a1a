"""Refuses a student and losses that make no sense together, when the recipe is read."""

from collections.abc import Mapping

from compress.errors import DecoctError
from compress.inherit import InheritSettings
from compress.model.shapes import Shape
from distill.losses.base import Loss
from distill.losses.layers import no_attention
from distill.losses.unsupervised import SelfSupervised, check_fit
from distill.pruning.start import NOT_PRUNABLE


def check_mix(
    shape: Shape | None, losses: Mapping[str, Loss.Settings], inherit: InheritSettings, prunes: bool
) -> None:
    """A checkpoint has no `shape` yet, and is checked as it is opened."""
    if prunes and (own := [n for n, each in losses.items() if isinstance(each, SelfSupervised.Settings)]):
        raise DecoctError(f"The {own[0]} loss has weights that pruning would lose. Prune in a later run.")
    if inherit.vectors and (shape is None or inherit.embeddings in ("generated", "svd")):
        other = "a checkpoint" if shape is None else f"inherit.embeddings={inherit.embeddings}"
        raise DecoctError(f"inherit.vectors and {other} would both fill the token table. Choose one.")
    if shape is None:
        return
    shape.check()
    kinds = set(shape.kinds)
    # A convolution over one token mixes nothing.
    mixing = {"none" if shape.kernel == 1 and kind.endswith("conv") else kind for kind in kinds}
    for name, settings in losses.items():
        check_fit(name, settings, mixing, shape.causal)
    is_plain = not (shape.causal or shape.reversible)
    for name in losses.keys() & {"attention", "relations"}:
        if "attention" not in kinds or not is_plain:
            raise no_attention(name)
    if prunes and (kinds != {"attention"} or shape.ffn_chunk or not is_plain):
        raise DecoctError(NOT_PRUNABLE)
