"""Makes a native model a `Predictor`, for the commands that score, rank or serve a model's raw outputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from compress.native.model import NativeModel
from compress.runtime.classifier import Classifier, MultiLabelClassifier, Regressor
from compress.runtime.embedder import Embedder
from compress.runtime.predictor import Prediction, Predictor, Run
from compress.runtime.spans import Tagger


class NativePredictor(Predictor):
    """A predictor whose tokenizer, windows and network are the C runtime's."""

    def __init__(self, model: NativeModel) -> None:
        self.model = model
        self.labels, self.task, self.max_length, self.either = (
            model.labels,
            model.task,
            model.max_length,
            False,
        )

    def one(self, text: Any) -> Prediction:
        return self.model.one(text)

    def is_blank(self, row: Any) -> bool:
        return self.model.is_blank(row)

    def outputs(self, texts: Sequence[Any], run: Run | None = None) -> Any:
        return self._matrix(texts)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.model,)

    def _matrix(self, texts: Sequence[Any]) -> np.ndarray:
        """Returns a row of outputs for each text. A blank text's are zeros."""
        width = len(self.labels) + bool(self.task.trust)
        rows = [found or [0.0] * width for found, _ in self.model.map_rows(self.model.outputs, iter(texts))]
        return np.array(rows, np.float32).reshape(-1, width)


class _Classifier(NativePredictor, Classifier):
    pass


class _MultiLabelClassifier(NativePredictor, MultiLabelClassifier):
    pass


class _Regressor(NativePredictor, Regressor):
    pass


class _Embedder(Embedder, NativePredictor):
    def cut_rows(self, texts: Sequence[Any]) -> int:
        return sum(is_truncated for _, is_truncated in map(self.model.outputs, texts))

    def _vectors(self, texts: Sequence[Any], run: Run | None = None) -> np.ndarray:
        return self._matrix(self._single_texts(texts))


class _Tagger(NativePredictor, Tagger):
    def outputs(self, texts: Sequence[Any], run: Run | None = None) -> list[Prediction]:
        return list(self.model.map_rows(self.model.answer, iter(texts)))


_BY_OUTPUT: dict[str, type[NativePredictor]] = {
    "class": _Classifier,
    "labels": _MultiLabelClassifier,
    "number": _Regressor,
    "vector": _Embedder,
    "tags": _Tagger,
}


def as_predictor(model: NativeModel) -> NativePredictor:
    return _BY_OUTPUT[model.task.output](model)
