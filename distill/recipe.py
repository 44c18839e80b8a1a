"""Every setting of a run, checked before any work. Defaults, then a YAML file, then `--set`, then flags."""

import copy
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal

import yaml

from compress.budget import Budget, parse_bytes, parse_count
from compress.cost import Precision
from compress.errors import DecoctError
from compress.inherit import InheritSettings
from compress.settings import check_keys, keys, parse, plain_data, section
from distill.data.corpus import DataSettings
from distill.data.transfer import TransferSettings
from distill.design import StudentSettings
from distill.losses.base import Loss
from distill.losses.registry import loss_class
from distill.teacher.labelling import TeacherSettings
from distill.tracking import TrackingSettings
from distill.trainer import StageSettings, TrainingSettings

FORMAT_VERSION = 1
DEFAULT_LOSSES = {"soft": {"weight": 0.25}, "gold": {"weight": 0.1}, "hidden": {"weight": 1.0}}
_ROLES = ("train", "val", "test")
_BUILT_IN = files("distill") / "recipes"


@dataclass(frozen=True)
class ExportSettings:
    precision: Precision = "int8"


@dataclass(frozen=True)
class Recipe:
    """`losses` holds only the terms that are on, and each of `stages` names its own."""

    teacher: TeacherSettings
    data: DataSettings
    student: StudentSettings
    budget: Budget
    inherit: InheritSettings
    transfer: TransferSettings
    losses: dict[str, Loss.Settings]
    training: TrainingSettings
    stages: dict[str, StageSettings]
    export: ExportSettings
    tracking: TrackingSettings = field(default_factory=TrackingSettings)
    task: Literal["classification"] = "classification"

    @classmethod
    def from_data(cls, values: Mapping[str, Any]) -> "Recipe":
        check_keys(values, ["format_version", *keys(cls)], "")
        if str(version := values.get("format_version", FORMAT_VERSION)) != str(FORMAT_VERSION):
            raise DecoctError(f"This recipe is in format {version}, which is unknown here. Upgrade decoct.")
        if (task := values.get("task") or "classification") != "classification":
            raise DecoctError(f"Unknown task {task!r}. decoct distils classifiers: --task classification.")
        given = section(values.get("losses", DEFAULT_LOSSES), "losses")
        losses = {name: parse(loss_class(name).Settings, s, f"losses.{name}") for name, s in given.items()}
        return cls(
            teacher=parse(TeacherSettings, values.get("teacher"), "teacher"),
            data=parse(DataSettings, _data(values.get("data")), "data"),
            student=StudentSettings.from_data(values.get("student")),
            budget=parse(Budget, _amounts(values.get("budget")), "budget"),
            inherit=parse(InheritSettings, values.get("inherit"), "inherit"),
            transfer=parse(TransferSettings, values.get("transfer"), "transfer"),
            losses={name: settings for name, settings in losses.items() if settings.weight},
            training=parse(TrainingSettings, values.get("training"), "training"),
            stages=_stages(values.get("stages"), losses),
            export=parse(ExportSettings, values.get("export"), "export"),
            tracking=parse(
                TrackingSettings, _with_text(values.get("tracking"), "tracking", "tags"), "tracking"
            ),
        )

    def to_data(self) -> dict[str, Any]:
        content: dict[str, Any] = {"format_version": FORMAT_VERSION, "task": self.task}
        for key in keys(self):
            value = getattr(self, key)
            if isinstance(value, StudentSettings):
                content[key] = value.to_data()
            elif isinstance(value, dict):
                content[key] = {name: plain_data(settings) for name, settings in value.items()}
            elif key not in content:
                content[key] = plain_data(value)
        return content

    def to_yaml(self) -> str:
        return yaml.safe_dump(self.to_data(), sort_keys=False, allow_unicode=True)


class _Loader(yaml.SafeLoader):
    """Leaves scalars as text for the settings to convert: 1e-3 is a number, and the label `no` a word."""


_Loader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}


def read_recipe(source: str | os.PathLike[str] | Mapping[str, Any] | None) -> dict[str, Any]:
    """The plain data of a recipe file, of a built-in recipe by name, or of a mapping."""
    if source is None or isinstance(source, Mapping):
        return copy.deepcopy(dict(source or {}))
    path = Path(source).expanduser()
    built_in = {each.name.removesuffix(".yaml"): each for each in _BUILT_IN.iterdir()}
    if path.is_file():
        values = section(_yaml(path.read_bytes(), str(source)), str(source))
        return values | {"data": _located(_data(values.get("data")), path.parent)}
    if str(source) in built_in:
        return _yaml(built_in[str(source)].read_bytes(), str(source))
    names = ", ".join(sorted(built_in))
    raise DecoctError(f"There is no recipe file {source}. Give a YAML file, or one of: {names}.")


def assign(values: dict[str, Any], key: str, value: object) -> None:
    """Sets `section.key`. Text is read as on the command line: `[4, 2]` is a list, and `null` is nothing."""
    if isinstance(value, str) and (value.startswith(("[", "{")) or value in ("", "null")):
        value = _yaml(value, f"--set {key}")
    put(values, key, value)


def put(values: dict[str, Any], key: str, value: object) -> None:
    # Only two dots divide, since a label or a tag may hold one.
    *path, last = key.split(".", 2)
    if path[:1] == ["losses"]:
        values.setdefault("losses", copy.deepcopy(DEFAULT_LOSSES))
    for name in path:
        values[name] = section(values.get(name), name)
        values = values[name]
    values[last] = value


def _yaml(text: str | bytes, where: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = f" at line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise DecoctError(f"{where} is not valid YAML{line}: {problem}.") from None


def _data(values: object) -> dict[str, Any]:
    data = _with_text(values, "data", "label_map")
    paths = {role: data.get(role) or [] for role in _ROLES}
    return data | {role: [given] if isinstance(given, str) else given for role, given in paths.items()}


def _with_text(values: object, where: str, key: str) -> dict[str, Any]:
    """From Python, a label or a tag may come as a number."""
    given = section(values, where)
    return given | {
        key: {name: str(value) for name, value in section(given.get(key), f"{where}.{key}").items()}
    }


def _located(data: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A relative path in a recipe is looked for beside the recipe, and then in the working folder."""

    def located(path: Any) -> Any:
        if isinstance(path, list):
            return [located(each) for each in path]
        return str(folder / path) if isinstance(path, str) and (folder / path).exists() else path

    return data | {role: located(data[role]) for role in _ROLES}


def _amounts(values: object) -> dict[str, Any]:
    given, parsers = section(values, "budget"), {"max_params": parse_count, "max_size": parse_bytes}
    return given | {key: read(given[key]) for key, read in parsers.items() if given.get(key) is not None}


def _stages(values: object, losses: Mapping[str, Loss.Settings]) -> dict[str, StageSettings]:
    stages, unused = {}, [name for name, settings in losses.items() if settings.weight]
    for name, given in (section(values, "stages") or {"main": None}).items():
        stage = parse(StageSettings, given, f"stages.{name}")
        if unknown := [loss for loss in stage.losses or () if loss not in losses]:
            raise DecoctError(f"stages.{name} names the loss {unknown[0]!r}, which is not under `losses`.")
        active = [loss for loss in stage.losses or losses if losses[loss].weight]
        if not active:
            raise DecoctError(f"The stage {name!r} has no loss with a weight above 0. Give it one.")
        unused = [loss for loss in unused if loss not in active]
        named = None if stage.losses is None else tuple(dict.fromkeys(active))
        stages[name] = StageSettings(named, stage.epochs, stage.learning_rate)
    if unused:
        raise DecoctError(f"No stage uses the loss {unused[0]!r}. Add it to a stage's `losses`.")
    return stages
