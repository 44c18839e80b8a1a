"""Trims a tokenizer to its most useful tokens, so that a dropped word re-splits into kept pieces.

Works on the tokenizer's JSON, for WordPiece, byte-level BPE and Unigram. Imports no torch.
"""

import json
import math
import re
import string
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from tokenizers import Tokenizer, pre_tokenizers

from compress.errors import DecoctError
from compress.task import Input, sides
from compress.vocabulary.tokens import (
    WORD_START,
    Json,
    cut_side,
    is_byte_level,
    plain,
    unknown_id,
    without_prepended_prompt,
)

_COVERAGE_ROWS = 5_000
# Every vocabulary holds this many of the text's characters beyond ASCII: enough for an alphabet.
# Chinese has thousands, and the rarer ones compete with words by frequency.
COMPULSORY_CHARACTERS = 100
# Characters that the text lacks, kept ahead of the teacher's other words: one unknown loses a whole word.
SPARE_CHARACTERS = 128

_PLACEHOLDER = re.compile(r"\[unused\d+\]|madeupword\d+")
_BYTE_FALLBACK = re.compile(r"<0x[0-9A-F]{2}>")
# Accented Latin, typographic punctuation and the euro sign.
_WESTERN = re.compile("[\u00a1-\u017f\u2010-\u2026\u20ac]")


class Vocabulary:
    """Ranks a tokenizer's ids once, so that each prefix of `smallest` or more is a valid vocabulary.

    `counts[id]` is how often a token occurs in the training text. `largest` leaves out the placeholders.
    """

    def __init__(self, tokenizer: Tokenizer, counts: np.ndarray) -> None:
        self._spec: Json = json.loads(tokenizer.to_str())
        self._model: Json = self._spec["model"]
        self._kind: str = self._model["type"]
        is_byte_bpe = self._kind == "BPE" and is_byte_level(tokenizer)
        if self._kind not in ("WordPiece", "Unigram") and not is_byte_bpe:
            kind = "BPE over characters" if self._kind == "BPE" else self._kind
            raise DecoctError(
                f"This tokenizer is {kind}, which cannot be trimmed. "
                "Choose a model with a WordPiece, byte-level BPE or Unigram tokenizer."
            )
        vocab = self._model["vocab"]
        if self._kind == "Unigram":
            self._pieces: dict[int, str] = {id_: piece for id_, (piece, _) in enumerate(vocab)}
        else:
            self._pieces = {id_: piece for piece, id_ in vocab.items()}
        self._ids = {piece: id_ for id_, piece in self._pieces.items()}
        self._merges = self._merge_ids()
        order, self.smallest, self.largest = self._rank(without_prepended_prompt(tokenizer), counts)
        self._cut_side = cut_side(tokenizer)
        self.ranked = np.array(order, dtype=np.int64)
        self.counts, self.seen = counts, int(np.count_nonzero(counts))

    def trim(self, size: int, max_length: int) -> tuple[Tokenizer, np.ndarray]:
        """Returns the tokenizer of the best `size` tokens, and `kept`, the old id of each new one."""
        if not self.smallest <= size <= len(self.ranked):
            raise DecoctError(
                f"A vocabulary of {size:,} tokens is not possible with this tokenizer. "
                f"Choose a size from {self.smallest:,} to {len(self.ranked):,}."
            )
        # In source order, since tokenizers numbers the added tokens that its model lacks after all others.
        kept = np.sort(self.ranked[:size])
        new_ids = {old: new for new, old in enumerate(kept.tolist())}
        added = [{**t, "id": new_ids[t["id"]]} for t in self._spec["added_tokens"] if t["id"] in new_ids]
        spec = self._spec | {
            "model": self._trimmed_model(new_ids),
            "added_tokens": added,
            "post_processor": _map_ids(self._spec["post_processor"], new_ids.__getitem__),
            "padding": None,
        }
        trimmed = Tokenizer.from_str(json.dumps(spec))
        trimmed.enable_truncation(max_length, direction=self._cut_side)
        return trimmed, kept

    def _trimmed_model(self, new_ids: dict[int, int]) -> Json:
        model = dict(self._model)
        if self._kind == "Unigram":
            model["vocab"] = [self._model["vocab"][old] for old in new_ids if old in self._pieces]
            model["unk_id"] = new_ids.get(model["unk_id"])
        else:
            model["vocab"] = {self._pieces[old]: new for old, new in new_ids.items() if old in self._pieces}
        if self._kind == "BPE":
            # A kept token's parts are kept too, so the merged token alone decides.
            pairs = zip(self._model["merges"], self._merges, strict=True)
            model["merges"] = [merge for merge, (_, _, merged) in pairs if merged in new_ids]
        return model

    def _merge_ids(self) -> list[tuple[int, int, int]]:
        """Returns each BPE merge as the ids of its left part, its right part and its result."""
        ids, skip = self._ids, len(self._model.get("continuing_subword_prefix") or "")
        return [(ids[a], ids[b], ids[a + b[skip:]]) for a, b in self._model.get("merges", [])]

    def _rank(self, tokenizer: Tokenizer, counts: np.ndarray) -> tuple[list[int], int, int]:
        """Returns all ids, best first; how many are compulsory; and how many are not placeholders."""
        tokens = self._pieces | {token["id"]: token["content"] for token in self._spec["added_tokens"]}
        special = self._special_ids()
        occurring = np.flatnonzero(counts).tolist()
        seen = {id_: counts[id_].item() for id_ in occurring if id_ in tokens and id_ not in special}
        by_teacher = sorted(tokens, key=self._teacher_order)
        if self._kind == "BPE":
            compulsory, spare, rare = self._byte_ids(), list[int](), set[int]()
        else:
            forms = self._character_forms(tokenizer, by_teacher)
            frequency = self._character_frequency(seen)
            compulsory, spare = self._chosen_characters(forms, frequency)
            rare = self._rare_characters(forms)
            frequency = frequency + self._likely_characters(forms, frequency)
            # A character counts wherever it occurs, so it outranks each word that would fall back on it.
            words = {id_: n for id_, n in seen.items() if id_ not in forms.get(self._text(id_), [])}
            seen = {id_: n for char, n in frequency.items() for id_ in forms.get(char, [])} | words

        ranking = _Ranking(self._merges)
        smallest = ranking.add([*sorted(special), *compulsory])
        ranking.add(sorted(seen, key=lambda id_: -seen[id_]))
        ranking.add(spare)
        real = [id_ for id_ in by_teacher if not _PLACEHOLDER.fullmatch(tokens[id_])]
        largest = ranking.add(sorted(real, key=rare.__contains__))
        ranking.add(by_teacher)
        return list(ranking.ids), smallest, largest

    def _teacher_order(self, id_: int) -> float:
        return -self._model["vocab"][id_][1] if self._kind == "Unigram" and id_ in self._pieces else id_

    def _special_ids(self) -> set[int]:
        ids = {token["id"] for token in self._spec["added_tokens"] if token["special"]}
        _map_ids(self._spec["post_processor"], ids.add)
        unknown = unknown_id(self._model)
        return ids if unknown is None else ids | {unknown}

    def _byte_ids(self) -> list[int]:
        prefix = self._model["continuing_subword_prefix"] or ""
        suffix = self._model["end_of_word_suffix"] or ""
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        pieces = {a + byte + b for byte in alphabet for a in ("", prefix) for b in ("", suffix)}
        return sorted(self._ids[piece] for piece in pieces if piece in self._ids)

    def _text(self, id_: int) -> str:
        """Returns a piece without WordPiece's `##`; empty for an added token, which is never split."""
        piece = self._pieces.get(id_, "")
        return piece.removeprefix(self._model.get("continuing_subword_prefix", "")) or piece

    def _character_forms(self, tokenizer: Tokenizer, ids: Iterable[int]) -> dict[str, list[int]]:
        """Returns the ids that spell each character, at the start of a word and inside one."""
        forms = defaultdict(list)
        for id_ in ids:
            char = self._text(id_)
            if len(char) == 1 and (char == self._pieces[id_] or _continues_words(tokenizer, char)):
                forms[char].append(id_)
        return dict(forms)

    def _character_frequency(self, counts: dict[int, int]) -> Counter[str]:
        frequency = Counter[str]()
        for id_, count in counts.items():
            for char in self._text(id_):
                frequency[char] += count
        return frequency

    def _chosen_characters(
        self, forms: dict[str, list[int]], frequency: Counter[str]
    ) -> tuple[list[int], list[int]]:
        """Returns the ids that every vocabulary needs, and those of common characters that the text lacks."""
        common = [char for char, _ in frequency.most_common() if not char.isascii() and char in forms]
        needed = [*string.printable, *common[:COMPULSORY_CHARACTERS]]
        absent = [char for char in forms if not char.isascii() and char not in frequency]
        if self._kind == "Unigram":
            needed.append(WORD_START)
        else:
            # WordPiece lists characters by code point, which says little about how common they are.
            absent.sort(key=lambda char: not _WESTERN.match(char))
        compulsory = [id_ for char in needed for id_ in forms.get(char, [])]
        if self._model.get("byte_fallback"):
            compulsory += [id_ for id_, piece in self._pieces.items() if _BYTE_FALLBACK.fullmatch(piece)]
        return compulsory, [id_ for char in absent[:SPARE_CHARACTERS] for id_ in forms[char]]

    def _likely_characters(self, forms: dict[str, list[int]], frequency: Counter[str]) -> Counter[str]:
        """Returns pseudo-counts for characters that the text lacks, in a large script such as Chinese.

        A sample shows only part of them, and each that is missed is unknown. So as many again of the
        likeliest count as a quarter of the rarest. Only Unigram says which those are.
        """
        shown, likely = defaultdict[str, list[int]](list), Counter[str]()
        for char, count in frequency.items():
            shown[_script(char)].append(count)
        for script, counts in shown.items():
            if self._kind == "Unigram" and len(counts) > COMPULSORY_CHARACTERS:
                absent = [char for char in forms if char not in frequency and _script(char) == script]
                likely.update(dict.fromkeys(absent[: len(counts)], math.ceil(min(counts) / 4)))
        return likely

    def _rare_characters(self, forms: dict[str, list[int]]) -> set[int]:
        """Returns the WordPiece characters to rank after the words: their low ids are no sign of use."""
        if self._kind != "WordPiece":
            return set()
        characters = {id_ for id_ in self._pieces if len(self._text(id_)) == 1}
        if 2 * len(characters) < len(self._pieces):
            return characters
        # Here, as in Chinese, characters are the words. Only the forms that no text can produce wait.
        return characters.difference(*forms.values())


@dataclass(frozen=True)
class Coverage:
    """Each tokenizer's share of unknown tokens, and the trimmed one's token count over the teacher's."""

    unknown_rate: float
    teacher_unknown_rate: float
    length_ratio: float


def coverage(trimmed: Tokenizer, teacher: Tokenizer, texts: Sequence[Input]) -> Coverage:
    """Measures what trimming costs on a sample of the texts, none of them truncated."""
    sample = [side for text in texts[:: 1 + len(texts) // _COVERAGE_ROWS] for side in sides(text)]
    total, unknown = _counts(trimmed, sample)
    teacher_total, teacher_unknown = _counts(teacher, sample)
    rates = round(unknown / total, 5), round(teacher_unknown / teacher_total, 5)
    return Coverage(*rates, round(total / teacher_total, 4))


def _counts(tokenizer: Tokenizer, texts: list[str]) -> tuple[int, int]:
    unknown = unknown_id(json.loads(tokenizer.to_str())["model"])
    # Copying a large tokenizer takes a second.
    whole = plain(tokenizer) if tokenizer.padding or tokenizer.truncation else tokenizer
    rows = [row.ids for row in whole.encode_batch_fast(texts, add_special_tokens=False)]
    return max(1, sum(map(len, rows))), sum(row.count(unknown) for row in rows)


class _Ranking:
    """An ordered set of ids, in which a BPE token follows all that it is merged from."""

    def __init__(self, merges: Iterable[tuple[int, int, int]]) -> None:
        self.ids: dict[int, None] = {}
        self._parts: dict[int, list[int]] = {}
        for left, right, merged in merges:
            self._parts.setdefault(merged, []).extend((left, right))

    def add(self, ids: Iterable[int]) -> int:
        """Appends the ids that are new, and returns the size so far."""
        for id_ in ids:
            if id_ not in self.ids:
                self.add(self._parts.get(id_, ()))
                self.ids[id_] = None
        return len(self.ids)


def _script(char: str) -> str:
    return unicodedata.name(char, "").partition(" ")[0]


def _continues_words(tokenizer: Tokenizer, char: str) -> bool:
    """Whether a character can be inside a word. BERT always splits off punctuation and Chinese."""
    text = tokenizer.normalizer.normalize_str(char * 2) if tokenizer.normalizer else char * 2
    return tokenizer.pre_tokenizer is None or len(tokenizer.pre_tokenizer.pre_tokenize_str(text)) <= 1


def _map_ids(processor: Json | None, change: Callable[[int], object]) -> Json | None:
    """Returns a copy of a post-processor with `change` applied to each id that it emits."""
    if processor is None:
        return None
    mapped = dict(processor)
    if "processors" in processor:
        mapped["processors"] = [_map_ids(step, change) for step in processor["processors"]]
    if "special_tokens" in processor:
        mapped["special_tokens"] = {
            name: {**token, "ids": [change(id_) for id_ in token["ids"]]}
            for name, token in processor["special_tokens"].items()
        }
    for role in processor.keys() & {"cls", "sep"}:
        mapped[role] = [processor[role][0], change(processor[role][1])]
    return mapped
