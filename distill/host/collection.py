"""The `--out` of a study or a sweep: a folder that grows by whole models. Imports no torch."""

import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from compress.errors import DecoctError
from compress.paths import PathName, write_atomically
from compress.runtime.folder import FILES, native_files, read_json
from distill.host.workspace import OutFolder, is_foreign, names_in

MODELS = "models"
# The file in a sweep's folder that holds the id of its MLflow run.
SWEEP_RUN_ID = ".decoct-mlflow-run"


class DeadEnd(DecoctError):
    """Work that ended with nothing to show, and that `--overwrite` must start again and not resume."""


class Collection(OutFolder):
    """An `--out` in which decoct writes what the glob patterns `files` match. Making one only checks it."""

    def __init__(self, out: PathName, kind: str, files: Sequence[str], overwrite: bool) -> None:
        super().__init__(out, kind, overwrite)
        self._files = files
        self._marker = self.out / f".decoct-{kind}"
        nearest = next(folder for folder in (self.out, *self.out.parents) if os.path.lexists(folder))
        self._check_writable(nearest, "write to")
        # A model is made beside the folder, and moved in by a rename.
        if nearest == self.out and (os.path.ismount(self.out) or not os.access(self.out.parent, os.W_OK)):
            raise DecoctError(
                f"Unfinished work goes beside --out, which {self._name} does not allow. "
                f"Name a folder inside it, such as --out {Path(self._name, kind)}."
            )
        for folder in (self.out, self.partial):
            if is_foreign(folder, self._marker.name):
                raise DecoctError(
                    f"{folder} holds other files and no decoct {kind}. Give a new or empty folder as --out."
                )

    def check_is_free(self) -> None:
        """Raises an error if the folder holds any work that a new command would replace unasked."""
        self.finished("a new command", "")

    def finished(self, request: str, state: str) -> bool:
        """Whether this request last ended in `state`. Raises if another's work needs `--overwrite`."""
        stored = self.stored()
        if self.overwrite or not stored:
            return False
        if stored["request"] != request:
            raise self._needs_overwrite()
        return bool(stored["state"] == state)

    def holds(self, request: str) -> bool:
        return self.stored().get("request") == request

    def would_clear(self, request: str) -> bool:
        """Whether `--overwrite` will delete what is there. Unfinished work of the same request is kept."""
        stored = self.stored()
        return bool(stored and self.overwrite and (stored["request"] != request or stored["state"]))

    @contextmanager
    def open(self, request: str, state: str, fingerprint: dict[str, Any] | None = None) -> Iterator[None]:
        """Locks the folder. If the block ends without an error, the request is recorded as in `state`."""
        lock = self._lock(self.out, "command")
        try:
            self.finished(request, state)
            if self.would_clear(request):
                self._clear()
            self._mark(request, None, fingerprint)
            self.partial.mkdir(exist_ok=True)
            (self.partial / self._marker.name).touch()
            yield
            shutil.rmtree(self.partial)
            self._mark(request, state, fingerprint)
        except DeadEnd:
            self._mark(request, "dead end", fingerprint)
            raise
        finally:
            lock.release()

    def _clear(self) -> None:
        """Removes what decoct wrote, and no file of the user's."""
        shutil.rmtree(self.partial, ignore_errors=True)
        for path in (path for pattern in self._files for path in list(self.out.glob(pattern))):
            if not path.is_dir():
                path.unlink()
            elif path.parent.name != MODELS:
                shutil.rmtree(path)
            else:
                for name in (*FILES, *native_files(path)):
                    (path / name).unlink(missing_ok=True)
                with suppress(OSError):
                    path.rmdir()

    def stored(self) -> dict[str, Any]:
        """Returns the `request`, `state` (None until it ends) and `fingerprint` of any work that is there."""
        return read_json(self._marker)

    def _mark(self, request: str, state: str | None, fingerprint: dict[str, Any] | None) -> None:
        marker = {"request": request, "state": state, "fingerprint": fingerprint}
        write_atomically(self._marker, json.dumps(marker).encode())


def move_model(source: Path, destination: Path) -> None:
    """Moves a model folder. Files that the user had put at `destination` stay there."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    if destination.exists():
        for name in names_in(destination) - names_in(source):
            (destination / name).rename(source / name)
        shutil.rmtree(destination)
    source.rename(destination)
