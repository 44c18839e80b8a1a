"""How often a guarantee is broken, and how many rows it lets a student answer, on a labelled file.

    python -m experiments.guarantee MODEL TEACHER FILE [--target 0.97]

The model must not have learnt from the file. Its rows stand for all the rows of their kind, so the truth of
a threshold is known. Samples are drawn from them with replacement, and each is certified as decoct does it.
The teacher's answers are kept in decoct's cache.
"""

import argparse
import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import decoct
from decoct.inference import load_predictor
from distill.commands.certify import teacher_answers
from distill.data.risk_control import certified_threshold
from distill.data.rows import Rows
from distill.pipeline.certification import graded_answers
from distill.readers.examples import Columns
from distill.readers.sources import read_examples
from distill.report.origin import public_name, saved_section
from distill.tasks import task_for
from distill.tasks.metrics import wilson
from experiments.commands import RESULTS, versions

RESAMPLINGS, SIZES = 200, (200, 400, 872, 2000, 5000)


def resampled(
    confidences: np.ndarray, familiar: np.ndarray, right: np.ndarray, target: float, size: int
) -> dict[str, Any]:
    """Certifies on seeded samples of `size` rows, and holds each threshold to all the rows."""
    broken, answered = 0, []
    for seed in range(RESAMPLINGS):
        sample = np.random.default_rng([size, seed]).integers(len(right), size=size)
        sample = sample[familiar[sample]]
        threshold = certified_threshold(confidences[sample], right[sample], target)
        trusted = familiar & (confidences >= (np.inf if threshold is None else threshold))
        broken += bool(trusted.any() and right[trusted].mean() < target)
        answered.append(float(trusted.mean()))
    return {
        "rows": size,
        "broken": broken / RESAMPLINGS,
        "broken_interval": [round(end, 4) for end in wilson(broken / RESAMPLINGS, RESAMPLINGS)],
        "certified": np.count_nonzero(answered) / RESAMPLINGS,
        "mean_answered": round(float(np.mean(answered)), 4),
        "median_answered": round(float(np.median(answered)), 4),
    }


def with_fallback(
    model: Path, teacher: str, file: Path, target: float, rows: Rows, of_teacher: np.ndarray
) -> dict[str, Any]:
    """Certifies on the whole file with `decoct export`, and lets the teacher answer the untrusted rows."""
    with tempfile.TemporaryDirectory() as work:
        export = decoct.export(model, Path(work, "model"), min_agreement=target, teacher=teacher, data=file)
        predictor = load_predictor(export.folder)
        trusted = np.array([answer["trusted"] for answer in predictor.predict(rows.texts)])
        task = task_for(predictor.task, predictor.labels)
        of_student = task.decisions(predictor, rows)
    combined = of_teacher.copy()
    combined[trusted] = of_student[trusted]
    decisions = {"student": of_student, "teacher": of_teacher, "with_fallback": combined}
    return {
        "guarantee": export.guarantee,
        "answered": round(float(trusted.mean()), 4),
        "accuracy": {
            name: round(task.measure(each, rows.labels, "accuracy"), 4) for name, each in decisions.items()
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("teacher")
    parser.add_argument("file", type=Path)
    parser.add_argument("--target", type=float, default=0.97)
    parser.add_argument("--results", type=Path, default=RESULTS / "guarantee/sst2.json")
    given = parser.parse_args()

    predictor = load_predictor(given.model)
    task = task_for(predictor.task, predictor.labels)
    examples = read_examples(given.file, Columns(task=task.spec.name, pairs=task.spec.pairs)).examples
    rows = task.rows(examples, saved_section(given.model, "data").get("label_map") or {})
    rows = rows.take(np.flatnonzero(rows.labelled))
    of_teacher = teacher_answers(given.model, given.teacher, task, rows)
    result = {
        "teacher": public_name(given.teacher),
        "file": given.file.name,
        "rows": len(rows),
        "target": given.target,
        "resamplings": RESAMPLINGS,
        "whole_file": with_fallback(given.model, given.teacher, given.file, given.target, rows, of_teacher),
    }
    for measure, gold in (("agreement", of_teacher), ("accuracy", rows.labels)):
        graded = graded_answers(given.model, task, replace(rows, labels=gold))
        result[measure] = [resampled(*graded, given.target, size) for size in SIZES]
    text = json.dumps(result | {"versions": versions()}, indent=1) + "\n"
    given.results.parent.mkdir(parents=True, exist_ok=True)
    given.results.write_text(text, encoding="utf-8")
    print(text)


if __name__ == "__main__":
    main()
