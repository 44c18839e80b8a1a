"""A store that has been used once, and a working folder that must stay empty."""

import pytest

from distill.tracking import TrackingSettings, track
from distill.tracking.location import tracking_uri


@pytest.fixture(scope="module")
def used_home(tmp_path_factory):
    """One store for a module, since a new one takes seconds."""
    home = tmp_path_factory.mktemp("store") / "my home é 100%"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DECOCT_HOME", str(home))
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        with track(TrackingSettings(experiment="first"), default_name="first"):
            pass
    return home


@pytest.fixture
def work(tmp_path, monkeypatch):
    """An empty working folder, which every test must leave empty."""
    monkeypatch.setenv("DECOCT_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    (folder := tmp_path / "work").mkdir()
    monkeypatch.chdir(folder)
    yield
    assert list(folder.iterdir()) == []


@pytest.fixture
def client(used_home, work, monkeypatch):
    from mlflow import MlflowClient

    monkeypatch.setenv("DECOCT_HOME", str(used_home))
    return MlflowClient(tracking_uri(), tracking_uri())
