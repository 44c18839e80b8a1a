"""Rows of token ids in flat arrays, and which teacher token stands for each student token."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise

import numpy as np
from tokenizers import Encoding, Tokenizer

_CHUNK_ROWS = 4096


@dataclass(frozen=True)
class Ragged:
    """Rows of different lengths, end to end."""

    values: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of(cls, rows: Sequence[Sequence[int]]) -> "Ragged":
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
        return cls(np.fromiter(chain.from_iterable(rows), "<i4", lengths.sum()), lengths)

    @classmethod
    def joined(cls, parts: Sequence["Ragged"]) -> "Ragged":
        parts = parts or [cls.of([])]
        return cls(np.concatenate([p.values for p in parts]), np.concatenate([p.lengths for p in parts]))

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self.values[start:end] for start, end in pairwise(self.bounds.tolist()))

    @cached_property
    def bounds(self) -> np.ndarray:
        return np.concatenate([[0], self.lengths.cumsum()])

    @property
    def tokens(self) -> int:
        return len(self.values)

    def prefix_within(self, tokens: float) -> int:
        """How many of the first rows hold at most `tokens` in all."""
        return int(np.searchsorted(self.bounds[1:], tokens, side="right"))

    def take(self, rows: np.ndarray) -> "Ragged":
        lengths = self.lengths[rows]
        shifts = np.repeat(self.bounds[rows] - (lengths.cumsum() - lengths), lengths)
        return Ragged(self.values[shifts + np.arange(len(shifts))], lengths)

    def padded(self, rows: np.ndarray, fill: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """The rows as a matrix, padded on the right, and the mask of its real places."""
        chosen = self.take(rows)
        mask = np.arange(chosen.lengths.max()) < chosen.lengths[:, None]
        matrix = np.full(mask.shape, fill, np.int64)
        matrix[mask] = chosen.values
        return matrix, mask


def encode(tokenizer: Tokenizer, texts: Sequence[str]) -> Ragged:
    """A text that comes to no tokens at all gets token 0, as it does in `Classifier`."""
    chunks = (tokenizer.encode_batch_fast(chunk) for chunk in _chunks(texts))
    return Ragged.joined([Ragged.of([encoding.ids or [0] for encoding in chunk]) for chunk in chunks])


def align(student: Tokenizer, teacher: Tokenizer, texts: Sequence[str]) -> Ragged:
    """For each student token, the place of the teacher token that covers its first character."""
    pairs = (zip(student.encode_batch(c), teacher.encode_batch(c), strict=True) for c in _chunks(texts))
    return Ragged.joined([Ragged.of([_places(*pair) or [0] for pair in chunk]) for chunk in pairs])


def _places(student: Encoding, teacher: Encoding) -> Sequence[int]:
    ours, theirs = student.offsets, teacher.offsets
    if ours == theirs:
        return range(len(ours))
    inner = [place for place, special in enumerate(teacher.special_tokens_mask) if not special] or [0]
    ends = [theirs[place][1] for place in inner]
    last = max(0, len(theirs) - 1)
    return [
        (last if place else 0) if special else inner[min(bisect_right(ends, start), len(inner) - 1)]
        for place, ((start, _), special) in enumerate(zip(ours, student.special_tokens_mask, strict=True))
    ]


def _chunks(texts: Sequence[str]) -> Iterator[list[str]]:
    return (list(texts[start : start + _CHUNK_ROWS]) for start in range(0, len(texts), _CHUNK_ROWS))
