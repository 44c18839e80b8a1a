from dataclasses import replace

import pytest
import torch
from safetensors.torch import load, save

from compress import cost
from compress.errors import DecoctError
from compress.model.config import StudentConfig
from compress.model.shapes import Shape
from compress.model.student import Student
from compress.pretrained import encoders
from compress.pruning.importance import Moments, magnitudes, measure_units, scores
from compress.pruning.surgery import factorise_embeddings, remove, tie_layers
from compress.pruning.units import EMBEDDING, HIDDEN, LAYERS, Site, sites
from compress.settings import parse, plain_data
from tests import toys

pytestmark = pytest.mark.slow

BASE = Shape(vocab_size=250, embedding_size=12, hidden_size=32, ffn_size=48, depth=3, embedding_dropout=0)
SHAPES = {
    "shared": BASE,
    "unshared": replace(BASE, sharing="none", pooling="max"),
    "half shared": replace(BASE, sharing="attention", embedding_size=32, pooler="tanh"),
    "sinusoidal": replace(BASE, positions="sinusoidal", depth=4, groups=2),
    "hybrid": replace(BASE, mixer=("conv-attention", "lstm", "conv-attention"), sharing="none"),
    "shared hybrid": replace(BASE, mixer=("conv-attention", "gru", "gru")),
}
FAMILIES = ("bert", "distilbert", "roberta", "xlm-roberta", "electra", "albert")
BATCH = toys.padded_ids(250, (9, 4, 1, 7, 12, 12, 3, 8))
BATCHES = [toys.padded_ids(250, (20, 17, 9, 12) * 40)]


def build(name):
    if name in FAMILIES:
        changes = {"embedding_size": 12} if name in ("electra", "albert") else {}
        return encoders.from_transformers(toys.transformers_model(name, **changes))
    torch.manual_seed(0)
    student = Student(SHAPES[name].config(outputs=2, max_length=40)).eval()
    for weight in student.parameters():
        weight.data += 0.2 * torch.randn_like(weight)
    return student


def logits(student):
    with torch.no_grad():
        return student(*BATCH).logits


@pytest.fixture(params=[*SHAPES, *FAMILIES])
def student(request):
    return build(request.param)


@pytest.mark.parametrize("surveyed", [False, True])
def test_removing_heads_and_neurons_whose_weights_are_zero_changes_no_output(student, surveyed):
    mixer, ffn = student.encoder.mixers[0].layer, student.encoder.ffns[-1].layer
    mixer.output.weight.data[:, 8:24] = 0
    ffn.down.weight.data[:, [0, 5, 47]] = 0
    removal = {Site("heads", 0): [1, 2], Site("ffn", len(student.encoder.ffns) - 1): [0, 5, 47]}
    before = logits(student)

    smaller = remove(student, removal, measure_units(student, BATCHES) if surveyed else None)

    torch.testing.assert_close(logits(smaller), before, atol=1e-5, rtol=0)
    assert smaller.encoder.mixers[0].layer.key.weight.shape == (16, 32)
    assert smaller.encoder.ffns[-1].layer.up.weight.shape == (45, 32)
    assert torch.equal(logits(student), before)


def test_removing_a_layer_and_embedding_columns_of_zeros_changes_no_output():
    student = build("unshared")
    for layer in (student.encoder.mixers[1].layer.output, student.encoder.ffns[1].layer.down):
        layer.weight.data[:], layer.bias.data[:] = 0, 0
    student.token_table.data[:, [2, 7]] = 0

    smaller = remove(student, {LAYERS: [1], EMBEDDING: [2, 7]})

    torch.testing.assert_close(logits(smaller), logits(student), atol=1e-5, rtol=0)
    assert (len(smaller.encoder.ffns), smaller.token_table.shape) == (2, (250, 10))


@pytest.mark.parametrize("name", ["unshared", "hybrid"])
def test_removing_hidden_channels_of_zeros_changes_no_output(name):
    """A norm subtracts the mean over all channels, so this is exact only where that mean is zero."""
    student, gone = build(name), [3, 4, 20, 31]
    stay = [channel for channel in range(32) if channel not in gone]
    writers = [student.embeddings.projection, *(mixer.layer.output for mixer in student.encoder.mixers)]
    for layer in [*writers, *(ffn.layer.down for ffn in student.encoder.ffns)]:
        for weight in (layer.weight.data, layer.bias.data):
            weight[gone], weight[stay] = 0, weight[stay] - weight[stay].mean(0)
    for mixer in student.encoder.mixers:
        # A convolution would make a constant differ at the ends of a row.
        mixer.norm.bias.data[gone] = 0

    smaller = remove(student, {HIDDEN: gone}, measure_units(student, BATCHES))

    torch.testing.assert_close(logits(smaller), logits(student), atol=2e-4, rtol=0)
    assert smaller.config.hidden_size == 28


def test_every_kind_goes_at_once_and_the_rest_reloads_from_config_and_weights(student):
    removal = {site: [0] if site == LAYERS else [1, 3] for site in sites(student.config)}

    smaller = remove(student, removal, measure_units(student, BATCHES))

    again = Student(parse(StudentConfig, plain_data(smaller.config), "")).eval()
    again.load_state_dict(stored := load(save(smaller.state_dict())))
    assert torch.equal(logits(again), logits(smaller))
    assert sum(t.numel() for t in stored.values()) == cost.parameters(smaller.config)
    # Without its first pass, a hybrid's first mixer has no heads.
    assert all(
        sites(smaller.config).get(site, 0) < n for site, n in sites(student.config).items() if not site.block
    )


@pytest.mark.parametrize("name", ["shared", "albert"])
def test_a_shared_block_stays_shared(name):
    student = build(name)
    stack = remove(student, {Site("ffn"): [1], Site("heads"): [0], HIDDEN: [5]}).config.encoder
    assert (len(stack.mixers), len(stack.ffns), stack.passes) == (1, 1, student.config.encoder.passes)


def test_a_copy_of_a_neuron_takes_over_its_work():
    student = build("unshared")
    up = student.encoder.ffns[0].layer.up
    up.weight.data[1], up.bias.data[1] = up.weight.data[0], up.bias.data[0]
    removal = {Site("ffn"): [1]}

    plain, mended = (remove(student, removal, found) for found in (None, measure_units(student, BATCHES)))

    assert (logits(mended) - logits(student)).norm() < 0.1 * (logits(plain) - logits(student)).norm()


def test_taylor_is_close_to_the_divergence_that_a_small_unit_causes():
    student = build("unshared")
    down = student.encoder.ffns[1].layer.down
    down.weight.data *= 0.1
    torch.manual_seed(0)
    estimate = measure_units(student, BATCHES * 8).taylor["ffn", 1]
    with torch.no_grad():
        before, actual = student(*BATCHES[0]).logits.log_softmax(1), []
        for unit in range(48):

            def held(_, inputs, unit=unit):
                inputs[0][..., unit] = inputs[0][BATCHES[0][1].bool()][:, unit].mean()

            with down.register_forward_pre_hook(held):
                after = student(*BATCHES[0]).logits.double().log_softmax(1)
            actual.append((after - before).diff().square().flatten() @ before.sum(1).exp().double() / 2 / 160)

    assert 0.85 < (estimate / torch.stack(actual)).median() < 1.15


@pytest.mark.parametrize("importance", ["taylor", "magnitude"])
def test_units_of_zeros_score_lowest(student, importance):
    student.encoder.mixers[0].layer.output.weight.data[:, 8:16] = 0
    student.encoder.ffns[0].layer.down.weight.data[:, 7] = 0

    found = scores(student, importance, measure_units(student, BATCHES))

    assert (found["heads", 0] == 0).nonzero().tolist() == [[1]]
    assert (found["ffn", 0] == 0).nonzero().tolist() == [[7]]
    assert {site: len(each) for site, each in found.items()} == sites(student.config)


def test_magnitude_is_the_variance_of_what_a_head_adds():
    student = build("unshared")
    found = measure_units(student, BATCHES)
    inputs, weight = (
        3 + torch.randn(50, 32) @ torch.randn(32, 32),
        student.encoder.mixers[1].layer.output.weight,
    )
    found.moments["encoder.mixers.1.layer.output"] = moments = Moments()
    moments.add(inputs, torch.ones(50), outer=True)

    added = [inputs[:, n : n + 8] @ weight[:, n : n + 8].T for n in range(0, 32, 8)]
    expected = torch.stack([each.var(0, correction=0).sum() for each in added])
    torch.testing.assert_close(magnitudes(student, found)["heads", 1], expected, rtol=1e-4, atol=0)


def test_tables_of_low_rank_are_factorised_without_loss_at_every_position():
    student = encoders.from_transformers(toys.transformers_model(max_position_embeddings=200))
    embeddings, config = student.embeddings, student.config
    # Tokens, early positions, late positions and segments each have directions of their own.
    positions = embeddings.positions.weight.data
    tables = (student.token_table.data, positions[:100], positions[100:], embeddings.segments.weight.data)
    for table in tables:
        table.copy_(torch.randn(len(table), 3) @ torch.randn(3, 32))
    ids, segments = torch.randint(config.vocab_size, (4, 200)), torch.randint(2, (4, 200))

    smaller = factorise_embeddings(student, 12, torch.ones(config.vocab_size))

    ours, theirs = (each.eval().embeddings(ids, segments) for each in (smaller, student))
    assert smaller.token_table.shape[1] == 12
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=0)


def test_tying_repeats_each_groups_middle_layer():
    student = encoders.from_transformers(toys.transformers_model(num_hidden_layers=6))

    smaller = tie_layers(student, 2)

    assert [step.ffn for step in smaller.config.encoder.passes] == [0, 0, 0, 1, 1, 1]
    for ours, theirs in zip(smaller.encoder.ffns, (1, 4), strict=True):
        assert torch.equal(ours.layer.up.weight, student.encoder.ffns[theirs].layer.up.weight)
    with pytest.raises(DecoctError, match="fewer groups"):
        tie_layers(smaller, 2)
