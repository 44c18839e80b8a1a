"""The public functions that train models. They check `out` first, and only then import torch."""

import os
import time
from collections.abc import Mapping, Sequence
from typing import Any

from compress.errors import DecoctError
from compress.paths import PathName, expanded
from compress.runtime.folder import TRANSFORMERS_FILES
from decoct.arguments import Labels, Sources, Teacher, recipe_and_inputs
from distill.host.collection import Collection
from distill.host.workspace import Workspace
from distill.report.ablation import Ablation
from distill.report.finetuned import Finetuned
from distill.report.result import Result
from distill.report.study import Study
from distill.teachers.answers.function import teacher_function

_STUDY_FILES = ("models/trial-*[0-9]", "study.json", "study.db", "study.db.locks", "report.html")
_STUDY_PLOTS = ("frontier.png", "latency.png", "importances.png")


def distill(
    teacher: Teacher | None = None,
    data: Sources = None,
    out: PathName | None = None,
    *,
    student: PathName | None = None,
    revision: str | None = None,
    val: Sources = None,
    test: Sources = None,
    max_params: int | str | None = None,
    max_size: int | str | None = None,
    max_latency: float | str | None = None,
    threads: int | None = None,
    minutes: float | None = None,
    max_calls: int | None = None,
    from_: PathName | None = None,
    baseline: bool = False,
    min_agreement: float | None = None,
    min_accuracy: float | None = None,
    format: str | None = None,
    recipe: PathName | Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
    device: str | None = None,
    task: str | None = None,
    metric: str | None = None,
    prefix: str | None = None,
    labels: Labels = None,
    dimensions: int | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    text_column: str | Sequence[str] | None = None,
    pair_column: str | None = None,
    label_column: str | None = None,
    ignore_labels: bool = False,
    experiment: str | None = None,
    name: str | None = None,
    tags: Mapping[str, str] | None = None,
    overwrite: bool = False,
) -> Result:
    """Distils `teacher` on `data` into the model folder `out`, and returns its metrics.

    `teacher` may be a function from a list of texts to their labels. `data`, `val` and `test` are paths,
    lists, a DataFrame or a Dataset. `settings` maps recipe keys, such as "training.epochs", to values. The
    other arguments are the flags of `decoct distill`; `from_` is `--from`.
    """
    arguments, started = dict(locals()), time.monotonic()
    if out is None:
        raise DecoctError('Name the folder to write the model in, as in out="tiny".')
    workspace = Workspace(out, overwrite)
    baseline_workspace = Workspace(f"{workspace.out}-baseline", overwrite) if baseline else None
    if from_:
        workspace.check_apart_from(from_)

    from distill.commands.distill import distil
    from distill.commands.update import EarlierModel

    old, function = EarlierModel.open(from_) if from_ else None, teacher_function(teacher)
    checked, inputs = recipe_and_inputs(arguments | {"teacher": function or teacher}, old=old)
    return distil(checked, inputs, workspace, started, baseline_workspace, function=function, old=old)


def finetune(
    base: PathName | None = None,
    data: Sources = None,
    out: PathName | None = None,
    *,
    revision: str | None = None,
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
    encoding: str | None = None,
    text_column: str | Sequence[str] | None = None,
    pair_column: str | None = None,
    label_column: str | None = None,
    experiment: str | None = None,
    name: str | None = None,
    tags: Mapping[str, str] | None = None,
    overwrite: bool = False,
) -> Finetuned:
    """Fine-tunes `base` on the labelled rows of `data`, into a teacher in the transformers folder `out`.

    Without a `base`, the data's language picks one. The other arguments are the flags of `decoct finetune`.
    """
    arguments, started = dict(locals()), time.monotonic()
    if out is None:
        raise DecoctError('Name the folder to write the teacher in, as in out="teacher".')
    workspace = Workspace(out, overwrite, TRANSFORMERS_FILES)

    from distill.commands import finetune as command

    return command.finetune(
        *recipe_and_inputs(arguments | {"teacher": base}, taught=False), workspace, started
    )


def pretrain(
    teacher: PathName | None = None,
    data: Sources = None,
    out: PathName | None = None,
    *,
    student: PathName | None = None,
    revision: str | None = None,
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
    encoding: str | None = None,
    text_column: str | Sequence[str] | None = None,
    experiment: str | None = None,
    name: str | None = None,
    tags: Mapping[str, str] | None = None,
    overwrite: bool = False,
) -> Result:
    """Distils a base `teacher` on plain text into a task-agnostic model: a `student` for later runs."""
    arguments = dict(locals())
    if out is None:
        raise DecoctError('Name the folder to write the model in, as in out="general".')
    from distill.config.sources import pretraining_recipe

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
    min_agreement: float | None = None,
    min_accuracy: float | None = None,
    format: str | None = None,
    recipe: PathName | Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
    device: str | None = None,
    task: str | None = None,
    metric: str | None = None,
    labels: Labels = None,
    dimensions: int | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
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

    `keep` is the share of its blocks' weights to keep. The other arguments are the flags of `decoct prune`.
    """
    arguments, started = dict(locals()), time.monotonic()
    if out is None:
        raise DecoctError('Name the folder to write the model in, as in out="pruned".')
    workspace = Workspace(out, overwrite)
    for source in filter(None, (model, teacher)):
        workspace.check_apart_from(source)

    from distill.commands.distill import distil
    from distill.commands.prune import pruning_recipe

    arguments["recipe"] = pruning_recipe(os.fspath(model), recipe, has_teacher=teacher is not None)
    return distil(*recipe_and_inputs(arguments), workspace, started, only_to_prune=True)


def search(
    teacher: Teacher | None = None,
    data: Sources = None,
    out: PathName | None = None,
    *,
    student: PathName | None = None,
    revision: str | None = None,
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
    max_calls: int | None = None,
    workers: int = 1,
    storage: str | None = None,
    min_agreement: float | None = None,
    min_accuracy: float | None = None,
    format: str | None = None,
    recipe: PathName | Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    plugins: Sequence[PathName] = (),
    seed: int | None = None,
    device: str | None = None,
    task: str | None = None,
    metric: str | None = None,
    prefix: str | None = None,
    labels: Labels = None,
    dimensions: int | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    text_column: str | Sequence[str] | None = None,
    pair_column: str | None = None,
    label_column: str | None = None,
    ignore_labels: bool = False,
    experiment: str | None = None,
    name: str | None = None,
    tags: Mapping[str, str] | None = None,
    overwrite: bool = False,
) -> Study:
    """Searches for the best student at each size, into `out`. The result has `frontier` and `recommended`.

    `plugins` are Python files that register losses, which each worker runs. The rest is as for `distill`.
    """
    arguments, started = dict(locals()), time.monotonic()
    if out is None:
        raise DecoctError('Name the folder to write the study in, as in out="study".')
    if workers < 1:
        raise DecoctError(f"--workers must be 1 or more, not {workers}.")
    folder = Collection(out, "study", _STUDY_FILES + _STUDY_PLOTS, overwrite)

    from distill.losses.registry import run_plugins
    from distill.search.command import Search
    from distill.search.settings import split_search

    run_plugins(plugins)
    flags = {"min_params": min_params, "min_size": min_size, "objective": objective, "trials": trials}
    values, other_settings, wanted, fixed = split_search(recipe, settings or {}, flags)
    function = teacher_function(teacher)
    arguments |= {"teacher": function or teacher, "recipe": values, "settings": other_settings}
    checked, inputs = recipe_and_inputs(arguments)
    files = [str(expanded(path).absolute()) for path in plugins]
    return Search(checked, wanted, fixed, storage, workers, files).run(inputs, folder, started, function)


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

    from distill.config.sources import parse_set_value
    from distill.search.sweep import read_cells, run_sweep

    flags = {"training.device": device, "tracking.experiment": experiment}
    changes = {key: parse_set_value(key, value) for key, value in (settings or {}).items()}
    changes |= {key: value for key, value in flags.items() if value is not None}
    changes |= {f"tracking.tags.{key}": value for key, value in (tags or {}).items()}
    return run_sweep(read_cells(file, changes), folder, name, overwrite)
