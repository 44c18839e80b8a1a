from compress.bench import latency


def test_each_model_is_timed_on_every_text_equally(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(latency.time, "perf_counter", lambda: now[0])

    def model(seconds_a_character):
        return lambda text: now.append(now.pop() + seconds_a_character * len(text))

    slow, quick = latency.compare([model(1), model(2**-10)], ["a", "bbb", "c" * 20])

    assert (slow.p50_ms, slow.p95_ms) == (3000, 20_000)
    assert (quick.p50_ms, quick.p95_ms) == (3000 / 1024, 20_000 / 1024)
