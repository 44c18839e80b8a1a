"""The readers' output, `Example`, and their options, `Columns`. Imports only the standard library."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from compress.task import Input, Output, TaskName, TaskSpec

# A path, or data in memory: texts, (text, label) pairs, dicts, a DataFrame or a Dataset.
Source: TypeAlias = str | os.PathLike[str] | Iterable[Any]


class Answer(NamedTuple):
    """An answer to a question: its text, and the offset in characters at which its passage has it."""

    text: str
    start: int


@dataclass(frozen=True, slots=True)
class Example:
    """One row of data. `line` is where it starts in `source`, from 1; for data in memory, its position.

    `pair` is a second text; a question's is its passage. A row has at most one kind of gold: a `label`,
    which may be a number; several `labels`; `tags`, one for each word of a text that has single spaces
    between its words; `answers`; or `targets`, texts to generate. No labels and no answers, `()`, are gold
    too. `group` is the row's slice. `probabilities` are a teacher's answer, by label name, and are not gold.
    """

    text: str
    label: str | None = None
    source: str = ""
    line: int = 0
    pair: str | None = None
    labels: tuple[str, ...] | None = None
    tags: tuple[str, ...] | None = None
    answers: tuple[Answer, ...] | None = None
    group: str | None = None
    targets: tuple[str, ...] | None = None
    probabilities: tuple[tuple[str, float], ...] | None = None

    @property
    def input(self) -> Input:
        return self.text if self.pair is None else (self.text, self.pair)

    @property
    def has_gold(self) -> bool:
        gold = (self.label, self.labels, self.tags, self.answers, self.targets)
        return any(each is not None for each in gold)

    @property
    def place(self) -> str:
        return f"{self.source or 'The data'}, line {self.line}"


@dataclass(frozen=True)
class Columns:
    """How to read a source. A column goes by its header or its number from 1; None means: find it.

    `task` and `pairs` are what the model is known to need; readers ask only for the task's `output`.
    `group` is the column of slices. `text` may name several, to join. `role` picks a data set's usual split.
    `encoding` is that of a text file which is not Unicode.
    `training_names` is given for a validation or test file: the columns of the training file, which the
    names here were meant for. `labels` are the model's, which may tell which column holds the gold, and
    name the places in a list of probabilities. `answers` says that the source is itself the teacher, so that
    even its plain labels are answers.
    """

    text: str | None = None
    label: str | None = None
    ignore_labels: bool = False
    pair: str | None = None
    group: str | None = None
    task: TaskName | None = None
    pairs: bool | None = None
    sheet: str | None = None
    role: str = "train"
    encoding: str | None = None
    training_names: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    # Whether a server's log keeps its answers under `ignore_labels`, which an update has from other files.
    whole_logs: bool = False
    answers: bool = False

    @cached_property
    def output(self) -> Output | None:
        """The form of gold that is wanted, or None if the task is not known."""
        return TaskSpec(self.task).output if self.task else None

    @cached_property
    def has_source(self) -> bool:
        """Whether a text is generated from another, unlike a language model's."""
        return self.task is not None and TaskSpec(self.task).has_source

    @property
    def may_have_classes(self) -> bool:
        """Whether the task is classification or multi-label, or is not known."""
        return self.output in (None, "class", "labels")

    @property
    def expects_one_text(self) -> bool:
        """Whether a table that could hold either single texts or pairs is read as single texts."""
        return self.output in (None, "class") and not self.pairs

    @property
    def texts(self) -> list[str]:
        """The column names in `text`, split at "+" or ",". Unused if one column has that whole name."""
        names = re.split(r" \+ " if " + " in str(self.text) else "[+,]", str(self.text or ""))
        return [name.strip() for name in names if name.strip()]


def join_column_names(names: str | Sequence[str] | None) -> str | None:
    """Joins the names of several text columns into the one string that `Columns.text` and a recipe hold."""
    if isinstance(names, list | tuple):
        return " + ".join(map(str, names)) or None
    return names  # type: ignore[return-value]
