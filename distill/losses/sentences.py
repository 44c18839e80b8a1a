"""Self-supervised losses on two parts of a text. A row is cut after a sentence, or anywhere if it has one."""

import random

import torch
from torch import Tensor, nn

from compress.model.heads import pool
from compress.model.student import Student
from distill.data.batches import Batch
from distill.losses.unsupervised import SelfSupervised, Tokens, cross_entropy, last_states

Pair = tuple[list[int], list[int]]


class _OnPairs(SelfSupervised):
    mean_over = "rows"

    def attach(self, student: Student, tokens: Tokens) -> None:
        size = student.config.hidden_size
        self.tokens, self.head = tokens, nn.Sequential(nn.Linear(size, size), nn.Tanh(), nn.Linear(size, 2))

    def of(self, student: Student, batch: Batch) -> Tensor:
        config, made = student.config, self.pairs(batch, student.config.max_length)
        segments = made.segments if made and config.segments > 1 else None
        # With no text in the batch, the same weights still get a gradient, of zero.
        given = made or batch
        pooled = pool(last_states(student, given.ids, given.mask, segments), given.mask, config.pooling)
        return cross_entropy(self.head(pooled), made.labels) if made else self.head(pooled).sum() * 0

    def pairs(self, batch: Batch, max_length: int) -> Batch | None:
        """Half of them are spoilt, and have the label 1."""
        draws, (before, between, after) = random.Random(int(torch.randint(2**62, ()))), self.tokens.frame
        text, stops, halves = self.tokens.text(batch).cpu(), self.tokens.stops[batch.ids].cpu(), list[Pair]()
        for ids, real, ends in zip(batch.ids.cpu(), text, stops, strict=True):
            if row := ids[real].tolist():
                cut = 1 + draws.choice(ends[real][:-1].nonzero().flatten().tolist() or range(len(row) - 1))
                # A stop at the end of one part alone would give the order away.
                stop = ends[real].tolist()
                halves.append(
                    (row[: max(1, cut - stop[cut - 1])], row[cut : max(cut + 1, len(row) - stop[-1])])
                )
        rows, labels, room = [], [], max(2, max_length - len(before + between + after))
        for number in range(len(halves)):
            whole, spoilt = self.choices(halves, number)
            first, second = spoilt if draws.random() < 0.5 else whole
            labels.append(int((first, second) != whole))
            first = first[-max(room // 2, room - len(second)) :]
            start, end = before + first + between, second[: room - len(first)] + after
            rows.append(
                torch.tensor([start + end, [0] * len(start) + [1] * len(end), [1] * len(start + end)]).T
            )
        if not rows:
            return None
        ids, segments, mask = (
            nn.utils.rnn.pad_sequence(rows, batch_first=True).to(batch.ids.device).unbind(-1)
        )
        return Batch(ids, mask == 1, torch.tensor(labels, device=ids.device), segments)

    def choices(self, halves: list[Pair], number: int) -> tuple[Pair, Pair]:
        """The pair as it was, and spoilt."""
        raise NotImplementedError


class NextSentence(_OnPairs):
    """Whether the second part is another row's (BERT, Devlin et al., 2019)."""

    def choices(self, halves: list[Pair], number: int) -> tuple[Pair, Pair]:
        (first, own), other = halves[number], halves[number - 1][1]
        # A batch's rows are about equally long, so a pair of another length would stand out.
        return (first, own[: len(other)]), (first, other[: len(own)])


class SentenceOrder(_OnPairs):
    """Whether the two parts are swapped, which their topic cannot tell (ALBERT, Lan et al., 2020)."""

    def choices(self, halves: list[Pair], number: int) -> tuple[Pair, Pair]:
        return halves[number], halves[number][::-1]
