"""Importing this keeps SQLite from waiting for the disk, which MLflow and Optuna have it do at each value.

That wait guards only against a power cut: a process that is killed loses nothing without it.
"""

import sqlite3

from sqlalchemy import Engine, event


@event.listens_for(Engine, "connect")
def _never_wait(connection, _):
    if isinstance(connection, sqlite3.Connection):
        connection.execute("PRAGMA synchronous = OFF")
