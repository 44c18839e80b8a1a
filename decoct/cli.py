"""The command line. Each command is a thin wrapper over one public function."""

import errno
import json
import os
import runpy
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

import decoct
from compress.errors import DecoctError
from decoct.streams import stdin_batches, write_json_lines
from distill.report.progress import warn

app = typer.Typer(
    help="Distil a large Transformer into a tiny one.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _option(metavar: str, help: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, show_default=False)


def _flag(name: str, help: str) -> Any:
    return typer.Option(name, help=help)


Model = Annotated[str, typer.Argument(help="A decoct model folder, a transformers folder or a hub id.")]
TextColumn = Annotated[str | None, _option("NAME", "The text's column, by header or by number from 1.")]
LabelColumn = Annotated[str | None, _option("NAME", "The labels' column, by header or by number from 1.")]
IgnoreLabels = Annotated[bool, _flag("--ignore-labels", "Use only the text.")]
Threads = Annotated[int, _option("N", "CPU threads for a decoct model; 1 by default.")]
Json = Annotated[bool, _flag("--json", "Print JSON.")]
Overwrite = Annotated[bool, _flag("--overwrite", "Replace what is at --out.")]


@app.command()
def distill(
    out: Annotated[str, _option("DIR", "The model folder to write.")],
    teacher: Annotated[str | None, typer.Argument(help="A fine-tuned classifier: hub id or folder.")] = None,
    data: Annotated[
        list[Path] | None, _option("FILE", "Text to learn from, labelled or not. Repeatable.")
    ] = None,
    val: Annotated[
        list[Path] | None, _option("FILE", "Validation rows; by default held out of --data.")
    ] = None,
    test: Annotated[
        list[Path] | None, _option("FILE", "Rows that steer nothing and are scored once.")
    ] = None,
    max_params: Annotated[str | None, _option("COUNT", "The most parameters, such as 1M.")] = None,
    max_size: Annotated[
        str | None, _option("BYTES", "The most bytes that inference opens, such as 1MB.")
    ] = None,
    minutes: Annotated[float | None, _option("N", "A limit on the whole command's time.")] = None,
    student: Annotated[
        str | None, _option("NAME", "A preset, or a pretrained checkpoint to start from.")
    ] = None,
    recipe: Annotated[str | None, _option("FILE", "A YAML file, or tinybert, albert or labels-only.")] = None,
    settings: Annotated[list[str] | None, _option("KEY=VALUE", "A recipe key. Repeatable.", "--set")] = None,
    plugin: Annotated[
        list[Path] | None, _option("FILE", "A Python file to run, which registers losses.")
    ] = None,
    seed: Annotated[int | None, _option("N", "Seeds the weights, the dropout and the batches.")] = None,
    device: Annotated[
        str | None, _option("NAME", "cpu, cuda or cuda:N; by default a GPU if there is one.")
    ] = None,
    task: Annotated[str | None, _option("NAME", "classification, the default.")] = None,
    text_column: TextColumn = None,
    label_column: LabelColumn = None,
    ignore_labels: IgnoreLabels = False,
    experiment: Annotated[str | None, _option("NAME", "The MLflow experiment.")] = None,
    name: Annotated[str | None, _option("NAME", "The MLflow run's name; by default the folder's.")] = None,
    tag: Annotated[list[str] | None, _option("KEY=VALUE", "An MLflow tag. Repeatable.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Train a tiny student from a teacher and some text.

    Example: decoct distill owner/model --data reviews.csv --max-size 1MB --out tiny
    """
    from distill.report.summary import as_text

    for path in plugin or []:
        if not path.is_file():
            raise DecoctError(
                f"--plugin {path} is not a file. Give the Python file that registers your loss."
            )
        runpy.run_path(str(path), run_name=f"decoct_plugin_{path.stem}")
    result = decoct.distill(
        teacher,
        data or None,
        out,
        student=student,
        val=val or None,
        test=test or None,
        max_params=max_params,
        max_size=max_size,
        minutes=minutes,
        recipe=recipe,
        settings=_pairs(settings, "--set"),
        seed=seed,
        device=device,
        task=task,
        text_column=text_column,
        label_column=label_column,
        ignore_labels=ignore_labels,
        experiment=experiment,
        name=name,
        tags=_pairs(tag, "--tag"),
        overwrite=overwrite,
    )
    print(f"{as_text(result)}\nThe model is in {out}.")


@app.command()
def predict(
    model: Model,
    text: Annotated[
        list[str] | None, typer.Argument(help="Texts; else --data, else the lines of stdin.")
    ] = None,
    data: Annotated[list[Path] | None, _option("FILE", "A file of any length. Repeatable.")] = None,
    out: Annotated[Path | None, _option("FILE", "Write the JSON lines here, not to stdout.")] = None,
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


@app.command()
def evaluate(
    model: Model,
    data: Annotated[list[Path], _option("FILE", "The rows to score. Repeatable.")],
    teacher: Annotated[str | None, _option("MODEL", "Also score this model, and their agreement.")] = None,
    settings: Annotated[list[str] | None, _option("KEY=VALUE", "data.label_map.THEIRS=OURS", "--set")] = None,
    text_column: TextColumn = None,
    label_column: LabelColumn = None,
    ignore_labels: IgnoreLabels = False,
    threads: Threads = 1,
    as_json: Json = False,
) -> None:
    """Score a model on a file.

    Example: decoct evaluate tiny --data test.csv
    """
    given, prefix = _pairs(settings, "--set"), "data.label_map."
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


@app.command()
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


@app.command()
def ui(port: Annotated[int, _option("N", "5000 by default.")] = 5000) -> None:
    """Show every run in MLflow's dashboard, on this machine only."""
    decoct.ui(port)


def _pairs(items: list[str] | None, flag: str) -> dict[str, str]:
    pairs = {}
    for item in items or []:
        key, equals, value = item.partition("=")
        if not equals or not key.strip():
            raise DecoctError(f"{flag} takes KEY=VALUE, not {item!r}.")
        pairs[key.strip()] = value.strip()
    return pairs


def main() -> None:
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="decoct")
    except DecoctError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        # A full disk, say: no mistake in the command, and nothing that a traceback would explain.
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        print(f"error: {error.strerror}. Make room, and repeat the command to resume.", file=sys.stderr)
        sys.exit(1)
