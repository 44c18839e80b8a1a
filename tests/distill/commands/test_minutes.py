"""`--minutes` on a machine that turns slow after the plan is made. Its delays are added to the clock."""

import re
import time

import pytest
import yaml

import decoct
from distill.report.closing import as_text
from distill.teachers.labelling import Labeller
from distill.training.trainer import Trainer
from tests import toy_tasks, toys
from tests.faults import interrupted_at

pytestmark = pytest.mark.slow

MINUTES = 20


@pytest.fixture
def delay(monkeypatch):
    """Moves the clock on by so many seconds."""
    real, delays = time.monotonic, []
    monkeypatch.setattr(time, "monotonic", lambda: real() + sum(delays))
    return delays.append


@pytest.fixture
def slow_steps(delay, monkeypatch):
    """The steps that are timed for the plan have a rate of 0, and are as quick as ever."""
    step = Trainer.step

    def slow(self, number, losses, optimiser, rate):
        delay(20 if rate else 0)
        return step(self, number, losses, optimiser, rate)

    monkeypatch.setattr(Trainer, "step", slow)


def weights(folder):
    return (folder / "model.safetensors").read_bytes()


def repeated(command, folder):
    return command(recipe=folder / "recipe.yaml", out=folder.with_name("again")).folder


def test_a_generous_limit_is_not_spent_on_timing_steps(teacher_folder, files, tmp_path, monkeypatch):
    step, rates = Trainer.step, []

    def counted(self, number, losses, optimiser, rate):
        rates.append(rate)
        return step(self, number, losses, optimiser, rate)

    monkeypatch.setattr(Trainer, "step", counted)
    settings = toys.quick({"training.epochs": 1})
    decoct.distill(teacher_folder, files / "train.csv", tmp_path / "tiny", settings=settings, minutes=60)

    assert 0 < rates.count(0) < len(rates) / 2


def test_slow_training_is_cut_to_the_limit_says_so_and_repeats(slow_steps, teacher_folder, files, tmp_path):
    result = decoct.distill(
        teacher_folder, files / "train.csv", tmp_path / "tiny", settings=toys.quick(), minutes=MINUTES
    )
    recipe = yaml.safe_load((result.folder / "recipe.yaml").read_text())

    assert 0.5 < result.seconds / 60 / MINUTES < 1
    assert result.cut_by_minutes == {"epochs": [result.epochs, 4]}
    assert recipe["training"]["epochs"] == result.epochs < 2
    for report in (as_text(result), (result.folder / "README.md").read_text()):
        assert "of 4; cut by --minutes" in report
    assert weights(repeated(decoct.distill, result.folder)) == weights(result.folder)


def test_a_run_that_was_cut_in_two_stages_resumes_to_what_its_recipe_gives(
    slow_steps, teacher_folder, files, tmp_path
):
    stages = {"stages": {"first": {"losses": ["hidden"]}, "second": None}, "training.epochs": 1}

    def distil():
        return decoct.distill(
            teacher_folder,
            files / "train.csv",
            tmp_path / "tiny",
            settings=toys.quick(stages),
            minutes=MINUTES,
        )

    with interrupted_at(35):
        distil()
    result = distil()

    assert result.cut_by_minutes["epochs"][0] < 1.6
    assert weights(repeated(decoct.distill, result.folder)) == weights(result.folder)


def test_a_teacher_that_is_quicker_than_it_seemed_reads_more_rows(
    teacher_folder, files, tmp_path, monkeypatch, fresh_home, capsys
):
    monkeypatch.setattr("distill.teachers.labelling.measure_speed", lambda *_: 12.0)
    settings = toys.quick({"training.epochs": 0.1, "transfer.augmented": 5000})
    result = decoct.distill(
        teacher_folder, files / "train.csv", tmp_path / "tiny", settings=settings, minutes=MINUTES
    )

    planned = re.search(r"Transfer set: .* and ([\d,]+) augmented rows", capsys.readouterr().err)[1]
    assert result.augmented_rows > 1.3 * int(planned.replace(",", "")) > 0


@pytest.mark.parametrize(("seconds_a_token", "all_rows"), [(0.12, True), (0.3, False)])
def test_a_slow_teacher_reads_the_users_rows_first_and_the_run_repeats(
    seconds_a_token, all_rows, delay, teacher_folder, files, tmp_path, monkeypatch, fresh_home
):
    label = Labeller.label

    def slow(self, rows, title):
        delay(seconds_a_token * rows.lengths[self.missing(rows)].sum() if title == "Labelling" else 0)
        return label(self, rows, title)

    monkeypatch.setattr(Labeller, "label", slow)
    # The first slice is as long as the toy teacher's real speed makes it.
    monkeypatch.setattr("distill.teachers.labelling.measure_speed", lambda *_: 30.0)
    settings = toys.quick({"training.epochs": 0.2})
    result = decoct.distill(
        teacher_folder, files / "train.csv", tmp_path / "tiny", settings=settings, minutes=MINUTES
    )

    assert 0.5 < result.seconds / 60 / MINUTES < 1
    assert ("rows" not in result.cut_by_minutes) == all_rows
    assert (result.transfer_rows > result.original_rows) == all_rows
    assert result.augmented_rows < 300
    again = decoct.distill(recipe=result.folder / "recipe.yaml", out=tmp_path / "again")
    assert weights(again.folder) == weights(result.folder)


def test_slow_fine_tuning_is_cut_to_the_limit_says_so_and_repeats(slow_steps, files, tmp_path):
    base, settings = toy_tasks.base(tmp_path / "base"), {"tracking.enabled": False, "training.epochs": 5}
    made = decoct.finetune(
        base, files / "train.csv", tmp_path / "teacher", settings=settings, minutes=MINUTES
    )

    assert 0.5 < made.seconds / 60 / MINUTES < 1.02
    assert made.cut_by_minutes["epochs"][0] < 3
    assert "of 5 epochs" in (made.folder / "README.md").read_text()
    assert weights(repeated(decoct.finetune, made.folder)) == weights(made.folder)
