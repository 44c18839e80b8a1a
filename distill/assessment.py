"""Measures a student beside its teacher. The teacher's answers here are always its unquantised ones."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer

from compress import cost, latency
from compress.coverage import coverage
from compress.model.student import Student
from compress.runtime.classifier import load_classifier
from compress.runtime.folder import shipped_bytes
from compress.vocabulary import plain
from distill.data.corpus import Corpus, Rows
from distill.data.tokens import Ragged, encode
from distill.report.progress import warn
from distill.tasks.classification import score
from distill.teacher.labelling import Labeller
from distill.teacher.model import Teacher, torch_classifier
from distill.teacher.runtimes import TorchRuntime

_TIMED_TOKENS, _FEWEST_ROWS = 1200, 4
# A curve, and a choice among students, need no more text than this, however much `--val` has.
_CURVE_TOKENS, _JUDGED_TOKENS = 15_000, 200_000


class Assessor:
    def __init__(self, teacher: Teacher, corpus: Corpus, device: torch.device) -> None:
        self.teacher, self.corpus = teacher, corpus
        self._labeller = Labeller(teacher, TorchRuntime(teacher, device))
        self._tokenizer = plain(teacher.tokenizer, teacher.max_length)
        self._curve, self._curve_ids = self._sample(corpus.val, _CURVE_TOKENS)
        self.scored_ids = encode(self._tokenizer, corpus.scored.texts)

    def unread_tokens(self, judging: bool = False) -> int:
        """How much the teacher has yet to read in float."""
        val_ids = self._sample(self.corpus.val, _JUDGED_TOKENS)[1] if judging else self._curve_ids
        parts = [self.scored_ids, val_ids] if self.corpus.test else [self.scored_ids]
        return sum(int(ids.lengths[self._labeller.missing(ids)].sum()) for ids in parts)

    def validation(
        self, student: Callable[[], Student], tokenizer: Tokenizer
    ) -> Callable[[], dict[str, float]]:
        """Has the teacher read the validation rows, and returns what scores the student on them."""
        if not self._curve:
            return dict
        theirs = self._labeller.label(self._curve_ids, "Checking the teacher").logits
        _warn_if_guessing(theirs, self._curve)

        def validate() -> dict[str, float]:
            logits = torch_classifier(student(), tokenizer, self.teacher.labels).logits(self._curve.texts)
            result = score(logits, self._curve.labels, theirs)
            return {"val/agreement": result.agreement or 0.0, f"val/{result.metric}": result.score}

        return validate

    def judged_rows(self) -> tuple[Rows, np.ndarray]:
        """The validation rows on which students are compared, and the teacher's logits for them."""
        rows, ids = self._sample(self.corpus.val, _JUDGED_TOKENS)
        return rows, self._labeller.label(ids, "Checking the teacher").logits

    def teacher_logits(self) -> np.ndarray:
        """For the scored rows."""
        return self._labeller.label(self.scored_ids, "Scoring the teacher").logits

    def figures(self, folder: Path, student: Student, tokenizer: Tokenizer) -> dict[str, Any]:
        """The fields of `Result` that are measurements of the two models."""
        rows, teacher = self.corpus.scored, self.teacher
        reference = self.teacher_logits()
        shipped = load_classifier(folder, threads=1)
        result = score(shipped.logits(rows.texts), rows.labels, reference)
        in_float = torch_classifier(student, tokenizer, teacher.labels).logits(rows.texts)

        timed = self._sample(rows, _TIMED_TOKENS)[0].texts
        length = min(round(self.scored_ids.tokens / len(rows)), student.config.max_length)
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
            "float_score": score(in_float, rows.labels, reference).score,
            **asdict(coverage(tokenizer, teacher.tokenizer, rows.texts)),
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

    def _sample(self, rows: Rows, tokens: int) -> tuple[Rows, Ragged]:
        """A fair sample, even of a file that is sorted by label."""
        rows = rows.take(np.random.default_rng(0).permutation(len(rows))[:tokens])
        ids = encode(self._tokenizer, rows.texts)
        kept = np.arange(len(rows))[: max(_FEWEST_ROWS, ids.prefix_within(tokens))]
        return rows.take(kept), ids.take(kept)


def _warn_if_guessing(logits: np.ndarray, rows: Rows) -> None:
    if rows.labelled.sum() >= 20:
        result = score(logits, rows.labels)
        if result.interval[0] <= 1 / logits.shape[1]:
            warn(
                f"The teacher is right on {result.score:.0%} of {result.rows} validation rows, which may be "
                "no better than guessing. Check that it is trained for this task and that your labels mean "
                "what its labels do; --set data.label_map.YOURS=ITS matches them."
            )
