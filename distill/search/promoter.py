"""Queues a rung's best trials for the next one: as many, and for as long, as the time left allows."""

import time
from dataclasses import dataclass

from distill.host.progress import note
from distill.report.study import Length, TrialMetrics
from distill.search.bands import promoted
from distill.search.spec import WorkerSpec
from distill.search.store import Store, Trial, finished_metrics

# The trials of each band that get a middle run, and under `--minutes` the most of the time left for those.
_MIDDLE_PER_BAND, _MIDDLE_TIME = 2, 0.35
# More keep their checkpoints than go on, since `--minutes` may merge the bands.
_KEPT_PER_BAND = 4
# Under `--minutes`, finalists are dropped, down to this many, until each gets this share of its epochs.
_FEWEST_FINALISTS, _LEAST_SHARE = 3, 0.5
# Beside a short run's fixed costs, a full one is timed against the teacher and logged.
_SECONDS_TO_FINISH = 8
# The share of the time left that is planned for.
SAFETY = 0.9


@dataclass(frozen=True)
class Promoter:
    """Each promotion is stored as a note, so that it is made only once. `rows` are validation rows."""

    spec: WorkerSpec
    store: Store
    rows: int

    @property
    def middle_note(self) -> str:
        return f"{self.spec.search.extent}, middle"

    def to_middle(self) -> None:
        """Queues middle runs for as many bands as there is time for, if any band has a choice to make."""
        spec, rungs = self.spec, self.spec.rungs
        metrics, numbers = finished_metrics(self.store.trials("short")), list[int]()
        # The finalists come out of the middle runs, so too few bands here would cost whole sizes.
        fewest = max(1, min(spec.search.finalists, _FEWEST_FINALISTS))
        for bands in range(spec.search.finalists if rungs.middle else 0, fewest - 1, -1):
            assert rungs.middle
            best = self._best(metrics, bands, _MIDDLE_PER_BAND)
            queue = self._new_in("middle", best)
            work = rungs.work(self._saved_work(queue, rungs.short), rungs.middle)
            if self._affordable_work(queue, _MIDDLE_TIME, 0) >= work:
                numbers = best if len(best) > len(self._best(metrics, bands)) else []
                break
        if queue := self._new_in("middle", numbers):
            note(f"Middle runs: trial {_listed(queue)}.")
            self._enqueue("middle", queue, rungs.short, rungs.middle)
        self.store.note(self.middle_note, numbers)

    def to_full(self, occasion: str, failed: set[int]) -> None:
        """Queues the finalists, which are chosen on the furthest rung that was run."""
        spec, rungs = self.spec, self.spec.rungs
        middle = self.store.notes().get(self.middle_note, [])
        metrics = finished_metrics([trial for trial in self.store.trials("middle") if trial.number in middle])
        reached = rungs.middle or 0.0
        if not metrics.keys() - failed:
            metrics, reached = finished_metrics(self.store.trials("short")), rungs.short
        excluded = failed | self.store.failed("middle")
        metrics = {number: each for number, each in metrics.items() if number not in excluded}
        start, least = reached if rungs.planned else 0.0, rungs.work(0, reached)
        bands = spec.search.finalists
        while True:
            numbers = self._best(metrics, bands)
            queue = self._new_in("full", numbers)
            share = self._affordable_share(queue, start, SAFETY)
            if share >= _LEAST_SHARE or bands <= (_FEWEST_FINALISTS if share > 2 * least else 1):
                break
            bands = max(1, min(bands, len(metrics)) - 1)
        share = min(1.0, max(share, least))
        if queue:
            cut = f" To end within --minutes, each gets {share:.0%} of its epochs." if share < 1 else ""
            note(f"Going on with the finalists: trial {_listed(queue)}.{cut}")
        self._enqueue("full", queue, start, share)
        self.store.note(occasion, numbers)

    def revised_share(self, waiting: list[Trial]) -> float:
        """Returns the first waiting finalist's share of its epochs, lowered if the machine has slowed."""
        share, start = waiting[0].attrs["share"], waiting[0].attrs.get("start", 0.0)
        finished = [trial for trial in self.store.trials("full") if trial.state == "finished"]
        if self.spec.deadline is None or not finished:
            return float(share)
        rungs, shorts = self.spec.rungs, self.store.trials("short")
        expected = sum(self._whole_seconds(shorts[each.number]) * each.attrs["share"] for each in finished)
        slowdown = max(1.0, sum(map(_training_seconds, finished)) / expected) if expected else 1.0
        queue = [shorts[trial.number] for trial in waiting]
        # Time on a slower machine is worth that much less.
        affordable = self._affordable_share(queue, start, SAFETY / slowdown)
        least = rungs.work(0, start or rungs.short)
        return float(min(share, max(least, affordable)))

    def _best(self, metrics: dict[int, TrialMetrics], bands: int, each: int = 1) -> list[int]:
        if bands >= len(finished_metrics(self.store.trials("short"))):
            return list(metrics)
        return promoted(metrics, self.spec.sizes, self.spec.search.cost, bands, self.rows, each)

    def _saved_work(self, trials: list[Trial], start: float) -> float:
        """Returns the share of a full run that these trials' checkpoints save, if all are still here."""
        return start if all(self.spec.checkpoint_at(trial.number, start) for trial in trials) else 0.0

    def delete_spare_checkpoints(self, shorts: list[Trial]) -> None:
        metrics = finished_metrics(shorts)
        for number in metrics.keys() - self._best(metrics, self.spec.search.finalists, _KEPT_PER_BAND):
            self.spec.checkpoint(number, "short").unlink(missing_ok=True)

    def _new_in(self, length: Length, numbers: list[int]) -> list[Trial]:
        """Returns the short runs of those that the rung lacks, longest first so that workers end together."""
        shorts, known = self.store.trials("short"), {trial.number for trial in self.store.trials(length)}
        new = [shorts[number] for number in numbers if number not in known]
        return sorted(new, key=lambda trial: -_training_seconds(trial))

    def _enqueue(self, length: Length, shorts: list[Trial], start: float, share: float | None) -> None:
        for trial in shorts:
            attrs = {key: trial.attrs.get(key) for key in ("settings", "preset", "excess")}
            attrs |= {"number": trial.number, "start": start, "share": share}
            self.store.enqueue(length, trial.point, attrs)

    def _affordable_share(self, shorts: list[Trial], start: float, time_share: float) -> float:
        """Returns the share of their epochs that these finalists can reach, going on from `start`."""
        affordable = self._affordable_work(shorts, time_share, _SECONDS_TO_FINISH)
        return round(min(1.0, self._saved_work(shorts, start) + affordable), 3)

    def _affordable_work(self, shorts: list[Trial], time_share: float, more_seconds: float) -> float:
        """Returns how much of a full run each of these trials can have, in a share of the time left."""
        if self.spec.deadline is None or not shorts:
            return 1.0
        # Each worker's seconds of training, and of other work.
        loads = [[0.0, 0.0] for _ in range(self.spec.workers)]
        for trial in shorts:
            load = min(loads)
            load[0] += self._whole_seconds(trial)
            load[1] += trial.attrs["seconds"] - _training_seconds(trial) + more_seconds
        left = (self.spec.deadline - time.time()) * time_share
        return float(min(((left - fixed) / training for training, fixed in loads if training), default=1))

    def _whole_seconds(self, short: Trial) -> float:
        """Returns how long a full run would train, at the speed of this short one."""
        return _training_seconds(short) / self.spec.rungs.work(0, self.spec.rungs.short)


def _training_seconds(trial: Trial) -> float:
    return float(trial.attrs["figures"]["training_seconds"])


def _listed(trials: list[Trial]) -> str:
    return ", ".join(map(str, sorted(trial.number for trial in trials)))
