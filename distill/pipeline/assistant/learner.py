"""The learner that is an assistant: it chooses what the teacher is asked, and is fitted to the answers."""

import math
import time
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from compress.errors import DecoctError
from compress.pretrained.files import pinned
from compress.vocabulary.tokens import plain
from distill.config.recipe import Recipe
from distill.config.sections import DataSettings, TransferSettings
from distill.data.rows import Rows, has_gold
from distill.data.tokens import encode
from distill.host.devices import autocast, has_bf16_matmul
from distill.host.progress import note, silence, warn
from distill.pipeline.assistant.probe import propagated, unit_vectors
from distill.pipeline.assistant.questions import Questions
from distill.pipeline.assistant.rounds import Rounds
from distill.pipeline.finetuning import methods
from distill.pipeline.finetuning.bases import other_base
from distill.pipeline.finetuning.encoder import EncoderFineTuning
from distill.pipeline.finetuning.methods import Features, GoldDataset
from distill.pipeline.plan import Plan
from distill.pipeline.time_budget import Clock, Costs, TimeBudget
from distill.report.finetuned import Finetuned
from distill.report.origin import public_name
from distill.tasks import task_for
from distill.tasks.base import Task
from distill.teachers.answers.function import TeacherFunction
from distill.teachers.answers.source import as_logits
from distill.teachers.base import Teacher
from distill.tracking import Run
from distill.transfer.building import TransferSet, own_rows
from distill.transfer.corpus import Corpus, Inputs, split
from distill.transfer.task_inference import task_of_answers

# The rows to choose among: at most so many, and under a time limit as many as this share of it can read.
_POOL_ROWS, _READING_SHARE = 20_000, 0.2
# Finding every row's neighbours is quadratic, and with more rows than this they have little to add.
_MOST_GRAPH_ROWS = 30_000
# The share of the assistant's time that is left for fitting and saving it, once the asking ends.
_FITTING_SHARE = 0.15
# A teacher that has given one and the same answer so many times is asked no more.
_MOST_ALIKE = 100
# A slower base is taken if it scores this much more.
_WORTH_SWITCHING, _FEWEST_TO_COMPARE = 0.02, 50


class Assistant(EncoderFineTuning):
    """Building one makes every check, and asks nothing. The asking is its way of selecting rows."""

    is_for_transformers = False

    def __init__(
        self, recipe: Recipe, inputs: Inputs, clock: Clock, function: TeacherFunction | None
    ) -> None:
        super().__init__(recipe, inputs, clock, intermediate=True)
        self.questions = Questions(recipe, self.data, function)
        self._clock, self._asking = clock, dict[str, Any]()
        self._soft_labels = torch.empty(0)

    def deciding_settings(self, recipe: Recipe) -> Recipe:
        return replace(super().deciding_settings(recipe), asking=recipe.asking)

    def content_digests(self) -> dict[str, Any]:
        labels = list(self.data.task.labels)
        return super().content_digests() | {
            "teacher": self.questions.asker.source.fingerprint,
            "labels": labels,
        }

    def stored_plan(self, recipe: Recipe) -> Plan:
        plan = replace(super().stored_plan(recipe), losses=methods.SOFT_LOSS)
        if plan.finetune.method == "auto" and not self.data.task.spec.pairs:
            return replace(plan, finetune=replace(plan.finetune, method="features"))
        return plan

    def measure_costs(self, plan: Plan, teacher: Teacher | None) -> Costs:
        """Nothing can be timed before there are answers to train on."""
        return Costs(math.inf, lambda: 0.0)

    def select_rows(self, plan: Plan, budget: TimeBudget) -> tuple[TransferSet, TimeBudget]:
        questions, now = self.questions, time.monotonic()
        share = 1 - _FITTING_SHARE if plan.finetune.method == "features" else 0.5
        questions.announce()
        questions.ask_held_out(now, now + share * budget.available())
        pool, features = self._read_pool(_READING_SHARE * budget.available())
        rounds = Rounds(questions, pool, unit_vectors(features.layers[:, -1]))
        sizes = rounds.sizes()
        for number, size in enumerate(sizes):
            had_time = rounds.take(size)
            self._check_answers(rounds, is_last=size == sizes[-1] or not had_time)
            if not number and had_time and self._switches_base(rounds):
                features = self._read(pool)
                rounds.vectors = unit_vectors(features.layers[:, -1])
            rounds.fit()
            if not had_time:
                warn(f"--minutes ended the asking after {questions.asker.calls:,} calls.")
                break
        self._learn_from(rounds, features, spreads=plan.finetune.method == "features")
        if plan.finetune.method != "features":
            budget = replace(budget, costs=super().measure_costs(plan, None))
        return self.rows, budget

    def resolve_training(self, plan: Plan, rows: TransferSet, budget: TimeBudget) -> Plan:
        if plan.finetune.method == "features":
            note(f"Fitting the assistant's head to {len(rows.rows):,} rows.")
            return replace(plan, minutes=None)
        return super().resolve_training(plan, rows, budget)

    def is_distributed(self, plan: Plan) -> bool:
        return False

    def evaluate(
        self, plan: Plan, rows: TransferSet, folder: Path, run: Run, facts: dict[str, Any]
    ) -> Finetuned:
        result = super().evaluate(plan, rows, folder, run, facts)
        metric = result.metric if self.questions.corpus.scored.labelled.any() else "agreement"
        return replace(result, metric=metric, asking=self._asking)

    def log(self, result: Finetuned, run: Run) -> None:
        run.tags({"role": "assistant"})

    def _base_name(self) -> str:
        return str(self.recipe.asking.base)

    def _split(self, inputs: Inputs, settings: DataSettings) -> tuple[Task, DataSettings, Corpus]:
        spec = task_of_answers(self.recipe.task, inputs)
        task = task_for(spec, self.recipe.teacher.labels, self.recipe.metric)
        return task, settings, split(inputs, task, settings, self.recipe.guarantee, self.recipe.asking)

    def _keep_labelled_rows(self) -> None:
        """Every row stays, to be asked about."""

    def _read_pool(self, seconds: float) -> tuple[Rows, Features]:
        """Reads the training rows that have a label, and as many others as `seconds` allow, to choose among.

        The features have a row for each of those, and then for each validation row.
        """
        corpus, calls = self.data.corpus, self.questions.training_calls
        answered = set(self.questions.answered)
        is_known = corpus.train.labelled | np.array([text in answered for text in corpus.train.texts])
        whole = set((corpus.whole_rows if corpus.is_mostly_fragments else corpus.train).texts)
        others = np.flatnonzero(~is_known & np.array([text in whole for text in corpus.train.texts]))
        if len(others) < calls:
            others = np.flatnonzero(~is_known)
        needed, spare = np.concatenate([np.flatnonzero(is_known), others[: 2 * calls]]), others[2 * calls :]
        spare = spare[: max(0, _POOL_ROWS - len(needed))]
        if seconds == math.inf or not len(spare):
            pool = corpus.train.take(np.sort(np.concatenate([needed, spare])))
            return pool, self._read(pool)
        started = time.monotonic()
        first = self._read(corpus.train.take(needed))
        fitting = int(seconds * len(needed) / (time.monotonic() - started))
        spare = spare[: max(0, fitting - len(needed))]
        pool = corpus.train.take(np.concatenate([spare, needed]))
        return pool, self._features_of(pool.texts[: len(spare)]).followed_by(first) if len(spare) else first

    def _read(self, pool: Rows) -> Features:
        return self._features_of(pool.texts + self.data.corpus.val.texts)

    def _features_of(self, texts: list[Any]) -> Features:
        with autocast(self.device, has_bf16_matmul(self.device)):
            return methods.read_features(self.network, encode(self.data.tokenizer, texts), self.device)

    def _check_answers(self, rounds: Rounds, is_last: bool) -> None:
        """Refuses answers that nothing can be learnt from or scored on, before more are paid for."""
        questions = self.questions
        if not has_gold(questions.with_truth(questions.corpus.scored).labels).any():
            raise DecoctError(
                "No validation or test row has a label or the teacher's answer, so nothing could be scored. "
                "Give labelled rows with --val or --test, or leave those flags out."
            )
        decisions = questions.decisions(rounds.targets().numpy())
        known = decisions[has_gold(decisions)]
        if not len(known):
            raise DecoctError("No training row has an answer. Allow more --minutes, or check the teacher.")
        if (known == known[0]).all() and (is_last or len(known) >= _MOST_ALIKE):
            raise DecoctError(
                f"All {len(known):,} answers so far are {questions.task.readable(known[0], '')!r}, which "
                "teaches nothing. Check the teacher and --labels, or give a few gold rows of each label."
            )

    def _switches_base(self, rounds: Rounds) -> bool:
        """Tries another encoder on the first answers, and keeps it if it tells them apart clearly better.

        One that was trained to find paraphrases suits topics and intents, and is poor at sentiment.
        """
        other, compared = other_base(self.base), rounds.compared_rows()
        if not (other and self.recipe.asking.try_other_base) or len(compared) < _FEWEST_TO_COMPARE:
            return False
        first = self.base, self.loaded, self.network, self.data
        try:
            with self._clock.excluding_download(other):
                self._use_base(pinned(other))
        except DecoctError as error:
            note(f"{other} is not tried as the assistant's base. {str(error).splitlines()[0]}")
            self.base, self.loaded, self.network, self.data = first
            return False
        with silence():
            features = self._features_of(rounds.pool.take(compared).texts)
        own = rounds.cross_validate(rounds.vectors[compared])
        score = rounds.cross_validate(unit_vectors(features.layers[:, -1]))
        note(f"On the first answers {public_name(first[0])} scores {own:.1%}, and {other} {score:.1%}.")
        if score - own < _WORTH_SWITCHING:
            self.base, self.loaded, self.network, self.data = first
        return self.base != first[0]

    def _use_base(self, name: str) -> None:
        self.base = name
        self.loaded = self._open_base(self.data.task)
        length = min(self.data.settings.max_length, self.loaded.max_length)
        self.data = replace(self.data, tokenizer=plain(self.loaded.tokenizer, length))

    def _learn_from(self, rounds: Rounds, features: Features, spreads: bool) -> None:
        """Sets the rows and the soft labels to train on, and the rows to be scored on."""
        questions, pool, answers = self.questions, rounds.pool, rounds.targets()
        assert rounds.probe is not None
        targets = answers
        if spreads and len(pool) <= _MOST_GRAPH_ROWS:
            targets = propagated(rounds.probe, rounds.pool_vectors, answers)
            targets[pool.labelled] = answers[pool.labelled]
        kept = np.flatnonzero(has_gold(targets.numpy()))
        self._soft_labels, self.features = targets[kept], features.take(kept)
        # Only the rows with an answer of their own have a label here, which is what the baseline learns from.
        train = Rows(pool.texts, questions.decisions(answers.numpy())).take(kept)
        val, test = map(questions.with_truth, (questions.corpus.val, questions.corpus.test))
        self.data = replace(self.data, corpus=replace(questions.corpus, train=train, val=val, test=test))
        self.rows = own_rows(self.data.corpus, self.data.tokenizer, TransferSettings())
        self._asking = questions.record([pool.texts[place] for place in rounds.taken])
        decisions = train.labels[train.labelled]
        seen = decisions.any(0) if decisions.ndim > 1 else np.isin(range(answers.shape[1]), decisions)
        self._asking["unseen_labels"] = list(compress(questions.labels.names, ~seen))
        self._asking |= {"base": public_name(self.base), **_learning_curve(rounds)}

    def _training_set(self) -> GoldDataset:
        logits = torch.from_numpy(as_logits(self._soft_labels.numpy(), self.questions.labels))
        return GoldDataset(
            self.rows.ids, self.rows.rows.labels, self.device, self.network.pad_id, logits=logits
        )


def _learning_curve(rounds: Rounds) -> dict[str, Any]:
    """Returns the score after each round, and a paired test of the last against that at half of the calls."""
    questions, curve = rounds.questions, rounds.curve
    found: dict[str, Any] = {
        "curve_metric": questions.curve_metric,
        "curve": [[point.calls, round(point.score, 4)] for point in curve],
    }
    if len(curve) < 2:
        return found
    half = min(curve[:-1], key=lambda point: abs(point.calls - curve[-1].calls / 2))
    truth = questions.val.labels
    known = has_gold(truth)
    test = questions.task.paired_test(curve[-1].decisions[known], half.decisions[known], truth[known])
    gain = {"from_calls": half.calls, "rows": int(known.sum()), "difference": round(test.difference, 4)}
    return found | {"gain": gain | {"interval": [round(end, 4) for end in test.interval]}}
