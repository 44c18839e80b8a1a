import subprocess
import sys

import pytest

from compress.errors import DecoctError
from distill.config.sources import compose
from tests.places import ROOT


def recipe(source=None, settings=None, student=None):
    return compose(source, student, settings or {}, {})


def from_text(folder, text, encoding="utf-8"):
    (folder / "recipe.yaml").write_text(text, encoding=encoding)
    return recipe(folder / "recipe.yaml")


@pytest.mark.parametrize("source", [None, "tinybert", "albert", "labels-only"])
def test_a_saved_recipe_reads_back_the_same(source, tmp_path):
    changes = {
        "student.heads": "[4, 2]",
        "data.label_map.no": "0",
        "budget.max_size": "1MB",
        "tracking.name": "1e3",
    }
    original = recipe(source, changes | {"data.label_map.null": "None", "tracking.tags.a.b": "~"})

    assert from_text(tmp_path, original.to_yaml()) == original


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_is_read_as_people_mean_it(tmp_path, encoding):
    text = "training:\n  learning_rate: 1e-3\ndata: {label_map: {no: 0, yes: on}, text_column: 2}\nexport:"
    read = from_text(tmp_path, text, encoding)

    assert read.training.learning_rate == 0.001
    assert (read.data.label_map, read.data.text_column) == ({"no": "0", "yes": "on"}, "2")


def test_set_edits_the_default_losses_and_a_file_replaces_them():
    edited = recipe(settings={"losses.hidden.weight": "0", "losses.relations.heads": "4"})

    assert list(edited.losses) == ["soft", "gold", "relations"]
    assert edited.losses["soft"] == recipe().losses["soft"]
    assert list(recipe({"losses": {"soft": None}}).losses) == ["soft"]


def test_a_path_in_a_recipe_is_found_beside_it(tmp_path):
    (tmp_path / "rows.csv").touch()
    assert from_text(tmp_path, "data: {train: rows.csv}").data.train == (str(tmp_path / "rows.csv"),)


def test_tinybert_has_the_papers_two_stages_and_none_of_our_extras():
    tinybert = recipe("tinybert")

    stages = [(stage.losses, stage.epochs) for stage in tinybert.stages.values()]
    assert stages == [(("embedding", "hidden", "attention"), 20), (("soft",), 3)]
    assert (tinybert.losses["soft"].temperature, tinybert.losses["hidden"].layers) == (1, "uniform")
    assert (tinybert.transfer.probes, tinybert.teacher.components, tinybert.inherit.embeddings) == (
        0,
        0,
        "random",
    )


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("trainig.epochs", "2", "Did you mean 'training'"),
        ("training.epoch", "2", "Did you mean 'training.epochs'"),
        ("augment", "0", "Did you mean 'transfer.augmented'"),
        ("training.augmented", "0", "Did you mean 'transfer.augmented'"),
        ("epochs", "2", "Did you mean 'training.epochs' or 'finetune.epochs'"),
        ("temprature", "2", "Did you mean 'losses.soft.temperature'"),
        ("student.hiden_size", "2", "Did you mean 'student.hidden_size'"),
        ("student.preset", "tinny", "Did you mean 'tiny'"),
        ("losses.sofft.weight", "1", "Did you mean 'soft'"),
        ("losses.soft.temp", "1", "temperature"),
        ("losses.hidden.layers", "middle", "'halves'"),
        ("training.epochs", "-1", "training.epochs cannot be '-1': it must be greater than 0"),
        ("training.learning_rate", "nan", "training.learning_rate cannot be"),
        ("student.sharing", "some", "'all', 'attention', 'ffn' or 'none'"),
        ("training", "fast", "must hold keys and values"),
        ("student.heads", "[4, ", "not valid YAML"),
        ("stages.one.losses", "[relations]", "not under `losses`"),
        ("stages.one.losses", "[soft]", "No stage uses the loss 'gold'"),
        ("budget.max_params", "1MB", "--max-params"),
        ("format_version", "3", "Upgrade"),
        ("task", "taging", "Unknown task"),
    ],
)
def test_a_mistake_is_named_with_its_fix(key, value, words):
    with pytest.raises(DecoctError, match=words):
        recipe(settings={key: value})


def test_a_checkpoints_shape_is_not_silently_kept_against_the_recipe():
    with pytest.raises(DecoctError, match=r"Remove student\.depth"):
        recipe({"task": "tagging", "student": {"checkpoint": "owner/model", "depth": 2}})
    with pytest.raises(DecoctError, match=r"Remove student\.heads"):
        recipe({"student": {"checkpoint": "owner/model", "heads": 2}})


def test_a_missing_recipe_lists_the_built_in_ones():
    with pytest.raises(DecoctError, match=r"albert, .*labels-only, .*tinybert"):
        recipe("tinybret")


def test_a_training_setting_that_every_stage_overrides_is_refused():
    with pytest.raises(DecoctError, match=r"Set stages\.layers\.epochs and stages\.prediction\.epochs"):
        recipe("tinybert", {"training.epochs": "1"})


@pytest.mark.parametrize(
    "changes", [{}, {"training.seed": 9}, {"losses.soft.temperature": 2}, {"student.depth": 2}]
)
def test_a_saved_recipe_keeps_what_was_settled_while_its_grounds_stand(distilled, changes):
    saved = recipe(distilled.folder / "recipe.yaml", changes)

    assert (saved.student.shape["hidden_size"], saved.teacher.runtime) == (32, "torch")
    assert saved.training.learning_rate is not None
    assert saved.losses["soft"].temperature != "auto"


@pytest.mark.parametrize(
    ("changes", "student"),
    [
        ({"student.preset": "medium"}, None),
        ({"budget.max_params": "5M"}, None),
        ({"data.train": "new.csv"}, None),
        ({}, "a/b"),
    ],
)
def test_a_saved_recipe_opens_what_was_settled_when_its_grounds_change(distilled, changes, student):
    opened = recipe(distilled.folder / "recipe.yaml", changes, student)

    assert "hidden_size" not in opened.student.shape
    assert (opened.training.learning_rate, opened.transfer.probes, opened.teacher.runtime) == (
        None,
        None,
        "auto",
    )
    assert opened.losses["soft"].temperature == "auto"
    # These were asked for, and not settled.
    assert (opened.training.epochs, opened.transfer.augmented) == (4, 300)


def test_a_folder_that_a_preset_hides_is_pointed_out(distilled, monkeypatch, capsys):
    monkeypatch.chdir(distilled.folder.parent)

    assert recipe(student="tiny").student.preset == "tiny"
    assert "./tiny" in capsys.readouterr().err
    assert recipe(student="./tiny").student.checkpoint == str(distilled.folder)


def test_a_settled_value_that_is_edited_in_the_file_is_the_users_own(distilled, tmp_path):
    text = (distilled.folder / "recipe.yaml").read_text()
    (tmp_path / "edited.yaml").write_text(text.replace("  hidden_size: 32", "  hidden_size: 48"))

    assert recipe(tmp_path / "edited.yaml", {"budget.max_params": "5M"}).student.shape["hidden_size"] == 48


def test_a_recipe_is_composed_checked_and_saved_without_torch():
    script = """
import sys, yaml
from distill.config.sources import compose, pretraining_recipe
for source in (None, "tinybert", pretraining_recipe("electra"), {"task": "summarization"}):
    recipe = compose(source, None, {"budget.max_size": "1MB"}, {})
    assert compose(yaml.safe_load(recipe.to_yaml()), None, {}, {}) == recipe
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)
