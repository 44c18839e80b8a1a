"""Attention against transformers' own, the likeness of layers, and the picture's file."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
import yaml
from typer.testing import CliRunner

import decoct
from decoct.cli import app
from distill.commands import inspect as inspection
from tests import toys
from tests.places import RELEASED

pytestmark = pytest.mark.slow

STUDENT = RELEASED / "format-1"
TEXT = "the film is quite good , and the plot is dull"
FAMILIES = {
    "bert": {},
    "mpnet": {},
    "deberta-v2": {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]},
    "gpt2": {"bos_token_id": 2, "eos_token_id": 3},
    "bart": {"decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8, "eos_token_id": 3},
}


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    return toys.save_pretrained(toys.transformers_model(num_hidden_layers=3), tmp_path_factory.mktemp("bert"))


def taught_by(teacher, folder):
    shutil.copytree(STUDENT, folder)
    (folder / "recipe.yaml").write_text(yaml.safe_dump({"teacher": {"name": str(teacher)}}))
    return folder


@pytest.mark.parametrize("family", [*FAMILIES, "xlnet"])
def test_attention_is_transformers_own(family, tmp_path):
    ids = torch.tensor([toys.tokenizer().encode(TEXT).ids])
    if family == "xlnet":
        sizes = {"d_model": 32, "n_layer": 2, "n_head": 4, "d_inner": 48, "initializer_range": 0.3}
        config = transformers.XLNetConfig(vocab_size=toys.tokenizer().get_vocab_size(), **sizes)
        model = transformers.XLNetForSequenceClassification(config)
    else:
        model = toys.transformers_model(family, **FAMILIES[family])
    folder = toys.save_pretrained(model, tmp_path)
    stock = type(model).from_pretrained(folder, attn_implementation="eager")
    with torch.no_grad():
        expected = stock(input_ids=ids, output_attentions=True)

    found = inspection.read(inspection.open_model(folder, TEXT), TEXT)

    expected = expected.encoder_attentions if family == "bart" else expected.attentions
    assert np.allclose([*found.attention.values()], torch.cat(expected), atol=1e-5)
    assert np.shape(found.hidden) == (2, len(found.tokens), 32)


def test_a_student_that_is_bert_attends_as_bert_does(teacher):
    bert, pair = inspection.open_model(teacher, TEXT), (TEXT, "so slow")
    bert.set_task(pairs=True, abstains=False)
    student = replace(bert, network=bert.as_student().eval())

    ours, theirs = ([*inspection.read(each, pair).attention.values()] for each in (student, bert))
    assert np.allclose(ours, theirs, atol=1e-5)
    assert np.allclose(inspection.similarity(student, bert, pair).diagonal(), 1)


def test_cka_is_the_papers():
    random = np.random.default_rng(0)
    x, y = random.normal(size=(20, 6)), random.normal(size=(20, 9))
    turned = 3 * x @ np.linalg.qr(random.normal(size=(6, 6)))[0] + 5
    a, b, norm = x - x.mean(0), y - y.mean(0), np.linalg.norm
    expected = norm(b.T @ a) ** 2 / (norm(a.T @ a) * norm(b.T @ b))

    assert np.allclose(inspection.linear_cka([x], [turned, y, np.ones((20, 2))]), [[1, expected, 0]])


def test_the_command_finds_the_teacher_and_prints_the_mapping(teacher, tmp_path):
    student, out = taught_by(teacher, tmp_path / "tiny"), tmp_path / "new" / "a.png"

    ran = CliRunner().invoke(app, ["inspect", str(student), "the film is good", "--out", str(out)])

    assert [line[:39] for line in ran.stdout.splitlines()] == [
        f"student layer {layer} resembles teacher layer" for layer in (1, 2)
    ]
    assert out.read_bytes().startswith(b"\x89PNG")


@pytest.mark.filterwarnings("error")
def test_a_long_odd_text_is_cut_and_a_lost_teacher_is_done_without(tmp_path, capsys):
    student = taught_by(tmp_path / "moved", tmp_path / "tiny")

    result = decoct.inspect(student, "$\\nope{$ 好吃 ก \x1b \ud800 " + "good " * 200, tmp_path / "a.svg")

    assert (result.cut, result.teacher, result.mapping) == (True, None, {})
    assert "<svg" in result.out.read_text(encoding="utf-8")
    said = capsys.readouterr().err
    assert "drawn alone" in said
    assert "cut to 32 tokens" in said


def test_both_texts_of_a_pair_are_cut(teacher):
    model = inspection.open_model(teacher, TEXT)
    assert inspection.cut(("good " * 50, "bad " * 50), [model], 7) == ("good good", "bad bad")


def test_too_few_tokens_give_a_picture_and_no_mapping(teacher, tmp_path):
    (tmp_path / "a.pdf").write_text("old")

    result = decoct.inspect(STUDENT, "good", tmp_path / "a.pdf", teacher, overwrite=True)

    assert result.mapping == {}
    assert result.out.read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("out", "words"),
    [("a.jpg", ".png, .svg or .pdf"), ("mine.png", "--overwrite"), ("mine.png/a.png", "folder")],
)
def test_a_bad_out_is_refused_before_any_model_is_opened(tmp_path, monkeypatch, out, words):
    (tmp_path / "mine.png").write_text("keep")
    monkeypatch.delattr(inspection, "open_model")

    with pytest.raises(decoct.DecoctError, match=words):
        decoct.inspect(STUDENT, TEXT, tmp_path / out)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["keep"]


@pytest.mark.parametrize(("text", "words"), [(" ", "not blank"), (("so", "good"), "one text at a time")])
def test_a_text_that_does_not_fit_is_refused(teacher, tmp_path, text, words):
    with pytest.raises(decoct.DecoctError, match=words):
        decoct.inspect(STUDENT, text, tmp_path / "a.png", teacher)
