import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from transformers import pipeline

import decoct
from distill.config.sections import DataSettings
from distill.pipeline.data import PreparedData
from distill.pipeline.finetuning import bases
from distill.pipeline.finetuning.labels import infer_labels
from distill.report.closing import as_text
from distill.transfer.corpus import Inputs
from distill.transfer.task_inference import infer_task
from tests import toy_tasks, toys
from tests.faults import interrupted_at

pytestmark = pytest.mark.slow

QUICK = {"tracking.enabled": False, "training.epochs": 3, "training.learning_rate": 3e-3}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return toy_tasks.base(tmp_path_factory.mktemp("base"), embeds=True)


def finetune(base, files, out, settings=None, **options):
    settings = QUICK | (settings or {})
    return decoct.finetune(
        base, files / "train.csv", out, test=files / "test.csv", settings=settings, **options
    )


def accuracy_in_transformers(folder, files):
    rows = decoct.data(files / "test.csv").examples
    said = pipeline("text-classification", model=str(folder))([row.text for row in rows], batch_size=16)
    return np.mean([answer["label"] == row.label for answer, row in zip(said, rows, strict=True)])


def weights(folder):
    return {name.removeprefix("bert."): t for name, t in load_file(Path(folder, "model.safetensors")).items()}


def changed(base, folder):
    return {name for name, tensor in weights(base).items() if not torch.equal(tensor, weights(folder)[name])}


def test_in_full_it_saves_what_transformers_scores_the_same(base, files, tmp_path):
    made = finetune(base, files, tmp_path / "teacher", {"finetune.frozen": 1, "training.epochs": 6})

    assert made.score == accuracy_in_transformers(made.folder, files) > 0.9
    assert made.tfidf_score == 1.0
    assert {name.split(".")[2] for name in changed(base, made.folder) if "pooler" not in name} == {"1"}


def test_on_features_the_encoder_is_untouched_and_both_heads_are_scored(base, files, tmp_path):
    settings = {"training.epochs": 30, "training.learning_rate": 0.02}
    made = finetune(base, files, tmp_path / "teacher", settings, method="features")

    assert not changed(base, made.folder)
    assert made.score == decoct.evaluate(made.folder, files / "test.csv").score > 0.85
    assert made.stock_score == accuracy_in_transformers(made.folder, files)
    mix = load_file(made.folder / "layer_mix.safetensors")["mix"]
    assert not torch.allclose(mix.diff(), torch.ones(2), atol=0.01)

    again = finetune(base, files, made.folder, {"training.epochs": 0.1}, overwrite=True)
    assert again.method == "full" and not (made.folder / "layer_mix.safetensors").exists()


def test_a_stopped_run_resumes_to_the_same_weights_and_a_finished_one_is_kept(base, files, tmp_path):
    whole = finetune(base, files, tmp_path / "whole", {"training.epochs": 0.5})

    with interrupted_at(14):
        finetune(base, files, tmp_path / "broken", {"training.epochs": 0.5})
    assert (tmp_path / "broken.partial" / "checkpoint.safetensors").exists()

    resumed = finetune(base, files, tmp_path / "broken", {"training.epochs": 0.5})
    assert not changed(whole.folder, resumed.folder)
    assert finetune(base, files, tmp_path / "broken", {"training.epochs": 0.5}) == resumed
    with pytest.raises(decoct.DecoctError, match="--overwrite"):
        finetune(base, files, tmp_path / "broken")
    with pytest.raises(decoct.DecoctError, match="--overwrite"):
        finetune(base, files, tmp_path / "broken", {"training.epochs": 0.5, "training.weight_decay": 0.5})


def test_distill_makes_the_teacher_on_the_students_own_split_and_says_so(
    base, files, tmp_path, monkeypatch, capsys
):
    corpora, init = [], PreparedData.__init__

    def recording(self, *arguments, **named):
        init(self, *arguments, **named)
        corpora.append(self.corpus)

    monkeypatch.setattr(PreparedData, "__init__", recording)
    monkeypatch.setitem(bases.BASES, "English", (bases.Base(base, 1),) * 2)
    settings = toys.quick({"training.epochs": 0.05})

    result = decoct.distill(
        None, files / "train.csv", tmp_path / "tiny", settings=settings, metric="macro_f1"
    )

    teacher, *_, student = corpora
    assert teacher.val.texts == student.val.texts != [] and teacher.train.texts == student.train.texts
    said = capsys.readouterr().err
    assert all(words in said for words in ("For English on a", "Step 1 of 2", "Step 2 of 2"))
    made = json.loads((tmp_path / "tiny-teacher" / "metrics.json").read_text())
    assert (made["method"], made["metric"], made["score"]) == ("features", "macro_f1", result.teacher_score)
    assert result.score < result.tfidf_score and "TF-IDF wins" in as_text(result)


def test_a_taken_folder_is_refused_before_a_teacher_is_made(base, files, distilled):
    with pytest.raises(decoct.DecoctError, match="--overwrite"):
        decoct.distill(base, files / "train.csv", distilled.folder)
    assert not Path(f"{distilled.folder}-teacher").exists()


@pytest.mark.parametrize(
    ("rows", "options", "words"),
    [
        (["the film"] * 20, {}, "labelled rows"),
        ([(text, "a") for text, _ in toys.sentences(30, 0)], {}, "two labels"),
        (toys.sentences(30, 0), {"task": "embedding"}, "not fine-tuned"),
        (toys.sentences(30, 0), {"test": [("the plot", "NEUTRAL")]}, "line 1: the label 'NEUTRAL'"),
        ([{"tokens": ["a"], "tags": ["B-X"]}] * 2, {"method": "features"}, "cannot do tagging"),
    ],
)
def test_a_mistake_writes_nothing(base, tmp_path, rows, options, words):
    with pytest.raises(decoct.DecoctError, match=words):
        decoct.finetune(base, rows, tmp_path / "teacher", **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("given", "task", "labels"),
    [
        (["10", "2", "1.0", "-1"], "classification", ("1", "2", "10")),
        (["1", "-1"], "classification", ("-1", "1")),
        (["good", "Bad", " GOOD"], "classification", ("Bad", "good")),
        (["1", "2.5"], "regression", ("score",)),
    ],
)
def test_the_labels_settle_the_task_and_their_order(given, task, labels):
    inputs = Inputs.read(DataSettings(), [[(f"row {n}", label) for n, label in enumerate(given)]], [], [])
    assert (infer_task(inputs), infer_labels(task, inputs, {})) == (task, labels)


@pytest.mark.parametrize(
    ("texts", "name"),
    [
        (["How do I locate my card?", "it is late"], "all-MiniLM"),
        (["很快，好吃，味道足", "送餐慢 ok"], "bert-base-chinese"),
        (["とても美味しい料理でした"], "multilingual"),
        (["Die Karte ist noch nicht da", "Wo ist mein Geld"], "multilingual"),
        (["How do I locate my card?"] * 8 + ["Где моя карта?"] * 2, "multilingual"),
    ],
)
def test_the_base_suits_the_language(texts, name):
    assert name in bases.choose_base(texts, gpu=False)[0].name
