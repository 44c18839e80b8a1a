"""`decoct sweep`: runs named variants on data sets with several seeds, and tabulates their scores."""

import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby
from pathlib import Path
from textwrap import indent
from typing import Any

from compress.errors import DecoctError
from compress.paths import PathName, expanded, write_atomically
from compress.pretrained.files import pinned
from compress.runtime.folder import RECIPE
from compress.settings import check_keys, section
from distill.commands.distill import distil
from distill.config.migrations import with_format_1_defaults
from distill.config.recipe import Recipe, StudentSettings, data_section
from distill.config.sources import compose, pin_revisions, read_yaml, resolve_data_paths, resolve_path
from distill.host.collection import MODELS, SWEEP_RUN_ID, Collection
from distill.host.progress import note, silence, warn
from distill.host.workspace import Workspace
from distill.pipeline.context import load_context
from distill.pipeline.destination import find_destination
from distill.pipeline.reading import read_recipe_inputs, say_what_was_read
from distill.pipeline.route import needs_a_transformer, with_default_family, with_default_start
from distill.pipeline.students import student_job
from distill.pipeline.time_budget import Clock
from distill.report import plots
from distill.report.ablation import Ablation, Row
from distill.report.origin import saved_recipe
from distill.report.result import Result
from distill.tasks.metrics import format_score
from distill.tracking import track_in
from distill.training.trainer import Diverged
from distill.transfer.corpus import Inputs

_TAGS = ("dataset", "variant", "seed")
_KEYS = ["teacher", "recipe", "settings", "data", "variants", "seeds"]


@dataclass(frozen=True)
class Cell:
    """One run of a sweep."""

    data: str
    variant: str
    seed: int
    recipe: Recipe

    @property
    def folder(self) -> Path:
        return Path(_folder_name(self.data), _folder_name(self.variant), f"seed-{self.seed}")


def read_cells(source: PathName | Mapping[str, Any], changes: Mapping[str, Any]) -> list[Cell]:
    """Returns every run of a sweep, from its file or that file's content.

    A setting comes from the variant, else the data set, else `changes`, else the file's `settings`.
    Seeds vary slowest within a data set, so that a sweep that is cut short has run every variant.
    """
    values, folder = _read(source)
    check_keys(values, _KEYS, "")
    sets, variants = _named(values, "data"), _named(values, "variants")
    common = _shared_settings(values, "settings") | dict(changes)
    cells = []
    for data, about in sets.items():
        own = {key: value for key, value in about.items() if key not in ("teacher", "settings")}
        files = resolve_data_paths(data_section(own), folder)
        given = {f"data.{key}": value for key, value in files.items() if value}
        given |= _shared_settings(about, f"data.{data}.settings")
        for seed in _seeds(values.get("seeds", [0])):
            for variant, settings in variants.items():
                recipe = settings.get("recipe", values.get("recipe"))
                keys = common | given | _dotted({k: v for k, v in settings.items() if k != "recipe"})
                if "training.seed" in keys:
                    raise DecoctError("A sweep's seeds come from its `seeds`. Remove training.seed.")
                tags = zip(_TAGS, (data, variant, seed), strict=True)
                keys |= {f"tracking.tags.{name}": value for name, value in tags}
                keys |= {"training.seed": seed, "tracking.name": f"{data} / {variant} / {seed}"}
                for key in {"teacher.name", "student.checkpoint"} & keys.keys():
                    keys[key] = keys[key] and resolve_path(folder, keys[key])
                try:
                    start = resolve_path(folder, recipe) if isinstance(recipe, str) else recipe
                    cells.append(Cell(data, variant, seed, compose(start, None, {}, keys)))
                except DecoctError as error:
                    raise DecoctError(f"In {variant!r} on {data!r}: {error}") from None
    return cells


def _read(source: PathName | Mapping[str, Any]) -> tuple[dict[str, Any], Path]:
    if isinstance(source, Mapping):
        return section(source, "A sweep"), Path.cwd()
    if not (path := expanded(source)).is_file():
        raise DecoctError(f"There is no sweep file {source}. Give a YAML file with `data` and `variants`.")
    return section(read_yaml(path.read_bytes(), str(source)), str(source)), path.absolute().parent


def _shared_settings(values: Mapping[str, Any], where: str) -> dict[str, Any]:
    """Returns the `teacher` and `settings` of the file, or of one data set, as dotted keys."""
    teacher = {"teacher.name": values["teacher"]} if values.get("teacher") else {}
    return teacher | _dotted(section(values.get("settings"), where))


def _named(values: Mapping[str, Any], key: str) -> dict[str, dict[str, Any]]:
    found = {name: section(part, f"{key}.{name}") for name, part in section(values.get(key), key).items()}
    if not found:
        raise DecoctError(f"A sweep needs `{key}`, with a name for each and its settings under the name.")
    folders: dict[str, str] = {}
    for name in found:
        if (other := folders.setdefault(_folder_name(name), name)) != name:
            raise DecoctError(f"{other!r} and {name!r} in `{key}` would share a folder. Rename one.")
    return found


def _seeds(given: object) -> list[int]:
    if not isinstance(given, list | tuple | range) or not given or not all(str(s).isdecimal() for s in given):
        raise DecoctError(f"`seeds` must list whole numbers, as in [0, 1, 2], not {given!r}.")
    return list(dict.fromkeys(map(int, given)))


def _dotted(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flattens nested sections into the keys of `--set`, which have at most two dots."""
    found: dict[str, Any] = {}
    for name, value in values.items():
        key = f"{prefix}{name}"
        nested = isinstance(value, Mapping) and value and key.count(".") < 2
        found |= _dotted(value, f"{key}.") if nested else {key: value}
    return found


def _folder_name(name: str) -> str:
    """Returns a safe folder name, in lower case since some file systems ignore case."""
    return re.sub(r"[^\w+=.-]+", "-", name.casefold()).strip("-.")[:80] or "_"


def run_sweep(cells: Sequence[Cell], folder: Collection, name: str | None, overwrite: bool) -> Ablation:
    """Runs the cells that are not done. `overwrite` replaces only the models whose settings have changed."""
    pin = cache(pinned)
    cells = [replace(cell, recipe=pin_revisions(cell.recipe, pin)) for cell in cells]
    # The runs that join those of an earlier decoct must be trained as those were.
    stored = [saved_recipe(path.parent) for path in folder.out.glob(f"{MODELS}/*/*/*/{RECIPE}")]
    if any(recipe.get("format_version") == 1 for recipe in stored):
        cells = [replace(cell, recipe=with_format_1_defaults(cell.recipe)) for cell in cells]
    hybrids = _takes_hybrids(cells, stored)
    results, todo = _check_cells(cells, folder, overwrite, hybrids)
    note(f"{len(cells)} runs, of which {len(results)} are done.")
    first = cells[0].recipe.tracking
    settings = replace(first, name=name, tags={key: v for key, v in first.tags.items() if key not in _TAGS})
    refusals = []
    with (
        folder.open("sweep", "finished"),
        track_in(folder.out / SWEEP_RUN_ID, settings, folder.out.name) as run,
    ):
        run.tags({"role": "sweep"})
        for done, (index, workspace) in enumerate(todo.items(), 1):
            cell = cells[index]
            note(f"\nRun {done} of {len(todo)}: {cell.variant} on {cell.data}, seed {cell.seed}.")
            try:
                inputs, started = _inputs(cell.recipe), time.monotonic()
                results[index] = distil(
                    cell.recipe, inputs, workspace, started, parent=run.key, hybrids=hybrids
                )
                note(_score_line(cell, results[index]))
            except Diverged as error:
                warn(f"{error.finding} The sweep goes on without this run.")
            except DecoctError as error:
                # A limit on time or latency, which only the run itself can measure.
                refusals.append(f"In {cell.variant!r} on {cell.data!r}: {error}")
                warn(f"{error}\nThe sweep goes on without this run.")
            _ablation(cells, results, folder).save()
        ablation = _ablation(cells, results, folder)
        run.describe(indent(ablation.markdown(), "    "))
        chart = folder.out / "results.png"
        write_atomically(chart, plots.ablation(ablation))
        run.files([*ablation.save(), chart])
    if refusals:
        raise DecoctError(f"The tables are written, without {len(refusals)} of the runs. {refusals[0]}")
    return ablation


def _takes_hybrids(cells: Sequence[Cell], stored: Sequence[Mapping[str, Any]]) -> bool:
    """Whether budgets choose among the hybrids. The runs that name no student or mixer are all of one family,
    that of the `stored` recipes if there are any, or else a variant would be credited with the difference.
    """

    def is_open(student: StudentSettings) -> bool:
        return not (student.preset or student.checkpoint or "mixer" in student.shape)

    odd = next((c for c in cells if is_open(c.recipe.student) and needs_a_transformer(c.recipe)), None)
    presets = []
    for recipe in stored:
        settled = recipe.get("settled", {})
        if "student.preset" in settled and ("student.mixer" in settled or "mixer" not in recipe["student"]):
            presets.append(str(settled["student.preset"]))
    if not any(preset.startswith("hybrid") for preset in presets):
        return not (presets or odd)
    if odd:
        raise DecoctError(
            f"The sweep's earlier runs are hybrids, and {odd.variant!r} is written for a Transformer. "
            "Give that variant their student.preset, or choose another --out."
        )
    return True


def _score_line(cell: Cell, result: Result) -> str:
    score = format_score(result.score_metric, result.score, 2)
    return f"{cell.variant} on {cell.data}, seed {cell.seed}: {result.metric} {score}."


def _check_cells(
    cells: Sequence[Cell], folder: Collection, overwrite: bool, hybrids: bool
) -> tuple[dict[int, Result], dict[int, Workspace]]:
    """Makes every check of every cell. Returns, by index, the results that exist and where the others go."""
    results, todo = {}, {}

    def context_key(index: int) -> str:
        """Cells with the same key share one loaded teacher and one split of the data."""
        recipe = cells[index].recipe
        teacher = replace(recipe.teacher, runtime="auto", components=0)
        shared = (teacher, recipe.generation, recipe.task, recipe.metric, recipe.data)
        return repr((*shared, recipe.budget.minutes, recipe.training.device))

    for _, group in groupby(sorted(range(len(cells)), key=context_key), key=context_key):
        context = None
        for index in group:
            cell, clock = cells[index], Clock(0)
            try:
                with silence():
                    context = context or load_context(cell.recipe, _inputs(cell.recipe), clock)
                    rows = len(context.data.corpus.train)
                    recipe = with_default_start(cell.recipe, context.backbone, context.data.task, rows)
                    job = student_job(
                        recipe, with_default_family(context, recipe) if hybrids else context, clock
                    )
            except DecoctError as error:
                raise DecoctError(f"In {cell.variant!r} on {cell.data!r}: {error}") from None
            workspace = Workspace(folder.out / MODELS / cell.folder, overwrite=False)
            try:
                if find_destination(job, workspace).finished():
                    results[index] = Result.load(workspace.out)
                    continue
            except DecoctError:
                if not overwrite:
                    raise
                workspace = Workspace(workspace.out, overwrite=True)
            todo[index] = workspace
    return results, dict(sorted(todo.items()))


def _inputs(recipe: Recipe) -> Inputs:
    inputs = read_recipe_inputs(recipe)
    say_what_was_read(inputs)
    return inputs


def _ablation(cells: Sequence[Cell], results: dict[int, Result], folder: Collection) -> Ablation:
    rows: dict[tuple[str, str], Row] = {}
    for index, cell in enumerate(cells):
        row = rows.setdefault((cell.data, cell.variant), Row(cell.data, cell.variant, {}))
        row.runs[cell.seed] = results.get(index)
    return Ablation(folder.out, list(rows.values()))
