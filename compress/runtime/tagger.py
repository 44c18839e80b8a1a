"""A text to its entities, with their places in characters. A word has the tag of its first piece."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from compress.runtime.predictor import Prediction, softmax
from compress.runtime.windows import SpanPredictor, Windows, first_pieces, spans_of, words_of
from compress.task import Input

OUTSIDE = "O"
_TAG = re.compile(r"([BIESLU])[-_](.+)")


class Tagger(SpanPredictor):
    """A row is a text, or a list of its words, whose places are then those of the words joined by spaces."""

    def _checked(self, text: Any) -> Input:
        return super()._checked(" ".join(text) if _is_words(text) else text)

    def _decode(self, text: Any, windows: Windows, logits: list[np.ndarray]) -> Prediction:
        words = spans_of(text) if _is_words(text) else words_of(text)
        text, pieces = self._checked(text), first_pieces(words, windows.spans)
        chances = softmax(_stitched(windows, logits))
        best, sureness = chances.argmax(1).tolist(), chances.max(1).tolist()

        spans, tags, scores = list[list[int]](), list[str](), list[float]()
        for number, (word, piece) in enumerate(zip(words, pieces, strict=True)):
            # One token can cover several words, as SentencePiece's do in Chinese.
            if number and piece >= 0 and piece == pieces[number - 1]:
                spans[-1][1] = word[1]
                continue
            spans.append(list(word))
            tags.append(self.labels[best[piece]] if piece >= 0 else OUTSIDE)
            scores.append(sureness[piece] if piece >= 0 else 1.0)
        found = []
        for label, first, stop in entities(tags):
            start, end, score = spans[first][0], spans[stop - 1][1], sum(scores[first:stop]) / (stop - first)
            found.append(
                {
                    "label": label,
                    "text": text[start:end],
                    "start": start,
                    "end": end,
                    "score": round(score, 6),
                }
            )
        return {"entities": found}


def parts(tag: str) -> tuple[str, str]:
    """A tag's prefix, of B, I, E, S and O, and its kind. A tag such as NOUN is an entity of one word."""
    if found := _TAG.fullmatch(tag):
        return {"L": "E", "U": "S"}.get(found[1], found[1]), found[2]
    return (OUTSIDE, "") if tag == OUTSIDE else ("S", tag)


def entities(tags: Sequence[str]) -> list[tuple[str, int, int]]:
    """Each kind, with its first word and the one after its last. IOB1, BIO and BIOES read alike."""
    found: list[tuple[str, int, int]] = []
    open_kind = None
    for number, (prefix, kind) in enumerate(map(parts, tags)):
        if prefix in "IE" and kind == open_kind:
            found[-1] = (kind, found[-1][1], number + 1)
        elif prefix != OUTSIDE:
            found.append((kind, number, number + 1))
        open_kind = kind if prefix in "BI" else None
    return found


def _stitched(windows: Windows, logits: list[np.ndarray]) -> np.ndarray:
    """[the text's tokens, tags]. Where two windows overlap, each gives the half nearer its own middle."""
    whole, done = np.empty((len(windows.spans), logits[0].shape[-1]), np.float32), 0
    for part, rows in zip(windows.ranges, logits, strict=True):
        skipped = (done - part.start) // 2
        whole[part.start + skipped : part.stop] = rows[windows.lead + skipped : windows.lead + len(part)]
        done = part.stop
    return whole


def _is_words(text: object) -> bool:
    return isinstance(text, list | tuple) and all(isinstance(word, str) for word in text)
