from types import SimpleNamespace

import pytest

from compress.task import TaskSpec
from distill.config.sources import compose
from distill.pipeline.route import block_limit, with_default_family, with_default_start
from distill.pipeline.students import student_job
from distill.pipeline.time_budget import Clock
from distill.tasks import task_for


@pytest.mark.parametrize(
    "task", [TaskSpec("summarization"), TaskSpec("regression", pairs=True)], ids=lambda t: t.name
)
@pytest.mark.parametrize(
    ("recipe", "settings", "start"),
    [
        (None, {}, "big"),
        (None, {"budget.max_size": 24_000_000}, "big"),
        (None, {"budget.max_size": 24_000_000, "export.precision": "float32"}, None),
        (None, {"budget.max_params": 6_000_000}, None),
        (None, {"student.depth": 2}, None),
        ("labels-only", {}, None),
    ],
)
def test_a_student_starts_as_its_teacher_only_if_enough_of_that_is_wanted(task, recipe, settings, start):
    teacher = SimpleNamespace(name="big", task=task, parameters=60_000_000, can_be_a_student=True)

    started = with_default_start(compose(recipe, None, settings, {}), teacher, task_for(task, ()), rows=500)

    assert started.student.checkpoint == start


def default_plan(context, settings):
    recipe = compose(None, None, settings, {})
    return student_job(recipe, with_default_family(context, recipe), Clock()).plan


@pytest.mark.parametrize(
    ("settings", "preset", "depth"),
    [
        ({}, "hybrid-tiny", 3),
        ({"student.hidden_size": 48}, "hybrid-tiny", 3),
        ({"budget.max_params": "13M"}, "hybrid-medium", 4),
        ({"budget.max_params": "13M", "budget.minutes": 60}, "hybrid-small", 4),
        ({"budget.max_params": "13M", "budget.minutes": 30}, "hybrid-tiny", 3),
        ({"budget.max_params": "13M", "budget.minutes": 5}, "hybrid-mini", 3),
        ({"budget.max_params": "50k", "budget.minutes": 60}, "hybrid-nano", 3),
        ({"budget.max_params": "20k"}, "nano", 2),
        ({"student.preset": "hybrid-small", "budget.minutes": 5}, "hybrid-small", 4),
        ({"student.mixer": "attention"}, "tiny", 2),
        ({"student.depth": 3}, "tiny", 3),
        ({"losses.relations.weight": 1}, "tiny", 2),
        ({"losses.hidden.layers": {2: 2}}, "tiny", 2),
        ({"prune.keep": 0.5}, "tiny", 2),
        ({"export.format": "transformers"}, "albert-tiny", 2),
    ],
)
def test_the_default_is_the_hybrid_that_bytes_and_time_allow_unless_a_transformer_is_meant(
    context, settings, preset, depth
):
    student = default_plan(context, settings).student

    assert (student.preset, student.shape["depth"]) == (preset, depth)


def test_many_labels_keep_the_wider_blocks_when_time_is_short():
    assert [block_limit(5, labels) for labels in (2, 77)] == ["hybrid-mini", "hybrid-tiny"]


def test_the_table_has_4_bits_only_where_that_keeps_more_of_a_hybrid(context):
    def plan(size, **others):
        wide = {"student.preset": "hybrid-nano", "student.embedding_size": 256, "budget.max_size": size}
        found = default_plan(context, wide | {key.replace("_", "."): value for key, value in others.items()})
        return found.export.precision, found.student.shape["vocab_size"]

    precision, whole = plan("1MB")
    assert precision == "int8"
    assert plan("120kB") == ("int4", whole)
    assert plan("120kB", export_precision="int8")[1] < whole
    assert plan("100kB", student_preset="nano")[0] == "int8"
