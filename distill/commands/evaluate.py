"""`decoct evaluate`: scores a model on a file, beside its teacher or an older model. Imports no torch."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from compress.errors import DecoctError
from compress.runtime.predictor import Predictor
from compress.runtime.tags import parts
from distill.data.rows import Rows, has_gold
from distill.readers.examples import Columns, Example
from distill.readers.labels import label_key
from distill.readers.table import Table
from distill.report.comparison import OldModel, compare_models
from distill.report.evaluation import Evaluation, Slice
from distill.report.quotes import Disagreement, Mistake, Quoter, SuspectLabel, largest_first
from distill.report.scored_rows import ScoredRows
from distill.tasks import check_same_task, task_for
from distill.tasks.base import Predictions, Score, Task
from distill.tasks.breakdown import unscored_rows
from distill.tasks.classification import label_names
from distill.tasks.label_order import check_label_order
from distill.teachers.answers.asker import Asker
from distill.teachers.answers.source import NO_ANSWER, as_decisions, as_logits
from distill.transfer.task_inference import glue_metric

# The most disagreements that are quoted, and the most mistakes.
_QUOTED = 20
# A column with more values holds ids, and each would be resampled for its interval.
_MOST_SLICES = 500


def columns_for(predictor: Predictor, columns: Columns) -> Columns:
    """Returns `columns` with the model's task and labels, and whether it needs pairs."""
    spec = predictor.task
    takes_both = spec.output == "vector" or (predictor.either and not spec.pairs)
    pairs = columns.pairs if takes_both else spec.pairs
    return replace(columns, task=spec.name, pairs=pairs, labels=tuple(predictor.labels))


def evaluate_model(
    predictor: Predictor,
    teacher: Predictor | Asker | None,
    tables: Sequence[Table],
    label_map: Mapping[str, str],
    metric: str | None,
    *,
    sliced: bool = False,
    against: tuple[str, Predictor] | None = None,
    row_text: bool = True,
) -> Evaluation:
    """Scores a model against the gold, or else the teacher.

    `sliced` adds a score for each group of rows. `against` is an older model, with its name. Without
    `row_text`, rows are quoted by file and line alone.
    """
    examples = [example for table in tables for example in table.examples]
    spec = predictor.task
    if predictor.either and spec.output != "vector":
        spec = replace(spec, pairs=examples[0].pair is not None)
    if isinstance(teacher, Predictor):
        _check_comparable(predictor, teacher)
    task = task_for(spec, predictor.labels, metric or glue_metric(tables[0], spec))
    old = OldModel.beside(task, *against, label_map) if against else None
    if old:
        task = task.with_classes(_named_in(examples, label_map, list(old.classes.values())))
    rows = task.rows(examples, label_map)
    if isinstance(teacher, Asker):
        tables = _only_answered(tables, teacher)
        examples = [example for table in tables for example in table.examples]
        rows = task.rows(examples, label_map)
    # As in `predict`, a text that comes to no tokens has no answer.
    read = np.flatnonzero([not predictor.is_blank(text) for text in task.predictor_inputs(rows)])
    if not len(read):
        raise DecoctError("The model's tokenizer reads nothing of these texts. Check --text-column.")
    without_tokens = len(rows) - len(read)
    quoter = Quoter(task, examples, row_text).take(read)
    rows = rows.take(read)
    is_labelled = rows.labelled.any()
    if teacher is None and not is_labelled:
        raise DecoctError(
            "The data has no labels to score against. Name their column with --label-column, "
            "or measure agreement with --teacher MODEL."
        )
    scored = np.flatnonzero(rows.labelled) if is_labelled else np.arange(len(rows))
    groups = _groups(quoter.examples, scored) if sliced else {}

    student = task.predict(predictor, rows)
    check_label_order(task, student.decisions, rows.labels, quoter.examples, label_map)
    reference = None if teacher is None else _teacher_predictions(task, teacher, rows)

    def score(chosen: slice | list[int]) -> Score:
        teacher_decisions = reference.decisions[chosen] if reference else None
        return task.score(student.decisions[chosen], rows.labels[chosen], teacher_decisions)

    truth = rows.labels if reference is None or is_labelled else reference.decisions
    gold = truth[scored]
    teacher_scored = reference.take(scored) if reference else None
    scored_quoter = quoter.take(scored)
    teacher_decisions = teacher_scored.decisions if teacher_scored else None
    judged = ScoredRows(task, predictor, student.take(scored), teacher_decisions, gold)
    decisions = judged.student.decisions
    unlabelled = student.take(np.setdiff1d(np.arange(len(rows)), scored))
    return replace(
        judged.evaluation(score(slice(None)), unlabelled),
        unscored=unscored_rows(tables, rows, without_tokens),
        cut_rows=predictor.cut_rows(task.predictor_inputs(rows)),
        unended_rows=task.count_unended(student.outputs),
        slices=[Slice.of(name, score(chosen)) for name, chosen in groups.items()],
        disagreements=_disagreements(quoter, rows, student, reference) if reference else [],
        mistakes=_surest_mistakes(scored_quoter, judged),
        suspect_labels=_suspect_labels(scored_quoter, judged, teacher_scored) if is_labelled else None,
        against=compare_models(scored_quoter, rows.take(scored), decisions, gold, old) if old else None,
    )


def _surest_mistakes(quoter: Quoter, rows: ScoredRows) -> list[Mistake]:
    confidences = rows.task.mistakes(rows.predictor, rows.student, rows.gold)
    columns = rows.student.decisions, rows.teacher, rows.gold
    found = []
    for row in largest_first(confidences, _QUOTED):
        trusted = rows.predictor.answers(rows.student.outputs[row : row + 1])[0].get("trusted")
        answer, teacher_answer, gold = (quoter.answer(each, row) for each in columns)
        confidence = float(confidences[row])
        found.append(Mistake(*quoter.quote(row), answer, teacher_answer, gold, confidence, trusted))
    return found


def _suspect_labels(
    quoter: Quoter, rows: ScoredRows, teacher: Predictions | None
) -> list[SuspectLabel] | None:
    errors = rows.task.label_errors([rows.student, teacher] if teacher else [rows.student], rows.gold)
    if errors is None:
        return None
    found = []
    for row in largest_first(errors.margins):
        gold, suggested = (quoter.answer(each, row) for each in (rows.gold, errors.suggested))
        margin = round(float(errors.margins[row]), 6)
        found.append(SuspectLabel(*quoter.quote(row), gold, suggested, margin))
    return found


def _only_answered(tables: Sequence[Table], teacher: Asker) -> list[Table]:
    """Asks the teacher, and leaves out the rows that it does not answer, so that both have the same rows."""
    texts = [example.input for table in tables for example in table.examples]
    sample = list(teacher.ask_about_sample(texts))
    answered = set(compress(sample, has_gold(teacher.probabilities(sample))))
    if not answered:
        raise DecoctError(f"{teacher.source.name} has no answer for any of these rows.")
    kept = []
    for table in tables:
        lines = [example.line for example in table.examples if example.input not in answered]
        examples = [example for example in table.examples if example.input in answered]
        kept.append(replace(table, examples=examples, left_out=table.left_out | {NO_ANSWER: lines}))
    return kept


def _teacher_predictions(task: Task, teacher: Predictor | Asker, rows: Rows) -> Predictions:
    if isinstance(teacher, Predictor):
        return task.predict(teacher, rows)
    labels, probabilities = teacher.source.labels, teacher.probabilities(rows.texts)
    decisions = task.translate(as_decisions(probabilities, labels), task_for(task.spec, labels.names), {})
    return Predictions(labels.names, as_logits(probabilities, labels), decisions)


def _named_in(examples: Sequence[Example], label_map: Mapping[str, str], classes: Sequence[str]) -> list[str]:
    """Returns those of `classes` that the data's gold names, as it is or through `label_map`."""
    names = {name for example in examples for name in label_names(example)}
    names |= {parts(tag)[1] for example in examples for tag in example.tags or ()}
    keys = set(map(label_key, names)) - set(map(label_key, label_map))
    keys |= set(map(label_key, label_map.values()))
    return [each for each in dict.fromkeys(classes) if label_key(each) in keys]


def _check_comparable(model: Predictor, teacher: Predictor) -> None:
    check_same_task(model.task.name, teacher.task.name)
    own, other = ([name.casefold() for name in each.labels] for each in (model, teacher))
    if sorted(own) != sorted(other):
        raise DecoctError(
            f"The labels differ: the model has {own}, and the teacher {other}. Give a teacher with the same."
        )


def _groups(examples: Sequence[Example], scored: np.ndarray) -> dict[str, list[int]]:
    """Returns the rows of each slice, the largest first."""
    groups = defaultdict(list)
    for row in scored.tolist():
        groups[examples[row].group or ""].append(row)
    if len(groups) > _MOST_SLICES:
        raise DecoctError(
            f"The column of --by has {len(groups):,} different values. Name one with {_MOST_SLICES} or fewer."
        )
    return dict(sorted(groups.items(), key=lambda group: (-len(group[1]), group[0])))


def _disagreements(
    quoter: Quoter, rows: Rows, student: Predictions, teacher: Predictions
) -> list[Disagreement]:
    """Returns the rows on which the two models differ most."""
    distances = quoter.task.distances(student, teacher)
    found = []
    for row in largest_first(distances, _QUOTED):
        answer, expected = (quoter.answer(each.decisions, row) for each in (student, teacher))
        gold = quoter.answer(rows.labels, row) if rows.labelled[row] else None
        distance = round(float(distances[row]), 6)
        found.append(Disagreement(*quoter.quote(row), answer, expected, gold, distance))
    return found
