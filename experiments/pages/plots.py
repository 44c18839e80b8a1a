"""Our students beside the published models, and beside the peers."""

from collections.abc import Callable
from statistics import mean

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator, PercentFormatter

from distill.host.formatting import count, size
from distill.report.plots import BLUE, GOLD, GRID, INK, MUTED, SLATE, TEACHER
from distill.report.standings import trimmed
from experiments.frontier import WITHOUT_AVX512
from experiments.pages import frontier, peers
from experiments.pages.blocks import ROOT
from experiments.pages.cells import Result, metric

IMAGES = ROOT / "docs" / "images"
_COSTS: dict[str, tuple[Callable[[Result], float], Callable[[float], str]]] = {
    "Bytes": (lambda found: found["bytes"], size),
    "Latency, over the teacher's": (lambda found: 1 / peers.speed_up(found), "{:g}".format),
    "Seconds to make": (lambda found: found["seconds"], "{:,g}".format),
}
_STUDENTS = {"the default": ("o", BLUE), "Transformer": ("s", GOLD), "the teacher, pruned": ("D", GOLD)}
_MARKS = (
    ("*", BLUE),
    ("D", TEACHER),
    ("s", GOLD),
    ("X", "#c0392b"),
    ("P", "#2e8b57"),
    ("h", "#17a2b8"),
    ("o", SLATE),
    ("^", INK),
    ("v", "#9a5fb8"),
)


def draw() -> None:
    for name, figure in {"published": _published(), "peers": _peers()}.items():
        figure.savefig(IMAGES / f"{name}.png", dpi=150, metadata={"Software": None})


def _published() -> Figure:
    axes = (figure := Figure((8.8, 4.4), layout="constrained")).add_subplot()
    _style(axes, "Parameters", count)
    axes.set_title("Accuracy on SST-2 dev", loc="left", color=INK, weight="bold")
    labelled = set[str]()
    for name, runs in ((name, runs) for name, runs in frontier.measured() if name != "demo"):
        cold, kind = runs[0], frontier.student(runs[0])
        marker, colour = _STUDENTS[kind]
        place = cold["metrics"]["params"], mean(metric(runs, "score"))
        side = 1 if kind == "the default" else -1
        axes.plot(*place, marker, color=colour, ms=8, label=None if kind in labelled else f"decoct, {kind}")
        machine = ", without AVX-512" if name == WITHOUT_AVX512 else ""
        _note(axes, f"{cold['wall_seconds'] / 60:.0f} min{machine}", place, side)
        labelled.add(kind)
    for each in frontier.PUBLISHED:
        kind = "published: general and pretrained" if each.general else "published: for this task"
        marker = "^" if each.general else "v"
        axes.plot(
            each.params, each.score, marker, color=SLATE, ms=9, label=None if kind in labelled else kind
        )
        _note(axes, f"{each.name}\n{each.cost}".strip(), (each.params, each.score), 1)
        labelled.add(kind)
    axes.axhline(cold["metrics"]["teacher_score"], color=TEACHER, lw=1, ls=(0, (4, 3)), label="our teacher")
    axes.set_xlim(8e4, 2.5e8)
    figure.legend(frameon=False, loc="outside lower center", ncols=3, labelcolor=MUTED, fontsize=9.5)
    return figure


def _peers() -> Figure:
    sets = {set_: title for set_, title in peers.SETS.items() if any(peers.measured(set_))}
    figure = Figure((10, 1 + 2.7 * len(sets)), layout="constrained")
    grid = figure.subplots(len(sets), len(_COSTS), sharey="row", sharex="col", squeeze=False)
    marks = dict(zip(peers.NAMES.values(), _MARKS, strict=True))
    for row, (set_, title) in zip(grid, sets.items(), strict=True):
        for axes, (label, (cost, text)) in zip(row, _COSTS.items(), strict=True):
            _style(axes, label, text)
            for name, found in peers.measured(set_):
                marker, colour = marks[name]
                points = 16 if marker == "*" else 8
                axes.plot(
                    cost(found), found["score"], marker, color=colour, ms=points, label=name.replace("`", "")
                )
            axes.label_outer()
        row[0].set_ylabel(f"Accuracy on {title}", color=INK)
    # A peer may have been run on only one of the sets.
    lines = {str(line.get_label()): line for axes in grid[:, 0] for line in axes.get_lines()}
    figure.legend(
        handles=list(lines.values()), loc="outside upper center", ncols=4, frameon=False, handletextpad=0.1
    )
    return figure


def _style(axes: Axes, label: str, text: Callable[[float], str]) -> None:
    axes.set_xscale("log")
    axes.set_xlabel(f"{label} (log scale)", color=MUTED)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: trimmed(text(value))))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=1))
    axes.spines[:].set_visible(False)
    axes.grid(color=GRID)
    axes.margins(0.12)
    axes.tick_params(length=0, labelcolor=MUTED)


def _note(axes: Axes, text: str, place: tuple[float, float], side: int) -> None:
    align = "left" if side > 0 else "right"
    axes.annotate(text, place, (8 * side, 0), textcoords="offset points", ha=align, va="center", size=9)
