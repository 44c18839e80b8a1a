"""Adds the figures in a `bench --json` file to the MLflow runs of its models."""

import json
from collections.abc import Sequence
from pathlib import Path

from compress.bench.keys import metric_prefix, slug
from compress.errors import DecoctError
from distill.commands.bench.measure import Entry
from distill.host.progress import note

_TIMES = ("p50_ms", "p95_ms", "p99_ms", "rows_per_second")
_COSTS = ("peak_memory_bytes", "load_seconds")


def attach_file(path: Path, run: str | None) -> dict[str, str]:
    """Gives the model of each run that was added to."""
    try:
        # From bytes, `json` also reads the UTF-16 that PowerShell's `>` writes.
        groups = _by_run(json.loads(path.read_bytes()), run, path)
        found = {run_id: (entries[0]["model"], *_logged(entries)) for run_id, entries in groups.items()}
    except OSError as error:
        raise DecoctError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, LookupError, TypeError):
        raise DecoctError(
            f"{path} is no benchmark. Make one with: decoct bench MODEL --json > FILE"
        ) from None

    from distill.tracking import attach

    for run_id, (_, metrics, tags) in found.items():
        attach(run_id, metrics, tags, [path])
    return {run_id: model for run_id, (model, _, _) in found.items()}


def _by_run(entries: Sequence[Entry], run: str | None, path: Path) -> dict[str, list[Entry]]:
    runs = {entry["model"]: entry["run_id"] for entry in entries}
    if not runs:
        raise ValueError(path)
    if run is not None:
        own = [model for model in runs if runs[model] == run]
        if not own and len(runs) > 1:
            raise DecoctError(
                f"{path} holds several models, and none names the run {run}. Measure its model alone."
            )
        return {run: [entry for entry in entries if not own or entry["model"] in own]}
    if not any(runs.values()):
        raise DecoctError(f"No model in {path} comes from a tracked run. Name the run with --run ID.")
    for model in (model for model in runs if not runs[model]):
        note(f"{model} has no run of its own; its figures are in the attached file.")
    return {each: [entry for entry in entries if entry["run_id"] == each] for each in runs.values() if each}


def _logged(entries: Sequence[Entry]) -> tuple[dict[str, float], dict[str, str]]:
    metrics, tags = dict[str, float](), dict[str, str]()
    # Of a model that was listed twice, the first listing stays.
    for entry in reversed(entries):
        machine, threads = entry["hardware"], entry["threads"]
        on_cpu = entry["device"] == "cpu"
        device = f"{machine['cpu']} {threads} thread{'s' * (threads != 1)}" if on_cpu else machine["gpu"]
        prefix = metric_prefix(device, entry["runtime"], entry["batch"], entry["length"])
        metrics |= {
            f"{prefix}/{key}": float(entry[key]) for key in (*_TIMES, *_COSTS) if entry[key] is not None
        }
        metrics |= {f"{prefix}/network/{key}": float(entry["network"][key]) for key in _TIMES}
        # The run's own `hardware.*` tags describe where it trained, and stay.
        tags |= {
            f"latency.{slug(device)}.{key}": value for key, value in (machine | entry["versions"]).items()
        }
    return metrics, tags
