"""The one pipeline, which distils, fine-tunes, pretrains and prunes, for every task.

    read -> split -> select -> label -> train -> calibrate -> export -> certify -> evaluate -> save

Reading and splitting come first, as a `Job` is prepared, so that a mistake is found before anything is
written and a search does them only once. Pruning is a part of training, and quantisation of exporting.
A teacher that gives only answers takes two passes: an assistant selects its rows in rounds, asking as it
goes, and then teaches the student.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from compress.bench.hardware import hardware
from compress.paths import write_atomically
from compress.runtime.folder import CARD, METRICS, RECIPE
from distill.config.recipe import Recipe
from distill.config.sources import read_recipe, read_yaml
from distill.host.devices import choose_device, device_name
from distill.host.processes import SINGLE_PROCESS, ProcessGroup, process_group
from distill.host.progress import note
from distill.host.workspace import CHECKPOINT
from distill.pipeline.certification import Certification
from distill.pipeline.destination import Destination
from distill.pipeline.job import Job, Learner
from distill.pipeline.plan import Plan
from distill.pipeline.time_budget import TimeBudget
from distill.report.origin import public_name
from distill.report.result import RunResult
from distill.teachers.dataset import cacheable
from distill.tracking import Run
from distill.training.pacing import Estimate, Pacer
from distill.training.rung import Rung
from distill.training.schedule import Stage
from distill.training.trainer import Trainer
from distill.transfer.building import TransferSet

# The share of the available time for which steps are timed, and the most of a stage's steps that may take.
_TIMING_SHARE, _TIMED_STEPS = 0.01, 0.02


def run_pipeline(
    job: Job[Learner], run: Run, destination: Destination | None = None, rung: Rung | None = None
) -> tuple[Plan, TransferSet]:
    """Trains `job.learner` and saves it at `destination`, resuming any work that was left there.

    With no `destination` it stops after calibration. A search trains one `rung` of the run at a time.
    Returns the final plan, and the rows trained on.
    """
    learner, clock = job.learner, job.clock
    work_folder = destination.workspace.partial if destination else None
    plan = _resumed_plan(job, work_folder)
    log_lineage(job, run)
    with clock.phase("teacher"):
        # Its rows are answered now, so that the time budget knows what is left.
        certification = Certification.of(job) if destination else None
        plan, budget = start_budget(job, plan)
        rows, budget = learner.select_rows(plan, budget)
        plan = learner.resolve_training(plan, rows, budget)
        group = _start_workers(job, plan)
        teacher_outputs = budget.teacher.label(rows.encoded, group) if budget.teacher else None
        plan, trainer = learner.build_trainer(plan, rows, budget.teacher, teacher_outputs, group)
    with clock.phase("training"):
        plan = _train(job, plan, trainer, budget, run, work_folder, rung)

    with clock.phase("export and scoring"):
        learner.finish_training(run)
        if not group.rank:
            learner.calibrate()
        if destination is None:
            return plan, rows
        note("Exporting and scoring.")
        folder = destination.workspace.staging()
        plan = learner.export(plan, folder)
        facts = _common_facts(job, plan, run, destination)
        if certification:
            facts["guarantee"] = certification.certify(folder)
        result = learner.evaluate(plan, rows, folder, run, facts)
    _save(job, plan, result, folder, run, destination)
    return plan, rows


def start_budget(job: Job[Learner], plan: Plan) -> tuple[Plan, TimeBudget]:
    """Starts the teacher, if the losses need its labels, and measures the speeds that the budget rests on."""
    teacher, signals = None, cacheable(job.learner.teacher_signals(), plan.teacher.components)
    if job.teacher and signals:
        teacher, settings = job.teacher.start(plan.teacher, signals)
        plan = replace(plan, teacher=settings)
    return plan, TimeBudget(job.clock, plan.minutes, teacher, job.learner.measure_costs(plan, teacher))


def log_lineage(job: Job[Learner], run: Run) -> None:
    """Logs the teacher and the data, with the digests that show whether two runs had the same."""
    tags = {}
    for role, table in job.data.inputs.by_role():
        tags[f"data.{role}.{table.name}"] = table.digest
        run.dataset(role, table.name, table.digest, len(table.examples))
    if job.teacher:
        tags |= {"teacher": public_name(job.teacher.name), "teacher.digest": job.teacher.fingerprint}
    run.tags(tags)


def _resumed_plan(job: Job[Learner], work_folder: Path | None) -> Plan:
    """The plan that an interrupted run stored, with today's paths; or else the job's own."""
    if not (work_folder and (work_folder / RECIPE).exists()):
        return job.plan
    stored = job.learner.stored_plan(Recipe.from_data(read_recipe(work_folder / RECIPE)))
    return replace(
        stored, data=job.plan.data, teacher=replace(job.plan.teacher, runtime=stored.teacher.runtime)
    )


def _start_workers(job: Job[Learner], plan: Plan) -> ProcessGroup:
    """Has the other processes of `torchrun` join this job, and returns the group that trains it."""
    group = process_group() if job.learner.is_distributed(plan) else SINGLE_PROCESS
    group.send_work(job.learner.role, job.learner.stored_recipe(plan).to_yaml())
    return group


def _train(
    job: Job[Learner],
    plan: Plan,
    trainer: Trainer,
    budget: TimeBudget,
    run: Run,
    work_folder: Path | None,
    rung: Rung | None,
) -> Plan:
    """Trains within the time budget, storing the plan whenever it changes. Returns the plan as it ended."""
    learner, group, pacer = job.learner, trainer.group, None

    def store_plan() -> None:
        if work_folder:
            write_atomically(work_folder / RECIPE, learner.stored_recipe(plan).to_yaml().encode())

    def resize(stages: list[Stage]) -> None:
        nonlocal plan
        plan = plan.with_stage_lengths(stages, len(trainer.batches))
        store_plan()
        note(f"At the machine's real speed, training takes {plan.epochs:.3g} epochs.")

    if plan.minutes:
        plan, estimates = _fit_epochs(plan, trainer, budget)
        pacer = Pacer(budget.available(), estimates, budget.costs.finishing(), resize)
    # Only the first process keeps time, so the others take their epochs from it.
    agreed = group.broadcast(learner.stored_recipe(plan).to_yaml().encode())
    if group.rank:
        plan = learner.stored_plan(Recipe.from_data(read_yaml(agreed, RECIPE)))
    stages, checkpoint = learner.stages(plan, trainer), work_folder / CHECKPOINT if work_folder else None
    if rung:
        stages, checkpoint = [rung.applied_to(stage) for stage in stages], rung.checkpoint
        plan = plan.with_stage_lengths(stages, len(trainer.batches))
    store_plan()

    # MLflow never changes a parameter, so those that the pacer may yet change are logged at the end.
    later = ("training", "stages", "finetune") if pacer else ()
    run.params(_parameters(job, plan, without=later))
    trainer.run(stages, checkpoint, run.metrics, learner.validate, pacer)
    if later:
        run.params(_parameters(job, plan))
    return plan


def _fit_epochs(plan: Plan, trainer: Trainer, budget: TimeBudget) -> tuple[Plan, list[Estimate]]:
    """Times a step of each stage, and shortens the plan to the time that is left."""
    patience, estimates = budget.available() * _TIMING_SHARE, []
    for stage in plan.training_stages(len(trainer.batches)):
        seconds = trainer.measure_step_seconds(stage.losses, patience, round(_TIMED_STEPS * stage.steps))
        estimates.append(Estimate(budget.costs.step_cost * seconds, stage.steps))
    share = budget.available() / sum(each.step_seconds * each.most_steps for each in estimates)
    if share < 1:
        plan = plan.shortened(share)
        note(f"To end within --minutes, training takes {plan.epochs:.3g} epochs.")
    return plan, estimates


def _parameters(job: Job[Learner], plan: Plan, without: tuple[str, ...] = ()) -> dict[str, Any]:
    values = job.learner.stored_recipe(plan).to_data()
    if job.learner.role == "teacher":
        values = {
            key: values[key] for key in ("task", "teacher", "data", "finetune", "asking") if key in values
        }
    return {key: value for key, value in values.items() if key not in ("settled", *without)}


def _common_facts(job: Job[Learner], plan: Plan, run: Run, destination: Destination) -> dict[str, Any]:
    """The fields that the results of students and of fine-tuned teachers both have."""
    return {
        "folder": destination.workspace.out,
        "task": job.data.task.spec.name,
        "scored_on": "test" if job.data.corpus.test else "validation",
        "unscored_rows": job.data.corpus.unscored,
        "trained_on": [table.digest for table in job.data.inputs.train],
        "device": device_name(choose_device(plan.training.device)),
        "hardware": hardware(),
        "run_id": run.id,
        "request": destination.request,
        "fingerprint": destination.record,
    }


def _save(
    job: Job[Learner], plan: Plan, result: RunResult, folder: Path, run: Run, destination: Destination
) -> None:
    """Adds the metrics, the recipe and the card to the staged `folder`, moves it into place, and logs it."""
    phases = {name: round(seconds, 1) for name, seconds in job.clock.phases.items()}
    result = replace(result, seconds=round(job.clock.seconds, 1), phase_seconds=phases)
    result.save(folder)
    (folder / RECIPE).write_text(job.learner.stored_recipe(plan).to_yaml(), encoding="utf-8")
    (folder / CARD).write_text(job.learner.card(result), encoding="utf-8", errors="replace")
    destination.workspace.publish()

    metrics = vars(result) | {f"seconds/{name}": seconds for name, seconds in phases.items()}
    if guarantee := vars(result).get("guarantee"):
        metrics |= {f"guarantee/{name}": value for name, value in guarantee.items()}
        run.tags({"guarantee": guarantee["promise"]})
    metrics |= {f"asking/{name}": value for name, value in result.asking.items()}
    for calls, score in result.asking.get("curve", ()):
        run.metrics({f"by_calls/{result.asking['curve_metric']}": score}, step=calls)
    run.metrics({name: value for name, value in metrics.items() if isinstance(value, int | float)})
    run.tags({"metric": result.metric, "scored_on": result.scored_on, "device": result.device})
    run.files(result.folder / file for file in (CARD, METRICS, RECIPE))
    job.learner.log(result, run)
