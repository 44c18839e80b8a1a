"""Files to three sets of rows: one to train on, one that may steer, and one that is only scored."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
from annotated_types import Ge

from compress.errors import DecoctError
from compress.settings import Count, Size
from distill.data.examples import Columns, Source
from distill.data.labels import UNLABELLED, label_ids
from distill.data.readers import Table, read_examples
from distill.data.splits import distinct, hold_out, overlapping
from distill.report.progress import note

# Held-out rows are lost to training, so few are taken when they only draw curves.
VAL_ROWS, _VAL_ROWS_BESIDE_TEST = 500, 200


@dataclass(frozen=True)
class DataSettings:
    """`seed` orders, splits and augments the rows. It is not the run's, so that seeds share one cache."""

    train: tuple[str, ...] = ()
    val: tuple[str, ...] = ()
    test: tuple[str, ...] = ()
    text_column: str | None = None
    label_column: str | None = None
    ignore_labels: bool = False
    label_map: dict[str, str] = field(default_factory=dict)
    max_rows: Size | None = None
    val_rows: Size | None = None
    max_length: Annotated[int, Ge(4)] = 256
    seed: Count = 0


@dataclass(frozen=True)
class Inputs:
    """The tables of one run, by role."""

    train: list[Table]
    val: list[Table]
    test: list[Table]

    @classmethod
    def read(
        cls, settings: DataSettings, train: Sequence[Source], val: Sequence[Source], test: Sequence[Source]
    ) -> "Inputs":
        if not train:
            raise DecoctError("There is no text to learn from. Give a file with --data; it needs no labels.")
        columns = Columns(settings.text_column, settings.label_column, settings.ignore_labels)
        return cls(*([read_examples(source, columns) for source in role] for role in (train, val, test)))

    def by_role(self) -> list[tuple[str, Table]]:
        return [(role, table) for role in ("train", "val", "test") for table in getattr(self, role)]


@dataclass(frozen=True)
class Rows:
    texts: list[str]
    labels: np.ndarray

    @classmethod
    def of(cls, tables: Sequence[Table], names: Sequence[str], label_map: dict[str, str]) -> "Rows":
        labels = [np.empty(0, np.int64), *(label_ids(table.examples, names, label_map) for table in tables)]
        return cls([example.text for table in tables for example in table.examples], np.concatenate(labels))

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, rows: np.ndarray) -> "Rows":
        return Rows([self.texts[row] for row in rows.tolist()], self.labels[rows])

    @property
    def labelled(self) -> np.ndarray:
        return self.labels != UNLABELLED


@dataclass(frozen=True)
class Corpus:
    """`train` is deduplicated and in seeded order, so its first rows are a sample of the whole."""

    train: Rows
    val: Rows
    test: Rows

    @property
    def scored(self) -> Rows:
        return self.test or self.val


def split(inputs: Inputs, names: Sequence[str], settings: DataSettings) -> Corpus:
    train, val, test = (
        Rows.of(t, names, settings.label_map) for t in (inputs.train, inputs.val, inputs.test)
    )
    given = len(train)
    train = train.take(distinct(train.texts, train.labels))
    repeated = given - len(train)
    evaluated = overlapping(train.texts, val.texts + test.texts)
    train = train.take(np.flatnonzero(~evaluated))
    if not train:
        raise DecoctError("Every row of --data is also in --val or --test. Give them different rows.")
    train = train.take(_seeded_order(train.texts, settings.seed))
    dropped = {"repeats": repeated, "that are also evaluation rows": int(evaluated.sum())}
    if settings.max_rows is not None and len(train) > settings.max_rows:
        dropped["outside a seeded sample of the whole"] = len(train) - settings.max_rows
        train = train.take(np.arange(settings.max_rows))
    if not val:
        wanted = settings.val_rows or (_VAL_ROWS_BESIDE_TEST if test else VAL_ROWS)
        kept, held = hold_out(train.texts, train.labels, wanted, settings.seed)
        dropped["that resemble validation rows"] = len(train) - len(kept) - len(held)
        train, val = train.take(np.sort(kept)), train.take(np.sort(held))
    if not val and not test:
        raise DecoctError(
            f"--data has {len(train)} distinct rows, too few to hold any out for a score. "
            "Give more text, or rows to score with --val."
        )
    note(f"Rows: {len(train):,} to train on, {len(val):,} to validate, {len(test):,} to test.")
    if reasons := [f"{count:,} {reason}" for reason, count in dropped.items() if count]:
        note(f"Left out of training: {', '.join(reasons)}.")
    return Corpus(train, val, test)


def _seeded_order(texts: Sequence[str], seed: int) -> np.ndarray:
    """By a hash of each text, so that a row's place does not depend on the others or on the file's order."""
    hashes = (hashlib.blake2b(f"{seed} order {text}".encode(), digest_size=8).digest() for text in texts)
    return np.argsort(np.frombuffer(b"".join(hashes), "<u8"), kind="stable")
