"""The `--out` of one model: work happens in `<out>.partial`, and the model appears whole or not at all.

A `request` is the digest of a command's fingerprint. The same request resumes, and another needs
`--overwrite`. A finished model records its request in metrics.json. Imports no torch.
"""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from compress.errors import DecoctError
from compress.paths import PathName, expanded
from compress.runtime.folder import (
    CARD,
    CHECKED,
    CHECKSUMS,
    CONFIG,
    EXPORT_FILES,
    FILES,
    GRAPH,
    LIBRARIES,
    METRICS,
    NATIVE_MODEL,
    RECIPE,
    TOKENIZER,
    TRANSFORMERS_FILES,
    WEB_GRAPHS,
    describe_change,
    file_checksum,
    has_changed,
    is_model_folder,
    native_files,
    read_json,
)

CHECKPOINT = "checkpoint.safetensors"
# The file in `<out>.partial` that holds the id of the MLflow run.
RUN_ID = "mlflow-run"
LOCK, _REQUEST = ".decoct-lock", ".decoct-request"
# File managers leave these in a folder that its owner takes for empty.
_CLUTTER = {".DS_Store", "Thumbs.db", "desktop.ini"}


class OutFolder:
    """A command's `--out`, which holds one `kind` of result, and `partial` beside it for unfinished work."""

    def __init__(self, out: PathName, kind: str, overwrite: bool) -> None:
        self._name = os.fspath(out)
        self._kind = kind
        self.overwrite = overwrite
        self.out = _real_path(out)
        self.partial = partial_of(self.out)

    def _lock(self, folder: Path, writer: str) -> FileLock:
        """Makes `folder` and returns its lock, held. Raises at once if another `writer` holds it."""
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / LOCK, timeout=0)
        try:
            lock.acquire()
        except Timeout:
            raise DecoctError(
                f"Another {writer} is writing to {self._name}. Wait for it to end, or choose another --out."
            ) from None
        return lock

    def _check_writable(self, folder: Path, action: str) -> None:
        if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
            raise self._unusable(f"{folder} is not a folder that you can write in", action)

    def _unusable(self, cause: str | None, action: str = "write to") -> DecoctError:
        return DecoctError(f"Cannot {action} {self._name}: {cause}. Choose another --out.")

    def _needs_overwrite(self) -> DecoctError:
        return DecoctError(
            f"{self._name} holds a {self._kind} made by a different command. "
            "Add --overwrite to replace it, or choose another --out."
        )


class Workspace(OutFolder):
    """The `--out` of one model, which is whole once it has `files`. Making one only checks the path."""

    def __init__(self, out: PathName, overwrite: bool, files: tuple[str, ...] = FILES) -> None:
        super().__init__(out, "model", overwrite)
        self._files = files
        self._request: str | None = None
        self._staged = self.partial / ".staged"
        # What `out` held before. Once this exists, publishing is bound to finish, in this run or the next.
        self._replaced = self.partial / ".replaced"
        try:
            self._check_place()
            self._check_out()
            self._check_partial()
        except OSError as error:
            raise self._unusable(error.strerror) from error

    def check_apart_from(self, model: PathName) -> None:
        """Raises an error if writing `out` would change `model`, which the command only reads."""
        source = _real_path(model)
        if source.exists() and (self.out.is_relative_to(source) or source.is_relative_to(self.out)):
            raise DecoctError(f"--out {self._name} would change {model}. Name a folder beside it.")

    def check_is_free(self) -> None:
        """Raises an error if the folder holds any work that a new command would replace unasked."""
        self.finished("a new command")

    def finished(self, request: str) -> bool:
        """Whether this request's model is already there. Raises if another's work needs `--overwrite`."""
        if self._replaced.exists():
            with self._locked():
                self._finish_publishing()
        if self.overwrite:
            return False
        self._check_replaceable(request)
        if not _is_whole(self.out, self._files):
            self._check_discardable(request)
            return False
        if damage := damage_in(self.out, self._files):
            # The change may be the user's own, so it is not undone unasked.
            raise DecoctError(f"{damage}. Add --overwrite to make the model again, or choose another --out.")
        if self.partial.exists():
            # Unlocking removes the empty folder that a kill at the very end leaves.
            with suppress(DecoctError), self._locked():
                pass
        return True

    @contextmanager
    def open(self, request: str) -> Iterator[None]:
        """Locks `partial` for this run. What the same request left there stays, to resume from."""
        with self._locked():
            self._finish_publishing()
            # Again, since another run may have ended between finished() and the lock.
            if not self.overwrite:
                self._check_replaceable(request)
                self._check_discardable(request)
            if self.unfinished_request() != request:
                self._clear()
                (self.partial / _REQUEST).write_text(request, encoding="utf-8")
            self._request = request
            try:
                yield
            finally:
                self._request = None
                self._finish_publishing()

    def left_by(self, request: str, name: str) -> Path | None:
        """Returns the file `name` in `partial`, if an unfinished run of this request wrote it."""
        path = self.partial / name
        return path if path.exists() and self.unfinished_request() == request else None

    def staging(self) -> Path:
        """Returns a new empty folder to write the model in."""
        self._open_request()
        if self._staged.exists():
            shutil.rmtree(self._staged)
        self._staged.mkdir()
        return self._staged

    def publish(self) -> None:
        """Moves the staged model to `out`, and with it the user's own files that were there."""
        request = self._open_request()
        if not _is_whole(self._staged, self._files):
            raise RuntimeError(f"publish() needs a whole model in staging(): {', '.join(self._files)}")
        if native_files(self._staged) or not is_model_folder(self._staged):
            _record_checksums(self._staged)
        # Hours may have passed since the first check.
        self._check_out()
        if not self.overwrite:
            self._check_replaceable(request)
        try:
            if self.out.exists():
                self.out.rename(self._replaced)
            else:
                self._replaced.mkdir()
        except OSError as error:
            raise DecoctError(
                f"Cannot replace {self._name}: {error.strerror}. "
                "Close any program that has it open, and repeat the command."
            ) from error
        self._move_in()

    def _move_in(self) -> None:
        """Puts the staged model in place, by renames alone. Each is safe to repeat after a kill."""
        if self.out.exists() and (self.out.is_file() or names_in(self.out)):
            raise DecoctError(
                f"A model was being moved to {self._name}, which now holds other files. "
                f"Move them away and repeat the command; the earlier files are safe in {self.partial}."
            )
        try:
            if self.out.exists():
                shutil.rmtree(self.out)
            for name in names_in(self._replaced) - names_in(self._staged) - own_files(self._replaced):
                (self._replaced / name).rename(self._staged / name)
            shutil.copymode(self._replaced, self._staged)
            self._staged.rename(self.out)
        except OSError as error:
            raise DecoctError(
                f"Cannot move {error.filename}: {error.strerror}. "
                f"Put that right and repeat the command; the model and your files are safe in {self.partial}."
            ) from error

    def _finish_publishing(self) -> None:
        if self._replaced.exists():
            if self._staged.exists():
                self._move_in()
            self._clear()

    def _clear(self) -> None:
        """Empties `partial`. The request goes first, so that none resumes from a half-cleared folder."""
        (self.partial / _REQUEST).write_bytes(b"")
        paths = [self.partial / name for name in names_in(self.partial) - {LOCK, _REQUEST}]
        # `_replaced` goes last: while it is there, the next run finishes the clearing.
        for path in sorted(paths, key=lambda path: path == self._replaced):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Makes and locks `partial`, and afterwards removes it if it holds nothing to resume from."""
        try:
            self._check_partial()
            lock = self._lock(self.partial, "run")
        except OSError as error:
            raise self._unusable(error.strerror) from error
        try:
            yield
        finally:
            is_empty = False
            with suppress(OSError):
                is_empty = names_in(self.partial) <= {LOCK, _REQUEST}
                if is_empty:
                    for name in (_REQUEST, *_CLUTTER, LOCK):
                        (self.partial / name).unlink(missing_ok=True)
            lock.release()
            if is_empty:
                with suppress(OSError):
                    # Windows deletes no open file. Elsewhere, a lock file by now is another run's.
                    if os.name == "nt":
                        (self.partial / LOCK).unlink(missing_ok=True)
                    self.partial.rmdir()

    def _open_request(self) -> str:
        if self._request is None or self._replaced.exists():
            raise RuntimeError("a model is staged and published once, inside Workspace.open()")
        return self._request

    def unfinished_request(self) -> str:
        """Returns the request whose work is in `partial`, or an empty string."""
        path = self.partial / _REQUEST
        return path.read_text(encoding="utf-8") if path.exists() else ""

    def _check_replaceable(self, request: str) -> None:
        if own_files(self.out) and _request_of(self.out) != request:
            raise self._needs_overwrite()

    def _check_discardable(self, request: str) -> None:
        if (self.partial / CHECKPOINT).exists() and self.unfinished_request() not in (request, ""):
            raise DecoctError(
                f"{self.partial} holds unfinished training from a different command. "
                "Repeat that command to resume it, add --overwrite to discard it, or choose another --out."
            )

    def _check_place(self) -> None:
        if Path.cwd().resolve().is_relative_to(self.out):
            raise DecoctError(
                f"--out {self._name} is or contains the working folder. "
                "Name a new folder, such as --out tiny."
            )
        if os.path.ismount(self.out):
            raise DecoctError(
                f"--out {self._name} is a mount point, which cannot be replaced whole. "
                f"Name a folder inside it, such as --out {Path(self._name, 'tiny')}."
            )
        nearest = next((folder for folder in self.out.parents if folder.exists()), self.out.parent)
        self._check_writable(nearest, "make")

    def _check_out(self) -> None:
        try:
            self.out.stat()  # Not exists(), which takes a loop of links for a free name.
        except FileNotFoundError:
            return
        if not self.out.is_dir():
            raise DecoctError(f"--out {self._name} is a file. Name a new or empty folder.")
        if (names := names_in(self.out)) and not own_files(self.out):
            raise DecoctError(
                f"--out {self._name} holds other files (such as {min(names)}) and no decoct model. "
                "Name a new or empty folder; --overwrite replaces only a decoct model."
            )

    def _check_partial(self) -> None:
        if is_foreign(self.partial, _REQUEST):
            raise DecoctError(
                f"{self.partial} is where unfinished work goes, but decoct did not make it. "
                "Move it away, or choose another --out."
            )


def holds(folder: Path, request: str, files: tuple[str, ...] = FILES) -> bool:
    """Whether the folder is the whole, undamaged model of this request."""
    return _is_whole(folder, files) and _request_of(folder) == request and not damage_in(folder, files)


def damage_in(model: Path, files: tuple[str, ...] = FILES) -> str | None:
    """Describes the first file that is missing or has changed, in a sentence with no full stop."""
    recorded = read_json(model / METRICS).get(CHECKSUMS)
    recorded = dict(recorded) if isinstance(recorded, dict) else {}
    for library in LIBRARIES.values():
        # It is checked as it is loaded, and built again if need be.
        recorded.pop(library, None)
    for name in (*files, *recorded):
        if not (model / name).is_file():
            return f"{model / name} is missing"
    for name in (CONFIG, METRICS, TOKENIZER):
        if not read_json(model / name) and (NATIVE_MODEL not in files or name == METRICS):
            return f"{model / name} cannot be read"
    changed = [part for part in CHECKED if has_changed(model, part)]
    changed += [name for name, checksum in recorded.items() if file_checksum(model / name) != checksum]
    return describe_change(model, changed[0]) if changed else None


def partial_of(out: Path) -> Path:
    return out.parent / f"{out.name}.partial"


def names_in(folder: Path) -> set[str]:
    return {path.name for path in folder.iterdir()} - _CLUTTER


def is_foreign(folder: Path, marker: str) -> bool:
    """Whether the path is a file, or a folder that holds files without decoct's `marker` among them."""
    if not folder.is_dir():
        return folder.exists()
    names = names_in(folder) - {LOCK}
    return bool(names) and marker not in names


def _real_path(path: PathName) -> Path:
    return Path(os.path.realpath(expanded(path)))  # Path.resolve raises on a loop of links.


def own_files(model: Path) -> set[str]:
    """Returns the names of decoct's own files in a folder: none, unless decoct made it."""
    metrics = read_json(model / METRICS)
    # A folder whose config is damaged is still known by its other files.
    has_the_others = metrics.get("request") and all((model / name).is_file() for name in (GRAPH, RECIPE))
    if is_model_folder(model) or (has_the_others and not read_json(model / CONFIG)):
        return {*FILES, *native_files(model)}
    if not metrics.get("request") or metrics.get("format") not in ("transformers", "native", "wasm"):
        return set()
    if metrics["format"] != "transformers":
        return {*EXPORT_FILES[metrics["format"]], *native_files(model)}
    listed = metrics.get("files")
    graphs = [name.partition("/")[0] for name in metrics.get(CHECKSUMS) or () if name in WEB_GRAPHS]
    return {*TRANSFORMERS_FILES, *graphs, *(listed if isinstance(listed, list) else ())}


def _record_checksums(model: Path) -> None:
    """Adds another format's checksums to metrics.json, since transformers copies its config onward."""
    names = (path.relative_to(model).as_posix() for path in sorted(model.rglob("*")) if path.is_file())
    # A model folder's own files have theirs in its config.
    others = FILES if is_model_folder(model) else (METRICS, CARD)
    checksums = {name: file_checksum(model / name) for name in names if name not in others}
    metrics = read_json(model / METRICS) | {CHECKSUMS: checksums}
    (model / METRICS).write_text(json.dumps(metrics, indent=2) + "\n", encoding="utf-8")


def _is_whole(model: Path, files: tuple[str, ...]) -> bool:
    return bool(own_files(model)) and all((model / name).is_file() for name in files)


def _request_of(model: Path) -> object:
    return read_json(model / METRICS).get("request")
