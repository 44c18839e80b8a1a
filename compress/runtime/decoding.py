"""Greedy and beam search, over any network that takes steps. Never imports torch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from compress.runtime.steps import Source, Steps

# Told at each step of the rows that are not finished, their logits, and the tokens that they take.
Watcher = Callable[[np.ndarray, np.ndarray, np.ndarray], None]


@dataclass(frozen=True)
class Limits:
    """An output stops with the token `end`, or after `most` tokens. No run of `no_repeat` comes twice.

    The `forced` tokens that every output begins with count towards its length, in beam search.
    """

    end: int
    most: int
    no_repeat: int = 0
    forced: int = 0

    def allowed(self, scores: np.ndarray, histories: Sequence[list[int]]) -> np.ndarray:
        """`scores` are [rows, vocabulary], and are changed in place."""
        size = self.no_repeat - 1
        for row, ids in enumerate(histories if self.no_repeat else ()):
            last = ids[len(ids) - size :]
            scores[
                row, [ids[n + size] for n in range(len(ids) - size) if ids[n : n + size] == last]
            ] = -np.inf
        return scores


def greedy(
    network: Steps, source: Source | None, given: np.ndarray, limits: Limits, watch: Watcher | None = None
) -> list[list[int]]:
    """What follows each row of `given`, with its end if it came to one. A row that ends leaves the batch."""
    histories, rows = given.tolist(), np.arange(len(given))
    ids, past = given, network.begin(source)
    for _ in range(limits.most):
        logits, past = network.step(ids, past)
        going = [histories[row] for row in rows.tolist()]
        chosen = (scores := limits.allowed(logits[:, -1], going)).argmax(1)
        if watch:
            watch(rows, scores, chosen)
        for history, token in zip(going, tokens := chosen.tolist(), strict=True):
            history.append(token)
        if limits.end in tokens:
            if not len(left := np.flatnonzero(chosen != limits.end)):
                break
            rows, chosen, past = rows[left], chosen[left], past.take(left)
        ids = chosen[:, None]
    return [history[given.shape[1] :] for history in histories]


def beam_search(
    network: Steps, source: Source | None, given: list[int], limits: Limits, beams: int
) -> list[int]:
    """For one row. The best has the highest mean log probability, as under transformers' defaults."""
    histories, totals, finished = [given], np.zeros(1, np.float32), list[tuple[float, list[int]]]()
    ids, past = np.array([given], np.int64), network.begin(source)
    last = limits.forced + limits.most
    for length in range(limits.forced + 1, last + 1):
        logits, past = network.step(ids, past)
        scores = (limits.allowed(log_softmax(logits[:, -1]), histories) + totals[:, None]).ravel()
        # Each beam may end, and as many must be left to go on.
        best = np.argpartition(-scores, min(2 * beams, len(scores)) - 1)[: 2 * beams]
        best = best[np.argsort(-scores[best], kind="stable")]
        parents, tokens = np.divmod(best, logits.shape[-1])
        longer = [[*histories[parent], token] for parent, token in zip(parents, tokens.tolist(), strict=True)]
        ended = (tokens == limits.end) | (length == last)
        finished += [(scores[best[n]] / length, longer[n]) for n in np.flatnonzero(ended[:beams])]
        finished = sorted(finished, key=lambda each: -each[0])[:beams]
        going = np.flatnonzero(~ended)[:beams]
        totals = scores[best[going]]
        if not len(going) or (len(finished) == beams and totals[0] / length <= finished[-1][0]):
            break
        histories, ids, past = [longer[n] for n in going], tokens[going, None], past.take(parents[going])
    return finished[0][1][len(given) :]


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
