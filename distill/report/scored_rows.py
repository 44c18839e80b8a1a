"""Breaks a model's score down by class, by confidence and by trust, and quotes no row. Imports no torch."""

from dataclasses import dataclass

import numpy as np

from compress.runtime.predictor import Predictor
from distill.report.evaluation import Evaluation, Slice, TrustedRows
from distill.tasks.base import Predictions, Score, Task
from distill.tasks.breakdown import calibration
from distill.tasks.coverage import CoveragePoint, coverage_curve, score_with_teacher


@dataclass(frozen=True)
class ScoredRows:
    """The rows that count in a score. `teacher` has the teacher's decisions, which may be the `gold` too."""

    task: Task
    predictor: Predictor
    student: Predictions
    teacher: np.ndarray | None
    gold: np.ndarray

    def evaluation(self, score: Score, unlabelled: Predictions | None = None) -> Evaluation:
        """Returns what lies behind `score`. `unlabelled` are the predictions for the rows with no gold."""
        task, decisions = self.task, self.student.decisions
        return Evaluation(
            **vars(score),
            task=task.spec.name,
            measured_by=task.metric,
            agreement_by=task.agreement_metric,
            classes=task.per_class(decisions, self.gold),
            confusion=task.confusion(decisions, self.gold),
            calibration=calibration(task.confidences(self.student, self.gold)),
            coverage=self._coverage(),
            trust=self._trusted_rows(unlabelled),
        )

    def _coverage(self) -> list[CoveragePoint]:
        confidences = self.task.row_confidences(self.predictor, self.student.outputs)
        if confidences is None:
            return []
        return coverage_curve(self.task.metrics()[self.task.metric], confidences, *self._statistics())

    def _trusted_rows(self, unlabelled: Predictions | None) -> TrustedRows | None:
        trust = self.predictor.task.trust
        if trust is None:
            return None
        answers = self.predictor.answers(self.student.outputs)
        trusted = np.array([answer["trusted"] for answer in answers])
        others = (
            [each["trusted"] for each in self.predictor.answers(unlabelled.outputs)] if unlabelled else []
        )
        metric = self.task.metrics()[self.task.metric]
        return TrustedRows(
            share=float(trusted.mean()),
            trusted=self._part("trusted", trusted),
            untrusted=self._part("not trusted", ~trusted),
            unfamiliar_rows=sum(answer["familiarity"] < trust.min_familiarity for answer in answers),
            with_teacher=score_with_teacher(metric, trusted, *self._statistics()),
            unlabelled_share=sum(others) / len(others) if others else None,
        )

    def _statistics(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Returns what the metrics aggregate, for the student's answers and for the teacher's."""
        teacher = None if self.teacher is None else self.task.compare(self.teacher, self.gold)
        return self.task.compare(self.student.decisions, self.gold), teacher

    def _part(self, name: str, chosen: np.ndarray) -> Slice | None:
        if not chosen.any():
            return None
        teacher = None if self.teacher is None else self.teacher[chosen]
        return Slice.of(name, self.task.score(self.student.decisions[chosen], self.gold[chosen], teacher))
