"""Measures a student beside its teacher. The teacher's answers here are always its unquantised ones."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer

from compress import cost, latency
from compress.model.student import Student
from compress.runtime.classifier import load_classifier
from compress.runtime.folder import shipped_bytes
from compress.vocabulary import plain
from distill.data.corpus import Corpus, Rows
from distill.data.tokens import encode
from distill.report.progress import warn
from distill.tasks.classification import score
from distill.teacher.labelling import Labeller
from distill.teacher.model import Teacher, torch_classifier
from distill.teacher.runtimes import TorchRuntime

_TIMED_TOKENS, _TIMED_ROWS = 1200, 4
# A curve needs no more rows than this, however many `--val` has.
_CURVE_ROWS = 1000


@dataclass(frozen=True)
class Assessor:
    teacher: Teacher
    corpus: Corpus
    curve_rows: Rows
    curve_logits: np.ndarray
    scored_logits: np.ndarray

    @classmethod
    def of(cls, teacher: Teacher, corpus: Corpus, device: torch.device) -> "Assessor":
        labeller = Labeller(teacher, TorchRuntime(teacher, device))
        tokenizer = plain(teacher.tokenizer, teacher.max_length)
        curve = corpus.val.take(_spread(len(corpus.val))[:_CURVE_ROWS])
        logits = labeller.label(
            encode(tokenizer, curve.texts + corpus.scored.texts), "Scoring the teacher"
        ).logits
        _warn_if_guessing(logits[: len(curve)], curve)
        return cls(teacher, corpus, curve, logits[: len(curve)], logits[len(curve) :])

    def validation(self, student: Student, tokenizer: Tokenizer) -> Callable[[], dict[str, float]]:
        def validate() -> dict[str, float]:
            if not self.curve_rows:
                return {}
            logits = torch_classifier(student, tokenizer, self.teacher.labels).logits(self.curve_rows.texts)
            result = score(logits, self.curve_rows.labels, self.curve_logits)
            return {"val/agreement": result.agreement or 0.0, f"val/{result.metric}": result.score}

        return validate

    def figures(self, folder: Path, student: Student, tokenizer: Tokenizer) -> dict[str, Any]:
        """The fields of `Result` that are measurements of the two models."""
        rows, teacher = self.corpus.scored, self.teacher
        shipped = load_classifier(folder, threads=1)
        result = score(shipped.logits(rows.texts), rows.labels, self.scored_logits)
        in_float = torch_classifier(student, tokenizer, teacher.labels).logits(rows.texts)

        texts = [rows.texts[row] for row in _spread(len(rows))[:_CURVE_ROWS]]
        ids = encode(plain(teacher.tokenizer, teacher.max_length), texts)
        timed = texts[: max(_TIMED_ROWS, ids.prefix_within(_TIMED_TOKENS))]
        length = min(round(ids.tokens / len(ids)), student.config.max_length)
        threads = torch.get_num_threads()
        teacher.network.cpu()
        torch.set_num_threads(1)
        try:
            theirs, ours = latency.compare([teacher.classifier().predict, shipped.predict], timed)
        finally:
            torch.set_num_threads(threads)
        return vars(result) | {
            "interval": list(result.interval),
            "scored_on": "test" if self.corpus.test else "validation",
            "float_score": score(in_float, rows.labels, self.scored_logits).score,
            "params": cost.parameters(student.config),
            "teacher_params": teacher.parameters,
            "bytes": shipped_bytes(folder),
            "teacher_bytes": teacher.file_bytes,
            "flops": cost.flops(student.config, length),
            "teacher_flops": teacher.flops(length),
            "flops_length": length,
            "p50_ms": round(ours.p50_ms, 4),
            "p95_ms": round(ours.p95_ms, 4),
            "teacher_p50_ms": round(theirs.p50_ms, 4),
            "teacher_p95_ms": round(theirs.p95_ms, 4),
        }


def _spread(rows: int) -> np.ndarray:
    """An order whose first rows are a fair sample, even of a file that is sorted by label."""
    return np.random.default_rng(0).permutation(rows)


def _warn_if_guessing(logits: np.ndarray, rows: Rows) -> None:
    if rows.labelled.sum() >= 20:
        result = score(logits, rows.labels)
        if result.interval[0] <= 1 / logits.shape[1]:
            warn(
                f"The teacher is right on {result.score:.0%} of {result.rows} validation rows, which may be "
                "no better than guessing. Check that it is trained for this task and that your labels mean "
                "what its labels do; --set data.label_map.YOURS=ITS matches them."
            )
