"""The contract of every decoder: causal, the same with a cache and in ONNX, and of its computed size."""

from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
import torch

from compress import cost
from compress.errors import DecoctError
from compress.export.graph import GraphBuilder
from compress.model.config import MixerKind
from compress.model.forward import TorchSteps
from compress.model.shapes import Shape
from compress.model.student import Student
from compress.quantization import Storage
from compress.runtime.decoding import OnnxSteps
from compress.runtime.session import open_session
from compress.task import TaskSpec
from tests import toys

pytestmark = pytest.mark.slow

SMALL = Shape(vocab_size=60, embedding_size=8, hidden_size=16, ffn_size=24, decoder_depth=2)
KINDS = [kind for kind in get_args(MixerKind) if kind != "lsh"]
SHAPES = {kind: replace(SMALL, decoder_mixer=kind) for kind in KINDS} | {
    "unshared": replace(SMALL, sharing="none", norm="post", positions="sinusoidal", embedding_size=16),
    "mixed": replace(SMALL, mixer="lstm", decoder_mixer=("gated-conv", "attention"), kernel=1),
}
IDS, MASK = (each.numpy() for each in toys.padded_ids(60))


@pytest.fixture(params=["translation", "language-model"])
def task(request):
    return TaskSpec(request.param)


@pytest.fixture(params=SHAPES)
def student(request, task):
    torch.manual_seed(0)
    built = Student(SHAPES[request.param].config(outputs=0, max_length=12, task=task)).requires_grad_(False)
    for weight in built.parameters():
        weight += 0.3 * torch.randn_like(weight)
    return built.eval()


def logits(steps, task, parts, source=(IDS, MASK)):
    past, found = steps.begin(source if task.has_source else None), []
    for part in parts:
        some, past = steps.step(part, past)
        found.append(some)
    return np.concatenate(found, 1)


def test_a_later_token_never_changes_an_earlier_ones_logits(student, task):
    changed = np.where(np.arange(9) < 5, IDS, (IDS + 1) % 60)

    first, second = (logits(TorchSteps(student), task, [ids]) for ids in (IDS, changed))

    np.testing.assert_array_equal(first[:, :5], second[:, :5])
    assert not np.allclose(first[:, 5], second[:, 5], atol=1e-3)


def test_steps_with_a_cache_give_the_logits_of_one_pass_in_torch_and_in_onnx(student, task):
    graph, whole = GraphBuilder(student, fused=False).build({}), logits(TorchSteps(student), task, [IDS])

    for steps in (TorchSteps(student), OnnxSteps(open_session(graph, 1))):
        np.testing.assert_allclose(logits(steps, task, np.split(IDS, [3, 4, 5, 7], 1)), whole, atol=2e-4)
        # Rows are dropped and reordered as they end, or as beams cross.
        past = steps.step(IDS[:, :4], steps.begin((IDS, MASK) if task.has_source else None))[1]
        rows = np.array([3, 0, 0])
        np.testing.assert_allclose(steps.step(IDS[rows, 4:], past.take(rows))[0], whole[rows, 4:], atol=2e-4)


def test_its_size_is_computed_and_its_table_is_stored_once(student):
    graphs = GraphBuilder(student, fused=False)

    assert cost.parameters(student.config) == sum(weight.numel() for weight in student.parameters())
    assert [shape for shape in graphs.matrices.values() if 60 in shape] == [
        (60, student.config.embedding_size)
    ]
    assert len(graphs.build(dict.fromkeys(graphs.matrices, Storage(8)))) <= cost.graph_bytes(
        student.config, "int8"
    )


@pytest.mark.parametrize("student", ["attention"], indirect=True)
@pytest.mark.parametrize("form", [Storage(8), Storage(8, native=True), Storage(16, native=True)])
def test_it_runs_in_fewer_bits(student, task, form):
    graphs = GraphBuilder(student, fused=False)
    steps = OnnxSteps(open_session(graphs.build(dict.fromkeys(graphs.multiplied, form)), 1))

    got, expected = (logits(each, task, np.split(IDS, [4], 1)) for each in (steps, TorchSteps(student)))

    assert 0 < np.abs(got - expected).mean() < 0.05 * expected.std()


@pytest.mark.parametrize("task", ["translation"], indirect=True)
def test_it_reads_its_source_and_not_the_padding(student, task):
    def given(ids):
        return logits(TorchSteps(student), task, [IDS], (ids, MASK))

    np.testing.assert_allclose(given(np.where(MASK, IDS, 7)), given(IDS), atol=1e-5)
    assert not np.allclose(given(np.where(MASK, 7, IDS)), given(IDS), atol=1e-3)


def test_flops_are_those_of_a_hand_count():
    config = replace(SMALL, depth=1, decoder_depth=1).config(
        outputs=0, max_length=12, task=TaskSpec("translation")
    )
    # Two projections of the embeddings, three attentions, two FFNs, the narrowing and the table.
    each_token = 2 * 8 * 16 + 3 * 4 * 16 * 16 + 2 * 2 * 16 * 24 + 16 * 8 + 8 * 60

    assert cost.flops(config, 5) == 2 * (5 * each_token + 3 * 2 * 5 * 5 * 16)


def test_a_classifier_has_no_decoder():
    with pytest.raises(DecoctError, match="decoder_depth is for a generator"):
        SMALL.config(outputs=2, max_length=12)
