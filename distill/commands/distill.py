"""`decoct distill`: checks everything, then runs the pipeline into `--out`, and for a baseline beside it."""

from dataclasses import replace

from compress.errors import DecoctError
from compress.runtime.folder import RECIPE
from compress.settings import InheritSettings
from distill.commands.assistant import make_assistant, needs_an_assistant
from distill.commands.finetune import lacks_a_teacher, make_teacher
from distill.commands.update import EarlierModel
from distill.config.recipe import Recipe
from distill.config.sections import GuaranteeSettings, StageSettings
from distill.config.sources import read_recipe
from distill.host.progress import note
from distill.host.workspace import RUN_ID, Workspace, holds
from distill.losses.base import Loss
from distill.pipeline.certification import check_student
from distill.pipeline.context import load_context
from distill.pipeline.destination import Destination, find_destination
from distill.pipeline.distillation import Distillation
from distill.pipeline.job import Job
from distill.pipeline.latency import fit_latency
from distill.pipeline.native import build_runtime
from distill.pipeline.route import FEW_ROWS, with_default_family, with_default_start
from distill.pipeline.run import run_pipeline
from distill.pipeline.students import student_job
from distill.pipeline.time_budget import Clock
from distill.report.result import Result
from distill.teachers.answers.function import TeacherFunction
from distill.tracking import amend
from distill.transfer.corpus import Inputs

# The share of `--minutes` that is left for the baseline.
_BASELINE_SHARE = 0.25


def distil(
    asked: Recipe,
    inputs: Inputs,
    workspace: Workspace,
    started: float,
    baseline: Workspace | None = None,
    parent: str | None = None,
    only_to_prune: bool = False,
    function: TeacherFunction | None = None,
    old: EarlierModel | None = None,
    hybrids: bool = True,
) -> Result:
    """Distils a student into `workspace`, first making an assistant or a teacher if it needs one.

    `started` is the command's start, on the monotonic clock, and `parent` an MLflow run to nest under.
    With `only_to_prune`, a model that needs no pruning is not trained either. `function` is the teacher,
    if that is a Python function. `old` is a model that the student updates, and is compared with.
    Without `hybrids`, a budget chooses among the Transformers.
    """
    _check_pruning(asked, workspace, has_baseline=baseline is not None)
    if asked.export.is_native:
        build_runtime(asked.export.format)
    clock, with_teacher, tfidf_score = Clock(started), asked, None
    if needs_an_assistant(asked, inputs):
        if baseline:
            _check_has_gold(any(row.has_gold for row in inputs.examples("train")))
        with_teacher, assistant = make_assistant(asked, inputs, function, workspace, clock)
        tfidf_score = assistant.tfidf_score
    elif not only_to_prune and lacks_a_teacher(asked, inputs):
        with_teacher, teacher = make_teacher(asked, inputs, workspace, clock)
        tfidf_score = teacher.tfidf_score
    context = replace(load_context(with_teacher, inputs, clock), tfidf_score=tfidf_score)
    task, rows = context.data.task, len(context.data.corpus.train)
    recipe = with_teacher if baseline else with_default_start(with_teacher, context.backbone, task, rows)
    if task.spec.has_source and not recipe.student.checkpoint and rows < FEW_ROWS:
        note("A new student learns little from so few rows. Add sources, or give the teacher as --student.")
    job = student_job(recipe, with_default_family(context, recipe) if hybrids else context, clock)
    destination = find_destination(job, workspace)
    if earlier := destination.earlier_split(job.plan.data):
        context = load_context(replace(with_teacher, data=earlier), inputs, clock, context.backbone)
        job = student_job(recipe, replace(context, tfidf_score=tfidf_score), clock)
    if baseline:
        beside = Destination(baseline, f"{destination.request} baseline", {})
        result = _with_baseline(job, destination, beside, parent)
    elif destination.finished():
        result = _stored(destination)
    else:
        result = _train(_fitted(job, destination, only_to_prune), destination, parent)
    return replace(result, comparison=old.compare(result.folder, job.learner.context)) if old else result


def _check_pruning(recipe: Recipe, workspace: Workspace, has_baseline: bool) -> None:
    if not recipe.prunes:
        return
    budget, prune = recipe.budget, recipe.prune
    if not any((budget.limits_size, budget.max_latency, prune.keep, prune.embedding_size, prune.groups)):
        raise DecoctError(
            "Say how far to prune: --max-params, --max-size, --max-latency or prune.keep (--keep)."
        )
    if has_baseline:
        raise DecoctError("--baseline cannot stand beside pruning. Compare the two with decoct sweep.")
    for model in filter(None, (recipe.student.checkpoint, recipe.teacher.name)):
        workspace.check_apart_from(model)


def _check_has_gold(has_gold: bool) -> None:
    if not has_gold:
        raise DecoctError("--baseline trains on gold labels alone, and --data has none.")


def _fitted(
    job: Job[Distillation], destination: Destination, only_to_prune: bool = False
) -> Job[Distillation]:
    """Returns the job after the checks that time a student, which only a run that will train needs."""
    learner, unfinished = job.learner, destination.unfinished_recipe()
    if learner.pruner:
        if not unfinished:
            learner.pruner.check_latency()
        if only_to_prune and learner.built.untouched and learner.pruner.is_within_limits():
            note("The model is within the budget already, so it is neither pruned nor trained.")
            return replace(job, plan=learner.skip_training(job.plan))
    elif unfinished:
        # Timed again, or by a later release's defaults, a resumed run might come to another student.
        return student_job(job.recipe, learner.context, job.clock, unfinished.student)
    elif job.recipe.budget.max_latency:
        return student_job(job.recipe, learner.context, job.clock, fit_latency(job.recipe, learner.context))
    return job


def _train(job: Job[Distillation], destination: Destination, parent: str | None) -> Result:
    if job.recipe.guarantee.is_asked:
        check_student(job)
    note(job.learner.built.description(job.recipe.export.format))
    with destination.open(job.recipe.tracking, parent) as run:
        run_pipeline(job, run, destination)
    return Result.load(destination.workspace.out)


def _stored(destination: Destination) -> Result:
    folder = destination.workspace.out
    note(f"{folder.name} already holds this command's model. To train again, add --overwrite.")
    return Result.load(folder)


def _with_baseline(
    job: Job[Distillation], destination: Destination, baseline: Destination, parent: str | None
) -> Result:
    """Trains the student, and then the same student on the gold labels alone."""
    _check_has_gold(bool(job.data.corpus.train.labelled.any()))
    has_baseline = baseline.finished()
    job.clock.reserved = _BASELINE_SHARE * 60 * (job.recipe.budget.minutes or 0)
    # Even under --overwrite, a command that was stopped in its baseline resumes there.
    stopped_in_baseline = baseline.workspace.left_by(baseline.request, RUN_ID)
    if (
        stopped_in_baseline and holds(destination.workspace.out, destination.request)
    ) or destination.finished():
        result = _stored(destination)
    else:
        result = _train(_fitted(job, destination), destination, parent)
    if has_baseline:
        return replace(result, baseline=Result.load(baseline.workspace.out))

    note("Now the baseline: the same student on the labels alone.")
    run_id = result.run_id if job.recipe.tracking.enabled else None
    baseline_job = student_job(_baseline_recipe(job, result), job.learner.context, Clock())
    trained = _train(baseline_job, baseline, run_id)
    with amend(run_id) as run:
        run.metrics({"baseline_score": trained.score})
    return replace(result, baseline=trained)


def _baseline_recipe(job: Job[Distillation], distilled: Result) -> Recipe:
    """The recipe for the shape that `distilled` has, which takes only the tokenizer from the teacher."""
    asked, tracking = job.recipe, job.recipe.tracking
    minutes = asked.budget.minutes and max(0.1, round(asked.budget.minutes - job.clock.seconds / 60, 2))
    return replace(
        asked,
        student=Recipe.from_data(read_recipe(distilled.folder / RECIPE)).student,
        budget=replace(asked.budget, minutes=minutes),
        inherit=InheritSettings("random", blocks=False),
        losses={"gold": Loss.Settings()},
        stages={"main": StageSettings()},
        # Labels alone overfit in the epochs that distillation needs, and the baseline must be at its best.
        training=replace(asked.training, epochs=None, tokens=None, batch_tokens=None),
        tracking=replace(tracking, name=tracking.name and f"{tracking.name}-baseline"),
        guarantee=GuaranteeSettings(),
        settled=(),
    )
