"""Opens a teacher that gives only answers beside a finished student: to score it, or to be its fallback."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from compress.errors import DecoctError
from compress.paths import PathName
from compress.runtime.folder import METRICS, read_json
from compress.runtime.predictor import Prediction
from compress.task import TaskSpec
from distill.config.sections import AskingSettings
from distill.host.progress import silence, warn
from distill.readers.examples import Columns
from distill.readers.label_set import LabelSet
from distill.readers.sources import read_examples
from distill.report.origin import saved_section
from distill.teachers.answers import store
from distill.teachers.answers.asker import DEFAULT_CALLS, Asker
from distill.teachers.answers.function import TeacherFunction, function_name, teacher_function
from distill.teachers.answers.opening import given_answers, gives_only_answers, is_answers_file, open_source
from distill.teachers.answers.source import CHOSEN, AnswerSource, Demonstration, as_matrix
from distill.teachers.answers.table import TableSource


def asker_for(
    folder: Path,
    spec: TaskSpec,
    labels: Sequence[str],
    teacher: PathName | TeacherFunction,
    max_calls: int | None,
    timeout: float | None = None,
) -> Asker | None:
    """Opens `teacher` with the prompt that taught the student in `folder`. None if it is a network."""
    function = teacher_function(teacher)
    name = function_name(function) if function else os.fspath(teacher)  # type: ignore[arg-type]
    if not gives_only_answers(name, spec.has_classes):
        if max_calls is not None:
            raise DecoctError("--max-calls is for a teacher that is an LLM or a function. Remove it.")
        return None
    if not spec.has_classes:
        raise DecoctError(f"{name} gives only labels, and this model's task is {spec.name}.")
    if max_calls is not None and max_calls < 0:
        raise DecoctError(f"--max-calls must be 0 or more, not {max_calls}.")
    taught, asking = saved_section(folder, "teacher"), saved_section(folder, "asking")
    descriptions, instruction = taught.get("descriptions") or {}, taught.get("instruction")
    label_set = LabelSet(tuple(labels), descriptions, instruction, spec.output == "labels")
    if is_answers_file(name):
        return Asker(_open_table(name, folder, spec, label_set), 0)
    settings = AskingSettings(
        concurrency=asking.get("concurrency"),
        demonstrations=asking.get("demonstrations", AskingSettings.demonstrations),
        version=asking.get("version") if name == taught.get("name") else None,
    )
    source = open_source(name, function, label_set, settings, _demonstrations(folder), timeout=timeout)
    source.connect()
    return Asker(source, DEFAULT_CALLS if max_calls is None else max_calls, _earlier(folder, source))


class FallbackAnswers:
    """Gives a teacher's answers as `predict` prints them, for as long as the calls last.

    Unless it `stores` them it keeps nothing, so that a server holds its users' text only under `--log`.
    """

    def __init__(self, asker: Asker, stores: bool) -> None:
        self._asker, self._stores = asker, stores
        self._is_announced = self._has_warned = False

    def __call__(self, rows: Sequence[Any]) -> list[Prediction | None]:
        asker, texts = self._asker, [row if isinstance(row, str) else tuple(row) for row in rows]
        todo = asker.unasked(texts)
        if len(todo) > asker.calls_left and asker.max_calls and not self._has_warned:
            self._has_warned = True
            warn(f"The fallback has had its {asker.max_calls:,} calls. To allow more, raise --max-calls.")
        if todo and self._stores and not self._is_announced:
            self._is_announced = True
            asker.announce(todo, asker.calls_left)
        if self._stores:
            with silence():
                asker.ask(texts)
        answers = asker.answers(texts) if self._stores else asker.ask_without_storing(texts)
        return [_prediction(row, asker.source) for row in as_matrix(answers, asker.source.labels)]


def _prediction(probabilities: np.ndarray, source: AnswerSource) -> Prediction | None:
    if np.isnan(probabilities[0]):
        return None
    order = np.argsort(-probabilities, kind="stable").tolist()
    ranked = [(source.labels.names[place], round(float(probabilities[place]), 6)) for place in order]
    answer: Prediction = {"label": ranked[0][0], "score": ranked[0][1]}
    if source.labels.multi_label:
        chosen = {name: score for name, score in ranked if score >= CHOSEN}
        answer |= {"labels": list(chosen), "scores": list(chosen.values())}
    return answer


def _open_table(path: str, folder: Path, spec: TaskSpec, labels: LabelSet) -> TableSource:
    table = read_examples(path, Columns(task=spec.name, pairs=spec.pairs, labels=labels.names, answers=True))
    label_map = saved_section(folder, "data").get("label_map") or {}
    return TableSource(table.name, given_answers([table], labels.names, label_map), labels)


def _earlier(folder: Path, source: AnswerSource) -> list[str]:
    """Returns the prompts with the same labels whose answers an updated student took for this teacher's."""
    fingerprints = (read_json(folder / METRICS).get("asking") or {}).get("fingerprints", [])
    if source.fingerprint not in fingerprints:
        return []
    alike = {each.fingerprint for each in store.stored_teachers() if {*each.labels} == {*source.labels.names}}
    return [each for each in fingerprints if each in alike]


def _demonstrations(folder: Path) -> list[Demonstration]:
    """Returns the gold rows that the student's teacher was shown, which are kept with the stored answers."""
    asking = read_json(folder / METRICS).get("asking") or {}
    if not asking.get("demonstrations"):
        return []
    rows = store.load_document(store.demonstrations_key(asking["fingerprints"][-1]))
    if rows is None:
        warn(
            f"The teacher was shown {asking['demonstrations']:,} labelled rows, which are not in "
            f"{store.store_path()}. It is asked without them, and may do worse. Copy that file here."
        )
    return [Demonstration(store.as_input(text), tuple(labels)) for text, labels in rows or ()]
