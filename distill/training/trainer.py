"""The one training loop: a run is stages, a stage is steps. A run that resumes ends with the same weights."""

import copy
import math
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from compress.errors import DecoctError
from compress.model.outputs import Outputs, Signals
from distill.config.sections import TrainingSettings
from distill.data.batches import Batch, BatchSampler
from distill.host.allocation import is_out_of_memory
from distill.host.devices import autocast, has_bf16_matmul, trains_in_bf16
from distill.host.processes import SINGLE_PROCESS, ProcessGroup
from distill.host.progress import note, progress, warn
from distill.losses.objective import Objective
from distill.training.checkpoint import State, broadcast_state, load_checkpoint, save_checkpoint
from distill.training.optimiser import Optimiser
from distill.training.pacing import Pacer
from distill.training.schedule import Stage

CHECKPOINT_EVERY_SECONDS = 60.0
# How often in a run the losses are logged, and the student validated.
_LOG_POINTS, _VALIDATIONS = 200, 10
Log = Callable[[dict[str, float], int], None]
Validate = Callable[[], dict[str, float]]


class Diverged(DecoctError):
    """The loss is no longer finite. `finding` is the message without the advice, which suits only one run."""

    def __init__(self, loss: float, step: int, stage: Stage, term: str = "") -> None:
        where = f", in the term {term}" if term else ""
        self.finding = f"Training diverged: the loss is {loss} at step {step:,}{where}."
        advice = (
            f"The learning rate, {stage.learning_rate:g}, is likely too high. Lower it with "
            f"--set stages.{stage.name}.learning_rate=..., and add --overwrite."
            if step > 1
            else "Nothing was learnt yet, so the likely cause is a loss's code or weight, or a huge label."
        )
        super().__init__(f"{self.finding} {advice}")


class Dataset(Protocol):
    """What the trainer reads: for any rows, the student's batch and the teacher's outputs, on one device."""

    @property
    def device(self) -> torch.device: ...

    def batch(self, rows: np.ndarray, signals: Signals) -> tuple[Batch, Outputs]: ...


@dataclass
class Trainer:
    """Trains an objective on a dataset, in one process or data-parallel in all of `group`.

    Each process accumulates the gradient of its share of a batch over `pieces` passes.
    """

    objective: Objective
    source: Dataset
    batches: BatchSampler
    settings: TrainingSettings
    group: ProcessGroup = SINGLE_PROCESS
    pieces: int = 1

    def run(
        self,
        stages: Sequence[Stage],
        checkpoint: Path | None,
        log: Log,
        validate: Validate | None = None,
        pacer: Pacer | None = None,
    ) -> None:
        """Trains through the stages, from the checkpoint if it exists. Steps are numbered across stages."""
        stages = list(stages)
        step, saved_state = self._resume(stages, checkpoint)
        monitor = _Monitor(self.objective, checkpoint, log, None if self.group.rank else validate, pacer)
        self.objective.train()
        with ExitStack() as bar:
            advance = bar.enter_context(progress("Training", _total_steps(stages), step))
            for number, stage in enumerate(stages):
                start = _total_steps(stages[:number])
                optimiser = self.optimiser(saved_state if start < step < start + stage.steps else {})
                while step < start + stage.steps:
                    if stage.cut and step - start in stage.pruning_steps:
                        # Its state and the gradients are thrice the size of the model that is to be replaced.
                        optimiser.zero_grad()
                        optimiser.state.clear()
                        if not self.group.rank:
                            log(
                                stage.cut(len(stage.pruning_steps) - stage.pruning_steps.index(step - start)),
                                step,
                            )
                        broadcast_state(self.group, step, self.objective, {}, pruned=True)
                        optimiser = self.optimiser({})

                    rate = stage.rate(step - start, self.settings.warmup)
                    monitor.losses.append(self.step(step, stage.losses, optimiser, rate))
                    step += 1
                    advance(1)

                    length = self._paced_length(pacer, number, stage, step - start)
                    if length != stage.steps:
                        stage = stages[number] = stage.resized(step - start, length)
                        bar.close()
                        if pacer:
                            pacer.on_change(stages)
                        advance = bar.enter_context(progress("Training", _total_steps(stages), step))

                    ends_stage = step == start + stage.steps
                    monitor.after_step(step, _total_steps(stages), stage, ends_stage, rate, optimiser)
        self.objective.eval()

    def _resume(self, stages: Sequence[Stage], checkpoint: Path | None) -> tuple[int, State]:
        """Restores the checkpoint in every process. Returns the steps done and the optimiser's state."""
        pruned = any(stage.pruning_steps for stage in stages)
        step, state = load_checkpoint(checkpoint, self.objective, pruned) if checkpoint else (0, {})
        step, state = broadcast_state(self.group, step, self.objective, state, pruned)
        if step:
            note(f"Resuming from step {step:,} of {_total_steps(stages):,}.")
        return step, state

    def _paced_length(self, pacer: Pacer | None, number: int, stage: Stage, step: int) -> int:
        """Returns the stage's new length. Only the first process has a pacer; all must agree."""
        change = torch.tensor(pacer.length(number, stage, step) - stage.steps if pacer else 0)
        self.group.add_up([change])
        return stage.steps + int(change)

    def step(self, number: int, losses: Sequence[str], optimiser: Optimiser, rate: float) -> Tensor:
        """Makes one update. Returns the loss and then its terms, still on the device."""
        if self.group.rank:
            # Only the first process has a checkpoint to keep its random state in.
            torch.manual_seed(hash((self.settings.seed, number, self.group.rank)))
        values = self._accumulate_gradients(self.batches.rows(number), losses)
        weights = [weight for group in optimiser.param_groups for weight in group["params"]]
        self.group.add_up([values, *(weight.grad for weight in weights if weight.grad is not None)])
        torch.nn.utils.clip_grad_norm_(weights, self.settings.clip, foreach=values.device.type != "mps")
        for group in optimiser.param_groups:
            group["lr"] = rate
        optimiser.step()
        return values

    def _accumulate_gradients(self, rows: np.ndarray, losses: Sequence[str]) -> Tensor:
        """Backpropagates this process's share of the rows; if memory runs out, again in more pieces."""
        own = rows[self.group.rank :: self.group.size]
        while True:
            self.objective.zero_grad()
            pieces = np.array_split(own, max(1, min(self.pieces, len(own))))
            try:
                return torch.stack([self._backward(piece, rows, losses) for piece in pieces]).sum(0)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
            if len(pieces) >= len(own):
                raise DecoctError(
                    "Out of memory, even for one row. Lower data.max_length, or take a smaller student."
                )
            self.pieces = 2 * len(pieces)
            warn(f"Out of memory. Each batch is now taken in {self.pieces} pieces, for the same update.")

    def _backward(self, piece: np.ndarray, rows: np.ndarray, losses: Sequence[str]) -> Tensor:
        lengths = self.batches.lengths
        shares = (
            self.objective.shares(losses, lengths[piece], lengths[rows]) if len(piece) < len(rows) else ()
        )
        # A process with no rows takes one at no weight, so that all have gradients for the same tensors.
        taken = piece if len(piece) else rows[:1]
        batch, teacher = self.source.batch(taken, self.objective.teacher_signals(losses))
        device = self.source.device
        with autocast(device, trains_in_bf16(device, self.objective.student.dimensions.width)):
            loss, terms = self.objective(batch, teacher, losses, shares)
        loss.backward()
        return torch.cat([loss.detach()[None], terms])

    def optimiser(self, state: State) -> Optimiser:
        # Only gradients are shared, so every process must make the same update of them.
        [lacks_bf16] = self.group.any(np.array([not has_bf16_matmul(self.source.device)]))
        optimiser = Optimiser(
            self.objective, self.settings.optimiser, self.settings.weight_decay, not lacks_bf16
        )
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
        return optimiser

    def measure_step_seconds(self, losses: Sequence[str], patience: float = 0.0, most: int = 0) -> float:
        """Times training steps on a copy, which leaves the weights and the random state as they were.

        After one step to warm up, it times a few, or as many as `patience` seconds allow, up to `most`.
        """
        device = self.source.device
        trial = Trainer(copy.deepcopy(self.objective).train(), self.source, self.batches, self.settings)
        optimiser = trial.optimiser({})
        seconds: list[float] = []
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            while (len(seconds) < 12 and sum(seconds[1:]) < 2) or (
                len(seconds) < most and sum(seconds[1:]) < patience
            ):
                started = time.perf_counter()
                trial.step(len(seconds), losses, optimiser, 0.0).cpu()
                seconds.append(time.perf_counter() - started)
        return float(np.mean(seconds[1:]))

    def measure_speed(self) -> float:
        """Returns the tokens a second of a few steps with every loss. It changes the random state."""
        losses, optimiser, tokens = list(self.objective.train().terms), self.optimiser({}), 0
        self.step(0, losses, optimiser, 0.0).cpu()
        started = time.perf_counter()
        for number in range(1, 4):
            self.step(number, losses, optimiser, 0.0).cpu()
            tokens += int(self.batches.lengths[self.batches.rows(number)].sum())
        return tokens / (time.perf_counter() - started)


@dataclass
class _Monitor:
    """Logs the losses, validates and saves checkpoints, each when it is due. Only this waits for a GPU."""

    objective: Objective
    checkpoint: Path | None
    log: Log
    validate: Validate | None
    pacer: Pacer | None

    def __post_init__(self) -> None:
        self.losses: list[Tensor] = []  # of each step since the last log
        self._saved_at = time.monotonic()
        self._validation_seconds = 0.0

    def after_step(
        self, step: int, total: int, stage: Stage, ends_stage: bool, rate: float, optimiser: Optimiser
    ) -> None:
        is_stale = time.monotonic() - self._saved_at > CHECKPOINT_EVERY_SECONDS
        saving = ends_stage or is_stale or step == stage.pause
        # Logging checks the losses, so a model that has diverged is never saved.
        if saving or step % math.ceil(total / _LOG_POINTS) == 0:
            self.log(_mean_losses(self.losses, stage, step) | {"train/learning_rate": rate}, step)
            self.losses = []
        due = step % math.ceil((stage.whole.steps if stage.whole else total) / _VALIDATIONS) == 0
        affordable = not self.pacer or self.pacer.allows_validating(self._validation_seconds)
        if self.validate and (step == total or (due and affordable)):
            started = time.monotonic()
            self.objective.eval()
            self.log(self.validate(), step)
            self.objective.train()
            self._validation_seconds += time.monotonic() - started
        if saving:
            # Training goes on from the pause, and not from the cooldown after it.
            if self.checkpoint and step <= (stage.pause or step):
                save_checkpoint(self.checkpoint, step, self.objective, optimiser)
            self._saved_at = time.monotonic()


def _total_steps(stages: Sequence[Stage]) -> int:
    return sum(stage.steps for stage in stages)


def _mean_losses(losses: list[Tensor], stage: Stage, step: int) -> dict[str, float]:
    """Averages the losses of the steps up to `step`. Raises `Diverged` at the first that is not finite."""
    table = torch.stack(losses).cpu()
    for at, (loss, *terms) in enumerate(table.tolist(), step - len(table) + 1):
        if not math.isfinite(loss):
            named = [name for name, term in zip(stage.losses, terms, strict=True) if not math.isfinite(term)]
            raise Diverged(loss, at, stage, named[0] if len(named) == 1 else "")
    means = zip(("loss", *stage.losses), table.mean(0).tolist(), strict=True)
    return {f"train/{name}": mean for name, mean in means}
