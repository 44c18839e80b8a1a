"""What each self-supervised loss does to a batch, and its value against transformers' or a loop."""

import gzip
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

import decoct
from compress.model.shapes import Shape
from compress.model.student import Student
from distill.data.batches import gold_batch
from distill.data.tokens import encode
from distill.losses.objective import Objective
from distill.losses.permutation import two_stream_states
from distill.losses.registry import loss_class
from distill.losses.self_supervised import TokenKinds, last_states, mask_tokens
from distill.readers.vectors import read_vectors
from tests import toys

TOKENIZER = toys.tokenizer()
TOKENS, CLS, SEP, MASK = TokenKinds(TOKENIZER), 2, 3, 4
NAMES = ["masked", "replaced", "next-word", "permuted", "next-sentence", "sentence-order"]


def batch_of(texts):
    rows = np.arange(len(texts))
    return gold_batch(encode(TOKENIZER, texts), rows, rows, torch.device("cpu"))


def built(name, shape=None, **settings):
    torch.manual_seed(0)
    config = Shape(250, 8, 16, embedding_dropout=0, **shape or {}).config(
        outputs=2, max_length=16, segments=2
    )
    student = Student(config)
    objective = Objective(student, {name: loss_class(name).Settings(**settings)}, student.dimensions)
    objective.attach(TOKENIZER)
    return student, objective.terms[name].eval()


@pytest.mark.parametrize(("unit", "run"), [("piece", 1.18), ("word", 2.35), ("span", 8.9)])
@pytest.mark.slow
def test_15_percent_are_chosen_afresh_and_split_80_10_10(unit, run):
    # Each word has two pieces.
    batch = batch_of(["films " * 100] * 999 + ["good"])
    torch.manual_seed(0)

    ids, chosen = mask_tokens(batch, TOKENS, 0.15, unit)

    assert chosen.sum() / (999 * 200) == pytest.approx(0.15, abs=0.01)
    shares = [(ids == wanted)[chosen].float().mean() for wanted in (MASK, batch.ids)]
    assert shares == pytest.approx([0.8, 0.1], abs=0.015)
    assert torch.equal(ids[~chosen], batch.ids[~chosen]) and (ids[chosen] >= MASK).all()
    assert not (chosen[:, [0, -1]].any() or chosen[-1].any())
    assert torch.equal(chosen[:, 1:-1:2], chosen[:, 2:-1:2]) == (unit != "piece")
    assert chosen.sum() / (chosen & ~chosen.roll(1, 1)).sum() == pytest.approx(run, rel=0.1)
    assert not torch.equal(chosen, mask_tokens(batch, TOKENS, 0.15, unit)[1])


@pytest.mark.parametrize("window", [0, 2])
def test_the_masked_loss_is_the_cross_entropy_at_the_chosen_places(window):
    (student, loss), batch = (
        built("masked", rate=0.5, window=window),
        batch_of(["the film is so good", "a b c"]),
    )
    torch.manual_seed(1)
    ids, chosen = mask_tokens(batch, TOKENS, 0.5, "piece")
    states, terms = last_states(student, ids, batch.mask, None), []
    for row, at in chosen.nonzero().tolist():
        near = [n for n in range(batch.mask[row].sum()) if 0 < abs(n - at) <= window] or [at]
        terms.append(-loss.head(states[row, near].mean(0)).log_softmax(0)[batch.ids[row, at]])

    torch.manual_seed(1)
    torch.testing.assert_close(loss.compute(student, batch), torch.stack(terms).mean())
    assert loss.head.table is student.token_table


@pytest.mark.parametrize("mixer", ["attention", "lstm", "gated-conv"])
def test_the_next_word_loss_is_that_of_reading_each_prefix_and_each_suffix_alone(mixer):
    student, loss = built("next-word", {"mixer": mixer}, direction="both")
    batch, terms = batch_of(["the film is so good", "a b c", "p"]), []
    for row, length in zip(batch.ids[:2], batch.mask.sum(1), strict=False):
        for at in range(1, length):
            for part, side, end, wanted in ((row[:at], "back", -1, at), (row[at:length], "ahead", 0, at - 1)):
                state = last_states(student, part[None], torch.ones(1, len(part)), None, side)[0, end]
                terms.append(-loss.head(state).log_softmax(0)[row[wanted]])

    torch.testing.assert_close(loss.compute(student, batch), torch.stack(terms).mean())


SHAPES = [
    {},
    {"positions": "learned", "norm": "post"},
    {"positions": "sinusoidal", "sharing": "none", "depth": 3},
]


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_a_permuted_target_sees_the_tokens_before_it_in_the_order_and_never_itself(shape):
    (student, loss), batch = built("permuted", shape, rate=0.8), batch_of(["the film is so good", "a b c"])
    torch.manual_seed(2)
    order = loss.draw_order(batch)
    rows, places = (order > 0).nonzero().T
    assert (rows == 0).sum() > 2 and (rows == 1).any()

    for row, place in np.ndindex(*order.shape):
        ids = batch.ids.clone()
        ids[row, place] = 200
        changed = loss.logits(student, replace(batch, ids=ids), order) != loss.logits(student, batch, order)

        is_visible = (rows == row) & batch.mask[row, place] & (order[row, place] < order[rows, places])
        assert torch.equal(changed.any(1), is_visible)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_with_no_targets_the_content_stream_is_the_student_itself(shape):
    student, batch = built("permuted", shape)[0], batch_of(["the film is so good", "a b c"])
    states = student.embeddings(batch.ids)

    content, _ = two_stream_states(student.encoder, states, states, batch.mask, torch.zeros_like(batch.ids))

    torch.testing.assert_close(content, last_states(student, batch.ids, batch.mask, None))


def test_a_sixth_of_the_words_are_permuted_targets_in_an_order_of_their_own():
    torch.manual_seed(0)
    order = built("permuted")[1].draw_order(batch_of(["film " * 100] * 300))

    assert (order > 0).sum() / 30_000 == pytest.approx(1 / 6, abs=0.01)
    rises = torch.cat([row[row > 0].diff() for row in order])
    assert (rises != 0).all() and (rises > 0).float().mean() == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("shape", [{"mixer": "lstm"}, {"causal": True}, {"reversible": True}], ids=str)
def test_the_permuted_loss_refuses_a_student_that_cannot_hide_tokens_in_any_order(shape):
    with pytest.raises(decoct.DecoctError, match="permuted loss"):
        built("permuted", shape)


def test_a_generators_right_guess_counts_as_the_original():
    (student, loss), batch = built("replaced", rate=0.9), batch_of(["the film is good"] * 9)
    loss.words.bias.data[film := TOKENIZER.token_to_id("film")] = 50
    torch.manual_seed(1)
    generating, ids = loss.replace_tokens(batch)
    probabilities = loss.detector(last_states(student, ids, batch.mask, None))[:, 1:-1, 0].sigmoid()
    wrong = (ids == film) & (batch.ids != film)

    torch.manual_seed(1)
    expected = generating + 50 * functional.binary_cross_entropy(probabilities, wrong[:, 1:-1].float())
    torch.testing.assert_close(loss.compute(student, batch), expected)
    assert wrong.sum() > 18 and torch.equal(ids[~wrong], batch.ids[~wrong])


@pytest.mark.parametrize("name", ["next-sentence", "sentence-order"])
def test_pairs_are_cut_after_a_sentence_and_framed_as_the_tokenizer_does(name):
    parts = [(f"the {noun}", f"a {noun} is good") for noun in toys.NOUNS] * 20

    made = built(name)[1].make_pairs(batch_of([f"{first} . {second} ." for first, second in parts]), 16)

    for number, ((first, second), label) in enumerate(zip(parts, made.labels, strict=True)):
        spoilt = (first, parts[number - 1][1]) if name == "next-sentence" else (second, first)
        expected = TOKENIZER.encode(*spoilt if label else (first, second))
        assert [made.ids[number].tolist(), made.segments[number].tolist()] == [
            expected.ids,
            expected.type_ids,
        ]
    assert 0.4 < made.labels.float().mean() < 0.6
    assert built(name)[1].make_pairs(batch_of(["a " * 14] * 20), 16).ids.shape[1] == 16


def test_the_length_of_a_pair_does_not_tell_whether_it_is_spoilt():
    made = built("next-sentence")[1].make_pairs(batch_of(["a . b c d e", "f g h i . j"] * 20), 16)

    assert made.mask.sum(1).tolist() == [5, 8] * 20 and 0 < made.labels.sum() < 40


@pytest.mark.parametrize("name", NAMES)
def test_a_batch_with_no_running_text_gives_zero(name):
    student, loss = built(name)
    (value := loss.compute(student, batch_of(["good", "", "a film"]))).backward()

    assert value == 0 and student.token_table.grad.abs().sum() == 0


@pytest.mark.parametrize(
    ("start", "end", "encoding"), [("", "\n", "utf-8"), ("4 2\r\n", " \r\n", "utf-8-sig")]
)
def test_word_vectors_are_read_in_both_formats(tmp_path, start, end, encoding):
    lines = ["Film 1 2", "good day 0 0", "Good 5 5", "good -1e-1 3", "été 7 8"]
    (path := tmp_path / "v.txt.gz").write_bytes(gzip.compress((start + end.join(lines)).encode(encoding)))

    found = read_vectors(str(path), ["film", "good", "été", "bad"])

    assert list(found) == ["film", "good", "été"]
    np.testing.assert_allclose(list(found.values()), [[1, 2], [-0.1, 3], [7, 8]])


@pytest.mark.parametrize("text", ["a 1 2\nfilm 1", "a 1 2\nfilm nan 1", "\nthe film is good"])
def test_a_line_that_is_no_vector_is_named(tmp_path, text):
    (tmp_path / "v.txt").write_text(text)
    with pytest.raises(decoct.DecoctError, match="line 2"):
        read_vectors(str(tmp_path / "v.txt"), ["film"])
