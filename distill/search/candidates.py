"""The student at a point of the search space, and the points that are presets."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from compress import cost
from compress.budget import Budget
from compress.errors import DecoctError
from compress.model.presets import DEFAULT_PRESETS, PRESETS, family
from compress.pruning.units import estimate_pruned
from compress.size import size_bound, tokenizer_bytes
from distill.config.recipe import Recipe, StudentSettings
from distill.config.sources import compose
from distill.pipeline.context import Context
from distill.pipeline.distillation import Distillation
from distill.pipeline.job import Job
from distill.pipeline.latency import fit_latency
from distill.pipeline.students import student_job
from distill.search.axes import Range, Space, nearest, rounded, value_at
from distill.search.settings import Sizes
from distill.search.space import MIXER, RATE, THEN, VOCABULARY, default_rate, is_hybrid, student_config


def preset_points(
    job: Job[Distillation], space: Space, sizes: Sizes, count: int
) -> list[tuple[str, dict[str, Any]]]:
    """Returns the preset and the point that `decoct distill` would train at `count` budgets in the range."""
    context = job.learner.context
    points: list[tuple[str, dict[str, Any]]] = []
    for most in np.geomspace(sizes.most, sizes.lowest_budget, count):
        recipe = replace(job.recipe, budget=sizes.budget(job.recipe.budget, most))
        with suppress(DecoctError):
            is_timed = recipe.budget.max_latency and not recipe.prunes
            preset = student_job(
                recipe, context, job.clock, fit_latency(recipe, context) if is_timed else None
            )
            if is_hybrid(preset) != is_hybrid(job):
                continue
            known: dict[str, Any] = {
                "prune.keep": recipe.prune.keep or 1.0,
                "student.decoder_depth": len(student_config(preset).decoder.passes),
                RATE: default_rate(preset),
            }
            if is_hybrid(preset):
                known[MIXER] = THEN.join(dict.fromkeys(preset.plan.student.shape["mixer"]))
            values = preset.learner.stored_recipe(preset.plan).to_data()
            point = {key: nearest(axis, known.get(key, value_at(values, key))) for key, axis in space.items()}
            if all(point != other for _, other in points):
                points.append((preset.plan.student.preset or "checkpoint", point))
    return points


@dataclass(frozen=True)
class Candidate:
    """A trial's settings, and the log of each size over its limit: Optuna's constraints, met at 0 or less."""

    settings: dict[str, Any]
    excess: dict[str, float]

    @property
    def fits(self) -> bool:
        return max(self.excess.values()) <= 0


def trial_recipe(base: Recipe, settings: Mapping[str, Any]) -> Recipe:
    """Returns `base` with a trial's settings. It always names a preset, so that the budget chooses none."""
    if not (base.student.checkpoint or base.student.preset):
        settings = {"student.preset": DEFAULT_PRESETS[family(base.task, base.export.format)], **settings}
    return compose(base.to_data(), None, {}, settings)


def size_candidate(
    point: Mapping[str, Any], base: Recipe, space: Space, sizes: Sizes, context: Context, grow: bool
) -> Candidate:
    """Returns the candidate for a point, with its vocabulary trimmed to fit the budget, as `distill` would.

    With `grow`, the vocabulary is also raised to reach the range. A sampler that learns is better told of a
    miss, or it would spend most of its trials at the lower end.
    """
    settings: dict[str, Any] = {key: rounded(value) for key, value in point.items()}
    if THEN in settings.get(MIXER, ""):
        first, rest = settings[MIXER].split(THEN)
        student = trial_recipe(base, settings | {MIXER: rest}).student
        depth = student.shape.get("depth") or PRESETS[str(student.preset)].depth
        settings[MIXER] = [first] + [rest] * (depth - 1)
    recipe = trial_recipe(base, settings)
    if "student.groups" in space:
        shape = recipe.student.shape
        most = 1 if shape.get("sharing") == "none" else shape.get("depth", settings["student.groups"])
        settings["student.groups"] = min(settings["student.groups"], most)
        recipe = trial_recipe(base, settings)
    prune = recipe.prune if recipe.prunes else None

    def sized(student: StudentSettings, budget: Budget) -> Candidate:
        built = context.builder.build(student, budget, recipe.export, prune)
        config = built.student.config
        if prune and prune.keep:
            config = estimate_pruned(config, prune.keep)
        export, params = recipe.export, cost.parameters(config)
        tokenizer = tokenizer_bytes(built.tokenizer, config, export.format)
        size = size_bound(config, context.backbone.labels, tokenizer, built.precision, export.format)
        excess = {"min": math.log(sizes.least / (params if sizes.measure == "params" else size))}
        if base.budget.max_params:
            excess["max_params"] = math.log(params / base.budget.max_params)
        if base.budget.max_size:
            excess["max_size"] = math.log(size / base.budget.max_size)
        return Candidate(settings | ({VOCABULARY: config.vocab_size} if VOCABULARY in space else {}), excess)

    drawn, axis = sized(recipe.student, Budget()), space.get(VOCABULARY)
    too_small = drawn.excess["min"] > 0
    if drawn.fits or not isinstance(axis, Range) or (too_small and not grow):
        return drawn
    student, budget = recipe.student, base.budget
    if too_small:
        student = replace(student, shape=student.shape | {"vocab_size": axis.high})
        budget = sizes.budget(budget, sizes.lowest_budget)
    try:
        resized = sized(student, budget)
    except DecoctError:
        return drawn
    return resized if resized.settings[VOCABULARY] >= axis.low else drawn
