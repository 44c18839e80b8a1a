"""Every task goes through every command. The teachers are made here too, by `decoct finetune`."""

import csv
import json
import re
import subprocess
import sys
from contextlib import chdir
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch

import decoct
from compress import cost
from compress.export.folder import read_shape
from compress.runtime.folder import inference_bytes
from compress.task import GENERATIVE
from distill.config.sources import compose
from distill.host.processes import SINGLE_PROCESS
from distill.pipeline.context import load_context
from distill.pipeline.reading import read_recipe_inputs
from distill.pipeline.run import start_budget
from distill.pipeline.students import student_job
from distill.pipeline.time_budget import Clock
from distill.tasks import TASKS
from distill.teachers.backbone import load_backbone
from distill.teachers.dataset import DistillationDataset
from distill.teachers.device_dataset import DeviceDataset
from tests import toy_tasks, toys
from tests.toy_tasks import KEYS

pytestmark = pytest.mark.slow

UNTRACKED = {"tracking.enabled": False}
# Dropout in attention takes torch off its fused kernel.
NO_DROPOUT = {"attention_probs_dropout_prob": 0.0}


@pytest.fixture(scope="module", params=toy_tasks.CASES)
def case(request, tmp_path_factory):
    folder, task = tmp_path_factory.mktemp(request.param), toy_tasks.CASES[request.param][0]
    train, test = toy_tasks.write(request.param, folder)
    teacher = toy_tasks.base(folder / "base", embeds=task == "embedding", **NO_DROPOUT)
    if task != "embedding":
        settings = UNTRACKED | {"training.epochs": 6, "training.learning_rate": 3e-3}
        options = {"test": test, "task": task, "settings": settings}
        teacher = decoct.finetune(teacher, train, folder / "teacher", **options).folder
    # Only an embedder needs telling, since its scored pairs would otherwise make a teacher.
    shared = {"test": test, "task": task if task == "embedding" else None, "device": "cpu"}
    settings = toys.quick({"student.embedding_size": 16, "training.epochs": 6, "tracking.enabled": True})
    result = decoct.distill(teacher, train, folder / "student", settings=settings, **shared)
    return SimpleNamespace(task=task, teacher=teacher, train=train, test=test, result=result, shared=shared)


def lines_of(card):
    return re.search(r"```python\n(.*?)```", card.read_text(), re.DOTALL)[1]


def test_every_task_has_a_case():
    """Generators go through the commands in `commands/generators/`."""
    assert {task for task, *_ in toy_tasks.CASES.values()} == TASKS.keys() - {*GENERATIVE}


def test_the_student_learns_what_its_teacher_knows(case):
    result = case.result

    assert result.task == case.task
    assert result.agreement > 0.85
    assert result.score == pytest.approx(result.float_score, abs=0.05)
    assert case.task == "embedding" or min(result.teacher_score, result.score) > 0.85


def test_batches_that_are_gathered_on_the_device_are_the_plain_ones_with_more_padding(case):
    recipe = compose(case.result.folder / "recipe.yaml", None, {"training.fixed_shapes": True}, {})
    context = load_context(recipe, read_recipe_inputs(recipe, has_teacher=True), Clock())
    job = student_job(recipe, context, Clock())
    plan, budget = start_budget(job, job.plan)
    rows, _ = job.learner.select_rows(plan, budget)
    outputs = budget.teacher.label(rows.encoded)
    _, trainer = job.learner.build_trainer(plan, rows, budget.teacher, outputs, SINGLE_PROCESS)
    objective, names, padded = trainer.objective.eval(), list(plan.losses), 0

    for chosen in map(trainer.batches.rows, range(len(trainer.batches))):
        ours = trainer.source.batch(chosen, objective.teacher_signals())
        plain = DistillationDataset.batch(trainer.source, chosen, objective.teacher_signals())

        assert ours[0].ids[ours[0].mask].tolist() == plain[0].ids[plain[0].mask].tolist()
        torch.testing.assert_close(
            objective(*ours, names)[1], objective(*plain, names)[1], rtol=1e-4, atol=1e-5
        )
        padded += ours[0].ids.shape[1] > plain[0].ids.shape[1]
    assert isinstance(trainer.source, DeviceDataset)
    # Every pair of that toy happens to fill its batch.
    assert padded or case.task == "regression"


def test_its_costs_are_counted_rightly(case):
    folder, config = case.result.folder, read_shape(case.result.folder)
    inputs = [each.name for each in onnx.load(folder / "model.onnx").graph.input]

    assert case.result.params == load_backbone(str(folder)).parameters
    assert case.result.bytes == inference_bytes(folder)
    assert (folder / "model.onnx").stat().st_size <= cost.graph_bytes(config, "int8")
    assert inputs == ["input_ids", "attention_mask", "token_type_ids"][: 2 + config.task.pairs]


def test_predict_and_evaluate_need_no_torch_and_repeat_the_runs_score(case):
    code = (
        "import decoct, json, sys; model, file = sys.argv[1:]; found = decoct.evaluate(model, file); "
        "answers = list(decoct.predict(model, file)); "
        "print(json.dumps([found.metric, found.score, answers, 'torch' in sys.modules]))"
    )
    said = subprocess.check_output([sys.executable, "-c", code, case.result.folder, case.test])
    metric, score, answers, has_torch = json.loads(said)

    assert (metric, score, has_torch) == (case.result.metric, pytest.approx(case.result.score), False)
    assert [answer.keys() for answer in answers] == [KEYS[case.task]] * 80


def test_a_table_of_predictions_holds_what_the_json_does(case, tmp_path):
    def spelt(value):
        if isinstance(value, list):
            return "; ".join(map(spelt, value))
        return f"{value['text']} ({value['label']})" if isinstance(value, dict) else str(value)

    folder, out = case.result.folder, tmp_path / "out.csv"
    decoct.predict(folder, case.test, out=out)
    header, *rows = csv.reader(out.read_text(encoding="utf-8-sig").splitlines())
    model = decoct.load(folder)
    keys = ["score"] if case.task == "embedding" else list(model.columns_for(model.task))

    assert [name.removeprefix("predicted_") for name in header[-len(keys) :]] == keys
    assert [row[-len(keys) :] for row in rows] == [
        [spelt(answer[key]) for key in keys] for answer in decoct.predict(folder, case.test)
    ]


def test_evaluate_scores_the_teacher_as_the_run_did(case):
    found = decoct.evaluate(case.result.folder, case.test, teacher=case.teacher)
    assert (found.teacher_score, found.agreement) == pytest.approx(
        (case.result.teacher_score, case.result.agreement)
    )


def test_a_rows_answer_does_not_depend_on_its_neighbours_and_a_blank_row_gets_one(case):
    model = decoct.load(case.result.folder)
    texts = ["the film is good", "", "the cast is dull . " * 40, "the plot is fine"]
    rows = [("so ?", text) for text in texts] if model.task.pairs else texts

    def rounded(answers):
        return json.loads(json.dumps(answers), parse_float=lambda number: f"{float(number):.2g}")

    assert rounded(model.predict(rows)) == rounded([model.predict(row)[0] for row in rows])


def test_the_cards_lines_run(case, capsys):
    with chdir(case.result.folder):
        exec(lines_of(case.result.folder / "README.md"), names := {})

    model = decoct.load(case.result.folder)
    row = names["row"]
    expected = model.run(type(model.tokens([]))([row.ids], [row.type_ids] if model.task.pairs else None))[0]
    np.testing.assert_allclose(names["logits"], expected[:-1] if model.task.trust else expected, atol=1e-5)
    assert capsys.readouterr().out.strip()


def test_mlflow_serves_the_logged_model(case):
    import mlflow
    import pandas as pd

    from distill.tracking.location import tracking_uri

    mlflow.set_tracking_uri(tracking_uri())
    try:
        served = mlflow.pyfunc.load_model(f"runs:/{case.result.run_id}/model")
    finally:
        mlflow.set_tracking_uri(None)
    model, text = decoct.load(case.result.folder), "the film is dull"
    given = pd.DataFrame({"text": ["so ?"], "pair": [text]}) if model.task.pairs else [text]

    expected = model.predict(("so ?", text) if model.task.pairs else text)[0]
    for key, value in served.predict(given).iloc[0].items():
        assert value in (expected[key], json.dumps(expected[key]))


def test_prune_cuts_the_teacher_and_transformers_opens_what_is_left(case, tmp_path):
    stock = case.task != "embedding"
    settings = UNTRACKED | {
        "teacher.components": 8,
        "transfer.augmented": 200,
        "training.epochs": 2,
        "prune.steps": 2,
    }
    options = {"keep": 0.7, "format": "transformers" if stock else None, "settings": settings}

    pruned = decoct.prune(case.teacher, case.train, tmp_path / "pruned", **options, **case.shared)

    assert pruned.params < pruned.teacher_params and pruned.agreement > 0.8
    if not stock:
        with pytest.raises(decoct.DecoctError, match="embedder"):
            decoct.export(pruned.folder, tmp_path / "stock", format="transformers")
        return
    exported = decoct.export(pruned.folder, tmp_path / "stock", format="transformers", test=case.test)
    assert exported.score == pytest.approx(pruned.float_score)
    with chdir(exported.folder):
        exec(lines_of(exported.folder / "README.md"), {})


def test_export_in_float_has_the_float_score(case, tmp_path):
    exported = decoct.export(case.result.folder, tmp_path / "float", precision="float32", test=case.test)

    assert exported.score == pytest.approx(case.result.float_score, abs=1e-4)
    assert decoct.load(exported.folder).task == decoct.load(case.result.folder).task


@pytest.mark.usefixtures("forked_workers")
def test_search_recommends_a_model_by_the_tasks_metric(case, tmp_path):
    settings = toys.quick({"training.epochs": 1, "transfer.augmented": 0, "search.finalists": 1})

    study = decoct.search(
        case.teacher, case.train, tmp_path / "study", trials=1, settings=settings, **case.shared
    )

    (best,) = study.frontier
    assert study.metric == case.result.metric
    assert decoct.evaluate(study.recommended, case.test).score == pytest.approx(best.figures.test_score)


def test_bench_times_it_on_the_tasks_own_rows(case):
    (entry,) = decoct.bench(case.result.folder, case.test, batch=1, runtime="onnx", seconds=0.05)
    assert entry["p50_ms"] > 0 and entry["tokens_per_row"] > 8
