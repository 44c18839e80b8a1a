"""Rebuilds a `Table` from the JSON of `dataclasses.asdict`, which has turned its tuples into lists."""

from dataclasses import replace
from typing import Any

from distill.readers.examples import Answer, Example
from distill.readers.table import Table


def table_from_data(data: dict[str, Any]) -> Table:
    return replace(Table(**data), examples=list(map(_example, data["examples"])))


def _example(row: dict[str, Any]) -> Example:
    tuples: dict[str, Any] = {key: tuple(value) for key, value in row.items() if isinstance(value, list)}
    if "answers" in tuples:
        tuples["answers"] = tuple(Answer(*each) for each in tuples["answers"])
    if "probabilities" in tuples:
        tuples["probabilities"] = tuple(map(tuple, tuples["probabilities"]))
    return Example(**row | tuples)
