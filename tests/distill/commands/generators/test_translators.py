"""A translator through every command."""

import json
import re
import subprocess
import sys
from contextlib import suppress

import pytest
import sacrebleu
import transformers

import decoct
from compress.runtime.folder import inference_bytes
from decoct import DecoctError
from decoct.cli import main
from tests.distill.commands.generators.settings import QUICK, QUIET, TEXTS
from tests.toy_generators import PREFIX, translated

pytestmark = pytest.mark.slow


def test_a_fine_tuned_teacher_scores_in_transformers_what_is_reported(teacher):
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(teacher.folder)
    words = transformers.AutoTokenizer.from_pretrained(teacher.folder)
    inputs = words([f"{PREFIX} {text}" for text in TEXTS], padding=True, return_tensors="pt")

    written = words.batch_decode(model.generate(**inputs, max_new_tokens=39), skip_special_tokens=True)

    assert written == [row["text"] for row in decoct.load(teacher.folder).predict(TEXTS)]
    assert teacher.score == pytest.approx(
        sacrebleu.corpus_bleu(written, [[*map(translated, TEXTS)]]).score / 100
    )
    assert teacher.score > 0.8


def test_a_student_learns_to_translate_from_sources_alone(student, teacher):
    written = [row["text"] for row in decoct.load(student.folder).predict(TEXTS)]

    assert student.score == pytest.approx(
        sacrebleu.corpus_bleu(written, [[*map(translated, TEXTS)]]).score / 100
    )
    assert student.score > 0.7 and student.agreement > 0.7
    assert (student.metric, student.teacher_score, student.unended_rows) == ("bleu", teacher.score, 0)
    assert student.bytes == inference_bytes(student.folder) <= 200_000
    assert json.loads((student.folder / "config.json").read_bytes())["format_version"] == 4


def test_the_same_command_is_recognised_and_its_recipe_repeats_the_run(home, student, teacher, capsys):
    decoct.distill(
        teacher.folder,
        home / "train.txt",
        student.folder,
        test=home / "test.csv",
        settings=QUICK,
        max_size="200kB",
    )
    assert "already holds" in capsys.readouterr().err

    again = decoct.distill(recipe=student.folder / "recipe.yaml", out=home / "again", settings=QUIET)

    assert (again.folder / "model.safetensors").read_bytes() == (
        student.folder / "model.safetensors"
    ).read_bytes()


def test_predict_needs_no_torch_and_reports_what_is_odd(student):
    code = "import sys; sys.modules['torch'] = None; from decoct.cli import main; main()"
    texts = [TEXTS[0], " ", "the film is " + "very " * 50 + "good"]

    def printed(*flags):
        done = subprocess.run(
            [sys.executable, "-c", code, "predict", student.folder, *texts, *flags],
            capture_output=True,
            text=True,
            check=True,
        )
        return [json.loads(line) for line in done.stdout.splitlines()], done.stderr

    (usual, blank, long), said = printed("--beams", "3")
    assert usual == {"text": translated(TEXTS[0]), "ended": True, "cut": False}
    assert blank["text"] == "" and long["cut"] and "cut: 1 of 3" in said
    (stopped, _, _), said = printed("--max-new-tokens", "1")
    assert stopped == {"text": translated(TEXTS[0]).split()[0], "ended": False, "cut": False}
    assert "2 outputs did not end" in said


def test_predict_fills_a_spreadsheet(home, student):
    decoct.predict(student.folder, home / "test.csv", out=home / "out.csv")

    header, first = (home / "out.csv").read_text("utf-8-sig").splitlines()[:2]
    assert header == "source,target,output,ended,cut"
    assert first.split(",")[:3] == [TEXTS[0], translated(TEXTS[0]), translated(TEXTS[0])]


def test_the_cards_lines_and_the_logged_model_run_it(student, monkeypatch, capsys):
    import mlflow

    from distill.tracking.store import connect_if_alive

    lines = re.search(r"```python\n(.*?)```", (student.folder / "README.md").read_text(), re.DOTALL)[1]
    monkeypatch.chdir(student.folder)
    exec(lines.replace("Your text here", TEXTS[0]), {})
    assert capsys.readouterr().out.strip() == translated(TEXTS[0])

    client = connect_if_alive()
    [logged] = client.get_run(student.run_id).outputs.model_outputs
    served = mlflow.pyfunc.load_model(client.get_logged_model(logged.model_id).artifact_location)
    assert served.predict(TEXTS[:1])["text"].tolist() == [translated(TEXTS[0])]


def test_evaluate_gives_the_runs_figures(home, student, teacher):
    found = decoct.evaluate(student.folder, home / "test.csv", teacher=teacher.folder)
    unlabelled = decoct.evaluate(student.folder, home / "test.txt", teacher=teacher.folder, max_new_tokens=1)

    assert (found.score, found.teacher_score, found.agreement) == (
        student.score,
        teacher.score,
        student.agreement,
    )
    assert (unlabelled.metric, unlabelled.unended_rows) == ("agreement", 60)


def test_export_ships_a_teacher_with_its_instruction(home, teacher):
    made = decoct.export(teacher.folder, home / "exported", precision="float32", test=home / "test.csv")

    assert made.score == teacher.score and made.quantisation["drift"] < 1e-4
    assert decoct.load(made.folder).tokens(["the"]) == decoct.load(teacher.folder).tokens(["the"])


def test_bench_times_the_first_token_and_the_next(home, student, teacher):
    entries = decoct.bench(
        [teacher.folder, student.folder], home / "test.txt", batch=1, runtime="onnx", seconds=0.3
    )

    assert [entry["runtime"] for entry in entries] == ["onnx-fp32", "onnx-int8", "onnx"]
    for entry in entries:
        assert entry["new_tokens"] == 16
        assert 0 < min(entry["first_token_ms"], entry["next_token_ms"]) <= entry["p50_ms"] / 2


@pytest.mark.usefixtures("forked_workers")
def test_a_search_of_translators_under_a_latency_recommends_one_with_its_score(home, teacher):
    settings = QUIET | {"transfer.augmented": 0, "training.epochs": 3, "search.finalists": 1}
    settings |= {"training.batch_tokens": 300, "data.max_length": 32, "data.val_rows": 20}

    study = decoct.search(
        teacher.folder,
        home / "train.txt",
        home / "translators",
        test=home / "test.csv",
        trials=2,
        max_params="200k",
        max_latency="2s",
        settings=settings,
    )

    [best] = [entry.figures for entry in study.entries if entry.recommended]
    assert best.test_score == decoct.evaluate(study.recommended, home / "test.csv").score > 0
    assert best.params <= 200_000 and best.p95_ms < 2000


def test_a_latency_that_no_translator_meets_is_refused_before_training(home, teacher, tmp_path):
    with pytest.raises(DecoctError, match=r"out of reach on one CPU thread: the quickest student"):
        decoct.distill(
            teacher.folder, home / "train.txt", tmp_path / "out", max_latency="0.001ms", settings=QUICK
        )

    assert not list(tmp_path.iterdir())


def test_the_command_line_gives_a_teacher_its_instruction(home, teacher, capsys, monkeypatch):
    def score(*flags):
        monkeypatch.setattr(
            sys,
            "argv",
            ["decoct", "evaluate", str(teacher.folder), "--data", str(home / "test.csv"), "--json", *flags],
        )
        with suppress(SystemExit):
            main()
        return json.loads(capsys.readouterr().out)["score"]

    assert (
        score() == score("--prefix", PREFIX) == teacher.score > score("--prefix", "the plot is bad bad bad")
    )
