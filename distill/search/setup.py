"""What all the trials of a study share: one transfer set, the lengths of the rungs, and the first points."""

import math
import uuid
from dataclasses import replace
from typing import Any

from compress.errors import DecoctError
from compress.settings import plain_data
from compress.task import Input
from distill.host.progress import note, silence
from distill.pipeline.distillation import Distillation
from distill.pipeline.job import Job
from distill.pipeline.run import start_budget
from distill.pipeline.selection import describe, select_transfer_set
from distill.pipeline.time_budget import TimeBudget
from distill.search.axes import Space, space_to_data
from distill.search.candidates import preset_points
from distill.search.distance import Distance, extra_rows, has_distance
from distill.search.rungs import SHORT_TIME, Rungs, short_runs_within
from distill.search.settings import DEFAULT_TRIALS, SearchSettings, Sizes
from distill.search.space import is_hybrid, widest_vocabulary
from distill.search.store import Store
from distill.transfer.building import TransferSet

# Under `--minutes`, the transfer set is one that a single run could have in this share of them.
ONE_RUN = 1 / 3
REPORT_SECONDS, _WORKER_START_SECONDS = 12, 30
_MOST_PRESETS = 6


def set_up(
    job: Job[Distillation],
    space: Space,
    search: SearchSettings,
    store: Store,
    minutes: float | None,
    workers: int,
) -> dict[str, Any]:
    """Stores the study's `setup` note, and queues the presets. `job` is that of its largest student."""
    learner = job.learner
    vocabulary = job.plan.transfer.probe_vocabulary or widest_vocabulary(job, space)
    settings = replace(job.plan.transfer, probe_vocabulary=vocabulary)
    with silence():
        plan, budget = start_budget(job, job.plan)
        budget = replace(budget, minutes=minutes and _minutes_of_one_run(minutes, budget), fills=False)
        transfer = select_transfer_set(settings, learner.context, learner.built.words, budget)

    share, trials = search.short_share, search.trials or DEFAULT_TRIALS
    presets = min(_MOST_PRESETS, max(2, trials // 3), trials)
    if minutes:
        tokens, epochs = transfer.ids.tokens, learner.resolve_training(plan, transfer, budget).epochs
        # A typical student is a third quicker than the largest. A worker has only some of the cores.
        full_seconds = 2 / 3 * epochs * tokens / budget.costs.training_speed * math.sqrt(workers)
        seconds = SHORT_TIME * workers * _seconds_for_trials(minutes, transfer, budget)
        share, trials = short_runs_within(seconds, trials, share, full_seconds, tokens)
        presets = min(presets, max(1, trials // 3))
    if search.presets and not store.trials("short"):
        with silence():
            for preset, point in preset_points(job, space, Sizes.of(search, job.recipe.budget), presets):
                store.enqueue("short", point, {"preset": preset})

    rungs = Rungs.of(job.recipe, space, share, search.short_share)
    by_distance = has_distance(job.recipe, job.data.task.spec)
    setup = {
        "identity": uuid.uuid4().hex,
        "max_rows": job.plan.data.max_rows,
        "transfer": plain_data(transfer.settings),
        "asked_rows": learner.rows_without_time_limit(transfer.settings),
        "tokens": transfer.ids.tokens,
        "short_share": rungs.short,
        "planned_share": rungs.planned,
        "by_distance": by_distance,
        "extra_rows": extra_rows(learner.context, transfer) if by_distance else 0,
        "fixed_shapes": job.plan.training.fixed_shapes,
        "hybrid": is_hybrid(job),
        "space": space_to_data(space),
    }
    store.name_objectives(by_distance)
    store.note("setup", setup)
    return setup


def _minutes_of_one_run(minutes: float, budget: TimeBudget) -> float:
    """Loading and scoring are shared out too, or in a short study they would leave no time to label."""
    fixed = (budget.clock.seconds + budget.costs.finishing()) / 60
    return fixed + ONE_RUN * max(0.0, minutes - fixed)


def _seconds_for_trials(minutes: float, transfer: TransferSet, budget: TimeBudget) -> float:
    labelling = transfer.ids.lengths @ budget.uncached(transfer.encoded) / budget.costs.labelling_speed
    return float(60 * minutes - budget.clock.seconds - labelling - _WORKER_START_SECONDS - REPORT_SECONDS)


def label_rows(job: Job[Distillation], setup: dict[str, Any], check_rows: bool) -> list[Input]:
    """Fills the teacher's cache, with every core. Returns the augmented rows that no trial trains on."""
    context = job.learner.context
    plan, budget = start_budget(job, job.plan)
    # A transfer set is a prefix of one with more augmented rows.
    augmented = plan.transfer.augmented or 0
    more = replace(plan.transfer, augmented=augmented + setup.get("extra_rows", 0))
    larger = select_transfer_set(more, context, job.learner.built.words, budget)
    transfer = larger.first(min(len(larger.rows), larger.probes.stop + augmented))
    held_out = larger.rows.texts[len(transfer.rows) :]
    # Only where no fingerprint vouches for the data: balanced rows may differ a little between machines.
    if check_rows and transfer.ids.tokens != setup["tokens"]:
        raise DecoctError("The study's trials were trained on other rows. Choose another --out.")

    note(f"Transfer set: {describe(transfer, job.data)}.")
    budget.announce_labelling(transfer.encoded)
    if budget.teacher:
        budget.teacher.label(transfer.encoded)
    if setup.get("by_distance"):
        with silence():
            Distance(job.recipe, context, held_out)
    context.evaluator.teacher_decisions(context.data.corpus.scored, "Scoring the teacher")
    context.evaluator.teacher_decisions(context.evaluator.selection_sample())
    return held_out
