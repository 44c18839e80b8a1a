"""Self-supervised losses, which need no teacher. Each alters a batch in its own way, and runs the student."""

import json
import math
import random
import re
from collections.abc import Iterator
from itertools import groupby

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional

from compress.errors import DecoctError
from compress.model.config import Side
from compress.model.heads import pool
from compress.model.outputs import Signals
from compress.model.shapes import Shape
from compress.model.student import BERT_INITIAL_STD, Student
from distill.config import losses as config
from distill.data.batches import Batch
from distill.losses.base import Loss, MeanOver
from distill.readers.columns import UNSPACED

Pair = tuple[list[int], list[int]]
# A shorter row, such as a single word, is no running text.
_MIN_TEXT_TOKENS = 3
_MASK_TOKENS = ("[MASK]", "<mask>")
_SENTENCE_ENDS = {*".!?。！？"}
# A piece inside a word, where a mark shows each word's start. In a script without spaces, a piece is a word.
_INNER_PIECE = re.compile(rf"[^\W_Ġ{UNSPACED}]")
# As in SpanBERT (Joshi et al., 2020): the probability that a span ends after a word, and its most words.
_SPAN_END_PROBABILITY, _LONGEST_SPAN = 0.2, 10
_MASKED_SHARE, _RANDOM_SHARE = 0.8, 0.1


class TokenKinds(nn.Module):
    """Tables, by token id, of whether a token is `special`, `continues` a word or `ends_sentence`.

    `ordinary` lists the ids that are not special; `frame` the special ids before, between and after a pair.
    """

    special: Tensor
    continues: Tensor
    ends_sentence: Tensor
    ordinary: Tensor

    def __init__(self, tokenizer: Tokenizer) -> None:
        super().__init__()
        pieces = [tokenizer.id_to_token(id_) or "" for id_ in range(tokenizer.get_vocab_size())]
        added = {id_ for id_, token in tokenizer.get_added_tokens_decoder().items() if token.special}
        model = json.loads(tokenizer.to_str())["model"]
        prefix = model["continuing_subword_prefix"] if model["type"] == "WordPiece" else None
        tables = {
            "special": [id_ in added for id_ in range(len(pieces))],
            "ordinary": [id_ for id_ in range(len(pieces)) if id_ not in added],
            "continues": [p.startswith(prefix) if prefix else bool(_INNER_PIECE.match(p)) for p in pieces],
            "ends_sentence": [piece.lstrip("Ġ▁") in _SENTENCE_ENDS for piece in pieces],
        }
        for name, values in tables.items():
            self.register_buffer(name, torch.tensor(values), persistent=False)
        self.mask_id = next((id_ for id_ in added if pieces[id_] in _MASK_TOKENS), None)
        self.frame: list[list[int]] = [[], [], []]
        pair = tokenizer.encode("a", "a")
        gap = 0
        for side, run in groupby(zip(pair.sequence_ids, pair.ids, strict=True), key=lambda each: each[0]):
            if side is None:
                self.frame[gap] = [id_ for _, id_ in run]
            else:
                gap = side + 1

    def text_mask(self, batch: Batch) -> Tensor:
        """Returns [B, L], true at the ordinary tokens of the rows that are running text."""
        found = batch.mask & ~self.special[batch.ids]
        return found & (found.sum(1, keepdim=True) >= _MIN_TEXT_TOKENS)

    def require_mask_token(self) -> None:
        if self.mask_id is None:
            raise DecoctError(
                "This tokenizer has no mask token. Use the next-word loss, or a teacher like BERT."
            )


class SelfSupervised(Loss):
    """A loss that is given the student itself, in place of its outputs. Its random draws are torch's."""

    Settings = config.SelfSupervisedSettings
    mean_over: MeanOver = "tokens"
    tokens: TokenKinds

    def build_heads(self, student: Student) -> None:
        raise NotImplementedError

    def compute(self, student: Student, batch: Batch) -> Tensor:
        """Runs the student on an altered copy of the batch, and returns the loss."""
        raise NotImplementedError


class WordHead(nn.Module):
    """Maps states to logits over the vocabulary, through the student's own embedding table.

    Generated embeddings are too slow to compute for every token, so beside those it has a table of its own.
    """

    def __init__(self, student: Student) -> None:
        super().__init__()
        vocab_size, size = student.config.vocab_size, student.config.embedding_size
        self.narrow = nn.Sequential(
            nn.Linear(student.config.hidden_size, size), nn.GELU(), nn.LayerNorm(size)
        )
        self.bias = nn.Parameter(torch.zeros(vocab_size))
        if isinstance(student.embeddings.tokens, nn.Embedding):
            self.table = student.embeddings.tokens.weight
        else:
            self.table = nn.Parameter(BERT_INITIAL_STD * torch.randn(vocab_size, size))
        # An inherited table has large values, and would start the logits far from uniform.
        self.scale = min(1.0, 1 / (math.sqrt(size) * self.table.std().item()))

    def forward(self, states: Tensor) -> Tensor:
        return functional.linear(self.scale * self.narrow(states), self.table, self.bias)


class MaskedWords(SelfSupervised):
    """BERT's masked language modelling (Devlin et al., 2019), with RoBERTa's fresh masks (Liu et al., 2019).

    With a `window`, a word is predicted from the mean of the states around it, as in CBOW (Mikolov et al.).
    """

    Settings = config.MaskedWordSettings

    def build_heads(self, student: Student) -> None:
        self.tokens.require_mask_token()
        self.head = WordHead(student)

    def compute(self, student: Student, batch: Batch) -> Tensor:
        ids, chosen = mask_tokens(batch, self.tokens, self.settings.rate, self.settings.unit)
        states = last_states(student, ids, batch.mask, batch.segments)
        if window := self.settings.window:
            positions = torch.arange(ids.shape[1], device=ids.device)
            distance = (positions - positions[:, None]).abs()
            near = ((distance > 0) & (distance <= window) & batch.mask[:, None]).to(states.dtype)
            states = near @ states / near.sum(-1, keepdim=True).clamp(min=1)
        return cross_entropy(self.head(states[chosen]), batch.ids[chosen])


class ReplacedWords(SelfSupervised):
    """ELECTRA's replaced-token detection (Clark et al., 2020): the student finds what a generator changed.

    The loss is the small generator's, plus `detection` times the student's. They share the embedding table.
    """

    Settings = config.ReplacedWordSettings

    def build_heads(self, student: Student) -> None:
        self.tokens.require_mask_token()
        size = student.config.hidden_size
        width = max(16, size // 12 * 4)
        shape = Shape(student.config.vocab_size, student.config.embedding_size, width, ffn_size=2 * width)
        self.generator = Student(shape.config(outputs=1, max_length=student.config.max_length))
        self.generator.embeddings.tokens = student.embeddings.tokens
        self.words = WordHead(self.generator)
        self.detector = nn.Sequential(nn.Linear(size, size), nn.GELU(), nn.Linear(size, 1))

    def compute(self, student: Student, batch: Batch) -> Tensor:
        generator_loss, ids = self.replace_tokens(batch)
        text = self.tokens.text_mask(batch)
        logits = self.detector(last_states(student, ids, batch.mask, batch.segments)[text])[:, 0].float()
        replaced = (ids != batch.ids)[text].float()
        detector_loss = functional.binary_cross_entropy_with_logits(logits, replaced, reduction="sum")
        return generator_loss + self.settings.detection * detector_loss / max(1, len(replaced))

    def replace_tokens(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Returns the generator's loss, and the ids with its guesses. A right guess counts as original."""
        ids, chosen = mask_tokens(batch, self.tokens, self.settings.rate, "piece")
        logits = self.words(last_states(self.generator, ids, batch.mask, None)[chosen])
        cdf = logits.detach().float().softmax(-1).cumsum(-1)
        guesses = torch.searchsorted(cdf, torch.rand_like(cdf[:, :1])).clamp(max=cdf.shape[1] - 1)
        return cross_entropy(logits, batch.ids[chosen]), batch.ids.masked_scatter(chosen, guesses)


class NextWord(SelfSupervised):
    """Language modelling: forwards and, with `both`, backwards in a second pass (ELMo, Peters et al., 2018).

    A student that is not causal has the other side hidden from it for the pass.
    """

    Settings = config.NextWordSettings

    def build_heads(self, student: Student) -> None:
        self.head = WordHead(student)

    def compute(self, student: Student, batch: Batch) -> Tensor:
        scored = batch.mask[:, 1:] & self.tokens.text_mask(batch).any(1, keepdim=True)
        passes: list[tuple[Side, slice, slice]] = [("back", slice(-1), slice(1, None))]
        if self.settings.direction == "both":
            passes.append(("ahead", slice(1, None), slice(-1)))
        terms = []
        for side, known, wanted in passes:
            states = last_states(student, batch.ids, batch.mask, batch.segments, side)
            terms.append(cross_entropy(self.head(states[:, known][scored]), batch.ids[:, wanted][scored]))
        return torch.stack(terms).mean()


class _PairLoss(SelfSupervised):
    """Cuts each row in two, corrupts half of the pairs, and has the student say which."""

    mean_over = "rows"

    def build_heads(self, student: Student) -> None:
        size = student.config.hidden_size
        self.head = nn.Sequential(nn.Linear(size, size), nn.Tanh(), nn.Linear(size, 2))

    def compute(self, student: Student, batch: Batch) -> Tensor:
        pairs = self.make_pairs(batch, student.config.max_length)
        segments = pairs.segments if pairs and student.config.segments > 1 else None
        # With no text in the batch, the same weights still get a gradient, of zero.
        inputs = pairs or batch
        states = last_states(student, inputs.ids, inputs.mask, segments)
        logits = self.head(pool(states, inputs.mask, student.config.pooling))
        return cross_entropy(logits, pairs.labels) if pairs else logits.sum() * 0

    def make_pairs(self, batch: Batch, max_length: int) -> Batch | None:
        """Returns a batch of pairs in which the corrupted ones have the label 1; None if there is no text."""
        rng = random.Random(int(torch.randint(2**62, ())))
        halves = list(self._cut_rows(batch, rng))
        if not halves:
            return None
        before, between, after = self.tokens.frame
        room = max(2, max_length - len(before + between + after))
        rows, labels = [], []
        for number in range(len(halves)):
            intact, corrupted = self.candidates(halves, number)
            first, second = corrupted if rng.random() < 0.5 else intact
            labels.append(int((first, second) != intact))
            first = first[-max(room // 2, room - len(second)) :]
            start, end = before + first + between, second[: room - len(first)] + after
            segment_ids = [0] * len(start) + [1] * len(end)
            rows.append(torch.tensor([start + end, segment_ids, [1] * len(segment_ids)]).T)
        padded = nn.utils.rnn.pad_sequence(rows, batch_first=True).to(batch.ids.device)
        ids, segments, mask = padded.unbind(-1)
        return Batch(ids, mask == 1, torch.tensor(labels, device=ids.device), segments)

    def _cut_rows(self, batch: Batch, rng: random.Random) -> Iterator[Pair]:
        """Yields each row of running text in two parts: cut after a sentence, or anywhere if it has one."""
        text, ends = self.tokens.text_mask(batch).cpu(), self.tokens.ends_sentence[batch.ids].cpu()
        for ids, real, row_ends in zip(batch.ids.cpu(), text, ends, strict=True):
            if row := ids[real].tolist():
                stops = row_ends[real].tolist()
                cut = 1 + rng.choice([n for n, stop in enumerate(stops[:-1]) if stop] or range(len(row) - 1))
                # A full stop at the end of one part alone would give the order away, so both lose theirs.
                yield row[: max(1, cut - stops[cut - 1])], row[cut : max(cut + 1, len(row) - stops[-1])]

    def candidates(self, halves: list[Pair], number: int) -> tuple[Pair, Pair]:
        """Returns pair `number` intact, and corrupted."""
        raise NotImplementedError


class NextSentence(_PairLoss):
    """Next-sentence prediction: whether the second part is another row's (BERT, Devlin et al., 2019)."""

    def candidates(self, halves: list[Pair], number: int) -> tuple[Pair, Pair]:
        first, own = halves[number]
        other = halves[number - 1][1]
        # A batch's rows are about equally long, so a pair of another length would stand out.
        return (first, own[: len(other)]), (first, other[: len(own)])


class SentenceOrder(_PairLoss):
    """Predicts whether the parts are swapped, which their topic cannot tell (ALBERT, Lan et al., 2020)."""

    def candidates(self, halves: list[Pair], number: int) -> tuple[Pair, Pair]:
        return halves[number], halves[number][::-1]


def mask_tokens(
    batch: Batch, tokens: TokenKinds, rate: float, unit: config.MaskUnit
) -> tuple[Tensor, Tensor]:
    """Returns the ids with 80 % of the chosen units masked and 10 % random, and which tokens were chosen."""
    ids = batch.ids
    starts = torch.ones_like(batch.mask)
    if unit != "piece":
        starts = ~tokens.continues[ids] | tokens.special[ids].roll(1, 1)
    units = (starts.cumsum(1) - 1).clamp(min=0)
    choice_draw, action_draw = torch.rand(2, *ids.shape, device=ids.device)
    chosen_units = _choose_spans(ids, rate) if unit == "span" else choice_draw < rate
    chosen = chosen_units.gather(1, units) & tokens.text_mask(batch)
    action = action_draw.gather(1, units)
    random_ids = tokens.ordinary[torch.randint_like(ids, len(tokens.ordinary))]
    changed = torch.where(action < _MASKED_SHARE, tokens.mask_id or 0, random_ids)
    return torch.where(chosen & (action < _MASKED_SHARE + _RANDOM_SHARE), changed, ids), chosen


def _choose_spans(ids: Tensor, rate: float) -> Tensor:
    """Draws spans that may overlap, and may start before the row, so that every word is equally likely."""
    positions = torch.arange(-_LONGEST_SPAN, ids.shape[1], device=ids.device)
    start_draw, size_draw = torch.rand(2, len(ids), len(positions), device=ids.device)
    sizes = (1 + size_draw.log() // math.log(1 - _SPAN_END_PROBABILITY)).clamp(max=_LONGEST_SPAN)
    mean_size = (1 - (1 - _SPAN_END_PROBABILITY) ** _LONGEST_SPAN) / _SPAN_END_PROBABILITY
    ends = positions + sizes * (start_draw < -math.log(1 - rate) / mean_size)
    return (ends.cummax(1).values > positions)[:, _LONGEST_SPAN:]


def last_states(
    student: Student, ids: Tensor, mask: Tensor, segments: Tensor | None, side: Side = "both"
) -> Tensor:
    last = student.dimensions.depth
    return student(ids, mask, Signals(hidden=(last,)), segments, side).hidden[last]


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Returns the mean cross-entropy, or 0 if there are no targets."""
    return functional.cross_entropy(logits.float(), targets, reduction="sum") / max(1, len(targets))
