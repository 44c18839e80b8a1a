"""A rung of successive halving: a part of one training run, which a later rung takes further."""

from dataclasses import dataclass
from pathlib import Path

from distill.training.schedule import Stage


@dataclass(frozen=True)
class Rung:
    """Trains a run of one stage from `start` to `end`, which are shares of its planned steps.

    It goes on from the `checkpoint`. Without that file it starts from step 0, and ends with the same weights.
    """

    checkpoint: Path
    start: float
    end: float
    is_last: bool

    def applied_to(self, stage: Stage) -> Stage:
        """Returns the stage paused at `end`, or for the last rung, with its decay spread until `end`."""
        start, end = (max(1, round(share * stage.steps)) for share in (self.start, self.end))
        if not self.is_last:
            return stage.paused_at(end)
        # A last rung that is resumed has its length in its stored plan already.
        if self.end == 1 or stage.resizes or start >= stage.steps:
            return stage
        return stage.resized(start, max(end, start + 1))
