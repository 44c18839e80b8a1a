"""Opens a transformers model to be run, with what its config leaves unsaid taken from signs or a student."""

from collections.abc import Mapping
from typing import Any

from compress.pretrained import hub
from compress.runtime.predictor import Predictor
from compress.task import Task, TaskName
from distill.tasks import check_same_task
from distill.teacher.kinds import ALIKE, is_nli, needs
from distill.teacher.model import load_teacher
from distill.teacher.zero_shot import HYPOTHESIS


def open_predictor(name: str, task: TaskName | None = None, prefix: str | None = None) -> Predictor:
    teacher, (_, said) = load_teacher(name, task, prefix=prefix), needs(name)
    if said and not teacher.task.pairs:
        teacher.set_task(pairs=True, abstains=False)
    predictor = teacher.predictor()
    # In a model that is known to read single texts, a tab is only a space.
    predictor.either &= said is not False
    return predictor


def open_as_teacher(name: str, task: Task, taught: Mapping[str, Any], prefix: str | None = None) -> Predictor:
    """As it taught a student of that task. `taught` is the teacher's section of the student's recipe."""
    config = hub.open_config(name)
    own = hub.own_task(name, config)
    if own and {own, task.name} != ALIKE:
        check_same_task(task.name, own)
    # A zero-shot student may also be compared with an ordinary classifier of its labels.
    labels = (taught.get("labels") or ()) if is_nli(config) else ()
    teacher = load_teacher(name, task.name, labels, taught.get("hypothesis") or HYPOTHESIS, prefix)
    teacher.set_task(pairs=task.pairs, abstains=teacher.task.abstains or task.abstains)
    return teacher.predictor()
