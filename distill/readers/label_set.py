"""`LabelSet`: the labels that a teacher chooses among, and how `--labels` is read into one."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from compress.errors import DecoctError, suggestion
from compress.paths import expanded
from compress.task import TaskSpec, is_blank, task_name
from distill.readers.columns import name_key, name_set
from distill.readers.decoding import WORKBOOK, TextFile, first_bytes, text_file
from distill.readers.delimited import TABLE_SUFFIXES, delimited_grid
from distill.readers.examples import Columns
from distill.readers.grid import Grid, as_cell, is_nested
from distill.readers.labels import label_key
from distill.readers.workbook import workbook_grid

_DOCUMENT_SUFFIXES = (".yaml", ".yml", ".json")
_SUFFIXES = {*_DOCUMENT_SUFFIXES, *TABLE_SUFFIXES, ".txt", ".md", ".xlsx", ".xls", ".jsonl", ".gz"}
_KEYS = ("labels", "instruction", "multi_label", "task")
_NAME_HEADERS = name_set(
    "name names label labels labelname class classes category categories intent topic tag"
)
_DESCRIPTION_HEADERS = name_set("description descriptions definition meaning explanation")
_BULLET = re.compile(r"^[-*•]\s+")

# A label's name and its description, which may be blank.
_Entry = tuple[str, str]


@dataclass(frozen=True)
class LabelSet:
    """Label names in the model's order. `descriptions` may cover only some of them."""

    names: tuple[str, ...]
    descriptions: Mapping[str, str] = field(default_factory=dict)
    instruction: str | None = None
    multi_label: bool = False


def as_label_set(value: Any) -> LabelSet:
    """Returns the labels in "a,b,c", a list, a dict of name to description, or the file at a path."""
    if isinstance(value, LabelSet):
        return value
    if isinstance(value, list | tuple) and len(value) == 1 and isinstance(value[0], str | os.PathLike):
        # The command line and a recipe give a list, whatever was typed.
        value = value[0]
    if isinstance(value, os.PathLike) or (isinstance(value, str) and _names_a_file(value)):
        return read_label_set(value)
    if isinstance(value, set | frozenset):
        # A set's order differs from run to run.
        value = sorted(value, key=str)
    return _from_document("--labels", value)


def read_label_set(path: str | os.PathLike[str], encoding: str | None = None) -> LabelSet:
    """Reads a file of labels: YAML, JSON, a table of names and descriptions, or a label on each line."""
    path = expanded(path)
    if first_bytes(path).startswith(WORKBOOK):
        return _checked(path.name, _table_entries(workbook_grid(path, None)))
    file = text_file(path, encoding)
    if file.suffix in _DOCUMENT_SUFFIXES:
        return _from_document(path.name, _parse_document(file))
    if file.suffix in TABLE_SUFFIXES:
        return _checked(path.name, _table_entries(delimited_grid(file, Columns())))
    lines = [line.strip() for line in file.lines() if line.strip() and not line.startswith("# ")]
    if any(line.startswith(("instruction:", "labels:")) for line in lines):
        return _from_document(path.name, _parse_document(file))
    if len(lines) == 1 and not _line_entry(lines[0])[1]:
        return _from_document(path.name, lines[0])
    return _checked(path.name, [_line_entry(line) for line in lines])


def _names_a_file(text: str) -> bool:
    """Whether a text is a path, even a mistyped one, which must not become a label's name."""
    if os.path.isfile(expanded(text)):  # noqa: PTH113 (pathlib's raises on a long text)
        return True
    has_suffix = Path(text).suffix.lower() in _SUFFIXES or re.search(r"(?i)labels?\.\w+$", text)
    return "," not in text and bool(has_suffix or re.search(r"[/\\]", text))


def _parse_document(file: TextFile) -> Any:
    """Parses YAML or JSON. Every scalar stays text, and a key that comes twice is an error."""
    import yaml

    name = file.path.name

    def as_mapping(pairs: list[tuple[Any, Any]]) -> dict[str, Any]:
        keys = [str(key) for key, _ in pairs]
        if twice := next((key for key in keys if keys.count(key) > 1), None):
            raise DecoctError(f"{name} has {twice!r} twice. Remove one.")
        return {str(key): value for key, value in pairs}

    class Loader(yaml.BaseLoader):
        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            return as_mapping(self.construct_pairs(node, deep=True))

    content = "".join(file.lines())
    try:
        if file.suffix == ".json":
            return json.loads(content, object_pairs_hook=as_mapping, parse_int=str, parse_float=str)
        return yaml.load(content, Loader)
    except json.JSONDecodeError as error:
        raise DecoctError(f"{name}, line {error.lineno}: not valid JSON ({error.msg}). Mend it.") from None
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{name}, line {mark.line + 1}" if mark else name
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise DecoctError(
            f"{where}: not valid YAML ({problem}). Indent with spaces, and put quotes around a text that "
            "has a colon."
        ) from None
    except RecursionError:
        raise DecoctError(f"{name} is nested too deeply to be a list of labels.") from None


def _from_document(source: str, document: Any) -> LabelSet:
    has_settings = isinstance(document, Mapping) and (
        "instruction" in document or "labels" in document or any(map(is_nested, document.values()))
    )
    if not has_settings:
        return _checked(source, _entries(source, document))
    settings = {str(key).replace("-", "_"): value for key, value in document.items()}
    if "labels" not in settings:
        raise DecoctError(
            f"{source} has no key `labels`. List the labels under it, or give only `name: description` lines."
        )
    if unknown := next((key for key in settings if key not in _KEYS), None):
        raise DecoctError(f"{source} has the unknown key {unknown!r}. {suggestion(unknown, _KEYS)}")
    instruction = _text(source, settings.get("instruction"), "the instruction") or None
    return _checked(
        source, _entries(source, settings["labels"]), instruction, _is_multi_label(source, settings)
    )


def _is_multi_label(source: str, settings: Mapping[str, Any]) -> bool:
    flag = _text(source, settings.get("multi_label"), "multi_label").casefold()
    if flag not in ("", "true", "yes", "false", "no"):
        raise DecoctError(f"{source}: multi_label is {flag!r}. Make it true or false.")
    multi_label = flag in ("true", "yes")
    if not (typed := _text(source, settings.get("task"), "the task")):
        return multi_label
    try:
        task = TaskSpec(task_name(typed))
    except DecoctError:
        task = None
    if task is None or not task.has_classes:
        raise DecoctError(
            f"{source}: the task is {typed[:60]!r}. Make it classification or multi-label. "
            "What the teacher should be told goes under `instruction`."
        )
    if flag and multi_label != (task.output == "labels"):
        raise DecoctError(f"{source}: multi_label is {flag}, and the task is {task.name}. Remove one.")
    return task.output == "labels"


def _entries(source: str, labels: Any) -> list[_Entry]:
    if labels is None or isinstance(labels, str):
        return [(name.strip(), "") for name in labels.split(",")] if labels else []
    if isinstance(labels, Mapping):
        if labels and all(str(key).isdecimal() for key in labels) and _is_id_map(labels):
            raise DecoctError(
                f"{source} maps numbers to words, which could be names or descriptions. Give a list of the "
                "names, or a list of {name, description}."
            )
        return [_entry(source, name, description) for name, description in labels.items()]
    if not isinstance(labels, Iterable) or isinstance(labels, bytes):
        raise DecoctError(
            f"{source} cannot be a value of type {type(labels).__name__}. Give a list of names, a dict of "
            "name to description, or a file."
        )
    return [_listed_entry(source, item) for item in labels]


def _is_id_map(labels: Mapping[Any, Any]) -> bool:
    """Whether it is like a model's `id2label`: single words, numbered from 0."""
    are_words = all(isinstance(value, str) and len(value.split()) == 1 for value in labels.values())
    return are_words and sorted(map(int, labels)) == list(range(len(labels)))


def _listed_entry(source: str, item: Any) -> _Entry:
    if not isinstance(item, Mapping):
        is_pair = isinstance(item, list | tuple) and len(item) == 2
        return _entry(source, *item) if is_pair else _entry(source, item, None)
    key = next((key for key in ("name", "label") if key in item), None)
    if key is None and len(item) == 1:
        return _entry(source, *next(iter(item.items())))
    if key is None or item.keys() - {key, "description", "id"}:
        raise DecoctError(
            f"{source}: a label has the keys {', '.join(map(str, item))}. Give it `name` and `description`."
        )
    return _entry(source, item[key], item.get("description"))


def _entry(source: str, name: Any, description: Any) -> _Entry:
    name = _text(source, name, "a label's name")
    described = _text(source, description, f"the description of {name!r}")
    # YAML writes a missing description so.
    return name, "" if described in ("null", "~") else described


def _text(source: str, value: Any, what: str) -> str:
    if is_nested(value):
        raise DecoctError(f"{source}: {what} is a list or a mapping. Make it one text, in quotes.")
    return as_cell(value)


def _line_entry(line: str) -> _Entry:
    """Splits `name: description` or the same with a tab. A colon without a space, as in `NUM:date`, stays."""
    name, *description = re.split(r"\t|:\s|:$|：", _BULLET.sub("", line), maxsplit=1)
    return name.strip(), "".join(description).strip()


def _table_entries(grid: Grid) -> list[_Entry]:
    rows = [row for row in grid.rows() if any(row.cells)]
    keys = [[name_key(cell) for cell in row.cells] for row in rows[:5]]
    # A title may stand above a header that names both columns.
    headers = [at for at, cells in enumerate(keys) if _DESCRIPTION_HEADERS.intersection(cells)]
    top = headers[0] if headers else 0
    header = keys[top] if headers or (keys and _NAME_HEADERS.intersection(keys[0])) else []
    body = rows[top + 1 :] if header else rows
    filled = sorted({at for row in body for at, cell in enumerate(row.cells) if cell})
    filled = [at for at in filled if header[at : at + 1] not in (["id"], [""])]
    description = next((at for at, key in enumerate(header) if key in _DESCRIPTION_HEADERS), None)
    names = [at for at, key in enumerate(header) if key in _NAME_HEADERS]
    others = [at for at in filled if at not in (*names[:1], description)]
    if not names:
        names, others = others[:1], others[1:]
    if description is None and len(others) == 1:
        description = others.pop()
    if wide := next((row for row in body if header and row.width > len(header)), None):
        raise DecoctError(
            f"{grid.name}, line {wide.line}: {wide.width} cells, where the table has {len(header)} columns. "
            'Put "double quotes" around a description that holds the delimiter.'
        )
    if others and description is None:
        raise DecoctError(
            f"{grid.name} has {len(filled)} columns. Keep two, of names and descriptions, or head those "
            "`name` and `description`."
        )
    return [
        (row.cell(names[0]), "" if description is None else row.cell(description)) for row in body if names
    ]


def _checked(
    source: str, entries: list[_Entry], instruction: str | None = None, multi_label: bool = False
) -> LabelSet:
    seen: dict[str, str] = {}
    for number, (name, _) in enumerate(entries, 1):
        if is_blank(name):
            raise DecoctError(f"{source}: label {number} is blank. Name it, or remove it.")
        if label_key(name) in seen:
            raise DecoctError(
                f"{source}: {seen[label_key(name)]!r} and {name!r} are the same label. Remove or rename one."
            )
        seen[label_key(name)] = name
    if not entries:
        raise DecoctError(
            f"{source} has no labels. Give their names, as a,b,c or one on each line of a file."
        )
    descriptions = {name: description for name, description in entries if description}
    return LabelSet(tuple(seen.values()), descriptions, instruction, multi_label)
