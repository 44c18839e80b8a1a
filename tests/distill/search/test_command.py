"""Whole studies, with their workers in processes of their own."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import get_args

import optuna
import psutil
import pytest
from mlflow import MlflowClient

import decoct
from compress.runtime.folder import FILES
from distill.commands.ui import run_of
from distill.pipeline.selection import select_transfer_set
from distill.report.result import Result
from distill.report.study import Length, Study
from distill.search.database import storage_url
from distill.search.store import open_store
from distill.tracking.location import tracking_uri
from tests import forks, servers
from tests.browser import chromium, visit

pytestmark = pytest.mark.slow

QUICK = {"teacher.components": 8, "transfer.augmented": 100, "training.epochs": 3, "search.short_share": 0.2}
QUICK |= {"student.depth": 1, "search.finalists": 2}
SIZES = {"min_params": "10.5k", "max_params": "60k"}
# A plugin that gives other processes the brief timing that conftest.py gives this one.
BRIEF = "from compress.bench import latency\n\nlatency.TURN_MS = 5\n"
# Each worker waits for the other before it asks for a trial, so that both get one.
LEVEL_START = """
import os
import time
from pathlib import Path

from distill.search.schedule import Schedule

ask = Schedule.next


def ask_once_both_are_ready(self):
    folder, deadline = Path(__file__).parent, time.monotonic() + 180
    (folder / f"{os.getpid()}.ready").touch()
    while len(list(folder.glob("*.ready"))) < 2:
        assert time.monotonic() < deadline, "The other worker never started."
        time.sleep(0.05)
    return ask(self)


if os.getpid() != TEST_PID:
    Schedule.next = ask_once_both_are_ready
"""
# Notes the step from which a worker trains each rung.
COUNTED_STEPS = """
import os
from pathlib import Path

from distill.training.trainer import Trainer

resume = Trainer._resume


def noted(self, stages, checkpoint):
    step, state = resume(self, stages, checkpoint)
    with Path(__file__).with_name("first-steps").open("a") as file:
        print(step, file=file)
    return step, state


if os.getpid() != TEST_PID:
    Trainer._resume = noted
"""
# Holds a worker at the worst moment for a kill: MLflow has the second trial's run, and nothing has its id.
HELD_AFTER_CREATING = """
import os
import time
from pathlib import Path

from mlflow import MlflowClient

create = MlflowClient.create_run


def held(*arguments):
    run = create(*arguments)
    if run.info.run_name == "trial-01-short":
        Path(__file__).with_name("held").touch()
        time.sleep(60)
    return run


if "HOLD_A_WORKER" in os.environ:
    MlflowClient.create_run = held
"""
TROUBLE = """
import os
from dataclasses import dataclass

import torch

import decoct


@decoct.register_loss("trouble")
class Trouble(decoct.Loss):
    @dataclass(frozen=True)
    class Settings(decoct.Loss.Settings):
        kind: str = "none"

    def forward(self, student, teacher, batch):
        if self.settings.kind == "memory":
            torch.empty(2**60, dtype=torch.uint8)
        if self.settings.kind == "killed":
            os.kill(os.getpid(), 9)
        return student.logits.sum() * (float("nan") if self.settings.kind == "nan" else 0)
"""


@pytest.fixture
def brief(tmp_path_factory):
    path = tmp_path_factory.mktemp("plugin") / "brief.py"
    path.write_text(BRIEF)
    return path


@pytest.fixture
def command(teacher_folder, files, brief):
    def words(out, *flags):
        words = [sys.executable, "-m", "decoct", "search", teacher_folder, "--out", out, "--plugin", brief]
        words += ["--data", files / "train.csv", "--test", files / "test.csv", *flags]
        words += [f"--{key.replace('_', '-')}={value}" for key, value in SIZES.items()]
        return words + [f"--set={key}={value}" for key, value in QUICK.items()]

    return words


@pytest.fixture
def start(command, tmp_path):
    """Starts the command in another process, which costs seconds of imports."""
    started = []

    def run(out, *flags, **environment):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(
            psutil.Popen(command(out, *flags), cwd=tmp_path, env=os.environ | environment, **pipes)
        )
        return started[-1]

    yield run
    for process in started:
        with suppress(psutil.NoSuchProcess):
            process.kill()


@pytest.fixture
def search_here(teacher_folder, files, brief, tmp_path, capfd, forked_workers):
    """Runs the same command in this process, with its settings in the opposite order. Returns its stderr."""

    def run(out, **options):
        options |= SIZES | {"settings": dict(reversed(QUICK.items())), "plugins": [brief]}
        decoct.search(teacher_folder, files / "train.csv", tmp_path / out, test=files / "test.csv", **options)
        return without_warnings(capfd.readouterr().err)

    return run


def without_warnings(err):
    assert "Warning" not in err and "warning" not in err
    return err


def ended(process):
    out, err = process.communicate(timeout=400)
    assert process.returncode == 0, err
    return out, without_warnings(err)


def trained(err):
    return re.findall(
        r"^Trial (\d+(?: to its last epoch| to)?)(?: \d+% of its epochs)?(?: \(\w+\))?: ", err, re.MULTILINE
    )


def children(client, study):
    experiment = client.get_run(study.run_id).info.experiment_id
    runs = client.search_runs([experiment], f"tags.mlflow.parentRunId = '{study.run_id}'")
    assert len({run.info.run_name for run in runs}) == len(runs)
    return {run.info.run_name: run for run in runs}


def run_name(entry):
    return f"trial-{entry.number:02d}-{entry.length.replace('full', 'final')}"


def test_a_killed_study_resumes_and_leaves_models_that_their_recipes_repeat(
    command, search_here, brief, tmp_path, files, capfd
):
    brief.write_text(BRIEF + HELD_AFTER_CREATING)
    folder = tmp_path / "study"
    first = forks.Popen(
        command("study", "--trials", "3"), cwd=tmp_path, env=os.environ | {"HOLD_A_WORKER": "1"}
    )
    while not brief.with_name("held").exists():
        assert first.poll() is None, capfd.readouterr().err
        time.sleep(0.1)
    workers = psutil.Process(first.pid).children()
    first.kill()
    assert not psutil.wait_procs(workers, timeout=30)[1]
    before = trained(capfd.readouterr().err)

    unfinished_run = run_of(folder)

    err = search_here("study", trials=3)

    study = Study.load(folder)
    assert (study.run_id, study.is_of_a_sample) == (unfinished_run, False)
    words = {"short": "", "middle": " to", "full": " to its last epoch"}
    runs = [f"{e.number}{words[e.length]}" for e in study.entries]
    fulls = [entry for entry in study.entries if entry.length == "full"]
    assert before and sorted(before + trained(err)) == sorted(runs)
    assert [entry.length for entry in study.entries] == ["short"] * 3 + ["middle"] * 3 + ["full"] * 2
    assert [bool(entry.preset) for entry in study.entries[:3]] == [True, True, False]
    assert all(10_500 <= entry.figures.params <= 60_000 for entry in study.entries)
    assert [entry.figures.test_score is not None for entry in study.entries] == [False] * 6 + [True] * 2
    assert "0 are cached" not in err and "has 0 rows to read" in err
    assert [path.name for path in tmp_path.iterdir()] == ["study"]

    best = next(entry for entry in study.entries if entry.recommended)
    assert not Result.load(study.recommended).cut_by_minutes
    assert best.figures.val_score == max(entry.figures.val_score for entry in fulls)
    assert decoct.evaluate(study.recommended, files / "test.csv").score == best.figures.test_score >= 0.9
    again = decoct.distill(
        recipe=study.recommended / "recipe.yaml", out=tmp_path / "again", settings={"tracking.enabled": False}
    )
    weights = [(each / "model.safetensors").read_bytes() for each in (again.folder, study.recommended)]
    assert weights[0] == weights[1]

    client = MlflowClient(tracking_uri())
    nested = children(client, study)
    assert nested.keys() == {"teacher", *map(run_name, study.entries)}
    for run in nested.values():
        assert run.info.status == "FINISHED"
        assert {"score", "val_score", "params", "bytes", "flops", "p50_ms", "p95_ms"} <= set(run.data.metrics)
    assert 0 < client.get_run(study.run_id).data.metrics["trusted_share"] <= 1
    tagged = {run.info.run_id for run in nested.values() if run.data.tags.get("frontier") == "true"}
    assert tagged == {entry.run_id for entry in study.frontier}
    artifacts = {file.path for file in client.list_artifacts(study.run_id)}
    assert artifacts == {"frontier.png", "latency.png", "importances.png", "report.html", "study.json"}


@pytest.mark.usefixtures("forked_workers")
def test_hybrids_are_ranked_by_distance_and_go_on_from_their_checkpoints(teacher_folder, files, tmp_path):
    (plugin := tmp_path / "plugin.py").write_text(BRIEF + COUNTED_STEPS.replace("TEST_PID", str(os.getpid())))
    settings = {key: value for key, value in QUICK.items() if key != "student.depth"}
    settings |= {"search.finalists": 1, "tracking.enabled": False}
    options = {"min_size": "70kB", "max_size": "150kB", "settings": settings, "plugins": [plugin]}

    study = decoct.search(teacher_folder, files / "train.csv", tmp_path / "study", trials=3, **options)

    shorts, middles, [full] = ([e for e in study.entries if e.length == each] for each in get_args(Length))
    assert study.distance_rows > study.val_rows
    assert all(entry.settings["export.precision"] in ("int4", "int8") for entry in shorts)
    assert shorts[0].settings["student.mixer"] == ["lstm", "conv-attention", "conv-attention"]
    ranked = sorted(shorts, key=lambda entry: entry.figures.distance)
    assert {entry.number for entry in middles} == {entry.number for entry in ranked[:2]}
    assert full.number == min(middles, key=lambda entry: entry.figures.distance).number
    assert full.figures.distance < ranked[0].figures.distance
    firsts = [int(line) for line in (tmp_path / "first-steps").read_text().split()]
    assert firsts[:3] == [0, 0, 0] and 0 < max(firsts[3:5]) < firsts[5]
    again = decoct.distill(recipe=study.recommended / "recipe.yaml", out=tmp_path / "again")
    weights = [(each / "model.safetensors").read_bytes() for each in (again.folder, study.recommended)]
    assert weights[0] == weights[1]


@pytest.mark.usefixtures("forked_workers")
def test_a_finalist_that_the_time_limit_cut_says_so_on_its_card(
    teacher_folder, files, brief, tmp_path, monkeypatch
):
    def as_with_a_slow_teacher(settings, *others):
        return select_transfer_set(replace(settings, rows=300), *others)

    monkeypatch.setattr("distill.search.setup.select_transfer_set", as_with_a_slow_teacher)
    options = SIZES | {"settings": QUICK | {"tracking.enabled": False}, "plugins": [brief]}

    # A finalist is allowed more than these six seconds to finish, so it is cut on any machine.
    study = decoct.search(teacher_folder, files / "train.csv", tmp_path / "out", minutes=0.1, **options)

    cut = Result.load(study.recommended).cut_by_minutes
    assert study.is_of_a_sample and cut["rows"] == [300, 452]
    trained_for, planned = cut["epochs"]
    assert planned == 3 and trained_for / planned == pytest.approx(study.min_epochs_share, abs=0.05)
    assert "--minutes cut training" in (study.recommended / "README.md").read_text()


@pytest.mark.usefixtures("forked_workers")
def test_a_trial_that_diverges_or_runs_out_of_memory_fails_alone(
    teacher_folder, files, tmp_path, monkeypatch
):
    (tmp_path / "trouble.py").write_text(BRIEF + TROUBLE)
    settings = QUICK | {"search.space.losses.trouble.kind": ["none", "nan", "memory", "killed"]}
    shape = {"vocab_size": 250, "embedding_size": 8, "hidden_size": 32, "heads": 2, "ffn_size": 32}
    shape |= {"sharing": "all", "groups": 1, "mixer": "attention"}
    settings |= {f"student.{key}": value for key, value in shape.items()}
    settings |= {"training.learning_rate": 0.005, "losses.hidden.weight": 3, "losses.trouble.weight": 1}
    settings |= {"transfer.rows": 100}

    def search(**options):
        options = {"trials": 4, "workers": 2, "settings": settings | {"search.finalists": 0}} | options
        options |= {"min_params": "1k", "max_params": "60k", "plugins": [tmp_path / "trouble.py"]}
        return decoct.search(teacher_folder, files / "train.csv", tmp_path / "study", **options)

    study = search()

    assert study.is_of_a_sample
    failures = {entry.settings["losses.trouble.kind"]: entry.failure for entry in study.entries}
    assert failures["none"] is None
    assert failures["nan"].startswith("Training diverged: the loss is nan")
    assert "out of memory" in failures["memory"].lower()
    assert ("was killed" if os.name == "posix" else "crashed") in failures["killed"]
    nested = children(MlflowClient(tracking_uri()), study)
    for entry in study.entries:
        run = nested[f"trial-{entry.number:02d}-short"]
        assert run.info.status == ("FAILED" if entry.failure else "FINISHED")
        assert run.data.tags.get("failure") == entry.failure

    written = (study.folder / "study.json").stat().st_mtime_ns
    assert search(workers=1) == study
    assert (study.folder / "study.json").stat().st_mtime_ns == written
    with pytest.raises(decoct.DecoctError, match="a study made by a different command"):
        search(seed=5)

    # A study that began in the first format of recipes lacks this key, and goes on as it began.
    with open_store(storage_url(None, study.folder), "decoct", ["params"]) as store:
        del (setup := store.notes()["setup"])["transfer"]["splice_rate"]
        store.note("setup", setup)
    monkeypatch.setattr("distill.search.command.run_workers", lambda spec, *_: sys.exit(spec.recipe))
    with pytest.raises(SystemExit) as stopped:
        search(trials=5)
    recipe = stopped.value.code
    assert (recipe.training.optimiser, recipe.inherit.components, recipe.transfer.splice_rate) == (
        "adamw",
        0,
        0,
    )


def test_two_machines_share_a_study_through_postgresql_and_show_it_in_mlflow(
    start, search_here, brief, tmp_path, fresh_home, monkeypatch
):
    brief.write_text(BRIEF + LEVEL_START.replace("TEST_PID", str(os.getpid())))
    with servers.postgresql() as database, servers.mlflow_server(tmp_path / "mlflow") as address:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
        flags = ("--trials", "4", "--storage", database, "--name", "<b>shared</b>")
        other = start("a", *flags, DECOCT_HOME=str(tmp_path / "a-home"))
        # Once it has spoken its imports are done, so the two machines set the study up at the same time.
        first_letter = os.read(other.stderr.fileno(), 1).decode()
        here = search_here("b", trials=4, storage=database, name="<b>shared</b>")
        out, there = ended(other)
        shares = [trained(without_warnings(first_letter + there)), trained(here)]

        ours, theirs = Study.load(tmp_path / "a"), Study.load(tmp_path / "b")
        middles = sum(entry.length == "middle" for entry in ours.entries)
        assert [entry.length for entry in ours.entries] == ["short"] * 4 + ["middle"] * middles + ["full"] * 2
        assert all(shares) and len({*shares[0], *shares[1]}) == len(shares[0] + shares[1]) == 6 + middles
        assert (ours.run_id, ours.recommended.name) == (theirs.run_id, theirs.recommended.name)
        assert f"recommended model is in {Path('a', 'models', ours.recommended.name)}" in out
        for entry in ours.entries[-2:]:
            for name in FILES:
                assert len({(tmp_path / m / entry.folder / name).read_bytes() for m in ("a", "b")}) == 1
        url = database.replace("postgresql:", "postgresql+psycopg:")
        name = min(optuna.get_all_study_names(url))
        assert len(optuna.load_study(study_name=name, storage=url).best_trials) >= 1

        client = MlflowClient(address)
        nested, parent = children(client, ours), client.get_run(ours.run_id)
        assert (len(nested), parent.info.status) == (7 + middles, "FINISHED")
        pages = f"{address}/#/experiments/{parent.info.experiment_id}"
        with chromium() as browser, visit(browser, f"{pages}/runs/{ours.run_id}") as tab:
            page = tab.page
            page.get_by_text("<b>shared</b>").first.wait_for()
            page.get_by_text(f"models/{ours.recommended.name}").first.wait_for()
            page.goto(f"{pages}/runs/{ours.run_id}/artifacts/report.html")
            page.frame_locator("iframe").get_by_text(ours.recommended.name).first.wait_for()
            ids = json.dumps([run.info.run_id for run in nested.values()])
            page.goto(f'{address}/#/compare-runs?runs={ids}&experiments=["{parent.info.experiment_id}"]')
            page.get_by_text(f"Comparing {7 + middles} Runs").wait_for()
            page.get_by_text("val_score", exact=True).first.wait_for()
            assert not tab.outside_requests


@pytest.mark.cuda
def test_every_trial_logs_its_gpu_latency_unasked(start, tmp_path):
    ended(start("study", "--trials", "3", "--workers", "2"))

    study = Study.load(tmp_path / "study")
    nested = children(MlflowClient(tracking_uri()), study)
    for entry in study.entries:
        assert any("graph" in key for key in entry.figures.gpu)
        assert entry.figures.gpu.keys() <= nested[run_name(entry)].data.metrics.keys()
