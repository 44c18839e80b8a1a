"""`--log`: appends the untrusted rows to a JSON Lines file that `--data` reads."""

import json
import os
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO

from compress.errors import DecoctError
from compress.runtime.predictor import Prediction
from compress.task import TaskSpec, sides
from distill.host.progress import warn
from distill.readers.records import JSON_SUFFIXES
from distill.readers.soft_labels.serve_log import ANSWERS_GIVEN, FALLBACK

# Every line starts so, which tells a log from a user's other files.
_START = b'{"time": '


class RowLog:
    """A file with a line for each untrusted row. Its label is the fallback's, or null; never the student's.

    The label is there to be corrected: `--data` reads it as gold only where it differs from the fallback's.
    The file is opened for each write, so it may be moved away while the server runs.
    """

    def __init__(self, path: Path, task: TaskSpec) -> None:
        if path.suffix.lower() not in (*JSON_SUFFIXES, ".log", ""):
            raise DecoctError(f"--log writes JSON Lines, and not {path.suffix}. Name a .jsonl file.")
        self._path = path
        self._label_key = "labels" if task.output == "labels" else "label"
        self._is_failing = False
        self.written = self.dropped = 0
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with self._open() as file:
                self._check_and_mend(file)
        except OSError as error:
            raise DecoctError(f"Cannot write {path}: {error.strerror}. Choose another --log.") from None

    def append(self, rows: Iterable[tuple[Any, Prediction, Prediction | None]]) -> None:
        """Writes each row with the student's answer and the fallback's. A full disk only loses the rows."""
        time = datetime.now(UTC).isoformat(timespec="seconds")
        lines = [json.dumps({"time": time} | self._record(*row), ensure_ascii=False) + "\n" for row in rows]
        content = "".join(lines).encode(errors="replace")
        try:
            with self._open() as file:
                written = file.write(content)
                if written < len(content):
                    file.truncate(file.tell() - written)
                    raise OSError("there is no room")
        except OSError as error:
            if not self._is_failing:
                warn(f"Cannot write {self._path}: {error.strerror or error}. Rows are answered, not logged.")
            self._is_failing = True
            self.dropped += len(lines)
        else:
            self._is_failing = False
            self.written += len(lines)

    def _record(self, row: Any, student: Prediction, teacher: Prediction | None) -> dict[str, Any]:
        texts = dict(zip(("text", "text_pair"), sides(row), strict=False))
        label = teacher[self._label_key] if teacher else None
        return texts | {self._label_key: label, ANSWERS_GIVEN: {"student": student, FALLBACK: teacher}}

    def _open(self) -> BinaryIO:
        """Opens the file for appending. A new one holds users' text, so only its owner may read it."""
        return open(self._path, "a+b", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600))

    def _check_and_mend(self, file: BinaryIO) -> None:
        """Refuses a file that is not a log, and drops a last line that a crash cut off."""
        end = file.seek(0, os.SEEK_END)
        file.seek(0)
        if not _START.startswith(file.read(len(_START))):
            raise DecoctError(f"{self._path} exists, and is not a log of decoct serve. Name another file.")
        whole = end
        while whole:
            start = file.seek(max(0, whole - (1 << 16)))
            newline = file.read(whole - start).rfind(b"\n")
            whole = start + newline + 1
            if newline >= 0:
                break
        file.seek(whole)
        if last_line := file.read():
            try:
                json.loads(last_line)
            except ValueError:
                file.truncate(whole)
            else:
                file.write(b"\n")
