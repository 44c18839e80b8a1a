"""Derives the native tokenizer's Unicode table, by giving every character to the real tokenizer's parts."""

import json
import re
import unicodedata
from collections.abc import Collection
from functools import cache, lru_cache
from itertools import permutations
from operator import ne
from typing import Any, NamedTuple

import numpy as np
from tokenizers import normalizers, pre_tokenizers

from compress.native.encoding import numbers
from compress.runtime.spans import ALONE
from compress.task import BLANK_CATEGORIES, FILLERS

# These are numbered as in `c/decoct.c`.
_DROPPED, _SPACE, _LETTER, _ALONE, _HANGUL, _MAPPED = range(6)
_IN_WORD, _BETWEEN_WORDS, _WHOLE_WORD = range(3)
_CODES = 0x110000
_SURROGATES, _SYLLABLES = range(0xD800, 0xE000), range(0xAC00, 0xD7A4)
# No normaliser changes it, or makes it of another character.
_SEPARATOR = "0"


class _Table(NamedTuple):
    """Each character's kind, and whether it shows. A space in what one is `mapped` to ends a word."""

    kinds: np.ndarray
    shows: np.ndarray
    mapped: dict[int, str]


# Fitting a budget packs many vocabularies, which mostly have one alphabet.
@lru_cache(32)
def pack_characters(normaliser: str, alphabet: frozenset[str], tags: bool) -> bytes:
    """Returns the table as runs of like characters, for a normaliser in JSON and a vocabulary's alphabet."""
    table = _table(normaliser)
    kinds, mapped = table.kinds.copy(), {}
    for code, normal in table.mapped.items():
        word = normal.strip(" ")
        # A word with a character that no token has is unknown, whichever character that is.
        is_unknown = chr(code) not in alphabet and " " not in word and any(c not in alphabet for c in word)
        if is_unknown and normal in (word, f" {word} "):
            kinds[code] = _LETTER if normal == word else _ALONE
        else:
            mapped[code] = normal
    traits = kinds | table.shows << 3 | (_word_classes() << 4 if tags else 0)
    starts = [0, *(1 + np.flatnonzero((traits[1:] != traits[:-1]) | (kinds[1:] == _MAPPED))).tolist()]
    parts = [numbers(len(starts), sum(map(len, mapped.values())))]
    for start, end in zip(starts, [*starts[1:], _CODES], strict=True):
        parts.append(numbers(end - start, int(traits[start])))
        if start in mapped:
            parts.append(numbers(len(mapped[start]), *map(ord, mapped[start])))
    return b"".join(parts)


def reorders(normaliser: dict[str, Any] | None, alphabet: Collection[str]) -> bool:
    """Whether normalising swaps two marks of the alphabet, which a table of single characters cannot do."""
    normalise = _normaliser(normaliser).normalize_str
    marks = [each for each in alphabet if unicodedata.combining(each) or unicodedata.category(each) == "Cn"]
    kept = [mark for mark in marks if normalise(mark) == mark]
    text = _SEPARATOR.join(map("".join, permutations(kept, 2)))
    return normalise(text) != text


def _normaliser(settings: dict[str, Any] | None) -> Any:
    if settings is None:
        return normalizers.Sequence([])
    return normalizers.BertNormalizer(**{key: value for key, value in settings.items() if key != "type"})


def _characters() -> str:
    """Returns every character, at the place of its code. One that UTF-8 cannot hold is replaced."""
    codes = np.arange(_CODES, dtype="<u4")
    codes[_SURROGATES] = ord("a")
    return codes.tobytes().decode("utf-32-le")


@cache
def _table(normaliser: str) -> _Table:
    characters, unchanged = _characters(), _pre_tokenised_kinds()
    normalise = _normaliser(json.loads(normaliser)).normalize_str
    normals = normalise(_SEPARATOR.join(characters.replace(_SEPARATOR, "1"))).split(_SEPARATOR)
    normals[ord(_SEPARATOR)] = _SEPARATOR
    kinds, mapped = unchanged.copy(), {}
    # What the pre-tokenizer does with each character of a normal form.
    spaced = dict.fromkeys(np.flatnonzero(unchanged == _SPACE).tolist(), " ")
    spaced |= {code: f" {chr(code)} " for code in np.flatnonzero(unchanged == _ALONE).tolist()}
    for code in np.flatnonzero(np.fromiter(map(ne, normals, characters), bool)).tolist():
        normal = normals[code].translate(spaced)
        if not normal.strip(" "):
            kinds[code] = _SPACE if normal else _DROPPED
        elif normal == f" {characters[code]} ":
            kinds[code] = _ALONE
        elif code in _SYLLABLES and normal == unicodedata.normalize("NFD", characters[code]):
            kinds[code] = _HANGUL
        else:
            kinds[code], mapped[code] = _MAPPED, normal
    shows = (kinds > _SPACE) & ~np.isin(_categories(), list(BLANK_CATEGORIES))
    shows[list(map(ord, FILLERS))] = False
    return _Table(kinds, shows.astype(np.uint8), mapped)


@cache
def _pre_tokenised_kinds() -> np.ndarray:
    """Returns whether BERT's pre-tokenizer takes each character as a space, a letter or a word by itself."""
    # Between two letters, character n is at place 2n + 1.
    text = f"a{'a'.join(_characters())}a"
    kinds = np.full(_CODES, _SPACE, np.uint8)
    for _, (start, end) in pre_tokenizers.BertPreTokenizer().pre_tokenize_str(text):
        kinds[start // 2 : end // 2] = _ALONE if start % 2 else _LETTER
    return kinds


@cache
def _categories() -> np.ndarray:
    return np.frombuffer("".join(map(unicodedata.category, _characters())).encode(), "S2").astype("U2")


@cache
def _word_classes() -> np.ndarray:
    """Returns what each character is to `spans.words_of`."""
    characters, classes = _characters(), np.full(_CODES, _IN_WORD, np.uint8)
    classes[np.isin(_categories().astype("U1"), ["P", "S"])] = _WHOLE_WORD
    for pattern, word_class in ((f"[{ALONE}]+", _WHOLE_WORD), (r"\s+", _BETWEEN_WORDS)):
        for found in re.finditer(pattern, characters):
            classes[slice(*found.span())] = word_class
    return classes
