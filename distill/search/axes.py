"""An axis of a search space: the values that one recipe key may take."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from compress.errors import DecoctError
from compress.settings import Positive, parse
from distill.config.recipe import Recipe
from distill.config.sources import compose


@dataclass(frozen=True)
class Range:
    """An axis of numbers, with both ends included. They are whole numbers if `low` is one."""

    low: int | float
    high: int | float
    step: Positive | None = None
    log: bool = False

    @property
    def whole(self) -> bool:
        return isinstance(self.low, int)


# The values of one recipe key: a range, or a tuple of choices.
Axis = Range | tuple[Any, ...]
Space = dict[str, Axis]


def read_axis(recipe: Recipe, key: str, given: object) -> Axis:
    """Parses the user's `search.space.<key>`, checking each value as that key of `recipe`."""
    where = f"search.space.{key}"

    def checked(value: object) -> Any:
        found = value_at(compose(recipe.to_data(), None, {}, {key: value}).to_data(), key)
        # A loss of weight 0 is not in a recipe at all.
        return 0.0 if found is None and key.endswith(".weight") else found

    if not isinstance(given, Mapping):
        choices = [checked(value) for value in (given if isinstance(given, list | tuple) else [given])]
        if not choices or any(isinstance(choice, list | dict) for choice in choices):
            raise DecoctError(f"{where} must list single values, as in [2, 4], or be {{low: 2, high: 8}}.")
        return tuple(dict.fromkeys(choices))
    span = parse(Range, given, where)
    low, high = checked(given["low"]), checked(given["high"])
    problems = {
        "is not a number, so list its choices": {type(low), type(high)} not in ({int}, {float}),
        "needs a low that is at most its high": span.low > span.high,
        "takes step or log, not both": span.log and span.step,
        "needs a low above 0 on a log scale": span.log and span.low <= 0,
        "needs a whole step": isinstance(low, int) and span.step and span.step % 1,
    }
    for problem, applies in problems.items():
        if applies:
            raise DecoctError(f"{where} {problem}.")
    if span.step:
        # Three steps of 0.3 come to a little under 0.9, which Optuna would lower by a whole step.
        top = low + span.step * math.floor((high - low) / span.step + 1e-9)
        high = type(low)(f"{top:.12g}")
    return Range(low, high, span.step, span.log)


def rounded(value: Any) -> Any:
    """Returns a drawn value as a trial uses it: a float has three digits."""
    return float(f"{value:.3g}") if isinstance(value, float) else value


def nearest(axis: Axis, value: Any) -> Any:
    """Returns the value on the axis that is closest to `value`."""
    number = isinstance(value, int | float)
    if not isinstance(axis, Range):
        numbers = [choice for choice in axis if number and isinstance(choice, int | float)]
        return value if value in axis else min(numbers, key=lambda n: abs(n - value), default=axis[0])
    inside = min(max(value if number else axis.high, axis.low), axis.high)
    if axis.step:
        inside = axis.low + axis.step * round((inside - axis.low) / axis.step)
    return round(inside) if axis.whole else float(inside)


def space_to_data(space: Space) -> dict[str, Any]:
    return {key: vars(axis) if isinstance(axis, Range) else list(axis) for key, axis in space.items()}


def space_from_data(data: Mapping[str, Any]) -> Space:
    return {key: Range(**axis) if isinstance(axis, dict) else tuple(axis) for key, axis in data.items()}


def value_at(values: Any, key: str) -> Any:
    for name in key.split(".", 2):
        values = values.get(name) if isinstance(values, dict) else None
    return values
