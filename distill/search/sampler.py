"""The default sampler: Gaussian processes predict each objective, and it picks what adds most hypervolume.

A study has a few dozen trials, and its presets lie on one line through the space. TPE stays near that line.
Optuna's own `GPSampler` leaves it, but learns nothing from the points that are rejected for their size, so it
keeps proposing them, and it takes seconds for each. This one fits no hyperparameters.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from optuna import Study
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import RandomSampler
from optuna.search_space import intersection_search_space
from optuna.trial import FrozenTrial, TrialState

from distill.search.axes import rounded

Array = NDArray[np.float64]

_CANDIDATES, _BUDGETS = 1000, 256
# The length scale's square grows with the number of axes, as distances do (Hvarfner et al., 2024).
_SQUARED_LENGTH_PER_AXIS = 0.225
# The variance of the noise, as a share of the values'. Sizes have none, and merits vary with the seed.
_COST_NOISE, _MERIT_NOISE = 0.01, 0.1


class HypervolumeSampler(RandomSampler):
    """Maximises the first objective and minimises the others. Until `startup` trials finish, it is random."""

    def __init__(self, seed: int, startup: int) -> None:
        super().__init__(seed)
        self._random, self._startup = np.random.default_rng(seed), startup

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        finished = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
        return intersection_search_space(finished) if len(finished) >= self._startup else {}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        if not search_space:
            return {}
        trials = [t for t in study.get_trials(deepcopy=False) if search_space.keys() <= t.params.keys()]
        drawn = [self._draw(distribution) for distribution in search_space.values()]
        points = [dict(zip(search_space, values, strict=True)) for values in zip(*drawn, strict=True)]
        tried = {_as_trained(t.params, search_space) for t in trials}
        points = [point for point in points if _as_trained(point, search_space) not in tried]
        if not points:
            return {}
        model = _Model(search_space, trials)
        excess = model.excess(points)
        points = [point for point, each in zip(points, excess, strict=True) if each == excess.min()]
        # A running trial is believed to turn out as predicted, so that workers try different things.
        running = [t.params for t in trials if t.state == TrialState.RUNNING]
        predicted = model.optimistic_values([*points, *running])
        known = np.concatenate([model.values, predicted[len(points) :]])
        return points[self._most_gain(predicted[: len(points)], known)]

    def _draw(self, distribution: BaseDistribution) -> list[Any]:
        if isinstance(distribution, CategoricalDistribution):
            choices = distribution.choices
            return [choices[index] for index in self._random.integers(len(choices), size=_CANDIDATES)]
        assert isinstance(distribution, IntDistribution | FloatDistribution)
        low, high, step = distribution.low, distribution.high, distribution.step
        shares = self._random.random(_CANDIDATES)
        if distribution.log:
            values = low * (high / low) ** shares
        elif step:
            values = low + step * np.floor(shares * (round((high - low) / step) + 1))
        else:
            values = low + (high - low) * shares
        values = values.clip(low, high)
        return list(
            (values.round().astype(int) if isinstance(distribution, IntDistribution) else values).tolist()
        )

    def _most_gain(self, candidates: Array, known: Array) -> int:
        """Returns the candidate that most raises the best merit within a budget, over random budgets."""
        costs = np.concatenate([candidates, known])[:, 1:]
        budgets = self._random.uniform(costs.min(0), costs.max(0), (_BUDGETS, costs.shape[1]))

        def merit_within_budgets(values: Array) -> Array:
            fits = (values[:, None, 1:] <= budgets).all(-1)
            return np.where(fits, values[:, :1], known[:, 0].min() - known[:, 0].std())

        gains = (merit_within_budgets(candidates) - merit_within_budgets(known).max(0)).clip(min=0).mean(1)
        # Where nothing gains, the highest merit is the best guess.
        return int(np.lexsort([candidates[:, 0], gains])[-1])


class _Model:
    """Predicts a point's objectives and constraints from the trials so far."""

    def __init__(self, space: Mapping[str, BaseDistribution], trials: list[FrozenTrial]) -> None:
        self._space, self._trials = space, trials
        self._finished = [t for t in trials if t.state == TrialState.COMPLETE]
        self.values = np.array([t.values for t in self._finished])

    def excess(self, points: Sequence[Mapping[str, Any]]) -> Array:
        """Returns by how much each point is expected to break the constraints; 0 if it meets them."""
        total = np.where(self._is_near_a_failure(points), np.inf, 0.0)
        for name in sorted({name for t in self._trials for name in t.constraints}):
            measured = [t for t in self._trials if name in t.constraints]
            values = np.array([t.constraints[name] for t in measured])
            total += self._predict(points, measured, values, _COST_NOISE)[0].clip(min=0)
        return total

    def optimistic_values(self, points: Sequence[Mapping[str, Any]]) -> Array:
        """Returns a row for each point: its merit plus a standard deviation, and then its costs."""
        merits, *costs = self.values.T
        mean, deviation = self._predict(points, self._finished, merits, _MERIT_NOISE)
        costs = [self._predict(points, self._finished, each, _COST_NOISE)[0] for each in costs]
        return np.stack([mean + deviation, *costs], axis=1)

    def _is_near_a_failure(self, points: Sequence[Mapping[str, Any]]) -> NDArray[np.bool_]:
        """Whether each point's nearest trial diverged or could not be built: cliffs that no kernel fits."""
        ended = [t for t in self._trials if t.state.is_finished()]
        failed = np.array([t.state != TrialState.COMPLETE and not t.constraints for t in ended])
        likeness = _kernel(self._encode(points), self._encode([t.params for t in ended]))
        return np.asarray(failed[likeness.argmax(1)])

    def _predict(
        self, points: Sequence[Mapping[str, Any]], trials: list[FrozenTrial], values: Array, noise: float
    ) -> tuple[Array, Array]:
        """Returns the posterior mean and standard deviation (Rasmussen and Williams, 2006, section 2.2)."""
        seen, new = self._encode([t.params for t in trials]), self._encode(points)
        cross = _kernel(new, seen)
        weights = np.linalg.solve(_kernel(seen, seen) + noise * np.eye(len(seen)), cross.T).T
        variance = (1 - (weights * cross).sum(1)).clip(min=0)
        return values.mean() + weights @ (values - values.mean()), values.std() * np.sqrt(variance)

    def _encode(self, points: Sequence[Mapping[str, Any]]) -> Array:
        """Returns coordinates in length scales. Two choices are as far apart as the ends of a range."""
        columns = []
        for key, distribution in self._space.items():
            values = np.array([distribution.to_internal_repr(point[key]) for point in points])
            if isinstance(distribution, CategoricalDistribution):
                columns += [(values == index) / np.sqrt(2) for index in range(len(distribution.choices))]
            elif isinstance(distribution, IntDistribution | FloatDistribution):
                scale = np.log if distribution.log else np.positive
                columns.append(scale(values) / (scale(distribution.high) - scale(distribution.low) or 1))
        axes = max(1, sum(not distribution.single() for distribution in self._space.values()))
        return np.stack(columns, axis=1) / math.sqrt(_SQUARED_LENGTH_PER_AXIS * axes)


def _as_trained(point: Mapping[str, Any], keys: Iterable[str]) -> tuple[Any, ...]:
    return tuple(rounded(point[key]) for key in keys)


def _kernel(left: Array, right: Array) -> Array:
    squared_distances = (left**2).sum(1)[:, None] + (right**2).sum(1) - 2 * left @ right.T
    return np.asarray(np.exp(-squared_distances / 2))
