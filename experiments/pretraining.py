"""What each kind of pretraining on WikiText-2 is worth to a task with 500 labelled rows, at equal cost.

    python -m experiments.pretraining DATA_FOLDER --work SCRATCH_FOLDER [--runs NAME ...]

DATA_FOLDER has wikitext2, banking77 and sst2. Each run leaves one file under `results/pretraining`, and is
skipped if that file exists.
"""

import json
import os
import random
from functools import partial
from pathlib import Path
from typing import Any

import decoct
from compress.bench.hardware import hardware
from distill.config.sources import read_recipe
from experiments.commands import MINILM, data_parser, once

RUNS = (
    "general",
    "cbow",
    "window-lm",
    "elmo",
    "gpt",
    "bert",
    "roberta",
    "albert-pretraining",
    "electra",
    "xlnet",
)
TASKS = {"banking77": ("train.csv", "test.csv"), "sst2": ("train.tsv", "dev.tsv")}
_MINUTES, _ROWS, _SEEDS, _VOCABULARY = 2, 500, 3, 12_000
_QUIET = {"tracking.enabled": False}


def few_rows(data: Path, task: str) -> list[list[tuple[str, str]]]:
    """The rows to train on, and 50 that only draw curves. Of SST-2, only long rows."""
    examples = decoct.data(data / task / TASKS[task][0]).examples
    rows = [(each.text, str(each.label)) for each in examples if task != "sst2" or each.text.count(" ") > 12]
    random.Random(0).shuffle(rows)
    return [rows[:_ROWS], rows[_ROWS : _ROWS + 50]]


def scores(data: Path, work: Path, student: dict[str, Any]) -> dict[str, list[float]]:
    """On the labels alone. The teacher gives only its tokenizer and the labels' names."""
    found, recipe = dict[str, list[float]](), read_recipe("labels-only") | {"student": student}
    for task, (_, test) in TASKS.items():
        (train, val), teacher = few_rows(data, task), work / f"{task}-teacher"
        rows: dict[str, Any] = {"data": train, "val": val, "settings": _QUIET}
        if not teacher.exists():
            decoct.finetune(MINILM, out=teacher, method="features", **rows)
        for seed in range(_SEEDS):
            made = decoct.distill(
                teacher, out=work / "student", recipe=recipe, seed=seed, overwrite=True, **rows
            )
            found.setdefault(task, []).append(
                round(decoct.evaluate(made.folder, data / task / test).score, 4)
            )
    return found


def measure(name: str, data: Path, work: Path) -> dict[str, Any]:
    recipe = {} if name == "general" else read_recipe(name)
    shape = recipe.get("student", {}) | {"preset": "tiny", "vocab_size": _VOCABULARY}
    # More epochs than there is time for, so that the clock makes the costs equal.
    settings = _QUIET | {"training.epochs": 100}
    text, recipe = data / "wikitext2" / "valid.txt", recipe | {"student": shape}
    made = decoct.pretrain(MINILM, text, work / name, recipe=recipe, settings=settings, minutes=_MINUTES)
    control = work / f"random-{_name_of(shape)}.json"
    once(control, work, partial(scores, data, work, shape))
    return {
        "student": shape,
        "held_out_losses": made.held_out_losses,
        "seconds": made.seconds,
        "epochs": float(read_recipe(made.folder / "recipe.yaml")["training"]["epochs"]),
        "params": made.params,
        "pretrained": scores(data, work, {"checkpoint": str(made.folder)}),
        "random": json.loads(control.read_bytes()),
        "hardware": hardware(),
        "threads": os.environ.get("OMP_NUM_THREADS", "all"),
    }


def _name_of(shape: dict[str, Any]) -> str:
    return "-".join(f"{key}-{value}" for key, value in sorted(shape.items()) if value != "all")


def main() -> None:
    parser = data_parser(__doc__, "pretraining")
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=RUNS)
    options = parser.parse_args()

    options.work.mkdir(parents=True, exist_ok=True)
    os.environ["DECOCT_HOME"] = str(options.work / "home")
    for name in options.runs:
        once(
            options.results / f"{name}.json", options.work, partial(measure, name, options.data, options.work)
        )


if __name__ == "__main__":
    main()
