"""The learner that is a pretrained base: it is fine-tuned on gold labels, and saved for transformers."""

from abc import abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from compress.errors import DecoctError
from compress.pretrained import hub
from compress.settings import changed_data
from compress.task import TaskSpec
from compress.vocabulary.tokens import plain
from distill.config.recipe import Recipe
from distill.config.sections import DataSettings, StageSettings, TransferSettings
from distill.host.devices import choose_device
from distill.host.formatting import duration
from distill.host.progress import note
from distill.losses.base import Loss
from distill.pipeline.data import PreparedData, limit_rows
from distill.pipeline.finetuning.labels import infer_labels
from distill.pipeline.finetuning.tfidf import tfidf_score
from distill.pipeline.job import Learner
from distill.pipeline.plan import Plan
from distill.pipeline.time_budget import Clock, Costs, TimeBudget
from distill.report.finetuned import Finetuned, teacher_card
from distill.report.origin import public_name
from distill.report.shortfalls import lost_classes, time_shortfalls
from distill.tasks import task_for
from distill.tasks.base import Task
from distill.teachers.adapter import Adapter
from distill.teachers.backbone import load_backbone, weights_digest
from distill.teachers.base import Teacher
from distill.tracking import Run
from distill.transfer.building import TransferSet, own_rows
from distill.transfer.corpus import Corpus, Inputs, for_training, resolve_val_rows, split
from distill.transfer.task_inference import glue_metric, infer_task, may_abstain, reads_pairs

_WARMUP, _SAVING_SECONDS = 0.1, 20
# The keys that a recipe has under `finetune`, and a plan under `training`.
_TRAINING_KEYS = ("epochs", "learning_rate", "batch_tokens")


class FineTuning(Learner):
    """Building one makes every check, and writes nothing.

    An `intermediate` one is made only to teach a student, so it may save time at some cost in accuracy.
    """

    role = "teacher"
    network: Any
    # Whether it may be used without decoct, so that its score there is worth a second pass.
    is_for_transformers: ClassVar[bool] = True

    def __init__(self, recipe: Recipe, inputs: Inputs, clock: Clock, intermediate: bool) -> None:
        self.recipe, self.intermediate = recipe, intermediate
        self.base = self._base_name()
        self.device = choose_device(recipe.training.device)
        settings, is_sampled = limit_rows(recipe, inputs, self.device)
        task, settings, corpus = self._split(inputs, settings)
        with clock.excluding_download(self.base):
            self.loaded = self._open_base(task)
        tokenizer = plain(self.loaded.tokenizer, min(settings.max_length, self.loaded.max_length))
        corpus = for_training(corpus, task, tokenizer)
        self.data = PreparedData(inputs, settings, task, corpus, tokenizer, is_sampled)
        self._keep_labelled_rows()

    def _base_name(self) -> str:
        return str(self.recipe.teacher.name)

    def _split(self, inputs: Inputs, settings: DataSettings) -> tuple[Task, DataSettings, Corpus]:
        """Returns the task to learn, `settings` as resolved, and the rows."""
        task = _task_to_learn(self.recipe, inputs)
        settings = resolve_val_rows(settings, inputs, task)
        return task, settings, split(inputs, task, settings, self.recipe.guarantee)

    def _keep_labelled_rows(self) -> None:
        """Sets `rows`, the ones to train on."""
        corpus = self.data.corpus
        if not corpus.train.labelled.any() or not corpus.scored.labelled.any():
            raise DecoctError(
                "A teacher needs labelled rows both to train on and to be scored on. "
                "Give more of them, or labelled rows with --val or --test."
            )
        self.data = self.data.only_labelled()
        self.rows = own_rows(self.data.corpus, self.data.tokenizer, TransferSettings())

    @abstractmethod
    def _open_base(self, task: Task) -> hub.Pretrained:
        """Loads the base with a head for the task, and sets `network` to the module that is trained."""

    @abstractmethod
    def _with_defaults(self, plan: Plan) -> Plan:
        """Fills the plan's open epochs, learning rate and batch size, for training in full."""

    @abstractmethod
    def _epoch_seconds(self, plan: Plan) -> float:
        """Times a few steps of training in full, and returns what an epoch would take."""

    @abstractmethod
    def _scoring_epochs(self) -> float:
        """The time that validation and scoring take, as a multiple of an epoch's."""

    def first_plan(self) -> Plan:
        """Returns the plan, resolved as far as it can be before anything is timed."""
        plan = self.stored_plan(self.recipe)
        if self.intermediate or plan.finetune.method == "features":
            return plan
        return self._with_defaults(replace(plan, finetune=replace(plan.finetune, method="full")))

    def deciding_settings(self, recipe: Recipe) -> Recipe:
        default = Recipe.from_data({})
        return replace(
            default,
            teacher=replace(default.teacher, name=recipe.teacher.name),
            data=recipe.data,
            guarantee=recipe.guarantee,
            metric=recipe.metric,
            finetune=recipe.finetune,
            budget=replace(default.budget, minutes=recipe.budget.minutes),
            training=replace(
                recipe.training, device="auto", epochs=None, learning_rate=None, batch_tokens=None
            ),
        )

    def content_digests(self) -> dict[str, Any]:
        base = weights_digest(self.network, self.loaded.tokenizer.to_str())
        return {"base": base, "task": changed_data(self.data.task.spec)}

    def stored_recipe(self, plan: Plan) -> Recipe:
        resolved = {key: getattr(plan.training, key) for key in _TRAINING_KEYS}
        return replace(
            self.recipe,
            task=plan.task,
            data=plan.data,
            finetune=replace(plan.finetune, **resolved, earlier_plans=plan.stages["main"].earlier_plans),
            # These have become counts under `finetune`, which a repeat must keep.
            budget=replace(self.recipe.budget, minutes=None),
            training=replace(self.recipe.training, epochs=None),
        )

    def stored_plan(self, recipe: Recipe) -> Plan:
        given = {key: getattr(recipe.finetune, key) for key in _TRAINING_KEYS}
        return replace(
            Plan.of(recipe),
            task=self.data.task.spec.name,
            data=self.data.settings,
            losses={"gold": Loss.Settings()},
            training=replace(recipe.training, warmup=_WARMUP, **given),
            stages={"main": StageSettings(earlier_plans=recipe.finetune.earlier_plans)},
        )

    def measure_costs(self, plan: Plan, teacher: Teacher | None) -> Costs:
        epoch = self._epoch_seconds(self._with_defaults(plan))
        finishing = _SAVING_SECONDS + epoch * self._scoring_epochs()
        return Costs(self.rows.ids.tokens / epoch, lambda: finishing)

    def select_rows(self, plan: Plan, budget: TimeBudget) -> tuple[TransferSet, TimeBudget]:
        return self.rows, budget

    def resolve_training(self, plan: Plan, rows: TransferSet, budget: TimeBudget) -> Plan:
        plan = self._with_defaults(replace(plan, finetune=replace(plan.finetune, method="full")))
        training = min(plan.epochs * rows.ids.tokens / budget.costs.training_speed, budget.available())
        frozen = f", its lower {plan.finetune.frozen} layers frozen" if plan.finetune.frozen else ""
        about = duration(training + budget.costs.finishing())
        note(f"Fine-tuning {public_name(self.base)} for {plan.epochs:g} epochs{frozen}: about {about}.")
        return plan

    def evaluate(
        self, plan: Plan, rows: TransferSet, folder: Path, run: Run, facts: dict[str, Any]
    ) -> Finetuned:
        saved, task, corpus = load_backbone(str(folder)), self.data.task, self.data.corpus
        saved.network.to(self.device)
        scored, score_in_transformers = corpus.scored, None
        decisions = task.decisions(saved.predictor(), scored)
        score = task.score(decisions, scored.labels)
        if (
            plan.finetune.method == "features"
            and self.is_for_transformers
            and isinstance(saved.network, Adapter)
        ):
            saved.network.head = None
            score_in_transformers = task.measure(task.decisions(saved.predictor(), scored), scored.labels)
        return Finetuned(
            **facts,
            base=public_name(self.base),
            method=plan.finetune.method,
            metric=score.metric,
            score=score.score,
            interval=list(score.interval),
            scores=score.scores,
            rows=score.rows,
            stock_score=score_in_transformers,
            tfidf_score=tfidf_score(corpus, task),
            cut_rows=saved.predictor().cut_rows(scored.texts),
            params=saved.parameters,
            files=sorted(path.name for path in folder.iterdir()),
            cut_by_minutes=self._cut_by_minutes(plan),
            lost_classes=lost_classes(task, scored.labels, decisions),
            held_out=[part.digest() for part in (corpus.val, corpus.test, corpus.certification) if part],
        )

    def card(self, result: Finetuned) -> str:
        return teacher_card(result, self.data.task, self.data.inputs.by_role())

    def log(self, result: Finetuned, run: Run) -> None:
        run.tags({"role": "teacher"})

    def _cut_by_minutes(self, plan: Plan) -> dict[str, list[float]]:
        """The rows and epochs that the run had, each beside those that it would have had with no limit."""
        counts: dict[str, tuple[float, float | None]] = {}
        if self.data.is_sampled:
            counts["rows"] = len(self.data.corpus.train), len(self.data.inputs.examples("train"))
        if self.recipe.budget.minutes and plan.finetune.method == "full":
            counts["epochs"] = plan.epochs, self._with_defaults(self.stored_plan(self.recipe)).epochs
        return time_shortfalls(counts)


def _task_to_learn(recipe: Recipe, inputs: Inputs) -> Task:
    """The recipe's task, or else the one that the gold is for, with the labels that the data has."""
    spec = TaskSpec(recipe.task) if recipe.task else None
    if spec and spec.output == "vector":
        raise DecoctError("An embedder is not fine-tuned here. Distil one as it is: decoct distill MODEL.")
    if not (spec and spec.generates):
        # It also refuses data that has no gold.
        of_the_data = infer_task(inputs)
        spec = spec or TaskSpec(of_the_data)
    spec = replace(spec, pairs=spec.output == "span")
    spec = replace(spec, pairs=reads_pairs(spec, inputs), abstains=may_abstain(spec, inputs, recipe.data))
    if recipe.finetune.method == "features" and spec.per_token:
        raise DecoctError(
            f"--method features pools each row, so it cannot do {spec.name}. Use --method full."
        )
    labels = infer_labels(spec.name, inputs, recipe.data.label_map)
    return task_for(spec, labels, recipe.metric or glue_metric(inputs.train[0], spec))
