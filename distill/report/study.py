"""The results of a search, as stored in `study.json`. Imports neither torch nor Optuna."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from compress.errors import DecoctError

# Format 2 added middle runs and distances.
FORMAT_VERSION = 2
STUDY = "study.json"
# A trial's rungs, in order.
Length = Literal["short", "middle", "full"]


@dataclass(frozen=True)
class TrialMetrics:
    """One model's score beside its costs. Only a finalist, or the teacher, has a `test_score`.

    `p50_ms` and `p95_ms` are from text to answer, for one row. `gpu` has its keys from `compress.bench.gpu`.
    `distance` is from the teacher, as `distill.search.distance` measures it.
    """

    val_score: float
    params: int
    bytes: int
    flops: int
    p50_ms: float
    p95_ms: float
    test_score: float | None = None
    test_interval: list[float] | None = None
    training_seconds: float | None = None
    original_rows: int | None = None
    augmented_rows: int | None = None
    started_from: str | None = None
    gpu: dict[str, float] = field(default_factory=dict)
    distance: float | None = None

    @property
    def merit(self) -> float:
        """What trials are ranked by, the higher the better: closeness to the teacher, or else the score."""
        return self.val_score if self.distance is None else -math.log10(self.distance)


@dataclass(frozen=True)
class Entry:
    """One rung of a trial, all of which have the same `number`. It has `figures` or a `failure`.

    `settings` are the searched recipe keys. `folder` is a full run's model, relative to the study's folder.
    The frontier is of the full runs, or of the short ones in a study that has no full ones. `epochs_share`
    is of what `decoct distill` would train for; a full run has less only under `--minutes`.
    """

    number: int
    length: Length
    settings: dict[str, Any]
    preset: str | None = None
    figures: TrialMetrics | None = None
    failure: str | None = None
    on_frontier: bool = False
    recommended: bool = False
    folder: str | None = None
    run_id: str | None = None
    epochs_share: float = 1.0


@dataclass(frozen=True)
class Study:
    """A search's trials and their results, beside the teacher's.

    `size` and `cost` name the fields of `TrialMetrics` that the study minimised.
    `budget` has those of min_params, max_params, min_size, max_size and max_latency (ms) that were set.
    `rank_correlation` is Spearman's, between the short and the full runs of the trials that had both, net of
    their sizes. `is_of_a_sample` says that the trials had only some of the training rows.
    `distance_rows` are the held-out rows on which distances were measured.
    """

    folder: Path
    teacher_name: str
    teacher: TrialMetrics
    metric: str
    size: Literal["params", "bytes"]
    cost: Literal["p95_ms", "flops"] | None
    budget: dict[str, float]
    entries: list[Entry]
    never_trained: int
    importances: dict[str, float]
    rank_correlation: float | None
    val_rows: int
    test_rows: int
    latency_on: str
    seconds: float
    hardware: dict[str, str]
    run_id: str | None
    distance_rows: int = 0
    is_of_a_sample: bool = False

    @property
    def frontier(self) -> list[Entry]:
        """The runs on the Pareto frontier, smallest first."""
        chosen = (entry for entry in self.entries if entry.on_frontier)
        return sorted(chosen, key=lambda entry: getattr(entry.figures, self.size))

    @property
    def presets(self) -> int:
        """How many of the trials were presets."""
        return len({entry.number for entry in self.entries if entry.preset})

    @property
    def recommended(self) -> Path | None:
        """The folder of the recommended model, if there is one."""
        return next((self.folder / e.folder for e in self.entries if e.recommended and e.folder), None)

    @property
    def min_epochs_share(self) -> float:
        """The smallest share of its planned epochs that any full run trained for."""
        return min((entry.epochs_share for entry in self.entries if entry.length == "full"), default=1.0)

    @property
    def flatters_teacher(self) -> bool:
        """Whether the teacher likely trained on the validation rows: it scores far better than on test."""
        return self.teacher.test_score is not None and self.teacher.val_score > self.teacher.test_score + 0.03

    def to_json(self) -> str:
        content = {name: value for name, value in asdict(self).items() if name != "folder"}
        return json.dumps({"format_version": FORMAT_VERSION, **content}, indent=1) + "\n"

    @classmethod
    def load(cls, folder: Path) -> "Study":
        return cls.from_data(folder, json.loads((folder / STUDY).read_bytes()))

    @classmethod
    def from_data(cls, folder: Path, data: dict[str, Any]) -> "Study":
        stored: dict[str, Any] = dict(data)
        if (version := stored.pop("format_version")) > FORMAT_VERSION:
            raise DecoctError(f"{folder} is a study in format {version}, unknown here. Upgrade decoct.")
        entries = [
            Entry(**e | {"figures": e["figures"] and TrialMetrics(**e["figures"])}) for e in stored["entries"]
        ]
        stored |= {"teacher": TrialMetrics(**stored["teacher"]), "entries": entries}
        return cls(folder, **stored)
