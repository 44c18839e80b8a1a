"""Declares the commands' arguments and flags, and holds those that several commands share."""

from collections.abc import Callable
from inspect import Parameter, Signature
from pathlib import Path
from typing import Any, NamedTuple, get_args

import typer

import distill
from compress.errors import DecoctError
from compress.task import TASK_TABLE

# Typer's default for what must be given.
REQUIRED = ...


class Flag(NamedTuple):
    """A flag or an argument: the type of its value, and Typer's description of it."""

    kind: Any
    info: Any


def option(
    metavar: str, help: str, kind: Any = str, default: Any = None, *, name: str = "", offers: Any = None
) -> Flag:
    """Declares a flag that takes a value. `offers` is a function that lists values for shell completion."""
    names = [name] if name else []
    info = typer.Option(
        default, *names, metavar=metavar, help=help, show_default=False, autocompletion=offers
    )
    return Flag(kind, info)


def switch(name: str, help: str) -> Flag:
    return Flag(bool, typer.Option(False, name, help=help))


def argument(help: str, kind: Any = str, default: Any = REQUIRED, metavar: str | None = None) -> Flag:
    return Flag(kind, typer.Argument(default, help=help, metavar=metavar))


def takes(*lines: str, **own: Flag) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a command the flags that `lines` name, in that order: from `own`, or else from `SHARED`.

    Typer reads a command's flags from its signature, so this writes one. The values come as keywords.
    """
    flags = {name: own.get(name) or SHARED[name] for name in " ".join(lines).split()}

    def declare(command: Any) -> Any:
        parameters = [Parameter(name, Parameter.KEYWORD_ONLY, default=flags[name].info) for name in flags]
        command.__signature__ = Signature(parameters)
        command.__annotations__ = {name: flag.kind for name, flag in flags.items()}
        return command

    return declare


# These list a flag's values for shell completion, importing only when asked, and never torch.
def formats() -> list[str]:
    from compress.export import settings

    return list(get_args(settings.Format))


def precisions() -> list[str]:
    from compress import cost

    return list(get_args(cost.Precision))


def _presets(incomplete: str) -> list[str]:
    from compress.model.presets import PRESETS

    return [*PRESETS, *_paths(incomplete)]


def _recipes(incomplete: str) -> list[str]:
    built_in = Path(distill.__file__).parent.glob("config/built_in/*.yaml")
    return [*sorted(path.stem for path in built_in), *_paths(incomplete)]


def _paths(typed: str) -> list[str]:
    """Lists the files here. A shell offers them only if nothing else is, so a preset would hide them."""
    return sorted(path.name for path in Path().iterdir() if typed or not path.name.startswith("."))


_TASK_HELP = f"One of {', '.join(TASK_TABLE)}; by default the teacher's, or else the data's."
# By the name of the public functions' parameter, which with hyphens is also the flag's unless one is given.
SHARED = {
    "model": argument("A decoct model folder, a transformers folder or a hub id."),
    "teacher": argument(
        "A hub id, a folder, openai:MODEL, FILE.py:FUNCTION or a file of answers. "
        "From a base model, or none, labels make one.",
        default=None,
    ),
    "out": option("DIR", "The model folder to write.", default=REQUIRED),
    "overwrite": switch("--overwrite", "Replace what is at --out."),
    "as_json": switch("--json", "Print JSON."),
    "data": option("FILE", "Text to learn from, labelled or not. Repeatable.", list[Path]),
    "val": option("FILE", "Validation rows; by default held out of --data.", list[Path]),
    "test": option("FILE", "Held-out rows, scored once at the end.", list[Path]),
    "sheet": option("NAME", "A workbook's sheet, by name or by number from 1."),
    "encoding": option("NAME", "That of text which is not Unicode, such as cp1250."),
    "text_column": option(
        "NAME", "The text's column, by header or by number from 1. Repeat it to join several.", list[str]
    ),
    "pair_column": option("NAME", "The column of a pair's second text."),
    "label_column": option("NAME", "The labels' column, by header or by number from 1."),
    "ignore_labels": switch("--ignore-labels", "Use only the text."),
    "max_params": option("COUNT", "The most parameters, such as 1M."),
    "max_size": option("BYTES", "The most bytes that inference opens, such as 1MB."),
    "max_latency": option("TIME", "The most for p95 from text to answer, such as 5ms."),
    "threads": option("N", "The CPU threads that --max-latency counts on; 1 by default.", int),
    "minutes": option("N", "A limit on the whole command's time.", float),
    "min_agreement": option(
        "SHARE", "Guarantee that so many trusted answers are the teacher's: 0.97.", float
    ),
    "min_accuracy": option("SHARE", "Guarantee that so many trusted answers are right.", float),
    "student": option("NAME", "A preset, or a pretrained checkpoint to start from.", offers=_presets),
    "format": option("NAME", "native, wasm or transformers: fit the student to that export.", offers=formats),
    "revision": option("REV", "The teacher's or base's branch, tag or commit on the hub."),
    "recipe": option("FILE", "A YAML file, or a built-in one such as tinybert.", offers=_recipes),
    "settings": option("KEY=VALUE", "A recipe key. Repeatable.", list[str], name="--set"),
    "plugins": option("FILE", "A Python file to run, which registers losses.", list[Path], name="--plugin"),
    "seed": option("N", "Seeds the weights, the dropout and the batches.", int),
    "device": option("NAME", "cpu, cuda, cuda:N or mps; by default CUDA if it is there."),
    "task": option("NAME", _TASK_HELP, offers=lambda: list(TASK_TABLE)),
    "metric": option("NAME", "What to score and choose by, such as macro_f1."),
    "prefix": option("TEXT", "A T5's instruction, such as \"summarize: \", or an embedder's prompt."),
    "labels": option("A,B", "For an LLM, a function or an NLI model: names, or a file that describes them."),
    "max_calls": option("N", "The most texts to ask an LLM or a function about; 2,000 by default.", int),
    "dimensions": option("N", "For embeddings: fewer numbers than the teacher gives.", int),
    "beams": option("N", "For a generator: beam search, N wide. By default greedy.", int),
    "max_new_tokens": option("N", "For a generator: the most new tokens.", int),
    "fallback": option("TEACHER", "Answers the untrusted rows: any teacher, or a decoct serve's address."),
    "fallback_timeout": option("N", "Seconds to wait for it; 10 by default.", float, default=10.0),
    "experiment": option("NAME", "The MLflow experiment."),
    "name": option("NAME", "The MLflow run's name; by default the folder's."),
    "tags": option("KEY=VALUE", "An MLflow tag. Repeatable.", list[str], name="--tag"),
}
# Groups of them, for `takes`.
GUARANTEE = "min_agreement min_accuracy"
TEXT = "sheet encoding text_column"
COLUMNS = f"{TEXT} pair_column label_column"


def pairs(items: list[str] | None, name: str) -> dict[str, str]:
    """Parses the KEY=VALUE items of the flag `name`."""
    found = {}
    for item in items or []:
        key, equals, value = item.partition("=")
        if not equals or not key.strip():
            raise DecoctError(f"{name} takes KEY=VALUE, not {item!r}.")
        found[key.strip()] = value.strip()
    return found
