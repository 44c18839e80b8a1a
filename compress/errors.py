"""The one error that is the user's to fix."""

import difflib
from collections.abc import Iterable


class DecoctError(Exception):
    """A mistake in a command, file or setting. The message names the cause and the fix."""


def suggestion(wrong: str, known: Iterable[str], most: int = 20) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    names = list(known)
    if nearest := difflib.get_close_matches(wrong, names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return f"Choose from: {', '.join(names[:most])}{more}."
