"""A student's distance from its teacher on rows that neither trained on: a steadier measure than accuracy."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

import decoct
from distill.losses.labels import auto_temperature
from distill.search.distance import distance as search_distance
from distill.teachers.backbone import load_backbone
from distill.teachers.labelling import Labeller
from distill.teachers.runtimes import TorchRuntime
from experiments.commands import EXAMPLES


def unseen_reviews() -> list[str]:
    """SST-2's teacher was trained on its whole training file, and dev must steer no choice."""
    return [row.text for row in decoct.data(EXAMPLES / "unlabelled-reviews.txt").examples]


def distance(student: Path, teacher: str, texts: Sequence[str]) -> float:
    """Returns the search's distance, from the float teacher and on these texts."""
    backbone = load_backbone(teacher)
    cached = partial(Labeller(backbone, TorchRuntime(backbone, torch.device("cpu"))).run, title="Scoring")
    theirs, ours = backbone.predictor().outputs(texts, cached), decoct.load(student).logits(texts)
    wanted, given = torch.from_numpy(theirs), torch.from_numpy(ours)
    return search_distance(backbone.task, [(given, wanted, None)], auto_temperature(wanted))
