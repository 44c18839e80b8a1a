"""The step that certifies an exported classifier, and writes the threshold of `trusted` into its folder."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from compress.errors import DecoctError
from compress.native.files import packed_model
from compress.paths import expanded
from compress.runtime.classifier import LabelPredictor
from compress.runtime.folder import CONFIG, METRICS, native_file, read_config, read_json
from compress.runtime.loading import load_predictor
from distill.config.sections import GuaranteeSettings
from distill.data.risk_control import CONFIDENCE, certified_threshold, is_refuted
from distill.data.rows import Rows
from distill.host.progress import warn
from distill.pipeline.distillation import Distillation
from distill.pipeline.evaluator import teacher_may_know
from distill.pipeline.job import Job, Learner
from distill.report.guarantee import promise
from distill.report.origin import lineage, public_name
from distill.tasks.base import Task

# A `min_score` that no probability reaches.
TRUST_NOTHING = 2.0


@dataclass(frozen=True)
class Certification:
    """A guarantee to certify on `rows`. The `test` rows only show how it holds on them.

    For agreement, the gold of both is the teacher's answers.
    """

    settings: GuaranteeSettings
    task: Task
    rows: Rows
    test: Rows
    teacher_may_know_rows: bool = False
    near_duplicate_rows: int = 0

    @classmethod
    def of(cls, job: Job[Learner]) -> "Certification | None":
        """Returns the certification that a student's recipe asks for, having asked the teacher if need be."""
        settings, data = job.recipe.guarantee, job.data
        rows, test = data.corpus.certification, data.corpus.test
        if job.teacher is None or rows is None or not settings.is_asked:
            return None
        if settings.min_agreement:
            rows = replace(rows, labels=job.teacher.decisions(data.task, rows, "Asking the teacher"))
            if test:
                test = replace(test, labels=job.teacher.decisions(data.task, test, "Scoring the teacher"))
        is_zero_shot = bool(job.recipe.teacher.labels)
        may_know = not is_zero_shot and teacher_may_know(
            job.teacher.name, rows, [table.digest for table in data.inputs.val]
        )
        return cls(settings, data.task, rows, test, may_know, data.corpus.near_duplicates)

    def certify(self, folder: Path) -> dict[str, Any]:
        """Sets the threshold of the model in `folder` from its own answers, and returns the guarantee."""
        confidences, familiar, right = graded_answers(folder, self.task, self.rows)
        threshold = certified_threshold(confidences[familiar], right[familiar], self.settings.target)
        min_score = TRUST_NOTHING if threshold is None else threshold
        write_min_score(folder, min_score)
        trusted = familiar & (confidences >= min_score)
        guarantee = {
            "measure": self.settings.measure,
            "target": self.settings.target,
            "confidence": CONFIDENCE,
            "certified": threshold is not None,
            "min_score": min_score,
            "rows": len(self.rows),
            "digest": self.rows.digest(),
            "trusted_rows": int(trusted.sum()),
            "mistakes": int((trusted & ~right).sum()),
            "answered": float(trusted.mean()),
            "overall": float(right.mean()),
            "teacher_may_know_rows": self.teacher_may_know_rows,
            "near_duplicate_rows": self.near_duplicate_rows,
        }
        if threshold is None:
            warn(f"The model {promise(guarantee)}.")
        elif self.test.labelled.any():
            guarantee |= self._on_test_rows(folder, threshold)
        return guarantee | {"promise": promise(guarantee)}

    def _on_test_rows(self, folder: Path, threshold: float) -> dict[str, Any]:
        rows = self.test.take(np.flatnonzero(self.test.labelled))
        confidences, familiar, right = graded_answers(folder, self.task, rows)
        trusted = familiar & (confidences >= threshold)
        count, mistakes = int(trusted.sum()), int((trusted & ~right).sum())
        return {
            "test_rows": len(rows),
            "test_trusted_rows": count,
            "test_mistakes": mistakes,
            "fails_on_test": is_refuted(count, mistakes, self.settings.target),
        }


def check_student(job: Job[Distillation]) -> None:
    """Refuses a student that will have no `trusted`, or starts from a model that has learnt the rows."""
    if not job.learner.built.student.config.prototypes:
        raise DecoctError(
            f"{job.recipe.guarantee.flag} needs a student that says which answers are trusted, and this "
            "one has no room for that. Raise the budget, or remove the flag."
        )
    rows, inputs, start = job.data.corpus.certification, job.data.inputs, job.recipe.student.checkpoint
    if not (rows and start):
        return
    for folder in lineage(expanded(start)):
        known = read_json(folder / METRICS)
        held_out = (*known.get("held_out", ()), known.get("guarantee", {}).get("digest"))
        learnt = (*known.get("trained_on", ()), *known.get("learnt_from", ()))
        for table in inputs.val or inputs.train:
            if table.digest in learnt and rows.digest() not in held_out:
                raise DecoctError(
                    f"The student starts from {public_name(start)}, which has learnt from {table.name}, so "
                    f"that cannot certify {job.recipe.guarantee.flag}. Give --val with fresh rows."
                )


def graded_answers(folder: Path, task: Task, rows: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each answer's confidence, whether its text is familiar enough, and whether it equals the gold.

    A multi-label answer must have exactly the gold's labels.
    """
    predictor = load_predictor(folder)
    trust = predictor.task.trust
    assert isinstance(predictor, LabelPredictor) and trust is not None
    predictions = task.predict(predictor, rows)
    answers = predictor.answers(predictions.outputs)
    familiar = [
        answer["familiarity"] >= trust.min_familiarity and not predictor.is_blank(text)
        for answer, text in zip(answers, rows.texts, strict=True)
    ]
    right = (predictions.decisions == rows.labels).reshape(len(rows), -1).all(1)
    return np.array(list(map(predictor.confidence, answers))), np.array(familiar), right


def write_min_score(folder: Path, min_score: float) -> None:
    """Rewrites the folder's config with no spare spaces, which outweigh the digits that a budget counts."""
    config = read_config(folder)
    config["trust"]["min_score"] = min_score
    lines = (f"{json.dumps(key)}:{json.dumps(value, separators=(',', ':'))}" for key, value in config.items())
    (folder / CONFIG).write_bytes(("{\n" + ",\n".join(lines) + "\n}\n").encode())
    if native := native_file(folder):
        native.write_bytes(packed_model(folder))
