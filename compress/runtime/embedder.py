"""A text to its vector, and a pair of texts to the cosine of theirs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from compress.runtime.predictor import Prediction, Predictor, Run, Tokens, is_pair


class Embedder(Predictor):
    def embed(self, texts: str | Sequence[str]) -> np.ndarray:
        """One row for each text."""
        return super().outputs(_singles([texts] if isinstance(texts, str) else texts))

    def logits(self, texts: Sequence[Any]) -> np.ndarray:
        return self.embed(texts)

    def outputs(self, texts: Sequence[Any], run: Run | None = None) -> list[np.ndarray]:
        """For each text its vector, [1, width]; for each pair both, [2, width]."""
        ends = np.cumsum([1 + is_pair(text) for text in texts], dtype=np.int64)
        return np.split(super().outputs(texts, run), ends)[:-1]

    def answers(self, outputs: list[np.ndarray]) -> list[Prediction]:
        return [
            {"embedding": vectors[0].astype(np.float64).round(6).tolist()}
            if len(vectors) == 1
            else {"score": round(float(cosines(*vectors)), 6)}
            for vectors in outputs
        ]

    def tokens(self, texts: Sequence[Any]) -> Tokens:
        return super().tokens(_singles(texts))

    def cut_rows(self, texts: Sequence[Any]) -> int:
        rows = np.repeat(np.arange(len(texts)), [1 + is_pair(text) for text in texts])
        return len(np.unique(rows[self._are_cut(_singles(texts))]))


def cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    sizes = np.linalg.norm(first, axis=-1) * np.linalg.norm(second, axis=-1)
    return (first * second).sum(-1) / np.maximum(sizes, 1e-12)


def _singles(texts: Sequence[Any]) -> list[Any]:
    return [side for text in texts for side in (text if is_pair(text) else (text,))]
