"""The connection to MLflow's store: made once a process, quiet, and given up quickly when it is dead."""

import itertools
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from filelock import FileLock

from distill.host.progress import note, warn
from distill.tracking.location import artifact_root, check_password, failure, is_database, tracking_uri
from distill.tracking.unsent import KEY_PREFIX, KEY_TAG

# Set around each call, unless the user has. By default a dead server is retried for four minutes,
# links to a run go to stdout, and a logged model takes along the working folder's uv project.
_ENVIRONMENT = {
    "MLFLOW_DISABLE_AGENT_HINT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "5",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_UV_AUTO_DETECT": "false",
    "PGCONNECT_TIMEOUT": "5",
}

# All by the store's address, which the environment may change between runs.
_clients: dict[str, Any] = {}
_dead: set[str] = set()
_warned: set[str] = set()


@contextmanager
def quiet() -> Iterator[None]:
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


def connect() -> Any:
    """The store's client. Raises if the store does not answer."""
    if (uri := tracking_uri()) not in _clients:
        _clients[uri] = _new_client(uri)
        _dead.discard(uri)
        _warned.discard(uri)
    return _clients[uri]


def connect_if_alive() -> Any:
    """The client, or None after one warning. A study of many runs waits for a dead store only once."""
    if tracking_uri() in _dead:
        return None
    try:
        with quiet():
            return connect()
    except Exception as error:
        _dead.add(tracking_uri())
        report(error)
        return None


def report(error: Exception) -> None:
    """The fault may pass, so the next run connects anew. It stays silent if it finds the store dead."""
    _clients.pop(uri := tracking_uri(), None)
    if uri not in _warned:
        _warned.add(uri)
        warn(f"{failure(error)} The run goes on; decoct sync will send its records later.")


def existing_run(client: Any, run_id: str) -> Any:
    """Also by the key that it had before the store heard of it."""
    from mlflow.exceptions import MlflowException

    if run_id.startswith(KEY_PREFIX) and run_id.isalnum():
        everywhere = [experiment.experiment_id for experiment in client.search_experiments()]
        return next(iter(client.search_runs(everywhere, f"tags.`{KEY_TAG}` = '{run_id}'")), None)
    try:
        run = client.get_run(run_id)
    except MlflowException as error:
        if error.error_code in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            return None
        raise
    return run if run.info.lifecycle_stage == "active" else None


def experiment_id(client: Any, name: str) -> str:
    """A deleted experiment keeps its name, and restoring it would bring back its runs: take the next name."""
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    experiments = (client.get_experiment_by_name(each) or _create_experiment(client, each) for each in names)
    experiment = next(each for each in experiments if each.lifecycle_stage == "active")
    if experiment.name != name:
        note(f"The MLflow experiment {name!r} was deleted, so runs go to {experiment.name!r}.")
    return str(experiment.experiment_id)


def _new_client(uri: str) -> Any:
    from mlflow import MlflowClient

    if is_database(uri):
        from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
        from sqlalchemy import NullPool, create_engine

        check_password(uri)
        artifacts = artifact_root()
        artifacts.parent.mkdir(parents=True, exist_ok=True)
        # MLflow would retry a database that it cannot open for 100 s.
        create_engine(uri, poolclass=NullPool).connect().close()
        # Two processes that create one store at once crash. The client cannot be told the artifact folder.
        with FileLock(artifacts.parent / "mlflow.lock", timeout=120):
            SqlAlchemyStore(uri, artifacts.as_uri())
    client = MlflowClient(tracking_uri=uri, registry_uri=uri)
    client.get_experiment_by_name("decoct")  # Making a client sends nothing to a server.
    return client


def _create_experiment(client: Any, name: str) -> Any:
    from mlflow.exceptions import MlflowException

    location = artifact_root().as_uri() if is_database(tracking_uri()) else None
    try:
        # Without this tag, MLflow's pages open on traces of language-model applications.
        client.create_experiment(name, location, tags={"mlflow.experimentKind": "custom_model_development"})
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":  # Another run got there first.
            raise
    return client.get_experiment_by_name(name)
