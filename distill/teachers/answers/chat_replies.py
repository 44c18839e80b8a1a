"""The JSON forms in which a chat model answers: for each, its schema, and how a reply is written and read."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from distill.readers.label_set import LabelSet
from distill.readers.labels import label_key
from distill.teachers.answers.chat_logprobs import Token, value_probabilities

# A verdict on each label gives each a probability. With more labels than this it costs too many tokens.
_MOST_VERDICTS = 20


class ReplyForm(ABC):
    """A JSON object that holds a row's labels."""

    # The sentence of the prompt that asks for it.
    request: str
    uses_logprobs = True

    def __init__(self, names: Sequence[str]) -> None:
        self.names = list(names)
        self._spellings = {label_key(name): name for name in names}

    @property
    def schema(self) -> dict[str, Any]:
        properties = self._properties()
        return {
            "type": "object",
            "properties": properties,
            "required": list(properties),
            "additionalProperties": False,
        }

    def write(self, labels: Sequence[str]) -> str:
        return json.dumps(self._fields(labels), ensure_ascii=False)

    @abstractmethod
    def longest(self) -> str:
        """Returns the longest reply that keeps to the form."""

    @abstractmethod
    def read(self, content: str, tokens: Sequence[Token]) -> dict[str, float] | None:
        """Returns the labels' probabilities, or None if the reply is not in this form."""

    @abstractmethod
    def _properties(self) -> dict[str, Any]: ...

    @abstractmethod
    def _fields(self, labels: Sequence[str]) -> dict[str, Any]: ...

    def _label(self, value: Any) -> str | None:
        """Returns the label that a value names. A server that ignores the schema may spell it otherwise."""
        if value in self.names:
            return value
        return self._spellings.get(label_key(value)) if isinstance(value, str | int) else None


class OneLabel(ReplyForm):
    request = 'Answer only in JSON: {"label": "..."}'

    def longest(self) -> str:
        return self.write([max(self.names, key=lambda name: len(name.encode()))])

    def read(self, content: str, tokens: Sequence[Token]) -> dict[str, float] | None:
        if (label := self._label(_json_object(content).get("label", content.strip()))) is None:
            return None
        probabilities = value_probabilities(tokens, "label", self.names, label) or {label: 1.0}
        return {name: each for name, each in probabilities.items() if each}

    def _properties(self) -> dict[str, Any]:
        return {"label": {"type": "string", "enum": self.names}}

    def _fields(self, labels: Sequence[str]) -> dict[str, Any]:
        return {"label": labels[0]}


class Verdicts(ReplyForm):
    request = "Answer only in JSON, with each label as a key, and true if it applies or false if not."

    def longest(self) -> str:
        return self.write([])

    def read(self, content: str, tokens: Sequence[Token]) -> dict[str, float] | None:
        verdicts = {self._label(key): value for key, value in _json_object(content).items()}
        if not all(isinstance(verdicts.get(name), bool) for name in self.names):
            return None
        probabilities = {}
        for name in self.names:
            found = value_probabilities(tokens, name, (True, False), verdicts[name])
            probabilities[name] = found[True] if found else float(verdicts[name])
        return probabilities

    def _properties(self) -> dict[str, Any]:
        return {name: {"type": "boolean"} for name in self.names}

    def _fields(self, labels: Sequence[str]) -> dict[str, Any]:
        return {name: name in labels for name in self.names}


class LabelList(ReplyForm):
    request = 'Answer only in JSON: {"labels": ["...", "..."]}. The list may be empty.'
    # In a list they say which label comes next, and not whether a label applies.
    uses_logprobs = False

    def longest(self) -> str:
        return self.write(self.names)

    def read(self, content: str, tokens: Sequence[Token]) -> dict[str, float] | None:
        if not isinstance(values := _json_object(content).get("labels"), list):
            return None
        labels = [label for label in map(self._label, values) if label is not None]
        return dict.fromkeys(labels, 1.0) if len(labels) == len(values) else None

    def _properties(self) -> dict[str, Any]:
        return {"labels": {"type": "array", "items": {"type": "string", "enum": self.names}}}

    def _fields(self, labels: Sequence[str]) -> dict[str, Any]:
        return {"labels": list(labels)}


def reply_form(labels: LabelSet) -> ReplyForm:
    if not labels.multi_label:
        return OneLabel(labels.names)
    return Verdicts(labels.names) if len(labels.names) <= _MOST_VERDICTS else LabelList(labels.names)


def _json_object(content: str) -> Mapping[str, Any]:
    """Returns the JSON object in a reply, which may follow reasoning or lie in a code block; or else {}."""
    answer = content.rpartition("</think>")[2]
    if "<think>" not in answer:
        with suppress(ValueError, RecursionError):
            return json.loads(answer[answer.index("{") : answer.rindex("}") + 1])
    return {}
