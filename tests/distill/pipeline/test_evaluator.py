"""Which rows steer a run, and which model is scored."""

import pytest

import decoct
from compress.export.folder import read_shape
from compress.model.student import Student
from compress.runtime.loading import load_tokenizer
from distill.tracking import Run
from tests import toys


@pytest.mark.slow
def test_other_test_rows_change_nothing_but_the_score(teacher_folder, files, tmp_path, monkeypatch):
    rows, seen = toys.sentences(700, seed=1), []
    settings = toys.quick({"transfer.augmented": 0, "training.epochs": 0.5})
    for name, test in (("right", rows[600:650]), ("wrong", [(text, "POSITIVE") for text, _ in rows[650:]])):
        curves = []
        monkeypatch.setattr(Run, "metrics", lambda _, *point, kept=curves: kept.append(point))
        result = decoct.distill(
            teacher_folder, files / "train.csv", tmp_path / name, test=test, settings=settings
        )
        graph = (result.folder / "model.onnx").read_bytes()
        seen.append((graph, result.quantisation, [point for point in curves if "val/accuracy" in point[0]]))

    assert len(seen[0][2]) > 5
    assert seen[0] == seen[1]


def test_the_score_is_of_the_file_that_ships_and_not_of_the_float_weights(context, distilled):
    silent = Student(read_shape(distilled.folder)).eval().requires_grad_(False)
    silent.head.classifier.weight.zero_()

    figures, _ = context.evaluator.evaluate(distilled.folder, silent, load_tokenizer(distilled.folder))

    assert figures["score"] > 0.9
    assert figures["float_score"] == pytest.approx(0.5, abs=0.1)
