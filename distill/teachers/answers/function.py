"""A Python function as a teacher."""

import functools
import math
import os
import re
import runpy
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from compress.errors import DecoctError
from compress.paths import expanded
from compress.task import Input
from distill.readers.label_set import LabelSet
from distill.readers.labels import label_key
from distill.teachers.answers.function_identity import describe_code
from distill.teachers.answers.source import MALFORMED, REFUSED, Answer, AnswerSource

TeacherFunction = Callable[[list[Any]], Any]

# A recipe names a function so. It is never imported by that name, since a recipe must not run code.
PREFIX = "function:"
_IN_A_FILE = re.compile(r"(.+\.py):(\w+)")
_TEXTS_A_CALL = 16


class FunctionSource(AnswerSource):
    """Calls `function` with a list of texts, from one thread.

    It returns for each a label, a dict of label to probability, or None; with multi-label, a list of labels.
    It is known by its code and its settings, or by `version` if that is given.
    """

    def __init__(
        self,
        function: TeacherFunction,
        labels: LabelSet,
        version: str | None = None,
        batch: int | None = None,
    ) -> None:
        self.name, self.labels, self._function = function_name(function), labels, function
        self._batch = batch or _TEXTS_A_CALL
        self._spellings = {label_key(name): name for name in labels.names}
        # Taken now, since a call may change the function's state.
        self._code = version or describe_code(function)

    @property
    def identity(self) -> dict[str, Any]:
        labels = {"labels": sorted(self.labels.names), "multi_label": self.labels.multi_label}
        return {"function": self.name, "code": self._code} | labels

    def describe_calls(self, sample: Sequence[Input], calls: int) -> str:
        return f"Asking {self.name} about at most {calls:,} texts, {self._batch} at a time, in this process."

    def ask(self, texts: Sequence[Input]) -> Iterator[tuple[int, Answer]]:
        for start in range(0, len(texts), self._batch):
            part = list(texts[start : start + self._batch])
            returned = self._function(list(part))
            is_a_list = hasattr(returned, "__iter__") and not isinstance(returned, str | Mapping)
            values = list(returned) if is_a_list else []
            if len(values) != len(part):
                found = f"{len(values):,} answers" if is_a_list else f"a {type(returned).__name__}"
                raise DecoctError(
                    f"{self.name} was given {len(part):,} texts and returned {found}. "
                    "It must return a list with an answer for each."
                )
            yield from enumerate(map(self._answer, values), start)

    def _answer(self, value: Any) -> Answer:
        if value is None:
            return Answer(None, REFUSED, "it returned None")
        if isinstance(value, Mapping):
            given = dict(value)
        elif self.labels.multi_label and isinstance(value, list | tuple | set | frozenset | np.ndarray):
            given = dict.fromkeys(map(str, value), 1.0)
        else:
            given = {str(value): 1.0}
        probabilities = {self._spellings.get(label_key(str(name))): each for name, each in given.items()}
        if None in probabilities:
            return Answer(None, MALFORMED, f"{value!r:.200} is not among the labels")
        is_empty = not (self.labels.multi_label or any(probabilities.values()))
        if not all(map(_is_probability, probabilities.values())) or is_empty:
            return Answer(None, MALFORMED, f"{value!r:.200} does not hold probabilities")
        return Answer({str(name): float(each) for name, each in probabilities.items()})


def teacher_function(teacher: object) -> TeacherFunction | None:
    """Returns the function that a command was given as its teacher, as itself or as FILE.py:NAME."""
    if callable(teacher):
        return teacher
    if not isinstance(teacher, str | os.PathLike):
        return None
    if not (named := _IN_A_FILE.fullmatch(os.fspath(teacher))):
        if os.fspath(teacher).endswith(".py"):
            raise DecoctError(f"Name the function in {teacher} too, as in {teacher}:label.")
        return None
    path = expanded(named[1])
    if not path.is_file():
        raise DecoctError(f"There is no file {named[1]}, for the function {named[2]}.")
    # As when Python runs the file, it may import its neighbours.
    sys.path.insert(0, str(path.absolute().parent))
    found = runpy.run_path(str(path), run_name=f"decoct_teacher_{path.stem}").get(named[2])
    if not callable(found):
        raise DecoctError(f"{named[1]} has no function called {named[2]}.")
    return found


def function_name(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return PREFIX + getattr(function, "__name__", type(function).__name__)


def _is_probability(value: object) -> bool:
    return isinstance(value, Real) and math.isfinite(value) and 0 <= float(value) <= 1 + 1e-6
