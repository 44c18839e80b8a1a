import random
from dataclasses import replace

import optuna

from distill.report.study import TrialMetrics
from distill.search.bands import promoted
from distill.search.results import frontier
from distill.search.settings import Sizes

SIZES = Sizes("params", 100, 10_000)


def metrics(*rows):
    return {n: TrialMetrics(row[0], row[1], row[1], 1, 1.0, (*row, 1.0)[2]) for n, row in enumerate(rows)}


def test_the_frontier_is_optunas():
    rng = random.Random(0)
    rows = [(rng.random(), rng.randint(100, 9999), rng.random()) for _ in range(60)]
    study = optuna.create_study(directions=["maximize", "minimize", "minimize"])
    study.add_trials([optuna.trial.create_trial(values=row) for row in rows])

    assert frontier(metrics(*rows), ["params", "p95_ms"]) == {trial.number for trial in study.best_trials}


def test_of_equals_only_the_first_is_on_the_frontier():
    assert frontier(metrics((0.9, 100), (0.9, 100), (0.9, 200)), ["params"]) == {0}


def test_the_best_of_each_band_goes_on_even_if_a_smaller_one_is_a_little_ahead():
    shorts = metrics((0.80, 110), (0.82, 200), (0.86, 900), (0.85, 1100), (0.84, 9000), (0.85, 9900))

    assert promoted(shorts, SIZES, None, 3, rows=500) == [1, 2, 5]


def test_a_band_that_is_clearly_behind_does_not():
    shorts = metrics((0.80, 110), (0.86, 900), (0.5, 1000), (0.70, 9000))

    assert promoted(shorts, SIZES, None, 3, rows=500) == [0, 1]


def test_a_quick_model_goes_on_when_latency_is_an_objective():
    shorts = metrics((0.80, 110, 5.0), (0.86, 9000, 5.0), (0.75, 9100, 1.0), (0.7, 9200, 5.0))

    assert promoted(shorts, SIZES, None, 2, rows=500) == [0, 1]
    assert promoted(shorts, SIZES, "p95_ms", 2, rows=500) == [0, 1, 2]


def test_distance_decides_where_it_was_measured_whatever_the_score():
    scored = metrics((0.90, 110), (0.80, 120), (0.85, 130), (0.9, 9000), (0.9, 9100), (0.99, 9200))
    shorts = {n: replace(scored[n], distance=each) for n, each in enumerate([12, 10, 11, 11, 9, 13])}

    assert promoted(shorts, SIZES, None, 2, rows=500) == [1, 4]
    assert promoted(shorts, SIZES, None, 2, rows=500, each=2) == [1, 2, 4, 3]
    # The others are too far behind a smaller trial.
    assert promoted(shorts | {1: replace(shorts[1], distance=8)}, SIZES, None, 2, rows=500, each=2) == [1, 4]
