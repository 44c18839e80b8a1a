"""Reads texts that come as lists of words, and the gold for tagging: a tag for each word."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from compress.errors import DecoctError
from distill.readers.column_names import TEXT_NAMES, WORDS_NAMES
from distill.readers.columns import Column, by_name, name_key, name_set
from distill.readers.examples import Columns, Example
from distill.readers.grid import NESTED, Row, as_cell, is_nested, parse_nested
from distill.readers.labels import clean_label

TAG_NAMES = (
    name_set("nertags"),
    name_set("tags labels"),
    name_set("ner nerlabels label tag"),
    name_set("upos"),
    name_set("postags pos"),
)
# With L and U, which BILOU has for E and S, and M, which BMES has for I.
ENTITY_TAG = re.compile(r"O|[BIESLUM][-_]\S+")
NO_BREAK_SPACE = "\u00a0"


@dataclass(frozen=True)
class Tags:
    """Gold that is a tag for each word, listed in one cell."""

    columns: tuple[int]

    def add(self, example: Example, row: Row) -> Example:
        tags = _items(example.source, row, self.columns[0], "tags")
        if not row.cell(self.columns[0]) or not example.text:
            return example
        words = example.text.count(" ") + 1
        if len(tags) != words or not all(tags):
            raise DecoctError(
                f"{example.place}: {words} words and {sum(map(bool, tags))} tags. Give each word one tag, "
                "name other tags with --label-column, or pass --ignore-labels."
            )
        return replace(example, tags=tuple(map(clean_label, tags)))


def words_column(table: list[Column], asked: Column | None, columns: Columns) -> Column | None:
    """Returns the column that gives each text as a list of words, if the table is to be read so."""
    if columns.output == "tags":
        among = [asked] if asked else table
        lists = [column for column in among if column.is_nested]
        found = by_name(among, [WORDS_NAMES]) or (lists if asked else by_name(lists, TEXT_NAMES))
    elif asked:
        found = [asked] if asked.is_nested and asked.key in WORDS_NAMES else []
    elif by_name([column for column in table if not column.is_nested], TEXT_NAMES):
        found = []
    else:
        found = by_name([column for column in table if column.is_nested], [WORDS_NAMES])
    return found[0] if found else None


def is_one_sentence(document: Mapping[Any, Any], columns: Columns) -> bool:
    """Whether lists of equal length are one sentence's words and tags, and not columns of many rows."""
    lists = {name_key(str(key)): value for key, value in document.items() if isinstance(value, list)}
    words = next((lists[name] for name in sorted(WORDS_NAMES) if name in lists), None)
    if not words or is_nested(words[0]) or "text" in lists:
        return False
    has_tags = any(all(ENTITY_TAG.fullmatch(as_cell(tag)) for tag in tags) for tags in lists.values() if tags)
    return columns.output == "tags" or "nertags" in lists or has_tags


def joined_words(source: str, row: Row, column: int) -> str:
    """Joins a cell's words so that splitting at each space gives them back, even blank ones."""
    words = _items(source, row, column, "words")
    return " ".join(word.replace(" ", NO_BREAK_SPACE) or NO_BREAK_SPACE for word in words)


def _items(source: str, row: Row, column: int, what: str) -> list[str]:
    value = parse_nested(row, column)
    if value is None:
        return row.cell(column).split()
    items = [NESTED] if isinstance(value, Mapping) else [as_cell(item) for item in value]
    if NESTED in items:
        raise DecoctError(
            f"{source}, line {row.line}: the {what} hold a list or an object. "
            f"Give one flat list of {what} for each sentence."
        )
    return items
