"""The SST-2 study, and two checks: its short runs against full ones, and its choice against the preset.

    python -m experiments.search FOLDER_WITH_TRAIN_AND_DEV --work SCRATCH_FOLDER

Each run leaves one file under `results/`, and is skipped if that file exists. Several copies of this command
share the checks: on two cores, run two of one thread.
"""

import argparse
import json
import os
import shutil
import time
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from compress.runtime.loading import load_predictor
from distill.config.recipe import Recipe
from distill.config.sources import compose
from distill.host.workspace import Workspace
from distill.pipeline.context import Context, load_context
from distill.pipeline.destination import Destination
from distill.pipeline.run import run_pipeline
from distill.pipeline.students import student_job
from distill.pipeline.time_budget import Clock
from distill.report.result import Result
from distill.report.study import Entry, Study
from distill.search.candidates import trial_recipe
from distill.search.trials import TrialEvaluator
from distill.tracking import Run
from distill.transfer.corpus import VAL_ROWS, Inputs
from experiments.commands import RESULTS, TEACHER, once, sst2_parser, timed

FLAGS = ["--min-params", "150k", "--max-params", "2M", "--trials", "24", "--workers", "2", "--device", "cpu"]
FLAGS += ["--set", "student.mixer=attention"]
SEEDS, PASSED_OVER = (0, 1, 2), 6


def study(options: argparse.Namespace) -> dict[str, Any]:
    out, data = options.work / "sst2", options.data
    command = ["search", TEACHER, "--data", data / "train.tsv", "--test", data / "dev.tsv"]
    warming = ["--trials", "1", "--set", "search.finalists=0", "--set", "tracking.enabled=false"]
    timed([*command, *FLAGS, *warming, "--out", options.work / "warming"], options.work / "home")
    # A study that resumed would not be timed whole.
    shutil.rmtree(out, ignore_errors=True)
    spent = timed([*command, *FLAGS, "--out", out], options.work / "home")
    return {"flags": FLAGS, **spent, "study": json.loads((out / "study.json").read_bytes())}


class FullRuns:
    """Trains students in full, on the study's own rows and transfer set."""

    def __init__(self, found: Study, data: Path, work: Path) -> None:
        self._found, self._work = found, work
        files = {"train": str(data / "train.tsv"), "test": str(data / "dev.tsv"), "val_rows": VAL_ROWS}
        widest = max(entry.settings["student.vocab_size"] for entry in found.entries)
        settings = {"teacher": {"name": TEACHER}, "data": files, "transfer": {"probe_vocabulary": widest}}
        self.base = compose(settings | {"training": {"device": "cpu"}}, None, {}, {})

    @cached_property
    def context(self) -> Context:
        data = self.base.data
        return load_context(self.base, Inputs.read(data, data.train, data.val, data.test), Clock(0))

    def trial(self, entry: Entry, seed: int) -> dict[str, Any]:
        return self._run(f"trial-{entry.number}-seed{seed}", trial_recipe(self.base, entry.settings), seed)

    def preset(self, params: int, seed: int) -> dict[str, Any]:
        recipe = replace(self.base, budget=replace(self.base.budget, max_params=params))
        return self._run(f"preset-seed{seed}", recipe, seed)

    def _run(self, name: str, recipe: Recipe, seed: int) -> dict[str, Any]:
        recipe = replace(recipe, training=replace(recipe.training, seed=seed))
        job = student_job(recipe, self.context, Clock(time.monotonic()))
        workspace = Workspace(self._work / "full" / name, overwrite=True)
        with workspace.open(name):
            run_pipeline(job, Run(), Destination(workspace, name, {}))
        result = Result.load(workspace.out)
        stored = self._found.frontier[0].figures
        if not stored or result.augmented_rows != stored.augmented_rows:
            raise SystemExit("This transfer set is not the study's. Delete study.json to run that again.")
        val_score = TrialEvaluator(self.context).score(load_predictor(result.folder))
        return {"student": job.plan.student.to_data(), "val_score": val_score, "metrics": result.metrics()}


def challenger(found: Study) -> Entry:
    """Returns the recommended model, or if that is itself a preset, the best on the frontier that is not."""
    own = [entry for entry in found.frontier if not entry.preset] or found.frontier
    return own[-1]


def passed_over(found: Study) -> list[Entry]:
    """Samples the trials that had no full run, since the finalists alone would be only the good ones."""
    went_on = {entry.number for entry in found.entries if entry.length == "full"}
    rest = [entry for entry in found.entries if entry.figures and entry.number not in went_on]
    return [rest[place] for place in np.random.default_rng(0).permutation(len(rest))[:PASSED_OVER]]


def main() -> None:
    parser = sst2_parser(__doc__)
    parser.add_argument("--results", type=Path, default=RESULTS / "search")
    parser.add_argument("--no-checks", action="store_true", help="run only the study")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    os.environ["DECOCT_HOME"] = str(options.work / "home")

    once(options.results / "study.json", options.work, partial(study, options))
    record = json.loads((options.results / "study.json").read_bytes())["study"]
    found = Study.from_data(options.work / "sst2", record)
    runs = FullRuns(found, options.data, options.work)
    chosen = challenger(found)
    assert chosen.figures is not None
    checks = {f"preset-seed{seed}": partial(runs.preset, chosen.figures.params, seed) for seed in SEEDS}
    checks |= {f"searched-seed{seed}": partial(runs.trial, chosen, seed) for seed in SEEDS[1:]}
    checks |= {f"passed-over-{entry.number}": partial(runs.trial, entry, 0) for entry in passed_over(found)}
    for name, measure in ({} if options.no_checks else checks).items():
        once(options.results / f"{name}.json", options.work, measure)


if __name__ == "__main__":
    main()
