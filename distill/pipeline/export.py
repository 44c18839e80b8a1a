"""Quantises a student, checks it against the float model, and writes the files that inference opens."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from compress import cost
from compress.budget import Budget
from compress.errors import DecoctError
from compress.export.config import config_and_tokenizer_bytes
from compress.export.files import check_graph_size
from compress.export.folder import save_student
from compress.export.settings import ExportSettings
from compress.export.tuning import CheckRows, GeneratorCheckRows, QuantisationReport, Quantiser
from compress.model.config import StudentConfig
from compress.model.forward import TorchSteps
from compress.model.student import Student
from compress.pruning.units import PruneSettings
from compress.runtime.folder import NATIVE_MODEL, inference_bytes
from compress.runtime.generator import generator_for
from compress.size import size_bound, tokenizer_bytes
from compress.task import Input
from distill.data.tokens import encode
from distill.host.progress import note, warn
from distill.pipeline.native import add_native_model, answers_as_the_graph

_CHECKED_ROWS, _COUNTED_ROWS, _NAMED = 6_000, 50_000, 4
# A generator is checked on so many FLOPs or so many new tokens, each with logits for a whole vocabulary.
_GENERATED_FLOPS, _GENERATED_TOKENS, _GENERATED_ROWS = 1e11, 2_000, 8


def export_student(
    folder: Path,
    student: Student,
    tokenizer: Tokenizer,
    labels: Sequence[str],
    *,
    settings: ExportSettings,
    budget: Budget,
    texts: Sequence[Input],
    checked: bool = True,
) -> QuantisationReport | None:
    """Writes the model's files. If `checked`, it tunes the quantisation on `texts`, and returns how.

    `texts` must have no test row, be in no order of length or label, and begin with the held-out ones.
    """
    check_exportable(student.config, settings, budget)
    student = student.cpu().eval()
    ids = encode(tokenizer, texts[:_CHECKED_ROWS])
    rows = [row.tolist() for row in ids]
    segments = None if ids.segments is None else [row.tolist() for row in ids.segment_rows]
    # The rows that earn a token more bits are not the ones on which that is checked.
    others = encode(tokenizer, texts[len(rows) // 2 :][:_COUNTED_ROWS] if settings.weights == "int4" else [])
    counts = np.bincount(others.values, minlength=student.config.vocab_size)
    rows = rows[: max(1, len(rows) // 2)] if len(others) else rows
    text = (
        _generated(student, tokenizer, rows, checked)
        if student.config.task.generates
        else CheckRows(rows, counts, segments)
    )
    tuner = Quantiser(student, settings, text, budget.threads)
    room = (budget.max_size or math.inf) - _bytes_beside_graph(student, tokenizer, labels, settings, tuner)
    graph, tuning = tuner.checked(room) if checked else (tuner.unchecked(room), None)
    save_student(folder, student, tokenizer, labels, graph)
    if settings.is_native:
        add_native_model(folder, settings.format)
    if tuning is not None:
        _check_size(inference_bytes(folder), budget)
        _report(tuning, settings)
        if settings.is_native and not answers_as_the_graph(folder, folder / NATIVE_MODEL, texts):
            raise DecoctError("The native runtime answers otherwise than this model. Use --format onnx.")
    return tuning


def _bytes_beside_graph(
    student: Student, tokenizer: Tokenizer, labels: Sequence[str], settings: ExportSettings, tuner: Quantiser
) -> int:
    """Returns what `--max-size` counts, less the graph. More bits cost a native file no more than that."""
    config = student.config
    if not settings.is_native:
        return config_and_tokenizer_bytes(config, labels, tokenizer)
    packed = tokenizer_bytes(tokenizer, config, settings.format)
    return size_bound(config, labels, packed, settings.weights, settings.format) - len(tuner.unchecked())


def check_exportable(
    config: StudentConfig, settings: ExportSettings, budget: Budget, prune: PruneSettings | None = None
) -> None:
    """Refuses a student that would be too large for a model folder, even after the pruning in `prune`."""
    size: float = cost.graph_bytes(config, settings.weights)
    # Under a latency limit, the student is exported and timed before its first cut.
    if prune and not budget.max_latency:
        parameters = cost.parameters(config)
        removed = (1 - (prune.keep or 1)) * cost.block_parameters(config)
        left = min(parameters - removed, budget.max_params or math.inf)
        size = min(size * left / parameters, budget.max_size or math.inf)
    check_graph_size(size, settings.weights)


def _generated(
    student: Student, tokenizer: Tokenizer, rows: list[list[int]], checked: bool
) -> GeneratorCheckRows:
    """Returns what a generator is checked on: its outputs for the rows, or a language model's rows."""
    generator, task = generator_for(tokenizer, TorchSteps(student), student.config.task), student.config.task
    if not checked:
        generator.generate_exactly(4)
    sources, targets = list[list[int]](), list[list[int]]()
    for start in range(0, len(rows), _GENERATED_ROWS):
        some = rows[start : start + _GENERATED_ROWS]
        for source, target in zip(some, generator.generate(some) if task.has_source else some, strict=True):
            if task.has_source:
                sources.append(source)
            targets.append([*generator.opening, *target][:-1][: student.config.max_length])
            new, read = (sum(map(len, each)) for each in (targets, sources))
            if new > _GENERATED_TOKENS or (new + read) * cost.flops(student.config, 1) > _GENERATED_FLOPS:
                return GeneratorCheckRows(targets, np.empty(0), sources=sources)
    return GeneratorCheckRows(targets, np.empty(0), sources=sources)


def _check_size(actual: int, budget: Budget) -> None:
    """Refuses files over `--max-size`, which would mean that the estimate of their size was too low."""
    if (most := budget.max_size) and actual > most:
        raise DecoctError(
            f"The exported model takes {actual:,} bytes, more than the {most:,} that it was sized for. "
            f"Repeat the command with --overwrite and a --max-size of {2 * most - actual:,}."
        )


def _report(tuning: QuantisationReport, settings: ExportSettings) -> None:
    if settings.arithmetic == "int8" and tuning.arithmetic != "int8":
        warn("--max-size has no room for the operators of int8 arithmetic, so the model computes in float.")
    if tuning.widened:
        named = [f"{name} ({form})" for name, form in tuning.widened.items()]
        rest = f", and {len(named) - _NAMED} more in metrics.json" if len(named) > _NAMED else ""
        note(
            f"In {settings.weights} throughout, the outputs moved by {tuning.first_drift:.2%}, and "
            f"{settings.tolerance:.2%} is allowed. These keep more bits: {', '.join(named[:_NAMED])}{rest}."
        )
    if tuning.drift > settings.tolerance:
        warn(
            f"Quantising moves the outputs by {tuning.drift:.2%}, over export.tolerance, and the budget has "
            "no room for more bits. decoct export with a larger --max-size would use them."
        )
