import json
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch

import decoct
from compress.bench.hardware import gpu_names
from compress.runtime.session import has_cuda_provider, open_session
from decoct import DecoctError
from distill.commands.bench import graphs, measure
from distill.commands.bench.table import as_text
from distill.teachers.backbone import load_backbone
from distill.tracking import TrackingSettings, track
from distill.tracking.location import tracking_uri
from experiments.latency import same_model_ratios
from tests import forks
from tests.places import ROOT

pytestmark = pytest.mark.slow

MODEL = str(ROOT / "tests" / "released" / "format-1")
# None in `sys.modules` makes a package look uninstalled.
WITHOUT = "import sys; sys.modules.update(dict.fromkeys({})); from decoct.cli import main; main(); "
TRAINING_STACK = ["mlflow", "optuna", "torch_pruning"]


def command(*arguments, without=TRAINING_STACK):
    code = WITHOUT.format(without)
    return subprocess.run(
        [sys.executable, "-c", code, "bench", *map(str, arguments)], capture_output=True, text=True, cwd=ROOT
    )


@pytest.fixture(scope="module")
def deployed(files):
    """The command on a machine that has only what inference needs."""
    typed = "tests/released/./format-1/"
    options = ["--data", files / "test.csv", "--batch", "4,2", "--seconds", "0.3", "--json"]
    ran = command(typed, typed, *options, without=[*TRAINING_STACK, "torch", "transformers", "onnx"])
    assert ran.returncode == 0, ran.stderr
    return typed, json.loads(ran.stdout), ran.stderr


def test_json_needs_no_training_stack(deployed):
    typed, entries, said = deployed

    found = [(e["model"], e["runtime"], e["device"], e["batch"]) for e in entries]
    assert found == [(typed, "onnx", "cpu", batch) for batch in (1, 1, 2, 2, 4, 4)]
    assert "skipping torch: torch is not installed" in said
    for entry in entries:
        assert 0 < entry["network"]["p50_ms"] < entry["p50_ms"] <= entry["p95_ms"] <= entry["p99_ms"]
        assert (entry["padding"] > 0) == (entry["batch"] > 1)
        assert entry["load_seconds"] > 0
        assert entry["hardware"]["cpu"] and entry["versions"]["onnxruntime"]
    assert entries[1]["ratio"] == pytest.approx(entries[1]["p50_ms"] / entries[0]["p50_ms"], rel=1e-3)
    assert len(same_model_ratios([entry | {"model": "student"} for entry in entries])) == 3


def test_the_table_heads_each_listing_and_hides_a_tail_of_few_calls(deployed):
    typed, entries, _ = deployed

    lines = as_text([entry | {"calls": 5} for entry in entries]).splitlines()

    assert lines.count(typed) == len(entries)
    assert all(line.split().count("-") == 2 for line in lines if line.startswith("  onnx"))


def test_onnx_alone_imports_no_torch():
    code = f"import decoct, sys; decoct.bench({MODEL!r}, runtime='onnx', seconds=0.01); print(*sys.modules)"

    assert "torch" not in subprocess.check_output([sys.executable, "-c", code], text=True, cwd=ROOT).split()


def test_a_grid_in_both_runtimes_with_each_ones_own_memory():
    ballast = np.ones(400_000_000, np.uint8)

    entries = decoct.bench(MODEL, batch=8, length=[5, 64], threads=2, seconds=0.1)

    shapes = [(batch, length, name) for batch in (1, 8) for length in (5, 64) for name in ("onnx", "torch")]
    assert [(e["batch"], e["length"], e["runtime"]) for e in entries] == shapes
    assert all(e["tokens_per_row"] == e["length"] and not e["tokenised"] for e in entries)
    assert 1e7 < entries[0]["peak_memory_bytes"] < min(entries[1]["peak_memory_bytes"], ballast.nbytes)
    assert torch.get_num_threads() == 1


def test_the_default_length_fits_a_model_of_short_rows(tmp_path):
    config = shutil.copytree(MODEL, tmp_path / "short") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_bytes()) | {"max_length": 12}))

    assert decoct.bench(config.parent, batch=1, runtime="onnx", seconds=0.01)[0]["length"] == 12


def test_a_teacher_is_timed_in_onnx_too_with_every_layer_in_int8(teacher_folder, files, capsys, monkeypatch):
    monkeypatch.setattr("distill.commands.bench.footprint.subprocess", forks)
    entries = decoct.bench(teacher_folder, files / "test.csv", batch=1, runtime="onnx", seconds=0.1)

    assert [entry["runtime"] for entry in entries] == ["onnx-fp32", "onnx-int8"]
    assert all(entry["peak_memory_bytes"] for entry in entries)
    teacher = load_backbone(teacher_folder)
    ids = np.array([teacher.tokenizer.encode("the film is good").ids])
    expected = teacher.network.model(torch.from_numpy(ids)).logits.numpy()
    for int8, tolerance in ((False, 1e-4), (True, 0.2)):
        path = graphs.serving_graph(teacher, int8)
        (logits,) = open_session(path, 1).run(None, {"input_ids": ids, "attention_mask": np.ones_like(ids)})
        np.testing.assert_allclose(logits, expected, atol=tolerance)
        assert onnx.load(path).ir_version == 9
    # What stays in float is attention's two products, which have no weights.
    assert [node.op_type for node in onnx.load(path).graph.node].count("MatMul") == 2 * 2
    assert capsys.readouterr().err.count("Converting") == 1


def test_a_teacher_that_cannot_be_exported_is_still_timed_in_torch(
    teacher_folder, fresh_home, monkeypatch, capsys
):
    monkeypatch.setattr(graphs, "trace", lambda _: 1 / 0)
    monkeypatch.setattr(measure, "footprint", lambda *_: 1 / 0)

    (entry,) = decoct.bench(teacher_folder, batch=1, seconds=0.05)

    assert (entry["runtime"], entry["load_seconds"], entry["run_id"]) == ("torch", None, None)
    assert "skipping onnx-int8: division by zero" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"models": []}, "Name one or more models"),
        ({"models": [MODEL, "./no such"]}, "There is no folder"),
        ({"batch": [0]}, "--batch must be 1 or more"),
        ({"threads": 0}, "--threads must be 1 or more"),
        ({"seconds": float("nan")}, "--seconds must be more than 0"),
        ({"length": 65}, "at most 64 tokens"),
        ({"length": 8, "data": ["a text"]}, "Give it or --data"),
        ({"runtime": "onxx"}, "Did you mean 'onnx'"),
        ({"runtime": "onnx-int8"}, "runs in onnx, torch"),
        ({"device": "tpu"}, "Give --device cpu"),
    ],
)
def test_a_mistake_is_named(changes, message):
    with pytest.raises(DecoctError, match=message):
        decoct.bench(**{"models": MODEL} | changes)


def test_a_damaged_graph_is_an_error_and_not_a_skip(tmp_path):
    (shutil.copytree(MODEL, tmp_path / "tiny") / "model.onnx").write_bytes(b"cut")

    with pytest.raises(DecoctError, match="Copy the model folder again"):
        decoct.bench(tmp_path / "tiny")


@pytest.mark.skipif(bool(gpu_names()), reason="needs a machine without a GPU")
def test_cuda_without_a_gpu_is_refused_before_anything_is_loaded(tmp_path):
    experiment = [sys.executable, "-m", "experiments.gpu", "--device", "cuda", "--results", tmp_path]
    for ran in (
        command("./no such", "--device", "cuda", without=["torch"]),
        subprocess.run(experiment, capture_output=True, text=True, cwd=ROOT),
    ):
        assert (ran.returncode, ran.stdout) == (2, "")
        assert "no NVIDIA GPU is visible" in ran.stderr
    assert not list(tmp_path.iterdir())


def test_a_file_is_attached_to_the_run_of_its_model(deployed, tmp_path):
    with track(TrackingSettings(), default_name="tiny") as run:
        pass
    folder = shutil.copytree(MODEL, tmp_path / "tiny")
    (folder / "metrics.json").write_text(json.dumps({"run_id": run.id}))
    (ours,) = decoct.bench(folder, ["the film is good"], batch=1, runtime="onnx", seconds=0.01)
    ours["hardware"]["cpu"] = "Laptop(TM) @ 3.0GHz"
    file = tmp_path / "laptop.json"
    file.write_text(json.dumps([*deployed[1], ours]), encoding="utf-16")

    assert decoct.attach_bench(file) == {run.id: str(folder)}

    from mlflow import MlflowClient

    client = MlflowClient(tracking_uri())
    logged, prefix = client.get_run(run.id).data, "latency/Laptop-3.0GHz-1-thread/onnx/batch-1"
    assert all(key.startswith(prefix) for key in logged.metrics)
    assert logged.metrics[f"{prefix}/p95_ms"] == ours["p95_ms"]
    assert logged.metrics[f"{prefix}/network/p50_ms"] == ours["network"]["p50_ms"]
    assert logged.tags["latency.Laptop-3.0GHz-1-thread.cpu"] == "Laptop(TM) @ 3.0GHz"
    assert [each.path for each in client.list_artifacts(run.id)] == ["laptop.json"]
    with pytest.raises(DecoctError, match="holds several models"):
        decoct.attach_bench(file, run="another")
    file.write_text(json.dumps(deployed[1]))
    with pytest.raises(DecoctError, match="Name the run with --run"):
        decoct.attach_bench(file)
    assert decoct.attach_bench(file, run=run.id) == {run.id: deployed[0]}


@pytest.mark.parametrize("content", ["", "[]", '{"score": 1}', '[{"model": "a", "run_id": "b"}]'])
def test_another_kind_of_file_is_not_attached(tmp_path, content):
    (tmp_path / "other.json").write_text(content)

    with pytest.raises(DecoctError, match="is no benchmark"):
        decoct.attach_bench(tmp_path / "other.json")


@pytest.mark.cuda
def test_on_a_gpu_every_runtime_is_timed_there(teacher_folder, files):
    entries = decoct.bench([teacher_folder, MODEL], files / "test.csv", batch=4, device="cuda", seconds=2)

    names = {entry["runtime"] for entry in entries}
    assert {"torch-fp32-eager", "torch-fp16-graph"} <= names
    assert ({"onnx", "onnx-fp32"} <= names) == has_cuda_provider()
    for entry in entries:
        assert (entry["device"], entry["hardware"]["gpu"]) == ("cuda", torch.cuda.get_device_name())
        assert 0 < entry["network"]["p50_ms"] < entry["p50_ms"]
        if entry["runtime"].startswith("torch"):
            assert entry["network_clock"] == "cuda-events"
            assert entry["peak_memory_bytes"] > 0
