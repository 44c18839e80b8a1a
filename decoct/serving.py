"""`decoct.serve`: a model behind HTTP. On a decoct model folder it imports no torch."""

import ipaddress
import os
import threading
import webbrowser
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Literal

import decoct
from compress.errors import DecoctError
from compress.paths import PathName, expanded
from compress.pretrained.files import own_model
from compress.runtime.folder import inference_bytes
from compress.runtime.predictor import Predictor
from decoct.arguments import Teacher
from decoct.inference import load_fallback, load_predictor
from decoct.server.app import create_app
from decoct.server.guard import Guard, host_name
from decoct.server.row_log import RowLog
from decoct.server.running import Server, listen
from decoct.server.schemas import Info
from decoct.server.service import Service
from distill.host.progress import note, warn
from distill.teachers.fallback import TIMEOUT_SECONDS, check_has_trust

# An encoder of up to this size answers a short request within milliseconds.
_SMALL_MODEL_BYTES = 20_000_000


def serve(
    model: PathName,
    *,
    port: int = 8000,
    host: str = "127.0.0.1",
    allow_host: str | Sequence[str] | None = None,
    fallback: Teacher | None = None,
    fallback_timeout: float = TIMEOUT_SECONDS,
    max_calls: int | None = None,
    log: PathName | None = None,
    max_rows: int = 1000,
    max_bytes: int = 1_000_000,
    threads: int = 1,
    task: str | None = None,
    prefix: str | None = None,
    beams: int | None = None,
    max_new_tokens: int | None = None,
    open: bool = False,
    background: bool = False,
) -> Server:
    """Serves a model over HTTP until Ctrl-C or SIGTERM, and prints its address once it is loaded.

    Untrusted rows go to `fallback`, a teacher or another server's address, and are appended to `log`.
    With `background` it serves from a thread, and returns at once: call `stop` on the result.
    With `open` it shows its page in a browser.
    """
    for flag, limit in (("--max-rows", max_rows), ("--max-bytes", max_bytes)):
        if limit < 1:
            raise DecoctError(f"{flag} must be 1 or more, not {limit}.")
    names = _allowed_names(allow_host)
    folder = expanded(model)
    with ExitStack() as on_error:
        listener = on_error.enter_context(listen(host, port))
        student = load_predictor(
            model, threads, task=task, prefix=prefix, beams=beams, max_new_tokens=max_new_tokens
        )
        row_log = None
        if log:
            check_has_trust(student, "--log")
            row_log = RowLog(expanded(log), student.task)
        teacher = load_fallback(
            student, model, fallback, fallback_timeout, threads, max_calls, is_served=True
        )
        on_error.pop_all()

    own = own_model(model)
    is_small = own is not None and inference_bytes(own) <= _SMALL_MODEL_BYTES
    service = Service(student, is_small and not student.task.generates, teacher, fallback_timeout, row_log)
    info = Info(
        model=folder.resolve().name if folder.exists() else os.fspath(model),
        task=student.task.name,
        labels=list(student.labels) if student.task.has_classes or student.task.output == "tags" else [],
        reads=_reads(student),
        trust=student.task.trust is not None,
        fallback=teacher is not None,
        max_rows=max_rows,
        max_bytes=max_bytes,
        version=decoct.__version__,
    )
    is_local = ipaddress.ip_address(listener.getsockname()[0]).is_loopback
    # On a network, a server goes by names that it cannot know, such as a container's.
    hosts = {host.lower(), *names} if is_local or names else None
    server = Server(Guard(create_app(service, info), hosts, service.metrics), listener, service)
    if not is_local:
        warn(f"Anyone who can reach {host} can use the model: the server has no password and no TLS.")
    if open:
        # A browser in the terminal would block until it is closed.
        threading.Thread(target=webbrowser.open, args=(server.address,), daemon=True).start()
    if background:
        server.start()
    else:
        note(f"Serving {model}. Ctrl-C stops it.")
        print(server.address, flush=True)
        server.run()
    return server


def _allowed_names(given: str | Sequence[str] | None) -> list[str]:
    names = [given] if isinstance(given, str) else list(given or ())
    for name in names:
        if not host_name(name) or "/" in name or "*" in name:
            raise DecoctError(f"--allow-host takes one name, such as models.example.com, not {name!r}.")
    return list(map(host_name, names))


def _reads(student: Predictor) -> Literal["texts", "pairs", "either"]:
    if student.task.pairs and student.task.output != "vector":
        return "pairs"
    return "either" if student.takes_pairs else "texts"
