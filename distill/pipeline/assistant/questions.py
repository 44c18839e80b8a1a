"""Shares `--max-calls` among a run's rows, and keeps count of what the teacher has answered."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from compress.errors import DecoctError
from compress.task import Input, flat
from distill.config.recipe import Recipe
from distill.data.rows import Rows, has_gold
from distill.data.splits import seeded_order
from distill.host.progress import note
from distill.pipeline.data import PreparedData
from distill.readers.table import Table
from distill.teachers.answers import store
from distill.teachers.answers.asker import Asker
from distill.teachers.answers.function import TeacherFunction
from distill.teachers.answers.opening import given_answers, label_set, open_source
from distill.teachers.answers.source import MALFORMED, REFUSED, Answer, Demonstration, as_decisions, as_matrix
from distill.teachers.answers.table import TableSource

# The most of the calls that validation rows take; test rows that have no gold; and test rows that have.
_MOST_FOR_VAL, _MOST_FOR_TEST, _MOST_FOR_GOLD_TEST = 1 / 3, 1 / 4, 1 / 10
# Under a time limit, the most of the asking's time that the held-out rows take.
_HELD_OUT_TIME = 1 / 3
_FEWEST_LABELLED = 8
_KNOWN_OF_A_NEW_FILE = 0.02
_SAMPLE_ROWS = 50


class Questions:
    """The teacher of one run, with its budget. Making it asks nothing.

    `max_calls` counts every text of the run that has a stored answer, whenever that was asked. So a run that
    is repeated asks nothing, and one that was killed asks only the rest. Answers that came with the data, or
    that an updated model had, are free.
    """

    def __init__(self, recipe: Recipe, data: PreparedData, function: TeacherFunction | None) -> None:
        self.settings, self.data, self.task, self.corpus = (
            recipe.asking,
            data.settings,
            data.task,
            data.corpus,
        )
        self.labels = label_set(recipe.teacher, self.task.spec.output == "labels")
        self._given = given_answers(data.inputs.tables, self.labels.names, self.data.label_map)
        self._certified = self.corpus.certification if recipe.guarantee.min_agreement else None
        self._deadline = math.inf
        name = recipe.teacher.name
        if name and self.settings.max_calls is not None:
            shown = self._demonstrations()
            source = open_source(name, function, self.labels, self.settings, shown, recipe.training.device)
            self.asker = Asker(source, self.settings.limit, self.settings.earlier)
        else:
            tables = [table.name for table in data.inputs.train if table.answer_columns]
            self.asker = Asker(
                TableSource(", ".join(tables), self._given, self.labels), 0, self.settings.earlier
            )
        self._held_out = self._choose_held_out()
        # The training rows that have an answer already and no gold: the free ones, then the rest in order.
        unlabelled = self.corpus.train.take(np.flatnonzero(~self.corpus.train.labelled)).texts
        free = [text for text in unlabelled if self._is_free(text)]
        counted = [text for text in unlabelled if text in self.asker.stored and not self._is_free(text)]
        self.free_answers = len(free)
        self.answered = free + sorted(counted, key=lambda text: self.asker.stored[text].number)
        self.training_calls = min(self.asker.max_calls - len(self._held_out), len(unlabelled) - len(free))
        # The texts of the files of which next to nothing is known, such as the new ones in an update.
        self.new_texts = {
            row.input for table in data.inputs.train if self._is_new(table) for row in table.examples
        }
        self._check_there_is_enough()

    @property
    def held_out_answers(self) -> int:
        """How many validation, certification and test rows have been asked about."""
        held_out = (self.corpus.val, self._certified, self.corpus.test)
        texts = {text for rows in held_out if rows for text in rows.texts}
        return sum(self._is_free(text) for text in texts) + len(self._asked_held_out())

    @property
    def val(self) -> Rows:
        return self.with_truth(self.corpus.val)

    @property
    def curve_metric(self) -> str:
        return self.task.metric if self.corpus.val.labelled.any() else "agreement"

    def announce(self) -> None:
        """Says how many calls there will be, what they take, and where the text goes."""
        stored = min(self.training_calls, len(self.answered) - self.free_answers)
        calls = len(self.asker.unasked(self._held_out)) + self.training_calls - stored
        if known := stored + self.free_answers + self.held_out_answers:
            note(f"{known:,} texts have the teacher's answer already, and are not asked about.")
        if calls:
            self.asker.warn_of_other_prompts(self.corpus.val.texts + self.corpus.train.texts)
        self.asker.announce(self.corpus.train.texts[:_SAMPLE_ROWS], calls)

    def ask_held_out(self, now: float, deadline: float) -> None:
        """Asks about the rows that will judge the student. Both times are on the monotonic clock."""
        self._deadline = deadline
        certified = self._unanswered(self._certified)
        self.asker.ask(certified, "Asking about certification rows")
        self.asker.ask(self._held_out, "Asking about held-out rows", now + _HELD_OUT_TIME * (deadline - now))

    def ask(self, texts: Sequence[Input]) -> list[Input]:
        """Asks about training rows, and returns those that there was time for."""
        self.asker.ask(texts, deadline=self._deadline)
        return [text for text in texts if text in self.asker.stored]

    def answer(self, text: Input) -> Answer | None:
        return self._given.get(text) or self.asker.answers([text])[0]

    def probabilities(self, texts: Sequence[Input]) -> np.ndarray:
        return as_matrix(list(map(self.answer, texts)), self.labels)

    def decisions(self, probabilities: np.ndarray) -> np.ndarray:
        return as_decisions(probabilities, self.labels)

    def gold_probabilities(self, rows: Rows) -> np.ndarray:
        """Returns the rows' gold as [rows, labels], with NaN in each row that has none."""
        if self.labels.multi_label:
            return rows.labels.copy()
        gold = np.full((len(rows), len(self.labels.names)), np.nan, np.float32)
        gold[rows.labelled] = rows.labels[rows.labelled, None] == np.arange(len(self.labels.names))
        return gold

    def with_truth(self, rows: Rows) -> Rows:
        """Returns held-out rows with their truth: gold if any has it, or else the teacher's answers."""
        if rows.labelled.any():
            return rows
        return replace(rows, labels=self.decisions(self.probabilities(rows.texts)))

    def record(self, trained_on: Sequence[Input]) -> dict[str, Any]:
        """Returns the counts for `metrics.json`, and what later commands need to find these answers again."""
        source = self.asker.source
        counted = [*self._asked_held_out(), *(text for text in trained_on if not self._is_free(text))]
        problems = Counter(self.asker.stored[text].answer.problem for text in counted)
        if demonstrations := source.demonstrations:
            store.save_document(store.demonstrations_key(source.fingerprint), demonstrations)
        return {
            "teacher": source.name,
            "fingerprints": list(dict.fromkeys([*self.settings.earlier, source.fingerprint])),
            "until": max((each.time for each in self.asker.stored.values()), default=None),
            "stored": len(self.asker.stored),
            "max_calls": self.asker.max_calls,
            "calls": len(counted),
            "new_calls": self.asker.calls,
            "free_answers": sum(map(self._is_free, trained_on)),
            "training_answers": int(has_gold(self.probabilities(trained_on)).sum()),
            "gold_rows": int(self.corpus.train.labelled.sum()),
            "unasked_rows": int((~self.corpus.train.labelled).sum()) - len(trained_on),
            "demonstrations": len(demonstrations),
            REFUSED: problems[REFUSED],
            MALFORMED: problems[MALFORMED],
        }

    def has_the_answers_of(self, record: Mapping[str, Any]) -> bool:
        """Whether the answers that were stored when an earlier run made this `record` are all still there."""
        return (
            sum(each.time <= (record["until"] or "") for each in self.asker.stored.values())
            >= record["stored"]
        )

    def _demonstrations(self) -> list[Demonstration]:
        """The training rows that have gold. No validation, certification or test row is among those."""
        gold = self.corpus.train.take(np.flatnonzero(self.corpus.train.labelled))
        chosen = self.gold_probabilities(gold) > 0
        names = [tuple(self.labels.names[label] for label in np.flatnonzero(row)) for row in chosen]
        return list(map(Demonstration, gold.texts, names))

    def _choose_held_out(self) -> list[Input]:
        """Returns the held-out texts that count against the calls, in the order in which to ask."""
        calls, corpus = self.asker.max_calls, self.corpus
        certified = self._unanswered(self._certified)
        if len(certified) > calls / 2:
            raise DecoctError(
                f"--min-agreement needs the teacher's answers for {len(certified):,} more rows. "
                + (f"Raise --max-calls to {2 * len(certified):,} or more." if calls else "Give more answers.")
            )
        val = self._unanswered(corpus.val)[: int(_MOST_FOR_VAL * (calls - len(certified)))]
        left, test = calls - len(certified) - len(val), self._unanswered(corpus.test)
        spare = left - len(self._unanswered(corpus.train.take(np.flatnonzero(~corpus.train.labelled))))
        if not corpus.test.labelled.any():
            test = test[: max(spare, int(_MOST_FOR_TEST * left))]
        elif len(test) > max(spare, _MOST_FOR_GOLD_TEST * calls):
            # Gold scores the student. The teacher's score on a small part would cost much and say little.
            test = []
        return list(dict.fromkeys(certified + val + test))

    def _unanswered(self, rows: Rows | None) -> list[Input]:
        """Returns the distinct texts that have no free answer, in a random order."""
        texts = [text for text in dict.fromkeys(rows.texts if rows else ()) if not self._is_free(text)]
        return [texts[place] for place in seeded_order([f"ask {flat(t)}" for t in texts], self.data.seed)]

    def _asked_held_out(self) -> list[Input]:
        return [text for text in self._held_out if text in self.asker.stored]

    def _is_free(self, text: Input) -> bool:
        stored = self.asker.stored.get(text)
        return text in self._given or (stored is not None and stored.time <= (self.settings.free_until or ""))

    def _is_new(self, table: Table) -> bool:
        known = sum(row.has_gold or self._is_free(row.input) for row in table.examples)
        return known <= _KNOWN_OF_A_NEW_FILE * len(table.examples)

    def _check_there_is_enough(self) -> None:
        labelled = int(self.corpus.train.labelled.sum()) + self.free_answers + self.training_calls
        if self.settings.max_calls and self.corpus.train.labelled.all():
            raise DecoctError(
                f"Every training row has a label, so {self.asker.source.name} would teach nothing. "
                "To learn from it, add --ignore-labels. To learn from your labels, name no teacher."
            )
        if labelled < max(_FEWEST_LABELLED, len(self.labels.names)):
            more = "Raise --max-calls, or give more rows" if self.asker.max_calls else "Give more answers"
            raise DecoctError(
                f"Only {labelled:,} training rows would have a label, too few to learn "
                f"{len(self.labels.names):,} labels from. {more}."
            )
