"""Iterative structured pruning: each step scores the student's units, and removes the least useful."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import torch

from compress import cost, inherit
from compress.errors import DecoctError
from compress.model.config import StudentConfig
from compress.model.student import Student
from compress.pruning.importance import measure_units, scores
from compress.pruning.selection import Limit, select
from compress.pruning.units import smallest_config
from compress.size import size_bound, tokenizer_bytes
from compress.task import flat
from distill.config.recipe import Recipe
from distill.data.batches import BatchSampler
from distill.data.tokens import encode
from distill.host.allocation import release_free_memory
from distill.host.formatting import count
from distill.host.progress import note
from distill.losses.objective import Objective
from distill.pipeline.context import Context
from distill.pipeline.latency import MARGIN, Stopwatch
from distill.students.builder import BuiltStudent
from distill.students.pruning import prunable_kinds
from distill.teachers.dataset import DistillationDataset
from distill.training.schedule import Stage
from distill.training.trainer import Trainer

# Shares of a pruning stage: an untrained student first learns, and pruning then spans a part of the rest.
_LEAD, _SPAN = 0.3, 0.5
# Units are scored on the tokens that these FLOPs buy, within limits, and at most a share of training's.
_SCORING_FLOPS, _SCORING_TOKENS, _SCORING_SHARE = 1.2e12, (2_000, 64_000), 0.25
# Scoring keeps several copies of every activation, so its batches are small.
_BATCH_TOKENS, _FITTING_BATCHES = 512, 16
# On one row, the fixed cost of a pass's operators is about that of so many FLOPs.
_FLOPS_A_PASS = 3e6
_LAST_TRIES = 6
# The share of a step's time that no pruning removes; and the time to score a token over that to train on it.
_FIXED_SHARE, _SCORING_COST = 0.2, 1.5


class Pruner:
    """Prunes one student towards its limits, in steps during training. `recipe` is the resolved one."""

    def __init__(self, recipe: Recipe, context: Context, built: BuiltStudent) -> None:
        self._recipe, self._context, self._built = recipe, context, built
        self._settings, self._kinds = recipe.prune, prunable_kinds(recipe.prune, recipe.export.format)
        self.start = built.student.config
        self._floor = smallest_config(self.start, self._kinds)
        self._check_losses()
        if (keep := self._settings.keep) and keep < (least := self._kept(self._floor)):
            raise DecoctError(
                f"--keep {keep:g} is out of reach: pruning {', '.join(self._kinds)} leaves at least "
                f"{math.ceil(least * 1e4) / 1e4:g} of the blocks' weights. Raise it to that."
            )

    def check_latency(self) -> None:
        """Refuses a `--max-latency` that the smallest possible model would miss."""
        if (limit := self._recipe.budget.max_latency) and self._least_ms > MARGIN * limit:
            raise DecoctError(
                f"--max-latency {limit:g}ms is out of reach on {self._watch.where}: pruned to the utmost, "
                f"the model takes {self._least_ms:.3g} ms at p95. "
                f"Raise it to {1.15 * self._least_ms / MARGIN:.2g}ms or more."
            )

    def is_within_limits(self) -> bool:
        """Whether the student meets every limit as it stands."""
        return not any(limit.excess(self.start) > 0 for limit in self._limits(self._built.student))

    def step_cost(self) -> float:
        """Estimates the stage's time, with the scoring of units, over what it would take with no pruning."""
        ending = min((limit.most / limit.measure(self.start) for limit in self._size_limits()), default=1.0)
        # Norms and overhead, which pruning leaves, are a part of each step, and most of a narrow model's.
        ending = min(0.99, max(_FIXED_SHARE + (1 - _FIXED_SHARE) * ending, 5e6 / cost.flops(self.start, 1)))
        while_pruning = (ending - 1) / math.log(ending)
        return (_SPAN + _SCORING_SHARE * _SCORING_COST) * while_pruning + (1 - _SPAN) * ending

    def add_pruning_steps(self, stages: Sequence[Stage], trainer: Trainer) -> list[Stage]:
        """Returns the stages, with the pruning steps scheduled in the one that prunes."""
        objective, dataset = trainer.objective, trainer.source
        assert isinstance(dataset, DistillationDataset)
        batch_tokens = dataset.ids.tokens // len(trainer.batches)
        place = [stage.prune for stage in self._recipe.stages.values()].index(True)
        stage, pruning_steps = stages[place], self._settings.steps
        # The pacer resizes a stage only after its last pruning step. Anything else is an edited recipe.
        planned = stage.first_steps
        if stage.resizes and stage.resizes[0][0] <= self._steps(place, planned)[-1]:
            stage, planned = replace(stage, resizes=()), stage.steps
        steps = self._steps(place, planned)
        allowed = _SCORING_SHARE * planned * batch_tokens / pruning_steps
        cut = partial(self._prune, objective, dataset, allowed)
        return [
            *stages[:place],
            replace(stage, pruning_steps=tuple(dict.fromkeys(steps)), cut=cut),
            *stages[place + 1 :],
        ]

    def _steps(self, place: int, planned: int) -> list[int]:
        """Returns the training steps before which to prune, in a stage of that length and place."""
        first = 0 if place or self._built.trained else _LEAD * planned
        last = first + _SPAN * (planned - first)
        return np.linspace(first, last, self._settings.steps).astype(int).tolist()

    def _prune(
        self, objective: Objective, dataset: DistillationDataset, allowed: float, steps_left: int
    ) -> dict[str, float]:
        """Takes one pruning step, scoring on at most `allowed` tokens. Returns the metrics to log."""
        from compress.pruning.surgery import remove

        student = copy.deepcopy(objective.student)
        inherit.fold_embeddings(student)
        tokens = np.clip(min(_SCORING_FLOPS / cost.flops(student.config, 1), allowed), *_SCORING_TOKENS)
        rows = _sample(dataset, int(tokens), self._recipe.training.seed + steps_left)
        temperature = getattr(objective.settings.get("soft"), "temperature", 1.0)
        importance, even = self._settings.importance, self._recipe.export.format == "transformers"
        # A latency is only estimated, so the last step is repeated until a measurement agrees.
        for _ in range(_LAST_TRIES if steps_left == 1 else 1):
            limits = self._limits(student)
            if not any(limit.excess(student.config) > 0 for limit in limits):
                break
            release_free_memory()
            found = measure_units(student, map(dataset.inputs, rows), temperature)
            release_free_memory()
            worth = {
                site: s for site, s in scores(student, importance, found).items() if site.kind in self._kinds
            }
            cut = select(
                student.config, worth, limits, steps_left=steps_left, losses=importance == "taylor", even=even
            )
            student = remove(student, cut, found)
        objective.replace(student)
        signals = objective.teacher_signals()
        objective.fit_projections([dataset.batch(each, signals) for each in rows[:_FITTING_BATCHES]])
        release_free_memory()
        note(f"Pruned to {describe_shape(student.config)}.")
        return {"prune/params": cost.parameters(student.config), "prune/kept": self._kept(student.config)}

    def _kept(self, config: StudentConfig) -> float:
        """Returns the share of the first student's block weights that `config` has."""
        return cost.block_parameters(config) / cost.block_parameters(self.start)

    def _size_limits(self) -> list[Limit]:
        budget, labels = self._recipe.budget, self._context.backbone.labels
        export = self._recipe.export
        tokenizer = tokenizer_bytes(self._built.tokenizer, self.start, export.format)

        def file_bytes(config: StudentConfig) -> int:
            return size_bound(config, labels, tokenizer, export.weights, export.format)

        pairs = (
            (self._kept, self._settings.keep),
            (cost.parameters, budget.max_params),
            (file_bytes, budget.max_size),
        )
        return [Limit(measure, most) for measure, most in pairs if most]

    def _limits(self, student: Student) -> list[Limit]:
        """Returns every limit. Latency is interpolated between the smallest model's and this one's."""
        if not (limit := self._recipe.budget.max_latency):
            return self._size_limits()
        length = int(
            np.percentile(encode(self._built.tokenizer, list(map(flat, self._watch.texts))).lengths, 95)
        )

        def work(config: StudentConfig) -> float:
            passes = len(config.encoder.passes) - len(self._floor.encoder.passes)
            return cost.flops(config, length) - cost.flops(self._floor, length) + _FLOPS_A_PASS * passes

        least = min(self._least_ms, 0.95 * MARGIN * limit)
        slope = (self._p95(student) - least) / max(1.0, work(student.config))
        return [*self._size_limits(), Limit(lambda config: least + slope * work(config), MARGIN * limit)]

    def _p95(self, student: Student) -> float:
        with self._watch.exported(replace(self._built, student=student), self._recipe.export) as folder:
            return self._watch.time_against(folder, MARGIN * (self._recipe.budget.max_latency or 0)).p95_ms

    @cached_property
    def _least_ms(self) -> float:
        with torch.random.fork_rng([]):
            return self._p95(Student(self._floor))

    @cached_property
    def _watch(self) -> Stopwatch:
        return Stopwatch(self._context, self._recipe.budget)

    def _check_losses(self) -> None:
        for name, settings in self._recipe.losses.items():
            if name == "attention" and "heads" in self._kinds:
                reason = "compares head with head", "heads"
            elif isinstance(getattr(settings, "layers", None), dict) and "layers" in self._kinds:
                reason = "names the student's layers", "layers"
            elif name == "relations" and getattr(settings, "heads", None) and "heads" in self._kinds:
                reason = "has a fixed number of relation heads", "heads"
            else:
                continue
            rest = ", ".join(kind for kind in self._kinds if kind != reason[1])
            raise DecoctError(
                f"The loss {name!r} {reason[0]}, so {reason[1]} cannot be pruned. "
                f"Add --set 'prune.units=[{rest}]'."
            )


def describe_shape(config: StudentConfig) -> str:
    stack = config.encoder
    heads = ", ".join(str(mixer.heads) for mixer in stack.mixers if mixer.has_scores) or "none"
    widths = ", ".join(str(ffn.width) for ffn in stack.ffns)
    return (
        f"{count(cost.parameters(config))} parameters: embedding {config.embedding_size}, hidden "
        f"{config.hidden_size}, {len(stack.passes)} passes; heads {heads}; FFN {widths}"
    )


def _sample(dataset: DistillationDataset, tokens: int, seed: int) -> list[np.ndarray]:
    """Returns batches of the user's own rows, and of augmented ones if those are too few."""
    random, probes = np.random.default_rng(seed), dataset.transfer.probes
    rows = np.concatenate([random.permutation(probes.start), np.arange(probes.stop, len(dataset.ids))])
    rows = rows[: 1 + np.searchsorted(dataset.ids.lengths[rows].cumsum(), tokens)]
    batches = BatchSampler(dataset.ids.lengths[rows], _BATCH_TOKENS, seed)
    return [rows[batches.rows(step)] for step in range(len(batches))]
