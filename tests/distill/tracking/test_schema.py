"""A store at an older schema is never migrated if the user named it, and is backed up if it is decoct's."""

import shutil
import sqlite3
import threading
from contextlib import closing

import pytest
from sqlalchemy import NullPool, create_engine, inspect, text

import decoct
from compress.errors import DecoctError
from distill.tracking import attach, fetch_model
from distill.tracking.dashboard import first_page
from tests import servers
from tests.distill.tracking.runs import opened

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("work")]

# Later revisions add tables, which is what makes MLflow migrate.
OLD_REVISION = "dc11669786a5"
ADD_EXPERIMENT = (
    "INSERT INTO experiments (name, artifact_location, lifecycle_stage) VALUES ('{}', '', 'active')"
)


def make_old_store(uri):
    from alembic import command
    from mlflow.store.db.utils import _get_alembic_config
    from mlflow.store.tracking.dbmodels.initial_models import Base

    engine = create_engine(uri, poolclass=NullPool)
    Base.metadata.create_all(engine)
    command.upgrade(_get_alembic_config(uri), OLD_REVISION)
    with engine.begin() as connection:
        connection.execute(text(ADD_EXPERIMENT.format("earlier")))


def schema(uri):
    with create_engine(uri, poolclass=NullPool).connect() as connection:
        revision = connection.scalar(text("SELECT version_num FROM alembic_version"))
        return revision, inspect(connection).get_table_names()


def dump(path):
    with closing(sqlite3.connect(path)) as database:
        return list(database.iterdump())


@pytest.fixture(scope="module")
def old_store(tmp_path_factory):
    path = tmp_path_factory.mktemp("old") / "mlflow.db"
    make_old_store(f"sqlite:///{path.as_posix()}")
    return path


@pytest.fixture
def own_store(old_store, tmp_path):
    (tmp_path / "home").mkdir()
    return shutil.copy(old_store, tmp_path / "home" / "mlflow.db")


@pytest.fixture(params=["sqlite", "postgresql"])
def named_store(request, old_store, tmp_path):
    if request.param == "sqlite":
        yield f"sqlite:///{shutil.copy(old_store, tmp_path / 'team.db').as_posix()}"
        return
    with servers.postgresql() as address:
        make_old_store(uri := address.replace("postgresql:", "postgresql+psycopg:"))
        yield uri


def test_a_named_store_is_not_migrated_and_gets_the_run_once_its_owner_has(
    named_store, monkeypatch, tmp_path, capfd
):
    from mlflow import MlflowClient, db

    monkeypatch.setenv("MLFLOW_TRACKING_URI", named_store)
    before = schema(named_store)
    capfd.readouterr()

    with opened() as run:
        run.metrics({"score": 0.5})
    for command in (decoct.sync, first_page, lambda: attach("0" * 32, {}, {}, [])):
        with pytest.raises(DecoctError, match=r"Take a backup .* 'mlflow db upgrade"):
            command()
    assert not fetch_model("0" * 32, tmp_path / "model")

    assert schema(named_store) == before
    warning = " ".join(capfd.readouterr().err.split())
    assert "mlflow db upgrade" in warning and "decoct sync" in warning
    db.upgrade.callback(named_store)
    (sent,) = decoct.sync()
    assert MlflowClient(named_store, named_store).get_run(sent).data.metrics == {"score": 0.5}


def test_decocts_own_store_is_backed_up_once_and_loses_no_write_made_meanwhile(own_store, monkeypatch, capfd):
    from mlflow.store.db import utils

    def write():
        with closing(sqlite3.connect(own_store, timeout=60)) as database, database:
            database.execute(ADD_EXPERIMENT.format("meanwhile"))

    def migrate_beside_a_writer(engine):
        writer.start()
        migrate(engine)

    before, writer, migrate = dump(own_store), threading.Thread(target=write), utils._initialize_tables
    monkeypatch.setattr(utils, "_initialize_tables", migrate_beside_a_writer)

    for _ in range(2):
        with opened() as run:
            assert run.id
    writer.join()

    (backup,) = own_store.parent.glob("mlflow.db.backup-*")
    assert dump(backup) == before
    assert backup.name in capfd.readouterr().err
    with closing(sqlite3.connect(own_store)) as database:
        names = {name for (name,) in database.execute("SELECT name FROM experiments")}
    assert {"earlier", "meanwhile", "decoct"} <= names


def test_a_migration_that_fails_leaves_decocts_own_store_as_it_was(own_store):
    with closing(sqlite3.connect(own_store)) as database:
        database.execute("ALTER TABLE issues RENAME TO away")
    before = dump(own_store)

    with opened() as run:
        run.metrics({"score": 0.5})

    assert run.id is None and dump(own_store) == before
    assert {path.name for path in own_store.parent.iterdir()} <= {"mlflow.db", "mlflow.lock", "unsent"}


def test_a_store_from_a_newer_mlflow_is_left_alone(own_store):
    with closing(sqlite3.connect(own_store)) as database, database:
        database.execute("UPDATE alembic_version SET version_num = 'f00df00df00d'")
    before = dump(own_store)

    with pytest.raises(DecoctError, match="pip install -U mlflow"):
        first_page()

    assert dump(own_store) == before
