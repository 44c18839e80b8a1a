"""Predictors that answer with spans of a text: a tagger of entities, and an extractive question answerer."""

import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import groupby, takewhile, tee
from typing import Any, ClassVar, NamedTuple

import numpy as np

from compress.runtime.inputs import is_words
from compress.runtime.predictor import Prediction, Predictor, Run, softmax
from compress.runtime.tags import OUTSIDE, TagGrammar, entity_of_each
from compress.runtime.tokenizing import Span, Window
from compress.task import Input

# A question answerer's outputs, and the most tokens in its answer.
LABELS = ("start", "end")
_LONGEST_ANSWER = 30
# Constrained decoding leaves a word as O if it is this likely to be, so it works on short runs of words.
_SURELY_OUTSIDE = 0.999
# Each character of these is a word: ASCII's marks, and the scripts that have no spaces.
ALONE = r"!-/:-@\[-`{-~\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3001-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\s{ALONE}]+|\S")


class SpanPredictor(Predictor):
    """A predictor that decodes each token's logits into spans of the text, or of a pair's second text."""

    def outputs(self, texts: Sequence[Any], run: Run | None = None) -> list[Prediction]:
        inputs = [self._as_input(text) for text in texts]
        rows = self._run_windows(self._windows(inputs), self.task.pairs, run)
        return [self._decode(text, windows) for text, windows in zip(texts, rows, strict=True)]

    def _decode(self, row: Any, windows: Iterator[tuple[Window, np.ndarray]]) -> Prediction:
        """Returns a row's answer, from each of its windows with its logits."""
        raise NotImplementedError

    def _windows(self, inputs: Sequence[Input]) -> Iterator[Iterable[Window]]:
        tokenizer = self._window_tokenizer
        for text in inputs:
            yield tokenizer.windows(text) if isinstance(text, str) else tokenizer.passage_windows(*text)


class _Tagged(NamedTuple):
    """A token or a word: its place in characters, its tag, that tag's probability, and those of all tags.

    A word that came to no token has none of the last.
    """

    start: int
    end: int
    tag: str
    score: float
    probabilities: np.ndarray | None = None


class Tagger(SpanPredictor, tasks=["tagging"]):
    """Answers a text with its entities and their character offsets. A word has its first token's tag.

    A row may also be a list of words, whose offsets are then those of the words joined by spaces.
    """

    columns: ClassVar = {"entities": "string"}
    blank_answer: ClassVar = {"entities": []}

    def _as_input(self, row: Any) -> Input:
        return super()._as_input(" ".join(row) if is_words(row) else row)

    def _decode(self, row: Any, windows: Iterator[tuple[Window, np.ndarray]]) -> Prediction:
        text = str(self._as_input(row))
        spans = spans_of(row) if is_words(row) else words_of(text)
        tagged = _tagged_words(spans, self._tagged_tokens(windows))
        words, ahead = tee(self._in_legal_order(tagged) if self.task.constrained else tagged)
        marked = zip(entity_of_each(word.tag for word in ahead), words, strict=True)
        found = []
        for entity, group in groupby(marked, key=lambda each: each[0]):
            if entity is None:
                continue
            start, end = len(text), 0
            total, count = 0.0, 0
            for _, word in group:
                start, end = min(start, word.start), word.end
                total += word.score
                count += 1
            span = {"text": text[start:end], "start": start, "end": end}
            found.append({"label": entity[0], **span, "score": round(total / count, 6)})
        return {"entities": found}

    def _in_legal_order(self, words: Iterator[_Tagged]) -> Iterator[_Tagged]:
        """Yields the words with the likeliest sequence of tags that the model's scheme allows."""
        for is_outside, group in groupby(words, lambda w: w.tag == OUTSIDE and w.score >= _SURELY_OUTSIDE):
            if is_outside:
                yield from group
                continue
            run: list[Any] = list(group)
            path = self._grammar.best_path(np.stack([word.probabilities for word in run]))
            for word, tag in zip(run, path, strict=True):
                yield word._replace(tag=self.labels[tag], score=float(word.probabilities[tag]))

    @cached_property
    def _grammar(self) -> TagGrammar:
        return TagGrammar(self.labels)

    def _tagged_tokens(self, windows: Iterator[tuple[Window, np.ndarray]]) -> Iterator[_Tagged]:
        """Yields each token once, tagged. Of an overlap, each window gives the half nearer its middle."""
        waiting: list[_Tagged] = []
        done = 0
        for window, logits in windows:
            overlap = done - window.start
            skipped = overlap // 2
            yield from waiting[: len(waiting) - (overlap - skipped)]
            probabilities = softmax(logits[window.lead + skipped : window.lead + len(window.spans)])
            tags = [self.labels[best] for best in probabilities.argmax(1).tolist()]
            scores = probabilities.max(1).tolist()
            tokens = zip(window.spans[skipped:], tags, scores, probabilities, strict=True)
            waiting = [_Tagged(*span, *rest) for span, *rest in tokens]
            done = window.start + len(window.spans)
        yield from waiting


def _tagged_words(words: Iterable[Span], tokens: Iterator[_Tagged]) -> Iterator[_Tagged]:
    """Yields each word with the tag of the first token that covers a part of it."""
    token = next(tokens, None)
    last, last_piece = None, None
    for start, end in words:
        while token and token.end <= start:
            token = next(tokens, None)
        piece = token if token and token.start < end else None
        # One token can cover several words, as SentencePiece's do in Chinese.
        if last and piece and piece is last_piece:
            last = last._replace(end=end)
            continue
        if last:
            yield last
        last = piece._replace(start=start, end=end) if piece else _Tagged(start, end, OUTSIDE, 1.0)
        last_piece = piece
    if last:
        yield last


class _Candidate(NamedTuple):
    """A candidate answer: its start and end logits summed, its character offsets, and its probability."""

    logit: float
    start: int
    end: int
    score: float


class QuestionAnswerer(SpanPredictor, tasks=["question-answering"]):
    """Answers a question and a passage with the span of the passage that scores best, in whole words.

    The first token stands for "no answer", which is then an empty text. It must win in every window.
    """

    columns: ClassVar = {"answer": "string", "score": "double"}
    blank_answer: ClassVar = {"answer": "", "start": None, "end": None, "score": None}

    def _decode(self, row: Any, windows: Iterator[tuple[Window, np.ndarray]]) -> Prediction:
        # The logit and the probability of "no answer", in the window that favours it least.
        no_answer = math.inf, 1.0
        best: _Candidate | None = None
        for window, logits in windows:
            no_answer = min(no_answer, (float(logits[0].sum()), float(softmax(logits.T)[:, 0].prod())))
            if window.spans:
                candidate = _best_span(window, logits)
                best = max(best or candidate, candidate)
        if best is None or (self.task.abstains and no_answer[0] > best.logit):
            return self._no_answer(row) | {"score": round(no_answer[1], 6)}

        passage = row[1]
        start, end = best.start, best.end
        before_end = takewhile(lambda word: word[0] < best.end, words_of(passage))
        if words := [word for word in before_end if word[1] > start]:
            start, end = words[0][0], words[-1][1]
        return {"answer": passage[start:end], "start": start, "end": end, "score": round(best.score, 6)}


def _best_span(window: Window, logits: np.ndarray) -> _Candidate:
    """Returns the window's span with the highest sum of start and end logits."""
    lead = window.lead
    starts, ends = logits[lead : lead + len(window.spans)].T
    padded = np.concatenate([ends, np.full(_LONGEST_ANSWER - 1, -np.inf, ends.dtype)])
    sums = starts[:, None] + np.lib.stride_tricks.sliding_window_view(padded, _LONGEST_ANSWER)
    first, extra = divmod(int(sums.argmax()), _LONGEST_ANSWER)
    probabilities = softmax(logits.T)
    score = probabilities[0, lead + first] * probabilities[1, lead + first + extra]
    start, end = window.spans[first][0], window.spans[first + extra][1]
    return _Candidate(float(sums[first, extra]), start, end, float(score))


def words_of(text: str) -> Iterator[Span]:
    """Yields each word's character offsets, which are the same whatever a model's tokenizer."""
    if not text.isascii():
        text = text.translate({ord(each): "!" for each in set(text) if unicodedata.category(each)[0] in "PS"})
    return (found.span() for found in _WORD.finditer(text))


def spans_of(words: Sequence[str]) -> list[Span]:
    """Returns the words' character offsets once they are joined by spaces."""
    ends = np.cumsum([len(word) + 1 for word in words], dtype=np.int64).tolist()
    return [(end - len(word) - 1, end - 1) for word, end in zip(words, ends, strict=True)]


def first_pieces(words: Sequence[Span], tokens: Sequence[Span]) -> list[int]:
    """Returns, for each word, the number of the first token that covers a part of it, or -1."""
    places = np.searchsorted([end for _, end in tokens], [start for start, _ in words], side="right").tolist()
    return [
        place if place < len(tokens) and tokens[place][0] < end else -1
        for place, (_, end) in zip(places, words, strict=True)
    ]
