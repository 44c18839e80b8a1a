"""The C tokenizer against the tokenizers library."""

import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken, normalizers, pre_tokenizers

from compress.native.tokenizer import unsupported_tokenizer
from compress.task import is_blank
from compress.vocabulary.tokens import with_prompt
from tests import families, native_models

# Scripts with case, accents, jamo, ideographs and their compatibility forms, and characters beyond 16 bits.
_BLOCKS = (
    (0xA0, 0x700),
    (0x900, 0x980),
    (0x1100, 0x1200),
    (0x1E00, 0x2200),
    (0x3000, 0x3100),
    (0x8C00, 0x8D00),
)
_CODES = [code for block in (*_BLOCKS, (0x10400, 0x10450), (0x1F600, 0x1F610)) for code in range(*block)]
KNOWN = [each for each in map(chr, _CODES) if unicodedata.category(each) != "Cn"]
NORMALISERS = {"uncased": normalizers.BertNormalizer(), "cased": normalizers.BertNormalizer(lowercase=False)}


@pytest.fixture(scope="module", params=NORMALISERS)
def both(request, tmp_path_factory):
    """A native model, and a function that gives the library's ids."""
    pieces = [*KNOWN, *(f"##{each}" for each in KNOWN), "A", "##A", "ab", "##ab", "##abé", "ᄒ\u1161"]
    library = native_models.tokenizer(pieces)
    library.normalizer = NORMALISERS[request.param]
    library.add_special_tokens(["[SEP]x", "<é>"])
    native_models.write(folder := tmp_path_factory.mktemp("tokens"), "hybrid", encoder=library)

    assert unsupported_tokenizer(library) is None
    return native_models.load(folder), lambda text: library.encode(text, add_special_tokens=False).ids


def test_each_character_of_unicode_inside_a_word_gives_the_librarys_ids(both):
    model, ids = both
    # Above the ideographs nearly every code is unassigned or private, so those are sampled.
    codes = [
        *range(0xD800),
        *range(0xE000, 0x32400),
        *range(0xE0000, 0xE0200),
        *range(0x10FFFF, 0x32400, -97),
    ]
    text = " ".join(f"a{chr(code)}b" for code in codes)

    assert model.token_ids(text) == ids(text)


def test_any_text_gives_the_librarys_ids_and_is_blank_as_in_python(both):
    model, ids = both
    fragments = [
        "[SEP]",
        "[SEP]x",
        "[sep]",
        "[MASK",
        "<é>",
        "ab",
        "##",
        " ",
        "a" * 49,
        "İ",
        "Σ",
        "한",
        "\u0301",
    ]
    anything = st.characters(codec="utf-8")
    parts = st.lists(st.one_of(anything, st.sampled_from(KNOWN), st.sampled_from(fragments)), max_size=30)

    @settings(max_examples=400, derandomize=True, deadline=None, database=None)
    @given(parts.map("".join))
    def check(text):
        assert model.token_ids(text) == ids(text)
        assert model.is_blank(text) == all(is_blank(each) or not ids(each) for each in text)

    check()


def test_a_prompt_among_the_special_tokens_is_read(tmp_path):
    reference = native_models.write(
        tmp_path, "embedder", encoder=with_prompt(native_models.tokenizer(), "the plot: ")
    )

    assert native_models.load(tmp_path).predict(native_models.TEXTS) == native_models.nearly(
        reference.predict(native_models.TEXTS)
    )


def changed(**parts):
    built = native_models.tokenizer(parts.pop("more", ()))
    built.add_tokens(parts.pop("added", []))
    for name, part in parts.items():
        setattr(built, name, part)
    return built


@pytest.mark.parametrize(
    ("tokenizer", "cause"),
    [
        (lambda: families.tokenizer("roberta"), "BPE"),
        (lambda: changed(normalizer=normalizers.NFKC()), "normalises"),
        (lambda: changed(pre_tokenizer=pre_tokenizers.Whitespace()), "splits"),
        (lambda: changed(added=[AddedToken("covid")]), "'covid'"),
        (lambda: changed(more=["\U0001d165", "\U0001d16d"]), "reorders"),
    ],
)
def test_a_tokenizer_that_it_cannot_match_is_named(tokenizer, cause):
    built = tokenizer()

    assert cause in unsupported_tokenizer(getattr(built, "backend_tokenizer", built))
