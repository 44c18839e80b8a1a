import csv

import pytest

import decoct
from tests.toy_teachers import TEST, TEXTS, sentiment

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("fresh_home")]


def write(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def probabilities(text):
    return (0.2, 0.8) if sentiment(text) == "positive" else (0.9, 0.1)


def test_soft_labels_in_the_data_teach_and_are_not_reported_as_gold(settings, teacher_folder, tmp_path):
    rows = [(text, *(probabilities(text) if number % 2 else ("", ""))) for number, text in enumerate(TEXTS)]
    data = write(tmp_path / "soft.csv", ["text", "p_negative", "p_positive"], rows)

    result = decoct.distill(data=data, out=tmp_path / "tiny", settings=settings)

    assert (result.metric, result.calibration["to"], result.asking["gold_rows"]) == (
        "agreement",
        "teacher",
        0,
    )
    assert result.rows > 30 and not result.unscored_rows
    assert result.score > 0.95
    assert result.asking["unasked_rows"] > 200 and len(result.asking["curve"]) > 1
    assert decoct.load(result.folder).labels == ("negative", "positive")
    assert decoct.answers() == []
    pruned = decoct.prune(
        result.folder,
        TEXTS,
        tmp_path / "pruned",
        keep=0.8,
        settings={"training.epochs": 1, "transfer.augmented": 0, "tracking.enabled": False},
    )
    assert pruned.teacher_params == result.teacher_params


def test_a_file_as_the_teacher_answers_some_of_the_texts_and_is_scored_where_it_can_be(settings, tmp_path):
    answered = [*TEXTS[:200], *(text for text, _ in TEST[:30])]
    rows = [(text, list(probabilities(text))) for text in answered]
    teacher = write(tmp_path / "answers.csv", ["text", "probabilities"], rows)

    # The evaluation page that is logged must do without the teacher's score.
    tracked = settings | {"tracking.enabled": True}

    result = decoct.distill(
        teacher, TEXTS, tmp_path / "tiny", labels="negative,positive", test=TEST, settings=tracked
    )

    assert (result.metric, result.rows, result.answered_rows, result.teacher_score) == (
        "accuracy",
        100,
        30,
        1,
    )
    assert result.score > 0.95


def test_an_answer_for_an_unknown_label_is_an_error(settings, tmp_path):
    data = write(tmp_path / "soft.csv", ["text", "p_bad", "p_good"], [(t, *probabilities(t)) for t in TEXTS])

    with pytest.raises(decoct.DecoctError, match="'bad'"):
        decoct.distill(data=data, out=tmp_path / "tiny", labels="negative,positive", settings=settings)
