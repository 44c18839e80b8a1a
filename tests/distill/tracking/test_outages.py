"""A store that fails costs one warning, and gets its records later."""

import socket
import sqlite3
import time
from contextlib import closing, suppress

import pytest

import decoct
from compress.errors import DecoctError
from distill.host.home import home
from distill.tracking import TrackingSettings, amend, attach, track, track_in
from tests import servers
from tests.distill.tracking.runs import ARTIFACT, curve, opened, use_everything

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("work")]


@pytest.mark.parametrize("fault", ["corrupt", "home is a file", "file store", "server down", "no such kind"])
def test_a_store_that_cannot_open_costs_one_warning(fault, tmp_path, monkeypatch, capfd):
    import mlflow  # noqa: F401 - loaded before the clock starts

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        if fault == "corrupt":
            (tmp_path / "home").mkdir()
            (tmp_path / "home" / "mlflow.db").write_text("not a database" * 100)
        elif fault == "home is a file":
            (tmp_path / "home").touch()
        else:
            server = f"http://ada:secret@127.0.0.1:{deaf.getsockname()[1]}"
            uris = {"file store": "./mlruns", "server down": server, "no such kind": "sqlight:///x"}
            monkeypatch.setenv("MLFLOW_TRACKING_URI", uris[fault])
        capfd.readouterr()
        started = time.monotonic()
        for _ in range(3):
            with opened() as run, amend("0" * 32) as amended:
                use_everything(run)
                use_everything(amended)
        with pytest.raises(DecoctError, match=r"MLflow at .* failed"):
            attach("0" * 32, {"score": 1}, {}, [])
    assert time.monotonic() - started < 30
    out, err = capfd.readouterr()
    assert (run.id, out) == (None, "")
    assert err.startswith("warning: MLflow at ") and err.count("\n") == 1
    assert "secret" not in err


def test_a_store_that_fails_midway_costs_one_warning(client, used_home, capfd):
    with closing(sqlite3.connect(used_home / "mlflow.db")) as database, opened() as run:
        database.execute("ALTER TABLE params RENAME TO away")
        try:
            use_everything(run)
            use_everything(run)
        finally:
            database.execute("ALTER TABLE away RENAME TO params")
    err = capfd.readouterr().err
    assert err.startswith("warning: MLflow at ") and err.count("\n") == 1
    assert client.get_run(run.id).info.status == "FINISHED"
    assert client.get_run(run.id).data.metrics == {} and decoct.sync() == [run.id]
    saved = client.get_run(run.id)
    assert (saved.data.metrics, saved.data.params, saved.info.status) == (
        {"score": 1},
        {"seed": "1"},
        "FINISHED",
    )
    with opened() as later:
        later.params({"seed": 1})
    assert client.get_run(later.id).data.params == {"seed": "1"}


def test_records_made_while_the_server_was_down_are_sent_later(client, monkeypatch, capfd):
    with servers.stub(503) as (uri, _), monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", uri.replace("//", "//ada:secret@"))
        with pytest.raises(KeyboardInterrupt), opened(name="offline") as first:
            first.metrics({"train/loss": 2.0}, 0)
            raise KeyboardInterrupt
        with opened(first.key, name="offline") as run:
            run.metrics({"train/loss": 1.0}, 1)
            use_everything(run)
        with pytest.raises(DecoctError, match="1 still wait"):
            decoct.sync()
    assert b"secret" not in (home() / "unsent" / run.key / "records.jsonl").read_bytes()
    assert decoct.sync() == [] and "--all" in capfd.readouterr().err

    (run.id,) = decoct.sync(all=True)

    saved = client.get_run(run.id)
    assert (saved.info.run_name, saved.info.status, saved.data.params) == (
        "offline",
        "FINISHED",
        {"seed": "1"},
    )
    assert curve(client, run, "train/loss") == [(0, 2.0), (1, 1.0)]
    assert [each.path for each in client.list_artifacts(run.id)] == [ARTIFACT.name]
    assert saved.outputs.model_outputs and not list((home() / "unsent").iterdir())


def test_runs_that_were_nested_while_the_server_was_down_are_sent_nested(client, monkeypatch):
    with servers.stub(503) as (uri, _), monkeypatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", uri)
        with opened() as study, track(TrackingSettings(), default_name="trial", parent=study.key) as trial:
            pass

    parent, child = decoct.sync(all=True)
    with amend(trial.key) as run:
        run.tags({"frontier": "true"})

    assert client.get_run(child).data.tags.items() >= {("mlflow.parentRunId", parent), ("frontier", "true")}


@pytest.mark.parametrize("error", [KeyboardInterrupt, TimeoutError])
def test_a_run_whose_id_never_arrived_is_resumed_and_not_made_twice(error, client, tmp_path, monkeypatch):
    create, settings, created = type(client).create_run, TrackingSettings(experiment=error.__name__), []

    def create_and_fail(*arguments):
        created.append(create(*arguments).info)
        raise error

    with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
        patch.setattr(type(client), "create_run", create_and_fail)
        with track_in(tmp_path / "id", settings, "tiny"):
            pass

    with track_in(tmp_path / "id", settings, "tiny"):
        pass

    assert decoct.sync() == []
    [run] = client.search_runs([created[0].experiment_id])
    assert (run.info.run_id, run.info.status) == (created[0].run_id, "FINISHED")
    assert (tmp_path / "id").read_text() == run.info.run_id


def test_a_dead_server_is_waited_for_once(monkeypatch):
    with servers.stub(503) as (uri, requests):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        with opened():
            first = len(requests)
        with opened(), amend("0" * 32):
            pass
    assert 0 < first == len(requests)
