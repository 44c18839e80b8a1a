"""`decoct.export`. It imports the training stack only when called."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from compress.errors import DecoctError
from compress.paths import PathName, expanded
from compress.runtime.folder import EXPORT_FILES, FILES
from compress.task import task_name
from decoct.arguments import Sources, Teacher
from distill.host.workspace import Workspace
from distill.readers.examples import Columns, join_column_names
from distill.readers.sources import as_sources, read_examples
from distill.report.export import Export
from distill.report.origin import saved_section


def export(
    model: PathName,
    out: PathName,
    *,
    format: str = "onnx",
    precision: str | None = None,
    max_size: int | str | None = None,
    min_agreement: float | None = None,
    min_accuracy: float | None = None,
    teacher: Teacher | None = None,
    max_calls: int | None = None,
    data: Sources = None,
    test: Sources = None,
    settings: Mapping[str, Any] | None = None,
    task: str | None = None,
    prefix: str | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    text_column: str | Sequence[str] | None = None,
    pair_column: str | None = None,
    label_column: str | None = None,
    overwrite: bool = False,
) -> Export:
    """Writes `model` into the folder `out`, in a format of your choice, and returns its metrics.

    The result is checked against the float model on the text of `data`, and scored on `test`. With
    `min_agreement` or `min_accuracy`, `data` is fresh rows on which that guarantee is certified.
    """
    workspace = Workspace(out, overwrite, EXPORT_FILES.get(format, FILES))
    workspace.check_apart_from(model)

    from compress.budget import parse_bytes
    from compress.export.settings import ExportSettings
    from compress.native import format as native
    from compress.settings import parse
    from distill.commands.certify import teacher_to_agree_with
    from distill.commands.export.command import export_model
    from distill.commands.export.model import Model
    from distill.commands.export.precision import fit_precision
    from distill.config.sections import GuaranteeSettings
    from distill.config.sources import GENERATOR_TOLERANCE
    from distill.pipeline.native import build_runtime

    settings = dict(settings or {})
    targets = {"min_agreement": min_agreement, "min_accuracy": min_accuracy}
    promised = {key: settings.pop(f"guarantee.{key}", None) for key in targets}
    promised |= {key: value for key, value in targets.items() if value is not None}
    guarantee = parse(GuaranteeSettings, promised, "guarantee")
    if (teacher or max_calls is not None) and not guarantee.min_agreement:
        flag = "--teacher" if teacher else "--max-calls"
        raise DecoctError(f"decoct export takes {flag} only with --min-agreement. Add that, or remove it.")
    if other := [key for key in settings if not key.startswith("export.")]:
        raise DecoctError(f"decoct export takes only the keys of `export`, and not {other[0]!r}.")
    given = {key.removeprefix("export."): value for key, value in settings.items()}
    if given.get("format", format) != format:
        raise DecoctError(f"decoct export takes its format as --format {given['format']}, and not as a key.")
    given["format"] = format
    if precision:
        given["precision"] = precision
    # The saved arithmetic is what one machine's clock chose, so it is chosen again.
    defaults = dict(saved_section(expanded(model), "export"))
    defaults.pop("arithmetic", None)
    if format == "transformers":
        defaults["precision"] = "float32"
    checked = parse(ExportSettings, defaults | given, "export")
    most_bytes = None if max_size is None else parse_bytes(max_size)
    sources = {"data": as_sources(data), "test": as_sources(test)}
    text = join_column_names(text_column)
    columns = Columns(text, label_column, pair=pair_column, sheet=sheet, encoding=encoding)
    opened = Model.open(os.fspath(model), task_name(task) if task else None, prefix)
    opened = opened.with_pairs_from(sources["data"] + sources["test"], columns)
    if checked.is_native:
        native.check_shape(opened.student.config)
        native.check_tokenizer(opened.tokenizer)
        build_runtime(checked.format)
    if sources["data"] and sources["test"] and (columns.text or columns.pair or columns.label):
        # As in training, the flags name the columns of --data, and --test may have its own.
        first = read_examples(sources["data"][0], replace(opened.columns(columns), ignore_labels=True))
        columns = replace(columns, training_names=tuple(first.names))
    if opened.student.config.task.generates and "tolerance" not in defaults | given:
        checked = replace(checked, tolerance=GENERATOR_TOLERANCE)
    # A guarantee is of one file, so that file is kept unless another is asked for. A native model is that
    # file's twin, unless there is new text to quantise it on.
    may_keep = guarantee.is_asked or opened.has_threshold or (checked.is_native and not sources["data"])
    keeps_files = may_keep and opened.is_stored_as(given, most_bytes)
    if not keeps_files:
        checked = fit_precision(opened, checked, "precision" in given, most_bytes)
    reference = teacher_to_agree_with(expanded(model), opened.task, guarantee, teacher, max_calls)
    return export_model(
        opened, workspace, checked, most_bytes, sources, columns, guarantee, reference, keeps_files
    )
