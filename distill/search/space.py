"""The search space: the recipe keys that a study varies, its first points, and the student at each point."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from compress import cost
from compress.budget import Budget
from compress.errors import DecoctError
from compress.model.config import StudentConfig
from compress.model.presets import DEFAULT_PRESETS, LADDERS, PRESETS, family
from compress.model.shapes import Shape
from compress.pruning.units import estimate_pruned
from compress.settings import Positive, parse
from compress.size import size_bound, tokenizer_bytes
from distill.config.recipe import Recipe, StudentSettings
from distill.config.sources import compose
from distill.pipeline import defaults
from distill.pipeline.context import Context
from distill.pipeline.distillation import Distillation
from distill.pipeline.job import Job
from distill.pipeline.latency import fit_latency
from distill.pipeline.students import student_job
from distill.search.settings import SearchSettings, Sizes

VOCABULARY, LENGTH, RATE = "student.vocab_size", "student.max_length", "training.learning_rate"
MIXER = "student.mixer"
# LSH pays only on thousands of tokens, and no mixer at all is the floor.
_MIXERS = ("attention", "lstm", "gru", "gated-conv", "dilated-conv", "separable-conv")
_NEED_ATTENTION = ("prune.", "losses.attention.", "losses.relations.", "export.format")
# The other sections decide what the teacher reads, which all trials share.
_SEARCHABLE = ("student", "inherit", "losses", "training", "stages", "prune", "export")
_NOT_SEARCHABLE = ("training.device", "student.checkpoint")


@dataclass(frozen=True)
class Range:
    """An axis of numbers, with both ends included. They are whole numbers if `low` is one."""

    low: int | float
    high: int | float
    step: Positive | None = None
    log: bool = False

    @property
    def whole(self) -> bool:
        return isinstance(self.low, int)


# The values of one recipe key: a range, or a tuple of choices.
Axis = Range | tuple[Any, ...]
Space = dict[str, Axis]


def _read_axis(recipe: Recipe, key: str, given: object) -> Axis:
    """Parses the user's `search.space.<key>`, checking each value as that key of `recipe`."""
    where = f"search.space.{key}"

    def checked(value: object) -> Any:
        found = _value_at(compose(recipe.to_data(), None, {}, {key: value}).to_data(), key)
        # A loss of weight 0 is not in a recipe at all.
        return 0.0 if found is None and key.endswith(".weight") else found

    if not isinstance(given, Mapping):
        choices = [checked(value) for value in (given if isinstance(given, list | tuple) else [given])]
        if not choices or any(isinstance(choice, list | dict) for choice in choices):
            raise DecoctError(f"{where} must list single values, as in [2, 4], or be {{low: 2, high: 8}}.")
        return tuple(dict.fromkeys(choices))
    span = parse(Range, given, where)
    low, high = checked(given["low"]), checked(given["high"])
    problems = {
        "is not a number, so list its choices": {type(low), type(high)} not in ({int}, {float}),
        "needs a low that is at most its high": span.low > span.high,
        "takes step or log, not both": span.log and span.step,
        "needs a low above 0 on a log scale": span.log and span.low <= 0,
        "needs a whole step": isinstance(low, int) and span.step and span.step % 1,
    }
    for problem, applies in problems.items():
        if applies:
            raise DecoctError(f"{where} {problem}.")
    if span.step:
        high = type(low)(low + span.step * math.floor((high - low) / span.step + 1e-9))
    return Range(low, high, span.step, span.log)


def _nearest(axis: Axis, value: Any) -> Any:
    """Returns the value on the axis that is closest to `value`."""
    number = isinstance(value, int | float)
    if not isinstance(axis, Range):
        numbers = [choice for choice in axis if number and isinstance(choice, int | float)]
        return value if value in axis else min(numbers, key=lambda n: abs(n - value), default=axis[0])
    inside = min(max(value if number else axis.high, axis.low), axis.high)
    if axis.step:
        inside = axis.low + axis.step * round((inside - axis.low) / axis.step)
    return round(inside) if axis.whole else float(inside)


def space_to_data(space: Space) -> dict[str, Any]:
    return {key: vars(axis) if isinstance(axis, Range) else list(axis) for key, axis in space.items()}


def space_from_data(data: Mapping[str, Any]) -> Space:
    return {key: Range(**axis) if isinstance(axis, dict) else tuple(axis) for key, axis in data.items()}


def build_space(job: Job[Distillation], search: SearchSettings, sizes: Sizes, fixed: set[str]) -> Space:
    """Returns the default axes for the job, without the keys that the user `fixed`, plus `search.space`."""
    space = _shape_axes(job, sizes) | _training_axes(job)
    # Only an embedder truncates its rows. The others read all of a row, in however many windows.
    if job.data.task.spec.output == "vector" and (job.recipe.budget.max_latency or search.objective):
        longest = student_config(job).max_length
        lower_quartile = int(np.percentile(job.data.sample.lengths, 25))
        space[LENGTH] = Range(min(max(8, lower_quartile), longest), longest, log=True)
    if "attention" in job.plan.losses:
        # That loss needs the teacher's number of heads.
        space.pop("student.heads", None)
    if not _takes_any_mixer(job, search):
        space.pop(MIXER, None)
    if "student.preset" in search.space:
        space = {key: axis for key, axis in space.items() if key == LENGTH or not key.startswith("student.")}
    space = {key: axis for key, axis in space.items() if key not in fixed}
    for key, given in search.space.items():
        if key.split(".")[0] not in _SEARCHABLE or key in _NOT_SEARCHABLE or "." not in key:
            raise DecoctError(
                f"search.space cannot vary {key}. It takes dotted keys of {', '.join(_SEARCHABLE)}, since "
                "all trials share one teacher cache. To compare other settings, use decoct sweep."
            )
        space.pop(key, None)
        if given is not None:
            space[key] = _read_axis(job.recipe, key, given)
    if job.recipe.prunes and not job.recipe.prune.keep and "prune.keep" not in space:
        raise DecoctError(
            "A search must know each trial's size. To prune, set prune.keep or search.space.prune.keep."
        )
    if not space:
        raise DecoctError("The recipe fixes every setting, leaving nothing to search. Use decoct distill.")
    return space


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
            known = {
                "prune.keep": recipe.prune.keep or 1.0,
                "student.decoder_depth": len(student_config(preset).decoder.passes),
                RATE: _default_rate(preset),
            }
            values = preset.learner.stored_recipe(preset.plan).to_data()
            point = {
                key: _nearest(axis, known.get(key, _value_at(values, key))) for key, axis in space.items()
            }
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
    settings = {key: float(f"{v:.3g}") if isinstance(v, float) else v for key, v in point.items()}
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
        size = size_bound(config, context.backbone.labels, tokenizer, export.weights, export.format)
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


def widest_vocabulary(job: Job[Distillation], space: Space) -> int:
    """Returns the largest vocabulary that any trial may have."""
    axis = space.get(VOCABULARY, ())
    sizes = (axis.high,) if isinstance(axis, Range) else axis
    return int(max([student_config(job).vocab_size, *sizes]))


def student_config(job: Job[Distillation]) -> StudentConfig:
    return job.learner.built.student.config


def _shape_axes(job: Job[Distillation], sizes: Sizes) -> Space:
    vocabulary = job.learner.context.builder.vocabulary
    if job.recipe.student.checkpoint:
        most = student_config(job).vocab_size
        return {VOCABULARY: Range(max(most // 8, min(most, vocabulary.smallest)), most, log=True)}
    low, high = _extreme_shapes(job, sizes)
    for_transformers = job.recipe.export.format == "transformers"
    words = min(vocabulary.largest, high.vocab_size * 3 // 2)
    fewest = max(vocabulary.smallest, min(low.vocab_size, words) // 2)
    assert isinstance(low.ffn_size, int) and isinstance(high.ffn_size, int)
    space: Space = {
        VOCABULARY: Range(fewest, words, log=True),
        "student.embedding_size": Range(low.embedding_size, high.embedding_size, log=True),
        "student.hidden_size": _stepped(low.hidden_size, high.hidden_size, 16),
        "student.depth": Range(1, max(4, high.depth)),
        "student.heads": tuple(sorted({2, 4, 8, high.heads})),
        "student.ffn_size": _stepped(low.ffn_size, high.ffn_size, 32),
        "student.sharing": ("all", "none") if for_transformers else ("all", "attention", "ffn", "none"),
        "student.groups": Range(1, 2),
        MIXER: _MIXERS,
    }
    if job.data.task.spec.has_source:
        space["student.decoder_depth"] = Range(1, 2)
    return space


def _takes_any_mixer(job: Job[Distillation], search: SearchSettings) -> bool:
    if job.recipe.prunes or job.recipe.export.format == "transformers":
        return False
    if any(key.startswith(_NEED_ATTENTION) for key, axis in search.space.items() if axis is not None):
        return False
    return not any(loss.student_signals.attention for loss in job.learner.objective.terms.values())


def _extreme_shapes(job: Job[Distillation], sizes: Sizes) -> tuple[Shape, Shape]:
    """Returns the ends of the shape axes: half the preset below the range of sizes, and the one above it."""
    names = LADDERS[family(job.recipe.task, job.recipe.export.format)]
    builder = job.learner.context.builder
    fitter = builder.fitter(job.recipe.budget, job.recipe.export)

    def size(shape: Shape) -> int:
        config = builder.config(replace(shape, vocab_size=min(shape.vocab_size, fitter.vocabulary.largest)))
        return cost.parameters(config) if sizes.measure == "params" else fitter.size_bound(config)

    ladder = [(size(PRESETS[name]), PRESETS[name]) for name in names]
    high = next((shape for amount, shape in ladder if amount >= sizes.most), ladder[-1][1])
    if (named := job.recipe.student.preset) and named not in names:
        high = PRESETS[named]
    below = [shape for amount, shape in ladder if amount <= sizes.least]
    ends: dict[str, Any] = {}
    for key in ("vocab_size", "embedding_size", "hidden_size", "ffn_size"):
        least = getattr(PRESETS[names[0]], key)
        ends[key] = max(least, getattr(below[-1], key) // 2) if below else least // 2
    return Shape(**ends), high


def _stepped(low: int, high: int, step: int) -> Range:
    """Returns a range whose steps count down from `high`, so that the preset's own value is on it."""
    return Range(high - (high - low) // step * step, high, step)


def _training_axes(job: Job[Distillation]) -> Space:
    space: Space = {}
    if job.plan.stages_need("learning_rate"):
        rate = _default_rate(job)
        space[RATE] = Range(rate / 2, rate * 2.5, log=True)
    if hidden := job.plan.losses.get("hidden"):
        space["losses.hidden.weight"] = Range(hidden.weight / 3, hidden.weight * 2, log=True)
    return space


def _default_rate(job: Job[Distillation]) -> float:
    return defaults.learning_rate(student_config(job), job.plan.student.checkpoint, job.plan.inherit.blocks)


def _value_at(values: Any, key: str) -> Any:
    for name in key.split(".", 2):
        values = values.get(name) if isinstance(values, dict) else None
    return values
