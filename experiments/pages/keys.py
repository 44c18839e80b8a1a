"""The recipe reference, from the settings' own classes. A key's meaning is the comment above its field."""

import inspect
import itertools
import json
import types
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from distill.config import key_names
from distill.config.losses import BUILT_IN_SETTINGS, LossSettings
from distill.config.sections import StageSettings
from distill.search.settings import SearchSettings
from experiments.pages.cells import Rows

SECTIONS = key_names.SECTIONS | {"stages": StageSettings, "search": SearchSettings}
_HEADER = ("key", "takes", "default", "meaning")
_WORDS = {bool: "true, false", int: "a whole number", float: "a number", str: "text", dict: "a mapping"}


def __getattr__(section: str) -> Callable[[], Rows]:
    """Returns the function that makes a section's table, so that a page can ask for `keys.training`."""
    if section not in SECTIONS:
        raise AttributeError(section)
    return lambda: iter([_HEADER, *_rows(SECTIONS[section])])


def losses() -> Rows:
    yield _HEADER
    yield from _rows(LossSettings, "NAME.")
    for name, settings in BUILT_IN_SETTINGS.items():
        if settings is not LossSettings:
            yield from _rows(settings, f"{name}.")


def _rows(settings: Any, prefix: str = "") -> Iterator[tuple[str, ...]]:
    """Yields a table row for each field that the class itself declares."""
    lines = [line.strip() for line in inspect.getsourcelines(settings)[0]]
    for key, kind in inspect.get_annotations(settings).items():
        place = next(number for number, line in enumerate(lines) if line.startswith(f"{key}: "))
        comments = list(itertools.takewhile(lambda line: line.startswith("# "), reversed(lines[:place])))
        if not comments:
            raise ValueError(f"Say what {settings.__qualname__}.{key} means, in a comment above it.")
        meaning = " ".join(line.removeprefix("# ") for line in reversed(comments))
        yield f"`{prefix}{key}`", _takes(kind), _default(getattr(settings(), key)), meaning


def _takes(kind: Any) -> str:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return _takes(parts[0])
    if origin is Literal:
        return ", ".join(f"`{each}`" for each in parts)
    if origin in (Union, types.UnionType):
        return "; or ".join(_takes(each).split(" of ")[0] for each in parts if each is not type(None))
    return f"a list of {_takes(parts[0])}" if origin is tuple else _WORDS[origin or kind]


def _default(value: object) -> str:
    if value in (None, (), {}):
        return ""
    if isinstance(value, tuple):
        return "all"
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"
