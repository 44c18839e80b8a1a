"""What a release stored must open in every later one. Never regenerate a folder under `released/`."""

import numpy as np
import pytest

import decoct
from distill.config.sources import compose
from distill.report.result import Result
from distill.teachers.backbone import load_backbone
from tests.native_models import nearly
from tests.places import RELEASED

# Texts, and the logits that each folder gave when it was written. Format 3 has every mixer, reversibly.
GAVE = {
    "format-1": (
        ["the film is good", "the plot is very dull , and zzz"],
        [[2.9593, -2.2435], [-3.9188, 3.5009]],
    ),
    "format-3": (
        [("the film is good", "the plot is very dull"), ("the plot is dull", "the film is good , and zzz")],
        [[-6.3276, 5.2633], [3.4790, -3.2221]],
    ),
}


@pytest.mark.parametrize("name", GAVE)
def test_its_graph_and_its_float_weights_give_the_answers_that_they_gave(name):
    folder, (texts, logits) = RELEASED / name, GAVE[name]

    np.testing.assert_allclose(decoct.load(folder).logits(texts), logits, atol=1e-3)
    np.testing.assert_allclose(load_backbone(str(folder)).predictor().logits(texts), logits, atol=0.05)


@pytest.mark.parametrize("opened", [decoct.load, lambda folder: load_backbone(str(folder)).predictor()])
def test_a_tagger_finds_the_entities_that_it_found(opened):
    [found] = opened(RELEASED / "format-2").predict(["the film is very good the plots is dull"])

    assert [(each["label"], each["text"]) for each in found["entities"]] == [
        ("thing", "film"),
        ("opinion", "very good"),
        ("thing", "plots"),
        ("opinion", "dull"),
    ]


@pytest.mark.parametrize("opened", [decoct.load, lambda folder: load_backbone(str(folder)).predictor()])
def test_a_translator_writes_what_it_wrote(opened):
    found = opened(RELEASED / "format-4").predict(["the film is very good", "the plot is dull"])

    assert [each["text"] for each in found] == ["bad is the film", "fine is the plot"]


def test_a_recipe_keeps_its_values():
    recipe = compose(RELEASED / "format-1" / "recipe.yaml", None, {}, {})

    assert (recipe.training.learning_rate, recipe.losses["soft"].temperature) == pytest.approx((0.016, 3.3))
    assert (recipe.training.optimiser, recipe.transfer.splice_rate) == ("adamw", 0)
    assert (recipe.inherit.components, recipe.inherit.dropout) == (0, 0.1)
    assert compose(recipe.to_data(), None, {}, {}) == recipe


@pytest.mark.parametrize(
    ("name", "task", "params"),
    [
        ("format-1", "classification", 10_962),
        ("format-2", "tagging", 11_061),
        ("format-3", "classification", 10_498),
        ("format-4", "translation", 20_122),
    ],
)
def test_its_recipe_and_figures_read(name, task, params):
    assert compose(RELEASED / name / "recipe.yaml", None, {}, {}).task == task
    assert Result.load(RELEASED / name).params == params


def test_a_native_model_gives_the_answers_that_it_gave():
    found = decoct.load(RELEASED / "native-1").predict(["the film is good", "The CAFÉ 电影, zzz"])

    assert found == nearly(
        [
            {"label": "two", "score": 0.698951, "familiarity": 0.3612, "trusted": True},
            {"label": "two", "score": 0.51356, "familiarity": 0.3967, "trusted": False},
        ]
    )
