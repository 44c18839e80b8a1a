"""The readers' entry points: opens a source by its format. Imports no torch, pandas or numpy."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from compress.errors import DecoctError
from compress.paths import expanded
from compress.task import Input, sides
from distill.host.formatting import printable
from distill.readers.conll import CONLL_SUFFIXES, open_conll
from distill.readers.datasets import HUB_PREFIX, hub_grid, memory_grid, parquet_grid
from distill.readers.decoding import PARQUET, WORKBOOK, first_bytes, text_file
from distill.readers.delimited import TABLE_SUFFIXES, delimited_grid
from distill.readers.dialects.flattening import flatten
from distill.readers.examples import Columns, Example, Source
from distill.readers.extraction import NO_TEXT, example_of, examples_of, is_data
from distill.readers.folders import folder_grid, parallel_grid, parallel_names
from distill.readers.gold import Label
from distill.readers.grid import NESTED, Grid, sample
from distill.readers.labelled_lines import fasttext_grid, label_first_grid
from distill.readers.layout import Layout, find_layout
from distill.readers.records import JSON_SUFFIXES, json_grid
from distill.readers.soft_labels.forms import Corrections
from distill.readers.table import Table, digest
from distill.readers.texts import LONE_TEXT_OUTPUTS
from distill.readers.totals import without_totals
from distill.readers.workbook import workbook_grid

# These are text, and would be misread line by line.
REFUSED_SUFFIXES = {".xml", ".html", ".htm", ".arff"}
DATA_SUFFIXES = {".txt", ".xlsx", ".xls", ".parquet", ".gz"}.union(
    TABLE_SUFFIXES, JSON_SUFFIXES, CONLL_SUFFIXES, REFUSED_SUFFIXES
)

_FIND_COLUMNS = Columns()


def stream_examples(
    source: Source, columns: Columns = _FIND_COLUMNS, *, keep_empty: bool = False
) -> Iterator[Example]:
    """Yields a source's examples in order, in bounded memory. It is checked before this returns.

    `keep_empty` keeps rows with blank text, so that answers line up with the input.
    """
    return examples_of(*_open_checked(source, columns), keep_empty)


def read_examples(source: Source, columns: Columns = _FIND_COLUMNS) -> Table:
    """Reads a whole source into memory. Raises if it has no text."""
    grid, layout = _open_source(source, columns)
    left_out: dict[str, list[int]] = defaultdict(list)
    examples = list(examples_of(grid, layout, keep_empty=False, left_out=left_out))
    skipped = left_out.pop(NO_TEXT, [])
    text_column = None if grid.plain else layout.text_name
    pair_column = None if layout.pair is None else layout.name(layout.pair)
    if not examples and pair_column:
        raise DecoctError(
            f"{grid.name} has no row with text in both columns {text_column!r} and {pair_column!r}. "
            "Name others with --text-column and --pair-column."
        )
    if not examples:
        where = "" if grid.plain else f" in column {text_column!r}. Name another with --text-column"
        raise DecoctError(f"{grid.name} has no text{where}.")
    is_tokens = layout.split_into_words and grid.format != "CoNLL" and grid.original_names is None
    gold, answers = layout.gold, layout.answers
    if isinstance(gold, Corrections) and not any(example.has_gold for example in examples):
        gold = None
    if all(example.probabilities is None for example in examples):
        answers = None
    if columns.answers and columns.may_have_classes and not columns.ignore_labels and not answers:
        raise DecoctError(
            f"{grid.name} has no answers. A teacher's file needs a label for each text, or a probability for "
            "each class."
        )
    return Table(
        name=grid.name,
        examples=examples,
        format="tokens" if is_tokens else grid.format,
        text_column=text_column,
        label_column=", ".join(map(layout.name, gold.columns)) if gold else None,
        skipped=skipped,
        digest=digest(examples),
        pair_column=pair_column,
        glue=layout.glue,
        left_out=dict(left_out),
        names=[] if grid.plain else list(layout.names),
        answer_columns=list(map(layout.name, answers.columns)) if answers else [],
        answers_are_multi_label=bool(answers and answers.multi_label),
        answer_scale=answers.scale.name if answers else None,
    )


@dataclass(frozen=True)
class PredictionInput:
    """A source opened for prediction. Iterate over either `texts`, the model's inputs, or `rows`.

    `rows` gives each row below the header as its original cells and its input, which is None if it is blank.
    """

    name: str
    format: str
    names: list[str]
    pairs: bool
    rows: Iterator[tuple[list[Any], Any]]
    texts: Iterator[Any]
    # Which columns are read, in one line; empty for texts in memory.
    description: str = ""

    @classmethod
    def of(cls, texts: list[Input]) -> "PredictionInput":
        names = ["text", "pair"][: max(map(len, map(sides, texts)), default=1)]
        rows = (([*sides(text), None][: len(names)], text or None) for text in texts)
        return cls("the texts", "texts", names, len(names) > 1, rows, iter(texts))


def open_for_prediction(source: Source, columns: Columns) -> PredictionInput:
    grid, layout = _open_checked(source, columns)
    header = layout.header
    usual = {layout.text: "text", layout.pair: "pair"}
    names = [name or ("" if header else usual.get(n, str(n + 1))) for n, name in enumerate(layout.names)]
    if grid.original_names is not None:
        names = [name or str(n + 1) for n, name in enumerate(grid.original_names)]
    as_words = layout.split_into_words and columns.output == "tags"

    def model_input(example: Example) -> Any:
        return example.text.split(" ") if as_words else example.input

    def rows() -> Iterator[tuple[list[Any], Any]]:
        for row in grid.rows():
            if row.cells and not (header and row.line <= header.line):
                example = example_of(grid, layout, row, keep_empty=False) if is_data(row, header) else None
                values = [*(row.original or row.values or row.cells), *[None] * len(names)][: len(names)]
                yield values, example and model_input(example)

    texts = map(model_input, examples_of(grid, layout, keep_empty=True))
    pairs = layout.pair is not None or layout.pairs_at_tab
    return PredictionInput(grid.name, grid.format, names, pairs, rows(), texts, _description(grid, layout))


def _description(grid: Grid, layout: Layout) -> str:
    if grid.plain:
        return "" if grid.format == "texts" else f"{grid.name}: {grid.format}"
    pair = "" if layout.pair is None else f"; pair column: {layout.name(layout.pair)}"
    return printable(f"{grid.name}: {grid.format}; text column: {layout.text_name}{pair}")


def as_sources(data: Any) -> list[Source]:
    """Returns `data` as a list of sources, telling several sources from one that is itself a list."""
    if data is None:
        return []
    if not isinstance(data, list | tuple) or not data:
        return [data]
    are_paths = (isinstance(item, str) and _names_a_file(item) for item in data)
    return list(data) if any(map(_is_whole_source, data)) or all(are_paths) else [data]


def _is_whole_source(item: Any) -> bool:
    return isinstance(item, os.PathLike) or hasattr(item, "itertuples") or hasattr(item, "column_names")


def _names_a_file(text: str) -> bool:
    # A mistyped path must be reported as missing, and not trained on as a text.
    path = Path(text)
    if path.suffix.lower() in DATA_SUFFIXES and (not re.search(r"\s", text) or re.match(r"\S*[/\\]", text)):
        return True
    # A folder's name is often a word, which may as well be a text.
    is_folder = bool(re.search(r"[/\\]", text)) and text.strip("./\\") and os.path.isdir(text)  # noqa: PTH112
    is_hub_id = re.fullmatch(rf"{HUB_PREFIX}\S+", text)
    return bool(is_folder or is_hub_id or all(map(_is_file, parallel_names(text) or [text])))


def _open_checked(source: Source, columns: Columns) -> tuple[Grid, Layout]:
    """Opens a source, and first tries every row if the sample cannot vouch for them."""
    grid, layout = _open_source(source, columns)
    is_simple = isinstance(layout.gold, Label | None) and not (layout.split_into_words or layout.pairs_at_tab)
    # Texts in memory may come from a generator, which cannot be read twice.
    if (not is_simple or layout.answers or grid.needs_full_check) and grid.format != "texts":
        for _ in examples_of(grid, layout, keep_empty=False):
            pass
    return grid, layout


def _is_file(name: str) -> bool:
    return os.path.isfile(expanded(name))  # noqa: PTH113 (pathlib's raises on a long text)


def _open_source(source: Source, columns: Columns) -> tuple[Grid, Layout]:
    grid, layout = _open_by_format(source, columns)
    if layout.split_into_words and _needs_pairs(columns):
        raise DecoctError(
            f"{grid.name} holds one list of words a row, where the model reads two texts. "
            "Give a table, and name the second text with --pair-column."
        )
    return grid, layout


def _needs_pairs(columns: Columns) -> bool:
    return bool(columns.pairs) and columns.output not in LONE_TEXT_OUTPUTS


def _open_by_format(source: Source, columns: Columns) -> tuple[Grid, Layout]:
    if not isinstance(source, str | os.PathLike):
        return _with_layout(memory_grid(source, columns), columns)
    if grid := _non_text_grid(source, columns):
        return _with_layout(grid, columns)
    path = expanded(source)
    file = text_file(path, columns.encoding)
    if file.suffix in REFUSED_SUFFIXES:
        raise DecoctError(f"{path.name}: {file.suffix} files are not read. Save it as CSV or JSON Lines.")
    with file.open() as stream:
        if not any(chunk.strip() for chunk in iter(lambda: stream.read(4096), "")):
            raise DecoctError(f"{path.name} is empty. Add one row for each text.")
    if grid := json_grid(file, columns) or fasttext_grid(file, columns):
        return _with_layout(grid, columns)
    if conll := open_conll(file, columns):
        return conll
    grid = delimited_grid(file, columns)
    if grid.plain:
        grid = label_first_grid(file, columns) or grid
    return _with_layout(grid, columns)


def _non_text_grid(source: str | os.PathLike[str], columns: Columns) -> Grid | None:
    """Opens a Hub data set, parallel files, a folder, a workbook or Parquet. Returns None for a text file."""
    name = os.fspath(source)
    if name.startswith(HUB_PREFIX):
        return hub_grid(name, columns)
    names = parallel_names(name)
    if names and _is_file(names[0]):
        return parallel_grid(names, columns.encoding)
    path = expanded(source)
    if os.path.isdir(path):  # noqa: PTH112
        return folder_grid(path, columns.encoding)
    head = first_bytes(path)
    if head.startswith(WORKBOOK):
        return workbook_grid(path, columns.sheet)
    return parquet_grid(path) if head.startswith(PARQUET) else None


def _with_layout(grid: Grid, columns: Columns) -> tuple[Grid, Layout]:
    """Leaves out totals, rewrites a tool's export as a plain table, and finds the columns' roles."""
    if grid.plain:
        return grid, Layout(names=[""], text=0, pairs_at_tab=_needs_pairs(columns))
    rows = sample(grid)
    if not rows:
        raise DecoctError(f"{grid.name} has no rows. Add one row for each text.")
    if grid.format == "SQuAD":
        columns = replace(columns, task="question-answering")
    if grid.names is None or grid.format == "DataFrame":
        grid, rows = without_totals(grid, rows)
    if plain_table := flatten(grid, rows, columns):
        grid, columns = plain_table
        if not (rows := sample(grid)):
            reasons = Counter(row.left_out or NO_TEXT for row in grid.rows())
            counts = ", ".join(f"{reason} ({count:,})" for reason, count in reasons.most_common())
            fix = "Give a file with labelled rows."
            raise DecoctError(f"{grid.name}: every row is left out: {counts}. {fix}")
    layout = find_layout(grid, rows, columns)
    for row in rows:
        if NESTED in row.cells:
            example_of(grid, layout, row, keep_empty=False)
    return grid, layout
