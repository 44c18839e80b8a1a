"""Rows that lie inside other rows."""

import numpy as np
import pytest

from distill.config.sources import compose
from distill.pipeline.context import load_context
from distill.pipeline.selection import select_transfer_set
from distill.pipeline.time_budget import Clock, Costs, TimeBudget
from distill.transfer.corpus import Inputs

WHOLE = [" ".join(f"{row}{letter}" for letter in "abcdef") for row in range(120)]
PHRASES = [" ".join(text.split()[start : start + 4]) for text in WHOLE for start in range(3)]


@pytest.mark.parametrize(
    ("rows", "minutes", "kept"),
    [(WHOLE + PHRASES, 2, WHOLE), (WHOLE + PHRASES, None, None), (WHOLE + PHRASES[:60], 2, None)],
    ids=["a time limit", "no limit", "few fragments"],
)
def test_they_give_way_to_new_rows_only_if_they_are_most_of_the_text_and_time_is_limited(
    rows, minutes, kept, teacher_folder, monkeypatch
):
    recipe = compose(None, None, {"teacher.name": teacher_folder, "transfer.augmented": 50}, {})
    context = load_context(recipe, Inputs.read(recipe.data, [rows], [["the film is good"]], []), Clock())
    tokens = sum(len(context.data.tokenizer.encode(text)) for text in rows)
    monkeypatch.setattr(TimeBudget, "available", lambda self: 100.0)
    monkeypatch.setattr(TimeBudget, "uncached", lambda self, rows: np.zeros(len(rows), bool))
    costs = Costs(training_speed=tokens, finishing=lambda: 0.0)
    budget = TimeBudget(Clock(), minutes, context.teacher, costs, fills=False)

    transfer = select_transfer_set(recipe.transfer, context, [], budget)

    assert sorted(transfer.rows.texts[: transfer.original_rows]) == sorted(kept or rows)
    repeated = select_transfer_set(transfer.settings, context, [], TimeBudget(Clock(), None, None, costs))
    assert repeated.rows.texts == transfer.rows.texts
