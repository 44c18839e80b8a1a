"""The commands, each in a process of its own, as a user runs them."""

import itertools
import json
import os
import shutil
import subprocess
import sys

import pytest

import decoct
from tests import forks, toys
from tests.places import EXAMPLES

pytestmark = pytest.mark.slow

COMMAND = [sys.executable, "-m", "decoct"]
PLUGIN = EXAMPLES / "cosine_loss.py"


def run(*arguments, stdin="", by=subprocess, **options):
    return by.run([*COMMAND, *map(str, arguments)], input=stdin, capture_output=True, text=True, **options)


def labels(ran):
    assert ran.returncode == 0, ran.stderr
    return [json.loads(line)["label"] for line in ran.stdout.splitlines()]


def test_distill_says_what_it_will_do_and_ends_with_the_table(teacher_folder, files, tmp_path):
    settings = toys.quick({"losses.cosine.weight": 0.1, "training.epochs": 1})
    sets = itertools.chain.from_iterable(("--set", f"{key}={value}") for key, value in settings.items())

    ran = run(
        *("distill", teacher_folder, "--data", files / "train.csv", "--test", files / "test.csv", *sets),
        *("--plugin", PLUGIN, "--max-params", "10.5k", "--out", "tiny"),
        cwd=tmp_path,
    )

    assert ran.returncode == 0, ran.stderr
    names = [line.split("  ")[0] for line in ran.stdout.splitlines()[1:8]]
    assert names == ["accuracy", "agreement", "trusted", "parameters", "bytes", "FLOPs a row", "CPU latency"]
    assert "rows to read" in ran.stderr
    assert "Warning" not in ran.stderr
    assert 10_400 < json.loads((tmp_path / "tiny" / "metrics.json").read_text())["params"] <= 10_500
    assert sorted(path.name for path in tmp_path.iterdir()) == ["tiny"]


def test_predict_takes_arguments_stdin_and_files_and_keeps_rows_in_line(distilled, tmp_path):
    lines = ["the film is good", "", "the plot is awful"]
    (tmp_path / "rows.txt").write_text("\n".join(lines))

    given = labels(run("predict", distilled.folder, *lines))

    assert given[::2] == ["POSITIVE", "NEGATIVE"]
    assert labels(run("predict", distilled.folder, stdin="\ufeff" + "\r\n".join(lines))) == given
    assert labels(run("predict", distilled.folder, "--data", tmp_path / "rows.txt")) == given


def test_predict_answers_a_line_before_stdin_ends(distilled):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, "predict", distilled.folder], **pipes) as process:
        print("the film is good", file=process.stdin, flush=True)
        assert json.loads(process.stdout.readline())["label"] == "POSITIVE"


def test_predict_streams_a_source_without_end(distilled):
    answers = decoct.predict(distilled.folder, itertools.cycle(["the film is good", "the plot is awful"]))
    assert [row["label"] for row in itertools.islice(answers, 4999, 5001)] == ["NEGATIVE", "POSITIVE"]


def test_predict_overwrites_nothing_unasked(distilled, files, tmp_path):
    arguments = ("predict", distilled.folder, "--data", files / "test.csv", "--out", tmp_path / "out.jsonl")
    (tmp_path / "out.jsonl").write_text("mine")

    assert run(*arguments).returncode == 2
    assert (tmp_path / "out.jsonl").read_text() == "mine"
    assert run(*arguments, "--overwrite").returncode == 0
    assert len((tmp_path / "out.jsonl").read_text().splitlines()) == 100


@pytest.mark.parametrize("command", ["predict", "evaluate"])
def test_running_a_model_imports_none_of_the_training_stack(distilled, files, command):
    ran = run(
        command,
        distilled.folder,
        "--data",
        files / "test.csv",
        env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"},
    )
    imported = {line.split("|")[-1].strip() for line in ran.stderr.splitlines()}

    assert ran.returncode == 0
    assert "onnxruntime" in imported
    assert not imported & {"torch", "transformers", "mlflow", "onnx", "pandas"}


def test_evaluate_and_data_print_the_documented_json(distilled, files):
    scored = json.loads(run("evaluate", distilled.folder, "--data", files / "test.csv", "--json").stdout)
    read = json.loads(run("data", files / "test.csv", "--json").stdout)

    assert (scored["metric"], scored["score"], scored["rows"]) == ("accuracy", distilled.score, 100)
    assert read["examples"] == [
        {"text": t, "label": label.title()} for t, label in toys.sentences(700, seed=1)[600:]
    ]


def test_a_transformers_folder_is_a_model_too(teacher_folder, distilled, files):
    assert decoct.evaluate(teacher_folder, files / "test.csv").score == distilled.teacher_score


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("distill {teacher} --data missing.csv --out new", "missing.csv"),
        ("distill {teacher} --data {train} --test missing.csv --test {train} --out new", "missing.csv"),
        ("distill {teacher} --data empty.csv --out new", "is empty"),
        ("distill {teacher} --data {train} --text-column txet --out new", "'text'"),
        ("distill {teacher} --data {train} --set training.epoch=2 --out new", "'training.epochs'"),
        ("distill {teacher} --data {train} --set epochs --out new", "KEY=VALUE"),
        ("distill {teacher} --data {train} --out mine --overwrite", "holds other files"),
        ("distill nobody/nothing --data {train} --out new", "Cannot get nobody/nothing"),
        ("evaluate {model} --data {train} --ignore-labels", "--teacher"),
        ("predict broken good", "model.onnx cannot be read"),
    ],
)
def test_a_mistake_exits_2_with_a_few_lines_and_loses_nothing(
    teacher_folder, files, distilled, tmp_path, arguments, words
):
    (tmp_path / "empty.csv").touch()
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "notes.txt").write_text("keep")
    os.truncate(shutil.copytree(distilled.folder, tmp_path / "broken") / "model.onnx", 1000)
    before = sorted(tmp_path.rglob("*"))
    paths = {"teacher": teacher_folder, "train": files / "train.csv", "model": distilled.folder}

    ran = run(
        *(a.format(**paths) for a in arguments.split()),
        # The hub's library reads that variable as it is imported.
        by=subprocess if "nobody" in arguments else forks,
        cwd=tmp_path,
        env=os.environ | {"HF_HUB_OFFLINE": "1"},
    )

    assert (ran.returncode, ran.stdout) == (2, "")
    assert words in ran.stderr
    assert len(ran.stderr.splitlines()) <= 3
    assert sorted(tmp_path.rglob("*")) == before
