"""The functions that train and track. They import the training stack only when called."""

import os
import time
from collections.abc import Mapping, Sequence
from typing import Any

from compress.errors import DecoctError
from compress.paths import PathName
from distill.data.examples import Source
from distill.data.readers import as_sources
from distill.report.result import Result
from distill.workspace import Workspace


def distill(
    teacher: PathName | None = None,
    data: Source | Sequence[Source] | None = None,
    out: PathName | None = None,
    *,
    student: PathName | None = None,
    val: Source | Sequence[Source] | None = None,
    test: Source | Sequence[Source] | None = None,
    max_params: int | str | None = None,
    max_size: int | str | None = None,
    minutes: float | None = None,
    recipe: PathName | Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
    device: str | None = None,
    task: str | None = None,
    text_column: str | None = None,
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
    started = time.monotonic()
    if out is None:
        raise DecoctError('Name the folder to write the model in, as in out="tiny".')
    workspace = Workspace(out, overwrite)

    from distill.data.corpus import Inputs
    from distill.pipeline import distil
    from distill.recipe_sources import compose, lasting

    flags: dict[str, Any] = {
        "task": task,
        "teacher.name": teacher and lasting(teacher),
        "budget.max_params": max_params,
        "budget.max_size": max_size,
        "budget.minutes": minutes,
        "training.seed": seed,
        "training.device": device,
        "data.text_column": text_column,
        "data.label_column": label_column,
        "data.ignore_labels": ignore_labels or None,
        "tracking.experiment": experiment,
        "tracking.name": name,
    } | {f"tracking.tags.{key}": value for key, value in (tags or {}).items()}
    roles = {"train": data, "val": val, "test": test}
    given = {role: as_sources(source) for role, source in roles.items() if source is not None}
    for role, sources in given.items():
        # Rows given in memory have no path to save, and must be given again to repeat the run.
        in_files = all(isinstance(source, str | os.PathLike) for source in sources)
        flags[f"data.{role}"] = [lasting(path) for path in sources] if in_files else []

    flags = {key: value for key, value in flags.items() if value is not None}
    checked = compose(recipe, None if student is None else os.fspath(student), settings or {}, flags)
    inputs = Inputs.read(checked.data, *(given.get(role, getattr(checked.data, role)) for role in roles))
    return distil(checked, inputs, workspace, started)


def ui(port: int = 5000) -> None:
    """Serves MLflow's dashboard of every run on 127.0.0.1, until interrupted."""
    from distill.dashboard import serve

    serve(port)
