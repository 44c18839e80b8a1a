import json
import shutil
from dataclasses import replace

import pytest

from distill.config.sources import compose
from distill.pipeline.context import load_context
from distill.pipeline.fingerprint import Fingerprint
from distill.pipeline.reading import read_recipe_inputs
from distill.pipeline.students import student_job
from distill.pipeline.time_budget import Clock
from tests.places import RELEASED

TWO_STAGES = {"a": {"epochs": 1}, "b": {"epochs": 2}}


@pytest.fixture
def folder(tmp_path):
    shutil.copytree(RELEASED / "unfinished/teacher", tmp_path / "teacher")
    shutil.copy(RELEASED / "unfinished/rows.csv", tmp_path)
    return tmp_path


def fingerprint(folder, settings=None, source=None):
    paths = {"teacher.name": str(folder / "teacher"), "data.train": [str(folder / "rows.csv")]}
    recipe = compose(source, None, paths | {"student.preset": "nano"} | (settings or {}), {})
    context = load_context(recipe, read_recipe_inputs(recipe), Clock())
    return Fingerprint.of(student_job(recipe, context, Clock()))


def stored(found):
    return json.loads(json.dumps(found.record))


@pytest.mark.parametrize("source", [None, "labels-only", {"stages": TWO_STAGES}, {"format_version": 1}])
def test_a_command_matches_its_own_stored_fingerprint(folder, source):
    found = fingerprint(folder, source=source)

    assert found.matches(stored(found))


def test_paths_tracking_and_spelt_out_defaults_do_not_count(folder, tmp_path_factory):
    moved = shutil.copytree(folder, tmp_path_factory.mktemp("moved") / "copy")

    same = fingerprint(moved, {"tracking.name": "other", "training.warmup": 0.05, "task": "classification"})

    assert same.digest == fingerprint(folder).digest


@pytest.mark.parametrize(
    "settings",
    [{"training.seed": 1}, {"budget.minutes": 5}, {"losses.gold.weight": 0}, {"student.depth": 3}],
)
def test_a_setting_counts(folder, settings):
    assert not fingerprint(folder, settings).matches(stored(fingerprint(folder)))


def test_the_order_of_the_stages_counts(folder):
    backwards = fingerprint(folder, {"stages": dict(reversed(TWO_STAGES.items()))})

    assert not backwards.matches(stored(fingerprint(folder, {"stages": TWO_STAGES})))


@pytest.mark.parametrize(
    ("file", "old", "new"), [("rows.csv", "good", "fine"), ("teacher/config.json", '"gelu"', '"relu"')]
)
def test_a_file_that_is_changed_in_place_counts(folder, file, old, new):
    before = stored(fingerprint(folder))
    (folder / file).write_text((folder / file).read_text().replace(old, new, 1))

    assert not fingerprint(folder).matches(before)


def test_a_stored_recipe_is_migrated_before_it_is_compared(folder):
    now = fingerprint(folder)
    in_format_1 = stored(replace(now, recipe=now.recipe | {"format_version": 1}))

    assert fingerprint(folder, source={"format_version": 1}).matches(in_format_1)
    assert not now.matches(in_format_1)
