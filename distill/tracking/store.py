"""The MLflow client: one silent connection a process, with timeouts, soon given up if the store is dead."""

import itertools
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from filelock import FileLock

from distill.host.progress import note, warn
from distill.tracking import location
from distill.tracking.location import tracking_uri, without_secrets
from distill.tracking.outbox import KEY_TAG, is_key
from distill.tracking.schema import SchemaError, check_schema

# The seconds of silence after which a request fails.
QUICK_SECONDS = 5  # During a run.
CONNECT_SECONDS = 30  # For the first request of a command that is only about the store.
PATIENT_SECONDS = 120  # For files, and the rest of such a command. It is MLflow's default.
# By default a dead server is retried for four minutes.
_RETRIES = 1

# Set around each call, unless the user has. By default links to a run go to stdout, and a logged model takes
# along the working folder's uv project.
_ENVIRONMENT = {
    "MLFLOW_DISABLE_AGENT_HINT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_UV_AUTO_DETECT": "false",
}

# None outside decoct's own calls, and so on every other thread.
_timeout = ContextVar[int | None]("timeout", default=None)

# All by the store's address, which the environment may change between runs.
_clients: dict[str, Any] = {}
_dead: set[str] = set()
_warned: set[str] = set()

# A store limits the number of values in one query.
_EXPERIMENTS_PER_SEARCH = 100


@contextmanager
def quiet(timeout: int | None = None) -> Iterator[None]:
    """Silences MLflow for one call. The default timeout is the enclosing block's, or the quick one."""
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    unset = {name: value for name, value in _ENVIRONMENT.items() if name not in os.environ}
    os.environ.update(unset)
    # Logger levels would not do: importing mlflow and migrating a store both reset them.
    disabled = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    token = _timeout.set(timeout or _timeout.get() or QUICK_SECONDS)
    try:
        _install_http_settings()
        yield
    finally:
        _timeout.reset(token)
        logging.disable(disabled)
        for name in unset:
            os.environ.pop(name, None)


@cache
def _install_http_settings() -> None:
    """Patches in decoct's timeout. MLflow reads one only from the environment, which threads share."""
    from mlflow.environment_variables import MLFLOW_HTTP_REQUEST_MAX_RETRIES, MLFLOW_HTTP_REQUEST_TIMEOUT

    _default_in_our_calls(MLFLOW_HTTP_REQUEST_TIMEOUT, _timeout.get)
    _default_in_our_calls(MLFLOW_HTTP_REQUEST_MAX_RETRIES, lambda: _RETRIES)


def _default_in_our_calls(variable: Any, value: Callable[[], object]) -> None:
    """Changes an MLflow variable's default inside `quiet`. A value that the user has set still holds."""
    usual = variable.get

    def get() -> object:
        return usual() if _timeout.get() is None or variable.is_set() else value()

    variable.get = get


def connect(timeout: int = CONNECT_SECONDS) -> Any:
    """Returns the store's client. Raises if the store does not answer."""
    if (uri := tracking_uri()) not in _clients:
        with quiet(timeout):
            _clients[uri] = _new_client(uri)
        _dead.discard(uri)
        _warned.discard(uri)
    return _clients[uri]


def disconnect() -> None:
    """Makes the next `connect` check the store again."""
    _clients.pop(tracking_uri(), None)


def connect_if_alive() -> Any:
    """Returns the client, or None after one warning. A study of many runs waits for a dead store once."""
    if tracking_uri() in _dead:
        return None
    try:
        return connect(QUICK_SECONDS)
    except Exception as error:
        _dead.add(tracking_uri())
        warn_of_failure(error)
        return None


def warn_of_failure(error: Exception) -> None:
    """Warns once of a failure, and disconnects: the fault may pass, so the next run connects anew."""
    disconnect()
    if (uri := tracking_uri()) not in _warned:
        _warned.add(uri)
        warn(f"{failure_message(error)} The run goes on; decoct sync will send its records later.")


def failure_message(error: Exception) -> str:
    """Returns a message that says that the store failed, why, and what to do."""
    opening = f"MLflow at {without_secrets(tracking_uri())} failed:"
    if isinstance(error, SchemaError):
        return f"{opening} {error}"
    cause = without_secrets(str(error).strip()).partition("\n")[0] or type(error).__name__
    cause = cause if len(cause) <= 200 else f"{cause[:80]} ... {cause[-115:]}"
    fix = "that file, or set DECOCT_HOME" if location.own_store() else "MLFLOW_TRACKING_URI"
    return f"{opening} {cause.rstrip('.')}. Check {fix}."


def existing_run(client: Any, run_id: str) -> Any:
    """Returns an active run by its id, or by its outbox key; None if the store has no such run."""
    from mlflow.exceptions import MlflowException

    if is_key(run_id):
        return newest_run(client, f"tags.`{KEY_TAG}` = '{run_id}'")
    try:
        run = client.get_run(run_id)
    except MlflowException as error:
        if error.error_code in ("RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"):
            return None
        raise
    return run if run.info.lifecycle_stage == "active" else None


def experiment_id(client: Any, name: str) -> str:
    """Finds or creates an experiment. A deleted one keeps its name and its runs, so NAME-2 is used."""
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    experiments = (client.get_experiment_by_name(each) or _create_experiment(client, each) for each in names)
    experiment = next(each for each in experiments if each.lifecycle_stage == "active")
    if experiment.name != name:
        note(f"The MLflow experiment {name!r} was deleted, so runs go to {experiment.name!r}.")
    return str(experiment.experiment_id)


def _new_client(uri: str) -> Any:
    from mlflow import MlflowClient

    if location.is_database(uri):
        from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
        from sqlalchemy import NullPool, create_engine

        location.check_password(uri)
        uri = _with_connect_timeout(uri)
        artifacts = location.artifact_root()
        artifacts.parent.mkdir(parents=True, exist_ok=True)
        # MLflow would retry a database that it cannot open for 100 s.
        engine = create_engine(uri, poolclass=NullPool)
        engine.connect().close()
        # Two processes that create one store at once crash. The client cannot be told the artifact folder.
        with FileLock(artifacts.parent / "mlflow.lock", timeout=120):
            check_schema(engine, location.own_store())
            SqlAlchemyStore(uri, artifacts.as_uri())
    client = MlflowClient(tracking_uri=uri, registry_uri=uri)
    client.get_experiment_by_name("decoct")  # Making a client sends nothing to a server.
    return client


def _with_connect_timeout(uri: str) -> str:
    """Adds a timeout to a PostgreSQL address, whose driver would wait two minutes for a dead host."""
    from sqlalchemy import make_url

    url = make_url(uri)
    is_set = "connect_timeout" in url.query or "PGCONNECT_TIMEOUT" in os.environ
    if is_set or url.get_backend_name() != "postgresql" or not url.get_driver_name().startswith("psycopg"):
        return uri
    url = url.update_query_dict({"connect_timeout": str(QUICK_SECONDS)})
    return url.render_as_string(hide_password=False)


def _create_experiment(client: Any, name: str) -> Any:
    from mlflow.exceptions import MlflowException

    artifacts = location.artifact_root().as_uri() if location.is_database(tracking_uri()) else None
    try:
        # Without this tag, MLflow's pages open on traces of language-model applications.
        client.create_experiment(name, artifacts, tags={"mlflow.experimentKind": "custom_model_development"})
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":  # Another run got there first.
            raise
    return client.get_experiment_by_name(name)


def paged(search: Callable[..., Any], *arguments: Any, **options: Any) -> Iterator[Any]:
    """Yields every result of one of the client's `search_` methods. Even an empty page may have a next."""
    page = search(*arguments, **options)
    yield from page
    while page.token:
        page = search(*arguments, page_token=page.token, **options)
        yield from page


def newest_run(client: Any, wanted: str = "") -> Any:
    """Returns the newest run of any experiment that passes the filter `wanted`, or None."""
    ids = [experiment.experiment_id for experiment in paged(client.search_experiments)]
    newest: list[Any] = []
    for start in range(0, len(ids), _EXPERIMENTS_PER_SEARCH):
        some = ids[start : start + _EXPERIMENTS_PER_SEARCH]
        runs = paged(client.search_runs, some, wanted, max_results=1, order_by=["start_time DESC"])
        newest.extend(itertools.islice(runs, 1))
    return max(newest, key=lambda run: run.info.start_time or 0, default=None)
