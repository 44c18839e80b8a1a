"""Settles a generator's student: once for the checks, and again when the teacher has written."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any

from compress.budget import Budget, Fitter
from compress.errors import DecoctError
from compress.export.settings import ExportSettings
from compress.model.config import StudentConfig
from compress.model.student import Student
from compress.pretrained import generators
from compress.pruning.units import PruneSettings
from compress.vocabulary.prefix import with_prefix
from compress.vocabulary.trimming import Vocabulary
from distill.students.design import Design, Designer, trimmed
from distill.students.settings import StudentSettings
from distill.teacher.model import Teacher, load_teacher
from distill.teacher.script import Script

# A new student keeps this many tokens that its text lacks, for each that the text has. Each costs time.
_SPARE_SHARE, _LEAST_SPARE = 0.1, 200
# A pretrained one can use words that it is never shown, and gives up layers to keep about so many.
_PRETRAINED_TOKENS = 10_000


class GeneratorDesigner(Designer):
    @cached_property
    def vocabulary(self) -> Vocabulary:
        """A student with one task needs no instruction."""
        return self._ranked(with_prefix(self.teacher.tokenizer, None))

    def having_read(self, script: Script) -> "GeneratorDesigner":
        return GeneratorDesigner(
            self.teacher, script.texts(self.teacher.tokenizer) or self.texts, self.max_length
        )

    @property
    def useful_tokens(self) -> int:
        seen = self.vocabulary.seen
        return self.vocabulary.smallest + seen + max(_LEAST_SPARE, round(_SPARE_SHARE * seen))

    def _from_checkpoint(
        self, settings: StudentSettings, budget: Budget, export: ExportSettings, prune: PruneSettings | None
    ) -> Design:
        start = self._start(str(settings.checkpoint))
        assert isinstance(start.network, Student)
        fitter, asked = (
            Fitter(budget, self._ranked(start.tokenizer), (), export.precision),
            dict(settings.shape),
        )
        first = "encoder" if self.task.has_source else "decoder"
        depths = {first: asked.pop("depth", None)}
        depths["decoder"] = asked.pop("decoder_depth", None) or depths.get("decoder")
        source: StudentConfig = start.network.config
        length = min(self.max_length, source.max_length, asked.get("max_length") or self.max_length)
        config = replace(
            replace(source, **asked), max_length=length, task=replace(source.task, name=self.task.name)
        )
        ladder = _shallower(config, {name: depth for name, depth in depths.items() if depth})
        tokens = min(config.vocab_size, _PRETRAINED_TOKENS)
        config = ladder[fitter.choose([replace(each, vocab_size=tokens) for each in ladder])]
        config = fitter.trim(config, "this checkpoint")
        tokenizer, kept, words = trimmed(fitter.vocabulary, config)
        settled: dict[str, Any] = {"depth": len(config.stacks[first].passes), "vocab_size": config.vocab_size}
        settled |= {"decoder_depth": len(config.decoder.passes)} if self.task.has_source else {}
        student = generators.cut_down(start.network, config, kept)
        return Design(student, tokenizer, kept, words, replace(settings, shape=settings.shape | settled))

    def _start(self, name: str) -> Teacher:
        teacher = self.teacher
        if name == teacher.name:
            return teacher
        start = load_teacher(name, self.task.name, prefix="")
        ours, theirs = (each.tokenizer.get_vocab() for each in (start, teacher))
        if len(ours.keys() & theirs.keys()) < 0.9 * len(ours):
            raise DecoctError(
                f"{name} has another tokenizer than the teacher, whose probabilities are for its own tokens. "
                "Start from a model of the teacher's family, or from a preset."
            )
        if start.prefix is None:
            return start
        return replace(start, tokenizer=with_prefix(start.tokenizer, teacher.prefix))


def _shallower(config: StudentConfig, asked: dict[str, int]) -> list[StudentConfig]:
    """From the least to the whole. The decoder runs for every token, so it loses two thirds first."""
    whole = {name: len(stack.passes) for name, stack in config.stacks.items()}
    if name := next((name for name, depth in asked.items() if depth > whole[name]), None):
        raise DecoctError(
            f"The checkpoint's {name} has {whole[name]} layers, so it cannot keep {asked[name]}."
        )
    steps = [whole | asked]
    for share in (1 / 3, 0):
        for name in sorted(whole.keys() - asked.keys()):
            while steps[-1][name] > max(1, math.ceil(share * whole[name])):
                steps.append(steps[-1] | {name: steps[-1][name] - 1})
    return [generators.with_depths(config, depths) for depths in reversed(steps)]
