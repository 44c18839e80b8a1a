import re

import pytest

from distill.data.tokens import encode
from distill.transfer.entities import EntityAugmenter
from tests import toys
from tests.distill.transfer.test_transfer import TOKENIZER, table

FRAME = "so very so very so very so very so very so {} is so very so very so very so very so {} so very"
PAIRS = list(zip(toys.NOUNS[:3], toys.GOOD[:3], strict=True))
TEXTS = [FRAME.format(*pair) for pair in PAIRS]


def made(mentions, rate):
    augmenter = EntityAugmenter(TEXTS, encode(TOKENIZER, TEXTS), TOKENIZER, table(), 0, mentions, rate)
    return augmenter.batch(0, swap_rate=0.0, join_rate=0.5, splice_rate=0.5)


def test_an_entity_is_swapped_only_for_another_of_its_kind():
    mentions = [
        [(kind, *re.search(rf"\b{word}\b", text).span()) for kind, word in zip("AB", pair, strict=True)]
        for text, pair in zip(TEXTS, PAIRS, strict=True)
    ]

    assert set(made(mentions, 0.7)) == {FRAME.format(noun, good) for noun, _ in PAIRS for _, good in PAIRS}


def test_where_every_word_is_an_entity_most_stay():
    mentions = [[("word", *word.span()) for word in re.finditer(r"\w+", text)] for text in TEXTS]
    framing = [(place, word) for place, word in enumerate(FRAME.split()) if word != "{}"]

    kept = [text.split()[place] == word for text in made(mentions, 0.7) for place, word in framing]

    assert sum(kept) / len(kept) == pytest.approx(0.76, abs=0.05)


def test_text_with_no_entities_is_left_to_the_other_changes():
    assert set(made([[], [], []], 0.7)) == set(TEXTS)
