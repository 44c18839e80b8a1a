"""The commands that use a model or read a file. Each imports its own parts, so that --help is quick."""

import json
import os
import sys
from pathlib import Path
from typing import Any

import decoct
from compress.errors import DecoctError
from decoct.cli import options
from decoct.cli.options import COLUMNS, REQUIRED, TEXT, argument, option, switch, takes

# The flags that say how to load a model: the keywords of `decoct.load`.
_LOADING = "task prefix beams max_new_tokens threads"
_THREADS = option("N", "CPU threads for a decoct model; 1 by default.", int, default=1)


@takes(
    f"model text data out top_k min_score {TEXT} pair_column pairs {_LOADING} overwrite",
    "fallback fallback_timeout max_calls",
    text=argument("Texts; else --data, else the lines of stdin.", list[str], default=None),
    data=option("FILE", "A file of any length. Repeatable.", list[Path]),
    out=option("FILE", "JSON lines; or .csv, .tsv or .xlsx, with every input column.", Path),
    top_k=option("N", "Also give the next likeliest labels, N in all.", int),
    min_score=option("P", "Abstain where the probability is lower.", float),
    pairs=switch("--pairs", "Read pairs, with a model that does not say so."),
    threads=_THREADS,
)
def predict(
    model: str, text: list[str] | None, data: list[Path] | None, out: Path | None, **flags: Any
) -> None:
    """Answer each text, in one JSON line. A pair is two texts, or one with a tab in it.

    Example: decoct predict tiny "a quiet triumph"
    """
    from decoct.cli.texts import answer_texts
    from decoct.inference import load_fallback, load_predictor
    from distill.commands.predict import PredictionFilter, check_out, write_lines
    from distill.host.progress import warn

    if text and data:
        raise DecoctError("Give texts or --data, not both.")
    if text and len(text) == 1 and os.path.isfile(text[0]):  # noqa: PTH113 (pathlib's raises on a long text)
        warn(f"{text[0]} is read as a text. For the rows of that file, give --data.")
    if data:
        write_lines(sys.stdout, [decoct.predict(model, data, out=out, **flags)])
        return
    if flags["text_column"] or flags["pair_column"] or flags["sheet"]:
        raise DecoctError(
            "--text-column, --pair-column and --sheet name parts of --data. Give that file too."
        )
    if out:
        check_out(out, flags["overwrite"], ())
    predictor = load_predictor(model, **{name: flags[name] for name in _LOADING.split()})
    answering = PredictionFilter(predictor, flags["top_k"], flags["min_score"])
    fallback_flags = (
        flags[name] for name in ("fallback", "fallback_timeout", "threads", "max_calls", "top_k")
    )
    answering.fallback = load_fallback(predictor, model, *fallback_flags)
    answer_texts(answering, text, flags["pairs"], out, flags["encoding"])


@takes(
    "model data teacher max_calls against metric by out overwrite settings",
    f"{COLUMNS} ignore_labels {_LOADING} as_json",
    data=option("FILE", "The rows to score. Repeatable.", list[Path], default=REQUIRED),
    teacher=option("TEACHER", "Also score this model, LLM, function or file, and their agreement."),
    against=option("OLD", "An older model: what was fixed, what broke, and whether it is chance."),
    out=option("FILE", "Also write the report as one .html page.", Path),
    by=option("COLUMN", "Also score the rows of each value in this column."),
    settings=option(
        "KEY=VALUE", "data.label_map.THEIRS=OURS, or tracking.row_text=false.", list[str], name="--set"
    ),
    threads=_THREADS,
)
def evaluate(settings: list[str] | None, as_json: bool, **flags: Any) -> None:
    """Score a model on a file, and show where it goes wrong.

    Example: decoct evaluate tiny --data test.csv
    """
    from distill.report import evaluation

    given = options.pairs(settings, "--set")
    mapped = "data.label_map."
    row_text_value = given.pop("tracking.row_text", "").lower()
    if row_text_value not in ("", "true", "false"):
        raise DecoctError(f"tracking.row_text is true or false, not {row_text_value!r}.")
    if others := [key for key in given if not key.startswith(mapped)]:
        raise DecoctError(
            f"evaluate takes only --set {mapped}THEIRS=OURS and tracking.row_text, not {others[0]}."
        )
    label_map = {key.removeprefix(mapped): value for key, value in given.items()} or None
    row_text = row_text_value == "true" if row_text_value else None
    result = decoct.evaluate(**flags, label_map=label_map, row_text=row_text)
    print(evaluation.as_json(result) if as_json else evaluation.as_text(result))


@takes(
    "model text out pair teacher overwrite",
    text=argument("The text to read."),
    out=option("FILE", "The picture: .png, .svg or .pdf.", Path, default=REQUIRED),
    pair=argument("A pair's second text.", default=None),
    teacher=option("MODEL", "Drawn beside it; by default its own teacher."),
)
def inspect(text: str, pair: str | None, **flags: Any) -> None:
    """Draw each head's attention. Says which teacher layer each student layer resembles.

    Example: decoct inspect tiny "a quiet triumph" --out attention.png
    """
    from distill.host.progress import note

    result = decoct.inspect(text=text if pair is None else (text, pair), **flags)
    for (layer, closest), row in zip(result.mapping.items(), result.similarity, strict=True):
        print(f"student layer {layer} resembles teacher layer {closest} (CKA {row[closest - 1]:.2f})")
    note(f"Wrote {result.out}.")


@takes(
    f"file task {COLUMNS} ignore_labels as_json",
    file=argument("A data file, a folder for each class, or hf:OWNER/NAME.", Path),
)
def data(file: Path, as_json: bool, **flags: Any) -> None:
    """Show how a file is read.

    Example: decoct data reviews.csv
    """
    from decoct.cli.rows import show

    show(decoct.data(file, **flags), as_json)


@takes(
    f"models data batch length runtime device threads seconds {TEXT} as_json attach run",
    models=argument("decoct model folders, transformers folders or hub ids.", list[str], None, "MODEL..."),
    data=option("FILE", "Real text; else random tokens. Repeatable.", list[Path]),
    batch=option("N,N", "Batch sizes beside 1; 16 by default.", list[str]),
    length=option("N,N", "Tokens a row, without --data; 32 by default.", list[str]),
    runtime=option("NAME,NAME", "Only these, such as onnx or torch.", list[str]),
    device=option("NAME", "cpu, the default; cuda or cuda:N.", default="cpu"),
    threads=option("N", "CPU threads for each model; 1 by default.", int, default=1),
    seconds=option("N", "The time for all the timing; 20 by default.", float, default=20.0),
    attach=option("FILE", "Log an earlier --json to its models' MLflow runs.", Path),
    run=option("ID", "With --attach: log to this run."),
)
def bench(
    models: list[str] | None, as_json: bool, attach: Path | None, run: str | None, **flags: Any
) -> None:
    """Time models side by side. Gives latency, throughput, memory and load time.

    Example: decoct bench owner/model tiny --data reviews.csv
    """
    if attach:
        if models:
            raise DecoctError(
                "--attach takes no models. First measure them: decoct bench MODEL --json > FILE"
            )
        for run_id, model in decoct.attach_bench(attach, run).items():
            print(f"The measurements of {model} are in run {run_id}.")
        return
    if run:
        raise DecoctError("--run says where --attach FILE logs to. Add that, or leave --run out.")
    flags["runtime"] = _split_commas(flags["runtime"])
    flags |= {name: _numbers(flags[name], f"--{name}") for name in ("batch", "length")}
    entries = decoct.bench(models or [], **flags)

    from distill.commands.bench.table import as_text

    print(json.dumps(entries, indent=1) if as_json else as_text(entries))


def _split_commas(values: list[str] | None) -> list[str]:
    return [part.strip() for value in values or [] for part in value.split(",")]


def _numbers(values: list[str] | None, name: str) -> list[int]:
    try:
        return [int(part) for part in _split_commas(values)]
    except ValueError:
        typed = ",".join(values or [])
        raise DecoctError(f"{name} takes whole numbers, such as 8,32, not {typed!r}.") from None


@takes(
    f"model out format precision max_size {options.GUARANTEE} teacher max_calls data test",
    f"settings task prefix {COLUMNS} overwrite",
    teacher=option("MODEL", "For --min-agreement; by default the model's own."),
    out=option("DIR", "The folder to write.", default=REQUIRED),
    format=option(
        "NAME", "onnx, the default; native, wasm or transformers.", default="onnx", offers=options.formats
    ),
    precision=option("NAME", "int8, int4 (the token table), float16 or float32.", offers=options.precisions),
    data=option(
        "FILE", "Text to check on, by default the model's own; or fresh rows to certify on.", list[Path]
    ),
)
def export(out: str, settings: list[str] | None, **flags: Any) -> None:
    """Write a model for ONNX Runtime, C, WebAssembly or transformers. It is checked as it is made.

    Example: decoct export tiny --format onnx --max-size 800kB --out exported
    """
    result = decoct.export(out=out, settings=options.pairs(settings, "--set"), **flags)
    print(*result.description(), f"The model is in {out}.", sep="\n")


@takes(
    "model repository public",
    model=argument("A model folder, or an export."),
    repository=argument("OWNER/NAME on the Hub; it is made if need be."),
    public=switch("--public", "Let anyone download it."),
)
def push(**flags: Any) -> None:
    """Upload a model to the Hugging Face Hub, privately.

    Example: decoct push tiny owner/tiny
    """
    print(f"The model is at {decoct.push(**flags)}.")
