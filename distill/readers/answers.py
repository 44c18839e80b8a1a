"""Questions with their passages: SQuAD's nesting, and answers placed where they stand in the passage."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count, zip_longest
from typing import Any

from compress.errors import DecoctError
from distill.readers.columns import Column, by_name, name_set
from distill.readers.examples import Answer, Example
from distill.readers.grid import NESTED, Row, as_cell, is_nested
from distill.readers.labels import clean_label
from distill.readers.literals import literal


@dataclass(frozen=True)
class Answers:
    """The other fields are columns too: of the passage, and of what may stand beside the answer."""

    columns: tuple[int]
    passage: int
    start: int | None
    impossible: int | None
    id: int | None

    @classmethod
    def beside(cls, answers: Column, passage: Column, table: list[Column]) -> "Answers":
        def find(names: str) -> int | None:
            return next((column.index for column in by_name(table, [name_set(names)])), None)

        start, impossible = find("answerstart start"), find("isimpossible")
        return cls((answers.index,), passage.index, start, impossible, find("id qid questionid"))

    def add(self, example: Example, row: Row) -> Example:
        if self.impossible is not None and row.cell(self.impossible).casefold() in ("true", "1", "yes"):
            return replace(example, answers=())
        if not row.cell(self.columns[0]) or not example.pair:
            return example
        # Starts count from before the space that the passage has lost.
        whole = str(row.value(self.passage))
        lost = len(whole) - len(whole.lstrip())
        answers = []
        for given, start in self._given(row, example.pair):
            if not (text := as_cell(given)):
                continue
            number = clean_label(as_cell(start))
            near = int(number) - lost + str(given).find(text) if number.isdecimal() else 0
            found = (match.start() for match in re.finditer(f"(?={re.escape(text)})", example.pair))
            place = min(found, key=lambda at: abs(at - near), default=None)
            if place is None:
                raise self._error(example, row, text)
            answers.append(Answer(text, place))
        return replace(example, answers=tuple(answers))

    def _given(self, row: Row, passage: str) -> Iterator[tuple[Any, Any]]:
        """Each answer's text and start, however they are nested."""
        cell = row.cell(self.columns[0])
        value = literal(row, self.columns[0])
        # An answer may look like a list: "[1]".
        if value is None or (cell != "[]" and cell in passage):
            value = cell
        beside = None if self.start is None else literal(row, self.start)
        if beside is None and self.start is not None:
            beside = row.cell(self.start)
        for item, start in zip_longest(_several(value), _several(beside)):
            if isinstance(item, Mapping):
                starts = item.get("answer_start", item.get("start"))
                yield from zip_longest(_several(item.get("text", NESTED if item else None)), _several(starts))
            else:
                yield item, start

    def _error(self, example: Example, row: Row, text: str) -> DecoctError:
        name = "" if self.id is None else row.cell(self.id)
        where = example.place + (f" (question {name})" if name else "")
        if text == NESTED:
            return DecoctError(
                f'{where}: an answer has no "text". Give each as a string, or as '
                '{"text": ..., "answer_start": ...}.'
            )
        return DecoctError(
            f"{where}: the answer {text[:80]!r} is not in its passage. Copy it from the passage letter for "
            "letter, remove the row, or pass --ignore-labels."
        )


def is_squad(record: Any) -> bool:
    paragraphs = record.get("paragraphs") if isinstance(record, Mapping) else None
    return isinstance(paragraphs, list) and any(isinstance(p, Mapping) and "qas" in p for p in paragraphs)


def squad_questions(source: str, articles: Iterable[Any]) -> Iterator[tuple[int, dict[str, Any]]]:
    """One flat record for each question, with its position."""
    positions = count(1)
    for number, article in enumerate(articles, 1):
        where = f"{source}, article {number}"
        for paragraph in _parts(where, article, "paragraphs"):
            for question in _parts(where, paragraph, "qas"):
                record = {"id": None, "title": article.get("title"), "context": paragraph.get("context")}
                yield next(positions), record | dict(question)


def _parts(where: str, whole: Any, key: str) -> list[Mapping[str, Any]]:
    parts = whole.get(key) if isinstance(whole, Mapping) else None
    if not isinstance(parts, list) or not all(isinstance(part, Mapping) for part in parts):
        raise DecoctError(f'{where}: "{key}" is not a list of objects, as it is in SQuAD. Mend or remove it.')
    return parts


def _several(value: Any) -> list[Any]:
    return list(value) if is_nested(value) and not isinstance(value, Mapping) else [value]
