"""The functions that look after decoct's own folder: its runs, the teacher cache and stored answers."""

import os
from typing import TYPE_CHECKING

from compress.errors import DecoctError
from compress.paths import PathName, expanded
from distill.teachers.cache import CacheEntry, entries, remove

if TYPE_CHECKING:
    from distill.teachers.answers.store import StoredTeacher


def cache(clear: bool = False) -> list[CacheEntry]:
    """Lists the teacher cache's folders, oldest first. `clear` first deletes those that no run is using."""
    return [entry for entry in entries() if not (clear and remove(entry))]


def answers(
    teacher: PathName | None = None,
    *,
    out: PathName | None = None,
    delete: bool = False,
    unanswered: bool = False,
    overwrite: bool = False,
) -> list["StoredTeacher"]:
    """Lists the teachers whose answers are stored: all, or those of a model folder, a name or an id.

    `out` is a table to write their answers to. `delete` then removes them from the store, or with
    `unanswered` only the refusals and malformed ones, so that those texts are asked about again.
    """
    from distill.commands.answers import find_teachers, write_answers
    from distill.commands.predict import check_out
    from distill.teachers.answers.store import delete_teacher, forget_unanswered

    if unanswered and not delete:
        raise DecoctError("--unanswered says what to delete. Add --delete, or remove it.")
    if delete and teacher is None:
        raise DecoctError("These answers may have cost money. Name the teacher or model to delete them for.")
    found = find_teachers(None if teacher is None else os.fspath(teacher))
    if out:
        check_out(expanded(out), overwrite, ())
        write_answers(found, expanded(out))
    for each in found if delete else ():
        (forget_unanswered if unanswered else delete_teacher)(each.fingerprint)
    return found


def sync(all: bool = False) -> list[str]:
    """Sends MLflow the records that it did not take at the time, and returns the ids of their runs.

    With `all`, also those that were meant for another store than the present one.
    """
    from distill.tracking import send_outbox

    return send_outbox(all)


def ui(port: int = 5000, *, folder: PathName | None = None) -> None:
    """Serves MLflow's dashboard on 127.0.0.1, until interrupted.

    It opens on a leaderboard, or on the run of the model, study or sweep in `folder`.
    """
    from distill.commands.ui import open_dashboard

    open_dashboard(folder, port)
