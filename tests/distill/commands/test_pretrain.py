"""`decoct pretrain`, and students with other mixers, from the command to a prediction."""

import json

import numpy as np
import pytest
import torch
import yaml

import decoct
from compress.export.folder import load_student
from distill.config.sources import compose, pretraining_recipe
from tests import toy_tasks, toys
from tests.faults import interrupted_at

pytestmark = pytest.mark.slow

QUICK = {"student.preset": "nano", "teacher.components": 8, "training.epochs": 4, "tracking.enabled": False}
CLASSICS = ["cbow", "window-lm", "elmo", "gpt", "bert", "roberta", "albert-pretraining", "electra", "xlnet"]


@pytest.fixture(scope="module")
def pretrain(tmp_path_factory):
    """On paragraphs that are longer than the teacher reads."""
    folder, rows = tmp_path_factory.mktemp("pretraining"), [text for text, _ in toys.sentences(800, seed=5)]
    (folder / "text.txt").write_text("".join(f"{' . '.join(rows[at::100])} .\n" for at in range(100)))
    base = toy_tasks.base(folder / "base")

    def run(out, settings=None, **options):
        return decoct.pretrain(base, folder / "text.txt", out, settings=QUICK | (settings or {}), **options)

    return run


def test_a_general_student_learns_the_teachers_layers_predicts_and_starts_another(
    pretrain, teacher_folder, files, tmp_path
):
    general = pretrain(tmp_path / "general", {"losses.masked.unit": "word"})

    assert all(after < 0.8 * before for before, after in general.held_out_losses.values())
    assert list(general.held_out_losses) == ["hidden", "masked"] and general.transfer_tokens > 9000
    assert len(decoct.load(general.folder).predict(["the film"])[0]["embedding"]) == 32
    assert "masked loss" in (general.folder / "README.md").read_text()
    again = decoct.distill(recipe=general.folder / "recipe.yaml", out=tmp_path / "again")
    assert again.held_out_losses == general.held_out_losses
    settings = {"transfer.augmented": 0, "training.epochs": 4, "tracking.enabled": False}
    taught = decoct.distill(
        teacher_folder, files / "train.csv", tmp_path / "taught", student=general.folder, settings=settings
    )
    assert taught.score > 0.9 and taught.started_from == "general"


@pytest.mark.parametrize("recipe", CLASSICS)
def test_a_classic_recipe_lowers_its_own_held_out_loss(pretrain, tmp_path, recipe):
    result = pretrain(tmp_path / "general", {"training.epochs": 2}, recipe=recipe)

    # Guessing at a pair's label costs 0.69 from the start, and the toy text has no order to learn.
    before, after = next(iter(result.held_out_losses.values()))
    assert after < 0.85 * before
    assert result.quantisation["drift"] < 0.01
    assert "pretrained on text alone" in (result.folder / "README.md").read_text()


def test_a_stopped_run_resumes_to_the_same_weights_with_the_same_masks(pretrain, tmp_path):
    settings = {"training.epochs": 1, "losses.sentence-order.weight": 1, "student.reversible": True}
    whole = pretrain(tmp_path / "whole", settings, recipe="electra")

    with interrupted_at(9):
        pretrain(tmp_path / "resumed", settings, recipe="electra")
    resumed = pretrain(tmp_path / "resumed", settings, recipe="electra")

    assert len({(each.folder / "model.safetensors").read_bytes() for each in (whole, resumed)}) == 1


@pytest.mark.parametrize(
    ("shape", "epochs"),
    [
        ({"mixer": "[gru, separable-conv]"}, 3),
        ({"mixer": "lsh", "hash_chunk": 4, "reversible": True, "ffn_chunk": 8}, 3),
        ({"mixer": "none"}, 6),
    ],
    ids=str,
)
def test_another_mixer_is_distilled_exported_and_can_teach(teacher_folder, files, tmp_path, shape, epochs):
    settings = toys.quick(
        {f"student.{key}": value for key, value in shape.items()} | {"training.epochs": epochs}
    )

    result = decoct.distill(teacher_folder, files / "train.csv", tmp_path / "a", settings=settings)

    small = decoct.export(result.folder, tmp_path / "b", precision="int4").folder
    assert decoct.evaluate(small, files / "test.csv", teacher=result.folder).score > 0.9
    assert json.loads((small / "config.json").read_bytes())["format_version"] == 6
    with pytest.raises(decoct.DecoctError, match="lstm and gru can be pruned"):
        decoct.prune(small, files / "train.csv", tmp_path / "c", keep=0.5)
    with pytest.raises(decoct.DecoctError, match="any mixer but plain attention"):
        decoct.export(small, tmp_path / "c", format="transformers")
    with pytest.raises(decoct.DecoctError, match="no layer of plain attention"):
        decoct.inspect(small, "the film", tmp_path / "c.png")


def test_word_vectors_seed_the_table_with_their_own_distances(teacher_folder, files, tmp_path):
    vectors, words = np.random.default_rng(0).normal(size=(12, 6)), toys.NOUNS
    (tmp_path / "v.txt").write_text(
        "".join(f"{w} {' '.join(map(str, v))}\n" for w, v in zip(words, vectors, strict=True))
    )
    (tmp_path / "recipe.yaml").write_text("inherit: {vectors: v.txt}")
    settings = toys.quick({"training.epochs": 0.01, "training.learning_rate": 1e-9})

    result = decoct.distill(
        teacher_folder,
        files / "train.csv",
        tmp_path / "a",
        recipe=tmp_path / "recipe.yaml",
        settings=settings,
    )

    ids = json.loads((result.folder / "tokenizer.json").read_bytes())["model"]["vocab"]
    table = load_student(result.folder).token_table.detach()[[ids[word] for word in words], :6]
    ratios = torch.pdist(table) / torch.pdist(torch.from_numpy(vectors))
    assert ratios.std() < 1e-3 * ratios.mean()
    assert yaml.safe_load((result.folder / "recipe.yaml").read_text())["inherit"]["embeddings"] == "random"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"student.mixer": "lstm", "losses.attention.weight": 1}, "this student has none"),
        ({"student.mixer": "lsh", "losses.relations.weight": 1}, "this student has none"),
        ({"student.reversible": True, "losses.attention.weight": 1}, "reversible"),
        ({"student.reversible": True, "student.norm": "post"}, "cannot be undone"),
        ({"student.mixer": "gated-conv", "student.kernel": 1, "losses.masked.weight": 1}, "needs a mixer"),
        ({"student.mixer": "lsh", "losses.next-word.weight": 1}, "later tokens"),
        ({"student.mixer": "lsh", "student.causal": True}, "later tokens"),
        ({"student.causal": True, "losses.next-word.direction": "both"}, "both directions"),
        ({"student.mixer": "none", "losses.masked.weight": 1}, r"losses\.masked\.window"),
        ({"student.mixer": "none", "student.pooling": "first"}, "one token"),
        ({"student.mixer": "gated-conv", "prune.keep": 0.5}, "can be pruned"),
        ({"student.mixer": "[gru, lstm, none]", "student.depth": 2}, "more mixers"),
        ({"student.mixer": "conv"}, "gated-conv"),
        ({"losses.masked.weight": 1, "prune.keep": 0.5}, "pruning would lose"),
        ({"inherit.vectors": "v.txt", "inherit.embeddings": "svd"}, "both fill"),
    ],
)
def test_a_mix_that_makes_no_sense_is_refused_when_the_recipe_is_read(settings, words):
    with pytest.raises(decoct.DecoctError, match=words):
        compose(None, None, settings, {})


def test_a_pretraining_recipe_is_for_that_command():
    assert compose(pretraining_recipe("bert"), None, {}, {}).general
    with pytest.raises(decoct.DecoctError, match="Use decoct pretrain"):
        compose("bert", None, {}, {})


def test_a_preset_sizes_a_classic_recipe_and_leaves_its_mixer():
    shape = compose(pretraining_recipe("elmo"), "nano", {}, {}).student.requested_shape

    assert (shape.mixer, shape.sharing, shape.hidden_size) == ("lstm", "none", 32)


def test_self_supervision_does_not_stand_in_for_missing_labels(teacher_folder, tmp_path):
    recipe, texts = {"losses": {"gold": {}, "masked": {}}}, [text for text, _ in toys.sentences(100, 0)]
    with pytest.raises(decoct.DecoctError, match="only from gold labels"):
        decoct.distill(teacher_folder, texts, tmp_path / "a", recipe=recipe)
