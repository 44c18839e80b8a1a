"""Packs a WordPiece tokenizer for the native runtime, and says which others that cannot run."""

import json
import os
from typing import Any

from tokenizers import Tokenizer

from compress.model.config import StudentConfig
from compress.native.characters import pack_characters, reorders
from compress.native.encoding import numbers, piece
from compress.vocabulary.tokens import cut_side, plain, prepended_prompt

# These limits are those of `c/decoct.c`.
_MOST_WORD_CHARACTERS, _MOST_TOKEN_BYTES = 256, 1024
_MATCHING_OPTIONS = ("normalized", "single_word", "lstrip", "rstrip")


def unsupported_tokenizer(tokenizer: Tokenizer) -> str | None:
    """Describes what the native runtime cannot do as this tokenizer does, if anything."""
    spec = json.loads(tokenizer.to_str())
    model, normaliser = spec["model"], spec["normalizer"]
    if model["type"] != "WordPiece":
        return f"a {model['type']} tokenizer"
    if prepended_prompt(tokenizer):
        return "a prompt that joins the text's first word"
    if normaliser and normaliser["type"] != "BertNormalizer":
        return "a tokenizer that normalises text otherwise than BERT's"
    if (spec["pre_tokenizer"] or {}).get("type") != "BertPreTokenizer":
        return "a tokenizer that splits words otherwise than BERT's"
    if added := [t["content"] for t in spec["added_tokens"] if any(map(t.get, _MATCHING_OPTIONS))]:
        return f"the added token {added[0]!r}, which is not matched just as it is spelt"
    longest = max(len(token.encode()) for token in model["vocab"])
    if model["max_input_chars_per_word"] > _MOST_WORD_CHARACTERS or longest > _MOST_TOKEN_BYTES:
        return f"a tokenizer that splits words of over {_MOST_WORD_CHARACTERS} characters"
    if reorders(normaliser, set("".join(model["vocab"]))):
        return "a vocabulary with combining marks that its tokenizer reorders"
    return None


def pack_tokenizer(tokenizer: Tokenizer, config: StudentConfig) -> bytes:
    spec, whole = json.loads(tokenizer.to_str()), plain(tokenizer)
    model, added = spec["model"], spec["added_tokens"]
    vocabulary: dict[str, int] = model["vocab"]
    reads_pairs = config.task.pairs and config.task.output != "vector"
    has_segments = config.task.pairs and config.segments > 0
    alphabet = frozenset("".join(vocabulary))
    keeps_end = cut_side(tokenizer) == "left"
    return b"".join(
        [
            numbers(vocabulary[model["unk_token"]], model["max_input_chars_per_word"], keeps_end),
            piece(model["continuing_subword_prefix"]),
            _template(whole.encode("a"), has_segments),
            _template(whole.encode("a", "a"), has_segments) if reads_pairs else b"",
            numbers(len(added)),
            *(piece(token["content"]) + numbers(token["id"]) for token in added),
            _vocabulary(vocabulary, id_bytes=2 if config.vocab_size <= 2**16 else 3),
            pack_characters(json.dumps(spec["normalizer"]), alphabet, config.task.output == "tags"),
        ]
    )


def _template(sample: Any, has_segments: bool) -> bytes:
    """Packs where the special tokens go, from the encoding of texts that are one token each."""
    slots = zip(sample.sequence_ids, sample.ids, sample.type_ids, strict=True)
    return numbers(len(sample)) + b"".join(
        numbers(0 if side is None else 1 + side, id_, segment if has_segments else 0)
        for side, id_, segment in slots
    )


def _vocabulary(vocabulary: dict[str, int], id_bytes: int) -> bytes:
    """Front-codes the sorted tokens: each gives only what it does not share with the one before."""
    tokens = sorted((token.encode(), id_) for token, id_ in vocabulary.items())
    parts, last = [numbers(len(tokens), sum(len(token) for token, _ in tokens))], b""
    for token, id_ in tokens:
        shared = len(os.path.commonprefix([last, token]))  # noqa: RUF071 (these are no paths)
        parts += [numbers(shared, len(token) - shared), token[shared:], id_.to_bytes(id_bytes, "little")]
        last = token
    return b"".join(parts)
