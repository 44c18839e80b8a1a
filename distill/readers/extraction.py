"""Makes an `Example` of each row of a grid, once its layout is known."""

import re
from collections.abc import Iterator
from functools import partial

from compress.errors import DecoctError
from compress.task import is_blank
from distill.readers.decoding import MAX_CHARACTERS
from distill.readers.examples import Example
from distill.readers.grid import NESTED, Formula, Grid, Row, as_cell
from distill.readers.layout import Layout
from distill.readers.totals import TOTALS
from distill.readers.words import joined_words

NO_TEXT = "no text"
# decoct writes this apostrophe before a text that a spreadsheet would run as a formula.
_FORMULA_GUARD = re.compile(r"^'\s*(?=[-=+@])")


def examples_of(
    grid: Grid, layout: Layout, keep_empty: bool, left_out: dict[str, list[int]] | None = None
) -> Iterator[Example]:
    """Yields a grid's examples. `left_out` collects the lines of the rows that give none, by reason."""
    header = layout.header
    for row in grid.rows():
        if header and row.line == header.line:
            continue
        if keep_empty and row.left_out == TOTALS:
            # It gets no answer, and those below it stay beside their rows.
            row = Row(row.line, [""])
        example = example_of(grid, layout, row, keep_empty) if is_data(row, header) else None
        if example:
            yield example
        elif left_out is not None:
            left_out[row.left_out or NO_TEXT].append(row.line)


def is_data(row: Row, header: Row | None) -> bool:
    """Whether a row is not left out, a title above the header, or the header again in joined files."""
    if row.left_out or (header and row.line < header.line):
        return False
    # With one column, the header's word may be a text too.
    if header is None or len(row.cells) != len(header.cells) or header.width <= 1:
        return True
    return any(a.casefold() != b.casefold() for a, b in zip(row.cells, header.cells, strict=True))


def example_of(grid: Grid, layout: Layout, row: Row, keep_empty: bool) -> Example | None:
    """Returns a row's example, or None if it lacks a text."""
    if grid.needs_full_check:
        _refuse_formulas(grid, layout, row)
    cell = partial(_checked_cell, grid, row)
    text = joined_words(grid.name, row, layout.text) if layout.split_into_words else cell(layout.text)
    for column in layout.more_text:
        text = f"{text} {cell(column)}".strip()
    pair = None if layout.pair is None else cell(layout.pair, "second text", "--pair-column")
    if layout.pairs_at_tab:
        text, pair = _split_at_tab(grid, row)
    if layout.answers and grid.format.startswith(("CSV", "TSV")):
        # An answer is looked up by its text, which must be the one that was asked about.
        text, pair = _FORMULA_GUARD.sub("", text), pair and _FORMULA_GUARD.sub("", pair)
    is_empty = is_blank(text) or (pair is not None and is_blank(pair))
    if is_empty and not (keep_empty and row.cells):
        return None
    group = "" if layout.group is None else cell(layout.group, "slice", "--by")
    example = Example(text, source=grid.name, line=row.line, pair=pair, group=group or None)
    if layout.answers:
        example = layout.answers.add(example, row)
    return layout.gold.add(example, row) if layout.gold else example


def _refuse_formulas(grid: Grid, layout: Layout, row: Row) -> None:
    labels = [column for reader in (layout.gold, layout.answers) if reader for column in reader.columns]
    for column in (layout.text, *layout.more_text, layout.pair, layout.group, *labels):
        formula = None if column is None else row.value(column)
        if isinstance(formula, Formula):
            raise DecoctError(
                f"{grid.name} ({grid.format}), line {row.line}: the formula {formula[:60]!r} has no saved "
                "result. Open the workbook in a spreadsheet program, and save it again."
            )


def _checked_cell(grid: Grid, row: Row, column: int, part: str = "text", flag: str = "--text-column") -> str:
    cell = row.cell(column)
    if cell == NESTED:
        fault = "is a list or an object, where one value is needed. "
        fault += f"Change it, or name another column with {flag}"
    elif "\ufffd" in cell and isinstance(row.value(column), bytes):
        fault = "is bytes that are not UTF-8. Decode them first"
    elif len(cell) > MAX_CHARACTERS:
        fault = f"has over {MAX_CHARACTERS:,} characters. Split it"
    else:
        return cell
    raise DecoctError(f"{grid.name}, line {row.line}: the {part} {fault}.")


def _split_at_tab(grid: Grid, row: Row) -> tuple[str, str]:
    # The cell has lost any tab at its ends.
    line = row.value(0) if isinstance(row.value(0), str) else row.cell(0)
    text, tab, pair = line.partition("\t")
    if text.strip() and not tab:
        raise DecoctError(
            f"{grid.name}, line {row.line}: one text, where the model reads two. Put a tab between them, "
            "or give a table and name the second text with --pair-column."
        )
    return as_cell(text), as_cell(pair)
