"""`--fallback` and `--log`, in `serve` and `predict`, and the columns that say what to trust."""

import csv
import json
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from io import StringIO

import numpy as np
import openpyxl
import pytest
import yaml
from typer.testing import CliRunner

import decoct
from compress.runtime.classifier import MultiLabelClassifier
from compress.task import TaskSpec, Trust
from decoct.cli import app
from decoct.server.row_log import RowLog
from distill.commands.predict import PredictionFilter
from distill.teachers.fallback import Answerer, Fallback
from tests import saved_models, toys
from tests.decoct.server.clients import call, metrics, predict, serving, stand_in
from tests.places import RELEASED

pytestmark = pytest.mark.slow


def expected(student, teacher, texts):
    """The student's answers, with the teacher's label and score where a text is not trusted."""
    pairs = zip(decoct.load(student).predict(texts), decoct.load(teacher).predict(texts), strict=True)
    sources = ((own, other, own["trusted"] or not own["label"]) for own, other in pairs)
    return [
        pytest.approx(own | ({"source": "student"} if is_kept else other | {"source": "fallback"}), abs=1e-3)
        for own, other, is_kept in sources
    ]


def sources(answers):
    return [answer["source"] for answer in answers]


def test_untrusted_rows_get_the_teachers_answers_whatever_its_label_order(
    student, teacher_folder, reordered_teacher, rows
):
    texts = [*rows.untrusted[:40], "", *rows.trusted[:5], None, *rows.untrusted[40:]]
    wanted = expected(student, teacher_folder, texts)

    assert list(decoct.predict(student, texts, fallback=reordered_teacher)) == wanted
    with serving(student, fallback=reordered_teacher) as server:
        assert predict(server, texts) == wanted


def test_another_server_is_a_fallback_within_its_limits_and_after_a_restart(
    student, teacher_folder, reordered_teacher, rows
):
    texts = [rows.trusted[0], *rows.untrusted[:20]]
    wanted = expected(student, teacher_folder, texts)
    teacher = serving(reordered_teacher, max_rows=3, max_bytes=500)
    port = int(teacher.address.rpartition(":")[2])
    with teacher, serving(student, fallback=teacher.address) as server:
        assert predict(server, texts) == wanted
        assert sources(predict(server, [f"{texts[-1]} " * 20, texts[-1]])) == ["student", "fallback"]
        teacher.stop()
        with decoct.serve(reordered_teacher, port=port, background=True):
            assert predict(server, texts) == wanted

        alone = [answer | {"source": "student"} for answer in decoct.load(student).predict(texts)]
        assert predict(server, texts) == alone
        assert call(server, "/health") == (200, {"status": "ok", "fallback": "failing"})
        assert (metrics(server)["fallback_up"], metrics(server)["fallback_missed_rows_total"]) == (0, 21)


def test_a_slow_fallback_holds_up_no_trusted_row_and_gets_the_waiting_rows_together(student, rows):
    with stand_in() as teacher, serving(student, fallback=teacher.address, fallback_timeout=60) as server:
        teacher.open.clear()
        with ThreadPoolExecutor(60) as pool:
            waiting = [pool.submit(predict, server, [text]) for text in rows.untrusted[:60]]
            assert teacher.reached.wait(30)
            for size in (1, 100):
                assert sources(predict(server, rows.trusted[:1] * size)) == ["student"] * size
            assert not any(each.done() for each in waiting)
            teacher.open.set()

    assert [each.result()[0]["source"] for each in waiting] == ["fallback"] * 60
    assert len(teacher.asked) < 60


@pytest.mark.parametrize("fault", ["hangs", "status", "label", "form"])
def test_a_fallback_that_fails_leaves_the_students_answer_until_it_is_back(student, rows, fault, capsys):
    text = rows.untrusted[0]
    with stand_in() as teacher, serving(student, fallback=teacher.address, fallback_timeout=0.5) as server:
        sound = teacher.answer
        teacher.answer = {"label": {"label": "NEW", "score": 1}, "form": "NEGATIVE"}.get(fault, sound)
        teacher.status = 500 if fault == "status" else 200
        if fault == "hangs":
            teacher.open.clear()
        assert predict(server, [text]) == [decoct.load(student).one(text) | {"source": "student"}]

        teacher.answer, teacher.status = sound, 200
        teacher.open.set()
        assert any(predict(server, [text])[0]["source"] == "fallback" for _ in range(20))
    assert capsys.readouterr().err.count("The fallback failed") == 1


def test_only_one_request_at_a_time_waits_for_a_failing_fallback(student, rows):
    with stand_in() as teacher, serving(student, fallback=teacher.address, fallback_timeout=60) as server:
        teacher.status = 500
        predict(server, rows.untrusted[:1])
        teacher.status = 200
        teacher.open.clear()
        teacher.reached.clear()
        with ThreadPoolExecutor(1) as pool:
            probe = pool.submit(predict, server, rows.untrusted[:1])
            assert teacher.reached.wait(30)
            assert (sources(predict(server, rows.untrusted[:1])), probe.done()) == (["student"], False)
            teacher.open.set()

    assert sources(probe.result()) == ["fallback"]


def test_a_file_does_not_wait_on_a_hung_fallback_for_every_batch(student, rows):
    with stand_in() as teacher:
        teacher.status = 500
        answers = list(decoct.predict(student, rows.untrusted * 5, fallback=teacher.address))

    assert (set(sources(answers)), len(teacher.asked)) == ({"student"}, 3)


@pytest.mark.parametrize(
    ("info", "words"),
    [
        ({"labels": ["POSITIVE", "MIXED"]}, "Only the model has: NEGATIVE. Only the fallback has: MIXED"),
        ({"task": "multi-label"}, "same task"),
        ({"reads": "pairs"}, "fallback reads pairs"),
        ({"task": None}, "does not answer as decoct serve does"),
    ],
)
def test_a_server_of_another_model_is_refused(student, info, words):
    with stand_in(**info) as teacher, pytest.raises(decoct.DecoctError, match=words):
        serving(student, fallback=teacher.address)


def test_a_fallback_or_a_log_that_cannot_work_is_refused(student, tmp_path):
    stopped = serving(student)
    stopped.stop()
    (mine := tmp_path / "mine.jsonl").write_text('{"text": "mine"}')
    for model, options, words in [
        (student, {"fallback": RELEASED / "format-2"}, "same task"),
        (student, {"fallback": student}, "the model itself"),
        (student, {"fallback": stopped.address}, "Start it first"),
        (student, {"fallback": stopped.address.replace("//", "//me:secret@")}, "no password"),
        (RELEASED / "format-1", {"fallback": student}, "does not say which those are"),
        (RELEASED / "format-2", {"log": tmp_path / "log.jsonl"}, "only a classifier"),
        (student, {"log": tmp_path / "log.csv"}, "JSON Lines"),
        (student, {"log": mine}, "not a log"),
    ]:
        with pytest.raises(decoct.DecoctError, match=words):
            serving(model, **options)
    assert (list(tmp_path.iterdir()), mine.read_text()) == ([mine], '{"text": "mine"}')


def test_a_zero_shot_teacher_is_asked_as_it_taught(student, rows, tmp_path):
    from transformers import pipeline

    nli = saved_models.classifier(tmp_path / "nli", labels=("entailment", "neutral", "contradiction"))
    taught = shutil.copytree(student, tmp_path / "student")
    section = {"labels": list(toys.LABELS), "hypothesis": "it is {}"}
    (taught / "recipe.yaml").write_text(yaml.safe_dump({"teacher": section}))
    text = rows.untrusted[0][:30]
    oracle = pipeline("zero-shot-classification", str(tmp_path / "nli"), device="cpu")
    best = oracle(text, toys.LABELS, hypothesis_template="it is {}")
    config = json.loads((taught / "config.json").read_bytes())
    config["trust"]["min_score"] = 2
    (taught / "config.json").write_text(json.dumps(config))

    (answer,) = decoct.predict(taught, [text], fallback=nli)

    assert (answer["label"], answer["score"]) == (
        best["labels"][0],
        pytest.approx(best["scores"][0], abs=1e-4),
    )


def test_the_log_is_data_with_the_teachers_answers_and_none_of_the_students(student, rows, tmp_path):
    log, texts = tmp_path / "logs" / "untrusted.jsonl", rows.untrusted[:60]
    with serving(student, log=log) as server:
        predict(server, [rows.trusted[0], "", *texts[:50]])
    assert [(each.text, each.label) for each in decoct.data(log).examples] == [
        (text.strip(), None) for text in texts[:50]
    ]

    with log.open("a") as file:
        file.write('{"time": "cut off by a cra')
    with stand_in() as teacher, serving(student, fallback=teacher.address, log=log) as server:
        predict(server, texts[50:53])
        teacher.answer = {"label": "POSITIVE", "score": 0.5}
        predict(server, texts[53:56])
        teacher.status = 500
        predict(server, texts[56:])

    labels = [None] * 50 + ["NEGATIVE"] * 3 + ["POSITIVE"] * 3 + [None] * 4
    examples = decoct.data(log).examples
    assert [each.probabilities and each.probabilities[0][0] for each in examples] == labels
    assert examples[53].probabilities == (("POSITIVE", 0.5),)
    assert not any(each.has_gold for each in examples)
    assert os.name == "nt" or log.stat().st_mode & 0o077 == 0


def test_a_log_that_is_moved_starts_again_and_one_that_fails_loses_no_answer(student, rows, tmp_path, capsys):
    log = tmp_path / "log.jsonl"
    with serving(student, log=log) as server:
        log.unlink()
        predict(server, rows.untrusted[:1])
        assert len(decoct.data(log).examples) == 1
        log.unlink()
        log.mkdir()
        assert [len(predict(server, rows.untrusted[:2])) for _ in range(2)] == [2, 2]
        assert metrics(server)['log_rows_total{result="dropped"}'] == 4
    assert capsys.readouterr().err.count("Cannot write") == 1


def test_several_labels_of_pairs_fall_back_and_are_logged(tmp_path):
    task = TaskSpec("multi-label", pairs=True, trust=Trust((0.0, 1.0)))
    student = MultiLabelClassifier(toys.tokenizer(), lambda *_: np.array([[3.0, -3, -1]]), ["A", "B"], task)
    taught = {"label": "b", "score": 0.9, "labels": ["b", "a"], "scores": [0.9, 0.6]}
    fallback = Fallback(student, Answerer(task, ["b", "a"], lambda rows: [taught] * len(rows)))
    row = ("the film", "the plot")

    (answer,) = PredictionFilter(student, fallback=fallback).stream([row])
    teachers = (answer, answer | {"labels": [], "scores": []}, None)
    RowLog(tmp_path / "log.jsonl", task).append((row, student.one(row), each) for each in teachers)

    assert (answer["labels"], answer["trusted"], answer["source"]) == (["B", "A"], False, "fallback")
    found = [(each.input, each.probabilities) for each in decoct.data(tmp_path / "log.jsonl").examples]
    assert found == [(row, (("B", 0.9), ("A", 0.6))), (row, ()), (row, None)]


def test_tables_have_the_trust_columns_and_the_source(student, teacher_folder, rows, tmp_path):
    texts = [rows.trusted[0], "", rows.untrusted[0]]
    decoct.predict(student, texts, out=tmp_path / "out.xlsx")
    flags = ["--fallback", teacher_folder, "--top-k", "2", "--out", str(tmp_path / "out.csv")]
    CliRunner().invoke(app, ["predict", str(student), *texts, *flags], catch_exceptions=False)

    header, trusted, blank, untrusted = openpyxl.load_workbook(tmp_path / "out.xlsx").active.values
    assert header == ("text", "label", "score", "familiarity", "trusted") and not any(blank)
    assert trusted[1:] == tuple(decoct.load(student).one(texts[0]).values())
    assert trusted[-1] is True and untrusted[-1] is False
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        table = list(csv.DictReader(file))
    assert [row["trusted"] for row in table] == ["True", "", "False"]
    assert sources(table) == ["student", "", "fallback"]
    assert float(table[2]["score"]) == pytest.approx(decoct.load(teacher_folder).one(texts[2])["score"])
    assert [float(row["score"]) + float(row["score_2"]) for row in table[::2]] == pytest.approx(
        [1, 1], abs=1e-5
    )


def test_an_answer_under_min_score_is_not_trusted_and_so_falls_back(student, rows):
    text = min(rows.trusted, key=lambda text: decoct.load(student).one(text)["score"])
    (alone,) = decoct.predict(student, [text], min_score=1)
    with stand_in() as teacher:
        teacher.answer = {"label": "NEGATIVE", "score": 1.0}
        (helped,) = decoct.predict(student, [text], min_score=1, top_k=2, fallback=teacher.address)

    assert (alone["label"], alone["trusted"]) == (None, False)
    assert (helped["label"], helped["top"]) == ("NEGATIVE", [teacher.answer])


def test_the_mlflow_model_says_what_to_trust_blank_rows_included(student, rows, tmp_path, monkeypatch):
    import mlflow
    from mlflow.pyfunc.scoring_server import predictions_to_json

    from distill.tracking.models import write_bundle

    monkeypatch.setattr(sys, "path", list(sys.path))
    write_bundle(student, tmp_path / "model", "0" * 32, "m-1")
    model = mlflow.pyfunc.load_model(str(tmp_path / "model"))
    schema = model.metadata.get_output_schema()

    assert (
        schema.input_names()[2:] == ["familiarity", "trusted"] and schema.input_types()[3].name == "boolean"
    )
    for texts in ([rows.trusted[0], "", rows.untrusted[0], None], [""]):
        frame, sent = model.predict(texts), StringIO()
        predictions_to_json(frame, sent)
        assert frame["trusted"].dtype == bool
        assert json.loads(sent.getvalue()) == {"predictions": decoct.load(student).predict(texts)}
