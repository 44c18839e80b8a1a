"""What any tokenizer can be asked: a plain copy, its unknown token and its whole words."""

import unicodedata
from typing import Any

from tokenizers import Tokenizer, decoders

WORD_START = "▁"
Json = dict[str, Any]


def plain(tokenizer: Tokenizer, max_length: int | None = None) -> Tokenizer:
    """A copy without the padding and truncation that earlier calls leave set."""
    copy = Tokenizer.from_str(tokenizer.to_str())
    copy.no_padding()
    if max_length is None:
        copy.no_truncation()
    else:
        copy.enable_truncation(max_length)
    return copy


def unknown_id(model: Json) -> int | None:
    """From the `model` part of a tokenizer's JSON."""
    return model["unk_id"] if model["type"] == "Unigram" else model["vocab"].get(model.get("unk_token"))


def whole_words(tokenizer: Tokenizer) -> dict[int, str]:
    """The text of each token that is an alphabetic word on its own in running text, by id."""
    special = {id_ for id_, token in tokenizer.get_added_tokens_decoder().items() if token.special}
    decoder = decoders.ByteLevel() if is_byte_level(tokenizer) else None
    candidates = []
    for piece, id_ in tokenizer.get_vocab().items():
        text = decoder.decode([piece]).removeprefix(" ") if decoder else piece.removeprefix(WORD_START)
        if id_ not in special and _alphabetic(text):
            candidates.append((id_, text))
    # Only the tokenizer knows whether such a word, after a space, really becomes this token.
    tokenizer = plain(tokenizer) if tokenizer.padding or tokenizer.truncation else tokenizer
    encodings = tokenizer.encode_batch_fast([f" {text}" for _, text in candidates], add_special_tokens=False)
    return dict(sorted(pair for pair, got in zip(candidates, encodings, strict=True) if got.ids == [pair[0]]))


def _alphabetic(text: str) -> bool:
    # The vowel signs of Hindi and Thai are marks, which isalpha rejects.
    return text.isalpha() or (text[:1].isalpha() and all(unicodedata.category(c)[0] in "LM" for c in text))


def is_byte_level(tokenizer: Tokenizer) -> bool:
    splitter = tokenizer.pre_tokenizer
    return splitter is not None and "Ġ" in "".join(word for word, _ in splitter.pre_tokenize_str("a b"))
