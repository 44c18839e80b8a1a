"""What every reader gives, and what it may be told. Imports only the standard library."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

# A path, or data in memory: texts, (text, label) pairs, dicts, a DataFrame or a Dataset.
Source: TypeAlias = str | os.PathLike[str] | Iterable[Any]


@dataclass(frozen=True, slots=True)
class Example:
    """One row. `line` is where it starts in `source`, from 1; for data in memory, its position."""

    text: str
    label: str | None = None
    source: str = ""
    line: int = 0


@dataclass(frozen=True)
class Columns:
    """Columns named by header, in any case and spacing, or by number from 1. None means: find it."""

    text: str | None = None
    label: str | None = None
    ignore_labels: bool = False
