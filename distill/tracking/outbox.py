"""The outbox: records that the store did not take, kept in decoct's folder until `decoct sync` sends them.

A run's folder has `records.jsonl`, one call a line, and copies of the files that the calls name.
"""

import json
import shutil
import uuid
from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from compress.paths import replacing
from compress.runtime.folder import FILES
from distill.host.home import home
from distill.tracking.location import tracking_uri, without_secrets

FORMAT_VERSION = 1
KEY_TAG = "decoct.key"
# The second is in the outboxes and unfinished folders that earlier releases left.
_KEY_PREFIXES = ("key", "unsent")
_RECORDS = "records.jsonl"


def new_key() -> str:
    """Returns a name for a run that has no id yet. The store knows the run by it through `KEY_TAG`."""
    return f"{_KEY_PREFIXES[0]}{uuid.uuid4().hex}"


def is_key(run_id: str) -> bool:
    return run_id.startswith(_KEY_PREFIXES) and run_id.isalnum()


class Outbox:
    """One run's unsent records on disk. Nothing is written until the store fails.

    `key` is the run's id, or a made-up one. `spec` says how to create the run, unless it is only added to.
    """

    def __init__(self, key: str | None, spec: dict[str, Any] | None = None) -> None:
        self.key = key if key and key.isalnum() else new_key()
        self.folder = home() / "unsent" / self.key
        self._spec = spec
        self._lock = FileLock(self.folder.with_suffix(".lock"), timeout=0, thread_local=False)

    @classmethod
    def all(cls) -> list["Outbox"]:
        """Returns every waiting run, the oldest first, so that a parent comes before its children."""
        found = [cls(path.parent.name) for path in home().glob(f"unsent/*/{_RECORDS}")]
        return sorted(found, key=lambda each: each.spec().get("start_time", 0))

    def spec(self) -> dict[str, Any]:
        """Returns how to create the run. A resumed one has several such records, and the first holds."""
        return dict(ChainMap(*(content for kind, content in self.records() if kind == "open")))

    def add(self, kind: str, content: Any) -> None:
        """Appends a record, with copies of its files. A full disk, which may be the fault, is no error."""
        with suppress(OSError):
            if not self._lock.is_locked:
                self.folder.mkdir(parents=True, exist_ok=True)
                self._lock.acquire()
                store = {"format_version": FORMAT_VERSION, "store": without_secrets(tracking_uri())}
                self.write("open", store | (self._spec or {}))
            if kind == "files":
                content = [self._copy(Path(path), "files") for path in content]
            elif kind == "model":
                for name in FILES:
                    self._copy(Path(content, name), "model")
                content = "model"
            self.write(kind, content)

    def write(self, kind: str, content: Any) -> None:
        with (self.folder / _RECORDS).open("a", encoding="utf-8") as file:
            # A line that a kill cut off must not swallow the next.
            file.write(f"\n{json.dumps([kind, content])}")

    def close(self) -> None:
        self._lock.release()

    def records(self) -> list[tuple[str, Any]]:
        found = []
        with suppress(OSError):
            for line in (self.folder / _RECORDS).read_bytes().splitlines():
                with suppress(ValueError):
                    kind, content = json.loads(line)
                    if kind == "files":
                        content = [str(self.folder / name) for name in content]
                    found.append((kind, str(self.folder / content) if kind == "model" else content))
        return found

    @contextmanager
    def claimed(self) -> Iterator[bool]:
        """Locks the outbox, and removes it after a block that ends well. Yields False if its run is going."""
        try:
            self._lock.acquire()
        except Timeout:
            yield False
            return
        try:
            yield True
            (self.folder / _RECORDS).unlink(missing_ok=True)
            shutil.rmtree(self.folder, ignore_errors=True)
            with suppress(OSError):
                Path(self._lock.lock_file).unlink()
        finally:
            self.close()

    def _copy(self, path: Path, place: str) -> str:
        (self.folder / place).mkdir(exist_ok=True)
        with replacing(self.folder / place / path.name) as temporary:
            shutil.copyfile(path, temporary)
        return f"{place}/{path.name}"
