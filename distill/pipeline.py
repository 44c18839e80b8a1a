"""One distillation, in the order that its data flows.

files -> examples -> transfer set -> teacher signals -> student -> int8 -> model folder
"""

import hashlib
import json
import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from compress import cost, hub, inherit
from compress.errors import DecoctError
from compress.export.folder import save_student
from compress.runtime.folder import CARD, CONFIG, METRICS, RECIPE, shipped_bytes
from compress.vocabulary import plain
from distill import plan
from distill.assessment import Assessor
from distill.data.batches import Batches
from distill.data.corpus import Corpus, Inputs, split
from distill.data.tokens import Ragged, align, encode
from distill.data.transfer import TransferSet, build_transfer_set
from distill.design import Design, Designer, inherit_weights
from distill.losses.objective import Objective
from distill.recipe import Recipe, read_recipe
from distill.report.card import model_card, public_name
from distill.report.progress import count, note
from distill.report.result import Result
from distill.teacher.labelling import Labeller, checked_runtime
from distill.teacher.model import Teacher, load_teacher
from distill.teacher.signals import Lessons, cacheable, on_line
from distill.tracking import Run, hardware, track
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
    request = _request(recipe, inputs, teacher)
    if workspace.finished(request):
        note(f"{workspace.out.name} already holds this command's model. To train again, add --overwrite.")
        return Result.load(workspace.out)

    job = Job.prepare(recipe, inputs, teacher, device, clock)
    with workspace.open(request):
        run_file = workspace.partial / _RUN_ID
        run_id = run_file.read_text() if run_file.exists() else None
        with track(recipe.tracking, default_name=workspace.out.name, run_id=run_id) as run:
            write_atomically(run_file, (run.id or "").encode())
            run.tags({f"data.{role}.{table.name}": table.digest for role, table in inputs.by_role()})
            run.tags({"teacher": public_name(name), "teacher.digest": teacher.digest})
            return job.run(workspace, run, request)


@dataclass
class Job:
    """A checked run. Each phase writes into `recipe` what it has settled."""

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
        cls, recipe: Recipe, inputs: Inputs, teacher: Teacher, device: torch.device, clock: plan.Clock
    ) -> "Job":
        recipe = plan.rows_for_the_clock(recipe, sum(len(table.examples) for table in inputs.train), device)
        corpus = split(inputs, teacher.labels, recipe.data)
        torch.manual_seed(recipe.training.seed)
        length, precision = min(recipe.data.max_length, teacher.max_length), recipe.export.precision
        design = Designer(teacher, corpus.train.texts, recipe.budget, precision, length).design(
            recipe.student
        )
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
        config = design.student.config
        note(
            f"Student: {design.settings.checkpoint or design.settings.preset}, "
            f"{count(cost.parameters(config))} parameters, {config.vocab_size:,} tokens."
        )
        recipe = replace(
            recipe,
            teacher=replace(recipe.teacher, components=components),
            data=replace(recipe.data, max_length=length),
            student=design.settings,
            inherit=inherited,
        )
        return cls(recipe, inputs, teacher, corpus, design, objective, device, clock)

    def run(self, workspace: Workspace, run: Run, request: str) -> Result:
        if (settled := workspace.partial / RECIPE).exists():
            earlier, now = Recipe.from_data(read_recipe(settled)), self.recipe
            teacher = replace(now.teacher, runtime=earlier.teacher.runtime)
            self.recipe = replace(earlier, teacher=teacher, data=now.data, tracking=now.tracking)
        self.clock.phases["loading"] = self.clock.seconds
        with self.clock.phase("teacher"):
            assessor = Assessor.of(self.teacher, self.corpus, self.device)
            lessons, planner = self._lessons()
        with self.clock.phase("training"):
            trainer = self._trainer(lessons, planner)
            write_atomically(settled, self.recipe.to_yaml().encode())
            run.params(self.recipe.to_data())
            validate = assessor.validation(self.design.student, self.design.tokenizer)
            stages = plan.stages_of(self.recipe, len(trainer.batches))
            trainer.run(stages, workspace.partial / CHECKPOINT, run.metrics, validate)
        result = self._ship(workspace, assessor, lessons.transfer, run.id, request)
        figures = result.metrics() | {f"seconds/{name}": s for name, s in result.phase_seconds.items()}
        run.metrics({name: value for name, value in figures.items() if isinstance(value, int | float)})
        run.tags({"metric": result.metric, "scored_on": result.scored_on, "device": result.device})
        run.describe((workspace.out / CARD).read_text(encoding="utf-8").split("---\n\n", 1)[1])
        run.files(workspace.out / file for file in (CARD, CONFIG, METRICS, RECIPE))
        return result

    def _lessons(self) -> tuple[Lessons, plan.Planner]:
        """Builds the transfer set, says what it will cost, and has the teacher label it."""
        teacher, design, train = self.teacher, self.design, self.corpus.train
        tokenizer = plain(teacher.tokenizer, self.recipe.data.max_length)
        planner = self._planner(encode(tokenizer, train.texts[:500]))
        transfer = build_transfer_set(
            self.recipe.transfer,
            self.corpus,
            design.words,
            tokenizer=tokenizer,
            table=teacher.table,
            seed=self.recipe.data.seed,
            cost=partial(planner.cost, available=planner.available()),
        )
        texts, counts = transfer.rows.texts, transfer.settings
        ids, places = encode(design.tokenizer, texts), align(design.tokenizer, tokenizer, texts)
        pretrained = design.pretrained or self.recipe.inherit.blocks
        training = plan.settle_training(self.recipe.training, design.student, pretrained, ids.tokens)
        self.recipe = replace(self.recipe, transfer=counts, training=training)

        sample = f", a seeded sample of all {len(train):,}" if counts.rows else ""
        note(
            f"Transfer set: {transfer.probes.start:,} rows{sample}, {counts.probes:,} probes and "
            f"{counts.augmented:,} augmented rows; {count(transfer.teacher_ids.tokens)} tokens."
        )
        epochs = sum(plan.epochs_of(self.recipe, stage) for stage in self.recipe.stages.values())
        planner.announce(transfer.teacher_ids, epochs)
        cached = planner.labeller.label(transfer.teacher_ids, "Labelling") if planner.labeller else None
        return Lessons(transfer, ids, places, teacher, cached, self.device), planner

    def _planner(self, sample: Ragged) -> plan.Planner:
        """Opens the teacher's runtime, and measures the speeds that the plan rests on."""
        settings, signals = self.recipe.teacher, self.objective.teacher_signals()
        stored = cacheable(signals, settings.components)
        checked = checked_runtime(
            settings if stored else replace(settings, runtime="torch"), self.teacher, self.device, sample
        )
        labeller = None
        if stored:
            name = checked.runtime.name
            against = f", within {checked.drift:.3f} of torch's probabilities" if name != "torch" else ""
            note(f"Teacher: {count(self.teacher.parameters)} parameters, on {name}{against}.")
            labeller = Labeller(self.teacher, checked.runtime, stored.hidden, settings.components)
            self.recipe = replace(self.recipe, teacher=replace(settings, runtime=name))
        student = self.design.student.to(self.device)
        speed = plan.training_speed(student, self.device)
        scored_tokens = len(self.corpus.scored) * sample.tokens // len(sample)
        finishing = plan.finishing_seconds(student, scored_tokens, speed, checked.torch_speed)
        if on_line(signals, settings.components):
            speed = 1 / (1 / speed + 1 / checked.torch_speed)
        return plan.Planner(self.clock, self.recipe.budget.minutes, labeller, checked.speed, speed, finishing)

    def _trainer(self, lessons: Lessons, planner: plan.Planner) -> Trainer:
        design, training = self.design, self.recipe.training
        if self.recipe.inherit.embeddings == "generated" and not design.pretrained:
            known, states = lessons.probe_states(design.tokenizer.encode("").ids)
            inherit.generate_embeddings(design.student, self.teacher.table[design.kept], states, known)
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


def _request(recipe: Recipe, inputs: Inputs, teacher: Teacher) -> str:
    """A digest of what decides the model: content, and not where it lies or what the run is called."""
    settings = recipe.to_data()
    del settings["tracking"], settings["teacher"]["name"]
    settings["data"] |= {"train": None, "val": None, "test": None}
    content = [settings, teacher.digest, [(role, table.digest) for role, table in inputs.by_role()]]
    # Unsorted, since the order of the stages matters.
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()
