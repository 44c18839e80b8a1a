"""Each fault is really caused: by a signal, a limit of the system's, or the allocator."""

import json
import os
import shutil
import signal
import subprocess
import sys
from functools import partial
from multiprocessing.connection import Connection

import numpy as np
import pytest
import torch

import decoct
from compress.export.folder import load_student
from compress.model.outputs import Outputs
from compress.model.shapes import Shape
from compress.model.student import Student
from compress.task import TaskSpec
from distill.config.sections import TrainingSettings
from distill.data.batches import BatchSampler, gold_batch
from distill.data.tokens import Ragged
from distill.host.home import home
from distill.losses.objective import Objective
from distill.losses.registry import loss_class
from distill.teachers.labelling import Labeller
from distill.teachers.runtimes import TorchRuntime
from distill.training.trainer import Diverged, Stage, Trainer
from tests import faults, forks, toys

pytestmark = pytest.mark.slow

CPU = torch.device("cpu")
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")


@pytest.fixture
def arguments(distilled, teacher_folder, files, tmp_path, fresh_home):
    """Those that made `distilled`."""
    paths = {"teacher": teacher_folder, "data": files / "train.csv", "test": files / "test.csv"}
    return paths | {"out": tmp_path / "tiny", "settings": toys.quick(), "seed": 3, "device": "cpu"}


def exit_code(*fault):
    # A child would otherwise write to the stderr of whichever test started the fork server.
    with Connection(os.dup(2)) as stderr:
        child = forks.context().Process(
            target=faults.distil, args=(os.environ["DECOCT_HOME"], stderr, *fault)
        )
        child.start()
    child.join()
    return child.exitcode


def content(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@posix
def test_killed_at_every_stage_it_ends_with_the_weights_of_an_unbroken_run(
    arguments, distilled, fresh_home, capfd
):
    out, kill = arguments["out"], signal.SIGKILL
    assert exit_code(arguments, ("distill.teachers.store:Store.append", 8, kill)) == -kill
    os.truncate(values := max(fresh_home.rglob("values"), key=os.path.getsize), values.stat().st_size - 7)
    assert exit_code(arguments, ("distill.training.trainer:Trainer.step", 10, kill)) == -kill
    os.truncate(out.with_suffix(".partial") / "checkpoint.safetensors", 999)
    assert exit_code(arguments, ("distill.training.trainer:Trainer.step", 30, signal.SIGINT)) == 130
    assert exit_code(arguments, ("distill.training.trainer:Trainer.step", 20, kill)) == -kill
    assert exit_code(arguments, ("shutil:copymode", 1, kill)) == -kill
    assert not out.exists()

    decoct.distill(**arguments)

    assert content(out)["model.safetensors"] == content(distilled.folder)["model.safetensors"]
    said = capfd.readouterr().err
    assert all(words in said for words in ("is damaged", "from step 29 ", "from step 48 ", "already holds"))


@posix
def test_a_full_disk_leaves_the_earlier_model_and_the_same_command_then_ends_well(arguments, distilled):
    earlier = content(shutil.copytree(distilled.folder, arguments["out"]))
    arguments |= {"overwrite": True}

    for where in (
        "distill.teachers.store:Store.append",
        "distill.training.trainer:Trainer.step",
        "distill.pipeline.distillation:export_student",
    ):
        assert exit_code(arguments, (where, 1 if "export" in where else 5, "full")) == 1
        assert content(arguments["out"]) == earlier

    assert content(decoct.distill(**arguments).folder)["model.safetensors"] == earlier["model.safetensors"]


class DistillationDataset:
    """Rows of 2 to 9 tokens, with a teacher's outputs. A batch of over `room` rows asks for a petabyte."""

    device = CPU

    def __init__(self, task, room):
        random = np.random.default_rng(0)
        self.ids, self.room = Ragged.of([random.integers(50, size=n).tolist() for n in range(2, 10)]), room
        self.gold = (
            Ragged(self.ids.values % 3 - 1, self.ids.lengths) if task.per_token else np.arange(8) % 3 - 1
        )
        self.teacher = self.student(task)

    @staticmethod
    def student(task):
        return Student(Shape(50, dropout=0, embedding_dropout=0).config(outputs=2, max_length=9, task=task))

    def batch(self, rows, signals):
        torch.empty(10**15 * (len(rows) > self.room), dtype=torch.uint8)
        batch = gold_batch(self.ids, self.gold, rows, CPU)
        with torch.no_grad():
            return batch, self.teacher(batch.ids, batch.mask, signals) if signals else Outputs(torch.empty(0))


def trainer(task="classification", room=8, names=("soft", "gold", "hidden", "attention", "relations")):
    torch.manual_seed(0)
    source, losses = (
        DistillationDataset(TaskSpec(task), room),
        {name: loss_class(name).Settings() for name in names},
    )
    losses["soft"] = loss_class("soft").Settings(temperature=2)
    objective = Objective(source.student(TaskSpec(task)), losses, source.teacher.dimensions)
    return Trainer(objective, source, BatchSampler(source.ids.lengths, 100, 0), TrainingSettings(clip=1e9))


def first_step(trainer):
    figures = trainer.step(0, list(trainer.objective.settings), trainer.optimiser({}), 0.0)
    return figures, [weight.grad for weight in trainer.objective.parameters()]


@pytest.mark.parametrize("task", ["classification", "tagging"])
def test_out_of_memory_splits_the_batch_and_gives_the_same_gradients(task, capsys):
    torch.testing.assert_close(
        first_step(trainer(task, room=3)), first_step(trainer(task)), atol=1e-5, rtol=1e-4
    )
    assert "in 4 pieces" in capsys.readouterr().err


def test_out_of_memory_for_one_row_is_an_error_that_says_what_to_lower():
    with pytest.raises(decoct.DecoctError, match=r"even for one row.*data\.max_length"):
        first_step(trainer(room=0))


def test_a_teacher_that_is_out_of_memory_reads_fewer_rows_at_a_time(context, fresh_home):
    class Cramped(TorchRuntime):
        def __call__(self, ids, *rest):
            torch.empty(10**15 * (ids.size > 100), dtype=torch.uint8)
            return super().__call__(ids, *rest)

    found = Labeller(context.backbone, Cramped(context.backbone, CPU)).label(context.data.sample, "").logits

    np.testing.assert_allclose(
        found, context.backbone.predictor().logits(context.data.corpus.train.texts[:500]), atol=1e-5
    )


def test_a_loss_that_is_not_finite_is_named_with_its_first_step_and_a_likely_cause():
    def run(each, rate):
        each.run([Stage("main", ("soft", "gold"), 1000, rate)], None, lambda *_: None, dict)

    with pytest.raises(Diverged, match=r"at step [23]\b.*learning rate, 1e\+30, is likely too high"):
        run(trainer(), 1e30)
    (broken := trainer()).source.teacher.head.classifier.bias.data.fill_(torch.nan)
    with pytest.raises(Diverged, match=r"nan at step 1, in the term soft\. Nothing was learnt yet"):
        run(broken, 1e-3)


def rewritten(folder, file, change):
    (folder / file).write_text(json.dumps(change(json.loads((folder / file).read_bytes()))))


def larger(tokenizer):
    tokenizer["model"]["vocab"] |= {f"word{n}": len(tokenizer["model"]["vocab"]) + n for n in range(9)}
    return tokenizer


@pytest.mark.parametrize(
    ("file", "change", "words"),
    [
        ("config.json", lambda config: config | {"format_version": 99}, "is in format 99"),
        ("config.json", lambda config: config | {"labels": None}, "its labels is missing or wrong"),
        ("config.json", lambda config: config | {"task": "poetry"}, "its task is missing or wrong"),
        ("config.json", lambda config: config | {"labels": ["one"]}, "1 labels for 2 outputs"),
        ("config.json", None, "config.json"),
        ("tokenizer.json", larger, "tokenizer.json.*more tokens"),
        ("tokenizer.json", None, "tokenizer.json cannot be read"),
    ],
)
def test_a_damaged_or_newer_folder_is_refused_by_name(distilled, tmp_path, file, change, words):
    folder = shutil.copytree(distilled.folder, tmp_path / "mine")
    (partial(rewritten, folder, file, change) if change else partial(os.truncate, folder / file, 40))()

    with pytest.raises(decoct.DecoctError, match=f"mine.*{words}"):
        decoct.load(folder)


@pytest.mark.parametrize(("file", "read"), [("model.onnx", decoct.load), ("model.safetensors", load_student)])
def test_changed_weights_are_refused_though_they_would_load(distilled, tmp_path, file, read):
    folder = shutil.copytree(distilled.folder, tmp_path / "mine")
    content = bytearray((folder / file).read_bytes())
    content[len(content) // 2] ^= 1
    (folder / file).write_bytes(content)

    with pytest.raises(decoct.DecoctError, match=f"mine.{file}"):
        read(folder)


def test_a_run_under_an_ascii_locale_connects_nowhere_and_keeps_row_text_out_of_mlflow(
    teacher_folder, tmp_path
):
    names = {"POSITIVE": "très <b>bien", "NEGATIVE": "=不好"}
    teacher = shutil.copytree(teacher_folder, tmp_path / "teacher")
    rewritten(teacher, "config.json", lambda config: config | {"id2label": dict(enumerate(names.values()))})
    rows = "".join(f"{text} sécret1234\t{names[label]}\n" for text, label in toys.sentences(99, seed=1))
    (tmp_path / "rows.tsv").write_text(f"text\tlabel\n{rows}", encoding="utf-8")
    settings = toys.quick({"training.epochs": 0.05, "tracking.enabled": True, "tracking.row_text": False})
    code = (
        "import sys; sys.addaudithook(lambda event, _: event in ('socket.connect', 'socket.getaddrinfo') and "
        "print(event, file=sys.stderr)); from decoct.cli import main; main()"
    )
    command = [sys.executable, "-c", code, "distill", "teacher", "--data", "rows.tsv", "--out", "tiny"]
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}

    ran = subprocess.run(
        [*command, *(f"--set={key}={value}" for key, value in settings.items())],
        cwd=tmp_path,
        env=os.environ | locale,
        capture_output=True,
        text=True,
    )

    assert ran.returncode == 0 and "socket." not in ran.stderr and "warning: MLflow" not in ran.stderr, (
        ran.stderr
    )
    assert decoct.load(tmp_path / "tiny").labels == tuple(names.values())
    stored = [path for path in home().rglob("*") if path.is_file() and "cache" not in path.parts]
    assert any(path.name == "model.onnx" for path in stored)
    assert not any(b"cret1234" in path.read_bytes() for path in stored)
    contrary = dict(enumerate(reversed(names.values())))
    rewritten(teacher, "config.json", lambda config: config | {"id2label": contrary})
    report = partial(decoct.evaluate, tmp_path / "tiny", tmp_path / "rows.tsv", teacher=teacher)
    assert "cret1234" in report(row_text=True).disagreements[0].text
    assert {row.text for row in report().disagreements} == {""}
