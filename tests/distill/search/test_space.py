import math

import pytest

from compress import cost
from compress.errors import DecoctError
from distill.config.sources import compose
from distill.pipeline.route import with_default_family
from distill.pipeline.students import student_job
from distill.pipeline.time_budget import Clock
from distill.search.axes import Range
from distill.search.candidates import preset_points, size_candidate, trial_recipe
from distill.search.settings import Sizes, split_search
from distill.search.space import asks_for_transformers, build_space

SHAPE = {"student.vocab_size": 200, "student.embedding_size": 16, "student.hidden_size": 32}
SHAPE |= {"student.ffn_size": 64, "student.depth": 2, "student.sharing": "all", "student.groups": 1}


@pytest.fixture
def set_up(context):
    def make(settings=None, recipe=None, hybrids=False, **flags):
        settings = {"budget.max_params": "100k"} | (settings or {})
        values, others, search, fixed = split_search(recipe, settings, flags)
        base = compose(values, None, others, {})
        own = with_default_family(context, base) if hybrids else context
        job, sizes = student_job(base, own, Clock(0)), Sizes.of(search, base.budget)
        return job, build_space(job, search, sizes, fixed), sizes

    return make


def test_the_default_space_covers_the_shape_and_the_training(set_up):
    shape = ["vocab_size", "embedding_size", "hidden_size", "depth", "heads", "ffn_size", "sharing", "groups"]

    assert [*set_up()[1]] == [
        *(f"student.{k}" for k in shape),
        "student.mixer",
        "training.learning_rate",
        "losses.hidden.weight",
    ]
    # A classifier reads all of a row, so a shorter window buys no time.
    assert "student.max_length" not in set_up({"budget.max_latency": "5ms"})[1]
    assert "student.max_length" not in set_up(objective="flops")[1]


def test_a_recipe_fixes_narrows_widens_and_adds(set_up, tmp_path):
    (tmp_path / "r.yaml").write_text(
        "student: {sharing: none}\nsearch:\n  space:\n"
        "    student.depth: [1, 8]\n    student.heads: null\n"
        "    student.hidden_size: {low: 32, high: 300, step: 64}\n"
        "    student.dropout: {low: 0, high: 2e-1}\n"
    )

    space = set_up({"search.space.student.pooling": "[mean, max]"}, tmp_path / "r.yaml")[1]

    assert not {"student.sharing", "student.heads"} & space.keys()
    assert (space["student.depth"], space["student.pooling"]) == ((1, 8), ("mean", "max"))
    assert space["student.hidden_size"] == Range(32, 288, 64)
    assert space["student.dropout"] == Range(0.0, 0.2) and not space["student.dropout"].whole


@pytest.mark.parametrize(("low", "high", "step"), [(0, 0.9, 0.3), (0.7, 0.8, 0.1)])
def test_a_range_of_fractional_steps_keeps_its_top(set_up, low, high, step):
    space = set_up({"search.space.student.dropout": {"low": low, "high": high, "step": step}})[1]

    assert space["student.dropout"].high == high


def test_what_a_saved_recipe_had_settled_is_searched(set_up, distilled):
    space = set_up(recipe=distilled.folder / "recipe.yaml")[1]

    assert "student.hidden_size" in space and "training.learning_rate" in space
    assert "student.depth" not in space


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"search.space.student.dept": "[1, 2]"}, "Did you mean 'student.depth'"),
        ({"search.space.student.depth": "[0, 2]"}, "student.depth cannot be '0'"),
        ({"search.space.student.depth": "{low: 4, high: 2}"}, "at most its high"),
        ({"search.space.student.depth": "{low: 1}"}, "high must be given"),
        ({"search.space.student.depth": "[]"}, "must list single values"),
        ({"search.space.student.dropout": "{low: 0, high: 0.5, log: true}"}, "above 0 on a log scale"),
        ({"search.space.transfer.swap_rate": "[0.1, 0.2]"}, "decoct sweep"),
        ({"search.trails": "3"}, "Did you mean 'search.trials'"),
        ({"search.objective": "speed"}, "'latency' or 'flops'"),
        ({"search.min_params": "1M"}, "must be below --max-params"),
        ({"search.min_params": "1k", "budget.max_size": "1MB"}, "Give --min-size"),
    ],
)
def test_a_mistake_in_the_search_is_named(set_up, settings, message):
    with pytest.raises(DecoctError, match=message):
        set_up(settings)


def test_the_presets_are_what_distill_would_train_across_the_range(set_up, context):
    job, space, sizes = set_up(min_params="10k")

    points = preset_points(job, space, sizes, 5)

    assert len(points) >= 3
    assert points[0][0] == job.learner.built.settings.preset
    found = [size_candidate(point, job.recipe, space, sizes, context, grow=True) for _, point in points]
    students = [student_job(trial_recipe(job.recipe, each.settings), context, Clock(0)) for each in found]
    assert students[0].learner.built.student.config == job.learner.built.student.config
    assert all(each.fits for each in found)
    assert cost.parameters(students[-1].learner.built.student.config) < 12_000


@pytest.mark.parametrize("budget", [{"budget.max_params": "150k"}, {"budget.max_size": "200kB"}])
def test_the_hybrid_presets_are_points_of_the_default_space(set_up, context, budget):
    job, space, sizes = set_up({"budget.max_params": None} | budget, hybrids=True)

    points = preset_points(job, space, sizes, 4)

    assert ("export.precision" in space) == ("budget.max_size" in budget)
    assert len(points) >= 2 and all(name.startswith("hybrid-") for name, _ in points)
    found = [size_candidate(point, job.recipe, space, sizes, context, grow=True) for _, point in points]
    first = student_job(trial_recipe(job.recipe, found[0].settings), context, Clock(0))
    assert all(each.fits for each in found)
    assert first.learner.built.student.config == job.learner.built.student.config
    assert (first.plan.losses, first.plan.teacher, first.plan.export) == (
        job.plan.losses,
        job.plan.teacher,
        job.plan.export,
    )


@pytest.mark.parametrize(
    ("key", "value", "expected"),
    [
        ("student.heads", "2", True),
        ("prune.keep", "0.5", True),
        ("student.dropout", "0", False),
        ("student.preset", "tiny", True),
        ("student.preset", "hybrid-tiny", False),
    ],
)
def test_an_axis_that_only_a_transformer_has_searches_transformers(key, value, expected):
    search = split_search(None, {f"search.space.{key}": f"[{value}]"}, {})[2]

    assert asks_for_transformers(search) == expected


@pytest.mark.parametrize(
    ("least", "most", "fits", "moved"),
    [("5k", "20k", True, 0), ("5k", "12.9k", True, -1), ("13.6k", "20k", True, 1), ("2k", "11k", False, 0)],
)
def test_the_vocabulary_moves_to_fit_and_a_shape_that_cannot_is_ruled_out(
    set_up, context, least, most, fits, moved
):
    job, space, sizes = set_up({"budget.max_params": most}, min_params=least)

    found = size_candidate(SHAPE, job.recipe, space, sizes, context, grow=True)

    words = found.settings["student.vocab_size"]
    # By hand: the table, its projection, one block, three norms, the head and the familiarity output.
    params = 16 * words + 17 * 32 + 4 * 33 * 32 + 33 * 64 + 65 * 32 + 3 * 64 + 33 * 2 + words + 17 * 32
    assert (found.fits, (words > 200) - (words < 200)) == (fits, moved)
    assert found.excess["max_params"] == pytest.approx(math.log(params / sizes.most))


def test_a_sampler_that_learns_is_told_when_a_shape_is_too_small(set_up, context):
    job, space, sizes = set_up(min_params="13.6k")

    found = size_candidate(SHAPE, job.recipe, space, sizes, context, grow=False)

    assert not found.fits and found.excess["min"] == pytest.approx(math.log(13_600 / 13_162))


def test_groups_never_outnumber_the_passes(set_up, context):
    job, space, sizes = set_up(min_params="1k")

    found = size_candidate(
        SHAPE | {"student.depth": 1, "student.groups": 2}, job.recipe, space, sizes, context, grow=True
    )

    assert found.fits and found.settings["student.groups"] == 1
