"""Each task's gold, training rows and metrics, behind one interface: `Rules`. Imports no torch."""

from collections.abc import Sequence

from compress.errors import DecoctError
from compress.task import Task, TaskName
from distill.tasks.base import Rules
from distill.tasks.classification import Classification, MultiLabel
from distill.tasks.generation import LanguageModelling, Summarization, Translation
from distill.tasks.questions import Questions
from distill.tasks.similarity import Embedding, Regression
from distill.tasks.tagging import Tagging

RULES: dict[TaskName, type[Rules]] = {
    "classification": Classification,
    "multi-label": MultiLabel,
    "regression": Regression,
    "tagging": Tagging,
    "question-answering": Questions,
    "embedding": Embedding,
    "translation": Translation,
    "summarization": Summarization,
    "language-model": LanguageModelling,
}


def rules_for(task: Task, labels: Sequence[str], metric: str | None = None) -> Rules:
    return RULES[task.name](task, labels, metric)


def check_same_task(ours: TaskName, theirs: TaskName) -> None:
    if ours != theirs:
        raise DecoctError(
            f"The model is {RULES[ours].model}, and the teacher {RULES[theirs].model}. "
            "Give a teacher of the same task."
        )
