import csv

import pytest

import decoct
from distill.report.evaluation import comparison_text
from tests import toys
from tests.toy_teachers import BRIEF, LABELS, TEST, TEXTS, Recorder, sentiment

pytestmark = pytest.mark.slow

# A third kind of text, with no adjective.
NEUTRAL = [
    f"the {a} is {filler} the {b}" for a in toys.NOUNS for b in toys.NOUNS[:4] for filler in toys.FILLERS[:3]
]


def three_ways(text):
    return sentiment(text) if set(text.split()) & {*toys.GOOD, *toys.BAD} else "neutral"


def write(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def test_a_new_label_is_added_with_no_text_asked_twice(settings, tmp_path, fresh_home):
    # The toy teacher's body knows only two kinds of text, and an untrained one tells all words apart.
    base = toys.save_pretrained(toys.transformers_model(head="AutoModel", hidden_size=96), tmp_path / "base")
    teacher, settings = Recorder(three_ways), settings | {"asking.base": base}
    old = decoct.distill(
        teacher, TEXTS, tmp_path / "tiny", labels=LABELS, max_calls=200, settings=settings | BRIEF
    )

    new = decoct.distill(
        teacher,
        NEUTRAL[10:],
        tmp_path / "two",
        from_=old.folder,
        labels="neutral",
        max_calls=60,
        settings={"training.epochs": 5, "transfer.augmented": 100},
    )

    assert len(teacher.asked) == len(set(teacher.asked)) == 260
    model = decoct.load(new.folder)
    assert model.labels == (*LABELS, "neutral")
    assert {answer["label"] for answer in model.predict(NEUTRAL[:10])} == {"neutral"}
    assert decoct.evaluate(new.folder, TEST).score > 0.95
    assert new.comparison.against.added == ["neutral"]
    assert "against the teacher's answers" in comparison_text(new.comparison)

    decoct.distill(
        teacher,
        NEUTRAL[10:],
        tmp_path / "again",
        from_=old.folder,
        labels="neutral",
        max_calls=60,
        settings=BRIEF,
    )
    assert len(teacher.asked) == 260


def test_a_teacher_that_was_made_from_labels_is_made_again_with_the_new_ones(tmp_path):
    base = toys.save_pretrained(toys.transformers_model(head="AutoModel"), tmp_path / "base")
    rows = [(sentiment(text), text) for text in TEXTS[:300]]
    first = write(tmp_path / "first.csv", ["verdict", "review"], rows)
    more = write(tmp_path / "more.csv", ["text", "label"], [(text, "neutral") for text in NEUTRAL])
    settings = toys.quick({"finetune.epochs": 4, "finetune.learning_rate": 3e-3})
    old = decoct.distill(base, first, tmp_path / "tiny", text_column="review", settings=settings)

    new = decoct.distill(data=more, out=tmp_path / "two", from_=old.folder)

    against = new.comparison.against
    assert (against.added, against.verdict) == (["neutral"], "better")
    assert against.shared.score >= against.shared.old_score - 0.05
    assert new.original_rows > old.original_rows
    first.unlink()
    with pytest.raises(decoct.DecoctError, match=r"first\.csv, which is no longer there"):
        decoct.distill(data=more, out=tmp_path / "three", from_=old.folder)


def test_a_network_teacher_stays_and_the_old_test_rows_judge_both(distilled, tmp_path):
    more = [text for text, _ in toys.sentences(100, seed=8)]
    (tmp_path / "more.txt").write_text("\n".join(more))

    new = decoct.distill(
        data=tmp_path / "more.txt",
        out=tmp_path / "two",
        from_=distilled.folder,
        settings={"tracking.enabled": False},
    )

    assert new.original_rows > distilled.original_rows
    assert (new.comparison.against.old_score, new.comparison.against.score) == (distilled.score, new.score)


def test_what_cannot_be_updated_is_refused(distilled, teacher_folder, tmp_path):
    with pytest.raises(decoct.DecoctError, match="--from takes a folder that decoct distill made"):
        decoct.distill(data=TEXTS, out=tmp_path / "two", from_=teacher_folder)
    with pytest.raises(decoct.DecoctError, match="would change"):
        decoct.distill(data=TEXTS, out=distilled.folder, from_=distilled.folder, overwrite=True)
    with pytest.raises(decoct.DecoctError, match="Remove --recipe"):
        decoct.distill(data=TEXTS, out=tmp_path / "two", from_=distilled.folder, recipe="tinybert")
