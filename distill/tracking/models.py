"""A model folder as an MLflow model, and back."""

from pathlib import Path
from typing import Any


def log_model(client: Any, run_id: str, folder: Path) -> None:
    client.log_artifacts(run_id, str(folder), "model")


def fetch_model(run_id: str, destination: Path) -> bool:
    return False
