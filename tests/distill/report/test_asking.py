import pytest

from distill.report.asking import asking_notes
from distill.report.shortfalls import in_quotes

ASKING = {"training_answers": 1800, "gold_rows": 0, "max_calls": 2000, "calls": 2000, "new_calls": 2000}
ASKING |= {"refused": 0, "malformed": 0, "unasked_rows": 5000, "unseen_labels": ["rare"]}
ASKING |= {"curve_metric": "agreement", "curve": [[1000, 0.8], [2000, 0.9]]}


@pytest.mark.parametrize(
    ("rows", "difference", "low", "verdict"),
    [
        (200, 0.1, 0.04, "More calls would likely pay"),
        (200, 0.02, -0.01, "More calls may pay"),
        (200, 0.005, -0.02, "More calls are unlikely to pay"),
        (20, 0.0, -0.1, "There are too few validation rows"),
    ],
)
def test_the_verdict_on_more_calls_allows_for_noise(rows, difference, low, verdict):
    gain = {"from_calls": 1000, "rows": rows, "difference": difference, "interval": [low, 0.2]}

    *_, unseen, last = asking_notes(ASKING | {"gain": gain}, in_quotes)

    assert last.startswith(verdict)
    assert unseen.startswith("No training row was labelled 'rare'")
