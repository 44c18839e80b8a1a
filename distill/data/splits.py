"""Holds out validation rows, and keeps their duplicates and near-duplicates out of training."""

import hashlib
import heapq
import re
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import count

import numpy as np
from numpy.typing import ArrayLike, NDArray

from distill.host.progress import warn
from distill.readers.columns import UNSPACED
from distill.readers.labels import UNLABELLED

Indices = NDArray[np.int64]

# Memory stays bounded: in a very large data set, only the start of each long row is compared.
MAX_WORDS = 20_000_000
MIN_WORDS_A_ROW = 24
# A word in more rows than this is the language's, and gives away no one row.
COMMON_WORD_ROWS = 50

# Punctuation is ignored.
_WORD = re.compile(f"[{UNSPACED}]|[^\\W{UNSPACED}]+")

MAX_HELD_OUT = 0.1
MAX_SET_ASIDE = 0.2
# Two rows are near-duplicates if they share this much of the smaller's word pairs.
NEAR_DUPLICATE = 0.7
CONTAINED = 1.0
# After this many rows in succession that would cost too much training data, the search gives up.
PATIENCE = 50

_ACCENTS = re.compile("[\u0300-\u036f]")


class _Postings:
    """An inverted index: which rows hold each feature, and which features each row holds."""

    def __init__(self, features: Indices, rows: Indices, row_count: int) -> None:
        features = np.unique(features, return_inverse=True)[1]
        pairs = np.sort(features * row_count + rows)
        features, self._rows = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], row_count)
        self._row_starts = np.append(0, np.cumsum(np.bincount(features)))
        self.sizes = np.bincount(self._rows, minlength=row_count)
        self._features = features[np.argsort(self._rows, kind="stable")]
        self._feature_starts = np.append(0, np.cumsum(self.sizes))

    def holders(self, row: int) -> list[Indices]:
        """Returns, for each feature of the row, the sorted rows that hold it."""
        features = self._features[self._feature_starts[row] : self._feature_starts[row + 1]]
        starts, ends = self._row_starts[features].tolist(), self._row_starts[features + 1].tolist()
        return [self._rows[start:end] for start, end in zip(starts, ends, strict=True)]


class OverlapIndex:
    """An index of word bigrams that finds near-duplicate rows. In unspaced scripts a character is a word."""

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
        bigrams = words[:-1] * len(vocabulary) + words[1:]
        self._pairs = _Postings(bigrams[within], rows[1:][within], len(texts))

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
        """Returns the rows, this one included, that share with it `share` of the smaller's word pairs."""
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


def deduplicate(texts: Sequence[str], labels: ArrayLike) -> Indices:
    """Returns the index of each text's first copy, or first labelled one. Case and spacing are ignored."""
    labelled = (np.asarray(labels) != UNLABELLED).tolist()
    kept: dict[str, int] = {}
    for row, key in enumerate(map(_normalised, texts)):
        if labelled[row] > labelled[kept.setdefault(key, row)]:
            kept[key] = row
    return np.array(sorted(kept.values()), dtype=np.int64)


def overlapping(texts: Iterable[str], others: Iterable[str]) -> NDArray[np.bool_]:
    """Marks the `texts` that are among `others`, ignoring what a tokenizer may: case, spaces and accents."""
    known = set(map(_without_spacing, others))
    return np.array([_without_spacing(text) in known for text in texts], dtype=np.bool_)


def hold_out(texts: Sequence[str], labels: ArrayLike, rows: int, seed: int) -> tuple[Indices, Indices]:
    """Returns training and validation indices, each in row order. Rows that would leak are in neither.

    Validation gets up to `rows` rows and a tenth of the data: labelled ones first, in the proportions
    of their classes. It gets fewer where more would set aside over a fifth of the data. The choice
    depends on the seed and the texts, not on their order.
    """
    labels = np.asarray(labels, dtype=np.int64)
    keys = [_normalised(text) for text in texts]
    pool = _shuffled_distinct(texts, keys, labels.tolist(), seed)
    wanted = min(rows, int(len(texts) * MAX_HELD_OUT), max(1, int(len(pool) * MAX_HELD_OUT)), len(pool) - 1)
    if wanted <= 0:
        return np.arange(len(texts), dtype=np.int64), np.empty(0, dtype=np.int64)
    chosen, barred = _choose_with_fallback(OverlapIndex([keys[row] for row in pool]), labels[pool], wanted)
    barred_keys = {keys[row] for row in pool[barred]}
    train = np.array([row for row, key in enumerate(keys) if key not in barred_keys], dtype=np.int64)
    return train, np.sort(pool[chosen])


def set_apart(texts: Sequence[str], held_out: Sequence[str]) -> tuple[Indices, int]:
    """Returns the `texts` to keep, and how many rows of `held_out` still have a near-duplicate among them.

    The held-out rows are not chosen to suit, as in `hold_out`. Their near-duplicates are set aside, those of
    the rows with fewest first, until that would cost over a fifth of the texts.
    """
    index = OverlapIndex([_normalised(text) for text in (*texts, *held_out)])

    def relatives(row: int) -> Indices:
        rows = index.related(row, NEAR_DUPLICATE)
        return rows[rows < len(texts)]

    rows = sorted(range(len(texts), len(texts) + len(held_out)), key=lambda row: len(relatives(row)))
    kept, spare = np.ones(len(texts), dtype=np.bool_), int(len(texts) * MAX_SET_ASIDE)
    for row in rows:
        related = np.unique(relatives(row))
        cost = int(kept[related].sum())
        if cost <= spare:
            kept[related] = False
            spare -= cost
    return np.flatnonzero(kept), sum(bool(kept[relatives(row)].any()) for row in rows)


def fragments(texts: Sequence[str]) -> NDArray[np.bool_]:
    """Marks the texts that lie inside a longer one."""
    index = OverlapIndex(list(map(_normalised, texts)))
    return np.array(list(map(index.is_contained, range(len(texts)))), dtype=np.bool_)


def seeded_order(texts: Sequence[str], seed: int) -> np.ndarray:
    """Orders texts by their hashes, so that the order does not depend on other rows or on the file's."""
    hashes = (hashlib.blake2b(f"{seed} order {text}".encode(), digest_size=8).digest() for text in texts)
    return np.argsort(np.frombuffer(b"".join(hashes), "<u8"), kind="stable")


def _without_spacing(text: str) -> str:
    if not text.isascii():
        text = _ACCENTS.sub("", unicodedata.normalize("NFKD", text))
    return "".join(text.casefold().split())


def _normalised(text: str) -> str:
    return " ".join(text.casefold().split())


def _shuffled_distinct(texts: Sequence[str], keys: list[str], labels: list[int], seed: int) -> Indices:
    """Returns one copy of each text, in the order of a seeded hash."""
    kept: dict[str, int] = {}
    for row, key in enumerate(keys):
        other = kept.setdefault(key, row)
        # Copies are ranked by content, so that their order in the file does not matter.
        if (labels[row], texts[row]) > (labels[other], texts[other]):
            kept[key] = row
    hashes = b"".join(
        hashlib.blake2b(f"{seed}:{key}".encode(errors="replace"), digest_size=8).digest() for key in kept
    )
    return np.array(list(kept.values()), dtype=np.int64)[np.argsort(np.frombuffer(hashes, dtype="<u8"))]


def _choose_with_fallback(
    index: OverlapIndex, labels: Indices, wanted: int
) -> tuple[list[int], NDArray[np.bool_]]:
    """Chooses validation rows, easing the rule for near-duplicates if all are alike, as from a template."""
    choose = partial(_choose, index, labels, wanted)
    chosen, barred = choose(partial(index.related, share=NEAR_DUPLICATE))
    if len(chosen) >= max(min(wanted, 3), min(wanted / 5, 100)):
        return chosen, barred
    eased = choose(partial(index.related, share=CONTAINED))
    if len(eased[0]) < max(1, min(wanted / 10, 10)):
        eased = choose(lambda row: np.array([row]))
    if len(eased[0]) <= 2 * len(chosen):
        return chosen, barred
    warn("the rows are so alike that validation rows resemble training rows. Pass --val for a fairer score.")
    return eased


def _choose(
    index: OverlapIndex, labels: Indices, wanted: int, related: Callable[[int], Indices]
) -> tuple[list[int], NDArray[np.bool_]]:
    """Returns a stratified choice of validation rows, and a mask of the rows to keep out of training."""
    chosen: list[int] = []
    barred = np.zeros(len(labels), dtype=np.bool_)
    spare = int(len(labels) * MAX_SET_ASIDE)
    # One row that resembles a great many must not use up what all may set aside.
    most_for_one = max(spare // 10, 30)
    # A heap of classes, in which the one furthest below its share comes first, and the unlabelled last.
    turns = []
    for label in np.unique(labels).tolist():
        members = np.flatnonzero(labels == label)
        step = 1 / len(members)
        turns.append((label == UNLABELLED, step / 2, label, step, _whole_rows_first(index, members, barred)))
    heapq.heapify(turns)
    while turns and len(chosen) < wanted:
        unlabelled, taken, label, step, candidates = heapq.heappop(turns)
        for _, row in zip(range(PATIENCE), candidates, strict=False):
            relatives = related(row)
            cost = int(np.count_nonzero(~barred[relatives])) - 1
            if cost <= min(spare, most_for_one):
                chosen.append(row)
                barred[relatives] = True
                spare -= cost
                heapq.heappush(turns, (unlabelled, taken + step, label, step, candidates))
                break
            if cost <= most_for_one and spare < most_for_one / 2 and len(chosen) > 1:
                # Going on would favour whichever class and kind of row is cheapest.
                return chosen, barred
    return chosen, barred


def _whole_rows_first(index: OverlapIndex, rows: Indices, barred: NDArray[np.bool_]) -> Iterator[int]:
    """Yields the rows that are not yet barred, fragments last: a whole sentence is a fairer test."""
    contained = []
    for row in rows.tolist():
        if barred[row]:
            continue
        if index.is_contained(row):
            contained.append(row)
        else:
            yield row
    yield from (row for row in contained if not barred[row])
