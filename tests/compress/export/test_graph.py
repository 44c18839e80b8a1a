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
from compress.export.settings import ExportSettings
from compress.export.tuning import CheckRows, Quantiser
from compress.model.presets import PRESETS
from compress.model.shapes import Shape
from compress.model.student import Student
from compress.runtime.loading import load_predictor
from compress.runtime.session import open_session
from tests import toys

pytestmark = pytest.mark.slow

SHARED = Shape(vocab_size=250, embedding_size=8, hidden_size=32, ffn_size=48, depth=3)
SHAPES = {
    "shared": SHARED,
    "uneven": replace(
        SHARED, sharing="none", heads=(12, 2, 1), head_size=4, ffn_size=(9, 48, 5), pooling="max"
    ),
    "sinusoidal": replace(SHARED, positions="sinusoidal", depth=1, activation="relu"),
    "albert": replace(PRESETS["albert"], vocab_size=250, embedding_size=8, hidden_size=48, ffn_size=64),
}
CASES = [
    *((name, ExportSettings()) for name in SHAPES),
    ("shared", ExportSettings("float32")),
    ("albert", ExportSettings("float16")),
    ("odd", ExportSettings("int4")),
    ("uneven", ExportSettings(arithmetic="int8")),
    ("albert", ExportSettings(arithmetic="int8", fuse=True)),
]
SHAPES["odd"] = replace(SHARED, embedding_size=9)
ERRORS = {"float32": 1e-5, "float16": 3e-3, "int8": 0.04, "int4": 0.15}


def named(case):
    return " ".join([case[0], case[1].weights, case[1].arithmetic])


@pytest.fixture(scope="module", params=CASES, ids=named)
def exported(request, tmp_path_factory):
    (name, settings), folder = request.param, tmp_path_factory.mktemp("model")
    torch.manual_seed(0)
    student = Student(SHAPES[name].config(outputs=2, max_length=40)).eval()
    for weight in student.parameters():
        weight.data += 0.05 * torch.randn_like(weight)
    tokenizer = toys.tokenizer()
    tokenizer.enable_truncation(40)
    graph = Quantiser(student, settings, CheckRows([[2, 3]], np.zeros(250))).unchecked()
    save_student(folder, student, tokenizer, toys.LABELS, graph)
    return folder, student, settings


@pytest.mark.parametrize("lengths", [(1,), (40,), (9, 4, 1, 7, 33)])
def test_the_graph_gives_the_students_logits_at_any_size_and_padding(exported, lengths):
    folder, student, settings = exported
    ids, mask = toys.padded_ids(250, lengths)

    inputs = {"input_ids": ids.numpy(), "attention_mask": mask.numpy()}
    logits = open_session(folder / "model.onnx", 1).run(None, inputs)[0]

    np.testing.assert_allclose(logits, student(ids, mask).logits.detach(), atol=ERRORS[settings.weights])


def test_a_rows_probabilities_hardly_move_with_its_batch_or_padding(exported):
    session, (ids, mask) = open_session(exported[0] / "model.onnx", 1), toys.padded_ids(250, (9, 40, 1, 7))

    def probabilities(ids, mask):
        return torch.tensor(
            session.run(None, {"input_ids": ids.numpy(), "attention_mask": mask.numpy()})[0]
        ).softmax(1)

    alone = [probabilities(ids[None, row, :n], mask[None, row, :n]) for row, n in enumerate(mask.sum(1))]
    torch.testing.assert_close(probabilities(ids, mask), torch.cat(alone), atol=0.003, rtol=0)


def test_each_weight_is_stored_once_and_matrices_in_the_precision_asked(exported):
    folder, student, settings = exported
    model = onnx.load(folder / "model.onnx")
    onnx.checker.check_model(model, full_check=not settings.fuse)
    kind = {"float32": np.float32, "float16": np.float16}.get(settings.precision, np.int8)
    arrays = [onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer]

    stored = sum(array.size for array in arrays if array.dtype == kind and array.ndim == 2)

    in_nibbles = student.token_table.numel() * (settings.precision == "int4")
    assert stored == sum(weight.numel() for weight in student.parameters() if weight.ndim == 2) - in_nibbles
    assert {node.domain for node in model.graph.node} == {"", *["com.microsoft"] * settings.fuse}
    assert {"Gelu", "Relu"} & {node.op_type for node in model.graph.node}


def test_int8_products_cannot_overflow_without_vnni(exported):
    """There two products of an unsigned and a signed byte are added in 16 bits."""
    graph = onnx.load(exported[0] / "model.onnx").graph
    names = {node.input[1] for node in graph.node if node.op_type.startswith("MatMulInteger")}
    largest = [abs(onnx.numpy_helper.to_array(t)).max() for t in graph.initializer if t.name in names]

    assert bool(largest) == (exported[2].arithmetic == "int8")
    assert all(2 * 255 * int(weight) < 2**15 for weight in largest)


def test_the_size_formula_is_a_close_upper_bound(exported):
    folder, student, settings = exported
    size, passes = (folder / "model.onnx").stat().st_size, len(student.config.encoder.passes)
    assert 0 <= cost.graph_bytes(student.config, settings.weights) - size < 12_000 + 500 * passes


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
    classifier = load_predictor(exported[0])
    texts = ["the film is good", "?", "bad " * 500, "the plot is dull", "电影 🎬 \ud83c"]

    together = classifier.logits(texts)

    np.testing.assert_allclose(together, np.vstack([classifier.logits([text]) for text in texts]), atol=1e-5)
    probabilities = torch.from_numpy(together).softmax(1)
    assert [row["score"] for row in classifier.predict(texts)] == pytest.approx(
        probabilities.amax(1).tolist(), abs=1e-5
    )
    assert [row["label"] for row in classifier.predict(texts)] == [
        toys.LABELS[i] for i in probabilities.argmax(1)
    ]


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "decoct", "format_version": 99}))
    with pytest.raises(DecoctError, match="Upgrade"):
        load_predictor(tmp_path)
