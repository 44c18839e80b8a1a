"""Probabilities from the tokens of a reply, against worked examples and a model that is known exactly."""

import json
import math

import numpy as np
import pytest

from distill.teachers.answers.chat_logprobs import read_tokens
from distill.teachers.answers.chat_replies import LabelList, OneLabel, Verdicts


def entry(token, probability):
    raw = token if isinstance(token, bytes) else token.encode()
    logprob = math.log(probability) if probability else -9999.0
    return {"token": raw.decode(errors="replace"), "bytes": list(raw), "logprob": logprob}


def read(form, *steps):
    """Each step is a sure token, or the probabilities of tokens, of which the first was written."""
    content = []
    for step in steps:
        listed = [entry(*pair) for pair in (step if isinstance(step, dict) else {step: 1.0}).items()]
        content.append(listed[0] | {"top_logprobs": listed})
    reply = b"".join(bytes(each["bytes"]) for each in content).decode()
    return form.read(reply, read_tokens({"content": content}))


OPENING = '{"label": "'


@pytest.mark.parametrize(
    ("names", "steps", "expected"),
    [
        pytest.param(
            ("card_lost", "card_late", "loan"),
            [OPENING, {"card": 0.8, "loan": 0.2}, "_", {"lost": 0.75, "late": 0.25}, '"}'],
            [0.6, 0.2, 0.2],
            id="shared first tokens",
        ),
        pytest.param(
            ("card_lost", "card_late", "loan"),
            [OPENING, {"loan": 0.6, "card": 0.4}, '"}'],
            [0.2, 0.2, 0.6],
            id="labels that are not told apart share alike",
        ),
        pytest.param(
            ("card", "card fee"),
            [OPENING, "card", {'"}': 0.5, '",': 0.2, " fee": 0.3}],
            [0.7, 0.3],
            id="a label that begins another",
        ),
        pytest.param(
            ("yes", "no"),
            ['{"label', {'":"y': 0.3, '":"no"': 0.2, '":': 0.5}, 'es"}'],
            [0.6, 0.4],
            id="tokens that straddle the quote",
        ),
        pytest.param(
            ("yes", "no"),
            ['{"label":', {' "': 0.5, '"': 0.4, ' "no': 0.1}, {"yes": 0.8, "no": 0.2}, '"}'],
            [0.72, 0.28],
            id="other spacing",
        ),
        pytest.param(
            ("positive", "negative"),
            [OPENING, {"pos": 0.2, "Great": 0.5, "positive": 0.1, "neg": 0.1, "note": 0.1}, 'itive"}'],
            [0.75, 0.25],
            id="listed before the schema is applied",
        ),
        pytest.param(
            ("好评", "差评"),
            [OPENING, {"好".encode()[:2]: 0.9, "差".encode()[:2]: 0.1}, "好".encode()[2:], '评"}'],
            [0.9, 0.1],
            id="parts of characters",
        ),
        pytest.param(
            ("a", "b"),
            ['<think>{"label": "', {"a": 0.1, "b": 0.9}, '"}</think>', OPENING, {"a": 0.8, "b": 0.2}, '"}'],
            [0.8, 0.2],
            id="a draft in the reasoning",
        ),
        pytest.param(("a", "b", "c"), [OPENING, {"a": 0.8}, '"}'], [0.8, 0.1, 0.1], id="no alternatives"),
        pytest.param(("a", "b"), [OPENING, {"a": 1.0, "b": 0}, '"}'], [1, 0], id="-9999 for another"),
        pytest.param(("a", "b"), [OPENING, {"a": 0, "b": 0}, '"}'], [1, 0], id="-9999 for all"),
    ],
)
def test_one_label(names, steps, expected):
    found = read(OneLabel(names), *steps)

    assert [found.get(name, 0) for name in names] == pytest.approx(expected)


def test_150_labels_against_a_known_model():
    """The labels that leave the written path together share exactly the probability that they have."""
    words = [(f"g{a}", f"_m{b}", f"_e{c}") for a in range(6) for b in range(5) for c in range(5)]
    truth = dict(zip(words, np.random.default_rng(0).dirichlet(np.full(150, 0.3)), strict=True))
    written = max(truth, key=truth.get)

    def mass(of, start):
        return sum(each for name, each in of.items() if name[: len(start)] == start)

    steps = []
    for depth, token in enumerate(written):
        start, options = written[:depth], [token, *(name[depth] for name in words)]
        steps.append({each: mass(truth, (*start, each)) / mass(truth, start) for each in options})
    answer = read(OneLabel(["".join(name) for name in words]), OPENING, *steps, '"}')
    found = {name: answer["".join(name)] for name in words}

    assert sum(found.values()) == pytest.approx(1)
    for name in words:
        depth = next((place for place in range(3) if name[place] != written[place]), 2) + 1
        assert found[name] == pytest.approx(mass(truth, name[:depth]) / 5 ** (3 - depth))


def test_each_verdict_has_its_own_probability():
    steps = ['{"fee":', {" true": 0.7, " false": 0.3}, ', "late fee": ', {"false": 0.8, "true": 0.2}, "}"]

    assert read(Verdicts(("fee", "late fee")), *steps) == pytest.approx({"fee": 0.7, "late fee": 0.2})


@pytest.mark.parametrize(
    "logprobs",
    [
        None,
        {"content": None},
        {"content": [{"token": "a"}]},
        {"content": [entry('{"label": "a"}', 1) | {"logprob": None}]},
        {"content": [entry('{"label": "a"}', 1) | {"logprob": math.nan}]},
        {"content": [entry("other words", 1)]},
    ],
)
def test_unusable_logprobs_leave_the_label(logprobs):
    assert OneLabel(("a", "b")).read('{"label": "a"}', read_tokens(logprobs)) == {"a": 1.0}


@pytest.mark.parametrize("name", ['say "hi"', "a\\b", "1", "é"])
def test_a_label_that_json_escapes(name):
    spelt, other = json.dumps(name, ensure_ascii=False), '"z"'

    assert read(OneLabel((name, "z")), '{"label":', {spelt: 0.6, other: 0.4}, "}") == pytest.approx(
        {name: 0.6, "z": 0.4}
    )


@pytest.mark.parametrize(
    ("form", "content", "expected"),
    [
        (OneLabel, '```json\n{"label": "Top_Up"}\n```', {"top up": 1}),
        (OneLabel, "Top up.", {"top up": 1}),
        (OneLabel, '{"label": "loan"}', None),
        (OneLabel, '{"label": ["fee"]}', None),
        (OneLabel, '{"label": "fee', None),
        (OneLabel, '<think>{"label": "fee"}', None),
        (OneLabel, "It is not a fee.", None),
        (Verdicts, '{"fee": true}', None),
        (Verdicts, '{"fee": "false", "top up": true}', None),
        (LabelList, '{"labels": ["fee", "fee"]}', {"fee": 1}),
        (LabelList, '{"labels": []}', {}),
        (LabelList, '{"labels": ["fee", "loan"]}', None),
        (LabelList, '{"labels": "fee"}', None),
    ],
)
def test_a_server_that_ignores_the_schema_is_held_to_the_labels(form, content, expected):
    assert form(("fee", "top up")).read(content, []) == expected
