"""The route of a student that the user did not name: cut from its teacher, or new, and of which family."""

import math
from dataclasses import replace

from compress.model.presets import family
from distill.config.losses import HiddenStateSettings
from distill.config.recipe import Recipe, StudentSettings
from distill.host.progress import note
from distill.losses.self_supervised import SelfSupervised
from distill.pipeline.context import Context
from distill.tasks.base import Task
from distill.teachers.backbone import Backbone

# Under this share of the teacher, too little of it would be left to be worth starting from.
_LEAST_SHARE = 0.12
_LEAST_TEACHER, _KEPT_WITHOUT_A_BUDGET = 5_000_000, 0.33
# A generator keeps its attention, and so needs more. With fewer rows, a new one learns no language.
_LEAST_GENERATOR_SHARE, FEW_ROWS = 0.35, 5_000
_BYTES_A_WEIGHT = {"int4": 1, "int8": 1, "float16": 2, "float32": 4}
# The keys and the losses that mean the same for any blocks. With another, the student is a Transformer.
SIZE_KEYS = {"vocab_size", "embedding_size", "hidden_size", "max_length", "dropout", "embedding_dropout"}
_LOSSES_FOR_ANY_BLOCKS = {"soft", "gold", "embedding", "hidden"}
# The `--minutes` on a CPU from which a preset's blocks learn more than the next smaller ones do in that time.
_LEAST_MINUTES = {"hybrid-tiny": 10, "hybrid-small": 60, "hybrid-medium": 360}
# With less time than that, a student is narrower, unless it has more outputs than this. It keeps its passes,
# which are worth more than the steps that they cost.
_FEW_OUTPUTS = 32
# A guess at how many of a CPU's minutes one minute on each device is worth.
_SPEED_UP = {"cpu": 1, "mps": 2, "cuda": 30}


def with_default_family(context: Context, recipe: Recipe) -> Context:
    """Returns the context with a builder of hybrids, unless the recipe is written for a Transformer.

    Their blocks are limited by `--minutes`, and not by a measured speed, so that a command has one student.
    """
    if family(context.data.task.spec.name, recipe.export.format) != "onnx" or needs_a_transformer(recipe):
        return context
    minutes = (recipe.budget.minutes or math.inf) * _SPEED_UP[context.device.type]
    return replace(
        context, builder=context.builder.with_hybrids(block_limit(minutes, context.builder.outputs))
    )


def needs_a_transformer(recipe: Recipe) -> bool:
    """Whether the recipe has a setting that means something else, or nothing, for a hybrid."""
    hidden = recipe.losses.get("hidden")
    return bool(
        recipe.general
        or recipe.prunes
        or recipe.student.shape.keys() - SIZE_KEYS
        or recipe.losses.keys() - _LOSSES_FOR_ANY_BLOCKS
        or (isinstance(hidden, HiddenStateSettings) and isinstance(hidden.layers, dict))
    )


def block_limit(minutes: float, outputs: int) -> str:
    """Returns the preset whose blocks learn most in so many minutes of a CPU, where steps are few."""
    if affordable := [name for name, least in _LEAST_MINUTES.items() if least <= minutes]:
        return affordable[-1]
    return "hybrid-mini" if outputs <= _FEW_OUTPUTS else "hybrid-tiny"


def with_default_start(recipe: Recipe, backbone: Backbone, task: Task, rows: int) -> Recipe:
    """Returns the recipe with the backbone as its student's start, where that does better than a preset."""
    inherit, budget = recipe.inherit, recipe.budget
    if recipe.student != StudentSettings() or inherit.vectors or inherit.embeddings == "random":
        return recipe
    if task.spec.generates:
        return _with_generator_start(recipe, backbone, rows)
    is_self_supervised = any(isinstance(each, SelfSupervised.Settings) for each in recipe.losses.values())
    if recipe.prunes or recipe.general or is_self_supervised or not task.needs_pretraining:
        return recipe
    most = _most_parameters(recipe) or backbone.parameters
    is_large_enough = most >= _LEAST_SHARE * backbone.parameters and backbone.parameters >= _LEAST_TEACHER
    if not (is_large_enough and backbone.can_be_a_student):
        return recipe
    note("For this task the student starts as the teacher, and is pruned. To start afresh, give --student.")
    if not (budget.limits_size or budget.max_latency):
        recipe = replace(recipe, prune=replace(recipe.prune, keep=_KEPT_WITHOUT_A_BUDGET))
    return replace(recipe, student=StudentSettings(checkpoint=backbone.name)).with_pruning_stage()


def _with_generator_start(recipe: Recipe, backbone: Backbone, rows: int) -> Recipe:
    budget = recipe.budget
    if budget.max_latency:
        return recipe
    if not budget.limits_size and backbone.task.has_source and rows < FEW_ROWS:
        budget = replace(budget, max_params=backbone.parameters // 2)
    most = _most_parameters(replace(recipe, budget=budget)) or 0
    if most < _LEAST_GENERATOR_SHARE * backbone.parameters or backbone.parameters < _LEAST_TEACHER:
        return recipe
    note("The student starts as the teacher, cut down to the budget. To start afresh, give --student.")
    return replace(recipe, student=StudentSettings(checkpoint=backbone.name), budget=budget)


def _most_parameters(recipe: Recipe) -> float | None:
    """Returns roughly the most parameters that the size budgets allow."""
    params, size = recipe.budget.max_params, recipe.budget.max_size
    return min(filter(None, (params, size and size / _BYTES_A_WEIGHT[recipe.export.weights])), default=None)
