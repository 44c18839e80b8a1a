"""Chooses the highest precision at which an export fits its format and `--max-size`."""

from dataclasses import replace

import numpy as np

from compress import cost
from compress.budget import Budget
from compress.errors import DecoctError
from compress.export import transformers_format
from compress.export.config import config_and_tokenizer_bytes
from compress.export.files import MAX_FILE_BYTES
from compress.export.settings import ExportSettings
from compress.export.tuning import CheckRows, Quantiser
from compress.model.presets import DEFAULT_PRESETS
from compress.size import size_bound, tokenizer_bytes
from distill.commands.export.model import Model
from distill.pipeline.export import check_exportable

_PRECISIONS: tuple[cost.Precision, ...] = ("float32", "float16", "int8", "int4")
# `cost.graph_bytes` overestimates a graph by less than a tenth of its size plus this.
_SLACK = 50_000


def fit_precision(
    model: Model, settings: ExportSettings, fixed: bool, most_bytes: int | None
) -> ExportSettings:
    """Returns `settings`, with the precision lowered until the model fits `most_bytes`, unless `fixed`."""
    config = model.student.config
    for_transformers = settings.format == "transformers"
    if model.spec.generates and (for_transformers or settings.weights == "int4"):
        raise DecoctError("A generator is exported for ONNX Runtime only, in int8, float16 or float32.")
    lowest: cost.Precision = "int8" if model.spec.generates else "int4"
    if for_transformers:
        _check_transformers_format(model, settings)
        lowest = "float16"
    if most_bytes is None:
        if not for_transformers:
            check_exportable(config, settings, Budget())
        return settings
    if fixed:
        lowest = settings.weights
    sizes = {}
    beside = config_and_tokenizer_bytes(config, model.labels, model.tokenizer)
    tokenizer = tokenizer_bytes(model.tokenizer, config, settings.format)
    for precision in _PRECISIONS[_PRECISIONS.index(settings.weights) : _PRECISIONS.index(lowest) + 1]:
        settings = replace(settings, precision=precision)
        if for_transformers:
            sizes[precision] = sum(map(len, model.transformers_files(precision).values()))
        elif settings.is_native:
            sizes[precision] = size_bound(config, model.labels, tokenizer, precision, settings.format)
        else:
            # Building a graph takes seconds, and its bound tells most cases apart.
            bound = beside + cost.graph_bytes(config, precision)
            if precision != lowest and bound > min(1.1 * most_bytes + _SLACK, MAX_FILE_BYTES):
                continue
            check_exportable(config, settings, Budget())
            sizes[precision] = beside + _graph_size(model, settings)
        if sizes[precision] <= most_bytes:
            return settings
    size, least = min((size, precision) for precision, size in sizes.items())
    raise DecoctError(
        f"The budget is too small: in {least} this model takes {size:,} bytes. Raise --max-size "
        f"from {most_bytes:,} to {size:,} or more, or make the model smaller with decoct prune."
    )


def _graph_size(model: Model, settings: ExportSettings) -> int:
    """Returns the real size of the ONNX file, before tuning raises any matrix's precision."""
    untimed = replace(settings, arithmetic="float") if settings.arithmetic == "auto" else settings
    text = CheckRows([[0]], np.zeros(model.student.config.vocab_size))
    return len(Quantiser(model.student.eval(), untimed, text).unchecked())


def _check_transformers_format(model: Model, settings: ExportSettings) -> None:
    if settings.weights not in ("float32", "float16"):
        raise DecoctError(f"--format transformers stores float32 or float16, not {settings.weights}.")
    if found := transformers_format.unsupported_settings(model.student.config):
        raise DecoctError(
            f"Neither BERT nor ALBERT in transformers can express {', '.join(found)}.\n"
            f"Train a preset that they can, such as --student {DEFAULT_PRESETS['transformers']}, or add "
            "--format transformers to decoct distill, search or prune. --format onnx takes any shape."
        )
