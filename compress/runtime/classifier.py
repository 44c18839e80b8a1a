"""Text in, label out. Imports numpy, tokenizers and ONNX Runtime; never torch."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import TypedDict

import numpy as np
from tokenizers import Tokenizer

from compress.errors import DecoctError
from compress.runtime.folder import GRAPH, TOKENIZER, damaged, read_config
from compress.runtime.session import open_session

BATCH_TOKENS = 2048
# A stream is read this many rows ahead, so that rows of equal length can share a batch.
STREAM_ROWS = 1024

# Token ids [rows, length], with no padding, to logits [rows, labels].
Forward = Callable[[np.ndarray], np.ndarray]


class Prediction(TypedDict):
    label: str
    score: float


class Classifier:
    """A tokenizer and a network. Nothing is padded, so a row's answer does not depend on its neighbours."""

    def __init__(self, tokenizer: Tokenizer, forward: Forward, labels: Sequence[str]) -> None:
        self.labels = tuple(labels)
        self._tokenizer = tokenizer
        self._forward = forward

    def predict(self, texts: str | Iterable[str]) -> list[Prediction]:
        """The likeliest label of each text, and its probability."""
        return [self._one(texts)] if isinstance(texts, str) else list(self.stream(texts))

    def stream(self, texts: str | Iterable[str]) -> Iterator[Prediction]:
        """As `predict`, in constant memory."""
        rows = iter([texts] if isinstance(texts, str) else texts)
        while chunk := list(islice(rows, STREAM_ROWS)):
            if len(chunk) == 1:
                yield self._one(chunk[0])
            else:
                yield from map(self._answer, self.logits(chunk).tolist())

    def logits(self, texts: Sequence[str]) -> np.ndarray:
        """One row for each text, one column for each of `labels`."""
        rows = self._encode(texts)
        logits = np.empty((len(rows), len(self.labels)), dtype=np.float32)
        for batch in equal_length_batches(np.array([len(row) for row in rows]), BATCH_TOKENS):
            logits[batch] = self._forward(np.array([rows[i] for i in batch], dtype=np.int64))
        return logits

    def _one(self, text: str) -> Prediction:
        """Next to a tiny network, each call into numpy is a noticeable part of the time."""
        return self._answer(self._forward(np.array(self._encode([text]), dtype=np.int64)).tolist()[0])

    def _answer(self, logits: list[float]) -> Prediction:
        best = max(logits)
        score = 1 / sum([math.exp(logit - best) for logit in logits])
        return {"label": self.labels[logits.index(best)], "score": round(score, 6)}

    def _encode(self, texts: Sequence[str]) -> list[list[int]]:
        for text in texts:
            if not isinstance(text, str):
                raise DecoctError(f"A model reads text, and was given {text!r:.60} ({type(text).__name__}).")
        # Half a surrogate pair, as a terminal or a cut-off JSON string leaves, would crash the tokenizer.
        texts = [text if text.isascii() else text.encode(errors="replace").decode() for text in texts]
        # A tokenizer that adds no special tokens makes nothing of a blank row.
        return [encoding.ids or [0] for encoding in self._tokenizer.encode_batch_fast(texts)]


def load_classifier(folder: Path, threads: int = 1) -> Classifier:
    """The model as it ships."""
    config = read_config(folder)
    try:
        session = open_session(folder / GRAPH, threads)
    except Exception as error:
        raise damaged(folder / GRAPH, error) from None

    ones = lru_cache(1024)(partial(np.ones, dtype=np.int64))

    def forward(ids: np.ndarray) -> np.ndarray:
        return session.run(["logits"], {"input_ids": ids, "attention_mask": ones(ids.shape)})[0]

    return Classifier(load_tokenizer(folder), forward, config["labels"])


def load_tokenizer(folder: Path) -> Tokenizer:
    try:
        return Tokenizer.from_str((folder / TOKENIZER).read_text(encoding="utf-8"))
    except Exception as error:
        raise damaged(folder / TOKENIZER, error) from None


def equal_length_batches(lengths: np.ndarray, tokens: int) -> Iterator[np.ndarray]:
    """Row numbers, in batches of one length and at most `tokens` tokens (or one row)."""
    order = np.argsort(lengths, kind="stable")
    for group in np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1):
        if len(group):
            rows = max(1, tokens // max(1, int(lengths[group[0]])))
            yield from np.split(group, range(rows, len(group), rows))
