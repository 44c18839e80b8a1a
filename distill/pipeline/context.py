"""Loads the teacher and splits the data. It is done once, however many students follow."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from compress.errors import DecoctError
from compress.paths import expanded
from compress.vocabulary.tokens import plain
from distill.config.recipe import Recipe
from distill.config.sections import DataSettings
from distill.data.rows import Rows, has_gold
from distill.host.devices import choose_device
from distill.host.progress import note
from distill.pipeline.data import PreparedData, limit_rows
from distill.pipeline.evaluator import Evaluator
from distill.pipeline.time_budget import Clock
from distill.report.finetuned import Finetuned
from distill.report.origin import public_name
from distill.students.builder import StudentBuilder
from distill.students.generators import GeneratorBuilder
from distill.tasks import task_for
from distill.tasks.similarity import Pretraining
from distill.teachers.answers.opening import given_answers, gives_only_answers
from distill.teachers.answers.source import NO_ANSWER
from distill.teachers.answers.store import load_answers
from distill.teachers.assisted import AssistedTeacher
from distill.teachers.backbone import Backbone, load_backbone
from distill.teachers.base import Teacher
from distill.teachers.networks import EncoderTeacher, GenerativeTeacher
from distill.transfer.corpus import Corpus, Inputs, for_training, resolve_val_rows, split
from distill.transfer.task_inference import glue_metric, may_abstain, reads_pairs


@dataclass(frozen=True)
class Context:
    """What all the students of one command share."""

    data: PreparedData
    teacher: Teacher
    backbone: Backbone
    builder: StudentBuilder
    device: torch.device
    # The baseline's score, which is known where the teacher was fine-tuned here, on the same rows.
    tfidf_score: float | None = None

    @property
    def evaluator(self) -> Evaluator:
        return Evaluator(self.data, self.teacher, self.backbone)


def load_context(recipe: Recipe, inputs: Inputs, clock: Clock, backbone: Backbone | None = None) -> Context:
    """Loads the recipe's teacher, unless its `backbone` is given, and splits the rows for its task."""
    device = choose_device(recipe.training.device)
    backbone = backbone or _load(recipe, clock)
    data = _prepare_data(recipe, inputs, backbone, device)
    texts, length = data.corpus.train.texts, data.settings.max_length
    dimensions = _checked_dimensions(recipe, backbone)
    if backbone.task.generates:
        generator = GenerativeTeacher(backbone, device, data.sample, recipe.generation.top_k)
        return Context(data, generator, backbone, GeneratorBuilder(backbone, texts, length), device)
    teacher: Teacher = EncoderTeacher(backbone, device, data.sample)
    if recipe.asking.assistant:
        teacher = _assisted(teacher, expanded(recipe.asking.assistant), data)
        data = replace(data, corpus=_with_scorable_rows(data, teacher))
    headless = recipe.general and "soft" not in recipe.losses
    builder = StudentBuilder(backbone, texts, length, dimensions, recipe.general, headless)
    return Context(data, teacher, backbone, builder, device)


def _load(recipe: Recipe, clock: Clock) -> Backbone:
    asked = recipe.teacher
    if recipe.asking.assistant:
        return load_backbone(recipe.asking.assistant, recipe.task)
    if not asked.name:
        raise DecoctError(
            "Name a teacher: a hub id or a model folder, as in decoct distill TEACHER ...\n"
            "Or give --data with labels, and one is made from them."
        )
    if gives_only_answers(asked.name, bool(asked.labels)):
        raise DecoctError(
            f"{public_name(asked.name)} gives only answers. Run decoct distill with it once, and name the "
            "assistant's folder as the teacher here."
        )
    with clock.excluding_download(asked.name):
        backbone = load_backbone(
            asked.name, recipe.task, asked.labels, asked.hypothesis, recipe.generation.prefix
        )
    if backbone.task.generates and not recipe.task:
        raise DecoctError(
            f"{asked.name} is a generator. Name its task in the recipe: task: {backbone.task.name}"
        )
    return backbone


def _prepare_data(recipe: Recipe, inputs: Inputs, backbone: Backbone, device: torch.device) -> PreparedData:
    """Splits the rows. Also tells the backbone what only the data can say of its task."""
    settings, is_sampled = limit_rows(recipe, inputs, device)
    pairs = reads_pairs(backbone.task, inputs) and not backbone.is_zero_shot
    backbone.set_task(pairs=pairs, abstains=may_abstain(backbone.task, inputs, settings))
    spec = backbone.task
    task = task_for(spec, backbone.labels, recipe.metric or glue_metric(inputs.train[0], spec))
    if recipe.general:
        task = Pretraining(spec, backbone.labels, task.metric)
    length = min(settings.max_length, backbone.max_length)
    if length < settings.max_length != DataSettings.max_length:
        note(f"The teacher reads at most {length} tokens, so data.max_length is lowered to that.")
    tokenizer = plain(backbone.tokenizer, length)
    settings = resolve_val_rows(settings, inputs, task)
    corpus = split(
        inputs, task, settings, recipe.guarantee, recipe.asking if recipe.asking.assistant else None
    )
    corpus = for_training(corpus, task, tokenizer)
    return PreparedData(inputs, replace(settings, max_length=length), task, corpus, tokenizer, is_sampled)


def _assisted(assistant: Teacher, folder: Path, data: PreparedData) -> AssistedTeacher:
    """Returns the teacher that the assistant in `folder` learnt from, with its stored and given answers."""
    metrics = Finetuned.load(folder)
    asking: dict[str, Any] = metrics.asking | {"assistant_score": metrics.score}
    answers = {text: each.answer for text, each in load_answers(asking["fingerprints"]).items()}
    answers |= given_answers(data.inputs.tables, data.task.labels, data.settings.label_map)
    return AssistedTeacher(assistant, answers, asking)


def _with_scorable_rows(data: PreparedData, teacher: Teacher) -> Corpus:
    """Returns the corpus without the held-out rows that have neither gold nor the teacher's answer."""

    def scorable(rows: Rows) -> Rows:
        answered = has_gold(teacher.decisions(data.task, rows, ""))
        return rows.take(np.flatnonzero(rows.labelled | answered))

    corpus = replace(data.corpus, val=scorable(data.corpus.val), test=scorable(data.corpus.test))
    lost = len(data.corpus.scored) - len(corpus.scored)
    if lost and not corpus.scored.labelled.any():
        return replace(corpus, unscored=corpus.unscored | {NO_ANSWER: lost})
    return corpus


def _checked_dimensions(recipe: Recipe, backbone: Backbone) -> int | None:
    """Returns `--dimensions`, the size to which an embedder's vectors are reduced, if it can be used."""
    asked, most = recipe.teacher.dimensions, backbone.dimensions.labels
    if asked and backbone.task.output != "vector":
        raise DecoctError(f"--dimensions is for embeddings, and the task is {backbone.task.name}.")
    if asked and recipe.general and "soft" not in recipe.losses:
        raise DecoctError("teacher.dimensions needs the soft loss, which alone trains the student's head.")
    if asked and asked > most:
        raise DecoctError(f"--dimensions must be at most the teacher's {most}, not {asked}.")
    return asked
