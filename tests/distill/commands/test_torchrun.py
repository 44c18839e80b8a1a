"""Two processes on gloo against one, at the same effective batch."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

import decoct
from distill.teachers.backbone import load_backbone
from distill.teachers.store import INDEX_ENTRY
from tests import forks, servers, toy_generators, toys

# Each process gets a home of its own, as on two machines, and says how many rows its teacher reads.
PLUGIN = """
import os
from distill.teachers.labelling import Labeller

os.environ["DECOCT_HOME"], label = f"home-{os.environ['RANK']}", Labeller.label

def counting(self, rows, title):
    if title == "Labelling" and self.missing(rows).any():
        os.write(1, b"\\nread %d\\n" % self.missing(rows).sum())
    return label(self, rows, title)

Labeller.label = counting
"""
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
NO_DROPOUT = {"student.dropout": 0, "student.embedding_dropout": 0, "inherit.embeddings": "svd"}


pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name == "nt", reason="names the loopback interface")]


def distill_command(folder, teacher, data, settings):
    """Python's arguments for a run that leaves its model in `folder` / "two"."""
    (folder / "plugin.py").write_text(PLUGIN)
    flags = ["--data", data, "--device=cpu", "--plugin=plugin.py", "--out=two"]
    flags += [f"--set={key}={value}" for key, value in settings.items()]
    return ["-m", "decoct", "distill", teacher, *flags]


def under_torchrun(folder, command):
    launch = ["--nproc-per-node=2", f"--master-addr={servers.HOST}", f"--master-port={servers.free_port()}"]
    ran = subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *launch, *command],
        cwd=folder,
        env=os.environ | LOOPBACK,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert ran.returncode == 0, ran.stderr
    return ran


def in_two_forks(folder, command):
    """With the variables that torchrun sets, and without its three rounds of imports."""
    shared = {"MASTER_ADDR": servers.HOST, "MASTER_PORT": str(servers.free_port())}
    shared |= LOOPBACK | {"TORCHELASTIC_RUN_ID": "none", "WORLD_SIZE": "2"}
    environments = [os.environ | shared | {"RANK": rank, "LOCAL_RANK": rank} for rank in "01"]
    processes = [forks.Popen([sys.executable, *command], cwd=folder, env=each) for each in environments]
    try:
        assert [process.wait(300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.stdin.close()
            process.kill()


def test_a_teacher_and_a_pruned_student_come_out_as_from_one_process(files, tmp_path):
    still = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    base = toys.save_pretrained(toys.transformers_model(head="AutoModel", **still), tmp_path / "base")
    settings = toys.quick(NO_DROPOUT | {"training.epochs": 0.6, "finetune.epochs": 1})
    settings |= {"stages.main.prune": True, "prune.keep": 0.8, "prune.steps": 2}

    ran = under_torchrun(tmp_path, distill_command(tmp_path, base, files / "train.csv", settings))
    one = decoct.distill(base, files / "train.csv", tmp_path / "one", settings=settings, device="cpu")

    assert ran.stdout.count("The model is in") == ran.stderr.count("Transfer set") == 1
    read = [int(line.split()[1]) for line in ran.stdout.splitlines() if line.startswith("read")]
    assert read == pytest.approx([one.transfer_rows / 2] * 2, abs=1)
    assert {
        path.stat().st_size // INDEX_ENTRY.itemsize for path in tmp_path.glob("home-1/cache/*/index")
    } >= {sum(read)}
    texts = [text for text, _ in toys.sentences(50, seed=7)]
    for suffix in ("-teacher", ""):
        alone, together = (
            load_backbone(f"{tmp_path / n}{suffix}").predictor().logits(texts) for n in ("one", "two")
        )
        np.testing.assert_allclose(together, alone, atol=1e-3)
        assert alone.std(0).min() > 0.01


def test_a_translator_comes_out_as_from_one_process(tmp_path):
    data, teacher = toy_generators.write(tmp_path) / "train.csv", tmp_path / "teacher"
    toy_generators.save("t5", tmp_path / "t5", noise=0.0)
    quiet = {"tracking.enabled": False}
    brief = quiet | {"training.epochs": 3, "training.learning_rate": 0.015}
    decoct.finetune(tmp_path / "t5", data, teacher, task="translation", prefix="", settings=brief)
    settings = quiet | NO_DROPOUT | {"student.preset": "gen-nano", "transfer.augmented": 0}
    settings |= {"training.epochs": 0.4, "training.optimiser": "adamw", "data.max_length": 32}

    in_two_forks(tmp_path, distill_command(tmp_path, teacher, data, settings))
    decoct.distill(teacher, data, tmp_path / "one", settings=settings, device="cpu")

    ids = torch.arange(3, 11)[None]
    alone, together = (
        load_backbone(str(tmp_path / name)).network(ids, ids > 0, source=(ids, ids > 0)).logits
        for name in ("one", "two")
    )
    np.testing.assert_allclose(together, alone, atol=1e-3)
    assert alone.std() > 0.1
