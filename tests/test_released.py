"""What a release stored must open in every later one. Never regenerate a folder under `released/`."""

from pathlib import Path

import numpy as np
import pytest

import decoct
from distill.recipe_sources import compose
from distill.report.result import Result
from distill.teacher.model import load_teacher

FOLDER = Path(__file__).parent / "released" / "format-1"
TEXTS = ["the film is good", "the plot is very dull , and zzz"]
LOGITS = [[2.9593, -2.2435], [-3.9188, 3.5009]]


def test_its_graph_gives_the_answers_that_it_gave():
    np.testing.assert_allclose(decoct.load(FOLDER).logits(TEXTS), LOGITS, atol=1e-3)


def test_its_float_weights_mean_what_they_meant():
    np.testing.assert_allclose(load_teacher(str(FOLDER)).predictor().logits(TEXTS), LOGITS, atol=0.05)


def test_its_recipe_and_figures_read():
    recipe = compose(FOLDER / "recipe.yaml", None, {}, {})

    assert (recipe.training.learning_rate, recipe.losses["soft"].temperature) == pytest.approx((0.016, 3.3))
    assert Result.load(FOLDER).params == 10_962
