"""Opens MLflow runs: a new or resumed one, or a finished one to add to. Also sends the outbox."""

import platform
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from compress.bench.hardware import hardware
from compress.errors import DecoctError
from compress.paths import write_atomically
from distill.host.progress import note
from distill.tracking import store
from distill.tracking.location import tracking_uri, without_secrets
from distill.tracking.outbox import KEY_TAG, Outbox, is_key
from distill.tracking.run import KEY_LENGTH, Run, Status, as_text, now_ms
from distill.tracking.store import PATIENT_SECONDS, connect_if_alive, existing_run, quiet

PACKAGES = ("decoct", "torch", "transformers", "tokenizers", "onnx", "onnxruntime", "numpy", "mlflow")
_SOURCE_TAG = "mlflow.source.name"


@dataclass(frozen=True)
class TrackingSettings:
    """The recipe's `tracking` section."""

    # Groups the runs that are to be compared.
    experiment: str = "decoct"
    # The run's; by default its folder's.
    name: str | None = None
    # To filter runs by.
    tags: dict[str, str] = field(default_factory=dict)
    # Whether to record the run, and to load MLflow.
    enabled: bool = True
    # Whether reports on the model may quote rows. MLflow never gets any.
    row_text: bool = True

    def __post_init__(self) -> None:
        if not self.experiment.strip():
            raise DecoctError("The experiment's name is empty. Give one with --experiment.")


@contextmanager
def track(
    settings: TrackingSettings,
    *,
    default_name: str,
    run_id: str | None = None,
    parent: str | None = None,
    remember: Callable[[str], object] | None = None,
) -> Iterator[Run]:
    """Opens a run, or goes on with `run_id` if the store still has it, and records how it ends.

    With a `parent` that the store has, the run is nested under it, in its experiment.

    `remember` stores the `run_id` to resume with. It is given a key before a new run is created, and the id
    afterwards, so that a process killed between the two leaves no run that its successor cannot find.
    """
    run = Run()
    status: Status = "FAILED"
    try:
        if settings.enabled:
            name = as_text(settings.name or default_name, KEY_LENGTH)
            spec = {"experiment": settings.experiment, "name": name, "rename": bool(settings.name)}
            spec |= {"parent": parent, "start_time": now_ms(), "source": _source()}
            outbox = Outbox(run_id, spec)
            if remember and not run_id:
                remember(outbox.key)
            run = Run(outbox=outbox)
            if client := connect_if_alive():
                with _warn_on_failure():
                    if run_id:
                        stored = _started(client, spec, _send(client, Outbox(run_id)) or run_id)
                    else:
                        stored = _started(client, spec, outbox.key, is_new=True)
                    run = Run(client, stored, outbox=Outbox(stored.info.run_id, spec))
            if remember and run.id:
                remember(run.id)
            run.tags(_machine_tags() | settings.tags)
        yield run
        status = "FINISHED"
    except KeyboardInterrupt:
        status = "KILLED"
        raise
    finally:
        run.close_as(status)


def track_in(
    file: Path, settings: TrackingSettings, default_name: str, parent: str | None = None
) -> AbstractContextManager[Run]:
    """Tracks the run whose id is in `file`, or a new one. The file is made even with tracking off."""
    file.touch()
    return track(
        settings,
        default_name=default_name,
        run_id=file.read_text(encoding="utf-8"),
        parent=parent,
        remember=lambda run_id: write_atomically(file, run_id.encode()),
    )


@contextmanager
def amend(run_id: str | None) -> Iterator[Run]:
    """Opens a run to add to, and leaves its status and end time. For a run that is gone, it does nothing."""
    run = Run(outbox=Outbox(run_id) if run_id else None)
    if run_id and (client := connect_if_alive()):
        with _warn_on_failure():
            stored = existing_run(client, run_id)
            run = Run(client, stored, outbox=Outbox(run_id) if stored else None)
    try:
        yield run
    finally:
        run.leave()


def send_outbox(any_store: bool) -> list[str]:
    """Sends the runs in the outbox, and returns their ids. One that fails stays, and holds up no other."""
    here = without_secrets(tracking_uri())
    waiting: list[Outbox] = []
    for outbox in Outbox.all():
        meant_for = outbox.spec().get("store", here)
        if meant_for == here or any_store:
            waiting.append(outbox)
        else:
            fix = "Set MLFLOW_TRACKING_URI to that, or send it here with --all."
            note(f"A run is waiting for {meant_for}. {fix}")
    sent: list[str] = []
    errors: list[Exception] = []
    for outbox in waiting:
        try:
            client = store.connect()
        except Exception as error:
            # A dead store is waited for once, and not for each run.
            errors.append(error)
            break
        try:
            with quiet(PATIENT_SECONDS):
                sent += filter(None, [_send(client, outbox)])
        except Exception as error:
            errors.append(error)
            store.disconnect()
    if errors:
        left = sum(outbox.folder.exists() for outbox in waiting)
        cause = store.failure_message(errors[0])
        raise DecoctError(f"{cause} {len(sent)} runs were sent, and {left} still wait.")
    return sent


def attach(
    run_id: str, metrics: Mapping[str, float | None], tags: Mapping[str, str], files: Iterable[Path]
) -> None:
    """Adds metrics, tags and files to a run. Unlike `amend` it raises on failure: the user asked for this."""
    with client_or_error() as client:
        run = Run(client, existing_run(client, run_id), strict=True)
        run.tags(tags)
        run.metrics(metrics)
        run.files(files)
    if run.id is None:
        raise no_such_run(run_id)


def no_such_run(run_id: str) -> DecoctError:
    return DecoctError(
        f"MLflow at {without_secrets(tracking_uri())} has no run {run_id!r}. "
        "Set MLFLOW_TRACKING_URI or DECOCT_HOME as it was when the run was made."
    )


@contextmanager
def client_or_error() -> Iterator[Any]:
    """Yields the store's client, for a command that can do nothing without it."""
    try:
        with quiet(PATIENT_SECONDS):
            yield store.connect()
    except Exception as error:
        raise DecoctError(store.failure_message(error)) from None


def _started(client: Any, spec: dict[str, Any], run_id: str, is_new: bool = False) -> Any:
    """Reopens the run `run_id` if the store has it, or else creates one. Returns MLflow's record of it."""
    parent = existing_run(client, spec["parent"]) if spec["parent"] else None
    tags = {"mlflow.parentRunId": parent.info.run_id} if parent else {}
    # A trial's own process is a worker, which would say nothing of the user's command.
    if source := (parent.data.tags.get(_SOURCE_TAG) if parent else spec.get("source")):
        tags |= {_SOURCE_TAG: source, "mlflow.source.type": "LOCAL"}
    if is_key(run_id):
        tags[KEY_TAG] = run_id
    if not is_new and (stored := existing_run(client, run_id)):
        run_id = stored.info.run_id
        client.update_run(run_id, status="RUNNING", name=spec["name"] if spec["rename"] else None)
        for key, value in tags.items():
            client.set_tag(run_id, key, value, synchronous=True)
        return stored
    experiment = parent.info.experiment_id if parent else store.experiment_id(client, spec["experiment"])
    return client.create_run(experiment, spec["start_time"], tags, spec["name"])


def _send(client: Any, outbox: Outbox) -> str | None:
    """Replays an outbox into the store, and returns the run's id if anything was sent. Safe to repeat."""
    if not outbox.folder.exists():
        return None
    with outbox.claimed() as is_free:
        if not is_free:
            note("A run that is still going will be sent by a later decoct sync.")
            return None
        spec = outbox.spec()
        records = outbox.records()
        run_id = spec.get("id", outbox.key)
        is_whole_run = "name" in spec
        stored = _started(client, spec, run_id) if is_whole_run else existing_run(client, run_id)
        run = Run(client, stored, strict=True)
        outbox.write("open", {"id": run.id or run_id})
        for kind, content in records:
            run.record(kind, content)
        if is_whole_run and not any(kind == "close" for kind, _ in records):
            run.close_as("KILLED")
        return run.id


@contextmanager
def _warn_on_failure() -> Iterator[None]:
    try:
        with quiet():
            yield
    except Exception as error:
        store.warn_of_failure(error)


def _source() -> str:
    """Returns the user's command, such as `decoct distill`, or else the file name of their program."""
    program = Path(sys.argv[0])
    if (program.parent.name if program.stem == "__main__" else program.stem) == "decoct":
        return " ".join(["decoct", *sys.argv[1:2]])
    return as_text(program.name, KEY_LENGTH)


@cache
def _machine_tags() -> dict[str, str]:
    tags = {"version.python": platform.python_version()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            tags[f"version.{package}"] = metadata.version(package)
    return tags | {f"hardware.{key}": value for key, value in hardware().items()}
