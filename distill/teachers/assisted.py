"""A teacher that gives only answers, together with the assistant that labels rows in its place."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from compress.model.outputs import Signals
from compress.runtime.predictor import Predictor
from compress.task import Input
from distill.config.sections import TeacherSettings
from distill.data.rows import Rows
from distill.data.tokens import Ragged
from distill.host.processes import SINGLE_PROCESS, ProcessGroup
from distill.readers.label_set import LabelSet
from distill.tasks.base import Task
from distill.teachers.answers.source import Answer, as_decisions, as_matrix
from distill.teachers.base import Teacher, TeacherSize
from distill.transfer.building import EncodedRows


class AssistedTeacher(Teacher):
    """The `assistant` labels the transfer set, and is what sizes and speeds are compared with.

    Scores, calibration and guarantees go by the real teacher's `answers`. It is never asked from here, so
    `decisions` has none for a row that it was not asked about or did not answer.
    """

    def __init__(self, assistant: Teacher, answers: Mapping[Input, Answer], asking: dict[str, Any]) -> None:
        self.name, self.asking = asking["teacher"], asking
        self._assistant, self._answers = assistant, answers

    @property
    def fingerprint(self) -> str:
        parts = [self._assistant.fingerprint, *self.asking["fingerprints"]]
        return hashlib.sha256(" ".join(parts).encode()).hexdigest()

    def decisions(self, task: Task, rows: Rows, title: str) -> np.ndarray:
        labels = LabelSet(task.labels, multi_label=task.spec.output == "labels")
        return as_decisions(as_matrix(list(map(self._answers.get, rows.texts)), labels), labels)

    def unscored_tokens(self, ids: Ragged) -> int:
        return 0

    def check_signals(self, signals: Signals) -> None:
        self._assistant.check_signals(signals)

    def start(self, settings: TeacherSettings, signals: Signals) -> tuple[Teacher, TeacherSettings]:
        return self._assistant.start(settings, signals)

    def label(self, rows: EncodedRows, group: ProcessGroup = SINGLE_PROCESS) -> Any:
        return self._assistant.label(rows, group)

    def labelling_speed(self) -> float:
        return self._assistant.labelling_speed()

    def scoring_speed(self) -> float:
        return self._assistant.scoring_speed()

    def predictor(self, device: torch.device) -> Predictor:
        return self._assistant.predictor(device)

    def size(self, length: int) -> TeacherSize:
        return self._assistant.size(length)
