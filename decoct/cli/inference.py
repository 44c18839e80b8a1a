"""The commands that run a model or read a file."""

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

import decoct
from compress.errors import DecoctError
from compress.runtime.predictor import Predictor
from compress.task import Input
from decoct.cli.options import (
    IgnoreLabels,
    Json,
    LabelColumn,
    Metric,
    Model,
    Overwrite,
    PairColumn,
    Task,
    TextColumn,
    Threads,
    option,
    pairs,
)
from decoct.cli.streams import stdin_batches, write_json_lines
from distill.data.examples import Example
from distill.report.progress import warn


def predict(
    model: Model,
    text: Annotated[
        list[str] | None, typer.Argument(help="Texts; else --data, else the lines of stdin.")
    ] = None,
    data: Annotated[list[Path] | None, option("FILE", "A file of any length. Repeatable.")] = None,
    out: Annotated[Path | None, option("FILE", "Write the JSON lines here, not to stdout.")] = None,
    text_column: TextColumn = None,
    pair_column: PairColumn = None,
    threads: Threads = 1,
    overwrite: Overwrite = False,
) -> None:
    """Print one JSON line for each text, with its answer. A pair is two texts, or one with a tab in it.

    Example: decoct predict tiny "a quiet triumph"
    """
    if text and data:
        raise DecoctError("Give texts or --data, not both.")
    if out and out.resolve() in [path.resolve() for path in data or []]:
        raise DecoctError("--out is the same file as --data. Name another.")
    if text and len(text) == 1 and os.path.isfile(text[0]):  # noqa: PTH113 (pathlib's raises on a long text)
        warn(f"{text[0]} is read as a text. For the rows of that file, give --data.")
    if data:
        batches: Any = [
            decoct.predict(model, data, text_column=text_column, pair_column=pair_column, threads=threads)
        ]
    else:
        predictor = decoct.load(model, threads)
        lines = [_in_twos(text) if predictor.task.pairs else text] if text else stdin_batches()
        batches = (predictor.stream(_input(line, predictor) for line in batch) for batch in lines)
    write_json_lines(batches, out, overwrite)


def evaluate(
    model: Model,
    data: Annotated[list[Path], option("FILE", "The rows to score. Repeatable.")],
    teacher: Annotated[str | None, option("MODEL", "Also score this model, and their agreement.")] = None,
    metric: Metric = None,
    settings: Annotated[list[str] | None, option("KEY=VALUE", "data.label_map.THEIRS=OURS", "--set")] = None,
    text_column: TextColumn = None,
    pair_column: PairColumn = None,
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
        metric=metric,
        pair_column=pair_column,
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
    file: Annotated[Path, typer.Argument(help="CSV, TSV, JSON Lines, CoNLL, SQuAD or plain text.")],
    task: Task = None,
    text_column: TextColumn = None,
    pair_column: PairColumn = None,
    label_column: LabelColumn = None,
    ignore_labels: IgnoreLabels = False,
    as_json: Json = False,
) -> None:
    """Show how a file is read.

    Example: decoct data reviews.csv
    """
    columns = {"text_column": text_column, "pair_column": pair_column, "label_column": label_column}
    table = decoct.data(file, task=task, ignore_labels=ignore_labels, **columns)
    if as_json:
        rows = [_shown(example) for example in table.examples]
        print(json.dumps(vars(table) | {"rows": len(rows), "examples": rows}))
        return
    print(table.describe())
    for example in table.examples[:3]:
        label = "" if example.label is None else f" -> {example.label}"
        print(f"line {example.line}: {example.text[:80]!r}{'...' * (len(example.text) > 80)}{label}")


def _in_twos(texts: list[str]) -> list[str]:
    """Arguments that hold no tab make pairs with their neighbours."""
    if any("\t" in text for text in texts):
        return texts
    if len(texts) % 2:
        raise DecoctError(f"This model reads pairs, so it takes an even number of texts, not {len(texts)}.")
    return [f"{first}\t{second}" for first, second in zip(texts[::2], texts[1::2], strict=True)]


def _input(line: str, predictor: Predictor) -> Input:
    first, tab, second = line.partition("\t")
    if predictor.task.pairs and line and not tab:
        raise DecoctError(f"This model reads pairs: two texts with a tab between them, not {line[:60]!r}.")
    return (
        (first, second)
        if predictor.task.pairs or (tab and predictor.task.continuous and predictor.either)
        else line
    )


def _shown(example: Example) -> dict[str, Any]:
    found = {key: getattr(example, key) for key in ("text", "pair", "label", "labels", "tags")}
    answers = None if example.answers is None else [answer._asdict() for answer in example.answers]
    return {key: value for key, value in (found | {"answers": answers}).items() if value is not None}
