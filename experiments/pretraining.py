"""What each kind of pretraining on WikiText-2 is worth to a task with 500 labelled rows, at equal cost.

    python -m experiments.pretraining DATA_FOLDER --work SCRATCH_FOLDER [--runs NAME ...]

DATA_FOLDER has wikitext2, banking77 and sst2. Each run leaves one file under `results/pretraining`, and is
skipped if that file exists.
"""

import argparse
import json
import os
import random
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

import decoct
from compress.hardware import hardware
from distill.recipe_sources import read_recipe
from experiments.commands import RESULTS, Rows, markdown, once
from experiments.tasks import MINILM

RUNS = ("general", "cbow", "window-lm", "elmo", "gpt", "bert", "roberta", "albert-pretraining", "electra")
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


def table(results: dict[str, dict[str, Any]]) -> Rows:
    """A gain is in points over the same shape from a random start, and has its range over the seeds."""
    yield "run", "held-out loss", "epochs", *(each for task in TASKS for each in (f"`{task}`", "gain"))
    for name, result in results.items():
        losses = (f"`{loss}` {a:.2f} to {b:.2f}" for loss, (a, b) in result["held_out_losses"].items())
        cells = [f"`{name}`", "; ".join(losses), f"{result['epochs']:.1f}"]
        for task in TASKS:
            ours, control = result["pretrained"][task], result["random"][task]
            gains = [100 * (a - b) for a, b in zip(ours, control, strict=True)]
            cells += f"{mean(ours):.1%}", f"{mean(gains):+.1f} ({min(gains):+.0f} to {max(gains):+.0f})"
        yield cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, required=True, help="a scratch folder for models and the cache")
    parser.add_argument("--results", type=Path, default=RESULTS / "pretraining")
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=RUNS)
    options = parser.parse_args()

    options.work.mkdir(parents=True, exist_ok=True)
    os.environ["DECOCT_HOME"] = str(options.work / "home")
    paths = {name: options.results / f"{name}.json" for name in options.runs}
    for name, path in paths.items():
        once(path, options.work, partial(measure, name, options.data, options.work))
    print(
        markdown(
            table({name: json.loads(path.read_bytes()) for name, path in paths.items() if path.exists()})
        )
    )


if __name__ == "__main__":
    main()
