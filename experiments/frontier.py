"""The best that each budget and time buys on SST-2.

    python -m experiments.frontier DATA_FOLDER --work SCRATCH_FOLDER [--runs NAME ...] [--seeds N ...]

Seed 0 is the whole command from a cold cache. The other seeds repeat the recipe that it saved, and so do the
same work. Each run leaves one file under `results/frontier`, and is skipped if that file exists.
"""

import json
import shutil
from functools import partial
from pathlib import Path
from typing import Any

import torch

from experiments.commands import EXAMPLES, TEACHER, data_parser, figures, once, timed
from experiments.workshop import Workshop

_TRANSFORMER = "--set student.mixer=attention"
_DEMO_FILES = [f"--data={EXAMPLES / name}" for name in ("reviews.csv", "unlabelled-reviews.txt")]
WITHOUT_AVX512 = "1MB-5min-no-avx512"
RUNS = {
    "1MB-30min": "--max-size 1MB --minutes 30",
    "1MB-5min": "--max-size 1MB --minutes 5",
    WITHOUT_AVX512: "--max-size 1MB --minutes 5",
    "400kB-30min": "--max-size 400kB --minutes 30",
    "500kB-30min-native": "--format native --max-size 500kB --minutes 30",
    "13M-60min": "--max-params 13M --minutes 60",
    "1MB-30min-transformer": f"--max-size 1MB --minutes 30 {_TRANSFORMER}",
    "1MB-5min-transformer": f"--max-size 1MB --minutes 5 {_TRANSFORMER}",
    "13M-pruned": "--max-params 13M --minutes 50",
    "demo": "--max-size 1MB --minutes 4",
}


def measure(name: str, seed: int, shop: Workshop, results: Path) -> dict[str, Any]:
    out, home = shop.work / f"{name}-seed{seed}", shop.work / f"{name}-home"
    # A run that resumed would not be timed whole.
    shutil.rmtree(out.with_suffix(".partial"), ignore_errors=True)
    command: list[str | Path]
    if seed:
        recipe = json.loads((results / f"{name}-seed0.json").read_bytes())["recipe"]
        (file := out.with_suffix(".yaml")).write_text(json.dumps(recipe), encoding="utf-8")
        command = ["--recipe", file, "--seed", str(seed)]
    else:
        shutil.rmtree(home, ignore_errors=True)
        files = [*_DEMO_FILES, "--test", shop.files("sst2")[1]] if name == "demo" else shop.flags("sst2")
        command = [TEACHER, *files, *RUNS[name].split()]
    verb = "prune" if name.endswith("pruned") else "distill"
    spent = timed([verb, *command, "--out", out, "--overwrite"], home)
    return {"flags": RUNS[name], "threads": torch.get_num_threads()} | spent | figures(out, shop.work)


def main() -> None:
    parser = data_parser(__doc__, "frontier")
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2], help="13M and demo take only 0")
    options = parser.parse_args()

    shop = Workshop(options.data, options.work)
    for name in options.runs:
        if name == WITHOUT_AVX512 and torch.backends.cpu.get_cpu_capability() == "AVX512":
            print(f"Skipping {name}, since this CPU has AVX-512.")
            continue
        for seed in (seed for seed in options.seeds if not (seed and name.startswith(("13M", "demo")))):
            run = partial(measure, name, seed, shop, options.results)
            once(options.results / f"{name}-seed{seed}.json", shop.work, run)


if __name__ == "__main__":
    main()
