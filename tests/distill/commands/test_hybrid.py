"""The default student, through the commands that take a finished model."""

import json

import pytest
import yaml

import decoct
from compress.export.folder import read_shape
from tests import toy_tasks

pytestmark = pytest.mark.slow

BRIEF = {"transfer.augmented": 200, "training.epochs": 3, "tracking.enabled": False}


@pytest.fixture(scope="module")
def hybrid(teacher_folder, files, tmp_path_factory):
    out, settings = tmp_path_factory.mktemp("hybrid") / "tiny", BRIEF | {"export.precision": "int4"}
    return decoct.distill(teacher_folder, files / "train.csv", out, max_size="70kB", settings=settings)


def test_it_learns_within_its_bytes_and_repeats(hybrid, tmp_path):
    kinds = [mixer.kind for mixer in read_shape(hybrid.folder).encoder.mixers]
    again = decoct.distill(recipe=hybrid.folder / "recipe.yaml", out=tmp_path / "again")

    assert kinds == ["lstm", "conv-attention", "conv-attention"]
    assert hybrid.score > 0.9 and hybrid.bytes <= 70_000
    assert json.loads((hybrid.folder / "config.json").read_bytes())["format_version"] == 7
    assert (again.folder / "model.onnx").read_bytes() == (hybrid.folder / "model.onnx").read_bytes()


# The bytes decide the first student's blocks, and the minutes the second's.
@pytest.mark.parametrize(("size", "width"), [(70_000, 32), (1_000_000, 64)])
def test_an_update_keeps_the_blocks_that_its_limits_chose(teacher_folder, files, tmp_path, size, width):
    settings = BRIEF | {"training.epochs": 0.2, "transfer.augmented": 0}
    train, new_rows = files / "train.csv", files / "test.csv"
    old = decoct.distill(teacher_folder, train, tmp_path / "old", max_size=size, minutes=5, settings=settings)
    new = decoct.distill(from_=old.folder, data=new_rows, out=tmp_path / "new")

    assert read_shape(new.folder).encoder == read_shape(old.folder).encoder
    assert read_shape(new.folder).hidden_size == width
    assert new.precision == old.precision and new.bytes <= size


def test_it_is_pruned_and_keeps_its_precision(hybrid, files, tmp_path):
    settings = BRIEF | {"prune.steps": 2}
    pruned = decoct.prune(hybrid.folder, files / "train.csv", tmp_path / "less", keep=0.4, settings=settings)

    assert pruned.params < 0.6 * hybrid.params and pruned.score > 0.9
    assert pruned.precision == "int4"


def test_its_layers_of_attention_are_drawn(hybrid, tmp_path):
    drawn = decoct.inspect(hybrid.folder, "the film is very good", tmp_path / "a.svg")

    picture = drawn.out.read_text(encoding="utf-8")
    assert [f"<!-- student {layer} -->" in picture for layer in (1, 2, 3)] == [True] * 3
    # The teacher has layers 1 and 2, and the student attends in 2 and 3.
    assert [picture.count(f"<!-- layer {layer} -->") for layer in (1, 2, 3)] == [1, 2, 1]


@pytest.mark.parametrize(("scheme", "constrained"), [("BIOES", True), ("IOB1", False)])
def test_a_tagger_swaps_entities_and_is_constrained_unless_its_scheme_is_iob1(scheme, constrained, tmp_path):
    train, _ = toy_tasks.write("tags", tmp_path, (300, 1))
    untracked = {"tracking.enabled": False, "training.epochs": 6, "training.learning_rate": 0.003}
    teacher = decoct.finetune(toy_tasks.base(tmp_path / "base"), train, tmp_path / "big", settings=untracked)
    if scheme == "IOB1":
        # Its nouns now have I and no B before it, though the model has such a label.
        config = json.loads((file := teacher.folder / "config.json").read_bytes())
        names = {"B-thing": "I-thing", "S-thing": "I-thing", "I-thing": "B-thing", "I-opinion": "B-thing"}
        config["id2label"] = {n: names.get(label, label) for n, label in config["id2label"].items()}
        config["label2id"] = {label: int(n) for n, label in config["id2label"].items()}
        file.write_text(json.dumps(config))

    made = decoct.distill(
        teacher.folder, train, tmp_path / "tiny", max_params="40k", ignore_labels=True, settings=BRIEF
    )

    assert yaml.safe_load((made.folder / "recipe.yaml").read_text())["transfer"]["entity_rate"] == 0.7
    assert made.augmented_rows == 200 and made.score > 0.7
    assert decoct.load(made.folder).task.constrained == constrained
