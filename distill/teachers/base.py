"""The interface of a teacher: anything that answers rows for a student to learn from."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from compress.errors import DecoctError
from compress.model.outputs import Signals
from compress.runtime.predictor import Predictor
from distill.config.sections import TeacherSettings
from distill.data.rows import Rows
from distill.data.tokens import Ragged
from distill.host.processes import SINGLE_PROCESS, ProcessGroup
from distill.tasks.base import Task
from distill.transfer.building import EncodedRows


@dataclass(frozen=True)
class TeacherSize:
    """What a student's size is compared with. `flops` are for one row."""

    parameters: int
    file_bytes: int
    flops: int


class Teacher(ABC):
    """A source of answers. It need not be a torch network, and it owns no tokenizer.

    The tokenizer and the weights that a student inherits come from a `Backbone`, whose tokens are also the
    unit of every speed and cost here.
    """

    name: str
    # For a teacher that gives only answers, what it was asked: the field of that name in metrics.json.
    asking: Mapping[str, Any] = {}

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """A digest of all that decides its answers, whatever its name or path."""

    def check_signals(self, signals: Signals) -> None:
        """Raises an error unless the teacher can give these signals. By default it has only logits."""
        if signals.hidden or signals.attention:
            raise DecoctError(f"{self.name} gives only answers. Use the soft and gold losses alone.")

    def start(self, settings: TeacherSettings, signals: Signals) -> tuple["Teacher", TeacherSettings]:
        """Returns the teacher made ready to label rows with `signals`, and `settings` as it resolved them."""
        return self, settings

    @abstractmethod
    def label(self, rows: EncodedRows, group: ProcessGroup = SINGLE_PROCESS) -> Any:
        """Returns its outputs for the rows: `CachedOutputs`, or for generated text, `TokenRecords`."""

    @abstractmethod
    def decisions(self, task: Task, rows: Rows, title: str) -> np.ndarray:
        """Returns its answers at full precision, in the form of gold. `title` names the progress bar.

        As gold may be, an answer is missing for a row that the teacher has not answered.
        """

    @abstractmethod
    def labelling_speed(self) -> float:
        """The tokens a second that `label` reads."""

    def scoring_speed(self) -> float:
        """The tokens a second that `decisions` reads."""
        return self.labelling_speed()

    def uncached(self, rows: EncodedRows) -> np.ndarray:
        """Which of the rows `label` has yet to compute."""
        return np.ones(len(rows), bool)

    def unscored_tokens(self, ids: Ragged) -> int:
        """How many of the tokens of these rows `decisions` has yet to read."""
        return ids.tokens

    def cache_bytes(self, lengths: np.ndarray) -> int:
        """The disk space that the outputs for rows of these lengths will take."""
        return 0

    @abstractmethod
    def predictor(self, device: torch.device) -> Predictor:
        """Answers with no cache, so that it can be timed beside a student."""

    @abstractmethod
    def size(self, length: int) -> TeacherSize:
        """Its size, and its FLOPs for a row of `length` tokens."""
