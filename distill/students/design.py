"""Settles which student a run trains: its shape, its vocabulary and where its weights start."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import torch
from tokenizers import Tokenizer

from compress import cost, inherit
from compress.budget import Budget, Fitter
from compress.cost import Precision
from compress.errors import DecoctError, suggestion
from compress.export.folder import load_student
from compress.export.settings import ExportSettings
from compress.export.stock import obstacles
from compress.inherit import InheritSettings
from compress.model.config import StudentConfig
from compress.model.shapes import DEFAULT_PRESETS, LADDERS, PRESETS, Shape, family
from compress.model.student import Student
from compress.paths import expanded
from compress.pretrained import encoders, hub
from compress.pruning.units import PruneSettings, thinned
from compress.runtime.folder import is_model_folder, read_config
from compress.runtime.loading import load_tokenizer
from compress.settings import check_keys, keys, parse, plain_data, section
from compress.task import Input, TaskName
from compress.vocabulary.languages import balanced_counts
from compress.vocabulary.trimming import Vocabulary, plain, whole_words
from distill.data.tokens import encode
from distill.host.progress import count, note, size, warn
from distill.readers.vectors import read_vectors
from distill.report.card import reach
from distill.students.pruning import restructure, size_start
from distill.teacher.kinds import ALIKE
from distill.teacher.layer_mix import saved_mix
from distill.teacher.model import Teacher

# A budget that chooses the preset may also spend what is left on a vocabulary up to this much larger.
_MOST_GROWTH = 1.5
_COUNTED_ROWS = 200_000
_A_STUDENT = "a student"
# Of its blocks' weights, what a student keeps that was chosen by the budget and is then pruned.
_KEPT_BY_DEFAULT = 0.5
CHANGEABLE_IN_A_CHECKPOINT = ("vocab_size", "max_length", "dropout", "embedding_dropout")
# And in a generator's, these.
_DEPTHS = ("depth", "decoder_depth")


@dataclass(frozen=True)
class StudentSettings:
    """A preset or a checkpoint, and the keys of `Shape` that were set. In a recipe they are one section."""

    preset: str | None = None
    checkpoint: str | None = None
    shape: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_data(cls, values: object, may_generate: bool = False) -> "StudentSettings":
        given = section(values, "student")
        check_keys(given, ["preset", "checkpoint", *keys(Shape)], "student")
        start = {key: given.pop(key, None) for key in ("preset", "checkpoint")}
        shape = parse(Shape, given, "student")
        settings = replace(parse(cls, start, "student"), shape={key: getattr(shape, key) for key in given})
        if settings.preset is not None and settings.preset not in PRESETS:
            raise DecoctError(f"Unknown preset {settings.preset!r}. {suggestion(settings.preset, PRESETS)}")
        changeable = CHANGEABLE_IN_A_CHECKPOINT + _DEPTHS * may_generate
        fixed = [key for key in given if key not in changeable]
        if settings.checkpoint and (settings.preset or fixed):
            key = fixed[0] if fixed else "preset"
            raise DecoctError(
                f"A student from a checkpoint has that checkpoint's shape. Remove student.{key}."
            )
        return settings

    @property
    def asked_shape(self) -> Shape | None:
        """Before any budget. None for a checkpoint, whose shape is not known yet."""
        if self.checkpoint:
            return None
        mixers = self.shape.get("mixer", "")
        shape = (
            PRESETS[self.preset]
            if self.preset
            else Shape(depth=2 if isinstance(mixers, str) else len(mixers))
        )
        return replace(shape, **self.shape)

    def to_data(self) -> dict[str, Any]:
        shape = plain_data(Shape(**self.shape))
        return {"preset": self.preset, "checkpoint": self.checkpoint} | {
            key: shape[key] for key in self.shape
        }


@dataclass(frozen=True)
class Design:
    """`kept[id]` is a token's id in the source tokenizer; `words` are the whole ones, most useful first.

    `trained` says that the student has the teacher's labels already, and `untouched` that it still gives its
    checkpoint's answers. `prune` is that section as settled.
    """

    student: Student
    tokenizer: Tokenizer
    kept: torch.Tensor
    words: list[str]
    settings: StudentSettings
    prune: PruneSettings | None = None
    trained: bool = False
    untouched: bool = False

    def description(self) -> str:
        config, name = self.student.config, self.settings.checkpoint or self.settings.preset
        return (
            f"Student: {name}, {count(cost.parameters(config))} parameters; {config.vocab_size:,} tokens, "
            f"in a tokenizer of {size(len(self.tokenizer.to_str().encode()))}."
            + (f" {reach(config)}" if self.prune else "")
        )


class Designer:
    """Ranks the teacher's vocabulary on `texts` once, for any number of students.

    A `general` one has segments for later pairs. If it is also `headless`, its vector is its pooled state.
    """

    def __init__(
        self,
        teacher: Teacher,
        texts: Sequence[Input],
        max_length: int,
        outputs: int | None = None,
        general: bool = False,
        headless: bool = False,
    ) -> None:
        self.general, self.headless = general, headless
        self.teacher, self.texts, self.max_length = teacher, texts, max_length
        self.outputs = outputs or teacher.dimensions.labels
        thresholds = (0.5,) * self.outputs if teacher.task.name == "multi-label" else ()
        self.task = replace(teacher.task, thresholds=thresholds)
        self._words: dict[int, list[str]] = {}

    def design(
        self,
        settings: StudentSettings,
        budget: Budget,
        export: ExportSettings,
        prune: PruneSettings | None = None,
    ) -> Design:
        """With `prune`, the budget is for what pruning will leave."""
        if settings.checkpoint:
            design = self._from_checkpoint(settings, budget, export, prune)
        else:
            design = self._from_preset(settings, self.fitter(budget, export.precision), export, prune)
        if self.headless:
            design.student.head.pass_through()
        if export.format == "transformers" and (found := obstacles(design.student.config)):
            raise DecoctError(
                f"With --format transformers, this student cannot have {', '.join(found)}. "
                f"Use a preset such as --student {DEFAULT_PRESETS['transformers']}, without those settings."
            )
        return design

    def fitter(self, budget: Budget, precision: Precision) -> Fitter:
        return Fitter(budget, self.vocabulary, self.teacher.labels, precision)

    def config(self, shape: Shape) -> StudentConfig:
        last = max(self.teacher.tokenizer.encode("a", "b").type_ids) if self.task.pairs or self.general else 0
        segments = last + 1 if last else 0
        return shape.config(
            outputs=shape.hidden_size if self.headless else self.outputs,
            max_length=self.max_length,
            task=self.task,
            segments=segments,
        )

    def words(self, vocab_size: int) -> list[str]:
        """As `Design.words`, for a student with so many of the teacher's tokens."""
        if vocab_size not in self._words:
            fitting = min(max(vocab_size, self.vocabulary.smallest), self.vocabulary.largest)
            self._words[vocab_size] = trimmed(self.vocabulary, self.config(Shape(fitting)))[2]
        return self._words[vocab_size]

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return self._ranked(self.teacher.tokenizer)

    def _from_preset(
        self, settings: StudentSettings, fitter: Fitter, export: ExportSettings, prune: PruneSettings | None
    ) -> Design:
        if prune and (prune.groups or prune.embedding_size):
            raise DecoctError(
                "prune.groups and prune.embedding_size are for a trained model. "
                "For a new student, set student.groups and student.embedding_size."
            )
        chosen = settings.preset is None and fitter.budget.limits_size
        if prune and settings.preset is None:
            prune = replace(prune, keep=prune.keep or _KEPT_BY_DEFAULT)
        presets = family(self.task.name, export.format)
        name = settings.preset or DEFAULT_PRESETS[presets]
        if chosen:
            ending = replace(
                fitter, shrink=partial(thinned, keep=prune.keep) if prune and prune.keep else None
            )
            name = self._largest_preset(ending, settings, LADDERS[presets]) or name
        shape = PRESETS[name]
        if chosen:
            shape = replace(shape, vocab_size=round(shape.vocab_size * _MOST_GROWTH))
        shape = replace(shape, **settings.shape)
        shape = replace(shape, causal=True) if self.task.name == "language-model" else shape
        described = "the smallest student" if chosen and not settings.shape else f"the {name} student"
        if prune:
            own = "vocab_size" in settings.shape
            config, _ = size_start(self.config(shape), fitter, prune, export.format, described, own, False)
        else:
            config = fitter.trim(self.config(shape), described)
            if chosen and not settings.shape.keys() & {"vocab_size", "embedding_size"}:
                shape = replace(shape, embedding_size=fitter.width_for_labels(config))
                config = fitter.trim(self.config(shape), described)
        resolved = StudentSettings(name, None, vars(replace(shape, vocab_size=config.vocab_size)))
        return Design(Student(config), *trimmed(fitter.vocabulary, config), resolved, prune)

    def _largest_preset(self, fitter: Fitter, settings: StudentSettings, ladder: Sequence[str]) -> str | None:
        configs = {}
        for name in ladder:
            # A list of heads, say, suits only the presets with that many blocks.
            with suppress(DecoctError):
                configs[name] = self.config(replace(PRESETS[name], **settings.shape))
        return list(configs)[fitter.choose(list(configs.values()))] if configs else None

    def _from_checkpoint(
        self, settings: StudentSettings, budget: Budget, export: ExportSettings, prune: PruneSettings | None
    ) -> Design:
        # The recipe may have been read before its task was known.
        StudentSettings.from_data(settings.to_data())
        source, tokenizer, labels = open_checkpoint(str(settings.checkpoint), task=self.task.name)
        config = source.config
        longest = config.max_length if config.positions == "learned" or prune else self.max_length
        length = min(longest, self.max_length, settings.shape.get("max_length") or longest)
        # A model that is being made too small has no need of dropout.
        changes: dict[str, Any] = ({"dropout": 0.0} if prune else {}) | settings.shape
        changes |= {
            "outputs": config.hidden_size if self.headless else self.outputs,
            "max_length": length,
            "task": self.task,
        }
        if export.format == "transformers" and config.pooler != "none":
            changes["pooler"] = "tanh"
        if self.task.per_token:
            changes["pooler"] = "none"
        config = replace(config, **changes)
        fitter = Fitter(budget, self._ranked(tokenizer), self.teacher.labels, export.precision)
        if prune:
            own = "vocab_size" in settings.shape
            config, prune = size_start(config, fitter, prune, export.format, "this model", own, True)
        else:
            config = fitter.trim(config, "this checkpoint")
        tokenizer, kept, words = trimmed(fitter.vocabulary, config)
        same_labels = labels is not None and _order_outputs(source, labels, self.teacher.labels)
        if self.task.name == "embedding":
            # Two embedders' vectors have nothing in common, unless one model came from the other.
            same_labels = same_labels and source.config.outputs == self.outputs
        student = encoders.cut_down(source, config, kept, keep_head=same_labels)
        if prune:
            student = restructure(student, prune, torch.from_numpy(fitter.vocabulary.counts)[kept])
        resolved = replace(settings, shape=settings.shape | {"vocab_size": config.vocab_size})
        parts = ("stacks", "embedding_size", "pooler")
        same = all(getattr(student.config, part) == getattr(source.config, part) for part in parts)
        untouched = same_labels and same and config.vocab_size >= fitter.vocabulary.largest
        return Design(student, tokenizer, kept, words, resolved, prune, same_labels, untouched)

    def _ranked(self, tokenizer: Tokenizer) -> Vocabulary:
        rows = encode(plain(tokenizer, self.max_length), self.texts[:_COUNTED_ROWS])
        return Vocabulary(tokenizer, balanced_counts(tokenizer, rows.values, rows.lengths))


def inherit_weights(design: Design, teacher: Teacher, settings: InheritSettings) -> InheritSettings:
    """Copies what the shapes allow, and returns what was done. Generated embeddings wait for the probes."""
    student = design.student
    if design.settings.checkpoint:
        return settings
    if settings.vectors:
        _seed_table(design, settings.vectors)
        file = str(expanded(settings.vectors).absolute())
        return replace(settings, embeddings="random", blocks=False, vectors=file)
    if settings.blocks and settings.embeddings in ("auto", "svd"):
        # Converting draws random numbers, and a saved recipe that skips this must get the same ones later.
        with torch.random.fork_rng([]):
            source = teacher.as_student() if student.config.hidden_size == teacher.dimensions.width else None
        if source is not None and inherit.blocks_fit(student.config, source.config):
            inherit.select_blocks(student, source, design.kept)
            return replace(settings, embeddings="svd")
    if settings.embeddings == "svd":
        inherit.svd_embeddings(student, teacher.table[design.kept])
    kind = "generated" if settings.embeddings == "auto" else settings.embeddings
    return replace(settings, embeddings=kind, blocks=False)


def _seed_table(design: Design, file: str) -> None:
    ids = {word: id_ for id_, word in whole_words(design.tokenizer).items()}
    if len(found := read_vectors(file, ids)) < 2:
        raise DecoctError(
            f"{file} has vectors for {len(found)} of the student's words. Is it in their language?"
        )
    note(f"Word vectors: {len(found):,} of the student's {len(ids):,} whole words have one.")
    table = torch.stack([torch.from_numpy(vector) for vector in found.values()])
    inherit.svd_embeddings(design.student, table, torch.tensor([ids[word] for word in found]))


@torch.no_grad()
def _order_outputs(source: Student, labels: Sequence[str], wanted: Sequence[str]) -> bool:
    """Puts `source`'s outputs in the order of `wanted`, and says whether it has just those labels."""
    ours, theirs = ([name.casefold() for name in each] for each in (labels, wanted))
    if ours == theirs:
        return True
    if sorted(ours) != sorted(set(theirs)):
        warn("The checkpoint has other labels than the teacher, so its classifier is learnt afresh.")
        return False
    note("The checkpoint's labels are put in the teacher's order.")
    for weight in source.head.classifier.parameters():
        weight.copy_(weight[[ours.index(name) for name in theirs]])
    return True


def trimmed(vocabulary: Vocabulary, config: StudentConfig) -> tuple[Tokenizer, torch.Tensor, list[str]]:
    tokenizer, kept = vocabulary.trim(config.vocab_size, config.max_length)
    words = {int(kept[id_]): word for id_, word in whole_words(tokenizer).items()}
    return tokenizer, torch.from_numpy(kept), [words[i] for i in vocabulary.ranked.tolist() if i in words]


def open_checkpoint(
    name: str, use: str = _A_STUDENT, task: TaskName | None = None
) -> tuple[Student, Tokenizer, Sequence[str] | None]:
    """The model, its tokenizer, and its labels if it has a head that is trained for `task`, or for any."""
    folder = expanded(name)
    if is_model_folder(folder):
        student = load_student(folder)
        if student.config.task.generates and task:
            raise DecoctError(f"{name} is a generator, and cannot be {use} for {task}.")
        trained = task in (student.config.task.name, None)
        return student, plain(load_tokenizer(folder)), read_config(folder)["labels"] if trained else None
    try:
        config = hub.open_config(name)
    except DecoctError as error:
        if use != _A_STUDENT:
            raise
        raise DecoctError(f"--student {name} is no preset. {suggestion(name, PRESETS)}\n{error}") from None
    if reason := encoders.unsupported(config):
        raise DecoctError(f"{name} cannot be {use}: {reason}.")
    if use != _A_STUDENT and saved_mix(name, config):
        raise DecoctError(
            f"{name} cannot be {use}: its head mixes layers, which no student's does. Distil it."
        )
    own = hub.own_task(name, config)
    loaded = hub.open_model(name, config, task or own or "classification")
    heads = ("classifier", "pooler", "qa_outputs")
    if lacking := [key for key in loaded.missing if not any(part in key for part in heads)]:
        raise DecoctError(f"{name} cannot be {use}: its checkpoint lacks {min(lacking)}.")
    trained = not loaded.missing and (own == loaded.task.name or {own, task} == ALIKE)
    student = encoders.from_transformers(loaded.model, loaded.task, loaded.head)
    return student, loaded.tokenizer, loaded.labels if trained else None
