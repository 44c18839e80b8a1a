import itertools
import math
from dataclasses import replace

import pytest
import torch

from compress.errors import DecoctError
from compress.model.heads import pool
from compress.model.outputs import Signals
from compress.model.presets import PRESETS
from compress.model.shapes import Shape, distance_biases
from compress.model.student import Student, sinusoids
from tests import toys

SMALL = Shape(vocab_size=50, embedding_size=8, hidden_size=16, ffn_size=24, depth=4)


def build(**changes):
    torch.manual_seed(0)
    return Student(replace(SMALL, **changes).config(outputs=3, max_length=32)).eval()


@pytest.mark.parametrize(
    ("sharing", "groups", "mixers", "ffns"),
    [
        ("all", 1, [0, 0, 0, 0], [0, 0, 0, 0]),
        ("all", 2, [0, 0, 1, 1], [0, 0, 1, 1]),
        ("attention", 1, [0, 0, 0, 0], [0, 1, 2, 3]),
        ("ffn", 2, [0, 1, 2, 3], [0, 0, 1, 1]),
        ("none", 1, [0, 1, 2, 3], [0, 1, 2, 3]),
    ],
)
def test_sharing_decides_which_stored_block_each_pass_runs(sharing, groups, mixers, ffns):
    student, ran = build(sharing=sharing, groups=groups), {"mixers": [], "ffns": []}
    for kind, calls in ran.items():
        for number, block in enumerate(getattr(student.encoder, kind)):
            block.layer.register_forward_hook(lambda *_, calls=calls, number=number: calls.append(number))

    student(*toys.padded_ids(50))

    assert ran == {"mixers": mixers, "ffns": ffns}
    assert (len(student.encoder.mixers), len(student.encoder.ffns)) == (max(mixers) + 1, max(ffns) + 1)


def test_each_block_may_have_its_own_heads_and_width():
    student = build(sharing="none", depth=2, heads=(4, 1), ffn_size=(24, 5))
    attention = student(*toys.padded_ids(50), Signals(attention=(1, 2))).attention

    assert [attention[layer].query.shape[1:] for layer in (1, 2)] == [(4, 9, 4), (1, 9, 4)]
    assert [ffn.layer.up.out_features for ffn in student.encoder.ffns] == [24, 5]


def test_equal_sizes_turn_factorisation_off():
    assert any("projection" in name for name in build().state_dict())
    assert not any("projection" in name for name in build(embedding_size=16).state_dict())


@pytest.mark.parametrize(
    ("norm", "positions", "pooling"),
    list(itertools.product(["pre", "post"], ["relative", "learned", "sinusoidal"], ["mean", "max", "first"])),
)
@pytest.mark.slow
def test_padding_changes_nothing_whatever_ids_lie_under_it(norm, positions, pooling):
    student = build(norm=norm, positions=positions, pooling=pooling)
    ids, mask = toys.padded_ids(50, pad_id=17)

    alone = [student(row[None, :n], torch.ones(1, n)).logits for row, n in zip(ids, mask.sum(1), strict=True)]

    torch.testing.assert_close(student(ids, mask).logits, torch.cat(alone), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("positions", ["relative", "learned", "sinusoidal"])
def test_word_order_matters(positions):
    student, ids = build(positions=positions), torch.tensor([[5, 6, 7, 8]])
    mask = torch.ones_like(ids)

    assert not torch.allclose(
        student(ids, mask).logits, student(ids[:, [2, 0, 3, 1]], mask).logits, atol=1e-5
    )


def test_the_distance_bias_is_the_documented_one():
    ids = torch.tensor([[5, 6, 7, 8]])
    bias = build()(ids, torch.ones_like(ids), Signals(attention=(1,))).attention[1].bias

    # From the second token, the distances are -1, 0, 1 and 2.
    expected = [[0, -1.5, -3, -4.5], [-3, -1.5, 0, -1.5], [-0.25, 0, -4.25, -4.5], [-0.05, 0, -0.05, -0.1]]
    torch.testing.assert_close(bias[:, 1], torch.tensor(expected))


def test_any_number_of_heads_has_one_that_sees_far():
    assert all(
        len(distance_biases(n)) == n and min(b.slope for b in distance_biases(n)) <= 0.05
        for n in range(1, 13)
    )


def test_a_pre_norm_pass_equals_torchs_own_layer():
    student = build(depth=1, embedding_size=16)
    mixer, ffn = student.encoder.mixers[0], student.encoder.ffns[0]
    layer = torch.nn.TransformerEncoderLayer(16, 4, 24, 0.0, "gelu", batch_first=True, norm_first=True)
    parts = (mixer.layer.query, mixer.layer.key, mixer.layer.value)
    layer.self_attn.in_proj_weight.data = torch.cat([part.weight for part in parts])
    layer.self_attn.in_proj_bias.data = torch.cat([part.bias for part in parts])
    layer.self_attn.out_proj, layer.linear1, layer.linear2 = mixer.layer.output, ffn.layer.up, ffn.layer.down
    ids = torch.tensor([[5, 6, 7, 8, 9]])

    outputs = student(ids, torch.ones_like(ids), Signals(hidden=(0, 1), attention=(1,)))

    expected = student.encoder.norm(layer(outputs.hidden[0], src_mask=outputs.attention[1].bias))
    torch.testing.assert_close(outputs.hidden[1], expected, atol=1e-5, rtol=1e-4)


def test_sinusoids_follow_the_paper():
    expected = [math.sin(3), math.cos(3), math.sin(3 / 100), math.cos(3 / 100)]
    assert sinusoids(torch.arange(4), 4)[3].tolist() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("pooling", "expected"), [("mean", [2, -3]), ("max", [3, -2]), ("first", [1, -2])])
def test_pooling(pooling, expected):
    states = torch.tensor([[[1.0, -2.0], [3.0, -4.0], [90.0, 90.0]]])
    assert pool(states, torch.tensor([[1, 1, 0]]), pooling).tolist() == [expected]


@pytest.mark.parametrize(
    ("changes", "words"),
    [({"heads": (4, 2)}, "it needs 1"), ({"groups": 5}, "cannot exceed"), ({"heads": 32}, "do not fit")],
)
def test_an_impossible_shape_is_explained(changes, words):
    with pytest.raises(DecoctError, match=words):
        build(**changes)


@pytest.mark.parametrize(
    ("preset", "millions"), [("tinybert-4", 14.35), ("tinybert-6", 66.96), ("albert", 11.68)]
)
def test_the_papers_presets_have_the_size_of_the_published_checkpoints(preset, millions):
    with torch.device("meta"):
        student = Student(PRESETS[preset].config(outputs=2, max_length=512))
    assert sum(weight.numel() for weight in student.parameters()) / 1e6 == pytest.approx(millions, abs=0.01)
