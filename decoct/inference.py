"""The functions that run a model or read a file. On a decoct model folder they import no torch."""

import math
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from compress.errors import DecoctError
from compress.native.model import NativeModel
from compress.native.predictor import as_predictor
from compress.paths import PathName, expanded
from compress.pretrained.files import own_model
from compress.runtime.folder import is_own
from compress.runtime.generator import Generator
from compress.runtime.inputs import is_missing
from compress.runtime.predictor import Prediction, Predictor
from compress.task import task_name
from decoct.arguments import Teacher
from decoct.loading import check_finished, load
from distill.commands.evaluate import columns_for, evaluate_model
from distill.commands.predict import PredictionFilter, check_out, is_spreadsheet, save_lines, save_table
from distill.host.formatting import printable
from distill.host.out_file import check_out_file, write_out_file
from distill.host.progress import note
from distill.readers.delimited import FORMATS
from distill.readers.examples import Columns, Source, join_column_names
from distill.readers.sources import as_sources, open_for_prediction, read_examples
from distill.readers.table import Table
from distill.report.evaluation import Evaluation
from distill.report.evaluation_page import as_page
from distill.report.origin import public_name, saved_recipe, saved_section
from distill.teachers.answers.asker import Asker
from distill.teachers.fallback import TIMEOUT_SECONDS, Answerer, Fallback, check_has_trust
from distill.teachers.remote import is_address, open_remote


def load_predictor(model: PathName, threads: int = 1, **options: Any) -> Predictor:
    """Loads any model as a `Predictor`, which has the raw outputs that these commands need."""
    loaded = load(model, threads, **options)
    return as_predictor(loaded) if isinstance(loaded, NativeModel) else loaded


def folder_of(model: PathName) -> Path:
    """Returns the folder that has a model's recipe, if it has one: on this machine, or in the hub's cache."""
    found = own_model(model) or expanded(model)
    return found.parent if found.is_file() else found


def predict(
    model: PathName,
    data: Source,
    *,
    sheet: str | None = None,
    encoding: str | None = None,
    text_column: str | Sequence[str] | None = None,
    pair_column: str | None = None,
    pairs: bool = False,
    top_k: int | None = None,
    min_score: float | None = None,
    fallback: Teacher | None = None,
    fallback_timeout: float = TIMEOUT_SECONDS,
    max_calls: int | None = None,
    out: PathName | None = None,
    overwrite: bool = False,
    threads: int = 1,
    task: str | None = None,
    prefix: str | None = None,
    beams: int | None = None,
    max_new_tokens: int | None = None,
) -> Iterator[Prediction]:
    """Streams a prediction for each row of a file or a table, in order; a blank row gets one too.

    A string is a file's name if it looks like one, and otherwise a text. `pairs` asks for two texts a row,
    of a model that takes either one or two. With `out`, that file is written, and nothing is streamed.
    Untrusted rows go to `fallback`, any teacher or the address of a `decoct serve`.
    """
    sources = as_sources([data] if isinstance(data, str) or is_missing(data) else data)
    path = expanded(out) if out else None
    if path:
        check_out(path, overwrite, sources)
    predictor = load_predictor(
        model, threads, task=task, prefix=prefix, beams=beams, max_new_tokens=max_new_tokens
    )
    answering = PredictionFilter(predictor, top_k, min_score)
    if pairs:
        check_takes_pairs(predictor)
    columns = Columns(join_column_names(text_column), pair=pair_column, sheet=sheet, encoding=encoding)
    columns = replace(columns, ignore_labels=True, pairs=pairs or None, role="test")
    sheets = [open_for_prediction(source, columns_for(predictor, columns)) for source in sources]
    for each in sheets:
        if each.description:
            note(each.description)
    answering.fallback = load_fallback(
        predictor, model, fallback, fallback_timeout, threads, max_calls, top_k
    )
    answers = answering.stream(chain.from_iterable(each.texts for each in sheets))
    if path is None:
        return answers
    if is_spreadsheet(path):
        save_table(path, answering.joined_rows(sheets), semicolons=sheets[0].format == FORMATS[";"])
    else:
        save_lines(path, [answers])
    return iter(())


def load_fallback(
    student: Predictor,
    model: PathName,
    name: Teacher | None,
    timeout: float,
    threads: int,
    max_calls: int | None,
    top_k: int | None = None,
    is_served: bool = False,
) -> Fallback | None:
    """Opens the fallback of that name, if any, for the `student` that was loaded from `model`.

    An LLM that `is_served` must answer within `timeout`, and has no limit of calls unless one is given.
    """
    if not 0 < timeout < math.inf:
        raise DecoctError(f"--fallback-timeout is a number of seconds above 0, not {timeout:g}.")
    if name is None:
        _check_no_calls(max_calls)
        return None
    check_has_trust(student, "--fallback")
    if is_address(name):
        return Fallback(student, open_remote(str(name), timeout, student.task.pairs))

    from distill.teachers.answers.for_student import FallbackAnswers, asker_for

    spec, labels, folder = student.task, student.labels, folder_of(model)
    if asker := asker_for(folder, spec, labels, name, max_calls, timeout if is_served else None):
        if is_served:
            asker.max_calls = sys.maxsize if max_calls is None and asker.max_calls else asker.max_calls
            note(f"Untrusted rows go to {asker.source.name}, {asker.source.place}.")
        return Fallback(student, Answerer(spec, labels, FallbackAnswers(asker, stores=not is_served)))
    assert not callable(name)
    if expanded(name).resolve() == expanded(model).resolve():
        raise DecoctError("--fallback is the model itself. Name its teacher.")
    teacher = _load_teacher(student, folder, name, threads, None)
    ranked = PredictionFilter(teacher, top_k if teacher.task.output == "class" else None)
    return Fallback(student, Answerer(teacher.task, teacher.labels, ranked.stream))


def _check_no_calls(max_calls: int | None) -> None:
    if max_calls is not None:
        raise DecoctError("--max-calls limits a teacher's calls, and no teacher is named. Remove it.")


def check_takes_pairs(predictor: Predictor) -> None:
    if not predictor.takes_pairs:
        raise DecoctError("This model reads one text at a time. Leave out --pairs.")


def evaluate(
    model: PathName,
    data: Source,
    *,
    teacher: Teacher | None = None,
    max_calls: int | None = None,
    against: PathName | None = None,
    metric: str | None = None,
    by: str | None = None,
    out: PathName | None = None,
    overwrite: bool = False,
    sheet: str | None = None,
    encoding: str | None = None,
    text_column: str | Sequence[str] | None = None,
    pair_column: str | None = None,
    label_column: str | None = None,
    ignore_labels: bool = False,
    label_map: Mapping[Any, Any] | None = None,
    row_text: bool | None = None,
    threads: int = 1,
    task: str | None = None,
    prefix: str | None = None,
    beams: int | None = None,
    max_new_tokens: int | None = None,
) -> Evaluation:
    """Scores a model on labelled rows: overall, class by class, and for each value of the column `by`.

    With a `teacher`, it adds that one's score, their agreement, and the rows where they disagree most.
    `against` is an older model, to test the difference and list what was fixed and what broke. `out` is an
    HTML page to write. A `prefix` is for whichever of the models are not decoct folders.
    """
    page = expanded(out) if out else None
    if page:
        if page.suffix.lower() not in (".html", ".htm"):
            raise DecoctError(f"--out must end in .html, and {page} does not. For JSON, give --json.")
        check_out_file(page, overwrite)
    folder = folder_of(model)
    own_prefix = None if (teacher or against) and is_own(folder) else prefix
    predictor = load_predictor(
        model, threads, task=task, prefix=own_prefix, beams=beams, max_new_tokens=max_new_tokens
    )
    named = join_column_names(text_column), label_column, ignore_labels, pair_column, by
    columns = columns_for(predictor, Columns(*named, sheet=sheet, encoding=encoding, role="test"))
    tables = [read_examples(source, columns) for source in as_sources(data)]
    for table in tables:
        # The file and its columns. The report has the labels, and the rows that were not scored.
        note("\n".join(map(printable, table.describe().split("\n")[:2])))
    # A model is scored on files like those it was trained on.
    if label_map is None:
        label_map = saved_section(folder, "data").get("label_map")
        if label_map:
            note(f"Labels are read with the map that the model was trained with: {label_map}.")
    mapping = {str(key): "" if value is None else str(value) for key, value in (label_map or {}).items()}
    reference: Predictor | Asker | None = None
    teacher_name = None
    if teacher is None:
        _check_no_calls(max_calls)
    else:
        reference, teacher_name = _load_reference(predictor, folder, teacher, threads, prefix, max_calls)
    old = None if against is None else _load_teacher(predictor, folder, against, threads, prefix)
    for each in (reference, old):
        if isinstance(each, Generator):
            each.set_decoding(beams, max_new_tokens)
    if any(example.answers == () for table in tables for example in table.examples):
        # A decoct folder says whether it may abstain. Of a transformers model, only the data can.
        for name, each in ((model, predictor), (teacher_name, reference), (against, old)):
            if name and isinstance(each, Predictor) and not own_model(name):
                each.task = replace(each.task, abstains=True)
    metric = metric or saved_recipe(folder).get("metric")
    shows_text = saved_section(folder, "tracking").get("row_text", True) if row_text is None else row_text
    result = evaluate_model(
        predictor,
        reference,
        tables,
        mapping,
        metric,
        sliced=by is not None,
        against=(_name(against), old) if against and old else None,
        row_text=shows_text,
    )
    if page:
        html = as_page(
            result, _name(model), teacher_name and _name(teacher_name), [each.name for each in tables]
        )
        write_out_file(page, html.encode())
        note(f"Wrote {page}.")
    return result


def _name(model: PathName) -> str:
    return public_name(os.fspath(model))


def _load_reference(
    student: Predictor,
    folder: Path,
    teacher: Teacher,
    threads: int,
    prefix: str | None,
    max_calls: int | None,
) -> tuple[Predictor | Asker, str]:
    """Opens any kind of teacher beside a student, and returns it with its name."""
    from distill.teachers.answers.for_student import asker_for

    if asker := asker_for(folder, student.task, student.labels, teacher, max_calls):
        return asker, asker.source.name
    assert not callable(teacher)
    return _load_teacher(student, folder, teacher, threads, prefix), os.fspath(teacher)


def _load_teacher(
    student: Predictor, folder: Path, teacher: PathName, threads: int, prefix: str | None
) -> Predictor:
    """Loads the teacher to compare a student with, set up as it was when it taught."""
    if own_model(teacher):
        return load_predictor(teacher, threads)
    check_finished(teacher)

    from distill.teachers.predictors import open_as_teacher

    prefix = saved_section(folder, "generation").get("prefix") if prefix is None else prefix
    return open_as_teacher(os.fspath(teacher), student.task, saved_section(folder, "teacher"), prefix)


def data(
    source: Source,
    *,
    task: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    text_column: str | Sequence[str] | None = None,
    pair_column: str | None = None,
    label_column: str | None = None,
    ignore_labels: bool = False,
) -> Table:
    """Reads a file as training would. Returns its `examples`, with `text` and `label`, format and columns."""
    named = join_column_names(text_column), label_column, ignore_labels, pair_column
    columns = Columns(*named, task=task_name(task) if task else None, sheet=sheet, encoding=encoding)
    return read_examples(source, columns)
