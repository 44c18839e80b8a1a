"""Draws the plots of studies and sweeps, as PNG bytes.

Uses no pyplot or rcParams, so a caller's plots are untouched.
"""

import io
import math
import statistics
import warnings
from collections.abc import Callable
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator, NullLocator, PercentFormatter

from distill.host.formatting import printable
from distill.report.ablation import Ablation, Row
from distill.report.standings import COSTS, Cost, Scored, budget_text, contenders, scored, staircase, trimmed
from distill.report.study import Study
from distill.tasks.metrics import PERPLEXITIES

INK, MUTED, GRID, SHADE = "#1c2330", "#5f6b7c", "#e6e9ef", "#f1f3f6"
BLUE, SLATE, FAINT, GOLD, TEACHER = "#2060c8", "#76849a", "#bcc6d5", "#f7b52c", "#b0402f"
# Names are users' text, in which a $ is only a dollar.
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def frontier(study: Study, narrow: bool = False) -> bytes:
    """Plots score against size. `narrow` is for a phone, and leaves out the heading."""
    budget = f" · budget {budget_text(study)}" if study.budget else ""
    detail = f"Students of {printable(study.teacher_name, 64)}{budget}"
    return _plot_trade_off(study, COSTS[study.size], "size", detail, narrow)


def latency(study: Study, narrow: bool = False) -> bytes:
    detail = f"From text to answer, one row at a time, on {study.latency_on}"
    return _plot_trade_off(study, COSTS["p95_ms"], "latency", detail, narrow)


def importances(study: Study, narrow: bool = False) -> bytes:
    shares = sorted((share, name) for name, share in study.importances.items() if math.isfinite(share))
    detail = "How much each setting set the best short runs apart from the rest"
    figure = _figure(1.3 + 0.29 * max(len(shares), 3), "Which settings mattered", detail, narrow)
    axes = figure.add_subplot()
    _style(axes)
    axes.grid(False)
    axes.spines["bottom"].set_visible(False)
    axes.set_xticks([])
    names = [printable(name, 26 if narrow else 40) for _, name in shares]
    axes.set_yticks(range(len(shares)), names, color=INK, **PLAIN_TEXT)
    bars = axes.barh(range(len(shares)), [share for share, _ in shares], height=0.62, color=BLUE)
    axes.bar_label(bars, [f"{share:.0%}" for share, _ in shares], padding=4, color=MUTED, fontsize=9.5)
    axes.margins(x=0.16, y=0.02)
    if not shares:
        _draw_notice(axes, "Too few finished trials to tell")
    return _png(figure)


def ablation(sweep: Ablation) -> bytes:
    """Plots a sweep's scores, with a panel for each data set and a line for each variant."""
    sets: dict[str, list[Row]] = {}
    for row in sweep.rows:
        if row.results:
            sets.setdefault(row.data, []).append(row)
    heights = [0.8 + 0.3 * len(rows) for rows in sets.values()] or [1.5]
    detail = "Blue is the mean and standard deviation, grey each seed, and the red line the teacher"
    figure = _figure(1.1 + sum(heights), "Scores by variant", detail, narrow=False)
    panels = figure.subplots(len(heights), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (data, rows) in zip(panels, sets.items(), strict=False):
        _draw_variants(axes, data, rows)
    if not sets:
        panels[0].set_axis_off()
        _draw_notice(panels[0], "No run has finished")
    return _png(figure)


def _draw_variants(axes: Axes, data: str, rows: list[Row]) -> None:
    _style(axes)
    first = rows[0].results[0]
    for place, row in enumerate(rows):
        scores = [result.score for result in row.results]
        axes.plot(scores, [place] * len(scores), "o", color=FAINT, markersize=6)
        axes.errorbar(statistics.fmean(scores), place, xerr=row.spread, fmt="o", color=BLUE, markersize=8)
    if first.teacher_score is not None and first.metric != "agreement":
        axes.axvline(first.teacher_score, color=TEACHER, linewidth=1, linestyle=(0, (4, 3)))
    axes.set_yticks(range(len(rows)), [printable(row.variant, 40) for row in rows], **PLAIN_TEXT)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.set_xlabel(f"{first.metric} on {printable(data, 60)}", color=INK, fontsize=10, **PLAIN_TEXT)
    if first.metric not in PERPLEXITIES:
        axes.xaxis.set_major_formatter(PercentFormatter(1))


def _plot_trade_off(study: Study, cost: Cost, against: str, detail: str, narrow: bool) -> bytes:
    """Plots the validation score of every run, and of the teacher, against one cost."""
    figure = _figure(4.6 if narrow else 5.2, f"Validation {study.metric} against {against}", detail, narrow)
    runs = scored(study, "short") + scored(study, "full")
    teacher = getattr(study.teacher, cost.field)
    costs = [run.cost(cost.field) for run in runs] or [teacher]
    # A limit far from every model would only squeeze them.
    limits = {key: study.budget[key] for key in (cost.least, cost.most) if key in study.budget}
    limits = {key: x for key, x in limits.items() if min(costs) / 5 < x < max(costs) * 5}
    low, high = min([*costs, *limits.values()]), max([*costs, *limits.values()])
    # A teacher far beyond every student goes in a panel of its own, after a break in the axis.
    apart = teacher > 3 * high
    if apart:
        axes, side = figure.subplots(1, 2, sharey=True, width_ratios=[4 if narrow else 7, 1])
        _log_axis(side, teacher / 2, teacher * 2, cost.text, [teacher])
        side.tick_params(labelleft=False)
        side.grid(False)
        _mark_break(axes, side)
    else:
        axes = side = figure.add_subplot()
        low, high = min(low, teacher), max(high, teacher)
    margin = max(1.12, (high / low) ** 0.07)
    _log_axis(axes, low / margin, high * margin, cost.text, _ticks(low / margin, high * margin, narrow))
    axes.set_xlabel(f"{cost.label} (log scale)", color=MUTED, fontsize=10, labelpad=7)
    floor = _score_axis(axes, study)

    _draw_students(axes, study, cost, floor)
    _draw_limits(axes, limits, cost)
    for each in {axes, side}:
        each.axhline(study.teacher.val_score, color=TEACHER, linewidth=1, linestyle=(0, (4, 3)))
    side.plot(teacher, study.teacher.val_score, "D", color=TEACHER, markersize=9, markeredgecolor="white")
    times = f"\n{teacher / max(costs):,.0f}× {cost.larger}\nthan any" if apart and not narrow else ""
    if study.flatters_teacher:
        times = f"{study.teacher.test_score:.1%} on\ntest rows\n{times}"
    place = (teacher, study.teacher.val_score)
    _label(side, f"Teacher\n{place[1]:.1%}", place, (0, 8), TEACHER, va="bottom", weight="bold")
    _label(side, times.strip(), place, (0, -11), MUTED, va="top", fontsize=8.5)
    if runs:
        style = {"frameon": False, "fontsize": 9.5, "labelcolor": MUTED, "handlelength": 1.1}
        figure.legend(loc="outside lower center", ncols=2 if narrow else 6, columnspacing=1.0, **style)
    else:
        _draw_notice(axes, "No trial has finished")
    return _png(figure)


def _draw_students(axes: Axes, study: Study, cost: Cost, floor: float) -> None:
    final = contenders(study)
    full = bool(scored(study, "full"))
    numbered = [run for run in final if full or run.entry.on_frontier or run.entry.recommended]
    faint = [run for run in scored(study, "short") if run not in numbered]

    def dots(runs: list[Scored], label: str, marker: str, colour: str, points: float, layer: int) -> None:
        if runs:
            x, y = [run.cost(cost.field) for run in runs], [max(run.score, floor) for run in runs]
            style: dict[str, Any] = {"color": colour, "markeredgecolor": "white", "zorder": layer}
            # The legend's markers are small and of one size.
            axes.plot([], [], marker, label=label, markersize=14 if marker == "*" else 9, **style)
            axes.plot(x, y, marker, markersize=points, **style)

    # A study of size alone has a frontier that need not be the best for its latency.
    minimised = cost.field in (study.size, study.cost)
    if steps := staircase([run for run in final if run.entry.on_frontier or not minimised], cost.field):
        x, y = [run.cost(cost.field) for run in steps], [run.score for run in steps]
        label = None if minimised else "Best for its speed"
        axes.step(x, y, where="post", color=BLUE, linewidth=1.8, zorder=3, label=label)
        axes.fill_between(x, y, axes.get_ylim()[0], step="post", color=BLUE, alpha=0.045, linewidth=0)
    plain = [run for run in numbered if not run.entry.recommended]
    best = [run for run in numbered if run.entry.recommended]
    dots(best, "Recommended", "*", GOLD, 31, 8)
    name = ("Frontier" if minimised else "Size frontier") + ("" if full else " (short)")
    dots([r for r in plain if r.entry.on_frontier], name, "o", BLUE, 17, 6)
    dots([r for r in plain if not r.entry.on_frontier], "Other finalist", "o", SLATE, 17, 4)
    dots([run for run in faint if run.score >= floor], "Short run", "o", FAINT, 7.5, 2)
    dots([run for run in faint if run.score < floor], "Off scale", "v", FAINT, 8, 2)
    for run in numbered:
        place = run.cost(cost.field), run.score
        colour, layer = "white", 7 if run.entry.on_frontier else 5
        if run.entry.recommended:
            colour, layer = INK, 9
            _draw_callout(axes, f"{run.score:.1%} at {cost.text(place[0])}", place)
        _label(axes, str(run.entry.number), place, (0, -0.7), colour, weight="bold", fontsize=8, zorder=layer)


def _draw_callout(axes: Axes, text: str, place: tuple[float, float]) -> None:
    """Boxes a text above a point, and to its left where there is room: a frontier has nothing there."""
    left, right = axes.get_xlim()
    across = math.log(place[0] / left) / math.log(right / left)
    side, shift = ("center", 0) if across > 0.2 else ("left", -12)
    if across > 0.4:
        side, shift = "right", 4
    box = {"facecolor": "white", "edgecolor": GOLD, "boxstyle": "round,pad=0.3"}
    _label(axes, text, place, (shift, 20), INK, ha=side, va="bottom", bbox=box, zorder=10)


def _draw_limits(axes: Axes, limits: dict[str, float], cost: Cost) -> None:
    left, right = axes.get_xlim()
    for key, limit in limits.items():
        most = key == cost.most
        axes.axvspan(limit, right if most else left, color=SHADE, linewidth=0, zorder=0)
        axes.axvline(limit, color=MUTED, linewidth=0.9, linestyle=(0, (1, 2)), zorder=1)
        text = f"{'budget' if most else 'at least'} {trimmed(cost.text(limit))}"
        where = {"xycoords": ("data", "axes fraction"), "ha": "right" if most else "left", "va": "top"}
        _label(axes, text, (limit, 1), (-5 if most else 5, -4), MUTED, fontsize=9, **where)


def _score_axis(axes: Axes, study: Study) -> float:
    """Sets up the y axis and returns its lowest score. One hopeless trial must not flatten the rest."""
    leaders = [run.score for run in contenders(study) if run.entry.on_frontier or run.entry.length == "full"]
    scores = [study.teacher.val_score, *(run.score for run in scored(study, "short")), *leaders]
    top, lowest = max(scores), min([study.teacher.val_score, *leaders] if leaders else scores)
    floor = min(score for score in scores if score >= lowest - max(0.06, 0.6 * (top - lowest)))
    if floor > min(scores):
        floor -= 0.05 * (top - floor)
    span = max(top - floor, 0.02)
    axes.set_ylim(top - 1.06 * span, top + 0.18 * span)
    ticks = MaxNLocator(9, steps=[1, 2, 5, 10]).tick_values(*axes.get_ylim())
    axes.yaxis.set_major_locator(FixedLocator([tick for tick in ticks if 0 <= tick <= 1.0001]))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0 if ticks[1] - ticks[0] > 0.009 else 1))
    return floor


def _log_axis(axes: Axes, low: float, high: float, text: Callable[[float], str], ticks: list[float]) -> None:
    _style(axes)
    axes.set_xscale("log")
    axes.set_xlim(low, high)
    axes.xaxis.set_major_locator(FixedLocator(ticks))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: trimmed(text(value))))
    axes.tick_params(axis="x", length=4, color=FAINT)


def _ticks(low: float, high: float, narrow: bool) -> list[float]:
    """Returns the finest round ticks of a log axis that do not crowd it."""
    powers = [10.0**power for power in range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)]
    fine = (1, 1.2, 1.4, 1.6, 1.8, 2, 2.5, 3, 3.5, 4, 5, 6, 7, 8, 9)
    for steps in (fine, (1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,)):
        ticks = [step * power for power in powers for step in steps if low <= step * power <= high]
        if len(ticks) <= (4 if narrow else 8):
            break
    return ticks


def _mark_break(left: Axes, right: Axes) -> None:
    for axes, x in ((left, 1), (right, 0)):
        style: dict[str, Any] = {"marker": [(-1, -2), (1, 2)], "markersize": 9, "color": MUTED}
        axes.plot(x, 0, transform=axes.transAxes, clip_on=False, in_layout=False, **style)


def _figure(height: float, title: str, detail: str, narrow: bool) -> Figure:
    figure = Figure((4.4 if narrow else 8.8, height), facecolor="white")
    margin, heading = (0.0, 0.0) if narrow else (0.018, 0.76 / height)
    figure.set_layout_engine("constrained", rect=(margin, margin, 1 - 2 * margin, 1 - heading - margin))
    if not narrow:
        figure.text(0.022, 1 - 0.36 / height, title, color=INK, fontsize=14, weight="bold", **PLAIN_TEXT)
        detail = printable(detail, 116)
        figure.text(0.022, 1 - 0.61 / height, detail, color=MUTED, fontsize=9.5, **PLAIN_TEXT)
    return figure


def _style(axes: Axes) -> None:
    axes.set_facecolor("white")
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.spines["bottom"].set_color(FAINT)
    axes.grid(axis="y", color=GRID, linewidth=0.8)
    axes.set_axisbelow(True)
    axes.tick_params(length=0, labelcolor=MUTED, labelsize=10, pad=5)


def _label(
    axes: Axes, text: str, place: tuple[float, float], shift: tuple[float, float], colour: str, **style: Any
) -> None:
    style = {"ha": "center", "va": "center", "fontsize": 10, "in_layout": False, **style, **PLAIN_TEXT}
    axes.annotate(text, place, shift, textcoords="offset points", color=colour, **style)


def _draw_notice(axes: Axes, text: str) -> None:
    _label(axes, text, (0.5, 0.5), (0, 0), MUTED, xycoords="axes fraction", fontsize=11)


def _png(figure: Figure) -> bytes:
    return image_bytes(figure, format="png", dpi=200, metadata={"Software": None})


def image_bytes(figure: Figure, **options: Any) -> bytes:
    file = io.BytesIO()
    with warnings.catch_warnings():
        # Text in a script that the fonts lack shows as boxes.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(file, facecolor="white", **options)
    return file.getvalue()
