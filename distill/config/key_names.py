"""Suggests the recipe key that a mistyped one was meant to be, in whichever section that is."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any, get_type_hints

from compress.errors import DecoctError
from compress.model.shapes import Shape
from compress.settings import UnknownKey, keys
from distill.config.losses import BUILT_IN_SETTINGS
from distill.config.recipe import Recipe

# The class that has the keys of each section of a recipe, but for the losses and the stages.
SECTIONS: dict[str, Any] = {
    name: kind for name, kind in get_type_hints(Recipe).items() if dataclasses.is_dataclass(kind)
} | {"student": Shape}

_MOST_SUGGESTIONS = 3
# Among all the keys, a short word is a little like many.
_LEAST_LIKENESS = 0.75


@contextmanager
def suggesting_full_keys() -> Iterator[None]:
    """Rewords the block's error for an unknown key, if a key of another section is nearer than its own."""
    try:
        yield
    except UnknownKey as error:
        homes: dict[str, list[str]] = {}
        for key in _all_keys():
            homes.setdefault(key.rpartition(".")[2], []).append(key)
        nearest = get_close_matches(error.key, [*error.known, *homes], n=1, cutoff=_LEAST_LIKENESS)
        if not nearest or nearest[0] in error.known:
            raise
        meant = " or ".join(map(repr, homes[nearest[0]][:_MOST_SUGGESTIONS]))
        raise DecoctError(f"Unknown recipe key {error.full_key!r}. Did you mean {meant}?") from None


def _all_keys() -> Iterator[str]:
    kinds = SECTIONS | {f"losses.{name}": kind for name, kind in BUILT_IN_SETTINGS.items()}
    yield from ("task", "metric", "student.preset", "student.checkpoint")
    for name, kind in kinds.items():
        yield from (f"{name}.{key}" for key in keys(kind))
