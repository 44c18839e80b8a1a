"""Turns the arguments of `distill`, `finetune`, `prune` and `search` into a recipe, and reads its data."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from compress.errors import DecoctError
from compress.paths import PathName
from distill.readers.examples import Source, join_column_names
from distill.readers.label_set import as_label_set
from distill.readers.sources import as_sources
from distill.teachers.answers.function import function_name

if TYPE_CHECKING:
    from distill.commands.update import EarlierModel
    from distill.config.recipe import Recipe
    from distill.transfer.corpus import Inputs

Sources = Source | Sequence[Source] | None
Teacher = PathName | Callable[[list[Any]], Any]
# Names, as "a,b" or a list; a description for each name; or a file with either.
Labels = PathName | Sequence[str] | Mapping[str, str] | None
# The recipe key that each argument sets.
_RECIPE_KEYS = {
    "task": "task",
    "metric": "metric",
    "prefix": "generation.prefix",
    "revision": "teacher.revision",
    "max_calls": "asking.max_calls",
    "dimensions": "teacher.dimensions",
    "method": "finetune.method",
    "pair_column": "data.pair_column",
    "max_params": "budget.max_params",
    "max_size": "budget.max_size",
    "max_latency": "budget.max_latency",
    "threads": "budget.threads",
    "minutes": "budget.minutes",
    "min_agreement": "guarantee.min_agreement",
    "min_accuracy": "guarantee.min_accuracy",
    "seed": "training.seed",
    "device": "training.device",
    "sheet": "data.sheet",
    "encoding": "data.encoding",
    "label_column": "data.label_column",
    "experiment": "tracking.experiment",
    "name": "tracking.name",
    "format": "export.format",
    "keep": "prune.keep",
    "importance": "prune.importance",
    "factorise": "prune.embedding_size",
    "tie": "prune.groups",
}
# With one of these, an update chooses its student's shape again.
_SHAPING_KEYS = ("budget.", "student.", "losses.", "export.format")


def recipe_and_inputs(
    arguments: Mapping[str, Any], taught: bool = True, old: "EarlierModel | None" = None
) -> tuple["Recipe", "Inputs"]:
    """Returns the validated recipe for a function's `arguments`, by name, and the rows of its data.

    `taught` is false for fine-tuning, where no trained teacher says which task to read the data for.
    `old` is a model to update, whose recipe and training rows come first.
    """
    from distill.config.sources import absolute_name, compose, pin_revisions
    from distill.pipeline.reading import read_inputs, say_what_was_read

    flags = {key: arguments.get(name) for name, key in _RECIPE_KEYS.items()}
    flags["data.text_column"] = join_column_names(arguments["text_column"])
    if teacher := arguments["teacher"]:
        flags["teacher.name"] = function_name(teacher) if callable(teacher) else absolute_name(teacher)
    if old and arguments["recipe"]:
        raise DecoctError(
            "--from takes the old model's recipe. Remove --recipe; --set changes any key of it."
        )
    given_keys = [*(key for key, value in flags.items() if value is not None), *(arguments["settings"] or ())]
    keeps_shape = not any(key.startswith(_SHAPING_KEYS) for key in given_keys)
    values = old.recipe(keeps_shape) if old else arguments["recipe"]
    if arguments.get("labels") is not None:
        flags |= _label_flags(arguments["labels"], arguments.get("task"), values if old else {})
    flags["data.ignore_labels"] = arguments.get("ignore_labels") or None
    flags |= {f"tracking.tags.{key}": value for key, value in (arguments["tags"] or {}).items()}
    roles = {"train": arguments["data"], "val": arguments["val"], "test": arguments["test"]}
    given = {role: as_sources(source) for role, source in roles.items() if source is not None}
    if old:
        given = old.with_its_rows(given, values["data"])
    for role, sources in given.items():
        # Rows given in memory have no path to save, and must be given again to repeat the run.
        in_files = all(isinstance(source, str | os.PathLike) for source in sources)
        flags[f"data.{role}"] = [absolute_name(path) for path in sources] if in_files else []
    flags = {key: value for key, value in flags.items() if value is not None}

    student = arguments.get("student")
    layers = values, student and os.fspath(student), arguments["settings"] or {}
    recipe = pin_revisions(compose(*layers, flags))
    by_role: list[Any] = [given.get(role, getattr(recipe.data, role)) for role in roles]
    task, inputs = read_inputs(recipe, by_role, taught)
    say_what_was_read(inputs)
    if task:
        # It turned out to be a generator, whose recipe has other defaults.
        recipe = pin_revisions(compose(*layers, flags | {"task": task}))
    if old:
        has_calls = "asking.max_calls" in flags or "asking.max_calls" in (arguments["settings"] or {})
        recipe = old.with_new_labels_and_calls(recipe, inputs, has_calls)
    return recipe, inputs


def _label_flags(value: Labels, task: str | None, old_recipe: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the recipe keys that `--labels` sets. An old model's descriptions are kept beside new ones."""
    labels = as_label_set(value)
    descriptions = {**(old_recipe.get("teacher", {}).get("descriptions") or {}), **labels.descriptions}
    return {
        "teacher.labels": list(labels.names),
        "teacher.descriptions": descriptions or None,
        "teacher.instruction": labels.instruction,
        "task": task or ("multi-label" if labels.multi_label else None),
    }
