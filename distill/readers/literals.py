"""Lists and objects in a cell: held as they are, or written out as JSON, Python or numpy print them."""

import ast
import json
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from distill.readers.grid import NESTED, Row

_STRING = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# numpy wraps a list in array(...), or leaves out its commas. Strings are matched only to be passed over.
_NUMPY = re.compile(rf"({_STRING}|\d+\.?)(\s+(?=['\"\d]))?|array\(|(?:,\s*dtype=[^)]+)?\)")


def literal(row: Row, column: int) -> Any:
    """The list or object that the cell holds, or None."""
    cell = row.cell(column)
    if cell == NESTED:
        return row.value(column)
    if cell[:1] + cell[-1:] not in ("[]", "{}"):
        return None
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    python = _NUMPY.sub(lambda match: (match[1] or "") + "," * bool(match[2]), cell)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        value = ast.literal_eval(python)
        return value if isinstance(value, list | Mapping) else None
    return None
