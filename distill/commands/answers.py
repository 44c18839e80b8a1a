"""`decoct answers`: finds a teacher's stored answers, and writes them as a table that `--data` reads."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from compress.errors import DecoctError, suggestion
from compress.paths import expanded
from compress.runtime.folder import METRICS, read_json
from compress.task import sides
from distill.commands.predict import is_spreadsheet, save_lines, save_table
from distill.readers.label_set import LabelSet
from distill.teachers.answers import store
from distill.teachers.answers.source import CHOSEN, Answer, as_matrix
from distill.teachers.answers.store import StoredTeacher

# So much of a fingerprint is shown as a teacher's id.
ID_LENGTH = 12


def find_teachers(name: str | None) -> list[StoredTeacher]:
    """Returns the teachers of a model folder, or those with this name or id; with none, all."""
    teachers = store.stored_teachers()
    if name is None:
        return teachers
    if expanded(name).is_dir():
        fingerprints = (read_json(expanded(name) / METRICS).get("asking") or {}).get("fingerprints", ())
        found = [each for each in teachers if each.fingerprint in fingerprints]
    else:
        found = [each for each in teachers if name in (each.name, each.fingerprint[:ID_LENGTH])]
    if not found:
        others = f" {suggestion(name, dict.fromkeys(each.name for each in teachers))}" if teachers else ""
        raise DecoctError(f"{store.store_path()} has no answers for {name}.{others}")
    return found


def write_answers(teachers: Sequence[StoredTeacher], path: Path) -> None:
    """Writes a row for each answer, in the order in which they came: a spreadsheet, or else JSON Lines."""
    records = [record for teacher in teachers for record in _records(teacher)]
    if not records:
        raise DecoctError(f"{store.store_path()} has no answers to write.")
    if not is_spreadsheet(path):
        save_lines(path, [records])
        return
    widest = max(records, key=len)
    names = list(widest)
    save_table(path, iter([names, *([_cell(each.get(name)) for name in names] for each in records)]), False)


def _records(teacher: StoredTeacher) -> Iterator[dict[str, Any]]:
    labels = LabelSet(teacher.labels, multi_label=teacher.multi_label)
    for text, stored in store.load_answers([teacher.fingerprint]).items():
        answer = stored.answer
        problem = answer.problem and f"{answer.problem}: {answer.detail}"
        yield dict(zip(("text", "text_pair"), sides(text), strict=False)) | {
            **_answer_cells(answer, labels),
            "problem": problem,
            "teacher": teacher.name,
            "time": stored.time,
        }


def _answer_cells(answer: Answer, labels: LabelSet) -> dict[str, Any]:
    if answer.probabilities is None:
        return {"probabilities": None, "answer": None}
    row = as_matrix([answer], labels)[0].tolist()
    probabilities = {name: round(each, 6) for name, each in zip(labels.names, row, strict=True)}
    chosen = [name for name, each in probabilities.items() if each >= CHOSEN]
    best = max(probabilities, key=probabilities.__getitem__)
    return {"probabilities": probabilities, "answer": chosen if labels.multi_label else best}


def _cell(value: Any) -> Any:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else value
