import json
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import yaml
from safetensors.torch import load_file

import decoct
from compress import cost
from compress.export.folder import read_shape
from compress.pretrained import encoders
from compress.pruning.importance import measure_units, scores
from compress.pruning.selection import Limit, select
from compress.pruning.surgery import remove
from distill.teachers.backbone import load_backbone
from distill.training import trainer
from tests import forks, toys
from tests.places import EXAMPLES

pytestmark = pytest.mark.slow

QUICK = {
    "teacher.components": 8,
    "transfer.augmented": 300,
    "training.epochs": 3,
    "training.learning_rate": 0.003,
    "prune.steps": 3,
    "tracking.enabled": False,
}


@pytest.fixture
def prune(teacher_folder, files, tmp_path):
    def run(changes=None, model=teacher_folder, out="pruned", **options):
        options = {"test": files / "test.csv", "settings": QUICK | (changes or {}), "device": "cpu"} | options
        return decoct.prune(model, files / "train.csv", tmp_path / out, **options)

    return run


def content(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_command_prunes_a_teacher_in_steps_to_the_budget_and_leaves_it_as_it_was(
    teacher_folder, files, tmp_path
):
    before = content(Path(teacher_folder))
    sets = [part for key, value in QUICK.items() for part in ("--set", f"{key}={value}")]
    flags = ["--data", files / "train.csv", "--test", files / "test.csv", "--max-params", "10k", *sets]

    command = [sys.executable, "-m", "decoct", "prune", teacher_folder, *flags, "--out", tmp_path / "out"]
    ran = forks.run(command, capture_output=True, text=True)

    assert ran.returncode == 0, ran.stderr
    metrics = json.loads((tmp_path / "out" / "metrics.json").read_text())
    stored = sum(tensor.numel() for tensor in load_file(tmp_path / "out" / "model.safetensors").values())
    assert 9_700 < metrics["params"] == stored <= 10_000 < metrics["teacher_params"] / 2
    assert metrics["score"] == decoct.evaluate(tmp_path / "out", files / "test.csv").score >= 0.95
    assert len(set(re.findall(r"Pruned to (\S+)", ran.stderr))) == 3
    assert content(Path(teacher_folder)) == before


def test_a_student_keeps_its_sharing_and_learns_from_its_own_teacher(prune, distilled, teacher_folder):
    result = prune(model=distilled.folder, keep=0.5, importance="magnitude")

    before, after = read_shape(distilled.folder), read_shape(result.folder)
    assert 0.45 < cost.block_parameters(after) / cost.block_parameters(before) <= 0.5
    assert (after.encoder.passes, after.vocab_size) == (before.encoder.passes, before.vocab_size)
    assert yaml.safe_load((result.folder / "recipe.yaml").read_text())["teacher"]["name"] == teacher_folder
    assert result.score >= 0.95


def test_factorised_and_tied_it_fits_a_size_and_stays_within_the_stock_classes(prune, tmp_path):
    result = prune(
        {"prune.units": "ffn,embedding,vocabulary"},
        factorise=8,
        tie=1,
        max_size="22kB",
        format="transformers",
    )

    shape = read_shape(result.folder)
    assert (len(shape.encoder.passes), len(shape.encoder.ffns), shape.embedding_size <= 8) == (2, 1, True)
    assert 15_000 < result.bytes <= 22_000
    exported = decoct.export(result.folder, tmp_path / "stock", format="transformers")
    assert exported.params == cost.parameters(replace(shape, prototypes=0))


def test_a_latency_budget_is_met_by_the_clock(prune, monkeypatch):
    """With a made-up clock, on which time is not in proportion to FLOPs."""
    from compress.bench.latency import Latency
    from distill.pipeline.latency import Stopwatch

    def milliseconds(folder):
        return 1 + (cost.flops(read_shape(folder), 16) / 1e4) ** 0.7

    monkeypatch.setattr(Stopwatch, "time", lambda _, folder: Latency(0, milliseconds(folder)))

    result = prune({"prune.steps": 1}, max_latency=8)

    assert 5 < result.budget_p95_ms == pytest.approx(milliseconds(result.folder), abs=1e-3)
    assert result.budget_p95_ms <= 8
    with pytest.raises(decoct.DecoctError, match="out of reach") as refusal:
        prune(max_latency=0.5, out="other")
    least, advised = map(float, re.findall(r"(?:takes|Raise it to) ([\d.]+)", str(refusal.value)))
    assert 1 < least < 0.85 * advised < 5


def test_a_model_within_the_budget_ships_untrained(prune, distilled):
    result = prune(model=distilled.folder, max_params="1M")
    assert content(result.folder)["model.safetensors"] == content(distilled.folder)["model.safetensors"]


def test_a_recipes_stage_prunes_and_an_interrupted_run_ends_with_the_same_weights(
    teacher_folder, files, tmp_path, monkeypatch, capsys
):
    recipe = {"stages": {"learn": {"epochs": 2}, "cut": {"epochs": 2, "prune": True}}, "prune": {"steps": 3}}
    settings = {key: value for key, value in toys.quick().items() if key != "training.epochs"}

    def run(out):
        options = {"recipe": recipe, "settings": settings, "max_params": 6000, "device": "cpu"}
        return decoct.distill(teacher_folder, files / "train.csv", tmp_path / out, **options)

    whole, step = run("whole"), trainer.Trainer.step

    def stopping(self, number, *arguments):
        if number == 82:
            raise KeyboardInterrupt
        return step(self, number, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(trainer, "CHECKPOINT_EVERY_SECONDS", 0)
        patch.setattr(trainer.Trainer, "step", stopping)
        capsys.readouterr()
        with pytest.raises(KeyboardInterrupt):
            run("broken")
    assert capsys.readouterr().err.count("Pruned to") in (1, 2)

    resumed = run("broken")

    assert "Resuming from step 82" in capsys.readouterr().err
    assert content(resumed.folder)["model.safetensors"] == content(whole.folder)["model.safetensors"]
    assert 5_800 < whole.params <= 6_000


def test_the_least_budget_that_a_refusal_names_can_be_met(prune, tmp_path):
    with pytest.raises(decoct.DecoctError, match="budget is too small") as refusal:
        prune(max_params=100)
    assert not list(tmp_path.iterdir())
    least = int(re.search(r"has ([\d,]+) parameters", str(refusal.value))[1].replace(",", ""))

    assert prune({"training.epochs": 0.2}, max_params=least).params == least


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "Say how far"),
        ({"keep": 0.001}, "leaves at least"),
        ({"keep": 2}, "prune.keep cannot be"),
        ({"keep": 0.5, "importance": "vibes"}, "taylor"),
        ({"factorise": 32}, "below this model's 32"),
        ({"tie": 2}, "fewer groups"),
        ({"max_params": 3000, "changes": {"prune.units": "ffn,heads"}}, "as far as prune.units allows"),
        ({"keep": 0.5, "changes": {"losses.attention.weight": 1}}, "heads cannot be pruned"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(prune, tmp_path, options, words):
    with pytest.raises(decoct.DecoctError, match=words):
        prune(**options)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("place", [".", "inside", ".."])
def test_the_input_model_is_never_the_output(prune, distilled, place):
    with pytest.raises(decoct.DecoctError, match="--out"):
        prune(model=distilled.folder, out=distilled.folder / place, keep=0.5, overwrite=True)


def test_nor_is_a_teacher_or_a_checkpoint_that_only_a_recipe_names(prune, distilled, files, tmp_path):
    model, teacher = (shutil.copytree(distilled.folder, tmp_path / name) for name in ("model", "teacher"))
    (model / "recipe.yaml").write_text(yaml.safe_dump({"teacher": {"name": str(teacher)}}))

    with pytest.raises(decoct.DecoctError, match="would change"):
        prune(model=model, out=teacher, keep=0.5, overwrite=True)
    with pytest.raises(decoct.DecoctError, match="would change"):
        decoct.distill(
            teacher, files / "train.csv", model, student=model, settings={"prune.keep": 0.5}, overwrite=True
        )


def test_a_teacher_with_the_labels_in_another_order_leaves_the_answers_as_they_were(
    prune, distilled, tmp_path
):
    swapped = toys.transformers_model(id2label=dict(enumerate(reversed(toys.LABELS))))
    texts = [text for text, _ in toys.sentences(20, seed=5)]

    result = prune(
        model=distilled.folder, teacher=toys.save_pretrained(swapped, tmp_path / "swapped"), max_params="1M"
    )

    before, after = (decoct.load(folder).logits(texts) for folder in (distilled.folder, result.folder))
    assert after == pytest.approx(before[:, ::-1], abs=1e-4)


def test_products_in_bf16_learn_as_well(prune, monkeypatch):
    monkeypatch.setattr(trainer, "trains_in_bf16", lambda *_: True)
    result = prune(max_params="10k")
    assert result.score >= 0.95
    assert {t.dtype for t in load_file(result.folder / "model.safetensors").values()} == {torch.float32}


@pytest.mark.usefixtures("forked_workers")
def test_a_search_varies_pruning_within_the_stock_classes(teacher_folder, files, tmp_path):
    settings = {key: value for key, value in toys.quick().items() if not key.startswith("student.")}
    settings |= {
        "search.space.prune.keep": [0.7],
        "search.finalists": 1,
        "prune.steps": 2,
        "training.epochs": 2,
    }
    options = {"min_params": 4000, "max_params": 16_000, "trials": 2, "format": "transformers"}

    study = decoct.search(
        teacher_folder, files / "train.csv", tmp_path / "study", settings=settings, **options
    )

    assert all(entry.figures.params <= 16_000 for entry in study.entries)
    asked = yaml.safe_load((study.recommended / "recipe.yaml").read_text())["student"]
    shape = read_shape(study.recommended)
    assert len(shape.encoder.passes) * shape.encoder.ffns[0].width < asked["depth"] * asked["ffn_size"]
    assert (
        decoct.export(study.recommended, tmp_path / "stock", format="transformers").format == "transformers"
    )


@pytest.mark.hub
def test_each_importance_beats_random_choice_on_a_real_model():
    teacher = load_backbone(toys.SST2_TEACHER)
    student, tokenizer = encoders.from_transformers(teacher.network.model), teacher.tokenizer
    tokenizer.enable_padding()

    def batches(name, rows):
        """Of rows of about one length, since a third of the work would be on padding."""
        texts = sorted((example.text for example in decoct.data(EXAMPLES / name).examples[:rows]), key=len)
        for start in range(0, rows, 24):
            ids = torch.tensor([row.ids for row in tokenizer.encode_batch(texts[start : start + 24])])
            yield ids, ids != 0

    torch.manual_seed(0)
    found = measure_units(student, batches("reviews.csv", 96), temperature=4)
    half = [Limit(cost.block_parameters, 0.6 * cost.block_parameters(student.config))]

    @torch.no_grad()
    def margins(model):
        return torch.cat([model(*batch).logits.diff() for batch in batches("reviews-test.csv", 60)])

    unpruned = margins(student)

    def error(importance):
        worth = {
            s: each for s, each in scores(student, importance, found).items() if s.kind in ("ffn", "heads")
        }
        cut = select(student.config, worth, half, losses=importance == "taylor")
        return float((margins(remove(student, cut)) - unpruned).abs().mean())

    errors = {importance: error(importance) for importance in ("taylor", "magnitude", "random")}
    assert max(errors["taylor"], errors["magnitude"]) < 0.8 * errors["random"]
