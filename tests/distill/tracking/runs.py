"""What the tests of tracking do with a run."""

from pathlib import Path

from distill.tracking import TrackingSettings, track
from tests.places import ROOT

ARTIFACT = Path(__file__)


def opened(run_id=None, parent=None, **settings):
    return track(TrackingSettings(**settings), default_name="tiny", run_id=run_id, parent=parent)


def curve(client, run, key):
    return sorted((point.step, point.value) for point in client.get_metric_history(run.id, key))


def use_everything(run):
    run.params({"seed": 1})
    run.tags({"a": "b"})
    run.metrics({"score": 1.0})
    run.files([ARTIFACT])
    run.model(ROOT / "tests/released/format-1")
    run.describe("card")
