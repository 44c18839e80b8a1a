"""Reads spaCy's and doccano's exports: `cats`, lists of classes, and spans of characters beside a text."""

import re
from functools import partial
from typing import Any

from compress.errors import DecoctError
from distill.readers.column_names import LABEL_NAMES
from distill.readers.columns import NUMBER, by_name
from distill.readers.dialects.base import Dialect, Entry, Record, Response, Sample
from distill.readers.dialects.spans import is_span, spans_in
from distill.readers.examples import Columns
from distill.readers.gold import is_a_judgement
from distill.readers.grid import as_cell
from distill.readers.soft_labels.numbers import has_fractions, numbers_in_value, values_of

_SPAN_NAMES = ("entities", "ents", "spans", "label", "labels")
# What `Doc.to_json` and doccano add.
_OTHER_NAMES = ("tokens", "sents", "relations", "Comments")

# In CSV, doccano joins a row's labels with a "#", in which a label such as "C#" may end.
_JOINT = re.compile("(?<=.)#(?=[^#])")


def spacy(sample: Sample, columns: Columns) -> Dialect | None:
    # Rows that come as words and their tags need no offsets.
    if any(isinstance(words, list) and isinstance(words[0], str) for words in sample.values("tokens")):
        return None
    spans = [name for name in _SPAN_NAMES if sample.values(name)]
    spans = [name for name in spans if all(map(_are_spans, sample.values(name)))]
    cats = any(isinstance(value, dict | list) for value in sample.values("cats"))
    if not spans and any(map(_are_scores, sample.values("cats"))):
        return None
    # Training data in spaCy's own style is (text, {"cats": ..., "entities": ...}).
    wrapper = next((name for name in sample.names if any(map(_is_wrapper, sample.values(name)[:1]))), None)
    if not (spans or cats or wrapper) or _has_own_label(sample, [*spans, wrapper, "cats"], columns):
        return None
    names = [] if columns.ignore_labels else [*spans, "cats"]
    hidden = [*_SPAN_NAMES, *_OTHER_NAMES, "cats", *filter(None, [wrapper])]
    read = partial(_read_spacy, names=names, wrapper=None if columns.ignore_labels else wrapper)
    return Dialect("spans" if spans else "spaCy", read, hidden)


def _has_own_label(sample: Sample, annotations: list[str | None], columns: Columns) -> bool:
    """Whether the table has its own label, which comes before entities or scores that a program added."""
    if columns.output == "tags" or (columns.label and columns.label in annotations):
        return False
    others = sample.columns(besides=annotations)
    # Only spaCy writes `cats` as an object, so a `category` beside that is not the label.
    if any(isinstance(value, dict) for value in sample.values("cats")):
        return bool(by_name(others, LABEL_NAMES[:1]))
    return bool(by_name(others, LABEL_NAMES)) or any(map(is_a_judgement, others))


def _are_spans(value: Any) -> bool:
    # Three numbers in a list are more likely ids than a span.
    return isinstance(value, list) and all(
        is_span(item) and not (isinstance(item, list) and as_cell(item[2]).isdecimal()) for item in value
    )


def _are_scores(cats: Any) -> bool:
    """Whether `cats` are a model's probabilities, which are read as any other teacher's answers."""
    return isinstance(cats, dict) and has_fractions(values_of([numbers_in_value(cats) or []]))


def _is_wrapper(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() <= {"cats", "entities"}


def _read_spacy(record: Record, names: list[str], wrapper: str | None) -> Entry:
    given = (record.value(wrapper) or {}) if wrapper else {name: record.value(name) for name in names}
    annotation: dict[str, Response] = {}
    for name, value in given.items():
        if name == "cats" and value not in ("", {}, None):
            annotation[name] = _categories(value)
        elif isinstance(value, list):
            annotation[name] = spans_in(value)
    return Entry([annotation] if annotation else [])


def _categories(cats: dict[str, Any] | list[Any]) -> tuple[str, ...]:
    if isinstance(cats, list):
        return tuple(map(as_cell, cats))
    ticks = {name: _tick(name, as_cell(value)) for name, value in cats.items()}
    if len(ticks) == 1:
        # A lone category is a question of yes or no.
        return tuple(name if tick else f"not {name}" for name, tick in ticks.items() if tick is not None)
    return tuple(name for name, tick in ticks.items() if tick)


def _tick(name: str, value: str) -> bool | None:
    if not value:
        return None
    if value.casefold() in ("true", "false"):
        return value.casefold() == "true"
    if NUMBER.fullmatch(value) and float(value) in (0, 1):
        return float(value) == 1
    raise DecoctError(
        f"`cats` gives {name!r} the value {value[:20]}, where gold is 0 or 1. "
        "If these are a model's scores, pass --ignore-labels."
    )


def doccano(sample: Sample, columns: Columns) -> Dialect | None:
    """Recognises doccano's classes and texts, which it lists even where a row has one. `spacy` has spans."""
    text = next(filter(sample.has, ("text", "data")), None)
    if not (text and sample.has("label") and (sample.has("id") or sample.has("Comments"))):
        return None
    joined = not sample.column("label").is_nested
    if joined:
        cells = set(sample.column("label").values)
        lists = [_JOINT.split(cell) for cell in cells if _JOINT.search(cell)]
        # Without doccano's own column, `C#/.NET` is one label, unless each part also stands alone.
        fits = bool(lists) if sample.has("Comments") else any(map(cells.issuperset, lists))
    else:
        # Lists of ids, ticks or tags are some other program's.
        are_names = all(isinstance(each, list) and type(each[0]) is str for each in sample.values("label"))
        fits = are_names and not sample.column(text).is_nested and not sample.has("tokens")
    if not fits:
        return None
    # Older releases call the text "data".
    named = text if text == "data" and not columns.text else None
    return Dialect("doccano", partial(_read_doccano, joined=joined), ["label", "Comments"], named)


def _read_doccano(record: Record, joined: bool) -> Entry:
    if not record.cell("label"):
        return Entry()
    value = record.value("label")
    items = value if isinstance(value, list) else [value]
    labels = _JOINT.split(value) if joined else items
    return Entry([{"label": tuple(map(as_cell, labels))}])
