"""Self-supervised losses on words: masked, replaced, and next."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from annotated_types import Gt, Lt
from torch import Tensor, nn
from torch.nn import functional

from compress.errors import DecoctError
from compress.model.config import Side
from compress.model.shapes import Shape
from compress.model.student import Student
from compress.settings import Count, Positive
from distill.data.batches import Batch
from distill.losses.unsupervised import SelfSupervised, Tokens, WordHead, cross_entropy, last_states

Rate = Annotated[float, Gt(0), Lt(1)]
Unit = Literal["piece", "word", "span"]
# SpanBERT's: a span ends after each word with this chance, and has at most so many.
_SPAN_ENDS, _LONGEST_SPAN = 0.2, 10
_MASKED, _RANDOM = 0.8, 0.1


def corrupted(batch: Batch, tokens: Tokens, rate: float, unit: Unit) -> tuple[Tensor, Tensor]:
    """The ids, with 80 % of the chosen units masked and 10 % random; and which tokens were chosen."""
    ids, (rows, length) = batch.ids, batch.ids.shape
    starts = torch.ones_like(batch.mask)
    if unit != "piece":
        starts = ~tokens.continues[ids] | tokens.special[ids].roll(1, 1)
    units = (starts.cumsum(1) - 1).clamp(min=0)
    chosen, fate = torch.rand(2, rows, length, device=ids.device)
    chosen = _spans(rows, length, rate, ids.device) if unit == "span" else chosen < rate
    chosen, fate = chosen.gather(1, units) & tokens.text(batch), fate.gather(1, units)
    others = tokens.ordinary[torch.randint_like(ids, len(tokens.ordinary))]
    changed = torch.where(fate < _MASKED, tokens.mask_id or 0, others)
    return torch.where(chosen & (fate < _MASKED + _RANDOM), changed, ids), chosen


def _spans(rows: int, length: int, rate: float, device: torch.device) -> Tensor:
    """Spans may overlap, and may start before the row, so that every word has the same chance."""
    places = torch.arange(-_LONGEST_SPAN, length, device=device)
    begins, sizes = torch.rand(2, rows, len(places), device=device)
    sizes = (1 + sizes.log() // math.log(1 - _SPAN_ENDS)).clamp(max=_LONGEST_SPAN)
    mean = (1 - (1 - _SPAN_ENDS) ** _LONGEST_SPAN) / _SPAN_ENDS
    ends = places + sizes * (begins < -math.log(1 - rate) / mean)
    return (ends.cummax(1).values > places)[:, _LONGEST_SPAN:]


def _check_mask(tokens: Tokens) -> None:
    if tokens.mask_id is None:
        raise DecoctError("This tokenizer has no mask token. Use the next-word loss, or a teacher like BERT.")


class MaskedWords(SelfSupervised):
    """BERT's objective (Devlin et al., 2019), drawn afresh each time, as RoBERTa's is (Liu et al., 2019).

    With a `window`, a word is told from the mean of so many states on each side, as in CBOW (Mikolov et al.).
    """

    @dataclass(frozen=True)
    class Settings(SelfSupervised.Settings):
        # The share of the tokens that are chosen.
        rate: Rate = 0.15
        # What is chosen at a time.
        unit: Unit = "piece"
        # Above 0, a word is told from the mean of so many states on each side.
        window: Count = 0

        def obstacle(self, mixers: Collection[str], causal: bool) -> str:
            reason = "" if self.window else super().obstacle(mixers, causal)
            return reason and f"{reason}. Give it one, or set losses.masked.window"

    def attach(self, student: Student, tokens: Tokens) -> None:
        _check_mask(tokens)
        self.tokens, self.head = tokens, WordHead(student)

    def of(self, student: Student, batch: Batch) -> Tensor:
        ids, chosen = corrupted(batch, self.tokens, self.settings.rate, self.settings.unit)
        states = last_states(student, ids, batch.mask, batch.segments)
        if window := self.settings.window:
            places = torch.arange(ids.shape[1], device=ids.device)
            distance = (places - places[:, None]).abs()
            near = ((distance > 0) & (distance <= window) & batch.mask[:, None]).to(states.dtype)
            states = near @ states / near.sum(-1, keepdim=True).clamp(min=1)
        return cross_entropy(self.head(states[chosen]), batch.ids[chosen])


class ReplacedWords(SelfSupervised):
    """ELECTRA's (Clark et al., 2020): a small generator fills masks, and the student finds what it changed.

    The term is the generator's loss, plus `detection` times the student's. They share the token table.
    """

    @dataclass(frozen=True)
    class Settings(SelfSupervised.Settings):
        # The share of the tokens that the generator fills in.
        rate: Rate = 0.15
        # The weight of telling which were changed, against the generator's loss.
        detection: Positive = 50.0

    def attach(self, student: Student, tokens: Tokens) -> None:
        _check_mask(tokens)
        config, width = student.config, max(16, student.config.hidden_size // 12 * 4)
        shape = Shape(config.vocab_size, config.embedding_size, width, ffn_size=2 * width)
        self.tokens, self.generator = tokens, Student(shape.config(outputs=1, max_length=config.max_length))
        self.generator.embeddings.tokens, size = student.embeddings.tokens, config.hidden_size
        self.words = WordHead(self.generator)
        self.detector = nn.Sequential(nn.Linear(size, size), nn.GELU(), nn.Linear(size, 1))

    def of(self, student: Student, batch: Batch) -> Tensor:
        generating, ids = self.replaced(batch)
        text = self.tokens.text(batch)
        logits = self.detector(last_states(student, ids, batch.mask, batch.segments)[text])[:, 0].float()
        wrong = (ids != batch.ids)[text].float()
        detecting = functional.binary_cross_entropy_with_logits(logits, wrong, reduction="sum")
        return generating + self.settings.detection * detecting / max(1, len(wrong))

    def replaced(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The generator's loss, and the ids with its guesses. A right guess counts as the original."""
        ids, chosen = corrupted(batch, self.tokens, self.settings.rate, "piece")
        logits = self.words(last_states(self.generator, ids, batch.mask, None)[chosen])
        shares = logits.detach().float().softmax(-1).cumsum(-1)
        guesses = torch.searchsorted(shares, torch.rand_like(shares[:, :1])).clamp(max=shares.shape[1] - 1)
        return cross_entropy(logits, batch.ids[chosen]), batch.ids.masked_scatter(chosen, guesses)


class NextWord(SelfSupervised):
    """Each token from those before it and, with `both`, in a second pass from those after it (ELMo).

    A student that is not causal has the other side hidden from it for the pass.
    """

    @dataclass(frozen=True)
    class Settings(SelfSupervised.Settings):
        # With `both`, a second pass reads the row backwards.
        direction: Literal["forward", "both"] = "forward"

        def obstacle(self, mixers: Collection[str], causal: bool) -> str:
            if "lsh" in mixers:
                return "cannot go with the lsh mixer, whose sorting depends on later tokens"
            return "cannot go in both directions in a causal student" * (causal and self.direction == "both")

    def attach(self, student: Student, tokens: Tokens) -> None:
        self.tokens, self.head = tokens, WordHead(student)

    def of(self, student: Student, batch: Batch) -> Tensor:
        steps = batch.mask[:, 1:] & self.tokens.text(batch).any(1, keepdim=True)
        passes: list[tuple[Side, slice, slice]] = [
            ("back", slice(-1), slice(1, None)),
            ("ahead", slice(1, None), slice(-1)),
        ]
        terms = []
        for side, known, wanted in passes[: 1 + (self.settings.direction == "both")]:
            states = last_states(student, batch.ids, batch.mask, batch.segments, side)
            terms.append(cross_entropy(self.head(states[:, known][steps]), batch.ids[:, wanted][steps]))
        return torch.stack(terms).mean()
