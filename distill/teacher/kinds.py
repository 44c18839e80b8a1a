"""What a teacher is for, from its config alone, so that a misfit is refused before any download."""

from typing import Any

from compress import hub
from compress.errors import DecoctError
from compress.paths import expanded
from compress.runtime.folder import is_model_folder, read_config, task_of
from compress.task import TaskName
from distill.tasks import RULES

# These have one kind of head, and an older config does not say which of them it was trained for.
ALIKE = {"classification", "multi-label"}
# sentence-transformers leaves one of these in the config of a model that it trained on pairs.
_CROSS_ENCODER_KEYS = ("sbert_ce_default_activation_function", "sentence_transformers")


def needs(name: str) -> tuple[TaskName | None, bool | None]:
    """The task that a model is trained for, and whether it reads pairs. None for what it does not say."""
    if is_model_folder(folder := expanded(name)):
        task = task_of(read_config(folder))
        return task.name, None if task.name == "embedding" else task.pairs
    config = hub.open_config(name)
    own, said = hub.own_task(name, config), getattr(config, hub.OWN_KEY, {}).get("pairs")
    is_marked = is_nli(config) or any(hasattr(config, key) for key in _CROSS_ENCODER_KEYS)
    return own, True if said is None and is_marked and own in (*ALIKE, "regression") else said


def is_nli(config: Any) -> bool:
    return any(str(label).casefold().startswith("entail") for label in config.id2label.values())


def reading_for(
    name: str | None, asked: TaskName | None, zero_shot: bool = False
) -> tuple[TaskName | None, bool | None]:
    """What the readers are told of the task, and of pairs."""
    own, pairs = needs(name) if name else (None, None)
    # An embedder may be there as a base, for whatever task the labels are of.
    return asked or (None if own == "embedding" else own), False if zero_shot else pairs


def teacher_task(name: str, config: Any, asked: TaskName | None) -> TaskName:
    own = hub.own_task(name, config)
    if own is None and asked != "embedding":
        raise no_head(name, f"it is a {config.architectures[0]}")
    if own == "regression" and config.num_labels > 1:
        raise DecoctError(
            f"{name} gives {config.num_labels} numbers a row. decoct takes scorers that give one."
        )
    if own and asked and {own, asked} != ALIKE:
        check_task(name, own, asked)
    return asked or own or "embedding"


def check_task(name: str, own: TaskName, asked: TaskName | None) -> None:
    if asked not in (own, None):
        wanted = "a base model or an embedder" if asked == "embedding" else "a model for that task"
        raise DecoctError(
            f"{name} is {RULES[own].model}, and the task is {asked}. "
            f"Give {wanted}, or distil this one with no --task."
        )


def no_head(name: str, evidence: str) -> DecoctError:
    return DecoctError(
        f"{name} has no trained classification head ({evidence}), so its labels would be noise.\n"
        "Give a model that is fine-tuned for your task, or labelled rows to fine-tune this one on; "
        "or add --task embedding for its sentence vectors."
    )
