"""How many planted label errors `evaluate` finds in a classifier's test file, and how many it makes up.

    python -m experiments.label_errors NAME MODEL FILE --teacher TEACHER

Neither model may have been trained on `FILE`. Its own labels count as right, so finding a true error in it
counts as a false alarm.
"""

import argparse
import json
from pathlib import Path

import numpy as np

import decoct
from decoct.inference import load_predictor
from distill.report.origin import public_name
from distill.report.quotes import largest_first
from distill.tasks import task_for
from experiments.commands import RESULTS

PLANTED_SHARE, SEEDS, FIRST = 0.05, 20, 20


def detection(margins: np.ndarray, planted: np.ndarray) -> dict[str, float]:
    """Scores a list of suspects, which are the rows with a margin, against the mask of planted errors."""
    listed = largest_first(margins)
    return {
        "listed": len(listed),
        "precision": planted[listed].mean(),
        f"precision_of_first_{FIRST}": planted[listed[:FIRST]].mean(),
        "recall": planted[listed].sum() / planted.sum(),
    }


def plant(gold: np.ndarray, classes: int, seed: int) -> np.ndarray:
    """Returns the labels, with a random share of them replaced by another class at random."""
    random = np.random.default_rng(seed)
    rows = random.choice(len(gold), round(PLANTED_SHARE * len(gold)), replace=False)
    noisy = gold.copy()
    noisy[rows] = (gold[rows] + random.integers(1, classes, len(rows))) % classes
    return noisy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("name", help="the result file's")
    parser.add_argument("model")
    parser.add_argument("file", type=Path)
    parser.add_argument("--teacher", required=True)
    parser.add_argument("--results", type=Path, default=RESULTS / "label-errors")
    options = parser.parse_args()

    model = load_predictor(options.model)
    task = task_for(model.task, model.labels)
    rows = task.rows(decoct.data(options.file).examples, {})
    student, teacher = (task.predict(each, rows) for each in (model, load_predictor(options.teacher)))
    figures = {}
    for name, models in (("student", [student]), ("student and teacher", [student, teacher])):
        runs = []
        for seed in range(SEEDS):
            noisy = plant(rows.labels, len(task.labels), seed)
            errors = task.label_errors(models, noisy)
            assert errors is not None
            runs.append(detection(errors.margins, noisy != rows.labels))
        figures[name] = {key: round(float(np.mean([run[key] for run in runs])), 3) for key in runs[0]}
    record = {
        "model": public_name(options.model),
        "teacher": public_name(options.teacher),
        "accuracy": round(task.measure(student.decisions, rows.labels), 4),
        "teacher_accuracy": round(task.measure(teacher.decisions, rows.labels), 4),
        "rows": len(rows),
        "planted_share": PLANTED_SHARE,
        "seeds": SEEDS,
        "figures": figures,
    }
    options.results.mkdir(parents=True, exist_ok=True)
    path = options.results / f"{options.name}.json"
    path.write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
