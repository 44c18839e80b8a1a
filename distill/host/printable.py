"""Users' text made safe for one line of a terminal or a picture. Imports only the standard library."""

import unicodedata


def printable(text: str, most: int | None = None) -> str:
    """Control characters are spelt out, so that none moves the cursor or turns the line around."""
    whole = "".join(
        each if each.isprintable() else " " if each.isspace() else ascii(each)[1:-1] for each in text
    )
    return whole if most is None or len(whole) <= most else f"{whole[: most - 3]}..."


def width(text: str) -> int:
    """In a terminal's cells, of which a Chinese character takes two."""
    wide = sum(unicodedata.east_asian_width(each) in "WF" for each in text)
    return len(text) + wide - sum(bool(unicodedata.combining(each)) for each in text)
