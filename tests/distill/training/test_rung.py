from pathlib import Path

import pytest

from distill.training.rung import Rung
from distill.training.schedule import Stage

WHOLE = Stage("main", ("soft",), 200, 0.01)


def rates(stage):
    return [stage.rate(step, 0.05) for step in range(stage.steps)]


def test_an_early_rung_follows_the_whole_schedule_and_then_cools_down():
    paused = Rung(Path(), 0, 0.2, is_last=False).applied_to(WHOLE)

    assert (paused.pause, rates(paused)[:40]) == (40, rates(WHOLE)[:40])
    assert rates(paused)[40:] == pytest.approx([rates(WHOLE)[39] * left / 11 for left in range(10, 0, -1)])


@pytest.mark.parametrize("end", [0.5, 1, 3])
def test_the_last_rung_keeps_the_rates_that_were_used_and_decays_until_its_end(end):
    rung = Rung(Path(), 0.2, end, is_last=True)
    last = rung.applied_to(WHOLE)

    assert (last.steps, rates(last)[:40]) == (200 * end, rates(WHOLE)[:40])
    assert rates(last)[40:] == sorted(rates(last)[40:], reverse=True) and rates(last)[-1] < 2e-4
    assert rung.applied_to(last) == last
