"""What can be recorded in a run. `opening.py` makes one."""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from distill.tracking.models import log_model
from distill.tracking.store import quiet, report
from distill.tracking.text import PARAM_LENGTH, TAG_LENGTH, as_key, as_text, flattened

FLUSH_EVERY_SECONDS = 5.0
# A slow store is sent to less often, so that waiting for it takes this share of the time, within a limit.
SENDING_SHARE, LONGEST_PAUSE_SECONDS = 0.01, 300.0

Status = Literal["FINISHED", "FAILED", "KILLED"]


class Run:
    """One MLflow run. With tracking off, or once the store has failed, every method does nothing.

    `stored` is MLflow's record of it. A `strict` run raises the store's errors instead.
    """

    def __init__(self, client: Any = None, stored: Any = None, strict: bool = False) -> None:
        self.id: str | None = stored.info.run_id if stored else None
        self._client, self._strict = client, strict
        self._live = self._open = stored is not None
        self._logged_params: set[str] = set(stored.data.params if stored else ())
        self._pending: list[tuple[str, float, int, int]] = []
        self._flushed, self._pause = time.monotonic(), 0.0

    def params(self, values: Mapping[str, object]) -> None:
        """Nested mappings get dotted keys. MLflow never changes a parameter, so the first value stays."""
        if not self._live:
            return
        flat = {as_key(key): as_text(value, PARAM_LENGTH) for key, value in flattened(values)}
        with self._guarded():
            from mlflow.entities import Param

            new = [Param(key, value) for key, value in flat.items() if key not in self._logged_params]
            self._client.log_batch(self.id, params=new, synchronous=True)
            self._logged_params.update(flat)

    def tags(self, values: Mapping[str, str]) -> None:
        if not self._live:
            return
        flat = {as_key(key): as_text(value, TAG_LENGTH) for key, value in values.items()}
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
        if time.monotonic() - self._flushed >= max(FLUSH_EVERY_SECONDS, self._pause):
            self.flush()

    def files(self, paths: Iterable[Path]) -> None:
        # Uploads have the most ways to fail, so the figures go first.
        self.flush()
        if self._live:
            with self._guarded():
                for path in paths:
                    self._client.log_artifact(self.id, str(path))

    def model(self, folder: Path) -> None:
        """Logs a model folder as `runs:/ID/model`, in place of any that the run had."""
        self.flush()
        if self._live and self.id:
            with self._guarded():
                log_model(self._client, self.id, folder)

    def describe(self, markdown: str) -> None:
        self.tags({"mlflow.note.content": markdown})

    def flush(self) -> None:
        """Sends the metrics that are waiting."""
        points, self._pending = self._pending, []
        if points and self._live:
            started = time.monotonic()
            with self._guarded():
                from mlflow.entities import Metric

                metrics = [Metric(as_key(key), value, when, int(step)) for key, value, when, step in points]
                self._client.log_batch(self.id, metrics=metrics, synchronous=True)
            self._pause = min((time.monotonic() - started) / SENDING_SHARE, LONGEST_PAUSE_SECONDS)
        self._flushed = time.monotonic()

    def close_as(self, status: Status) -> None:
        """Ends the run now. Later calls do nothing, so this status outlasts the block that opened it."""
        self.flush()
        if self._open:
            # Tried even after a failure: the store may be back, and the run would show as running for ever.
            with self._guarded() if self._live else suppress(Exception), quiet():
                self._client.set_terminated(self.id, status)
        self._live = self._open = False

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            with quiet():
                yield
        except Exception as error:
            self._live = False
            if self._strict:
                raise
            report(error)
