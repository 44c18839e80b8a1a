"""Finds the rows that share most of their wording with a given row, by an index of word pairs."""

import re
from array import array
from collections import defaultdict
from collections.abc import Sequence
from itertools import count

import numpy as np
from numpy.typing import NDArray

from distill.readers.columns import UNSPACED

Indices = NDArray[np.int64]

# Memory stays bounded: in a very large data set, only the start of each long row is compared.
MAX_WORDS = 20_000_000
MIN_WORDS_A_ROW = 24
# A word in more rows than this is the language's, and gives away no one row.
COMMON_WORD_ROWS = 50

_WORD = re.compile(f"[{UNSPACED}]|[^\\W{UNSPACED}]+")


class _Postings:
    """Which rows hold each feature, and which features each row holds."""

    def __init__(self, features: Indices, rows: Indices, row_count: int) -> None:
        features = np.unique(features, return_inverse=True)[1]
        pairs = np.sort(features * row_count + rows)
        features, self._rows = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], row_count)
        self._row_starts = np.append(0, np.cumsum(np.bincount(features)))
        self.sizes = np.bincount(self._rows, minlength=row_count)
        self._features = features[np.argsort(self._rows, kind="stable")]
        self._feature_starts = np.append(0, np.cumsum(self.sizes))

    def holders(self, row: int) -> list[Indices]:
        """For each feature of the row, the rows that hold it, in order."""
        features = self._features[self._feature_starts[row] : self._feature_starts[row + 1]]
        starts, ends = self._row_starts[features].tolist(), self._row_starts[features + 1].tolist()
        return [self._rows[start:end] for start, end in zip(starts, ends, strict=True)]


class OverlapIndex:
    """In scripts without spaces each character is a word. Punctuation is ignored."""

    def __init__(self, texts: Sequence[str]) -> None:
        most = max(MIN_WORDS_A_ROW, MAX_WORDS // len(texts))
        vocabulary: dict[str, int] = defaultdict(count().__next__)
        flat, lengths = array("q"), []
        for text in texts:
            found = _WORD.findall(text[: most * 16])[:most] or [text]
            flat.extend(map(vocabulary.__getitem__, found))
            lengths.append(len(found))
        words = np.frombuffer(flat, dtype=np.int64)
        self._lengths = np.array(lengths)
        rows = np.repeat(np.arange(len(texts)), lengths)
        within = rows[1:] == rows[:-1]
        self._words = _Postings(words, rows, len(texts))
        self._pairs = _Postings(
            (words[:-1] * len(vocabulary) + words[1:])[within], rows[1:][within], len(texts)
        )

    def is_contained(self, row: int) -> bool:
        """Whether a longer row holds all of this one's word pairs."""
        rows, *others = sorted(self._pairs.holders(row) or self._words.holders(row), key=len)
        rows = rows[self._lengths[rows] > self._lengths[row]]
        for holders in others:
            if not len(rows):
                break
            rows = rows[holders.take(holders.searchsorted(rows), mode="clip") == rows]
        return len(rows) > 0

    def related(self, row: int, share: float) -> Indices:
        """The rows, this one among them, that have in common with it `share` of the smaller's word pairs."""
        words = self._words.holders(row)
        if self._lengths[row] == 1:
            return words[0]
        holders = np.concatenate(self._pairs.holders(row))
        # Sorting is quicker for a few rows, and counting for many.
        if len(holders) * 8 < len(self._lengths):
            rows, shared = np.unique(holders, return_counts=True)
        else:
            counts = np.bincount(holders)
            rows = np.flatnonzero(counts)
            shared = counts[rows]
        sizes = self._pairs.sizes
        close = rows[shared >= share * np.minimum(sizes[rows], sizes[row]) - 1e-9]
        lone_words = [rows[self._lengths[rows] == 1] for rows in words if len(rows) <= COMMON_WORD_ROWS]
        return np.concatenate([close, *lone_words])
