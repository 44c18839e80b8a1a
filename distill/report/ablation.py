"""A sweep's results table, in Markdown, CSV and LaTeX, with users' names escaped. Imports no torch."""

import csv
import io
import math
import re
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

from compress.paths import write_atomically
from distill.host.formatting import count, duration, size
from distill.report.result import Result
from distill.report.spreadsheet import no_formula
from distill.report.summary import latency_cell
from distill.tasks.metrics import PERPLEXITIES

# The columns of text, which are aligned left, and then those of numbers.
_TEXT_COLUMNS = ["data", "variant", "metric"]
_NUMBER_COLUMNS = ["score (%)", "seeds", "parameters", "bytes", "FLOPs", "p50", "training"]
_ALIGNMENT = "l" * len(_TEXT_COLUMNS) + "r" * len(_NUMBER_COLUMNS)
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
_LATEX |= {mark: f"\\{mark}" for mark in "&%$#_{}"}


@dataclass(frozen=True)
class Row:
    """One variant on one data set. `runs` is by seed, with None for a run that failed or is yet to end."""

    data: str
    variant: str
    runs: dict[int, Result | None]

    @property
    def results(self) -> list[Result]:
        return [result for result in self.runs.values() if result is not None]

    @property
    def mean(self) -> float | None:
        return self.mean_of(lambda result: result.score)

    @property
    def spread(self) -> float | None:
        """The sample standard deviation of the score."""
        return statistics.stdev(result.score for result in self.results) if len(self.results) > 1 else None

    def mean_of(self, metric: Callable[[Result], float]) -> float | None:
        return statistics.fmean(map(metric, self.results)) if self.results else None

    def costs(self) -> dict[str, float | None]:
        means = {n: self.mean_of(attrgetter(n)) for n in ("params", "bytes", "flops", "p50_ms")}
        return means | {"training_seconds": self.mean_of(lambda result: result.phase_seconds["training"])}


@dataclass(frozen=True)
class Ablation:
    """The results of a sweep: a row for each variant on each data set."""

    folder: Path
    rows: list[Row]

    def save(self) -> list[Path]:
        # With a BOM, Excel reads UTF-8.
        texts = {"md": self.markdown(), "csv": "\ufeff" + self.csv(), "tex": self.latex()}
        paths = [self.folder / f"results.{suffix}" for suffix in texts]
        for path, text in zip(paths, texts.values(), strict=True):
            write_atomically(path, text.encode(errors="replace"))
        return paths

    def markdown(self) -> str:
        rows = [[re.sub(r"[\\`*_{}\[\]<>|&!~$]", r"\\\g<0>", cell) for cell in row] for row in self._cells()]
        widths = [max(4, *map(len, column)) for column in zip(self._header, *rows, strict=True)]
        rule = [
            ("-" if side == "l" else ":").rjust(w, "-") for side, w in zip(_ALIGNMENT, widths, strict=True)
        ]
        pads = [str.ljust if side == "l" else str.rjust for side in _ALIGNMENT]
        lines = [
            f"| {' | '.join(pad(cell, w) for pad, cell, w in zip(pads, row, widths, strict=True))} |"
            for row in (self._header, rule, *rows)
        ]
        return "\n".join([*lines, "", "Scores are the mean ± the standard deviation over the seeds.\n"])

    def latex(self) -> str:
        header, *rows = (
            " & ".join("".join(_LATEX.get(mark, mark) for mark in cell) for cell in row) + r" \\"
            for row in (self._header, *self._cells())
        )
        begin = rf"\begin{{tabular}}{{{_ALIGNMENT}}}"
        lines = [r"% Needs \usepackage{booktabs}.", begin, r"\toprule", header, r"\midrule", *rows]
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])

    def csv(self) -> str:
        """Returns the table unrounded, with scores as fractions and a column for each seed."""
        records = [
            {
                "data": no_formula(row.data),
                "variant": no_formula(row.variant),
                "metric": row.results[0].metric if row.results else None,
                "scored_on": row.results[0].scored_on if row.results else None,
                "seeds": len(row.results),
                "mean": row.mean,
                "std": row.spread,
                "teacher_score": row.mean_of(
                    lambda result: math.nan if result.teacher_score is None else result.teacher_score
                ),
                **row.costs(),
                **{f"seed_{seed}": run.score if run else None for seed, run in row.runs.items()},
            }
            for row in self.rows
        ]
        text = io.StringIO()
        writer = csv.DictWriter(text, list(records[0]))
        writer.writeheader()
        writer.writerows(records)
        return text.getvalue()

    @property
    def _header(self) -> list[str]:
        in_percent = all(_scale(result) == 100 for row in self.rows for result in row.results)
        return [name if in_percent else name.removesuffix(" (%)") for name in _TEXT_COLUMNS + _NUMBER_COLUMNS]

    def _cells(self) -> list[list[str]]:
        """Returns the table's body: each data set's variants, and then its teachers."""
        cells: list[list[str]] = []
        for data in dict.fromkeys(row.data for row in self.rows):
            rows = [row for row in self.rows if row.data == data]
            cells += map(_variant_cells, rows)
            teachers = {(r.teacher_params, r.teacher_score): r for row in rows for r in row.results}
            for r in teachers.values():
                costs = _costs(r.teacher_params, r.teacher_bytes, r.teacher_flops, r.teacher_p50_ms)
                score = "" if r.teacher_score is None else f"{_scale(r) * r.teacher_score:.2f}"
                cells.append([data, "(teacher)", r.metric, score, "", *costs, ""])
        return [[" ".join(cell.split()) for cell in row] for row in cells]


def _variant_cells(row: Row) -> list[str]:
    done, asked = len(row.results), len(row.runs)
    seeds = str(done) if done == asked else f"{done} of {asked}"
    if row.mean is None:
        return [row.data, row.variant, "", "", seeds, *[""] * 5]
    *costs, seconds = (value or 0.0 for value in row.costs().values())
    scale = _scale(row.results[0])
    score = f"{scale * row.mean:.2f}" + ("" if row.spread is None else f" ± {scale * row.spread:.2f}")
    return [row.data, row.variant, row.results[0].metric, score, seeds, *_costs(*costs), duration(seconds)]


def _scale(result: Result) -> int:
    """Returns the factor by which a score is shown. A perplexity is not a percentage."""
    return 1 if result.metric in PERPLEXITIES else 100


def _costs(params: float, byte_count: float, flops: float, ms: float) -> list[str]:
    return [count(params), size(byte_count), count(flops), latency_cell(ms)]
