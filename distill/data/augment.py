"""New rows from old, for the teacher to label: words swapped for their neighbours, and rows joined.

All that it knows of a language it learns from the rows and from the teacher's embedding table.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from tokenizers import Encoding, Tokenizer

from compress.vocabulary import whole_words
from distill.data.tokens import Ragged

BATCH_ROWS = 2048
NEIGHBOURS = 20
# The commonest words, which make up this share of the text, hold a sentence together and are never swapped.
_COMMON_SHARE = 0.5
# Neighbours come from the words that the tokenizer numbers first, which are its commonest.
_CANDIDATES = 40_000
_COMMAS, _JOINERS = (",", "，", "،", "、"), 4


class Augmenter:
    """`rows` are `texts` as `tokenizer` encodes them, and `table` has a vector for each of its ids."""

    def __init__(
        self, texts: Sequence[str], rows: Ragged, tokenizer: Tokenizer, table: torch.Tensor, seed: int
    ) -> None:
        self._texts, self._lengths, self._tokenizer, self._seed = texts, rows.lengths, tokenizer, seed
        self._words = whole_words(tokenizer)
        self._neighbours = _neighbours(np.bincount(rows.values), list(self._words), tokenizer, table)
        self._joiners = _joiners(texts[:20_000], tokenizer, self._words)

    def batch(self, number: int, swap_rate: float, join_rate: float) -> list[str]:
        """`BATCH_ROWS` new rows, a pure function of the seed and `number`. Some may equal their source."""
        random = np.random.default_rng([self._seed, number])
        first, second = random.integers(len(self._texts), size=(2, BATCH_ROWS))
        fits = self._lengths[first] + self._lengths[second] <= self._tokenizer.truncation["max_length"]
        joins = fits & (random.random(BATCH_ROWS) < join_rate)
        joiners = random.choice(self._joiners, BATCH_ROWS)
        texts = [
            f"{self._texts[a].rstrip(' .。')}{joiner}{self._texts[b]}" if join else self._texts[a]
            for a, b, join, joiner in zip(first, second, joins, joiners, strict=True)
        ]
        pairs = zip(texts, self._tokenizer.encode_batch(texts), strict=True)
        return [self._swapped(text, encoding, swap_rate, random) for text, encoding in pairs]

    def _swapped(self, text: str, encoding: Encoding, rate: float, random: np.random.Generator) -> str:
        ids, spans, words = encoding.ids, encoding.offsets, [None, *encoding.word_ids, None]
        pieces, done = [], 0
        for place in np.flatnonzero(random.random(len(ids)) < rate).tolist():
            options = self._neighbours.get(ids[place])
            if options and words[place + 1] not in (words[place], words[place + 2]):
                start, end = spans[place]
                # Some tokenizers count the space before a word as part of it.
                start = end - len(text[start:end].lstrip())
                pieces += [text[done:start], self._words[options[random.integers(len(options))]]]
                done = end
        return "".join([*pieces, text[done:]])


def _neighbours(
    counts: np.ndarray, words: list[int], tokenizer: Tokenizer, table: torch.Tensor
) -> dict[int, list[int]]:
    """The nearest whole words, by cosine, of each less common word of the text."""
    counts[[id_ for id_ in tokenizer.encode("").ids if id_ < len(counts)]] = 0
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    rare = order[counts[order].cumsum() - counts[order] >= _COMMON_SHARE * counts.sum()]
    sources, candidates = torch.tensor(np.intersect1d(rare, words)).long(), torch.tensor(words[:_CANDIDATES])
    if len(sources) == 0 or len(candidates) < 2:
        return {}
    vectors = torch.nn.functional.normalize(table - table[candidates].mean(0))
    targets, nearest = vectors[candidates].T, dict[int, list[int]]()
    for part in sources.split(1024):
        similarity = (vectors[part] @ targets).masked_fill_(part[:, None] == candidates, -2.0)
        best = candidates[similarity.topk(min(NEIGHBOURS, len(candidates) - 1)).indices]
        # In id order, so that rounding which reorders two neighbours changes no row.
        nearest |= dict(zip(part.tolist(), best.sort().values.tolist(), strict=True))
    return nearest


def _joiners(texts: Sequence[str], tokenizer: Tokenizer, words: dict[int, str]) -> list[str]:
    """The text's own comma, and the words that most often follow it: in English, "and" and "but"."""
    comma = max(_COMMAS, key=lambda mark: sum(mark in text for text in texts))
    followers = Counter[str]()
    rests = [rest[:30] for text in texts for rest in text.split(comma)[1:4]]
    for encoding in tokenizer.encode_batch_fast(rests, add_special_tokens=False):
        followers.update(words[id_] for id_ in encoding.ids[:1] if id_ in words)
    space = "" if comma in "，、" else " "
    return [comma + space, *(space + word + space for word, _ in followers.most_common(_JOINERS))]
