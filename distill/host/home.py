"""The folder that holds the MLflow store and the teacher cache, and that of the native builds."""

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
    """Returns the folder that keeps each build of the native runtime. It needs no package to be found."""
    return expanded(os.environ.get("DECOCT_HOME") or "~/.cache/decoct").absolute() / "native"
