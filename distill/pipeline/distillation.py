"""The learner that is a student: it is built to a budget, learns from a teacher, and is exported to ONNX."""

import copy
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from compress import inherit
from compress.errors import DecoctError
from compress.export.tuning import QuantisationReport
from compress.model.outputs import Signals
from compress.runtime.folder import CARD, CONFIG
from compress.runtime.predictor import Predictor
from distill.config.recipe import Recipe
from distill.config.sections import FinetuneSettings, TransferSettings
from distill.data.batches import BatchSampler
from distill.data.fixed_shapes import FixedShapeSampler
from distill.data.tokens import align, encode
from distill.host.devices import has_bf16
from distill.host.processes import SINGLE_PROCESS, ProcessGroup, process_group
from distill.host.progress import note, silence
from distill.losses.labels import SoftLabels, auto_temperature
from distill.losses.objective import Objective
from distill.pipeline import defaults
from distill.pipeline.calibration import calibrate, is_calibrated_to_gold
from distill.pipeline.context import Context
from distill.pipeline.export import check_exportable, export_student
from distill.pipeline.job import Learner
from distill.pipeline.latency import check_latency, log_gpu_latency
from distill.pipeline.plan import Plan
from distill.pipeline.pruning import Pruner
from distill.pipeline.selection import (
    describe,
    label_within_budget,
    oversamples,
    select_transfer_set,
    without_spare_rows,
)
from distill.pipeline.speed import export_seconds, training_speed
from distill.pipeline.time_budget import Costs, TimeBudget, check_scoring_fits
from distill.report.artifacts import log_evaluation
from distill.report.card import model_card
from distill.report.evaluation import Evaluation
from distill.report.origin import public_name
from distill.report.result import Result
from distill.report.shortfalls import time_shortfalls
from distill.students.builder import BuiltStudent, StudentBuilder
from distill.students.initialisation import inherit_weights, initialise_head, reduce_dimensions
from distill.teachers.backbone import torch_predictor, weights_digest
from distill.teachers.base import Teacher
from distill.teachers.dataset import DistillationDataset, uncached
from distill.teachers.device_dataset import DeviceDataset
from distill.teachers.labelling import CachedOutputs
from distill.tracking import Run
from distill.training.schedule import Stage
from distill.training.trainer import Trainer
from distill.transfer.balance import oversampling_counts
from distill.transfer.building import TransferSet, own_rows

# The tokens of the rows on which whole steps are timed while the teacher labels.
_TIMED_TOKENS = 12_000


class Distillation(Learner):
    """Trains a student. Building one makes every check and writes nothing; `first_plan` is what it resolved.

    `built` holds the student and its tokenizer. `is_timed` says that `--minutes` limits it, or its study.
    A trial's recipe names only the rows that its study had time for, so `study_rows` has those asked for.
    """

    role = "student"

    def __init__(self, recipe: Recipe, context: Context, plan: Plan) -> None:
        built = _build_student(recipe, context, plan)
        plan = defaults.resolve_for_device(defaults.resolve_for_student(plan, built), context.device)
        check_exportable(built.student.config, plan.export, recipe.budget, built.prune)
        inherited = inherit_weights(built, context.backbone, recipe.inherit)
        dimensions = context.backbone.dimensions
        components = min(plan.teacher.components or 0, dimensions.width)
        cached_dimensions = replace(dimensions, width=components or dimensions.width)
        self.objective = Objective(built.student, plan.losses, cached_dimensions)
        self.objective.attach(built.tokenizer)

        if not self.teacher_signals():
            if not (recipe.general or context.data.corpus.train.labelled.any()):
                raise DecoctError("These losses learn the task only from gold labels, and --data has none.")
            if not self.objective.self_supervised:
                context = replace(context, data=context.data.only_labelled())
            plan = replace(plan, transfer=replace(plan.transfer, probes=0, augmented=0))
        context.teacher.check_signals(self.teacher_signals())
        if plan.transfer.balance and not context.data.task.spec.has_classes:
            raise DecoctError(
                f"transfer.balance is for classes, and the teacher is {context.data.task.model}."
            )

        self.recipe, self.context, self.built, self.evaluator = recipe, context, built, context.evaluator
        self.first_plan = replace(
            plan,
            task=context.data.task.spec.name,
            data=context.data.settings,
            teacher=replace(plan.teacher, components=components),
            student=built.settings,
            inherit=inherited,
            prune=built.prune or plan.prune,
        )
        self.pruner = Pruner(self.stored_recipe(self.first_plan), context, built) if recipe.prunes else None
        self._first_shape = built.student.config
        self.is_timed = bool(recipe.budget.minutes)
        self.study_rows: int | None = None
        self._step_cost = self.pruner.step_cost() if self.pruner else 1.0
        self._skips_training = False
        self._calibration: dict[str, Any] = {}
        self._evaluation: Evaluation | None = None
        self._quantisation: QuantisationReport | None = None

    def skip_training(self, plan: Plan) -> Plan:
        """Has the student exported as it is. Returns the plan with as little labelling as can be."""
        self._skips_training = True
        return replace(plan, transfer=replace(plan.transfer, rows=1, probes=0, augmented=0), minutes=None)

    def deciding_settings(self, recipe: Recipe) -> Recipe:
        # A teacher that was made on the way is known by its weights, like any other.
        return replace(recipe, task=self.first_plan.task, finetune=FinetuneSettings())

    def content_digests(self) -> dict[str, Any]:
        student, digests = self.built.student, dict[str, Any]()
        if self.built.settings.checkpoint:
            digests["checkpoint"] = weights_digest(student, self.built.tokenizer.to_str())
        if self.recipe.inherit.vectors:
            digests["vectors"] = weights_digest(student.embeddings.tokens, "")
        return digests

    def stored_recipe(self, plan: Plan) -> Recipe:
        return plan.as_recipe(self.recipe)

    def stored_plan(self, recipe: Recipe) -> Plan:
        return Plan.of(recipe)

    def teacher_signals(self) -> Signals:
        return self.objective.teacher_signals()

    def measure_costs(self, plan: Plan, teacher: Teacher | None) -> Costs:
        student_speed, teacher_speed = self._student_speed(), self.context.teacher.scoring_speed()
        student_seconds = self._scored_tokens() / student_speed

        data = self.context.data
        calibrates_to_teacher = data.task.calibrates and not is_calibrated_to_gold(data.corpus.val)

        def scoring() -> float:
            return self.evaluator.unscored_tokens(calibrates_to_teacher) / teacher_speed + student_seconds

        check_scoring_fits(plan.minutes, scoring(), len(data.corpus.scored))
        exporting = export_seconds(self.built.student.config, teacher_speed)
        training = self._step_speed(student_speed)
        labelling = teacher.labelling_speed() if teacher else np.inf
        epochs = defaults.epochs_to_allow_for(plan, self.built.student.config, training / labelling)
        return Costs(training, lambda: exporting + scoring(), labelling, epochs, self._step_cost)

    def select_rows(self, plan: Plan, budget: TimeBudget) -> tuple[TransferSet, TimeBudget]:
        data, group = self.context.data, process_group()
        if not group.rank:
            self.evaluator.check_teacher(taught=bool(self.teacher_signals()))
        plans_again = bool(budget.minutes and budget.teacher and group.size == 1)
        most = select_transfer_set(plan.transfer, self.context, self.built.words, budget, spare=plans_again)
        planned = without_spare_rows(most, budget) if plans_again else most
        note(f"Transfer set: {describe(planned, data)}.")
        budget.announce(planned.encoded, self.resolve_training(plan, planned, budget).epochs)
        if not plans_again:
            return planned, budget
        # The random state is kept, so that a repeat with no time limit has the same.
        with torch.random.fork_rng([self.context.device] if self.context.device.type == "cuda" else []):
            step_speed = self._step_timer(plan, planned, budget)
            rows, budget = label_within_budget(most, data, plan.transfer.rows, budget, step_speed)
        if rows.settings != planned.settings:
            note(f"At the machine's real speed, the transfer set is {describe(rows, data)}.")
        return rows, budget

    def resolve_training(self, plan: Plan, rows: TransferSet, budget: TimeBudget) -> Plan:
        plan = replace(plan, transfer=rows.settings)
        return defaults.resolve_training(plan, self._first_shape, rows.ids.tokens, budget.most_epochs())

    def is_distributed(self, plan: Plan) -> bool:
        return not self._skips_training

    def build_trainer(
        self, plan: Plan, rows: TransferSet, teacher: Teacher | None, outputs: Any, group: ProcessGroup
    ) -> tuple[Plan, Trainer]:
        context, spec = self.context, self.built.student.config.task
        dataset, repeats = self._dataset(plan, rows, outputs, group), None
        self._initialise_embeddings(plan, dataset)
        if dataset.cached is not None:
            logits = dataset.cached.logits
            own = rows.ids.bounds[rows.original_rows] if spec.per_token else rows.original_rows
            plan = self._resolve_temperature(plan, logits[:own])
            if spec.continuous and not (self._skips_training or context.builder.headless):
                initialise_head(self.built, dataset)
            if oversamples(context.data.task, plan.transfer):
                repeats = oversampling_counts(logits, spec)
        context.backbone.network.to(context.device)
        self.objective.to(context.device)
        sampler: type[BatchSampler] = BatchSampler
        teacher_runs = uncached(self.teacher_signals(), plan.teacher.components)
        if plan.training.fixed_shapes and not (plan.prunes or teacher_runs):
            sampler, dataset = FixedShapeSampler, DeviceDataset.where_it_fits(dataset)
        batches = sampler(dataset.ids.lengths, plan.training.batch_tokens or 0, plan.training.seed, repeats)
        return plan, Trainer(self.objective, dataset, batches, plan.training, group)

    def stages(self, plan: Plan, trainer: Trainer) -> list[Stage]:
        if self._skips_training:
            return []
        stages = super().stages(plan, trainer)
        return self.pruner.add_pruning_steps(stages, trainer) if self.pruner else stages

    def validate(self) -> dict[str, float]:
        return self.evaluator.validate(self.predictor)

    def predictor(self) -> Predictor:
        """Runs the student as it is now, in torch."""
        return torch_predictor(self.objective.student, self.built.tokenizer, self.context.data.task.labels)

    def finish_training(self, run: Run) -> None:
        # Each pruning step has put a new student in the objective.
        self.built = replace(self.built, student=self.objective.student)
        inherit.fold_embeddings(self.built.student)

    def calibrate(self) -> None:
        self._calibration = calibrate(
            self.built.student, self.built.tokenizer, self.evaluator, not self._skips_training
        )

    def export(self, plan: Plan, folder: Path) -> Plan:
        data = self.context.data
        self._quantisation = export_student(
            folder,
            self.built.student,
            self.built.tokenizer,
            data.task.labels,
            settings=plan.export,
            budget=self.recipe.budget,
            texts=data.tuning_texts(),
        )
        if not (self._quantisation and plan.export.weights.startswith("int")):
            return plan
        return replace(plan, export=replace(plan.export, arithmetic=self._quantisation.arithmetic))

    def evaluate(
        self, plan: Plan, rows: TransferSet, folder: Path, run: Run, facts: dict[str, Any]
    ) -> Result:
        assert self._quantisation is not None
        checkpoint = plan.student.checkpoint
        metrics, self._evaluation = self.evaluator.evaluate(folder, self.built.student, self.built.tokenizer)
        return Result(
            **facts,
            **metrics,
            precision=plan.export.weights,
            quantisation=asdict(self._quantisation),
            calibration=self._calibration,
            transfer_rows=len(rows.rows),
            transfer_tokens=rows.ids.tokens,
            original_rows=rows.original_rows,
            augmented_rows=rows.augmented_rows,
            started_from=checkpoint and public_name(checkpoint),
            epochs=0.0 if self._skips_training else round(plan.epochs, 3),
            cut_by_minutes=self._cut_by_minutes(plan, rows),
            budget_p95_ms=check_latency(self.context, self.recipe.budget, folder),
            gpu=log_gpu_latency(self.context, self.built, run),
            tfidf_score=self.context.tfidf_score,
        )

    def card(self, result: Result) -> str:
        data, config, start = self.context.data, self.built.student.config, self.built.settings.checkpoint
        taught = bool(self.teacher_signals()) or not self.recipe.general
        teacher = self.context.teacher.name
        return model_card(result, config, data.task.labels, teacher, start, data.inputs.by_role(), taught)

    def log(self, result: Result, run: Run) -> None:
        # The card, without its front matter.
        run.describe((result.folder / CARD).read_text(encoding="utf-8").split("---\n\n", 1)[1])
        run.files([result.folder / CONFIG])
        run.model(result.folder)
        if self._evaluation:
            inputs, teacher = self.context.data.inputs, public_name(self.context.teacher.name)
            files = [table.name for table in inputs.test or inputs.val or inputs.train]
            log_evaluation(run, self._evaluation, result.folder.name, teacher, files)

    def rows_without_time_limit(self, transfer: TransferSettings) -> int:
        """Returns how many of the user's rows the student would learn from, were there no `--minutes`."""
        data = self.context.data
        given = len(data.inputs.examples("train") if data.is_sampled else data.corpus.transfer_rows(transfer))
        return min(given, self.recipe.transfer.rows or given)

    def _student_speed(self) -> float:
        return training_speed(self.objective, self.context.data.sample, self.context.device)

    def _step_speed(self, student_speed: float) -> float:
        """The transfer set's tokens a second, with all that a step does beside training the student."""
        if uncached(self.teacher_signals(), self.first_plan.teacher.components):
            student_speed = 1 / (1 / student_speed + 1 / self.context.teacher.scoring_speed())
        return student_speed / self._step_cost

    def _step_timer(self, plan: Plan, planned: TransferSet, budget: TimeBudget) -> Callable[[int], float]:
        """Returns a function that measures `_step_speed` again, once so many of the first rows are labelled.

        Half of a small new student's step can go on its losses, its embedding network and the optimiser, so
        whole steps are timed, on a copy and the first rows. A checkpoint is too large to keep a copy of.
        """
        if self.built.settings.checkpoint:
            return lambda _: self._step_speed(self._student_speed())

        most = min(planned.original_rows, max(1, planned.ids.prefix_within(_TIMED_TOKENS)))

        @lru_cache(1)
        def trainer(count: int) -> Trainer:
            assert budget.teacher is not None
            data, trial = self.context.data, copy.copy(self)
            trial.objective = copy.deepcopy(self.objective)
            trial.built = replace(self.built, student=trial.objective.student)
            rows = own_rows(data.corpus, data.tokenizer, replace(planned.settings, rows=count))
            with silence():
                outputs = budget.teacher.label(rows.encoded)
            resolved = self.resolve_training(plan, planned, budget)
            return trial.build_trainer(resolved, rows, budget.teacher, outputs, SINGLE_PROCESS)[1]

        return lambda labelled: trainer(min(labelled, most)).measure_speed() / self._step_cost

    def _scored_tokens(self) -> int:
        """How many tokens the student reads after training."""
        return self.evaluator.scored_ids.tokens

    def _dataset(
        self, plan: Plan, rows: TransferSet, outputs: CachedOutputs | None, group: ProcessGroup
    ) -> DistillationDataset:
        """Puts the rows in the student's tokens, beside the teacher's outputs for them."""
        context, tokenizer, config = self.context, self.built.tokenizer, self.built.student.config
        ids = encode(tokenizer, rows.rows.texts)
        alignment = align(tokenizer, context.data.tokenizer, rows.rows.texts)
        group.check_same(ids.digest() + rows.ids.digest())
        if outputs and plan.teacher.dimensions and config.outputs < outputs.logits.shape[1]:
            outputs = replace(outputs, logits=reduce_dimensions(outputs.logits, rows.original_rows, config))
        bf16 = has_bf16(context.device) and plan.teacher.runtime != "torch"
        targets = context.data.task.targets(rows.rows, tokenizer)
        return DistillationDataset(
            rows, ids, alignment, context.backbone, outputs, context.device, bf16, targets
        )

    def _initialise_embeddings(self, plan: Plan, dataset: DistillationDataset | None) -> None:
        """Generates a new student's table from the backbone's, and from the probes' hidden states."""
        built = self.built
        if plan.inherit.embeddings == "generated" and not built.settings.checkpoint:
            tokens = states = torch.empty(0)
            if dataset:
                tokens, states = dataset.probe_states(built.tokenizer.encode("").ids)
            table = self.context.backbone.table[built.kept]
            inherit.generate_embeddings(built.student, table, states, tokens, plan.inherit)
        self.objective.attach(built.tokenizer)

    def _resolve_temperature(self, plan: Plan, logits: np.ndarray) -> Plan:
        """Fits an `auto` temperature to the teacher's `logits` on the user's own rows."""
        soft = plan.losses.get("soft")
        if isinstance(soft, SoftLabels.Settings) and soft.temperature == "auto":
            temperature = auto_temperature(torch.from_numpy(logits), self.built.student.config.task)
            plan = replace(plan, losses=plan.losses | {"soft": replace(soft, temperature=temperature)})
        self.objective.update_settings(plan.losses)
        return plan

    def _cut_by_minutes(self, plan: Plan, rows: TransferSet) -> dict[str, list[float]]:
        """The rows and epochs that the run had, each beside those that it would have had with no limit."""
        if self._skips_training or not self.is_timed:
            return {}
        asked = self.study_rows or self.rows_without_time_limit(plan.transfer)
        unlimited = defaults.resolve_training(self.first_plan, self._first_shape, rows.ids.tokens)
        return time_shortfalls(
            {
                "rows": (rows.original_rows, asked),
                "epochs": (round(plan.epochs, 3), unlimited.epochs),
            }
        )


def _build_student(recipe: Recipe, context: Context, plan: Plan) -> BuiltStudent:
    """Builds the plan's student. It has no familiarity output if the budget has no room for that."""

    def build(builder: StudentBuilder) -> BuiltStudent:
        torch.manual_seed(recipe.training.seed)
        prune = recipe.prune if recipe.prunes else None
        return builder.build(plan.student, recipe.budget, recipe.export, prune)

    if not context.builder.has_familiarity:
        return build(context.builder)
    # A stored student keeps all of its vocabulary.
    is_stored = plan.student is not recipe.student or "student.vocab_size" in recipe.settled
    least_vocabulary = plan.student.shape.get("vocab_size", 0) if is_stored else 0
    # Any other mistake is raised again below.
    with suppress(DecoctError):
        built = build(context.builder)
        if built.student.config.vocab_size >= least_vocabulary:
            return built
    plain = copy.copy(context.builder)
    plain.has_familiarity = False
    built = build(plain)
    note("The student fills its budget, so it has no room to say when to trust it.")
    return built
