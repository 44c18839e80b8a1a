"""The commands that run a model or read a file."""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

import decoct
from compress.errors import DecoctError
from decoct.cli.options import (
    IgnoreLabels,
    Json,
    LabelColumn,
    Model,
    Overwrite,
    TextColumn,
    Threads,
    option,
    pairs,
)
from decoct.cli.streams import stdin_batches, write_json_lines
from distill.report.progress import warn


def predict(
    model: Model,
    text: Annotated[
        list[str] | None, typer.Argument(help="Texts; else --data, else the lines of stdin.")
    ] = None,
    data: Annotated[list[Path] | None, option("FILE", "A file of any length. Repeatable.")] = None,
    out: Annotated[Path | None, option("FILE", "Write the JSON lines here, not to stdout.")] = None,
    text_column: TextColumn = None,
    threads: Threads = 1,
    overwrite: Overwrite = False,
) -> None:
    """Print one JSON line for each text, with its label and score.

    Example: decoct predict tiny "a quiet triumph"
    """
    if text and data:
        raise DecoctError("Give texts or --data, not both.")
    if out and out.resolve() in [path.resolve() for path in data or []]:
        raise DecoctError("--out is the same file as --data. Name another.")
    if text and len(text) == 1 and os.path.isfile(text[0]):  # noqa: PTH113 (pathlib's raises on a long text)
        warn(f"{text[0]} is read as a text. For the rows of that file, give --data.")
    if data:
        batches: Any = [decoct.predict(model, data, text_column=text_column, threads=threads)]
    else:
        batches = map(decoct.load(model, threads).stream, [text] if text else stdin_batches())
    write_json_lines(batches, out, overwrite)


def evaluate(
    model: Model,
    data: Annotated[list[Path], option("FILE", "The rows to score. Repeatable.")],
    teacher: Annotated[str | None, option("MODEL", "Also score this model, and their agreement.")] = None,
    settings: Annotated[list[str] | None, option("KEY=VALUE", "data.label_map.THEIRS=OURS", "--set")] = None,
    text_column: TextColumn = None,
    label_column: LabelColumn = None,
    ignore_labels: IgnoreLabels = False,
    threads: Threads = 1,
    as_json: Json = False,
) -> None:
    """Score a model on a file.

    Example: decoct evaluate tiny --data test.csv
    """
    given, prefix = pairs(settings, "--set"), "data.label_map."
    if others := [key for key in given if not key.startswith(prefix)]:
        raise DecoctError(f"evaluate takes only --set {prefix}THEIRS=OURS, not {others[0]}.")
    result = decoct.evaluate(
        model,
        data,
        teacher=teacher,
        text_column=text_column,
        label_column=label_column,
        ignore_labels=ignore_labels,
        label_map={key.removeprefix(prefix): value for key, value in given.items()} or None,
        threads=threads,
    )
    if as_json:
        print(json.dumps({key: value for key, value in asdict(result).items() if value is not None}))
        return
    low, high = result.interval
    print(
        f"{result.metric} {result.score:.2%} on {result.rows:,} rows (95% interval {low:.1%} to {high:.1%})"
    )
    if teacher and result.metric != "agreement":
        print(f"teacher {result.teacher_score:.2%}; agreement {result.agreement:.2%}")


def data(
    file: Annotated[Path, typer.Argument(help="CSV, TSV, JSON Lines or plain text.")],
    text_column: TextColumn = None,
    label_column: LabelColumn = None,
    ignore_labels: IgnoreLabels = False,
    as_json: Json = False,
) -> None:
    """Show how a file is read.

    Example: decoct data reviews.csv
    """
    table = decoct.data(file, text_column=text_column, label_column=label_column, ignore_labels=ignore_labels)
    if as_json:
        rows = [{"text": e.text} | ({} if e.label is None else {"label": e.label}) for e in table.examples]
        print(json.dumps(vars(table) | {"rows": len(rows), "examples": rows}))
        return
    print(table.describe())
    for example in table.examples[:3]:
        label = "" if example.label is None else f" -> {example.label}"
        print(f"line {example.line}: {example.text[:80]!r}{'...' * (len(example.text) > 80)}{label}")
