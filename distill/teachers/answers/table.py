"""A file of answers as a teacher."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from compress.task import Input
from distill.readers.label_set import LabelSet
from distill.teachers.answers.source import REFUSED, Answer, AnswerSource


class TableSource(AnswerSource):
    """Looks each text up in `answers`. It costs nothing, and its answers need not be stored."""

    def __init__(self, name: str, answers: Mapping[Input, Answer], labels: LabelSet) -> None:
        self.name, self.answers, self.labels = name, answers, labels

    @property
    def identity(self) -> dict[str, Any]:
        rows = sorted(json.dumps([text, answer.probabilities]) for text, answer in self.answers.items())
        return {"table": hashlib.sha256("\n".join(rows).encode()).hexdigest()}

    def describe_calls(self, sample: Sequence[Input], calls: int) -> str:
        return f"{self.name} has answers for {len(self.answers):,} texts."

    def ask(self, texts: Sequence[Input]) -> Iterator[tuple[int, Answer]]:
        missing = Answer(None, REFUSED, "the text is not in the file")
        return enumerate(self.answers.get(text, missing) for text in texts)
