"""The functions that run a model or read a file. On a decoct model folder they import no torch."""

import os
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from compress.errors import DecoctError
from compress.paths import PathName, expanded
from compress.runtime.folder import GRAPH, RECIPE, is_model_folder, read_config
from compress.runtime.loading import load_predictor
from compress.runtime.predictor import Prediction, Predictor
from compress.task import task_name
from distill.data.examples import Columns, Source
from distill.data.readers import Table, as_sources, is_split_into_words, read_examples, stream_examples
from distill.evaluation import columns_for, evaluated
from distill.report.origin import saved_recipe, saved_section
from distill.report.progress import note
from distill.report.study import STUDY, Study
from distill.tasks.base import Score


def load(model: PathName, threads: int = 1) -> Predictor:
    """A decoct model folder runs in ONNX Runtime, on `threads` threads. Any other model runs in torch."""
    if threads < 1:
        raise DecoctError(f"--threads must be 1 or more, not {threads}.")
    folder = expanded(model)
    if is_model_folder(folder):
        return load_predictor(folder, threads)
    if all((folder / name).exists() for name in (GRAPH, RECIPE)):
        read_config(folder)
    if (folder / STUDY).exists():
        best = Study.load(folder).recommended
        hint = f", such as the recommended {Path(model, best.relative_to(folder))}" if best else ""
        raise DecoctError(f"{model} is a study. Name one of its models{hint}.")
    if not folder.exists() and Path(f"{folder}.partial").exists():
        raise DecoctError(f"{model} is not finished. Repeat its decoct distill command to resume it.")

    from distill.teacher.model import load_teacher

    return load_teacher(os.fspath(model)).predictor()


def predict(
    model: PathName,
    data: Source,
    *,
    text_column: str | None = None,
    pair_column: str | None = None,
    threads: int = 1,
) -> Iterator[Prediction]:
    """Streams a prediction for each row of a file or a table, in order; a blank row gets one too.

    A string is a file's name if it looks like one, and otherwise a text.
    """
    sources, predictor = as_sources([data] if isinstance(data, str) else data), load(model, threads)
    columns = columns_for(predictor, Columns(text_column, ignore_labels=True, pair=pair_column))
    streams = []
    for source in sources:
        in_words = predictor.task.name == "tagging" and is_split_into_words(source, columns)
        rows = stream_examples(source, columns, keep_empty=True)
        streams.append((row.text.split(" ") for row in rows) if in_words else (row.input for row in rows))
    return predictor.stream(chain.from_iterable(streams))


def evaluate(
    model: PathName,
    data: Source,
    *,
    teacher: PathName | None = None,
    metric: str | None = None,
    text_column: str | None = None,
    pair_column: str | None = None,
    label_column: str | None = None,
    ignore_labels: bool = False,
    label_map: Mapping[Any, Any] | None = None,
    threads: int = 1,
) -> Score:
    """The score on the labelled rows. With a `teacher`, also its score and their agreement."""
    predictor, folder = load(model, threads), expanded(model)
    columns = columns_for(predictor, Columns(text_column, label_column, ignore_labels, pair_column))
    tables = [read_examples(source, columns) for source in as_sources(data)]
    # A model is scored on files like those it was trained on.
    if label_map is None and (label_map := saved_section(folder, "data").get("label_map")):
        note(f"Labels are read with the map that the model was trained with: {label_map}.")
    mapping = {str(key): str(value) for key, value in (label_map or {}).items()}
    reference = None if teacher is None else load(teacher, threads)
    return evaluated(predictor, reference, tables, mapping, metric or saved_recipe(folder).get("metric"))


def data(
    source: Source,
    *,
    task: str | None = None,
    text_column: str | None = None,
    pair_column: str | None = None,
    label_column: str | None = None,
    ignore_labels: bool = False,
) -> Table:
    """How a file is read: its `examples`, each with `text` and `label`, and its format and columns."""
    name = task_name(task) if task else None
    return read_examples(source, Columns(text_column, label_column, ignore_labels, pair_column, task=name))
