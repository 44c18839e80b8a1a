import json

import pytest

from decoct import DecoctError
from distill.report.export import Export
from distill.report.finetuned import Finetuned
from distill.report.result import Result


def test_figures_come_back_whole_and_a_later_key_is_passed_over(tmp_path):
    made = Export(tmp_path, "onnx", "int8", 10, 20, {"drift": 0.01}, "abc", "int8", score=0.5)
    made.save(tmp_path)
    stored = json.loads((file := tmp_path / "metrics.json").read_bytes())
    file.write_text(json.dumps(stored | {"later": 1}))

    assert Export.load(tmp_path) == made and "folder" not in stored


@pytest.mark.parametrize("kind", [Result, Finetuned, Export])
@pytest.mark.parametrize("content", ["", "{}", "[1]", "7"])
def test_damaged_figures_are_named(tmp_path, kind, content):
    (tmp_path / "metrics.json").write_text(content)

    with pytest.raises(DecoctError, match=r"metrics\.json cannot be read"):
        kind.load(tmp_path)
