from dataclasses import replace

import pytest
import torch
from sklearn.decomposition import PCA

from compress import cost, inherit
from compress.model.outputs import Signals
from compress.model.presets import PRESETS
from compress.model.shapes import Shape
from compress.model.student import Student
from compress.pretrained import encoders
from compress.settings import InheritSettings
from tests import toys

LIKE_THE_TEACHER = replace(
    PRESETS["tinybert-4"], vocab_size=250, embedding_size=32, hidden_size=32, heads=4, ffn_size=48, depth=4
)


def build(shape):
    torch.manual_seed(1)
    return Student(shape.config(outputs=2, max_length=32)).eval()


@pytest.fixture
def teacher():
    return encoders.from_transformers(toys.transformers_model(num_hidden_layers=4))


def test_svd_embeddings_are_the_tables_principal_components():
    student = build(Shape(vocab_size=60, embedding_size=4))
    table = torch.randn(60, 10) * torch.arange(1, 11) + 3

    inherit.svd_embeddings(student, table)

    expected = torch.from_numpy(PCA(4).fit_transform(table.numpy()))
    torch.testing.assert_close(
        student.token_table.abs(), (expected / expected.std()).abs(), atol=1e-3, rtol=1e-3
    )


def test_generated_embeddings_fold_into_a_plain_table_with_the_same_outputs():
    student = build(Shape(vocab_size=60, embedding_size=4))
    settings = InheritSettings(components=8)
    inherit.generate_embeddings(student, torch.randn(60, 10), torch.randn(30, 6), torch.arange(30), settings)
    torch.nn.init.normal_(student.embeddings.tokens.free.weight)
    before = student.eval()(*toys.padded_ids(60)).logits

    inherit.fold_embeddings(student)

    torch.testing.assert_close(student(*toys.padded_ids(60)).logits, before)
    assert sum(tensor.numel() for tensor in student.state_dict().values()) == cost.parameters(student.config)


def test_a_word_never_seen_moves_with_its_neighbour():
    torch.manual_seed(0)
    features = torch.randn(3, 200)
    features[1] = features[0] + 0.05 * torch.randn(200)
    embeddings = inherit.GeneratedEmbeddings(features, 4).eval()
    before = embeddings.fold().weight
    embeddings(torch.tensor([[0]])).sum().backward()
    torch.optim.SGD(embeddings.network[1].parameters(), 0.05).step()

    _, neighbour, stranger = (embeddings.fold().weight - before).norm(dim=1)

    assert neighbour > 3 * stranger


def test_a_student_of_the_teachers_shape_becomes_the_teacher(teacher):
    student, (ids, mask), last = build(LIKE_THE_TEACHER), toys.padded_ids(250), Signals(hidden=(4,))

    inherit.select_blocks(student, teacher, torch.arange(250))

    torch.testing.assert_close(
        student(ids, mask, last).hidden[4], teacher(ids, mask, last).hidden[4], atol=1e-3, rtol=0
    )


def test_a_shallower_student_takes_evenly_spaced_layers(teacher):
    student = build(replace(LIKE_THE_TEACHER, depth=2))

    inherit.select_blocks(student, teacher, torch.arange(250))

    for ours, theirs in zip(student.encoder.ffns, teacher.encoder.ffns[::2], strict=True):
        assert torch.equal(ours.layer.up.weight, theirs.layer.up.weight)


def test_a_thinner_block_drops_the_heads_and_units_that_write_nothing(teacher):
    teacher.encoder.mixers[0].layer.output.weight.data[:, 8:16] = 0
    teacher.encoder.ffns[0].layer.down.weight.data[:, ::2] = 0
    student = build(replace(LIKE_THE_TEACHER, depth=1, heads=3, head_size=8, ffn_size=24))
    (ids, mask), first = toys.padded_ids(250), Signals(hidden=(1,))

    assert inherit.blocks_fit(student.config, teacher.config)
    inherit.select_blocks(student, teacher, torch.arange(250))

    torch.testing.assert_close(
        student(ids, mask, first).hidden[1], teacher(ids, mask, first).hidden[1], atol=1e-3, rtol=0
    )


def test_factorised_embeddings_imitate_the_teachers_on_the_kept_tokens(teacher):
    kept = torch.arange(50, 250)
    student, (ids, _) = (
        build(replace(LIKE_THE_TEACHER, vocab_size=200, embedding_size=24)),
        toys.padded_ids(200),
    )

    inherit.select_blocks(student, teacher, kept)

    assert torch.cosine_similarity(student.embeddings(ids), teacher.embeddings(kept[ids]), -1).mean() > 0.8


@pytest.mark.parametrize("changes", [{"hidden_size": 16}, {"heads": 2}, {"ffn_size": 64}, {"norm": "pre"}])
def test_blocks_of_another_shape_do_not_fit(teacher, changes):
    assert not inherit.blocks_fit(build(replace(LIKE_THE_TEACHER, **changes)).config, teacher.config)
