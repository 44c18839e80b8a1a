"""Resolves what each column of a table is for, from the flags, the model's task and a sample of rows."""

from collections import Counter
from dataclasses import dataclass, replace
from itertools import combinations

from compress.errors import DecoctError
from distill.readers.answers import find_answers
from distill.readers.column_names import known_names
from distill.readers.columns import Column, by_name, column_of, list_columns, name_key, name_set, named_column
from distill.readers.examples import Columns
from distill.readers.glue import glue_label, glue_name
from distill.readers.gold import Gold
from distill.readers.grid import Grid, Row
from distill.readers.header import find_header, heads_pairs, is_a_pair
from distill.readers.shared_flags import adapt_flags
from distill.readers.soft_labels.candidates import Candidates
from distill.readers.soft_labels.forms import TeacherAnswers
from distill.readers.soft_labels.numbers import holds_class_numbers
from distill.readers.soft_labels.serve_log import is_serve_log, log_flags
from distill.readers.supervision import find_supervision
from distill.readers.targets import Targets, find_source, find_targets, is_for_generation
from distill.readers.texts import find_texts
from distill.readers.words import TAG_NAMES, Tags, words_column

# All that decoct writes of an answer, in a line of `predict` or in a table of stored answers.
_ANSWER_KEYS = name_set(
    "label score labels scores top familiarity trusted source probabilities answer problem teacher time"
)


@dataclass(frozen=True)
class Layout:
    """Which columns hold the text, the second text, the gold and the slice. They count from 0."""

    names: list[str]
    text: int
    pair: int | None = None
    gold: Gold | None = None
    group: int | None = None
    header: Row | None = None
    glue: str | None = None
    split_into_words: bool = False
    # Plain text for a model that reads two texts.
    pairs_at_tab: bool = False
    # Columns that are joined to the text.
    more_text: tuple[int, ...] = ()
    answers: TeacherAnswers | None = None

    def name(self, column: int) -> str:
        return self.names[column] or str(column + 1)

    @property
    def text_name(self) -> str:
        return " + ".join(map(self.name, (self.text, *self.more_text)))

    @property
    def indices(self) -> dict[str, tuple[int, ...]]:
        """The indices of the columns of the text, the second text and the label."""
        pair = () if self.pair is None else (self.pair,)
        labels = self.gold or self.answers
        return {"text": (self.text,), "pair": pair, "label": labels.columns if labels else ()}


def find_layout(grid: Grid, rows: list[Row], columns: Columns) -> Layout:
    """Finds the header and the columns' roles. `rows` is the grid's `sample`."""
    if grid.names is not None:
        return _layout(grid.name, list(grid.names), rows, columns)
    header = find_header(rows, columns)
    if header is None:
        layout = _layout(grid.name, [""] * _usual_width(rows), rows, columns)
        second = layout.gold.columns[0] if isinstance(layout.gold, Targets) else layout.pair
        if second is None or not heads_pairs(rows, (layout.text, second)):
            return layout
        header = rows[0]
    body = [row for row in rows if row.line > header.line and row.cells != header.cells]
    if not body:
        raise DecoctError(f"{grid.name} has a header and no rows. Add one row for each text.")
    layout = _layout(grid.name, header.cells, body, columns)
    is_named = known_names(header.cells, columns)
    if layout.pair is not None and not is_named and is_a_pair(header, (layout.text, layout.pair)):
        return _layout(grid.name, [""] * _usual_width(rows), rows, columns)
    return replace(layout, header=header)


def _usual_width(rows: list[Row]) -> int:
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return min(widths, key=lambda width: (-widths[width], width), default=1)


def _layout(source: str, names: list[str], rows: list[Row], columns: Columns) -> Layout:
    if wide := next((row for row in rows if row.width > len(names)), None):
        raise DecoctError(
            f"{source}, line {wide.line}: {wide.width} cells, where the table has {len(names)} columns. "
            'Put "double quotes" around a text that holds the delimiter. If each line is one text, '
            "rename the file to end in .txt."
        )
    table = [column_of(rows, index, name) for index, name in enumerate(names)]
    if not columns.text:
        _refuse_answers_without_texts(source, table)
    if is_serve_log(table):
        return _assign_roles(source, table, rows, log_flags(table, columns))
    own = adapt_flags(source, table, columns, lambda asked: _assign_roles(source, table, rows, asked).indices)
    return _assign_roles(source, table, rows, own)


def _refuse_answers_without_texts(source: str, table: list[Column]) -> None:
    """Raises if every column is a part of an answer, so that none is taken for the text."""
    names = {column.name for column in table}
    are_answers = names >= {"label", "score"} or names >= {"probabilities", "teacher"}
    has_prose = any(column.name in ("source", "answer") and column.is_prose for column in table)
    if are_answers and names <= _ANSWER_KEYS and not has_prose:
        raise DecoctError(
            f"{source} has predictions without their texts. Add a `text` to each, or have decoct predict "
            "write a table, with --out answers.csv."
        )


def _assign_roles(source: str, table: list[Column], rows: list[Row], columns: Columns) -> Layout:
    """Gives each column its role. What the user named comes first, and the rest is detected."""
    table = list(table)
    names = [column.name for column in table]
    if group := named_column(source, table, columns.group, "--by"):
        table[group.index] = replace(group, is_group=True)
    columns, more = _split_text_flag(source, table, columns)
    text, pair, label = _flagged_columns(source, table, columns, more)
    more_text = tuple(column.index for column in more)
    layout = Layout(names, text=0, group=group.index if group else None, more_text=more_text)
    table = [column for column in table if column not in more]
    others = [column for column in table if column is not label]

    if is_for_generation(table, columns):
        text = text or find_source(source, table, label)
        rest = [column for column in table if column is not text]
        targets = None if columns.ignore_labels else find_targets(source, rest, label or pair)
        return replace(layout, text=text.index, gold=targets)
    if columns.output == "text":
        # A language model, whose text is its own gold.
        columns = replace(columns, ignore_labels=True, pairs=False)

    if words := words_column(others, text, columns):
        tags = [label] if label else by_name(table, TAG_NAMES)
        gold = Tags((tags[0].index,)) if tags and not columns.ignore_labels else None
        return replace(layout, text=words.index, gold=gold, split_into_words=True)

    if columns.may_have_classes:
        # Written out in a cell, probabilities look like prose.
        others = [c for c in others if c in (text, pair) or not holds_class_numbers(c, rows)] or others
    text, pair = find_texts(source, others, text, pair, columns)
    layout = replace(layout, text=text.index, pair=pair.index if pair else None)
    glue = glue_name(table)
    if glue and (pair or glue == "cola") and label in (None, glue_label(glue, table)):
        layout = replace(layout, glue=glue)
        label = glue_label(glue, table)
    if columns.ignore_labels or (layout.glue and not label):
        return layout
    rest = [column for column in table if column not in (text, pair)]
    if pair and (answers := find_answers(rest, pair, label, columns)):
        return replace(layout, gold=answers)
    found = find_supervision(Candidates(source, rest, rows, columns, is_pair=bool(pair)), label)
    return replace(layout, gold=found.gold, answers=found.answers)


def _split_text_flag(source: str, table: list[Column], columns: Columns) -> tuple[Columns, list[Column]]:
    """Splits a --text-column of several names: returns the flags with only the first, and the others."""
    if len(columns.texts) < 2 or any(column.key == name_key(str(columns.text)) for column in table):
        return columns, []
    first, *others = columns.texts
    more = (named_column(source, table, name, "--text-column") for name in others)
    return replace(columns, text=first), list(filter(None, more))


def _flagged_columns(
    source: str, table: list[Column], columns: Columns, more: list[Column]
) -> list[Column | None]:
    """Returns the columns that the flags name for the text, the second text and the label."""
    label = None if columns.ignore_labels else columns.label
    flags = {"--text-column": columns.text, "--pair-column": columns.pair, "--label-column": label}
    asked = {flag: named_column(source, table, name, flag) for flag, name in flags.items()}
    every = [("--text-column", column) for column in more] + list(asked.items())
    for (flag, column), (other_flag, other) in combinations(every, 2):
        if column and column is other:
            raise DecoctError(f"{flag} and {other_flag} both name {list_columns([column])}. Change one.")
    return list(asked.values())
