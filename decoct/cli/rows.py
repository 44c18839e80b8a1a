"""What `decoct data` prints."""

import json
from typing import Any

from compress.runtime.tags import entities
from compress.task import sides
from distill.host.formatting import printable
from distill.readers.examples import Example
from distill.readers.table import Table


def show(table: Table, as_json: bool) -> None:
    """Prints how a file was read and its first rows, or all of them as JSON."""
    if as_json:
        rows = [_as_json(example) for example in table.examples]
        print(json.dumps(vars(table) | {"rows": len(rows), "examples": rows}))
        return
    print(*map(printable, table.describe().split("\n")), sep="\n")
    for example in table.examples[:3]:
        texts = " | ".join(repr(t) if len(t) <= 80 else f"{t[:80]!r}..." for t in sides(example.input))
        gold = f" -> {printable(_gold_text(example), 100)}" if example.has_gold else ""
        print(f"line {example.line}: {texts}{gold}")


def _gold_text(example: Example) -> str:
    if example.targets is not None:
        return " | ".join(example.targets)
    if example.answers is not None:
        return "; ".join(dict.fromkeys(repr(answer.text) for answer in example.answers)) or "no answer"
    if example.tags is not None:
        words = example.text.split(" ")
        found = (f"{' '.join(words[first:stop])} ({kind})" for kind, first, stop in entities(example.tags))
        return "; ".join(found) or "no entities"
    return example.label or ", ".join(example.labels or ()) or "no labels"


def _as_json(example: Example) -> dict[str, Any]:
    found = {key: getattr(example, key) for key in ("text", "pair", "label", "labels", "tags", "targets")}
    answers = None if example.answers is None else [answer._asdict() for answer in example.answers]
    probabilities = None if example.probabilities is None else dict(example.probabilities)
    found |= {"answers": answers, "probabilities": probabilities}
    return {key: value for key, value in found.items() if value is not None}
