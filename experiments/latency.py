"""The latency of a teacher and a student, with the student listed twice to show the method's own error."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import decoct
from experiments.commands import EXAMPLES


def measure(teacher: str, work: Path, device: str, batches: Sequence[int], seconds: float) -> dict[str, Any]:
    """The student is hardly trained, since its latency depends only on its shape."""
    brief = {"transfer.probes": 0, "transfer.augmented": 0, "training.epochs": 1, "tracking.enabled": False}
    data, student = EXAMPLES / "unlabelled-reviews.txt", work / "timed"
    rows = EXAMPLES / "reviews.csv"
    made = decoct.distill(
        teacher, rows, student, max_size="1MB", device=device, settings=brief, overwrite=True
    )
    settings: dict[str, Any] = {"batch": list(batches), "device": device, "seconds": seconds}
    entries = decoct.bench([teacher, student, student], data, **settings)
    # The paths and the runs are this machine's.
    names = {teacher: "teacher", str(student): "student"}
    entries = [entry | {"model": names[entry["model"]], "run_id": None} for entry in entries]
    return {
        "settings": settings,
        "student": {"params": made.params, "bytes": made.bytes},
        "same_model_ratios": same_model_ratios(entries),
        "entries": entries,
    }


def same_model_ratios(entries: list[dict[str, Any]]) -> dict[str, float]:
    """The p50 of the student's second listing over that of its first. The truth is 1."""
    medians: dict[str, list[float]] = {}
    for entry in entries:
        if entry["model"] == "student":
            medians.setdefault(f"{entry['runtime']}, batch {entry['batch']}", []).append(entry["p50_ms"])
    return {name: round(each[-1] / each[0], 4) for name, each in medians.items() if len(each) == 2}
