"""`Run`, which records parameters, metrics, tags and files in MLflow. `track` opens one."""

import json
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from distill.tracking.models import log_model
from distill.tracking.outbox import Outbox
from distill.tracking.store import PATIENT_SECONDS, quiet, warn_of_failure

FLUSH_EVERY_SECONDS = 5.0
# A slow store is sent to less often, so that waiting for it takes this share of the time, within a limit.
SENDING_SHARE = 0.01
LONGEST_PAUSE_SECONDS = 300.0

Status = Literal["FINISHED", "FAILED", "KILLED"]
# The names of the columns, and then the rows.
Table = Sequence[Sequence[object]]

KEY_LENGTH, PARAM_LENGTH, TAG_LENGTH = 250, 6000, 8000
_DIGEST_LENGTH = 16


class Run:
    """One MLflow run. Once the store has failed, its records go to `outbox`; with neither, nowhere.

    `stored` is MLflow's record of it. A `strict` run raises the store's errors instead.
    """

    def __init__(
        self, client: Any = None, stored: Any = None, strict: bool = False, outbox: Outbox | None = None
    ) -> None:
        self.id: str | None = stored.info.run_id if stored else None
        # What `track` finds it again by, even if the store has never heard of it.
        self.key = self.id or (outbox.key if outbox else None)
        self._client = client
        self._strict = strict
        self._outbox = outbox
        self._live = stored is not None
        self._logged_params: set[str] = set(stored.data.params if stored else ())
        self._pending: list[tuple[str, float, int, int]] = []
        self._flushed = time.monotonic()
        self._pause = 0.0

    def params(self, values: Mapping[str, object]) -> None:
        """Logs parameters, nested ones under dotted keys. MLflow keeps the first value of each."""
        self.record("params", {as_key(key): as_text(value, PARAM_LENGTH) for key, value in flattened(values)})

    def tags(self, values: Mapping[str, str]) -> None:
        self.record("tags", {as_key(key): as_text(value, TAG_LENGTH) for key, value in values.items()})

    def metrics(self, values: Mapping[str, float | None], step: int = 0) -> None:
        """Logs metrics, cheaply enough for a training step: points are sent together every few seconds."""
        now = now_ms()
        self._pending += [(k, float(v), now, int(step)) for k, v in values.items() if v is not None]
        if time.monotonic() - self._flushed >= max(FLUSH_EVERY_SECONDS, self._pause):
            self.flush()

    def files(self, paths: Iterable[Path]) -> None:
        # Uploads have the most ways to fail, so the metrics go first.
        self.flush()
        self.record("files", list(map(str, paths)))

    def tables(self, tables: Mapping[str, Table]) -> None:
        """Logs each table as NAME.json, in the form of MLflow's `log_table`, which would append to a resumed
        run's.
        """
        with TemporaryDirectory() as folder:
            paths = [Path(folder, f"{name}.json") for name in tables]
            for path, (columns, *rows) in zip(paths, tables.values(), strict=True):
                path.write_text(json.dumps({"columns": columns, "data": rows}), encoding="utf-8")
            self.files(paths)
        listed = [{"path": path.name, "type": "table"} for path in paths]
        self.tags({"mlflow.loggedArtifacts": json.dumps(listed)})

    def dataset(self, role: str, name: str, digest: str, rows: int) -> None:
        """Logs a source of rows as one of the run's inputs."""
        self.record("dataset", [role, as_text(name, KEY_LENGTH), digest[:_DIGEST_LENGTH], rows])

    def model(self, folder: Path) -> None:
        """Logs a model folder as `runs:/ID/model`, in place of any that the run had."""
        self.flush()
        self.record("model", str(folder))

    def describe(self, markdown: str) -> None:
        self.tags({"mlflow.note.content": markdown})

    def flush(self) -> None:
        """Sends the metrics that are waiting."""
        points, self._pending = self._pending, []
        if points:
            started = time.monotonic()
            self.record("metrics", points)
            self._pause = min((time.monotonic() - started) / SENDING_SHARE, LONGEST_PAUSE_SECONDS)
        self._flushed = time.monotonic()

    def close_as(self, status: Status) -> None:
        """Ends the run now. Later calls do nothing, so this status outlasts the block that opened it."""
        self.flush()
        if self._client and self.id and not self._live:
            # The store may be back, and the run would show as running until its records are sent.
            with suppress(Exception), quiet():
                self._client.set_terminated(self.id, status)
        self.record("close", [status, now_ms()])
        self.leave()

    def leave(self) -> None:
        """Stops recording, and leaves the run's status as it is."""
        self.flush()
        if self._outbox:
            self._outbox.close()
        self._live = False
        self._client = self._outbox = None

    def record(self, kind: str, content: Any) -> None:
        """Sends one record of plain data to the store, or to the outbox if the store has failed."""
        if self._live:
            try:
                with quiet():
                    self._send(kind, content)
                return
            except Exception as error:
                self._live = False
                if self._strict:
                    raise
                warn_of_failure(error)
        if self._outbox:
            self._outbox.add(kind, content)

    def _send(self, kind: str, content: Any) -> None:
        from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, RunTag

        log = partial(self._client.log_batch, self.id, synchronous=True)
        if kind == "params":
            log(params=[Param(*pair) for pair in content.items() if pair[0] not in self._logged_params])
            self._logged_params.update(content)
        elif kind == "tags":
            log(tags=[RunTag(*pair) for pair in content.items()])
        elif kind == "metrics":
            log(metrics=[Metric(as_key(key), *rest) for key, *rest in content])
        elif kind == "dataset":
            role, name, digest, rows = content
            source, profile = json.dumps({"uri": name}), json.dumps({"num_rows": rows})
            dataset = Dataset(Path(name).name or name, digest, "local", source, profile=profile)
            self._client.log_inputs(self.id, [DatasetInput(dataset, [InputTag("mlflow.data.context", role)])])
        elif kind == "close":
            self._client.set_terminated(self.id, *content)
        elif kind in ("files", "model"):
            # A file may take minutes, so a quick request first shows whether the store is alive.
            self._client.get_run(self.id)
            with quiet(PATIENT_SECONDS):
                if kind == "model":
                    log_model(self._client, str(self.id), Path(content))
                else:
                    for path in content:
                        self._client.log_artifact(self.id, path)


def now_ms() -> int:
    return int(time.time() * 1000)


def flattened(values: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def as_text(value: object, length: int) -> str:
    """Returns a value as text, cut to `length`, without the surrogates of a file name that is not UTF-8."""
    return str(value).encode(errors="replace").decode()[:length]


def as_key(name: object) -> str:
    """Returns a name as a tidy relative path, the only kind of key that MLflow takes."""
    parts = re.sub(r"[^\w./ -]|^\.\.", "_", str(name))[:KEY_LENGTH].split("/")
    return "/".join(part if part.strip(".") else "_" for part in parts)[:KEY_LENGTH].rstrip("/")
