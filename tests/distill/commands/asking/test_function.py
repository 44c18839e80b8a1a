import json
import os
from pathlib import Path

import pytest
import yaml
from mlflow import MlflowClient

import decoct
from distill.report import closing
from distill.tracking.location import tracking_uri
from tests import toys
from tests.toy_teachers import BRIEF, LABELS, TEST, TEXTS, Recorder, sentiment

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("fresh_home")]


def distil(teacher, out, settings, data=TEXTS, **flags):
    return decoct.distill(teacher, data, out, settings=settings, **({"labels": LABELS} | flags))


def test_a_student_learns_from_a_function_that_is_asked_once_about_few_rows(settings, tmp_path):
    teacher = Recorder()

    result = distil(
        teacher, tmp_path / "tiny", settings | {"tracking.enabled": True}, test=TEST, max_calls=150
    )

    assert len(teacher.asked) == len(set(teacher.asked)) == result.asking["calls"] == 150
    # So no augmented row was sent, and no test row, whose gold is enough.
    assert set(teacher.asked) <= set(TEXTS)
    assert (result.metric, result.teacher_score) == ("accuracy", None)
    assert result.score > 0.95 and result.agreement > 0.9
    assert result.original_rows > 400
    assert result.calibration["to"] == "teacher"
    text = closing.as_text(result)
    assert "of 150 allowed" in text and "too few validation rows to tell" in text
    history = MlflowClient(tracking_uri()).get_metric_history(result.run_id, "by_calls/agreement")
    assert [[point.step, point.value] for point in history] == result.asking["curve"]
    assert history[-1].step == 150
    stored = "".join(path.read_text(errors="replace") for path in (tmp_path / "tiny").glob("*.[jym]*"))
    assert not [text for text in teacher.asked if text in stored]

    decoct.cache(clear=True)
    again = distil(teacher, tmp_path / "again", settings | BRIEF, test=TEST, max_calls=150, seed=1)
    assert (len(teacher.asked), again.asking["new_calls"]) == (150, 0)
    assert again.asking["curve"] == result.asking["curve"]

    more = distil(teacher, tmp_path / "more", settings | BRIEF, test=TEST, max_calls=190)
    assert len(teacher.asked) == len(set(teacher.asked)) == more.asking["calls"] == 190


def test_a_run_that_dies_while_asking_asks_only_the_rest(settings, tmp_path):
    settings = settings | BRIEF
    teacher, faults = Recorder(), [ConnectionError("the line dropped")]

    def unreliable(texts):
        if len(teacher.asked) > 60 and faults:
            raise faults.pop()
        return teacher(texts)

    with pytest.raises(ConnectionError):
        distil(unreliable, tmp_path / "tiny", settings, max_calls=120)
    result = distil(unreliable, tmp_path / "tiny", settings, max_calls=120)

    assert len(teacher.asked) == len(set(teacher.asked)) == 120
    assert 0 < result.asking["new_calls"] < 60
    assert result.metric == "agreement"


def test_rows_with_no_usable_answer_are_counted_and_neither_learnt_nor_scored(settings, tmp_path):
    def patchy(text):
        return None if "plot" in text else "unsure" if "song" in text else {sentiment(text): 0.9}

    teacher, test = Recorder(patchy), [text for text, _ in TEST]

    result = distil(teacher, tmp_path / "tiny", settings, test=test, max_calls=200)

    refused = sum("plot" in text for text in teacher.asked)
    malformed = sum(patchy(text) == "unsure" for text in teacher.asked)
    assert (result.asking["refused"], result.asking["malformed"]) == (refused, malformed)
    assert refused and malformed and len(teacher.asked) == 200
    scored = [text for text in test if text in teacher.asked and isinstance(patchy(text), dict)]
    assert result.rows == len(scored) > 20
    assert result.unscored_rows == {"no answer from the teacher": len(test) - len(scored)}
    assert result.score > 0.9

    decoct.answers(result.folder, delete=True, unanswered=True)
    with pytest.raises(decoct.DecoctError, match="no longer stored"):
        distil(teacher, tmp_path / "tiny", settings, test=test, max_calls=200)
    assert decoct.answers()[0].answers == 200 - refused - malformed


def test_a_multi_label_function_teaches_several_labels_a_row(settings, tmp_path):
    def topics(text):
        return [sentiment(text), *(["long"] if " and " in text else [])]

    test = [{"text": text, "labels": topics(text)} for text, _ in TEST]
    flags = {"labels": [*LABELS, "long"], "task": "multi-label", "test": test}

    result = distil(Recorder(topics), tmp_path / "tiny", settings | {"training.epochs": 8}, **flags)

    assert (result.metric, result.teacher_score) == ("micro_f1", 1.0)
    assert result.score > 0.9


def test_a_guarantee_of_agreement_is_with_the_teacher_and_within_the_calls(settings, tmp_path):
    def contrary(text):
        """An assistant cannot learn this exception, so only the teacher's own answers show it."""
        return LABELS[len(text) % 2] if text.startswith("the film") else sentiment(text)

    teacher = Recorder(contrary)

    result = distil(teacher, tmp_path / "tiny", settings, max_calls=300, min_agreement=0.85)

    assert len(teacher.asked) == 300
    assert result.guarantee["certified"] and result.guarantee["rows"] == 75
    assert 0.85 < result.guarantee["overall"] < 1


def test_pairs_are_learnt_by_an_assistant_that_is_trained_in_full(settings, tmp_path):
    pairs = [{"text": text, "text_pair": "the film is"} for text in TEXTS[:200]]
    teacher = Recorder(lambda pair: sentiment(pair[0]))

    result = distil(teacher, tmp_path / "tiny", settings | {"finetune.epochs": 3}, pairs, max_calls=120)

    assert json.loads((tmp_path / "tiny-assistant/metrics.json").read_bytes())["method"] == "full"
    assert all(isinstance(each, tuple) for each in teacher.asked)
    assert result.score > 0.8


@pytest.mark.usefixtures("forked_workers")
def test_a_search_after_a_run_asks_nothing(settings, tmp_path):
    teacher, settings = Recorder(), settings | BRIEF
    distil(teacher, tmp_path / "tiny", settings, max_calls=100, test=TEST)
    small = {key: value for key, value in settings.items() if not key.startswith("student")}

    study = decoct.search(
        teacher,
        TEXTS,
        tmp_path / "study",
        labels=LABELS,
        max_calls=100,
        test=TEST,
        trials=2,
        max_params="20k",
        settings=small | {"search.finalists": 1},
    )

    assert len(teacher.asked) == 100
    assert study.recommended and study.teacher_name == "the assistant of function:Recorder"
    assert study.teacher.test_score > 0.95


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"labels": None}, "Name the labels"),
        ({"labels": ["positive"]}, "two or more"),
        ({"max_calls": 5}, "Raise --max-calls"),
        ({"task": "tagging"}, "classification or multi-label, not tagging"),
        ({"min_agreement": 0.97, "max_calls": 150}, "Raise --max-calls to"),
        ({"data": [(TEXTS[0], "neutral"), *TEST]}, "neutral"),
        ({"max_size": "1kB"}, "budget is too small"),
        ({"max_latency": "0.0001ms"}, "latency"),
        ({"baseline": True}, "--baseline trains on gold"),
        ({"data": TEST}, "--ignore-labels"),
    ],
)
def test_a_mistake_is_refused_before_the_first_call(flags, message, settings, tmp_path):
    teacher = Recorder()

    with pytest.raises(decoct.DecoctError, match=message):
        distil(teacher, tmp_path / "tiny", settings, **flags)

    assert teacher.asked == []
    assert not list(tmp_path.glob("tiny*"))


def test_a_teacher_that_gives_one_label_is_stopped_early(settings, tmp_path):
    teacher = Recorder(lambda text: "positive")

    with pytest.raises(decoct.DecoctError, match="so far are 'positive'"):
        distil(teacher, tmp_path / "tiny", settings, max_calls=300)

    assert len(teacher.asked) < 150


def test_max_calls_is_refused_where_it_would_limit_nothing(teacher_folder, tmp_path):
    with pytest.raises(decoct.DecoctError, match="--max-calls is for"):
        decoct.distill(teacher_folder, TEXTS, tmp_path / "tiny", max_calls=100, settings=toys.quick())


def test_a_recipe_never_runs_the_file_that_its_function_was_in(settings, tmp_path):
    script, ran = tmp_path / "teach.py", tmp_path / "ran"
    script.write_text(
        f"from tests.toy_teachers import sentiment\nopen({os.fspath(ran)!r}, 'w').close()\n"
        "def label(texts):\n    return [sentiment(text) for text in texts]\n"
    )
    (tmp_path / "texts.txt").write_text("\n".join(TEXTS))
    distil(f"{script}:label", tmp_path / "tiny", settings | BRIEF, tmp_path / "texts.txt", max_calls=60)
    ran.unlink()
    recipe = tmp_path / "tiny/recipe.yaml"

    with pytest.raises(decoct.DecoctError, match=r"FILE\.py:label"):
        decoct.distill(out=tmp_path / "again", recipe=recipe)

    assert not ran.exists()
    assert yaml.safe_load(recipe.read_bytes())["teacher"]["name"] == "function:label"
    again = decoct.distill(f"{script}:label", out=tmp_path / "again", recipe=recipe)
    assert again.asking["new_calls"] == 0
    assert (
        Path(again.folder, "model.safetensors").read_bytes()
        == (tmp_path / "tiny/model.safetensors").read_bytes()
    )
