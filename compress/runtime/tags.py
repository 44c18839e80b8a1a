"""Tagging schemes (IOB1, BIO and BIOES): reads entities from tags, and decodes legal sequences of tags."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise

import numpy as np

OUTSIDE = "O"
_TAG = re.compile(r"([BIESLUM])[-_](.+)")


def parts(tag: str) -> tuple[str, str]:
    """Splits a tag into its prefix (B, I, E, S or O) and its kind. NOUN, say, is a one-word entity."""
    if found := _TAG.fullmatch(tag):
        return {"L": "E", "U": "S", "M": "I"}.get(found[1], found[1]), found[2]
    return (OUTSIDE, "") if tag == OUTSIDE else ("S", tag)


def entities(tags: Sequence[str]) -> list[tuple[str, int, int]]:
    """Returns each entity's kind, first word and the word after its last. IOB1, BIO and BIOES read alike."""
    groups = groupby(entity_of_each(tags))
    return [(*entity, entity[1] + len(list(words))) for entity, words in groups if entity]


def entity_of_each(tags: Iterable[str]) -> Iterator[tuple[str, int] | None]:
    """Yields, for each word, the kind and the first word of the entity that it is in, or None."""
    entity, open_kind = None, None
    for number, (prefix, kind) in enumerate(map(parts, tags)):
        if not (prefix in "IE" and kind == open_kind):
            entity = None if prefix == OUTSIDE else (kind, number)
        yield entity
        open_kind = kind if prefix in "BI" else None


class TagGrammar:
    """Which of a model's tags may follow which. An entity begins with B and, in BIOES, ends with E."""

    def __init__(self, labels: Sequence[str]) -> None:
        tags = list(map(parts, labels))

        def may_follow(first: tuple[str, str], second: tuple[str, str]) -> bool:
            is_open = first[0] in "BI"
            if second[0] in "IE":
                # Where a kind has no B, its entities begin with I.
                if is_open and first[1] == second[1]:
                    return True
                if ("B", second[1]) in tags:
                    return False
            return not (is_open and ("E", first[1]) in tags)

        # The last row and column stand for what is before and after the words.
        states = [*tags, (OUTSIDE, "")]
        self.allowed = np.array([[may_follow(first, second) for second in states] for first in states])

    def best_path(self, probabilities: np.ndarray) -> list[int]:
        """Returns the likeliest legal tags of some words, from [words, tags], by Viterbi's algorithm."""
        path = probabilities.argmax(1).tolist()
        if all(self.allowed[step] for step in pairwise([-1, *path, -1])):
            return path
        penalties = np.where(self.allowed, 0.0, -np.inf)
        first, *others = np.log(probabilities.clip(min=1e-30))
        totals, best_before = penalties[-1, :-1] + first, []
        for word in others:
            candidates = totals[:, None] + penalties[:-1, :-1]
            best_before.append(candidates.argmax(0))
            totals = candidates.max(0) + word
        path = [int((totals + penalties[:-1, -1]).argmax())]
        for pointers in reversed(best_before):
            path.append(int(pointers[path[-1]]))
        return path[::-1]
