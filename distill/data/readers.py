"""From a file, or data in memory, to examples. Light enough for `predict`: no torch, pandas or numpy."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from compress.errors import DecoctError
from compress.paths import expanded
from distill.data.columns import Layout, find_layout
from distill.data.decoding import text_file
from distill.data.delimited import TABLE_SUFFIXES, delimited_grid
from distill.data.examples import Columns, Example, Source
from distill.data.grid import NESTED, Grid, Row, sample
from distill.data.labels import clean_label
from distill.data.records import JSON_SUFFIXES, is_json, json_grid, memory_grid

# These are text, and would be misread line by line.
REFUSED_SUFFIXES = {".conll", ".conllu", ".xml", ".html", ".htm", ".arff"}
DATA_SUFFIXES = (
    TABLE_SUFFIXES | JSON_SUFFIXES | REFUSED_SUFFIXES | {".txt", ".xlsx", ".xls", ".parquet", ".gz"}
)
SHOWN = 10

_FIND_COLUMNS = Columns()


@dataclass(frozen=True)
class Table:
    """All of one source. A column goes by its name, else by its number; plain text has none."""

    name: str
    examples: list[Example]
    format: str
    text_column: str | None
    label_column: str | None
    skipped: list[int]
    digest: str

    def describe(self) -> str:
        lines = [f"{self.name}: {self.format}, {len(self.examples):,} row{'s' * (len(self.examples) != 1)}"]
        if self.text_column is not None:
            label = "none" if self.label_column is None else self.label_column
            lines.append(f"text column: {self.text_column}; label column: {label}")
        lines.append(f"labels: {self._label_counts()}")
        if self.skipped:
            numbers = _first_few([str(line) for line in self.skipped])
            lines.append(f"skipped: {len(self.skipped):,} (no text, or a title or header), at line {numbers}")
        return "\n".join(lines)

    def _label_counts(self) -> str:
        spelling: dict[str, str] = {}
        labels = [example.label for example in self.examples if example.label is not None]
        counts = Counter(spelling.setdefault(label.casefold(), label) for label in labels)
        if not counts:
            return "none"
        listed = _first_few([f"{label} ({count:,})" for label, count in counts.most_common()])
        without = len(self.examples) - len(labels)
        return f"{listed}; {without:,} without a label" if without else listed


def stream_examples(
    source: Source, columns: Columns = _FIND_COLUMNS, *, keep_empty: bool = False
) -> Iterator[Example]:
    """Examples in order, in flat memory. The source is checked before this returns.

    `keep_empty` keeps rows with blank text, so that answers line up with the input.
    """
    grid, layout = _open(source, columns)
    return _examples(grid, layout, keep_empty, on_skip=lambda line: None)


def read_examples(source: Source, columns: Columns = _FIND_COLUMNS) -> Table:
    grid, layout = _open(source, columns)
    skipped: list[int] = []
    examples = list(_examples(grid, layout, keep_empty=False, on_skip=skipped.append))
    text_column = None if grid.plain else layout.name(layout.text)
    if not examples:
        where = "" if grid.plain else f" in column {text_column!r}. Name another with --text-column"
        raise DecoctError(f"{grid.name} has no text{where}.")
    label_column = None if layout.label is None else layout.name(layout.label)
    return Table(grid.name, examples, grid.format, text_column, label_column, skipped, _digest(examples))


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
    grid = _file_grid(source, columns) if isinstance(source, str | os.PathLike) else memory_grid(source)
    if grid.plain:
        return grid, Layout(names=[""], text=0)
    rows = sample(grid)
    if not rows:
        raise DecoctError(f"{grid.name} has no rows. Add one row for each text.")
    layout = find_layout(grid, rows, columns)
    for row in rows:
        _refuse_nested(grid, layout, row)
    return grid, layout


def _file_grid(source: str | os.PathLike[str], columns: Columns) -> Grid:
    path = expanded(source)
    file = text_file(path)
    if path.suffix.lower() in REFUSED_SUFFIXES:
        raise DecoctError(f"{path.name}: {path.suffix} files are not read. Save it as CSV or JSON Lines.")
    with file.open() as stream:
        if not any(chunk.strip() for chunk in iter(lambda: stream.read(4096), "")):
            raise DecoctError(f"{path.name} is empty. Add one row for each text.")
    return json_grid(file) if is_json(file) else delimited_grid(file, columns)


def _examples(
    grid: Grid, layout: Layout, keep_empty: bool, on_skip: Callable[[int], None]
) -> Iterator[Example]:
    header = layout.header
    for row in grid.rows():
        if header and row.line == header.line:
            continue
        # Files that were joined repeat their header; with one column, that word may be a text.
        is_furniture = header and (row.line < header.line or (row.cells == header.cells and header.reach > 1))
        text = row.cell(layout.text)
        if is_furniture or not (text or (keep_empty and row.cells)):
            on_skip(row.line)
            continue
        label = "" if layout.label is None else row.cell(layout.label)
        if NESTED in (text, label):
            _refuse_nested(grid, layout, row)
        yield Example(text, clean_label(label) or None, grid.name, row.line)


def _refuse_nested(grid: Grid, layout: Layout, row: Row) -> None:
    for part, column in (("text", layout.text), ("label", layout.label)):
        if column is not None and row.cell(column) == NESTED:
            raise DecoctError(
                f"{grid.name}, line {row.line}: the {part} is a list or an object, where one value is "
                f"needed. Change it, or name another column with --{part}-column."
            )


def _digest(examples: list[Example]) -> str:
    digest = hashlib.sha256()
    for example in examples:
        label = example.label or ""
        digest.update(f"{len(example.text)},{len(label)}:{example.text}{label}".encode())
    return digest.hexdigest()


def _first_few(items: list[str]) -> str:
    more = f" and {len(items) - SHOWN:,} more" if len(items) > SHOWN else ""
    return ", ".join(items[:SHOWN]) + more
