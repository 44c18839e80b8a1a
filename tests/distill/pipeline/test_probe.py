import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from compress.task import TaskSpec
from distill.pipeline.assistant.probe import Probe, propagated, unit_vectors

CLASSES, LABELS = TaskSpec("classification"), TaskSpec("multi-label")


def clusters(sizes, spread=0.5):
    generator = torch.Generator().manual_seed(0)
    classes = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    centres = torch.randn(len(sizes), 16, generator=generator)
    vectors = unit_vectors(centres[classes] + spread * torch.randn(len(classes), 16, generator=generator))
    return vectors, classes, torch.eye(len(sizes))[classes]


def test_the_probe_is_scikit_learns_logistic_regression():
    vectors, classes, targets = clusters([40] * 4, spread=2)

    expected = LogisticRegression(C=10, tol=1e-8).fit(vectors, classes).predict_proba(vectors)
    probe = Probe.fit(CLASSES, vectors, targets)

    np.testing.assert_allclose(probe.probabilities(vectors), expected, atol=5e-3)
    best = np.sort(expected)
    np.testing.assert_allclose(probe.margins(vectors), best[:, -1] - best[:, -2], atol=1e-2)


def test_with_several_labels_each_has_its_own_regression():
    vectors, classes, _ = clusters([40] * 4, spread=2)
    targets = torch.stack([classes < 2, classes % 2 == 0], 1).float()

    found = Probe.fit(LABELS, vectors, targets).probabilities(vectors)

    for label in range(2):
        model = LogisticRegression(C=10, tol=1e-8).fit(vectors, targets[:, label])
        np.testing.assert_allclose(found[:, label], model.predict_proba(vectors)[:, 1], atol=5e-3)


@pytest.mark.parametrize("task", [CLASSES, LABELS])
def test_spreading_labels_every_row_and_outvotes_stray_answers(task):
    vectors, classes, targets = clusters([100] * 3)
    targets[::30] = targets[::30].roll(1, 1)
    targets[torch.arange(len(targets)) % 3 > 0] = torch.nan
    known = ~targets[:, 0].isnan()

    spread = propagated(Probe.fit(task, vectors[known], targets[known]), vectors, targets)

    is_right = spread.argmax(1) == classes
    assert is_right[~known].float().mean() >= 0.98
    assert is_right[::30].float().mean() >= 0.8


def test_spreading_keeps_a_label_that_has_fewer_rows_than_a_neighbourhood():
    vectors, classes, targets = clusters([200, 200, 3])

    spread = propagated(Probe.fit(CLASSES, vectors, targets), vectors, targets)

    assert torch.equal(spread.argmax(1), classes)
