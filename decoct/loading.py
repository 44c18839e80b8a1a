"""`decoct.load`. For a native model it imports only the standard library, and for a model folder no torch."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from compress.errors import DecoctError
from compress.native.model import NativeModel, load_native
from compress.paths import PathName, expanded
from compress.pretrained.files import hub_parts, locate, own_model
from compress.runtime.folder import GRAPH, RECIPE, native_file, read_config
from compress.task import TaskSpec, task_name
from distill.host.home import native_builds

if TYPE_CHECKING:
    from compress.runtime.predictor import Predictor


def load(
    model: PathName,
    threads: int = 1,
    *,
    task: str | None = None,
    prefix: str | None = None,
    beams: int | None = None,
    max_new_tokens: int | None = None,
) -> "Predictor | NativeModel":
    """Loads a folder or a hub id to predict with. decoct's own models run on `threads`, and others in torch.

    A transformers model may need its `task`, and a generator or an embedder its `prefix`. The other arguments
    are for generators.
    """
    if threads < 1:
        raise DecoctError(f"--threads must be 1 or more, not {threads}.")
    loaded: Predictor | NativeModel
    folder = own_model(model)
    if folder is None:
        check_finished(model)
        if not hub_parts(os.fspath(model)):
            # A mistyped folder is named at once, even where torch is not installed.
            locate(os.fspath(model))

        from distill.teachers.predictors import open_predictor

        loaded = open_predictor(os.fspath(model), task_name(task) if task else None, prefix)
    elif file := native_file(folder):
        loaded = load_native(file, threads, native_builds)
    else:
        from compress.runtime.loading import load_predictor

        loaded = load_predictor(folder, threads)
    if folder and (prefix or (task and task_name(task) != loaded.task.name)):
        raise DecoctError(f"{model} is {_kind(loaded.task)} as it is. Remove --task and --prefix.")
    if loaded.task.generates:
        from compress.runtime.generator import Generator

        assert isinstance(loaded, Generator)
        loaded.set_decoding(beams, max_new_tokens)
    elif (beams, max_new_tokens) != (None, None):
        raise DecoctError(
            f"--beams and --max-new-tokens are for generators, and {model} is {_kind(loaded.task)}."
        )
    return loaded


def check_finished(model: PathName) -> None:
    """Refuses a folder of decoct's that is not a model: a damaged one, a study, or an unfinished run."""
    from distill.report.study import STUDY, Study

    folder = expanded(model)
    if all((folder / name).exists() for name in (GRAPH, RECIPE)):
        read_config(folder)
    if (folder / STUDY).exists():
        best = Study.load(folder).recommended
        hint = f", such as the recommended {Path(model, best.relative_to(folder))}" if best else ""
        raise DecoctError(f"{model} is a study. Name one of its models{hint}.")
    if not folder.exists() and Path(f"{folder}.partial").exists():
        raise DecoctError(f"{model} is not finished. Repeat its decoct distill command to resume it.")


def _kind(task: TaskSpec) -> str:
    from distill.tasks import TASKS

    return TASKS[task.name].model
