"""The engineer's round trip with a chat server: distil, evaluate, certify, fall back, log, and update."""

import csv
import json
import urllib.request

import pytest
import yaml

import decoct
from distill.report import evaluation
from tests import toys
from tests.chat_server import chat_server, error
from tests.toy_teachers import BRIEF, TEST, TEXTS, sentiment

pytestmark = pytest.mark.slow

KEY, TEACHER = "sk-not-for-logs-4711", "openai:toy/model:7b"
FOREIGN = ["zaj kov dix", "bex duz kiq baq", "1234 5678"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with chat_server(sentiment) as running, pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENAI_BASE_URL", running.url)
        patch.setenv("OPENAI_API_KEY", KEY)
        patch.setenv("DECOCT_HOME", str(tmp_path_factory.mktemp("home")))
        yield running


@pytest.fixture(scope="module")
def taught(server, settings, tmp_path_factory):
    """A student from 20 gold rows and 580 texts, with the requests that made it."""
    folder = tmp_path_factory.mktemp("chat")
    (folder / "labels.yaml").write_text(
        "instruction: Judge each review.\nlabels:\n  positive: It praises.\n  negative: It blames.\n"
    )
    rows = [(text, sentiment(text) if number < 20 else "") for number, text in enumerate(TEXTS)]
    for name, part in (("train", rows), ("test", TEST[:10])):
        with (folder / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *part])
    result = decoct.distill(
        TEACHER,
        folder / "train.csv",
        folder / "tiny",
        test=folder / "test.csv",
        labels=folder / "labels.yaml",
        max_calls=120,
        settings=settings | {"tracking.enabled": True, "asking.demonstrations": 4},
    )
    return result, list(server.requests)


@pytest.fixture
def asked(server, taught):
    """The requests of one test."""
    server.requests.clear()
    return server


def test_the_prompt_has_the_descriptions_and_gold_rows_that_are_only_ever_training_rows(taught):
    result, requests = taught
    texts = [request.text for request in requests]
    shown = {
        text
        for request in requests
        for text in [*TEXTS, *dict(TEST)]
        if any(f">{text}<" in message["content"] for message in request.body["messages"][:-1])
    }

    assert len(texts) == len(set(texts)) == 120
    assert all(
        "It praises." in str(each.body) and "Judge each review." in str(each.body) for each in requests
    )
    assert len(shown) > 4 and shown <= set(TEXTS[:20]) - set(texts)
    assert (result.teacher_score, result.asking["gold_rows"]) == (1.0, result.asking["demonstrations"])
    assert result.score >= 0.9


def test_more_calls_and_a_guarantee_keep_the_prompt_and_so_the_answers(taught, asked, tmp_path):
    recipe = taught[0].folder / "recipe.yaml"
    settings = BRIEF | {"data.val_rows": 30, "tracking.enabled": False}

    more = decoct.distill(
        out=tmp_path / "more", recipe=recipe, max_calls=200, min_agreement=0.8, settings=settings
    )

    assert more.asking["fingerprints"] == taught[0].asking["fingerprints"]
    assert asked.texts and set(asked.texts).isdisjoint(request.text for request in taught[1])


def test_another_teacher_is_asked_itself_in_an_update(taught, asked, tmp_path):
    asked.script.extend([error(404, "The model does not exist.", code="model_not_found")] * 8)

    with pytest.raises(decoct.DecoctError, match="other"):
        decoct.distill("openai:other", out=tmp_path / "two", from_=taught[0].folder)

    asked.script.clear()
    assert {request.body["model"] for request in asked.requests} == {"other"}


def test_the_key_is_in_no_file(taught, server):
    from distill.host.home import home

    files = [path for top in (taught[0].folder.parent, home()) for path in top.rglob("*") if path.is_file()]

    assert taught[1][0].headers["authorization"] == f"Bearer {KEY}"
    assert {"mlflow.db", "answers.db", "recipe.yaml"} <= {path.name for path in files}
    assert [path for path in files if KEY.encode() in path.read_bytes()] == []


def test_evaluate_asks_with_the_same_prompt_within_its_calls_and_only_once(taught, asked, capsys):
    model = taught[0].folder

    first = decoct.evaluate(model, TEST, teacher=TEACHER, max_calls=30)
    said, count = capsys.readouterr().err, len(asked.texts)
    assert decoct.evaluate(model, TEST, teacher=TEACHER, max_calls=30).rows == 30
    assert len(asked.texts) == count
    second = decoct.evaluate(model, TEST, teacher=TEACHER)

    assert (first.rows, first.unscored) == (30, {"no answer from the teacher": 70})
    assert f"at most {count} calls" in said and "127.0.0.1" in said
    assert (second.rows, second.teacher_score) == (100, 1.0)
    # The run itself asked about ten of them.
    assert len(asked.texts) == len(set(asked.texts)) == 90
    assert "teacher" in evaluation.as_text(second)


def test_export_certifies_agreement_with_the_models_own_teacher(taught, asked, tmp_path):
    fresh = [text for text, _ in toys.sentences(900, seed=5) if text not in TEXTS][:150]

    export = decoct.export(taught[0].folder, tmp_path / "sure", min_agreement=0.9, data=fresh, max_calls=80)

    assert len(asked.texts) <= 80 == export.guarantee["rows"]
    assert export.guarantee["certified"]


def test_predict_falls_back_within_its_calls_and_survives_a_failure(taught, asked):
    def sources(texts, **flags):
        return [each["source"] for each in decoct.predict(taught[0].folder, texts, fallback=TEACHER, **flags)]

    assert sources(FOREIGN, max_calls=2) == ["fallback", "fallback", "student"]
    assert sources(FOREIGN) == ["fallback"] * 3
    assert sorted(asked.texts) == sorted(FOREIGN)
    asked.script.append(error(401, "Bad key."))
    assert sources(["kaz kaz kaz"]) == ["student"]


def test_a_servers_log_updates_the_model_and_is_not_asked_again(taught, asked, tmp_path):
    old, log, rows = taught[0].folder, tmp_path / "log.jsonl", [f"dov {word} kux" for word in toys.GOOD]
    before = sum(each.answers for each in decoct.answers())
    served = decoct.serve(old, port=0, fallback=TEACHER, log=log, background=True)
    try:
        body, headers = json.dumps({"texts": rows}).encode(), {"Content-Type": "application/json"}
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(urllib.request.Request(f"{served.address}/predict", body, headers)) as response:
            answers = json.load(response)["predictions"]
    finally:
        served.stop()
    assert {(each["label"], each["source"]) for each in answers} == {("positive", "fallback")}
    assert sum(each.answers for each in decoct.answers()) == before

    new = decoct.distill(
        data=log, out=tmp_path / "tiny-2", from_=old, settings=BRIEF | {"tracking.enabled": False}
    )

    assert sorted(asked.texts) == sorted(rows)
    assert new.asking["training_answers"] > taught[0].asking["training_answers"]
    assert new.asking["gold_rows"] == taught[0].asking["gold_rows"]
    saved = yaml.safe_load((new.folder / "recipe.yaml").read_bytes())["asking"]
    assert (saved["max_calls"], saved["update_calls"]) == (120, 0)
    assert (new.comparison.against.model, new.comparison.rows) == ("tiny", 10)


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".xlsx"])
def test_the_stored_answers_are_written_as_a_table_that_reads_back(suffix, taught, tmp_path):
    out = tmp_path / f"answers{suffix}"

    [teacher] = decoct.answers(taught[0].folder, out=out)

    rows = decoct.data(out).examples
    assert teacher.name == TEACHER and len(rows) == teacher.answers >= 120
    assert not any(row.has_gold for row in rows)
    assert all(dict(row.probabilities)[sentiment(row.text)] == 1 for row in rows)
    scored = decoct.evaluate(taught[0].folder, TEST[:10], teacher=out)
    assert (scored.rows, scored.teacher_score) == (10, 1.0)
