"""Finds a table's text, or its two texts: by name where it can, else by content."""

from compress.errors import DecoctError
from distill.readers.columns import (
    ANSWER_NAMES,
    LABEL_NAMES,
    PAIR_NAMES,
    TEXT_NAMES,
    Column,
    by_name,
    expects_one_text,
    listed,
)
from distill.readers.examples import Columns

# These learn from lone texts too: a passage can be asked about, and any text has a vector.
LONE_TEXT_TASKS = ("question-answering", "embedding")


def find_texts(
    source: str, table: list[Column], text: Column | None, pair: Column | None, columns: Columns
) -> tuple[Column, Column | None]:
    """`text` and `pair` are those that the user named. `table` lacks the label that they named."""
    if pair:
        others = [column for column in table if column is not pair]
        return text or _partner(others, pair) or _only(source, others, _one_text(others)), pair
    if columns.pairs is False or (text and not columns.pairs):
        return text or _only(source, table, _one_text(table)), None
    if len(table) == 1 and columns.task in LONE_TEXT_TASKS:
        return _only(source, table, _one_text(table)), None
    if columns.task == "question-answering":
        table = [column for column in table if column not in by_name(table, ANSWER_NAMES)]
    # A question cannot do without its passage, so a blank one is still its passage.
    known = _known_pair([c for c in table if c.is_wordy or columns.task == "question-answering"])
    if columns.pairs:
        return _required_pair(source, table, text, known)
    found = _one_text(table)
    answered = columns.task is None and any(column.is_nested for column in by_name(table, ANSWER_NAMES))
    if known and (len(found) != 1 or known[1].key == "textpair" or answered or not expects_one_text(columns)):
        return known
    if len(found) == 2 and (not expects_one_text(columns) or all(column.words > 1.2 for column in found)):
        return found[0], found[1]
    return _only(source, table, found), None


def _required_pair(
    source: str, table: list[Column], text: Column | None, known: tuple[Column, Column] | None
) -> tuple[Column, Column]:
    if known and not text:
        return known
    if text and (partner := _partner(table, text)):
        return text, partner
    prose = _prose([column for column in table if column is not text], wanted=1 if text else 2)
    found = [text, *prose] if text else prose
    if len(found) == 2:
        return found[0], found[1]
    cause = f"they could be any of {listed(found)}" if len(found) > 2 else f"no second is in {listed(table)}"
    raise DecoctError(
        f"{source}: the model reads two texts, and {cause}. Name them with --text-column and --pair-column."
    )


def _known_pair(table: list[Column]) -> tuple[Column, Column] | None:
    texts = {column.key: column for column in reversed(table) if not column.is_nested}
    return next(((texts[a], texts[b]) for a, b in PAIR_NAMES if a in texts and b in texts), None)


def _partner(table: list[Column], side: Column) -> Column | None:
    names = [frozenset(pair) - {side.key} for pair in PAIR_NAMES if side.key in pair]
    return next(iter(by_name(table, names)), None)


def _content(table: list[Column]) -> list[Column]:
    labels = by_name(table, LABEL_NAMES)
    return [column for column in table if column.is_wordy and column.is_content and column not in labels]


def _prose(table: list[Column], wanted: int) -> list[Column]:
    """A query repeats and is far shorter than its passage, so neither counts against a column here."""
    found = [column for column in _content(table) if not column.repeats or column.words > 2]
    for narrower in (by_name(found, [frozenset().union(*TEXT_NAMES)]), [c for c in found if c.words > 1.2]):
        if len(narrower) == wanted:
            return narrower
    return found


def _one_text(table: list[Column]) -> list[Column]:
    """The columns that are most like the text."""
    if len(table) == 1 and not by_name(table, LABEL_NAMES[:1]):
        return table
    # An empty column called "text" is still the text; "review" over a column of stars is not.
    found = by_name(table, TEXT_NAMES[:1]) or by_name([c for c in table if c.is_wordy], TEXT_NAMES)
    labels = by_name(table, LABEL_NAMES)
    # Beside a list of anything but labels, the text may well be inside it.
    if not found and not any(column.is_nested and column not in labels for column in table):
        found = _content(table)
        found = [column for column in found if column.words > 1.2] or found
        found = [column for column in found if not column.repeats or column.words > 5] or found
        found = [column for column in found if column.words * 3 > max(other.words for other in found)]
    return found


def _only(source: str, table: list[Column], found: list[Column]) -> Column:
    if len(found) == 1:
        return found[0]
    if not table:
        raise DecoctError(
            f"{source} has no column left for the text. Leave out --label-column or --pair-column."
        )
    cause = f"the text could be any of {listed(found)}" if found else f"no text was found in {listed(table)}"
    raise DecoctError(f"{source}: {cause}. Name it with --text-column.")
