"""The C runtime against the torch student, which is its plain reference, for every task and mixer."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from compress import size
from compress.errors import DecoctError
from compress.export.folder import read_shape
from compress.native.predictor import as_predictor
from compress.runtime.loading import load_predictor, load_tokenizer
from tests import native_models
from tests.native_models import CASES, TEXTS, load, nearly, rows_for


@pytest.mark.parametrize("case", CASES)
def test_it_answers_as_the_torch_student_does(case, tmp_path):
    reference = native_models.write(tmp_path, case)
    rows, model = rows_for(reference.task), load(tmp_path)
    expected = reference.predict(rows)

    assert len({str(answer) for answer in expected}) > 12
    assert model.predict(rows) == nearly(expected)
    assert as_predictor(model).predict(rows) == nearly(expected)
    read = [row for row in rows if not reference.is_blank(row)]
    assert as_predictor(model).cut_rows(read) == reference.cut_rows(read)
    assert (model.task, model.labels, model.max_length) == (
        reference.task,
        reference.labels,
        reference.max_length,
    )
    if reference.task.trust:
        assert {answer["trusted"] for answer in expected} == {True, False}


@pytest.mark.parametrize("precision", ["int4", "int8", "float16"])
@pytest.mark.parametrize("case", ["hybrid", "pairs", "several labels"])
def test_it_holds_the_numbers_of_the_quantised_graph_within_the_bound_on_its_size(case, precision, tmp_path):
    in_float = native_models.write(tmp_path, case, precision)
    rows, config = rows_for(in_float.task), read_shape(tmp_path)
    logits = load(tmp_path).logits(rows)
    tokenizer = size.tokenizer_bytes(load_tokenizer(tmp_path), config, "native")
    bound = size.size_bound(config, in_float.labels, tokenizer, precision, "native")

    np.testing.assert_allclose(logits, load_predictor(tmp_path).logits(rows), atol=1e-4)
    assert np.nanmax(np.abs(logits - in_float.logits(rows))) > 5e-4
    assert bound - 1000 < (tmp_path / "model.decoct").stat().st_size <= bound


def test_an_embedder_that_cuts_from_the_left_keeps_the_end(tmp_path):
    (encoder := native_models.tokenizer()).enable_truncation(16, direction="left")
    reference = native_models.write(tmp_path, "embedder", encoder=encoder)

    np.testing.assert_allclose(load(tmp_path).embed(TEXTS), reference.embed(TEXTS), atol=1e-4)


def test_a_run_of_words_too_long_to_decode_at_once_still_has_its_entities(tmp_path):
    reference, text = native_models.write(tmp_path, "legal BIOES"), " ".join(TEXTS[:12] * 20)
    found, expected = (
        {(each["label"], each["start"], each["end"]) for each in model.one(text)["entities"]}
        for model in (load(tmp_path), reference)
    )

    assert len(text.split()) > 2048 and len(expected) > 200
    assert len(found ^ expected) <= 8


def test_threads_share_a_model_and_a_copy_of_it_travels_to_another_process(tmp_path):
    native_models.write(tmp_path, "hybrid")
    model, rows = load(tmp_path), TEXTS * 30
    expected = model.predict(rows)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(model.one, rows)) == expected
    assert load(tmp_path, threads=3).predict(rows) == expected
    assert pickle.loads(pickle.dumps(as_predictor(model))).predict(TEXTS) == nearly(expected[: len(TEXTS)])


@pytest.mark.parametrize(
    ("case", "row"), [("hybrid", ("a", "b")), ("pairs", "a"), ("hybrid", 3), ("tagger", b"a")]
)
def test_a_row_of_the_wrong_kind_is_refused(case, row, tmp_path):
    native_models.write(tmp_path, case)

    with pytest.raises(DecoctError, match="reads"):
        load(tmp_path).predict([row])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content[:-1], "cut off or damaged"),
        (lambda content: content[:900] + bytes([content[900] ^ 1]) + content[901:], "cut off or damaged"),
        (lambda content: content[:8] + b"\2" + content[9:], "later format"),
        (lambda content: b"version https://git-lfs", "not a native decoct model"),
    ],
)
def test_a_damaged_file_is_named(change, message, tmp_path):
    native_models.write(tmp_path, "hybrid")
    (file := tmp_path / "model.decoct").write_bytes(change(file.read_bytes()))

    with pytest.raises(DecoctError, match=f"model.decoct.*{message}"):
        load(tmp_path)
