"""A language model, distilled and searched."""

import re

import pytest

import decoct
from distill.report.closing import as_text
from distill.report.origin import saved_section
from tests import toy_generators
from tests.distill.commands.generators.settings import QUICK, QUIET

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def language_model(home):
    settings = QUIET | {"training.epochs": 6, "training.learning_rate": 0.01}
    return decoct.finetune(home / "gpt2", home / "train.txt", home / "lm", settings=settings)


def test_a_language_model_gains_by_its_teacher(home, language_model):
    settings = QUICK | {"student.mixer": "gru", "training.epochs": 20, "training.batch_tokens": 128}
    few = toy_generators.sources(40)

    made = decoct.distill(
        language_model.folder, few, home / "small", test=home / "test.txt", settings=settings, baseline=True
    )

    assert made.metric == "perplexity"
    assert made.teacher_score < made.score < made.baseline.score
    # Or part of the gain would be the optimiser's.
    assert {saved_section(each.folder, "training")["optimiser"] for each in (made, made.baseline)} == {"muon"}
    assert re.search(rf"on text alone +{made.baseline.score:,.1f}", as_text(made))
    [answer, long] = decoct.load(made.folder, max_new_tokens=1).predict(["the film", "so " * 50 + "the film"])
    assert (answer["text"], answer["cut"], long["cut"]) == (" is", False, True)


@pytest.mark.usefixtures("forked_workers")
def test_a_search_of_language_models_steers_by_compression(home, language_model):
    settings = QUIET | {
        "transfer.augmented": 0,
        "training.epochs": 2,
        "search.finalists": 1,
        "data.val_rows": 20,
    }

    study = decoct.search(
        language_model.folder,
        home / "train.txt",
        home / "study",
        trials=2,
        min_params="20k",
        max_params="60k",
        settings=settings,
    )

    found = decoct.evaluate(study.recommended, home / "test.txt")
    assert found.metric == "compression" and 0.5 < found.score < 1
