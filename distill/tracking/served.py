"""What MLflow runs to load a logged model. A copy ships inside each, so it may import only the runtime."""

import json
from pathlib import Path
from typing import Any

from compress.runtime.loading import COLUMNS, load_predictor


class Served:
    def __init__(self, folder: Path) -> None:
        self._predictor = load_predictor(folder)

    def predict(self, model_input: Any, params: object = None) -> Any:
        """The signature has made a pandas frame of the texts, in whatever form they came."""
        columns = [model_input.iloc[:, place].tolist() for place in range(1 + self._predictor.task.pairs)]
        answers = self._predictor.predict(list(zip(*columns, strict=True)) if columns[1:] else columns[0])
        keys = COLUMNS[self._predictor.task.name]
        cells = {key: [_cell(answer[key], kind) for answer in answers] for key, kind in keys.items()}
        return model_input.iloc[:, :0].assign(**cells)


def _cell(value: object, kind: str) -> object:
    return json.dumps(value) if kind == "string" and not isinstance(value, str) else value


def _load_pyfunc(data_path: str) -> Served:
    return Served(Path(data_path))
