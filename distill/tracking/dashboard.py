"""`decoct ui`: MLflow's own server over the tracking store, on loopback only, in a child process."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from typing import IO, Any

from compress.errors import DecoctError
from distill.host.progress import note, warn
from distill.tracking import store
from distill.tracking.lifecycle import TrackingSettings, client_or_error, no_such_run
from distill.tracking.location import artifact_root, tracking_uri, without_secrets
from distill.tracking.views import save_view

HOST = "127.0.0.1"
STOP_SECONDS = 30

_VIEW = "viewStateShareKey"
# Without this, the menus are those for language-model applications.
_MENUS = "workflowType=machine_learning"

_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # Or the server may fetch a price list of language models from the internet.
    "MLFLOW_MODEL_CATALOG_URI": "",
    # The job runner is several more processes, for features that training runs never use.
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    # Or a file such as random.py in the working folder would be imported.
    "PYTHONSAFEPATH": "1",
}
# The server would open the databases that these name too, and migrate them.
_OTHER_STORES = (
    "MLFLOW_READ_REPLICA_BACKEND_STORE_URI",
    "MLFLOW_REGISTRY_STORE_URI",
    "MLFLOW_REGISTRY_URI",
    "MLFLOW_WORKSPACE_STORE_URI",
)


def serve(port: int = 5000, run_id: str | None = None) -> None:
    """Runs the MLflow UI locally until Ctrl-C or SIGTERM, and prints the address of a page once it answers.

    That is the page of `run_id`, or else a leaderboard. For a remote server, this only prints its address.
    """
    uri = tracking_uri()
    if uri.startswith(("http://", "https://")):
        note("MLFLOW_TRACKING_URI names a server, which shows the runs itself:")
        try:
            _announce(without_secrets(uri), first_page(run_id))
        except DecoctError as error:
            warn(str(error))
            print(without_secrets(uri))
        return
    _check_port(port)
    with suppress(KeyboardInterrupt), _sigterm_interrupts(), tempfile.TemporaryFile() as log:
        note(f"Starting MLflow on {without_secrets(uri)}. Ctrl-C stops it.")
        page = first_page(run_id)
        server = _start(uri, port, log)
        try:
            while server.poll() is None and not _is_healthy(port):
                time.sleep(0.25)
            if server.poll() is None:
                _announce(f"http://{HOST}:{port}", page)
            # Windows delivers no Ctrl-C during a wait().
            while server.poll() is None:
                time.sleep(0.25)
        finally:
            _stop(server)
        if server.returncode != 0:
            log.seek(0)
            last_lines = "\n".join(log.read().decode(errors="replace").splitlines()[-5:])
            raise DecoctError(f"MLflow's server stopped. The end of its log:\n{without_secrets(last_lines)}")


def first_page(run_id: str | None = None) -> str:
    """Returns the page of a model's run, or the saved view of a study, a sweep or an experiment.

    With no `run_id`, that is the view that has the newest run. Makes the store if needed.
    """
    with client_or_error() as client:
        if not run_id:
            return _leaderboard(client, _newest_outer_run(client))
        if run := store.existing_run(client, run_id):
            # The views are saved for a model's page too, which is one click from them.
            leaderboard = _leaderboard(client, run)
            own_page = f"experiments/{run.info.experiment_id}/runs/{run.info.run_id}?{_MENUS}"
            return leaderboard if _has_own_view(run) else own_page
    raise no_such_run(run_id)


def _newest_outer_run(client: Any) -> Any:
    """Returns the newest run, or the one that it is nested under. None if the store is empty."""
    run = store.newest_run(client)
    parent_id = run.data.tags.get("mlflow.parentRunId") if run else None
    return (store.existing_run(client, parent_id) if parent_id else None) or run


def _has_own_view(run: Any) -> bool:
    return run.data.tags.get("role") in ("study", "sweep")


def _leaderboard(client: Any, run: Any) -> str:
    """Saves the view of a run's experiment, and any of its own. Returns the page of the narrower one."""
    experiment = run.info.experiment_id if run else store.experiment_id(client, TrackingSettings.experiment)
    key = save_view(client, experiment)
    if run and _has_own_view(run):
        key = save_view(client, experiment, run)
    return f"experiments/{experiment}/runs?{_MENUS}&{_VIEW}={key}"


def _announce(server: str, page: str) -> None:
    address = f"{server.rstrip('/')}/#/{page}"
    print(address, flush=True)
    if _VIEW in page:
        note(f"Its charts: {address}&compareRunsMode=CHART")


def _check_port(port: int) -> None:
    if not 0 < port < 65536:
        raise DecoctError(f"--port must be from 1 to 65535, not {port}.")
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error
        raise DecoctError(f"Cannot use port {port}: {reason}. Choose another with --port.") from None


def _start(uri: str, port: int, log: IO[bytes]) -> subprocess.Popen[bytes]:
    """Starts the server in this process group, so that closing the terminal ends it too."""
    command = [sys.executable, "-m", "mlflow", "server"]
    command += ["--host", HOST, "--port", str(port), "--workers", "1"]
    command += ["--default-artifact-root", artifact_root().as_uri(), "--no-serve-artifacts"]
    # By default uvicorn waits for a browser's open requests, and puts the working folder on the import path.
    command += ["--uvicorn-opts", "--timeout-graceful-shutdown 2 --no-access-log --app-dir /dev/null"]
    inherited = {name: value for name, value in os.environ.items() if name not in _OTHER_STORES}
    # The address may hold a password, which a command line would show to other users.
    environment = inherited | _ENVIRONMENT | {"MLFLOW_BACKEND_STORE_URI": uri}
    return subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log)


def _is_healthy(port: int) -> bool:
    # Not urllib, which would send this through a proxy named in the environment.
    with suppress(OSError, HTTPException), closing(HTTPConnection(HOST, port, timeout=2)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


def _stop(server: subprocess.Popen[bytes]) -> None:
    if server.poll() is not None:
        return
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/PID", str(server.pid), "/T", "/F"], capture_output=True, check=False)
    else:
        server.terminate()  # MLflow passes this on to its worker, and waits for it.
    try:
        server.wait(STOP_SECONDS)
    except subprocess.TimeoutExpired:
        server.kill()
        server.wait()


@contextmanager
def _sigterm_interrupts() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
