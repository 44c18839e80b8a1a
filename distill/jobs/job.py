"""One student's distillation, in the order that its data flows.

files -> examples -> transfer set -> teacher signals -> student -> int8 -> model folder
"""

from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from compress import inherit
from compress.bench.gpu import gpu_latency
from compress.bench.hardware import hardware
from compress.errors import DecoctError
from compress.paths import write_atomically
from compress.runtime.folder import CARD, CONFIG, METRICS, RECIPE
from distill.data.batches import Batches, batch_inputs
from distill.data.tokens import align, encode
from distill.host.devices import device_name, has_bf16
from distill.host.processes import ALONE, Peers, peers
from distill.host.progress import count, note, warn
from distill.host.workspace import CHECKPOINT, Workspace
from distill.jobs import plan
from distill.jobs import writing as course
from distill.jobs.cuts import Pruner
from distill.jobs.groundwork import Groundwork
from distill.jobs.latency import Stopwatch
from distill.jobs.pretraining import HELD_OUT_TOKENS, held_out_losses, held_out_set
from distill.jobs.shipping import ship
from distill.losses.objective import Objective
from distill.recipe.schema import Recipe
from distill.recipe.sources import read_recipe, read_yaml
from distill.report.card import model_card, public_name
from distill.report.result import Result
from distill.students.design import Design, StudentSettings, inherit_weights
from distill.students.heads import reduced_vectors, start_head
from distill.teacher.labelling import Labeller
from distill.teacher.lessons import Lessons, cacheable, on_line
from distill.teacher.sharing import label_together
from distill.teacher.writing_lessons import WritingLessons
from distill.tracking import Run
from distill.training.trainer import Stage, Trainer
from distill.transfer.balance import copies
from distill.transfer.building import TransferSet
from distill.transfer.corpus import Corpus


@dataclass
class Job:
    """A checked run. Each phase writes into `recipe` what it has settled. An `idle` one trains nothing."""

    asked: Recipe
    recipe: Recipe
    ground: Groundwork
    corpus: Corpus
    design: Design
    objective: Objective
    clock: plan.Clock
    pruner: Pruner | None = None
    idle: bool = False
    # Of a general student: each term before training and after.
    held_out: dict[str, list[float]] = field(default_factory=dict)

    @classmethod
    def prepare(
        cls, asked: Recipe, ground: Groundwork, clock: plan.Clock, student: StudentSettings | None = None
    ) -> "Job":
        """Makes every check, and writes nothing. `student` replaces the recipe's."""
        recipe, teacher, corpus = asked, ground.teacher, ground.corpus
        torch.manual_seed(recipe.training.seed)
        prune = recipe.prune if recipe.prunes else None
        design = ground.designer.design(student or recipe.student, recipe.budget, recipe.export, prune)
        inherited = inherit_weights(design, teacher, recipe.inherit)
        dimensions = teacher.dimensions
        components = min(recipe.teacher.components, dimensions.width)
        reduced = replace(dimensions, width=components or dimensions.width)
        objective = Objective(design.student, recipe.losses, reduced)
        objective.attach(design.tokenizer)
        if not (signals := objective.teacher_signals()):
            if not (recipe.general or corpus.train.labelled.any()):
                raise DecoctError("These losses learn the task only from gold labels, and --data has none.")
            if not objective.self_supervised:
                corpus = replace(corpus, train=corpus.train.take(np.flatnonzero(corpus.train.labelled)))
            recipe = replace(recipe, transfer=replace(recipe.transfer, probes=0, augmented=0))
        # Some architectures do not show their attention, and say so only when asked for it.
        ids, mask, segments = batch_inputs(
            ground.sample, np.arange(1), next(teacher.network.parameters()).device
        )
        if not teacher.task.generates:
            teacher.network(ids, mask.long(), signals, segments)
        ground.balances(recipe.transfer)
        recipe = replace(
            recipe,
            teacher=replace(recipe.teacher, components=components),
            task=teacher.task.name,
            data=ground.data,
            student=design.settings,
            inherit=inherited,
            prune=design.prune or recipe.prune,
        )
        pruner = Pruner(recipe, ground, design) if prune else None
        return cls(asked, recipe, ground, corpus, design, objective, clock, pruner)

    @property
    def group(self) -> Peers:
        return ALONE if self.idle else peers()

    def run(self, workspace: Workspace, run: Run, request: str) -> Result:
        """Trains, and publishes the model folder. `workspace` is open."""
        transfer = self.train(run, workspace.partial)
        result = self._ship(workspace, transfer, run, request)
        figures = result.metrics() | {f"seconds/{name}": s for name, s in result.phase_seconds.items()}
        run.metrics({name: value for name, value in figures.items() if isinstance(value, int | float)})
        run.tags({"metric": result.metric, "scored_on": result.scored_on, "device": result.device})
        run.describe((workspace.out / CARD).read_text(encoding="utf-8").split("---\n\n", 1)[1])
        run.files(workspace.out / file for file in (CARD, CONFIG, METRICS, RECIPE))
        run.model(workspace.out)
        return result

    def train(self, run: Run, saves: Path | None) -> TransferSet:
        """Leaves `design.student` trained. `saves` is a folder to resume from, and to save to."""
        if saves and (saves / RECIPE).exists():
            earlier, now = Recipe.from_data(read_recipe(saves / RECIPE)), self.recipe
            teacher = replace(now.teacher, runtime=earlier.teacher.runtime)
            self.recipe = replace(earlier, teacher=teacher, data=now.data, tracking=now.tracking)
        run.tags(self.ground.tags())
        self.clock.phases["loading"] = self.clock.seconds - sum(self.clock.phases.values())
        with self.clock.phase("teacher"):
            planner = self.planner()
            transfer = self.transfer_set(planner)
            planner.announce(transfer.teacher_ids, plan.epochs_in_all(self.recipe))
            self.group.summon("student", self.recipe.to_yaml())
            writing = self._writing_lessons(transfer) if self.ground.teacher.task.generates else None
            validate = (
                dict
                if self.group.rank
                else self.ground.assessor.validation(lambda: self.objective.student, self.design.tokenizer)
            )
            lessons = writing or self._lessons(transfer, planner)
            unseen = held_out_set(self.corpus.scored, self.ground.tokenizer) if self.recipe.general else None
            held_out = unseen and self._lessons(unseen, planner)
        with self.clock.phase("training"):
            trainer = self._trainer(lessons, planner)
            settled = self.group.broadcast(
                (recipe := self.recipe.settled_from(self.asked)).to_yaml().encode()
            )
            self.recipe = Recipe.from_data(read_yaml(settled, RECIPE)) if self.group.rank else recipe
            if saves:
                write_atomically(saves / RECIPE, self.recipe.to_yaml().encode())
            run.params(self.recipe.to_data() | {"settled": {}})
            before = held_out_losses(self.objective, held_out) if held_out else {}
            trainer.run(self._stages(trainer, lessons), saves and saves / CHECKPOINT, run.metrics, validate)
            after = held_out_losses(self.objective, held_out) if held_out else {}
            self.held_out = {name: [before[name], after[name]] for name in after}
            run.metrics({f"held_out/{name}": value for name, value in after.items()})
        self.design = replace(self.design, student=self.objective.student)
        inherit.fold_embeddings(self.design.student)
        if not self.group.rank:
            self.ground.assessor.choose_thresholds(self.design.student, self.design.tokenizer)
        return transfer

    def log_gpu_latency(self, run: Run) -> dict[str, float]:
        """Of the trained student, on whichever GPU there is, even if training was on the CPU."""
        if not torch.cuda.is_available() or self.ground.teacher.task.generates:
            return {}
        device = self.ground.device if self.ground.device.type == "cuda" else torch.device("cuda")
        rows = encode(self.design.tokenizer, self.ground.steering_texts()[:50])
        try:
            figures, tags = gpu_latency(self.design.student, [row.tolist() for row in rows], device)
        except RuntimeError as error:
            warn(f"GPU latency could not be measured: {error!r:.200}")
            return {}
        run.metrics(figures)
        run.tags(tags)
        return figures

    def planner(self) -> plan.Planner:
        """Opens the teacher's runtime, and measures the speeds that the plan rests on."""
        if self.ground.teacher.task.generates:
            return course.planner(self.recipe, self.ground, self.objective, self.clock)
        settings, signals = self.recipe.teacher, self.objective.teacher_signals()
        stored, minutes = cacheable(signals, settings.components), self.recipe.budget.minutes
        assessor, teacher, sample = self.ground.assessor, self.ground.teacher, self.ground.sample
        checked = self.ground.runtime(settings if stored else replace(settings, runtime="torch"))
        student, labeller = self.design.student.to(self.ground.device), None
        speed = plan.training_speed(self.objective, sample, self.ground.device)
        student_scoring = (assessor.scored_ids.tokens + HELD_OUT_TOKENS * self.recipe.general) / speed

        def scoring() -> float:
            return assessor.unread_tokens() / checked.torch_speed + student_scoring

        plan.check_scoring_fits(minutes, scoring(), len(self.corpus.scored))
        if stored:
            name = checked.runtime.name
            against = f", within {checked.drift:.3f} of torch's outputs" if name != "torch" else ""
            note(f"Teacher: {count(teacher.parameters)} parameters, on {name}{against}.")
            labeller = Labeller(teacher, checked.runtime, stored.hidden, settings.components)
            self.recipe = replace(self.recipe, teacher=replace(settings, runtime=name))
        if on_line(signals, settings.components):
            speed = 1 / (1 / speed + 1 / checked.torch_speed)
        export = plan.export_seconds(student, checked.torch_speed)
        if self.pruner:
            speed /= self.pruner.work_share()
        epochs = plan.epochs_to_allow_for(self.recipe, student)
        return plan.Planner(
            self.clock, minutes, labeller, checked.speed, speed, lambda: export + scoring(), epochs
        )

    def transfer_set(self, planner: plan.Planner) -> TransferSet:
        """Builds it, and settles the training to suit it."""
        costs = partial(planner.cost, available=planner.available())
        transfer = self.ground.transfer_set(
            self.recipe.transfer, self.corpus, self.design.words, costs, planner.labeller, planner.growth()
        )
        counts, tokens = transfer.settings, transfer.teacher_ids.tokens
        training = plan.settle_training(self.recipe, self.design.student, tokens, planner.most_epochs())
        self.recipe = replace(self.recipe, transfer=counts, training=training)
        sample = f", a seeded sample of all {len(self.corpus.train):,}" if counts.rows else ""
        note(
            f"Transfer set: {transfer.probes.start:,} rows{sample}, {counts.probes:,} probes and "
            f"{counts.augmented:,} augmented rows; {count(tokens)} tokens."
        )
        return transfer

    def _writing_lessons(self, transfer: TransferSet) -> WritingLessons:
        ground = self.ground
        script = course.script(transfer, ground, bool(self.objective.teacher_signals()), self.group)
        design = self.design = course.redesigned(self.design, script, self.asked, ground, self.group)
        inherit_weights(design, ground.teacher, self.recipe.inherit)
        self.objective.replace(design.student)
        self.recipe = replace(self.recipe, student=design.settings)
        return WritingLessons(
            script, ground.tokenizer, design.tokenizer, design.student.config, ground.device
        )

    def _lessons(self, transfer: TransferSet, planner: plan.Planner) -> Lessons:
        texts, tokenizer = transfer.rows.texts, self.design.tokenizer
        ids, places = encode(tokenizer, texts), align(tokenizer, self.ground.tokenizer, texts)
        self.group.check_same(ids.digest() + transfer.teacher_ids.digest())
        cached = None
        if isinstance(planner.labeller, Labeller):
            cached = label_together(planner.labeller, transfer.teacher_ids, "Labelling", self.group)
        if (
            cached
            and self.recipe.teacher.dimensions
            and self.design.student.config.outputs < cached.logits.shape[1]
        ):
            own_rows = transfer.probes.start
            cached = replace(
                cached, logits=reduced_vectors(cached.logits, own_rows, self.design.student.config)
            )
        bf16 = has_bf16(self.ground.device) and self.recipe.teacher.runtime != "torch"
        targets = self.ground.rules.targets(transfer.rows, tokenizer)
        return Lessons(transfer, ids, places, self.ground.teacher, cached, self.ground.device, bf16, targets)

    def _batches(self, lessons: Lessons | WritingLessons) -> Batches:
        """Also starts the student and the losses from what the teacher has said."""
        design, training = self.design, self.recipe.training
        if self.recipe.inherit.embeddings == "generated" and not design.settings.checkpoint:
            known = states = torch.empty(0)
            if isinstance(lessons, Lessons):
                known, states = lessons.probe_states(design.tokenizer.encode("").ids)
            table = self.ground.teacher.table[design.kept]
            inherit.generate_embeddings(design.student, table, states, known, self.recipe.inherit)
        self.objective.attach(design.tokenizer)
        repeats, task = None, design.student.config.task
        if isinstance(lessons, WritingLessons):
            self.recipe = plan.settle_temperature(self.recipe, np.empty(0), task)
            self.objective.use(self.recipe.losses)
            return lessons.batches(training.batch_tokens or 0, training.seed)
        if lessons.cached is not None:
            logits, own = lessons.cached.logits, lessons.transfer.probes.start
            own_rows = logits[: lessons.transfer.teacher_ids.bounds[own] if task.per_token else own]
            self.recipe = plan.settle_temperature(self.recipe, own_rows, task)
            self.objective.use(self.recipe.losses)
            if task.continuous and not (self.idle or self.ground.designer.headless):
                start_head(design, lessons)
            repeats = copies(logits, task) if self.ground.balances(self.recipe.transfer) else None
        return Batches(lessons.ids.lengths, training.batch_tokens or 0, training.seed, repeats)

    def _trainer(self, lessons: Lessons | WritingLessons, planner: plan.Planner) -> Trainer:
        batches, training = self._batches(lessons), self.recipe.training
        self.ground.teacher.network.to(self.ground.device)
        trainer = Trainer(self.objective.to(self.ground.device), lessons, batches, training, self.group)
        if planner.minutes is not None:
            stages, trial = plan.stages_of(self.recipe, len(batches)), planner.available() * plan.TRIAL_SHARE
            needed = sum(stage.steps * trainer.seconds_a_step(stage.losses, trial) for stage in stages)
            needed *= self.pruner.work_share() if self.pruner else 1
            if (share := planner.available() / needed) < 1:
                self.recipe = plan.shortened(self.recipe, share)
                epochs = plan.epochs_in_all(self.recipe)
                note(f"To end within --minutes {planner.minutes:g}, training takes {epochs:.3g} epochs.")
            # The clock has become counts, which a repeat of the saved recipe must not shorten again.
            self.recipe = replace(self.recipe, budget=replace(self.recipe.budget, minutes=None))
        return trainer

    def _stages(self, trainer: Trainer, lessons: Lessons | WritingLessons) -> list[Stage]:
        stages = [] if self.idle else plan.stages_of(self.recipe, len(trainer.batches))
        if not (self.pruner and stages and isinstance(lessons, Lessons)):
            return stages
        return self.pruner.with_cuts(
            stages, self.objective, lessons, lessons.ids.tokens // len(trainer.batches)
        )

    def _ship(self, workspace: Workspace, transfer: TransferSet, run: Run, request: str) -> Result:
        recipe, student, tokenizer = self.recipe, self.design.student, self.design.tokenizer
        folder, teacher, device = workspace.staging(), self.ground.teacher, self.ground.device
        note("Exporting and scoring.")
        with self.clock.phase("export and scoring"):
            texts, model = self.ground.steering_texts(), (student, tokenizer, teacher.labels)
            tuning = ship(folder, *model, settings=recipe.export, budget=recipe.budget, texts=texts)
            assert tuning is not None
            figures = self.ground.assessor.figures(folder, student, tokenizer)
            budget_p95, gpu = self._check_latency(folder), self.log_gpu_latency(run)
        result = Result(
            folder=workspace.out,
            **figures,
            precision=recipe.export.precision,
            seconds=round(self.clock.seconds, 1),
            phase_seconds={name: round(seconds, 1) for name, seconds in self.clock.phases.items()},
            transfer_rows=len(transfer.rows),
            transfer_tokens=transfer.teacher_ids.tokens,
            device=device_name(device),
            hardware=hardware(),
            run_id=run.id,
            request=request,
            original_rows=transfer.probes.start,
            augmented_rows=len(transfer.rows) - transfer.probes.stop,
            started_from=recipe.student.checkpoint and public_name(recipe.student.checkpoint),
            budget_p95_ms=budget_p95,
            gpu=gpu,
            quantisation=asdict(tuning),
            tfidf_score=self.ground.tfidf_score,
            held_out_losses=self.held_out,
        )
        result.save(folder)
        if recipe.export.precision.startswith("int"):
            export = replace(recipe.export, arithmetic=tuning.arithmetic)
            recipe = replace(recipe, export=export).settled_from(self.asked)
        (folder / RECIPE).write_text(recipe.to_yaml(), encoding="utf-8")
        start, tables = recipe.student.checkpoint, self.ground.inputs.by_role()
        taught = bool(self.objective.teacher_signals()) or not recipe.general
        card = model_card(result, student.config, teacher.labels, teacher.name, start, tables, taught)
        (folder / CARD).write_text(card, encoding="utf-8", errors="replace")
        workspace.publish()
        return result

    def _check_latency(self, folder: Path) -> float | None:
        """A miss is only a warning, since it may be the machine's, and the model is trained."""
        if not (limit := self.recipe.budget.max_latency):
            return None
        taken = Stopwatch(self.ground, self.recipe.budget).time_against(folder, limit).p95_ms
        if taken > limit:
            warn(
                f"The model takes {taken:.3g} ms at p95, over --max-latency {limit:g}ms, which it met "
                "before training. If the machine was busy, time it again with decoct bench."
            )
        return round(taken, 4)
