"""Everything that needs a GPU, most valuable first: the CUDA tests, latency, the main job and a search.

    python -m experiments.gpu [--teacher FOLDER] [--data SST2_FOLDER] [--parts NAME ...] [--device cpu]

Each part has ten minutes, and leaves one file under `results/gpu` as it ends. A part is skipped if its file
exists, and one that fails does not stop the others. With local folders nothing needs a network.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from compress.bench.hardware import gpu_number, hardware
from compress.errors import DecoctError
from experiments import latency
from experiments.commands import EXAMPLES, RESULTS, TEACHER, figures, once, timed

_PART_SECONDS = 600
# A teacher would take minutes over the largest batch on a CPU, where this is only a rehearsal.
_BATCHES = {"cuda": (1, 8, 64, 256, 1024), "cpu": (1, 8)}
_TIMED_SECONDS = {"cuda": 120, "cpu": 2}


def tests(options: argparse.Namespace) -> dict[str, Any]:
    # It outlasts a failure, which leaves no result file.
    report = options.results / "tests.xml"
    command = [sys.executable, "-m", "pytest", "-q", "-m", "cuda and not hub", f"--junitxml={report}"]
    subprocess.run(command, cwd=EXAMPLES.parent, check=True)
    [suite] = ElementTree.parse(report).getroot()
    skipped = int(suite.attrib["skipped"])
    passed = int(suite.attrib["tests"]) - skipped
    if options.device != "cpu" and not passed:
        raise SystemExit("Every CUDA test was skipped, so torch sees no GPU.")
    return {"passed": passed, "skipped": skipped, "hardware": hardware()}


def latencies(options: argparse.Namespace) -> dict[str, Any]:
    kind = options.device.partition(":")[0]
    return latency.measure(
        options.teacher, options.work, options.device, _BATCHES[kind], _TIMED_SECONDS[kind]
    )


def job(flags: str, options: argparse.Namespace) -> dict[str, Any]:
    """Runs a whole command from an empty cache."""
    verb, *rest = flags.split()
    out, home = options.work / "out", options.work / "cold"
    files = [EXAMPLES / "reviews.csv", EXAMPLES / "reviews-test.csv"]
    if options.data:
        files = [options.data / "train.tsv", options.data / "dev.tsv"]
    command = [verb, options.teacher, "--data", files[0], "--test", files[1], "--device", options.device]
    found = {"flags": flags, "data": files[0].name} | timed([*command, *rest, "--out", out], home)
    if verb == "search":
        return found | {"study": json.loads((out / "study.json").read_bytes())}
    return found | {"metrics": figures(out, options.work)["metrics"]}


PARTS: dict[str, Callable[[argparse.Namespace], dict[str, Any]]] = {
    "tests": tests,
    "latency": latencies,
    "1-minute": partial(job, "distill --max-size 1MB --minutes 1"),
    "5-minutes": partial(job, "distill --max-size 1MB --minutes 5"),
    "search": partial(job, "search --max-size 1MB --trials 24 --workers 2 --minutes 5"),
}


def _result_file(part: str, options: argparse.Namespace) -> Path:
    """A job on the examples does not stand in for one on SST-2."""
    is_on_examples = part not in ("tests", "latency") and not options.data
    return options.results / f"{part}{'-examples' if is_on_examples else ''}.json"


def _in_its_own_process(part: str) -> bool:
    """Runs one part, so that a crash or a hang loses only that. Returns whether it ended well."""
    assert sys.platform != "win32"
    command = [sys.executable, "-m", "experiments.gpu", *sys.argv[1:], "--only", part]
    with subprocess.Popen(command, start_new_session=True) as process:
        try:
            return process.wait(_PART_SECONDS) == 0
        except subprocess.TimeoutExpired:
            return False
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--teacher", default=TEACHER, help="a local copy, where the hub cannot be reached")
    parser.add_argument("--data", type=Path, help="SST-2's train.tsv and dev.tsv; by default the examples")
    parser.add_argument("--device", default="cuda", help="cpu, for a rehearsal")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--results", type=Path, help="by default results/gpu; a rehearsal needs its own")
    parser.add_argument("--only", choices=PARTS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.device == "cpu" and not options.results:
        parser.error("a rehearsal needs --results, so that it is not taken for a GPU's run")
    try:
        gpu_number(options.device)
    except DecoctError as error:
        parser.exit(2, f"error: {error}\n")
    options.results = (options.results or RESULTS / "gpu").absolute()

    if options.only:
        with tempfile.TemporaryDirectory() as scratch:
            options.work = Path(scratch)
            os.environ["DECOCT_HOME"] = str(options.work / "home")
            once(_result_file(options.only, options), options.work, partial(PARTS[options.only], options))
        return
    todo = [part for part in options.parts if not _result_file(part, options).exists()]
    if done := [part for part in options.parts if part not in todo]:
        print(f"Done already, in {options.results}: {', '.join(done)}.")
    if failed := [part for part in todo if not _in_its_own_process(part)]:
        sys.exit(f"Failed, or took over ten minutes: {', '.join(failed)}. The same command tries them again.")


if __name__ == "__main__":
    main()
