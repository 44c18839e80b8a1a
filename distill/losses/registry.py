"""The losses that a recipe may name: the built-in ones, and those added from outside."""

import re
import runpy
from collections.abc import Callable, Iterable
from importlib.metadata import entry_points
from typing import TypeVar

from compress.errors import DecoctError, suggestion
from compress.paths import PathName, expanded
from distill.losses.base import Loss
from distill.losses.labels import GoldLabels, SoftLabels
from distill.losses.layers import AttentionScores, EmbeddingStates, HiddenStates, Relations
from distill.losses.sentences import NextSentence, SentenceOrder
from distill.losses.words import MaskedWords, NextWord, ReplacedWords

ENTRY_POINTS = "decoct.losses"

BUILT_IN: dict[str, type[Loss]] = {
    "soft": SoftLabels,
    "gold": GoldLabels,
    "embedding": EmbeddingStates,
    "hidden": HiddenStates,
    "attention": AttentionScores,
    "relations": Relations,
    "masked": MaskedWords,
    "replaced": ReplacedWords,
    "next-word": NextWord,
    "next-sentence": NextSentence,
    "sentence-order": SentenceOrder,
}
# Any other name was free in some release, so a user's own loss of that name comes first.
_RESERVED = ("soft", "gold", "embedding", "hidden", "attention", "relations")
_added: dict[str, type[Loss]] = {}

LossClass = TypeVar("LossClass", bound=type[Loss])


def register_loss(name: str) -> Callable[[LossClass], LossClass]:
    """A class decorator. Recipes can then use the loss under `name`."""
    if name in (*_RESERVED, "loss", "learning_rate") or not re.fullmatch(r"[\w-]+", name):
        raise DecoctError(
            f"A new loss cannot be called {name!r}. Use letters, digits, _ and -, in a free name."
        )

    def register(kind: LossClass) -> LossClass:
        _added[name] = _checked(name, kind)
        return kind

    return register


def run_plugins(paths: Iterable[PathName]) -> None:
    """Runs the user's Python files, which register losses."""
    for path in map(expanded, paths):
        if not path.is_file():
            raise DecoctError(
                f"--plugin {path} is not a file. Give the Python file that registers your loss."
            )
        runpy.run_path(str(path), run_name=f"decoct_plugin_{path.stem}")


def is_built_in(name: str) -> bool:
    return loss_class(name) in BUILT_IN.values()


def registered_by_hand(name: str) -> bool:
    """Whether another process would need a plugin to know this loss."""
    return name in _added


def loss_class(name: str) -> type[Loss]:
    if name in _added:
        return _added[name]
    if name in _RESERVED:
        return BUILT_IN[name]
    installed = entry_points(group=ENTRY_POINTS)
    if name in installed.names:
        return _checked(name, installed[name].load())
    if name in BUILT_IN:
        return BUILT_IN[name]
    known = [*BUILT_IN, *_added, *sorted(installed.names)]
    raise DecoctError(
        f"Unknown loss {name!r}. {suggestion(name, known)} For one of your own, add --plugin FILE."
    )


def _checked(name: str, kind: object) -> type[Loss]:
    if not (isinstance(kind, type) and issubclass(kind, Loss)):
        raise DecoctError(f"The loss {name!r} must be a subclass of decoct.Loss.")
    return kind
