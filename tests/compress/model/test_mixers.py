"""Each mixer against torch's or transformers' own, or a loop; then one contract for them all."""

from dataclasses import replace
from typing import get_args

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from compress import cost
from compress.export.folder import load_student, save_student
from compress.export.settings import ExportSettings
from compress.export.tuning import CheckRows, Quantiser
from compress.model import stack
from compress.model.config import MixerKind
from compress.model.mixers import hashed
from compress.model.mixers.attention import distance_bias
from compress.model.outputs import Signals
from compress.model.reversible import two_streams
from compress.model.shapes import Shape
from compress.model.student import Student
from compress.runtime.session import feed, open_session
from tests import toys

SMALL = Shape(250, 8, 16, depth=3, heads=2, ffn_size=24, embedding_dropout=0, hash_chunk=4, hash_rounds=3)
KINDS = get_args(MixerKind)
CASES = [
    *({"mixer": kind} for kind in KINDS),
    *({"mixer": kind, "causal": True, "kernel": 4} for kind in KINDS if kind not in ("lsh", "none")),
    {"mixer": ("gru", "attention", "none"), "norm": "post"},
    {"mixer": "lsh", "hash_buckets": 1, "positions": "learned"},
    {"mixer": ("lsh", "lstm", "attention"), "reversible": True, "ffn_chunk": 3},
]
LENGTHS = (9, 4, 1, 23)
each_case = pytest.mark.parametrize("changes", CASES, ids=lambda case: " ".join(map(str, case.values())))


def build(**changes):
    torch.manual_seed(0)
    return Student(replace(SMALL, **changes).config(outputs=2, max_length=32)).eval()


def mixed(layer, states, mask=None):
    return layer(states, layer.context(torch.ones(states.shape[:2]) if mask is None else mask, "both"))[0]


def mixer(number=0, **changes):
    return build(**changes).encoder.mixers[number].layer


@pytest.mark.parametrize(("kind", "cell"), [("lstm", nn.LSTM), ("gru", nn.GRU)])
def test_a_recurrence_is_torchs_own_on_packed_rows(kind, cell):
    ours, theirs = mixer(mixer=kind), cell(16, 8, batch_first=True, bidirectional=True)
    parts = zip(ours.cells, ("", "_reverse"), strict=True)
    theirs.load_state_dict({n + end: t for each, end in parts for n, t in each.state_dict().items()})
    states, mask = torch.randn(4, 23, 16), toys.padded_ids(50, LENGTHS)[1]

    packed = nn.utils.rnn.pack_padded_sequence(states, LENGTHS, batch_first=True, enforce_sorted=False)
    expected = ours.output(nn.utils.rnn.pad_packed_sequence(theirs(packed)[0], batch_first=True)[0])

    torch.testing.assert_close(mixed(ours, states, mask)[mask == 1], expected[mask == 1])


def test_the_convolutions_are_torchs_own():
    states = torch.randn(2, 12, 16)

    def convolved(layer, dilation=1):
        weight = layer.weight.unflatten(1, (3, 16)).mT
        return functional.conv1d(states.mT, weight, layer.bias, padding="same", dilation=dilation).mT

    gated, third, separable = (
        mixer(mixer="gated-conv"),
        mixer(2, mixer="dilated-conv"),
        mixer(mixer="separable-conv"),
    )
    own = separable.depthwise
    alone = functional.conv1d(states.mT, own.weight[:, None], own.bias, padding="same", groups=16).mT

    torch.testing.assert_close(mixed(gated, states), functional.glu(convolved(gated.filters)))
    torch.testing.assert_close(mixed(third, states), third.output(convolved(third.filters, 4).relu()))
    torch.testing.assert_close(mixed(separable, states), separable.output(separable.filters(alone).relu()))


def test_conv_attention_is_torchs_convolution_and_then_its_attention():
    ours, states = mixer(mixer="conv-attention", positions="learned"), torch.randn(2, 12, 16)
    own, parts = ours.local.depthwise, (ours.query, ours.key, ours.value)
    theirs = nn.MultiheadAttention(16, 2, batch_first=True)
    theirs.out_proj.load_state_dict(ours.output.state_dict())
    theirs.in_proj_weight.data = torch.cat([each.weight for each in parts])
    theirs.in_proj_bias.data = torch.cat([each.bias for each in parts])

    local = states + functional.conv1d(states.mT, own.weight[:, None], own.bias, padding="same", groups=16).mT

    torch.testing.assert_close(mixed(ours, states), theirs(local, local, local)[0])


def shared_qk(layer, states, seen):
    """Dense attention, in which each query counts each key `seen` times."""
    query, value = (each(states).unflatten(-1, (2, 8)).transpose(1, 2) for each in (layer.query, layer.value))
    scores, places = query @ functional.normalize(query, dim=-1).mT, torch.arange(states.shape[1]).float()
    if layer.biases.numel():
        scores = scores + distance_bias(places - places[:, None], layer.biases)
    weights = (scores + seen.log() - 1e4 * torch.eye(len(places))).softmax(-1)
    return layer.output((weights @ value).transpose(1, 2).flatten(2))


def test_lsh_with_one_bucket_is_full_shared_qk_attention_and_reformers_own():
    from transformers import ReformerConfig
    from transformers.models.reformer.modeling_reformer import LSHSelfAttention

    ours, states = mixer(mixer="lsh", hash_buckets=1, positions="learned"), torch.randn(2, 23, 16)
    theirs = LSHSelfAttention(
        ReformerConfig(hidden_size=16, num_attention_heads=2, attention_head_size=8)
    ).eval()
    for own, other in ((ours.query, theirs.query_key), (ours.value, theirs.value)):
        other.weight, other.bias = own.weight, own.bias

    torch.testing.assert_close(mixed(ours, states), shared_qk(ours, states, torch.ones(23, 23)))
    torch.testing.assert_close(mixed(ours, states), ours.output(theirs(states)[0]), atol=1e-4, rtol=0)


def test_lsh_attends_to_its_own_chunk_and_the_one_before_in_each_round():
    layer, states, seen = mixer(mixer="lsh"), torch.randn(1, 23, 16), torch.zeros(2, 23, 23)
    for head, vectors in enumerate(layer.query(states)[0].split(8, -1)):
        for rotation in layer.rotations:
            buckets = torch.cat([vectors @ rotation, -vectors @ rotation], 1).argmax(1).tolist()
            order = sorted(range(23), key=buckets.__getitem__)
            for rank, token in enumerate(order):
                seen[head, token, order[max(0, rank // 4 * 4 - 4) : rank // 4 * 4 + 4]] += 1

    assert (seen == 0).any() and (seen > 1).any()
    torch.testing.assert_close(mixed(layer, states), shared_qk(layer, states, seen))


@pytest.mark.parametrize("piece", [1, 600])
def test_lsh_in_pieces_is_lsh_at_once(monkeypatch, piece):
    layer, states, mask = mixer(mixer="lsh"), torch.randn(4, 23, 16), toys.padded_ids(50, LENGTHS)[1]
    whole = mixed(layer, states, mask)
    monkeypatch.setattr(hashed, "CPU_PIECE_SIZE", piece)

    torch.testing.assert_close(mixed(layer, states, mask), whole)


def gradients(student, bf16=False):
    torch.manual_seed(1)
    with torch.autocast("cpu", torch.bfloat16, bf16):
        outputs = student(*toys.padded_ids(250, LENGTHS), Signals(hidden=(0, 1, 2)))
    terms = [each.float().sin().mean() for each in (outputs.logits, *outputs.hidden.values())]
    return torch.autograd.grad(sum(terms), list(student.parameters())), torch.rand(1)


@pytest.mark.parametrize(("sharing", "bf16"), [("all", False), ("none", False), ("none", True)])
def test_reversible_gradients_are_the_ordinary_ones_even_with_dropout(monkeypatch, sharing, bf16):
    kinds = ("lsh", "attention", "gated-conv")
    student = build(mixer=kinds, reversible=True, dropout=0.2, sharing=sharing).train()
    ours = gradients(student, bf16)

    monkeypatch.setattr(stack.Reversible, "apply", lambda *given: two_streams(*given[:3]))

    torch.testing.assert_close(ours, gradients(student, bf16), atol=0.01 if bf16 else 1e-5, rtol=1e-4)


def saved_bytes(**changes):
    student, saved = build(**changes).train(), {}

    def keep(tensor):
        saved[tensor.data_ptr()] = 0 if isinstance(tensor, nn.Parameter) else tensor.nbytes
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        student(*toys.padded_ids(250, LENGTHS))
    return sum(saved.values())


def test_reversible_layers_keep_nothing_for_each_layer_and_chunks_no_inner_states():
    assert (
        saved_bytes(reversible=True, depth=12) == saved_bytes(reversible=True, depth=2) < saved_bytes(depth=2)
    )
    assert saved_bytes(ffn_chunk=5, ffn_size=999) < saved_bytes(ffn_size=999) / 5
    torch.testing.assert_close(gradients(build(ffn_chunk=5)), gradients(build()))


def test_mixers_take_turns_and_share_only_with_their_like():
    encoder = replace(SMALL, mixer=("dilated-conv", "gru"), depth=5).config(outputs=2, max_length=8).encoder

    assert [step.mixer for step in encoder.passes] == [0, 1, 2, 1, 3]
    assert [(each.kind[0], each.dilation) for each in encoder.mixers] == [
        ("d", 1),
        ("g", 1),
        ("d", 2),
        ("d", 4),
    ]


@each_case
@pytest.mark.slow
def test_padding_changes_nothing(changes):
    student, (ids, mask) = build(**changes), toys.padded_ids(250, LENGTHS, pad_id=17)
    alone = [student(row[None, :n], torch.ones(1, n)).logits for row, n in zip(ids, LENGTHS, strict=True)]

    torch.testing.assert_close(student(ids, mask).logits, torch.cat(alone), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in ("lsh", "none")])
@pytest.mark.parametrize(
    ("causal", "side"), [(False, "both"), (False, "back"), (False, "ahead"), (True, "both")]
)
def test_a_token_is_seen_only_from_the_side_that_may_see_it(kind, causal, side):
    student, ids = build(mixer=kind, causal=causal), torch.tensor([[5, 6, 7, 8, 9, 0], [5, 6, 99, 8, 9, 0]])

    first, second = student(ids, ids != 0, Signals(hidden=(3,)), side=side).hidden[3][:, :5]

    before, after = side != "back" and not causal, side != "ahead"
    assert ((first - second).abs().amax(1) > 1e-6).tolist() == [before, before, True, after, after]


@each_case
@pytest.mark.slow
def test_its_costs_are_torchs_own_counts(changes, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    student, ids = build(**changes), torch.ones((1, 22), dtype=torch.int64)
    # Only the plain kernels show their matrix products to the counter, which misses a depthwise filter's.
    with sdpa_kernel(SDPBackend.MATH), torch.no_grad(), FlopCounterMode(display=False) as counter:
        student(ids, ids)
    depthwise = (
        2
        * 3
        * 22
        * 16
        * changes.get("kernel", 3)
        * (changes["mixer"] in ("separable-conv", "conv-attention"))
    )

    assert cost.parameters(student.config) == sum(weight.numel() for weight in student.parameters())
    assert cost.flops(student.config, 22) == counter.get_total_flops() + depthwise


@each_case
@pytest.mark.parametrize(
    "settings", [ExportSettings("float32"), ExportSettings(arithmetic="int8")], ids=["float", "int8"]
)
@pytest.mark.slow
def test_it_exports_within_its_size_and_loads_back(changes, settings, tmp_path):
    student = build(**changes)
    graph = Quantiser(student, settings, CheckRows([[2, 3]], np.zeros(250))).unchecked()
    save_student(tmp_path, student, toys.tokenizer(), toys.LABELS, graph)
    onnx.checker.check_model(graph, full_check=True)

    for ids, mask in (toys.padded_ids(250, lengths) for lengths in (LENGTHS, (1,), (32, 3))):
        logits = open_session(graph, 1).run(None, feed(ids.numpy(), mask.numpy(), None))[0]
        expected = student(ids, mask).logits.detach()
        np.testing.assert_allclose(logits, expected, atol=0.06 if settings.weights == "int8" else 1e-5)
        assert torch.equal(load_student(tmp_path)(ids, mask).logits, expected)
    assert 0 <= cost.graph_bytes(student.config, settings.weights) - len(graph) < 15_000
