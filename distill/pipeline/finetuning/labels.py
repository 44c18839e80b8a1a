"""Finds a new teacher's labels in its data, and refuses typos and stray lines that would become classes."""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache

from compress.errors import DecoctError, first_few
from compress.runtime.spans import LABELS
from compress.runtime.tags import OUTSIDE, parts
from compress.task import TaskName, TaskSpec
from distill.host.progress import note
from distill.readers.examples import Example
from distill.readers.labels import (
    MISSING_MARKS,
    count_labels,
    counts_from_minus_one,
    integers,
    is_signed,
    label_key,
    label_map_flags,
    labels_by_file,
    unlabelled_files,
)
from distill.tasks.classification import label_names
from distill.tasks.similarity import as_number
from distill.transfer.corpus import Inputs

MOST_LABELS = 20_000
# The forms of output whose labels do not depend on the data.
_FIXED_LABELS = {"text": (), "number": ("score",), "span": LABELS}
# More classes of one row than this are a long tail, and not mistakes.
_MOST_STRAYS = 10
# Beside classes of at least this many rows, a class of one row stands out.
_SOLID_ROWS = 5
# So few classes have no tail.
_FEW_CLASSES = 5
# Among more labels, real ones lie a letter apart: python and cython, Iceland and Ireland.
_MOST_LABELS_FOR_TYPOS = 200
_SHORTEST_MISSPELT_WORD = 5
_SHOWN = 20

# Each label's rows, by its commonest spelling.
RowsByLabel = dict[str, list[Example]]


def infer_labels(task: TaskName, inputs: Inputs, label_map: Mapping[str, str]) -> tuple[str, ...]:
    """Returns the labels of a new model's outputs, in an order that does not depend on that of the rows."""
    output = TaskSpec(task).output
    if output in _FIXED_LABELS:
        return _FIXED_LABELS[output]
    rows = inputs.examples("train") + inputs.examples("val")
    if output == "tags":
        return _tag_labels({tag for row in rows for tag in row.tags or ()})
    mapping = {label_key(old): new for old, new in label_map.items()}
    uses = _rows_by_label(rows, mapping)
    chosen = set(map(label_key, mapping.values()))
    for mark in _missing_marks(uses, mapping, chosen):
        count = len(uses.pop(mark))
        note(f"The label {mark!r} is read as no label, in {count:,} {'row' if count == 1 else 'rows'}.")
    names = sorted(uses, key=lambda name: (as_number(name) or 0, name.casefold()))
    several = output == "labels"
    _check_label_count(names, len(rows), several)
    strays = _stray_labels(Counter({name: len(uses[name]) for name in names}), several)
    strays = {name: meant for name, meant in strays.items() if label_key(name) not in chosen}
    if strays:
        raise _stray_labels_error(strays, uses)
    return tuple(names)


def labels_of_answers(
    task: TaskName, inputs: Inputs, given: Sequence[str], label_map: Mapping[str, str]
) -> tuple[str, ...]:
    """Returns the labels of a teacher that gives only answers: those `given`, or else those in the data."""
    rows = inputs.examples("train") + inputs.examples("val")
    if len(given) == 1 and TaskSpec(task).output == "class":
        raise DecoctError(f"--labels has only {given[0]!r}, and a teacher needs two or more to choose among.")
    if given:
        return tuple(given)
    answered = list(dict.fromkeys(name for row in rows for name, _ in row.probabilities or ()))
    if not answered and not any(row.has_gold for row in rows):
        raise DecoctError("Name the labels that the teacher is to choose among, as in --labels refund,other.")
    if not answered:
        return infer_labels(task, inputs, label_map)
    mapping = {label_key(old): new for old, new in label_map.items()}
    answered = [name for each in answered if (name := mapping.get(label_key(each), each))]
    gold = list(_rows_by_label(rows, mapping))
    if gold and all(map(str.isdecimal, answered)) != all(map(str.isdecimal, gold)):
        raise DecoctError(
            f"The answers are for {first_few(answered, 3)}, and the gold has {first_few(gold, 3)}. "
            "Give the names in the order of their numbers, as in --labels negative,positive."
        )
    spellings = {label_key(name): name for name in (*gold, *answered)}
    names = sorted(spellings.values(), key=lambda name: (as_number(name) or 0, name.casefold()))
    _check_label_count(names, len(rows), TaskSpec(task).output == "labels")
    return tuple(names)


def _rows_by_label(rows: Sequence[Example], mapping: Mapping[str, str]) -> RowsByLabel:
    """Groups the rows by label, spelt as in the label map if it is there, or else the commonest way."""
    key_of = cache(label_key)
    given = [(row, mapping.get(key_of(name), name)) for row in rows for name in label_names(row)]
    spellings = [*count_labels(name for _, name in given), *mapping.values()]
    spelt = {label_key(name): name for name in spellings}
    uses = defaultdict(list)
    for row, name in given:
        if key_of(name):
            uses[spelt[key_of(name)]].append(row)
    return dict(uses)


def _missing_marks(uses: RowsByLabel, mapping: Mapping[str, str], chosen: set[str]) -> list[str]:
    """Returns the labels, such as "n/a", that mean no label. `chosen` are those that the user maps to."""
    marks = [name for name in uses if label_key(name) in MISSING_MARKS - chosen]
    others = {name: len(rows) for name, rows in uses.items() if name not in marks}
    for mark in marks:
        is_rare = len(uses[mark]) <= max(1, statistics.median([*others.values()] or [0]) / 4)
        if not is_rare and any(as_number(name) is None for name in others):
            raise DecoctError(
                f"{uses[mark][0].place}: {mark!r}, the label of {len(uses[mark]):,} rows, could be a class, "
                f"or mark a row without a label. For a class, add {label_map_flags({mark: mark})}; "
                f"for no label, add {label_map_flags({mark: ''})}"
            )
    minus_one = next((name for name in uses if label_key(name) == "-1"), None)
    if minus_one and not _minus_one_is_a_class(uses, minus_one, mapping):
        marks.append(minus_one)
    return marks


def _minus_one_is_a_class(uses: RowsByLabel, name: str, mapping: Mapping[str, str]) -> bool:
    """Whether -1 is a step of a rating scale, and not the Hub's mark of no label beside 0, 1, 2, etc."""
    mapped = [old for old, new in mapping.items() if label_key(new) == "-1"]
    if "-1" in mapped:
        return False
    keys = {label: label_key(label) for label in uses}
    files = labels_by_file((row.source, keys[label]) for label, rows in uses.items() for row in rows)
    unlabelled = unlabelled_files(files)
    counts = sum((labels for source, labels in files.items() if source not in unlabelled), Counter[str]())
    if not is_signed(counts) and not counts_from_minus_one(counts):
        return False
    # `unsure=-1` leaves a label out, and must not move its rows into a class.
    words = [old for old in mapped if as_number(old) is None]
    is_in_the_data = any(label_key(row.label) == "-1" for row in uses[name])
    if words and not is_in_the_data:
        return is_signed(counts)
    if not is_signed(counts) and max(integers(counts)) > 1:
        _check_minus_one_is_unambiguous(counts, uses[name][0])
        return False
    if words:
        raise DecoctError(
            f"data.label_map.{words[0]} is -1, which is a class of this data. "
            f"To leave those rows unlabelled, write {label_map_flags({words[0]: ''})}; "
            f"if -1 means no label too, add {label_map_flags({'-1': ''})}"
        )
    return True


def _check_minus_one_is_unambiguous(counts: Counter[str], first: Example) -> None:
    """Raises if -1 is about as common as a class. Unlabelled rows are few, or a far larger pool."""
    own = counts["-1"]
    others = [count for label, count in counts.items() if label != "-1"]
    if max(3, counts.total() / 20, min(others) / 2) <= own <= 2 * max(others):
        raise DecoctError(
            f"{first.place}: -1, the label of {own:,} of {counts.total():,} rows, could be a class, or mark "
            f"a row without a label. For a class, give it a name, as in {label_map_flags({'-1': 'minus1'})}; "
            f"for no label, add {label_map_flags({'-1': ''})}"
        )


def _check_label_count(names: list[str], rows: int, several: bool) -> None:
    if len(names) < 2:
        raise DecoctError(f"A teacher needs two labels or more to tell apart, and --data has {names}.")
    if len(names) > MOST_LABELS:
        raise DecoctError(f"--data has {len(names):,} labels, and a teacher can be made for {MOST_LABELS:,}.")
    if not several and len(names) > max(20, rows / 2):
        raise DecoctError(
            f"--data has {len(names):,} labels in {rows:,} rows, too few rows of each to learn from. "
            "Check the column with decoct data FILE, and name the right one with --label-column."
        )


def _tag_labels(tags: set[str]) -> tuple[str, ...]:
    """Returns BIO labels, whatever the file's scheme. A tag without a prefix, such as NOUN, is kept."""
    kinds = sorted({parts(tag)[1] for tag in tags if parts(tag)[1] not in (tag, "")})
    bare = sorted(tag for tag in tags if parts(tag)[1] == tag)
    if not kinds and not bare:
        raise DecoctError("A tagger needs entities to learn from, and every tag in --data is O.")
    return (OUTSIDE, *(f"{prefix}-{kind}" for kind in kinds for prefix in "BI"), *bare)


def _stray_labels(counts: Counter[str], several: bool) -> dict[str, str | None]:
    """Returns each label that is probably not a class, with the one that it is a typo of, if any.

    Where a row may have `several` labels, rare ones are usual, and only typos and odd kinds count.
    """
    strays: dict[str, str | None] = {}
    if len(counts) <= _MOST_LABELS_FOR_TYPOS:
        strays = {label: meant for label in counts if (meant := _meant_by(label, counts))}
    singles = [label for label, count in counts.items() if count == 1 and label not in strays]
    if len(singles) > _MOST_STRAYS:
        return {}
    solid = {label: count for label, count in counts.items() if count > 1 and label not in strays}
    if len(solid) < 2:
        return strays
    if several or not _has_no_tail(list(solid.values())):
        # A total among names, or a word among numbers.
        kinds = {as_number(label) is None for label in solid}
        singles = [label for label in singles if (as_number(label) is None) not in kinds]
    elif all(as_number(label) is not None for label in solid):
        singles = [label for label in singles if not _is_a_step(label, list(solid))]
    return strays | dict.fromkeys(singles)


def _stray_labels_error(strays: Mapping[str, str | None], uses: RowsByLabel) -> DecoctError:
    """Returns the error that lists each stray, its lines in `uses`, and the flags that fix or keep it."""
    lines = []
    for label, meant in sorted(strays.items(), key=lambda stray: uses[stray[0]][0].line)[:_SHOWN]:
        first, *others = uses[label]
        more = f" (and {first_few([f'line {row.line}' for row in others], 3)})" if others else ""
        lines.append(f"  {first.place}{more}: {label[:80]!r}" + (f", perhaps {meant!r}" if meant else ""))
    if len(strays) > _SHOWN:
        lines.append(f"  and {len(strays) - _SHOWN:,} more")
    shown = list(strays)[:_SHOWN]
    return DecoctError(
        "These labels are so rare that they look like slips, and each would become a class:\n"
        + "\n".join(lines)
        + "\nMend them in the file, or map each to a class, or to nothing to leave its rows unlabelled:\n  "
        + label_map_flags({label: strays[label] or "" for label in shown})
        + "\nTo keep one as a class, map it to itself:\n  "
        + label_map_flags({label: label for label in shown})
    )


def _has_no_tail(counts: list[int]) -> bool:
    typical = statistics.median(counts) if len(counts) <= _FEW_CLASSES else min(counts)
    return typical >= _SOLID_ROWS


def _is_a_step(label: str, solid: list[str]) -> bool:
    """Whether a number lies within a scale of three steps or more, or next to it, as a rare rating does."""
    number = as_number(label)
    scale = [as_number(each) or 0 for each in solid]
    if number is None or number % 1 or len(scale) < 3:
        return False
    return min(scale) - 1 <= number <= max(scale) + 1


def _meant_by(label: str, counts: Counter[str]) -> str | None:
    """Returns a far commoner label that this one is a typo of, if any."""
    least = 3 if counts[label] == 1 else 10 * counts[label]
    commoner = (other for other, count in counts.most_common() if count >= least)
    return next((other for other in commoner if _is_typo(label, other)), None)


def _is_typo(label: str, other: str) -> bool:
    """Whether one word has a letter added, dropped, changed or moved. Short words and numbers are codes."""
    words, other_words = (re.split(r"[\s_-]+", each.casefold()) for each in (label, other))
    differing = [(a, b) for a, b in zip(words, other_words, strict=False) if a != b]
    if len(words) != len(other_words) or len(differing) != 1:
        return False
    word, meant = differing[0]
    is_word = word.isalpha() and meant.isalpha() and len(meant) >= _SHORTEST_MISSPELT_WORD
    return is_word and not _deletions(word).isdisjoint(_deletions(meant))


def _deletions(word: str) -> set[str]:
    """Returns the word, and the word with each one letter deleted."""
    return {word[:place] + word[place + 1 :] for place in range(len(word) + 1)}
