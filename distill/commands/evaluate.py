"""`decoct evaluate`: scores a model on a file, beside its teacher or an older model. Imports no torch."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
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
from distill.report.evaluation import Evaluation, Slice, TrustedRows
from distill.report.quotes import Disagreement, Mistake, Quoter, SuspectLabel, largest_first
from distill.tasks import check_same_task, task_for
from distill.tasks.base import Predictions, Score, Task
from distill.tasks.breakdown import calibration, unscored_rows
from distill.tasks.classification import label_names
from distill.tasks.coverage import CoveragePoint, coverage_curve, score_with_teacher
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
    judged = _ScoredRows(quoter.take(scored), predictor, student.take(scored), teacher_scored, gold)
    decisions = judged.student.decisions
    unlabelled = student.take(np.setdiff1d(np.arange(len(rows)), scored))
    return Evaluation(
        **vars(score(slice(None))),
        task=spec.name,
        measured_by=task.metric,
        agreement_by=task.agreement_metric,
        unscored=unscored_rows(tables, rows, without_tokens),
        cut_rows=predictor.cut_rows(task.predictor_inputs(rows)),
        unended_rows=task.count_unended(student.outputs),
        classes=task.per_class(decisions, gold),
        confusion=task.confusion(decisions, gold),
        calibration=calibration(task.confidences(judged.student, gold)),
        slices=[_slice(name, score(chosen)) for name, chosen in groups.items()],
        disagreements=_disagreements(quoter, rows, student, reference) if reference else [],
        coverage=judged.coverage(),
        trust=judged.trusted_rows(unlabelled),
        mistakes=judged.surest_mistakes(),
        suspect_labels=judged.suspect_labels() if is_labelled else None,
        against=compare_models(judged.quoter, rows.take(scored), decisions, gold, old) if old else None,
    )


@dataclass(frozen=True)
class _ScoredRows:
    """The rows that count in the score, with the models' predictions. `gold` may be the teacher's answers."""

    quoter: Quoter
    predictor: Predictor
    student: Predictions
    teacher: Predictions | None
    gold: np.ndarray

    @property
    def task(self) -> Task:
        return self.quoter.task

    def coverage(self) -> list[CoveragePoint]:
        confidences = self.task.row_confidences(self.predictor, self.student.outputs)
        if confidences is None:
            return []
        return coverage_curve(self.task.metrics()[self.task.metric], confidences, *self._statistics())

    def trusted_rows(self, unlabelled: Predictions) -> TrustedRows | None:
        trust = self.predictor.task.trust
        if trust is None:
            return None
        answers = self.predictor.answers(self.student.outputs)
        trusted = np.array([answer["trusted"] for answer in answers])
        others = [answer["trusted"] for answer in self.predictor.answers(unlabelled.outputs)]
        metric = self.task.metrics()[self.task.metric]
        return TrustedRows(
            share=float(trusted.mean()),
            trusted=self._part("trusted", trusted),
            untrusted=self._part("not trusted", ~trusted),
            unfamiliar_rows=sum(answer["familiarity"] < trust.min_familiarity for answer in answers),
            with_teacher=score_with_teacher(metric, trusted, *self._statistics()),
            unlabelled_share=sum(others) / len(others) if others else None,
        )

    def surest_mistakes(self) -> list[Mistake]:
        confidences = self.task.mistakes(self.predictor, self.student, self.gold)
        columns = self.student.decisions, self.teacher.decisions if self.teacher else None, self.gold
        found = []
        for row in largest_first(confidences, _QUOTED):
            trusted = self.predictor.answers(self.student.outputs[row : row + 1])[0].get("trusted")
            answer, teacher_answer, gold = (self.quoter.answer(each, row) for each in columns)
            confidence = float(confidences[row])
            found.append(Mistake(*self.quoter.quote(row), answer, teacher_answer, gold, confidence, trusted))
        return found

    def suspect_labels(self) -> list[SuspectLabel] | None:
        models = [self.student, self.teacher] if self.teacher else [self.student]
        errors = self.task.label_errors(models, self.gold)
        if errors is None:
            return None
        found = []
        for row in largest_first(errors.margins):
            gold, suggested = (self.quoter.answer(each, row) for each in (self.gold, errors.suggested))
            margin = round(float(errors.margins[row]), 6)
            found.append(SuspectLabel(*self.quoter.quote(row), gold, suggested, margin))
        return found

    def _statistics(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Returns what the metrics aggregate, for the student's answers and for the teacher's."""
        teacher = self.task.compare(self.teacher.decisions, self.gold) if self.teacher else None
        return self.task.compare(self.student.decisions, self.gold), teacher

    def _part(self, name: str, chosen: np.ndarray) -> Slice | None:
        if not chosen.any():
            return None
        teacher = self.teacher.decisions[chosen] if self.teacher else None
        return _slice(name, self.task.score(self.student.decisions[chosen], self.gold[chosen], teacher))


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


def _slice(name: str, score: Score) -> Slice:
    return Slice(name, score.score, score.rows, score.interval, score.teacher_score)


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
