"""A chat teacher's requests, and the faults of servers, shown by a stand-in."""

import base64
import logging
import re
import signal
import subprocess
import sys
import threading
import time
import traceback
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from compress.errors import DecoctError
from distill.readers.label_set import LabelSet
from distill.teachers.answers import chat_client
from distill.teachers.answers.chat import ChatSource
from distill.teachers.answers.source import MALFORMED, REFUSED, Answer, Demonstration
from tests.chat_server import HANG_UP, Reply, chat_server, completion, error
from tests.servers import free_port

LABELS = LabelSet(("bad", "good"))
GOOD = Answer({"good": 1.0})
KEY = "sk-test-0123456789abcdef"


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(chat_client, "FIRST_WAIT_SECONDS", 0.001)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with chat_server(lambda text: "good") as stand_in:
        monkeypatch.setenv("OPENAI_BASE_URL", stand_in.url)
        yield stand_in


@pytest.fixture
def release():
    """An event that held requests wait for. It is set when the test ends, if not before."""
    event = threading.Event()
    yield event
    event.set()


def ask(texts=("fine",), labels=LABELS, **options):
    answers = dict(ChatSource("m", labels, **options).ask(texts))
    return [answers[place] for place in range(len(texts))]


def numbers(count):
    return [str(number) for number in range(count)]


def test_the_request(server):
    assert ask([("a", "b")], demonstrations=[Demonstration(("c", "d"), ("bad",))]) == [GOOD]

    [request] = server.requests
    assert (request.path, request.headers["authorization"]) == ("/v1/chat/completions", f"Bearer {KEY}")
    assert request.text == ("a", "b")
    assert request.body["messages"][2] == {"role": "assistant", "content": '{"label": "bad"}'}
    assert request.body.items() >= {"model": "m", "temperature": 0, "top_logprobs": 20}.items()
    schema = request.body["response_format"]["json_schema"]
    assert schema["strict"]
    assert schema["schema"]["properties"]["label"]["enum"] == ["bad", "good"]


@pytest.mark.parametrize(("count", "has_logprobs"), [(3, True), (150, False)])
def test_multi_label(server, count, has_logprobs):
    server.answer = str.split
    answers = ask(["0 2", ""], LabelSet(tuple(numbers(count)), multi_label=True))

    assert [[name for name, p in each.probabilities.items() if p] for each in answers] == [["0", "2"], []]
    assert ("logprobs" in server.requests[0].body) == has_logprobs


def test_describing_and_identifying_send_nothing(server, monkeypatch):
    source = ChatSource("m", LABELS)
    short, long = (source.describe_calls([text], 2000) for text in ("fine", "fine " * 800))
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{free_port()}/v1")

    assert "openai:m in at most 2,000 calls" in short
    assert server.url.split("/")[2] in short
    assert source.place == f"at {server.url.split('/')[2]}"
    # 800 words are about 1,000 tokens, 2,000 times over.
    assert re.search(r"about \d{3}k tokens in", short)
    assert re.search(r"about 2\.\d+M tokens in", long)
    assert ChatSource("m", LABELS, concurrency=2).fingerprint == source.fingerprint
    assert ChatSource("n", LABELS).fingerprint != source.fingerprint
    assert not server.requests


def test_requests_run_side_by_side_and_no_more(server):
    together = threading.Barrier(8, timeout=20)
    server.answer = lambda text: (together.wait(), "good" if int(text) % 2 else "bad")[1]

    assert ask(numbers(24)) == [Answer({"bad": 1.0}), GOOD] * 12
    assert server.most_in_flight == 8
    assert sorted(server.texts) == sorted(numbers(24))


def test_answers_come_as_they_arrive_and_requests_wait_for_the_reader(server, release):
    server.answer = lambda text: (text == "0" and release.wait(20), "good")[1]
    arrivals = ChatSource("m", LABELS, concurrency=2).ask(numbers(9))

    assert [next(arrivals)[0], next(arrivals)[0]] == [1, 2]
    time.sleep(0.1)
    assert set(server.texts) <= set(numbers(3))


def test_answers_in_flight_are_given_before_a_fatal_error(server):
    together = threading.Barrier(4, timeout=20)

    def answer(text):
        together.wait()
        if text == "0":
            return error(429, "You exceeded your current quota.", code="insufficient_quota")
        if text == "1":
            return error(429, "Slow down.", {"Retry-After": 600})
        time.sleep(0.5)
        return "good"

    server.answer, arrived = answer, {}
    with pytest.raises(DecoctError, match="quota"):
        arrived.update(ChatSource("m", LABELS, concurrency=4).ask(numbers(50)))

    assert arrived == {2: GOOD, 3: GOOD}
    assert len(server.requests) == 4


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_ctrl_c_does_not_wait_for_the_server(server, release):
    asked = threading.Event()
    server.answer = lambda text: (asked.set(), release.wait(120), "good")[2]
    code = """
import signal
from distill.teachers.answers.chat import ChatSource, LabelSet
signal.signal(signal.SIGINT, signal.default_int_handler)
list(ChatSource("m", LabelSet(("bad", "good"))).ask(["a", "b"]))
"""
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.PIPE) as process:
        try:
            assert asked.wait(60)
            process.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in process.communicate(timeout=10)[1]
        finally:
            process.kill()


def test_passing_faults_are_waited_out(server):
    server.script += [error(status, "Not now.") for status in (429, 500, 503, 408)]
    server.script += [HANG_UP, Reply(b"<html>Bad gateway</html>", 502), error(200, "Busy.", code=429)]

    assert ask() == [GOOD]
    assert len(server.requests) == 8


@pytest.mark.parametrize("headers", [{"Retry-After": 0.3}, {"Retry-After": 99, "Retry-After-Ms": 300}])
def test_retry_after_is_obeyed(server, headers):
    times = []
    server.script += [lambda _: (times.append(time.monotonic()), error(429, "Slow down.", headers))[1]]
    server.answer = lambda _: (times.append(time.monotonic()), "good")[1]

    assert ask() == [GOOD]
    assert 0.3 <= times[1] - times[0] < 20


def test_a_wait_of_hours_is_not_begun(server):
    date = format_datetime(datetime.now(UTC) + timedelta(hours=3), usegmt=True)
    server.script += [error(429, "Daily limit.", {"Retry-After": date})]

    with pytest.raises(DecoctError, match=r"Daily limit.*a wait of 3\.0 h"):
        ask()


def test_patience_ends(server, monkeypatch):
    monkeypatch.setattr(chat_client, "PATIENCE_SECONDS", 1.0)
    server.answer = lambda text: error(500, "Out of memory.")

    with pytest.raises(DecoctError, match="is not answering"):
        ask()
    assert len(server.requests) > 1


def test_a_row_that_always_breaks_the_server_is_left_out(server):
    source = ChatSource("m", LABELS, concurrency=2)
    failed, answered = threading.Event(), threading.Event()

    def answer(text):
        if text != "poison":
            failed.wait(20)
            return "good"
        failed.set()
        answered.wait(20)
        return error(500, "Failed to parse input")

    server.answer, answers = answer, {}
    for place, each in source.ask(["poison", "fine"]):
        answers[place] = each
        answered.set()

    assert answers == {0: Answer(None, REFUSED, "status 500: Failed to parse input"), 1: GOOD}


def test_a_timeout_bounds_the_whole_ask(server, release):
    server.answer = lambda text: (text != "0" and release.wait(60), "good")[1]
    source, arrived = ChatSource("m", LABELS, concurrency=2, timeout=1), {}
    source.connect()
    start = time.monotonic()

    with pytest.raises(DecoctError, match=r"not answer"):
        arrived.update(source.ask(numbers(40)))
    assert time.monotonic() - start < 5
    assert arrived == {0: GOOD}
    release.set()
    assert dict(source.ask(["1"])) == {0: GOOD}


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (error(401, "Incorrect API key provided.", code="invalid_api_key"), "refused the key"),
        (error(400, "API key not valid. Please pass a valid API key."), "refused the key"),
        (error(404, "model 'm' not found, try pulling it first"), "has no model m .*try pulling"),
        (error(400, "Invalid model name passed in model=m"), "has no model m"),
        (Reply(b"404 page not found", 404), "ends in /v1"),
        (error(429, "Check your plan.", type="insufficient_quota"), "quota .* is used up"),
        (error(402, "Pay first."), "quota .* is used up"),
        (error(403, "Country not supported."), "refused the request .*Country"),
        (Reply(b"", 307, {"Location": "/elsewhere"}), "status 307"),
    ],
)
def test_a_lasting_fault_stops_at_once(server, reply, cause):
    server.answer = lambda text: reply

    with pytest.raises(DecoctError, match=cause):
        ask(numbers(5), concurrency=1)
    assert len(server.requests) == 1


def test_a_server_that_has_stopped_is_named(monkeypatch):
    with chat_server() as stopped:
        monkeypatch.setenv("OPENAI_BASE_URL", stopped.url)

    with pytest.raises(DecoctError, match=f"Cannot reach {stopped.url.split('/')[2]}"):
        ask()


@pytest.mark.parametrize(
    ("reply", "problem", "detail"),
    [
        (None, REFUSED, "cannot help"),
        (completion("", "content_filter"), REFUSED, "content filter"),
        (error(400, "The prompt was filtered.", code="content_filter"), REFUSED, "filtered"),
        (error(400, "'max_tokens' is too large: the maximum context length is 512"), REFUSED, "512"),
        (error(429, "Request too large for m on tokens per min"), REFUSED, "too large"),
        (error(413, "Too big."), REFUSED, "413"),
        ("neutral", MALFORMED, "neutral"),
        (completion('{"label": "go', "length"), MALFORMED, "limit of tokens"),
        (completion("\x1b[2J"), MALFORMED, "\\x1b"),
        (Reply({"choices": []}), MALFORMED, "not a chat completion"),
        (Reply(b"<html>Welcome</html>"), MALFORMED, "Welcome"),
    ],
)
def test_a_rows_fault_leaves_only_that_row_unlabelled(server, reply, problem, detail):
    server.script += [reply]
    first, second = ask(["a", "b"], concurrency=1)

    assert (first.probabilities, first.problem, second) == (None, problem, GOOD)
    assert detail in first.detail
    assert server.texts == ["a", "b"]


@pytest.mark.parametrize(
    ("words", "read", "fingerprint", "is_cut"),
    [
        (5000, 3000, None, True),
        (4000, 4096, "fp_ollama", True),
        (4000, 4096, None, False),
        (4000, 4200, "fp_ollama", False),
        (4000, 0, None, False),
    ],
)
def test_a_prompt_that_was_silently_cut_gives_no_label(server, words, read, fingerprint, is_cut):
    usage = {"prompt_tokens": read}
    server.script += [completion('{"label": "good"}', usage=usage, system_fingerprint=fingerprint)]
    [answer] = ask(["word " * words])

    assert (answer != GOOD) == is_cut
    assert ("OLLAMA_CONTEXT_LENGTH" in answer.detail) == is_cut


def reasoning_model(request):
    if "max_tokens" in request.body:
        return error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    if "temperature" in request.body:
        return error(400, "Only the default (1) value is supported.", param="temperature")
    if "logprobs" in request.body:
        return error(403, "You are not allowed to request logprobs from this model")
    return "good" if request.body["max_completion_tokens"] > 2000 else completion("", "length")


def thinking_model(request):
    cut_short = completion("", "length", message={"reasoning": "Hmm."})
    return "good" if request.body["max_tokens"] > 2000 else cut_short


def few_logprobs(request):
    too_many = error(400, "Invalid value for 'top_logprobs': must be less than or equal to 5.")
    return "good" if request.body["top_logprobs"] <= 5 else too_many


def no_system_role(request):
    [first, *_] = request.body["messages"]
    is_whole = first["role"] == "user" and "- bad\n- good" in first["content"]
    return "good" if is_whole else error(400, "System role not supported")


def no_schema(request):
    refusal = error(400, "This response_format type is unavailable now")
    return refusal if "response_format" in request.body else "good"


@pytest.mark.parametrize("model", [reasoning_model, thinking_model, few_logprobs, no_system_role, no_schema])
def test_what_a_server_refuses_is_learnt_once(server, model, capsys):
    server.answer = lambda text: model
    source = ChatSource("m", LABELS)

    assert dict(source.ask(numbers(12))) == dict.fromkeys(range(12), GOOD)
    assert capsys.readouterr().err.count("refused the schema") == (model is no_schema)
    server.requests.clear()
    assert dict(source.ask(["again"])) == {0: GOOD}
    assert len(server.requests) == 1


@pytest.mark.parametrize("login", ["", "me:p%40ss-word@"])
@pytest.mark.parametrize("status", [200, 400, 401, 404, 503])
def test_no_secret_is_shown_even_if_the_server_echoes_it(server, monkeypatch, capsys, caplog, login, status):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url.replace("//", f"//{login}"))
    monkeypatch.setattr(chat_client, "PATIENCE_SECONDS", 30)
    caplog.set_level(logging.INFO)
    basic = base64.b64encode(b"me:p@ss-word").decode()
    secrets = ["sk-te", "cdef", *(["ss-word", basic] if login else [])]

    def echo(request):
        said = f"Got {request.headers['authorization']}, sk-te****cdef, {'p@ss-word' if login else ''}"
        # The last lies across the place where a long message is cut.
        said = said.ljust(290, ".") + KEY
        return completion(said) if status == 200 else error(status, said, {"Retry-After": 60})

    server.script += [echo]
    source = ChatSource("m", LABELS)
    try:
        shown = str(list(source.ask(["fine"])))
    except DecoctError as raised:
        assert raised.__context__ is None
        shown = "".join(traceback.format_exception_only(raised))
    shown += f"{source.identity} {source.describe_calls(['a'], 1)} {capsys.readouterr()} {caplog.text}"

    assert "[hidden]" in shown
    assert [secret for secret in secrets if secret in shown] == []
    assert server.requests[0].headers["authorization"] == (f"Basic {basic}" if login else f"Bearer {KEY}")


def test_a_local_server_needs_no_key_and_is_not_reached_through_a_proxy(server, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    with chat_server(lambda text: "bad") as proxy:
        monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1"))

        assert ask() == [GOOD]


def test_openai_needs_a_key_but_not_for_stored_answers(monkeypatch):
    for name in ("OPENAI_BASE_URL", "OPENAI_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    source = ChatSource("m", LABELS)

    assert source.fingerprint
    with pytest.raises(DecoctError, match="Set OPENAI_API_KEY"):
        source.describe_calls(["a"], 1)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OPENAI_BASE_URL", "127.0.0.1:8080"),
        ("OPENAI_BASE_URL", "http://me:secret/x@127.0.0.1/v1"),
        ("OPENAI_BASE_URL", "http://127.0.0.1/v1?key=secret"),
        ("OPENAI_API_KEY", "secret\nmore"),
    ],
)
def test_a_bad_variable_is_named_and_not_quoted(server, monkeypatch, name, value):
    monkeypatch.setenv(name, value)

    with pytest.raises(DecoctError, match=name) as raised:
        ChatSource("m", LABELS).connect()
    assert "secret" not in str(raised.value)


def test_bad_arguments_and_a_missing_extra(server, monkeypatch):
    with pytest.raises(DecoctError, match="Name the model"):
        ChatSource("", LABELS)
    with pytest.raises(DecoctError, match="1 or more"):
        ChatSource("m", LABELS, concurrency=0)
    monkeypatch.setitem(sys.modules, "openai", None)
    with pytest.raises(DecoctError, match="openai extra"):
        ChatSource("m", LABELS)
