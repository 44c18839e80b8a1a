"""`--min-agreement` and `--min-accuracy`, from a command to the answers of the folder that it writes."""

import json
import random
import shutil

import pytest
from mlflow import MlflowClient

import decoct
from compress.runtime.folder import inference_bytes
from distill.report import closing
from distill.tracking.location import tracking_uri
from tests import toy_tasks, toys
from tests.places import RELEASED

pytestmark = pytest.mark.slow

SEEN = dict(toys.sentences(700, seed=1))
FRESH = [(text, label) for text, label in toys.sentences(900, seed=7) if text not in SEEN][:400]
TEXTS = [text for text, _ in FRESH]


def labelled(rows):
    return [{"text": text, "label": label} for text, label in rows]


def trusted(folder, texts=TEXTS):
    return [answer["trusted"] for answer in decoct.load(folder).predict(texts)]


def graph(folder):
    return (folder / "model.onnx").read_bytes()


@pytest.fixture(scope="module")
def certified(distilled, tmp_path_factory):
    """An export whose threshold is above 0, since the labels of its least sure rows are wrong."""
    scores = [answer["score"] for answer in decoct.load(distilled.folder).predict(TEXTS)]
    unsure, other = sorted(scores)[100], dict(zip(toys.LABELS, toys.LABELS[::-1], strict=True))
    rows = [
        (text, other[gold] if s < unsure else gold) for (text, gold), s in zip(FRESH, scores, strict=True)
    ]
    out = tmp_path_factory.mktemp("certified") / "model"
    return decoct.export(distilled.folder, out, min_accuracy=0.9, data=labelled(rows)), rows


def test_a_run_holds_rows_out_of_its_teacher_too_and_says_what_it_promises(files, tmp_path):
    settings = toys.quick({"tracking.enabled": True, "finetune.method": "features"})
    base, data = toy_tasks.base(str(tmp_path / "base"), embeds=True), files / "train.csv"
    test = files / "test.csv"

    result = decoct.distill(base, data, tmp_path / "tiny", test=test, min_agreement=0.7, settings=settings)

    guarantee, teacher = result.guarantee, json.loads((tmp_path / "tiny-teacher/metrics.json").read_text())
    assert guarantee["rows"] == 150 and guarantee["digest"] in teacher["held_out"]
    assert not guarantee["teacher_may_know_rows"] and guarantee["test_rows"] == 100
    share = int(100 * guarantee["answered"] + 1e-9)
    words = f"answers {share} % of rows itself, agreeing with the teacher on at least 70 % of those"
    assert words in closing.as_text(result) and words in (result.folder / "README.md").read_text()
    logged = MlflowClient(tracking_uri()).get_run(result.run_id).data
    assert (logged.tags["guarantee"], logged.metrics["guarantee/answered"]) == (words, guarantee["answered"])
    assert decoct.load(result.folder).task.trust.min_score == guarantee["min_score"]
    assert result.bytes == inference_bytes(result.folder)


def test_export_sets_the_threshold_on_the_same_file_without_growing_it(distilled, certified):
    result, rows = certified
    answers = decoct.load(result.folder).predict(TEXTS)
    right = [each["label"] == gold for each, (_, gold) in zip(answers, rows, strict=True) if each["trusted"]]

    assert 0.5 < result.guarantee["min_score"] <= 1 and 200 < len(right) < 340
    assert (len(right), right.count(False)) == (
        result.guarantee["trusted_rows"],
        result.guarantee["mistakes"],
    )
    assert graph(result.folder) == graph(distilled.folder) and result.bytes <= distilled.bytes
    assert "and is right on at least 90 % of those" in (result.folder / "README.md").read_text()


def test_a_guarantee_goes_only_with_its_own_file(distilled, certified, tmp_path, capsys):
    result, _ = certified

    same = decoct.export(result.folder, tmp_path / "same")
    other = decoct.export(result.folder, tmp_path / "other", precision="float16")

    assert same.guarantee == result.guarantee and trusted(same.folder) == trusted(result.folder)
    assert other.guarantee == {} and decoct.load(other.folder).task.trust.min_score == 0
    assert "this export has neither" in capsys.readouterr().err


def test_agreement_is_with_the_recipes_teacher_on_rows_that_are_new(
    distilled, teacher_folder, tmp_path, capsys
):
    data = TEXTS + list(SEEN)[:50] + TEXTS[:20]

    result = decoct.export(
        distilled.folder,
        tmp_path / "a",
        min_agreement=0.9,
        data=data,
        test=labelled(FRESH[:30]),
        precision="int4",
    )

    assert (result.guarantee["rows"], result.guarantee["fails_on_test"]) == (370, False)
    assert "Left out of the guarantee: 50 rows" in capsys.readouterr().err
    own, teachers = (decoct.load(each).predict(TEXTS[30:]) for each in (result.folder, teacher_folder))
    agreed = [a["label"] == b["label"] for a, b in zip(own, teachers, strict=True) if a["trusted"]]
    assert (len(agreed), agreed.count(False)) == (
        result.guarantee["trusted_rows"],
        result.guarantee["mistakes"],
    )


def test_if_nothing_can_be_certified_the_model_is_kept_and_trusts_no_row(distilled, tmp_path):
    rng = random.Random(0)
    noise = labelled((text, rng.choice(toys.LABELS)) for text in TEXTS)

    result = decoct.export(distilled.folder, tmp_path / "a", min_accuracy=0.9, data=noise)

    assert not result.guarantee["certified"] and not any(trusted(result.folder))
    assert "It trusts no row: 90 % accuracy could not be certified." in result.description()
    assert graph(result.folder) == graph(distilled.folder)


def test_it_says_when_the_promise_fails_on_the_test_rows(distilled, tmp_path):
    other_kind = labelled((text, toys.LABELS[0]) for text in TEXTS[300:])

    result = decoct.export(
        distilled.folder, tmp_path / "a", min_accuracy=0.9, data=labelled(FRESH[:300]), test=other_kind
    )

    assert result.guarantee["test_trusted_rows"] == sum(trusted(result.folder, TEXTS[300:]))
    assert "the guarantee does not hold for rows like the test rows" in " ".join(result.description())


def test_a_file_that_the_model_learnt_from_is_refused(distilled, certified, files, tmp_path):
    moved = shutil.copy(files / "train.csv", tmp_path / "moved.csv")

    for model in (distilled.folder, certified[0].folder):
        with pytest.raises(decoct.DecoctError, match=r"trained or calibrated on moved\.csv"):
            decoct.export(model, tmp_path / "out", min_agreement=0.9, data=moved)
    with pytest.raises(decoct.DecoctError, match="Give --val with fresh rows"):
        decoct.prune(distilled.folder, moved, tmp_path / "out", keep=0.5, min_agreement=0.9)
    assert [path.name for path in tmp_path.iterdir()] == ["moved.csv"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": None}, "at least 105 distinct rows .* Give them with --data"),
        ({"data": TEXTS[:50]}, "--data has 50 that are new"),
        ({"min_agreement": None, "min_accuracy": 0.97}, "105 distinct labelled rows"),
        ({"min_agreement": 97}, "must be less than 1"),
        ({"min_accuracy": 0.9}, "Choose --min-agreement or --min-accuracy"),
        ({"min_agreement": None, "teacher": "any"}, "--teacher only with --min-agreement"),
        ({"model": RELEASED / "format-1"}, "does not say which answers are trusted"),
    ],
)
def test_export_refuses_before_it_writes(distilled, tmp_path, options, message):
    with pytest.raises(decoct.DecoctError, match=message):
        decoct.export(
            **{"model": distilled.folder, "data": TEXTS, "min_agreement": 0.97} | options,
            out=tmp_path / "out",
        )
    assert not list(tmp_path.iterdir())


def test_a_search_points_to_export(teacher_folder, files, tmp_path):
    with pytest.raises(decoct.DecoctError, match=r"decoct export MODEL --min-agreement 0\.97"):
        decoct.search(teacher_folder, files / "train.csv", tmp_path / "study", min_agreement=0.97)
