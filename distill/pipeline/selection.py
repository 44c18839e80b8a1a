"""Selects a student's transfer set, and under `--minutes` cuts it to what the teacher really has time for."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from statistics import harmonic_mean

import numpy as np

from compress.runtime.predictor import Tokens
from distill.config.sections import TransferSettings
from distill.data.tokens import Ragged
from distill.host.formatting import count
from distill.host.progress import progress, silence
from distill.pipeline.context import Context
from distill.pipeline.data import PreparedData
from distill.pipeline.fragments import can_spare_fragments
from distill.pipeline.time_budget import TimeBudget
from distill.tasks.base import Task
from distill.teachers.backbone import Backbone
from distill.teachers.base import Teacher
from distill.transfer.balance import BALANCED_METRICS, class_rarity
from distill.transfer.building import TARGET_TOKENS, EncodedRows, TransferSet, build_transfer_set, own_rows
from distill.transfer.entities import Mention

# A zero-shot teacher reads each row once for each label, so it gets this many times fewer.
_ZERO_SHOT_COST = 20
# Augmentation stops where a generator, in float, has spent this many FLOPs on the transfer set.
_GENERATION_FLOPS = 6e13
# Labelling goes in slices of this share of the time left, within these seconds. Short ones batch badly.
_SLICE_SHARE, _SLICE_SECONDS = 0.1, (1.0, 30.0)
# Speeds that are timed for a moment can be too low by this share.
_SPARE_SHARE = 0.4


def select_transfer_set(
    settings: TransferSettings,
    context: Context,
    words: Sequence[str],
    budget: TimeBudget,
    spare: bool = False,
) -> TransferSet:
    """Returns the user's rows, probes and augmented rows that fit the budget. `words` are the student's.

    With `spare` it has more augmented rows than fit, in case the machine proves quicker than it seemed.
    """
    data, backbone, teacher = context.data, context.backbone, budget.teacher
    if settings.fragments is None and can_spare_fragments(data, budget):
        settings = replace(settings, fragments=False)
    if data.is_sampled and settings.fragments is not False:
        # No made-up row takes the time of one of the user's.
        settings = replace(settings, probes=settings.probes or 0, augmented=settings.augmented or 0)
    if settings.probe_vocabulary:
        words = context.builder.words(settings.probe_vocabulary)
    sizes = (len(data.corpus.train), len(words))
    if (settings, *sizes) in data.transfer_sets:
        return data.transfer_sets[settings, *sizes]

    target = TARGET_TOKENS / (_ZERO_SHOT_COST if backbone.is_zero_shot else 1)
    if backbone.task.generates:
        target, words = min(target, _GENERATION_FLOPS / backbone.flops(1)), ()

    def weights(rows: EncodedRows) -> np.ndarray:
        assert teacher is not None
        return class_rarity(teacher.label(rows).logits, backbone.task)

    is_tagger = backbone.task.output == "tags"
    transfer = build_transfer_set(
        settings,
        data.corpus,
        words,
        tokenizer=data.tokenizer,
        table=backbone.table,
        seed=data.settings.seed,
        cost=budget.row_shares(_by_priority(data, settings)) if budget.minutes else None,
        task=backbone.task,
        weigh=weights if teacher and oversamples(data.task, settings) else None,
        find_mentions=partial(_mentions, teacher, backbone) if teacher and is_tagger else None,
        target_tokens=round(budget.growth() * target),
        spare=_SPARE_SHARE if spare else 0.0,
    )
    data.transfer_sets.clear()
    data.transfer_sets[transfer.settings, *sizes] = transfer
    return transfer


def _mentions(teacher: Teacher, backbone: Backbone, texts: list[str]) -> list[list[Mention]]:
    """Returns the teacher's entities in each text, from the same cached outputs that the student learns."""

    def run(tokens: Tokens) -> list[np.ndarray]:
        ids = Ragged.of(*tokens)
        return np.split(teacher.label(EncodedRows([""] * len(ids), ids)).logits, ids.bounds[1:-1])

    rows = backbone.predictor().outputs(texts, run)
    return [[(each["label"], each["start"], each["end"]) for each in row["entities"]] for row in rows]


def oversamples(task: Task, settings: TransferSettings) -> bool:
    """Whether the rows of the teacher's rare labels are oversampled."""
    if settings.balance is None:
        return task.spec.has_classes and task.metric in BALANCED_METRICS
    return settings.balance


def describe(transfer: TransferSet, data: PreparedData) -> str:
    counts = transfer.settings
    sample = " that lie inside no other row" if counts.fragments is False else ""
    if counts.rows:
        sample += f", a seeded sample of all {len(data.corpus.transfer_rows(counts)):,}"
    return (
        f"{transfer.original_rows:,} rows{sample}, {counts.probes:,} single words and "
        f"{counts.augmented:,} augmented rows; {count(transfer.ids.tokens)} tokens"
    )


def without_spare_rows(transfer: TransferSet, budget: TimeBudget) -> TransferSet:
    """Returns the set with the augmented rows that fit the budget at its present speeds."""
    fitting = budget.rows_that_fit(
        transfer.ids.lengths, budget.uncached(transfer.encoded), transfer.original_rows
    )
    return transfer.first(max(fitting, transfer.probes.stop)) if fitting < len(transfer.rows) else transfer


def label_within_budget(
    transfer: TransferSet,
    data: PreparedData,
    most_rows: int | None,
    budget: TimeBudget,
    measure_training: Callable[[int], float],
) -> tuple[TransferSet, TimeBudget]:
    """Labels up to `most_rows` of the user's rows, and then the rest of `transfer`, while time allows.

    `measure_training` gives the student's speed, and is told how many of the user's rows are labelled.
    Returns the set that there proved to be time for, and the budget with the latest speeds.
    """
    own = _by_priority(data, replace(transfer.settings, rows=most_rows))
    made_up = transfer.encoded.take(np.arange(transfer.original_rows, len(transfer.rows)))
    fitting, budget = _label_in_slices(own.followed_by(made_up), len(own), budget, measure_training)
    if fitting == len(transfer.rows):
        return transfer, budget
    if fitting >= len(own) == transfer.original_rows:
        return transfer.first(fitting), budget
    return own_rows(data.corpus, data.tokenizer, replace(transfer.settings, rows=fitting)), budget


def _label_in_slices(
    rows: EncodedRows, own: int, budget: TimeBudget, measure_training: Callable[[int], float]
) -> tuple[int, TimeBudget]:
    """Labels a slice at a time, and plans again from its speeds. Returns how many rows to train on."""
    assert budget.teacher is not None
    teacher, uncached, own_labelled = budget.teacher, budget.uncached(rows), 0
    fitting = budget.rows_that_fit(rows.lengths, uncached, own)
    with progress("Labelling", max(1, int(rows.lengths[:fitting] @ uncached[:fitting]))) as advance:
        while len(todo := np.flatnonzero(uncached[:fitting])):
            seconds = np.clip(_SLICE_SHARE * budget.available(), *_SLICE_SECONDS)
            size = 1 + np.searchsorted(rows.lengths[todo].cumsum(), seconds * budget.costs.labelling_speed)
            chosen, started = rows.take(todo[:size]), time.monotonic()
            with silence():
                teacher.label(chosen)
            uncached[todo[:size]] = False
            own_labelled = min(own, int(todo[:size][-1]) + 1)
            advance(chosen.ids.tokens)
            # The last slice may be too short to tell a speed.
            if size < len(todo):
                labelling = chosen.ids.tokens / (time.monotonic() - started)
                # The student is timed only for a moment, so its last speed still counts for half.
                training = harmonic_mean([budget.costs.training_speed, measure_training(own_labelled)])
                budget = budget.with_speeds(labelling, training)
                fitting = max(own_labelled, budget.rows_that_fit(rows.lengths, uncached, own))
    return fitting, budget


def _by_priority(data: PreparedData, settings: TransferSettings) -> EncodedRows:
    """The user's training rows, with those that a sample would drop at the end."""
    train = data.corpus.transfer_rows(settings)
    return EncodedRows.of(train.take(train.by_priority()[: settings.rows]).texts, data.tokenizer)
