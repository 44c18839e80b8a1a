"""The default sampler, on Optuna studies whose objectives are formulas."""

import math

import numpy as np
import optuna
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState, create_trial
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

from distill.search.sampler import HypervolumeSampler, _Model

SPACE = {
    "words": IntDistribution(100, 10_000, log=True),
    "width": IntDistribution(32, 128, step=16),
    "rate": FloatDistribution(0.001, 0.1, log=True),
    "mixer": CategoricalDistribution(["lstm", "attention", None]),
}


def merit_and_size(point):
    words, width = math.log10(point["words"]), math.log10(point["width"])
    merit = 0.2 * words + width - 0.3 * math.log10(point["rate"] / 0.03) ** 2 + 0.2 * (point["mixer"] is None)
    return [merit, words + width]


def new_study(sampler, costs=1):
    return optuna.create_study(directions=["maximize"] + ["minimize"] * costs, sampler=sampler)


def hypervolume(study):
    """The mean over budgets of the best merit that fits."""
    values = [trial.values for trial in study.best_trials]
    return np.mean(
        [max((m for m, size in values if size <= most), default=1) for most in np.arange(3.5, 6, 0.1)]
    )


@pytest.mark.parametrize("seed", range(3))
def test_it_beats_random_search_with_twice_the_trials(seed):
    ours, chance = new_study(HypervolumeSampler(seed, 4)), new_study(optuna.samplers.RandomSampler(seed))
    for study, trials in ((ours, 20), (chance, 40)):
        for _ in range(trials):
            trial = study.ask(SPACE)
            study.tell(trial, merit_and_size(trial.params))

    assert hypervolume(ours) > hypervolume(chance)


def test_it_finds_a_peak_inside_a_single_axis():
    study = new_study(HypervolumeSampler(0, 4))
    for _ in range(16):
        trial = study.ask({"rate": FloatDistribution(0.001, 0.005, log=True)})
        study.tell(trial, [-(math.log(trial.params["rate"] / 0.003) ** 2), 1])

    rates = [float(f"{trial.params['rate']:.3g}") for trial in study.trials]
    assert len(set(rates)) == 16 and np.median(rates[4:]) == pytest.approx(0.003, rel=0.2)


def test_it_learns_from_rejected_and_failed_points():
    """Nine tenths of the space are too large or diverge, and the merit rises towards both."""
    space = {"size": FloatDistribution(0, 1), "rate": FloatDistribution(0, 1)}
    study = new_study(HypervolumeSampler(0, 4))
    for size, rate in [(0.0, 0.1), (0.1, 0.2), (0.15, 0.0), (0.05, 0.3)]:
        study.enqueue_trial({"size": size, "rate": rate})
    for _ in range(30):
        trial = study.ask(space)
        size, rate = trial.params["size"], trial.params["rate"]
        if rate > 0.5:
            study.tell(trial, state=TrialState.FAIL)
            continue
        trial.set_constraint("size", size - 0.2)
        if size > 0.2:
            study.tell(trial, state=TrialState.PRUNED)
        else:
            study.tell(trial, [size + rate, size])

    # Chance finishes 2 of these 20. Closing in on an edge by halves loses every other one.
    assert sum(trial.state == TrialState.COMPLETE for trial in study.trials[10:]) >= 7


def test_a_small_space_is_covered_before_any_point_is_repeated_though_none_has_ended():
    space = {"depth": IntDistribution(1, 4), "sharing": CategoricalDistribution([True, False])}
    space |= {"fixed": IntDistribution(3, 3), "keep": FloatDistribution(0.1, 0.3, step=0.1)}
    study = new_study(HypervolumeSampler(0, 1), costs=2)
    study.tell(study.ask(space), [1, 1, 1])

    for _ in range(24):
        study.ask(space)

    points = [tuple(round(value, 6) for value in trial.params.values()) for trial in study.trials]
    assert len(set(points[:24])) == len(set(points)) == 24


def test_its_predictions_are_scikit_learns():
    space, seen, new = {"x": FloatDistribution(0, 1)}, [0.1, 0.3, 0.4, 0.8], [0.0, 0.35, 1.0]
    merits = [2.0, 3.5, 3.0, 1.0]
    trials = [
        create_trial(params={"x": x}, distributions=space, values=[merit, x])
        for x, merit in zip(seen, merits, strict=True)
    ]
    oracle = GaussianProcessRegressor(RBF(math.sqrt(0.225)), alpha=0.1, optimizer=None, normalize_y=True)
    mean, deviation = oracle.fit(np.c_[seen], merits).predict(np.c_[new], return_std=True)

    predicted = _Model(space, trials).optimistic_values([{"x": x} for x in new])

    assert predicted[:, 0] == pytest.approx(mean + deviation)
