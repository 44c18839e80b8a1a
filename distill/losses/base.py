"""The interface of a loss term."""

from dataclasses import dataclass
from typing import Any, Literal

from torch import Tensor, nn

from compress.model.outputs import Dimensions, Outputs, Signals
from compress.settings import NonNegative
from distill.data.batches import Batch

MeanOver = Literal["rows", "tokens", "pairs of tokens"]


class Loss(nn.Module):
    """One term of the objective. Parameters that it owns are trained with the student, and never shipped.

    A subclass says what it needs in `student_signals` and `teacher_signals`, and may extend `Settings` with
    recipe keys of its own. The teacher's tensors arrive aligned with the student's tokens.
    """

    @dataclass(frozen=True)
    class Settings:
        # What the term is multiplied by; 0 turns it off.
        weight: NonNegative = 1.0

    student_signals = Signals()
    teacher_signals = Signals()
    # What the term is a mean over. By this, the parts of a batch that is split add up to the whole.
    mean_over: MeanOver = "rows"

    def __init__(self, settings: Any, student: Dimensions, teacher: Dimensions) -> None:
        super().__init__()
        self.settings = settings

    def forward(self, student: Outputs, teacher: Outputs, batch: Batch) -> Tensor:
        """A scalar, without the weight."""
        raise NotImplementedError
