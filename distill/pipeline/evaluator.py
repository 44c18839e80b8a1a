"""Evaluates a student beside its teacher, whose answers here are always those at full precision."""

from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer

from compress import cost
from compress.bench import latency
from compress.model.student import Student
from compress.paths import expanded
from compress.runtime.folder import METRICS, inference_bytes, read_json
from compress.runtime.predictor import Predictor
from compress.task import flat
from compress.vocabulary.trimming import coverage
from distill.data.rows import Rows, has_gold
from distill.data.tokens import Ragged, encode
from distill.host.devices import torch_threads
from distill.host.progress import warn
from distill.host.runtimes import open_shipped
from distill.pipeline.data import PreparedData
from distill.report.evaluation import Evaluation
from distill.report.scored_rows import ScoredRows
from distill.report.shortfalls import lost_classes, weakest_classes
from distill.tasks.label_order import check_label_order
from distill.tasks.metrics import wilson
from distill.teachers.backbone import Backbone, torch_predictor
from distill.teachers.base import Teacher

# The tokens on which latency is measured. A generator takes far longer for each.
_TIMED_TOKENS, _TIMED_GENERATOR_TOKENS, _FEWEST_ROWS = 1200, 300, 4
# A validation curve, and a choice among students, need no more text than this, however much `--val` has.
_CURVE_TOKENS, GENERATED_CURVE_TOKENS, _SELECTION_TOKENS = 15_000, 4_000, 200_000
_ROWS_TO_CHECK_LABELS, _CHECKED_TRAINING_TOKENS = 30, 3_000
_MEMORISED = 0.97


@dataclass(frozen=True)
class Evaluator:
    """Scores on the validation rows while a student trains, and on the test rows, if any, at the end."""

    data: PreparedData
    teacher: Teacher
    backbone: Backbone

    @cached_property
    def scored_ids(self) -> Ragged:
        """The rows of the final score, as the backbone's tokens."""
        return self._ids(self.data.corpus.scored)

    def unscored_tokens(self, for_selection: bool = False) -> int:
        """How many tokens the teacher has yet to read for the scores, with `selection_sample` if asked."""
        corpus, parts = self.data.corpus, [self.scored_ids]
        if corpus.test:
            parts.append(self._ids(self.selection_sample() if for_selection else self._curve_rows))
        return sum(map(self.teacher.unscored_tokens, parts))

    def teacher_decisions(self, rows: Rows, title: str = "Checking the teacher") -> np.ndarray:
        return self.teacher.decisions(self.data.task, rows, title)

    def check_teacher(self, taught: bool = True) -> None:
        """Refuses labels that plainly run opposite to the teacher's, and warns of a teacher that guesses.

        A student that is not `taught` learns from its training labels alone, which are not checked.
        """
        data, corpus = self.data, self.data.corpus
        if data.task.has_label_order:
            samples = [self._curve_rows, self._labelled_sample(corpus.test, _CURVE_TOKENS)]
            if taught and (data.inputs.val or self._curve_rows.labelled.sum() < _ROWS_TO_CHECK_LABELS):
                samples.append(self._labelled_sample(corpus.train, _CHECKED_TRAINING_TOKENS))
            examples = [example for _, table in data.inputs.by_role() for example in table.examples]
            for rows in samples:
                if rows.labelled.any():
                    decisions, label_map = self.teacher_decisions(rows), data.settings.label_map
                    known = has_gold(decisions)
                    if rows.labelled[known].any():
                        gold = rows.labels[known]
                        check_label_order(data.task, decisions[known], gold, examples, label_map, "teacher")
        if self._curve_rows:
            known = np.flatnonzero(has_gold(self._curve_decisions))
            self._warn_if_guessing(self._curve_decisions[known], self._curve_rows.take(known))

    def validate(self, student: Callable[[], Predictor]) -> dict[str, float]:
        """Returns one point of the validation curves."""
        task, rows = self.data.task, self._curve_rows
        if not rows:
            return {}
        decisions = task.decisions(student(), rows)
        metrics = {}
        if has_gold(self._curve_decisions).any():
            metrics["val/agreement"] = task.measure(decisions, self._curve_decisions, task.agreement_metric)
        if rows.labelled.any():
            metrics[f"val/{task.metric}"] = task.measure(decisions, rows.labels)
        return metrics

    def teacher_knows_validation_rows(self) -> bool:
        """Whether the teacher may have been trained on the held-out rows, and gets nearly all right."""
        data, rows = self.data, self._curve_rows
        if data.inputs.val or not (rows.labelled.any() and self._teacher_may_know(data.corpus.val, [])):
            return False
        return data.task.measure(self._curve_decisions, rows.labels, data.task.agreement_metric) >= _MEMORISED

    def selection_sample(self) -> Rows:
        """Returns the validation rows that choices are made on."""
        return self._sample(self.data.corpus.val, _SELECTION_TOKENS)

    def evaluate(
        self, folder: Path, student: Student, tokenizer: Tokenizer
    ) -> tuple[dict[str, Any], Evaluation | None]:
        """Returns the fields of `Result` that compare the model in `folder` with the teacher, and the
        breakdown of its score, unless the scored rows have neither gold nor the teacher's answers.
        """
        task, rows = self.data.task, self.data.corpus.scored
        reference = self.teacher_decisions(rows, "Scoring the teacher")
        exported = open_shipped(folder)
        predictions = task.predict(exported, rows)
        outputs, decisions = predictions.outputs, predictions.decisions
        score = task.score(decisions, rows.labels, reference)
        float_decisions = task.decisions(torch_predictor(student, tokenizer, task.labels), rows)
        length = min(round(self.scored_ids.tokens / len(self.scored_ids)), student.config.max_length)
        teacher = self.teacher.size(length)
        given = self.data.inputs.test or self.data.inputs.val
        answered = int(has_gold(reference).sum())
        if not answered:
            score = replace(score, agreement=self.validate(lambda: exported).get("val/agreement"))
        truth = rows.labels if rows.labelled.any() else reference
        cut_rows, unended_rows = exported.cut_rows(rows.texts), task.count_unended(outputs)
        evaluation = None
        if len(known := np.flatnonzero(has_gold(truth))):
            # The page sets the teacher beside the student only if it has answered all of the same rows.
            of_teacher = reference[known] if has_gold(reference[known]).all() else None
            scored = ScoredRows(task, exported, predictions.take(known), of_teacher, truth[known])
            evaluation = replace(
                scored.evaluation(replace(score, teacher_score=None) if of_teacher is None else score),
                unscored=self.data.corpus.unscored,
                cut_rows=cut_rows,
                unended_rows=unended_rows,
            )
        # A question's classes say only whether it has an answer.
        classes = evaluation.classes if evaluation and task.spec.output != "span" else []
        metrics = vars(score) | {
            "answered_rows": answered if answered < len(rows) else None,
            "asking": dict(self.teacher.asking),
            "interval": list(score.interval),
            "float_score": task.score(float_decisions, rows.labels, reference).score,
            "measured_by": task.metric,
            "agreement_metric": task.agreement_metric,
            "unended_rows": unended_rows,
            "lost_classes": lost_classes(
                task, truth, decisions, reference if answered == len(rows) else None
            ),
            "weakest_classes": weakest_classes(classes),
            "trusted_share": _trusted_share(exported, outputs),
            "cut_rows": cut_rows,
            "teacher_may_know_rows": self._teacher_may_know(rows, [table.digest for table in given]),
            **asdict(coverage(tokenizer, self.backbone.tokenizer, rows.texts)),
            "params": cost.parameters(student.config),
            "teacher_params": teacher.parameters,
            "bytes": inference_bytes(folder),
            "teacher_bytes": teacher.file_bytes,
            "flops": cost.flops(student.config, length),
            "teacher_flops": teacher.flops,
            "flops_length": length,
            **self._latencies(exported),
        }
        return metrics, evaluation

    @cached_property
    def _curve_rows(self) -> Rows:
        tokens = GENERATED_CURVE_TOKENS if self.data.task.spec.generates else _CURVE_TOKENS
        return self._sample(self.data.corpus.val, tokens)

    @cached_property
    def _curve_decisions(self) -> np.ndarray:
        return self.teacher_decisions(self._curve_rows)

    def _teacher_may_know(self, rows: Rows, digests: Collection[str]) -> bool:
        is_trained_for_the_task = not (self.backbone.is_zero_shot or self.teacher.asking)
        return is_trained_for_the_task and teacher_may_know(self.teacher.name, rows, digests)

    def _latencies(self, student: Predictor) -> dict[str, float]:
        """Times the student and the teacher in turns, on one CPU thread."""
        tokens = _TIMED_GENERATOR_TOKENS if self.data.task.spec.generates else _TIMED_TOKENS
        texts = self._sample(self.data.corpus.scored, tokens).texts
        teacher = self.teacher.predictor(torch.device("cpu"))
        with torch_threads(1):
            of_teacher, of_student = latency.compare([teacher.one, student.one], texts)
        return {
            "p50_ms": round(of_student.p50_ms, 4),
            "p95_ms": round(of_student.p95_ms, 4),
            "teacher_p50_ms": round(of_teacher.p50_ms, 4),
            "teacher_p95_ms": round(of_teacher.p95_ms, 4),
        }

    def _warn_if_guessing(self, decisions: np.ndarray, rows: Rows) -> None:
        task, count = self.data.task, int(rows.labelled.sum())
        if task.spec.output != "class" or count < 20:
            return
        accuracy = float((decisions == rows.labels)[rows.labelled].mean())
        if wilson(accuracy, count)[0] <= 1 / len(task.labels):
            warn(
                f"The teacher is right on {accuracy:.0%} of {count} validation rows, which may be "
                "no better than guessing. Check that it is trained for this task and that your labels mean "
                "what its labels do; --set data.label_map.YOURS=ITS matches them."
            )

    def _ids(self, rows: Rows) -> Ragged:
        return Ragged.of(*self.data.task.tokens(self.backbone.predictor(), rows))

    def _sample(self, rows: Rows, tokens: int, fewest: int = _FEWEST_ROWS) -> Rows:
        """Returns a seeded random sample of about `tokens`, which is fair even to a file sorted by label."""
        rows = rows.take(np.random.default_rng(0).permutation(len(rows))[:tokens])
        lengths = encode(self.backbone.tokenizer, [flat(text) for text in rows.texts]).lengths
        if self.data.task.spec.truncates:
            lengths = lengths.clip(max=self.backbone.max_length)
        within = np.searchsorted(lengths.cumsum(), tokens, side="right")
        return rows.take(np.arange(len(rows))[: max(fewest, within)])

    def _labelled_sample(self, rows: Rows, tokens: int) -> Rows:
        return self._sample(rows.take(np.flatnonzero(rows.labelled)), tokens, _ROWS_TO_CHECK_LABELS)


def _trusted_share(model: Predictor, outputs: Any) -> float | None:
    return (
        float(np.mean([answer["trusted"] for answer in model.answers(outputs)])) if model.task.trust else None
    )


def teacher_may_know(teacher: str, rows: Rows, digests: Collection[str]) -> bool:
    """Whether the teacher was probably trained on `rows`, from the files with `digests` or else `--data`.

    That is commonly its own training file. Only a teacher that decoct made says what it learnt from.
    """
    known = read_json(expanded(teacher) / METRICS)
    if rows.digest() in known.get("held_out", ()):
        return False
    return not digests or any(digest in digests for digest in known.get("trained_on", ()))
