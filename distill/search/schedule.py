"""Decides which trial a free worker runs next."""

import time
from dataclasses import dataclass, field
from itertools import takewhile

from distill.report.study import Length
from distill.search.promoter import SAFETY, Promoter
from distill.search.rungs import SHORT_TIME
from distill.search.spec import WorkerSpec
from distill.search.store import Store, Trial

# After so many rejected points in a row, sampling turns random; and then the space is taken to hold no more.
_STUCK, _PATIENCE = 8, 40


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
        promoter = Promoter(spec, store, self.rows)
        owner = {"owner": [spec.command, self.worker]}
        seed = spec.recipe.training.seed
        running = store.running()
        for trial in running:
            if trial.command != spec.command and not (trial.command and store.is_alive(trial.command)):
                return store.take_over(trial, spec.space, owner), False
        if not {spec.search.extent, promoter.middle_note} & store.notes().keys():
            shorts = store.trials("short")
            if self._wants_more(shorts):
                promoter.delete_spare_checkpoints(shorts)
                # A sampler that learns can keep drawing points that come to the same student.
                stuck = self._rejected_in_a_row(shorts) >= _STUCK
                sampler = "random" if stuck else spec.search.sampler
                return store.start("short", spec.space, sampler, seed, owner | {"sampler": sampler}), False
            if any(trial.length == "short" for trial in running):
                return None, True
            promoter.to_middle()
        if spec.search.extent not in store.notes():
            if self._waiting("middle"):
                return store.start("middle", spec.space, "random", seed, owner), False
            if any(trial.length == "middle" for trial in running):
                return None, True
            promoter.to_full(spec.search.extent, set())
        late = spec.deadline is not None and time.time() > spec.deadline
        failed = store.failed("full")
        again = f"{spec.search.extent}, without {len(failed)} failed"
        if 0 < len(failed) <= spec.search.finalists and not late and again not in store.notes():
            promoter.to_full(again, failed)
        if waiting := self._waiting("full"):
            share = promoter.revised_share(waiting)
            return store.start("full", spec.space, "random", seed, owner | {"share": share}), False
        # Another command's trial may yet need taking over, and its model belongs in this folder too.
        return None, not late and any(trial.command != spec.command for trial in running)

    def _waiting(self, length: Length) -> list[Trial]:
        return [trial for trial in self.store.trials(length) if trial.state == "waiting"]

    def _wants_more(self, shorts: list[Trial]) -> bool:
        counted = [trial for trial in shorts if trial.state in ("running", "finished", "failed")]
        if self.spec.trials is not None and len(counted) >= self.spec.trials:
            return False
        if self._rejected_in_a_row(shorts) >= _PATIENCE:
            return False
        if self.spec.deadline is None or not counted:
            return True
        only_presets = all("preset" in trial.attrs for trial in counted)
        share = SHORT_TIME if self.spec.search.finalists and not only_presets else SAFETY
        seconds = [trial.attrs["seconds"] for trial in shorts if trial.state == "finished"] or [0.0]
        ends = time.time() + sum(seconds) / len(seconds)
        return ends < self.began + share * (self.spec.deadline - self.began)

    def _rejected_in_a_row(self, shorts: list[Trial]) -> int:
        own = (trial for trial in reversed(shorts) if trial.command == self.spec.command)
        return len(list(takewhile(lambda trial: trial.state == "rejected", own)))
