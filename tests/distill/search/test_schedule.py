"""The order of work, on a real database, with scores from a formula in place of training."""

import math
import shutil
import time
from dataclasses import asdict, replace

import optuna
import pytest

from compress.errors import DecoctError
from distill.config.sources import compose
from distill.report.study import Study, TrialMetrics
from distill.search.axes import Range, space_from_data, space_to_data
from distill.search.database import storage_url
from distill.search.rungs import Rungs, short_runs_within
from distill.search.schedule import Schedule
from distill.search.settings import SearchSettings
from distill.search.spec import WorkerSpec
from distill.search.store import finished_metrics, open_store
from distill.transfer.corpus import Inputs
from tests.places import RELEASED
from tests.servers import free_port

pytestmark = pytest.mark.slow

SPACE = {"size": Range(100, 10_000, log=True), "rate": Range(0.0, 1.0), "idle": ("a", "b")}


@pytest.fixture
def store(tmp_path):
    with open_store(storage_url(None, tmp_path), "study", ["params"]) as opened:
        yield opened


def schedule(store, command="one", minutes=None, workers=1, space=SPACE, planned=None, out="none", **search):
    recipe = compose(None, None, {"budget.max_params": 10_000}, {})
    settings = SearchSettings(**{"min_params": 100, "sampler": "random", "finalists": 3} | search)
    setup = {"identity": "a", "space": space_to_data(space), "short_share": 0.1, "planned_share": planned}
    deadline = minutes and time.time() + 60 * minutes
    spec = WorkerSpec(
        *(recipe, settings, setup, Inputs([], [], []), [], "", "study"),
        *(command, str(out), workers, time.time(), deadline, None),
    )
    return Schedule(spec, store, 0, rows=10)


def finish(store, trial, seconds=1.0):
    size, rate = trial.point["size"], trial.point["rate"]
    figures = TrialMetrics(
        0.5 + math.log10(size) / 50 + 0.3 * rate, size, size, 1, 1, 1, training_seconds=seconds
    )
    store.end(trial, "finished", {"figures": asdict(figures), "seconds": seconds}, {"max_params": -1})


def drain(plan, store, seconds=1.0):
    done = []
    while trial := plan.next():
        finish(store, trial, seconds)
        done.append(trial)
    return done


def test_presets_go_first_then_new_points_then_the_finalists(store):
    store.enqueue("short", {"size": 500, "rate": 0.5, "idle": "a"}, {"preset": "nano"})

    done = drain(schedule(store, trials=12), store)

    assert [trial.length for trial in done] == ["short"] * 12 + ["full"] * 3
    assert (done[0].attrs["preset"], done[0].point["size"]) == ("nano", 500)
    assert all(trial.point == done[trial.number].point for trial in done[12:])
    assert drain(schedule(store, "again", trials=12), store) == []


def test_the_best_two_of_each_band_get_a_middle_run_which_chooses_the_finalists(store):
    plan, done = schedule(store, trials=20, planned=0.9), []
    while trial := plan.next():
        # The middle runs reverse the order of the short ones.
        rate = 1 - trial.point["rate"] if trial.length == "middle" else trial.point["rate"]
        finish(store, replace(trial, point=trial.point | {"rate": rate}))
        done.append(trial)

    assert [trial.length for trial in done] == ["short"] * 20 + ["middle"] * 6 + ["full"] * 3
    assert {(trial.attrs["start"], trial.attrs["share"]) for trial in done[20:]} == {(0.1, 0.3), (0.3, 1)}
    for length, expected in {"middle": True, "short": False}.items():
        scores = finished_metrics(store.trials(length))
        pairs = sorted((trial.number for trial in done[20:26]), key=lambda number: scores[number].params)
        best = {max(pairs[n : n + 2], key=lambda number: scores[number].val_score) for n in (0, 2, 4)}
        assert (best == {trial.number for trial in done[26:]}) == expected
    assert drain(schedule(store, "again", trials=20, planned=0.9), store) == []


@pytest.mark.parametrize("saved", [0.1, 0])
def test_with_no_time_for_middle_runs_the_finalist_goes_on_from_its_short_run(store, tmp_path, saved):
    drain(schedule(store, trials=12, finalists=0, planned=0.9), store, seconds=20)
    plan = replace(schedule(store, minutes=1, planned=0.9, out=tmp_path / "out"), began=time.time() - 1000)
    (tmp_path / "out.partial").mkdir()
    for number in range(12 if saved else 0):
        plan.spec.checkpoint(number, "short").touch()

    [full] = drain(plan, store)

    # A short run of 20 s is a tenth and its cooldown, so a whole run takes 160 s.
    assert (full.length, full.attrs["start"]) == ("full", 0.1)
    assert full.attrs["share"] == pytest.approx(saved + (60 * 0.9 - 8) / 160, abs=0.02)


@pytest.mark.parametrize("minutes", [4, 5, 12])
def test_time_for_middle_runs_costs_no_size_its_finalist(store, tmp_path, minutes):
    drain(schedule(store, trials=12, finalists=0, planned=0.9), store, seconds=20)
    plan = schedule(store, minutes=minutes, planned=0.9, out=tmp_path / "out")
    (tmp_path / "out.partial").mkdir()
    for number in range(12):
        plan.spec.checkpoint(number, "short").touch()

    done = drain(replace(plan, began=time.time() - 10_000), store, seconds=20)

    sizes = sorted(trial.point["size"] for trial in done if trial.length == "full")
    assert len(sizes) == 3 and sizes[0] < 320 < sizes[1] < 3200 < sizes[2]


def test_a_lone_trial_is_a_finalist_however_little_time_is_left(store):
    drain(schedule(store, trials=1, finalists=0), store, seconds=20)
    plan = replace(schedule(store, trials=1, minutes=1), began=time.time() - 1000)

    assert [trial.length for trial in drain(plan, store)] == ["full"]


def test_only_the_leaders_keep_their_checkpoints(store, tmp_path):
    plan = schedule(store, trials=30, finalists=1, planned=0.9, out=tmp_path / "out")
    (tmp_path / "out.partial").mkdir()
    while (trial := plan.next()).length == "short":
        plan.spec.checkpoint(trial.number, "short").touch()
        finish(store, trial)

    assert plan.spec.checkpoint(trial.number, "short").exists()
    assert len(list((tmp_path / "out.partial").iterdir())) <= 5


@pytest.mark.parametrize(
    ("settings", "axis", "continues"),
    [({}, "student.depth", True), ({}, "prune.keep", False), ({"prune.keep": 0.5}, "student.depth", False)],
)
def test_a_student_that_is_pruned_later_is_not_ranked_early_in_its_run(settings, axis, continues):
    rungs = Rungs.of(compose(None, None, settings, {}), {axis: (1,)}, 0.125, 0.125)

    assert (rungs.middle is not None) == continues


def test_presets_alone_do_not_end_the_short_runs(store):
    store.enqueue("short", {"size": 500, "rate": 0.5, "idle": "a"}, {"preset": "nano"})
    plan = replace(schedule(store, minutes=10), began=time.time() - 600)

    assert [trial.length for trial in drain(plan, store)][:3] == ["short", "short", "full"]


def test_little_time_shrinks_the_short_runs_and_then_their_number():
    sizes = {"trials": 24, "most_share": 0.125, "full_seconds": 200, "tokens": 400_000}

    assert short_runs_within(10_000, **sizes) == (0.125, 24)
    assert short_runs_within(24 * 19, **sizes) == (0.04, 24)
    assert short_runs_within(50, **sizes) == (0.036, 2)


def test_more_trials_take_a_study_further_and_repeat_nothing(store):
    first, more = (drain(schedule(store, trials=trials), store) for trials in (5, 10))

    runs = [(trial.length, trial.point["rate"]) for trial in first + more]
    assert len(set(runs)) == len(runs)
    assert sum(trial.length == "short" for trial in more) == 5


def test_a_dead_commands_trial_is_taken_over_and_a_live_ones_is_not(store):
    with store.announce_alive("first"):
        begun = schedule(store, "first", trials=3).next()
        assert schedule(store, "second", trials=3).next().number == 1

    taken = schedule(store, "third", trials=3).next()

    assert (taken.number, taken.point, taken.attrs["owner"]) == (0, begun.point, ["third", 0])


def test_a_failure_counts_as_a_trial_and_a_rejection_does_not(store):
    plan = schedule(store, trials=3, finalists=0)
    store.end(plan.next(), "rejected", {}, {"max_params": 1})
    store.end(plan.next(), "failed", {})

    assert len(drain(plan, store)) == 2


def test_a_time_limit_ends_the_short_runs_and_shortens_the_full_ones(store):
    drain(schedule(store, trials=12, finalists=0), store, seconds=20)
    # Three full runs need 600 s on one worker, and have less than 420.
    plan = replace(schedule(store, minutes=7), began=time.time() - 1000)

    done = drain(plan, store)

    assert [trial.length for trial in done] == ["full"] * 3
    assert done[0].attrs["share"] == pytest.approx((420 * 0.9 - 3 * 8) / 600, abs=0.02)


# At half the speed, the other two would need 800 s in all, and have 184 s less 32 s of other work.
@pytest.mark.parametrize(("slowdown", "expected"), [(1, 0.59), (2, (184 * 0.9 - 32) / 800), (50, 0.1)])
def test_a_machine_that_slows_shortens_the_finalists_that_have_not_begun(store, slowdown, expected):
    drain(schedule(store, trials=12, finalists=0), store, seconds=20)
    plan = replace(schedule(store, minutes=7), began=time.time() - 1000)
    first = plan.next()
    # A whole run took 200 s at the speed of the short ones.
    seconds = slowdown * 200 * first.attrs["share"]
    finish(store, first, seconds)

    second = replace(plan, spec=replace(plan.spec, deadline=plan.spec.deadline - seconds)).next()

    assert first.attrs["share"] == pytest.approx(0.59, abs=0.02)
    assert second.attrs["share"] == pytest.approx(expected, abs=0.02)


def test_a_full_run_that_fails_makes_way_for_the_next_best_of_its_size(store):
    plan = schedule(store, trials=12)
    while (first := plan.next()).length == "short":
        finish(store, first)
    store.end(first, "failed", {})

    others = drain(plan, store)

    assert len(others) == 3 and first.number not in [trial.number for trial in others]


def test_a_space_with_nothing_new_ends_the_short_runs_of_that_command_alone(store):
    plan, drawn = schedule(store, trials=3), 0
    while trial := plan.next():
        store.end(trial, "rejected", {})
        drawn += 1

    assert drawn == 40
    assert len(drain(schedule(store, "later", trials=4, finalists=0), store)) == 4


@pytest.mark.parametrize("sampler", ["gp", "tpe"])
def test_it_is_an_optuna_study_that_learns_what_matters(sampler, store, tmp_path):
    done = drain(schedule(store, trials=30, finalists=0, sampler=sampler), store)

    study = optuna.load_study(study_name="study", storage=storage_url(None, tmp_path))
    assert [direction.name for direction in study.directions] == ["MAXIMIZE", "MINIMIZE"]
    assert study.trials[0].constraints == {"max_params": -1}
    assert study.trials[0].values[1] == math.log10(done[0].point["size"])
    assert sum(trial.point["rate"] for trial in done[10:]) / 20 > 0.65
    # Importance is among the trials, and in nearly all of the Gaussian process's the rate is at its best.
    first, _, last = store.importances()
    assert first == "rate" if sampler == "tpe" else last == "idle"


def test_a_bad_storage_is_refused_without_showing_its_password(tmp_path):
    cases = {
        f"postgresql://me:secret@127.0.0.1:{free_port()}/x": "Cannot open --storage",
        "mysql://me:secret@127.0.0.1/x": "takes postgresql://",
        f"postgresql://me:my secret@127.0.0.1:{free_port()}/x": "Cannot open --storage",
        f"postgresql://me@127.0.0.1:{free_port()}/x?sslpassword=secret": "Cannot open --storage",
        "me:secret@127.0.0.1": "takes postgresql://",
        "postgresql:/me:secret@127.0.0.1/x": "takes postgresql://",
        "study.db": "takes postgresql://",
        f"sqlite:///{tmp_path}/no/study.db": "not a folder",
    }
    for url, message in cases.items():
        with pytest.raises(DecoctError, match=message) as raised:
            storage_url(url, tmp_path)
        assert "secret" not in str(raised.value)


def test_a_study_of_the_first_format_opens_and_goes_further(tmp_path):
    shutil.copytree(RELEASED / "study-1", tmp_path, dirs_exist_ok=True)
    study = Study.load(tmp_path)

    with open_store(storage_url(None, tmp_path), "decoct", ["params"]) as store:
        shorts = finished_metrics(store.trials("short"))
        space = space_from_data(store.notes()["setup"]["space"])
        further = schedule(store, trials=25, sampler=SearchSettings.sampler, space=space).next()

    assert [entry.number for entry in study.frontier] == [5, 18, 3, 0]
    assert study.recommended == tmp_path / "models" / "trial-00"
    assert shorts == {entry.number: entry.figures for entry in study.entries if entry.length == "short"}
    assert (further.number, further.point.keys()) == (26, space.keys())
