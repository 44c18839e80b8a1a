"""Time and memory as the data grows, and the time to start. Needs Linux.

    python -m experiments.scale FOLDER_WITH_TRAIN_AND_DEV --work SCRATCH_FOLDER

Each run leaves one file under `results/scale`, and is skipped if that file exists.
"""

import json
import os
import random
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import decoct
from compress.bench.hardware import hardware
from experiments.commands import RESULTS, once, sst2_parser

BASE = "google/bert_uncased_L-2_H-128_A-2"
# Without a fixed number of epochs and of augmented rows, a small file would be given more work a row.
_FIXED = "--max-params 200k --set transfer.augmented=0 --set training.epochs={}"
# The rows, the words of each (0 for SST-2's own), and the epochs.
TRAINING = {"67k-rows": (67_000, 0, 1), "670k-rows": (670_000, 0, 1), "300-tokens": (67_000, 300, 0.02)}
PREDICTING = {"predict-100k": 100_000, "predict-1M": 1_000_000}
RUNS = (*TRAINING, *PREDICTING, "start")


def watched(arguments: Sequence[str | Path], work: Path) -> dict[str, Any]:
    """Anonymous memory leaves out mapped files, such as the cache. It is read twenty times a second."""
    started, peak = time.monotonic(), 0
    command, environment = [sys.executable, "-m", "decoct", *arguments], {"DECOCT_HOME": str(work / "home")}
    process = subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.DEVNULL)
    while process.returncode is None:
        if found := re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
            peak = max(peak, 1024 * int(found[1]))
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.05 if time.monotonic() - started > 2 else 0.005)
    if process.returncode:
        raise SystemExit(f"decoct {arguments[0]} failed.")
    return {"wall_seconds": round(time.monotonic() - started, 2), "peak_anonymous_bytes": peak}


def distinct_rows(data: Path, words: int) -> Iterator[str]:
    """SST-2's training rows, each with one word replaced, or joined until they have so many words."""
    rows = [example.text.split() for example in decoct.data(data / "train.tsv").examples]
    rng, seen = random.Random(0), set[int]()
    known = sorted({word for row in rows for word in row if word.isalpha() and word.isascii()})
    while True:
        row = list(rng.choice(rows))
        while len(row) < words:
            row += rng.choice(rows)
        row[rng.randrange(len(row))] = rng.choice(known)
        if hash(text := " ".join(row)) not in seen:
            seen.add(hash(text))
            yield text


def written(path: Path, rows: Iterator[str], count: int) -> Path:
    with path.open("w", encoding="utf-8") as file:
        file.write("text\n")
        file.writelines(f"{row}\n" for row in islice(rows, count))
    return path


def measure(name: str, data: Path, work: Path) -> dict[str, Any]:
    teacher, student, found = work / "teacher", work / "67k-rows", dict[str, Any]()
    if not teacher.exists():
        files: list[str | Path] = ["--data", data / "train.tsv", "--out", teacher]
        watched(["finetune", BASE, *files, "--set", "finetune.epochs=0.3"], work)
    if name not in TRAINING and not student.exists():
        measure("67k-rows", data, work)
    if name in TRAINING:
        rows, words, epochs = TRAINING[name]
        file, settings = written(work / "rows.tsv", distinct_rows(data, words), rows), _FIXED.format(epochs)
        settings += " --set data.max_length=300" * bool(words)
        for stale in (work / "home" / "cache", work / name, work / f"{name}.partial"):
            shutil.rmtree(stale, ignore_errors=True)
        found = watched(["distill", teacher, "--data", file, *settings.split(), "--out", work / name], work)
        metrics = json.loads((work / name / "metrics.json").read_bytes())
        found |= {key: metrics[key] for key in ("transfer_rows", "transfer_tokens", "phase_seconds")}
        found["settings"] = settings
    elif name in PREDICTING:
        file = written(work / "rows.tsv", distinct_rows(data, 0), PREDICTING[name])
        (out := work / "predicted.csv").unlink(missing_ok=True)
        found = watched(["predict", student, "--data", file, "--out", out], work)
    else:
        for key, command in {"help": ["--help"], "predict": ["predict", str(student), "a triumph"]}.items():
            found[f"{key}_seconds"] = statistics.median(
                watched(command, work)["wall_seconds"] for _ in range(9)
            )
    return found | {"threads": os.environ.get("OMP_NUM_THREADS", "all"), "hardware": hardware()}


def main() -> None:
    parser = sst2_parser(__doc__)
    parser.add_argument("--results", type=Path, default=RESULTS / "scale")
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=RUNS)
    options = parser.parse_args()

    options.work.mkdir(parents=True, exist_ok=True)
    for name in options.runs:
        path = options.results / f"{name}.json"
        once(path, options.work, partial(measure, name, options.data, options.work))
        print(name, path.read_text(encoding="utf-8"))


if __name__ == "__main__":
    main()
