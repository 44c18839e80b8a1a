"""Writes a study's report: three pictures, and one page that holds them and needs no network."""

import base64
import math
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

from compress.paths import write_atomically
from distill.host.formatting import count, duration, size
from distill.report import plots
from distill.report.standings import Scored, budget_text, contenders, milliseconds, scored, staircase
from distill.report.study import Study, TrialMetrics
from distill.report.templating import render

PAGE = "report.html"
PICTURES = {
    "frontier.png": plots.frontier,
    "latency.png": plots.latency,
    "importances.png": plots.importances,
}


def write_report(study: Study) -> list[Path]:
    """Writes every one of `PICTURES` and `PAGE` into the study's folder, however little has finished."""
    files = {name: draw(study) for name, draw in PICTURES.items()}
    sources = {
        name: (_data_url(files[name]), _data_url(draw(study, True))) for name, draw in PICTURES.items()
    }
    files[PAGE] = _page(study, sources).encode(errors="replace")
    for name, content in files.items():
        write_atomically(study.folder / name, content)
    return [study.folder / name for name in files]


def _page(study: Study, pictures: dict[str, tuple[str, str]]) -> str:
    filters: dict[str, Callable[..., Any]] = {
        "compact": count,
        "size": size,
        "duration": duration,
        "ms": milliseconds,
        "shell": shlex.quote,
        "setting": _setting,
        "gpu": _fastest_on_each_gpu,
    }
    short, full, final = scored(study, "short"), scored(study, "full"), contenders(study)
    metrics = [study.teacher, *(run.figures for run in short + full)]
    correlation = study.rank_correlation
    return render(
        PAGE,
        filters,
        study=study,
        pictures=pictures,
        short=short,
        middle=scored(study, "middle"),
        full=full,
        best=next((run for run in final if run.entry.recommended), None),
        steps=staircase([run for run in final if run.entry.on_frontier], "bytes"),
        failed=[entry for entry in study.entries if entry.failure is not None],
        trials=len({entry.number for entry in study.entries}),
        final="trained in full"
        if study.min_epochs_share == 1 and not study.is_of_a_sample
        else "trained for longer",
        pairs=len({run.entry.number for run in short} & {run.entry.number for run in full}),
        correlation=correlation if correlation is not None and math.isfinite(correlation) else None,
        noise=_margin_of_error(study, final),
        budget=budget_text(study),
        gpus=sorted({name for each in metrics for name in _fastest_on_each_gpu(each)}),
    )


def _setting(value: object) -> object:
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return f"{value:.3g}" if isinstance(value, float) else value


def _margin_of_error(study: Study, runs: list[Scored]) -> float | None:
    """Returns half the 95% interval of the best score, in points, where the score is a share of the rows."""
    if not runs or not study.val_rows or study.metric not in ("accuracy", "agreement"):
        return None
    return 196 * math.sqrt(runs[0].score * (1 - runs[0].score) / study.val_rows)


def _fastest_on_each_gpu(metrics: TrialMetrics) -> dict[str, tuple[float, str]]:
    """Returns each GPU's best median and runtime, from keys like latency/GPU/RUNTIME/batch-1/.../p50_ms."""
    fastest: dict[str, tuple[float, str]] = {}
    for key, value in sorted(metrics.gpu.items(), key=lambda pair: pair[1]):
        match key.split("/"):
            case ["latency", gpu, runtime, "batch-1", *_, "p50_ms"]:
                fastest.setdefault(gpu, (value, runtime))
    return fastest


def _data_url(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
