"""Tells a teacher that gives only answers from a network, and opens it as an `AnswerSource`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from compress.errors import DecoctError
from compress.paths import expanded
from compress.runtime.folder import is_model_folder
from compress.task import Input
from distill.config.sections import AskingSettings, TeacherSettings
from distill.readers.label_set import LabelSet
from distill.readers.labels import UNLABELLED, label_ids
from distill.readers.table import Table
from distill.teachers.answers import chat, function
from distill.teachers.answers.function import FunctionSource, TeacherFunction
from distill.teachers.answers.source import Answer, AnswerSource, Demonstration


def is_answers_file(name: str | None) -> bool:
    """A model is a folder or a hub id, so a teacher that is a file can only hold answers."""
    return bool(name) and expanded(str(name)).is_file()


def gives_only_answers(name: str | None, has_labels: bool) -> bool:
    """Whether this teacher is an LLM, a function or a file. A local LLM is one only if it is given labels."""
    if not name:
        return False
    if name.startswith((chat.PREFIX, function.PREFIX)) or is_answers_file(name):
        return True
    if not has_labels or is_model_folder(expanded(name)):
        return False
    from distill.teachers.answers.instruct import is_instruction_model

    return is_instruction_model(name)


def given_answers(
    tables: Iterable[Table], labels: Sequence[str], label_map: Mapping[str, str]
) -> dict[Input, Answer]:
    """Returns the teacher's answers that came with the rows, by text. A text's last answer counts.

    Their names are matched to `labels` as gold's are, so one that is unknown is an error.
    """
    rows = [row for table in tables for row in table.examples if row.probabilities is not None]
    first_uses = {name: row for row in reversed(rows) for name, _ in row.probabilities or ()}
    ids = label_ids([replace(row, label=name) for name, row in first_uses.items()], labels, label_map)
    spellings = {name: labels[id_] for name, id_ in zip(first_uses, ids, strict=True) if id_ != UNLABELLED}
    answers = {}
    for row in rows:
        probabilities = dict[str, float]()
        for name, probability in row.probabilities or ():
            if name in spellings:
                probabilities[spellings[name]] = min(1.0, probabilities.get(spellings[name], 0) + probability)
        answers[row.input] = Answer(probabilities)
    return answers


def label_set(teacher: TeacherSettings, multi_label: bool) -> LabelSet:
    return LabelSet(teacher.labels, teacher.descriptions, teacher.instruction, multi_label)


def open_source(
    name: str,
    given_function: TeacherFunction | None,
    labels: LabelSet,
    asking: AskingSettings,
    demonstrations: Sequence[Demonstration] = (),
    device: str = "auto",
    timeout: float | None = None,
) -> AnswerSource:
    """Opens an LLM or a function, and asks nothing. A `timeout` limits the wait for a failing server."""
    if given_function:
        return FunctionSource(given_function, labels, asking.version, asking.concurrency)
    if name.startswith(function.PREFIX):
        plain_name = name.removeprefix(function.PREFIX)
        raise DecoctError(
            f"The teacher is the function {plain_name}, and a recipe never runs code. "
            f"Give the function again, or name it as FILE.py:{plain_name}."
        )
    if name.startswith(chat.PREFIX):
        model = name.removeprefix(chat.PREFIX)
        return chat.ChatSource(
            model, labels, demonstrations, asking.demonstrations, asking.concurrency, timeout
        )
    from distill.host.devices import choose_device
    from distill.teachers.answers.instruct import InstructSource

    return InstructSource(name, labels, demonstrations, asking.demonstrations, choose_device(device))
