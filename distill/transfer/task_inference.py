"""Infers a task and its options from the data, where neither the command nor the teacher gives them."""

from dataclasses import replace
from typing import TYPE_CHECKING

from compress.errors import DecoctError
from compress.task import TaskName, TaskSpec
from distill.readers.labels import MISSING_MARKS, label_key
from distill.readers.table import Table
from distill.tasks.similarity import as_number

if TYPE_CHECKING:
    from distill.config.sections import DataSettings
    from distill.transfer.corpus import Inputs

# GLUE's own metric, where it is not the task's usual one.
_GLUE_METRICS = {"cola": "matthews", "mrpc": "f1", "qqp": "f1"}
# Integer labels are scores, not classes, if they take more values than this and have so few rows each.
_MOST_NUMBERED_CLASSES = 50
_FEWEST_ROWS_A_CLASS = 3


def infer_task(inputs: "Inputs") -> TaskName:
    """Returns the task that the training rows' gold implies."""
    rows = [example for example in inputs.examples("train") if example.has_gold]
    if not rows:
        raise DecoctError(
            "A teacher is made from labelled rows, and --data has none. Name their column with "
            "--label-column, or give a teacher that is trained already."
        )
    if any(row.targets for row in rows):
        raise DecoctError("--data has target texts. Add --task translation or summarization.")
    kinds: dict[str, TaskName] = {"tags": "tagging", "answers": "question-answering", "labels": "multi-label"}
    for field, task in kinds.items():
        if any(getattr(row, field) is not None for row in rows):
            return task
    labels = {str(row.label) for row in rows}
    numbers = {as_number(label) for label in labels if label_key(label) not in MISSING_MARKS}
    if None in numbers:
        return "classification"
    many = len(numbers) > max(_MOST_NUMBERED_CLASSES, len(rows) / _FEWEST_ROWS_A_CLASS)
    return "regression" if many or any(number and number % 1 for number in numbers) else "classification"


def task_of_answers(asked: TaskName | None, inputs: "Inputs") -> TaskSpec:
    """Returns the task of a teacher that gives only answers: single-label, unless the rows show otherwise."""
    has_several = any(table.answers_are_multi_label for table in inputs.train) or any(
        row.labels is not None for row in inputs.examples("train")
    )
    spec = TaskSpec(asked or ("multi-label" if has_several else "classification"))
    if not spec.has_classes:
        raise DecoctError(
            f"An LLM, a function or a file of answers can teach classification or multi-label, not {asked}."
        )
    return replace(spec, pairs=reads_pairs(spec, inputs))


def reads_pairs(spec: TaskSpec, inputs: "Inputs") -> bool:
    """Whether the model will read pairs of texts. An embedder takes a pair apart, and a tagger takes none."""
    if spec.pairs or spec.output in ("vector", "tags"):
        return spec.pairs
    return inputs.train[0].examples[0].pair is not None


def may_abstain(spec: TaskSpec, inputs: "Inputs", settings: "DataSettings") -> bool:
    """Whether the model may give no answer: as `data.abstain` says, or if its teacher or its data do."""
    if spec.output != "span":
        return False
    if settings.abstain is not None:
        return settings.abstain
    return spec.abstains or any(e.answers == () for role in ("train", "val") for e in inputs.examples(role))


def glue_metric(table: Table, spec: TaskSpec) -> str | None:
    """Returns GLUE's metric for one of its files, or None for the task's default."""
    return _GLUE_METRICS.get(table.glue or "") if spec.output == "class" else None
