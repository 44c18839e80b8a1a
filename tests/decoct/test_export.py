import json
import re
import shutil
import sys

import numpy as np
import pytest
import yaml
from huggingface_hub import ModelCard

import decoct
from compress.runtime.folder import FILES, INFERENCE_FILES, TRANSFORMERS_FILES, WEB_GRAPHS
from compress.runtime.session import open_session
from distill.report.origin import licence_of
from tests import forks, toys

pytestmark = pytest.mark.slow

TEXTS = [text for text, _ in toys.sentences(20, seed=5)]


def content(folder):
    return {p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture(scope="module")
def albert(teacher_folder, files, tmp_path_factory):
    """A student of a teacher that has a licence."""
    folder = tmp_path_factory.mktemp("albert")
    teacher = shutil.copytree(teacher_folder, folder / "teacher")
    (teacher / "README.md").write_text("---\nlicense: cc-by-4.0\n---\nA teacher --- of toys.\n")
    settings = toys.quick({"student.preset": "albert-nano"})
    return decoct.distill(teacher, files / "train.csv", folder / "tiny", settings=settings, device="cpu")


def test_an_onnx_export_is_a_model_folder_checked_on_the_models_own_rows(distilled, files, tmp_path):
    before = content(distilled.folder)
    command = [sys.executable, "-m", "decoct", "export", distilled.folder, "--format", "onnx", "--out", "out"]
    command += ["--precision", "float16", "--test", files / "test.csv"]

    ran = forks.run(command, capture_output=True, text=True, cwd=tmp_path)

    out = tmp_path / "out"
    assert re.search(r"on 600 real rows: the same label on 100", ran.stdout), ran.stderr
    assert set(content(out)) == set(FILES)
    metrics = json.loads((out / "metrics.json").read_text())
    assert metrics["score"] == decoct.evaluate(out, files / "test.csv").score
    assert metrics["bytes"] == sum((out / name).stat().st_size for name in INFERENCE_FILES) > distilled.bytes
    assert yaml.safe_load((out / "recipe.yaml").read_text())["export"]["precision"] == "float16"
    local = str(tmp_path.parent).encode()
    assert [name for name, held in content(out).items() if local in held] == ["recipe.yaml"]
    assert content(distilled.folder) == before


def test_a_budget_takes_four_bits_where_eight_do_not_fit_and_names_its_least(
    teacher_folder, tmp_path, capsys
):
    with pytest.raises(decoct.DecoctError, match="in int4") as refusal:
        decoct.export(teacher_folder, tmp_path / "out", max_size="1kB")
    assert not list(tmp_path.iterdir())
    least = int(re.search(r"takes ([\d,]+) bytes", str(refusal.value))[1].replace(",", ""))

    result = decoct.export(teacher_folder, tmp_path / "out", max_size=least)

    assert result.precision == "int4"
    assert sum((result.folder / name).stat().st_size for name in INFERENCE_FILES) <= least
    assert "made-up rows" in capsys.readouterr().err
    ours, theirs = (decoct.load(model).predict(TEXTS) for model in (result.folder, teacher_folder))
    assert [row["label"] for row in ours] == [row["label"] for row in theirs]


@pytest.mark.parametrize(
    "options",
    [{}, {"precision": "int8", "settings": {"export.arithmetic": "int8"}}, {"format": "transformers"}],
)
def test_the_least_size_that_a_refusal_names_is_the_real_one(albert, tmp_path, options):
    with pytest.raises(decoct.DecoctError, match="too small") as refusal:
        decoct.export(albert.folder, tmp_path / "out", max_size=100, **options)
    least = int(re.search(r"takes ([\d,]+) bytes", str(refusal.value))[1].replace(",", ""))

    result = decoct.export(albert.folder, tmp_path / "out", max_size=least, **options)

    assert result.bytes == least
    assert result.quantisation["arithmetic"] == ("int8" if "settings" in options else "float")


def test_an_export_starts_from_the_models_own_settings_and_goes_one_precision_down(albert, tmp_path):
    wide = decoct.export(
        albert.folder, tmp_path / "a", precision="float32", settings={"export.tolerance": 0.1}
    )

    same = decoct.export(wide.folder, tmp_path / "b", max_size=wide.bytes)
    smaller = decoct.export(wide.folder, tmp_path / "c", max_size=wide.bytes - 1)

    assert (same.precision, smaller.precision) == ("float32", "float16")
    assert yaml.safe_load((smaller.folder / "recipe.yaml").read_text())["export"]["tolerance"] == 0.1


@pytest.mark.parametrize("recipe", ["", "a: [", "teacher: {name: /gone/private/teacher}"])
def test_a_damaged_or_outdated_recipe_does_not_matter(distilled, tmp_path, recipe):
    model = shutil.copytree(distilled.folder, tmp_path / "model")
    (model / "recipe.yaml").write_text(recipe)

    result = decoct.export(model, tmp_path / "out")

    assert result.params == distilled.params
    assert "private" not in (result.folder / "README.md").read_text()


@pytest.mark.parametrize(
    ("changes", "task"),
    [({"problem_type": "multi_label_classification"}, "multi-label"), ({"id2label": {0: "y"}}, "regression")],
)
def test_a_model_keeps_its_task(tmp_path, changes, task):
    model = toys.save_pretrained(toys.transformers_model(**changes), tmp_path / "model")
    assert decoct.load(decoct.export(model, tmp_path / "out").folder).task.name == task


def test_a_transformers_export_runs_by_its_card_and_is_ready_for_the_hub(
    albert, tmp_path, monkeypatch, capsys
):
    from transformers import pipeline

    result = decoct.export(albert.folder, tmp_path / "stock", format="transformers")

    expected = decoct.load(albert.folder).predict(TEXTS)
    got = pipeline("text-classification", model=str(result.folder))(TEXTS, batch_size=8)
    assert [row["label"] for row in got] == [row["label"] for row in expected]
    assert [row["score"] for row in got] == pytest.approx([row["score"] for row in expected], abs=0.02)
    assert result.params < albert.params and "trusted" not in decoct.load(result.folder).one(TEXTS[0])
    card = ModelCard.load(result.folder / "README.md")
    assert (card.data.license, card.data.library_name, card.data.base_model) == (
        "cc-by-4.0",
        "transformers",
        None,
    )
    assert card.data.eval_results[0].metric_value == pytest.approx(albert.float_score, abs=1e-4)
    assert not any(str(tmp_path.parent).encode() in held for held in content(result.folder).values())
    monkeypatch.chdir(result.folder)
    exec(re.search(r"```python\n(.*?)\n```", card.text, re.DOTALL)[1], {})
    assert capsys.readouterr().out.strip() in toys.LABELS


def test_the_graphs_for_transformers_js_give_the_models_logits(albert, tmp_path):
    folder = decoct.export(albert.folder, tmp_path / "web", format="transformers").folder
    in_torch = decoct.load(folder)
    ids = np.array(in_torch.tokens(TEXTS[:1]).ids)

    for name, tolerance in (("model", 1e-4), ("model_quantized", 0.1)):
        session = open_session(folder / "onnx" / f"{name}.onnx", 1)
        [logits] = session.run(None, {"input_ids": ids, "attention_mask": np.ones_like(ids)})
        np.testing.assert_allclose(logits, in_torch.logits(TEXTS[:1]), atol=tolerance)


def test_another_export_needs_overwrite_which_keeps_only_the_users_files(albert, tmp_path):
    out = tmp_path / "out"
    first = decoct.export(albert.folder, out, format="transformers")
    (out / "notes.txt").write_text("mine")

    assert decoct.export(albert.folder, out, format="transformers") == first
    with pytest.raises(decoct.DecoctError, match="--overwrite"):
        decoct.export(albert.folder, out)
    decoct.export(albert.folder, out, overwrite=True)
    assert set(content(out)) == {*FILES, "notes.txt"}
    decoct.export(albert.folder, out, format="transformers", overwrite=True)
    assert set(content(out)) == {*TRANSFORMERS_FILES, *WEB_GRAPHS, "notes.txt"}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"format": "transformers"}, r"(?s)student.positions=relative.*--student albert-tiny"),
        ({"format": "transformers", "precision": "int8"}, "float32 or float16"),
        ({"format": "gguf"}, "'onnx', 'transformers', 'native' or 'wasm'"),
        ({"precision": "int8", "max_size": "2kB"}, "in int8"),
        ({"settings": {"training.epochs": 1}}, "only the keys of `export`"),
        ({"settings": {"export.format": "transformers"}}, "--format transformers"),
        ({"test": ["no label"]}, "no labels"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(distilled, tmp_path, options, words):
    with pytest.raises(decoct.DecoctError, match=words):
        decoct.export(distilled.folder, tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_the_input_model_is_never_the_output(distilled):
    with pytest.raises(decoct.DecoctError, match="would change"):
        decoct.export(distilled.folder, distilled.folder, overwrite=True)


def test_a_shape_that_could_not_be_exported_is_refused_before_training(teacher_folder, files, tmp_path):
    with pytest.raises(decoct.DecoctError, match="--student albert-tiny"):
        decoct.distill(
            teacher_folder, files / "train.csv", tmp_path / "out", student="nano", format="transformers"
        )


@pytest.mark.hub
def test_a_hub_teachers_licence_is_found():
    assert licence_of(toys.SST2_TEACHER) == {"license": "apache-2.0"}


def test_labelled_text_to_check_on_is_not_said_to_have_no_labels(teacher_folder, tmp_path, capsys):
    (tmp_path / "rows.csv").write_text("text,label\nthe film is good,positive\nthe plot is dull,negative\n")

    decoct.export(teacher_folder, tmp_path / "out", format="transformers", data=tmp_path / "rows.csv")

    said = capsys.readouterr().err
    assert "rows.csv" in said and "labels: none" not in said
