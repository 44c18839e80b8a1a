"""The step inside `distill` and `search` that makes an assistant, for a teacher that gives only answers."""

from dataclasses import replace

import numpy as np

from compress.errors import DecoctError
from compress.pretrained.files import pinned
from compress.runtime.folder import TRANSFORMERS_FILES
from distill.config.recipe import Recipe
from distill.config.sections import GuaranteeSettings, TrainingSettings
from distill.host.collection import Collection
from distill.host.progress import note, silence
from distill.host.workspace import Workspace, holds
from distill.pipeline.assistant.learner import Assistant
from distill.pipeline.certification import check_student
from distill.pipeline.context import load_context
from distill.pipeline.destination import find_destination
from distill.pipeline.finetuning.bases import choose_base
from distill.pipeline.finetuning.labels import labels_of_answers
from distill.pipeline.job import Job
from distill.pipeline.latency import fit_latency
from distill.pipeline.run import run_pipeline
from distill.pipeline.students import student_job
from distill.pipeline.time_budget import Clock
from distill.report.finetuned import Finetuned
from distill.teachers.answers import store
from distill.teachers.answers.asker import DEFAULT_CALLS
from distill.teachers.answers.function import TeacherFunction
from distill.teachers.answers.opening import gives_only_answers, is_answers_file
from distill.teachers.backbone import Backbone
from distill.teachers.task_detection import is_a_base
from distill.transfer.certification import ample_rows, needed_rows
from distill.transfer.corpus import VAL_ROWS, VAL_ROWS_BESIDE_TEST, Inputs, has_ample_gold
from distill.transfer.task_inference import task_of_answers

# The share of `--minutes` that asking the teacher and making the assistant may take.
_ASSISTANT_SHARE = 0.55
# Of the calls, validation rows get this share, within limits, and certification rows at most the second.
_VAL_SHARE, _CERTIFICATION_SHARE, _FEWEST_VAL_ROWS = 0.1, 0.25, 20


def needs_an_assistant(recipe: Recipe, inputs: Inputs) -> bool:
    """Whether the teacher gives only answers, or there is none and the rows come with a teacher's answers."""
    name = recipe.teacher.name
    if gives_only_answers(name, bool(recipe.teacher.labels)):
        return True
    if any(row.probabilities is not None for row in inputs.examples("train")):
        if not recipe.general and (not name or is_a_base(name)):
            return True
        note("The answers in --data are not used, since the teacher labels every row itself.")
    if recipe.asking.max_calls is not None:
        raise DecoctError("--max-calls is for a teacher that is an LLM or a function. Remove it.")
    return False


def make_assistant(
    asked: Recipe,
    inputs: Inputs,
    function: TeacherFunction | None,
    beside: Workspace | Collection,
    clock: Clock,
) -> tuple[Recipe, Finetuned]:
    """Asks the teacher and fits an assistant into `<out>-assistant`, unless it is there already.

    Returns the recipe that learns from it and makes the same split, and the assistant's metrics.
    """
    workspace = Workspace(f"{beside.out}-assistant", beside.overwrite, TRANSFORMERS_FILES)
    recipe = _resolved(asked, inputs)
    tracking = replace(recipe.tracking, name=recipe.tracking.name and f"{recipe.tracking.name}-assistant")
    # The student's own settings must not reach the assistant.
    training = TrainingSettings(seed=recipe.data.seed, device=recipe.training.device)
    own = replace(recipe, tracking=tracking, training=training)
    learner = Assistant(own, inputs, clock, function)
    job = Job(own, learner.first_plan(), learner.data, None, learner, Clock(clock.started))
    workspace.check_apart_from(learner.base)
    destination = find_destination(job, workspace)
    # --overwrite keeps an assistant that is this command's, unless its answers have been deleted.
    is_made = holds(workspace.out, destination.request, TRANSFORMERS_FILES) or destination.finished()
    if is_made and not learner.questions.has_the_answers_of(Finetuned.load(workspace.out).asking):
        if not workspace.overwrite:
            raise DecoctError(
                f"Some of the answers that {workspace.out.name} was made from are no longer stored. "
                "To ask for them again, add --overwrite."
            )
        is_made = False
    if is_made:
        note(f"{workspace.out.name} already holds this command's assistant.")
    else:
        beside.check_is_free()
        _check_student(recipe, learner, clock)
        for role, table in inputs.by_role():
            if not getattr(recipe.data, role):
                store.save_table(table)
        note(f"Step 1 of 2: making an assistant from the teacher's answers, in {workspace.out.name}.")
        plan = replace(job.plan, minutes=job.plan.minutes and _ASSISTANT_SHARE * job.plan.minutes)
        with clock.phase("asking and the assistant"), destination.open(tracking) as run:
            run_pipeline(replace(job, plan=plan), run, destination)
        note("\n".join([*Finetuned.load(workspace.out).description(), "Step 2 of 2: distilling it."]))
    asking = replace(recipe.asking, assistant=str(workspace.out))
    return replace(recipe, asking=asking, data=job.plan.data), Finetuned.load(workspace.out)


def _check_student(recipe: Recipe, assistant: Assistant, clock: Clock) -> None:
    """Builds the student on the untrained assistant, so that a mistake in its settings costs no calls."""
    loaded, network = assistant.loaded, assistant.network
    labels = assistant.data.task.labels
    backbone = Backbone(
        assistant.base, network, loaded.tokenizer, labels, loaded.max_length, network.pad_id, 0, ""
    )
    with silence():
        context = load_context(recipe, assistant.data.inputs, clock, backbone)
        job = student_job(recipe, context, clock)
        if recipe.budget.max_latency and not recipe.prunes:
            fit_latency(recipe, context)
    if recipe.guarantee.is_asked:
        check_student(job)


def _resolved(recipe: Recipe, inputs: Inputs) -> Recipe:
    """Returns the recipe with its task, labels, base, calls, and the counts of its held-out rows."""
    spec, teacher, asking = task_of_answers(recipe.task, inputs), recipe.teacher, recipe.asking
    if teacher.name and not gives_only_answers(teacher.name, bool(teacher.labels)):
        teacher, asking = replace(teacher, name=None), replace(asking, base=teacher.name)
    can_ask = bool(teacher.name) and not is_answers_file(teacher.name)
    if not can_ask and asking.max_calls:
        raise DecoctError(
            "--max-calls is for an LLM or a function, and here the answers are in a file. Remove it."
        )
    if can_ask and asking.max_calls is None:
        asking = replace(asking, max_calls=DEFAULT_CALLS)
    base = asking.base or choose_base([row.input for row in inputs.examples("train")], gpu=False)[0].name
    asking = replace(asking, base=pinned(base), assistant=None)
    if asking.try_other_base is None:
        asking = replace(
            asking, try_other_base=not recipe.asking.base and teacher.name == recipe.teacher.name
        )
    labels = labels_of_answers(spec.name, inputs, teacher.labels, recipe.data.label_map)
    calls = asking.limit
    val_rows = VAL_ROWS
    if can_ask:
        # Gold rows go into the prompt, so which of them are held out must not change with --max-calls.
        by_calls = int(np.clip(_VAL_SHARE * calls, _FEWEST_VAL_ROWS, VAL_ROWS))
        gold = np.array([row.has_gold for row in inputs.examples("train")])
        val_rows = VAL_ROWS_BESIDE_TEST if has_ample_gold(gold) else by_calls
    return replace(
        recipe,
        task=spec.name,
        teacher=replace(teacher, labels=labels),
        asking=asking,
        data=replace(recipe.data, val_rows=recipe.data.val_rows or val_rows),
        guarantee=_within_calls(recipe.guarantee, inputs, calls) if can_ask else recipe.guarantee,
    )


def _within_calls(guarantee: GuaranteeSettings, inputs: Inputs, calls: int) -> GuaranteeSettings:
    """Returns the guarantee with fewer certification rows, if the usual number takes too many calls."""
    if not guarantee.min_agreement or guarantee.rows:
        return guarantee
    affordable = max(needed_rows(guarantee), int(_CERTIFICATION_SHARE * calls))
    usual = min(ample_rows(guarantee), len(inputs.examples("val" if inputs.val else "train")) // 4)
    return replace(guarantee, rows=affordable) if affordable < usual else guarantee
