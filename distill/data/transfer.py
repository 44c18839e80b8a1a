"""The transfer set: the user's rows, each vocabulary word alone (the probes), and augmented rows.

Each part is a prefix of a fixed sequence, so three counts describe a set, and a smaller set is in the cache
of a larger one.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from tokenizers import Tokenizer

from compress.settings import Count, Share, Size
from distill.data.augment import BATCH_ROWS, Augmenter
from distill.data.corpus import Corpus, Rows
from distill.data.labels import UNLABELLED
from distill.data.splits import overlapping
from distill.data.tokens import Ragged, encode

# Unless told a count, augmentation fills the set to this size, with at most so many copies of the text.
TARGET_TOKENS, MOST_COPIES = 1_550_000, 20
# Under a limit, the most of it that the probes may take.
_PROBE_SHARE = 0.2
_FEWEST_ROWS = 100


@dataclass(frozen=True)
class TransferSettings:
    """A count left empty means all rows, all probes, and augmentation up to `TARGET_TOKENS`."""

    rows: Size | None = None
    probes: Count | None = None
    augmented: Count | None = None
    swap_rate: Share = 0.4
    join_rate: Share = 0.33


@dataclass(frozen=True)
class TransferSet:
    """Rows, then probes, then augmented rows. `settings` has the counts that build it again."""

    rows: Rows
    teacher_ids: Ragged
    probes: range
    settings: TransferSettings


# What share of the allowed time each row takes. Without a limit, none.
Cost = Callable[[Ragged], np.ndarray]


def build_transfer_set(
    settings: TransferSettings,
    corpus: Corpus,
    words: Sequence[str],
    *,
    tokenizer: Tokenizer,
    table: torch.Tensor,
    seed: int,
    cost: Cost,
) -> TransferSet:
    """`tokenizer` and `table` are the teacher's; `words` are the student's, best first."""
    evaluation = corpus.val.texts + corpus.test.texts
    probes = _without(words, evaluation)[: settings.probes]
    probe_ids, texts = encode(tokenizer, probes), corpus.train.texts[: settings.rows]
    row_ids = encode(tokenizer, texts)

    probe_costs, row_costs = cost(probe_ids), cost(row_ids)
    rows = max(_FEWEST_ROWS, _within(row_costs, 1 - min(_PROBE_SHARE, probe_costs.sum())))
    texts, left = texts[:rows], 1 - row_costs[:rows].sum()
    probes = probes[: _within(probe_costs, max(min(_PROBE_SHARE, left), left / 2))]
    row_ids, probe_ids = row_ids.take(np.arange(len(texts))), probe_ids.take(np.arange(len(probes)))
    left -= probe_costs[: len(probes)].sum()

    added: list[str] = []
    added_ids = Ragged.of([])
    tokens = min(TARGET_TOKENS - row_ids.tokens - probe_ids.tokens, MOST_COPIES * row_ids.tokens)
    if (tokens if settings.augmented is None else settings.augmented) > 0:
        augmenter = Augmenter(texts, row_ids, tokenizer, table, seed)
        added, added_ids = _augmented(augmenter, settings, tokens, tokenizer, [*texts, *probes], evaluation)
        added = added[: _within(cost(added_ids), left)]

    labels = np.full(len(texts) + len(probes) + len(added), UNLABELLED)
    labels[: len(texts)] = corpus.train.labels[: len(texts)]
    sampled = len(texts) if len(texts) < len(corpus.train) else None
    return TransferSet(
        Rows([*texts, *probes, *added], labels),
        Ragged.joined([row_ids, probe_ids, added_ids.take(np.arange(len(added)))]),
        range(len(texts), len(texts) + len(probes)),
        replace(settings, rows=sampled, probes=len(probes), augmented=len(added)),
    )


def _augmented(
    augmenter: Augmenter,
    settings: TransferSettings,
    tokens: int,
    tokenizer: Tokenizer,
    present: list[str],
    evaluation: list[str],
) -> tuple[list[str], Ragged]:
    """New rows, as many as the settings ask, or else as hold `tokens`; fewer if the text yields no more."""
    seen, texts, parts = set(present), list[str](), list[Ragged]()
    for number in itertools.count():
        made = dict.fromkeys(augmenter.batch(number, settings.swap_rate, settings.join_rate))
        new = _without([text for text in made if text not in seen], evaluation)
        seen.update(new)
        texts += new
        parts.append(encode(tokenizer, new))
        if settings.augmented is None:
            enough = sum(part.tokens for part in parts) >= tokens
        else:
            enough = len(texts) >= settings.augmented
        if enough or len(new) < BATCH_ROWS // 100:
            break
    ids = Ragged.joined(parts)
    texts = texts[: ids.prefix_within(tokens) if settings.augmented is None else settings.augmented]
    return texts, ids.take(np.arange(len(texts)))


def _without(texts: Sequence[str], evaluation: Sequence[str]) -> list[str]:
    """A probe or an augmented row can happen to be an evaluation row, and must then not be trained on."""
    return list(itertools.compress(texts, ~overlapping(texts, evaluation)))


def _within(costs: np.ndarray, allowed: float) -> int:
    return int(np.searchsorted(costs.cumsum(), allowed, side="right"))
