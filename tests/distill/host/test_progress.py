from types import SimpleNamespace

from distill.host import progress


def test_a_slow_first_step_does_not_set_the_time_left(monkeypatch, capsys):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    with progress.progress("Training", 100) as advance:
        for seconds in [60] + [1] * 20:
            clock.now += seconds
            advance(1)
    assert capsys.readouterr().err == "Training: 21%, 79 s left\n"
