"""Builds students that generate text, from a preset or by shrinking a pretrained generator."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from tokenizers import Tokenizer

from compress import cost
from compress.budget import Budget, BudgetFitter
from compress.errors import DecoctError
from compress.export.settings import ExportSettings
from compress.inherit import slice_student, with_depths
from compress.model.config import StudentConfig
from compress.model.outputs import Signals
from compress.model.student import Student
from compress.pruning.narrowing import GeneratorBatch, narrow_ffns, with_width
from compress.pruning.units import PruneSettings
from compress.task import Input
from compress.vocabulary.tokens import with_prefix
from compress.vocabulary.trimming import Vocabulary
from distill.config.recipe import StudentSettings
from distill.host.progress import note
from distill.students.builder import BuiltStudent, StudentBuilder, trim_tokenizer
from distill.teachers.backbone import Backbone, load_backbone
from distill.teachers.generation_dataset import GenerationDataset
from distill.teachers.targets import Targets

# A new student keeps this many tokens that its text lacks, for each that the text has. Each costs time.
_SPARE_SHARE, _LEAST_SPARE = 0.1, 200
# A pretrained one can use words that it is never shown, and gives up neurons to keep this many.
_PRETRAINED_TOKENS = 9_000
# Its FFNs may keep from 4 to 32 thirty-seconds of their width.
_NARROWEST, _WIDTHS = 4, 32
# The choice of neurons reads as many tokens as these FLOPs buy, or as refitting needs, within the limits.
_SURVEY_FLOPS, _TOKENS_A_NEURON = 3e12, 4
_SURVEY_LIMITS = (8_000, 64_000)
_BATCH_TOKENS = 1024


class GeneratorBuilder(StudentBuilder):
    """Builds a generator's student: once for the checks, and again with the teacher's `targets`.

    Neurons are chosen on the targets, so without them a checkpoint's student has only the right shape.
    """

    def __init__(
        self,
        backbone: Backbone,
        texts: Sequence[Input],
        max_length: int,
        targets: Targets | None = None,
        device: torch.device | None = None,
    ) -> None:
        super().__init__(backbone, texts, max_length)
        self._targets = targets
        self._device = device or torch.device("cpu")

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """The backbone's tokens, ranked by use. It has no instruction: a student of one task needs none."""
        return self._rank_vocabulary(with_prefix(self.backbone.tokenizer, None))

    def with_targets(self, targets: Targets, device: torch.device) -> "GeneratorBuilder":
        """Returns a builder that ranks the vocabulary, and chooses neurons, on what the teacher generated."""
        texts = targets.texts(self.backbone.tokenizer) or self.texts
        # Shuffled, since only the first rows are counted and the references come last.
        texts = [texts[row] for row in np.random.default_rng(0).permutation(len(texts))]
        return GeneratorBuilder(self.backbone, texts, self.max_length, targets, device)

    @property
    def useful_tokens(self) -> int:
        seen = self.vocabulary.seen
        return self.vocabulary.smallest + seen + max(_LEAST_SPARE, round(_SPARE_SHARE * seen))

    def _from_checkpoint(
        self, settings: StudentSettings, budget: Budget, export: ExportSettings, prune: PruneSettings | None
    ) -> BuiltStudent:
        start = self._open(str(settings.checkpoint))
        assert isinstance(start.network, Student)
        fitter = BudgetFitter(budget, self._rank_vocabulary(start.tokenizer), (), export.weights)
        asked = dict(settings.shape)
        first = "encoder" if self.task.has_source else "decoder"
        depths = {first: asked.pop("depth", None)}
        depths["decoder"] = asked.pop("decoder_depth", None) or depths.get("decoder")
        width = asked.pop("ffn_size", None)
        if not isinstance(width, int | None):
            raise DecoctError("For a student from a checkpoint, student.ffn_size takes one number.")
        source: StudentConfig = start.network.config
        asked["max_length"] = min(self.max_length, source.max_length, asked.get("max_length") or math.inf)
        config = replace(source, task=replace(source.task, name=self.task.name), **asked)
        ladder = _ladder(config, {name: depth for name, depth in depths.items() if depth}, width)
        tokens = asked.get("vocab_size") or min(config.vocab_size, _PRETRAINED_TOKENS)
        config = ladder[fitter.choose([replace(each, vocab_size=tokens) for each in ladder], share=1)]
        config = fitter.trim(config, "this checkpoint")
        tokenizer, kept, words = trim_tokenizer(fitter.vocabulary, config)
        shape = settings.shape | {"depth": len(config.stacks[first].passes), "vocab_size": config.vocab_size}
        if self.task.has_source:
            shape["decoder_depth"] = len(config.decoder.passes)
        shape["ffn_size"] = _widest(config)
        student = self._cut_down(start.network, config, tokenizer, kept)
        return BuiltStudent(student, tokenizer, kept, words, replace(settings, shape=shape), export.weights)

    def _cut_down(
        self, start: Student, config: StudentConfig, tokenizer: Tokenizer, kept: torch.Tensor
    ) -> Student:
        """Shrinks `start` to `config`. Neurons are chosen first, while the model has all its layers."""
        if self._targets is None or _widest(config) == _widest(start.config):
            return slice_student(start, config, kept)
        whole = slice_student(start, replace(config, stacks=start.config.stacks, ffn_chunk=0), kept)
        dataset = GenerationDataset(self._targets, self.backbone.tokenizer, tokenizer, config, self._device)
        batches = dataset.batches(_BATCH_TOKENS, seed=0)
        written = batches.lengths.sum() / dataset.sources.tokens if dataset.sources else None
        tokens = narrowing_tokens(start.config, _widest(config), written)
        steps = range(min(len(batches), tokens // _BATCH_TOKENS))
        taken = (dataset.batch(batches.rows(step), Signals())[0] for step in steps)
        samples = [GeneratorBatch(batch.ids, batch.mask, batch.source) for batch in taken]
        note(f"Choosing {_widest(config):,} neurons for each FFN.")
        narrow = narrow_ffns(whole.to(self._device), _widest(config), samples)
        return slice_student(narrow, config, torch.arange(len(kept)))

    def _open(self, name: str) -> Backbone:
        """Opens the checkpoint to start from, which must have the teacher's tokens."""
        if name == self.backbone.name:
            return self.backbone
        start = load_backbone(name, self.task.name, prefix="")
        tokens = start.tokenizer.get_vocab().keys()
        if len(tokens & self.backbone.tokenizer.get_vocab().keys()) < 0.9 * len(tokens):
            raise DecoctError(
                f"{name} has another tokenizer than the teacher, whose probabilities are for its own tokens. "
                "Start from a model of the teacher's family, or from a preset."
            )
        if start.prefix is None:
            return start
        return replace(start, tokenizer=with_prefix(start.tokenizer, self.backbone.prefix))


def narrowing_tokens(start: StudentConfig, width: int, written: float | None) -> int:
    """Returns the tokens that narrowing `start`'s FFNs reads. `written` is target over source length."""
    if width >= _widest(start):
        return 0
    for_the_decoder = _TOKENS_A_NEURON * width * (1 + 1 / written if written else 1)
    return int(np.clip(max(_SURVEY_FLOPS / cost.flops(start, 1), for_the_decoder), *_SURVEY_LIMITS))


def _widest(config: StudentConfig) -> int:
    return max(ffn.width for stack in config.stacks.values() for ffn in stack.ffns)


def _ladder(config: StudentConfig, depths: dict[str, int], width: int | None) -> list[StudentConfig]:
    """Lists the sizes on offer, smallest first. Neurons go before layers, whose loss takes more training."""
    whole = _widest(config)
    if width and width > whole:
        raise DecoctError(f"The checkpoint's FFNs have {whole:,} neurons, so they cannot keep {width:,}.")
    widths = [width] if width else [math.ceil(whole * n / _WIDTHS) for n in range(_NARROWEST, _WIDTHS + 1)]
    # A pass over shared blocks weighs nothing, so it is not given up.
    by_size = {cost.parameters(each): each for each in _shallower(config, depths)}
    *shallower, deepest = by_size.values()
    return [with_width(each, widths[0]) for each in shallower] + [with_width(deepest, n) for n in widths]


def _shallower(config: StudentConfig, asked: dict[str, int]) -> list[StudentConfig]:
    """Lists the depths on offer, least first. The decoder runs per token, so it loses two thirds first."""
    whole = {name: len(stack.passes) for name, stack in config.stacks.items()}
    for name, depth in asked.items():
        if depth > whole[name]:
            raise DecoctError(f"The checkpoint's {name} has {whole[name]} layers, so it cannot keep {depth}.")
    steps = [whole | asked]
    for share in (1 / 3, 0):
        for name in sorted(whole.keys() - asked.keys()):
            while steps[-1][name] > max(1, math.ceil(share * whole[name])):
                steps.append(steps[-1] | {name: steps[-1][name] - 1})
    return [with_depths(config, depths) for depths in reversed(steps)]
