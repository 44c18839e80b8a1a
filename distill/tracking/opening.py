"""The ways to open a run: a new or resumed one, or a finished one to add to."""

import platform
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from compress.errors import DecoctError
from compress.hardware import hardware
from distill.tracking.location import failure, tracking_uri, without_secrets
from distill.tracking.run import Run, Status
from distill.tracking.store import connect, connect_if_alive, existing_run, experiment_id, quiet, report
from distill.tracking.text import KEY_LENGTH, as_text

PACKAGES = ("decoct", "torch", "transformers", "tokenizers", "onnx", "onnxruntime", "numpy", "mlflow")


@dataclass(frozen=True)
class TrackingSettings:
    experiment: str = "decoct"
    name: str | None = None
    tags: dict[str, str] = field(default_factory=dict)
    enabled: bool = True

    def __post_init__(self) -> None:
        if not self.experiment.strip():
            raise DecoctError("The experiment's name is empty. Give one with --experiment.")


@contextmanager
def track(
    settings: TrackingSettings, *, default_name: str, run_id: str | None = None, parent: str | None = None
) -> Iterator[Run]:
    """Opens a run, or goes on with `run_id` if the store still has it, and records how it ends.

    With a `parent` that the store has, the run is nested under it, in its experiment.
    """
    run = Run()
    status: Status = "FAILED"
    try:
        if settings.enabled and (client := connect_if_alive()):
            with _softly():
                run = Run(client, _started(client, settings, default_name, run_id, parent))
            run.tags(_machine_tags() | settings.tags)
        yield run
        status = "FINISHED"
    except KeyboardInterrupt:
        status = "KILLED"
        raise
    finally:
        run.close_as(status)


@contextmanager
def amend(run_id: str | None) -> Iterator[Run]:
    """Adds to a run and leaves its status and end time. For a run that is gone, it does nothing."""
    run = Run()
    if run_id and (client := connect_if_alive()):
        with _softly():
            run = Run(client, existing_run(client, run_id))
    try:
        yield run
    finally:
        run.flush()


def attach(
    run_id: str, metrics: Mapping[str, float | None], tags: Mapping[str, str], files: Iterable[Path]
) -> None:
    """As `amend`, for a user who asked for just this, and so must hear of a failure."""
    try:
        with quiet():
            client = connect()
            run = Run(client, existing_run(client, run_id), strict=True)
        run.tags(tags)
        run.metrics(metrics)
        run.files(files)
    except Exception as error:
        raise DecoctError(failure(error)) from None
    if run.id is None:
        raise DecoctError(
            f"MLflow at {without_secrets(tracking_uri())} has no run {run_id!r}. "
            "Set MLFLOW_TRACKING_URI or DECOCT_HOME as it was when the run was made."
        )


def latest_experiment() -> str:
    """The id of the experiment with the newest run, for a dashboard to open on. Makes the store if needed."""
    try:
        with quiet():
            client = connect()
            ids = [experiment.experiment_id for experiment in client.search_experiments()]
            runs = client.search_runs(ids, max_results=1, order_by=["start_time DESC"]) if ids else []
            return runs[0].info.experiment_id if runs else experiment_id(client, TrackingSettings.experiment)
    except Exception as error:
        raise DecoctError(failure(error)) from None


def _started(
    client: Any, settings: TrackingSettings, default_name: str, run_id: str | None, parent: str | None
) -> Any:
    name = as_text(settings.name or default_name, KEY_LENGTH)
    above = existing_run(client, parent) if parent else None
    tags = {"mlflow.parentRunId": parent} if above else {}
    if run_id and (stored := existing_run(client, run_id)):
        client.update_run(run_id, status="RUNNING", name=name if settings.name else None)
        for key, value in tags.items():
            client.set_tag(run_id, key, value, synchronous=True)
        return stored
    experiment = above.info.experiment_id if above else experiment_id(client, settings.experiment)
    return client.create_run(experiment, run_name=name, tags=tags)


@contextmanager
def _softly() -> Iterator[None]:
    try:
        with quiet():
            yield
    except Exception as error:
        report(error)


@cache
def _machine_tags() -> dict[str, str]:
    tags = {"version.python": platform.python_version()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            tags[f"version.{package}"] = metadata.version(package)
    return tags | {f"hardware.{key}": value for key, value in hardware().items()}
