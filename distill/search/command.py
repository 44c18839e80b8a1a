"""`decoct search`: check the command, label one transfer set, run the workers, and report."""

import json
import time
import uuid
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from compress import cost
from compress.errors import DecoctError
from compress.model.presets import LADDERS
from compress.paths import write_atomically
from compress.settings import plain_data
from compress.task import Input
from distill.commands.assistant import make_assistant, needs_an_assistant
from distill.commands.finetune import lacks_a_teacher, make_teacher
from distill.config.migrations import is_setup_of, with_stored_transfer
from distill.config.recipe import Recipe
from distill.host.collection import Collection, DeadEnd
from distill.host.devices import choose_device
from distill.host.formatting import count, duration, size
from distill.host.progress import note, silence, warn
from distill.host.workspace import RUN_ID, damage_in
from distill.losses.registry import needs_plugin
from distill.pipeline.context import Context, load_context
from distill.pipeline.destination import resumable
from distill.pipeline.distillation import Distillation
from distill.pipeline.job import Job
from distill.pipeline.latency import Stopwatch, fit_latency
from distill.pipeline.native import build_runtime
from distill.pipeline.route import with_default_family
from distill.pipeline.run import log_lineage
from distill.pipeline.students import student_job
from distill.pipeline.time_budget import Clock, check_scoring_fits
from distill.report.study import STUDY, Study
from distill.search.axes import Space, space_to_data
from distill.search.database import storage_url
from distill.search.identity import DEFAULT_NAME, Identity, results_agree, setup_agrees, study_fingerprint
from distill.search.pool import run_workers
from distill.search.results import START_AGAIN, collect_results, publish
from distill.search.settings import SearchSettings, Sizes
from distill.search.setup import ONE_RUN, REPORT_SECONDS, label_rows, set_up
from distill.search.space import asks_for_transformers, build_space, is_hybrid
from distill.search.spec import WorkerSpec
from distill.search.store import check_storage, open_store, stored_notes
from distill.tasks import TASKS
from distill.teachers.answers.function import TeacherFunction
from distill.tracking import Run, track
from distill.transfer.corpus import VAL_ROWS, Inputs


@dataclass(frozen=True)
class Search:
    """A `decoct search` command. `fixed` are the recipe keys that the user set, which are not searched."""

    recipe: Recipe
    settings: SearchSettings
    fixed: set[str]
    storage: str | None
    workers: int
    plugins: list[str]

    def run(
        self, inputs: Inputs, folder: Collection, started: float, function: TeacherFunction | None = None
    ) -> Study:
        """Runs or resumes the study in `folder`. `started` is on the monotonic clock."""
        clock = Clock(started)
        url = storage_url(self.storage, folder.out)
        if self.storage:
            check_storage(url)
        if self.recipe.guarantee.is_asked:
            flag = self.recipe.guarantee.flag
            raise DecoctError(
                f"A search takes no {flag}. Set it on the model that you choose, from fresh rows: "
                f"decoct export MODEL {flag} {self.recipe.guarantee.target:g} --data FRESH --out DIR"
            )
        unknown = [name for name in self.recipe.losses if needs_plugin(name)]
        if unknown and not self.plugins:
            raise DecoctError(
                f"Trials run in other processes, which do not know the loss {unknown[0]!r}. "
                "Register it in a file, and name that in plugins=[...]."
            )
        if self.recipe.export.is_native:
            build_runtime(self.recipe.export.format)
        search = replace(self, recipe=self._with_a_teacher(inputs, function, folder, clock))
        base = search._recipe_of_one_run()
        context = load_context(base, inputs, clock)
        task = context.data.task
        if (task.needs_pretraining or task.spec.has_source) and not base.student.checkpoint:
            note("For this task new students need much text. With little, give a pretrained --student.")
        return search._limited_to_its_student(context)._run(context, url, folder, clock)

    def _with_a_teacher(
        self, inputs: Inputs, function: TeacherFunction | None, folder: Collection, clock: Clock
    ) -> Recipe:
        """Returns the recipe, having first made its assistant or its teacher if it needs one."""
        recipe = self.recipe
        if needs_an_assistant(recipe, inputs):
            # With the split of `decoct distill`, so that the answers which that has stored are enough.
            taught, _ = make_assistant(recipe, inputs, function, folder, clock)
            return replace(taught, data=replace(taught.data, max_rows=recipe.data.max_rows))
        base = self._recipe_of_one_run()
        if not lacks_a_teacher(base, inputs):
            return recipe
        taught, _ = make_teacher(base, inputs, folder, clock)
        return replace(recipe, teacher=taught.teacher, task=taught.task)

    @property
    def _sizes(self) -> Sizes:
        return Sizes.of(self.settings, self.recipe.budget)

    def _base_recipe(self, minutes: float | None = None) -> Recipe:
        """Returns the recipe that each trial changes. It holds out enough validation rows to choose on."""
        recipe = self.recipe
        if recipe.task:
            # A study's score must rise to 1.
            task = TASKS[recipe.task]
            metric = task.search_metric.get((recipe.metric or task.default_metric or "").lower())
            recipe = replace(recipe, metric=metric or recipe.metric)
        data = replace(recipe.data, val_rows=recipe.data.val_rows or VAL_ROWS)
        return replace(recipe, data=data, budget=replace(self._sizes.budget(recipe.budget), minutes=minutes))

    def _recipe_of_one_run(self) -> Recipe:
        """Returns the base recipe with one finalist's share of `--minutes`."""
        minutes = self.recipe.budget.minutes
        return self._base_recipe(minutes and minutes * ONE_RUN)

    def _limited_to_its_student(self, context: Context) -> "Search":
        """Makes the size of `--student` the upper end, if the command has one and gives no range."""
        recipe, student = self.recipe, self.recipe.student
        if recipe.budget.limits_size or self.settings.min_size or not (student.preset or student.checkpoint):
            return self
        config = context.builder.build(student, recipe.budget, recipe.export).student.config
        budget = replace(recipe.budget, max_params=cost.parameters(config))
        return replace(self, recipe=replace(recipe, budget=budget))

    def _with_default_family(self, context: Context) -> Context:
        """Returns the context that builds what `decoct distill` would, in the time of one finalist."""
        if asks_for_transformers(self.settings):
            return context
        return with_default_family(context, self._recipe_of_one_run())

    def _job_and_space(self, context: Context, clock: Clock) -> tuple[Job[Distillation], Space]:
        """Returns the job of the largest student, which is never trained, and the space around it."""
        job = student_job(self._base_recipe(), context, clock)
        return job, build_space(job, self.settings, self._sizes, self.fixed)

    def _run(self, context: Context, url: str, folder: Collection, clock: Clock) -> Study:
        minutes = self.recipe.budget.minutes
        job, space = self._job_and_space(self._with_default_family(context), clock)
        identity = self._identify(job, context, url, folder)
        if folder.finished(identity.request, self.settings.extent) and (study := _intact_study(folder)):
            return study
        is_resumed = folder.holds(identity.request)
        if self.storage and is_resumed and folder.would_clear(identity.request):
            raise DecoctError(
                "--overwrite does not delete a study in --storage, which others may share. "
                "To start a new one, add a new --name."
            )
        _check_before_work(job, minutes)
        is_kept = is_resumed and not folder.would_clear(identity.request)
        is_set_up = is_kept and "setup" in stored_notes(url, identity.name, self.settings.costs(self._sizes))
        if not is_set_up and _only_a_transformer_is_quick_enough(job):
            job, space = self._job_and_space(context, clock)

        with (
            folder.open(identity.request, self.settings.extent, identity.fingerprint),
            resumable(),
            open_store(url, identity.name, self.settings.costs(self._sizes)) as store,
            ExitStack() as stack,
        ):
            with store.lock():
                run_id = store.notes().get("run")
                # The first run stays the study's, though another machine may track to another store.
                remember = None if run_id else partial(store.note, "run")
                run = stack.enter_context(
                    track(
                        self.recipe.tracking, default_name=folder.out.name, run_id=run_id, remember=remember
                    )
                )
                write_atomically(folder.partial / RUN_ID, (run.key or "").encode())
                setup = store.notes().get("setup") or set_up(
                    job, space, self.settings, store, minutes, self.workers
                )
            recipe, context, held_out = self._label(setup, context, clock, not identity.fingerprint)
            spec = WorkerSpec(
                recipe=recipe,
                search=self.settings,
                setup=setup,
                inputs=context.data.inputs,
                plugins=self.plugins,
                storage=url,
                study=store.name,
                command=uuid.uuid4().hex,
                out=str(folder.out),
                workers=self.workers,
                started=time.time() - clock.seconds,
                deadline=self._deadline(context, clock),
                run_id=run.key,
                held_out=held_out,
            )
            _announce(spec, run, job)
            run_workers(spec, store, context.device)
            note("Timing the models side by side, and writing the report.")
            study = collect_results(spec, store, context, clock)
            publish(study, run, spec, store)
            if self.settings.finalists and not study.recommended:
                raise DeadEnd(f"No full run left a model; see {folder.out / 'report.html'}. {START_AGAIN}")
        if minutes and clock.seconds > 60 * minutes:
            warn(f"The study took {duration(clock.seconds)}, more than --minutes {minutes:g}.")
        return study

    def _identify(self, job: Job[Distillation], context: Context, url: str, folder: Collection) -> Identity:
        """Returns the identity of the study in `folder` if this command made it, or else a new one."""
        prefix = f"{self.recipe.tracking.name or DEFAULT_NAME}-" if self.storage else ""
        minutes = self.recipe.budget.minutes
        fingerprint = study_fingerprint(job, self.settings, self.fixed, minutes, prefix)
        stored = folder.stored()
        if stored.get("fingerprint"):
            if fingerprint.matches(stored["fingerprint"]):
                return Identity(stored["request"], fingerprint.record)
        elif stored and not folder.would_clear(stored["request"]):
            # An earlier decoct began it, which tried only Transformers. It is known by what else it stored.
            job, space = self._job_and_space(context, job.clock)
            old = Identity(stored["request"], None)
            setup = stored_notes(url, old.name, self.settings.costs(self._sizes)).get("setup")
            if (
                setup
                and old.prefix == prefix
                and is_setup_of(setup, space_to_data(space))
                and setup_agrees(setup, job, self.settings.short_share, timed=bool(minutes))
                and results_agree(folder.out, job, self._sizes)
            ):
                note(
                    f"{folder.out.name} has this command's search space. The earlier decoct that began it "
                    "kept no record of its teacher's weights or of most other settings: if you have changed "
                    "those, choose another --out."
                )
                return old
        return Identity.of(fingerprint, prefix)

    def _label(
        self, setup: dict[str, Any], context: Context, clock: Clock, check_rows: bool
    ) -> tuple[Recipe, Context, list[Input]]:
        """Labels the stored transfer set. Returns the trials' recipe and context, and the held-out rows."""
        data = replace(context.data.settings, max_rows=setup["max_rows"])
        base = with_stored_transfer(replace(self._base_recipe(), data=data), setup["transfer"])
        # A checkpoint may be taken further on another device.
        base = replace(base, training=replace(base.training, fixed_shapes=bool(setup.get("fixed_shapes"))))
        if data != context.data.settings:
            context = load_context(base, context.data.inputs, clock, context.backbone)
        job = student_job(base, self._with_default_family(context) if setup.get("hybrid") else context, clock)
        return base, context, label_rows(job, setup, check_rows)

    def _deadline(self, context: Context, clock: Clock) -> float | None:
        """Returns when the trials must end, on the wall clock, to leave time for timing and the report."""
        if not (minutes := self.recipe.budget.minutes):
            return None
        timing = 3 * Stopwatch(context, self.recipe.budget).tokens / context.teacher.scoring_speed()
        return time.time() + 60 * minutes - clock.seconds - timing - REPORT_SECONDS


def _intact_study(folder: Collection) -> Study | None:
    """Loads a finished study. With a damaged model it returns None, so that the model is fetched again."""
    if not (folder.out / STUDY).exists():
        return None
    study = Study.load(folder.out)
    for entry in study.entries:
        if entry.folder and (damage := damage_in(folder.out / entry.folder)):
            warn(f"{damage}.")
            return None
    note(f"{folder.out.name} already holds this study. To take it further, raise --trials.")
    return study


def _check_before_work(job: Job[Distillation], minutes: float | None) -> None:
    """Refuses a missing device, too few validation rows, mismatched labels, and impossible time limits."""
    recipe, context, corpus = job.recipe, job.learner.context, job.data.corpus
    choose_device(recipe.budget.latency_device)
    if not corpus.val:
        raise DecoctError("A search needs validation rows, and --data has too few to spare. Give --val.")
    seconds = job.learner.evaluator.unscored_tokens(for_selection=True) / context.teacher.scoring_speed()
    check_scoring_fits(minutes, seconds, len(corpus.val) + len(corpus.test))
    job.learner.evaluator.check_teacher()


def _only_a_transformer_is_quick_enough(job: Job[Distillation]) -> bool:
    """Whether no hybrid meets `--max-latency`. Raises an error if no student does."""
    if not job.recipe.budget.max_latency or job.recipe.student.preset or job.learner.pruner:
        return False
    with silence():
        quick = fit_latency(job.recipe, job.learner.context)
    return is_hybrid(job) and quick.preset not in LADDERS["hybrid"]


def _announce(spec: WorkerSpec, run: Run, job: Job[Distillation]) -> None:
    """Tells the user what will be run, and logs the study's settings in MLflow."""
    sizes = spec.sizes
    span = f"{count(sizes.least)} to {count(sizes.most)} parameters"
    if sizes.measure == "bytes":
        span = f"{size(sizes.least)} to {size(sizes.most)}"
    how_many = f"Short runs ({spec.trials})" if spec.trials else "Short runs"
    note(f"{how_many}, each {spec.rungs.short:.1%} of a full one, from {span}; then the best for longer.")
    space = {key: json.dumps(axis) for key, axis in spec.setup["space"].items()}
    settings = plain_data(spec.search) | {"space": space, "short_share": spec.rungs.short}
    run.params({"search": settings, "budget": plain_data(spec.recipe.budget)})
    log_lineage(job, run)
    run.tags({"role": "study", "optuna.study": spec.study})
