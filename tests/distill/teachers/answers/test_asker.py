import functools
import os
import re
import signal
import stat
import subprocess
import sys

import numpy as np
import pytest

import decoct
from compress.errors import DecoctError
from distill.readers.label_set import LabelSet
from distill.teachers.answers.asker import Asker
from distill.teachers.answers.function import FunctionSource, teacher_function
from distill.teachers.answers.source import Answer, as_matrix
from distill.teachers.answers.store import store_path
from tests.chat_server import chat_server
from tests.places import ROOT
from tests.toy_teachers import LABELS, TEXTS, Recorder, sentiment

pytestmark = pytest.mark.usefixtures("fresh_home")

TWO, THREE = LabelSet(tuple(LABELS)), LabelSet(("a", "b", "c"))


def test_repeats_and_stored_texts_cost_no_call_and_the_limit_holds():
    teacher = Recorder()
    Asker(FunctionSource(teacher, TWO), 50).ask(TEXTS[:10] * 2)

    asker = Asker(FunctionSource(teacher, TWO), 30)
    asker.ask(TEXTS)

    assert teacher.asked == TEXTS[:40]
    assert asker.probabilities(TEXTS[:40]).argmax(1).tolist() == [
        LABELS.index(sentiment(t)) for t in TEXTS[:40]
    ]
    assert np.isnan(asker.probabilities(TEXTS[40:])).all()


def test_any_text_or_pair_is_found_again():
    texts = ["'; DROP TABLE answers; --", "nul\0byte", "lone \ud800", '["a", "b"]', ("a", "b"), "好吃"]
    teacher = Recorder(lambda text: "a")
    Asker(FunctionSource(teacher, THREE), 9).ask(texts)

    assert Asker(FunctionSource(teacher, THREE), 9).unasked([*texts, "new"]) == ["new"]
    assert teacher.asked == texts


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX permissions and signals")
@pytest.mark.slow
def test_after_kill_9_only_the_calls_in_flight_are_asked_again(monkeypatch):
    script = (
        "from distill.readers.label_set import LabelSet; from distill.teachers.answers.asker import Asker;"
        "from distill.teachers.answers.chat import ChatSource; import sys;"
        "Asker(ChatSource('m', LabelSet(('positive', 'negative')), concurrency=4), 999).ask(sys.argv[1:])"
    )
    command, victims = [sys.executable, "-c", script, *TEXTS[:100]], []

    def answer(text):
        if text == TEXTS[60] and victims:
            victims.pop().send_signal(signal.SIGKILL)
        return sentiment(text)

    with chat_server(answer) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        victims.append(killed := subprocess.Popen(command, cwd=ROOT))
        assert killed.wait() == -signal.SIGKILL
        subprocess.run(command, cwd=ROOT, check=True)

    assert set(server.texts) == set(TEXTS[:100])
    assert 100 < len(server.texts) <= 104
    assert stat.S_IMODE(store_path().stat().st_mode) == 0o600


def test_a_teacher_that_never_answers_is_stopped_early_and_asked_again_once_mended():
    teacher = Recorder(lambda text: "Sure! It is positive.")

    with pytest.raises(DecoctError, match=r"no usable answer.*Sure! It is positive"):
        Asker(FunctionSource(teacher, TWO), 500).ask(TEXTS)

    assert len(teacher.asked) < 30
    assert Asker(FunctionSource(teacher, TWO), 500).unasked(TEXTS) == TEXTS


def test_answers_are_deleted_only_when_their_teacher_is_named():
    Asker(FunctionSource(Recorder(), TWO), 5).ask(TEXTS)
    Asker(FunctionSource(lambda texts: ["a"] * len(texts), THREE), 5).ask(["a private remark"])
    decoct.cache(clear=True)
    with pytest.raises(DecoctError, match="Name the teacher"):
        decoct.answers(delete=True)

    decoct.answers("function:<lambda>", delete=True)

    assert [(each.name, each.answers) for each in decoct.answers()] == [("function:Recorder", 5)]
    assert b"private remark" not in store_path().read_bytes()


@pytest.mark.parametrize(
    ("returned", "expected"),
    [
        ("B", [0, 1, 0]),
        (np.str_("c"), [0, 0, 1]),
        ({"a": 0.6}, [0.6, 0.2, 0.2]),
        ({"a": np.float32(0.25), "b": 0.25, "c": 0}, [0.5, 0.5, 0]),
        (None, "refused"),
        ("d", "malformed"),
        (["a", "b"], "malformed"),
        ({"a": 3.2, "b": -1}, "malformed"),
        ({"a": float("nan")}, "malformed"),
        ({}, "malformed"),
    ],
)
def test_what_a_function_may_return(returned, expected):
    [(_, answer)] = FunctionSource(lambda texts: [returned], THREE).ask(["text"])

    if isinstance(expected, str):
        assert (answer.probabilities, answer.problem) == (None, expected)
    else:
        assert as_matrix([answer], THREE)[0] == pytest.approx(expected)


def test_a_label_with_a_low_confidence_is_still_the_answer():
    assert as_matrix([Answer({"negative": 0.3})], TWO).argmax() == LABELS.index("negative")


@pytest.mark.parametrize("returned", ["a", ["a"], None, {"a": 1, "b": 0}])
def test_a_function_must_answer_each_text(returned):
    with pytest.raises(DecoctError, match="an answer for each"):
        list(FunctionSource(lambda texts: returned, THREE).ask(["one", "two"]))


def _with_prompt(prompt):
    calls, seen = 0, []

    def label(texts):
        nonlocal calls
        calls += 1
        seen.extend(texts)
        return ["a" if prompt in text else "b" for text in texts]

    return label


class _Client:
    def __init__(self, model):
        self.model, self.calls = model, 0

    def __call__(self, texts):
        return self.label(texts) if self.calls < 100 else None

    def label(self, texts):
        self.calls += 1
        return ["a" if self.model else "b"] * len(texts)


def _with_cached_helper(prompt):
    @functools.cache
    def one(text):
        return "a" if prompt in text else "b"

    return lambda texts: list(map(one, texts))


def _label(texts, model="small"):
    return ["a" if model else "b"] * len(texts)


@pytest.mark.parametrize(
    "make",
    [
        _with_prompt,
        _with_cached_helper,
        _Client,
        lambda name: _Client(name).label,
        lambda name: functools.partial(_label, model=name),
    ],
)
def test_a_function_is_known_by_its_settings_and_not_by_its_state(make):
    used = make("sk-secret")
    used(["text"])

    first, same, other = (FunctionSource(each, THREE) for each in (used, make("sk-secret"), make("other")))

    assert first.fingerprint == same.fingerprint != other.fingerprint
    assert "sk-secret" not in str(first.identity)
    assert len({FunctionSource(make(each), THREE, version="1").fingerprint for each in "xy"}) == 1


def test_a_file_may_import_its_neighbour_and_change_its_comments_and_its_key(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "neighbour_of_teach.py").write_text("")

    def fingerprint(key, comment, prompt):
        code = f"import neighbour_of_teach\nAPI_KEY = {key!r}\ndef label(texts):\n    # {comment}\n"
        (tmp_path / f"{comment}.py").write_text(f"{code}    return [API_KEY and {prompt!r}]\n")
        return FunctionSource(teacher_function(f"{tmp_path}/{comment}.py:label"), THREE).fingerprint

    assert (
        fingerprint("old", "one", "a") == fingerprint("new", "two", "a") != fingerprint("new", "three", "b")
    )


def test_a_changed_teacher_says_how_to_keep_the_answers_that_it_gave_before(capsys):
    first = FunctionSource(_with_prompt("good"), THREE)
    Asker(first, 30).ask(TEXTS)
    second = FunctionSource(_with_prompt("fine"), THREE)

    Asker(second, 30).warn_of_other_prompts(TEXTS)

    assert re.search(f"has answered 30 .* asking.earlier={first.fingerprint}", capsys.readouterr().err)
    assert Asker(second, 30, [first.fingerprint]).unasked(TEXTS) == TEXTS[30:]
