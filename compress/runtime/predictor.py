"""Text in, answer out: what every task shares. Imports numpy and tokenizers; never torch."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from tokenizers import Tokenizer

from compress.errors import DecoctError
from compress.runtime.shortcut import Shortcut
from compress.task import Input, Task

BATCH_TOKENS = 2048
# A stream is read this many rows ahead, so that rows of equal length can share a batch.
STREAM_ROWS = 1024


class Tokens(NamedTuple):
    """Rows of token ids and, for pairs, of segment ids."""

    ids: list[list[int]]
    segments: list[list[int]] | None = None


# Token ids [rows, length] with no padding, and their segment ids if any, to logits.
Forward = Callable[[np.ndarray, np.ndarray | None], np.ndarray]
# The logits of each row, from the network or from a cache.
Run = Callable[[Tokens], Sequence[np.ndarray] | np.ndarray]
Prediction = dict[str, Any]


class Predictor:
    """A tokenizer and a network. Nothing is padded, so a row's answer does not depend on its neighbours.

    A transformers model does not say whether it reads pairs, so with `either` both are taken.
    """

    def __init__(
        self, tokenizer: Tokenizer, forward: Forward, labels: Sequence[str], task: Task, either: bool = False
    ) -> None:
        self.labels, self.task, self.either = tuple(labels), task, either
        self._tokenizer, self._forward = tokenizer, forward
        self._shortcut = Shortcut.of(tokenizer)

    def predict(self, texts: Input | Iterable[Any]) -> list[Prediction]:
        """The answer for each text, or for each pair of texts."""
        return [self.one(texts)] if self._is_one(texts) else list(self.stream(texts))

    def one(self, text: Any) -> Prediction:
        return self.answers(self.outputs([text]))[0]

    def stream(self, texts: Input | Iterable[Any]) -> Iterator[Prediction]:
        """As `predict`, in constant memory."""
        rows = iter([texts] if self._is_one(texts) else texts)
        while chunk := list(islice(rows, STREAM_ROWS)):
            yield from self.answers(self.outputs(chunk))

    def outputs(self, texts: Sequence[Any], run: Run | None = None) -> Any:
        """One entry for each text: what `answers` words, and what a metric scores."""
        logits = (run or self.run)(self.tokens(texts))
        return np.asarray(logits, np.float32) if len(texts) else np.empty((0, len(self.labels)), np.float32)

    def answers(self, outputs: Any) -> list[Prediction]:
        return outputs

    def logits(self, texts: Sequence[Any]) -> np.ndarray:
        """One row for each text, one column for each of `labels`."""
        if self.task.per_token:
            raise DecoctError(f"A {self.task.name} model has logits for each token. Call predict.")
        return self.outputs(texts)

    def tokens(self, texts: Sequence[Any]) -> Tokens:
        """What the network reads for these texts."""
        inputs = [self._checked(text) for text in texts]
        alone = inputs[0] if len(inputs) == 1 else None
        if self._shortcut and isinstance(alone, str) and (row := self._shortcut.ids(alone)):
            return Tokens([row])
        encodings = self._tokenizer.encode_batch_fast(inputs)
        # A tokenizer that adds no special tokens makes nothing of a blank row.
        ids = [encoding.ids or [0] for encoding in encodings]
        if self.task.pairs or (self.either and not all(isinstance(each, str) for each in inputs)):
            return Tokens(ids, [encoding.type_ids or [0] for encoding in encodings])
        return Tokens(ids)

    def cut_rows(self, texts: Sequence[Any]) -> int:
        """How many of the texts are read only in part."""
        return sum(self._are_cut(texts))

    def run(self, tokens: Tokens) -> Sequence[np.ndarray] | np.ndarray:
        """The network's logits for each row."""
        ids, segments = tokens
        if len(ids) == 1:
            # Next to a tiny network, each call into numpy is a noticeable part of the time.
            return self._forward(np.array(ids, np.int64), np.array(segments, np.int64) if segments else None)
        logits: list[Any] = [None] * len(ids)
        for batch in equal_length_batches(np.array([len(row) for row in ids]), BATCH_TOKENS):
            parts = (np.array([rows[i] for i in batch], np.int64) if rows else None for rows in tokens)
            for row, result in zip(batch.tolist(), self._forward(*parts), strict=True):  # type: ignore[arg-type]
                logits[row] = result
        return logits

    def _are_cut(self, texts: Sequence[Any]) -> list[bool]:
        encodings = self._tokenizer.encode_batch_fast([self._checked(text) for text in texts])
        return [bool(encoding.overflowing) for encoding in encodings]

    @cached_property
    def _untruncated(self) -> Tokenizer:
        tokenizer = Tokenizer.from_str(self._tokenizer.to_str())
        tokenizer.no_truncation()
        return tokenizer

    def _is_one(self, texts: object) -> bool:
        return isinstance(texts, str) or (self.task.pairs and is_pair(texts) and isinstance(texts, tuple))

    def _checked(self, text: Any) -> Input:
        if isinstance(text, str) and (self.either or not self.task.pairs):
            return whole(text)
        if is_pair(text) and (self.either or self.task.pairs):
            return whole(text[0]), whole(text[1])
        reads = "This model reads pairs of texts" if self.task.pairs else "A model reads text"
        raise DecoctError(f"{reads}, and was given {text!r:.60} ({type(text).__name__}).")


def is_pair(text: object) -> bool:
    return isinstance(text, tuple | list) and len(text) == 2 and all(isinstance(side, str) for side in text)


def whole(text: str) -> str:
    """Half a surrogate pair, as a terminal or a cut-off JSON string leaves, would crash the tokenizer."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def padded(rows: Sequence[Sequence[int]]) -> tuple[np.ndarray, np.ndarray]:
    """A matrix with zeros on the right, and its mask."""
    lengths = np.array([len(row) for row in rows])
    mask = np.arange(lengths.max()) < lengths[:, None]
    matrix = np.zeros(mask.shape, np.int64)
    matrix[mask] = np.concatenate(rows)
    return matrix, mask.astype(np.int64)


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def equal_length_batches(lengths: np.ndarray, tokens: int) -> Iterator[np.ndarray]:
    """Row numbers, in batches of one length and at most `tokens` tokens (or one row)."""
    order = np.argsort(lengths, kind="stable")
    for group in np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1):
        if len(group):
            rows = max(1, tokens // max(1, int(lengths[group[0]])))
            yield from np.split(group, range(rows, len(group), rows))
