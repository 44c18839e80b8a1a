"""For tasks that answer with a part of the text, which must therefore be read whole, in windows."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tokenizers import Encoding

from compress.runtime.predictor import Prediction, Predictor, Run, Tokens

Span = tuple[int, int]

# Each character of these is a word: ASCII's marks, and the scripts that have no spaces.
_ALONE = r"!-/:-@\[-`{-~\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3001-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\s{_ALONE}]+|\S")
# The share of a window that the next one reads again.
_OVERLAP = 1 / 3


@dataclass(frozen=True)
class Windows:
    """One text's rows. In row i, the places from `lead` hold the text's tokens `ranges[i]`."""

    tokens: Tokens
    lead: int
    ranges: list[range]
    # Of each of the text's tokens, in characters.
    spans: list[Span]


class SpanPredictor(Predictor):
    """Of a pair, the second text is the one that is answered about."""

    def outputs(self, texts: Sequence[Any], run: Run | None = None) -> list[Prediction]:
        windows = self._windows(texts)
        logits = iter((run or self.run)(_joined(windows)))
        return [
            self._decode(text, each, [next(logits) for _ in each.ranges])
            for text, each in zip(texts, windows, strict=True)
        ]

    def tokens(self, texts: Sequence[Any]) -> Tokens:
        return _joined(self._windows(texts))

    def cut_rows(self, texts: Sequence[Any]) -> int:
        return 0

    def _decode(self, text: Any, windows: Windows, logits: list[np.ndarray]) -> Prediction:
        raise NotImplementedError

    def _windows(self, texts: Sequence[Any]) -> list[Windows]:
        length = self._tokenizer.truncation["max_length"]
        encodings = self._untruncated.encode_batch([self._checked(text) for text in texts])
        return [in_windows(encoding, length, self.task.pairs) for encoding in encodings]


def in_windows(encoding: Encoding, length: int, pairs: bool) -> Windows:
    """Rows of at most `length`, each with the special tokens, and with a question of up to half of it."""
    sides, ids, segments = encoding.sequence_ids, encoding.ids, encoding.type_ids
    text = [place for place, side in enumerate(sides) if side == int(pairs)]
    first, end = (text[0], text[-1] + 1) if text else (len(ids), len(ids))
    question = [place for place in range(first) if sides[place] is not None]
    dropped = set(question[(length - sides.count(None)) // 2 :]) if len(ids) > length else set()
    before, after = [place for place in range(first) if place not in dropped], range(end, len(ids))

    room = max(1, length - len(before) - len(after))
    step = room - int(room * _OVERLAP)
    ranges = [range(start, start + room) for start in range(0, len(text) - room, step)]
    ranges.append(range(max(0, len(text) - room), len(text)))
    rows = [[*before, *text[part.start : part.stop], *after] for part in ranges]
    tokens = Tokens(
        [[ids[place] for place in row] or [0] for row in rows],
        [[segments[place] for place in row] or [0] for row in rows] if pairs else None,
    )
    return Windows(tokens, len(before), ranges, encoding.offsets[first:end])


def words_of(text: str) -> list[Span]:
    """The same for every tokenizer, so that a student and its teacher answer about the same words."""
    if not text.isascii():
        text = "".join("!" if unicodedata.category(each)[0] in "PS" else each for each in text)
    return [found.span() for found in _WORD.finditer(text)]


def spans_of(words: Sequence[str]) -> list[Span]:
    """Where the words are once they are joined by spaces."""
    ends = np.cumsum([len(word) + 1 for word in words], dtype=np.int64).tolist()
    return [(end - len(word) - 1, end - 1) for word, end in zip(words, ends, strict=True)]


def first_pieces(words: Sequence[Span], tokens: Sequence[Span]) -> list[int]:
    """For each word, the first token that covers a part of it, or -1."""
    places = np.searchsorted([end for _, end in tokens], [start for start, _ in words], side="right").tolist()
    return [
        place if place < len(tokens) and tokens[place][0] < end else -1
        for place, (_, end) in zip(places, words, strict=True)
    ]


def _joined(windows: Sequence[Windows]) -> Tokens:
    segments = [row for each in windows for row in each.tokens.segments or ()]
    return Tokens([row for each in windows for row in each.tokens.ids], segments or None)
