"""Finds the labelled rows that are nearest to a text, to show to an LLM."""

import hashlib
import json
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from compress.task import Input, flat
from distill.teachers.answers.source import Demonstration


class Neighbours:
    """Ranks demonstrations by TF-IDF over character n-grams, which needs no spaces between words."""

    def __init__(self, demonstrations: Sequence[Demonstration], shown: int) -> None:
        # Their order in a file must not matter, and often follows their labels.
        self._demonstrations = sorted(set(demonstrations), key=_digest) if shown else []
        self._keys = [_key(each.text) for each in self._demonstrations]
        self._shown = shown

    @property
    def identity(self) -> dict[str, Any] | None:
        if not self._demonstrations:
            return None
        return {"shown": self._shown, "digest": _digest(self._demonstrations)}

    def nearest(self, text: Input) -> list[Demonstration]:
        """Returns those to show, the nearest last. A row is never shown its own label."""
        key = _key(text)
        places = [place for place, other in enumerate(self._keys) if other != key]
        # If all are shown, they keep one order, so that they are a part of the prompt that is cached.
        if len(self._keys) > self._shown:
            vectorizer, vectors = self._index
            similarity = (vectorizer.transform([key]) @ vectors).toarray()[0, places]
            places = [places[rank] for rank in np.argsort(similarity, kind="stable")[-self._shown :]]
        return [self._demonstrations[place] for place in places]

    @cached_property
    def _index(self) -> tuple[Any, Any]:
        """The vectorizer, and the demonstrations as [n-grams, rows]."""
        from sklearn.feature_extraction.text import TfidfVectorizer

        vectorizer = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4), sublinear_tf=True)
        return vectorizer, vectorizer.fit_transform(self._keys).T.tocsr()


def _key(text: Input) -> str:
    """Returns a row without what does not make it another row: its letter case and its spacing."""
    return " ".join(unicodedata.normalize("NFKC", flat(text)).casefold().split())


def _digest(data: object) -> str:
    return hashlib.sha256(json.dumps(data).encode()).hexdigest()
