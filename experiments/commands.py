"""What the benchmarks share: a timed command in a process of its own, and one result file a run."""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

TEACHER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
RESULTS = Path(__file__).parent / "results"
EXAMPLES = Path(__file__).parents[1] / "examples"
# Takes a run's name, the folder of data and the scratch folder.
Measure = Callable[[str, Path, Path], dict[str, Any]]


def data_parser(description: str | None, results: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="has a folder for each data set: see docs/benchmarks.md")
    parser.add_argument("--work", type=Path, required=True, help="a scratch folder for models and the cache")
    parser.add_argument("--results", type=Path, default=RESULTS / results)
    return parser


def timed(arguments: Sequence[str | Path], home: Path) -> dict[str, Any]:
    """Runs decoct. The memory is that of its largest process. Needs Linux or macOS."""
    assert sys.platform != "win32"
    started = time.monotonic()
    command = [sys.executable, "-m", "decoct", *arguments]
    process = subprocess.Popen(command, env=os.environ | {"DECOCT_HOME": str(home)})
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"decoct {arguments[0]} failed.")
    return {
        "wall_seconds": round(time.monotonic() - started, 1),
        "peak_memory_bytes": usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024),
        "versions": versions(),
    }


def versions(*others: str) -> dict[str, str]:
    return {package: version(package) for package in ("torch", "transformers", "onnxruntime", *others)}


def figures(folder: Path, work: Path) -> dict[str, Any]:
    """A model folder's metrics and recipe, with their paths from `work`, which is this machine's."""
    recipe = yaml.safe_load((folder / "recipe.yaml").read_bytes())
    found = {"metrics": json.loads((folder / "metrics.json").read_bytes()), "recipe": recipe}
    return json.loads(json.dumps(found).replace(f"{work}/", "").replace(f"{EXAMPLES.parent}/", ""))


def run_each(description: str | None, results: str, names: Sequence[str], measure: Measure) -> None:
    """The main function of a benchmark whose runs have these `names`, and each leave one result file."""
    parser = data_parser(description, results)
    parser.add_argument("--runs", nargs="+", choices=names, default=names)
    options = parser.parse_args()
    data, work = options.data.resolve(), options.work.resolve()
    work.mkdir(parents=True, exist_ok=True)
    for name in options.runs:
        once(options.results / f"{name}.json", work, partial(measure, name, data, work))


def once(path: Path, locks: Path, measure: Callable[[], dict[str, Any]]) -> None:
    """Measures unless the file exists, or another copy of the benchmark is making it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(locks / f"{path.name}.lock", timeout=0):
            if not path.exists():
                path.write_text(json.dumps(measure(), indent=1) + "\n", encoding="utf-8")
    except Timeout:
        print(f"{path.name} is being measured elsewhere.", file=sys.stderr)
