"""The metrics of a finished command, which are also its folder's `metrics.json`. Imports no torch."""

import json
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from compress.runtime.folder import METRICS, damaged

if TYPE_CHECKING:
    from distill.report.evaluation import Evaluation


@dataclass(frozen=True)
class StoredMetrics:
    """A dataclass kept as `metrics.json`. Missing keys take their defaults, and unknown ones are ignored."""

    folder: Path

    def save(self, folder: Path) -> None:
        (folder / METRICS).write_text(json.dumps(self.metrics(), indent=2) + "\n", encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            stored = json.loads((folder / METRICS).read_bytes())
            return cls(folder, **{f.name: stored[f.name] for f in fields(cls)[1:] if f.name in stored})
        except (OSError, ValueError, TypeError) as error:
            raise damaged(folder / METRICS, error) from None

    def metrics(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name != "folder"}


@dataclass(frozen=True, kw_only=True)
class RunResult(StoredMetrics):
    """What every run reports. Scores are fractions, measured on the saved files.

    docs/model-folder.md defines the main fields. Those with defaults are missing from some earlier files.
    """

    metric: str
    score: float
    interval: list[float]
    rows: int
    scored_on: str
    params: int
    device: str
    hardware: dict[str, str]
    run_id: str | None
    request: str
    fingerprint: dict[str, Any] | None = None
    seconds: float = 0.0
    phase_seconds: dict[str, float] = field(default_factory=dict)
    task: str = "classification"
    scores: dict[str, float] = field(default_factory=dict)
    tfidf_score: float | None = None
    cut_rows: int | None = None
    unscored_rows: dict[str, int] = field(default_factory=dict)
    cut_by_minutes: dict[str, list[float]] = field(default_factory=dict)
    lost_classes: list[dict[str, Any]] = field(default_factory=list)
    trained_on: list[str] = field(default_factory=list)
    # What a teacher that gives only answers was asked. Empty for any other.
    asking: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Result(RunResult):
    """The metrics of a student, beside its teacher's."""

    float_score: float
    # These two are None if the teacher has answered none of the rows.
    teacher_score: float | None
    agreement: float | None
    precision: str
    teacher_params: int
    bytes: int
    teacher_bytes: int
    flops: int
    teacher_flops: int
    flops_length: int
    p50_ms: float
    p95_ms: float
    teacher_p50_ms: float
    teacher_p95_ms: float
    transfer_rows: int
    transfer_tokens: int
    original_rows: int | None = None
    augmented_rows: int | None = None
    started_from: str | None = None
    budget_p95_ms: float | None = None
    gpu: dict[str, float] = field(default_factory=dict)
    quantisation: dict[str, Any] = field(default_factory=dict)
    unknown_rate: float | None = None
    teacher_unknown_rate: float | None = None
    length_ratio: float | None = None
    agreement_metric: str = "accuracy"
    measured_by: str | None = None
    held_out_losses: dict[str, list[float]] = field(default_factory=dict)
    unended_rows: int | None = None
    epochs: float | None = None
    teacher_may_know_rows: bool = False
    # How many of the scored rows the teacher has answered, if it is not all.
    answered_rows: int | None = None
    # What `score` was calibrated on. Its `note` says so in a sentence.
    calibration: dict[str, Any] = field(default_factory=dict)
    trusted_share: float | None = None
    weakest_classes: list[dict[str, Any]] = field(default_factory=list)
    guarantee: dict[str, Any] = field(default_factory=dict)
    # Under `--baseline`. It has a folder of its own, and is not stored in this one.
    baseline: "Result | None" = None
    # Under `--from`: the evaluation against the old model. It quotes rows, so it is not stored either.
    comparison: "Evaluation | None" = None

    @property
    def score_metric(self) -> str:
        """The metric of `score`, even where that is against the teacher's answers and so called agreement."""
        return self.measured_by or (self.agreement_metric if self.metric == "agreement" else self.metric)

    def metrics(self) -> dict[str, Any]:
        return {
            name: value for name, value in super().metrics().items() if name not in ("baseline", "comparison")
        }
