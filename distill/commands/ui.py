"""`decoct ui`: opens the dashboard, on the run that made a folder if one is named. Imports no torch."""

from pathlib import Path

from compress.errors import DecoctError
from compress.paths import PathName, expanded
from compress.runtime.folder import METRICS, read_json
from distill.host.collection import SWEEP_RUN_ID
from distill.host.workspace import RUN_ID, partial_of
from distill.report.study import STUDY
from distill.tracking.dashboard import serve


def open_dashboard(folder: PathName | None, port: int) -> None:
    serve(port, None if folder is None else run_of(expanded(folder)))


def run_of(folder: Path) -> str:
    """Returns the MLflow run of a model, a study or a sweep. It may be unfinished."""
    for file in (partial_of(folder.absolute()) / RUN_ID, folder / SWEEP_RUN_ID):
        if file.is_file() and (run_id := file.read_text(encoding="utf-8")):
            return run_id
    if not folder.is_dir():
        raise DecoctError(f"There is no folder {folder}. Name a model, a study or a sweep, or none for all.")
    for name in (METRICS, STUDY):
        if stored := read_json(folder / name).get("run_id"):
            return str(stored)
    raise DecoctError(
        f"{folder} names no MLflow run: it is an export, or was made while tracking was "
        "off or its store was down. To see every run, leave it out."
    )
