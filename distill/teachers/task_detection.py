"""Works out a teacher's task from its config alone, so that a wrong model is refused before any download."""

import json
from typing import Any

from compress.errors import DecoctError
from compress.paths import expanded
from compress.pretrained import generators, heads, hub
from compress.pretrained.files import MODULES, locate
from compress.pretrained.layout import read_layout
from compress.runtime.folder import is_model_folder, read_config, stored_task
from compress.task import GENERATIVE, TaskName, TaskSpec
from distill.tasks import TASKS


def task_and_pairs(name: str) -> tuple[TaskName | None, bool | None]:
    """Returns the task that a model is trained for, and whether it reads pairs; None for what is unknown."""
    if is_model_folder(folder := expanded(name)):
        spec = stored_task(read_config(folder))
        return spec.name, None if spec.output == "vector" else spec.pairs
    config = hub.open_config(name)
    layout = read_layout(name)
    trained = heads.trained_task(layout, config)
    pairs = getattr(config, hub.DECOCT_KEY, {}).get("pairs")
    compares_texts = is_nli(config) or heads.is_cross_encoder(layout, config)
    if pairs is None and compares_texts and trained in heads.PROBLEM_TYPES:
        pairs = True
    return trained, pairs


def is_a_base(name: str) -> bool:
    """Whether the model has no head for a task, or is an embedder, so that labels can make it a teacher."""
    trained = task_and_pairs(name)[0]
    return trained is None or _embeds(trained)


def is_nli(config: Any) -> bool:
    return any(str(label).casefold().startswith("entail") for label in config.id2label.values())


def task_for_data(
    name: str | None, asked: TaskName | None, zero_shot: bool = False
) -> tuple[TaskName | None, bool | None]:
    """Returns the task and the pairing with which to read the data for this teacher; None if unknown."""
    trained, pairs = task_and_pairs(name) if name else (None, None)
    # An embedder may be there as a base, for whatever task the labels are of.
    implied = None if _embeds(trained) else trained
    return asked or implied, False if zero_shot or asked in GENERATIVE else pairs


def teacher_task(name: str, config: Any, asked: TaskName | None) -> TaskName:
    """Returns the task that was asked, or else the encoder's own. Refuses a model with no head for it."""
    layout = read_layout(name)
    trained = heads.trained_task(layout, config)
    if trained is None:
        if asked and _embeds(asked):
            return asked
        # Offline, an embedder would look like a base. This refuses one that may be either.
        locate(name).find(MODULES)
        raise no_head_error(name, f"it is a {(config.architectures or ['base model'])[0]}")
    outputs = heads.row_outputs(layout, config) if TaskSpec(trained).output == "number" else 1
    if outputs > 1:
        raise DecoctError(f"{name} gives {outputs} numbers a row. decoct takes scorers that give one.")
    if asked and not hub.is_trained_for(name, config, asked):
        check_task(name, trained, asked)
    return asked or trained


def generator_task(name: str, config: Any, asked: TaskName | None, prefix: str | None = None) -> TaskName:
    """Returns the task asked, or else the one that the model or its prefix implies. Refuses a wrong model."""
    trained = hub.trained_task(name, config)
    if trained and not {trained, asked or trained} <= {*GENERATIVE}:
        check_task(name, trained, asked)
    if reason := generators.unsupported(config):
        raise DecoctError(f"{name} cannot be a generator here: {reason}.")
    # The pretrained BARTs are saved with no output layer, since it is their table.
    if not (generators.can_generate(config) or config.architectures == ["BartModel"]):
        raise DecoctError(f"{name} has no trained layer that generates text. Give a model that has one.")
    recognised = heads.recognise_generator_tasks(config, prefix)
    task = asked or trained or (recognised[0] if len(recognised) == 1 else None)
    if not task:
        raise DecoctError(
            f"{name} does not say what it is for. Add --task translation or --task summarization."
        )
    if TaskSpec(task).has_source != bool(config.is_encoder_decoder):
        kind = "an encoder and a decoder" if config.is_encoder_decoder else "only a decoder"
        fitting = "translation or summarization" if config.is_encoder_decoder else "language-model"
        raise DecoctError(f"{name} has {kind}, so its --task is {fitting}, and not {task}.")
    return task


def resolve_prefix(name: str, config: Any, task: TaskName | None, asked: str | None) -> str | None:
    """Returns the prefix that was given, or that decoct fine-tuned with. Refuses a T5 that needs one."""
    prefix = getattr(config, hub.DECOCT_KEY, {}).get("prefix") if asked is None else asked
    tasks = (getattr(config, "task_specific_params", None) or {}).items()
    known = {key: each["prefix"] for key, each in tasks if isinstance(each, dict) and each.get("prefix")}
    if prefix is None and known:
        fitting = [text for key, text in known.items() if key.startswith(task or "")] or known.values()
        raise DecoctError(
            f"{name} needs an instruction before each text. Give it with --prefix, such as "
            f'{" or ".join(map(json.dumps, fitting))}; or --prefix "" if it was trained without one.'
        )
    return prefix


def possible_generator_task(name: str) -> TaskName | None:
    """Returns some generative task that a transformers model has the layers for, if there is one."""
    if is_model_folder(expanded(name)):
        return None
    config = hub.open_config(name)
    return heads.default_generator_task(config) if generators.can_generate(config) else None


def implied_generator_task(name: str, prefix: str | None, labelled: bool) -> TaskName | None:
    """Returns the task of a generator that was given none. With labels, BART and GPT-2 are bases instead."""
    if is_model_folder(folder := expanded(name)):
        spec = stored_task(read_config(folder))
        return spec.name if spec.generates else None
    config = hub.open_config(name)
    is_base = labelled and config.model_type != "t5" and prefix is None
    if hub.trained_task(name, config) in GENERATIVE or (generators.can_generate(config) and not is_base):
        resolve_prefix(name, config, None, prefix)
        return generator_task(name, config, None, prefix)
    return None


def check_task(name: str, trained: TaskName, asked: TaskName | None) -> None:
    """Refuses a task other than the one that the model is trained for."""
    if asked not in (trained, None):
        wanted = "a base model or an embedder" if _embeds(asked) else "a model for that task"
        raise DecoctError(
            f"{name} is {TASKS[trained].model}, and the task is {asked}. "
            f"Give {wanted}, or distil this one with no --task."
        )


def _embeds(task: TaskName | None) -> bool:
    return task is not None and TaskSpec(task).output == "vector"


def no_head_error(name: str, evidence: str) -> DecoctError:
    return DecoctError(
        f"{name} has no trained classification head ({evidence}), so its labels would be noise.\n"
        "Give a model that is fine-tuned for your task, or labelled rows to fine-tune this one on; "
        "or add --task embedding for its sentence vectors."
    )
