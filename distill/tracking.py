"""Records runs in MLflow. A store that fails costs one warning, never the run.

The only importer of mlflow, which takes seconds to load and so waits until a run opens.
"""

import itertools
import logging
import os
import platform
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

from filelock import FileLock

from compress.errors import DecoctError
from compress.hardware import hardware
from distill.home import home
from distill.report.progress import note, warn

FLUSH_EVERY_SECONDS = 5.0
PACKAGES = ("decoct", "torch", "transformers", "tokenizers", "onnx", "onnxruntime", "numpy", "mlflow")

# MLflow's limits.
_KEY_LENGTH, _PARAM_LENGTH, _TAG_LENGTH = 250, 6000, 8000
# Set around each call, unless the user has. By default a dead server is retried for four minutes,
# and links to a run go to stdout.
_ENVIRONMENT = {
    "MLFLOW_DISABLE_AGENT_HINT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "5",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "PGCONNECT_TIMEOUT": "5",
}
_DATABASE = re.compile(r"(sqlite|postgresql|mysql|mssql)(\+\w+)?://")


@dataclass(frozen=True)
class TrackingSettings:
    experiment: str = "decoct"
    name: str | None = None
    tags: dict[str, str] = field(default_factory=dict)
    enabled: bool = True

    def __post_init__(self) -> None:
        if not self.experiment.strip():
            raise DecoctError("The experiment's name is empty. Give one with --experiment.")


class Run:
    """One MLflow run. With tracking off, or once the store has failed, every method does nothing."""

    def __init__(self) -> None:
        self.id: str | None = None
        self._client: Any = None
        self._live = False
        self._logged_params: set[str] = set()
        self._pending: list[tuple[str, float, int, int]] = []
        self._flushed = time.monotonic()

    def params(self, values: Mapping[str, object]) -> None:
        """Nested mappings get dotted keys. MLflow never changes a parameter, so the first value stays."""
        if not self._live:
            return
        flat = {_key(key): _text(value, _PARAM_LENGTH) for key, value in _flattened(values)}
        with self._guarded():
            from mlflow.entities import Param

            new = [Param(key, value) for key, value in flat.items() if key not in self._logged_params]
            self._client.log_batch(self.id, params=new, synchronous=True)
            self._logged_params.update(flat)

    def tags(self, values: Mapping[str, str]) -> None:
        if not self._live:
            return
        flat = {_key(key): _text(value, _TAG_LENGTH) for key, value in values.items()}
        with self._guarded():
            from mlflow.entities import RunTag

            self._client.log_batch(self.id, tags=[RunTag(*pair) for pair in flat.items()], synchronous=True)

    def metrics(self, values: Mapping[str, float | None], step: int = 0) -> None:
        """Cheap enough for a training step: points are sent together every few seconds."""
        if not self._live:
            return
        now = int(time.time() * 1000)
        self._pending += [
            (key, float(value), now, step) for key, value in values.items() if value is not None
        ]
        if time.monotonic() - self._flushed >= FLUSH_EVERY_SECONDS:
            self._flush()

    def files(self, paths: Iterable[Path]) -> None:
        # Uploads have the most ways to fail, so the figures go first.
        self._flush()
        if self._live:
            with self._guarded():
                for path in paths:
                    self._client.log_artifact(self.id, str(path))

    def describe(self, markdown: str) -> None:
        self.tags({"mlflow.note.content": markdown})

    def _start(self, settings: TrackingSettings, default_name: str, run_id: str | None) -> None:
        with self._guarded():
            self._client = _connect()
            name = _text(settings.name or default_name, _KEY_LENGTH)
            run = _existing_run(self._client, run_id) if run_id else None
            if run is None:
                experiment = _experiment_id(self._client, settings.experiment)
                run = self._client.create_run(experiment, run_name=name)
            else:
                self._client.update_run(run_id, status="RUNNING", name=name if settings.name else None)
            self.id, self._logged_params, self._live = run.info.run_id, set(run.data.params), True
        self.tags(
            _versions() | {f"hardware.{key}": value for key, value in hardware().items()} | settings.tags
        )

    def _flush(self) -> None:
        points, self._pending = self._pending, []
        if points and self._live:
            with self._guarded():
                from mlflow.entities import Metric

                metrics = [Metric(_key(key), value, when, int(step)) for key, value, when, step in points]
                self._client.log_batch(self.id, metrics=metrics, synchronous=True)
        self._flushed = time.monotonic()

    def _end(self, status: str) -> None:
        self._flush()
        if self.id is not None:
            # Tried even after a failure: the store may be back, and the run would show as running for ever.
            with self._guarded() if self._live else suppress(Exception), _quiet():
                self._client.set_terminated(self.id, status)
        self._live = False

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            with _quiet():
                yield
        except Exception as error:
            self._live = False
            warn(f"{_failure(error)} The run goes on untracked.")


@contextmanager
def track(settings: TrackingSettings, *, default_name: str, run_id: str | None = None) -> Iterator[Run]:
    """Opens a run, or goes on with `run_id` if the store still has it, and records how it ends."""
    run, status = Run(), "FAILED"
    try:
        if settings.enabled:
            run._start(settings, default_name, run_id)
        yield run
        status = "FINISHED"
    except KeyboardInterrupt:
        status = "KILLED"
        raise
    finally:
        run._end(status)


def tracking_uri() -> str:
    """`MLFLOW_TRACKING_URI`, or a SQLite file in decoct's home folder."""
    if chosen := os.environ.get("MLFLOW_TRACKING_URI"):
        return chosen
    path = (home() / "mlflow.db").as_posix()
    if "%" in path or "?" in path:
        # Whether these need escaping depends on SQLAlchemy's version.
        from sqlalchemy import URL

        return URL.create("sqlite", database=path).render_as_string()
    return f"sqlite:///{path}"


def artifact_root() -> Path:
    """Where a database store keeps its runs' files. MLflow's own choice is the working folder."""
    from sqlalchemy import make_url

    uri = tracking_uri()
    database = make_url(uri).database if uri.startswith("sqlite") else None
    return (Path(database).resolve().parent if database else home()) / "artifacts"


def latest_experiment() -> str:
    """The id of the experiment with the newest run, for a dashboard to open on. Makes the store if needed."""
    try:
        with _quiet():
            client = _connect()
            ids = [experiment.experiment_id for experiment in client.search_experiments()]
            runs = client.search_runs(ids, max_results=1, order_by=["start_time DESC"]) if ids else []
            return runs[0].info.experiment_id if runs else _experiment_id(client, TrackingSettings.experiment)
    except Exception as error:
        raise DecoctError(_failure(error)) from None


def without_secrets(text: str) -> str:
    """Hides the credentials of any address in the text."""
    # A third slash starts a file's path, where an @ is only a character.
    text = re.sub(r"://(?!/)\S*@", "://", text)
    return re.sub(r"(?i)\b(password|pwd|token)=[^&\s]+", r"\1=***", text)


def _versions() -> dict[str, str]:
    versions = {"version.python": platform.python_version()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[f"version.{package}"] = metadata.version(package)
    return versions


@contextmanager
def _quiet() -> Iterator[None]:
    """Makes MLflow silent and impatient for one call, and leaves a caller's own use of it as it was."""
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    unset = {name: value for name, value in _ENVIRONMENT.items() if name not in os.environ}
    os.environ.update(unset)
    # Logger levels would not do: importing mlflow and migrating a store both reset them.
    disabled = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        yield
    finally:
        logging.disable(disabled)
        for name in unset:
            os.environ.pop(name, None)


def _connect() -> Any:
    from mlflow import MlflowClient

    uri = tracking_uri()
    if _DATABASE.match(uri):
        from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
        from sqlalchemy import NullPool, create_engine

        artifacts = artifact_root()
        artifacts.parent.mkdir(parents=True, exist_ok=True)
        # MLflow would retry a database that it cannot open for 100 s.
        create_engine(uri, poolclass=NullPool).connect().close()
        # Two processes that create one store at once crash. The client cannot be told the artifact folder.
        with FileLock(artifacts.parent / "mlflow.lock", timeout=120):
            SqlAlchemyStore(uri, artifacts.as_uri())
    return MlflowClient(tracking_uri=uri, registry_uri=uri)


def _existing_run(client: Any, run_id: str) -> Any:
    from mlflow.exceptions import MlflowException

    try:
        run = client.get_run(run_id)
    except MlflowException as error:
        if error.error_code in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            return None
        raise
    return run if run.info.lifecycle_stage == "active" else None


def _experiment_id(client: Any, name: str) -> str:
    """A deleted experiment keeps its name, and restoring it would bring back its runs: take the next name."""
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    experiments = (client.get_experiment_by_name(each) or _create_experiment(client, each) for each in names)
    experiment = next(each for each in experiments if each.lifecycle_stage == "active")
    if experiment.name != name:
        note(f"The MLflow experiment {name!r} was deleted, so runs go to {experiment.name!r}.")
    return str(experiment.experiment_id)


def _create_experiment(client: Any, name: str) -> Any:
    from mlflow.exceptions import MlflowException

    location = artifact_root().as_uri() if _DATABASE.match(tracking_uri()) else None
    try:
        # Without this tag, MLflow's pages open on traces of language-model applications.
        client.create_experiment(name, location, tags={"mlflow.experimentKind": "custom_model_development"})
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":  # Another run got there first.
            raise
    return client.get_experiment_by_name(name)


def _failure(error: Exception) -> str:
    cause = without_secrets(str(error).strip()).partition("\n")[0] or type(error).__name__
    cause = cause if len(cause) <= 200 else f"{cause[:80]} ... {cause[-115:]}"
    fix = "MLFLOW_TRACKING_URI" if os.environ.get("MLFLOW_TRACKING_URI") else "that file, or set DECOCT_HOME"
    return f"MLflow at {without_secrets(tracking_uri())} failed: {cause.rstrip('.')}. Check {fix}."


def _flattened(values: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _text(value: object, length: int) -> str:
    """A file name that is not UTF-8 holds surrogates, which no store takes."""
    return str(value).encode(errors="replace").decode()[:length]


def _key(name: object) -> str:
    """MLflow takes only keys that are tidy relative paths."""
    parts = re.sub(r"[^\w./ -]|^\.\.", "_", str(name))[:_KEY_LENGTH].split("/")
    return "/".join(part if part.strip(".") else "_" for part in parts)[:_KEY_LENGTH].rstrip("/")
