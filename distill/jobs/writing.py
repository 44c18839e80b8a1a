"""The steps of a `Job` that differ for a generator: its plan, and the lessons that settle its vocabulary."""

from dataclasses import replace

import torch

from distill.host.processes import Peers
from distill.host.progress import count, note
from distill.jobs import plan
from distill.jobs.assessment import WRITTEN_CURVE_TOKENS
from distill.jobs.groundwork import Groundwork
from distill.losses.objective import Objective
from distill.recipe.schema import Recipe
from distill.students.design import Design
from distill.students.generators import GeneratorDesigner
from distill.teacher.script import Script, gold_script, taught_script
from distill.transfer.building import TransferSet


def planner(recipe: Recipe, ground: Groundwork, objective: Objective, clock: plan.Clock) -> plan.Planner:
    """Its speeds are in tokens of the sources. A row with a reference is gone through twice."""
    pace, taught, assessor = ground.scribe.pace, bool(objective.teacher_signals()), ground.assessor
    passes = 1 + (ground.corpus.train.labelled.mean() if taught and ground.teacher.task.has_source else 0)
    speed = plan.training_speed(objective, ground.sample, ground.device, pace.written)

    def scoring() -> float:
        return assessor.unread_tokens() * pace.seconds + 2 * assessor.scored_ids.tokens / speed

    plan.check_scoring_fits(recipe.budget.minutes, scoring(), len(ground.corpus.scored))
    note(f"Teacher: {count(ground.teacher.parameters)} parameters, on torch.")
    export = plan.export_seconds(objective.student, 1 / pace.seconds)
    # Ten curves, each about half of a step's work; and the teacher timed on one thread, a row at a time.
    export += 5 * min(WRITTEN_CURVE_TOKENS, assessor.scored_ids.tokens) / speed + 5_000 * pace.seconds
    return plan.Planner(
        clock,
        recipe.budget.minutes,
        ground.scribe if taught else None,
        1 / pace.seconds / passes,
        speed / passes,
        lambda: export + scoring(),
        plan.epochs_to_allow_for(recipe, objective.student),
    )


def script(transfer: TransferSet, ground: Groundwork, taught: bool, group: Peers) -> Script:
    task = ground.teacher.task
    if taught:
        found = taught_script(transfer, ground.tokenizer, task, ground.scribe, group)
    else:
        found = gold_script(transfer.rows, ground.tokenizer, task)[0]
    group.check_same(found.targets.digest())
    return found


def redesigned(first: Design, found: Script, asked: Recipe, ground: Groundwork, group: Peers) -> Design:
    """`first`, with the tokens that the script needs."""
    assert isinstance(ground.designer, GeneratorDesigner)
    designer, settings = ground.designer.having_read(found), first.settings
    size = settings.shape["vocab_size"]
    if not (settings.checkpoint or "vocab_size" in asked.student.shape):
        size = min(size, designer.useful_tokens)
    # The other processes were told the size of `first`, as if it had been asked for.
    settings = replace(
        settings, shape=settings.shape | {"vocab_size": int(group.broadcast(str(size).encode()))}
    )
    torch.manual_seed(asked.training.seed)
    design = designer.design(settings, asked.budget, asked.export)
    note(f"With the tokens that it is to write: {design.description().partition(', ')[2]}")
    return design
