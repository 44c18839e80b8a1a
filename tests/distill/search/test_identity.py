"""Which commands count as the same study. Each is stopped before its workers start."""

import shutil

import pytest

import decoct
from distill.config.recipe import StudentSettings
from tests import studies
from tests.places import RELEASED

pytestmark = pytest.mark.slow


class Started(Exception):
    pass


@pytest.fixture
def study_name(tmp_path, monkeypatch):
    """Runs the command that began the released study, with changes. Returns its name in its database."""

    def stop(spec, *_):
        raise Started(spec.study)

    def run(out="study", settings=None, **options):
        options |= {"settings": {"search.finalists": 1} | (settings or {}), "recipe": "recipe.yaml"}
        with pytest.raises(Started) as started:
            decoct.search("teacher", "rows.csv", out, min_params="5k", max_params="20k", **options)
        return str(started.value)

    monkeypatch.setattr("distill.search.command.run_workers", stop)
    monkeypatch.chdir(shutil.copytree(RELEASED / "unfinished", tmp_path / "work"))
    return run


def test_commands_share_a_study_whatever_the_order_of_their_settings(study_name):
    settings = {"search.space.student.heads": [2, 4], "search.space.student.pooling": ["mean", "max"]}
    settings |= {"losses.gold.weight": 1, "losses.embedding.weight": 1, "search.presets": False}
    backwards = dict(reversed(settings.items()))
    shared = {"storage": "sqlite:///shared.db"}

    name = study_name("a", settings, **shared)

    assert study_name("b", backwards, trials=5, workers=2, **shared) == name
    assert study_name("c", settings, minutes=30, **shared) != name


@pytest.mark.parametrize(
    "changed",
    [
        {"transfer.augmented": 50},
        {"transfer.swap_rate": 0.1},
        {"data.max_rows": 50},
        {"search.short_share": 0.5},
    ],
)
def test_a_study_with_no_fingerprint_is_not_taken_over_with_other_settings(study_name, changed):
    with pytest.raises(decoct.DecoctError, match="a study made by a different command"):
        study_name(settings=changed)


def test_a_study_with_no_fingerprint_is_known_by_the_teacher_and_limits_in_its_results(study_name, tmp_path):
    folder, limits = tmp_path / "work" / "study", {"max_params": 20_000, "min_params": 5000}
    own = {"teacher_name": "teacher", "budget": limits}

    for changed in ({"teacher_name": "other"}, {"budget": limits | {"max_params": 21_000}}):
        (folder / "study.json").write_text(studies.study(folder, **own | changed).to_json(), encoding="utf-8")
        with pytest.raises(decoct.DecoctError, match="a study made by a different command"):
            study_name()

    (folder / "study.json").write_text(studies.study(folder, **own).to_json(), encoding="utf-8")
    assert study_name() == "decoct"


@pytest.mark.parametrize(("quickest", "hybrid"), [("hybrid-nano", True), ("nano", False)])
def test_a_latency_that_no_hybrid_meets_searches_transformers(
    teacher_folder, files, tmp_path, monkeypatch, quickest, hybrid
):
    def stop(spec, *_):
        raise Started(spec.setup["space"])

    monkeypatch.setattr("distill.search.command.run_workers", stop)
    monkeypatch.setattr("distill.search.command.fit_latency", lambda *_: StudentSettings(quickest))
    settings = {"search.presets": False, "transfer.augmented": 0, "tracking.enabled": False}

    with pytest.raises(Started) as started:
        decoct.search(
            teacher_folder, files / "train.csv", tmp_path / "a", max_latency="1s", settings=settings
        )

    assert ("student.heads" not in started.value.args[0]) == hybrid
