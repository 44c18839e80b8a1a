"""The functions that train and track. They import the training stack only when called."""

import os
import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from compress.errors import DecoctError
from compress.paths import PathName, expanded
from compress.runtime.folder import STOCK_FILES
from distill.host.collection import Collection
from distill.host.workspace import Workspace
from distill.readers.examples import Source, joined_names
from distill.readers.sources import as_sources
from distill.report.ablation import Ablation
from distill.report.finetuned import Finetuned
from distill.report.result import Result
from distill.report.study import Study

if TYPE_CHECKING:
    from distill.recipe.schema import Recipe
    from distill.transfer.corpus import Inputs

Sources = Source | Sequence[Source] | None

# The arguments that are short for a recipe key.
_KEYS = {
    "task": "task",
    "metric": "metric",
    "prefix": "generation.prefix",
    "labels": "teacher.labels",
    "dimensions": "teacher.dimensions",
    "method": "finetune.method",
    "pair_column": "data.pair_column",
    "max_params": "budget.max_params",
    "max_size": "budget.max_size",
    "max_latency": "budget.max_latency",
    "threads": "budget.threads",
    "minutes": "budget.minutes",
    "seed": "training.seed",
    "device": "training.device",
    "sheet": "data.sheet",
    "label_column": "data.label_column",
    "experiment": "tracking.experiment",
    "name": "tracking.name",
    "format": "export.format",
    "keep": "prune.keep",
    "importance": "prune.importance",
    "factorise": "prune.embedding_size",
    "tie": "prune.groups",
}
_STUDY_FILES = ("models/trial-*[0-9]", "study.json", "study.db", "study.db.locks", "report.html")
_STUDY_PLOTS = ("frontier.png", "latency.png", "importances.png")


def distill(
    teacher: PathName | None = None,
    data: Sources = None,
    out: PathName | None = None,
    *,
    student: PathName | None = None,
    val: Sources = None,
    test: Sources = None,
    max_params: int | str | None = None,
    max_size: int | str | None = None,
    max_latency: float | str | None = None,
    threads: int | None = None,
    minutes: float | None = None,
    baseline: bool = False,
    format: str | None = None,
    recipe: PathName | Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
    device: str | None = None,
    task: str | None = None,
    metric: str | None = None,
    prefix: str | None = None,
    labels: str | Sequence[str] | None = None,
    dimensions: int | None = None,
    sheet: str | None = None,
    text_column: str | Sequence[str] | None = None,
    pair_column: str | None = None,
    label_column: str | None = None,
    ignore_labels: bool = False,
    experiment: str | None = None,
    name: str | None = None,
    tags: Mapping[str, str] | None = None,
    overwrite: bool = False,
) -> Result:
    """Distils `teacher` on `data` into the model folder `out`, and returns its figures.

    `data`, `val` and `test` are paths, lists, a DataFrame or a Dataset. `settings` maps recipe keys, such as
    "training.epochs", to values. The other arguments are the flags of `decoct distill`.
    """
    arguments, started = dict(locals()), time.monotonic()
    if out is None:
        raise DecoctError('Name the folder to write the model in, as in out="tiny".')
    workspace = Workspace(out, overwrite)
    beside = Workspace(f"{workspace.out}-baseline", overwrite) if baseline else None

    from distill.commands.distill import distil

    return distil(*_recipe_and_inputs(arguments), workspace, started, beside)


def finetune(
    base: PathName | None = None,
    data: Sources = None,
    out: PathName | None = None,
    *,
    val: Sources = None,
    test: Sources = None,
    method: str | None = None,
    minutes: float | None = None,
    recipe: PathName | Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
    device: str | None = None,
    task: str | None = None,
    metric: str | None = None,
    prefix: str | None = None,
    sheet: str | None = None,
    text_column: str | Sequence[str] | None = None,
    pair_column: str | None = None,
    label_column: str | None = None,
    experiment: str | None = None,
    name: str | None = None,
    tags: Mapping[str, str] | None = None,
    overwrite: bool = False,
) -> Finetuned:
    """Makes a teacher from `base` and the labelled rows of `data`, as a transformers folder `out`.

    Without a `base`, one is chosen for the language. The other arguments are the flags of `decoct finetune`.
    """
    arguments, started = dict(locals()), time.monotonic()
    if out is None:
        raise DecoctError('Name the folder to write the teacher in, as in out="teacher".')
    workspace = Workspace(out, overwrite, STOCK_FILES)

    from distill.commands.finetune import command

    others = {"teacher": base, "student": None, "ignore_labels": False}
    return command.finetune(*_recipe_and_inputs(arguments | others, taught=False), workspace, started)


def pretrain(
    teacher: PathName | None = None,
    data: Sources = None,
    out: PathName | None = None,
    *,
    student: PathName | None = None,
    val: Sources = None,
    test: Sources = None,
    max_params: int | str | None = None,
    max_size: int | str | None = None,
    max_latency: float | str | None = None,
    threads: int | None = None,
    minutes: float | None = None,
    recipe: PathName | Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
    device: str | None = None,
    sheet: str | None = None,
    text_column: str | Sequence[str] | None = None,
    experiment: str | None = None,
    name: str | None = None,
    tags: Mapping[str, str] | None = None,
    overwrite: bool = False,
) -> Result:
    """Makes a general student from a base `teacher` and plain text, for the `student` of later runs."""
    arguments = dict(locals())
    if out is None:
        raise DecoctError('Name the folder to write the model in, as in out="general".')
    from distill.recipe.sources import pretraining_recipe

    arguments["recipe"] = pretraining_recipe(recipe)
    return distill(**arguments)


def prune(
    model: PathName,
    data: Sources = None,
    out: PathName | None = None,
    *,
    teacher: PathName | None = None,
    val: Sources = None,
    test: Sources = None,
    max_params: int | str | None = None,
    max_size: int | str | None = None,
    max_latency: float | str | None = None,
    threads: int | None = None,
    keep: float | None = None,
    importance: str | None = None,
    factorise: int | None = None,
    tie: int | None = None,
    minutes: float | None = None,
    format: str | None = None,
    recipe: PathName | Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
    device: str | None = None,
    task: str | None = None,
    metric: str | None = None,
    labels: str | Sequence[str] | None = None,
    dimensions: int | None = None,
    sheet: str | None = None,
    text_column: str | Sequence[str] | None = None,
    pair_column: str | None = None,
    label_column: str | None = None,
    ignore_labels: bool = False,
    experiment: str | None = None,
    name: str | None = None,
    tags: Mapping[str, str] | None = None,
    overwrite: bool = False,
) -> Result:
    """Prunes `model` to the budget in steps, distilling in between, into the model folder `out`.

    `keep` is a share of its blocks' weights. The other arguments are the flags of `decoct prune`.
    """
    arguments, started = dict(locals()), time.monotonic()
    if out is None:
        raise DecoctError('Name the folder to write the model in, as in out="pruned".')
    workspace = Workspace(out, overwrite)
    for source in filter(None, (model, teacher)):
        workspace.check_apart_from(source)

    from distill.commands.distill import distil
    from distill.commands.prune import pruning_recipe

    values = pruning_recipe(os.fspath(model), recipe, has_teacher=teacher is not None)
    checked, inputs = _recipe_and_inputs(arguments | {"student": None, "recipe": values})
    return distil(checked, inputs, workspace, started, only_to_prune=True)


def search(
    teacher: PathName | None = None,
    data: Sources = None,
    out: PathName | None = None,
    *,
    student: PathName | None = None,
    val: Sources = None,
    test: Sources = None,
    min_params: int | str | None = None,
    max_params: int | str | None = None,
    min_size: int | str | None = None,
    max_size: int | str | None = None,
    max_latency: float | str | None = None,
    threads: int | None = None,
    objective: str | None = None,
    trials: int | None = None,
    minutes: float | None = None,
    workers: int = 1,
    storage: str | None = None,
    format: str | None = None,
    recipe: PathName | Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    plugins: Sequence[PathName] = (),
    seed: int | None = None,
    device: str | None = None,
    task: str | None = None,
    metric: str | None = None,
    prefix: str | None = None,
    labels: str | Sequence[str] | None = None,
    dimensions: int | None = None,
    sheet: str | None = None,
    text_column: str | Sequence[str] | None = None,
    pair_column: str | None = None,
    label_column: str | None = None,
    ignore_labels: bool = False,
    experiment: str | None = None,
    name: str | None = None,
    tags: Mapping[str, str] | None = None,
    overwrite: bool = False,
) -> Study:
    """Searches size against score, into the folder `out`. The result has `frontier` and `recommended`.

    `plugins` are Python files that register losses, which each worker runs. The rest is as for `distill`.
    """
    arguments, started = dict(locals()), time.monotonic()
    if out is None:
        raise DecoctError('Name the folder to write the study in, as in out="study".')
    if workers < 1:
        raise DecoctError(f"--workers must be 1 or more, not {workers}.")
    folder = Collection(out, "study", _STUDY_FILES + _STUDY_PLOTS, overwrite)

    from distill.commands.search.command import Search
    from distill.commands.search.sources import split_search
    from distill.losses.registry import run_plugins

    run_plugins(plugins)
    flags = {"min_params": min_params, "min_size": min_size, "objective": objective, "trials": trials}
    values, others, wanted, fixed = split_search(recipe, settings or {}, flags)
    checked, inputs = _recipe_and_inputs(arguments | {"recipe": values, "settings": others})
    files = [str(expanded(path).absolute()) for path in plugins]
    return Search(checked, wanted, fixed, storage, workers, files).run(inputs, folder, started)


def sweep(
    file: PathName | Mapping[str, Any],
    out: PathName,
    *,
    settings: Mapping[str, Any] | None = None,
    device: str | None = None,
    experiment: str | None = None,
    name: str | None = None,
    tags: Mapping[str, str] | None = None,
    overwrite: bool = False,
) -> Ablation:
    """Runs each variant on each data set with each seed, into the folder `out`. The result has `rows`.

    `file` is a YAML file, or its content. `overwrite` trains again the runs whose settings have changed.
    """
    folder = Collection(out, "sweep", (), overwrite=False)

    from distill.commands.sweep.cells import read_cells
    from distill.commands.sweep.command import run_sweep
    from distill.recipe.sources import typed

    flags = {"training.device": device, "tracking.experiment": experiment}
    changes = {key: typed(key, value) for key, value in (settings or {}).items()}
    changes |= {key: value for key, value in flags.items() if value is not None}
    changes |= {f"tracking.tags.{key}": value for key, value in (tags or {}).items()}
    return run_sweep(read_cells(file, changes), folder, name, overwrite)


def ui(port: int = 5000) -> None:
    """Serves MLflow's dashboard of every run on 127.0.0.1, until interrupted."""
    from distill.tracking.dashboard import serve

    serve(port)


def _recipe_and_inputs(arguments: Mapping[str, Any], taught: bool = True) -> tuple["Recipe", "Inputs"]:
    """From the arguments that the commands that train share. If `taught`, the teacher says what to read."""
    from distill.recipe.reading import read_inputs
    from distill.recipe.sources import compose, lasting

    teacher, student = arguments["teacher"], arguments["student"]
    flags = {key: arguments.get(name) for name, key in _KEYS.items()}
    flags |= {
        "data.text_column": joined_names(arguments["text_column"]),
        "teacher.name": teacher and lasting(teacher),
        "data.ignore_labels": arguments["ignore_labels"] or None,
    }
    flags |= {f"tracking.tags.{key}": value for key, value in (arguments["tags"] or {}).items()}
    roles = {"train": arguments["data"], "val": arguments["val"], "test": arguments["test"]}
    given = {role: as_sources(source) for role, source in roles.items() if source is not None}
    for role, sources in given.items():
        # Rows given in memory have no path to save, and must be given again to repeat the run.
        in_files = all(isinstance(source, str | os.PathLike) for source in sources)
        flags[f"data.{role}"] = [lasting(path) for path in sources] if in_files else []

    flags = {key: value for key, value in flags.items() if value is not None}
    start = student and os.fspath(student)
    composed = partial(compose, arguments["recipe"], start, arguments["settings"] or {})
    recipe = composed(flags)
    by_role: list[Any] = [given.get(role, getattr(recipe.data, role)) for role in roles]
    task, inputs = read_inputs(recipe, by_role, taught)
    return composed(flags | {"task": task}) if task else recipe, inputs
