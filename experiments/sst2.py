"""The SST-2 benchmark: the README's command from a cold cache and from a warm one, beside labels alone.

    python -m experiments.sst2 FOLDER_WITH_TRAIN_AND_DEV --work SCRATCH_FOLDER

Each run leaves one file under `results/`, and is skipped if that file exists. Needs Linux or macOS.
"""

import argparse
import json
import shutil
import statistics
from pathlib import Path
from typing import Any

import yaml

from experiments.commands import RESULTS, TEACHER, sst2_parser, timed

RUNS = {
    "cold-seed0": ["--seed", "0"],
    "warm-seed1": ["--seed", "1"],
    "warm-seed2": ["--seed", "2"],
    **{f"labels-only-seed{seed}": ["--seed", str(seed), "--recipe", "labels-only"] for seed in range(3)},
}


def measure(name: str, options: argparse.Namespace) -> dict[str, Any]:
    """Runs the command in a process of its own, so that its time and memory include everything."""
    home, out = options.work / "benchmark-home", options.work / name
    filled = home / "filled"
    if name.startswith("cold"):
        shutil.rmtree(home, ignore_errors=True)
    elif not filled.exists():
        measure("cold-seed0", options)
    flags = ["--max-params", "1M", "--device", options.device, *RUNS[name]]
    command = ["distill", options.teacher, *flags, "--overwrite"]
    command += ["--data", options.data / "train.tsv", "--test", options.data / "dev.tsv", "--out", out]
    # A run that resumed would not be timed whole.
    shutil.rmtree(out.with_suffix(".partial"), ignore_errors=True)

    spent = timed(command, home)
    filled.touch()

    recipe = yaml.safe_load((out / "recipe.yaml").read_text(encoding="utf-8"))
    # The paths are this machine's.
    recipe["data"] |= {"train": ["train.tsv"], "test": ["dev.tsv"]}
    recipe["teacher"]["name"] = Path(options.teacher).name
    return {
        "flags": flags,
        **spent,
        "metrics": json.loads((out / "metrics.json").read_text(encoding="utf-8")),
        "recipe": recipe,
    }


def table(results: dict[str, dict[str, Any]]) -> str:
    lines = [
        "| run | accuracy | in float | agreement | minutes | peak memory | CPU latency | speed-up |",
        "| --- | ---: | ---: | ---: | ---: | ---: | ---: | ---: |",
    ]
    for name, result in results.items():
        m = result["metrics"]
        lines.append(
            f"| {name} | {m['score']:.2%} | {m['float_score']:.2%} | {m['agreement']:.2%} "
            f"| {result['wall_seconds'] / 60:.1f} | {result['peak_memory_bytes'] / 1e9:.2f} GB "
            f"| {m['p50_ms']:.2f} ms | {m['teacher_p50_ms'] / m['p50_ms']:.0f}x |"
        )
    lines.append("")
    for title, starts in {"Distilled": ("cold", "warm"), "Labels only": ("labels",)}.items():
        scores = [100 * r["metrics"]["score"] for name, r in results.items() if name.startswith(starts)]
        if len(scores) > 1:
            mean, spread = statistics.mean(scores), statistics.stdev(scores)
            lines.append(f"{title}: mean {mean:.2f}%, standard deviation {spread:.2f}, {len(scores)} seeds.")
    return "\n".join(lines)


def main() -> None:
    parser = sst2_parser(__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--teacher", default=TEACHER, help="a local copy, where the hub cannot be reached")
    parser.add_argument("--results", type=Path, help="by default results/sst2-DEVICE")
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=list(RUNS))
    options = parser.parse_args()

    folder = options.results or RESULTS / f"sst2-{options.device}"
    folder.mkdir(parents=True, exist_ok=True)
    for name in options.runs:
        if not (path := folder / f"{name}.json").exists():
            path.write_text(json.dumps(measure(name, options), indent=1) + "\n", encoding="utf-8")
    print(table({name: json.loads((folder / f"{name}.json").read_bytes()) for name in options.runs}))


if __name__ == "__main__":
    main()
