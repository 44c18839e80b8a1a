import numpy as np
import pytest
import torch
from scipy.optimize import minimize_scalar
from scipy.special import rel_entr, softmax

from compress.errors import DecoctError
from compress.task import SINGLE_LABEL, TaskSpec
from distill.search.distance import distance


def logits(seed, *shape):
    return 3 * torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def test_it_is_scipys_divergence_at_the_students_best_temperature():
    theirs = logits(0, 200, 5)
    ours = 0.4 * (theirs + logits(1, 200, 5) / 2)

    def divergence(temperature):
        return rel_entr(softmax(theirs.numpy() / 2, 1), softmax(ours.numpy() / temperature, 1)).sum(1).mean()

    batches = [(ours[rows], theirs[rows], None) for rows in np.split(np.arange(200), [30])]
    expected = 100 * minimize_scalar(divergence, bounds=(0.1, 10)).fun
    assert distance(SINGLE_LABEL, batches, 2) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("task", "shape"),
    [
        ("classification", (50, 4)),
        ("multi-label", (50, 4)),
        ("tagging", (9, 7, 4)),
        ("question-answering", (9, 7, 2)),
    ],
)
def test_calibration_adds_no_distance_and_other_answers_do(task, shape):
    theirs, mask = logits(0, *shape), torch.ones(shape[:2], dtype=torch.bool)

    assert distance(TaskSpec(task), [(theirs / 2.5 + 0.7, theirs, mask)], 2) < 0.01
    assert distance(TaskSpec(task), [(logits(1, *shape), theirs, mask)], 2) > 10


def test_a_student_that_gives_nan_is_not_the_nearest():
    with pytest.raises(DecoctError, match="not finite"):
        distance(SINGLE_LABEL, [(torch.full((3, 2), torch.nan), logits(0, 3, 2), None)], 2)
