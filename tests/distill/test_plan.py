import time
from dataclasses import replace

import pytest

from compress.model.shapes import Shape
from compress.model.student import Student
from distill import plan
from distill.recipe_sources import compose

STUDENT = Student(Shape(vocab_size=50).config(outputs=2, max_length=8))


def planner(minutes):
    """The usual work takes 155 s to label and 115 s to learn, which is what five minutes leave."""
    return plan.Planner(plan.Clock(time.monotonic()), minutes, object(), 10_000, 6.2e6 / 115, lambda: 0.0)


@pytest.mark.parametrize(("minutes", "growth"), [(None, 1), (1, 1), (5, 1), (20, 4**0.75), (10_000, 8)])
def test_time_to_spare_buys_more_rows_within_a_limit(minutes, growth):
    assert planner(minutes).growth() == pytest.approx(growth, rel=0.01)


@pytest.mark.parametrize(
    ("own", "settings", "epochs"),
    [
        (planner(None), {}, 4),
        (planner(30), {}, 12),
        (planner(30), {"training.epochs": 1}, 1),
        (planner(30), {"training.tokens": 155_000}, 0.1),
        (replace(planner(30), labeller=None), {}, 4),
        (replace(planner(30), spends=False), {}, 4),
    ],
)
def test_time_to_spare_buys_more_epochs_of_a_teachers_labels(own, settings, epochs):
    recipe = compose(None, None, settings, {})

    assert plan.settle_training(recipe, STUDENT, 1_550_000, own.most_epochs()).epochs == epochs


@pytest.mark.parametrize(
    ("source", "settings", "optimiser"),
    [
        (None, {}, "muon"),
        (None, {"training.optimiser": "adamw"}, "adamw"),
        (None, {"student.checkpoint": "trained"}, "adamw"),
        (None, {"inherit.blocks": True}, "adamw"),
        ("labels-only", {}, "adamw"),
    ],
)
def test_muon_is_for_new_weights_with_a_teacher(source, settings, optimiser):
    recipe = compose(source, None, {"inherit.blocks": False} | settings, {})

    assert plan.settle_training(recipe, STUDENT, 1000).optimiser == optimiser
