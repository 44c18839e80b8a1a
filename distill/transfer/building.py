"""The transfer set: the user's rows, each vocabulary word alone (the probes), and augmented rows.

Each part is a prefix of a fixed sequence, so three counts describe a set, and a smaller set is in the cache
of a larger one. Under a time limit the parts are cut from the last to the first.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from tokenizers import Tokenizer

from compress.task import SINGLE_LABEL, Input, TaskSpec, flat
from distill.config.sections import TransferSettings
from distill.data.rows import Rows
from distill.data.splits import overlapping
from distill.data.tokens import Ragged, encode
from distill.transfer.augment import BATCH_ROWS, Augmenter, augmenter_for
from distill.transfer.corpus import Corpus
from distill.transfer.entities import EntityAugmenter, Mention

# Unless told a count, augmentation fills the set to this size, with at most so many copies of the text.
TARGET_TOKENS, MOST_COPIES = 1_550_000, 20
# Of a limit, what the probes may take before the augmented rows get any.
_PROBE_SHARE = 0.2
# Less of it than this is not worth more rows.
_LEAST_SHARE = 0.02
FEWEST_ROWS = 100


@dataclass(frozen=True)
class EncodedRows:
    """Texts, and their `ids` in the backbone's tokens."""

    texts: list[Input]
    ids: Ragged

    @classmethod
    def of(cls, texts: list[Input], tokenizer: Tokenizer) -> "EncodedRows":
        return cls(texts, encode(tokenizer, texts))

    def __len__(self) -> int:
        return len(self.texts)

    @property
    def lengths(self) -> np.ndarray:
        return self.ids.lengths

    def take(self, rows: np.ndarray) -> "EncodedRows":
        return EncodedRows([self.texts[row] for row in rows.tolist()], self.ids.take(rows))

    def followed_by(self, *others: "EncodedRows") -> "EncodedRows":
        parts = [self, *others]
        return EncodedRows([t for part in parts for t in part.texts], Ragged.joined([p.ids for p in parts]))


@dataclass(frozen=True)
class TransferSet:
    """The rows that a student trains on: the user's, then the probes, then the augmented ones.

    `ids` are in the backbone's tokens, and `settings` has the counts that build the set again.
    """

    rows: Rows
    ids: Ragged
    probes: range
    settings: TransferSettings

    @property
    def encoded(self) -> EncodedRows:
        return EncodedRows(self.rows.texts, self.ids)

    @property
    def original_rows(self) -> int:
        return self.probes.start

    @property
    def augmented_rows(self) -> int:
        return len(self.rows) - self.probes.stop

    def first(self, count: int) -> "TransferSet":
        """Returns the set without its last augmented rows or probes. It keeps all of the user's rows."""
        kept, probes = np.arange(count), range(self.probes.start, min(self.probes.stop, count))
        settings = replace(self.settings, probes=len(probes), augmented=count - probes.stop)
        return TransferSet(self.rows.take(kept), self.ids.take(kept), probes, settings)


# Gives a number for each row.
PerRow = Callable[[EncodedRows], np.ndarray]


def own_rows(corpus: Corpus, tokenizer: Tokenizer, settings: TransferSettings) -> TransferSet:
    """Returns the transfer set that has only the user's rows, as many as `settings.rows` allows."""
    usable = corpus.transfer_rows(settings)
    own = usable.sample(settings.rows)
    counts = replace(settings, rows=len(own) if len(own) < len(usable) else None, probes=0, augmented=0)
    return TransferSet(own, encode(tokenizer, own.texts), range(len(own), len(own)), counts)


def build_transfer_set(
    settings: TransferSettings,
    corpus: Corpus,
    words: Sequence[str],
    *,
    tokenizer: Tokenizer,
    table: torch.Tensor,
    seed: int,
    cost: PerRow | None = None,
    task: TaskSpec = SINGLE_LABEL,
    weigh: PerRow | None = None,
    find_mentions: Callable[[list[str]], list[list[Mention]]] | None = None,
    target_tokens: int = TARGET_TOKENS,
    spare: float = 0.0,
) -> TransferSet:
    """Builds the transfer set. `tokenizer` and `table` are the backbone's, and `words` are the student's.

    Under a time limit, `cost` gives the share of the time that each row takes, and the augmented rows may
    take a `spare` share more than there is. `weigh` says how often each of the user's rows is to be the
    source of a new one, and `find_mentions` gives a tagger's entities.
    """
    cost = cost or (lambda rows: np.zeros(len(rows)))
    evaluation = corpus.val.texts + corpus.test.texts
    evaluation += [side for text in evaluation if not isinstance(text, str) for side in text]
    own = own_rows(corpus, tokenizer, settings)
    row_costs = cost(own.encoded)
    left = 1 - row_costs.sum()
    if left < 0:
        fitting = max(FEWEST_ROWS, _within(row_costs[own.rows.by_priority()], 1))
        return own_rows(corpus, tokenizer, replace(settings, rows=min(fitting, len(own.rows))))

    if task.pairs or left < _LEAST_SHARE:
        words = []
    probes = EncodedRows.of(_without(words, evaluation)[: settings.probes], tokenizer)
    probe_costs = cost(probes)
    probes = probes.take(np.arange(_within(probe_costs, max(min(_PROBE_SHARE, left), left / 2))))
    left -= probe_costs[: len(probes)].sum()

    made_up = probes
    tokens = min(target_tokens - own.ids.tokens - probes.ids.tokens, MOST_COPIES * own.ids.tokens)
    if (tokens if settings.augmented is None else settings.augmented) > 0 and left > _LEAST_SHARE:
        augmenter: Augmenter
        if find_mentions and settings.entity_rate:
            texts = list(map(flat, own.rows.texts))
            mentions = find_mentions(texts)
            augmenter = EntityAugmenter(
                texts, own.ids, tokenizer, table, seed, mentions, settings.entity_rate
            )
        else:
            weights = weigh(own.encoded) if weigh else None
            augmenter = augmenter_for(task)(own.rows.texts, own.ids, tokenizer, table, seed, weights)
        batches = _new_rows(augmenter, settings, {*own.rows.texts, *probes.texts}, evaluation)

        def shares(rows: EncodedRows) -> np.ndarray:
            wanted = rows.lengths / tokens if settings.augmented is None else 1 / settings.augmented
            return np.stack(np.broadcast_arrays(wanted, cost(rows) / (left + spare)))

        made_up = probes.followed_by(*_within_limits(batches, tokenizer, shares))

    return TransferSet(
        own.rows.with_unlabelled(made_up.texts),
        Ragged.joined([own.ids, made_up.ids]),
        range(len(own.rows), len(own.rows) + len(probes)),
        replace(own.settings, probes=len(probes), augmented=len(made_up) - len(probes)),
    )


def _new_rows(
    augmenter: Augmenter, settings: TransferSettings, seen: set[Input], evaluation: list[Input]
) -> Iterator[list[Input]]:
    """Yields batches of augmented rows, until the text yields next to no new ones."""
    for number in itertools.count():
        made = dict.fromkeys(
            augmenter.batch(number, settings.swap_rate, settings.join_rate, settings.splice_rate)
        )
        new = _without([text for text in made if text not in seen], evaluation)
        seen.update(new)
        yield new
        if len(new) < BATCH_ROWS // 100:
            return


def _within_limits(
    batches: Iterator[list[Input]], tokenizer: Tokenizer, shares: PerRow
) -> Iterator[EncodedRows]:
    """Yields rows until one of two limits is used up. `shares` gives [2, rows]: what a row takes of each."""
    left = np.full(2, 1 + 1e-9)
    for batch in batches:
        rows = EncodedRows.of(batch, tokenizer)
        taken = shares(rows)
        fitting = min(map(_within, taken, left))
        yield rows.take(np.arange(fitting))
        if fitting < len(rows):
            return
        left -= taken.sum(1)


def _without(texts: Sequence[Input], evaluation: Sequence[Input]) -> list[Input]:
    """Returns the texts that overlap no evaluation row, as a probe or an augmented row may by chance."""
    return list(itertools.compress(texts, ~overlapping(map(flat, texts), map(flat, evaluation))))


def _within(costs: np.ndarray, allowed: float) -> int:
    """Returns how many of the first costs add up to at most `allowed`."""
    return int(np.searchsorted(costs.cumsum(), allowed, side="right"))
