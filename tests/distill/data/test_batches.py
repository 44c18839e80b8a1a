import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from distill.data.batches import BatchSampler, to_device
from distill.data.fixed_shapes import FixedShapeSampler, padded_lengths
from distill.data.tokens import Ragged


@settings(derandomize=True)
@given(st.lists(st.integers(1, 60), min_size=1, max_size=200), st.integers(1, 300))
def test_an_epoch_holds_every_row_once_within_the_token_budget(lengths, tokens):
    lengths = np.array(lengths)
    batches = BatchSampler(lengths, tokens, seed=0)
    epoch = [batches.rows(len(batches) + step) for step in range(len(batches))]

    assert sorted(np.concatenate(epoch)) == list(range(len(lengths)))
    assert all(len(rows) == 1 or len(rows) * lengths[rows].max() <= tokens for rows in epoch)


@settings(derandomize=True)
@given(st.lists(st.integers(1, 250), min_size=1, max_size=300), st.integers(1, 600))
def test_fixed_shapes_are_few_and_hold_every_row_with_few_repeats(lengths, tokens):
    lengths = np.array(lengths)
    batches = FixedShapeSampler(lengths, tokens, seed=0)
    steps = [batches.rows(step) for step in range(2 * len(batches))]
    shapes = {(len(rows), int(padded_lengths(lengths[rows].max(), lengths.max()))) for rows in steps}
    epoch = np.concatenate(steps[len(batches) :])

    assert len(shapes) == len({width for _, width in shapes}) <= 13
    assert all(count == 1 or count * width <= tokens for count, width in shapes)
    assert set(epoch) == set(range(len(lengths))) and len(epoch) < len(lengths) + len(batches)


def test_padding_adds_under_a_half():
    assert padded_lengths(np.array([1, 4, 5, 7, 9, 13, 17, 25, 33]), 40).tolist() == [
        4,
        4,
        6,
        8,
        12,
        16,
        24,
        32,
        40,
    ]


def test_a_batch_depends_on_seed_and_step_alone_and_has_little_padding():
    lengths = np.random.default_rng(0).integers(3, 50, 5000)
    walked = BatchSampler(lengths, 512, seed=1)
    history = [walked.rows(step).tolist() for step in range(2 * len(walked))]

    assert BatchSampler(lengths, 512, seed=1).rows(300).tolist() == history[300]
    assert BatchSampler(lengths, 512, seed=2).rows(300).tolist() != history[300]
    assert sorted(history[: len(walked)]) != sorted(history[len(walked) :])
    assert sum(len(rows) * lengths[rows].max() for rows in history) < 2.02 * lengths.sum()


def test_ragged_rows_are_taken_and_padded_in_the_order_asked():
    matrix, mask = Ragged.of([[1, 2, 3], [4], [5, 0]]).padded(np.array([2, 0, 1]), fill=9)

    assert matrix.tolist() == [[5, 0, 9], [1, 2, 3], [4, 9, 9]]
    assert mask.tolist() == [[True, True, False], [True, True, True], [True, False, False]]


def test_a_batch_reaches_a_device_that_is_neither_the_cpu_nor_cuda():
    assert to_device(np.arange(3), torch.device("meta")).device.type == "meta"
