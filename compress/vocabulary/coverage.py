"""What trimming a vocabulary costs on some text: unknown tokens, and longer rows."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from tokenizers import Tokenizer

from compress.task import Input, sides
from compress.vocabulary.tokens import plain, unknown_id

_MOST_ROWS = 5_000


@dataclass(frozen=True)
class Coverage:
    """Shares of the tokens, and the trimmed tokenizer's tokens over the teacher's. No row is cut short."""

    unknown_rate: float
    teacher_unknown_rate: float
    length_ratio: float


def coverage(trimmed: Tokenizer, teacher: Tokenizer, texts: Sequence[Input]) -> Coverage:
    sample = [side for text in texts[:: 1 + len(texts) // _MOST_ROWS] for side in sides(text)]
    (ours, unknown), (theirs, lacking) = _counts(trimmed, sample), _counts(teacher, sample)
    return Coverage(round(unknown / ours, 5), round(lacking / theirs, 5), round(ours / theirs, 4))


def _counts(tokenizer: Tokenizer, texts: list[str]) -> tuple[int, int]:
    unknown = unknown_id(json.loads(tokenizer.to_str())["model"])
    rows = [row.ids for row in plain(tokenizer).encode_batch_fast(texts, add_special_tokens=False)]
    return max(1, sum(map(len, rows))), sum(row.count(unknown) for row in rows)
