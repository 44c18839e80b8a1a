"""What a sentence-transformers model does after its encoder: pooling, dense layers and normalising."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from compress.errors import DecoctError
from compress.model.config import Pooling
from compress.model.heads import pool, unit_length

MODULES = "modules.json"
_MODES = {"mean": "mean", "mean_tokens": "mean", "cls": "first", "cls_token": "first"}
_MODES |= {"max": "max", "max_tokens": "max", "lasttoken": "last"}
_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {"Identity": nn.Identity, "Tanh": nn.Tanh, "ReLU": nn.ReLU}


class SentenceHead(nn.Module):
    def __init__(self, width: int, pooling: str = "mean") -> None:
        super().__init__()
        self.width, self.pooling, self.normalised = width, pooling, False
        self.dense = nn.Sequential()

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        if self.pooling == "last":
            pooled = last_token(states, mask)
        else:
            pooled = pool(states, mask, cast(Pooling, self.pooling))
        return unit_length(self.dense(pooled)) if self.normalised else self.dense(pooled)

    def extra_repr(self) -> str:
        return f"{self.pooling}, normalised={self.normalised}"


def last_token(states: Tensor, mask: Tensor) -> Tensor:
    """[B, L, H] to [B, H], of rows that are padded on the right."""
    return states.gather(1, (mask.sum(1) - 1)[:, None, None].expand(-1, 1, states.shape[-1]))[:, 0]


def read_head(
    name: str, width: int, settings: Callable[[str], Any], file: Callable[[str], Path | None]
) -> SentenceHead:
    """`settings` reads one of the model's JSON files, and `file` finds any. With none, it takes the mean."""
    head = SentenceHead(width)
    for module in settings(MODULES) or ():
        kind, place = module["type"].rpartition(".")[2], module["path"]
        if kind == "Pooling":
            head.pooling = _pooling(name, settings(f"{place}/config.json") or {})
        elif kind == "Normalize":
            head.normalised = True
        elif kind == "Dense" and not head.normalised and (weights := file(f"{place}/model.safetensors")):
            linear, config = _linear(name, weights, head.width), settings(f"{place}/config.json") or {}
            activation = config.get("activation_function", "Tanh").rpartition(".")[2]
            if activation not in _ACTIVATIONS:
                raise DecoctError(f"{name} has a dense layer with {activation}, which decoct cannot run.")
            head.dense.extend([linear, _ACTIVATIONS[activation]()])
            head.width = linear.out_features
        elif kind != "Transformer":
            raise DecoctError(
                f"{name} has a {kind} module that decoct cannot run. It reads Pooling, Dense with "
                "safetensors weights, and Normalize, in that order."
            )
    return head


def as_linear(head: SentenceHead) -> nn.Linear:
    """The last layer of a student that gives the same vectors. There must be no dense layers."""
    linear = nn.Linear(head.width, head.width)
    linear.load_state_dict({"weight": torch.eye(head.width), "bias": torch.zeros(head.width)})
    return linear


def _linear(name: str, path: Path, width: int) -> nn.Linear:
    try:
        weights = {key.removeprefix("linear."): tensor for key, tensor in load_file(path).items()}
        linear = nn.Linear(width, len(weights["weight"]), "bias" in weights)
        linear.load_state_dict(weights)
    except (SafetensorError, KeyError, RuntimeError):
        raise DecoctError(
            f"{name} has a Dense module that is no plain linear layer on {width} numbers. Save it again."
        ) from None
    return linear


def _pooling(name: str, config: dict[str, Any]) -> str:
    flagged = [key.removeprefix("pooling_mode_") for key, on in config.items() if on is True]
    given = config.get("pooling_mode") or [mode for mode in flagged if mode != "include_prompt"]
    modes = [given] if isinstance(given, str) else given
    if len(modes) != 1 or modes[0] not in _MODES:
        raise DecoctError(
            f"{name} pools by {' and '.join(modes) or 'nothing'}. decoct can take the mean, the maximum, "
            "the first token or the last."
        )
    return _MODES[modes[0]]
