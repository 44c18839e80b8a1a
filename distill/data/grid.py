"""The one shape that every format is brought to: numbered rows of cells, each cell a string."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

# Stands in for a cell that held a list or an object, which is neither text nor label.
NESTED = "\0nested"

HEAD_ROWS = 200
SPREAD_ROWS = 500


class Row(NamedTuple):
    """Cells have no space around them. A blank line between records has no cells at all."""

    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    @property
    def reach(self) -> int:
        """The number of cells up to the last that is not blank."""
        reach = len(self.cells)
        while reach and not self.cells[reach - 1]:
            reach -= 1
        return reach


@dataclass(frozen=True)
class Grid:
    name: str
    format: str
    # Each call starts again from the top.
    rows: Callable[[], Iterator[Row]]
    # Column names where the format keeps them apart from the rows; complete after one pass.
    names: list[str] | None = None
    # Each row is one text: there are no columns to find.
    plain: bool = False


def sample(grid: Grid) -> list[Row]:
    """The first rows, an even spread of the others, and the first of each width; none of them blank.

    The top alone would mislead: a file sorted by label shows one label there. Reading to the end
    also brings a damaged row to light before any work is done on the others.
    """
    rows = (row for row in grid.rows() if any(row.cells))
    head = list(islice(rows, HEAD_ROWS))
    spread: list[Row] = []
    first_of_width: dict[int, Row] = {}
    # An odd step does not fall in with labels that alternate.
    step = 1
    for position, row in enumerate(rows):
        first_of_width.setdefault(row.reach, row)
        if position % step == 0:
            spread.append(row)
            if len(spread) == 3 * SPREAD_ROWS:
                spread, step = spread[::3], step * 3
    unseen = [row for row in first_of_width.values() if row not in spread]
    return head + sorted(spread + unseen)
