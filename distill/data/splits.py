"""Keeps what a model is scored on apart from what it is trained on."""

import hashlib
import heapq
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike, NDArray

from distill.data.overlap import Indices, OverlapIndex
from distill.host.progress import warn
from distill.readers.labels import UNLABELLED

MAX_HELD_OUT = 0.1
MAX_SET_ASIDE = 0.2
# Two rows are near-duplicates if they share this much of the smaller's word pairs.
NEAR_DUPLICATE = 0.7
CONTAINED = 1.0
# After this many rows in succession that would cost too much training data, the search gives up.
PATIENCE = 50

_ACCENTS = re.compile("[\u0300-\u036f]")


def distinct(texts: Sequence[str], labels: ArrayLike) -> Indices:
    """The first copy of each text, or its first labelled copy, in row order. Case and spacing are ignored."""
    labelled = (np.asarray(labels) != UNLABELLED).tolist()
    kept: dict[str, int] = {}
    for row, key in enumerate(map(_normal, texts)):
        if labelled[row] > labelled[kept.setdefault(key, row)]:
            kept[key] = row
    return np.array(sorted(kept.values()), dtype=np.int64)


def overlapping(texts: Iterable[str], others: Iterable[str]) -> NDArray[np.bool_]:
    """Which of `texts` are among `others`, but for what a tokenizer may ignore: case, spaces and accents."""
    known = set(map(_bare, others))
    return np.array([_bare(text) in known for text in texts], dtype=np.bool_)


def hold_out(texts: Sequence[str], labels: ArrayLike, rows: int, seed: int) -> tuple[Indices, Indices]:
    """Training and validation indices, each in row order. Rows that would leak are in neither.

    Validation gets up to `rows` rows and a tenth of the data: labelled ones first, in the proportions
    of their classes. It gets fewer where more would set aside over a fifth of the data. The choice
    depends on the seed and the texts, not on their order.
    """
    labels = np.asarray(labels, dtype=np.int64)
    keys = [_normal(text) for text in texts]
    pool = _shuffled_distinct(texts, keys, labels.tolist(), seed)
    wanted = min(rows, int(len(texts) * MAX_HELD_OUT), max(1, int(len(pool) * MAX_HELD_OUT)), len(pool) - 1)
    if wanted <= 0:
        return np.arange(len(texts), dtype=np.int64), np.empty(0, dtype=np.int64)
    chosen, barred = _choose_with_fallback(OverlapIndex([keys[row] for row in pool]), labels[pool], wanted)
    barred_keys = {keys[row] for row in pool[barred]}
    train = np.array([row for row, key in enumerate(keys) if key not in barred_keys], dtype=np.int64)
    return train, np.sort(pool[chosen])


def _bare(text: str) -> str:
    if not text.isascii():
        text = _ACCENTS.sub("", unicodedata.normalize("NFKD", text))
    return "".join(text.casefold().split())


def _normal(text: str) -> str:
    return " ".join(text.casefold().split())


def _shuffled_distinct(texts: Sequence[str], keys: list[str], labels: list[int], seed: int) -> Indices:
    """One copy of each text, in the order of a seeded hash."""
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
    """In text made from templates all rows are alike, so the rule is eased until rows are found."""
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
    """Validation rows, and a mask of the rows that must stay out of training."""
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
    """A sentence is a fairer test than a phrase cut from it. Rows barred in the meantime are passed over."""
    fragments = []
    for row in rows.tolist():
        if barred[row]:
            continue
        if index.is_contained(row):
            fragments.append(row)
        else:
            yield row
    yield from (row for row in fragments if not barred[row])
