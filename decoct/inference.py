"""The functions that run a model or read a file. On a decoct model folder they import no torch."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from compress.errors import DecoctError
from compress.paths import PathName, expanded
from compress.runtime.classifier import Classifier, Prediction, load_classifier
from compress.runtime.folder import GRAPH, RECIPE, is_model_folder, read_config
from distill.data.examples import Columns, Source
from distill.data.labels import UNLABELLED, label_ids
from distill.data.readers import Table, as_sources, read_examples, stream_examples
from distill.report.origin import saved_section
from distill.report.progress import note
from distill.report.study import STUDY, Study
from distill.tasks.classification import Score, score


def load(model: PathName, threads: int = 1) -> Classifier:
    """A decoct model folder runs in ONNX Runtime, on `threads` threads. Any other model runs in torch."""
    if threads < 1:
        raise DecoctError(f"--threads must be 1 or more, not {threads}.")
    folder = expanded(model)
    if is_model_folder(folder):
        return load_classifier(folder, threads)
    if all((folder / name).exists() for name in (GRAPH, RECIPE)):
        read_config(folder)
    if (folder / STUDY).exists():
        best = Study.load(folder).recommended
        hint = f", such as the recommended {Path(model, best.relative_to(folder))}" if best else ""
        raise DecoctError(f"{model} is a study. Name one of its models{hint}.")
    if not folder.exists() and Path(f"{folder}.partial").exists():
        raise DecoctError(f"{model} is not finished. Repeat its decoct distill command to resume it.")

    from distill.teacher.model import load_teacher

    return load_teacher(os.fspath(model)).classifier()


def predict(
    model: PathName, data: Source, *, text_column: str | None = None, threads: int = 1
) -> Iterator[Prediction]:
    """Streams a prediction for each row of a file or a table, in order; a blank row gets one too.

    A string is a file's name if it looks like one, and otherwise a text.
    """
    data = [data] if isinstance(data, str) else data
    columns = Columns(text_column, ignore_labels=True)
    streams = [stream_examples(source, columns, keep_empty=True) for source in as_sources(data)]
    return load(model, threads).stream(example.text for stream in streams for example in stream)


def evaluate(
    model: PathName,
    data: Source,
    *,
    teacher: PathName | None = None,
    text_column: str | None = None,
    label_column: str | None = None,
    ignore_labels: bool = False,
    label_map: Mapping[Any, Any] | None = None,
    threads: int = 1,
) -> Score:
    """Accuracy on the labelled rows. With a `teacher`, also its accuracy and their agreement."""
    columns = Columns(text_column, label_column, ignore_labels)
    examples = [row for source in as_sources(data) for row in read_examples(source, columns).examples]
    classifier = load(model, threads)
    mapping = label_map
    # A model is scored on files like those it was trained on.
    if mapping is None and (mapping := saved_section(expanded(model), "data").get("label_map")):
        note(f"Labels are read with the map that the model was trained with: {mapping}.")
    gold = label_ids(
        examples, classifier.labels, {str(key): str(value) for key, value in (mapping or {}).items()}
    )
    texts = [example.text for example in examples]
    if teacher is None:
        if (gold == UNLABELLED).all():
            raise DecoctError(
                "The data has no labels to score against. Name their column with --label-column, "
                "or measure agreement with --teacher MODEL."
            )
        return score(classifier.logits(texts), gold)
    reference = load(teacher, threads)
    ours, theirs = ([name.casefold() for name in each.labels] for each in (classifier, reference))
    if sorted(ours) != sorted(theirs):
        raise DecoctError(f"The labels differ: the model has {ours}, and the teacher {theirs}.")
    order = range(len(ours)) if ours == theirs else [theirs.index(name) for name in ours]
    return score(classifier.logits(texts), gold, reference.logits(texts)[:, order])


def data(
    source: Source,
    *,
    text_column: str | None = None,
    label_column: str | None = None,
    ignore_labels: bool = False,
) -> Table:
    """How a file is read: its `examples`, each with `text` and `label`, and its format and columns."""
    return read_examples(source, Columns(text_column, label_column, ignore_labels))
