import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from compress import cost
from compress.budget import Budget, BudgetFitter, parse_bytes, parse_count
from compress.errors import DecoctError
from compress.model.presets import LADDERS, PRESETS
from compress.model.shapes import Shape
from compress.model.student import Student
from compress.vocabulary.trimming import Vocabulary
from tests import toys

shapes = st.builds(
    Shape,
    vocab_size=st.integers(5, 60),
    embedding_size=st.sampled_from([4, 16]),
    hidden_size=st.sampled_from([16, 22]),
    depth=st.integers(2, 4),
    heads=st.integers(1, 5),
    ffn_size=st.integers(1, 30),
    sharing=st.sampled_from(["all", "attention", "ffn", "none"]),
    groups=st.integers(1, 2),
    positions=st.sampled_from(["relative", "learned", "sinusoidal"]),
    norm=st.sampled_from(["pre", "post"]),
    pooler=st.sampled_from(["none", "tanh"]),
)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(shapes, st.integers(1, 12))
@pytest.mark.slow
def test_the_formulas_agree_with_torchs_own_counts(shape, length):
    config = shape.config(outputs=3, max_length=12)
    student, ids = Student(config).eval(), torch.ones((1, length), dtype=torch.int64)
    # Only the plain kernel shows its matrix products to the counter.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        student(ids, ids)

    assert cost.parameters(config) == sum(weight.numel() for weight in student.parameters())
    assert cost.flops(config, length) == counter.get_total_flops()


@pytest.mark.parametrize(
    ("parse", "text", "amount"),
    [
        (parse_count, "1M", 10**6),
        (parse_count, "250k", 250_000),
        (parse_count, " 4.35 m ", 4_350_000),
        (parse_count, "1,500,000", 1_500_000),
        (parse_count, 1e6, 10**6),
        (parse_count, "1e6", 10**6),
        (parse_bytes, "1MB", 10**6),
        (parse_bytes, "0.5 mb", 500_000),
        (parse_bytes, "1MiB", 2**20),
        (parse_bytes, 2000, 2000),
    ],
)
def test_amounts(parse, text, amount):
    assert parse(text) == amount


@pytest.mark.parametrize("seed", range(3))
def test_an_amount_reads_the_same_however_it_is_typed(seed):
    rng = random.Random(seed)
    for _ in range(300):
        unit, worth = rng.choice([("B", 1), ("kB", 10**3), ("MB", 10**6), ("GB", 10**9), ("MiB", 2**20)])
        whole, hundredths = rng.randint(1, 10 ** rng.randint(1, 7)), rng.randint(0, 99)
        number = f"{whole:{rng.choice(['', ',', '_'])}}.{hundredths:02}"
        typed = rng.choice(["", " "]).join(["", number, rng.choice([str.upper, str.lower, str])(unit), ""])

        assert parse_bytes(typed) == (100 * whole + hundredths) * worth // 100
        with pytest.raises(DecoctError, match="--max-size"):
            parse_bytes(
                rng.choice([f"-{typed}", f"{typed}x", f"{typed} {typed}", f"{whole},{hundredths:02}{unit}"])
            )


@pytest.mark.parametrize("text", ["", "0", "-1M", "1MB", "1,5M", "0,500M", "big", "nan"])
def test_what_is_no_count_is_refused(text):
    with pytest.raises(DecoctError, match="--max-params"):
        parse_count(text)


def fitter(**limits):
    return BudgetFitter(
        Budget(**limits), Vocabulary(toys.tokenizer(), np.zeros(250, int)), toys.LABELS, "int8"
    )


def config_of(preset):
    return PRESETS[preset].config(outputs=2, max_length=64)


@pytest.mark.parametrize(
    ("labels", "tokens", "width"), [(2, 24_000, 24), (40, 24_000, 40), (77, 24_000, 48), (77, 9_000, 24)]
)
def test_many_labels_trade_unseen_tokens_for_a_wider_table(labels, tokens, width):
    config = Shape(tokens, embedding_size=24).config(outputs=labels, max_length=64)

    assert fitter().width_for_labels(config) == width


@pytest.mark.parametrize("limit", ["max_params", "max_size"])
def test_the_vocabulary_fills_the_budget_to_the_token(limit):
    exact = replace(config_of("tiny"), vocab_size=180)
    amount = cost.parameters(exact) if limit == "max_params" else fitter().size_bound(exact)

    assert fitter(**{limit: amount}).trim(config_of("tiny"), "it").vocab_size == 180
    assert fitter(**{limit: amount - 1}).trim(config_of("tiny"), "it").vocab_size == 179


def test_a_larger_budget_chooses_a_larger_preset():
    ladder = [config_of(name) for name in LADDERS["onnx"]]
    chosen = [
        LADDERS["onnx"][fitter(max_params=most).choose(ladder)] for most in (100, 50_000, 100_000, 10**7)
    ]
    assert chosen == ["nano", "micro", "tiny", "medium"]


def test_a_budget_too_small_names_one_that_works():
    with pytest.raises(DecoctError, match=r"has ([\d,]+) parameters") as raised:
        fitter(max_params=1000).trim(config_of("nano"), "it")

    least = int(str(raised.value).split(" has ")[1].split()[0].replace(",", ""))
    assert cost.parameters(fitter(max_params=least).trim(config_of("nano"), "it")) == least


def test_a_size_counts_the_tokenizers_file():
    sized, small, large = fitter(), *(replace(config_of("nano"), vocab_size=n) for n in (150, 200))
    files = [len(sized.vocabulary.trim(n, 64)[0].to_str().encode()) for n in (150, 200)]

    # Each further token is 8 numbers of one byte, and its spelling.
    assert sized.size_bound(large) - sized.size_bound(small) == 50 * 8 + files[1] - files[0] > 50 * 8
