"""Parses a cell with a number for each class, and turns logits, votes or percentages into probabilities."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from compress.errors import DecoctError
from distill.readers.columns import Column, list_columns
from distill.readers.grid import NESTED, Numeral, Row, as_cell, is_nested, parse_nested
from distill.readers.labels import MISSING_MARKS, clean_label

# Each number with its class's name, which is blank where only its place tells the class.
ClassNumbers: TypeAlias = list[tuple[str, float]]

# So many cells show what a column holds.
_CELLS = 50
_LONGEST_CELL = 1 << 20
_NUMBER = r"[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?(?:\s?%)?"
_WRAPPERS = re.compile(r"\b(np\.float\d\d|tensor|array)\(|,\s*(dtype|device|grad_fn)=[^,)]+|[][(){}]")
_NAMED_NUMBER = re.compile(rf"\s*([^:=;|,]{{1,100}}?)\s*[:=]\s*({_NUMBER})\s*(?:[,;|\s]|$)")
_DECIMAL_COMMAS = re.compile(r"\d+(,\d+)?%?((\s*[;|]\s*|\s+)\d+(,\d+)?%?)+")
# The name of a bin, as pandas.cut writes it.
_INTERVAL = re.compile(r"\([^,]+,[^,]+\]|\[[^,]+,[^,]+\)")
_SCORE_KEYS = ("score", "confidence", "probability", "prob")


def parse_number(cell: str) -> float | None:
    """Returns the number in `0.85`, `0,85` or `85%`; None for anything else."""
    if len(cell) > 50 or not re.fullmatch(_NUMBER, cell):
        return None
    number = float(cell.replace(",", ".").removesuffix("%"))
    return round(number / 100, 12) if cell.endswith("%") else number


def is_missing(cell: str) -> bool:
    """Whether a cell that should hold numbers is blank, or says so as `N/A` and Python's `None` do."""
    return not cell or cell.casefold() in MISSING_MARKS or cell == "None"


def numbers_in_cell(row: Row, column: int) -> ClassNumbers | None:
    """Returns the numbers that a cell holds or spells out; None if it holds anything else."""
    if len(row.cell(column)) > _LONGEST_CELL:
        return None
    value = parse_nested(row, column)
    return _written_numbers(row.cell(column)) if value is None else numbers_in_value(value)


def numbers_in_value(value: Any) -> ClassNumbers | None:
    """Returns the numbers in a list, an object from label to number, or a classifier's predictions."""
    if isinstance(value, Mapping):
        return _predicted_numbers(value) if _is_prediction(value) else _named_numbers(value.items())
    items = list(value)
    if not any(map(is_nested, items)):
        # A number in quotes is a name, as the codes of a classification often are.
        has_names = any(isinstance(item, str) and not isinstance(item, Numeral) for item in items)
        numbers = [parse_number(as_cell(item)) for item in items]
        return None if has_names or None in numbers else [("", each) for each in numbers if each is not None]
    if all(isinstance(item, Mapping) and _is_prediction(item) for item in items):
        return _named_numbers((item.get("label"), _score_of(item)) for item in items)
    if all(map(_is_name_and_number, items)):
        return _named_numbers(items)
    # A batch of one.
    return numbers_in_value(items[0]) if len(items) == 1 else None


def _is_prediction(value: Mapping[Any, Any]) -> bool:
    """Whether an object is a label with its score, and neither a span nor a number for each of its keys."""
    has_score = "scores" in value or any(key in value for key in _SCORE_KEYS)
    return has_score and ("label" in value or "labels" in value) and "start" not in value


def _is_name_and_number(item: Any) -> bool:
    is_pair = isinstance(item, Sequence) and not isinstance(item, str) and len(item) == 2
    return is_pair and isinstance(item[0], str) and not isinstance(item[0], Numeral)


def _score_of(prediction: Mapping[Any, Any]) -> Any:
    scores = (prediction[key] for key in _SCORE_KEYS if as_cell(prediction.get(key)))
    return next(scores, 1)


def _predicted_numbers(prediction: Mapping[Any, Any]) -> ClassNumbers | None:
    labels, scores = prediction.get("labels"), prediction.get("scores")
    if is_nested(prediction.get("top")):
        return numbers_in_value(prediction["top"])
    if labels is not None and scores is not None and is_nested(labels) and is_nested(scores):
        return _named_numbers(zip(labels, scores, strict=True)) if len(labels) == len(scores) else None
    label = prediction.get("label")
    return _named_numbers([(label, _score_of(prediction))]) if as_cell(label) else []


def _named_numbers(pairs: Any) -> ClassNumbers | None:
    found = []
    # Parquet gives every row each key that any row has, with null where it had none.
    for key, cell in ((as_cell(key), as_cell(value)) for key, value in pairs):
        if is_missing(cell):
            continue
        if (number := parse_number(cell)) is None or key in ("", NESTED):
            return None
        found.append((clean_label(key), number))
    return found


def _written_numbers(cell: str) -> ClassNumbers | None:
    """Parses `0.1 0.9`, `0,1; 0,9`, `good:0.1;bad:0.9` or `tensor([-1.2, 3.4])`.

    Without brackets, numbers beyond 0 to 1 may be codes, or one number with a decimal comma.
    """
    if _INTERVAL.fullmatch(cell):
        return None
    bare = _WRAPPERS.sub(" ", cell).strip()
    pairs, at = [], 0
    while match := _NAMED_NUMBER.match(bare, at):
        pairs.append((match[1].strip("'\""), match[2]))
        at = match.end()
    if pairs:
        found = _named_numbers(pairs) if at == len(bare) else None
    else:
        parts = re.split(r"[\s;|]+" if _DECIMAL_COMMAS.fullmatch(bare) else r"[\s,;|]+", bare)
        found = numbers_in_value(map(Numeral, parts)) if len(parts) > 1 else None
    return found if found and ("[" in cell or all(0 <= number <= 1 for _, number in found)) else None


def sample_numbers(column: Column, rows: list[Row]) -> list[ClassNumbers]:
    """Returns the numbers in a column's first cells; nothing unless nearly all of those cells hold some."""
    filled = [row for row in rows if not is_missing(row.cell(column.index))][:_CELLS]
    found, others = [], 0
    for row in filled:
        if (numbers := numbers_in_cell(row, column.index)) is not None:
            found.append(numbers)
        elif (others := others + 1) > max(len(filled) // 10, len(filled) > 3):
            return []
    return list(filter(None, found))


def values_of(sample: Sequence[ClassNumbers]) -> list[list[float]]:
    return [[number for _, number in numbers] for numbers in sample]


def has_fractions(lists: list[list[float]]) -> bool:
    return any(number % 1 for each in lists for number in each)


def nearly_all(lists: list[list[float]], fits: Callable[[list[float]], bool]) -> bool:
    """Whether 90 % of the rows fit, so that a typo is reported at its line and does not hide the column."""
    return bool(lists) and sum(map(fits, lists)) >= 0.9 * len(lists)


def are_probabilities(numbers: list[float]) -> bool:
    return all(0 <= number <= 1 + 1e-6 for number in numbers)


def _rounding_error(probabilities: list[float]) -> float:
    """Returns how far rounding may have moved the sum of these probabilities."""
    half_step = 0.05 if all(math.isclose(round(each, 1), each) for each in probabilities) else 0.005
    return min(max(0.03, half_step * len(probabilities)), 0.2) + 1e-6


def sums_to_one(numbers: list[float]) -> bool:
    return are_probabilities(numbers) and abs(sum(numbers) - 1) <= _rounding_error(numbers)


def exceeds_one(probabilities: list[float]) -> bool:
    return sum(probabilities) > 1 + _rounding_error(probabilities)


def is_numeric(column: Column) -> bool:
    """Whether a column holds numbers, or nothing, as that of a class which is never named does."""
    is_blank = bool(column.name) and not column.values
    return is_blank or column.nearly_all(lambda cell: parse_number(cell) is not None or is_missing(cell))


def holds_class_numbers(column: Column, rows: list[Row]) -> bool:
    """Whether each of its cells has a number for each class, so that it is neither a text nor a label."""
    sample = sample_numbers(column, rows)
    is_bracketed = column.is_nested or any(cell.startswith(("{", "[")) for cell in column.values[:_CELLS])
    has_names = any(name for numbers in sample for name, _ in numbers)
    return (is_bracketed and has_names) or _are_no_labels(sample)


def _are_no_labels(sample: list[ClassNumbers]) -> bool:
    """Whether lists of numbers cannot be lists of ids, nor a tick for each label."""
    lists = values_of(sample)
    if has_fractions(lists) and nearly_all(lists, are_probabilities):
        return True
    is_even = len(lists) > 1 and len(set(map(len, lists))) == 1 and len(lists[0]) > 1
    are_ticks = all(number in (0, 1) for each in lists for number in each)
    # No list of ids has a fraction, or names an id twice.
    has_repeats = 4 * sum(len(set(each)) < len(each) for each in lists) > len(lists)
    are_percentages = all(sum(each) == 100 for each in lists)
    return is_even and not are_ticks and (has_fractions(lists) or has_repeats or are_percentages)


def check_holds_labels(source: str, column: Column, rows: list[Row]) -> None:
    """Raises if a column of gold has a number for each class, which would each be taken for a label."""
    if _are_no_labels(sample_numbers(column, rows)):
        raise DecoctError(
            f"{source}: {list_columns([column])} holds a number for each class, which only classification "
            "and multi-label learn from. Name another column with --label-column, or pass --ignore-labels."
        )


class Scale(NamedTuple):
    """What a file's numbers are, and the function that makes probabilities of a row of them."""

    name: str
    convert: Callable[[list[float]], list[float]]


def _softmax(logits: list[float]) -> list[float]:
    highest = max(logits, default=0)
    return _shares([math.exp(logit - highest) for logit in logits])


def _sigmoid(logits: list[float]) -> list[float]:
    return [(1 + math.tanh(logit / 2)) / 2 for logit in logits]


def _shares(counts: list[float]) -> list[float]:
    total = sum(counts) or 1
    return [count / total for count in counts]


PROBABILITIES = Scale("probabilities", list)
PERCENTAGES = Scale("percentages", lambda numbers: [round(number / 100, 12) for number in numbers])
LOG_PROBABILITIES = Scale("log-probabilities", lambda numbers: [math.exp(min(each, 1)) for each in numbers])
VOTES = Scale("votes", _shares)
LOGITS = Scale("logits", _softmax)
_INDEPENDENT_LOGITS = Scale("logits", _sigmoid)


def find_scale(lists: list[list[float]], named: Scale | None, multi_label: bool) -> Scale | None:
    """Returns what the numbers are, or None if that is ambiguous. `named` is what their header says."""
    numbers = [number for each in lists for number in each]
    if named is LOGITS:
        return _INDEPENDENT_LOGITS if multi_label else LOGITS
    if numbers and min(numbers) < 0 and max(numbers) <= 1e-6:
        are_logs = nearly_all(lists, lambda each: sums_to_one(LOG_PROBABILITIES.convert(each)))
        return LOG_PROBABILITIES if are_logs or named is LOG_PROBABILITIES else None
    # Votes for several labels a row do not show how many voted.
    are_counts = not multi_label and not has_fractions(lists) and min(numbers, default=0) >= 0
    if named is VOTES and are_counts:
        return VOTES
    if not lists or nearly_all(lists, are_probabilities):
        return PROBABILITIES
    shares = list(map(PERCENTAGES.convert, lists))
    if nearly_all(shares, sums_to_one):
        return PERCENTAGES
    if are_counts and len(lists) > 1 and len(set(map(sum, lists))) == 1:
        return VOTES
    # Up to 10, they may as well be ratings.
    is_percent = named is PROBABILITIES and max(numbers) > 10 and nearly_all(shares, are_probabilities)
    return PERCENTAGES if is_percent else None
