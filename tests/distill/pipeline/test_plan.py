from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from compress.errors import DecoctError
from compress.model.shapes import Shape
from distill.config.sources import compose
from distill.pipeline.data import limit_rows
from distill.pipeline.defaults import epochs_to_allow_for, resolve_training
from distill.pipeline.plan import Plan
from distill.pipeline.time_budget import Clock, Costs, TimeBudget
from distill.transfer.corpus import Inputs

STUDENT = Shape(vocab_size=50).config(outputs=2, max_length=8)


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path):
    monkeypatch.setenv("DECOCT_HOME", str(tmp_path))


def budget(minutes):
    """The usual work takes 155 s to label and 115 s to learn, which is what five minutes leave."""
    teacher = SimpleNamespace(cache_bytes=lambda lengths: 20 * lengths.sum())
    return TimeBudget(Clock(), minutes, teacher, Costs(6.2e6 / 115, lambda: 0.0, labelling_speed=10_000))


@pytest.mark.parametrize(("minutes", "growth"), [(None, 1), (1, 1), (5, 1), (20, 4**0.75), (10_000, 8)])
def test_time_to_spare_buys_more_rows_within_a_limit(minutes, growth):
    assert budget(minutes).growth() == pytest.approx(growth, rel=0.01)


@pytest.mark.parametrize(("cap", "growth"), [("40MB", 1), ("124MB", 2)])
def test_the_rows_grow_into_at_most_half_of_the_cache(cap, growth, monkeypatch):
    monkeypatch.setenv("DECOCT_CACHE_SIZE", cap)

    assert budget(10_000).growth() == pytest.approx(growth)


@pytest.mark.parametrize(("tokens", "epochs"), [(1_000_000, 4), (1_700_000, 3), (4_000_000, 3)])
def test_epochs_go_down_to_three_before_any_of_the_users_rows_is_cut(tokens, epochs):
    lengths = np.full(tokens // 100, 100)
    missing = np.ones(len(lengths), bool)

    fitting = budget(5).rows_that_fit(lengths, missing, own=len(lengths))

    affordable = 270 / (1 / 10_000 + epochs * 115 / 6.2e6)
    assert 100 * fitting == pytest.approx(min(tokens, affordable), rel=0.01)


@pytest.mark.parametrize(
    ("settings", "labelling_cost", "epochs"),
    [({}, 1, 4), ({}, 10, 6), ({}, 100, 8), ({"student.checkpoint": "trained"}, 100, 4)],
)
def test_a_slower_teacher_leaves_a_new_student_more_epochs_of_fewer_rows(settings, labelling_cost, epochs):
    plan = Plan.of(compose(None, None, settings, {}))

    assert epochs_to_allow_for(plan, STUDENT, labelling_cost) == pytest.approx(epochs)


def test_tokens_and_epochs_replace_one_another_and_are_refused_together():
    by_tokens = compose({"training": {"epochs": 3}}, None, {"training.tokens": 500}, {})
    by_epochs = compose({"training": {"tokens": 500}}, None, {"training.epochs": 3}, {})

    settled = [resolve_training(Plan.of(each), STUDENT, 1000).training for each in (by_tokens, by_epochs)]

    assert [(each.epochs, each.tokens) for each in settled] == [(0.5, None), (3, None)]
    with pytest.raises(DecoctError, match="in place of epochs"):
        compose(None, None, {"training.tokens": 500, "training.epochs": 3}, {})


@pytest.mark.parametrize(
    ("own", "settings", "epochs"),
    [
        (budget(None), {}, 4),
        (budget(30), {}, 12),
        (budget(30), {"training.epochs": 1}, 1),
        (budget(30), {"training.tokens": 155_000}, 0.1),
        (budget(30), {"stages.first.epochs": 2, "stages.then.losses": "[soft]"}, 4),
        (replace(budget(30), teacher=None), {}, 4),
        (replace(budget(30), fills=False), {}, 4),
    ],
)
def test_time_to_spare_buys_more_epochs_of_a_teachers_labels(own, settings, epochs):
    recipe = compose(None, None, settings, {})

    assert resolve_training(Plan.of(recipe), STUDENT, 1_550_000, own.most_epochs()).training.epochs == epochs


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

    assert resolve_training(Plan.of(recipe), STUDENT, 1000).training.optimiser == optimiser


@pytest.mark.parametrize(("given", "rows", "is_sampled"), [(None, 20, True), (20, 20, True), (10, 10, False)])
def test_rows_are_known_to_be_sampled_for_time_even_if_a_teacher_made_the_sample(given, rows, is_sampled):
    recipe = compose(None, None, {"budget.minutes": 0.001, "data.max_rows": given}, {})
    inputs = Inputs.read(recipe.data, [[f"row {n}" for n in range(50)]], [], [])

    settings, sampled = limit_rows(recipe, inputs, torch.device("cpu"))

    assert (settings.max_rows, sampled) == (rows, is_sampled)
