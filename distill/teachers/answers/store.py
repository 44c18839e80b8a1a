"""The SQLite file that keeps every answer, by teacher and text. Unlike the cache, it is never evicted."""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from compress.errors import DecoctError
from compress.task import Input
from distill.host.home import home
from distill.readers.plain_data import table_from_data
from distill.readers.table import Table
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


def save_answers(
    source: AnswerSource, arrivals: Iterable[tuple[Input, Answer]]
) -> Iterator[tuple[Input, StoredAnswer]]:
    """Commits each answer as it arrives, and then yields it."""
    labels = json.dumps([source.labels.names, source.labels.multi_label])
    with _connect() as database:
        teacher = source.fingerprint, source.name, labels, json.dumps(source.identity)
        database.execute("INSERT OR IGNORE INTO teachers VALUES (?, ?, ?, ?)", teacher)
        for text, answer in arrivals:
            content = json.dumps(answer.probabilities), answer.problem, json.dumps(answer.detail)
            time = datetime.now(UTC).isoformat(timespec="microseconds")
            cursor = database.execute(
                "INSERT OR IGNORE INTO answers VALUES (NULL, ?, ?, ?, ?, ?, ?)",
                (source.fingerprint, json.dumps(text), *content, time),
            )
            yield text, StoredAnswer(answer, cursor.lastrowid or 0, source.fingerprint, time)


def load_answers(fingerprints: Sequence[str]) -> dict[Input, StoredAnswer]:
    """Returns these teachers' answers by text. Where several have answered a text, the last one counts."""
    found: dict[Input, StoredAnswer] = {}
    if not store_path().exists():
        return found
    query = (
        "SELECT text, probabilities, problem, detail, number, time FROM answers WHERE teacher = ? ORDER BY 5"
    )
    with _connect() as database:
        for teacher in fingerprints:
            for text, probabilities, problem, detail, number, time in database.execute(query, (teacher,)):
                answer = Answer(json.loads(probabilities), problem, json.loads(detail))
                found[as_input(json.loads(text))] = StoredAnswer(answer, number, teacher, time)
    return found


def as_input(text: str | list[str]) -> Input:
    """Returns a text, or a pair that JSON has turned into a list."""
    return text if isinstance(text, str) else (text[0], text[1])


def stored_teachers() -> list[StoredTeacher]:
    """Lists the teachers that have answers here, the one that answered last at the end."""
    query = """
        SELECT fingerprint, name, labels, count(*) FROM teachers JOIN answers ON teacher = fingerprint
        GROUP BY fingerprint ORDER BY max(number)
    """
    if not store_path().exists():
        return []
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


def delete_teacher(fingerprint: str) -> None:
    """Deletes a teacher's answers, and the rows that its prompt showed."""
    with _connect() as database:
        database.execute("DELETE FROM answers WHERE teacher = ?", (fingerprint,))
        database.execute("DELETE FROM teachers WHERE fingerprint = ?", (fingerprint,))
        database.execute("DELETE FROM documents WHERE key = ?", (demonstrations_key(fingerprint),))
        # Rows that were given in memory are kept only to update models that have answers.
        database.execute("DELETE FROM documents WHERE NOT EXISTS (SELECT 1 FROM answers)")
        database.execute("VACUUM")


def demonstrations_key(fingerprint: str) -> str:
    return f"demonstrations {fingerprint}"


def save_document(key: str, content: Any) -> None:
    """Keeps JSON data that later commands need and that is too private for a model folder."""
    with _connect() as database:
        database.execute("INSERT OR REPLACE INTO documents VALUES (?, ?)", (key, json.dumps(content)))


def load_document(key: str) -> Any:
    """Returns what `save_document` kept, or None."""
    if not store_path().exists():
        return None
    with _connect() as database:
        row = database.execute("SELECT content FROM documents WHERE key = ?", (key,)).fetchone()
    return row and json.loads(row[0])


def save_table(table: Table) -> None:
    """Keeps rows that were given in memory, so that a model can be updated from them."""
    save_document(f"table {table.digest}", asdict(table))


def load_table(digest: str) -> Table | None:
    data = load_document(f"table {digest}")
    return data and table_from_data(data)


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
