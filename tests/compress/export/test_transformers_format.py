from dataclasses import replace

import pytest
import torch
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

from compress.export import transformers_format
from compress.model.presets import LADDERS, PRESETS
from compress.model.student import Student
from compress.pretrained import encoders
from tests import toys

ALBERT = replace(PRESETS["albert-nano"], vocab_size=toys.tokenizer().get_vocab_size())
SHAPES = {
    "shared": (ALBERT, "Albert"),
    "three groups": (replace(ALBERT, depth=5, groups=3, activation="gelu_tanh"), "Albert"),
    "only shared": (replace(ALBERT, embedding_size=32, activation="relu"), "Albert"),
    "only factorised": (replace(ALBERT, sharing="none"), "Albert"),
    "neither": (replace(ALBERT, embedding_size=32, sharing="none"), "Bert"),
}


def written(student, folder):
    for name, content in transformers_format.transformers_files(
        student, toys.tokenizer(), toys.LABELS, "float32"
    ).items():
        (folder / name).write_bytes(content)
    model, report = AutoModelForSequenceClassification.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    return model


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.slow
def test_stock_classes_give_the_students_logits(name, tmp_path):
    shape, family = SHAPES[name]
    student = Student(shape.config(outputs=2, max_length=40)).eval()
    for weight in student.parameters():
        weight.data += 0.2 * torch.randn_like(weight)

    model = written(student, tmp_path)

    texts = ["the film is good", "bad", "so slow , " * 30]
    inputs = AutoTokenizer.from_pretrained(tmp_path)(
        texts, padding=True, truncation=True, return_tensors="pt"
    )
    assert inputs.input_ids[0, :6].tolist() == toys.tokenizer().encode(texts[0]).ids
    assert inputs.input_ids.shape == (3, 40)
    expected = student(inputs.input_ids, inputs.attention_mask).logits
    torch.testing.assert_close(model(**inputs).logits, expected, atol=1e-5, rtol=0)
    assert type(model).__name__ == f"{family}ForSequenceClassification"
    assert type(AutoModel.from_pretrained(tmp_path)).__name__ == f"{family}Model"


def test_a_roberta_comes_out_as_a_bert_with_its_logits(tmp_path):
    source, (ids, mask) = toys.transformers_model("roberta"), toys.padded_ids(200)
    model = written(encoders.from_transformers(source), tmp_path)
    torch.testing.assert_close(model(ids, mask).logits, source(ids, mask).logits, atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", [*LADDERS["transformers"], "albert", "tinybert-4", "tinybert-6"])
def test_these_presets_stay_within_the_stock_classes(name):
    assert transformers_format.unsupported_settings(PRESETS[name].config(outputs=2, max_length=40)) == []


@pytest.mark.parametrize(
    ("changes", "setting"),
    [
        ({"positions": "relative"}, "positions=relative"),
        ({"norm": "pre"}, "norm=pre"),
        ({"pooling": "mean"}, "pooling=mean"),
        ({"pooler": "relu"}, "pooler=relu"),
        ({"sharing": "attention"}, "sharing=attention"),
        ({"sharing": "ffn"}, "sharing=ffn"),
        ({"head_size": 4}, "heads=4 of size 4"),
        ({"sharing": "none", "heads": (4, 2)}, "heads=[4, 2]"),
        ({"sharing": "none", "ffn_size": (8, 9)}, "ffn_size=[8, 9]"),
    ],
)
def test_what_they_cannot_express_is_named(changes, setting):
    (found,) = transformers_format.unsupported_settings(
        replace(ALBERT, **changes).config(outputs=2, max_length=40)
    )
    assert found.startswith(f"student.{setting}")
