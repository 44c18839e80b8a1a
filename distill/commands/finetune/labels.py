"""The labels of a new teacher, from its data. Their order does not depend on that of the rows."""

from collections.abc import Iterable, Mapping

from compress.errors import DecoctError
from compress.runtime.answerer import LABELS
from compress.runtime.tagger import OUTSIDE, parts
from compress.task import GENERATIVE, TaskName
from distill.readers.labels import label_key
from distill.tasks.similarity import as_number
from distill.transfer.corpus import Inputs

MOST_LABELS = 20_000


def labels_of(task: TaskName, inputs: Inputs, label_map: Mapping[str, str]) -> tuple[str, ...]:
    if task in GENERATIVE:
        return ()
    rows = inputs.examples("train") + inputs.examples("val")
    if task in ("regression", "question-answering"):
        return ("score",) if task == "regression" else LABELS
    if task == "tagging":
        return _tags({tag for row in rows for tag in row.tags or ()})
    mapping = {label_key(theirs): ours for theirs, ours in label_map.items()}
    given = {name for row in rows for name in row.labels or filter(None, [row.label])}
    names = _distinct(mapping.get(label_key(name), name) for name in given)
    # Beside 1, or 0 and 1, a -1 is the negative class. Elsewhere it marks a row without a label.
    if "-1" in mapping.values() or {*names} not in ({"-1", "1"}, {"-1", "0", "1"}):
        names = [name for name in names if name != "-1"]
    if len(names) < 2:
        raise DecoctError(f"A teacher needs two labels or more to tell apart, and --data has {names}.")
    if len(names) > MOST_LABELS:
        raise DecoctError(f"--data has {len(names):,} labels, and a teacher can be made for {MOST_LABELS:,}.")
    if task == "classification" and len(names) > max(20, len(rows) / 2):
        raise DecoctError(
            f"--data has {len(names):,} labels in {len(rows):,} rows, too few rows of each to learn from. "
            "Check the column with decoct data FILE, and name the right one with --label-column."
        )
    return tuple(names)


def _distinct(names: Iterable[str]) -> list[str]:
    """One spelling of each, numbers in their own order."""
    spelt = {label_key(name): name for name in sorted(names)}
    return [spelt[key] for key in sorted(spelt, key=lambda key: (as_number(key) or 0, key))]


def _tags(tags: set[str]) -> tuple[str, ...]:
    """BIO, whatever the file's scheme. Tags without a prefix, such as NOUN, stay as they are."""
    kinds = sorted({parts(tag)[1] for tag in tags if parts(tag)[1] not in (tag, "")})
    bare = sorted(tag for tag in tags if parts(tag)[1] == tag)
    if not kinds and not bare:
        raise DecoctError("A tagger needs entities to learn from, and every tag in --data is O.")
    return (OUTSIDE, *(f"{prefix}-{kind}" for kind in kinds for prefix in "BI"), *bare)
