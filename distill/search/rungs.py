"""How long a study's rungs are, and how `--minutes` shrinks the first so that new shapes are still tried."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from distill.config.recipe import Recipe
from distill.search.axes import Space
from distill.training.schedule import COOLDOWN

# Under `--minutes`, the short runs get this share of the time that is left once the rows are labelled.
SHORT_TIME = 0.4
# A trial's seconds outside training: a fixed part, and the tokens of the transfer set that add one more.
_FIXED_SECONDS, _TOKENS_A_SECOND = 8.0, 400_000
_MOST_SHORT_TO_CONTINUE = 0.5


@dataclass(frozen=True)
class Rungs:
    """The shares of a full run's epochs at which the rungs end.

    With a `planned` share, each trial follows one schedule of that length, and a rung goes on from the last
    one's checkpoint. Without, there is no middle rung, and the short and the full run each start afresh.
    """

    short: float
    planned: float | None = None

    @classmethod
    def of(cls, recipe: Recipe, space: Space, short: float, asked_short: float) -> "Rungs":
        """Returns the rungs for a first one of `short`, which `--minutes` may have made less than asked.

        Early in a run that has stages or prunes, the student is not yet what it will be. The checkpoints of
        a pretrained student would be too large to keep for every trial.
        """
        [first, *later] = recipe.stages.values()
        is_one_piece = not (later or first.prune or first.earlier_plans or recipe.student.checkpoint)
        varies_stages = any(key.startswith(("prune.", "stages.")) for key in space)
        if is_one_piece and not varies_stages and asked_short <= _MOST_SHORT_TO_CONTINUE:
            return cls(short, round(short / asked_short, 4))
        return cls(short)

    @classmethod
    def stored_in(cls, setup: Mapping[str, Any]) -> "Rungs":
        return cls(setup["short_share"], setup.get("planned_share"))

    @property
    def middle(self) -> float | None:
        return self.planned and round(math.sqrt(self.short * self.planned), 4)

    def work(self, start: float, end: float) -> float:
        """Returns what a rung before the last costs, in full runs."""
        return end * (1 + COOLDOWN) - start if self.planned else end


def short_runs_within(
    seconds: float, trials: int, most_share: float, full_seconds: float, tokens: int
) -> tuple[float, int]:
    """Returns a short run's share of a full one, and how many such runs fit in `seconds` of the workers.

    Below a point it gives fewer trials and no shorter ones, whose time would go mostly on setting them up.
    """
    fixed, whole = _FIXED_SECONDS + tokens / _TOKENS_A_SECOND, (1 + COOLDOWN) * full_seconds
    share = min(most_share, float(f"{max(fixed, seconds / trials - fixed) / whole:.2g}"))
    return share, min(trials, max(0, int(seconds / (fixed + share * whole))))
