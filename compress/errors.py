"""The one error that is the user's to fix, and phrases for its messages."""

import difflib
from collections.abc import Iterable, Sequence


class DecoctError(Exception):
    """A mistake in a command, file or setting. The message names the cause and the fix."""


def suggestion(wrong: str, known: Iterable[str], most: int = 20, prefix: str = "") -> str:
    """Returns a sentence that offers `prefix` and the known name nearest to `wrong`, or else lists them."""
    names = list(known)
    if nearest := difflib.get_close_matches(wrong, names, n=1):
        return f"Did you mean {prefix + nearest[0]!r}?"
    return f"Choose from: {first_few(names, most)}."


def first_few(items: Sequence[str], most: int) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")
