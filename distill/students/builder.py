"""Builds the student that a run trains, from a preset or a checkpoint, to fit the budget."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import torch
from tokenizers import Tokenizer
from torch import Tensor

from compress import cost
from compress.budget import Budget, BudgetFitter
from compress.cost import Precision
from compress.errors import DecoctError
from compress.export.settings import ExportSettings, Format
from compress.export.transformers_format import unsupported_settings
from compress.inherit import slice_student
from compress.model.config import StudentConfig
from compress.model.familiarity import prototype_count
from compress.model.presets import DEFAULT_PRESETS, LADDERS, PRESETS, family, with_blocks_up_to
from compress.model.shapes import Shape
from compress.model.student import Student
from compress.native import format as native
from compress.paths import expanded
from compress.pruning.units import PruneSettings, estimate_pruned
from compress.size import tokenizer_bytes
from compress.task import Input
from compress.vocabulary.languages import balanced_counts
from compress.vocabulary.tokens import plain, whole_words, without_prompt
from compress.vocabulary.trimming import Vocabulary
from distill.config.recipe import StudentSettings
from distill.data.tokens import encode
from distill.host.formatting import count, size
from distill.report.card import describe_max_length
from distill.report.origin import saved_section
from distill.students.checkpoints import open_checkpoint, order_outputs
from distill.students.pruning import plan_pruning, restructure
from distill.teachers.backbone import Backbone

# A budget that chooses the preset may also spend what is left on a vocabulary up to this much larger.
_MOST_GROWTH = 1.5
_COUNTED_ROWS = 200_000
# The share of its blocks' weights that pruning leaves a student whose preset the user did not name.
_KEPT_BY_DEFAULT = 0.5


@dataclass(frozen=True)
class BuiltStudent:
    """A student that is ready to train, with its tokenizer and its resolved settings.

    `kept[id]` is a token's id in the source tokenizer; `words` are the whole words, most useful first.
    `trained` says that the student has the teacher's labels already, and `untouched` that it still gives its
    checkpoint's answers.
    """

    student: Student
    tokenizer: Tokenizer
    kept: Tensor
    words: list[str]
    settings: StudentSettings
    precision: Precision
    prune: PruneSettings | None = None
    trained: bool = False
    untouched: bool = False

    def description(self, export_format: Format = "onnx") -> str:
        config = self.student.config
        name = self.settings.checkpoint or self.settings.preset
        tokenizer = size(tokenizer_bytes(self.tokenizer, config, export_format))
        text = (
            f"Student: {name}, {count(cost.parameters(config))} parameters; {config.vocab_size:,} tokens, "
            f"in a tokenizer of {tokenizer}."
        )
        return f"{text} {describe_max_length(config)}" if self.prune else text


class StudentBuilder:
    """Builds students for a backbone, whose vocabulary it ranks on `texts` once for all of them.

    A `general` student has segments for later pairs. If also `headless`, its vector is its pooled state.
    """

    def __init__(
        self,
        backbone: Backbone,
        texts: Sequence[Input],
        max_length: int,
        outputs: int | None = None,
        general: bool = False,
        headless: bool = False,
    ) -> None:
        self.backbone, self.texts, self.max_length = backbone, texts, max_length
        self.general, self.headless = general, headless
        self.outputs = outputs or backbone.dimensions.labels
        thresholds = (0.5,) * self.outputs if backbone.task.output == "labels" else ()
        self.task = replace(backbone.task, thresholds=thresholds, constrained=False)
        # Whether a student gets a familiarity output.
        self.has_familiarity = self.task.has_classes
        # With this, a student that names no preset is a hybrid, with blocks no larger than this preset's.
        self._hybrid_limit: str | None = None
        self._words: dict[int, list[str]] = {}

    def with_hybrids(self, limit: str) -> "StudentBuilder":
        builder = copy.copy(self)
        builder._hybrid_limit = limit
        return builder

    def build(
        self,
        settings: StudentSettings,
        budget: Budget,
        export: ExportSettings,
        prune: PruneSettings | None = None,
    ) -> BuiltStudent:
        """Builds the student that `settings` ask for, to fit the budget: with `prune`, once it is pruned."""
        if export.is_native:
            native.check_task(self.task)
        if settings.checkpoint:
            built = self._from_checkpoint(settings, budget, export, prune)
        else:
            built = self._from_preset(settings, budget, export, prune)
        if self.headless:
            built.student.head.pass_through()
        if export.is_native:
            native.check_shape(built.student.config)
            native.check_tokenizer(built.tokenizer)
        if export.format == "transformers" and (found := unsupported_settings(built.student.config)):
            raise DecoctError(
                f"With --format transformers, this student cannot have {', '.join(found)}. "
                f"Use a preset such as --student {DEFAULT_PRESETS['transformers']}, without those settings."
            )
        return built

    def fitter(
        self, budget: Budget, export: ExportSettings, precision: Precision | None = None
    ) -> BudgetFitter:
        labels = self.backbone.labels
        return BudgetFitter(budget, self.vocabulary, labels, precision or export.weights, export.format)

    def config(self, shape: Shape) -> StudentConfig:
        reads_pairs = self.task.pairs or self.general
        last_segment = max(self.backbone.tokenizer.encode("a", "b").type_ids) if reads_pairs else 0
        segments = last_segment + 1 if last_segment else 0
        outputs = shape.hidden_size if self.headless else self.outputs
        config = shape.config(outputs=outputs, max_length=self.max_length, task=self.task, segments=segments)
        return self._with_familiarity(config)

    def words(self, vocab_size: int) -> list[str]:
        """Returns the whole words that a student with `vocab_size` tokens would have, most useful first."""
        if vocab_size not in self._words:
            fitting = min(max(vocab_size, self.vocabulary.smallest), self.vocabulary.largest)
            self._words[vocab_size] = trim_tokenizer(self.vocabulary, self.config(Shape(fitting)))[2]
        return self._words[vocab_size]

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """The backbone's tokens, ranked by use. It has no prompt, whose effect a new student learns."""
        return self._rank_vocabulary(without_prompt(self.backbone.tokenizer))

    def _from_preset(
        self, settings: StudentSettings, budget: Budget, export: ExportSettings, prune: PruneSettings | None
    ) -> BuiltStudent:
        if prune and (prune.groups or prune.embedding_size):
            raise DecoctError(
                "prune.groups and prune.embedding_size are for a trained model. "
                "For a new student, set student.groups and student.embedding_size."
            )
        by_budget = settings.preset is None and budget.limits_size
        if prune and settings.preset is None:
            prune = replace(prune, keep=prune.keep or _KEPT_BY_DEFAULT)
        limit = self._hybrid_limit if self._is_hybrid(settings, budget, export) else None
        presets = "hybrid" if limit else family(self.task.name, export.format)
        name = settings.preset or DEFAULT_PRESETS[presets]
        shape = PRESETS[name]
        fitter = self.fitter(budget, export, _fewest_bits(name, export))
        if by_budget:
            shrink = partial(estimate_pruned, keep=prune.keep) if prune and prune.keep else None
            name = self._largest_preset(replace(fitter, shrink=shrink), settings, LADDERS[presets]) or name
            shape = replace(PRESETS[name], vocab_size=round(PRESETS[name].vocab_size * _MOST_GROWTH))
        if limit:
            name, shape = with_blocks_up_to(limit, name, shape)
        shape = replace(shape, **settings.shape)
        if self.task.generates and not self.task.has_source:
            shape = replace(shape, causal=True)
        described = "the smallest student" if by_budget and not settings.shape else f"the {name} student"
        if prune:
            config, _ = plan_pruning(self.config(shape), fitter, prune, export.format, described, settings)
        else:
            config = fitter.trim(self.config(shape), described)
            if by_budget and not settings.shape.keys() & {"vocab_size", "embedding_size"}:
                shape = replace(shape, embedding_size=fitter.width_for_labels(config))
                config = fitter.trim(self.config(shape), described)
        resolved = StudentSettings(name, None, vars(replace(shape, vocab_size=config.vocab_size)))
        precision = fitter.precision
        if precision != export.weights and self.fitter(budget, export).fits(config, share=1):
            precision = export.weights
        return BuiltStudent(
            Student(config), *trim_tokenizer(fitter.vocabulary, config), resolved, precision, prune
        )

    def _is_hybrid(self, settings: StudentSettings, budget: Budget, export: ExportSettings) -> bool:
        """Whether to choose among the hybrids. Below the smallest, a Transformer has room for more words."""
        if settings.preset or not self._hybrid_limit:
            return False
        name = LADDERS["hybrid"][0]
        smallest = self.config(replace(PRESETS[name], **settings.shape))
        return self.fitter(budget, export, _fewest_bits(name, export)).fits(smallest)

    def _largest_preset(
        self, fitter: BudgetFitter, settings: StudentSettings, ladder: Sequence[str]
    ) -> str | None:
        configs = {}
        for name in ladder:
            # A list of heads, say, suits only the presets with that many blocks.
            with suppress(DecoctError):
                configs[name] = self.config(replace(PRESETS[name], **settings.shape))
        return list(configs)[fitter.choose(list(configs.values()))] if configs else None

    def _from_checkpoint(
        self, settings: StudentSettings, budget: Budget, export: ExportSettings, prune: PruneSettings | None
    ) -> BuiltStudent:
        # Checks the section again, as the recipe may have been read before its task was known.
        StudentSettings.from_data(settings.to_data())
        name = str(settings.checkpoint)
        prompt = self.backbone.prefix if name == self.backbone.name else None
        source, tokenizer, labels = open_checkpoint(name, task=self.task.name, prompt=prompt)
        config = self._adapt_config(source.config, settings, export, prunes=prune is not None)
        precision = export.weights
        if export.precision == "auto" and saved_section(expanded(name), "export").get("precision") == "int4":
            precision = "int4"
        vocabulary = self._rank_vocabulary(tokenizer)
        fitter = BudgetFitter(budget, vocabulary, self.backbone.labels, precision, export.format)
        if prune:
            config, prune = plan_pruning(config, fitter, prune, export.format, "this model", settings)
        else:
            config = fitter.trim(config, "this checkpoint")
        tokenizer, kept, words = trim_tokenizer(fitter.vocabulary, config)
        same_labels = labels is not None and order_outputs(source, labels, self.backbone.labels)
        if self.task.output == "vector":
            # Two embedders' vectors have nothing in common, unless one model came from the other.
            same_labels = same_labels and source.config.outputs == self.outputs
        student = slice_student(source, config, kept, keep_head=same_labels)
        if prune:
            student = restructure(student, prune, torch.from_numpy(fitter.vocabulary.counts)[kept])
        resolved = replace(settings, shape=settings.shape | {"vocab_size": config.vocab_size})
        parts = ("stacks", "embedding_size", "pooler")
        same_shape = all(getattr(student.config, part) == getattr(source.config, part) for part in parts)
        untouched = same_labels and same_shape and config.vocab_size >= fitter.vocabulary.largest
        return BuiltStudent(
            student, tokenizer, kept, words, resolved, precision, prune, same_labels, untouched
        )

    def _adapt_config(
        self, config: StudentConfig, settings: StudentSettings, export: ExportSettings, prunes: bool
    ) -> StudentConfig:
        """Returns a checkpoint's config with this run's task, outputs, length and `student` keys."""
        longest = config.max_length if config.positions == "learned" or prunes else self.max_length
        # A model that is being made too small has no need of dropout.
        changes: dict[str, Any] = ({"dropout": 0.0} if prunes else {}) | settings.shape
        changes["max_length"] = min(longest, self.max_length, settings.shape.get("max_length") or longest)
        changes["outputs"] = config.hidden_size if self.headless else self.outputs
        if self.task.per_token:
            changes["pooler"] = "none"
        elif export.format == "transformers" and config.pooler != "none":
            changes["pooler"] = "tanh"
        return self._with_familiarity(replace(config, task=self.task, **changes))

    def _with_familiarity(self, config: StudentConfig) -> StudentConfig:
        return replace(config, prototypes=prototype_count(config) if self.has_familiarity else 0)

    def _rank_vocabulary(self, tokenizer: Tokenizer) -> Vocabulary:
        rows = encode(plain(tokenizer, self.max_length), self.texts[:_COUNTED_ROWS])
        return Vocabulary(tokenizer, balanced_counts(tokenizer, rows.values, rows.lengths))


def _fewest_bits(preset: str, export: ExportSettings) -> Precision:
    return "int4" if export.precision == "auto" and preset in LADDERS["hybrid"] else export.weights


def trim_tokenizer(vocabulary: Vocabulary, config: StudentConfig) -> tuple[Tokenizer, Tensor, list[str]]:
    """Returns the `tokenizer`, `kept` and `words` of a `BuiltStudent` with this config."""
    tokenizer, kept = vocabulary.trim(config.vocab_size, config.max_length)
    words = {int(kept[id_]): word for id_, word in whole_words(tokenizer).items()}
    return tokenizer, torch.from_numpy(kept), [words[i] for i in vocabulary.ranked.tolist() if i in words]
