"""The rules of `--out` for a command that makes many models: a folder that grows by whole ones.

Imports no torch.
"""

import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from compress.errors import DecoctError
from compress.paths import PathName, expanded
from compress.runtime.folder import FILES
from distill.workspace import names_in, write_atomically

MODELS = "models"
_LOCK = ".decoct-lock"


class Collection:
    """A `kind` of folder, such as a study, in which decoct writes `MODELS` and `files`.

    Making it checks the path and writes nothing.
    """

    def __init__(self, out: PathName, kind: str, files: Sequence[str], overwrite: bool) -> None:
        self.out = Path(os.path.realpath(expanded(out)))
        self.partial = partial_of(self.out)
        self._name, self._kind, self._files, self._overwrite = os.fspath(out), kind, files, overwrite
        self._marker, self._partial_marker = (
            folder / f".decoct-{kind}" for folder in (self.out, self.partial)
        )
        nearest = next(folder for folder in (self.out, *self.out.parents) if os.path.lexists(folder))
        if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
            raise DecoctError(
                f"Cannot write to {self._name}: {nearest} is not a folder that you can write in. "
                "Choose another --out."
            )
        for marker in (self._marker, self._partial_marker):
            folder = marker.parent
            if folder.exists() and not marker.exists() and (folder.is_file() or names_in(folder) - {_LOCK}):
                raise DecoctError(
                    f"{folder} holds other files and no decoct {kind}. Give a new or empty folder as --out."
                )

    def finished(self, request: str, state: str) -> bool:
        """Whether this request was last left in `state`. Refuses to lose another request's work unasked."""
        stored = self._stored()
        if self._overwrite or not stored:
            return False
        if stored["request"] != request:
            raise DecoctError(
                f"{self._name} holds a {self._kind} made by a different command. "
                "Add --overwrite to replace it, or choose another --out."
            )
        return bool(stored["state"] == state)

    @contextmanager
    def open(self, request: str, state: str) -> Iterator[None]:
        """Holds the folder. If the block ends without an error, it is left in `state`."""
        self.out.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.out / _LOCK, timeout=0)
        try:
            lock.acquire()
        except Timeout:
            raise DecoctError(
                f"Another command is writing to {self._name}. Wait for it to end, or choose another --out."
            ) from None
        try:
            self.finished(request, state)
            stored = self._stored()
            # Unfinished work of the same request is kept, as for a single model.
            if stored and self._overwrite and (stored["request"] != request or stored["state"] is not None):
                self._clear()
            self._mark(request, None)
            self.partial.mkdir(exist_ok=True)
            self._partial_marker.touch()
            yield
            shutil.rmtree(self.partial)
            self._mark(request, state)
        finally:
            lock.release()

    def _clear(self) -> None:
        """Removes what decoct wrote, and no file of the user's."""
        shutil.rmtree(self.partial, ignore_errors=True)
        models = self.out / MODELS
        for path in sorted(models.rglob("*"), reverse=True):
            if path.name in FILES and path.is_file() and not path.parent.is_symlink():
                path.unlink()
            elif path.is_dir() and not path.is_symlink():
                with suppress(OSError):
                    path.rmdir()
        for path in (self.out / name for name in self._files):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)

    def _stored(self) -> dict[str, str | None]:
        try:
            return dict(json.loads(self._marker.read_bytes()))
        except (OSError, ValueError):
            return {}

    def _mark(self, request: str, state: str | None) -> None:
        write_atomically(self._marker, json.dumps({"request": request, "state": state}).encode())


def partial_of(out: Path) -> Path:
    return out.with_name(f"{out.name}.partial")


def move_model(source: Path, destination: Path) -> None:
    """Files that the user had put at `destination` stay there."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    if destination.exists():
        for name in names_in(destination) - names_in(source):
            (destination / name).rename(source / name)
        shutil.rmtree(destination)
    source.rename(destination)
