"""Constrained decoding, against a search of every sequence of tags."""

import itertools
import re

import numpy as np
import pytest

from compress.runtime.spans import Tagger
from compress.runtime.tags import TagGrammar, entities
from compress.task import TaskSpec
from tests.compress.runtime.test_spans import TOKENIZER, by_token

# Each scheme's labels, and the sequences that it allows.
SCHEMES = {
    "BIO": ("O B-X I-X B-Y I-Y", r"(O |B-(.) (I-\2 )*)*"),
    "BIOES": ("O B-X I-X E-X S-X S-Y", r"(O |S-. |B-X (I-X )*E-X )*"),
    "BILOU": ("U-X L-X I-X B-X O", r"(O |U-X |B-X (I-X )*L-X )*"),
    "BMES": ("O B-X M-X E-X S-X", r"(O |S-X |B-X (M-X )*E-X )*"),
    "IO": ("O I-X I-Y", r".*"),
    "parts of speech": ("NOUN VERB", r".*"),
}


@pytest.mark.parametrize(("labels", "legal"), SCHEMES.values(), ids=SCHEMES)
@pytest.mark.parametrize("words", [1, 4])
def test_the_best_path_is_the_likeliest_legal_sequence(labels, legal, words):
    labels = labels.split()
    paths = itertools.product(range(len(labels)), repeat=words)
    paths = np.array([path for path in paths if re.fullmatch(legal, "".join(f"{labels[n]} " for n in path))])

    for probabilities in np.random.default_rng(0).dirichlet(np.ones(len(labels)), (30, words)):
        best = paths[probabilities[np.arange(words), paths].prod(1).argmax()]
        assert TagGrammar(labels).best_path(probabilities) == best.tolist()


@pytest.mark.parametrize("before", [0, 11, 13, 40])
@pytest.mark.parametrize(
    ("constrained", "expected"), [(False, [("X", "very"), ("Y", "good")]), (True, [("Y", "very good")])]
)
def test_only_a_constrained_tagger_mends_an_entity_of_two_kinds(before, constrained, expected):
    table = {"the": (20, 0, 0, 0, 0), "very": (0, 5, 0, 4, 0), "good": (0, 0, 0, 0, 9)}
    task = TaskSpec("tagging", constrained=constrained)
    tagger = Tagger(TOKENIZER, by_token(table), ("O", "B-X", "I-X", "B-Y", "I-Y"), task)

    entities = tagger.one("the " * before + "very good the")["entities"]

    assert [(each["label"], each["text"]) for each in entities] == expected


@pytest.mark.parametrize("tags", ["B-X I-X I-X O B-X", "B-X I-X L-X O U-X", "B-X M-X E-X O S-X"])
def test_every_scheme_gives_the_same_entities(tags):
    assert entities(tags.split()) == [("X", 0, 3), ("X", 4, 5)]
