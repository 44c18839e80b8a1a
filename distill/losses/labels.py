"""Losses on the logits."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from compress.model.outputs import LOGITS, Outputs
from compress.settings import Positive
from distill.data.batches import Batch
from distill.data.labels import UNLABELLED
from distill.losses.base import Loss

# `auto` softens the teacher until it is this sure of its median row.
CONFIDENCE, TEMPERATURES = 0.88, (1.0, 16.0)


class SoftLabels(Loss):
    """KL(teacher || student) at temperature T, averaged over rows (Hinton et al., 2015).

    The one term that every distillation needs. With `times_t_squared`, as in the paper, its gradient keeps
    its size as T changes for one teacher. Without, it keeps its size from teacher to teacher under `auto`.
    """

    @dataclass(frozen=True)
    class Settings(Loss.Settings):
        temperature: Positive | Literal["auto"] = "auto"
        times_t_squared: bool = True

    teacher_signals = LOGITS

    def forward(self, student: Outputs, teacher: Outputs, batch: Batch) -> Tensor:
        temperature = self.settings.temperature
        ours, theirs = ((o.logits.float() / temperature).log_softmax(-1) for o in (student, teacher))
        divergence = functional.kl_div(ours, theirs, reduction="batchmean", log_target=True)
        return divergence * temperature**2 if self.settings.times_t_squared else divergence


def fitting_temperature(logits: Tensor) -> float:
    """A temperature that suits a sure teacher of two labels would flatten one of a hundred to nothing."""
    options = torch.arange(10 * TEMPERATURES[0], 10 * TEMPERATURES[1] + 1).tolist()
    sample = logits[:5000]
    errors = [abs((sample * 10 / tenths).softmax(1).amax(1).median() - CONFIDENCE) for tenths in options]
    return options[errors.index(min(errors))] / 10


class GoldLabels(Loss):
    """Cross-entropy on the rows that have a label, divided by all the rows of the batch.

    So a lone labelled row among augmented ones counts no more than any other, and a batch with none gives 0.
    """

    def forward(self, student: Outputs, teacher: Outputs, batch: Batch) -> Tensor:
        logits = student.logits.float()
        return functional.cross_entropy(
            logits, batch.labels, ignore_index=UNLABELLED, reduction="none"
        ).mean()
