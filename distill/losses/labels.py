"""Losses on the logits."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional

from compress.model.outputs import LOGITS, Outputs
from compress.settings import Positive
from distill.data.batches import Batch
from distill.data.labels import UNLABELLED
from distill.losses.base import Loss


class SoftLabels(Loss):
    """KL(teacher || student) at temperature T, times T squared, averaged over rows (Hinton et al., 2015).

    The one term that every distillation needs. T squared keeps its gradient the same size at any T.
    """

    @dataclass(frozen=True)
    class Settings(Loss.Settings):
        temperature: Positive = 4.0

    teacher_signals = LOGITS

    def forward(self, student: Outputs, teacher: Outputs, batch: Batch) -> Tensor:
        temperature = self.settings.temperature
        ours, theirs = ((o.logits.float() / temperature).log_softmax(-1) for o in (student, teacher))
        return functional.kl_div(ours, theirs, reduction="batchmean", log_target=True) * temperature**2


class GoldLabels(Loss):
    """Cross-entropy on the rows that have a label, divided by all the rows of the batch.

    So a lone labelled row among augmented ones counts no more than any other, and a batch with none gives 0.
    """

    def forward(self, student: Outputs, teacher: Outputs, batch: Batch) -> Tensor:
        logits = student.logits.float()
        return functional.cross_entropy(
            logits, batch.labels, ignore_index=UNLABELLED, reduction="none"
        ).mean()
