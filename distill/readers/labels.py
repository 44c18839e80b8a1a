"""Matches the labels in the data to the teacher's: by name or by id, and never by sort order."""

import re
import shlex
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from compress.errors import DecoctError, first_few, suggestion
from distill.readers.examples import Example

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

UNLABELLED = -1
SHOWN = 20

_WHOLE_NUMBER = re.compile(r"(?:\+|(-))?([0-9]{1,18})(?:[.,]0{1,2}|\.0+)?(?:[eE]\+0+)?")


def clean_label(label: str) -> str:
    """Undoes what spreadsheets do to a label: ` 1.0 ` is `1`."""
    label = label.strip()
    number = None if label.isalnum() else _WHOLE_NUMBER.fullmatch(label)
    return (number[1] or "") + number[2] if number else label


def label_ids(
    examples: Iterable[Example], names: Sequence[str], label_map: Mapping[str, str] | None = None
) -> "NDArray[np.int64]":
    """Each example's index in the teacher's `names`, or UNLABELLED."""
    # Reading a file uses this module too, and need not wait for numpy.
    import numpy as np

    examples = list(examples)
    teacher = _teacher_ids(names)
    mapped = _mapped_ids(label_map or {}, teacher, names)
    first_use: dict[tuple[str, str], Example] = {}
    for example in examples:
        first_use.setdefault((example.source, example.label or ""), example)
    if "-1" not in mapped and "-1" not in map(label_key, names):
        _refuse_signed_labels(first_use, names)
    ids: dict[str, int] = {}
    for (_, label), example in first_use.items():
        found = mapped.get(label_key(label), _teacher_id(label, teacher, names))
        if found is None:
            raise _unknown_label(example, names)
        ids[label] = found
    return np.array([ids[example.label or ""] for example in examples], dtype=np.int64)


def label_key(label: object) -> str:
    # NFKC turns the full-width letters and digits of East Asian keyboards into the usual ones.
    return " ".join(clean_label(unicodedata.normalize("NFKC", str(label))).casefold().split())


def _teacher_ids(names: Sequence[str]) -> dict[str, int]:
    keys = [label_key(name) for name in names]
    ids = {"": UNLABELLED, "-1": UNLABELLED}
    # Beside names 1 to 5, a 0 is a sign of another numbering, not the id of the first.
    if not all(_WHOLE_NUMBER.fullmatch(key) for key in keys):
        ids |= {str(index): index for index in range(len(names))}
    return ids | {key: index for index, key in enumerate(keys)}


def _teacher_id(label: str, teacher: dict[str, int], names: Sequence[str]) -> int | None:
    # The exact spelling comes first, for a teacher whose names differ only in case.
    return names.index(label) if label in names else teacher.get(label_key(label))


def _mapped_ids(
    label_map: Mapping[str, str], teacher: dict[str, int], names: Sequence[str]
) -> dict[str, int]:
    mapped = {}
    for theirs, teachers in label_map.items():
        found = _teacher_id(str(teachers), teacher, names)
        if found is None:
            raise DecoctError(
                f"data.label_map.{theirs} is {teachers!r}, which is not one of the teacher's labels. "
                f"{suggestion(str(teachers), names)}"
            )
        mapped[label_key(theirs)] = found
    return mapped


def _refuse_signed_labels(uses: Iterable[tuple[str, str]], names: Sequence[str]) -> None:
    """-1 is GLUE's mark of a row without a label, and also many people's negative class."""
    by_source = defaultdict(set)
    for source, label in uses:
        if key := label_key(label):
            by_source[source].add(key)
    for source, keys in by_source.items():
        if keys == {"-1", "1"} or (keys == {"-1", "0", "1"} and len(names) == 3):
            raise DecoctError(
                f"{source or 'The data'} has the labels {', '.join(sorted(keys))}: -1 could be a class, or "
                f"mark a row without a label. The teacher's labels are {first_few(names, SHOWN)}.\n"
                "Match each with --set data.label_map.THEIRS=TEACHERS, or keep -1 unlabelled with "
                "--set data.label_map.-1=-1, or pass --ignore-labels."
            )


def _unknown_label(example: Example, names: Sequence[str]) -> DecoctError:
    label = (example.label or "")[:80]
    setting = shlex.quote(f"data.label_map.{label}=TEACHERS")
    return DecoctError(
        f"{example.source or 'The data'}, line {example.line}: the label {label!r} is not one of the "
        f"teacher's, which are {first_few(names, SHOWN)}.\nMatch each such label with "
        f"--set data.label_map.THEIRS=TEACHERS (here {setting}), or pass --ignore-labels."
    )
