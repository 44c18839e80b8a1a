"""What MLflow runs to load a logged model. A copy ships inside each, so it may import only the runtime."""

from pathlib import Path
from typing import Any

from compress.runtime.classifier import load_classifier


class Served:
    def __init__(self, folder: Path) -> None:
        self._classifier = load_classifier(folder)

    def predict(self, model_input: Any, params: object = None) -> Any:
        """The signature has made a pandas frame of the texts, in whatever form they came."""
        answers = self._classifier.predict(model_input.iloc[:, 0].tolist())
        return model_input.iloc[:, :0].assign(
            label=[answer["label"] for answer in answers], score=[answer["score"] for answer in answers]
        )


def _load_pyfunc(data_path: str) -> Served:
    return Served(Path(data_path))
