"""The search against random search, by the hypervolume of a small SST-2 study at equal cost.

    python -m experiments.search_samplers FOLDER_WITH_TRAIN --work SCRATCH_FOLDER

Each study leaves one file under `results/`, and is skipped if that file exists.
"""

import argparse
import json
from functools import partial
from pathlib import Path
from typing import Any

from experiments.commands import RESULTS, TEACHER, once, sst2_parser, timed

LEAST, MOST, SEEDS = 150_000, 2_000_000, (0, 1, 2)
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


if __name__ == "__main__":
    main()
