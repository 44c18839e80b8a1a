"""From a file, or data in memory, to examples. Light enough for `predict`: no torch, pandas or numpy."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from compress.errors import DecoctError
from compress.paths import expanded
from distill.data.conll import CONLL_SUFFIXES, open_conll
from distill.data.decoding import text_file
from distill.data.delimited import TABLE_SUFFIXES, delimited_grid
from distill.data.examples import Columns, Example, Source
from distill.data.grid import NESTED, Grid, Row, sample
from distill.data.layout import Layout, find_layout
from distill.data.records import JSON_SUFFIXES, is_json, json_grid, memory_grid
from distill.data.table import Table, digest
from distill.data.texts import LONE_TEXT_TASKS
from distill.data.words import joined_words

__all__ = ["Table", "as_sources", "is_split_into_words", "read_examples", "stream_examples"]

# These are text, and would be misread line by line.
REFUSED_SUFFIXES = {".xml", ".html", ".htm", ".arff"}
DATA_SUFFIXES = {".txt", ".xlsx", ".xls", ".parquet", ".gz"}.union(
    TABLE_SUFFIXES, JSON_SUFFIXES, CONLL_SUFFIXES, REFUSED_SUFFIXES
)

_FIND_COLUMNS = Columns()


def stream_examples(
    source: Source, columns: Columns = _FIND_COLUMNS, *, keep_empty: bool = False
) -> Iterator[Example]:
    """Examples in order, in flat memory. The source is checked before this returns.

    `keep_empty` keeps rows with blank text, so that answers line up with the input.
    """
    grid, layout = _open(source, columns)
    # Texts in memory may come from a generator, which cannot be read twice.
    if layout.has_fallible_rows and grid.format != "texts":
        deque(_examples(grid, layout, keep_empty, on_skip=lambda line: None), maxlen=0)
    return _examples(grid, layout, keep_empty, on_skip=lambda line: None)


def read_examples(source: Source, columns: Columns = _FIND_COLUMNS) -> Table:
    grid, layout = _open(source, columns)
    skipped: list[int] = []
    examples = list(_examples(grid, layout, keep_empty=False, on_skip=skipped.append))
    text_column = None if grid.plain else layout.name(layout.text)
    pair_column = None if layout.pair is None else layout.name(layout.pair)
    if not examples and pair_column:
        raise DecoctError(
            f"{grid.name} has no row with text in both columns {text_column!r} and {pair_column!r}. "
            "Name others with --text-column and --pair-column."
        )
    if not examples:
        where = "" if grid.plain else f" in column {text_column!r}. Name another with --text-column"
        raise DecoctError(f"{grid.name} has no text{where}.")
    form = "tokens" if layout.split_into_words and grid.format != "CoNLL" else grid.format
    label_column = ", ".join(map(layout.name, layout.gold.columns)) if layout.gold else None
    return Table(
        grid.name,
        examples,
        form,
        text_column,
        label_column,
        skipped,
        digest(examples),
        pair_column,
        layout.glue,
    )


def is_split_into_words(source: Source, columns: Columns = _FIND_COLUMNS) -> bool:
    """Whether the source gives each text as its words. False for a generator, which a look would use up."""
    return not isinstance(source, Iterator) and _open(source, columns)[1].split_into_words


def as_sources(data: Any) -> list[Source]:
    """Tells a list of several sources from one source that is itself a list."""
    if data is None:
        return []
    if not isinstance(data, list | tuple) or not data:
        return [data]
    if any(map(_is_whole_source, data)) or all(
        isinstance(item, str) and _names_a_file(item) for item in data
    ):
        return list(data)
    return [data]


def _is_whole_source(item: Any) -> bool:
    return isinstance(item, os.PathLike) or hasattr(item, "itertuples") or hasattr(item, "column_names")


def _names_a_file(text: str) -> bool:
    # A mistyped path must be reported as missing, and not trained on as a text.
    path = Path(text)
    if path.suffix.lower() in DATA_SUFFIXES and (not re.search(r"\s", text) or re.match(r"\S*[/\\]", text)):
        return True
    try:
        return path.is_file()
    except OSError:
        return False


def _open(source: Source, columns: Columns) -> tuple[Grid, Layout]:
    grid, layout = _open_by_format(source, columns)
    if layout.split_into_words and _needs_pairs(columns):
        raise DecoctError(
            f"{grid.name} holds one list of words a row, where the model reads two texts. "
            "Give a table, and name the second text with --pair-column."
        )
    return grid, layout


def _needs_pairs(columns: Columns) -> bool:
    return bool(columns.pairs) and columns.task not in LONE_TEXT_TASKS


def _open_by_format(source: Source, columns: Columns) -> tuple[Grid, Layout]:
    if not isinstance(source, str | os.PathLike):
        return _laid_out(memory_grid(source, columns), columns)
    path = expanded(source)
    file = text_file(path)
    if path.suffix.lower() in REFUSED_SUFFIXES:
        raise DecoctError(f"{path.name}: {path.suffix} files are not read. Save it as CSV or JSON Lines.")
    with file.open() as stream:
        if not any(chunk.strip() for chunk in iter(lambda: stream.read(4096), "")):
            raise DecoctError(f"{path.name} is empty. Add one row for each text.")
    if is_json(file):
        return _laid_out(json_grid(file, columns), columns)
    return open_conll(file, columns) or _laid_out(delimited_grid(file, columns), columns)


def _laid_out(grid: Grid, columns: Columns) -> tuple[Grid, Layout]:
    if grid.plain:
        return grid, Layout(names=[""], text=0, pairs_at_tab=_needs_pairs(columns))
    rows = sample(grid)
    if not rows:
        raise DecoctError(f"{grid.name} has no rows. Add one row for each text.")
    if grid.format == "SQuAD":
        columns = replace(columns, task="question-answering")
    layout = find_layout(grid, rows, columns)
    for row in rows:
        if NESTED in row.cells:
            _example(grid, layout, row, keep_empty=False)
    return grid, layout


def _examples(
    grid: Grid, layout: Layout, keep_empty: bool, on_skip: Callable[[int], None]
) -> Iterator[Example]:
    header = layout.header
    for row in grid.rows():
        if header and row.line == header.line:
            continue
        # Files that were joined repeat their header; with one column, that word may be a text.
        is_furniture = header and (row.line < header.line or (row.cells == header.cells and header.reach > 1))
        if is_furniture or not (example := _example(grid, layout, row, keep_empty)):
            on_skip(row.line)
        else:
            yield example


def _example(grid: Grid, layout: Layout, row: Row, keep_empty: bool) -> Example | None:
    """None for a row that lacks a text."""
    if layout.split_into_words:
        text = joined_words(grid.name, row, layout.text)
    else:
        text = _one_value(grid, row, layout.text, "text", "--text-column")
    pair = None if layout.pair is None else _one_value(grid, row, layout.pair, "second text", "--pair-column")
    if layout.pairs_at_tab:
        text, pair = _split_at_tab(grid, row)
    is_empty = not text or pair == ""
    if is_empty and not (keep_empty and row.cells):
        return None
    group = "" if layout.group is None else _one_value(grid, row, layout.group, "slice", "--by")
    example = Example(text, source=grid.name, line=row.line, pair=pair, group=group or None)
    return layout.gold.add(example, row) if layout.gold else example


def _one_value(grid: Grid, row: Row, column: int, part: str, flag: str) -> str:
    if (cell := row.cell(column)) == NESTED:
        raise DecoctError(
            f"{grid.name}, line {row.line}: the {part} is a list or an object, where one value is "
            f"needed. Change it, or name another column with {flag}."
        )
    return cell


def _split_at_tab(grid: Grid, row: Row) -> tuple[str, str]:
    text, tab, pair = row.cell(0).partition("\t")
    if text and not tab:
        raise DecoctError(
            f"{grid.name}, line {row.line}: one text, where the model reads two. Put a tab between them, "
            "or give a table and name the second text with --pair-column."
        )
    return text.strip(), pair.strip()
