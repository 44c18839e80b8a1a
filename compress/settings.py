"""Validates plain data, from YAML or JSON, against a settings dataclass. Imports no torch."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import cache
from typing import Annotated, Any, Literal, TypeVar

from annotated_types import Ge, Gt, Le, Lt
from pydantic import AllowInfNan, TypeAdapter, ValidationError

from compress.errors import DecoctError, suggestion

Count = Annotated[int, Ge(0)]
Size = Annotated[int, Gt(0)]
Positive = Annotated[float, Gt(0), AllowInfNan(False)]
NonNegative = Annotated[float, Ge(0), AllowInfNan(False)]
Share = Annotated[float, Ge(0), Le(1)]
Dropout = Annotated[float, Ge(0), Lt(1)]

Settings = TypeVar("Settings")
# Making a validator takes milliseconds, and pruning sizes thousands of configs.
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


@dataclasses.dataclass(frozen=True)
class InheritSettings:
    """The `inherit` section of a recipe: which weights a student takes from its teacher."""

    # `auto` is `generated`, or `svd` under inherited blocks, which need vectors like the teacher's.
    embeddings: Literal["auto", "generated", "svd", "random"] = "auto"
    # Whether to copy the teacher's layers, where their shapes allow.
    blocks: bool = True
    # A file of word vectors, which then fill the table where they can.
    vectors: str | None = None
    # The principal components of the teacher's table that the embedding network reads; with 0, all of it.
    components: Count = 128
    # On what the embedding network reads.
    dropout: Dropout = 0.0


def keys(kind: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(kind)]


def section(values: object, where: str) -> dict[str, Any]:
    """Returns a recipe section as a dict, empty for None. Refuses anything but a mapping."""
    if values is not None and not isinstance(values, Mapping):
        raise DecoctError(f"{where} must hold keys and values, not {values!r}.")
    return {str(key): value for key, value in (values or {}).items()}


class UnknownKey(DecoctError):
    """A `key` that is not among those `known` in the section `where`."""

    def __init__(self, key: str, known: list[str], where: str) -> None:
        prefix = f"{where}." if where else ""
        self.key, self.known, self.full_key = key, known, f"{prefix}{key}"
        super().__init__(f"Unknown recipe key {self.full_key!r}. {suggestion(key, known, prefix=prefix)}")


def check_keys(values: Mapping[str, Any], known: list[str], where: str) -> None:
    for key in values:
        if key not in known:
            raise UnknownKey(key, known, where)


def parse(kind: type[Settings], values: object, where: str) -> Settings:
    """Builds the dataclass `kind` from plain data, or raises an error that names the section `where`."""
    given = section(values, where)
    check_keys(given, keys(kind), where)
    try:
        return _adapter(kind).validate_python(given)
    except ValidationError as error:
        first = error.errors()[0]
        key = first["loc"][0]
        if key not in given:
            raise DecoctError(f"{where}.{key} must be given.") from None
        rule = first["msg"].replace("Input should", "it must")
        raise DecoctError(f"{where}.{key} cannot be {given[str(key)]!r}: {rule}.") from None


def plain_data(settings: Any) -> dict[str, Any]:
    """Returns a settings dataclass as dicts, lists, strings and numbers: the reverse of `parse`."""
    return _adapter(type(settings)).dump_python(settings, mode="json")


def changed_data(settings: Any) -> dict[str, Any]:
    """Returns `plain_data` without the fields that have their defaults, so a new field changes no digest."""
    return _adapter(type(settings)).dump_python(settings, mode="json", exclude_defaults=True)
