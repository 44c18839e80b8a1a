"""The search space: the recipe keys that a study varies, around the presets of its student's family."""

from dataclasses import replace
from typing import Any

import numpy as np

from compress import cost
from compress.errors import DecoctError
from compress.model.config import StudentConfig
from compress.model.presets import DEFAULT_PRESETS, LADDERS, PRESETS, family
from compress.model.shapes import Shape
from distill.pipeline import defaults
from distill.pipeline.distillation import Distillation
from distill.pipeline.job import Job
from distill.pipeline.route import SIZE_KEYS
from distill.search.axes import Range, Space, read_axis
from distill.search.settings import SearchSettings, Sizes

VOCABULARY, LENGTH, RATE = "student.vocab_size", "student.max_length", "training.learning_rate"
MIXER, PRESET, PRECISION = "student.mixer", "student.preset", "export.precision"
# LSH pays only on thousands of tokens, and no mixer at all is the floor.
_MIXERS = ("attention", "lstm", "gru", "gated-conv", "dilated-conv", "separable-conv")
# A hybrid's first mixer, and that of its later passes. Optuna's choices cannot be lists.
THEN = ", then "
_HYBRID_MIXERS = (
    f"lstm{THEN}conv-attention",
    f"lstm{THEN}attention",
    f"lstm{THEN}gated-conv",
    "conv-attention",
    "lstm",
)
_NEED_ATTENTION = ("prune.", "losses.attention.", "losses.relations.", "export.format")
# The other sections decide what the teacher reads, which all trials share.
_SEARCHABLE = ("student", "inherit", "losses", "training", "stages", "prune", "export")
_NOT_SEARCHABLE = ("training.device", "student.checkpoint")


def build_space(job: Job[Distillation], search: SearchSettings, sizes: Sizes, fixed: set[str]) -> Space:
    """Returns the default axes for the job, without the keys that the user `fixed`, plus `search.space`."""
    space = (_hybrid_axes(job, sizes) if is_hybrid(job) else _shape_axes(job, sizes)) | _training_axes(job)
    # Fewer bits buy nothing where size is counted in parameters.
    is_new_encoder = not (job.recipe.student.checkpoint or job.data.task.spec.generates)
    if sizes.measure == "bytes" and is_new_encoder and job.recipe.export.precision == "auto":
        space[PRECISION] = ("int4", "int8")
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
    if PRESET in search.space:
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
            space[key] = read_axis(job.recipe, key, given)
    if is_hybrid(job) and "student.depth" in space and MIXER not in {*space, *fixed}:
        # The preset's own list suits only its own depth.
        space[MIXER] = _HYBRID_MIXERS[:1]
    if job.recipe.prunes and not job.recipe.prune.keep and "prune.keep" not in space:
        raise DecoctError(
            "A search must know each trial's size. To prune, set prune.keep or search.space.prune.keep."
        )
    if not space:
        raise DecoctError("The recipe fixes every setting, leaving nothing to search. Use decoct distill.")
    return space


def asks_for_transformers(search: SearchSettings) -> bool:
    """Whether the user's axes vary a setting that would make `decoct distill` train a Transformer."""
    keys = [key for key, axis in search.space.items() if axis is not None]
    presets = search.space.get(PRESET)
    if isinstance(presets, list | tuple) and all(name in LADDERS["hybrid"] for name in presets):
        keys.remove(PRESET)
    shape = {key.removeprefix("student.") for key in keys if key.startswith("student.")}
    return bool(shape - SIZE_KEYS) or any(key.startswith(_NEED_ATTENTION) for key in keys)


def is_hybrid(job: Job[Distillation]) -> bool:
    return job.plan.student.preset in LADDERS["hybrid"]


def widest_vocabulary(job: Job[Distillation], space: Space) -> int:
    """Returns the largest vocabulary that any trial may have."""
    axis = space.get(VOCABULARY, ())
    sizes = (axis.high,) if isinstance(axis, Range) else axis
    return int(max([student_config(job).vocab_size, *sizes]))


def student_config(job: Job[Distillation]) -> StudentConfig:
    return job.learner.built.student.config


def _hybrid_axes(job: Job[Distillation], sizes: Sizes) -> Space:
    """Returns axes from the preset below the range of sizes to the one above the job's, the largest."""
    names, builder = LADDERS["hybrid"], job.learner.context.builder
    fitter = builder.fitter(sizes.budget(job.recipe.budget, sizes.least), job.recipe.export, "int4")
    own, largest = names.index(str(job.plan.student.preset)), student_config(job)
    below = min(own, fitter.choose([builder.config(PRESETS[name]) for name in names])) - 1
    low, high = PRESETS[names[max(0, below)]], PRESETS[names[min(own + 1, len(names) - 1)]]
    words = min(builder.vocabulary.largest, max(high.vocab_size, largest.vocab_size))
    fewest = max(builder.vocabulary.smallest, min(low.vocab_size, words) // 2)
    widest = max(high.embedding_size, largest.embedding_size)
    assert isinstance(low.ffn_size, int) and isinstance(high.ffn_size, int)
    # The preset gives a trial the losses and the other settings of its family.
    space: Space = {} if job.recipe.student.preset else {PRESET: (DEFAULT_PRESETS["hybrid"],)}
    return space | {
        VOCABULARY: Range(fewest, words, log=True),
        "student.embedding_size": Range(low.embedding_size, widest, log=True),
        "student.hidden_size": _stepped(low.hidden_size, high.hidden_size, 16),
        "student.depth": Range(2, 4),
        "student.ffn_size": _stepped(low.ffn_size, high.ffn_size, 32),
        "student.sharing": ("none", "all"),
        MIXER: _HYBRID_MIXERS,
    }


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
        rate = default_rate(job)
        space[RATE] = Range(rate / 2, rate * 2.5, log=True)
    if hidden := job.plan.losses.get("hidden"):
        space["losses.hidden.weight"] = Range(hidden.weight / 3, hidden.weight * 2, log=True)
    return space


def default_rate(job: Job[Distillation]) -> float:
    return defaults.learning_rate(student_config(job), job.plan.student.checkpoint, job.plan.inherit.blocks)
