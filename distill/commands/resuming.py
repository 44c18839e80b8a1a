"""What every command that trains does around its work: hold `--out`, and find its MLflow run again."""

from collections.abc import Iterator
from contextlib import contextmanager

from compress.paths import write_atomically
from distill.host.progress import note
from distill.host.workspace import Workspace
from distill.tracking import Run, TrackingSettings, track

RUN_ID = "mlflow-run"


@contextmanager
def tracked(
    workspace: Workspace, request: str, settings: TrackingSettings, parent: str | None = None
) -> Iterator[Run]:
    with workspace.open(request), resumable():
        file = workspace.partial / RUN_ID
        run_id = file.read_text(encoding="utf-8") if file.exists() else None
        with track(settings, default_name=workspace.out.name, run_id=run_id, parent=parent) as run:
            write_atomically(file, (run.key or "").encode())
            yield run


@contextmanager
def resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        note("Stopped. The same command resumes.")
        raise
