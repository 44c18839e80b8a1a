import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import chdir, closing, contextmanager, suppress
from http.client import HTTPConnection
from types import SimpleNamespace

import psutil
import pytest
from mlflow import MlflowClient

from compress.errors import DecoctError
from distill.commands.ui import open_dashboard
from distill.tracking import TrackingSettings, track
from distill.tracking.dashboard import serve
from distill.tracking.views import save_view
from tests.browser import chromium, visit
from tests.places import ROOT

pytestmark = pytest.mark.slow

SERVE = """
import sys
from compress.errors import DecoctError
from distill.tracking.dashboard import serve
try:
    serve(int(sys.argv[1]))
except DecoctError as error:
    sys.exit(str(error))
"""

METRICS = {
    "score": 0.88,
    "teacher_score": 0.9,
    "params": 500,
    "bytes": 999,
    "p50_ms": 0.2,
    "trusted_share": 0.95,
}
METRICS["latency/NVIDIA-H100/torch-fp16-graph/batch-1/network/p50_ms"] = 0.05

posix = pytest.mark.skipif(os.name != "posix", reason="sends signals")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("DECOCT_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """A home with a study of two trials and its teacher, and then a model's run."""
    folder = tmp_path_factory.mktemp("my home")
    (card := folder / "README.md").write_text("# Card")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DECOCT_HOME", str(folder))
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        settings = TrackingSettings(experiment="reviews")
        with track(settings, default_name="study") as study:
            study.tags({"role": "study"})
            study.metrics({"score": 0.91, "bytes": 2000, "p50_ms": 0.5})
            for number, score in enumerate((0.7, 0.9)):
                with track(settings, default_name=f"trial-{number}", parent=study.key) as trial:
                    trial.tags({"trial": str(number), "role": "short"})
                    trial.metrics({"val_score": score, "bytes": 1000 + number, "p95_ms": 0.1 + number})
            with track(settings, default_name="teacher", parent=study.key) as teacher:
                teacher.tags({"trial": "teacher", "role": "teacher"})
                teacher.metrics({"val_score": 0.5, "bytes": 10**8, "p95_ms": 100})
        with track(settings, default_name="tiny") as run:
            run.metrics(METRICS)
            for step in range(3):
                run.metrics({"train/loss": 3 - step, "val/accuracy": step / 4}, step)
            run.dataset("train", "reviews.csv", "0" * 64, 240)
            run.files([card])
    return SimpleNamespace(home=folder, run_id=run.id, study_id=study.id)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def dashboard(store):
    port = free_port()
    environment = os.environ | {"DECOCT_HOME": str(store.home), "PYTHONPATH": str(ROOT)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, "-P", "-c", SERVE, str(port)]
    with psutil.Popen(command, env=environment, **pipes) as process:
        children = []
        try:
            address = process.stdout.readline().strip()
            assert address, process.stderr.read()
            children = process.children(recursive=True)
            yield SimpleNamespace(process=process, children=children, port=port, address=address)
        finally:
            for each in filter(alive, [process, *children]):
                each.kill()


@pytest.fixture(scope="module")
def ui(store, tmp_path_factory):
    """Shared, since it is slow to start. The last test that uses it kills it."""
    with chdir(tmp_path_factory.mktemp("work")), dashboard(store) as started:
        yield started


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def fetch(port, path, body=None):
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        headers = {"Content-Type": "application/json"}
        connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
        response = connection.getresponse()
        assert response.status == 200
        return response.read().decode()


@posix
def test_it_shows_the_run_on_loopback_and_stops_on_sigterm(store, tmp_path):
    for name in ("random.py", "mlflow.py", "fastapi.py"):
        (tmp_path / name).write_text("raise SystemExit('imported from the working folder')")
    before = set(tmp_path.iterdir())
    with dashboard(store) as ui:
        sockets = [each for child in ui.children for each in child.net_connections()]
        listening = {tuple(each.laddr) for each in sockets if each.status == psutil.CONN_LISTEN}
        assert listening == {("127.0.0.1", ui.port)}

        experiment = ui.address.split("/")[-2]
        assert ui.address.startswith(f"http://127.0.0.1:{ui.port}/#/experiments/{experiment}/runs?")
        assert "<title>MLflow</title>" in fetch(ui.port, "/")
        found = fetch(ui.port, "/ajax-api/2.0/mlflow/runs/search", {"experiment_ids": [experiment]})
        assert json.loads(found)["runs"][0]["info"]["run_id"] == store.run_id
        assert fetch(ui.port, f"/get-artifact?path=README.md&run_uuid={store.run_id}") == "# Card"

        ui.process.send_signal(signal.SIGTERM)
        out, err = ui.process.communicate(timeout=40)
        assert (ui.process.returncode, out, err.count("\n")) == (0, "", 2)
        assert not any(map(alive, ui.children))
    assert set(tmp_path.iterdir()) == before
    # At once, or a restart would report a busy port.
    socket.create_server(("127.0.0.1", ui.port)).close()


def test_the_printed_addresses_open_on_the_answer_in_a_new_browser(ui, store, tmp_path, monkeypatch, capsys):
    def address_of(name, file, run_id):
        (tmp_path / name).mkdir()
        (tmp_path / name / file).write_text(json.dumps({"run_id": run_id}))
        open_dashboard(name, free_port())
        return capsys.readouterr().out.strip()

    def run_names(page, first):
        page.get_by_role("link", name=first, exact=True).wait_for()
        links = page.locator(".ag-pinned-left-cols-container").get_by_role("link").all()
        return [link.inner_text() for link in sorted(links, key=lambda link: link.bounding_box()["y"])]

    with chromium() as browser:
        with visit(browser, ui.address, width=3000) as tab:
            for name in METRICS:
                tab.page.get_by_role("columnheader").get_by_text(name, exact=True).wait_for()
            tab.page.get_by_text("reviews.csv").wait_for()
            assert run_names(tab.page, "tiny") == ["study", "tiny"]
            assert tab.outside_requests == []

        ui.process.stderr.readline()
        with visit(browser, ui.process.stderr.readline().split()[-1], width=1800, height=1400) as tab:
            charts = tab.page.get_by_test_id("experiment-view-compare-runs-card")
            for number, title in enumerate(
                ("bytes vs. score", "p50_ms vs. score", "train/loss", "val/accuracy")
            ):
                charts.nth(number).locator(".scatterlayer .trace").first.wait_for(state="attached")
                assert title in charts.nth(number).inner_text()

        # With this server as the store, the command only prints an address.
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{ui.port}")
        address = address_of("study", "study.json", store.study_id)
        with visit(browser, address, width=2000) as tab:
            tab.page.get_by_role("columnheader").get_by_text("val_score").wait_for()
            assert run_names(tab.page, "trial-0") == ["trial-1", "trial-0"]
        with visit(browser, f"{address}&compareRunsMode=CHART", width=1800, height=1400) as tab:
            chart = tab.page.get_by_test_id("experiment-view-compare-runs-card").first
            chart.locator(".scatterlayer .point").first.wait_for(state="attached")
            assert chart.locator(".scatterlayer .point").count() == 2
        assert f"/runs/{store.run_id}?" in address_of("tiny", "metrics.json", store.run_id)


def test_a_run_that_its_user_tagged_as_a_trial_is_on_the_leaderboard():
    with track(TrackingSettings(experiment="reviews", tags={"trial": "3"}), default_name="mine") as run:
        run.metrics(METRICS)
    client = MlflowClient(f"sqlite:///{os.environ['DECOCT_HOME']}/mlflow.db")
    experiment = client.get_run(run.id).info.experiment_id
    key = save_view(client, experiment)
    view = json.loads(client.get_experiment(experiment).tags[f"mlflow.sharedViewState.{key}"])
    [shown] = client.search_runs([experiment], json.loads(view["state"])["searchFilter"])
    assert shown.info.run_id == run.id


def test_a_folder_with_no_run_is_a_clear_error(store, tmp_path, monkeypatch):
    monkeypatch.setenv("DECOCT_HOME", str(store.home))
    with pytest.raises(DecoctError, match="There is no folder tiny"):
        open_dashboard("tiny", free_port())
    (tmp_path / "tiny").mkdir()
    with pytest.raises(DecoctError, match="tiny names no MLflow run"):
        open_dashboard("tiny", free_port())
    (tmp_path / "tiny" / "metrics.json").write_text(json.dumps({"run_id": "f" * 32}))
    with pytest.raises(DecoctError, match="has no run 'ffff"):
        open_dashboard("tiny", free_port())


@posix
def test_a_server_that_dies_is_reported(ui):
    [worker] = [child for child in ui.children if "uvicorn" in child.cmdline()]
    worker.kill()
    _, err = ui.process.communicate(timeout=40)
    assert ui.process.returncode == 1
    assert "MLflow's server stopped" in err
    assert not any(map(alive, ui.children))


def test_a_busy_port_is_a_clear_error(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(DecoctError, match=f"Cannot use port {port}: .* Choose another with --port"):
            serve(port)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("port", [0, -1, 65536])
def test_an_impossible_port_is_a_clear_error(port):
    with pytest.raises(DecoctError, match=f"from 1 to 65535, not {port}"):
        serve(port)


def test_a_broken_store_is_a_clear_error(tmp_path):
    (tmp_path / "home").mkdir()
    (tmp_path / "home" / "mlflow.db").write_text("not a database" * 100)
    with pytest.raises(DecoctError, match=r"mlflow\.db failed: .*not a database"):
        serve(free_port())


def test_a_tracking_server_that_is_down_still_has_its_address_printed(monkeypatch, capsys):
    port = free_port()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://ada:secret@127.0.0.1:{port}")
    serve(port)
    printed = capsys.readouterr()
    assert printed.out == f"http://127.0.0.1:{port}\n"
    assert "failed" in printed.err and "secret" not in printed.err
