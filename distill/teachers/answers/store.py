"""The SQLite file that keeps every answer, by teacher and text. Unlike the cache, it is never evicted."""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from compress.errors import DecoctError
from compress.task import Input
from distill.host.home import home
from distill.teachers.answers.source import Answer, AnswerSource

FORMAT_VERSION = 1
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS teachers (fingerprint TEXT PRIMARY KEY, name TEXT, labels TEXT, identity TEXT);
CREATE TABLE IF NOT EXISTS answers (
    number INTEGER PRIMARY KEY AUTOINCREMENT, teacher TEXT, text TEXT, probabilities TEXT, problem TEXT,
    detail TEXT, time TEXT, UNIQUE (teacher, text)
);
CREATE TABLE IF NOT EXISTS documents (key TEXT PRIMARY KEY, content TEXT);
PRAGMA user_version = {FORMAT_VERSION};
"""
_LOCK_SECONDS = 60


class StoredAnswer(NamedTuple):
    """An answer, with its `number` in the order of arrival, and its teacher's fingerprint."""

    answer: Answer
    number: int
    teacher: str
    time: str


class StoredTeacher(NamedTuple):
    fingerprint: str
    name: str
    labels: tuple[str, ...]
    multi_label: bool
    answers: int


def store_path() -> Path:
    return home() / "answers.db"


def save_answers(source: AnswerSource, arrivals: Iterable[tuple[Input, Answer]]) -> Iterator[Answer]:
    """Commits each answer as it arrives, and then yields it."""
    labels = json.dumps([source.labels.names, source.labels.multi_label])
    with _connect() as database:
        teacher = source.fingerprint, source.name, labels, json.dumps(source.identity)
        database.execute("INSERT OR IGNORE INTO teachers VALUES (?, ?, ?, ?)", teacher)
        for text, answer in arrivals:
            content = json.dumps(answer.probabilities), answer.problem, json.dumps(answer.detail)
            time = datetime.now(UTC).isoformat(timespec="seconds")
            database.execute(
                "INSERT OR IGNORE INTO answers VALUES (NULL, ?, ?, ?, ?, ?, ?)",
                (source.fingerprint, json.dumps(text), *content, time),
            )
            yield answer


def load_answers(fingerprints: Sequence[str]) -> dict[Input, StoredAnswer]:
    """Returns these teachers' answers by text. Where several have answered a text, the last one counts."""
    found: dict[Input, StoredAnswer] = {}
    query = (
        "SELECT text, probabilities, problem, detail, number, time FROM answers WHERE teacher = ? ORDER BY 5"
    )
    with _connect() as database:
        for teacher in fingerprints:
            for text, probabilities, problem, detail, number, time in database.execute(query, (teacher,)):
                answer, parsed = (
                    Answer(json.loads(probabilities), problem, json.loads(detail)),
                    json.loads(text),
                )
                key = parsed if isinstance(parsed, str) else (parsed[0], parsed[1])
                found[key] = StoredAnswer(answer, number, teacher, time)
    return found


def stored_teachers() -> list[StoredTeacher]:
    """Lists the teachers that have answers here, the one that answered last at the end."""
    query = """
        SELECT fingerprint, name, labels, count(*) FROM teachers JOIN answers ON teacher = fingerprint
        GROUP BY fingerprint ORDER BY max(number)
    """
    found = []
    with _connect() as database:
        for fingerprint, name, labels, count in database.execute(query):
            names, multi_label = json.loads(labels)
            found.append(StoredTeacher(fingerprint, name, tuple(names), multi_label, count))
    return found


def forget_unanswered(fingerprint: str) -> None:
    """Deletes a teacher's refusals and malformed answers, so that those texts can be asked again."""
    with _connect() as database:
        database.execute("DELETE FROM answers WHERE teacher = ? AND problem IS NOT NULL", (fingerprint,))


def save_document(key: str, content: Any) -> None:
    """Keeps JSON data that later commands need and that is too private for a model folder."""
    with _connect() as database:
        database.execute("INSERT OR REPLACE INTO documents VALUES (?, ?)", (key, json.dumps(content)))


def load_document(key: str) -> Any:
    """Returns what `save_document` kept, or None."""
    with _connect() as database:
        row = database.execute("SELECT content FROM documents WHERE key = ?", (key,)).fetchone()
    return row and json.loads(row[0])


@contextmanager
def _connect() -> Iterator[sqlite3.Connection]:
    """Opens the store, where each statement commits. It holds users' text, so only its owner may read it."""
    path = store_path()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
    except OSError as error:
        raise DecoctError(f"Cannot write {path}: {error.strerror}. Set DECOCT_HOME to move it.") from None
    try:
        with closing(sqlite3.connect(path, timeout=_LOCK_SECONDS, isolation_level=None)) as database:
            version = database.execute("PRAGMA user_version").fetchone()[0]
            if version > FORMAT_VERSION:
                raise DecoctError(f"{path} is in format {version}, which is unknown here. Upgrade decoct.")
            if version < FORMAT_VERSION:
                database.executescript(_SCHEMA)
            yield database
    except sqlite3.Error as error:
        raise DecoctError(f"Cannot use the stored answers in {path}: {error}.") from None
