"""Rows that lie inside other rows."""

from dataclasses import replace

import numpy as np
import pytest

from distill.config.sources import compose
from distill.pipeline.context import load_context
from distill.pipeline.selection import select_transfer_set
from distill.pipeline.time_budget import Clock, Costs, TimeBudget
from distill.transfer.corpus import Inputs

WHOLE = [" ".join(f"{row}{letter}" for letter in "abcdef") for row in range(120)]
PHRASES = [" ".join(text.split()[start : start + 4]) for text in WHOLE for start in range(3)]
LONG = [f"{'the film is good and ' * 15}{text}" for text in WHOLE]
# As in threads whose first turns alone have one of the labels.
THREADS = [(text, "positive") for text in WHOLE] + [(text, "negative") for text in PHRASES]


@pytest.fixture
def select(teacher_folder, monkeypatch):
    """The rows take 4 of the `seconds` to learn. Checks that the resolved settings give them again."""

    def run(rows, minutes=2, seconds=10.0, is_sampled=False, settings=None):
        settings = {"teacher.name": teacher_folder, "transfer.augmented": 50} | (settings or {})
        recipe = compose(None, None, settings, {})
        context = load_context(recipe, Inputs.read(recipe.data, [rows], [["the film is good"]], []), Clock())
        tokens = sum(len(context.data.tokenizer.encode(text)) for text in context.data.corpus.train.texts)
        monkeypatch.setattr(TimeBudget, "available", lambda self: seconds)
        monkeypatch.setattr(TimeBudget, "uncached", lambda self, rows: np.zeros(len(rows), bool))
        costs = Costs(training_speed=tokens, finishing=lambda: 0.0)
        budget = TimeBudget(Clock(), minutes, context.teacher, costs, fills=False)
        limited = replace(context, data=replace(context.data, is_sampled=is_sampled, transfer_sets={}))

        transfer = select_transfer_set(recipe.transfer, limited, [], budget)

        repeated = select_transfer_set(transfer.settings, context, [], TimeBudget(Clock(), None, None, costs))
        assert repeated.rows.texts == transfer.rows.texts
        return transfer

    return run


@pytest.mark.parametrize("is_sampled", [False, True])
def test_they_give_way_to_new_rows_if_they_are_most_of_the_text_and_time_is_short(select, is_sampled):
    transfer = select(WHOLE + PHRASES, is_sampled=is_sampled, settings={"transfer.augmented": None})

    assert sorted(transfer.rows.texts[: transfer.original_rows]) == sorted(WHOLE)
    assert transfer.augmented_rows


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (WHOLE + PHRASES, {"minutes": None}),
        (WHOLE + PHRASES, {"seconds": 100.0}),
        (WHOLE + PHRASES[:60], {}),
        (LONG + [text[start:] for text in LONG for start in (21, 42, 63)], {}),
        (THREADS, {}),
    ],
    ids=["no limit", "time to spare", "few fragments", "whole rows that are cut", "a class of fragments"],
)
def test_they_stay_where_little_is_gained_or_something_is_lost(select, rows, options):
    assert select(rows, **options).original_rows == len(rows)
