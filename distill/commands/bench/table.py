"""A benchmark's entries as text. Imports no torch."""

from collections.abc import Sequence
from itertools import groupby

from distill.commands.bench.measure import Entry
from distill.host.printable import aligned
from distill.host.units import count, size

_HEADS = (
    "runtime",
    "p50 ms",
    "p95 ms",
    "p99 ms",
    "network p50",
    "rows/s",
    "ratio",
    "calls",
    "memory",
    "load s",
)
_FOR_GENERATORS = {"first_token_ms": "first token ms", "next_token_ms": "next token ms"}
# With fewer calls, a percentile is only the slowest of them.
_LEAST_CALLS = {"p50_ms": 1, "p95_ms": 20, "p99_ms": 100}


def as_text(entries: Sequence[Entry]) -> str:
    written = max(entry.get("new_tokens", 0) for entry in entries)
    heads = (*_HEADS, *_FOR_GENERATORS.values()) if written else _HEADS

    def cells_of(entry: Entry) -> list[str]:
        own = [_figure({key: entry.get(key), f"{key}_spread": None}, key) for key in _FOR_GENERATORS]
        return [*_cells(entry), *own][: len(heads)]

    head, *body = (f"  {line}" for line in aligned([heads, *map(cells_of, entries)], "  "))
    machine, threads = entries[0]["hardware"], entries[0]["threads"]
    gpu = f"{machine['gpu']}, driver {machine['gpu_driver']}; " if "gpu" in machine else ""
    lines = [f"{gpu}{machine['cpu']}, {threads} thread{'s' * (threads != 1)}"]
    lined = zip(entries, body, strict=True)
    for (batch, length), group in groupby(lined, lambda pair: (pair[0]["batch"], pair[0]["length"])):
        rows = f"{length} random tokens a row, no tokenising" if length else "real text, tokenising included"
        lines += ["", f"Batch {batch}: {rows}", head]
        listed: set[tuple[str, str]] = set()
        for entry, line in group:
            key = entry["model"], entry["runtime"]
            # A model that is given twice in a row gets two headings.
            if key in listed or all(model != entry["model"] for model, _ in listed):
                lines.append(entry["model"])
                listed.clear()
            listed.add(key)
            lines.append(line)
    legend = (
        "± is half a 95% interval. The ratio is of p50, to the first line. A tail with too few calls shows -."
    )
    legend += f" A generator's call writes {written} tokens, greedily." if written else ""
    return "\n".join([*lines, "", legend])


def _cells(entry: Entry) -> list[str]:
    return [
        entry["runtime"],
        *(_figure(entry, key) if entry["calls"] >= least else "-" for key, least in _LEAST_CALLS.items()),
        _figure(entry["network"], "p50_ms"),
        _figure(entry, "rows_per_second"),
        _figure(entry, "ratio"),
        count(entry["calls"]),
        size(entry["peak_memory_bytes"]) if entry["peak_memory_bytes"] else "-",
        _figure(entry, "load_seconds"),
    ]


def _figure(figures: Entry, key: str) -> str:
    value, spread = figures[key], figures[f"{key}_spread"]
    if value is None:
        return "-"
    text = f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"
    return f"{text} ±{spread / value:.0%}" if spread else text
