"""Extracts the rows from whatever a caller hands a model: a text, a list, an array, records or a table.

Tables are known by their methods, so that pandas and its like are never imported.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

from compress.errors import DecoctError, first_few
from compress.task import Input, TaskSpec, is_blank

# Columns that are about a row, and are never its text.
_NOT_TEXT = re.compile(r"(.*[ _.-])?(id|idx|index|uid|uuid|guid|key)|labels?|unnamed: \d+", re.IGNORECASE)
_CAMEL_CASE_ID = re.compile(r".*[a-z]I[dD]")
# The names that say which text of a pair a column holds.
_FIRST = ("question", "query", "premise", "anchor", "sentence1", "question1", "text1", "text_a")
_SECOND = ("context", "passage", "document", "hypothesis", "sentence2", "question2", "text2", "text_b")
# Where no column is called `text`, one of these is taken before others that hold strings.
_LIKE_TEXT = ("sentence", "review", "comment", "message", "tweet", "utterance", "feedback", "content", "body")
_BESIDE_TEXT = ("pair", "text_pair")
_WORDS = ("tokens", "words")
# The columns are chosen by so many of the first records.
_SAMPLE_ROWS = 100
# Fewer rows may all have the same text, or none, by chance.
_TELLING_ROWS = 10
_SURROGATE = re.compile("[\ud800-\udfff]")


def rows_of(data: Any, task: TaskSpec) -> Iterator[Any]:
    """Yields each row as plain Python values: a text, a pair, a list of words, or whatever was there."""
    if isinstance(data, str) or is_missing(data) or (task.pairs and _is_lone_pair(data)):
        return iter([data])
    if isinstance(data, Mapping):
        return _from_records(_records_of_mapping(data, task), task)
    if (records := _records_of_table(data)) is not None:
        return _from_records(records, task)
    if getattr(data, "ndim", None) == 0:
        return iter([data.item()])
    if isinstance(data, bytes | bytearray | memoryview) or not isinstance(data, Iterable):
        raise not_text(data, "A model reads a text, a list of texts or a table")

    rows = map(_plain, data)
    sample = list(islice(rows, _SAMPLE_ROWS))
    if any(isinstance(row, Mapping) for row in sample):
        return _from_records(chain(sample, rows), task)
    return chain(sample, rows)


def as_input(row: Any, task: TaskSpec, either: bool, takes_pairs: bool) -> Input:
    """Returns a row as a text or a pair, with "" for what is missing. Refuses anything else."""
    if isinstance(row, str) and (either or not task.pairs or is_blank(row)):
        return (row, "") if task.pairs and not either else replace_surrogates(row)
    if is_missing(row):
        return ("", "") if task.pairs else ""
    if isinstance(row, tuple | list) and all(isinstance(side, str) or is_missing(side) for side in row):
        texts = [replace_surrogates(side) if isinstance(side, str) else "" for side in row]
        if len(texts) == 2 and takes_pairs:
            return texts[0], texts[1]
        if len(texts) == 1 and not task.pairs:
            return texts[0]
    raise not_text(row, "This model reads pairs of texts" if task.pairs else "A model reads text")


def is_words(row: object) -> bool:
    """Whether a tagger's row is a list of words."""
    return isinstance(row, list | tuple) and all(isinstance(word, str) for word in row)


def replace_surrogates(text: str) -> str:
    """Replaces unpaired surrogates, left by a terminal or cut-off JSON, which would crash the tokenizer."""
    return text if text.isascii() else _SURROGATE.sub("?", text)


def is_missing(value: object) -> bool:
    """Whether a value is None, NaN, or pandas' NA or NaT."""
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return True
    return type(value).__name__.startswith("float") and value != value


def not_text(value: object, rule: str) -> DecoctError:
    """Returns the error for a value that is not text. `rule` says what the model does read."""
    advice = ""
    if isinstance(value, bytes | bytearray):
        advice = " Decode it first."
    elif hasattr(value, "__fspath__"):
        advice = " For the rows of a file, call decoct.predict."
    return DecoctError(f"{rule}, and was given {value!r:.60} ({type(value).__name__}).{advice}")


def _is_lone_pair(data: Any) -> bool:
    is_pair = isinstance(data, tuple) and len(data) == 2
    return is_pair and all(isinstance(side, str) or is_missing(side) for side in data)


def _plain(value: Any) -> Any:
    """Converts a value of numpy's or Arrow's, or a row of Spark's, to Python's own."""
    if isinstance(value, str):
        return value
    for method in ("tolist", "as_py", "asDict"):
        if hasattr(value, method):
            return getattr(value, method)()
    return value


def _records_of_table(data: Any) -> Iterable[Any] | None:
    """Returns the records of a pandas, Polars, Arrow or numpy table. A Dataset is records already."""
    if hasattr(data, "itertuples"):
        names = list(data.columns)
        if len(set(names)) < len(names):
            raise DecoctError(f"Two columns have one name, among {_listed(names)}. Pass the text's alone.")
        return (dict(zip(names, row, strict=True)) for row in data.itertuples(index=False, name=None))
    if hasattr(data, "iter_rows"):
        return data.iter_rows(named=True)
    if hasattr(data, "column_names") and hasattr(data, "to_pylist"):
        return data.to_pylist()
    if fields := getattr(getattr(data, "dtype", None), "names", None):
        return (dict(zip(fields, row.tolist(), strict=True)) for row in data)
    return None


def _records_of_mapping(data: Mapping[Any, Any], task: TaskSpec) -> Iterable[Mapping[Any, Any]]:
    """Returns the rows of a mapping, which is one record or else columns of equal length."""
    columns = {name: value for name, value in data.items() if _is_column(value)}
    word_lists = (column for name, column in columns.items() if _key(name) in _WORDS)
    holds_words = task.output == "tags" and any(all(isinstance(w, str) for w in row) for row in word_lists)
    if not columns or holds_words or any(isinstance(value, str) for value in data.values()):
        return [data]
    if len(columns) < len(data) or len({len(column) for column in columns.values()}) > 1:
        raise DecoctError(f"The columns {_listed(data)} are not of one length. Pass the text's alone.")
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def _is_column(value: object) -> bool:
    is_sized = hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0
    return is_sized and not isinstance(value, str | bytes | Mapping)


def _from_records(records: Iterable[Any], task: TaskSpec) -> Iterator[Any]:
    """Yields each record's text or pair. A record that lacks the key has a missing text."""
    rest = map(_as_record, records)
    sample = list(islice(rest, _SAMPLE_ROWS))
    names = _text_columns(sample, task) if sample else []
    for record in chain(sample, rest):
        texts = tuple(_plain(record.get(name)) for name in names)
        yield texts if len(texts) == 2 else texts[0]


def _as_record(row: object) -> Mapping[Any, Any]:
    if isinstance(row, Mapping):
        return row
    if is_missing(row):
        return {}
    raise not_text(row, "Where some rows are records, a model reads only records")


def _text_columns(sample: Sequence[Mapping[Any, Any]], task: TaskSpec) -> list[Any]:
    """Chooses the text's column, or a pair's two: by name, or as the only ones that can hold text."""
    names = list(dict.fromkeys(chain.from_iterable(sample)))
    by_key = {_key(name): name for name in names}
    if "text" in by_key and (second := [by_key[key] for key in _BESIDE_TEXT if key in by_key]):
        return [by_key["text"], second[0]]
    found = [name for name in names if _may_be_text(name, [record.get(name) for record in sample])]
    if task.pairs:
        return _pair_columns(found, names)
    for key in ("text", *_WORDS) if task.output == "tags" else ("text",):
        if key in by_key:
            return [by_key[key]]
    named = [name for name in found if _key(name) in _LIKE_TEXT]
    # A name does not count where its column never changes and another holds prose.
    if named and not (_are_constant(sample, named) and any(_is_prose(sample, name) for name in found)):
        found = named
    if len(found) == 1:
        return found
    raise DecoctError(
        f"It is not clear which of the columns {_listed(names)} holds the text. "
        "Pass only its values, or call it 'text'."
    )


def _are_constant(sample: Sequence[Mapping[Any, Any]], names: list[Any]) -> bool:
    rows = {tuple(str(record.get(name)) for name in names) for record in sample}
    return len(rows) == 1 and len(sample) >= _TELLING_ROWS


def _is_prose(sample: Sequence[Mapping[Any, Any]], name: object) -> bool:
    """Whether most rows have a different text of three or more words in that column."""
    texts = {value for record in sample if isinstance(value := record.get(name), str)}
    return 2 * sum(len(text.split(maxsplit=2)) > 2 for text in texts) > len(sample)


def _pair_columns(found: list[Any], names: list[Any]) -> list[Any]:
    """Chooses a pair's two columns among `found`, in their order unless their names give another."""
    firsts = [name for name in found if _key(name) in _FIRST]
    seconds = [name for name in found if _key(name) in _SECOND]
    if len(firsts) == len(seconds) == 1:
        return [*firsts, *seconds]
    if len(found) == 2:
        return sorted(found, key=lambda name: (name in seconds) - (name in firsts))
    raise DecoctError(
        f"This model reads pairs of texts, and it is not clear which two of the columns {_listed(names)} "
        "hold them. Pass only those two, or call them 'text' and 'pair'."
    )


def _may_be_text(name: object, values: list[Any]) -> bool:
    if _NOT_TEXT.fullmatch(str(name).strip()) or _CAMEL_CASE_ID.fullmatch(str(name)):
        return False
    present = [value for value in map(_plain, values) if not is_missing(value)]
    return not present or any(isinstance(value, str) for value in present)


def _key(name: object) -> str:
    return str(name).strip().casefold()


def _listed(names: Iterable[Any]) -> str:
    return first_few([repr(name) for name in names], 10) or "(none)"
