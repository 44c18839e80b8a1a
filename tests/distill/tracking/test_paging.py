"""A store with more experiments than MLflow lists on one page."""

import sqlite3
from contextlib import closing

import pytest

from distill.host.home import home
from distill.tracking import amend
from distill.tracking.dashboard import first_page
from tests.distill.tracking.runs import opened

pytestmark = pytest.mark.slow


@pytest.mark.usefixtures("work")
def test_a_run_is_found_behind_a_thousand_newer_experiments():
    key = "unsent" + "0" * 32
    with opened(key, experiment="oldest") as run:
        pass
    with closing(sqlite3.connect(home() / "mlflow.db")) as database, database:
        (oldest,) = database.execute("SELECT experiment_id FROM runs").fetchone()
        database.executemany(
            "INSERT INTO experiments (name, lifecycle_stage, creation_time, last_update_time) "
            "VALUES (?, 'active', 9e12, 9e12)",
            [(f"newer {number}",) for number in range(1100)],
        )

    with amend(key) as found:
        assert found.id == run.id
    assert first_page().startswith(f"experiments/{oldest}/")
