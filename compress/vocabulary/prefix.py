"""An instruction such as T5's, as a part of the tokenizer: whatever runs the model then gives it unasked."""

import json

from tokenizers import Tokenizer, processors

from compress.vocabulary.tokens import plain

_NAME = "prefix"


def with_prefix(tokenizer: Tokenizer, prefix: str | None) -> Tokenizer:
    """A copy that puts `prefix` before every text, in place of any that it had."""
    copy, spec = plain(tokenizer), json.loads(tokenizer.to_str())["post_processor"] or {}
    had = spec.get("special_tokens", {}).get(_NAME, {}).get("ids", [])
    asked = copy.encode((prefix or "").strip(), add_special_tokens=False).ids
    if had or asked:
        sample = copy.encode("a")
        own = [place for place, side in enumerate(sample.sequence_ids) if side is not None]
        parts = {"before": sample.ids[: own[0] - len(had)], _NAME: asked, "after": sample.ids[own[-1] + 1 :]}
        copy.post_processor = processors.TemplateProcessing(
            single=[name for name in ("before", _NAME, "$A", "after") if parts.get(name, True)],
            special_tokens=[
                {"id": name, "ids": ids, "tokens": [*map(copy.id_to_token, ids)]}
                for name, ids in parts.items()
                if ids
            ],
        )
    return copy
