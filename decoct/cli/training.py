"""The commands that train one model, or compare many."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import decoct
from compress.errors import DecoctError
from decoct.cli.options import COLUMNS, GUARANTEE, REQUIRED, TEXT, argument, option, pairs, switch, takes

Made = TypeVar("Made")

_BUDGET = "max_params max_size max_latency threads"
_RECIPE = "recipe settings plugins seed device"
_TRACKING = "experiment name tags"


@takes(
    f"out teacher data val test {_BUDGET} minutes max_calls {GUARANTEE} from_ student baseline",
    f"format revision {_RECIPE} task metric prefix labels dimensions {COLUMNS} ignore_labels",
    f"{_TRACKING} overwrite",
    from_=option("OLD", "Update this model: its recipe, rows and answers, with --data added.", name="--from"),
    baseline=switch("--baseline", "Also train it on labels alone, into DIR-baseline."),
)
def distill(**flags: Any) -> None:
    """Train a tiny student from a teacher and some text.

    Example: decoct distill owner/model --data reviews.csv --max-size 1MB --out tiny
    """
    _train(decoct.distill, flags)


@takes(
    "out base data val test method minutes revision recipe settings seed device",
    f"task metric prefix {COLUMNS} {_TRACKING} overwrite",
    out=option("DIR", "The transformers folder to write.", default=REQUIRED),
    base=argument("A hub id or a folder; by default one for the language.", default=None),
    data=option("FILE", "Labelled rows. Repeatable.", list[Path]),
    method=option("NAME", "full, the default; or features, on a frozen base."),
)
def finetune(**flags: Any) -> None:
    """Make a teacher from a base model and labelled rows.

    Example: decoct finetune sentence-transformers/all-MiniLM-L6-v2 --data labelled.csv --out teacher
    """
    if made := _call(decoct.finetune, flags):
        print(*made.description(), f"The teacher is in {flags['out']}.", sep="\n")


@takes(f"out teacher data val test {_BUDGET} minutes student revision {_RECIPE} {TEXT} {_TRACKING} overwrite")
def pretrain(**flags: Any) -> None:
    """Make a general student from plain text, for --student.

    Example: decoct pretrain sentence-transformers/all-MiniLM-L6-v2 --data articles.txt --out general
    """
    _train(decoct.pretrain, flags)


@takes(
    f"model out data val test {_BUDGET} keep importance factorise tie teacher minutes {GUARANTEE}",
    f"format {_RECIPE} task metric labels dimensions {COLUMNS} ignore_labels {_TRACKING} overwrite",
    keep=option("SHARE", "Of the blocks' weights, such as 0.5.", float),
    importance=option("NAME", "taylor, the default; magnitude; or random."),
    factorise=option("N", "First narrow the embeddings to N numbers a token.", int),
    tie=option("N", "First make the layers share N blocks.", int),
    teacher=option("MODEL", "By default a student's own teacher, else MODEL."),
)
def prune(**flags: Any) -> None:
    """Cut a trained model down to a budget, and let it recover.

    Example: decoct prune owner/model --data reviews.csv --max-params 20M --out pruned
    """
    _train(decoct.prune, flags)


@takes(
    "out teacher data val test min_params max_params min_size max_size max_latency threads",
    f"objective trials minutes max_calls workers storage {GUARANTEE} student format revision {_RECIPE}",
    f"task metric prefix labels dimensions {COLUMNS} ignore_labels {_TRACKING} overwrite",
    out=option("DIR", "The folder for the study, its report and its models.", default=REQUIRED),
    min_params=option("COUNT", "The small end of the range, such as 150k."),
    min_size=option("BYTES", "The same, for a study of bytes."),
    min_agreement=option("SHARE", "Not for a search: set it afterwards, with export.", float),
    min_accuracy=option("SHARE", "The same.", float),
    objective=option("NAME", "latency or flops, to minimise as well as size."),
    trials=option("N", "Short runs; 24, or as many as --minutes allows.", int),
    workers=option("N", "Processes, which share the cores or the GPUs; 1 by default.", int, default=1),
    storage=option("URL", "postgresql://..., to share a study among machines."),
)
def search(out: str, plugins: list[Path] | None, **flags: Any) -> None:
    """Find the best student at each size, and train those in full.

    Example: decoct search owner/model --data reviews.csv --max-size 2MB --out study
    """
    arguments = _parse_pairs(flags)
    if _under_torchrun():
        raise DecoctError(
            "A search has its own processes. Leave out torchrun, and give --workers or --storage."
        )
    from distill.report.leaderboard import as_text

    study = decoct.search(out=out, plugins=plugins or [], **arguments)
    print(f"{as_text(study)}\nThe report is {Path(out, 'report.html')}.")
    if study.recommended:
        print(f"The recommended model is in {Path(out, study.recommended.relative_to(study.folder))}.")


@takes(
    f"file out settings plugins device {_TRACKING} overwrite",
    file=argument("A YAML file of data sets, variants and seeds.", Path),
    out=option("DIR", "The folder for the tables and the models.", default=REQUIRED),
    overwrite=switch("--overwrite", "Train again the runs whose settings changed."),
)
def sweep(**flags: Any) -> None:
    """Make an ablation table: variants by data sets by seeds.

    Example: decoct sweep examples/sweep.yaml --out ablation
    """
    if ablation := _call(decoct.sweep, flags):
        table = Path(flags["out"], "results.md")
        print(f"{ablation.markdown()}The table is {table}, and beside it in CSV, in LaTeX and as a chart.")


def _train(function: Callable[..., Any], flags: dict[str, Any]) -> None:
    from distill.report import closing, evaluation

    if result := _call(function, flags):
        print(closing.as_text(result, flags["out"]))
        if result.comparison:
            print(f"\n{evaluation.comparison_text(result.comparison)}")


def _call(function: Callable[..., Made], flags: dict[str, Any]) -> Made | None:
    """Runs the plugins and calls `function`. Under torchrun, later processes help the first and get None."""
    arguments = _parse_pairs(flags)
    if plugins := arguments.pop("plugins", None):
        from distill.losses.registry import run_plugins

        run_plugins(plugins)
    if not _under_torchrun():
        return function(**arguments)
    from distill.commands.worker import worker_loop
    from distill.host.processes import joined

    with joined() as group:
        if not group.rank:
            return function(**arguments)
        worker_loop(group)
    return None


def _under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1


def _parse_pairs(flags: dict[str, Any]) -> dict[str, Any]:
    return flags | {"settings": pairs(flags["settings"], "--set"), "tags": pairs(flags["tags"], "--tag")}
