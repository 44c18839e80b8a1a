"""Logs a student's evaluation in MLflow: its page, its figures for each class, and its confusion matrix."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from distill.report.evaluation import Evaluation
from distill.report.evaluation_page import as_page
from distill.tracking import Run
from distill.tracking.run import Table

# A larger matrix is of no use to read, and grows with the square of the labels.
_MOST_MATRIX_LABELS = 500


def log_evaluation(run: Run, evaluation: Evaluation, model: str, teacher: str, files: Sequence[str]) -> None:
    """Logs an evaluation that quotes no row. `files` are the names of those that the rows came from."""
    if run.key is None:
        return
    run.tables(_tables(evaluation))
    with TemporaryDirectory() as folder:
        page = Path(folder, "evaluation.html")
        page.write_text(as_page(evaluation, model, teacher, files), encoding="utf-8", errors="replace")
        run.files([page])


def _tables(evaluation: Evaluation) -> dict[str, Table]:
    tables: dict[str, Table] = {}
    if classes := evaluation.classes:
        rows = [
            [each.label, each.support, *(round(share, 4) for share in (each.precision, each.recall, each.f1))]
            for each in classes
        ]
        tables["classes"] = [["label", "rows", "precision", "recall", "f1"], *rows]
    confusion = evaluation.confusion
    if confusion and len(confusion.labels) <= _MOST_MATRIX_LABELS:
        rows = [[label, *counts] for label, counts in zip(confusion.labels, confusion.counts, strict=True)]
        tables["confusion"] = [[f"{evaluation.truth} \\ predicted", *confusion.labels], *rows]
    return tables
