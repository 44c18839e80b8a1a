"""Real servers for tests, on loopback. Each ends with its block, and so do the processes that it started."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing, contextmanager, suppress
from functools import partial
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest

from tests import forks

HOST = "127.0.0.1"
START_SECONDS = 180

_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
}


def free_port():
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def mlflow_server(folder, store=None):
    """Yields the address. Files go through the server into `folder`; runs to `store`, or to SQLite there."""
    folder.mkdir(parents=True, exist_ok=True)
    arguments = ["server", "--backend-store-uri", store or f"sqlite:///{(folder / 'mlflow.db').as_posix()}"]
    arguments += ["--serve-artifacts", "--artifacts-destination", (folder / "artifacts").as_uri()]
    with _mlflow(forks.Popen, arguments, folder, {}) as address:
        yield address


@contextmanager
def model_server(model_uri, folder, environment=None):
    """`mlflow models serve`, in this Python. Yields the address."""
    arguments = ["models", "serve", "--model-uri", model_uri, "--env-manager", "local"]
    with _mlflow(subprocess.Popen, arguments, folder, environment or {}) as address:
        yield address


@contextmanager
def postgresql():
    """Yields a new database's address. Without PostgreSQL it skips, unless DECOCT_TEST_ALL=1."""
    found = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)]
    if not (initdb := next(filter(None, found), None)):
        give_up = pytest.fail if os.environ.get("DECOCT_TEST_ALL") == "1" else pytest.skip
        give_up("needs PostgreSQL's initdb (Debian: apt-get install postgresql)")
    programs, port = Path(initdb).resolve().parent, free_port()
    # PostgreSQL refuses to run as root.
    user = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        data, run = f"{folder}/data", partial(subprocess.run, user=user, cwd=folder, check=True)
        run(
            [programs / "initdb", data, "-U", "decoct", "-A", "trust", "-E", "UTF8", "-N"],
            capture_output=True,
        )
        options = f"-h {HOST} -p {port} -k '' -F"
        run([programs / "pg_ctl", "start", "-s", "-D", data, "-l", f"{folder}/log", "-o", options])
        try:
            yield f"postgresql://decoct@{HOST}:{port}/postgres"
        finally:
            run([programs / "pg_ctl", "stop", "-s", "-D", data, "-m", "immediate"])


@contextmanager
def stub(status):
    """Answers every GET with `status`. Yields the address, and the list of paths asked for."""
    paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            paths.append(self.path)
            self.send_error(status)

        def log_message(self, *_):
            pass

    with serving(Handler) as address:
        yield address, paths


def static(folder):
    """Serves the folder's files, as `python -m http.server` does."""
    return serving(partial(SimpleHTTPRequestHandler, directory=folder))


@contextmanager
def serving(handler):
    with ThreadingHTTPServer((HOST, 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://{HOST}:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def _mlflow(start, arguments, folder, environment):
    port = free_port()
    command = [sys.executable, "-m", "mlflow", *arguments, f"--host={HOST}", f"--port={port}", "--workers=1"]
    # MLflow finds uvicorn on the path, which need not hold this Python's environment.
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])  # noqa: PTH120
    environment = os.environ | _ENVIRONMENT | {"PATH": path} | environment
    with tempfile.TemporaryFile() as log:
        streams = {"stdin": subprocess.PIPE, "stdout": log.fileno(), "stderr": log.fileno()}
        process = start(command, cwd=folder, env=environment, **streams)
        process.stdin.close()
        try:
            deadline = time.monotonic() + START_SECONDS
            while not _answers(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"MLflow did not start:\n{log.read().decode(errors='replace')}")
                time.sleep(0.1)
            yield f"http://{HOST}:{port}"
        finally:
            _kill_with_children(process)


def _answers(port):
    with suppress(OSError, HTTPException), closing(HTTPConnection(HOST, port, timeout=5)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


def _kill_with_children(process):
    family = []
    with suppress(psutil.NoSuchProcess):
        if process.poll() is None:
            family = [parent := psutil.Process(process.pid), *parent.children(recursive=True)]
    for each in family:
        with suppress(psutil.NoSuchProcess):
            each.kill()
    process.wait()
