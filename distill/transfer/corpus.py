"""Reads a command's files, and splits their rows into training, validation and test sets."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from tokenizers import Tokenizer

from compress.errors import DecoctError
from compress.task import TaskName, flat
from distill.config.sections import AskingSettings, DataSettings, GuaranteeSettings, TransferSettings
from distill.data.rows import Rows
from distill.data.splits import deduplicate, fragments, hold_out, overlapping, seeded_order, set_apart
from distill.data.tokens import chunks
from distill.host.progress import note
from distill.readers.examples import Columns, Example, Source
from distill.readers.labels import UNLABELLED
from distill.readers.sources import read_examples
from distill.readers.table import Table
from distill.tasks.base import Task
from distill.tasks.breakdown import unscored_rows
from distill.transfer.certification import draw

# Held-out rows are lost to training, so few are taken when they only draw curves.
VAL_ROWS, VAL_ROWS_BESIDE_TEST = 500, 200
_AMPLE_GOLD = 1000


@dataclass(frozen=True)
class Inputs:
    """The tables that were read for one run, by role."""

    train: list[Table]
    val: list[Table]
    test: list[Table]

    @classmethod
    def read(
        cls,
        settings: DataSettings,
        train: Sequence[Source | Table],
        val: Sequence[Source | Table],
        test: Sequence[Source | Table],
        task: TaskName | None = None,
        pairs: bool | None = None,
        labels: Sequence[str] = (),
        answers: str | None = None,
        whole_logs: bool = False,
    ) -> "Inputs":
        """Reads every source, unless it is a table already.

        `task`, `pairs` and `labels` are what the teacher is known to need. `answers` is a teacher that is a
        file, whose rows are trained on too. `whole_logs` is as in `Columns`.
        """
        if not (train or answers):
            raise DecoctError("There is no text to learn from. Give a file with --data; it needs no labels.")
        columns = replace(settings.columns(task, pairs), labels=tuple(labels), whole_logs=whole_logs)
        has_numbers = any(str(name).isdecimal() for name in (columns.text, columns.pair, columns.label))
        # The flags name the columns of the first table that is trained on. Plain text has none.
        names: tuple[str, ...] = ()
        training = []
        for source in train:
            training.append(_read(source, columns if has_numbers else replace(columns, training_names=names)))
            names = names or tuple(training[-1].names)
        columns = replace(columns, training_names=names)
        if answers:
            own = replace(columns, label=None) if train else columns
            training.insert(0, read_examples(answers, replace(own, answers=True, ignore_labels=False)))
        return cls(
            training,
            [_read(source, replace(columns, role="val")) for source in val],
            [_read(source, replace(columns, role="test")) for source in test],
        )

    @property
    def tables(self) -> list[Table]:
        return self.train + self.val + self.test

    def by_role(self) -> list[tuple[str, Table]]:
        return [(role, table) for role in ("train", "val", "test") for table in getattr(self, role)]

    def examples(self, role: str) -> list[Example]:
        return [example for table in getattr(self, role) for example in table.examples]


def _read(source: Source | Table, columns: Columns) -> Table:
    return source if isinstance(source, Table) else read_examples(source, columns)


@dataclass(frozen=True)
class Corpus:
    """The splits. `train` is deduplicated and in seeded order, so its first rows are a fair sample.

    `unscored` counts, by reason, the rows that were given to be scored and have no part in the score.
    A run with a guarantee has `certification` rows, of which `near_duplicates` resemble training rows.
    """

    train: Rows
    val: Rows
    test: Rows
    unscored: dict[str, int] = field(default_factory=dict)
    certification: Rows | None = None
    near_duplicates: int = 0

    @property
    def scored(self) -> Rows:
        """The rows of the final score."""
        return self.test or self.val

    @cached_property
    def whole_rows(self) -> Rows:
        """The training rows that lie inside no other."""
        return self.train.take(np.flatnonzero(~fragments(list(map(flat, self.train.texts)))))

    @cached_property
    def is_mostly_fragments(self) -> bool:
        """Whether most of the text only repeats parts of other rows, as in a treebank's phrases."""
        if not all(isinstance(text, str) for text in self.train.texts):
            return False
        return 2 * sum(map(len, self.whole_rows.texts)) < sum(map(len, self.train.texts))

    def transfer_rows(self, settings: TransferSettings) -> Rows:
        """The training rows that a transfer set with these settings draws on."""
        return self.whole_rows if settings.fragments is False else self.train


def resolve_val_rows(settings: DataSettings, inputs: Inputs, task: Task) -> DataSettings:
    """Gives a classifier as many validation rows beside `--test` as without, since they calibrate it."""
    if task.spec.has_classes and inputs.test and not inputs.val:
        return replace(settings, val_rows=settings.val_rows or VAL_ROWS)
    return settings


def split(
    inputs: Inputs,
    task: Task,
    settings: DataSettings,
    guarantee: GuaranteeSettings | None = None,
    asking: AskingSettings | None = None,
) -> Corpus:
    """Keeps repeats and evaluation rows out of training, and holds out validation rows if none are given.

    The rows that certify a `guarantee` come out of the validation rows if those are given. `asking` is given
    if the teacher gives only answers.
    """
    train, val, test = (
        task.rows(inputs.examples(role), settings.label_map, role == "train")
        for role in ("train", "val", "test")
    )
    if not (train := task.before_split(train)):
        raise DecoctError(f"No row of --data is long enough for {task.model} to learn from.")
    given = len(train)
    train = train.take(deduplicate(list(map(flat, train.texts)), task.strata(train)))
    repeated = given - len(train)
    evaluated = overlapping(map(task.split_key, train.texts), map(task.split_key, val.texts + test.texts))
    train = train.take(np.flatnonzero(~evaluated))
    if not train:
        raise DecoctError("Every row of --data is also in --val or --test. Give them different rows.")
    train = train.take(seeded_order(list(map(flat, train.texts)), settings.seed))
    dropped = {"repeats": repeated, "that are also evaluation rows": int(evaluated.sum())}
    certification, near_duplicates, scarce_gold = None, 0, train.take(np.arange(0))
    if asking and not (has_ample_gold(train.labelled) or (guarantee and guarantee.min_accuracy)):
        # It goes into an LLM's prompt, and stored answers would be lost if a larger split changed that.
        scarce_gold, train = (train.take(np.flatnonzero(part)) for part in (train.labelled, ~train.labelled))
    if guarantee and guarantee.is_asked:
        if val:
            val, certification = draw(val, "--val", test, task, guarantee, settings.seed)
        else:
            train, certification = draw(train, "--data", test, task, guarantee, settings.seed)
    if not asking:
        train = _sampled(train, settings.max_rows, dropped)
    if certification and not inputs.val:
        kept, near_duplicates = set_apart(list(map(flat, train.texts)), list(map(flat, certification.texts)))
        dropped["that resemble certification rows"] = len(train) - len(kept)
        train = train.take(kept)
    if not val:
        wanted = settings.val_rows or (VAL_ROWS_BESIDE_TEST if test else VAL_ROWS)
        strata = _strata_for_asking(train, task, inputs, asking) if asking else task.strata(train)
        kept, held = _held_out(train, task, strata, wanted, settings.seed)
        dropped["that resemble validation rows"] = len(train) - len(kept) - len(held)
        train, val = train.take(np.sort(kept)), train.take(np.sort(held))
    if asking:
        # Only now, so that --minutes does not change which validation rows are paid for.
        train = train.take(np.argsort(~_are_answered(train, inputs), kind="stable"))
        train = Rows(scarce_gold.texts + train.texts, np.concatenate([scarce_gold.labels, train.labels]))
        train = _sampled(train, settings.max_rows, dropped)
    if not val and not test:
        raise DecoctError(
            f"--data has {len(train)} distinct rows, too few to hold any out for a score. "
            "Give more text, or rows to score with --val."
        )
    to_certify = f"{len(certification):,} to certify, " if certification else ""
    note(f"Rows: {len(train):,} to train on, {len(val):,} to validate, {to_certify}{len(test):,} to test.")
    if reasons := [f"{count:,} {reason}" for reason, count in dropped.items() if count]:
        note(f"Left out of training: {', '.join(reasons)}.")
    unscored = unscored_rows(inputs.test or inputs.val, test or val)
    return Corpus(train, val, test, unscored, certification, near_duplicates)


def for_training(corpus: Corpus, task: Task, tokenizer: Tokenizer) -> Corpus:
    """Puts the training rows in the form that the network reads, and says how many are truncated."""
    train = task.for_training(corpus.train, corpus.val.texts + corpus.test.texts, tokenizer)
    if not train:
        raise DecoctError("Every text of --data is also in --val or --test. Give them different rows.")
    length = tokenizer.truncation["max_length"]
    # No text has more tokens than bytes.
    long = [text for text in train.texts if len(flat(text).encode()) > length - 4]
    if cut := sum(
        bool(each.overflowing) for part in chunks(long) for each in tokenizer.encode_batch_fast(part)
    ):
        note(f"{cut:,} of {len(train):,} training rows are cut at the maximum length, {length} tokens.")
    return replace(corpus, train=train)


def has_ample_gold(labelled: np.ndarray) -> bool:
    """Whether some gold can be spared for validation. A little is worth more in an LLM's prompt."""
    return bool(labelled.sum() >= min(_AMPLE_GOLD, len(labelled) / 2))


def _strata_for_asking(rows: Rows, task: Task, inputs: Inputs, asking: AskingSettings) -> np.ndarray:
    """Returns strata that hold out gold if it is ample, and else any rows that can be answered."""
    if has_ample_gold(rows.labelled):
        return task.strata(rows)
    answerable = _are_answered(rows, inputs) if asking.max_calls is None else True
    return np.where(answerable & ~rows.labelled, 0, UNLABELLED)


def _are_answered(rows: Rows, inputs: Inputs) -> np.ndarray:
    """Marks the rows that came with a teacher's answer."""
    answered = {row.input for row in inputs.examples("train") if row.probabilities is not None}
    return np.array([text in answered for text in rows.texts], bool)


def _sampled(rows: Rows, most: int | None, dropped: dict[str, int]) -> Rows:
    """Returns at most so many rows, and counts the others in `dropped`."""
    if most is None or len(rows) <= most:
        return rows
    dropped["outside a seeded sample of the whole"] = len(rows) - most
    return rows.sample(most)


def _held_out(
    rows: Rows, task: Task, row_strata: np.ndarray, wanted: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows to keep and those to hold out. All the rows of a subject stay on one side."""
    numbers: dict[str, int] = {}
    subjects = np.array([numbers.setdefault(task.split_key(text), len(numbers)) for text in rows.texts])
    strata = np.full(len(numbers), -1)
    np.maximum.at(strata, subjects, row_strata)
    kept, held = hold_out(list(numbers), strata, max(1, wanted * len(numbers) // len(rows)), seed)
    return np.flatnonzero(np.isin(subjects, kept)), np.flatnonzero(np.isin(subjects, held))
