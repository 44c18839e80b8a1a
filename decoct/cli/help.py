"""`--help` in groups, as plain text, with an example that is never wrapped."""

from collections.abc import Iterable, Mapping
from typing import Any

from typer.core import TyperCommand, TyperGroup

_COMMANDS = {
    "Make a model": "distill finetune pretrain prune",
    "Compare many": "search sweep",
    "Use a model": "predict serve evaluate inspect bench export push",
    "Data, runs and the cache": "data ui sync cache answers",
}
# Any other flag is listed under "Options".
_FLAGS = {
    "Data": "data val test sheet encoding text-column pair-column label-column ignore-labels",
    "Budgets": "min-params max-params min-size max-size max-latency minutes max-calls",
    "Task": "task metric prefix labels dimensions beams max-new-tokens",
    "Untrusted rows": "fallback fallback-timeout log",
    "Pruning": "keep importance factorise tie",
    "Training": "from revision student method baseline recipe plugin seed",
    "Tracking": "experiment name tag",
}
_EXAMPLE = "\n\nExample: "


class Command(TyperCommand):
    """A command whose help lists its flags in groups. Its function's docstring ends with an example."""

    def __init__(self, *args: Any, help: str, **options: Any) -> None:
        description, self.example = help.split(_EXAMPLE)
        super().__init__(*args, help=description, **options)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Example"):
            formatter.write(f"  {self.example}\n")
        records = {max(param.opts, key=len): param.get_help_record(ctx) for param in self.get_params(ctx)}
        flags = {name[2:]: record for name, record in records.items() if name.startswith("--")}
        arguments = ((name.upper(), each[1]) for name, each in records.items() if each and name[0] != "-")
        _section(formatter, "Arguments", arguments)
        grouped = " ".join(_FLAGS.values()).split()
        _section(formatter, "Options", (record for name, record in flags.items() if name not in grouped))
        _groups(formatter, _FLAGS, flags)


class Commands(TyperGroup):
    """The root command, whose help lists the commands in groups."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        summaries = {name: (name, each.get_short_help_str(100)) for name, each in self.commands.items()}
        _groups(formatter, _COMMANDS, summaries)


def _groups(formatter: Any, groups: Mapping[str, str], records: Mapping[str, Any]) -> None:
    for title, names in groups.items():
        _section(formatter, title, map(records.get, names.split()))


def _section(formatter: Any, title: str, records: Iterable[Any]) -> None:
    if rows := [record for record in records if record]:
        with formatter.section(title):
            formatter.write_dl(rows)
