"""Writes an export's files, and checks that they answer as the model does."""

import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

from compress import cost
from compress.budget import Budget
from compress.errors import DecoctError
from compress.export.settings import ExportSettings
from compress.export.tuning import CheckRows
from compress.export.web_graphs import web_graphs
from compress.model.choices import differences
from compress.paths import expanded
from compress.runtime.folder import (
    CARD,
    CONFIG,
    EXPORT_FILES,
    FILES,
    INFERENCE_FILES,
    RECIPE,
    WEIGHTS,
    check_intact,
    inference_bytes,
    read_json,
)
from compress.runtime.predictor import Predictor
from compress.settings import changed_data, plain_data
from compress.task import Input
from distill.commands.certify import check_certifiable, fresh_certification, learnt_digests
from distill.commands.export.model import Model
from distill.config.sections import GuaranteeSettings
from distill.config.sources import absolute_name
from distill.data.rows import Rows
from distill.host.progress import note, warn
from distill.host.runtimes import open_shipped
from distill.host.workspace import Workspace
from distill.pipeline.certification import Certification, write_min_score
from distill.pipeline.export import export_student
from distill.pipeline.native import add_native_model
from distill.readers.examples import Columns, Source
from distill.readers.sources import read_examples
from distill.readers.table import Table
from distill.report.export import Export, export_card
from distill.report.origin import saved_recipe, saved_section, shareable_recipe
from distill.tasks.base import Task
from distill.teachers.answers.asker import Asker
from distill.teachers.backbone import load_backbone, torch_predictor, weights_digest

_TRANSFORMERS_CHECK_ROWS = 200
# Float32 arithmetic in another order moves a probability by about a millionth.
_FLOAT32_TOLERANCE = 1e-4


def export_model(
    model: Model,
    workspace: Workspace,
    settings: ExportSettings,
    most_bytes: int | None,
    sources: Mapping[str, Sequence[Source]],
    columns: Columns,
    guarantee: GuaranteeSettings,
    teacher: str | Asker | None,
    keeps_files: bool,
) -> Export:
    """Exports and checks a model, unless the folder already holds that export.

    `settings` come from `fit_precision`. `sources` has the `data` to check on and the `test` rows to score.
    Under a `guarantee`, `data` certifies the export instead. With `keeps_files`, nothing is quantised again.
    """
    files = model.transformers_files(settings.weights) if settings.format == "transformers" else None
    test = _test_rows(model, sources["test"], columns)
    certification, to_check_on = None, sources["data"]
    if guarantee.is_asked:
        check_certifiable(model.name, model.task, guarantee, settings.format)
        certification = fresh_certification(
            model.name, model.task, guarantee, sources["data"], model.columns(columns), test, teacher
        )
        to_check_on = ()
    tables = [] if keeps_files else _check_tables(model, to_check_on, columns)
    texts = _check_texts(model, tables)
    # Defaults are left out, so that a new setting changes no fingerprint.
    described: list[Any] = [changed_data(settings), changed_data(model.student.config), most_bytes]
    described += [model.labels, model.tokenizer.to_str(), texts, test.texts, test.labels.tolist()]
    if certification:
        described += [changed_data(guarantee), certification.rows.texts, certification.rows.labels.tolist()]
    if keeps_files:
        described += [read_json(expanded(model.name) / CONFIG), model.metrics.get("guarantee")]
    fingerprint = weights_digest(model.student, json.dumps(described, sort_keys=True))
    if workspace.finished(fingerprint):
        note(f"{workspace.out.name} already holds this export.")
        return Export.load(workspace.out)
    with workspace.open(fingerprint):
        folder = workspace.staging()
        text_kind = {"text": "real" if texts else "made-up"}
        if files is not None:
            for name, content in files.items():
                (folder / name).write_bytes(content)
            checked_on = (texts or model.made_up_texts())[:_TRANSFORMERS_CHECK_ROWS]
            _write_web_graphs(model, folder, checked_on, settings)
            exported = load_backbone(str(folder)).predictor()
            check = _check_agreement(exported, model, checked_on, settings) | text_kind
        else:
            if keeps_files:
                check = _copy_files(model, folder)
            else:
                check = _quantise(model, folder, settings, most_bytes, texts) | text_kind
            if keeps_files and settings.is_native:
                add_native_model(folder, settings.format)
            exported = open_shipped(folder)
        promised = _guarantee(model, folder, certification, keeps_files)
        if settings.is_native:
            # The model folder was only the way to the native file.
            for name in set(FILES) - set(EXPORT_FILES[settings.format]):
                (folder / name).unlink(missing_ok=True)
        if settings.format == "wasm":
            # This folder is made to be served.
            (folder / RECIPE).write_text(shareable_recipe(folder), encoding="utf-8")
        size = inference_bytes(folder) if files is None else sum(map(len, files.values()))
        # The transformers format has no familiarity output.
        config = model.student.config if files is None else replace(model.student.config, prototypes=0)
        result = Export(
            folder=workspace.out,
            format=settings.format,
            precision=settings.weights,
            params=cost.parameters(config),
            bytes=size,
            quantisation=check,
            request=fingerprint,
            task=model.spec.name,
            guarantee=promised,
            learnt_from=sorted({*learnt_digests(expanded(model.name)), *(table.digest for table in tables)}),
            scored_as=settings.weights if test else "float32",
            **(_test_score(model.task, exported, test) if test else _stored_score(model)),
        )
        result.save(folder)
        card = export_card(result, model.name, model.student.config, model.labels)
        (folder / CARD).write_text(card, encoding="utf-8", errors="replace")
        workspace.publish()
    return result


def _quantise(
    model: Model, folder: Path, settings: ExportSettings, most_bytes: int | None, texts: list[Input]
) -> dict[str, Any]:
    """Writes the model's files anew, with no threshold of an earlier guarantee. Returns how they check."""
    parts = model.student, model.tokenizer, model.labels
    budget, texts = Budget(max_size=most_bytes), texts or model.made_up_texts()
    tuning = export_student(folder, *parts, settings=settings, budget=budget, texts=texts)
    assert tuning is not None
    if model.has_threshold:
        write_min_score(folder, 0.0)
    _write_recipe(model, folder, replace(settings, arithmetic=tuning.arithmetic))
    return asdict(tuning)


def _write_web_graphs(model: Model, folder: Path, texts: list[Input], settings: ExportSettings) -> None:
    ids, segments = torch_predictor(model.student, model.tokenizer, model.labels).tokens(texts)
    for name, graph in web_graphs(
        model.student, CheckRows(ids, np.empty(0), segments), settings.tolerance
    ).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(graph)


def _copy_files(model: Model, folder: Path) -> dict[str, Any]:
    """Copies the model's files as they are. Returns how they checked when they were written."""
    source = expanded(model.name)
    check_intact(source, *INFERENCE_FILES)
    for name in (*INFERENCE_FILES, WEIGHTS, RECIPE):
        shutil.copyfile(source / name, folder / name)
    return model.metrics.get("quantisation", {})


def _guarantee(
    model: Model, folder: Path, certification: Certification | None, keeps_files: bool
) -> dict[str, Any]:
    """Certifies the files in `folder` if that was asked for, and returns the guarantee that they have."""
    if certification:
        return certification.certify(folder)
    own = model.metrics.get("guarantee", {})
    if keeps_files:
        return own if model.spec.trust and own.get("min_score") == model.spec.trust.min_score else {}
    if model.has_threshold:
        warn(
            "The model's guarantee and threshold were for its own file, and this export has neither. "
            "To certify it, add --min-agreement or --min-accuracy, and --data with fresh rows."
        )
    return {}


def _check_agreement(
    exported: Predictor, model: Model, texts: list[Input], settings: ExportSettings
) -> dict[str, Any]:
    """Checks that the files, as transformers' own classes read them, answer as the student does."""
    expected, actual = (
        [torch.from_numpy(row)[None] for row in each.run(each.tokens(texts))]
        for each in (torch_predictor(model.student, model.tokenizer, model.labels), exported)
    )
    moved, agreed = differences(model.spec, expected, actual)
    drift = float(moved.mean())
    if not drift <= (_FLOAT32_TOLERANCE if settings.weights == "float32" else settings.tolerance):
        raise DecoctError(
            f"In transformers, in {settings.weights}, this model moves {drift:.2%} of probability. "
            "Use --precision float32, or --format onnx."
        )
    agreement = float(agreed.float().mean())
    return {"arithmetic": "float", "drift": round(drift, 5), "agreement": agreement, "rows": len(texts)}


def _check_tables(model: Model, sources: Sequence[Source], columns: Columns) -> list[Table]:
    """Reads the files to check on: those given, or else the model's training data if it is there."""
    if not sources:
        saved = saved_section(expanded(model.name), "data")
        sources = [path for role in ("val", "train") for path in saved.get(role) or () if Path(path).exists()]
        columns = Columns(
            saved.get("text_column"),
            pair=saved.get("pair_column"),
            sheet=saved.get("sheet"),
            encoding=saved.get("encoding"),
        )
    if not sources:
        warn("The export is checked on made-up rows of the model's words. For real ones, add --data FILE.")
    columns = replace(model.columns(columns), ignore_labels=True, label=None)
    return [_read(source, columns) for source in sources]


def _check_texts(model: Model, tables: Sequence[Table]) -> list[Input]:
    """Returns the tables' distinct texts as the model was trained on them, shuffled."""
    examples = [example for table in tables for example in table.examples]
    rows = model.task.before_split(model.task.rows(examples, {}, training=True))
    texts = list(dict.fromkeys(model.task.for_training(rows, (), model.tokenizer).texts))
    return [texts[row] for row in np.random.default_rng(0).permutation(len(texts))]


def _test_rows(model: Model, sources: Sequence[Source], columns: Columns) -> Rows:
    label_map = saved_section(expanded(model.name), "data").get("label_map") or {}
    tables = [_read(source, replace(model.columns(columns), role="test")) for source in sources]
    rows = model.task.rows([example for table in tables for example in table.examples], label_map)
    if sources and not rows.labelled.any():
        raise DecoctError("--test has no labels to score against. Name their column with --label-column.")
    return rows


def _read(source: Source, columns: Columns) -> Table:
    table = read_examples(source, columns)
    # Text to check on is read without its labels, which does not mean that the file has none.
    note(table.describe(expects_labels=False))
    return table


def _test_score(task: Task, exported: Predictor, test: Rows) -> dict[str, Any]:
    score = task.score(task.decisions(exported, test), test.labels)
    return {"metric": score.metric, "score": score.score, "rows": score.rows, "scored_on": "test"}


def _stored_score(model: Model) -> dict[str, Any]:
    """Returns the stored score of the float weights, if any. The stored `score` is of another export."""
    stored = model.metrics
    score = stored.get("float_score", stored.get("score") if stored.get("scored_as") == "float32" else None)
    if score is None:
        return {}
    return {key: stored.get(key) for key in ("metric", "rows", "scored_on")} | {"score": score}


def _write_recipe(model: Model, folder: Path, settings: ExportSettings) -> None:
    """Writes the model's own recipe, with this export's settings."""
    saved = saved_recipe(expanded(model.name)) or {"teacher": {"name": absolute_name(model.name)}}
    text = yaml.safe_dump(saved | {"export": plain_data(settings)}, sort_keys=False, allow_unicode=True)
    (folder / RECIPE).write_text(text, encoding="utf-8")
