"""What the models are timed on: batches of real text, or of random tokens. Never imports torch."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from tokenizers import Tokenizer

from compress.bench.runners import Batch, NativeRunner, Runner, TextBatch, padded
from compress.bench.timing import even_order
from compress.native.model import NativeModel
from compress.runtime.ascii_tokenizer import AsciiTokenizer
from compress.task import Input, flat, sides

_RANDOM_BATCHES = 8


@dataclass(frozen=True)
class Workload:
    """One benchmark's input: `batch` rows at a time, of `texts` or else of `length` random tokens."""

    batch: int
    length: int | None = None
    texts: Sequence[Input] = ()

    def batches(self, tokenizer: Tokenizer | None, pad_id: int, runner: Runner) -> list[Callable[[], Batch]]:
        """Returns functions that each make a batch, doing what a server does before the network."""
        if isinstance(runner, NativeRunner):
            return [partial(_as_it_is, batch) for batch in self._native_batches(runner.model)]
        assert tokenizer is not None
        if self.length is not None:
            # Some families find the padding, or the end of a row, by its id.
            ordinary = np.setdiff1d(np.arange(tokenizer.get_vocab_size(with_added_tokens=False)), [pad_id])
            drawn = np.random.default_rng(0).choice(ordinary, (_RANDOM_BATCHES, self.batch, self.length))
            return [partial(Batch, *padded(rows, runner, pad_id)) for rows in drawn.tolist()]
        shortcut = AsciiTokenizer.of(tokenizer)

        def ids(text: Input) -> list[int]:
            found = shortcut.ids(text) if shortcut and isinstance(text, str) else None
            # Given several rows the tokenizer would take every core, whatever the threads of the network.
            return found or tokenizer.encode_batch_fast([text])[0].ids or [0]

        def tokenised(texts: Sequence[Input]) -> Batch:
            return padded([ids(text) for text in texts], runner, pad_id)

        return [partial(tokenised, texts) for texts in self._groups()]

    def _native_batches(self, model: NativeModel) -> list[Batch]:
        if self.length is not None:
            shape = _RANDOM_BATCHES, self.batch, self.length
            drawn = np.random.default_rng(0).integers(model.vocab_size, size=shape)
            return [Batch(ids, np.ones_like(ids)) for ids in drawn]
        batches: list[Batch] = []
        for texts in self._groups():
            # A model of pairs is timed on the text twice, where the data has only one.
            rows = [(text, text) if model.task.pairs and isinstance(text, str) else text for text in texts]
            count = sum(len(model.token_ids(side)) + 1 for row in rows for side in sides(row)) + len(rows)
            batches.append(TextBatch.of(rows, count))
        return batches

    def _groups(self) -> list[list[Input]]:
        """Batches the rows as they come, like requests. Sorting by length would flatter the timings."""
        rows = len(self.texts)
        starts = range(0, math.ceil(rows / self.batch) * self.batch, self.batch)
        groups = [[self.texts[(start + i) % rows] for i in range(self.batch)] for start in starts]
        return [groups[i] for i in even_order([max(len(flat(text)) for text in group) for group in groups])]


def _as_it_is(batch: Batch) -> Batch:
    return batch
