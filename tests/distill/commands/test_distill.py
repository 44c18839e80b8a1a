import json
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
import yaml
from safetensors.torch import load_file
from sklearn.metrics import confusion_matrix, f1_score

import decoct
from compress.runtime.folder import FILES
from distill.teachers.runtimes import TorchRuntime
from distill.tracking.location import tracking_uri
from tests import toys
from tests.faults import interrupted_at

pytestmark = pytest.mark.slow

SMALL_BERT = {
    "student.embedding_size": 16,
    "student.hidden_size": 32,
    "student.heads": 4,
    "student.ffn_size": 48,
}


@pytest.fixture
def distil(teacher_folder, files, tmp_path):
    def run(changes=None, out="tiny", teacher=teacher_folder, data=files / "train.csv", **options):
        options = {"test": files / "test.csv", "settings": toys.quick(changes), "device": "cpu"} | options
        return decoct.distill(teacher, data, tmp_path / out, **options)

    return run


def weights(result):
    return (result.folder / "model.safetensors").read_bytes()


def saved_recipe(result):
    return yaml.safe_load((result.folder / "recipe.yaml").read_text())


def history(result, key):
    from mlflow import MlflowClient

    return sorted(
        (m.step, m.value) for m in MlflowClient(tracking_uri()).get_metric_history(result.run_id, key)
    )


def test_the_folder_is_whole_and_its_figures_are_those_of_its_files(distilled, files, teacher_folder):
    folder = distilled.folder
    metrics = json.loads((folder / "metrics.json").read_text())
    scored = decoct.evaluate(folder, files / "test.csv", teacher=teacher_folder)

    assert {path.name for path in folder.parent.rglob("*")} == {folder.name, *FILES}
    assert (metrics["metric"], metrics["rows"], metrics["scored_on"]) == ("accuracy", 100, "test")
    assert metrics["score"] == scored.score >= 0.95
    assert (metrics["teacher_score"], metrics["agreement"]) == (scored.teacher_score, scored.agreement)
    assert metrics["params"] == sum(
        tensor.numel() for tensor in load_file(folder / "model.safetensors").values()
    )
    assert metrics["bytes"] == sum(
        (folder / n).stat().st_size for n in ("config.json", "model.onnx", "tokenizer.json")
    )


def test_the_cards_ten_lines_run_the_model_without_decoct(distilled):
    card = (distilled.folder / "README.md").read_text()
    code = re.search(r"```python\n(.*?)\n```", card, re.DOTALL)[1].replace(
        "Your text here", "the film is awful"
    )

    ran = subprocess.run(
        [sys.executable, "-c", code], cwd=distilled.folder, capture_output=True, text=True, check=True
    )

    assert ran.stdout == "NEGATIVE\n"
    assert len(code.splitlines()) <= 10
    assert str(distilled.folder.parent.parent) not in card


def test_mlflow_holds_the_run(distilled, files):
    from mlflow import MlflowClient

    client = MlflowClient(tracking_uri())
    run = client.get_run(distilled.run_id)
    params, tags = run.data.params, run.data.tags

    assert (run.info.status, params["training.seed"], params["student.preset"]) == ("FINISHED", "3", "nano")
    assert tags["data.train.train.csv"] == decoct.data(files / "train.csv").digest
    assert {"version.torch", "hardware.cpu", "mlflow.note.content"} <= tags.keys()
    assert (run.data.metrics["score"], run.data.metrics["params"]) == (distilled.score, distilled.params)
    assert {"README.md", "recipe.yaml"} <= {file.path for file in client.list_artifacts(distilled.run_id)}
    assert len(history(distilled, "val/accuracy")) == 10
    losses = saved_recipe(distilled)["losses"]
    weighted = sum(
        settings["weight"] * history(distilled, f"train/{n}")[0][1] for n, settings in losses.items()
    )
    assert history(distilled, "train/loss")[0][1] == pytest.approx(weighted, rel=1e-4)
    assert history(distilled, "train/loss")[-1][1] < weighted / 2


def test_mlflow_holds_the_data_sets_and_the_evaluation_and_no_row(distilled, files, tmp_path):
    from mlflow import MlflowClient

    client = MlflowClient(tracking_uri())
    run = client.get_run(distilled.run_id)
    rows = decoct.data(files / "test.csv").examples
    gold = [row.label.upper() for row in rows]
    answers = [each["label"] for each in decoct.load(distilled.folder).predict([row.text for row in rows])]

    def table(name):
        return client.load_table(run.info.experiment_id, name, [distilled.run_id])

    inputs = {each.dataset.name: each.tags[0].value for each in run.inputs.dataset_inputs}
    assert inputs == {"train.csv": "train", "test.csv": "test"}
    assert run.data.tags["mlflow.source.name"]
    matrix = confusion_matrix(gold, answers, labels=toys.LABELS)
    assert table("confusion.json")[list(toys.LABELS)].to_numpy().tolist() == matrix.tolist()
    f1 = f1_score(gold, answers, labels=toys.LABELS, average=None)
    assert table("classes.json")["f1"].tolist() == pytest.approx(f1, abs=1e-4)
    page = Path(client.download_artifacts(distilled.run_id, "evaluation.html", str(tmp_path))).read_text()
    assert f"{distilled.score:.1%}" in page
    assert not any(row.text in page for row in rows)


def test_the_saved_recipe_repeats_the_run_to_the_bit_and_another_seed_does_not(
    distilled, tmp_path, fresh_home
):
    recipe, untracked = distilled.folder / "recipe.yaml", {"tracking.enabled": False}

    assert weights(decoct.distill(recipe=recipe, out=tmp_path / "a", settings=untracked)) == weights(
        distilled
    )
    assert weights(decoct.distill(recipe=recipe, out=tmp_path / "b", settings=untracked, seed=4)) != weights(
        distilled
    )


@pytest.mark.parametrize("stop", [30, 55])
def test_an_interrupted_run_resumes_to_the_same_weights(distil, tmp_path, capsys, stop):
    stages = {"stages": {"first": {"losses": ["hidden"], "epochs": 1}, "second": None}, "training.epochs": 1}
    unbroken = distil(stages, out="unbroken")

    with interrupted_at(stop):
        distil(stages)
    assert not (tmp_path / "tiny").exists()

    assert weights(distil(stages)) == weights(unbroken)
    assert f"Resuming from step {stop} " in capsys.readouterr().err


def test_a_finished_command_does_nothing_and_another_needs_overwrite(distilled, distil):
    assert distil(out=distilled.folder, seed=3) == distilled
    with pytest.raises(decoct.DecoctError, match="--overwrite"):
        distil(out=distilled.folder, seed=4)


def test_labels_are_optional_and_texts_may_be_in_memory(distil):
    result = distil(data=[text for text, _ in toys.sentences(600, seed=1)], test=None)

    assert (result.metric, result.scored_on) == ("agreement", "validation")
    assert result.score == result.agreement >= 0.9


def test_a_size_budget_holds_and_dropped_words_split_into_pieces(distil):
    from tokenizers import Tokenizer

    result = distil(max_size="25kB")
    tokenizer = Tokenizer.from_file(str(result.folder / "tokenizer.json"))

    assert result.bytes <= 25_000
    assert tokenizer.encode("good zuz").tokens == ["[CLS]", "good", "z", "##u", "##z", "[SEP]"]
    assert result.score >= 0.95


def test_a_time_limit_samples_says_so_and_resolves_to_counts(distil, capsys, tmp_path):
    limited = distil(
        {"training.epochs": 5000, "transfer.augmented": None}, data=toys.sentences(3000, seed=1), minutes=0.05
    )
    recipe = saved_recipe(limited)

    assert "outside a seeded sample of the whole" in capsys.readouterr().err
    assert (recipe["budget"]["minutes"], recipe["data"]["max_rows"]) == (None, 1000)
    assert recipe["training"]["epochs"] < 100
    repeated = decoct.distill(
        data=toys.sentences(3000, seed=1), recipe=limited.folder / "recipe.yaml", out=tmp_path / "b"
    )
    assert weights(repeated) == weights(limited)


def test_the_tinybert_recipe_runs_its_stages_in_turn(distil):
    settings = SMALL_BERT | {"student.depth": 2, "training.batch_tokens": 256}
    for stage in ("layers", "prediction"):
        settings |= {f"stages.{stage}.epochs": 4, f"stages.{stage}.learning_rate": 3e-3}
    result = distil(recipe="tinybert", settings=settings)
    attention, soft = history(result, "train/attention"), history(result, "train/soft")

    assert attention[-1][0] < soft[0][0]
    assert attention[-1][1] < attention[0][1]
    assert min(result.score, result.float_score) >= 0.9


def test_the_albert_recipe_trains_one_shared_block(distil):
    settings = {
        "student.depth": 3,
        "training.learning_rate": 2e-3,
        "training.batch_tokens": 256,
        "tracking.enabled": False,
    }
    result = distil(recipe="albert", settings=SMALL_BERT | settings)
    stack = json.loads((result.folder / "config.json").read_text())["shape"]["stacks"]["encoder"]

    assert (len(stack["mixers"]), len(stack["ffns"]), len(stack["passes"])) == (1, 1, 3)
    assert result.score >= 0.9


def test_labels_alone_never_ask_the_teacher_about_training_rows(distil, fresh_home, monkeypatch):
    call, read = TorchRuntime.__call__, set()
    monkeypatch.setattr(
        TorchRuntime, "__call__", lambda s, ids, *rest: read.update(map(bytes, ids)) or call(s, ids, *rest)
    )

    result = distil({"training.epochs": 10}, recipe="labels-only")

    assert result.score >= 0.9
    assert saved_recipe(result)["transfer"]["augmented"] == 0
    # The evaluation rows, and the sample that times the teacher.
    assert len(read) < 260 < result.transfer_rows


def test_a_student_as_wide_as_the_teacher_inherits_its_blocks(distil, teacher_folder):
    frozen = {"student.norm": "post", "student.positions": "learned", "training.learning_rate": 1e-12}
    result = distil(SMALL_BERT | frozen | {"training.epochs": 0.1})

    ours = load_file(result.folder / "model.safetensors")["encoder.ffns.0.layer.up.weight"]
    theirs = load_file(f"{teacher_folder}/model.safetensors")[
        "bert.encoder.layer.0.intermediate.dense.weight"
    ]
    torch.testing.assert_close(ours, theirs)
    assert saved_recipe(result)["inherit"].items() >= {("embeddings", "svd"), ("blocks", True)}


def test_a_model_folder_can_teach_and_can_go_on_learning(distil, distilled):
    settings = {
        "training.epochs": 0.05,
        "transfer.augmented": 0,
        "tracking.enabled": False,
        "losses.relations.weight": 1,
    }
    result = distil(teacher=distilled.folder, student=distilled.folder, settings=settings)

    # Two steps could not learn this from noise.
    assert result.score >= 0.95
    assert result.teacher_params == distilled.params


def test_a_loss_from_outside_gets_its_signals_and_trains_its_own_parameters(distil):
    built = []

    @decoct.register_loss("first-token")
    class FirstToken(decoct.Loss):
        @dataclass(frozen=True)
        class Settings(decoct.Loss.Settings):
            power: int = 1

        student_signals, teacher_signals = decoct.Signals(hidden=(1,)), decoct.Signals(hidden=(2,))

        def __init__(self, settings, student, teacher):
            super().__init__(settings, student, teacher)
            self.matrix = torch.nn.Parameter(torch.zeros(student.width, teacher.width))
            built.append(self)

        def forward(self, student, teacher, batch):
            error = student.hidden[1][:, 0] @ self.matrix - teacher.hidden[2][:, 0]
            return error.abs().pow(self.settings.power).mean()

    result = distil({"losses.first-token.power": "2", "inherit.embeddings": "svd"})

    assert built[0].matrix.abs().max() > 0.01
    assert saved_recipe(result)["losses"]["first-token"] == {"weight": 1.0, "power": 2}
    assert not any("matrix" in name for name in load_file(result.folder / "model.safetensors"))

    FirstToken.forward = lambda self, student, teacher, batch: self.matrix.sum()
    with pytest.raises(decoct.DecoctError, match="a different command"):
        distil({"losses.first-token.power": "2", "inherit.embeddings": "svd"})


def test_scoring_that_cannot_fit_the_minutes_is_refused_before_it_starts(distil, monkeypatch, fresh_home):
    monkeypatch.setattr("distill.pipeline.distillation.training_speed", lambda *_: 10.0)
    with pytest.raises(decoct.DecoctError, match="Scoring 100 rows will take"):
        distil(minutes=1)

    assert not any(path.stat().st_size for path in fresh_home.rglob("values"))


def test_a_home_that_cannot_hold_the_cache_is_named(distil, fresh_home):
    fresh_home.touch()
    with pytest.raises(decoct.DecoctError, match="Set DECOCT_HOME"):
        distil()


def test_labels_that_contradict_the_teacher_are_warned_of(distil, capsys):
    swapped = {
        "data.label_map": {"positive": "NEGATIVE", "negative": "POSITIVE"},
        "training.learning_rate": 1e30,
    }
    with pytest.raises(decoct.DecoctError, match="Training diverged"):
        distil(swapped)

    assert "no better than guessing" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"max_params": "2k", "settings": {}}, "the smallest student has"),
        ({"max_size": "5kB"}, "Raise --max-size"),
        ({"data": [("good", "great")] * 20}, "the label 'great'"),
        ({"data": ["good", "bad"], "test": None}, "too few"),
        ({"data": None}, "--data"),
        ({"teacher": None, "ignore_labels": True}, "Name a teacher"),
        ({"teacher": "./no/such/folder"}, "no folder"),
        ({"device": "tpu"}, "--device cpu"),
        ({"recipe": "labels-only", "ignore_labels": True}, "only from gold labels"),
        ({"changes": {"losses.attention.weight": 1, "student.heads": 2}}, "student.heads=4"),
    ],
)
def test_a_mistake_stops_the_run_before_anything_is_written(distil, tmp_path, fresh_home, options, words):
    with pytest.raises(decoct.DecoctError, match=words):
        distil(**options)

    assert not list(tmp_path.iterdir())


@pytest.mark.hub
def test_a_pretrained_student_with_another_tokenizer_is_trimmed_and_trained(distil):
    settings = {
        "transfer.probes": 0,
        "transfer.augmented": 0,
        "training.epochs": 3,
        "tracking.enabled": False,
    }
    result = distil(student="google/bert_uncased_L-2_H-128_A-2", max_params="600k", settings=settings)

    assert 599_000 < result.params <= 600_000
    assert result.score >= 0.95
