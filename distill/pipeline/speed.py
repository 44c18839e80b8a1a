"""Estimates how fast a student trains and is exported, before there is a dataset to time real steps on."""

import time

import numpy as np
import torch

from compress import cost
from compress.model.config import StudentConfig
from distill.data.batches import Batch
from distill.data.tokens import Ragged
from distill.host.devices import autocast, synchronize, trains_in_bf16
from distill.losses.objective import Objective

# A whole step, with its losses and its optimiser, over the student's forward and backward passes alone.
_STEP_OVERHEAD = 1.6
# The tokens of a timed pass: of a small student or on a GPU, and of a large one on a CPU.
_PASS_TOKENS, _LARGE_PASS_TOKENS = 2048, 256
# The parameters that are exported in a second, and the tokens that the teacher reads as it is timed.
_EXPORTED_PER_SECOND, _TIMED_TOKENS = 2e6, 3500


def training_speed(
    objective: Objective, sample: Ragged, device: torch.device, length_ratio: float = 1.0
) -> float:
    """Estimates tokens a second, on rows as long as the one that an average token of `sample` is in.

    For a generator with sources, `length_ratio` is a target's length over its source's.
    """
    student = objective.to(device).eval().student
    student.eval_for_gradients()
    length = min(int((sample.lengths**2).sum() // sample.tokens), student.config.max_length)
    tokens = (
        _PASS_TOKENS if device.type != "cpu" or cost.flops(student.config, 1) < 2e6 else _LARGE_PASS_TOKENS
    )
    ids = torch.zeros((max(1, tokens // length), length), dtype=torch.int64, device=device)
    seconds = []
    for _ in range(3):
        started = time.perf_counter()
        with autocast(device, trains_in_bf16(device, student.config.hidden_size)):
            loss = _stand_in_loss(objective, ids, length_ratio)
        loss.backward()
        synchronize(device)
        seconds.append(time.perf_counter() - started)
    objective.eval().zero_grad()
    # The first pass warms up. The quickest of the others would hide that the machine is busy.
    return ids.numel() / (float(np.mean(seconds[1:])) * _STEP_OVERHEAD)


def export_seconds(student: StudentConfig, teacher_speed: float) -> float:
    """Guesses generously at calibrating and exporting the student, and timing it beside the teacher."""
    exporting = (8 if student.prototypes else 4) + cost.parameters(student) / _EXPORTED_PER_SECOND
    return exporting + min(2 + _TIMED_TOKENS / teacher_speed, 30)


def _stand_in_loss(objective: Objective, ids: torch.Tensor, length_ratio: float) -> torch.Tensor:
    """A scalar that takes the same passes through the student as the real loss, and needs no teacher."""
    student, mask, self_supervised = objective.student, ids == 0, objective.self_supervised.values()
    spec = student.config.task
    terms = [
        loss.compute(student, Batch(ids + loss.tokens.ordinary[0], mask, ids[:, 0]))
        for loss in self_supervised
    ]
    if len(terms) < len(objective.terms):
        if spec.has_source:
            outputs = student(ids[:, : max(1, round(length_ratio * ids.shape[1]))], mask, source=(ids, mask))
        else:
            outputs = student(ids, mask)
        terms.append((outputs.log_probabilities if spec.generates else outputs.logits).sum().float())
    return torch.stack(terms).sum()
