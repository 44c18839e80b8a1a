import math
import os
import subprocess
import sys
from pathlib import Path

import pytest

from compress.errors import DecoctError
from distill.tracking import TrackingSettings, amend, attach
from distill.tracking.dashboard import first_page
from tests.distill.tracking.runs import ARTIFACT, curve, opened, use_everything
from tests.places import ROOT

pytestmark = pytest.mark.usefixtures("work")

FIRST_RUN = """
from distill.tracking import TrackingSettings, track
with track(TrackingSettings(experiment="first"), default_name="first") as run:
    run.metrics({"score": 1})
"""


@pytest.fixture(scope="module")
def first_use(tmp_path_factory):
    """A home, whose store two processes raced to make; their working folder; and how each ended."""
    home, work = tmp_path_factory.mktemp("store") / "my home é 100%", tmp_path_factory.mktemp("work")
    environment = os.environ | {"DECOCT_HOME": str(home), "PYTHONPATH": str(ROOT)}
    environment.pop("MLFLOW_TRACKING_URI", None)
    options = {"cwd": work, "env": environment, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    children = [subprocess.Popen([sys.executable, "-c", FIRST_RUN], **options) for _ in range(2)]
    return home, work, [(child.communicate()[0], child.returncode) for child in children]


@pytest.fixture(scope="module")
def used_home(first_use):
    return first_use[0]


@pytest.mark.slow
def test_two_processes_make_one_store_in_silence(first_use, client):
    home, work, results = first_use
    assert results == [(b"", 0), (b"", 0)]
    assert list(work.iterdir()) == []
    assert (home / "mlflow.db").is_file()
    runs = client.search_runs([client.get_experiment_by_name("first").experiment_id])
    assert [(run.info.status, run.data.metrics) for run in runs] == [("FINISHED", {"score": 1})] * 2


def test_a_run_holds_what_it_was_given(client, first_use, tmp_path, capfd):
    (recipe := tmp_path / "recipe.yaml").write_text("seed: 7")
    with opened(experiment="reviews", tags={"owner": "ada"}) as run:
        assert client.get_run(run.id).info.status == "RUNNING"
        run.params({"seed": 7, "student": {"width": 96, "heads": [2, 2], "start": None}})
        run.tags({"data.train": "ab12"})
        for step in range(3):
            run.metrics({"train/loss": 1 / 2**step, "val/accuracy": None}, step)
        run.files([recipe])
        run.metrics({"score": 0.88})
        run.describe("# Card")

    saved = client.get_run(run.id)
    assert (saved.info.status, saved.info.run_name) == ("FINISHED", "tiny")
    assert client.get_experiment(saved.info.experiment_id).name == "reviews"
    assert first_page().startswith(f"experiments/{saved.info.experiment_id}/")
    assert saved.data.params == {
        "seed": "7",
        "student.width": "96",
        "student.heads": "[2, 2]",
        "student.start": "None",
    }
    assert saved.data.metrics == {"train/loss": 0.25, "score": 0.88}
    assert curve(client, run, "train/loss") == [(0, 1.0), (1, 0.5), (2, 0.25)]
    tags = saved.data.tags
    assert (tags["owner"], tags["data.train"], tags["mlflow.note.content"]) == ("ada", "ab12", "# Card")
    assert {"version.python", "version.torch", "hardware.cpu", "hardware.cores"} <= tags.keys()
    assert [each.path for each in client.list_artifacts(run.id)] == ["recipe.yaml"]
    assert (first_use[0] / "artifacts" / run.id / "artifacts" / "recipe.yaml").read_text() == "seed: 7"
    assert capfd.readouterr() == ("", "")


def test_points_are_sent_together_while_the_run_goes_on(client, monkeypatch):
    monkeypatch.setattr("distill.tracking.run.FLUSH_EVERY_SECONDS", math.inf)
    with opened() as run:
        for step in range(1100):  # More than MLflow takes in one request.
            run.metrics({"train/loss": step}, step)
        assert curve(client, run, "train/loss") == []
        monkeypatch.setattr("distill.tracking.run.FLUSH_EVERY_SECONDS", 0)
        run.metrics({"train/loss": 1100}, 1100)
        assert curve(client, run, "train/loss") == [(step, step) for step in range(1101)]


def test_the_pause_after_a_send_follows_its_cost(client, monkeypatch):
    monkeypatch.setattr("distill.tracking.run.FLUSH_EVERY_SECONDS", 0)
    monkeypatch.setattr("distill.tracking.run.SENDING_SHARE", 1e-9)
    with opened() as run:
        for step in range(3):
            run.metrics({"train/loss": step}, step)
        assert curve(client, run, "train/loss") == [(0, 0)]
    assert len(curve(client, run, "train/loss")) == 3


def test_a_child_is_nested_in_its_parents_experiment(client):
    with opened(experiment="study") as parent, opened(parent=parent.id, experiment="other") as child:
        pass
    with opened(parent="0" * 32) as orphan:
        pass
    assert client.get_parent_run(child.id).info.run_id == parent.id
    assert client.get_experiment(client.get_run(child.id).info.experiment_id).name == "study"
    assert client.get_experiment_by_name("other") is None
    assert client.get_parent_run(orphan.id) is None


def test_adding_to_a_run_leaves_how_it_ended(client):
    with pytest.raises(KeyboardInterrupt), opened() as run:
        raise KeyboardInterrupt
    ended = client.get_run(run.id).info.end_time
    with amend(run.id) as again:
        again.tags({"frontier": "true"})
        again.metrics({"score": 0.5})
    attach(run.id, {"p95_ms": 2.0}, {"gpu": "H100"}, [ARTIFACT])

    saved = client.get_run(run.id)
    assert (saved.info.status, saved.info.end_time) == ("KILLED", ended)
    assert saved.data.metrics == {"score": 0.5, "p95_ms": 2.0}
    assert (saved.data.tags["frontier"], saved.data.tags["gpu"]) == ("true", "H100")
    assert [each.path for each in client.list_artifacts(run.id)] == [ARTIFACT.name]


def test_a_run_can_be_closed_from_outside_or_early(client):
    abandoned = client.create_run("0").info.run_id
    with amend(abandoned) as run:
        run.close_as("KILLED")
    with opened() as early:
        early.close_as("FAILED")
    assert [client.get_run(each).info.status for each in (abandoned, early.id)] == ["KILLED", "FAILED"]


def test_only_attach_objects_to_a_missing_run_or_file(client, capfd):
    for missing in (None, "0" * 32):
        with amend(missing) as run:
            use_everything(run)
            run.close_as("FAILED")
        assert run.id is None
    assert capfd.readouterr() == ("", "")
    with pytest.raises(DecoctError, match="has no run 'abc'"):
        attach("abc", {"score": 1}, {}, [])
    with pytest.raises(DecoctError, match=r"absent\.json"):
        attach(client.create_run("0").info.run_id, {}, {}, [Path("absent.json")])


@pytest.mark.parametrize(("error", "status"), [(ValueError, "FAILED"), (KeyboardInterrupt, "KILLED")])
def test_an_error_passes_through_and_is_recorded(client, error, status):
    with pytest.raises(error), opened() as run:
        run.metrics({"train/loss": 2.0})
        raise error
    assert client.get_run(run.id).info.status == status
    assert curve(client, run, "train/loss") == [(0, 2.0)]


def test_a_run_resumes_by_id(client, capfd):
    with pytest.raises(KeyboardInterrupt), opened(name="mine") as first:
        first.params({"seed": 1})
        first.metrics({"train/loss": 2.0}, 0)
        raise KeyboardInterrupt
    with opened(first.id) as second:
        assert second.id == first.id
        assert client.get_run(first.id).info.status == "RUNNING"
        second.params({"seed": 2, "steps": 10})
        second.metrics({"train/loss": 1.0}, 1)
    saved = client.get_run(first.id)
    assert (saved.info.status, saved.info.run_name) == ("FINISHED", "mine")
    assert saved.data.params == {"seed": "1", "steps": "10"}
    assert curve(client, first, "train/loss") == [(0, 2.0), (1, 1.0)]
    assert capfd.readouterr().err == ""


def test_a_run_that_is_gone_starts_anew(client):
    with opened() as deleted:
        pass
    client.delete_run(deleted.id)
    for gone in (deleted.id, "0" * 32, "not an id"):
        with opened(gone) as run:
            pass
        assert run.id != gone
        assert client.get_run(run.id).info.status == "FINISHED"


def test_a_deleted_experiment_stays_deleted(client, capfd):
    client.delete_experiment(client.create_experiment("binned"))
    with opened(experiment="binned") as run:
        pass
    assert client.get_experiment(client.get_run(run.id).info.experiment_id).name == "binned-2"
    assert "'binned-2'" in capfd.readouterr().err


def test_mlflows_own_default_experiment_keeps_files_at_home(client, first_use):
    with opened(experiment="Default") as run:
        run.files([ARTIFACT])
    assert len(list((first_use[0] / "artifacts").glob(f"*/{run.id}/artifacts/*.py"))) == 1


def test_awkward_keys_and_values_are_kept(client, capfd):
    keys = ["recall@5", "f1 (macro)", "a=b,c%+[d]", "x:y", "点数", "", "/lead", "trail/", "a//b", "../up"]
    keys += ["..dots", "a/./c", "line\n", "k" * 300, "j" * 249 + "/z", "i" * 248 + "/.z"]
    with opened(name="n" * 300, tags=dict.fromkeys(keys, "t")) as run:
        run.params(dict.fromkeys(keys, "v" * 7000))
        run.params({"many": dict.fromkeys(map(str, range(150)), 1)})
        run.metrics(dict.fromkeys(keys, 1.0))
        run.metrics({"nan": math.nan, "inf": math.inf})
        run.describe("d" * 9000)
    assert capfd.readouterr().err == ""
    data = client.get_run(run.id).data
    assert (len(data.params), len(data.metrics)) == (len(keys) + 150, len(keys) + 2)
    assert {"recall_5", "f1 _macro_", "点数"} <= data.metrics.keys() & data.params.keys() & data.tags.keys()
    assert math.isnan(data.metrics["nan"])


def test_a_file_name_that_is_not_utf8_is_kept(client, capfd):
    name = b"caf\xe9.csv".decode(errors="surrogateescape")
    with opened(name=name, tags={"file": name}) as run:
        run.params({"data": name})
    assert capfd.readouterr().err == ""
    assert client.get_run(run.id).data.params == {"data": "caf?.csv"}


def test_a_long_name_survives_resuming(client):
    with opened(name="n" * 300) as first:
        pass
    with opened(first.id, name="n" * 300):
        pass
    assert client.get_run(first.id).info.run_name == "n" * 250


def test_the_callers_environment_is_left_alone(client, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "77")
    before = dict(os.environ)
    with opened() as run:
        use_everything(run)
    assert dict(os.environ) == before


def test_tracking_off_writes_nothing(tmp_path, capfd):
    with opened(enabled=False) as run:
        use_everything(run)
    assert run.id is None
    assert not (tmp_path / "home").exists()
    assert capfd.readouterr() == ("", "")


def test_importing_does_not_load_mlflow():
    check = "import sys, distill.tracking.dashboard; assert not {'mlflow', 'torch'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", check], cwd=ROOT, check=True)


def test_an_experiment_needs_a_name():
    with pytest.raises(DecoctError, match="--experiment"):
        TrackingSettings(experiment=" ")
