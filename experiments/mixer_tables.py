"""The tables that `experiments.mixers` prints, from whichever of its result files exist."""

import json
from pathlib import Path
from statistics import mean
from typing import Any, get_args

from compress.model.config import MixerKind
from experiments.commands import Rows, markdown

Results = dict[str, dict[str, Any]]


def _of(results: Results, start: str) -> list[dict[str, Any]]:
    return [result for name, result in results.items() if name.startswith(start)]


def _task(results: Results) -> Rows:
    yield "mixer", "SST-2 dev", "agreement", "parameters", "training minutes"
    for kind in get_args(MixerKind):
        if runs := [each["metrics"] for each in _of(results, f"sst2-{kind}-seed")]:
            shares = (f"{mean(run[key] for run in runs):.1%}" for key in ("score", "agreement"))
            minutes = mean(run["phase_seconds"]["training"] for run in runs) / 60
            yield f"`{kind}`", *shares, f"{runs[0]['params']:,}", f"{minutes:.1f}"


def _speed(results: Results) -> Rows:
    for speed in _of(results, "speed"):
        yield "mixer", "training tokens/s", *(f"ms at {int(n):,}" for n in speed["none"]["ms_by_length"])
        for kind in get_args(MixerKind):
            times = (f"{ms:.2f}" if ms < 10 else f"{ms:.0f}" for ms in speed[kind]["ms_by_length"].values())
            yield f"`{kind}`", f"{speed[kind]['tokens_a_second']:,}", *times


def _agreement(results: Results) -> Rows:
    for first in _of(results, "agreement")[:1]:
        yield (
            "mixer",
            "heads",
            *(f"{span.replace('-', ' to ')} apart" for span in first["accuracy_by_distance"]),
        )
    for kind in get_args(MixerKind):
        for heads in (1, 2, 4, 8):
            runs = [each["accuracy_by_distance"] for each in _of(results, f"agreement-{kind}-{heads}-")]
            if runs:
                spans = ([100 * run[span] for run in runs] for span in runs[0])
                cells = (f"{mean(each):.0f} ({min(each):.0f} to {max(each):.0f})" for each in spans)
                yield f"`{kind}`", str(heads) if kind in ("attention", "lsh") else "", *cells


def _long_rows(results: Results) -> Rows:
    for found in _of(results, "long-rows"):
        yield "tokens", "`attention`, ms", "its fused kernel alone, ms", "`lsh`, ms"
        for length in filter(str.isdigit, found):
            times = (found[length][key] for key in ("attention", "fused kernel alone", "lsh"))
            yield f"{int(length):,}", *(f"{1000 * each:,.0f}" for each in times)


def _memory(results: Results) -> Rows:
    for found in _of(results, "memory"):
        yield "layers", "2, MB", "12, MB", "ratio"
        for kind in ("ordinary", "reversible"):
            low, high = (found[f"{kind}, {depth} layers"] / 1e6 for depth in (2, 12))
            yield kind, f"{low:.0f}", f"{high:.0f}", f"{high / low:.2f}"


def tables(folder: Path) -> str:
    results = {path.stem: json.loads(path.read_bytes()) for path in sorted(folder.glob("*.json"))}
    made = (markdown(rows(results)) for rows in (_task, _speed, _agreement, _long_rows, _memory))
    return "\n\n".join(filter(None, made))
