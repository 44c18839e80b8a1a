"""Each loss against a calculation by hand, and then one contract for them all."""

from math import e, log

import pytest
import torch

from compress.errors import DecoctError
from compress.model.outputs import Attention, Dimensions, Outputs
from compress.model.shapes import Shape
from compress.model.student import Student
from distill.config.losses import BUILT_IN_SETTINGS
from distill.data.batches import Batch
from distill.losses.labels import auto_temperature
from distill.losses.layers import layer_pairs
from distill.losses.objective import Objective
from distill.losses.registry import BUILT_IN, loss_class
from distill.losses.self_supervised import SelfSupervised

T = torch.tensor
NAMES = [name for name, kind in BUILT_IN.items() if not issubclass(kind, SelfSupervised)]
NO_LOGITS = torch.empty(0)


def sizes(width=2, heads=1, head_size=1, depth=1):
    return Dimensions(width, (heads,) * depth, (head_size,) * depth, 2)


def make(name, student=None, teacher=None, **settings):
    kind = loss_class(name)
    settings = ({"temperature": 3} if name == "soft" else {}) | settings
    return kind(kind.Settings(**settings), student or sizes(), teacher or sizes())


def batch(mask=((True,),), labels=(0,)):
    # The ids are all 0, the usual padding id: only the mask may say what is padding.
    return Batch(torch.zeros_like(T(mask)).long(), T(mask), T(labels))


def attending(query, key=None, value=None, bias=None):
    """One row and one head of size 1."""
    parts = (T(part or query).float().view(1, 1, -1, 1) for part in (query, key, value))
    return Outputs(NO_LOGITS, attention={1: Attention(*parts, scale=1.0, bias=bias)})


def test_soft_labels():
    # At temperature 2, the teacher says (3/4, 1/4) and the student (1/2, 1/2); in the second row they agree.
    teacher, student = Outputs(T([[2 * log(3), 0], [1, 5]])), Outputs(T([[7.0, 7], [1, 5]]))
    divergence = 0.75 * log(0.75 / 0.5) + 0.25 * log(0.25 / 0.5)

    assert make("soft", temperature=2)(student, teacher, batch()).item() == pytest.approx(4 * divergence / 2)


def test_soft_labels_without_t_squared():
    teacher, student = Outputs(T([[2 * log(3), 0]])), Outputs(T([[0.0, 0]]))
    loss = make("soft", temperature=2, times_t_squared=False)

    assert loss(student, teacher, batch()).item() == pytest.approx(0.75 * log(1.5) + 0.25 * log(0.5))


@pytest.mark.parametrize(
    ("labels", "lead", "temperature"), [(2, 8, 4.0), (77, 13, 2.1), (2, 1, 1.0), (2, 40, 16.0)]
)
def test_the_fitting_temperature_leaves_the_median_row_at_88_percent(labels, lead, temperature):
    # 0.88 needs a lead of log(0.88 / 0.12 * (labels - 1)): 1.99 for two labels, and 6.32 for 77.
    logits = torch.zeros(3, labels)
    logits[:, 0] = T([0, lead, 100])

    assert auto_temperature(logits) == temperature


def test_gold_labels_skip_rows_without_one():
    student = Outputs(T([[log(3), 0], [0, 9], [0, 0]]))
    loss = make("gold")

    assert loss(student, student, batch(labels=(1, -1, 0))).item() == pytest.approx((log(4) + log(2)) / 3)
    assert loss(student, student, batch(labels=(-1, -1, -1))).item() == 0


@pytest.mark.parametrize(("name", "layer"), [("embedding", 0), ("hidden", 1)])
def test_states_through_a_projection(name, layer):
    loss = make(name, student=sizes(width=1))
    loss.projections[0].load_state_dict({"weight": T([[1.0], [2.0]]), "bias": T([0.0, 1.0])})
    student = Outputs(NO_LOGITS, {layer: T([[[1.0], [2.0], [50.0]]])})
    teacher = Outputs(NO_LOGITS, {layer: T([[[0.0, 3.0], [4.0, 2.0], [0.0, 0.0]]])})

    # The student projects to (1, 3) and (2, 5), so the errors are 1, 0, -2 and 3.
    assert loss(student, teacher, batch([[True, True, False]])).item() == pytest.approx(14 / 4)


def test_hidden_states_are_summed_over_the_map():
    loss = make("hidden", sizes(1, depth=2), sizes(1, depth=4), layers={1: 3, 2: 4})
    for projection in loss.projections:
        projection.load_state_dict({"weight": T([[1.0]]), "bias": T([0.0])})
    student, teacher = (Outputs(NO_LOGITS, {n: T([[[float(n)]]]) for n in range(1, 5)}) for _ in range(2))

    assert loss(student, teacher, batch()).item() == (3 - 1) ** 2 + (4 - 2) ** 2


def test_attention_scores_come_before_the_softmax_with_the_distance_bias():
    student = attending([1, 2, 9], [1, 0, 9], bias=T([[[0.0, -1, 0], [-1, 0, 0], [0, 0, 0]]]))
    teacher = attending([1, 1, 5], [3, 1, 5])

    # The student's scores are ((1, -1), (1, 0)), and the teacher's ((3, 1), (3, 1)).
    assert make("attention")(student, teacher, batch([[True, True, False]])).item() == pytest.approx(13 / 4)


def test_relations():
    student, teacher = attending([0, 0, 7]), attending([1, 0, 3], [0, 0, 3], [1, 1, 3])

    # The student's relations are all even. So are the teacher's, but for its first query's: softmax(1, 0).
    p = e / (e + 1)
    expected = (p * log(2 * p) + (1 - p) * log(2 * (1 - p))) / 2
    assert make("relations")(student, teacher, batch([[True, True, False]])).item() == pytest.approx(expected)


def test_relations_scale_by_each_models_own_head_size():
    narrow = attending([2**0.5, 0])
    vectors = T([[1.0] * 4, [0.0] * 4]).view(1, 2, 2, 2).transpose(1, 2)
    wide = Outputs(NO_LOGITS, attention={1: Attention(vectors, vectors, vectors, 1.0)})

    # Both give the first token a score of 2 with itself: 2 / sqrt(1), and 4 / sqrt(4).
    loss = make("relations", teacher=sizes(heads=2, head_size=2), heads=1)
    assert loss(narrow, wide, batch([[True, True]])).item() == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    ("layers", "student", "teacher", "pairs"),
    [
        ("uniform", 4, 12, {1: 3, 2: 6, 3: 9, 4: 12}),
        ("top", 4, 12, {1: 9, 2: 10, 3: 11, 4: 12}),
        ("bottom", 4, 12, {1: 1, 2: 2, 3: 3, 4: 4}),
        ("uniform", 4, 6, {1: 2, 2: 3, 3: 5, 4: 6}),
        ("top", 3, 2, {2: 1, 3: 2}),
        ("halves", 3, 6, {1: 3, 3: 6}),
        ("halves", 1, 6, {1: 6}),
    ],
)
def test_layer_maps(layers, student, teacher, pairs):
    assert layer_pairs(layers, student, teacher) == list(pairs.items())


def test_under_sixths_a_pass_learns_from_several_layers_and_any_depth_from_the_same_ones():
    assert layer_pairs("sixths", 3, 6) == [(1, 2), (2, 3), (2, 4), (3, 5), (3, 6)]
    assert layer_pairs("sixths", 2, 12) == [(1, 4), (1, 6), (2, 8), (2, 10), (2, 12)]
    assert layer_pairs("sixths", 3, 1) == [(3, 1)]


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("attention", {}, "student.heads=3"),
        ("hidden", {"layers": {2: 1}}, "1 to 1"),
        ("relations", {"heads": 2}, "divide"),
    ],
)
def test_a_loss_that_cannot_work_says_why_when_it_is_built(name, settings, words):
    with pytest.raises(DecoctError, match=words):
        make(name, teacher=sizes(heads=3), **settings)


def random_outputs(seed, length):
    """Five real tokens, and then huge values where the padding is."""
    generator = torch.Generator().manual_seed(seed)

    def tensor(*shape):
        real = torch.randn(*shape[:-1], 5, shape[-1], generator=generator)
        return torch.cat(
            [real, torch.full((*shape[:-1], length - 5, shape[-1]), 1e4 * seed)], -2
        ).requires_grad_()

    attention = Attention(tensor(1, 2, 4), tensor(1, 2, 4), tensor(1, 2, 4), 0.5)
    return Outputs(tensor(1, 2)[:, 0], {0: tensor(1, 8), 1: tensor(1, 8)}, {1: attention})


@pytest.mark.parametrize("name", NAMES)
def test_every_loss_ignores_padding(name):
    loss = make(name, sizes(8, 2, 4), sizes(8, 2, 4))
    plain, padded = (
        loss(random_outputs(1, n), random_outputs(2, n), batch([[place < 5 for place in range(n)]]))
        for n in (5, 9)
    )

    assert plain > 0
    torch.testing.assert_close(padded, plain)


@pytest.mark.parametrize("name", NAMES)
def test_every_loss_is_finite_on_a_batch_with_nothing_to_score(name):
    loss = make(name, sizes(8, 2, 4), sizes(8, 2, 4))
    assert loss(random_outputs(1, 5), random_outputs(2, 5), batch([[False] * 5], (-1,))).isfinite()


def test_the_objective_weights_its_sum_and_reports_each_term_unweighted():
    student = Student(Shape(vocab_size=9).config(outputs=2, max_length=8)).eval()
    student.head.classifier.load_state_dict({"weight": torch.zeros(2, 96), "bias": torch.zeros(2)})
    losses = {"gold": loss_class("gold").Settings(3), "soft": loss_class("soft").Settings(5, temperature=1)}

    total, terms = Objective(student, losses, sizes())(batch(), Outputs(T([[log(3), 0]])), ["gold", "soft"])

    soft = 0.75 * log(1.5) + 0.25 * log(0.5)
    assert terms.tolist() == pytest.approx([log(2), soft])
    assert total.item() == pytest.approx(3 * log(2) + 5 * soft)


def test_each_built_in_loss_has_the_settings_that_a_recipe_parses_for_it():
    assert {name: kind.Settings for name, kind in BUILT_IN.items()} == BUILT_IN_SETTINGS
