"""`decoct evaluate`: a model on a file, beside its teacher if one is given. Imports no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from compress.errors import DecoctError
from compress.runtime.predictor import Predictor
from distill.data.examples import Columns
from distill.data.needs import usual_metric
from distill.data.readers import Table
from distill.tasks import RULES, rules_for
from distill.tasks.base import Score


def columns_for(predictor: Predictor, columns: Columns) -> Columns:
    """With what the model needs of a file."""
    task = predictor.task
    open_to_both = task.name == "embedding" or (predictor.either and not task.pairs)
    return replace(columns, task=task.name, pairs=None if open_to_both else task.pairs)


def evaluated(
    predictor: Predictor,
    teacher: Predictor | None,
    tables: Sequence[Table],
    label_map: Mapping[str, str],
    metric: str | None,
) -> Score:
    examples, task = [example for table in tables for example in table.examples], predictor.task
    if predictor.either and task.name != "embedding":
        task = replace(task, pairs=examples[0].pair is not None)
    if teacher is not None:
        _check_alike(predictor, teacher)
        teacher.task = replace(teacher.task, abstains=teacher.task.abstains or task.abstains)
    rules = rules_for(task, predictor.labels, metric or usual_metric(tables[0], task))
    rows = rules.rows(examples, label_map)
    if teacher is None and not rows.labelled.any():
        raise DecoctError(
            "The data has no labels to score against. Name their column with --label-column, "
            "or measure agreement with --teacher MODEL."
        )
    theirs = None if teacher is None else rules.decisions(teacher, rows)
    return rules.score(rules.decisions(predictor, rows), rows.labels, theirs)


def _check_alike(model: Predictor, teacher: Predictor) -> None:
    if model.task.name != teacher.task.name:
        ours, theirs = (RULES[each.task.name].model for each in (model, teacher))
        raise DecoctError(f"The model is {ours}, and the teacher {theirs}. Give a teacher of the same task.")
    own, other = ([name.casefold() for name in each.labels] for each in (model, teacher))
    if sorted(own) != sorted(other):
        raise DecoctError(f"The labels differ: the model has {own}, and the teacher {other}.")
