"""Runs and scores one rung of a trial, as a child run in MLflow. An error ends that trial alone."""

import gc
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch

from compress import cost
from compress.bench.latency import Latency
from compress.errors import DecoctError
from compress.export.folder import read_shape
from compress.model.config import StudentConfig
from compress.paths import write_atomically
from compress.runtime.folder import inference_bytes
from compress.runtime.loading import load_predictor
from compress.runtime.predictor import Predictor
from compress.task import flat
from distill.data.tokens import encode
from distill.host.allocation import is_out_of_memory
from distill.host.collection import move_model
from distill.host.formatting import count, duration, size
from distill.host.progress import note, silence
from distill.host.workspace import Workspace, holds, partial_of
from distill.pipeline import defaults
from distill.pipeline.context import Context
from distill.pipeline.destination import Destination
from distill.pipeline.distillation import Distillation
from distill.pipeline.job import Job
from distill.pipeline.latency import MARGIN, Stopwatch, log_gpu_latency
from distill.pipeline.run import run_pipeline
from distill.pipeline.students import student_job
from distill.pipeline.time_budget import Clock
from distill.report.origin import public_name
from distill.report.result import Result
from distill.report.study import TrialMetrics
from distill.search.candidates import size_candidate, trial_recipe
from distill.search.distance import Distance
from distill.search.space import student_config
from distill.search.spec import WorkerSpec, model_name
from distill.search.store import STORAGE_ERRORS, Store, Trial, finished_metrics
from distill.tracking import Run, track
from distill.training.rung import Rung
from distill.training.trainer import Diverged

_AS_IN_THE_RESULT = ("params", "bytes", "p50_ms", "original_rows", "augmented_rows", "started_from", "gpu")


class TrialEvaluator:
    """Scores students on the validation rows, the only rows that a study's choices rest on."""

    def __init__(self, context: Context) -> None:
        self.rows = context.evaluator.selection_sample()
        self._teacher_decisions = context.evaluator.teacher_decisions(self.rows)
        self._task = context.data.task
        own = self._task.score(self._teacher_decisions, self.rows.labels, self._teacher_decisions)
        self.metric, self.teacher_score = own.metric, own.score
        ids = encode(context.data.tokenizer, list(map(flat, self.rows.texts)))
        self.mean_length = round(ids.tokens / len(self.rows))

    def score(self, predictor: Predictor) -> float:
        gold = self._teacher_decisions if self.metric == "agreement" else self.rows.labels
        return self._task.measure(self._task.decisions(predictor, self.rows), gold)

    def flops(self, config: StudentConfig) -> int:
        """Returns the FLOPs for a row of the mean length. One that is too long may take several windows."""
        window = min(self.mean_length, config.max_length)
        windows = 1 if config.task.truncates else self.mean_length / max(1, window)
        return round(cost.flops(config, window) * windows)


def mlflow_metrics(metrics: TrialMetrics) -> dict[str, float]:
    """Returns the metrics under the names of `metrics.json`, where `score` is on the test rows if any."""
    named = asdict(metrics)
    named["score"] = metrics.val_score if metrics.test_score is None else metrics.test_score
    named["seconds/training"] = named.pop("training_seconds")
    del named["test_score"]
    return {name: value for name, value in named.items() if isinstance(value, int | float)}


def rounded_latency(latency: Latency) -> dict[str, Any]:
    return {"p50_ms": round(latency.p50_ms, 4), "p95_ms": round(latency.p95_ms, 4)}


@dataclass
class _Rejected(Exception):
    """A point that is not worth training. It does not count among `--trials`."""

    reason: str
    excess: dict[str, float] | None = None


class TrialRunner:
    """Trains the trials of one worker, and stores how each ended."""

    def __init__(self, spec: WorkerSpec, store: Store, context: Context) -> None:
        self._spec, self._store, self._context = spec, store, context
        self.evaluator = TrialEvaluator(context)
        self._watch = Stopwatch(context, spec.recipe.budget)
        self._distance = Distance(spec.recipe, context, spec.held_out) if spec.ranks_by_distance else None

    def run(self, trial: Trial) -> None:
        title = f"Trial {trial.number}"
        if trial.length != "short":
            share = trial.attrs["share"]
            title += " to its last epoch" if share == 1 else f" to {share:.0%} of its epochs"
        if preset := trial.attrs.get("preset"):
            title += f" ({preset})"
        started = time.monotonic()
        try:
            with silence():
                rungs = {"short": self._short, "middle": self._middle, "full": self._full}
                metrics, excess = rungs[trial.length](trial)
        except (OSError, *STORAGE_ERRORS):
            # A full disk or a lost database is not the trial's fault, which stays to be resumed.
            raise
        except _Rejected as rejected:
            self._store.end(trial, "rejected", {"failure": rejected.reason}, rejected.excess)
        except Exception as error:
            self._store.end(trial, "failed", {"failure": _reason(error)})
            note(f"{title} failed: {_reason(error)}")
        else:
            seconds = round(time.monotonic() - started, 1)
            elapsed = round(time.time() - self._spec.started)
            attrs: dict[str, Any] = {"figures": asdict(metrics), "seconds": seconds, "elapsed": elapsed}
            if self._distance:
                attrs["distance_rows"] = len(self._distance)
            self._store.end(trial, "finished", attrs, excess)
            distance = "" if metrics.distance is None else f"distance {metrics.distance:.3g}, "
            note(
                f"{title}: {metrics.val_score:.1%}, {distance}{count(metrics.params)} parameters, "
                f"{size(metrics.bytes)}, {metrics.p95_ms:.3g} ms at p95; took {duration(seconds)}."
            )
        gc.collect()
        torch.cuda.empty_cache()

    def _short(self, trial: Trial) -> tuple[TrialMetrics, dict[str, float]]:
        """Checks a new point, and trains its first rung. Returns its metrics and its constraints."""
        spec, context = self._spec, self._context
        grow = trial.attrs.get("sampler") == "random"
        try:
            found = size_candidate(trial.point, spec.recipe, spec.space, spec.sizes, context, grow)
            if not found.fits:
                raise _Rejected("outside the range of sizes", found.excess)
            job = self._job(found.settings, spec.rungs.short)
        except DecoctError as error:
            raise _Rejected(str(error)) from None
        with self._store.lock():
            others = [t for t in self._store.trials("short") if t.index != trial.index]
            if any(t.attrs.get("settings") == found.settings for t in others):
                raise _Rejected("the same as an earlier trial", found.excess)
            self._store.record(trial, {"settings": found.settings})
        # A preset has been fitted with the margin already.
        limit = (spec.recipe.budget.max_latency or 0) * (1 if "preset" in trial.attrs else MARGIN)
        excess = dict(found.excess)
        # A pruned student's shape is known only afterwards, and its pruning steps hold it to the limit.
        if limit and not job.learner.pruner:
            with self._watch.exported(job.learner.built, job.plan.export) as folder:
                taken = self._watch.time_against(folder, limit).p95_ms
            excess["max_latency"] = math.log(taken / limit)
            if taken > limit:
                raise _Rejected(f"too slow, at {taken:.3g} ms", excess)
        self._store.record(trial, {"excess": excess})

        metrics = self._train_and_measure(trial, job, self._rung(trial, 0, spec.rungs.short))
        if limit and job.learner.pruner:
            excess["max_latency"] = math.log(MARGIN * metrics.p95_ms / limit)
        return metrics, excess

    def _middle(self, trial: Trial) -> tuple[TrialMetrics, dict[str, float]]:
        start, share = trial.attrs["start"], trial.attrs["share"]
        job = self._job(trial.attrs["settings"], share)
        return self._train_and_measure(trial, job, self._rung(trial, start, share)), trial.attrs["excess"]

    def _train_and_measure(self, trial: Trial, job: Job[Distillation], rung: Rung | None) -> TrialMetrics:
        """Trains a rung that saves no model, and measures the student on a temporary export."""
        context = self._context
        with self._tracked(trial) as run:
            _, transfer = run_pipeline(job, run, rung=rung)
            with self._watch.exported(job.learner.built, job.plan.export) as folder:
                latency = self._watch.time_against(folder, self._spec.recipe.budget.max_latency or 0)
                byte_count, distance = inference_bytes(folder), self._distance_of(folder, job)
            config, checkpoint = student_config(job), job.plan.student.checkpoint
            metrics = TrialMetrics(
                val_score=self.evaluator.score(job.learner.predictor()),
                params=cost.parameters(config),
                bytes=byte_count,
                flops=self.evaluator.flops(config),
                **rounded_latency(latency),
                training_seconds=round(job.clock.phases["training"] + self._earlier_seconds(trial), 2),
                distance=distance,
                original_rows=transfer.original_rows,
                augmented_rows=transfer.augmented_rows,
                started_from=checkpoint and public_name(checkpoint),
                gpu=log_gpu_latency(context, job.learner.built, run),
            )
            run.metrics(mlflow_metrics(metrics))
            run.tags({"metric": self.evaluator.metric, "scored_on": "validation"})
        return metrics

    def _full(self, trial: Trial) -> tuple[TrialMetrics, dict[str, float]]:
        """Trains a full run in `<out>.partial`, and moves the model into the study once it is whole."""
        spec, number = self._spec, trial.number
        home, request = spec.folder(number), spec.request(number)
        job = self._job(trial.attrs["settings"], trial.attrs["share"])
        job.learner.is_timed = spec.deadline is not None
        if job.learner.teacher_signals():
            job.learner.study_rows = spec.setup.get("asked_rows")
        rung = self._rung(trial, trial.attrs.get("start", 0), trial.attrs["share"])
        with self._tracked(trial) as run:
            workspace = Workspace(partial_of(Path(spec.out)) / home.name, overwrite=True)
            if holds(workspace.out, request):
                move_model(workspace.out, home)
            if spec.has_model(number):
                # Its command was killed between making the model and recording it.
                run.model(home)
            else:
                with workspace.open(request):
                    run_pipeline(job, run, Destination(workspace, request, {}), rung)
                move_model(workspace.out, home)
            result = Result.load(home)
            tested = bool(self._context.data.corpus.test)
            metrics = TrialMetrics(
                val_score=self.evaluator.score(load_predictor(home)),
                flops=self.evaluator.flops(read_shape(home)),
                p95_ms=result.budget_p95_ms or result.p95_ms,
                test_score=result.score if tested else None,
                test_interval=result.interval if tested else None,
                training_seconds=round(result.phase_seconds["training"] + self._earlier_seconds(trial), 2),
                distance=self._distance_of(home, job),
                **{name: getattr(result, name) for name in _AS_IN_THE_RESULT},
            )
            run.metrics(mlflow_metrics(metrics))
        return metrics, trial.attrs["excess"]

    def _job(self, settings: dict[str, Any], share: float) -> Job[Distillation]:
        """Returns the job for these settings: the run that all rungs follow, or one of `share` of it."""
        job = student_job(trial_recipe(self._spec.recipe, settings), self._context, Clock())
        share = self._spec.rungs.planned or share
        if share == 1:
            return job
        full = defaults.resolve_training(job.plan, student_config(job), self._spec.setup["tokens"])
        return replace(job, plan=full.shortened(share))

    def _rung(self, trial: Trial, start: float, end: float) -> Rung | None:
        if not (planned := self._spec.rungs.planned):
            return None
        checkpoint = self._spec.checkpoint(trial.number, trial.length)
        if (earlier := self._spec.checkpoint_at(trial.number, start)) and not checkpoint.exists():
            write_atomically(checkpoint, earlier.read_bytes())
        return Rung(checkpoint, start / planned, end / planned, is_last=trial.length == "full")

    def _distance_of(self, folder: Path, job: Job[Distillation]) -> float | None:
        return self._distance.of(folder, job.learner.built.tokenizer) if self._distance else None

    def _earlier_seconds(self, trial: Trial) -> float:
        """Returns the training time of the rungs that this one went on from."""
        start = trial.attrs.get("start", 0)
        if not self._spec.checkpoint_at(trial.number, start):
            return 0.0
        earlier = self._store.trials("short" if start == self._spec.rungs.short else "middle")
        return finished_metrics(earlier)[trial.number].training_seconds or 0.0

    @contextmanager
    def _tracked(self, trial: Trial) -> Iterator[Run]:
        name = model_name(trial.number)
        # Under `--minutes` the last rung may be far short of a full run.
        rung = "final" if trial.length == "full" else trial.length
        settings = replace(self._spec.recipe.tracking, name=f"{name}-{rung}")
        with track(
            settings,
            default_name=name,
            run_id=trial.attrs.get("run_id"),
            parent=self._spec.run_id,
            remember=lambda run_id: self._store.record(trial, {"run_id": run_id}),
        ) as run:
            run.tags({"role": trial.length, "trial": str(trial.number)})
            if preset := trial.attrs.get("preset"):
                run.tags({"preset": preset})
            try:
                yield run
            except Exception as error:
                run.tags({"failure": _reason(error)})
                raise


def _reason(error: Exception) -> str:
    text = " ".join(str(error).split())
    if isinstance(error, torch.OutOfMemoryError) or is_out_of_memory(error):
        return f"it ran out of memory ({type(error).__name__})."
    if isinstance(error, DecoctError):
        return error.finding if isinstance(error, Diverged) else text
    return f"{type(error).__name__}: {text:.300}"
