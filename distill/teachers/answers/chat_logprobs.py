"""Turns the log-probabilities of the tokens in a JSON reply into probabilities for a field's values.

A server lists the likeliest alternatives to each token that it wrote, and nothing of what would have followed
them. So the reply is walked token by token, and each alternative's probability goes to the values that it
could have begun. Some servers list them before the schema is applied; those that begin no value are left out.
"""

import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

# An unlisted token is less likely than the last listed one. It is taken to be this much as likely.
_UNLISTED = 0.5


class Token(NamedTuple):
    """A token that was written, and the probability of each one listed for its place, itself included."""

    written: bytes
    listed: dict[bytes, float]


def read_tokens(logprobs: Any) -> list[Token]:
    """Reads a choice's `logprobs`. Returns nothing if they are missing, or not as the protocol has them."""
    try:
        return [
            Token(_bytes(entry), {_bytes(each): _probability(each) for each in _listed(entry)})
            for entry in logprobs["content"]
        ]
    except (LookupError, TypeError, ValueError, AttributeError):
        return []


def value_probabilities(
    tokens: Sequence[Token], key: str, values: Sequence[Any], chosen: Any
) -> dict[Any, float] | None:
    """Returns the probability of each of `values` for the field `key`, which the reply set to `chosen`.

    Values that an alternative does not tell apart share it equally. Returns None if the tokens do not spell
    the field.
    """
    spellings = {value: _json(value) for value in values}
    text = b"".join(token.written for token in tokens)
    field = re.compile(b"(" + re.escape(_json(key)) + rb"\s*:)\s*" + re.escape(spellings[chosen]))
    # A model's reasoning may come first, and hold drafts of the answer.
    if not (matches := list(field.finditer(text))):
        return None
    head, start = text[: matches[-1].end(1)], 0
    probabilities = dict.fromkeys(values, 0.0)
    on_path = 1.0
    for token in tokens:
        before, start = text[:start], start + len(token.written)
        if len(spellings) == 1:
            break
        if start < len(head):
            continue
        begun = {each: _begun(before + each, head, spellings) for each in token.listed}
        staying, leaving = _shares(token, begun, frozenset(spellings))
        for group, share in leaving.items():
            for value in group:
                probabilities[value] += on_path * share / len(group)
        on_path *= staying
        spellings = {value: spellings[value] for value in begun[token.written]}
    probabilities[chosen] += on_path
    return probabilities


def _shares(
    token: Token, begun: Mapping[bytes, frozenset[Any]], possible: frozenset[Any]
) -> tuple[float, dict[frozenset[Any], float]]:
    """Divides one step's probability between the written token's values, and each other group of values."""
    own = begun[token.written]
    weights: dict[frozenset[Any], float] = {}
    for each, group in begun.items():
        # Another way to space the JSON, which leaves every value possible, says nothing about them.
        if group and (group == own or group != possible):
            weights[group] = weights.get(group, 0.0) + token.listed[each]
    # OpenAI lists a token that its schema rules out with a log-probability of -9999.
    if not weights[own]:
        return 1.0, {}
    if unlisted := possible.difference(*weights):
        left = max(0.0, 1 - sum(token.listed.values()))
        weights[unlisted] = min(left, _UNLISTED * min(token.listed.values()))
    total = sum(weights.values())
    staying = weights.pop(own) / total
    return staying, {group: weight / total for group, weight in weights.items()}


def _begun(text: bytes, head: bytes, spellings: Mapping[Any, bytes]) -> frozenset[Any]:
    """Returns the values that a reply which starts with `text` could give. `head` ends at the key's colon."""
    if not text.startswith(head):
        return frozenset()
    rest = text[len(head) :].lstrip()
    return frozenset(
        value for value, spelt in spellings.items() if spelt.startswith(rest) or rest.startswith(spelt)
    )


def _listed(entry: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """llama.cpp lists the end of the reply as an empty token, which begins nothing."""
    return [*filter(_bytes, entry.get("top_logprobs") or ()), entry]


def _bytes(entry: Mapping[str, Any]) -> bytes:
    """A token may be a part of a character, which only its bytes show."""
    return bytes(list(entry["bytes"])) if entry.get("bytes") else entry["token"].encode()


def _probability(entry: Mapping[str, Any]) -> float:
    if math.isnan(entry["logprob"]):
        raise ValueError("a log-probability is not a number")
    return math.exp(min(0.0, entry["logprob"]))


def _json(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode()
