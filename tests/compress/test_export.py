import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from safetensors.torch import load_file

from compress import cost
from compress.errors import DecoctError
from compress.export.folder import load_student, save_student
from compress.model.shapes import PRESETS, Shape
from compress.model.student import Student
from compress.runtime.classifier import load_classifier
from compress.runtime.session import open_session
from tests import toys

SHARED = Shape(vocab_size=250, embedding_size=8, hidden_size=32, ffn_size=48, depth=3)
SHAPES = {
    "shared": SHARED,
    "uneven": replace(
        SHARED, sharing="none", heads=(12, 2, 1), head_size=4, ffn_size=(9, 48, 5), pooling="max"
    ),
    "sinusoidal": replace(SHARED, positions="sinusoidal", depth=1, activation="relu"),
    "albert": replace(PRESETS["albert"], vocab_size=250, embedding_size=8, hidden_size=48, ffn_size=64),
}
CASES = [*((name, "int8") for name in SHAPES), ("shared", "float32")]


@pytest.fixture(scope="module", params=CASES, ids=" ".join)
def exported(request, tmp_path_factory):
    (name, precision), folder = request.param, tmp_path_factory.mktemp("model")
    torch.manual_seed(0)
    student = Student(SHAPES[name].config(outputs=2, max_length=40))
    for weight in student.parameters():
        weight.data += 0.05 * torch.randn_like(weight)
    tokenizer = toys.tokenizer()
    tokenizer.enable_truncation(40)
    save_student(folder, student, tokenizer, toys.LABELS, precision)
    return folder, student, precision


@pytest.mark.parametrize("lengths", [(1,), (40,), (9, 4, 1, 7, 33)])
def test_the_graph_gives_the_students_logits_at_any_size_and_padding(exported, lengths):
    folder, student, precision = exported
    ids, mask = toys.padded_ids(250, lengths)

    inputs = {"input_ids": ids.numpy(), "attention_mask": mask.numpy()}
    logits = open_session(folder / "model.onnx", 1).run(None, inputs)[0]

    np.testing.assert_allclose(
        logits, student(ids, mask).logits.detach(), atol=0.04 if precision == "int8" else 1e-5
    )


def test_each_weight_is_stored_once_and_matrices_in_the_precision_asked(exported):
    folder, student, precision = exported
    model = onnx.load(folder / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    kind = onnx.TensorProto.INT8 if precision == "int8" else onnx.TensorProto.FLOAT

    stored = sum(np.prod(t.dims) for t in model.graph.initializer if t.data_type == kind and len(t.dims) == 2)

    assert stored == sum(weight.numel() for weight in student.parameters() if weight.ndim == 2)
    assert {node.domain for node in model.graph.node} == {""}


def test_the_size_formula_is_a_close_upper_bound(exported):
    folder, student, precision = exported
    assert 0 <= cost.graph_bytes(student.config, precision) - (folder / "model.onnx").stat().st_size < 12_000


def test_the_graph_holds_no_local_path(exported):
    assert b".py" not in (exported[0] / "model.onnx").read_bytes()


def test_the_float_weights_load_back(exported):
    folder, student, _ = exported
    batch = toys.padded_ids(250)

    assert torch.equal(load_student(folder)(*batch).logits, student(*batch).logits)
    assert sum(t.numel() for t in load_file(folder / "model.safetensors").values()) == cost.parameters(
        student.config
    )


def test_a_rows_answer_does_not_depend_on_its_neighbours(exported):
    classifier = load_classifier(exported[0])
    texts = ["the film is good", "", "bad " * 500, "the plot is dull", "电影 🎬 \ud83c"]

    together = classifier.logits(texts)

    np.testing.assert_allclose(together, np.vstack([classifier.logits([text]) for text in texts]), atol=1e-5)
    chances = torch.from_numpy(together).softmax(1)
    assert [row["score"] for row in classifier.predict(texts)] == pytest.approx(
        chances.amax(1).tolist(), abs=1e-5
    )
    assert [row["label"] for row in classifier.predict(texts)] == [toys.LABELS[i] for i in chances.argmax(1)]


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "decoct", "format_version": 99}))
    with pytest.raises(DecoctError, match="Upgrade"):
        load_classifier(tmp_path)
