"""One sheet of an xlsx workbook as a grid. It is held in memory, as the format's table of strings must be."""

import re
import warnings
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, time
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

from compress.errors import DecoctError, suggestion
from distill.host.progress import warn
from distill.readers.decoding import EXPORT
from distill.readers.grid import Grid, Row, as_cell

# How the format spells a control character, of which the carriage return is the common one.
_ESCAPED = re.compile(r"_x(00[01][0-9A-F])_")


def workbook_grid(path: Path, sheet: str | None) -> Grid:
    name, values = _read(path, sheet)
    width = max(map(len, values), default=0)
    if not any(values):
        raise DecoctError(f"{path.name}: the sheet {name!r} is empty. Name another with --sheet.")

    def rows() -> Iterator[Row]:
        for line, row in enumerate(values, 1):
            yield Row(line, [_shown(value) for value in row] + [""] * (width - len(row)), row)

    return Grid(path.name, f"xlsx, sheet {name}", rows)


def _read(path: Path, asked: str | None) -> tuple[str, list[list[Any]]]:
    import openpyxl

    def book(file: BinaryIO, results: bool) -> Any:
        return closing(openpyxl.load_workbook(file, read_only=True, data_only=results, keep_links=False))

    @cache
    def saved_results() -> list[tuple[Any, ...]]:
        with path.open("rb") as again, book(again, results=True) as other:
            return list(_cells(other[sheet.title], values_only=True))

    unworked = []

    def value(cell: Any) -> Any:
        if cell.data_type == "e":
            return None
        if cell.data_type != "f":
            return cell.value
        if (result := saved_results()[cell.row - 1][cell.column - 1]) is not None:
            return result
        unworked.append(cell.coordinate)
        return getattr(cell.value, "text", cell.value)

    try:
        # Given a path, openpyxl would judge by the suffix. It warns of styles and charts, which hold no data.
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file, book(file, False) as opened:
            sheet = _chosen(path.name, opened.worksheets, asked)
            rows = [_trimmed([value(cell) for cell in row]) for row in _cells(sheet)]
    except DecoctError:
        raise
    except Exception:
        # Each layer of zip and XML has its own errors for a damaged file.
        raise DecoctError(
            f"{path.name} is a damaged xlsx workbook, or another zip archive. {EXPORT}"
        ) from None
    if unworked:
        warn(
            f"{path.name}: {len(unworked):,} formulas, such as that in {unworked[0]}, have no saved result, "
            "and are read as they are written. For their results, open the workbook and save it again."
        )
    return sheet.title, rows


def _chosen(source: str, sheets: list[Any], asked: str | None) -> Any:
    titles = [sheet.title for sheet in sheets]
    if asked is not None:
        keys, key = [title.strip().casefold() for title in titles], str(asked).strip().casefold()
        if key in keys:
            return sheets[keys.index(key)]
        if key.isdecimal() and 1 <= int(key) <= len(sheets):
            return sheets[int(key) - 1]
        raise DecoctError(f"{source} has no sheet {asked!r}. {suggestion(str(asked), titles)}")
    visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    filled = [sheet for sheet in visible if any(map(_trimmed, _cells(sheet, values_only=True)))]
    if len(filled) > 1:
        names = ", ".join(repr(sheet.title) for sheet in filled[:20])
        raise DecoctError(f"{source} has data on the sheets {names}. Name one with --sheet.")
    return (filled or sheets)[0]


def _cells(sheet: Any, values_only: bool = False) -> Iterator[tuple[Any, ...]]:
    # Some programs state a wrong size, at which openpyxl would stop.
    sheet.reset_dimensions()
    return sheet.iter_rows(values_only=values_only)


def _trimmed(row: Any) -> list[Any]:
    values = [_unescaped(value) if isinstance(value, str) else value for value in row]
    while values and values[-1] in (None, ""):
        values.pop()
    return values


def _unescaped(text: str) -> str:
    return re.sub(r"\r\n?", "\n", _ESCAPED.sub(lambda found: chr(int(found[1], 16)), text))


def _shown(value: Any) -> str:
    return as_cell(value.date() if isinstance(value, datetime) and value.time() == time() else value)
