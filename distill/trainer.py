"""The one training loop: a run is stages, a stage is steps. A run that resumes ends with the same weights."""

import copy
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Protocol

import numpy as np
import torch
from annotated_types import Lt
from torch import Tensor

from compress.errors import DecoctError
from compress.model.outputs import Outputs, Signals
from compress.settings import Count, NonNegative, Positive, Share, Size
from distill.checkpoint import load_checkpoint, save_checkpoint
from distill.data.batches import Batch, Batches
from distill.losses.objective import Objective
from distill.report.progress import note, progress
from distill.teacher.runtimes import has_bf16

CHECKPOINT_EVERY_SECONDS = 60.0
_POINTS_ON_A_CURVE, _VALIDATIONS = 200, 10
_STEPS_AFTER_A_CUT = 8
# On a CPU, a narrower model's steps are mostly not matrix products.
_BF16_FROM_WIDTH = 384


@dataclass(frozen=True)
class TrainingSettings:
    """What is left empty is settled by `distill.plan`, from the student and the transfer set."""

    seed: Annotated[Count, Lt(2**63)] = 0
    device: str = "auto"
    epochs: Positive | None = None
    learning_rate: Positive | None = None
    batch_tokens: Size | None = None
    warmup: Share = 0.05
    weight_decay: NonNegative = 0.01
    clip: Positive = 1.0


@dataclass(frozen=True)
class StageSettings:
    """By default every loss, with the epochs and the learning rate of `training`, and no pruning."""

    losses: tuple[str, ...] | None = None
    epochs: Positive | None = None
    learning_rate: Positive | None = None
    prune: bool = False


@dataclass(frozen=True)
class Stage:
    """Before each of its steps in `cuts`, `cut` replaces the student. It is told how many cuts are left."""

    name: str
    losses: tuple[str, ...]
    steps: int
    learning_rate: float
    cuts: tuple[int, ...] = ()
    cut: Callable[[int], dict[str, float]] | None = None

    def rate(self, step: int, warmup: float) -> float:
        """After a cut the optimiser is new, and its first estimates are too rough for a full step."""
        since = min((step - cut for cut in self.cuts if cut <= step), default=_STEPS_AFTER_A_CUT)
        return (
            self.learning_rate * schedule(step, self.steps, warmup) * min(1, (since + 1) / _STEPS_AFTER_A_CUT)
        )


class Diverged(DecoctError):
    """`finding` is without the advice, which suits only a single run."""

    def __init__(self, loss: float, step: int, stage: Stage) -> None:
        self.finding = f"Training diverged: the loss is {loss} at step {step:,}."
        super().__init__(
            f"{self.finding} Lower the learning rate, now {stage.learning_rate:g}, with "
            f"--set stages.{stage.name}.learning_rate=..., and add --overwrite."
        )


class Source(Protocol):
    @property
    def device(self) -> torch.device: ...

    def batch(self, rows: np.ndarray, signals: Signals) -> tuple[Batch, Outputs]: ...


@dataclass(frozen=True)
class Trainer:
    objective: Objective
    source: Source
    batches: Batches
    settings: TrainingSettings

    def run(
        self,
        stages: Sequence[Stage],
        checkpoint: Path | None,
        log: Callable[[dict[str, float], int], None],
        validate: Callable[[], dict[str, float]],
    ) -> None:
        """Steps are numbered through all stages. Only logging and checkpoints wait for a GPU."""
        total = sum(stage.steps for stage in stages)
        log_every, validate_every = (math.ceil(total / n) for n in (_POINTS_ON_A_CURVE, _VALIDATIONS))
        pruned = any(stage.cuts for stage in stages)
        step, saved_state = load_checkpoint(checkpoint, self.objective, pruned) if checkpoint else (0, {})
        if step:
            note(f"Resuming from step {step:,} of {total:,}.")
        end, saved_at = 0, time.monotonic()
        self.objective.train()
        with progress("Training", total, step) as advance:
            for stage in stages:
                start, end = end, end + stage.steps
                optimiser = self.optimiser(saved_state if start < step < end else {})
                figures = []
                while step < end:
                    if stage.cut and step - start in stage.cuts:
                        log(stage.cut(len(stage.cuts) - stage.cuts.index(step - start)), step)
                        optimiser = self.optimiser({})
                    rate = stage.rate(step - start, self.settings.warmup)
                    figures.append(self.step(step, stage.losses, optimiser, rate))
                    step += 1
                    saving = step == end or time.monotonic() - saved_at > CHECKPOINT_EVERY_SECONDS
                    if saving or step % log_every == 0:
                        log(_means(figures, stage, step) | {"train/learning_rate": rate}, step)
                        figures = []
                    if step % validate_every == 0 or step == total:
                        self.objective.eval()
                        log(validate(), step)
                        self.objective.train()
                    if saving:
                        if checkpoint:
                            save_checkpoint(checkpoint, step, self.objective, optimiser)
                        saved_at = time.monotonic()
                    advance(1)
        self.objective.eval()

    def step(
        self, number: int, losses: Sequence[str], optimiser: torch.optim.Optimizer, rate: float
    ) -> Tensor:
        """One update. Returns the loss and then its terms, still on the device."""
        objective, device = self.objective, self.source.device
        batch, teacher = self.source.batch(self.batches.rows(number), objective.teacher_signals(losses))
        bf16 = trains_in_bf16(device, objective.student.dimensions.width)
        with torch.autocast(device.type, torch.bfloat16, enabled=bf16):
            loss, terms = objective(batch, teacher, losses)
        optimiser.zero_grad()
        loss.backward()
        groups = optimiser.param_groups
        torch.nn.utils.clip_grad_norm_(
            [p for g in groups for p in g["params"]], self.settings.clip, foreach=True
        )
        for group in groups:
            group["lr"] = rate
        optimiser.step()
        return torch.cat([loss.detach()[None], terms])

    def optimiser(self, state: dict[int, dict[str, Tensor]]) -> torch.optim.Optimizer:
        weights = [weight for weight in self.objective.parameters() if weight.requires_grad]
        groups = [
            {"params": [w for w in weights if w.ndim > 1], "weight_decay": self.settings.weight_decay},
            {"params": [w for w in weights if w.ndim <= 1], "weight_decay": 0.0},
        ]
        optimiser = torch.optim.AdamW(groups, fused=True)
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
        return optimiser

    def seconds_a_step(self, losses: Sequence[str]) -> float:
        """Timed on a copy, which leaves the weights and the random numbers as they were."""
        device = self.source.device
        trial = Trainer(copy.deepcopy(self.objective).train(), self.source, self.batches, self.settings)
        optimiser, seconds = trial.optimiser({}), list[float]()
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            while len(seconds) < 2 or (len(seconds) < 12 and sum(seconds[1:]) < 2):
                started = time.perf_counter()
                trial.step(len(seconds), losses, optimiser, 0.0).cpu()
                seconds.append(time.perf_counter() - started)
        return float(np.median(seconds[1:]))


def trains_in_bf16(device: torch.device, hidden_size: int) -> bool:
    """Whether products are in bf16. The weights and the optimiser stay in float32."""
    if device.type != "cpu":
        return has_bf16(device)
    capabilities: dict[str, bool] = getattr(torch.cpu, "get_capabilities", dict)()
    return hidden_size >= _BF16_FROM_WIDTH and bool(capabilities.get("avx512_bf16"))


def schedule(step: int, steps: int, warmup: float) -> float:
    """The share of the learning rate: up in a line over the warm-up, then down in a line towards zero."""
    rising = round(warmup * steps)
    return (step + 1) / rising if step < rising else (steps - step) / (steps - rising)


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    gpus = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    known = ["cpu", *(["cuda", *gpus] if gpus else [])]
    if name not in known:
        raise DecoctError(f"decoct cannot use the device {name!r} here. Give --device {' or '.join(known)}.")
    return torch.device(name)


def _means(figures: list[Tensor], stage: Stage, step: int) -> dict[str, float]:
    means = dict(zip(("loss", *stage.losses), torch.stack(figures).mean(0).tolist(), strict=True))
    if not math.isfinite(means["loss"]):
        raise Diverged(means["loss"], step, stage)
    return {f"train/{name}": mean for name, mean in means.items()}
