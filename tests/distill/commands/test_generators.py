"""A translator and a language model through every command."""

import json
import re
import subprocess
import sys
from contextlib import suppress

import pytest
import sacrebleu
import transformers

import decoct
from compress import cost
from compress.export.folder import read_shape
from compress.pruning.narrowing import with_width
from compress.runtime.folder import shipped_bytes
from decoct import DecoctError
from decoct.cli import main
from distill.recipe.reading import read_inputs
from distill.recipe.sources import compose
from distill.report.origin import saved_section
from distill.report.summary import as_text
from tests import toy_generators
from tests.toy_generators import PREFIX, translated

QUIET = {"tracking.enabled": False}
QUICK = QUIET | {"student.preset": "gen-nano", "transfer.augmented": 0, "training.epochs": 5}
QUICK |= {"training.batch_tokens": 300, "data.max_length": 32}
TEXTS = toy_generators.sources(660)[600:]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = toy_generators.write(tmp_path_factory.mktemp("generation"))
    known = {"translation_toy": {"prefix": PREFIX}, "summarization": {"prefix": "so:"}}
    toy_generators.save("t5", folder / "t5", noise=0.0, task_specific_params=known)
    toy_generators.save("gpt2", folder / "gpt2", noise=0.0)
    return folder


@pytest.fixture(scope="module")
def teacher(home):
    settings = QUIET | {"training.epochs": 14, "training.learning_rate": 0.015, "training.batch_tokens": 400}
    return decoct.finetune(
        home / "t5",
        home / "train.csv",
        home / "teacher",
        test=home / "test.csv",
        task="translation",
        prefix=PREFIX,
        settings=settings,
    )


@pytest.fixture(scope="module")
def student(home, teacher):
    """From the sources alone, and with the task and the prefix that the teacher has kept."""
    settings = QUICK | {"tracking.enabled": True}
    return decoct.distill(
        teacher.folder,
        home / "train.txt",
        home / "student",
        test=home / "test.csv",
        settings=settings,
        max_size="200kB",
    )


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
    assert student.bytes == shipped_bytes(student.folder) <= 200_000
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


def cut_teacher(home, teacher, name, fewer, **settings):
    settings = QUIET | {"transfer.augmented": 50, "training.learning_rate": 0.01} | settings
    made = decoct.distill(
        teacher.folder,
        home / "train.csv",
        home / name,
        student=teacher.folder,
        task="summarization",
        max_params=teacher.params - fewer,
        settings=settings,
    )
    stacks = read_shape(made.folder).stacks.values()
    assert made.metric == "rouge_l" and made.params <= teacher.params - fewer
    return made, [[ffn.width for ffn in stack.ffns] for stack in stacks]


def test_a_teacher_that_loses_neurons_still_works_untrained_and_its_recipe_repeats_it(home, teacher):
    made, widths = cut_teacher(
        home, teacher, "narrow", 6000, **{"training.epochs": 0.001, "training.learning_rate": 1e-6}
    )

    again = decoct.distill(recipe=made.folder / "recipe.yaml", out=home / "narrow-again", settings=QUIET)

    assert widths == [[widths[0][0]] * 2] * 2 and 16 < widths[0][0] < 32
    assert made.agreement > 0.95
    assert len({(each.folder / "model.safetensors").read_bytes() for each in (made, again)}) == 1


def test_layers_go_once_neurons_are_down_to_an_eighth_and_the_decoders_first(home, teacher):
    made, widths = cut_teacher(home, teacher, "shallow", 15_000, **{"training.epochs": 3})

    assert widths == [[6, 6], [6]] and made.score > 0.7


def test_a_decoct_folder_as_the_start_keeps_the_passes_that_it_shares(home, teacher, student):
    shape, settings = read_shape(student.folder), QUIET | {"transfer.augmented": 0, "training.epochs": 0.1}
    # Too few even for the narrowest FFNs, until some tokens go too.
    most = cost.parameters(with_width(shape, 16)) - 100

    made = decoct.distill(
        student.folder,
        home / "train.txt",
        home / "smaller",
        student=student.folder,
        max_params=most,
        minutes=5,
        settings=settings,
    )

    found = read_shape(made.folder)
    assert found.stacks == with_width(shape, 16).stacks and len(found.encoder.passes) == 2
    assert found.vocab_size < shape.vocab_size and made.params <= most


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("ffn_size", 49, "have 48 neurons, so they cannot keep 49"),
        ("ffn_size", [8, 8], "takes one number"),
        ("decoder_depth", 3, "decoder has 2 layers, so it cannot keep 3"),
    ],
)
def test_a_teacher_cannot_be_cut_to_more_than_it_has(home, teacher, key, value, message):
    with pytest.raises(DecoctError, match=message):
        cut_teacher(home, teacher, "refused", 0, **{f"student.{key}": value})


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


@pytest.fixture(scope="module")
def language_model(home):
    settings = QUIET | {"training.epochs": 6, "training.learning_rate": 0.01}
    return decoct.finetune(home / "gpt2", home / "train.txt", home / "lm", settings=settings)


def test_a_language_model_gains_by_its_teacher(home, language_model):
    settings = QUICK | {"student.mixer": "gru", "training.epochs": 20, "training.batch_tokens": 128}
    few = toy_generators.sources(40)

    made = decoct.distill(
        language_model.folder, few, home / "small", test=home / "test.txt", settings=settings, baseline=True
    )

    assert made.metric == "perplexity"
    assert made.teacher_score < made.score < made.baseline.score
    # Or part of the gain would be the optimiser's.
    assert {saved_section(each.folder, "training")["optimiser"] for each in (made, made.baseline)} == {"muon"}
    assert re.search(rf"on text alone +{made.baseline.score:,.1f}", as_text(made))
    [answer, long] = decoct.load(made.folder, max_new_tokens=1).predict(["the film", "so " * 50 + "the film"])
    assert (answer["text"], answer["cut"], long["cut"]) == (" is", False, True)


def test_a_search_of_language_models_steers_by_compression(home, language_model):
    settings = QUIET | {
        "transfer.augmented": 0,
        "training.epochs": 2,
        "search.finalists": 1,
        "data.val_rows": 20,
    }

    study = decoct.search(
        language_model.folder,
        home / "train.txt",
        home / "study",
        trials=2,
        min_params="20k",
        max_params="60k",
        settings=settings,
    )

    found = decoct.evaluate(study.recommended, home / "test.txt")
    assert found.metric == "compression" and 0.5 < found.score < 1


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        ("t5", {"task": "translation"}, f'needs an instruction .* such as "{PREFIX}";'),
        ("t5", {}, "needs an instruction"),
        ("t5", {"prefix": ""}, "Add --task translation or"),
        ("t5", {"task": "language-model"}, "has an encoder and a decoder"),
        ("gpt2", {"task": "summarization"}, "has only a decoder"),
        ("gpt2", {"prefix": "so"}, "takes no --prefix"),
        ("gpt2", {"format": "transformers"}, "ONNX Runtime only"),
        ("gpt2", {"recipe": "tinybert"}, "learns from the soft and gold"),
        ("gpt2", {"max_params": 100}, "budget is too small"),
    ],
)
def test_a_mistake_is_refused_before_any_work(home, tmp_path, model, arguments, message):
    with pytest.raises(DecoctError, match=message):
        decoct.distill(home / model, home / "train.txt", tmp_path / "out", **arguments)

    assert not list(tmp_path.iterdir())


def test_a_classifier_is_no_generator(teacher_folder, files, tmp_path):
    with pytest.raises(DecoctError, match=r"Remove student\.depth"):
        decoct.distill(
            teacher_folder,
            files / "train.csv",
            tmp_path / "out",
            student=teacher_folder,
            settings={"student.depth": 1},
        )
    with pytest.raises(DecoctError, match="is a text classifier, and the task is translation"):
        decoct.distill(teacher_folder, files / "train.csv", tmp_path / "out", task="translation")
    with pytest.raises(DecoctError, match="are for generators"):
        decoct.distill(teacher_folder, files / "train.csv", tmp_path / "out", prefix="so")
    with pytest.raises(DecoctError, match="are for generators"):
        decoct.load(teacher_folder, beams=2)


@pytest.mark.parametrize(
    ("task", "key", "value"),
    [
        ("translation", "decoder_mixer", "lsh"),
        ("summarization", "decoder_mixer", ["lstm", "lsh"]),
        ("language-model", "mixer", "lsh"),
        ("language-model", "causal", False),
    ],
)
def test_a_two_way_decoder_is_refused_when_the_recipe_is_read(task, key, value):
    with pytest.raises(DecoctError, match="must not see later tokens"):
        compose({"task": task, "student": {key: value}}, None, {}, {})


def test_a_bart_with_no_task_named_is_a_base_for_labels_and_else_a_summariser(tmp_path):
    toy_generators.save("bart", tmp_path, task_specific_params={"summarization": {"num_beams": 4}})
    recipe = compose(None, None, {"teacher.name": str(tmp_path)}, {})
    topics = [{"dialogue": text, "topic": text.split()[1]} for text in TEXTS]
    summaries = [row | {"summary": translated(row["dialogue"])} for row in topics]

    found = [read_inputs(recipe, [[rows], [], []], True) for rows in (topics, iter(summaries), TEXTS)]

    assert [task for task, _ in found] == [None, "summarization", "summarization"]
    assert found[1][1].examples("train")[0].targets == (translated(TEXTS[0]),)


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
