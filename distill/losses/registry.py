"""Maps the name of a loss in a recipe to its class, and registers a user's own losses."""

import re
import runpy
from collections.abc import Callable, Iterable
from typing import TypeVar

from compress.errors import DecoctError
from compress.paths import PathName, expanded
from distill.config.losses import REGISTERED, RESERVED_NAMES, check_loss_class, user_loss
from distill.losses.base import Loss
from distill.losses.labels import GoldLabels, SoftLabels
from distill.losses.layers import AttentionScores, EmbeddingStates, HiddenStates, Relations
from distill.losses.permutation import PermutedWords
from distill.losses.self_supervised import MaskedWords, NextSentence, NextWord, ReplacedWords, SentenceOrder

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
    "permuted": PermutedWords,
    "next-sentence": NextSentence,
    "sentence-order": SentenceOrder,
}
LossClass = TypeVar("LossClass", bound=type[Loss])


def register_loss(name: str) -> Callable[[LossClass], LossClass]:
    """Returns a class decorator that lets recipes use a subclass of `Loss` under `name`."""
    if name in (*RESERVED_NAMES, "loss", "learning_rate") or not re.fullmatch(r"[\w-]+", name):
        raise DecoctError(
            f"A new loss cannot be called {name!r}. Use letters, digits, _ and -, in a free name."
        )

    def register(kind: LossClass) -> LossClass:
        REGISTERED[name] = check_loss_class(name, kind)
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
    return user_loss(name) is None


def needs_plugin(name: str) -> bool:
    """Whether the loss came from `register_loss`, so that another process needs a plugin to know it."""
    return name in REGISTERED


def loss_class(name: str) -> type[Loss]:
    return user_loss(name) or BUILT_IN[name]
