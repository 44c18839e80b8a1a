"""`decoct predict`: filters a model's predictions, and saves them whole or not at all. Imports no torch."""

import json
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from compress.errors import DecoctError
from compress.paths import expanded, is_full, replacing
from compress.runtime.predictor import Prediction, Predictor, read_ahead, softmax
from distill.host.progress import note
from distill.readers.columns import name_key
from distill.readers.sources import PredictionInput
from distill.report.spreadsheet import SUFFIXES, write_csv, write_workbook
from distill.report.summary import unended_note
from distill.tasks import TASKS
from distill.teachers.fallback import BATCH_ROWS, Fallback, untrusted_rows, with_source

Batches = Iterable[Iterable[Mapping[str, Any]]]

# A generator's text would share its name with the input's.
_GENERATION_COLUMNS = ["output", "ended", "cut"]
# A fallback that fails so often in a row is left alone for a while, or one that hangs would stall a file.
_MOST_FAILURES, _REST_SECONDS = 3, 60.0


@dataclass
class PredictionFilter:
    """A predictor whose answers are filtered by `--top-k` and `--min-score`, with any `--fallback`."""

    predictor: Predictor
    top_k: int | None = None
    min_score: float | None = None
    fallback: Fallback | None = None
    _rests_until: float = field(default=0.0, init=False)

    def __post_init__(self) -> None:
        task = self.predictor.task
        if self.top_k is not None and self.top_k < 1:
            raise DecoctError(f"--top-k must be 1 or more, not {self.top_k}.")
        if self.min_score is not None and not 0 <= self.min_score <= 1:
            raise DecoctError(f"--min-score is a probability, from 0 to 1, and not {self.min_score:g}.")
        if self.top_k and not task.has_classes:
            raise DecoctError(f"--top-k is for classifiers, and this model is {TASKS[task.name].model}.")
        if self.min_score is not None and (task.continuous or task.generates):
            raise DecoctError(f"--min-score is for probabilities, and {TASKS[task.name].model} gives none.")

    def stream(self, texts: Iterable[Any]) -> Iterator[Prediction]:
        for chunk in read_ahead(texts):
            if self.top_k and self.predictor.task.output == "class":
                answers = self.predictor.answer_rows(chunk, self._with_top)
                answers = [answer | {"top": answer.get("top", [])} for answer in answers]
            else:
                answers = self.predictor.answer_rows(chunk)
            if self.predictor.task.generates:
                self._report_limits(answers)
            answers = list(map(self._filter, answers))
            yield from self._with_fallback(self.fallback, chunk, answers) if self.fallback else answers

    def joined_rows(self, sheets: Sequence[PredictionInput]) -> Iterator[list[Any]]:
        """Yields a header, then each input row with its prediction's cells, which are blank without text."""
        names = sheets[0].names
        taken = set(map(name_key, names))
        if other := next((sheet for sheet in sheets if sheet.names != names), None):
            raise DecoctError(
                f"{other.name} has other columns than {sheets[0].name}, so one table cannot hold both. "
                "Give one at a time."
            )
        added = self._columns(sheets[0].pairs)
        while taken & {*map(name_key, added)}:
            added = [f"predicted_{name}" for name in added]
        yield [*names, *added]
        for chunk in read_ahead(chain.from_iterable(sheet.rows for sheet in sheets)):
            answers = self.stream(text for _, text in chunk)
            for (values, text), answer in zip(chunk, answers, strict=True):
                cells = [] if self.predictor.is_blank(text) else self._cells(answer)
                yield [*values, *cells, *[None] * (len(added) - len(cells))]

    def _with_fallback(
        self, fallback: Fallback, rows: list[Any], answers: list[Prediction]
    ) -> list[Prediction]:
        """Returns the answers with their `source`, and the fallback's in place of the untrusted ones."""
        untrusted = untrusted_rows(answers)
        taught: dict[int, Prediction | None] = {}
        for start in range(0, len(untrusted), BATCH_ROWS):
            if time.monotonic() < self._rests_until:
                break
            batch = untrusted[start : start + BATCH_ROWS]
            taught.update(zip(batch, fallback.answer([rows[row] for row in batch]), strict=True))
            if fallback.failures >= _MOST_FAILURES:
                self._rests_until = time.monotonic() + _REST_SECONDS
        return [self._filter(with_source(answer, taught.get(row))) for row, answer in enumerate(answers)]

    def _report_limits(self, answers: list[Prediction]) -> None:
        """Tells the user of inputs that were truncated, and of outputs that did not end."""
        if cut := sum(answer["cut"] for answer in answers):
            note(f"Longer than the model reads, and cut: {cut:,} of {len(answers):,} texts.")
        # A language model's text is not expected to end.
        if self.predictor.task.has_source:
            for line in unended_note(sum(not answer["ended"] for answer in answers)):
                note(line)

    def _with_top(self, outputs: np.ndarray) -> list[Prediction]:
        # A familiarity output may follow the logits.
        answers = zip(self.predictor.answers(outputs), outputs[:, : len(self.predictor.labels)], strict=True)
        return [answer | {"top": self._top(logits)} for answer, logits in answers]

    def _top(self, logits: np.ndarray) -> list[Prediction]:
        probabilities = softmax(logits.astype(np.float64))
        best = np.argsort(-logits, kind="stable")[: self.top_k]
        return [{"label": self.predictor.labels[n], "score": round(float(probabilities[n]), 6)} for n in best]

    def _filter(self, answer: Prediction) -> Prediction:
        """Drops the entities, labels or answer that score under `min_score` or rank below `top_k`."""
        least = self.min_score or 0.0
        if "entities" in answer:
            return {"entities": [each for each in answer["entities"] if each["score"] >= least]}
        if "labels" in answer:
            count = sum(score >= least for score in answer["scores"][: self.top_k])
            answer |= {key: answer[key][:count] for key in ("labels", "scores")}
        if least and answer["score"] is not None and answer["score"] < least:
            answer |= {"label": None} if "label" in answer else {"answer": "", "start": None, "end": None}
            if "trusted" in answer:
                answer["trusted"] = False
        return answer

    def _columns(self, pairs: bool) -> list[str]:
        task = self.predictor.task
        if task.generates:
            return _GENERATION_COLUMNS
        if task.output == "vector" and pairs:
            return ["score"]
        ranks = min(self.top_k or 1, len(self.predictor.labels)) if task.output == "class" else 1
        runners_up = [f"{key}_{rank}" for rank in range(2, ranks + 1) for key in ("label", "score")]
        return [*self._answer_keys(), *runners_up]

    def _answer_keys(self) -> list[str]:
        keys = list(self.predictor.columns_for(self.predictor.task))
        return [*keys, "source"] if self.fallback else keys

    def _cells(self, answer: Prediction) -> list[Any]:
        if "ended" in answer:
            return list(answer.values())
        is_similarity = self.predictor.task.output == "vector" and "embedding" not in answer
        cells = [_cell(key, answer[key]) for key in (["score"] if is_similarity else self._answer_keys())]
        return cells + [value for each in answer.get("top", ())[1:] for value in each.values()]


def _cell(key: str, value: Any) -> Any:
    """Returns a part of an answer for a table's cell, where a list of labels or entities is one text."""
    if key == "entities":
        return "; ".join(f"{each['text']} ({each['label']})" for each in value)
    return "; ".join(map(str, value)) if key in ("labels", "scores") else value


def is_spreadsheet(out: Path) -> bool:
    return out.suffix.lower() in SUFFIXES


def check_out(out: Path, overwrite: bool, sources: Sequence[Any]) -> None:
    if out.resolve() in [expanded(each).resolve() for each in sources if isinstance(each, str | os.PathLike)]:
        raise DecoctError("--out is the same file as --data. Name another.")
    if out.suffix.lower() in (".xls", ".ods", ".parquet", ".gz"):
        raise DecoctError(f"--out takes .jsonl, {', '.join(SUFFIXES)}, and not {out.suffix}.")
    if out.is_dir() or (out.exists() and not overwrite):
        raise DecoctError(f"{out} exists. Name another file{'' if out.is_dir() else ', or add --overwrite'}.")


def save_table(out: Path, rows: Iterable[Sequence[Any]], semicolons: bool = False) -> None:
    with _temporary_for(out) as path:
        if out.suffix.lower() == ".xlsx":
            write_workbook(path, rows)
        elif out.suffix.lower() == ".tsv":
            write_csv(path, rows, "\t")
        else:
            write_csv(path, rows, ";" if semicolons else ",")


def save_lines(out: Path, batches: Batches) -> None:
    with _temporary_for(out) as path, path.open("w", encoding="utf-8") as file:
        write_lines(file, batches)


def write_lines(file: TextIO, batches: Batches) -> None:
    for batch in batches:
        file.writelines(json.dumps(row) + "\n" for row in batch)
        file.flush()


@contextmanager
def _temporary_for(out: Path) -> Iterator[Path]:
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with replacing(out) as temporary:
            yield temporary
    except OSError as error:
        if is_full(error):
            raise
        raise DecoctError(
            f"Cannot write {out}: {error.strerror}. Close it, or choose another --out."
        ) from None
