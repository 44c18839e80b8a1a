"""The command line. Each command is a thin wrapper over one public function."""

import sys
from typing import Annotated

import typer

import decoct
from compress.errors import DecoctError
from compress.paths import is_full
from decoct.cli import inference, serving, training, upkeep
from decoct.cli.help import Command, Commands
from distill.host.allocation import reduce_garbage_collection, use_huge_pages

NOT_IN_A_LIGHT_INSTALL = (
    *("torch", "torch_pruning", "transformers", "safetensors", "onnx", "onnxscript", "scipy", "sklearn"),
    *("mlflow", "optuna", "sqlalchemy"),
    *("matplotlib", "pyarrow", "openpyxl"),
)

app = typer.Typer(
    cls=Commands,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="decoct COMMAND --help has that command's flags, and an example.",
)
for command in (
    *(training.distill, training.finetune, training.pretrain, training.prune),
    *(training.search, training.sweep),
    *(inference.predict, inference.evaluate, inference.inspect, inference.bench, inference.export),
    *(inference.push, serving.serve, inference.data, upkeep.ui, upkeep.sync, upkeep.cache, upkeep.answers),
):
    app.command(cls=Command)(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"decoct {decoct.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version and exit.", callback=_print_version, is_eager=True),
    ] = False,
) -> None:
    """Distil a large Transformer into a tiny one."""


def main() -> None:
    """Runs the command line, and reports a user's mistake in one line, with no traceback."""
    reduce_garbage_collection()
    use_huge_pages()
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="decoct")
    except DecoctError as error:
        _fail(str(error), 2)
    except ModuleNotFoundError as error:
        package = str(error.name).partition(".")[0]
        if package not in NOT_IN_A_LIGHT_INSTALL:
            raise
        _fail(f"This needs {package}, which is not installed. Install decoct with its dependencies.", 2)
    except OSError as error:
        # A full disk, say: no mistake in the command, and nothing that a traceback would explain.
        if not is_full(error):
            raise
        _fail(f"{error.strerror}. Make room, and repeat the command to resume.", 1)


def _fail(message: str, status: int) -> None:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(status)
