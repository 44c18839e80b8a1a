"""The one folder per user that holds the MLflow store, the teacher cache and the native runtime."""

import os
from pathlib import Path

from compress.paths import expanded


def home() -> Path:
    """Returns `DECOCT_HOME`, or the platform's data folder for decoct."""
    # A native model loads with the standard library alone.
    import platformdirs

    chosen = os.environ.get("DECOCT_HOME") or platformdirs.user_data_dir("decoct", appauthor=False)
    return expanded(chosen).resolve()


def native_builds() -> Path:
    """Returns the folder that keeps each build of the native runtime."""
    return home() / "native"
