"""One benchmark for each task, and the teachers that they need.

    python -m experiments.tasks DATA_FOLDER --work SCRATCH_FOLDER [--runs NAME ...]

DATA_FOLDER has banking77, stsb, wikitext2, wnut17 and xquad: see docs/benchmarks.md. Each run leaves
one file under `results/tasks`, and is skipped if that file exists. Several copies may run at once.
"""

import json
import os
import shutil
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from experiments.commands import MINILM, data_parser, once, timed
from experiments.task_data import prepare

TAGGER = "dslim/bert-base-NER"
_INTENTS = "--data {data}/banking77/train.csv --test {data}/banking77/test.csv"
_STSB = "--data {data}/stsb/train.csv --test {data}/stsb/dev.csv"
_WIKIPEDIA = "--data {data}/wikitext2/valid.txt"

RUNS = {
    "banking-1MB": f"distill {_INTENTS} --max-size 1MB",
    "pairs-teacher": f"finetune {MINILM} {_STSB}",
    "pairs": f"distill {{work}}/pairs-teacher {_STSB} --max-params 8M --minutes 12",
    "tagging-2MB": f"distill {TAGGER} {_WIKIPEDIA} --data {{data}}/wnut17/train.conll --ignore-labels "
    "--test {made}/wikipedia-test.txt --max-size 2MB --minutes 30",
    "questions": "distill distilbert/distilbert-base-cased-distilled-squad --data {made}/xquad-train.json "
    f"{_WIKIPEDIA} --test {{made}}/xquad-test.json --max-params 32.5M --minutes 50",
    "embedding": f"distill {MINILM} --task embedding {_STSB} --max-params 4.5M --minutes 12",
}


def measure(name: str, data: Path, work: Path) -> dict[str, Any]:
    out, home = work / name, work / "home"
    command = [part.format(data=data, made=work / "data", work=work) for part in RUNS[name].split()]
    if (teacher := Path(command[1])).parent == work and not teacher.exists():
        measure(teacher.name, data, work)
    # A run that resumed would not be timed whole.
    shutil.rmtree(out.with_suffix(".partial"), ignore_errors=True)
    spent = timed([*command, "--out", out, "--overwrite"], home)

    recipe = yaml.safe_load((out / "recipe.yaml").read_text(encoding="utf-8"))
    found = {
        "command": RUNS[name],
        "threads": os.environ.get("OMP_NUM_THREADS", "all"),
        **spent,
        "metrics": json.loads((out / "metrics.json").read_bytes()),
        "recipe": recipe,
    }
    # The paths are this machine's.
    return json.loads(json.dumps(found).replace(str(work), "{work}").replace(str(data), "{data}"))


def main() -> None:
    parser = data_parser(__doc__, "tasks")
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=list(RUNS))
    options = parser.parse_args()

    data, work = options.data.resolve(), options.work.resolve()
    if not (work / "data" / "xquad-test.json").exists():
        prepare(data, work / "data")
    for name in options.runs:
        once(options.results / f"{name}.json", work, partial(measure, name, data, work))


if __name__ == "__main__":
    main()
