"""A student's distance from its teacher on rows that neither trained on: a steadier measure than accuracy."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from scipy.special import rel_entr, softmax

import decoct
from distill.losses.labels import auto_temperature
from distill.teachers.backbone import load_backbone
from distill.teachers.labelling import Labeller
from distill.teachers.runtimes import TorchRuntime
from experiments.commands import EXAMPLES


def unseen_reviews() -> list[str]:
    """SST-2's teacher was trained on its whole training file, and dev must steer no choice."""
    return [row.text for row in decoct.data(EXAMPLES / "unlabelled-reviews.txt").examples]


def distance(student: Path, teacher: str, texts: Sequence[str]) -> float:
    """Returns 100 times the mean KL from the float teacher, softened by its `auto` temperature.

    Calibration has scaled the student's logits, so they get the temperature that suits them best.
    """
    backbone = load_backbone(teacher)
    cached = partial(Labeller(backbone, TorchRuntime(backbone, torch.device("cpu"))).run, title="Scoring")
    theirs, ours = backbone.predictor().outputs(texts, cached), decoct.load(student).logits(texts)
    wanted = softmax(theirs / auto_temperature(torch.from_numpy(theirs)), axis=1)

    def divergence(log_temperature: float) -> float:
        return float(rel_entr(wanted, softmax(ours / np.exp(log_temperature), axis=1)).sum(1).mean())

    return round(100 * minimize_scalar(divergence, bounds=(-2, 4)).fun, 3)
