"""`decoct finetune`, and the same step inside `distill` and `search` when they are given no teacher."""

from dataclasses import replace

from compress.errors import DecoctError
from compress.native import format as native
from compress.paths import expanded
from compress.pretrained.files import is_on_disk, pinned
from compress.runtime.folder import METRICS, TRANSFORMERS_FILES, is_model_folder, read_json
from compress.task import TaskSpec
from compress.vocabulary.tokens import without_prompt
from distill.config.recipe import Recipe
from distill.config.sections import TrainingSettings
from distill.host.collection import Collection
from distill.host.devices import choose_device
from distill.host.formatting import size
from distill.host.progress import note
from distill.host.workspace import Workspace, holds
from distill.pipeline.destination import Destination, find_destination
from distill.pipeline.finetuning.bases import choose_base
from distill.pipeline.finetuning.encoder import EncoderFineTuning
from distill.pipeline.finetuning.generator import GeneratorFineTuning
from distill.pipeline.finetuning.learner import FineTuning
from distill.pipeline.job import Job
from distill.pipeline.run import run_pipeline
from distill.pipeline.time_budget import Clock
from distill.report.finetuned import Finetuned
from distill.teachers.task_detection import is_a_base
from distill.transfer.corpus import Inputs

# The share of `--minutes` that a teacher may take when it is made on the way to a student.
_TEACHER_SHARE = 0.4


def finetune(recipe: Recipe, inputs: Inputs, workspace: Workspace, started: float) -> Finetuned:
    """Fine-tunes a base into `workspace`. With no student to train, the keys of `training` are the base's."""
    given = {key: getattr(recipe.training, key) for key in ("epochs", "learning_rate", "batch_tokens")}
    settings = replace(recipe.finetune, **{key: value for key, value in given.items() if value})
    job = finetuning_job(_with_a_base(replace(recipe, finetune=settings), inputs), inputs, Clock(started))
    workspace.check_apart_from(job.learner.base)
    destination = find_destination(job, workspace)
    if destination.finished():
        note(f"{workspace.out.name} already holds this command's model. To train again, add --overwrite.")
    else:
        _train(job, destination)
    return Finetuned.load(workspace.out)


def finetuning_job(
    recipe: Recipe, inputs: Inputs, clock: Clock, intermediate: bool = False
) -> Job[FineTuning]:
    """Opens the recipe's base, makes every check, and writes nothing."""
    generates = recipe.task and TaskSpec(recipe.task).generates
    learner = (GeneratorFineTuning if generates else EncoderFineTuning)(recipe, inputs, clock, intermediate)
    return Job(recipe, learner.first_plan(), learner.data, None, learner, clock)


def lacks_a_teacher(recipe: Recipe, inputs: Inputs) -> bool:
    """Whether the rows have labels, and the model, if one is named, has no head for them."""
    if recipe.task and TaskSpec(recipe.task).output in ("vector", "text"):
        return False
    if recipe.teacher.labels or recipe.teacher.dimensions:
        return False
    if not any(example.has_gold for example in inputs.examples("train")):
        return False
    return not recipe.teacher.name or is_a_base(recipe.teacher.name)


def make_teacher(
    asked: Recipe, inputs: Inputs, beside: Workspace | Collection, clock: Clock
) -> tuple[Recipe, Finetuned]:
    """Fine-tunes a teacher into `<out>-teacher`, unless it is there already.

    Returns the recipe that has it as its teacher and makes the same split, and the teacher's metrics.
    """
    workspace = Workspace(f"{beside.out}-teacher", beside.overwrite, TRANSFORMERS_FILES)
    recipe = _with_a_base(asked, inputs)
    tracking = replace(recipe.tracking, name=recipe.tracking.name and f"{recipe.tracking.name}-teacher")
    # The student's own settings must not reach the teacher.
    training = TrainingSettings(seed=recipe.data.seed, device=recipe.training.device)
    job = finetuning_job(replace(recipe, tracking=tracking, training=training), inputs, clock, True)
    workspace.check_apart_from(job.learner.base)
    if asked.export.is_native:
        native.check_task(job.data.task.spec)
        if not asked.student.checkpoint:
            native.check_tokenizer(without_prompt(job.data.tokenizer))
    destination = find_destination(job, workspace)
    # --overwrite keeps a teacher that is surely this command's, or that an unfinished student needs.
    is_known = "fingerprint" in read_json(workspace.out / METRICS) or beside.partial.exists()
    if (is_known and holds(workspace.out, destination.request, TRANSFORMERS_FILES)) or destination.finished():
        note(f"{workspace.out.name} already holds this command's teacher.")
    else:
        # Whatever is in `--out` had another teacher.
        beside.check_is_free()
        note(f"Step 1 of 2: making {job.data.task.model} from your labels, in {workspace.out.name}.")
        plan = replace(job.plan, minutes=job.plan.minutes and _TEACHER_SHARE * job.plan.minutes)
        with clock.phase("making the teacher"):
            _train(replace(job, plan=plan, clock=Clock(clock.started)), destination)
        note("\n".join([*Finetuned.load(workspace.out).description(), "Step 2 of 2: distilling it."]))
    teacher = replace(recipe.teacher, name=str(workspace.out))
    # The student resolves `val_rows` alike, and its fingerprint has only what was asked.
    data = replace(job.plan.data, val_rows=recipe.data.val_rows)
    return replace(recipe, teacher=teacher, data=data, task=job.plan.task), Finetuned.load(workspace.out)


def _with_a_base(recipe: Recipe, inputs: Inputs) -> Recipe:
    """Returns the recipe with the model to fine-tune, which is chosen for the language if none is named."""
    name = recipe.teacher.name
    if name and is_model_folder(expanded(name)):
        raise DecoctError(
            f"{name} is a decoct model folder, and a teacher is made from a transformers model. "
            "To train it further, give it as --student."
        )
    if name:
        return recipe
    if recipe.task and TaskSpec(recipe.task).generates:
        raise DecoctError("Name the model to fine-tune: a T5, a BART or a GPT-2, such as google-t5/t5-small.")
    gpu = choose_device(recipe.training.device).type == "cuda"
    base, language = choose_base([example.input for example in inputs.examples("train")], gpu)
    download = "it is on disk" if is_on_disk(base.name) else f"a download of {size(base.download_bytes)}"
    note(
        f"No model was named. For {language} on a {'GPU' if gpu else 'CPU'}, "
        f"the base is {base.name}: {download}."
    )
    return replace(recipe, teacher=replace(recipe.teacher, name=pinned(base.name)))


def _train(job: Job[FineTuning], destination: Destination) -> None:
    if earlier := destination.earlier_split(job.plan.data):
        recipe = replace(job.recipe, data=earlier)
        learner = finetuning_job(recipe, job.data.inputs, job.clock, job.learner.intermediate).learner
        job = replace(job, plan=replace(job.plan, data=earlier), data=learner.data, learner=learner)
    with destination.open(job.recipe.tracking) as run:
        run_pipeline(job, run, destination)
