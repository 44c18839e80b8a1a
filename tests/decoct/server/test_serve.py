"""`decoct serve` over real connections: answers, refusals, metrics, the page, and the command itself."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from queue import Queue
from types import SimpleNamespace

import pytest

import decoct
from compress.runtime.classifier import Classifier
from tests import browser, saved_models
from tests.decoct.server.clients import JSON, call, metrics, predict, serving, stand_in
from tests.places import RELEASED

pytestmark = pytest.mark.slow

TEXTS = ["the film is good", "", None, "naïve 映画 \ud83d", "the plot is dull , and " * 200]


@pytest.fixture(scope="module")
def server(student):
    with serving(student, max_rows=200, max_bytes=20_000, allow_host="Models.example") as running:
        yield running


def from_student(model, texts, **options):
    return [answer | {"source": "student"} for answer in decoct.load(model, **options).predict(texts)]


def described_keys(server):
    return set(call(server, "/openapi.json")[1]["components"]["schemas"]["Prediction"]["properties"])


def test_open_gives_the_browser_an_address_that_answers(student, monkeypatch):
    opened = Queue()
    monkeypatch.setattr("webbrowser.open", opened.put)

    with serving(student, open=True) as server:
        assert opened.get(timeout=30) == server.address
        assert call(server, "/health")[1] == {"status": "ok"}


@pytest.mark.parametrize("name", ["format-1", "format-2", "format-4"])
def test_a_stored_classifier_tagger_and_translator_answer_as_loaded_and_claim_no_trust(name):
    with serving(RELEASED / name) as server:
        answers = predict(server, TEXTS)

        assert answers == from_student(RELEASED / name, TEXTS)
        assert described_keys(server) == set(answers[0])
        assert "trusted" not in answers[0] and not [name for name in metrics(server) if "trust" in name]


@pytest.mark.parametrize(
    ("task", "save"),
    [
        ("embedding", partial(saved_models.classifier, task="embedding")),
        ("regression", partial(saved_models.classifier, labels=["LABEL_0"])),
        ("multi-label", partial(saved_models.classifier, problem_type="multi_label_classification")),
        ("question-answering", partial(saved_models.classifier, task="question-answering")),
        ("language-model", partial(saved_models.generator, family="gpt2")),
    ],
)
def test_every_other_task_answers_as_loaded_and_as_described(task, save, tmp_path):
    save(tmp_path)
    with serving(tmp_path, task=task) as server:
        single, pair = ["the film"], [["the film", "the plot is dull"]]
        texts = {"texts": single, "pairs": pair, "either": single + pair}[call(server, "/info")[1]["reads"]]
        answers = predict(server, [*texts, None])

        assert answers == from_student(tmp_path, [*texts, None], task=task)
        assert described_keys(server) == {key for answer in answers for key in answer}


def test_many_clients_each_get_their_own_answers_in_order(server, student, rows):
    texts = [*rows.trusted, *TEXTS, *rows.untrusted]
    batches = [texts[start : start + size] for size in (0, 1, 9, 100) for start in range(0, 48, 6)]
    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(lambda batch: predict(server, batch), batches))

    for found, batch in zip(answers, batches, strict=True):
        assert found == [pytest.approx(each, abs=1e-3) for each in from_student(student, batch)]


@pytest.mark.parametrize(
    ("body", "headers", "status", "words"),
    [
        ('{"texts": [', JSON, 422, "not valid JSON, at character 11"),
        (b"\xff\xfe\xfd", JSON, 422, "UTF-8"),
        ("[]", JSON, 422, "no list of texts"),
        ("[" * 10_000, JSON, 422, "cannot be read"),
        ({"texts": "good"}, JSON, 422, "no list of texts"),
        ({"texts": [], "top_k": 2}, JSON, 422, "'top_k' is unknown"),
        ({"texts": ["good", 3]}, JSON, 422, "texts[1]: A model reads text, and was given 3"),
        ({"texts": [["a", "b"]]}, JSON, 422, "texts[0]"),
        ({"texts": ["a"] * 201}, JSON, 413, "200 rows"),
        ({"texts": ["a" * 20_000]}, JSON, 413, "20,000 bytes"),
        pytest.param(bytes(20_000_000), JSON | {"Connection": "close"}, 413, "20,000 bytes", id="closing"),
        ((b'{"texts": ["', b"a" * 20_000, b'"]}'), JSON, 413, "20,000 bytes"),
        ({"texts": []}, {"Content-Type": "text/plain"}, 415, "application/json"),
        ({"texts": []}, JSON | {"Origin": "http://other.example"}, 403, "another site"),
        ({"texts": []}, JSON | {"Origin": "null"}, 403, "another site"),
        ({"texts": []}, JSON | {"Sec-Fetch-Site": "same-site"}, 403, "another site"),
        ({"texts": []}, JSON | {"Host": "localhost.other.example"}, 400, "--allow-host"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_is_told_why(server, body, headers, status, words):
    found, error = call(server, "/predict", body, headers)

    assert (found, words in error["detail"]) == (status, True)


@pytest.mark.parametrize("host", ["localhost:1", "[::1]:1", "models.EXAMPLE"])
def test_its_own_names_and_origin_pass(server, host):
    headers = {"Host": host, "Origin": f"http://{host}", "Content-Type": "application/json; charset=utf-8"}

    assert call(server, "/predict", {"texts": []}, headers) == (200, {"predictions": []})


def test_it_is_on_loopback_and_has_no_pages_from_a_cdn(server):
    assert server.address.startswith("http://127.0.0.1:")
    assert call(server, "/health") == (200, {"status": "ok"})
    assert [call(server, path)[0] for path in ("/docs", "/redoc")] == [404, 404]
    assert set(call(server, "/openapi.json")[1]["paths"]) == {"/predict", "/health", "/info", "/metrics"}


def test_a_failure_of_the_model_is_one_requests_and_shows_nothing(server, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Classifier, "answers", lambda *_: 1 / 0)
        for size in (1, 20):
            status, error = call(server, "/predict", {"texts": ["good"] * size})
            assert (status, "division" in error["detail"]) == (500, False)

    assert len(predict(server, ["good"] * 20)) == 20


def test_the_trusted_share_follows_the_latest_rows_and_leaves_out_blank_ones(student, rows):
    with serving(student) as server:
        assert "trusted_share" not in metrics(server)
        predict(server, [*rows.trusted[:3], rows.untrusted[0], ""])
        call(server, "/predict", {"texts": 1})
        first = metrics(server)
        predict(server, rows.untrusted[:1] * 1000)
        drifted = metrics(server)

    assert (first["trusted_share"], first["trusted_rows_total"], first["untrusted_rows_total"]) == (
        0.75,
        3,
        1,
    )
    assert first['requests_total{status="200"}'] == first['requests_total{status="422"}'] == 1
    assert (first['rows_total{source="student"}'], first['request_seconds_bucket{le="+Inf"}']) == (5, 2)
    assert first['labels_total{label="POSITIVE"}'] + first['labels_total{label="NEGATIVE"}'] == 4
    assert (drifted["trusted_share"], drifted["trusted_rows_total"]) == (0, 3)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"port": 70_000}, "--port must be"),
        ({"host": ""}, "--host is empty"),
        ({"max_rows": 0}, "--max-rows must be"),
        ({"allow_host": "*"}, "takes one name"),
        ({"fallback_timeout": 0}, "above 0"),
    ],
)
def test_a_bad_setting_is_refused(student, options, words):
    with pytest.raises(decoct.DecoctError, match=words):
        decoct.serve(student, **{"port": 0, "background": True} | options)


def test_a_port_in_use_is_refused_before_the_model_is_opened(server):
    with pytest.raises(decoct.DecoctError, match="Choose another --port"):
        decoct.serve("./no-such-model", port=int(server.address.rpartition(":")[2]))


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGTERM")
def test_the_command_needs_no_torch_and_finishes_its_requests_when_terminated(student, rows):
    script = "import sys; sys.modules['torch'] = None; from decoct.cli import main; main()"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with stand_in() as teacher, ThreadPoolExecutor(1) as pool:
        flags = ["--port", "0", "--fallback", teacher.address]
        process = subprocess.Popen([sys.executable, "-c", script, "serve", student, *flags], **pipes)
        try:
            server = SimpleNamespace(address=process.stdout.readline().strip())
            teacher.open.clear()
            waiting = pool.submit(predict, server, rows.untrusted[:1])
            assert teacher.reached.wait(30)
            process.send_signal(signal.SIGTERM)
            with pytest.raises(ConnectionError):
                while True:
                    call(server, "/health")
            teacher.open.set()

            assert waiting.result()[0]["source"] == "fallback"
            assert process.communicate(timeout=30) == ("", f"Serving {student}. Ctrl-C stops it.\n")
            assert process.returncode == 0
        finally:
            process.kill()


def test_the_page_answers_keeps_text_as_text_and_asks_nothing_outside(student, rows):
    with (
        stand_in() as teacher,
        serving(student, fallback=teacher.address) as server,
        browser.chromium() as chromium,
        browser.visit(chromium, server.address) as tab,
    ):
        markup = "<b>bold</b>"
        teacher.answer |= {"score": markup}
        for text, shown in [(rows.trusted[0], "Trusted."), ("", "No text"), (rows.untrusted[0], markup)]:
            tab.page.get_by_label("Text", exact=True).fill(text)
            tab.page.get_by_role("button").click()
            tab.page.get_by_text(shown).wait_for()

        assert "the fallback answered" in tab.page.inner_text("#verdict")
        assert (tab.page.locator("b").count(), tab.errors, tab.outside_requests) == (0, [], [])
