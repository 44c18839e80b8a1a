import json

import pytest
from mlflow import MlflowClient

import decoct
from distill.config.sources import read_recipe
from distill.report.closing import as_text
from distill.tracking.location import tracking_uri
from tests import toys

pytestmark = pytest.mark.slow


def test_the_baseline_is_the_same_student_on_labels_alone(teacher_folder, files, tmp_path, monkeypatch):
    # The baseline takes the default epochs whatever the student has, and for a toy those are the most.
    monkeypatch.setattr("distill.pipeline.defaults.EPOCHS", (1, 2))

    def run():
        settings = toys.quick({"tracking.enabled": True, "student.depth": 1, "training.epochs": 1})
        options = {"test": files / "test.csv", "max_params": "10.5k", "settings": settings, "baseline": True}
        return decoct.distill(teacher_folder, files / "train.csv", tmp_path / "tiny", **options)

    result = run()

    baseline = result.baseline
    shapes = [json.loads((each.folder / "config.json").read_bytes())["shape"] for each in (result, baseline)]
    recipe = read_recipe(baseline.folder / "recipe.yaml")
    assert (baseline.folder, shapes[0]) == (tmp_path / "tiny-baseline", shapes[1])
    assert ([*recipe["losses"]], recipe["inherit"]["embeddings"], baseline.augmented_rows) == (
        ["gold"],
        "random",
        0,
    )
    assert baseline.score == decoct.evaluate(baseline.folder, files / "test.csv").score
    assert f"{baseline.score:.1%}" in next(
        line for line in as_text(result).splitlines() if "labels alone" in line
    )
    assert (
        MlflowClient(tracking_uri()).get_run(result.run_id).data.metrics["baseline_score"] == baseline.score
    )
    assert run() == result


def test_it_needs_labels_and_says_so_first(teacher_folder, files, tmp_path):
    with pytest.raises(decoct.DecoctError, match="--baseline trains on gold labels"):
        decoct.distill(teacher_folder, files / "train.csv", tmp_path / "m", ignore_labels=True, baseline=True)

    assert not any(tmp_path.iterdir())
