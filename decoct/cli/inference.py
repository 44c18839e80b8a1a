"""The commands that run a model or read a file."""

import json
import os
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer

import decoct
from compress.errors import DecoctError
from compress.runtime.predictor import Predictor
from compress.runtime.tagger import entities
from compress.task import Input, sides
from decoct.cli.options import (
    IgnoreLabels,
    Json,
    LabelColumn,
    Metric,
    Model,
    Overwrite,
    PairColumn,
    Sheet,
    Task,
    TextColumn,
    Threads,
    flag,
    option,
    pairs,
)
from decoct.cli.streams import stdin_batches
from decoct.inference import check_takes_pairs, takes_pairs
from distill.answering import Answering
from distill.data.examples import Example
from distill.data.readers import Sheet as Rows
from distill.prediction_files import check_out, is_spreadsheet, save_lines, save_table, write_lines
from distill.report import evaluation
from distill.report.printable import printable
from distill.report.progress import note, warn


def predict(
    model: Model,
    text: Annotated[
        list[str] | None, typer.Argument(help="Texts; else --data, else the lines of stdin.")
    ] = None,
    data: Annotated[list[Path] | None, option("FILE", "A file of any length. Repeatable.")] = None,
    out: Annotated[
        Path | None, option("FILE", "JSON lines; or .csv, .tsv or .xlsx, with every input column.")
    ] = None,
    top_k: Annotated[int | None, option("N", "Also give the next likeliest labels, N in all.")] = None,
    min_score: Annotated[float | None, option("P", "Abstain where the probability is lower.")] = None,
    sheet: Sheet = None,
    text_column: TextColumn = None,
    pair_column: PairColumn = None,
    as_pairs: Annotated[bool, flag("--pairs", "Read pairs, with a model that does not say so.")] = False,
    threads: Threads = 1,
    overwrite: Overwrite = False,
) -> None:
    """Print one JSON line for each text, with its answer. A pair is two texts, or one with a tab in it.

    Example: decoct predict tiny "a quiet triumph"
    """
    if text and data:
        raise DecoctError("Give texts or --data, not both.")
    if text and len(text) == 1 and os.path.isfile(text[0]):  # noqa: PTH113 (pathlib's raises on a long text)
        warn(f"{text[0]} is read as a text. For the rows of that file, give --data.")
    if data:
        answers = decoct.predict(
            model,
            data,
            sheet=sheet,
            text_column=text_column,
            pair_column=pair_column,
            pairs=as_pairs,
            top_k=top_k,
            min_score=min_score,
            out=out,
            overwrite=overwrite,
            threads=threads,
        )
        write_lines(sys.stdout, [answers])
        return
    if text_column or pair_column or sheet:
        raise DecoctError(
            "--text-column, --pair-column and --sheet name parts of --data. Give that file too."
        )
    if out:
        check_out(out, overwrite, ())
    answering = Answering(predictor := decoct.load(model, threads), top_k, min_score)
    batches = _typed(predictor, text, as_pairs)
    if out and is_spreadsheet(out):
        save_table(out, answering.beside([Rows.of(list(chain.from_iterable(batches)))]))
    elif out:
        save_lines(out, map(answering.stream, batches))
    else:
        write_lines(sys.stdout, map(answering.stream, batches))


def evaluate(
    model: Model,
    data: Annotated[list[Path], option("FILE", "The rows to score. Repeatable.")],
    teacher: Annotated[str | None, option("MODEL", "Also score this model, and their agreement.")] = None,
    metric: Metric = None,
    by: Annotated[str | None, option("COLUMN", "Also score the rows of each value in this column.")] = None,
    settings: Annotated[
        list[str] | None,
        option("KEY=VALUE", "data.label_map.THEIRS=OURS, or tracking.row_text=false.", "--set"),
    ] = None,
    sheet: Sheet = None,
    text_column: TextColumn = None,
    pair_column: PairColumn = None,
    label_column: LabelColumn = None,
    ignore_labels: IgnoreLabels = False,
    threads: Threads = 1,
    as_json: Json = False,
) -> None:
    """Score a model on a file, and show where it goes wrong.

    Example: decoct evaluate tiny --data test.csv
    """
    given, prefix = pairs(settings, "--set"), "data.label_map."
    if (quotes := given.pop("tracking.row_text", "").lower()) not in ("", "true", "false"):
        raise DecoctError(f"tracking.row_text is true or false, not {quotes!r}.")
    if others := [key for key in given if not key.startswith(prefix)]:
        raise DecoctError(
            f"evaluate takes only --set {prefix}THEIRS=OURS and tracking.row_text, not {others[0]}."
        )
    result = decoct.evaluate(
        model,
        data,
        teacher=teacher,
        metric=metric,
        by=by,
        pair_column=pair_column,
        sheet=sheet,
        text_column=text_column,
        label_column=label_column,
        ignore_labels=ignore_labels,
        label_map={key.removeprefix(prefix): value for key, value in given.items()} or None,
        row_text=quotes == "true" if quotes else None,
        threads=threads,
    )
    print(evaluation.as_json(result) if as_json else evaluation.as_text(result))


def inspect(
    model: Model,
    text: Annotated[str, typer.Argument(help="The text to read.")],
    out: Annotated[Path, option("FILE", "The picture: .png, .svg or .pdf.")],
    pair: Annotated[str | None, typer.Argument(help="A pair's second text.")] = None,
    teacher: Annotated[str | None, option("MODEL", "Drawn beside it; by default its own teacher.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw each head's attention, and say which teacher layer each student layer resembles.

    Example: decoct inspect tiny "a quiet triumph" --out attention.png
    """
    result = decoct.inspect(model, text if pair is None else (text, pair), out, teacher, overwrite=overwrite)
    for (ours, theirs), row in zip(result.mapping.items(), result.similarity, strict=True):
        print(f"student layer {ours} resembles teacher layer {theirs} (CKA {row[theirs - 1]:.2f})")
    note(f"Wrote {result.out}.")


def data(
    file: Annotated[Path, typer.Argument(help="A data file, a folder for each class, or hf:OWNER/NAME.")],
    task: Task = None,
    sheet: Sheet = None,
    text_column: TextColumn = None,
    pair_column: PairColumn = None,
    label_column: LabelColumn = None,
    ignore_labels: IgnoreLabels = False,
    as_json: Json = False,
) -> None:
    """Show how a file is read.

    Example: decoct data reviews.csv
    """
    columns = {"pair_column": pair_column, "label_column": label_column, "sheet": sheet}
    table = decoct.data(file, task=task, text_column=text_column, ignore_labels=ignore_labels, **columns)
    if as_json:
        rows = [_shown(example) for example in table.examples]
        print(json.dumps(vars(table) | {"rows": len(rows), "examples": rows}))
        return
    print(*map(printable, table.describe().split("\n")), sep="\n")
    for example in table.examples[:3]:
        texts = " | ".join(f"{text[:80]!r}{'...' * (len(text) > 80)}" for text in sides(example.input))
        gold = f" -> {printable(_gold(example), 100)}" if example.has_gold else ""
        print(f"line {example.line}: {texts}{gold}")


def _typed(predictor: Predictor, texts: list[str] | None, as_pairs: bool) -> Iterator[Iterable[Input]]:
    """In batches: the arguments or, if there are none, the lines of stdin."""
    if as_pairs:
        check_takes_pairs(predictor)
    as_pairs |= predictor.task.pairs
    if texts and not any("\t" in text for text in texts):
        if as_pairs:
            return iter([_in_twos(texts)])
        if predictor.either and predictor.task.name == "regression" and len(texts) % 2 == 0:
            note("Each text is scored alone. For a model of pairs, such as a reranker, add --pairs.")
    batches = [texts] if texts else stdin_batches()
    return ([_input(line, predictor, as_pairs) for line in batch] for batch in batches)


def _in_twos(texts: list[str]) -> list[Input]:
    if len(texts) % 2:
        raise DecoctError(
            f"Pairs take an even number of texts, not {len(texts)}. Give each its second, and each in quotes."
        )
    return list(zip(texts[::2], texts[1::2], strict=True))


def _input(line: str, predictor: Predictor, as_pairs: bool) -> Input:
    first, tab, second = line.partition("\t")
    if as_pairs and line and not tab:
        raise DecoctError(f"A pair is two texts with a tab between them, and {line[:60]!r} has none.")
    return (first.strip(), second.strip()) if as_pairs or (tab and takes_pairs(predictor)) else line


def _gold(example: Example) -> str:
    if example.answers is not None:
        return "; ".join(dict.fromkeys(repr(answer.text) for answer in example.answers)) or "no answer"
    if example.tags is not None:
        words = example.text.split(" ")
        found = (f"{' '.join(words[first:stop])} ({kind})" for kind, first, stop in entities(example.tags))
        return "; ".join(found) or "no entities"
    return example.label or ", ".join(example.labels or ()) or "no labels"


def _shown(example: Example) -> dict[str, Any]:
    found = {key: getattr(example, key) for key in ("text", "pair", "label", "labels", "tags")}
    answers = None if example.answers is None else [answer._asdict() for answer in example.answers]
    return {key: value for key, value in (found | {"answers": answers}).items() if value is not None}
