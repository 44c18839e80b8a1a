"""The time budget: how long a command has taken, and how much labelling and training fit in `--minutes`."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from compress.errors import DecoctError
from compress.pretrained.files import is_on_disk
from distill.host.formatting import duration, size
from distill.host.home import home
from distill.host.progress import note, warn
from distill.teachers.base import Teacher
from distill.teachers.cache import make_room, room
from distill.transfer.building import FEWEST_ROWS, TARGET_TOKENS, EncodedRows

# The rows that are worth splitting for each minute of the limit.
_ROWS_PER_MINUTE = {"cpu": 20_000, "mps": 50_000, "cuda": 200_000}
# The share of the remaining time that is planned on.
_SAFETY = 0.9
# Time is left for this many epochs, or as few as the second before any of the user's rows is dropped.
# Real steps can take twice as long as the estimate, and one epoch is far too few.
PLANNED_EPOCHS, _FEWEST_EPOCHS = 4, 3
# With time to spare the transfer set grows as this power of it, and the epochs take the rest, within limits.
_GROWTH_POWER, _MOST_GROWTH, _MORE_EPOCHS = 0.75, 8, 3
# Nor does it grow past half of the cache's room, reckoned for rows of this many tokens.
_SHORT_ROW = 10
_CROWDING_SHARE = 0.25
_LEAST_SECONDS, _MOST_FOR_SCORING = 5.0, 0.7


@dataclass
class Clock:
    """The time that a command has taken, in all and by phase. `reserved` seconds are kept for later work."""

    started: float = field(default_factory=lambda: time.monotonic())
    reserved: float = 0.0
    phases: dict[str, float] = field(default_factory=dict)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    @contextmanager
    def excluding_download(self, model: str) -> Iterator[None]:
        """Leaves out the time of the block that opens `model`, unless that is on disk already."""
        on_disk, before = is_on_disk(model), time.monotonic()
        yield
        if not on_disk:
            self.started += time.monotonic() - before

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Adds the block's time to a phase. Time that no phase has claimed so far counts as loading."""
        self.phases["loading"] = self.phases.get("loading", 0.0) + self.seconds - sum(self.phases.values())
        before = time.monotonic()
        yield
        self.phases[name] = self.phases.get(name, 0.0) + time.monotonic() - before


@dataclass(frozen=True)
class Costs:
    """Measured costs of a run. The speeds are in tokens of the transfer set a second.

    `finishing` gives the seconds that export and scoring will take.
    """

    training_speed: float
    finishing: Callable[[], float]
    labelling_speed: float = math.inf
    planned_epochs: float = PLANNED_EPOCHS
    # An average step's time over the first one's. Pruning makes it less than 1.
    step_cost: float = 1.0


@dataclass(frozen=True)
class TimeBudget:
    """Turns a limit of `minutes`, if there is one, into rows and epochs.

    `teacher` is None where nothing is labelled. If `fills`, spare time buys more than the default work.
    """

    clock: Clock
    minutes: float | None
    teacher: Teacher | None
    costs: Costs
    fills: bool = True

    def available(self) -> float:
        """The seconds left for labelling and training."""
        if self.minutes is None:
            return math.inf
        left = 60 * self.minutes - self.clock.seconds - self.clock.reserved - self.costs.finishing()
        return max(_LEAST_SECONDS, left * _SAFETY)

    def most_epochs(self) -> float:
        """The epochs that spare time may buy. Without a teacher's labels a student would only overfit."""
        return (
            _MORE_EPOCHS * self.costs.planned_epochs if self.fills and self.minutes and self.teacher else 0.0
        )

    def growth(self) -> float:
        """How many times its default size the transfer set may be.

        It ignores what is cached, so that a run with another seed reads the same rows.
        """
        if not (self.teacher and self.most_epochs()):
            return 1.0
        default_seconds = self._seconds(np.array([TARGET_TOKENS]), np.ones(1), self.costs.planned_epochs)[0]
        disk = self.teacher.cache_bytes(np.full(TARGET_TOKENS // _SHORT_ROW, _SHORT_ROW))
        by_time = (self.available() / default_seconds) ** _GROWTH_POWER
        return max(1.0, min(by_time, _MOST_GROWTH, room() / 2 / max(1, disk)))

    def is_crowded_by(self, tokens: float) -> bool:
        """Whether so many tokens would take much of the default transfer set, or of the time."""
        seconds = self._seconds(np.array([tokens]), np.ones(1), self.costs.planned_epochs)[0]
        return bool(max(tokens / TARGET_TOKENS, seconds / self.available()) > _CROWDING_SHARE)

    def row_shares(self, own: EncodedRows) -> Callable[[EncodedRows], np.ndarray]:
        """Returns a function that gives each row's share of the available time, to label and to learn.

        It allows for fewer epochs, if the user's `own` rows would otherwise not all fit.
        """
        epochs, available = self._epochs_to_keep(own.lengths, self.uncached(own)), self.available()
        return lambda rows: self._seconds(rows.lengths, self.uncached(rows), epochs) / available

    def rows_that_fit(self, lengths: np.ndarray, uncached: np.ndarray, own: int) -> int:
        """How many of these rows there is time to label and learn. The first `own` are the user's."""
        epochs = self._epochs_to_keep(lengths[:own], uncached[:own])
        fitting = np.searchsorted(self._seconds(lengths, uncached, epochs).cumsum(), self.available())
        return max(int(fitting), min(own, FEWEST_ROWS))

    def with_speeds(self, labelling: float, training: float) -> "TimeBudget":
        return replace(self, costs=replace(self.costs, labelling_speed=labelling, training_speed=training))

    def uncached(self, rows: EncodedRows) -> np.ndarray:
        """Which rows the teacher has yet to label."""
        return self.teacher.uncached(rows) if self.teacher else np.zeros(len(rows), bool)

    def announce_labelling(self, rows: EncodedRows) -> float:
        """Says how much time and disk the teacher will take, and makes room for it. Returns the seconds."""
        new = rows.lengths[self.uncached(rows)]
        seconds = float(new.sum() / self.costs.labelling_speed)
        if self.teacher:
            disk = self.teacher.cache_bytes(new)
            make_room(disk)
            note(
                f"The teacher has {len(new):,} rows to read ({len(rows) - len(new):,} are cached): "
                f"about {duration(seconds)}, and {size(disk)} in {home() / 'cache'}."
            )
        return seconds

    def announce(self, rows: EncodedRows, epochs: float) -> None:
        """Says how long labelling, training and the rest of the run will take."""
        labelling = self.announce_labelling(rows)
        training = epochs * rows.ids.tokens / self.costs.training_speed
        training = min(training, max(1.0, self.available() - labelling))
        rest = labelling + training + self.costs.finishing()
        note(f"Training will take about {duration(training)}; all that is left, about {duration(rest)}.")
        if self.minutes is None and rest > 3600:
            note("To bound it, add --minutes.")
        if self.minutes is not None and self.clock.seconds + rest > 60 * self.minutes:
            warn(
                f"--minutes {self.minutes:g} hardly covers loading, export and scoring. The run may overrun."
            )

    def _seconds(self, lengths: np.ndarray, uncached: np.ndarray, epochs: float) -> np.ndarray:
        return lengths * (uncached / self.costs.labelling_speed + epochs / self.costs.training_speed)

    def _epochs_to_keep(self, lengths: np.ndarray, uncached: np.ndarray) -> float:
        """The most epochs, within limits, that leave time for all of these rows."""
        # A little short of what fits, so that neither rounding nor the next moments cost the last rows.
        left = 0.99 * self.available() - self._seconds(lengths, uncached, 0).sum()
        affordable = left * self.costs.training_speed / lengths.sum()
        return float(min(self.costs.planned_epochs, max(_FEWEST_EPOCHS, affordable)))


def check_scoring_fits(minutes: float | None, seconds: float, rows: int) -> None:
    """Refuses a limit that scoring alone would use up. Training can be shortened, and scoring cannot."""
    if minutes is not None and seconds > max(_LEAST_SECONDS, 60 * minutes * _MOST_FOR_SCORING):
        raise DecoctError(
            f"Scoring {rows:,} rows will take about {duration(seconds)}, most of --minutes {minutes:g}.\n"
            "Allow more minutes, or give fewer rows in --test or --val and use decoct evaluate afterwards."
        )


def row_limit(minutes: float | None, device: torch.device) -> int | None:
    """The most training rows to take, since splitting a huge file would by itself overrun a short limit."""
    return None if minutes is None else math.ceil(minutes * _ROWS_PER_MINUTE[device.type])
