"""The IR version, and graphs over the size of one file. The limit is lowered, so that toys exceed it."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch

import decoct
from compress import cost
from compress.budget import Budget
from compress.export import files, tuning, web_graphs
from compress.export.graph import GraphBuilder, trace
from compress.export.settings import ExportSettings
from compress.model.presets import PRESETS
from compress.model.shapes import Shape
from compress.model.student import Student
from compress.pruning.units import PruneSettings
from compress.runtime.session import feed, open_session
from distill.commands.export import precision
from distill.commands.export.model import Model
from distill.pipeline.export import check_exportable
from tests import toys
from tests.places import ROOT

IDS, MASK = toys.padded_ids(250)


@pytest.fixture
def student():
    torch.manual_seed(0)
    return Student(Shape(2000, 16, 32, ffn_size=48, depth=1).config(outputs=2, max_length=40)).eval()


@pytest.fixture
def limit(monkeypatch):
    def lower(size):
        for module in (files, tuning, precision, web_graphs):
            monkeypatch.setattr(module, "MAX_FILE_BYTES", size)

    return lower


@pytest.mark.parametrize("fused", [False, True])
def test_a_students_graph_has_the_ir_version_of_its_opset(student, fused):
    model = onnx.load_from_string(GraphBuilder(student, fused).build({}))

    # From ONNX's table of releases: 1.15 has opset 20 and IR version 9.
    assert (model.opset_import[0].version, model.ir_version) == (20, 9)
    onnx.checker.check_model(model)


def test_a_graph_over_the_limit_is_saved_with_external_data(student, limit, tmp_path):
    limit(1000)

    files.save_graph(trace(student), tmp_path / "model.onnx")

    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.onnx", "model.onnx.data"]
    assert (tmp_path / "model.onnx").stat().st_size < 0.1 * (tmp_path / "model.onnx.data").stat().st_size
    (logits,) = open_session(tmp_path / "model.onnx", 1).run(None, feed(IDS.numpy(), MASK.numpy()))
    np.testing.assert_allclose(logits, student(IDS, MASK).logits.detach(), atol=1e-5)


@pytest.mark.slow
def test_a_model_that_fits_only_when_quantised_is_tuned_within_the_limit(student, limit):
    text = tuning.CheckRows(IDS.tolist(), np.zeros(2000))
    tuner = tuning.Quantiser(student, ExportSettings(tolerance=0), text)
    most = len(tuner.unchecked()) + 5000
    limit(most)

    graph, outcome = tuner.checked()

    assert outcome.widened and len(graph) <= most < 4 * cost.parameters(student.config)


@pytest.mark.slow
def test_export_refuses_a_precision_that_does_not_fit_and_takes_one_that_does(limit, tmp_path):
    model = ROOT / "tests/released/format-1"
    limit(cost.graph_bytes(Model.open(str(model)).student.config, "int8"))

    with pytest.raises(decoct.DecoctError, match=r"In float32 .* ONNX file can hold .* Use int8"):
        decoct.export(model, tmp_path / "out", precision="float32")

    assert list(tmp_path.iterdir()) == []
    assert decoct.export(model, tmp_path / "out", precision="int8").precision == "int8"


@pytest.mark.parametrize(
    ("budget", "prune", "fits"),
    [
        (Budget(), None, False),
        (Budget(), PruneSettings(keep=0.95), False),
        (Budget(), PruneSettings(keep=0.5), True),
        (Budget(max_params=100_000_000), PruneSettings(), True),
        (Budget(max_size=10**9), PruneSettings(), True),
        (Budget(max_latency=500), PruneSettings(keep=0.5), False),
    ],
)
def test_a_large_student_is_refused_unless_pruning_will_make_it_fit(budget, prune, fits):
    shape = replace(PRESETS["tinybert-6"], depth=100)
    config, settings = shape.config(outputs=2, max_length=128), ExportSettings("float32")

    if fits:
        assert check_exportable(config, settings, budget, prune) is None
    else:
        with pytest.raises(decoct.DecoctError, match=r"would take 2\.\d\d GB"):
            check_exportable(config, settings, budget, prune)
