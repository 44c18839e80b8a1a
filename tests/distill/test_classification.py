import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import accuracy_score

from distill.tasks.classification import score

RANDOM = np.random.default_rng(0)
STUDENT, TEACHER, GOLD = RANDOM.random((90, 3)), RANDOM.random((90, 3)), RANDOM.integers(-1, 3, 90)


def test_accuracy_is_scikit_learns_on_the_labelled_rows_and_its_interval_scipys():
    result, kept = score(STUDENT, GOLD, TEACHER), GOLD >= 0

    assert (result.metric, result.rows) == ("accuracy", kept.sum())
    assert result.score == accuracy_score(GOLD[kept], STUDENT[kept].argmax(1))
    assert result.teacher_score == accuracy_score(GOLD[kept], TEACHER[kept].argmax(1))
    assert result.agreement == accuracy_score(TEACHER.argmax(1), STUDENT.argmax(1))
    expected = binomtest(round(result.score * result.rows), result.rows).proportion_ci(method="wilson")
    assert result.interval == pytest.approx(tuple(expected), abs=1e-6)


def test_without_gold_labels_the_score_is_called_agreement():
    result = score(STUDENT, np.full(90, -1), TEACHER)
    assert (result.metric, result.score, result.rows) == (
        "agreement",
        score(STUDENT, GOLD, TEACHER).agreement,
        90,
    )
