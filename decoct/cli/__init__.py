"""The command line. Each command is a thin wrapper over one public function."""

import sys

import typer

from compress.errors import DecoctError
from compress.paths import is_full
from decoct.cli import bench, export, inference, training, upkeep
from decoct.cli.studies import search, sweep
from decoct.cli.upkeep import ui
from distill.host.garbage import collect_seldom

_NOT_IN_A_LIGHT_INSTALL = (
    *("torch", "torch_pruning", "transformers", "safetensors", "onnx", "onnxscript", "scipy", "sklearn"),
    *(
        "pydantic",
        "annotated_types",
        "mlflow",
        "optuna",
        "sqlalchemy",
        "matplotlib",
        "jinja2",
        "pyarrow",
        "openpyxl",
    ),
)

app = typer.Typer(
    help="Distil a large Transformer into a tiny one.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(training.distill)
app.command()(training.finetune)
app.command()(training.pretrain)
app.command()(training.prune)
app.command()(search)
app.command()(sweep)
app.command()(export.export)
app.command()(inference.predict)
app.command()(inference.evaluate)
app.command()(bench.bench)
app.command()(inference.inspect)
app.command()(inference.data)
app.command()(ui)
app.command()(upkeep.sync)
app.command()(upkeep.cache)


def main() -> None:
    collect_seldom()
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="decoct")
    except DecoctError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except ModuleNotFoundError as error:
        if (package := str(error.name).partition(".")[0]) not in _NOT_IN_A_LIGHT_INSTALL:
            raise
        print(
            f"error: This needs {package}, which is not installed. Install decoct with its dependencies.",
            file=sys.stderr,
        )
        sys.exit(2)
    except OSError as error:
        # A full disk, say: no mistake in the command, and nothing that a traceback would explain.
        if not is_full(error):
            raise
        print(f"error: {error.strerror}. Make room, and repeat the command to resume.", file=sys.stderr)
        sys.exit(1)
