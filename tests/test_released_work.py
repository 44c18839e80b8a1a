"""Work that 11431ee left unfinished must resume in every later release. Never regenerate its folder."""

import re
import shutil
from pathlib import Path

import pytest

import decoct
from compress.export.folder import read_shape
from distill.report.result import Result
from tests.places import RELEASED

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def unfinished(tmp_path, monkeypatch):
    shutil.copytree(RELEASED / "unfinished", tmp_path / "work")
    monkeypatch.chdir(tmp_path / "work")


def test_a_distillation_resumes(capsys):
    result = decoct.distill("teacher", "rows.csv", "run", recipe="recipe.yaml")

    assert "Resuming from step 30 " in capsys.readouterr().err
    assert result.score > 0.9


def test_a_run_of_the_default_student_resumes_as_the_transformer_that_it_was(capsys):
    shutil.copytree(RELEASED / "default.partial", "default.partial")
    settings = {"transfer.augmented": 100, "training.epochs": 2, "tracking.enabled": False}

    result = decoct.distill(
        "teacher", "rows.csv", "default", max_params="33k", settings=settings, device="cpu"
    )

    assert "Resuming from step 30 " in capsys.readouterr().err
    assert read_shape(result.folder).is_plain and result.precision == "int8"
    assert result.score > 0.9


def test_fine_tuning_resumes(capsys):
    settings = {"finetune.epochs": 2, "finetune.frozen": 1, "tracking.enabled": False}
    made = decoct.finetune("teacher", "rows.csv", "finetune", settings=settings, device="cpu")

    assert "Resuming from step 20 " in capsys.readouterr().err
    assert made.score > 0.9


def test_a_sweep_keeps_its_finished_run_and_resumes_the_other(capsys):
    [row] = decoct.sweep("sweep.yaml", "sweep").rows

    err = capsys.readouterr().err
    assert "2 runs, of which 1 are done" in err and "Resuming from step 30 " in err
    stored = Result.load(RELEASED / "unfinished/sweep/models/toy/plain/seed-0")
    assert (row.runs[0].seconds, row.runs[0].score) == (stored.seconds, stored.score)
    assert row.runs[1].score > 0.9


@pytest.mark.usefixtures("forked_workers")
def test_a_study_keeps_its_finished_trial_and_runs_the_rest(capfd):
    sizes, settings = {"min_params": "5k", "max_params": "20k"}, {"search.finalists": 1}
    study = decoct.search(
        "teacher", "rows.csv", "study", recipe="recipe.yaml", trials=2, settings=settings, **sizes
    )

    trained = re.findall(r"^Trial (\d+)(?: \(\w+\))?: ", capfd.readouterr().err, re.MULTILINE)
    assert trained == [str(study.entries[1].number)] != ["0"]
    assert [entry.length for entry in study.entries] == ["short", "short", "full"]
    assert study.entries[0].figures.val_score == pytest.approx(19 / 30)
    assert decoct.load(study.recommended).labels == ("POSITIVE", "NEGATIVE")


@pytest.mark.parametrize(
    "other",
    [
        {"seed": 1},
        {"max_params": "50k"},
        {"settings": {"training.epochs": 3}},
        {"settings": {"transfer.probes": 5}},
    ],
)
def test_another_command_does_not_take_over_an_unfinished_run(other):
    with pytest.raises(decoct.DecoctError, match="unfinished training from a different command"):
        decoct.distill("teacher", "rows.csv", "run", recipe="recipe.yaml", **other)


def test_fine_tuning_with_other_epochs_does_not_take_over_an_unfinished_one():
    with pytest.raises(decoct.DecoctError, match="unfinished training from a different command"):
        decoct.finetune("teacher", "rows.csv", "finetune", settings={"finetune.frozen": 1})


def test_a_finished_run_is_not_taken_for_that_of_changed_data():
    Path("rows.csv").write_text(Path("rows.csv").read_text().replace("good", "fine", 1))

    with pytest.raises(decoct.DecoctError, match="a model made by a different command"):
        decoct.sweep("sweep.yaml", "sweep")


def test_a_study_of_other_sizes_does_not_take_over_an_unfinished_one():
    with pytest.raises(decoct.DecoctError, match="a study made by a different command"):
        decoct.search("teacher", "rows.csv", "study", recipe="recipe.yaml", trials=2, max_params="200k")
