"""Finds the columns that hold the gold labels: classes, lists of labels, or scores."""

import re
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Protocol

from compress.errors import DecoctError
from distill.readers.column_names import LABEL_NAMES
from distill.readers.columns import NUMBER, Column, by_name, list_columns, name_set
from distill.readers.examples import Columns, Example
from distill.readers.grid import NESTED, Row
from distill.readers.labels import clean_label, label_key
from distill.readers.multilabel import LabelColumns, LabelList, is_indicator
from distill.readers.soft_labels.numbers import check_holds_labels
from distill.readers.texts import ASKING_NAMES

# Below this many rows, a label need not repeat.
FEW_ROWS = 30
# The gold for vectors is the similarity of two texts.
_NUMERIC_OUTPUTS = ("number", "vector")

SCORE_NAMES = name_set(
    "score scores similarity sim relatedness relevance rating stars grade value similarityscore "
    "relatednessscore relevancescore goldscore"
)
PAIR_LABEL_NAMES = name_set("isduplicate duplicate quality paraphrase isparaphrase entailment relation match")
LIST_NAMES = name_set("tags categories classes topics genres intents emotions labelids labelnames")

# These may be the label, or describe the product or the ticket beside the real one.
DESCRIPTIVE_NAMES = name_set("category topic tag 类别")
# These are nearly always the label, though a stance has a target and a flight has a class.
_LOOSE_NAMES = name_set("class target")
RATING_NAMES = name_set("stars star rating ratings overall")
# By the last word of a name: a judgement of the text, and the circumstances of a row.
_JUDGEMENT_NAMES = RATING_NAMES | name_set(
    "label class sentiment intent polarity emotion stance score grade verdict decision outcome priority "
    "urgency severity spam toxic recommended satisfaction"
)
_CIRCUMSTANCE_NAMES = name_set(
    "region city state channel platform device store shop site product brand year month day week annotator "
    "rater agent customer gender age version batch fold set verified votes likes price quantity"
)
_ID_NAMES = name_set("code codes encoded enc num number int numeric")
_SPLITS = name_set("train training val valid validation dev test testing eval")
_YES_OR_NO_NAME = re.compile(r"(?i:is|has)[_ A-Z]")

_ID_LIST = re.compile(r"\d{1,3}(,\d{1,3})*")
_FRACTION = re.compile(r"[-+]?\d*[.,]\d*[1-9].*")
_LISTED_FRACTIONS = re.compile(r"[\[({].*\d\.\d|0\.\d+[\s,;|]+[01]\.\d")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


class Gold(Protocol):
    """The columns that hold one form of gold, and how to read it from a row."""

    @property
    def columns(self) -> tuple[int, ...]: ...

    def add(self, example: Example, row: Row) -> Example:
        """Returns the example with its row's gold."""


@dataclass(frozen=True)
class Label:
    """Gold that is one class or number a row."""

    columns: tuple[int]
    is_number: bool = False
    # What the file writes for a row without a label.
    blank: str = ""

    def add(self, example: Example, row: Row) -> Example:
        label = row.cell(self.columns[0])
        if label == NESTED:
            return LabelList(self.columns).add(example, row)
        label = clean_label(label)
        if self.is_number and NUMBER.fullmatch(label):
            label = clean_label(label.replace(",", "."))
        return replace(example, label=label) if label and label != self.blank else example


def gold_in(source: str, column: Column, rows: list[Row], columns: Columns, is_pair: bool) -> Gold:
    """Returns the reader of the gold in a chosen column. Raises if its values are ambiguous."""
    check_holds_labels(source, column, rows)
    if column.is_nested or columns.output == "labels":
        return LabelList.of(column, rows, in_text=columns.output == "labels")
    if columns.output is None and not is_pair:
        _refuse_id_lists(source, [column])
    # MNLI and SNLI write a dash where the annotators did not agree.
    blank = "-" if is_pair and column.key == "goldlabel" else ""
    is_number = is_pair or columns.output in _NUMERIC_OUTPUTS
    if is_number:
        _refuse_thousands(source, column.index, rows)
    return Label((column.index,), is_number, blank)


def _refuse_thousands(source: str, column: int, rows: list[Row]) -> None:
    """Raises if a comma or point, usually read as a decimal mark, may separate thousands here."""
    numbers = [(row.line, cell) for row in rows if NUMBER.fullmatch(cell := row.cell(column))]
    has_hundreds = any(re.fullmatch(r"[-+]?[1-9]\d\d", cell) for _, cell in numbers)
    for mark, other in (",.", ".,"):
        marked = [(line, cell) for line, cell in numbers if mark in cell]
        doubted = any(other in cell for _, cell in numbers) or (mark == "," and has_hundreds)
        if marked and doubted and all(_THOUSANDS.fullmatch(cell) for _, cell in marked):
            raise DecoctError(
                f"{source}, line {marked[0][0]}: the {mark!r} in {marked[0][1]} could mark thousands or "
                "decimals. Save the column with no thousands separators, and one kind of decimal mark."
            )


def _refuse_id_lists(source: str, table: list[Column]) -> None:
    """Raises if values such as `3,17` could be two labels, as in GoEmotions, or a decimal number."""
    for column in table:
        lists = [value for value in column.values if "," in value]
        if not lists or not column.all(_ID_LIST) or column.is_metadata:
            continue
        ids = [list(map(int, value.split(","))) for value in lists]
        are_halves = all(value.partition(",")[2] in ("5", "50", "25", "75") for value in lists)
        if 2 * len(lists) <= len(column.values) and not are_halves and all(sorted({*x}) == x for x in ids):
            raise DecoctError(
                f"{source}: in {list_columns([column])}, {lists[0]} could be several labels or one number. "
                "Pass --task multi-label or --task regression, or --ignore-labels."
            )


def find_labels(
    source: str, table: list[Column], rows: list[Row], columns: Columns, is_pair: bool
) -> Gold | None:
    """Finds the gold among the columns that hold no text. Raises if several are plausible."""
    if columns.output == "span":
        # A title repeats as a class does. A column that says it is a label is kept, to be reported.
        table = by_name(table, LABEL_NAMES[:1])
    if columns.output == "labels":
        found = by_name(table, LABEL_NAMES[:1])
        ticks = list(filter(is_indicator, table))
        if not found and sum(bool(column.values) for column in ticks) > 1:
            return LabelColumns.of(ticks, rows)
        found = found or _list_columns(table, rows)
    elif columns.output in _NUMERIC_OUTPUTS:
        found = _score_columns(table)
    else:
        found = _pair_label_columns(table, columns) if is_pair else _class_columns(table, rows)
    if not found and columns.output is None:
        _refuse_id_lists(source, [column for column in table if not column.name])
    if len(found) > 1:
        found = _match_model_labels(found, columns.labels)
    if len(found) > 1:
        are_ticks = all(map(is_indicator, found))
        several = " If each is a label of its own, pass --task multi-label." if are_ticks else ""
        raise DecoctError(
            f"{source}: the label could be any of {list_columns(found)}. "
            f"Name it with --label-column, or pass --ignore-labels.{several}"
        )
    return gold_in(source, found[0], rows, columns, is_pair) if found else None


def _named_classes(table: list[Column]) -> list[Column]:
    found = by_name([column for column in table if column.values], LABEL_NAMES)
    # A label column left blank means that there are no labels, not that another column holds them.
    return by_name(table, LABEL_NAMES[:1]) or found or by_name(table, LABEL_NAMES)[:1]


def _class_columns(table: list[Column], rows: list[Row]) -> list[Column]:
    """Returns the candidates for a column of classes: that with a label's name and its rivals, or any."""
    by_content = [column for column in table if could_be_class(column) and not _is_a_question(column)]
    named = _named_classes(table)
    if len(named) != 1:
        return named or by_content
    others = [c for c in table if c is not named[0] and not c.is_metadata and _may_rival(c, by_content)]
    if others and _is_never_a_class(named[0]):
        rest = _class_columns([column for column in table if column is not named[0]], rows)
        return [*named, *rest] if named[0].key in LABEL_NAMES[0] else rest or named
    rivals = [c for c in _rivals(named[0], others) if not _are_name_and_id(named[0], c, rows)]
    return sorted(named + rivals, key=lambda column: column.index)


def is_a_judgement(column: Column) -> bool:
    """Whether its name and content say that it judges the row, as `intent`, `stars` and `is_safe` do."""
    is_named = column.last_word in _JUDGEMENT_NAMES or _YES_OR_NO_NAME.match(column.name)
    return bool(is_named) and could_be_class(column)


def _is_a_question(column: Column) -> bool:
    """Whether it holds a survey's questions, which repeat as classes do."""
    are_questions = column.mean_words > 2 and all(value.endswith("?") for value in column.values)
    return column.key in ASKING_NAMES or are_questions


def _may_rival(column: Column, by_content: list[Column]) -> bool:
    is_class = column in by_content or (column.last_word in RATING_NAMES and column.all(NUMBER))
    is_split = all(value.casefold() in _SPLITS for value in column.values)
    return is_class and column.repeats and column.distinct > 1 and not is_split


def _is_never_a_class(column: Column) -> bool:
    """Whether no value comes twice, as with ids and titles. Fractions are the scores of a regression."""
    is_unique = column.distinct == len(column.values) >= 10
    return is_unique and not column.is_nested and not any(map(_FRACTION.fullmatch, column.values))


def _rivals(named: Column, others: list[Column]) -> list[Column]:
    """Returns the columns that could as well be the label as one whose name is not quite `label`."""
    if named.key in LABEL_NAMES[0]:
        return []
    judgements = [column for column in others if column.last_word in _JUDGEMENT_NAMES]
    if named.key in DESCRIPTIVE_NAMES or named.is_constant or not named.values:
        unknown = [c for c in others if c.distinct <= 10 and c.last_word not in _CIRCUMSTANCE_NAMES]
        return [column for column in others if column in judgements or column in unknown]
    return judgements if named.key in _LOOSE_NAMES else []


def _are_name_and_id(first: Column, second: Column, rows: list[Row]) -> bool:
    """Whether each value of one goes with one of the other, as a class's name and its id do."""
    pairs = {(row.cell(first.index).casefold(), row.cell(second.index).casefold()) for row in rows}
    is_id = second.all(NUMBER) and (second.key.startswith(first.key) or second.last_word in _ID_NAMES)
    return is_id and len({pair for pair in pairs if all(pair)}) == first.distinct == second.distinct


def _match_model_labels(found: list[Column], labels: tuple[str, ...]) -> list[Column]:
    """Narrows to the one column that holds the model's labels by name, unless another may by id."""
    names, ids = set(map(label_key, labels)), set(map(str, range(len(labels))))
    fitting = [column for column in found if column.nearly_all(lambda value: label_key(value) in names | ids)]
    is_clear = len(fitting) == 1 and fitting[0].nearly_all(lambda value: label_key(value) in names)
    return fitting if is_clear else found


def _list_columns(table: list[Column], rows: list[Row]) -> list[Column]:
    joined = [c for c in table if c.mean_words <= 8 and re.search(r"[;|,\[]", "".join(c.values))]
    lists = [c for c in table if (c.is_nested and not c.is_metadata) or (c.is_content and c in joined)]
    return by_name(table, [LIST_NAMES]) or _named_classes(table) or lists or _class_columns(table, rows)


def _score_columns(table: list[Column]) -> list[Column]:
    numeric = [column for column in table if column.nearly_all(NUMBER.fullmatch)]
    found = by_name(table, [LABEL_NAMES[0], SCORE_NAMES])
    found = found or by_name(numeric, [*LABEL_NAMES, PAIR_LABEL_NAMES])
    return found or list(filter(_could_be_score, numeric)) or _named_classes(table)


def _pair_label_columns(table: list[Column], columns: Columns) -> list[Column]:
    classes = _named_classes(table) or by_name(table, [PAIR_LABEL_NAMES])
    scores = by_name(table, [LABEL_NAMES[0], SCORE_NAMES])
    found = (classes or scores) if columns.output == "class" else (scores or classes)
    numbers = [column for column in table if column.nearly_all(NUMBER.fullmatch) and _could_be_score(column)]
    fractions = [column for column in numbers if any(map(_FRACTION.fullmatch, column.values))]
    return found or [c for c in table if could_be_class(c) or c in fractions] or numbers


def could_be_class(column: Column) -> bool:
    if not column.is_content or column.mean_words > 5 or (column.distinct == 1 and column.name):
        return False
    if any(_FRACTION.fullmatch(value) or _LISTED_FRACTIONS.match(value) for value in column.values):
        return False
    return column.repeats or (len(column.values) < FEW_ROWS and (column.mean_words <= 1 or not column.name))


def _could_be_score(column: Column) -> bool:
    """Whether numbers are not ids: whole numbers that only rise, or many that never repeat."""
    values = column.values
    if column.is_metadata or not all(value.isdecimal() and len(value) < 19 for value in values):
        return not column.is_metadata
    rises = len(values) > 2 and all(int(a) < int(b) for a, b in pairwise(values))
    return not (rises or FEW_ROWS <= len(values) == column.distinct)
