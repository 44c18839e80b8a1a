"""Finds a table's header, text column and label column: by name where it can, else by content."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from compress.errors import DecoctError, suggestion
from distill.data.examples import Columns
from distill.data.grid import NESTED, Grid, Row

# A header is looked for this far down.
TITLE_ROWS = 20
# Below this many rows, a label need not repeat.
FEW_ROWS = 30


def _names(words: str) -> frozenset[str]:
    return frozenset(words.split())


# A name of the first rank settles the choice even where one of the second is present.
TEXT_NAMES = (
    _names("text texts"),
    _names(
        "sentence sentences review reviews content comment comments message tweet body document utterance "
        "query question input prompt feedback description phrase reviewtext commenttext tweettext fulltext "
        "sentence1 sentence2 question1 question2 text1 text2 texta textb premise hypothesis "
        "texte texto testo tekst 文本 评论 内容 句子"
    ),
)
LABEL_NAMES = (
    _names("label labels goldlabel"),
    _names(
        "class category sentiment intent target y polarity emotion topic tag labeltext labelname 标签 类别"
    ),
    _names("labelid classid categoryid intentid classindex"),
)
# Facts about a row, which are neither its text nor its label unless the user says so.
OTHER_NAMES = _names(
    "id idx index no nr row key uid uuid guid date time timestamp created updated url link source split "
    "user username author name email lang language locale country weight length count note notes"
)
_KNOWN_NAMES = frozenset().union(*TEXT_NAMES, *LABEL_NAMES, ("id", "idx", "index"))

# Scripts written without spaces: Thai, Lao, Myanmar, Khmer, kana and Han.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_UNSPACED = re.compile(f"[{UNSPACED}]")
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+(e[-+]?\d+)?%?", re.IGNORECASE)
_FRACTION = re.compile(r"[-+]?\d*[.,]\d*[1-9].*")
_DATE_OR_LINK = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}([ T][\d:.+Z APM-]+)?|https?://\S+|\S+@\S+\.\w+")
_CODE = re.compile(r"[a-zA-Z_#.:/-]*\d[a-zA-Z\d_.:/-]*")


@dataclass(frozen=True)
class Layout:
    """Columns count from 0 here. `header` is None where no row is one."""

    names: list[str]
    text: int
    label: int | None = None
    header: Row | None = None

    def name(self, column: int) -> str:
        return self.names[column] or str(column + 1)


@dataclass(frozen=True)
class _Column:
    index: int
    name: str
    # Those of the sample that are not blank.
    values: list[str]

    @cached_property
    def words(self) -> float:
        return sum(map(_words, self.values)) / max(1, len(self.values))

    @cached_property
    def distinct(self) -> int:
        return len({value.casefold() for value in self.values})

    @property
    def repeats(self) -> bool:
        return self.distinct <= 0.8 * len(self.values)

    def all(self, pattern: re.Pattern[str]) -> bool:
        return bool(self.values) and all(pattern.fullmatch(value) for value in self.values)

    @cached_property
    def is_content(self) -> bool:
        """False for ids, dates, links and the like."""
        last_word = re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])", self.name)[-1].casefold()
        if last_word in OTHER_NAMES or name_key(self.name).startswith("unnamed"):
            return False
        is_id = self.all(_CODE) and not self.repeats and self.distinct > 2
        return bool(self.values) and not (is_id or NESTED in self.values or self.all(_DATE_OR_LINK))


def name_key(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold()) or name.strip()


def is_text_name(cell: str, columns: Columns) -> bool:
    key = name_key(cell)
    return any(key in rank for rank in TEXT_NAMES) or key in _asked(columns.text)


def known_names(cells: Sequence[str], columns: Columns) -> int:
    """How many of the cells are names that a header would have."""
    keys = {name_key(cell) for cell in cells if not cell.rstrip().endswith((".", "!"))}
    return len(keys & _KNOWN_NAMES | keys & _asked(columns.text, columns.label))


def find_layout(grid: Grid, rows: list[Row], columns: Columns) -> Layout:
    """`rows` is a sample that starts with the first rows of the grid, and holds no blank one."""
    header = None
    if grid.names is not None:
        names = list(grid.names)
    elif header := _header(rows, columns):
        names = header.cells
        rows = [row for row in rows if row.line > header.line and row.cells != header.cells]
        if not rows:
            raise DecoctError(f"{grid.name} has a header and no rows. Add one row for each text.")
    else:
        names = [""] * _usual_width(rows)
    if wide := next((row for row in rows if row.reach > len(names)), None):
        raise DecoctError(
            f"{grid.name}, line {wide.line}: {wide.reach} cells, where the table has {len(names)} columns. "
            'Put "double quotes" around a text that holds the delimiter. If each line is one text, '
            "rename the file to end in .txt."
        )
    table = [_column(rows, index, name) for index, name in enumerate(names)]
    text = _named(grid.name, table, columns.text, "--text-column")
    label = None if columns.ignore_labels else _named(grid.name, table, columns.label, "--label-column")
    if text is not None and text is label:
        raise DecoctError(f"--text-column and --label-column both name {_listed([text])}. Change one.")
    text = text or _text_column(grid.name, [column for column in table if column is not label])
    if label is None and not columns.ignore_labels:
        label = _label_column(grid.name, [column for column in table if column is not text])
    return Layout(names, text.index, label.index if label else None, header)


def _asked(*names: str | None) -> set[str]:
    return {name_key(str(name)) for name in names if name and not str(name).strip().isdecimal()}


def _words(text: str) -> float:
    return max(len(text.split()), len(_UNSPACED.findall(text)) / 2)


def _column(rows: list[Row], index: int, name: str = "") -> _Column:
    return _Column(index, name, [cell for row in rows if (cell := row.cell(index))])


def _usual_width(rows: list[Row]) -> int:
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return min(widths, key=lambda width: (-widths[width], width), default=1)


def _header(rows: list[Row], columns: Columns) -> Row | None:
    top = rows[:TITLE_ROWS]
    if all(row.reach == 1 for row in rows):
        # Further down, a lone known word is only a header below a title and a blank line.
        starts = [row for at, row in enumerate(top[:4]) if at == 0 or row.line > top[at - 1].line + 1]
        named = [row for row in starts if is_text_name(row.cells[0], columns)]
        if named:
            return named[-1]
        return top[0] if name_key(top[0].cells[0]) in LABEL_NAMES[0] else None
    full = [row for row in top if sum(map(bool, row.cells)) > 1 or len(row.cells) > 1 == row.cells.count("")]
    best = max(top, key=lambda row: (known_names(row.cells, columns), row in full, row.reach))
    if known_names(best.cells, columns) > 1 and not _recurs(best, rows):
        return best
    # With one known name or none, only the first row of the table proper can be the header.
    filled = Counter(sum(map(bool, row.cells)) for row in rows).most_common(1)[0][0]
    first = next((row for row in top if row.reach >= filled and len(row.cells) > 1), None)
    if first is None:
        return None
    if [cell for cell in first.cells if cell] == [str(n) for n in range(sum(map(bool, first.cells)))]:
        return first  # pandas numbers the columns that were given no name
    if _recurs(first, rows) or any(_NUMBER.fullmatch(cell) for cell in first.cells):
        return None
    body = [row for row in rows if row.line > first.line and row.cells != first.cells]
    is_named = known_names(first.cells, columns) and (len(body) > 2 or max(map(_words, first.cells)) <= 3)
    return first if is_named or _stands_out(first, body) else None


def _recurs(header: Row, rows: list[Row]) -> bool:
    """A word that turns up again in its column is a label, whatever else it could name."""
    keys = [cell.casefold() for cell in header.cells]
    others = [row for row in rows if [cell.casefold() for cell in row.cells] != keys]
    return any(
        key and _column(others, index).repeats and any(row.cell(index).casefold() == key for row in others)
        for index, key in enumerate(keys)
    )


def _stands_out(first: Row, body: list[Row]) -> bool:
    """Whether a row of unknown words is unlike the rows below it."""
    table = [_column(body, index, name) for index, name in enumerate(first.cells)]
    if any(column.name and (column.all(_NUMBER) or column.all(_DATE_OR_LINK)) for column in table):
        return True
    tags = [column for column in table if column.name and column.values and column.repeats]
    if not tags:
        return False
    looks_like_names = all(_words(column.name) <= max(2, column.words / 3) for column in table)
    if looks_like_names and any(column.words >= 2 * _words(column.name) > 0 for column in table):
        return True
    # A survey's header is as long as its answers, but among common labels a lone one is no label.
    return any(min(Counter(column.values).values()) >= 5 and column.distinct > 1 for column in tags)


def _listed(table: Sequence[_Column]) -> str:
    shown = [
        repr(column.name) if column.name else f"{column.index + 1} ({''.join(column.values[:1])[:30]!r})"
        for column in table[:20]
    ]
    return f"column{'s' * (len(table) > 1)} {', '.join(shown)}"


def _named(source: str, table: list[_Column], asked: str | None, flag: str) -> _Column | None:
    if asked is None:
        return None
    asked = str(asked).strip()
    found = [column for column in table if column.name and name_key(column.name) == name_key(asked)]
    found = [column for column in found if column.name == asked] or found
    if len(found) > 1:
        numbers = " or ".join(str(column.index + 1) for column in found)
        raise DecoctError(f"{source} has several columns named {asked!r}. Give {flag} a number: {numbers}.")
    if found:
        return found[0]
    if asked.isdecimal() and 1 <= int(asked) <= len(table):
        return table[int(asked) - 1]
    names = [column.name for column in table if column.name]
    hint = suggestion(asked, names) if names else "It has no header."
    raise DecoctError(
        f"{source} has no column {asked!r}. {hint} "
        f"{flag} takes a name from the header, or a number from 1 to {len(table)}."
    )


def _by_name(table: list[_Column], ranks: Sequence[frozenset[str]]) -> list[_Column]:
    matches = ([column for column in table if name_key(column.name) in rank] for rank in ranks)
    return next(filter(None, matches), [])


def _text_column(source: str, table: list[_Column]) -> _Column:
    if len(table) == 1 and not _by_name(table, LABEL_NAMES[:1]):
        return table[0]
    wordy = [column for column in table if column.values and not column.all(_NUMBER)]
    # An empty column called "text" is still the text; "review" over a column of stars is not.
    found = _by_name(table, TEXT_NAMES[:1]) or _by_name(wordy, TEXT_NAMES)
    if not found and not any(NESTED in column.values for column in table):
        labels = _by_name(table, LABEL_NAMES)
        found = [column for column in wordy if column.is_content and column not in labels]
        found = [column for column in found if column.words > 1.2] or found
        found = [column for column in found if not column.repeats or column.words > 5] or found
        found = [column for column in found if column.words * 3 > max(other.words for other in found)]
    if len(found) == 1:
        return found[0]
    if not table:
        raise DecoctError(f"{source} has one column, so none is left for the text. Leave out --label-column.")
    cause = (
        f"the text could be any of {_listed(found)}" if found else f"no text was found in {_listed(table)}"
    )
    raise DecoctError(f"{source}: {cause}. Name it with --text-column.")


def _label_column(source: str, table: list[_Column]) -> _Column | None:
    found = _by_name([column for column in table if column.values], LABEL_NAMES)
    # A label column left blank means that there are no labels, not that another column holds them.
    found = _by_name(table, LABEL_NAMES[:1]) or found or _by_name(table, LABEL_NAMES)[:1]
    found = found or [column for column in table if _could_be_label(column)]
    if len(found) > 1:
        raise DecoctError(
            f"{source}: the label could be any of {_listed(found)}. "
            "Name it with --label-column, or pass --ignore-labels."
        )
    return found[0] if found else None


def _could_be_label(column: _Column) -> bool:
    if not column.is_content or column.words > 5 or any(map(_FRACTION.fullmatch, column.values)):
        return False
    if column.distinct == 1 and column.name:
        return False
    return column.repeats or (len(column.values) < FEW_ROWS and (column.words <= 1 or not column.name))
