"""Reads the log of `decoct serve --log`: the fallback's answers, and the labels that a person corrected."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from compress.errors import DecoctError
from distill.readers.columns import Column
from distill.readers.examples import Columns
from distill.readers.gold import Label
from distill.readers.grid import Row, is_nested, parse_nested
from distill.readers.soft_labels.forms import Corrections, TeacherAnswers
from distill.readers.soft_labels.numbers import ClassNumbers, numbers_in_value

# The key under which a line has the whole answers of the student and of the fallback.
ANSWERS_GIVEN = "answers_given"
FALLBACK = "fallback"


@dataclass(frozen=True)
class _FallbackAnswer:
    """The fallback's answer in a line of the log. It is withdrawn where someone has erased its label."""

    columns: tuple[int]
    label: int

    def numbers(self, row: Row, source: str) -> ClassNumbers | None:
        given = parse_nested(row, self.columns[0])
        answer = given.get(FALLBACK) if isinstance(given, Mapping) else None
        if answer is None or not row.cell(self.label):
            return None
        if (numbers := numbers_in_value(answer) if is_nested(answer) else None) is None:
            raise DecoctError(
                f"{source}, line {row.line}: the fallback's answer is damaged. Mend it, or remove the line."
            )
        return numbers


def is_serve_log(table: list[Column]) -> bool:
    names = {column.name for column in table}
    return ANSWERS_GIVEN in names and bool(names & {"label", "labels"})


def log_flags(table: list[Column], columns: Columns) -> Columns:
    """Returns the flags that read a log. Its keys are fixed, so any flags were meant for other files."""
    pair = "text_pair" if any(column.name == "text_pair" for column in table) else None
    ignores = columns.ignore_labels and not columns.whole_logs
    return replace(columns, text="text", pair=pair, label=None, ignore_labels=ignores)


def log_readers(table: list[Column]) -> tuple[Corrections, TeacherAnswers]:
    """Returns the readers of a log's gold and of its answers."""
    index = {column.name: column.index for column in table}
    multi_label = "labels" in index
    label = index["labels" if multi_label else "label"]
    answers = TeacherAnswers(_FallbackAnswer((index[ANSWERS_GIVEN],), label), multi_label=multi_label)
    return Corrections(Label((label,)), names_the_chosen=True), answers
