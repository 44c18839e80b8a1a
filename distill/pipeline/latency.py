"""Times students, and finds one that meets `--max-latency`. It need not be trained to be timed."""

import copy
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from compress import cost
from compress.bench.gpu import gpu_latency
from compress.bench.latency import Latency, compare
from compress.budget import Budget
from compress.errors import DecoctError
from compress.export.folder import load_student
from compress.export.settings import ExportSettings
from compress.model.presets import LADDERS, family
from compress.runtime.folder import read_config
from compress.runtime.generator import Generator
from compress.runtime.loading import load_tokenizer
from compress.runtime.predictor import Predictor
from compress.task import flat
from distill.config.recipe import Recipe, StudentSettings
from distill.data.tokens import encode
from distill.host.devices import choose_device, torch_threads
from distill.host.pausing import others_paused
from distill.host.progress import note, warn
from distill.host.runtimes import open_shipped
from distill.pipeline.context import Context
from distill.pipeline.export import export_student
from distill.students.builder import BuiltStudent
from distill.teachers.backbone import torch_predictor
from distill.teachers.networks import GenerativeTeacher
from distill.tracking import Run

# A student is chosen to take this share of the limit, since no two measurements agree.
MARGIN = 0.85
_ROWS, _TOKENS, _FEWEST_ROWS = 200, 12_000, 40
_GENERATOR_ROWS, _GPU_ROWS = 16, 50
_TWO_PASSES = {"depth": 2, "mixer": ("lstm", "conv-attention")}


class Stopwatch:
    """Times models from text to answer, one row at a time, on validation rows."""

    def __init__(self, context: Context, budget: Budget) -> None:
        self._context, self._budget, self._threads = context, budget, budget.threads
        self.device = choose_device(budget.latency_device)
        rows = context.data.corpus.val or context.data.corpus.train
        texts = rows.take(np.random.default_rng(0).permutation(len(rows))[:_ROWS]).texts
        ids = encode(context.data.tokenizer, [flat(text) for text in texts])
        most = max(_FEWEST_ROWS, ids.prefix_within(_TOKENS))
        self.texts = texts[: _GENERATOR_ROWS if context.backbone.task.generates else most]
        self.tokens = int(ids.lengths[: len(self.texts)].sum())

    @property
    def where(self) -> str:
        if self.device.type == "cuda":
            return torch.cuda.get_device_name(self.device)
        return "one CPU thread" if self._threads == 1 else f"{self._threads} CPU threads"

    def time(self, folder: Path) -> Latency:
        return self._compare([self._predictor(folder)])[0]

    def time_against(self, folder: Path, limit: float) -> Latency:
        """Times a model, and twice more after a near miss of `limit`, since a busy machine only adds time."""
        taken = [self.time(folder)]
        while len(taken) < 3 and limit < taken[-1].p95_ms < 3 * limit:
            taken.append(self.time(folder))
        return min(taken, key=lambda latency: latency.p95_ms)

    def time_with_teacher(self, folders: Sequence[Path]) -> list[Latency]:
        """Times the models and the teacher in turns. The teacher's latency is the last."""
        models = [
            *map(self._predictor, folders),
            self._with_fixed_length(self._context.teacher.predictor(self.device)),
        ]
        with torch_threads(self._threads):
            return self._compare(models)

    @contextmanager
    def exported(self, built: BuiltStudent, settings: ExportSettings) -> Iterator[Path]:
        """Exports the student as it is now, unchecked, to a temporary model folder."""
        settings = replace(settings, precision=built.precision)
        with tempfile.TemporaryDirectory(prefix="decoct-") as name:
            with torch.random.fork_rng([]):
                model = copy.deepcopy(built.student), built.tokenizer, self._context.backbone.labels
                export_student(
                    Path(name),
                    *model,
                    settings=settings,
                    budget=self._budget,
                    texts=self._context.data.tuning_texts()[:_ROWS],
                    checked=False,
                )
            yield Path(name)

    def _compare(self, models: Sequence[Predictor]) -> list[Latency]:
        threads = self._threads if self.device.type == "cpu" else None
        with nullcontext() if threads == 1 else others_paused():
            return compare([model.one for model in models], self.texts, threads)

    def _predictor(self, folder: Path) -> Predictor:
        if self.device.type == "cpu":
            return self._with_fixed_length(open_shipped(folder, self._threads))
        with torch.random.fork_rng([]):
            student = load_student(folder).to(self.device)
        return self._with_fixed_length(
            torch_predictor(student, load_tokenizer(folder), tuple(read_config(folder)["labels"]))
        )

    def _with_fixed_length(self, predictor: Predictor) -> Predictor:
        """Fixes the length of a generator's output, since an untrained one would never stop."""
        if isinstance(predictor, Generator):
            predictor.generate_exactly(
                self._generated_tokens if predictor.task.has_source else predictor.limits.most
            )
        return predictor

    @cached_property
    def _generated_tokens(self) -> int:
        """The 95th percentile of the length of the teacher's outputs."""
        teacher, sources = self._context.teacher, encode(self._context.data.tokenizer, self.texts)
        assert isinstance(teacher, GenerativeTeacher)
        return round(np.percentile(teacher.labeller.label(sources, "Checking the teacher").counts, 95))


def check_latency(context: Context, budget: Budget, folder: Path) -> float | None:
    """Returns an exported model's p95 under `--max-latency`. A miss only warns: it may be the machine's."""
    limit = budget.max_latency
    if not limit:
        return None
    taken = Stopwatch(context, budget).time_against(folder, limit).p95_ms
    if taken > limit:
        warn(
            f"The model takes {taken:.3g} ms at p95, over --max-latency {limit:g}ms, which it met "
            "before training. If the machine was busy, time it again with decoct bench."
        )
    return round(taken, 4)


def log_gpu_latency(context: Context, built: BuiltStudent, run: Run) -> dict[str, float]:
    """Times the student on whichever GPU there is, even after training on the CPU, and logs that."""
    if not torch.cuda.is_available() or context.data.task.spec.generates:
        return {}
    device = context.device if context.device.type == "cuda" else torch.device("cuda")
    rows = encode(built.tokenizer, context.data.tuning_texts()[:_GPU_ROWS])
    try:
        with others_paused():
            metrics, tags = gpu_latency(built.student, [row.tolist() for row in rows], device)
    except RuntimeError as error:
        warn(f"GPU latency could not be measured: {error!r:.200}")
        return {}
    run.metrics(metrics)
    run.tags(tags)
    return metrics


def fit_latency(recipe: Recipe, context: Context) -> StudentSettings:
    """Returns the student of the size budgets if it is quick enough, or else the next smaller one that is.

    What the recipe sets is never traded.
    """
    limit, watch = recipe.budget.max_latency, Stopwatch(context, recipe.budget)
    assert limit is not None
    students = _from_slow_to_quick(recipe, context)
    # The margin is for choosing, so it never refuses the only student that there is.
    aim = limit if len(students) == 1 else MARGIN * limit
    for built in students:
        with watch.exported(built, recipe.export) as folder:
            taken = watch.time_against(folder, aim).p95_ms
        if taken <= aim:
            note(f"Latency: {taken:.3g} ms at p95 on {watch.where}.")
            length = built.student.config.max_length
            return replace(built.settings, shape=built.settings.shape | {"max_length": length})
    raise DecoctError(
        f"--max-latency {limit:g}ms is out of reach on {watch.where}: the quickest student that this command "
        f"allows takes {taken:.3g} ms at p95. Raise it to {taken * limit / aim * 1.1:.2g}ms or more."
    )


def _from_slow_to_quick(recipe: Recipe, context: Context) -> list[BuiltStudent]:
    """Builds the student of the size budgets, and then those with smaller blocks or fewer passes."""
    asked = recipe.student
    students = [context.builder.build(asked, recipe.budget, recipe.export)]
    if asked.preset or asked.checkpoint:
        return students
    # Only a generator's vocabulary costs time, so any other smaller body keeps the first student's.
    first = students[0].settings
    [ladder] = [names for names in LADDERS.values() if first.preset in names]
    kept = () if context.backbone.task.generates else ("vocab_size", "embedding_size")
    words = {key: first.shape[key] for key in kept} | asked.shape
    names = ladder[: ladder.index(str(first.preset)) + 1]
    smaller = [StudentSettings(name, None, words) for name in reversed(names[:-1])]
    if ladder == LADDERS["hybrid"]:
        smaller += [StudentSettings(name, None, _TWO_PASSES | words) for name in names]
    # The smallest Transformer is quicker than any hybrid.
    quickest = LADDERS[family(recipe.task, recipe.export.format)][0]
    last = [StudentSettings(quickest, None, passes | words) for passes in ({}, {"depth": 1})]
    others = []
    for settings in [*smaller, *last]:
        with suppress(DecoctError):
            others.append(context.builder.build(settings, recipe.budget, recipe.export))

    def flops(built: BuiltStudent) -> int:
        return cost.flops(built.student.config, 32)

    for built in sorted(others, key=flops, reverse=True):
        if flops(built) < 0.9 * flops(students[-1]):
            students.append(built)
    return students
