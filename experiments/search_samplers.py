"""The search against random search, by the hypervolume of a small SST-2 study at equal cost.

    python -m experiments.search_samplers FOLDER_WITH_TRAIN --work SCRATCH_FOLDER

Each study leaves one file under `results/`, and is skipped if that file exists.
"""

import argparse
import json
import math
import statistics
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

from experiments.commands import RESULTS, TEACHER, once, sst2_parser, timed

LEAST, MOST, SEEDS = 150_000, 2_000_000, (0, 1, 2)
# The corner that the volume is measured from: guessing, at a little over the largest size.
WORST_SCORE, WORST_SIZE = 0.5, 1.1 * MOST
SMALL = {
    "search.finalists": 0,
    "data.max_rows": 15_000,
    "transfer.augmented": 0,
    "training.epochs": 8,
    "training.batch_tokens": 1024,
    "tracking.enabled": "false",
}
ARMS: dict[str, dict[str, Any]] = {
    "default": {},
    "random": {"search.sampler": "random", "search.presets": "false"},
}


def measure(arm: str, seed: int, options: argparse.Namespace) -> dict[str, Any]:
    out = options.work / f"{arm}-seed{seed}"
    flags = ["--min-params", str(LEAST), "--max-params", str(MOST), "--trials", "16", "--seed", str(seed)]
    flags += [
        part
        for key, value in (SMALL | ARMS[arm] | {"student.mixer": "attention"}).items()
        for part in ("--set", f"{key}={value}")
    ]
    command = ["search", TEACHER, "--data", options.data / "train.tsv", "--out", out, *flags]
    spent = timed(command, options.work / "home")
    return {"flags": flags, **spent, "study": json.loads((out / "study.json").read_bytes())}


def hypervolume(points: list[tuple[int, float]]) -> float:
    """Of (parameters, score), with size on a log scale, as a share of the box from the worst corner."""
    volume, best = 0.0, WORST_SCORE
    for size, score in sorted(points):
        volume += max(0.0, score - best) * math.log(WORST_SIZE / size)
        best = max(best, score)
    return volume / (1 - WORST_SCORE) / math.log(WORST_SIZE / LEAST)


def table(folder: Path) -> str:
    """Each pair of studies is cut to the training time that both of them spent."""
    lines = [f"| seed | training time | {' | '.join(ARMS)} |", f"| --- |{' ---: |' * (1 + len(ARMS))}"]
    volumes: dict[str, list[float]] = {arm: [] for arm in ARMS}
    for seed in SEEDS:
        studies = {arm: json.loads((folder / f"{arm}-seed{seed}.json").read_bytes())["study"] for arm in ARMS}
        runs = {
            arm: [e["figures"] for e in study["entries"] if e["figures"]] for arm, study in studies.items()
        }
        spent = {arm: list(accumulate(run["training_seconds"] for run in runs[arm])) for arm in ARMS}
        limit, cells = min(each[-1] for each in spent.values()), []
        for arm in ARMS:
            kept = [run for run, total in zip(runs[arm], spent[arm], strict=True) if total <= limit]
            volumes[arm].append(hypervolume([(run["params"], run["val_score"]) for run in kept]))
            cells.append(f"{volumes[arm][-1]:.3f} ({len(kept)} trials)")
        lines.append(f"| {seed} | {limit:.0f} s | {' | '.join(cells)} |")
    means = (f"{statistics.mean(each):.3f} ± {statistics.stdev(each):.3f}" for each in volumes.values())
    return "\n".join([*lines, f"| mean ± s.d. | | {' | '.join(means)} |"])


def main() -> None:
    parser = sst2_parser(__doc__)
    parser.add_argument("--results", type=Path, default=RESULTS / "search-samplers")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    for seed in SEEDS:
        for arm in ARMS:
            once(
                options.results / f"{arm}-seed{seed}.json", options.work, partial(measure, arm, seed, options)
            )
    if len(list(options.results.glob("*.json"))) == len(SEEDS) * len(ARMS):
        print(table(options.results))


if __name__ == "__main__":
    main()
