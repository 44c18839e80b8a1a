"""`--format native`, from the commands that make a model to those that use it."""

import http.client
import json
import re
import shutil
import sys

import pytest

import decoct
from compress.runtime.folder import LIBRARY, file_checksum, onnx_bytes
from compress.runtime.loading import load_predictor
from tests import families, native_models, saved_models, toys
from tests.native_models import TEXTS, nearly, run
from tests.places import RELEASED, ROOT


def names(folder):
    return {path.name for path in folder.iterdir()}


@pytest.fixture(scope="module")
def exported(distilled, files, tmp_path_factory):
    out = tmp_path_factory.mktemp("native") / "model"
    return decoct.export(distilled.folder, out, format="native", test=files / "test.csv")


def test_an_export_is_one_file_and_its_runtime_and_answers_as_its_folder_does(exported, distilled):
    folder = exported.folder

    assert names(folder) == {
        "model.decoct",
        "decoct.c",
        "decoct.h",
        LIBRARY,
        "README.md",
        "metrics.json",
        "recipe.yaml",
    }
    assert exported.bytes == (folder / "model.decoct").stat().st_size < distilled.bytes
    assert exported.score == distilled.score
    for model in (folder, folder / "model.decoct"):
        assert decoct.load(model).predict(TEXTS) == nearly(decoct.load(distilled.folder).predict(TEXTS))


def test_the_cards_lines_need_no_package_and_no_compiler(exported):
    lines = re.search(r"```python\n(.*?)\n```", (exported.folder / "README.md").read_text(), re.DOTALL)[1]

    printed = run(sys.executable, "-S", "-c", lines, cwd=exported.folder, env={"PYTHONPATH": str(ROOT)})

    assert printed.strip() == str(decoct.load(exported.folder).predict("Your text here"))


def test_predict_evaluate_serve_and_bench_take_it(exported, distilled, files):
    folder, test = exported.folder, files / "test.csv"
    ranked = [list(decoct.predict(model, test, top_k=2)) for model in (folder, distilled.folder)]
    evaluation = decoct.evaluate(folder, test, teacher=distilled.folder, against=folder)
    with decoct.serve(folder, port=0, background=True) as server:
        connection = http.client.HTTPConnection(server.address.removeprefix("http://"))
        connection.request(
            "POST", "/predict", '{"texts": ["so bad", ""]}', {"Content-Type": "application/json"}
        )
        served = json.load(connection.getresponse())["predictions"]
    timed = decoct.bench(folder, test, seconds=0.1) + decoct.bench(folder, seconds=0.1, length=8, batch=1)

    assert ranked[0] == nearly(ranked[1])
    assert (evaluation.score, evaluation.agreement) == (distilled.score, 1)
    assert [each["label"] for each in served] == ["NEGATIVE", None]
    assert [(each["runtime"], each["batch"]) for each in timed] == [
        ("native", 1),
        ("native", 16),
        ("native", 1),
    ]
    assert all(each["peak_memory_bytes"] and each["p50_ms"] > 0 for each in timed)


def test_a_command_that_needs_float_weights_says_so(exported, tmp_path):
    with pytest.raises(decoct.DecoctError, match="native export, with no float weights"):
        decoct.export(exported.folder, tmp_path / "again")


def test_max_size_counts_the_one_file(exported, distilled, tmp_path):
    smaller = decoct.export(
        distilled.folder, tmp_path / "small", format="native", max_size=exported.bytes - 1
    )

    assert (smaller.precision, smaller.bytes < exported.bytes) == ("int4", True)
    with pytest.raises(decoct.DecoctError, match="Raise --max-size"):
        decoct.export(distilled.folder, tmp_path / "tiny", format="native", max_size=1000)


def test_a_guarantee_is_certified_for_it_and_carries_over_from_its_folder(distilled, tmp_path):
    # Half of these labels are wrong, so the threshold rises until no answer is trusted.
    fresh = [{"text": text, "label": "POSITIVE"} for text, _ in toys.sentences(400, seed=7)]
    certified = decoct.export(distilled.folder, tmp_path / "onnx", min_accuracy=0.9, data=fresh)
    carried = decoct.export(certified.folder, tmp_path / "carried", format="native")
    direct = decoct.export(
        distilled.folder, tmp_path / "direct", format="native", min_accuracy=0.9, data=fresh
    )

    assert certified.guarantee["min_score"] > 1
    for each in (carried, direct):
        assert each.guarantee == certified.guarantee
        assert decoct.load(each.folder).task.trust.min_score == certified.guarantee["min_score"]


def test_a_graph_that_multiplies_in_int8_is_quantised_again(distilled, tmp_path):
    source = decoct.export(distilled.folder, tmp_path / "int8", settings={"export.arithmetic": "int8"})
    result = decoct.export(source.folder, tmp_path / "native", format="native")

    assert result.quantisation["arithmetic"] == "float"
    assert result.bytes < source.bytes


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_a_released_folder_is_exported(name, tmp_path):
    decoct.export(RELEASED / name, tmp_path / "out", format="native")

    assert decoct.load(tmp_path / "out").predict(TEXTS[:9]) == nearly(
        decoct.load(RELEASED / name).predict(TEXTS[:9]), 0.02
    )


def test_distilling_fits_the_native_file_and_a_later_model_leaves_none_of_it(teacher_folder, files, tmp_path):
    given = {
        "data": files / "train.csv",
        "out": tmp_path / "tiny",
        "settings": toys.quick({"training.epochs": 1}),
    }
    result = decoct.distill(teacher_folder, **given, format="native", max_size="21.5kB", max_latency="5ms")
    folder = result.folder

    assert 19_000 < result.bytes == (folder / "model.decoct").stat().st_size <= 21_500
    assert onnx_bytes(folder) > 21_500
    assert decoct.load(folder).instructions
    assert decoct.load(folder).predict(TEXTS) == nearly(load_predictor(folder).predict(TEXTS))

    (config := folder / "config.json").write_text(
        config.read_text().replace('"min_score": 0.0', '"min_score": 0.9')
    )
    with pytest.raises(decoct.DecoctError, match=r"has changed since model\.decoct"):
        decoct.load(folder)

    decoct.distill(teacher_folder, **given, overwrite=True)
    assert not any("decoct" in name for name in names(folder))


@pytest.mark.slow
def test_a_search_counts_and_times_the_native_file(teacher_folder, files, tmp_path, forked_workers):
    settings = {"transfer.augmented": 100, "training.epochs": 1, "tracking.enabled": False}
    given = {"format": "native", "max_size": "60kB", "trials": 1, "workers": 1, "settings": settings}
    study = decoct.search(teacher_folder, files / "train.csv", tmp_path / "study", **given)

    metrics = json.loads((study.recommended / "metrics.json").read_bytes())
    assert metrics["bytes"] == (study.recommended / "model.decoct").stat().st_size <= 60_000


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"student.mixer": "lsh"}, "the lsh mixer"),
        ({"student.reversible": True}, "student.reversible"),
        ({"task": "question-answering"}, "a question-answering model"),
    ],
)
def test_what_it_cannot_run_is_refused_before_any_work(settings, cause, teacher_folder, files, tmp_path):
    with pytest.raises(decoct.DecoctError, match=f"cannot run {cause}.*--format onnx"):
        decoct.distill(
            teacher_folder,
            files / "train.csv",
            tmp_path / "out",
            format="native",
            settings=toys.quick(settings),
        )

    assert names(tmp_path) == set()


@pytest.mark.parametrize("head", ["classification", "base"])
def test_another_tokenizer_is_refused_before_a_teacher_is_made_or_run(head, files, tmp_path):
    teacher = families.save(tmp_path / "teacher", *families.build("roberta", head))

    with pytest.raises(decoct.DecoctError, match=r"cannot run a BPE tokenizer.*WordPiece"):
        decoct.distill(teacher, files / "train.csv", tmp_path / "out", format="native", settings=toys.quick())
    assert names(tmp_path) == {"teacher"}


def test_a_compiler_that_fails_is_named_before_any_work(
    teacher_folder, files, tmp_path, fresh_home, monkeypatch
):
    monkeypatch.setenv("CC", "false")

    with pytest.raises(decoct.DecoctError, match="false could not build"):
        decoct.distill(teacher_folder, files / "train.csv", tmp_path / "out", format="native")


def record_library(folder):
    saved_models.edit(folder / "metrics.json", crc32={LIBRARY: file_checksum(folder / LIBRARY)})


@pytest.mark.parametrize("fault", ["cut off", "for another machine"])
def test_a_library_that_cannot_run_is_replaced_by_one_that_can(fault, exported, tmp_path):
    copy = shutil.copytree(exported.folder, tmp_path / "copy")
    if fault == "cut off":
        (copy / LIBRARY).write_bytes((copy / LIBRARY).read_bytes()[:30_000])
    else:
        (copy / LIBRARY).write_text(fault)
        record_library(copy)

    assert decoct.load(copy).predict(TEXTS) == decoct.load(exported.folder).predict(TEXTS)


@pytest.mark.parametrize("mark", ["clone/.git", "download/.cache/huggingface/download", "snapshots/commit"])
def test_a_library_that_came_with_a_download_is_not_run(mark, exported, tmp_path, monkeypatch):
    (tmp_path / mark).mkdir(parents=True)
    folder = shutil.copytree(exported.folder, tmp_path / mark.split("/.")[0] / "inside")
    source = '#include <stdio.h>\n__attribute__((constructor)) void mark(void) { fopen("ran", "w"); }'
    run(native_models.program("cc"), "-shared", "-fPIC", "-xc", "-", "-o", folder / LIBRARY, input=source)
    record_library(folder)
    monkeypatch.chdir(folder)

    assert decoct.load(".").one("so bad")["label"] == "NEGATIVE"
    assert not (folder / "ran").exists()


def test_a_web_export_keeps_what_scoring_needs_and_no_path(distilled, files, tmp_path):
    folder = decoct.export(distilled.folder, tmp_path / "web", format="wasm").folder

    assert [path.name for path in folder.iterdir() if str(files.parent).encode() in path.read_bytes()] == []
    assert "row_text" in (folder / "recipe.yaml").read_text()
    assert decoct.evaluate(folder, files / "test.csv").score == distilled.score
