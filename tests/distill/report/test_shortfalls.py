"""What the closing table and the card must not hide, and the comparison that they must not make."""

import csv
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import recall_score

import decoct
from compress.export.folder import read_shape
from compress.task import TaskSpec
from distill.report.card import model_card
from distill.report.closing import as_text
from distill.report.shortfalls import lost_classes, weakest_classes
from distill.tasks import task_for
from tests import toy_tasks, toys

pytestmark = pytest.mark.slow

UNTRAINED = toys.quick({"transfer.augmented": 0, "training.epochs": 0.05})


def test_a_class_is_lost_if_the_teacher_finds_it_and_the_student_hardly_does():
    rules = task_for(TaskSpec(), ["common", "lost", "weaker", "hard", "absent"])
    gold = np.array([0] * 50 + [1] * 10 + [2] * 4 + [3] * 2 + [-1] * 5)
    teacher = np.array([0] * 50 + [1] * 9 + [0] + [2] * 4 + [0] * 2 + [4] * 5)
    student = np.array([0] * 50 + [1] + [0] * 9 + [2, 2, 0, 0] + [0] * 2 + [0] * 5)
    ours, theirs = (recall_score(gold[:66], each[:66], average=None)[1] for each in (student, teacher))

    assert lost_classes(rules, gold, student, teacher) == [
        {"label": "lost", "rows": 10, "recall": ours, "teacher_recall": theirs}
    ]
    assert [each["label"] for each in lost_classes(rules, gold, student)] == ["hard"]


def test_a_student_that_gives_one_answer_has_lost_the_other_class(teacher_folder, files, tmp_path):
    positive = [row for row in toys.sentences(600, seed=1) if row[1] == "POSITIVE"]
    result = decoct.distill(
        teacher_folder,
        positive,
        tmp_path / "tiny",
        test=files / "test.csv",
        recipe="labels-only",
        settings=UNTRAINED | {"training.epochs": 1},
    )

    assert [(each["label"], each["recall"]) for each in result.lost_classes] == [("NEGATIVE", 0)]
    for report in (as_text(result), (result.folder / "README.md").read_text()):
        assert "kept, but a class is lost" in report
        assert "NEGATIVE" in next(line for line in report.splitlines() if "class lost" in line)


def test_tfidf_wins_only_beyond_the_noise_and_with_a_next_step(distilled):
    result = replace(distilled, score=0.85, interval=[0.8, 0.9])

    assert "wins" not in as_text(replace(result, tfidf_score=0.89))
    assert "Try a better teacher" in as_text(replace(result, tfidf_score=0.91)).partition("TF-IDF wins")[2]


def test_the_weakest_classes_are_named_unless_their_rows_are_too_few_to_tell(distilled):
    task = task_for(TaskSpec(), ["good", "weak", "rare"])
    gold = np.array([0] * 20 + [1] * 20 + [2] * 2)
    student = np.array([0] * 20 + [1] * 15 + [0] * 7)
    result = replace(distilled, weakest_classes=weakest_classes(task.per_class(student, gold)))

    assert "Where it is weak\n  It most often misses 'weak' (25% of 20).\n" in as_text(result)


def test_a_score_against_the_teacher_goes_by_its_own_metric(distilled):
    result = replace(distilled, metric="agreement", measured_by="matthews", score=0.71)

    assert "Its matthews against the teacher's answers is 0.71" in as_text(result)


def test_the_closing_words_give_commands_and_leave_the_method_to_the_card(distilled):
    text, card = as_text(distilled, "my model"), (distilled.folder / "README.md").read_text()

    assert "decoct serve 'my model'" in text
    for detail in ("Scored as exported", "Against the float model", "Latency is the median"):
        assert detail in card and detail not in text


def test_a_lost_label_stays_text(distilled):
    lost = [{"label": "a|b <i>\x1b[2J", "rows": 3, "recall": 0.0, "teacher_recall": 1.0}]
    result = replace(distilled, lost_classes=lost)

    card = model_card(result, read_shape(distilled.folder), toys.LABELS, "teacher", None, [])

    assert "| recall of `a\\|b <i>" in card
    assert "\x1b" not in as_text(result)


def test_the_share_kept_is_given_only_on_rows_that_are_new_to_the_teacher(distilled, files, tmp_path):
    train, quick = files / "train.csv", {"tracking.enabled": False, "training.epochs": 0.1}
    made = decoct.finetune(toy_tasks.base(tmp_path / "base"), train, tmp_path / "teacher", settings=quick)

    def table(name, data=train, changes=None, **options):
        settings = UNTRAINED | (changes or {})
        return as_text(decoct.distill(made.folder, data, tmp_path / name, settings=settings, **options), name)

    assert "% kept" in as_text(distilled)
    assert "% kept" in table("same-split")
    for flattered in (
        table("other-split", changes={"data.seed": 1}),
        table("its-file", files / "test.csv", test=train),
    ):
        assert "kept" not in flattered
        assert "probably trained on these rows" in flattered


def test_rows_that_were_not_scored_are_counted(teacher_folder, files, tmp_path):
    rows = [("text", "label"), *toys.sentences(30, seed=5), ("the film is fine", ""), ("", "POSITIVE")]
    with (test := tmp_path / "test.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)

    result = decoct.distill(
        teacher_folder, files / "train.csv", tmp_path / "tiny", test=test, settings=UNTRAINED
    )

    assert (result.rows, result.unscored_rows) == (30, {"no label": 1, "no text": 1})
    assert "2 rows were not scored" in as_text(result)


@pytest.mark.parametrize("role", ["data", "val", "test"])
def test_labels_that_run_opposite_to_the_teachers_stop_the_command(role, teacher_folder, tmp_path):
    rows = toys.sentences(300, seed=1)
    given = {"data": rows[:200], "val": rows[200:250], "test": rows[250:]}
    given[role] = [(text, toys.LABELS[1 - toys.LABELS.index(label)]) for text, label in given[role]]

    with pytest.raises(
        decoct.DecoctError, match=r"(?s)opposite to the teacher's.*label_map\.POSITIVE=NEGATIVE"
    ):
        decoct.distill(teacher_folder, out=tmp_path / "tiny", settings=UNTRAINED, **given)

    assert not (tmp_path / "tiny").exists()
