"""What the tables share: reading result files, and writing cells."""

import json
from collections.abc import Iterable, Iterator
from statistics import mean, stdev
from typing import Any

from experiments import commands

Result = dict[str, Any]
# The first row is the header.
Rows = Iterator[Iterable[str]]


def results(folder: str, pattern: str = "*") -> dict[str, Result]:
    paths = sorted((commands.RESULTS / folder).glob(f"{pattern}.json"))
    return {path.stem: json.loads(path.read_bytes()) for path in paths}


def seeds(folder: str, name: str) -> list[Result]:
    return list(results(folder, f"{name}-seed[0-9]").values())


def spread(shares: Iterable[float]) -> str:
    """The mean in percent, and the sample standard deviation if there is one."""
    each = [100 * share for share in shares]
    return f"{mean(each):.2f}%" + (f" ± {stdev(each):.2f}" if len(each) > 1 else "")


def metric(runs: Iterable[Result], key: str) -> list[float]:
    return [run["metrics"][key] for run in runs]


def processor(result: Result) -> str:
    name = result.get("metrics", result)["hardware"]["cpu"]
    return name.replace("(R)", "").split(" Processor")[0]


def markdown(rows: Rows) -> str:
    """A column of figures stands to the right."""
    header, *body = (list(row) for row in rows)
    figures = (
        place and all(not row[place].strip("*")[:1].isalpha() and "`" not in row[place] for row in body)
        for place in range(len(header))
    )
    lines = (header, ["---:" if each else "---" for each in figures], *body)
    return "\n".join(f"| {' | '.join(line)} |".replace("  ", " ") for line in lines)
