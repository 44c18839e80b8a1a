"""Finds a table's header row, and tells it from a title above it and from the rows below."""

from collections import Counter

from distill.readers.column_names import LABEL_NAMES, TARGET_NAMES, is_text_name, known_names
from distill.readers.columns import DATE_OR_LINK, NUMBER, column_of, name_key, word_count
from distill.readers.examples import Columns
from distill.readers.grid import Row

# A header is looked for this far down.
TITLE_ROWS = 20


def find_header(rows: list[Row], columns: Columns) -> Row | None:
    """Returns the row that holds known names or is unlike those below it; None if there is no header."""
    top = rows[:TITLE_ROWS]
    if all(row.width == 1 for row in rows):
        # Further down, a lone known word is only a header below a title and a blank line.
        starts = [row for at, row in enumerate(top[:4]) if at == 0 or row.line > top[at - 1].line + 1]
        named = [row for row in starts if is_text_name(row.cells[0], columns)]
        if named:
            return named[-1]
        gold = TARGET_NAMES[0] | LABEL_NAMES[0] if columns.output == "text" else LABEL_NAMES[0]
        return top[0] if name_key(top[0].cells[0]) in gold else None
    full = [row for row in top if len(row.cells) > 1 and (_filled(row) > 1 or row.cells.count("") == 1)]
    best = max(top, key=lambda row: (known_names(row.cells, columns), row in full, row.width))
    if known_names(best.cells, columns) > 1 and not _recurs(best, rows):
        return best
    # With one known name or none, only the first row of the table proper can be the header.
    filled = Counter(map(_filled, rows)).most_common(1)[0][0]
    first = next((row for row in top if row.width >= filled and len(row.cells) > 1), None)
    if first is None:
        return None
    if [cell for cell in first.cells if cell] == [str(n) for n in range(_filled(first))]:
        return first  # pandas numbers the columns that were given no name
    if _numbers_its_classes(first, columns):
        return first
    if _recurs(first, rows) or any(NUMBER.fullmatch(cell) for cell in first.cells):
        return None
    body = [row for row in rows if row.line > first.line and row.cells != first.cells]
    is_named = known_names(first.cells, columns) and (len(body) > 2 or max(map(word_count, first.cells)) <= 3)
    return first if is_named or _stands_out(first, body) else None


def heads_pairs(rows: list[Row], sides: tuple[int, int]) -> bool:
    """Whether the first row is two bare names above two columns of prose, with no label to give it away."""
    first, *body = rows
    table = [column_of(body, side, first.cell(side)) for side in sides]
    return not any(map(NUMBER.fullmatch, first.cells)) and all(
        column.name[-1:].isalnum() and word_count(column.name) <= min(2, column.mean_words / 3)
        for column in table
    )


def is_a_pair(header: Row, sides: tuple[int, int]) -> bool:
    """Whether a row that stood out, as "n/a" does among scores, holds two sentences and so is no header."""
    return all(word_count(header.cell(side)) > 3 for side in sides)


def _numbers_its_classes(row: Row, columns: Columns) -> bool:
    """Whether a row is a text's name beside the ids of classes, as in `text,0,1,2`."""
    ids = [cell for cell in row.cells if NUMBER.fullmatch(cell)]
    counts_up = any(ids == [str(start + n) for n in range(len(ids))] for start in (0, 1))
    return len(ids) > 1 and counts_up and any(is_text_name(cell, columns) for cell in row.cells)


def _filled(row: Row) -> int:
    return sum(map(bool, row.cells))


def _recurs(header: Row, rows: list[Row]) -> bool:
    """Whether one of the row's words comes again in its column, and so is a label and not a name."""
    keys = [cell.casefold() for cell in header.cells]
    others = [row for row in rows if [cell.casefold() for cell in row.cells] != keys]
    return any(
        key and column_of(others, index).repeats and any(row.cell(index).casefold() == key for row in others)
        for index, key in enumerate(keys)
    )


def _stands_out(first: Row, body: list[Row]) -> bool:
    """Whether a row of unknown words is unlike the rows below it."""
    table = [column_of(body, index, name) for index, name in enumerate(first.cells)]
    if any(column.name and (column.all(NUMBER) or column.all(DATE_OR_LINK)) for column in table):
        return True
    tags = [column for column in table if column.name and column.values and column.repeats]
    if not tags:
        return False
    looks_like_names = all(word_count(column.name) <= max(2, column.mean_words / 3) for column in table)
    if looks_like_names and any(column.mean_words >= 2 * word_count(column.name) > 0 for column in table):
        return True
    # A survey's header is as long as its answers, but among common labels a lone one is no label.
    return any(min(Counter(column.values).values()) >= 5 and column.distinct > 1 for column in tags)
