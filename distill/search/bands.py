"""Chooses the trials that go on to the next rung: the best in each band of size, and of any other cost."""

import math
from collections import defaultdict
from collections.abc import Mapping

from distill.report.study import TrialMetrics
from distill.search.settings import Sizes

# A trial with this many times the distance of a cheaper one will not catch up.
_HOPELESS_DISTANCE = 1.2


def promoted(
    metrics: Mapping[int, TrialMetrics], sizes: Sizes, cost: str | None, bands: int, rows: int, each: int = 1
) -> list[int]:
    """Returns the best `each` trials in so many `bands` of size, and in half as many bands of `cost`.

    A short run flatters small models, which learn sooner, so only like is compared with like. A trial is
    passed over if a cheaper one is clearly ahead: in distance, or else beyond the noise of `rows` rows.
    """
    if not (bands and metrics):
        return []
    chosen = _best_of_bands(metrics, sizes.measure, sizes.least, sizes.most, bands, each)
    if cost:
        amounts = [getattr(trial, cost) for trial in metrics.values()]
        chosen += _best_of_bands(metrics, cost, min(amounts), max(amounts), max(2, bands // 2), each)
    costs = [sizes.measure, *filter(None, [cost])]

    def hopeless(trial: TrialMetrics) -> bool:
        cheaper = (f for f in metrics.values() if all(getattr(f, c) <= getattr(trial, c) for c in costs))
        noise = 2 * math.sqrt(max(trial.val_score * (1 - trial.val_score), 1 / rows) / rows)
        margin = noise if trial.distance is None else math.log10(_HOPELESS_DISTANCE)
        return any(other.merit > trial.merit + margin for other in cheaper)

    return [number for number in dict.fromkeys(chosen) if not hopeless(metrics[number])]


def _best_of_bands(
    metrics: Mapping[int, TrialMetrics], cost: str, least: float, most: float, bands: int, each: int
) -> list[int]:
    """Returns each band's best trials. Bands are even on a log scale, the outer two centred on the ends."""
    ranked = defaultdict[int, list[int]](list)
    amounts = {number: getattr(trial, cost) for number, trial in metrics.items()}
    for number in sorted(metrics, key=lambda number: (-metrics[number].merit, amounts[number])):
        position = math.log(amounts[number] / least) / math.log(most / least) if most > least else 0
        ranked[round(min(max(position, 0), 1) * (bands - 1))].append(number)
    return [number for band in sorted(ranked) for number in ranked[band][:each]]
