"""Augments a tagger's rows by mention replacement (Dai and Adel, 2020), with the teacher's own entities."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from tokenizers import Tokenizer

from compress.task import Input
from distill.data.tokens import Ragged
from distill.transfer.augment import Augmenter, Random

# An entity's kind, start and end, in characters.
Mention = tuple[str, int, int]

# Where every word is an entity, as with parts of speech, replacing more would leave no sentence.
_MOST_REPLACED = 0.2
# How often a row with no entity is drawn, beside one that has some.
_WEIGHT_WITHOUT = 0.1


class EntityAugmenter(Augmenter):
    """Swaps a share `rate` of a row's `mentions` for others of their kind, and then swaps words as usual."""

    splices = False

    def __init__(
        self,
        texts: Sequence[str],
        rows: Ragged,
        tokenizer: Tokenizer,
        table: torch.Tensor,
        seed: int,
        mentions: Sequence[Sequence[Mention]],
        rate: float,
    ) -> None:
        weights = np.array([1.0 if found else _WEIGHT_WITHOUT for found in mentions])
        super().__init__(texts, rows, tokenizer, table, seed, weights)
        self._mentions = mentions
        names = defaultdict(list)
        for text, found in zip(texts, mentions, strict=True):
            for kind, start, end in found:
                names[kind].append(text[start:end])
        # Each distinct name is as likely as any other, so that the rare ones are learnt too.
        self._names = {kind: sorted(set(each)) for kind, each in names.items()}
        covered = sum(len(name) for each in names.values() for name in each) / sum(map(len, texts))
        self._rate = min(rate, _MOST_REPLACED / covered) if covered else 0.0

    def _augment(
        self, first: np.ndarray, second: np.ndarray, swap_rate: float, join_rate: float, random: Random
    ) -> Iterable[Input]:
        texts = [self._with_other_names(row, random) for row in first.tolist()]
        return self._swap_all(texts, [swap_rate] * len(texts), random)

    def _with_other_names(self, row: int, random: Random) -> str:
        text, pieces, done = self._texts[row], [], 0
        for kind, start, end in self._mentions[row]:
            if random.random() < self._rate:
                names = self._names[kind]
                pieces += [text[done:start], names[random.integers(len(names))]]
                done = end
        return "".join([*pieces, text[done:]])
