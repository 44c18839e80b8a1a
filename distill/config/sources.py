"""Composes a recipe from its sources: a YAML file, then `--student`, then `--set`, then the other flags."""

import copy
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from compress.errors import DecoctError, suggestion
from compress.model.presets import PRESETS
from compress.paths import PathName, expanded
from compress.pretrained.files import hub_parts, pinned
from compress.runtime.folder import is_model_folder
from compress.settings import section
from compress.task import GENERATIVE, TASK_TABLE, task_name
from distill.config.key_names import suggesting_full_keys
from distill.config.recipe import DEFAULT_LOSSES, ROLES, Recipe, data_section
from distill.host.progress import note, warn
from distill.readers.folders import parallel_names

RecipeSource = PathName | Mapping[str, Any] | None

# A generator's `export.tolerance`: among thousands of tokens, far more probability moves than among labels.
GENERATOR_TOLERANCE = 0.03
_GENERATOR_LOSSES = {"soft": {"weight": 1.0}, "gold": {"weight": 0.5}}
_BUILT_IN = files("distill.config") / "built_in"
_GENERAL = {"task": "embedding", "general": True}
_GENERAL_LOSSES = {"hidden": {"weight": 3.0, "layers": "uniform"}}
# Long enough for a few sentences, and short enough that attention is not the cost.
_GENERAL_DATA = {"ignore_labels": True, "val_rows": 100, "max_length": 64}
# The keys that define a pretraining recipe's architecture, which `--student PRESET` therefore keeps.
_STRUCTURE = ("mixer", "causal", "kernel", "depth", "sharing", "groups")


class _Loader(yaml.SafeLoader):
    """A YAML loader that leaves scalars as text, so that 1e-3 can be a number and the label `no` a word."""


_Loader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}


@suggesting_full_keys()
def compose(
    source: RecipeSource, student: str | None, settings: Mapping[str, Any], flags: Mapping[str, Any]
) -> Recipe:
    """Returns the recipe that a command asks for. `settings` and `flags` map dotted keys to values.

    The values that a saved recipe's run resolved by rule are kept, unless the command changes their inputs.
    """
    values = read_recipe(source)
    teacher = section(values.get("teacher"), "teacher")
    if revision := teacher.pop("revision", None):
        teacher["name"] = _at_revision(teacher.get("name") or flags.get("teacher.name"), revision)
        values["teacher"] = teacher
    changes: list[tuple[str, object]] = [("student", _student_section(student, values))] if student else []
    changes += [(key, parse_set_value(key, value)) for key, value in settings.items()] + list(flags.items())
    changes = _with_revisions(changes, teacher.get("name"))
    task = dict(changes).get("task") or values.get("task")
    if task and task_name(task) in GENERATIVE:
        max_length = TASK_TABLE[task_name(task)].default_max_length
        data = {"max_length": max_length} if max_length else {}
        values = _with_defaults(
            values, _GENERATOR_LOSSES, data=data, export={"tolerance": GENERATOR_TOLERANCE}
        )
        values["task"] = task_name(task)

    asked, resolved_keys = without_resolved(values)
    if not resolved_keys:
        return _with_changes(asked, changes)
    saved = Recipe.from_data(values)
    reopened = _with_changes(copy.deepcopy(asked), changes)
    if _rule_inputs(reopened, saved) == _rule_inputs(Recipe.from_data(asked), saved):
        return _with_changes(values | {"settled": resolved_keys}, changes)
    note("This command differs from the recipe's run, so what that run resolved by rule is resolved again.")
    return reopened


def _with_changes(values: dict[str, Any], changes: list[tuple[str, object]]) -> Recipe:
    """Sets each dotted key in `values`, and parses the result. A key that is set is no longer `settled`."""
    for key, value in changes:
        part, inner = _locate_key(values, key)
        part[inner] = copy.deepcopy(value)
    given = {key for key, _ in changes}
    for key, other in (("epochs", "tokens"), ("tokens", "epochs")):
        if f"training.{key}" in given and f"training.{other}" not in given:
            values["training"].pop(other, None)
    untouched = [key for key in values["settled"] if given.isdisjoint({key, key.split(".")[0]})]
    return Recipe.from_data(values | {"settled": untouched})


def _with_defaults(values: dict[str, Any], losses: object, **sections: dict[str, Any]) -> dict[str, Any]:
    """Fills in the keys of `sections` that `values` lacks, and `losses` if it names none."""
    filled = {name: defaults | section(values.get(name), name) for name, defaults in sections.items()}
    return {"losses": copy.deepcopy(losses)} | values | filled


def _with_revisions(changes: list[tuple[str, object]], saved_name: object) -> list[tuple[str, object]]:
    """Returns the changes with `teacher.revision` folded into a `teacher.name` that ends in @REVISION."""
    given = dict(changes)
    name = _keeping_revision(given.get("teacher.name", saved_name), saved_name)
    if revision := given.get("teacher.revision"):
        name = _at_revision(name, revision)
    others = [(key, value) for key, value in changes if key not in ("teacher.name", "teacher.revision")]
    return [*others, ("teacher.name", name)] if revision or "teacher.name" in given else others


def without_resolved(values: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Returns a saved recipe without the values that rules filled in, and the keys of those values."""
    asked: dict[str, Any] = copy.deepcopy(values) | {"settled": []}
    resolved_keys = []
    for key, value in section(values.get("settled"), "settled").items():
        part, inner = _locate_key(copy.deepcopy(values), key)
        # A value that has been edited or removed since is the user's own.
        if inner in part and part[inner] == value:
            del _locate_key(asked, key)[0][inner]
            resolved_keys.append(key)
    return asked, resolved_keys


def read_recipe(source: RecipeSource) -> dict[str, Any]:
    """Returns the plain data of a recipe file, of a built-in recipe by name, or of a mapping."""
    if source is None or isinstance(source, Mapping):
        return copy.deepcopy(dict(source or {}))
    path = expanded(source)
    built_in = {each.name.removesuffix(".yaml"): each for each in _BUILT_IN.iterdir()}
    if path.is_file():
        values = section(read_yaml(path.read_bytes(), str(source)), str(source))
        inherit = section(values.get("inherit"), "inherit")
        if vectors := inherit.get("vectors"):
            values["inherit"] = inherit | {"vectors": resolve_path(path.absolute().parent, str(vectors))}
        return values | {"data": resolve_data_paths(data_section(values.get("data")), path.absolute().parent)}
    if str(source) in built_in:
        return read_yaml(built_in[str(source)].read_bytes(), str(source))
    names = ", ".join(sorted(built_in))
    raise DecoctError(f"There is no recipe file {source}. Give a YAML file, or one of: {names}.")


def pretraining_recipe(source: RecipeSource) -> dict[str, Any]:
    """Returns the plain data of `source`, with the defaults of `decoct pretrain`."""
    values = read_recipe(source)
    if values.get("task") not in (None, _GENERAL["task"]):
        raise DecoctError(
            f"A general student has no task, and the recipe says {values['task']}. Remove that."
        )
    values = _with_defaults(values, _GENERAL_LOSSES, data=_GENERAL_DATA, transfer={"augmented": 0})
    return values | _GENERAL


def absolute_name(name: Any) -> str:
    """Makes a path absolute, so that the saved recipe works from any folder. A hub id stays as it is."""
    parts = parallel_names(name)
    if parts and expanded(parts[0]).exists():
        return ",".join(map(absolute_name, parts))
    path = expanded(name)
    return str(path.absolute()) if path.exists() else os.fspath(name)


def _rule_inputs(recipe: Recipe, saved: Recipe) -> tuple[object, ...]:
    """Returns the settings from which the rules resolve the rest. The device `auto` counts as `saved`'s."""
    device = saved.training.device if recipe.training.device == "auto" else recipe.training.device
    names = ("data", "student", "budget", "inherit", "transfer", "prune", "export", "generation", "metric")
    sections = [getattr(recipe, name) for name in names]
    return recipe.teacher.name, device, list(recipe.losses), recipe.guarantee, sections


def _student_section(name: str, recipe: dict[str, Any]) -> dict[str, Any]:
    """Returns the `student` section that `--student NAME` stands for."""
    if name not in PRESETS:
        saved = section(recipe.get("student"), "student").get("checkpoint")
        return {"checkpoint": _keeping_revision(absolute_name(name), saved)}
    if is_model_folder(Path(name)):
        warn(f"--student {name} is the preset. To start from the folder of that name, give ./{name}.")
    own = section(without_resolved(recipe)[0].get("student"), "student") if recipe.get("general") else {}
    return {"preset": name} | {key: own[key] for key in _STRUCTURE if key in own}


def parse_set_value(key: str, value: object) -> object:
    """Parses the value of a `--set`: `[4, 2]` is a list, and `null` is None. Other text stays as it is."""
    if isinstance(value, str) and (value.startswith(("[", "{")) or value in ("", "null")):
        return read_yaml(value, f"--set {key}")
    return value


def _locate_key(values: dict[str, Any], key: str) -> tuple[dict[str, Any], str]:
    """Returns the section that holds a dotted key, made if need be, and the key's name within it."""
    # Only two dots divide, since a label or a tag may hold one.
    *path, last = key.split(".", 2)
    if path[:1] == ["losses"]:
        values.setdefault("losses", copy.deepcopy(DEFAULT_LOSSES))
    for name in path:
        values[name] = section(values.get(name), name)
        values = values[name]
    return values, last


def read_yaml(text: str | bytes, where: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = f" at line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise DecoctError(f"{where} is not valid YAML{line}: {problem}.") from None
    except RecursionError:
        raise DecoctError(f"{where} is nested too deeply to be a recipe.") from None


def resolve_data_paths(data: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Returns the `data` section of a recipe file in `folder`, with its relative paths resolved."""

    def found(path: Any) -> Any:
        if isinstance(path, list):
            return [found(each) for each in path]
        return resolve_path(folder, path) if isinstance(path, str) else path

    return data | {role: found(data[role]) for role in ROLES}


def resolve_path(folder: Path, name: PathName) -> str:
    """Resolves a path that a file in `folder` names: beside that file, or else in the working folder."""
    if (folder / name).exists():
        return absolute_name(folder / name)
    parts = parallel_names(name)
    if parts and (folder / parts[0]).exists():
        return ",".join(resolve_path(folder, part) for part in parts)
    return absolute_name(name)


def pin_revisions(recipe: Recipe, pin: Callable[[str], str] = pinned) -> Recipe:
    """Returns the recipe with each hub model pinned to its present commit, so that a repeat gets the same."""
    teacher, student = recipe.teacher, recipe.student
    if teacher.name:
        teacher = replace(teacher, name=pin(teacher.name))
    if start := student.checkpoint:
        try:
            student = replace(student, checkpoint=pin(start))
        except DecoctError as error:
            raise no_such_student(start, error) from None
    return replace(recipe, teacher=teacher, student=student)


def _at_revision(name: object, revision: object) -> str:
    """Returns the hub id `name` as OWNER/MODEL@REVISION, in place of any revision that it had."""
    parts = hub_parts(str(name)) if name else None
    if not parts:
        given = f"{name} is none" if name else "none is named"
        raise DecoctError(f"--revision is for a model on the hub, and {given}.")
    if not hub_parts(named := f"{parts[0]}@{revision}"):
        raise DecoctError(f"--revision takes a branch, a tag or a commit, not {revision!r}.")
    return named


def _keeping_revision(given: object, saved: object) -> object:
    """Returns `given`, or the recipe's `saved` name if that is the same hub model with a revision."""
    parts = hub_parts(saved) if isinstance(saved, str) else None
    return saved if parts and parts[0] == given else given


def no_such_student(name: str, error: DecoctError) -> DecoctError:
    """Returns the error for a --student that cannot be opened, and may be a misspelt preset."""
    return DecoctError(f"--student {name} is no preset. {suggestion(name, PRESETS)}\n{error}")
