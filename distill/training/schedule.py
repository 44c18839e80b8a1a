"""A stage of training, and its learning rate at each step, even if its length changes on the way."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from distill.config.sections import EarlierPlans

_REWARMUP_STEPS = 8
# A paused stage takes this share of its steps again, as the learning rate falls to zero.
COOLDOWN = 0.25


@dataclass(frozen=True)
class Stage:
    """A run of training steps with its own losses, optimiser and learning-rate schedule.

    Before each of its `pruning_steps`, `cut` prunes the student, given how many pruning steps are left.
    `resizes` holds, for each change of its length, the step of the change and the length until then.
    A paused stage follows the schedule of `whole` up to the step `pause`, and then cools down.
    """

    name: str
    losses: tuple[str, ...]
    steps: int
    learning_rate: float
    pruning_steps: tuple[int, ...] = ()
    cut: Callable[[int], dict[str, float]] | None = None
    resizes: tuple[tuple[int, int], ...] = ()
    pause: int | None = None
    whole: "Stage | None" = None

    @property
    def first_steps(self) -> int:
        """The number of steps that was first planned."""
        return self.resizes[0][1] if self.resizes else self.steps

    def resized(self, step: int, steps: int) -> "Stage":
        """Returns the stage with another length from `step` on. Earlier steps keep their learning rates."""
        return replace(self, steps=steps, resizes=(*self.resizes, (step, self.steps)))

    def paused_at(self, step: int) -> "Stage":
        """Returns the stage's first steps, followed by a cooldown (Hägele et al., 2024).

        Weights that are taken at a high learning rate say little of how the whole stage would end.
        """
        return replace(self, steps=step + math.ceil(COOLDOWN * step), pause=step, whole=self)

    def rate(self, step: int, warmup: float) -> float:
        """Returns the learning rate at `step`. After pruning it warms up again, as the optimiser is new."""
        if self.whole and self.pause:
            left = min(1, (self.steps - step) / (self.steps - self.pause + 1))
            return left * self.whole.rate(min(step, self.pause - 1), warmup)
        since = min((step - cut for cut in self.pruning_steps if cut <= step), default=_REWARMUP_STEPS)
        share = schedule(self._position(step), self.first_steps, warmup)
        return self.learning_rate * share * min(1, (since + 1) / _REWARMUP_STEPS)

    def epochs(self, steps_an_epoch: int) -> float:
        """Returns the length in epochs, with enough decimals to give the same steps again."""
        return _ratio(self.steps, steps_an_epoch)

    def earlier_plans(self) -> EarlierPlans:
        """Returns the changes of length as a recipe stores them: in multiples of the final length."""
        return tuple((_ratio(step, self.steps), _ratio(steps, self.steps)) for step, steps in self.resizes)

    def with_earlier_plans(self, plans: EarlierPlans) -> "Stage":
        """Returns the stage with a recipe's `earlier_plans`. Changes that round to one step count once."""
        resizes, previous = [], 0
        for plan in plans:
            step, steps = (round(share * self.steps) for share in plan)
            if previous < step < min(steps, self.steps):
                resizes.append((step, steps))
                previous = step
        return replace(self, resizes=tuple(resizes))

    def _position(self, step: int) -> float:
        """Maps `step` onto the first plan. Each change spreads the rest of that plan over the new steps."""
        position, start = 0.0, 0
        for until, steps in (*self.resizes, (self.steps, self.steps)):
            stride = (self.first_steps - position) / (steps - start)
            if step < until:
                break
            position += stride * (until - start)
            start = until
        return position + stride * (step - start)


def schedule(step: float, steps: int, warmup: float) -> float:
    """Returns the share of the peak learning rate: linear warm-up, then linear decay towards zero."""
    rising = round(warmup * steps)
    return min(1, (step + 1) / rising) if step < rising else (steps - step) / (steps - rising)


def _ratio(part: int, whole: int) -> float:
    return round(part / whole, len(str(whole)) + 1)
