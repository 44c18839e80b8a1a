"""One distillation, in the order that its data flows.

files -> examples -> transfer set -> teacher signals -> student -> int8 -> model folder
"""

import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from tokenizers import Tokenizer

from compress import hub, inherit
from compress.errors import DecoctError
from compress.export.folder import save_student
from compress.hardware import hardware
from compress.runtime.folder import CARD, CONFIG, METRICS, RECIPE, shipped_bytes
from compress.vocabulary import plain
from distill import plan
from distill.assessment import Assessor
from distill.data.batches import Batches
from distill.data.corpus import Corpus, DataSettings, Inputs, split
from distill.data.tokens import align, encode
from distill.data.transfer import TransferSet, build_transfer_set
from distill.design import Design, Designer, inherit_weights
from distill.losses.objective import Objective
from distill.recipe import Recipe
from distill.recipe_sources import read_recipe
from distill.report.card import model_card, public_name
from distill.report.progress import count, note
from distill.report.result import Result
from distill.request import request_digest
from distill.teacher.labelling import Labeller, checked_runtime
from distill.teacher.model import Teacher, load_teacher
from distill.teacher.runtimes import has_bf16
from distill.teacher.signals import Lessons, cacheable, on_line
from distill.tracking import Run, track
from distill.trainer import Trainer, choose_device
from distill.workspace import CHECKPOINT, Workspace, write_atomically

_RUN_ID = "mlflow-run"


def distil(recipe: Recipe, inputs: Inputs, workspace: Workspace, started: float) -> Result:
    """Every check comes before `workspace.open`. `started` is the command's start, on the monotonic clock."""
    if not (name := recipe.teacher.name):
        raise DecoctError("Name a teacher: a hub id or a model folder, as in decoct distill TEACHER ...")
    device, clock = choose_device(recipe.training.device), plan.Clock(started)
    on_disk, before = hub.is_on_disk(name), time.monotonic()
    teacher = load_teacher(name)
    if not on_disk:
        clock.started += time.monotonic() - before
    job = Job.prepare(recipe, inputs, teacher, device, clock)
    request = request_digest(recipe, inputs, teacher, job.design)
    if workspace.finished(request):
        note(f"{workspace.out.name} already holds this command's model. To train again, add --overwrite.")
        return Result.load(workspace.out)

    with workspace.open(request):
        run_file = workspace.partial / _RUN_ID
        run_id = run_file.read_text() if run_file.exists() else None
        with track(recipe.tracking, default_name=workspace.out.name, run_id=run_id) as run:
            write_atomically(run_file, (run.id or "").encode())
            run.tags({f"data.{role}.{table.name}": table.digest for role, table in inputs.by_role()})
            run.tags({"teacher": public_name(name), "teacher.digest": teacher.digest})
            try:
                return job.run(workspace, run, request)
            except KeyboardInterrupt:
                note("Stopped. The same command resumes.")
                raise


@dataclass
class Job:
    """A checked run. Each phase writes into `recipe` what it has settled."""

    asked: Recipe
    recipe: Recipe
    inputs: Inputs
    teacher: Teacher
    corpus: Corpus
    design: Design
    objective: Objective
    device: torch.device
    clock: plan.Clock

    @classmethod
    def prepare(
        cls, asked: Recipe, inputs: Inputs, teacher: Teacher, device: torch.device, clock: plan.Clock
    ) -> "Job":
        recipe = plan.rows_for_the_clock(asked, sum(len(table.examples) for table in inputs.train), device)
        corpus = split(inputs, teacher.labels, recipe.data)
        torch.manual_seed(recipe.training.seed)
        length, precision = min(recipe.data.max_length, teacher.max_length), recipe.export.precision
        if length < recipe.data.max_length != DataSettings.max_length:
            note(f"The teacher reads at most {length} tokens, so data.max_length is lowered to that.")
        designer = Designer(teacher, corpus.train.texts, recipe.budget, precision, length)
        design = designer.design(recipe.student)
        inherited = inherit_weights(design, teacher, recipe.inherit)
        dimensions = teacher.dimensions
        components = min(recipe.teacher.components, dimensions.width)
        reduced = replace(dimensions, width=components or dimensions.width)
        objective = Objective(design.student, recipe.losses, reduced)
        if not (signals := objective.teacher_signals()):
            corpus = replace(corpus, train=corpus.train.take(np.flatnonzero(corpus.train.labelled)))
            if not corpus.train:
                raise DecoctError("These losses learn only from gold labels, and --data has none.")
            recipe = replace(recipe, transfer=replace(recipe.transfer, probes=0, augmented=0))
        # Some architectures do not show their attention, and say so only when asked for it.
        ids = torch.ones((1, 3), dtype=torch.int64)
        teacher.network(ids, ids, signals)
        note(design.description())
        recipe = replace(
            recipe,
            teacher=replace(recipe.teacher, components=components),
            data=replace(recipe.data, max_length=length),
            student=design.settings,
            inherit=inherited,
        )
        return cls(asked, recipe, inputs, teacher, corpus, design, objective, device, clock)

    def run(self, workspace: Workspace, run: Run, request: str) -> Result:
        if (settled := workspace.partial / RECIPE).exists():
            earlier, now = Recipe.from_data(read_recipe(settled)), self.recipe
            teacher = replace(now.teacher, runtime=earlier.teacher.runtime)
            self.recipe = replace(earlier, teacher=teacher, data=now.data, tracking=now.tracking)
        self.clock.phases["loading"] = self.clock.seconds
        with self.clock.phase("teacher"):
            assessor = Assessor(self.teacher, self.corpus, self.device)
            planner = self._planner(assessor)
            transfer = self._transfer_set(planner)
            validate = assessor.validation(self.design.student, self.design.tokenizer)
            lessons = self._lessons(transfer, planner)
        with self.clock.phase("training"):
            trainer = self._trainer(lessons, planner)
            self.recipe = self.recipe.settled_from(self.asked)
            write_atomically(settled, self.recipe.to_yaml().encode())
            run.params(self.recipe.to_data() | {"settled": {}})
            stages = plan.stages_of(self.recipe, len(trainer.batches))
            trainer.run(stages, workspace.partial / CHECKPOINT, run.metrics, validate)
        result = self._ship(workspace, assessor, transfer, run.id, request)
        figures = result.metrics() | {f"seconds/{name}": s for name, s in result.phase_seconds.items()}
        run.metrics({name: value for name, value in figures.items() if isinstance(value, int | float)})
        run.tags({"metric": result.metric, "scored_on": result.scored_on, "device": result.device})
        run.describe((workspace.out / CARD).read_text(encoding="utf-8").split("---\n\n", 1)[1])
        run.files(workspace.out / file for file in (CARD, CONFIG, METRICS, RECIPE))
        return result

    @property
    def _teacher_tokenizer(self) -> Tokenizer:
        return plain(self.teacher.tokenizer, self.recipe.data.max_length)

    def _planner(self, assessor: Assessor) -> plan.Planner:
        """Opens the teacher's runtime, and measures the speeds that the plan rests on."""
        settings, signals = self.recipe.teacher, self.objective.teacher_signals()
        stored, minutes = cacheable(signals, settings.components), self.recipe.budget.minutes
        sample = encode(self._teacher_tokenizer, self.corpus.train.texts[:500])
        wanted = settings if stored else replace(settings, runtime="torch")
        checked, labeller = checked_runtime(wanted, self.teacher, self.device, sample), None
        student = self.design.student.to(self.device)
        speed = plan.training_speed(student, sample, self.device)
        student_scoring = assessor.scored_ids.tokens / speed

        def scoring() -> float:
            return assessor.unread_tokens() / checked.torch_speed + student_scoring

        plan.check_scoring_fits(minutes, scoring(), len(self.corpus.scored))
        if stored:
            name = checked.runtime.name
            against = f", within {checked.drift:.3f} of torch's probabilities" if name != "torch" else ""
            note(f"Teacher: {count(self.teacher.parameters)} parameters, on {name}{against}.")
            labeller = Labeller(self.teacher, checked.runtime, stored.hidden, settings.components)
            self.recipe = replace(self.recipe, teacher=replace(settings, runtime=name))
        if on_line(signals, settings.components):
            speed = 1 / (1 / speed + 1 / checked.torch_speed)
        export = plan.export_seconds(student, checked.torch_speed)
        return plan.Planner(self.clock, minutes, labeller, checked.speed, speed, lambda: export + scoring())

    def _transfer_set(self, planner: plan.Planner) -> TransferSet:
        """Builds it, settles the training to suit it, and says what both will cost."""
        transfer = build_transfer_set(
            self.recipe.transfer,
            self.corpus,
            self.design.words,
            tokenizer=self._teacher_tokenizer,
            table=self.teacher.table,
            seed=self.recipe.data.seed,
            cost=partial(planner.cost, available=planner.available()),
        )
        counts, tokens = transfer.settings, transfer.teacher_ids.tokens
        training = plan.settle_training(self.recipe, self.design.student, tokens)
        self.recipe = replace(self.recipe, transfer=counts, training=training)
        sample = f", a seeded sample of all {len(self.corpus.train):,}" if counts.rows else ""
        note(
            f"Transfer set: {transfer.probes.start:,} rows{sample}, {counts.probes:,} probes and "
            f"{counts.augmented:,} augmented rows; {count(tokens)} tokens."
        )
        epochs = sum(plan.epochs_of(self.recipe, stage) for stage in self.recipe.stages.values())
        planner.announce(transfer.teacher_ids, epochs)
        return transfer

    def _lessons(self, transfer: TransferSet, planner: plan.Planner) -> Lessons:
        texts, tokenizer = transfer.rows.texts, self.design.tokenizer
        ids, places = encode(tokenizer, texts), align(tokenizer, self._teacher_tokenizer, texts)
        cached = planner.labeller.label(transfer.teacher_ids, "Labelling") if planner.labeller else None
        bf16 = has_bf16(self.device) and self.recipe.teacher.runtime != "torch"
        return Lessons(transfer, ids, places, self.teacher, cached, self.device, bf16)

    def _trainer(self, lessons: Lessons, planner: plan.Planner) -> Trainer:
        design, training = self.design, self.recipe.training
        if self.recipe.inherit.embeddings == "generated" and not design.pretrained:
            known, states = lessons.probe_states(design.tokenizer.encode("").ids)
            inherit.generate_embeddings(design.student, self.teacher.table[design.kept], states, known)
        if lessons.cached is not None:
            own_rows = lessons.cached.logits[: lessons.transfer.probes.start]
            self.recipe = plan.settle_temperature(self.recipe, own_rows)
            self.objective.use(self.recipe.losses)
        self.teacher.network.to(self.device)
        batches = Batches(lessons.ids.lengths, training.batch_tokens or 0, training.seed)
        trainer = Trainer(self.objective.to(self.device), lessons, batches, training)
        if planner.minutes is not None:
            stages = plan.stages_of(self.recipe, len(batches))
            needed = sum(stage.steps * trainer.seconds_a_step(stage.losses) for stage in stages)
            if (share := planner.available() / needed) < 1:
                note(
                    f"To end within --minutes {planner.minutes:g}, training takes {share:.0%} of its epochs."
                )
                self.recipe = plan.shortened(self.recipe, share)
            # The clock has become counts, which a repeat of the saved recipe must not shorten again.
            self.recipe = replace(self.recipe, budget=replace(self.recipe.budget, minutes=None))
        return trainer

    def _ship(
        self,
        workspace: Workspace,
        assessor: Assessor,
        transfer: TransferSet,
        run_id: str | None,
        request: str,
    ) -> Result:
        recipe, student, tokenizer = self.recipe, self.design.student, self.design.tokenizer
        folder, labels = workspace.staging(), self.teacher.labels
        note("Exporting and scoring.")
        with self.clock.phase("export and scoring"):
            inherit.fold_embeddings(student)
            save_student(folder, student, tokenizer, labels, recipe.export.precision)
            _check_size(folder, recipe)
            figures = assessor.figures(folder, student, tokenizer)
        result = Result(
            folder=workspace.out,
            **figures,
            precision=recipe.export.precision,
            seconds=round(self.clock.seconds, 1),
            phase_seconds={name: round(seconds, 1) for name, seconds in self.clock.phases.items()},
            transfer_rows=len(transfer.rows),
            transfer_tokens=transfer.teacher_ids.tokens,
            device=torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "the CPU",
            hardware=hardware(),
            run_id=run_id,
            request=request,
        )
        result.save(folder)
        (folder / RECIPE).write_text(recipe.to_yaml(), encoding="utf-8")
        start, tables = recipe.student.checkpoint, self.inputs.by_role()
        card = model_card(result, student.config, labels, self.teacher.name, start, tables)
        (folder / CARD).write_text(card, encoding="utf-8", errors="replace")
        workspace.publish()
        return result


def _check_size(folder: Path, recipe: Recipe) -> None:
    """The student was sized by an upper bound; this holds that bound to the real files."""
    if (most := recipe.budget.max_size) and (actual := shipped_bytes(folder)) > most:
        raise DecoctError(
            f"The exported model takes {actual:,} bytes, more than the {most:,} that it was sized for. "
            f"Repeat the command with --overwrite and a --max-size of {2 * most - actual:,}."
        )
