"""Runs and scores one trial, short or full, as a child run in MLflow. An error ends that trial alone."""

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
from distill.search.space import size_candidate, student_config, trial_recipe
from distill.search.spec import WorkerSpec, model_name
from distill.search.store import STORAGE_ERRORS, Store, Trial
from distill.tracking import Run, track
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

    def run(self, trial: Trial) -> None:
        title = f"Trial {trial.number}"
        if trial.length == "full":
            share = trial.attrs["share"]
            title += " in full" if share == 1 else f" again, for {share:.0%} of its epochs"
        if preset := trial.attrs.get("preset"):
            title += f" ({preset})"
        started = time.monotonic()
        try:
            with silence():
                metrics, excess = self._short(trial) if trial.length == "short" else self._full(trial)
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
            attrs = {"figures": asdict(metrics), "seconds": seconds, "elapsed": elapsed}
            self._store.end(trial, "finished", attrs, excess)
            note(
                f"{title}: {metrics.val_score:.1%}, {count(metrics.params)} parameters, "
                f"{size(metrics.bytes)}, {metrics.p95_ms:.3g} ms at p95; took {duration(seconds)}."
            )
        gc.collect()
        torch.cuda.empty_cache()

    def _short(self, trial: Trial) -> tuple[TrialMetrics, dict[str, float]]:
        """Trains a short run, which saves no model. Returns its metrics and its constraints."""
        spec, context = self._spec, self._context
        grow = trial.attrs.get("sampler") == "random"
        try:
            found = size_candidate(trial.point, spec.recipe, spec.space, spec.sizes, context, grow)
            if not found.fits:
                raise _Rejected("outside the range of sizes", found.excess)
            job = self._job(found.settings, spec.short_share)
        except DecoctError as error:
            raise _Rejected(str(error)) from None
        with self._store.lock():
            others = [t for t in self._store.trials("short") if t.index != trial.index]
            if any(t.attrs.get("settings") == found.settings for t in others):
                raise _Rejected("the same as an earlier trial")
            self._store.record(trial, {"settings": found.settings})
        # A preset has been fitted with the margin already.
        limit = (spec.recipe.budget.max_latency or 0) * (1 if "preset" in trial.attrs else MARGIN)
        excess = dict(found.excess)
        # A pruned student's shape is known only afterwards, and its pruning steps hold it to the limit.
        timed = None if job.learner.pruner else self._timed(job, limit)
        if timed and limit:
            excess["max_latency"] = math.log(timed[0].p95_ms / limit)
            if excess["max_latency"] > 0:
                raise _Rejected(f"too slow, at {timed[0].p95_ms:.3g} ms", excess)
        self._store.record(trial, {"excess": excess})

        with self._tracked(trial) as run:
            _, transfer = run_pipeline(job, run)
            # A generator's vocabulary is chosen as it trains.
            final = None if context.backbone.task.generates else timed
            latency, byte_count = final or self._timed(job, limit)
            if limit and not timed:
                excess["max_latency"] = math.log(MARGIN * latency.p95_ms / limit)
            config, checkpoint = student_config(job), job.plan.student.checkpoint
            metrics = TrialMetrics(
                val_score=self.evaluator.score(job.learner.predictor()),
                params=cost.parameters(config),
                bytes=byte_count,
                flops=self.evaluator.flops(config),
                **rounded_latency(latency),
                training_seconds=round(job.clock.phases["training"], 2),
                original_rows=transfer.original_rows,
                augmented_rows=transfer.augmented_rows,
                started_from=checkpoint and public_name(checkpoint),
                gpu=log_gpu_latency(context, job.learner.built, run),
            )
            run.metrics(mlflow_metrics(metrics))
            run.tags({"metric": self.evaluator.metric, "scored_on": "validation"})
        return metrics, excess

    def _timed(self, job: Job[Distillation], limit: float) -> tuple[Latency, int]:
        """Exports the student to a temporary folder, and returns its latency and its bytes."""
        with self._watch.exported(job.learner.built, job.plan.export) as folder:
            return self._watch.time_against(folder, limit), inference_bytes(folder)

    def _full(self, trial: Trial) -> tuple[TrialMetrics, dict[str, float]]:
        """Trains a full run in `<out>.partial`, and moves the model into the study once it is whole."""
        spec, number = self._spec, trial.number
        home, request = spec.folder(number), spec.request(number)
        job = self._job(trial.attrs["settings"], trial.attrs["share"])
        with self._tracked(trial) as run:
            workspace = Workspace(partial_of(Path(spec.out)) / home.name, overwrite=True)
            if holds(workspace.out, request):
                move_model(workspace.out, home)
            if spec.has_model(number):
                # Its command was killed between making the model and recording it.
                run.model(home)
            else:
                with workspace.open(request):
                    run_pipeline(job, run, Destination(workspace, request, {}))
                move_model(workspace.out, home)
            result = Result.load(home)
            tested = bool(self._context.data.corpus.test)
            metrics = TrialMetrics(
                val_score=self.evaluator.score(load_predictor(home)),
                flops=self.evaluator.flops(read_shape(home)),
                p95_ms=result.budget_p95_ms or result.p95_ms,
                test_score=result.score if tested else None,
                test_interval=result.interval if tested else None,
                training_seconds=result.phase_seconds["training"],
                **{name: getattr(result, name) for name in _AS_IN_THE_RESULT},
            )
            run.metrics(mlflow_metrics(metrics))
        return metrics, trial.attrs["excess"]

    def _job(self, settings: dict[str, Any], share: float) -> Job[Distillation]:
        """Returns the job for these settings, with `share` of the epochs of a full run."""
        job = student_job(trial_recipe(self._spec.recipe, settings), self._context, Clock())
        if share == 1:
            return job
        full = defaults.resolve_training(job.plan, student_config(job), self._spec.setup["tokens"])
        return replace(job, plan=full.shortened(share))

    @contextmanager
    def _tracked(self, trial: Trial) -> Iterator[Run]:
        name = model_name(trial.number)
        settings = replace(self._spec.recipe.tracking, name=f"{name}-{trial.length}")
        earlier = trial.attrs.get("run_id")
        with track(settings, default_name=name, run_id=earlier, parent=self._spec.run_id) as run:
            self._store.record(trial, {"run_id": run.key})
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
