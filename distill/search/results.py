"""Builds a study's results from its database once no trial is running, and publishes them."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from textwrap import indent

import numpy as np
from scipy.stats import spearmanr

from compress.bench.hardware import hardware
from compress.bench.latency import Latency
from compress.paths import write_atomically
from distill.config.recipe import Recipe
from distill.host.collection import MODELS, DeadEnd, move_model
from distill.host.progress import warn
from distill.host.workspace import partial_of
from distill.pipeline.context import Context
from distill.pipeline.data import PreparedData
from distill.pipeline.latency import Stopwatch
from distill.pipeline.time_budget import Clock
from distill.report.leaderboard import as_text
from distill.report.origin import public_name
from distill.report.page import write_report
from distill.report.result import Result
from distill.report.study import STUDY, Entry, Study, TrialMetrics
from distill.search.spec import WorkerSpec, model_name
from distill.search.store import Store, Trial, finished_metrics
from distill.search.trials import TrialEvaluator, mlflow_metrics, rounded_latency
from distill.tracking import Run, amend, fetch_model, track

START_AGAIN = "Put the cause right, and add --overwrite; with --storage, a new --name too."
# With fewer finalists, a rank correlation is mostly chance.
_FEWEST_TO_CORRELATE = 8


def collect_results(spec: WorkerSpec, store: Store, context: Context, clock: Clock) -> Study:
    """Gathers the full runs' models, times them beside the teacher, and finds the frontier."""
    shorts, fulls = store.trials("short"), store.trials("full")
    trials = [*shorts, *store.trials("middle"), *fulls]
    evaluator = TrialEvaluator(context)
    if not (short := finished_metrics(shorts)):
        reasons = dict.fromkeys(t.attrs["failure"].rstrip(".") for t in shorts if "failure" in t.attrs)
        raise DeadEnd(f"No trial finished: {'; '.join(list(reasons)[:3])}.\n{START_AGAIN}")
    ended = sum(trial.state in ("finished", "failed") for trial in shorts)
    if spec.deadline is None and ended < (spec.trials or 0):
        warn(f"The space gave no more new shapes within the budgets, so the study has {ended} trials.")
    here = [trial.number for trial in fulls if trial.state == "finished" and _fetch_model(trial, spec)]
    # A trial is timed beside the other workers, or on another machine. These are timed together, at rest.
    watch = Stopwatch(context, spec.recipe.budget)
    full = finished_metrics(fulls)
    *latencies, teacher_latency = watch.time_with_teacher([spec.folder(number) for number in here])
    for number, latency in zip(here, latencies, strict=True):
        full[number] = replace(full[number], **rounded_latency(latency))

    limit = spec.recipe.budget.max_latency
    allowed = {number: each for number, each in full.items() if not limit or each.p95_ms <= limit}
    if slow := sorted(full.keys() - allowed.keys()):
        warn(f"Timed again, trial {', '.join(map(str, slow))} is over --max-latency {limit:g}ms.")
    best = frontier(allowed or full or short, spec.costs)
    chosen = max(sorted(best & {*here}), key=lambda number: full[number].val_score, default=None)

    def entry(trial: Trial) -> Entry:
        is_full, number = trial.length == "full", trial.number
        return Entry(
            number=number,
            length=trial.length,
            settings=trial.attrs.get("settings", trial.point),
            preset=trial.attrs.get("preset"),
            figures=(full if is_full else finished_metrics([trial])).get(number),
            failure=trial.attrs.get("failure"),
            on_frontier=number in best and trial.length == ("full" if full else "short"),
            recommended=is_full and number == chosen,
            folder=f"{MODELS}/{model_name(number)}" if is_full and number in here else None,
            run_id=trial.attrs.get("run_id"),
            epochs_share=trial.attrs.get("share", spec.rungs.short),
        )

    name = public_name(context.teacher.name)
    return Study(
        folder=Path(spec.out),
        teacher_name=f"the assistant of {name}" if context.teacher.asking else name,
        teacher=_teacher_metrics(context, evaluator, teacher_latency),
        metric=evaluator.metric,
        size=spec.sizes.measure,
        cost=spec.search.cost,
        budget=spec.sizes.limits(spec.recipe.budget),
        entries=[entry(trial) for trial in trials if trial.state in ("finished", "failed")],
        never_trained=sum(trial.state == "rejected" for trial in shorts),
        importances=store.importances(),
        rank_correlation=_rank_correlation(short, full),
        val_rows=len(evaluator.rows),
        test_rows=len(context.data.corpus.test),
        latency_on=watch.where,
        seconds=round(clock.seconds + _other_commands_seconds(trials, spec), 1),
        hardware=hardware(),
        run_id=spec.run_id,
        distance_rows=max(trial.attrs.get("distance_rows", 0) for trial in shorts),
        is_of_a_sample=_is_of_a_sample(spec.recipe, context.data),
    )


def frontier(metrics: Mapping[int, TrialMetrics], costs: Sequence[str]) -> set[int]:
    """Returns the Pareto frontier: the trials that no other beats or, if earlier, matches on every count."""
    points = {n: np.array([-f.val_score, *(getattr(f, cost) for cost in costs)]) for n, f in metrics.items()}

    def beats(a: int, b: int) -> bool:
        return bool((points[a] <= points[b]).all() and (a < b or (points[a] < points[b]).any()))

    return {number for number in points if not any(beats(other, number) for other in points)}


def publish(study: Study, run: Run, spec: WorkerSpec, store: Store) -> None:
    """Writes study.json and the report. In MLflow, tags the frontier and adds a run for the teacher."""
    write_atomically(study.folder / STUDY, study.to_json().encode())
    files = write_report(study)
    trials = sum(entry.length == "short" for entry in study.entries)
    run.metrics({"trials": trials, "frontier_models": len(study.frontier)})
    run.metrics({"rank_correlation": study.rank_correlation, "seconds": study.seconds})
    if best := next((entry.figures for entry in study.entries if entry.recommended), None):
        assert study.recommended
        trusted = {"trusted_share": Result.load(study.recommended).trusted_share}
        run.metrics(mlflow_metrics(best) | best.gpu | trusted)
        if not spec.recipe.asking.assistant:
            run.metrics({"teacher_score": mlflow_metrics(study.teacher)["score"]})
        run.tags({"metric": study.metric})
    # As a block of code, since MLflow sets a table's cells with no space between them.
    run.describe(indent(as_text(study), "    "))
    run.files([*files, study.folder / STUDY])
    if study.run_id is None:
        return
    for entry in study.entries:
        with amend(entry.run_id) as child:
            flags = {"frontier": entry.on_frontier, "recommended": entry.recommended}
            child.tags({name: str(flag).lower() for name, flag in flags.items()})
            if entry.folder and entry.figures:
                child.metrics(mlflow_metrics(entry.figures), step=1)
    settings = replace(spec.recipe.tracking, name="teacher")
    with store.lock():
        run_id, remember = store.notes().get("teacher run"), partial(store.note, "teacher run")
        with track(settings, default_name="", run_id=run_id, parent=study.run_id, remember=remember) as child:
            child.tags({"role": "teacher", "teacher": study.teacher_name, "metric": study.metric})
            # The leaderboard of the experiment leaves out every run that has this tag.
            child.tags({"trial": "teacher"})
            child.tags({"scored_on": "test" if study.test_rows else "validation"})
            child.metrics(mlflow_metrics(study.teacher))


def _fetch_model(trial: Trial, spec: WorkerSpec) -> bool:
    """Fetches another machine's model through MLflow. Returns whether the model is now in this folder."""
    run_id = trial.attrs.get("run_id")
    if run_id and not spec.has_model(trial.number):
        arriving = partial_of(Path(spec.out)) / f"fetched-{uuid.uuid4().hex}"
        if fetch_model(run_id, arriving):
            move_model(arriving, spec.folder(trial.number))
    if not (found := spec.has_model(trial.number)):
        warn(f"{spec.folder(trial.number)} is not here, and MLflow has no copy of it.")
    return found


def _other_commands_seconds(trials: list[Trial], spec: WorkerSpec) -> float:
    """Returns the time of the study's stopped or remote commands, up to the last trial that each finished."""
    spent: dict[str | None, float] = {}
    for trial in trials:
        if trial.state == "finished" and trial.command != spec.command:
            spent[trial.command] = max(spent.get(trial.command, 0), trial.attrs["elapsed"])
    return sum(spent.values())


def _teacher_metrics(context: Context, evaluator: TrialEvaluator, latency: Latency) -> TrialMetrics:
    """Returns those of the teacher, or of its assistant if it gives only answers and so has no size."""
    teacher, task = context.teacher.size(evaluator.mean_length), context.data.task
    assistant = context.teacher.predictor(context.device) if context.teacher.asking else None
    tested = None
    if test := context.data.corpus.test:
        decisions = context.evaluator.teacher_decisions(test, "Scoring the teacher")
        tested = task.score(
            task.decisions(assistant, test) if assistant else decisions, test.labels, decisions
        )
    return TrialMetrics(
        val_score=evaluator.score(assistant) if assistant else evaluator.teacher_score,
        params=teacher.parameters,
        bytes=teacher.file_bytes,
        flops=teacher.flops,
        **rounded_latency(latency),
        test_score=None if tested is None else tested.score,
        test_interval=None if tested is None else list(tested.interval),
    )


def _is_of_a_sample(recipe: Recipe, data: PreparedData) -> bool:
    limits = {
        (recipe.data.max_rows, len(data.inputs.examples("train"))),
        (recipe.transfer.rows, len(data.corpus.transfer_rows(recipe.transfer))),
    }
    return any(most and most < given for most, given in limits)


def _rank_correlation(short: dict[int, TrialMetrics], full: dict[int, TrialMetrics]) -> float | None:
    scores = [[metrics[number].merit for number in full] for metrics in (short, full)]
    sizes: list[float] = [each.bytes for each in full.values()]
    if len(full) < _FEWEST_TO_CORRELATE or any(len(set(each)) == 1 for each in (*scores, sizes)):
        return None
    return round(correlation_net_of_size(*scores, sizes=sizes), 3)


def correlation_net_of_size(*measures: Sequence[float], sizes: Sequence[float]) -> float:
    """Spearman's, between what a line through the log of the size leaves unexplained in two measures."""
    logs = np.log(sizes)
    residuals = (np.array(each) - np.polyval(np.polyfit(logs, each, 1), logs) for each in measures)
    return float(spearmanr(*residuals).statistic)
