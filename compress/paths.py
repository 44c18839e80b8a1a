"""Paths as people type them."""

import os
from pathlib import Path

PathName = str | os.PathLike[str]


def expanded(path: PathName) -> Path:
    """With `~` as the home folder. Path's own method raises on a name such as ~tiny."""
    return Path(os.path.expanduser(path))  # noqa: PTH111
