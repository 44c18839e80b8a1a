import csv
import os
import pkgutil
import shutil
from pathlib import Path

import pytest
import torch

from distill.host.allocation import reduce_garbage_collection, use_huge_pages
from tests import databases, forks, toys  # noqa: F401

# Tiny models gain nothing from a second thread, and on a busy machine they lose many times over.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)
reduce_garbage_collection()
use_huge_pages()

# Shorter turns, on fewer rows.
BRIEF_TIMING = {
    "compress.bench.latency.TURN_MS": 5,
    "distill.pipeline.evaluator._TIMED_TOKENS": 150,
    "distill.pipeline.evaluator._TIMED_GENERATOR_TOKENS": 50,
    "distill.pipeline.latency._TOKENS": 500,
    "distill.pipeline.speed._PASS_TOKENS": 256,
}


def pytest_collection_modifyitems(items):
    """Files with slow tests go first, so that no worker is left with one at the end."""
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session", autouse=True)
def _private_home(tmp_path_factory):
    """No test touches the user's own runs or cache."""
    os.environ["DECOCT_HOME"] = str(tmp_path_factory.mktemp("home"))
    os.environ.pop("MLFLOW_TRACKING_URI", None)


@pytest.fixture(scope="session", autouse=True)
def _brief_timing():
    """Every run ends by timing its models, which would take half of a toy's time. Yields what it changed."""
    whole = {name: pkgutil.resolve_name(name) for name in BRIEF_TIMING}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in BRIEF_TIMING.items():
            patch.setattr(name, value)
        yield whole


@pytest.fixture
def whole_timing(_brief_timing, monkeypatch):
    for name, value in _brief_timing.items():
        monkeypatch.setattr(name, value)


@pytest.fixture
def forked_workers(monkeypatch):
    """A search's workers start with their libraries imported. `search/test_command.py` has the usual ones."""
    monkeypatch.setattr("distill.search.pool.Process", forks.Popen)


@pytest.fixture
def fresh_home(tmp_path, monkeypatch):
    monkeypatch.setenv("DECOCT_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def teacher_folder(tmp_path_factory):
    return toys.trained_teacher(tmp_path_factory.mktemp("teacher"))


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    """train.csv and test.csv, with no row in common, and labels in another letter case than the teacher's."""
    folder, rows = tmp_path_factory.mktemp("data"), toys.sentences(700, seed=1)
    for name, part in (("train", rows[:600]), ("test", rows[600:])):
        with (folder / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *((text, label.title()) for text, label in part)])
    return folder


@pytest.fixture(scope="session")
def context(teacher_folder, files, distilled):
    """The toy teacher and data, laid out for any student. `distilled` empties the cache first."""
    from distill.config.sources import compose
    from distill.pipeline.context import load_context
    from distill.pipeline.time_budget import Clock
    from distill.transfer.corpus import Inputs

    recipe = compose(None, None, {"teacher.name": teacher_folder, "training.device": "cpu"}, {})
    return load_context(recipe, Inputs.read(recipe.data, [files / "train.csv"], [], []), Clock(0))


@pytest.fixture(scope="session")
def distilled(teacher_folder, files, tmp_path_factory):
    """One tracked run, which many tests read and none changes."""
    import decoct

    # Answers that another test cached were read in other batches, and may differ in their last bits.
    shutil.rmtree(Path(os.environ["DECOCT_HOME"], "cache"), ignore_errors=True)
    out = tmp_path_factory.mktemp("models") / "tiny"
    settings = toys.quick({"tracking.enabled": True})
    return decoct.distill(
        teacher_folder,
        files / "train.csv",
        out,
        test=files / "test.csv",
        settings=settings,
        seed=3,
        device="cpu",
    )
