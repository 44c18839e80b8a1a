"""Reads a command's files, and splits their rows into training, validation and test sets."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from tokenizers import Tokenizer

from compress.errors import DecoctError
from compress.task import TaskName, flat
from distill.config.sections import DataSettings, GuaranteeSettings, TransferSettings
from distill.data.rows import Rows
from distill.data.splits import deduplicate, fragments, hold_out, overlapping, seeded_order, set_apart
from distill.data.tokens import chunks
from distill.host.progress import note
from distill.readers.examples import Example, Source
from distill.readers.sources import read_examples
from distill.readers.table import Table
from distill.tasks.base import Task
from distill.tasks.breakdown import unscored_rows
from distill.transfer.certification import draw

# Held-out rows are lost to training, so few are taken when they only draw curves.
VAL_ROWS, VAL_ROWS_BESIDE_TEST = 500, 200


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
        train: Sequence[Source],
        val: Sequence[Source],
        test: Sequence[Source],
        task: TaskName | None = None,
        pairs: bool | None = None,
    ) -> "Inputs":
        """Reads every source. `task` and `pairs` are what the teacher is known to need."""
        if not train:
            raise DecoctError("There is no text to learn from. Give a file with --data; it needs no labels.")
        columns = settings.columns(task, pairs)
        training = [read_examples(source, columns) for source in train]
        # The flags name the columns of the first table that is trained on. Plain text has none.
        names = next((table.names for table in training if table.names), [])
        columns = replace(columns, training_names=tuple(names))
        return cls(
            training,
            [read_examples(source, replace(columns, role="val")) for source in val],
            [read_examples(source, replace(columns, role="test")) for source in test],
        )

    def by_role(self) -> list[tuple[str, Table]]:
        return [(role, table) for role in ("train", "val", "test") for table in getattr(self, role)]

    def examples(self, role: str) -> list[Example]:
        return [example for table in getattr(self, role) for example in table.examples]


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

    def transfer_rows(self, settings: TransferSettings) -> Rows:
        """The training rows that a transfer set with these settings draws on."""
        return self.whole_rows if settings.fragments is False else self.train


def resolve_val_rows(settings: DataSettings, inputs: Inputs, task: Task) -> DataSettings:
    """Gives a classifier as many validation rows beside `--test` as without, since they calibrate it."""
    if task.spec.has_classes and inputs.test and not inputs.val:
        return replace(settings, val_rows=settings.val_rows or VAL_ROWS)
    return settings


def split(
    inputs: Inputs, task: Task, settings: DataSettings, guarantee: GuaranteeSettings | None = None
) -> Corpus:
    """Keeps repeats and evaluation rows out of training, and holds out validation rows if none are given.

    The rows that certify a `guarantee` come out of the validation rows if those are given.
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
    certification, near_duplicates = None, 0
    if guarantee and guarantee.is_asked:
        if val:
            val, certification = draw(val, "--val", test, task, guarantee, settings.seed)
        else:
            train, certification = draw(train, "--data", test, task, guarantee, settings.seed)
    if settings.max_rows is not None and len(train) > settings.max_rows:
        dropped["outside a seeded sample of the whole"] = len(train) - settings.max_rows
        train = train.sample(settings.max_rows)
    if certification and not inputs.val:
        kept, near_duplicates = set_apart(list(map(flat, train.texts)), list(map(flat, certification.texts)))
        dropped["that resemble certification rows"] = len(train) - len(kept)
        train = train.take(kept)
    if not val:
        wanted = settings.val_rows or (VAL_ROWS_BESIDE_TEST if test else VAL_ROWS)
        kept, held = _held_out(train, task, wanted, settings.seed)
        dropped["that resemble validation rows"] = len(train) - len(kept) - len(held)
        train, val = train.take(np.sort(kept)), train.take(np.sort(held))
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


def _held_out(rows: Rows, task: Task, wanted: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows to keep and those to hold out. All the rows of a subject stay on one side."""
    numbers: dict[str, int] = {}
    subjects = np.array([numbers.setdefault(task.split_key(text), len(numbers)) for text in rows.texts])
    strata = np.full(len(numbers), -1)
    np.maximum.at(strata, subjects, task.strata(rows))
    kept, held = hold_out(list(numbers), strata, max(1, wanted * len(numbers) // len(rows)), seed)
    return np.flatnonzero(np.isin(subjects, kept)), np.flatnonzero(np.isin(subjects, held))
