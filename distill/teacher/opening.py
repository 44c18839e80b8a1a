"""Opens a transformers model to be run, with what its config leaves unsaid taken from signs or a student."""

from collections.abc import Mapping
from typing import Any

from compress import hub
from compress.runtime.predictor import Predictor
from compress.task import Task
from distill.evaluation import check_same_task
from distill.teacher.kinds import ALIKE
from distill.teacher.model import load_teacher
from distill.teacher.zero_shot import HYPOTHESIS

# sentence-transformers leaves one of these in the config of a model that it trained on pairs.
_CROSS_ENCODER_KEYS = ("sbert_ce_default_activation_function", "sentence_transformers")


def open_predictor(name: str) -> Predictor:
    teacher, config = load_teacher(name), hub.open_config(name)
    is_marked = _is_nli(config) or any(hasattr(config, key) for key in _CROSS_ENCODER_KEYS)
    said = getattr(config, hub.OWN_KEY, {}).get("pairs")
    if said is None and is_marked and not teacher.task.per_token and teacher.task.name != "embedding":
        teacher.set_task(pairs=True, abstains=False)
    predictor = teacher.predictor()
    # In a model that is known to read single texts, a tab is only a space.
    predictor.either &= said is not False
    return predictor


def open_as_teacher(name: str, task: Task, taught: Mapping[str, Any]) -> Predictor:
    """As it taught a student of that task. `taught` is the teacher's section of the student's recipe."""
    config = hub.open_config(name)
    own = hub.own_task(name, config)
    if own and {own, task.name} != ALIKE:
        check_same_task(task.name, own)
    # A zero-shot student may also be compared with an ordinary classifier of its labels.
    labels = (taught.get("labels") or ()) if _is_nli(config) else ()
    teacher = load_teacher(name, task.name, labels, taught.get("hypothesis") or HYPOTHESIS)
    teacher.set_task(pairs=task.pairs, abstains=teacher.task.abstains or task.abstains)
    return teacher.predictor()


def _is_nli(config: Any) -> bool:
    return any(str(label).casefold().startswith("entail") for label in config.id2label.values())
