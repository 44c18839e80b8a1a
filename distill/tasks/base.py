"""`Task`, the interface through which the rest of `distill` knows a task, and the registry of its classes."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from tokenizers import Tokenizer

from compress.errors import DecoctError, suggestion
from compress.runtime.predictor import Predictor, Run, Tokens
from compress.task import Input, TaskName, TaskSpec, flat
from distill.data.rows import Rows, has_gold
from distill.data.tokens import Ragged
from distill.readers.examples import Example
from distill.readers.labels import UNLABELLED
from distill.tasks.breakdown import ClassMetrics, Confidences, Confusion, class_metrics
from distill.tasks.label_errors import LabelErrors
from distill.tasks.metrics import Metric, bootstrap, wilson
from distill.tasks.significance import PairedTest, mcnemar_test, permutation_test

TASKS: dict[TaskName, type["Task"]] = {}

_GOLD_FIELDS = {
    "label": "one label",
    "labels": "a list of labels",
    "tags": "a tag for each word",
    "answers": "answers",
    "targets": "a target text",
}
# These are a share of the rows, so their interval needs no bootstrap.
_PROPORTIONS = ("accuracy", "exact_match")


@dataclass(frozen=True)
class Score:
    """A model's score on `rows` rows, with its 95% interval. `scores` has every metric of the task."""

    metric: str
    score: float
    rows: int
    interval: tuple[float, float]
    teacher_score: float | None = None
    agreement: float | None = None
    scores: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Predictions:
    """A model's raw outputs on some rows, and the decisions made from them. `labels` are the model's own."""

    labels: tuple[str, ...]
    outputs: Any
    decisions: np.ndarray

    def take(self, rows: np.ndarray) -> "Predictions":
        outputs = self.outputs
        outputs = outputs[rows] if isinstance(outputs, np.ndarray) else [outputs[row] for row in rows]
        return Predictions(self.labels, outputs, self.decisions[rows])


class Task:
    """A task's behaviour, for one model's labels and the metric that the run optimises.

    `class Tagging(Task, name="tagging")` registers a subclass under its name in `compress.task.TASK_TABLE`.
    A model's final answers, its decisions, have the form of gold, so that a teacher's can stand in for it.
    """

    # What messages and cards call such a model, as in "a tagger", and the Hub's name for the task.
    model: ClassVar[str]
    pipeline_tag: ClassVar[str]
    # The fields of `Example` that hold this task's gold.
    gold_fields: ClassVar[tuple[str, ...]]
    # The default metric, if it is not the first of `metrics`.
    default_metric: ClassVar[str | None] = None
    # Whether its scores are probabilities that are calibrated after training.
    calibrates: ClassVar[bool] = False
    # Whether its gold can be checked for running opposite to a model's outputs.
    has_label_order: ClassVar[bool] = False
    # A search maximises a score of at most 1. For each metric that is not one, the metric to rank by instead.
    search_metric: ClassVar[dict[str, str]] = {}

    def __init_subclass__(cls, name: TaskName | None = None) -> None:
        if name:
            TASKS[name] = cls

    def __init__(self, spec: TaskSpec, labels: Sequence[str], metric: str | None = None) -> None:
        self.spec = spec
        # `with_classes` adds to `labels` some that the model cannot give.
        self.labels = self.own_labels = tuple(labels)
        known = self.metrics()
        self.agreement_metric = next(iter(known))
        name = metric or self.default_metric or self.agreement_metric
        self.metric = "_".join(name.lower().replace("-", " ").split())
        if self.metric not in known:
            raise DecoctError(
                f"--metric {metric} does not suit {self.model}. {suggestion(self.metric, known)}"
            )

    # From examples to training rows.

    def rows(self, examples: Sequence[Example], label_map: Mapping[str, str], training: bool = False) -> Rows:
        """Returns the examples' texts and gold. Raises at the first example that does not fit the task."""
        for example in examples:
            for name in _GOLD_FIELDS.keys() - self.gold_fields:
                if getattr(example, name) is not None:
                    raise DecoctError(
                        f"{example.place} has {_GOLD_FIELDS[name]}, and the model is {self.model}. "
                        "Give a model for that task, or use only the text with --ignore-labels."
                    )
            if not self.fits(example, training):
                has, reads = ("one text", "pairs") if example.pair is None else ("two texts", "single texts")
                flag = "--pair-column" if example.pair is None else "--text-column"
                raise DecoctError(
                    f"{example.place} has {has}, and the model, {self.model}, reads {reads}. "
                    f"Name the column with {flag}, or give another file."
                )
        return Rows([example.input for example in examples], self.gold(examples, label_map))

    def fits(self, example: Example, training: bool) -> bool:
        """Whether the example has as many texts, one or two, as the model reads."""
        return (example.pair is not None) == self.spec.pairs

    def gold(self, examples: Sequence[Example], label_map: Mapping[str, str]) -> np.ndarray:
        """Returns each example's gold in this task's form, with its labels renamed by `label_map`."""
        raise NotImplementedError

    def before_split(self, rows: Rows) -> Rows:
        """Completes or drops training rows, before validation rows are held out of them."""
        return rows

    def strata(self, rows: Rows) -> np.ndarray:
        """Returns each row's class for a stratified split; -1 without gold."""
        return np.where(rows.labelled, 0, UNLABELLED)

    def split_key(self, text: Input) -> str:
        """Returns the key of a row's group. A group stays on one side of a split."""
        return flat(text)

    def for_training(self, rows: Rows, evaluation: Sequence[Input], tokenizer: Tokenizer) -> Rows:
        """Returns the rows as the network trains on them, each within `tokenizer`'s maximum length."""
        return rows

    def targets(self, rows: Rows, tokenizer: Tokenizer) -> np.ndarray | Ragged:
        """Returns the targets of the gold loss: one for each row, or for each of its tokens."""
        return rows.labels

    @property
    def needs_pretraining(self) -> bool:
        """Whether a student should start from its teacher, pruned, and not from new weights.

        Comparing two texts takes knowledge of the language, which a few thousand rows do not teach.
        """
        return self.spec.pairs

    # From a model to its decisions.

    def predictor_inputs(self, rows: Rows) -> Sequence[Any]:
        """Returns the rows in the form that a predictor takes."""
        return rows.texts

    def tokens(self, predictor: Predictor, rows: Rows) -> Tokens:
        """Returns the token ids that the network reads for `outputs`."""
        return predictor.tokens(self.predictor_inputs(rows))

    def outputs(self, predictor: Predictor, rows: Rows, run: Run | None = None) -> Any:
        return predictor.outputs(self.predictor_inputs(rows), run)

    def decide(self, predictor: Predictor, outputs: Any) -> np.ndarray:
        """Turns a predictor's raw outputs into decisions, in the form of gold."""
        raise NotImplementedError

    def decisions(self, predictor: Predictor, rows: Rows, run: Run | None = None) -> np.ndarray:
        return self.decide(predictor, self.outputs(predictor, rows, run))

    def predict(self, predictor: Predictor, rows: Rows) -> Predictions:
        outputs = self.outputs(predictor, rows)
        return Predictions(predictor.labels, outputs, self.decide(predictor, outputs))

    def calibrate(self, spec: TaskSpec, logits: np.ndarray, gold: np.ndarray) -> TaskSpec:
        """Returns a trained model's `spec`, with its decision rule fitted to its validation logits."""
        return spec

    def count_unended(self, outputs: Any) -> int | None:
        """Counts the outputs that hit the limit on new tokens. None for a task whose outputs need not end."""
        return None

    # From decisions to a score.

    def metrics(self) -> dict[str, Metric]:
        """Returns the metrics by name, as functions of `compare`'s result. The first measures agreement."""
        raise NotImplementedError

    def compare(self, decisions: np.ndarray, gold: np.ndarray) -> np.ndarray:
        """Returns the statistics of each row that the metrics aggregate: here, (decision, gold)."""
        return np.stack([decisions, gold], 1)

    def measure(self, decisions: np.ndarray, gold: np.ndarray, metric: str | None = None) -> float:
        """Returns one metric, by default the run's, on the rows that have gold."""
        kept = has_gold(gold)
        return float(self.metrics()[metric or self.metric](self.compare(decisions[kept], gold[kept])))

    def score(self, decisions: np.ndarray, gold: np.ndarray, teacher: np.ndarray | None = None) -> Score:
        """Scores the rows that have gold; if none has, all rows against the `teacher`'s decisions.

        The teacher's own score and the agreement are on the rows that it has answered.
        """
        name = self.metric
        teacher_score = agreement = None
        if teacher is not None and has_gold(teacher).any():
            if not has_gold(gold).any():
                name = "agreement"
                gold = teacher
            both = has_gold(teacher) & has_gold(gold)
            if both.any():
                teacher_score = 1.0 if gold is teacher else self.measure(teacher[both], gold[both])
            agreement = self.measure(decisions, teacher, self.agreement_metric)
        kept = has_gold(gold)
        compared = self.compare(decisions[kept], gold[kept])
        scores = {key: float(metric(compared)) for key, metric in self.metrics().items()}
        if self.metric in _PROPORTIONS:
            interval = wilson(scores[self.metric], len(compared))
        else:
            interval = bootstrap(self.metrics()[self.metric], compared)
        return Score(name, scores[self.metric], len(compared), interval, teacher_score, agreement, scores)

    # The details of `decoct evaluate`. The defaults suit a number. Here every row has `gold`.

    def confusion(self, decisions: np.ndarray, gold: np.ndarray) -> Confusion | None:
        return None

    def per_class(self, decisions: np.ndarray, gold: np.ndarray) -> list[ClassMetrics]:
        confusion = self.confusion(decisions, gold)
        if confusion is None:
            return []
        counts = np.array(confusion.counts)
        return class_metrics(confusion.labels, counts.diagonal(), counts.sum(0), counts.sum(1))

    def confidences(self, student: Predictions, gold: np.ndarray) -> Confidences:
        """Returns each probability that `decoct predict` would print, and whether its answer is right."""
        return []

    def correct(self, decisions: np.ndarray, gold: np.ndarray) -> np.ndarray | None:
        """Returns whether each row's answer is wholly right. None if answers are only nearer or further."""
        return None

    def row_confidences(self, predictor: Predictor, outputs: Any) -> np.ndarray | None:
        """Returns how sure the model is of each row's whole answer. None if it does not say."""
        return None

    def mistakes(self, predictor: Predictor, student: Predictions, gold: np.ndarray) -> np.ndarray:
        """Returns how sure the model is of each wrong answer, and 0 for the other rows."""
        confidences = self.row_confidences(predictor, student.outputs)
        correct = self.correct(student.decisions, gold)
        return np.zeros(len(gold)) if confidences is None or correct is None else confidences * ~correct

    def label_errors(self, models: Sequence[Predictions], gold: np.ndarray) -> LabelErrors | None:
        """Finds the gold that is probably wrong, by the models' mean probabilities. None without any."""
        return None

    def distances(self, student: Predictions, teacher: Predictions) -> np.ndarray:
        """Returns how much two models disagree on each row; 0 where they decide alike."""
        return np.abs(student.decisions - teacher.decisions)

    def readable(self, decision: Any, text: str) -> Any:
        """Returns one row's decision or gold as plain data that a person can read."""
        return round(float(decision), 6)

    # Comparing two models, whose classes may differ. The defaults suit a task without classes.

    @property
    def classes(self) -> tuple[str, ...]:
        """The names that gold can have: a classifier's labels, or a tagger's kinds of entity."""
        return self.labels if self.spec.has_classes else ()

    def with_classes(self, classes: Sequence[str]) -> "Task":
        """Returns this task with those of `classes` that it lacks, after its own."""
        wider = copy(self)
        wider.labels += tuple(name for name in classes if name not in self.classes)
        return wider

    def translate(self, decisions: np.ndarray, source: "Task", names: Mapping[str, str]) -> np.ndarray:
        """Returns `source`'s decisions or gold in this task's form. `names` renames some of its classes."""
        return decisions

    def restrict(
        self, decisions: np.ndarray, gold: np.ndarray, classes: Sequence[str]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Returns decisions and gold on which only `classes` count. Some rows may lose their gold."""
        return decisions, gold

    def paired_test(self, new: np.ndarray, old: np.ndarray, gold: np.ndarray) -> PairedTest:
        """Tests whether two models' decisions score differently by the run's metric."""
        is_right, was_right = self.correct(new, gold), self.correct(old, gold)
        if self.metric in _PROPORTIONS and is_right is not None and was_right is not None:
            return mcnemar_test(is_right, was_right)
        return permutation_test(self.metrics()[self.metric], self.compare(new, gold), self.compare(old, gold))
