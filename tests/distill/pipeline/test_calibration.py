"""Calibrated scores, `familiarity` and `trusted`, from a whole run to the exported file."""

import json
import random

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

import decoct
from compress.export.folder import load_student
from compress.model.familiarity import Familiarity
from compress.model.heads import pool
from compress.model.outputs import LOGITS
from compress.model.shapes import Shape
from compress.runtime.classifier import MultiLabelClassifier, rank
from compress.runtime.loading import load_tokenizer
from compress.runtime.session import feed, open_session
from compress.task import TaskSpec, Trust
from tests import toys
from tests.places import RELEASED

FOREIGN = ["what is the weather in paris", "der film war sehr gut", "qwzx kjhg 7781", "很好吃，送餐很快"]


def noisy(count, seed):
    """Toy rows of which a fifth have the other label."""
    rng = random.Random(seed)
    return [
        (text, rng.choice(toys.LABELS) if rng.random() < 0.4 else label)
        for text, label in toys.sentences(count, seed)
    ]


@pytest.fixture(scope="module")
def model(distilled):
    return decoct.load(distilled.folder)


def test_ordinary_rows_are_trusted_and_foreign_ones_are_not(model, distilled, files):
    ordinary = model.predict([row.text for row in decoct.data(files / "test.csv").examples])

    assert np.mean([answer["trusted"] for answer in ordinary]) == distilled.trusted_share > 0.85
    assert 0.3 < np.mean([answer["familiarity"] for answer in ordinary]) < 0.75
    assert [(answer["familiarity"], answer["trusted"]) for answer in model.predict(FOREIGN)] == [
        (0, False)
    ] * 4


def test_blank_text_is_not_trusted_and_logits_have_no_extra_column(model):
    assert model.one(" ") == {"label": None, "score": None, "familiarity": None, "trusted": False}
    assert model.logits(["the film is good", "the plot is dull " * 100]).shape == (2, 2)


def test_plain_onnx_runtime_gives_the_score_and_torchs_familiarity_with_padding(model, distilled):
    texts = ["the film is good", "the plot is very dull , and the cast is bad", *FOREIGN]
    tokenizer, student = load_tokenizer(distilled.folder), load_student(distilled.folder)
    tokenizer.enable_padding()
    ids, mask = (
        np.array([getattr(e, part) for e in tokenizer.encode_batch(texts)])
        for part in ("ids", "attention_mask")
    )

    logits, familiarity = open_session(distilled.folder / "model.onnx", 1).run(None, feed(ids, mask))

    ids, mask = torch.from_numpy(ids), torch.from_numpy(mask)
    with torch.no_grad():
        pooled = pool(student.encoder(student.embeddings(ids), mask, LOGITS)[0], mask, "mean")
    np.testing.assert_allclose(familiarity[:, 0], student.familiarity(pooled, ids, mask), atol=0.03)
    scores = [answer["score"] for answer in model.predict(texts)]
    np.testing.assert_allclose(torch.from_numpy(logits).softmax(1).amax(1), scores, atol=1e-4)


def test_a_stored_model_claims_nothing():
    assert decoct.load(RELEASED / "format-1").one("the film is good").keys() == {"label", "score"}


@pytest.mark.slow
@pytest.mark.parametrize(("ignore_labels", "basis"), [(False, "gold"), (True, "teacher")])
def test_scores_match_noisy_gold_or_else_the_teacher(teacher_folder, tmp_path, ignore_labels, basis):
    rows, settings = noisy(4000, seed=2), toys.quick({"transfer.rows": 500, "transfer.augmented": 0})
    result = decoct.distill(
        teacher_folder, rows, tmp_path / "tiny", settings=settings, ignore_labels=ignore_labels
    )
    model, fresh = decoct.load(result.folder), noisy(2000, seed=3)

    answers = model.predict([text for text, _ in fresh])

    mean_score = np.mean([answer["score"] for answer in answers])
    assert (
        result.calibration["to"] == basis
        and result.calibration["note"] in (result.folder / "README.md").read_text()
    )
    if ignore_labels:
        assert mean_score > 0.95
        return
    right = [answer["label"] == label for answer, (_, label) in zip(answers, fresh, strict=True)]
    assert mean_score == pytest.approx(np.mean(right), abs=0.06) and mean_score < 0.88
    # Another scaling of the logits would gain little.
    margins = np.diff(model.logits([text for text, _ in fresh]))
    refitted = LogisticRegression(fit_intercept=False).fit(
        margins, [label == toys.LABELS[1] for _, label in fresh]
    )
    assert refitted.coef_[0, 0] == pytest.approx(1, abs=0.3)


@pytest.mark.slow
def test_validation_rows_that_are_phrases_of_training_rows_are_not_calibrated_on(teacher_folder, tmp_path):
    train = [
        (f"{text} , and the story is {text.split()[-1]}", label)
        for text, label in toys.sentences(100, seed=4)
    ]
    others = [
        (f"{word} {noun} {filler}", "POSITIVE")
        for word in toys.GOOD
        for noun in toys.NOUNS[:2]
        for filler in toys.FILLERS[:2]
    ]
    settings = toys.quick({"training.epochs": 0.2, "transfer.augmented": 0})

    result = decoct.distill(
        teacher_folder, train, tmp_path / "tiny", val=toys.sentences(100, seed=4) + others, settings=settings
    )

    assert result.calibration["rows"] == len(others)


@pytest.mark.slow
def test_a_stored_recipe_that_fills_its_budget_keeps_its_student(distilled, tmp_path, capsys):
    config = json.loads((distilled.folder / "config.json").read_text())["shape"]
    most = distilled.params - config["vocab_size"]
    recipe = (distilled.folder / "recipe.yaml").read_text().replace("max_params: null", f"max_params: {most}")
    (tmp_path / "recipe.yaml").write_text(recipe)
    settings = {"training.epochs": 0.1, "tracking.enabled": False}

    again = decoct.distill(recipe=tmp_path / "recipe.yaml", out=tmp_path / "again", settings=settings)

    assert load_student(again.folder).config.vocab_size == config["vocab_size"]
    assert again.trusted_share is None and "no room" in capsys.readouterr().err


def test_familiarity_is_the_share_of_rows_that_were_less_familiar():
    values = np.random.default_rng(0).normal(size=4000)
    quantiles = np.quantile(values, np.linspace(0, 1, 41)).tolist()

    for value in (-9, -1.5, 0, 0.7, 9):
        assert rank(quantiles, value) == pytest.approx((values < value).mean(), abs=0.005)
    assert rank([1.0, 1.0, 1.0], 1.0) == 1


def test_an_unseen_class_is_far_from_every_prototype():
    config = Shape(vocab_size=9, hidden_size=16).config(outputs=4, max_length=8)
    head, generator = (
        Familiarity(type(config)(**vars(config) | {"prototypes": 8})),
        torch.Generator().manual_seed(0),
    )
    labels = torch.arange(500) % 5
    states = torch.eye(16)[labels] + 0.1 * torch.randn(500, 16, generator=generator)

    head.fit_prototypes(states[labels < 4], labels[labels < 4])

    assert head.similarity(states[labels == 4]).max() < head.similarity(states[labels < 4]).min()


def test_one_familiar_window_does_not_make_a_long_text_of_several_labels_trusted():
    tokenizer, good = toys.tokenizer(), toys.tokenizer().token_to_id("good")
    tokenizer.enable_truncation(16)

    def forward(ids, segments):
        has_the_word = (ids == good).any(1, keepdims=True)
        return np.where(has_the_word, [5.0, -5.0, 1.0], [-5.0, -5.0, -1.0])

    model = MultiLabelClassifier(tokenizer, forward, "ab", TaskSpec("multi-label", trust=Trust((0.0, 1.0))))
    short, long = model.predict(["good", "good" + " plot" * 200])

    assert (short["labels"], short["trusted"], long["labels"], long["trusted"]) == (["a"], True, ["a"], False)


@pytest.mark.slow
@pytest.mark.parametrize(("wrong_share", "is_known"), [(0, True), (0.2, False)])
def test_words_that_only_validation_rows_have_are_left_out_if_the_teacher_knows_those_rows(
    wrong_share, is_known, teacher_folder, tmp_path
):
    sentences = enumerate(text for text, _ in toys.sentences(400, seed=4))
    texts = [f"{text} {number}" if number % 2 else text for number, text in sentences]
    rng, rows = random.Random(0), []
    for text, answer in zip(texts, decoct.load(teacher_folder).predict(texts), strict=True):
        other = toys.LABELS[answer["label"] == toys.LABELS[0]]
        rows.append((text, other if rng.random() < wrong_share else answer["label"]))

    settings = toys.quick({"transfer.augmented": 0, "training.epochs": 1})
    result = decoct.distill(teacher_folder, rows, tmp_path / "tiny", settings=settings)

    assert ("the words that only they have were left out" in result.calibration["note"]) == is_known
