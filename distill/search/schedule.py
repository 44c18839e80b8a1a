"""Decides which trial a free worker runs next, and which short runs are repeated in full."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import takewhile

from distill.host.progress import note
from distill.report.study import TrialMetrics
from distill.search.settings import Sizes
from distill.search.spec import WorkerSpec
from distill.search.store import Store, Trial

# Under `--minutes`, the short runs get this share of the time that is left once the rows are labelled.
SHORT_TIME = 0.45
# After so many rejected points in a row, sampling turns random; and then the space is taken to hold no more.
_STUCK, _PATIENCE = 8, 40
# Under `--minutes`, finalists are dropped, down to this many, until each gets this share of its epochs.
_FEWEST_FINALISTS, _LEAST_SHARE = 3, 0.5
# The share of the time left that is planned for.
_SAFETY = 0.9


def finished_metrics(trials: list[Trial]) -> dict[int, TrialMetrics]:
    return {t.number: TrialMetrics(**t.attrs["figures"]) for t in trials if t.state == "finished"}


@dataclass
class Schedule:
    """One worker's source of trials, which decides from the database alone. `rows` are validation rows."""

    spec: WorkerSpec
    store: Store
    worker: int
    rows: int
    began: float = field(default_factory=time.time)

    def next(self) -> Trial | None:
        """Claims the next trial, waiting for other workers if it must. Returns None once none is left."""
        while True:
            with self.store.lock():
                trial, wait = self._next()
            if not wait:
                return trial
            time.sleep(0.5)

    def _next(self) -> tuple[Trial | None, bool]:
        """Returns a claimed trial or None, and whether to wait and ask again."""
        spec, store = self.spec, self.store
        owner = {"owner": [spec.command, self.worker]}
        seed = spec.recipe.training.seed
        running = store.running()
        for trial in running:
            if trial.command != spec.command and not (trial.command and store.is_alive(trial.command)):
                return store.take_over(trial, spec.space, owner), False
        if spec.search.extent not in store.notes():
            shorts = store.trials("short")
            if self._wants_more(shorts):
                # TPE can keep drawing points that have been tried.
                stuck = self._rejected_in_a_row(shorts) >= _STUCK
                sampler = "random" if stuck else spec.search.sampler
                return store.start("short", spec.space, sampler, seed, owner | {"sampler": sampler}), False
            if any(trial.length == "short" for trial in running):
                return None, True
            self._promote(spec.search.extent, set())
        late = spec.deadline is not None and time.time() > spec.deadline
        failed = {trial.number for trial in store.trials("full") if trial.state == "failed"}
        again = f"{spec.search.extent}, without {len(failed)} failed"
        if 0 < len(failed) <= spec.search.finalists and not late and again not in store.notes():
            self._promote(again, failed)
        if any(trial.state == "waiting" for trial in store.trials("full")):
            return store.start("full", spec.space, "random", seed, owner), False
        # Another command's trial may yet need taking over, and its model belongs in this folder too.
        return None, not late and any(trial.command != spec.command for trial in running)

    def _wants_more(self, shorts: list[Trial]) -> bool:
        counted = sum(trial.state in ("running", "finished", "failed") for trial in shorts)
        if self.spec.trials is not None and counted >= self.spec.trials:
            return False
        if self._rejected_in_a_row(shorts) >= _PATIENCE:
            return False
        if self.spec.deadline is None or not counted:
            return True
        share = SHORT_TIME if self.spec.search.finalists else _SAFETY
        seconds = [trial.attrs["seconds"] for trial in shorts if trial.state == "finished"] or [0.0]
        ends = time.time() + sum(seconds) / len(seconds)
        return ends < self.began + share * (self.spec.deadline - self.began)

    def _rejected_in_a_row(self, shorts: list[Trial]) -> int:
        own = (trial for trial in reversed(shorts) if trial.command == self.spec.command)
        return len(list(takewhile(lambda trial: trial.state == "rejected", own)))

    def _promote(self, occasion: str, failed: set[int]) -> None:
        """Queues the finalists' full runs, and stores the note `occasion` so that it is done only once."""
        spec, shorts = self.spec, self.store.trials("short")
        metrics = {number: each for number, each in finished_metrics(shorts).items() if number not in failed}
        known = {trial.number for trial in self.store.trials("full")}
        count = spec.search.finalists
        while True:
            numbers = finalists(metrics, spec.sizes, spec.search.cost, count, self.rows)
            chosen = [shorts[number] for number in numbers if number not in known]
            # The longest go first, so that the workers end together.
            queue = sorted(chosen, key=lambda trial: -trial.attrs["figures"]["training_seconds"])
            share = self._affordable_share(queue)
            if share >= _LEAST_SHARE or count <= (_FEWEST_FINALISTS if share > spec.short_share else 1):
                break
            count = min(count, len(metrics)) - 1
        share = max(share, spec.short_share)
        if chosen:
            cut = f" To end within --minutes, each gets {share:.0%} of its epochs." if share < 1 else ""
            note(f"Going on with the finalists: trial {', '.join(str(t.number) for t in chosen)}.{cut}")
        for trial in queue:
            attrs = {key: trial.attrs.get(key) for key in ("settings", "preset", "excess")}
            self.store.enqueue("full", trial.point, attrs | {"number": trial.number, "share": share})
        self.store.note(occasion, numbers)

    def _affordable_share(self, chosen: list[Trial]) -> float:
        """Returns the share of their epochs with which these trials' full runs end before the deadline."""
        if self.spec.deadline is None or not chosen:
            return 1.0
        # Each worker's seconds of training, and of other work.
        loads = [[0.0, 0.0] for _ in range(self.spec.workers)]
        for trial in chosen:
            training = trial.attrs["figures"]["training_seconds"]
            load = min(loads)
            load[0] += training / self.spec.short_share
            # Beside a short run's fixed costs, a full one is timed against the teacher and logged.
            load[1] += trial.attrs["seconds"] - training + 8
        left = (self.spec.deadline - time.time()) * _SAFETY
        return round(min(1.0, *((left - fixed) / training for training, fixed in loads if training)), 3)


def finalists(
    metrics: Mapping[int, TrialMetrics], sizes: Sizes, cost: str | None, count: int, rows: int
) -> list[int]:
    """Returns the best short run in each of `count` bands of size, and of half as many bands of `cost`.

    A short run flatters small models, which learn sooner, so only like is compared with like. A band is
    passed over if a cheaper trial beats its best beyond the noise of `rows` rows.
    """
    if not count:
        return []
    if count >= len(metrics):
        return list(metrics)
    chosen = _best_of_bands(metrics, sizes.measure, sizes.least, sizes.most, count)
    if cost:
        amounts = [getattr(each, cost) for each in metrics.values()]
        chosen += _best_of_bands(metrics, cost, min(amounts), max(amounts), max(2, count // 2))
    costs = [sizes.measure, *filter(None, [cost])]

    def hopeless(trial: TrialMetrics) -> bool:
        noise = 2 * math.sqrt(max(trial.val_score * (1 - trial.val_score), 1 / rows) / rows)
        cheaper = (f for f in metrics.values() if all(getattr(f, c) <= getattr(trial, c) for c in costs))
        return any(other.val_score > trial.val_score + noise for other in cheaper)

    return [number for number in dict.fromkeys(chosen) if not hopeless(metrics[number])]


def _best_of_bands(
    metrics: Mapping[int, TrialMetrics], cost: str, least: float, most: float, count: int
) -> list[int]:
    """Returns each band's best trial. Bands are even on a log scale, the outer two centred on the ends."""
    best: dict[int, int] = {}
    amounts = {number: getattr(each, cost) for number, each in metrics.items()}
    for number in sorted(metrics, key=lambda number: (-metrics[number].val_score, amounts[number])):
        position = math.log(amounts[number] / least) / math.log(most / least) if most > least else 0
        best.setdefault(round(min(max(position, 0), 1) * (count - 1)), number)
    return [best[band] for band in sorted(best)]
