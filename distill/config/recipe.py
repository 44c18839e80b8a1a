"""`Recipe`: every setting of a run, parsed from plain data and checked before any work starts."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, is_dataclass, replace
from typing import Any

import yaml

from compress.budget import Budget, parse_bytes, parse_count, parse_milliseconds
from compress.errors import DecoctError, suggestion
from compress.export.settings import ExportSettings
from compress.model.config import FULL_ATTENTION, PRUNABLE
from compress.model.presets import PRESETS
from compress.model.shapes import Shape
from compress.native import format as native
from compress.pruning.units import PruneSettings
from compress.settings import InheritSettings, check_keys, keys, parse, plain_data, section
from compress.task import GENERATIVE, TaskName, TaskSpec, task_name
from distill.config.losses import (
    LossSettings,
    SelfSupervisedSettings,
    no_attention,
    settings_class,
    user_loss,
)
from distill.config.migrations import FORMAT_VERSION, migrate
from distill.config.sections import (
    AskingSettings,
    DataSettings,
    FinetuneSettings,
    GenerationSettings,
    GuaranteeSettings,
    StageSettings,
    TeacherSettings,
    TrainingSettings,
    TransferSettings,
)
from distill.tracking import TrackingSettings

DEFAULT_LOSSES: dict[str, dict[str, Any]] = {
    "soft": {"weight": 4.0, "times_t_squared": False},
    "gold": {"weight": 0.1},
    "hidden": {"weight": 3.0},
}
_SETTLED_SECTIONS = ("teacher", "student", "inherit", "transfer", "training", "prune", "export")
ROLES = ("train", "val", "test")
CHANGEABLE_IN_A_CHECKPOINT = ("vocab_size", "max_length", "dropout", "embedding_dropout")
_CHANGEABLE_IN_A_GENERATOR = (*CHANGEABLE_IN_A_CHECKPOINT, "depth", "decoder_depth", "ffn_size")
NOT_PRUNABLE = (
    "Only attention, conv-attention, lstm and gru can be pruned, and no causal, reversible or chunked "
    "layers. Distil a smaller student instead."
)


@dataclass(frozen=True)
class StudentSettings:
    """The `student` section: a preset or a checkpoint, and those keys of `Shape` that were set."""

    preset: str | None = None
    checkpoint: str | None = None
    shape: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_data(cls, values: object, may_generate: bool = False) -> "StudentSettings":
        given = section(values, "student")
        check_keys(given, ["preset", "checkpoint", *keys(Shape)], "student")
        start = {key: given.pop(key, None) for key in ("preset", "checkpoint")}
        shape = parse(Shape, given, "student")
        settings = replace(parse(cls, start, "student"), shape={key: getattr(shape, key) for key in given})
        if settings.preset is not None and settings.preset not in PRESETS:
            raise DecoctError(f"Unknown preset {settings.preset!r}. {suggestion(settings.preset, PRESETS)}")
        changeable = _CHANGEABLE_IN_A_GENERATOR if may_generate else CHANGEABLE_IN_A_CHECKPOINT
        fixed = [key for key in given if key not in changeable]
        if settings.checkpoint and (settings.preset or fixed):
            key = fixed[0] if fixed else "preset"
            raise DecoctError(
                f"A student from a checkpoint has that checkpoint's shape. Remove student.{key}."
            )
        return settings

    @property
    def requested_shape(self) -> Shape | None:
        """The shape before any budget applies. None for a checkpoint, whose shape is not known yet."""
        if self.checkpoint:
            return None
        if self.preset:
            return replace(PRESETS[self.preset], **self.shape)
        mixers = self.shape.get("mixer", "")
        return replace(Shape(depth=2 if isinstance(mixers, str) else len(mixers)), **self.shape)

    def to_data(self) -> dict[str, Any]:
        shape = plain_data(Shape(**self.shape))
        start = {"preset": self.preset, "checkpoint": self.checkpoint}
        return start | {key: shape[key] for key in self.shape}


@dataclass(frozen=True)
class Recipe:
    """What the user asked for: one field for each section of a recipe file.

    `losses` holds only the losses that are on. In a saved recipe, `settled` repeats the keys that the
    command left open and the run resolved, so that a later edit of one shows.
    """

    teacher: TeacherSettings
    data: DataSettings
    student: StudentSettings
    budget: Budget
    inherit: InheritSettings
    transfer: TransferSettings
    losses: dict[str, LossSettings]
    training: TrainingSettings
    stages: dict[str, StageSettings]
    export: ExportSettings
    prune: PruneSettings = field(default_factory=PruneSettings)
    tracking: TrackingSettings = field(default_factory=TrackingSettings)
    finetune: FinetuneSettings = field(default_factory=FinetuneSettings)
    generation: GenerationSettings = field(default_factory=GenerationSettings)
    guarantee: GuaranteeSettings = field(default_factory=GuaranteeSettings)
    asking: AskingSettings = field(default_factory=AskingSettings)
    task: TaskName | None = None
    metric: str | None = None
    settled: tuple[str, ...] = ()
    # Whether the student is a general one, with no task, as `decoct pretrain` makes.
    general: bool = False
    # The format of the file that was read. A recipe is always written in the latest.
    format_version: int = field(default=FORMAT_VERSION, compare=False)

    def __post_init__(self) -> None:
        _check_stages(self)
        if self.general and not (self.task and TaskSpec(self.task).output == "vector"):
            raise DecoctError("`general` is for decoct pretrain, whose task is embedding. Remove it.")
        if not self.general and all(isinstance(s, SelfSupervisedSettings) for s in self.losses.values()):
            raise DecoctError(
                "These losses teach no task. Use decoct pretrain, or add the soft or gold loss."
            )
        if self.task:
            _check_task(self, TaskSpec(self.task))
        _check_student(self)

    @property
    def prunes(self) -> bool:
        return any(stage.prune for stage in self.stages.values())

    def with_pruning_stage(self) -> "Recipe":
        """Returns the recipe with its last stage pruning, unless one does already."""
        *_, (name, last) = self.stages.items()
        return self if self.prunes else replace(self, stages=self.stages | {name: replace(last, prune=True)})

    def stages_need(self, key: str) -> bool:
        """Whether any stage takes `key` from `training`."""
        return any(getattr(stage, key) is None for stage in self.stages.values())

    @classmethod
    def from_data(cls, values: Mapping[str, Any]) -> "Recipe":
        if "search" in values:
            raise DecoctError("The recipe's `search` section is for decoct search. Use that, or remove it.")
        check_keys(values, keys(cls), "")
        values = migrate(values)
        given = section(values.get("losses", DEFAULT_LOSSES), "losses")
        losses = {name: parse(settings_class(name), s, f"losses.{name}") for name, s in given.items()}
        task = task_name(values["task"]) if values.get("task") else None
        teacher = _with_list(values.get("teacher"), "teacher", "labels", ",")
        teacher = _with_text(teacher, "teacher", "descriptions")
        tracking = _with_text(values.get("tracking"), "tracking", "tags")
        recipe = cls(
            teacher=parse(TeacherSettings, teacher, "teacher"),
            data=parse(DataSettings, data_section(values.get("data")), "data"),
            student=StudentSettings.from_data(values.get("student"), task in (None, *GENERATIVE)),
            budget=parse(Budget, _budget_section(values.get("budget")), "budget"),
            inherit=parse(InheritSettings, values.get("inherit"), "inherit"),
            transfer=parse(TransferSettings, values.get("transfer"), "transfer"),
            losses={name: settings for name, settings in losses.items() if settings.weight},
            training=parse(TrainingSettings, values.get("training"), "training"),
            stages=_parse_stages(values.get("stages"), losses),
            export=parse(ExportSettings, values.get("export"), "export"),
            prune=parse(PruneSettings, _with_list(values.get("prune"), "prune", "units"), "prune"),
            tracking=parse(TrackingSettings, tracking, "tracking"),
            finetune=parse(FinetuneSettings, values.get("finetune"), "finetune"),
            generation=parse(GenerationSettings, values.get("generation"), "generation"),
            guarantee=parse(GuaranteeSettings, values.get("guarantee"), "guarantee"),
            asking=parse(AskingSettings, _with_list(values.get("asking"), "asking", "earlier"), "asking"),
            task=task,
            metric=str(values["metric"]) if values.get("metric") else None,
            settled=tuple(map(str, values.get("settled") or ())),
            general=str(values.get("general")).lower() == "true",
            format_version=int(values.get("format_version", FORMAT_VERSION)),
        )
        prune = recipe.prune
        return (
            recipe.with_pruning_stage()
            if (prune.keep or 1) < 1 or prune.groups or prune.embedding_size
            else recipe
        )

    def to_data(self) -> dict[str, Any]:
        content: dict[str, Any] = {"format_version": FORMAT_VERSION, "task": self.task, "metric": self.metric}
        for key in keys(self):
            value = getattr(self, key)
            if isinstance(value, StudentSettings):
                content[key] = value.to_data()
            elif isinstance(value, dict):
                content[key] = {name: plain_data(settings) for name, settings in value.items()}
            elif is_dataclass(value):
                content[key] = plain_data(value)
        if self.task not in GENERATIVE and self.generation == GenerationSettings():
            del content["generation"]
        if not self.guarantee.is_asked:
            del content["guarantee"]
        if self.asking == AskingSettings():
            del content["asking"]
        if self.general:
            content["general"] = True
        values = resolvable_settings(content)
        return content | {"settled": {key: values.get(key) for key in self.settled}}

    def to_yaml(self) -> str:
        return yaml.safe_dump(self.to_data(), sort_keys=False, allow_unicode=True)


def resolvable_settings(content: Mapping[str, Any]) -> dict[str, Any]:
    """Returns those of a recipe's settings that a run may resolve, under their dotted keys."""
    sections = {name: content[name] for name in _SETTLED_SECTIONS}
    sections |= {f"losses.{name}": settings for name, settings in content["losses"].items()}
    return {f"{name}.{key}": value for name, part in sections.items() for key, value in part.items()}


def data_section(values: object) -> dict[str, Any]:
    """Returns the plain data of the `data` section, with a list of paths for each role."""
    data = _with_text(values, "data", "label_map")
    paths = {role: data.get(role) or [] for role in ROLES}
    return data | {role: [given] if isinstance(given, str) else given for role, given in paths.items()}


def _with_text(values: object, where: str, key: str) -> dict[str, Any]:
    """Returns a section whose mapping `key` holds text: a label or a tag may come as a number, or blank."""
    given = section(values, where)
    named = section(given.get(key), f"{where}.{key}")
    return given | {key: {name: "" if value is None else str(value) for name, value in named.items()}}


def _with_list(values: object, where: str, key: str, between: str = r"[,\s]") -> dict[str, Any]:
    """Returns a section whose `key` is a list, even if it was given as `a` or `a,b`."""
    given = section(values, where)
    if isinstance(given.get(key), str):
        given[key] = [part.strip() for part in re.split(between, given[key]) if part.strip()]
    return given


def _budget_section(values: object) -> dict[str, Any]:
    """Returns the `budget` section with amounts such as `1MB` turned into numbers."""
    given = section(values, "budget")
    parsers = {"max_params": parse_count, "max_size": parse_bytes, "max_latency": parse_milliseconds}
    return given | {key: read(given[key]) for key, read in parsers.items() if given.get(key) is not None}


def _parse_stages(values: object, losses: Mapping[str, LossSettings]) -> dict[str, StageSettings]:
    stages = {}
    unused = [name for name, settings in losses.items() if settings.weight]
    for name, given in (section(values, "stages") or {"main": None}).items():
        stage = parse(StageSettings, given, f"stages.{name}")
        if unknown := [loss for loss in stage.losses or () if loss not in losses]:
            raise DecoctError(f"stages.{name} names the loss {unknown[0]!r}, which is not under `losses`.")
        active = [loss for loss in stage.losses or losses if losses[loss].weight]
        if not active:
            raise DecoctError(f"The stage {name!r} has no loss with a weight above 0. Give it one.")
        unused = [loss for loss in unused if loss not in active]
        named = None if stage.losses is None else tuple(dict.fromkeys(active))
        stages[name] = replace(stage, losses=named)
    if unused:
        raise DecoctError(f"No stage uses the loss {unused[0]!r}. Add it to a stage's `losses`.")
    return stages


def _check_stages(recipe: Recipe) -> None:
    training = recipe.training
    for key in ("epochs", "learning_rate"):
        if getattr(training, key) and not recipe.stages_need(key):
            own = " and ".join(f"stages.{name}.{key}" for name in recipe.stages)
            raise DecoctError(f"training.{key} would do nothing, as each stage has its own. Set {own}.")
    if training.tokens and (training.epochs or not recipe.stages_need("epochs")):
        raise DecoctError("training.tokens is in place of epochs, and those are set too. Choose one.")
    pruners = [name for name, stage in recipe.stages.items() if stage.prune]
    if len(pruners) > 1:
        raise DecoctError(f"Only one stage can prune, and {' and '.join(pruners)} do. Choose one.")


def _check_task(recipe: Recipe, task: TaskSpec) -> None:
    """Refuses what a generator cannot have, and what only a generator can."""
    allowed = GenerationSettings(prefix=recipe.generation.prefix if task.output == "vector" else None)
    if recipe.export.is_native:
        native.check_task(task)
    if task.generates:
        _check_generator(recipe, task)
    elif recipe.generation != allowed:
        raise DecoctError(
            f"--prefix and `generation` are for generators, and the task is {task.name}. "
            "An embedder takes a --prefix too."
        )
    if shape := recipe.student.requested_shape:
        shape.decoder(task)


def _check_generator(recipe: Recipe, task: TaskSpec) -> None:
    if others := [name for name in recipe.losses if name not in ("soft", "gold") and not user_loss(name)]:
        raise DecoctError(f"A generator learns from the soft and gold losses. Remove {', '.join(others)}.")
    if recipe.prunes:
        raise DecoctError("A generator cannot be pruned. Distil it, and give it as --student too.")
    if recipe.export.format != "onnx":
        raise DecoctError("A generator is exported for ONNX Runtime only. Remove --format.")
    if recipe.export.precision == "int4":
        raise DecoctError("A generator's table is its output layer too, and cannot be in int4.")
    if recipe.generation.prefix and not task.has_source:
        raise DecoctError("A language model goes on from the text itself, and takes no --prefix.")
    if recipe.student.shape.get("causal") is False and not task.has_source:
        raise DecoctError("A language model must not see later tokens. Remove student.causal=false.")
    if recipe.finetune.method == "features":
        raise DecoctError("A generator is fine-tuned in full. Remove --method features.")


def _check_student(recipe: Recipe) -> None:
    """Refuses a student that does not suit the losses, `inherit` or pruning."""
    shape, inherit = recipe.student.requested_shape, recipe.inherit
    for name, settings in recipe.losses.items():
        if recipe.prunes and isinstance(settings, SelfSupervisedSettings):
            raise DecoctError(f"The {name} loss has weights that pruning would lose. Prune in a later run.")
    if inherit.vectors and (shape is None or inherit.embeddings in ("generated", "svd")):
        other = "a checkpoint" if shape is None else f"inherit.embeddings={inherit.embeddings}"
        raise DecoctError(f"inherit.vectors and {other} would both fill the token table. Choose one.")
    if shape is None:
        # A checkpoint is checked when it is opened.
        return
    shape.check()
    if recipe.export.is_native:
        native.check_shape(shape.config(outputs=1, max_length=1))
    kinds = set(shape.kinds)
    # A convolution over one token mixes nothing.
    mixers = {"none" if shape.kernel == 1 and kind.endswith("conv") else kind for kind in kinds}
    is_plain = not (shape.causal or shape.reversible)
    for name, settings in recipe.losses.items():
        if isinstance(settings, SelfSupervisedSettings):
            settings.check_student(name, mixers, shape.causal)
        if name in ("attention", "relations") and not (kinds & {*FULL_ATTENTION} and is_plain):
            raise no_attention(name)
    if recipe.prunes and (kinds - {*PRUNABLE} or shape.ffn_chunk or not is_plain):
        raise DecoctError(NOT_PRUNABLE)
