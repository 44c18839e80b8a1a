"""Picks a base model for the language of the text and for the hardware."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from compress.pretrained.files import without_commit
from compress.task import Input, flat

_ENGLISH = re.compile(r"\b(the|and|of|to|is|it|that|my|you|with|for|this|not|was|what|how|i)\b")
_HAN, _KANA = re.compile("[\u3400-\u9fff]"), re.compile("[\u3040-\u30ff]")
_ROWS = 2000
# Those few words are about a quarter of English text, and under a twentieth of its neighbours'.
_LEAST_ENGLISH = 0.08
_MOST_FOREIGN_ROWS = 0.05


@dataclass(frozen=True)
class Base:
    name: str
    download_bytes: float


# For each language: on a CPU, and on a GPU.
BASES = {
    "English": (Base("sentence-transformers/all-MiniLM-L6-v2", 91e6), Base("FacebookAI/roberta-base", 501e6)),
    "Chinese": (Base("google-bert/bert-base-chinese", 412e6),) * 2,
    "other or mixed languages": (
        Base("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", 480e6),
        Base("FacebookAI/xlm-roberta-base", 1125e6),
    ),
}
_OTHER_ENGLISH_BASE = "intfloat/e5-small-v2"


def choose_base(texts: Sequence[Input], gpu: bool) -> tuple[Base, str]:
    """Returns the base model to fine-tune, and the language that it was chosen for."""
    found = language([flat(text).lower() for text in texts[:: 1 + len(texts) // _ROWS]])
    for_cpu, for_gpu = BASES[found]
    return (for_gpu if gpu else for_cpu), found


def other_base(base: str) -> str | None:
    """Returns another encoder of the same language, whose frozen features may suit an assistant better."""
    return _OTHER_ENGLISH_BASE if without_commit(base) == BASES["English"][0].name else None


def language(rows: Sequence[str]) -> str:
    text = " ".join(rows)
    letters = max(1, sum(map(str.isalpha, text)))
    if len(_HAN.findall(text)) > letters / 2 and len(_KANA.findall(text)) < letters / 20:
        return "Chinese"
    foreign = sum(any(char.isalpha() and not char.isascii() for char in row) for row in rows)
    english = len(_ENGLISH.findall(text)) >= _LEAST_ENGLISH * len(text.split())
    return "English" if english and foreign <= _MOST_FOREIGN_ROWS * len(rows) else "other or mixed languages"
