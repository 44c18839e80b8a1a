"""Draws every head's attention map, for one model or two. Uses no pyplot, rcParams or torch.

All is placed in inches from the top left, so that a token has the same room however many heads there are.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, PowerNorm
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from matplotlib.patches import Rectangle

from distill.host.formatting import printable
from distill.report.plots import BLUE, FAINT, GOLD, INK, MUTED, PLAIN_TEXT, SHADE, TEACHER, image_bytes

_MARGIN, _HEADER, _TITLE, _LABELS, _GAP = 0.4, 1.45, 0.35, 1.15, 0.12
# The side of a cell in the similarity matrix, and of one in an attention map.
_SQUARE, _TOKEN = 0.46, 0.095
_SMALLEST_HEAD, _NARROWEST = 1.1, 9.0
_TOKEN_LETTERS = 13
_DPI = 130
_MOST_PIXELS = 40e6
# matplotlib's own font lacks Chinese, Japanese and Korean. These are used for them, where installed.
_CJK = ("Noto Sans CJK SC", "Noto Sans CJK JP", "WenQuanYi Zen Hei", "Microsoft YaHei", "Arial Unicode MS")


@dataclass(frozen=True)
class Heads:
    """A model's name, its tokens, and the probabilities [A, L, L] by the number of their layer."""

    name: str
    tokens: Sequence[str]
    layers: Mapping[int, np.ndarray]

    @property
    def side(self) -> float:
        return max(_SMALLEST_HEAD, _TOKEN * len(self.tokens))

    @property
    def columns(self) -> int:
        return max(map(len, self.layers.values()))

    @property
    def size(self) -> tuple[float, float]:
        step = self.side + _GAP
        return _LABELS + self.columns * step, _TITLE + 2 * _LABELS + len(self.layers) * step


def attention_image(
    student: Heads, teacher: Heads | None, similarity: np.ndarray | None, text: str, remark: str, format: str
) -> bytes:
    """Returns the image file. `similarity` is [student layers, teacher layers], drawn under the student."""
    left, height = student.size
    if similarity is not None:
        left = max(left, 5.0, _LABELS + _SQUARE * similarity.shape[1])
        height += _LABELS + _SQUARE * len(similarity)
    width = left
    if teacher:
        width = left + _MARGIN + teacher.size[0]
        height = max(height, teacher.size[1])
    canvas = _Canvas(max(width + 2 * _MARGIN, _NARROWEST), _HEADER + height + _MARGIN)

    canvas.write(_MARGIN, 0.45, printable(text, int(8.5 * canvas.width)), 14, INK, weight="bold")
    canvas.write(
        _MARGIN, 0.78, f"In each square, a row's token attends to the columns' tokens. {remark}", 9.5
    )
    _draw_heads(canvas, student, "Student" if teacher else "Model", BLUE, _MARGIN)
    if teacher:
        _draw_heads(canvas, teacher, "Teacher", TEACHER, 2 * _MARGIN + left)
    if similarity is not None:
        _draw_similarity(canvas, similarity, _HEADER + student.size[1])
    return canvas.render(format)


class _Canvas:
    """A figure on which text and images are placed in inches."""

    def __init__(self, width: float, height: float) -> None:
        self.width, self.height = width, height
        self.figure = Figure((width, height), facecolor="white")
        self.figure.set_layout_engine("none")
        self.axes: Axes = self.figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
        self.axes.set_axis_off()
        self.axes.set_autoscale_on(False)
        installed = fontManager.get_font_names()
        self._fonts = ["DejaVu Sans", *(name for name in _CJK if name in installed)]

    def write(self, x: float, y: float, text: str, size: float, colour: str = MUTED, **style: Any) -> None:
        style = {"va": "center", "family": self._fonts, **PLAIN_TEXT, **style}
        self.axes.text(x, y, text, fontsize=size, color=colour, **style)

    def paint(
        self, x: float, y: float, width: float, height: float, values: np.ndarray, **style: Any
    ) -> None:
        extent = (x, x + width, y + height, y)
        self.axes.imshow(values, extent=extent, origin="upper", aspect="auto", interpolation="none", **style)

    def render(self, format: str) -> bytes:
        dpi = min(_DPI, math.sqrt(_MOST_PIXELS / (self.width * self.height)))
        return image_bytes(self.figure, format=format, dpi=dpi)


def _draw_heads(canvas: _Canvas, model: Heads, role: str, colour: str, x: float) -> None:
    side = model.side
    step = side + _GAP
    pitch = side / len(model.tokens)
    left, top = x + _LABELS, _HEADER + _TITLE + _LABELS
    bottom = top + len(model.layers) * step - _GAP
    # By the square root, or one token that draws most of the attention would leave the rest blank.
    shading = {"cmap": _shades(colour), "norm": PowerNorm(0.5, 0, 1)}
    title = printable(f"{role}: {model.name}", max(30, int(8 * model.size[0])))
    canvas.write(x, _HEADER, title, 12, colour, weight="bold")
    canvas.paint(x, _HEADER + 0.16, 1.6, 0.08, np.linspace(0, 1, 100)[None] ** 2, **shading)
    for share in (0, 0.25, 1):
        canvas.write(x + 1.6 * math.sqrt(share), _HEADER + 0.33, f"{share:.0%}", 7, ha="center")

    labels = [((n + 0.5) * pitch, printable(token, _TOKEN_LETTERS)) for n, token in enumerate(model.tokens)]
    size = min(7.5, 64 * pitch)
    for head in range(model.columns):
        start = left + head * step
        canvas.write(start + side / 2, top - _LABELS + 0.2, f"head {head + 1}", 10, INK, ha="center")
        for offset, token in labels:
            canvas.write(start + offset, top - 0.04, token, size, rotation=90, ha="center", va="bottom")
            canvas.write(start + offset, bottom + 0.04, token, size, rotation=90, ha="center", va="top")
    for row, (layer, heads) in enumerate(model.layers.items()):
        start = top + row * step
        canvas.write(x, start + side / 2, f"layer {layer}", 10, INK, rotation=90)
        for offset, token in labels:
            canvas.write(left - 0.04, start + offset, token, size, ha="right")
        for head, probabilities in enumerate(heads):
            canvas.paint(left + head * step, start, side, side, probabilities, **shading)


def _draw_similarity(canvas: _Canvas, similarity: np.ndarray, y: float) -> None:
    rows, columns = similarity.shape
    left, top = _MARGIN + _LABELS, y + _LABELS - 0.15
    canvas.write(_MARGIN, y + 0.1, "Which teacher layer each student layer resembles", 12, INK, weight="bold")
    canvas.write(_MARGIN, y + 0.35, "Linear CKA of the hidden states; the nearest is ringed", 9.5)
    canvas.write(left - 0.08, top - 0.13, "teacher", 9.5, TEACHER, ha="right")
    shades = LinearSegmentedColormap.from_list("", ["white", FAINT])
    canvas.paint(left, top, columns * _SQUARE, rows * _SQUARE, similarity, cmap=shades)
    for column in range(columns):
        canvas.write(left + (column + 0.5) * _SQUARE, top - 0.13, str(column + 1), 9.5, TEACHER, ha="center")
    for row, values in enumerate(similarity):
        middle = top + (row + 0.5) * _SQUARE
        canvas.write(left - 0.08, middle, f"student {row + 1}", 9.5, BLUE, ha="right")
        for column, value in enumerate(values):
            canvas.write(left + (column + 0.5) * _SQUARE, middle, f"{value:.2f}", 8.5, INK, ha="center")
        corner = left + int(values.argmax()) * _SQUARE, top + row * _SQUARE
        canvas.axes.add_patch(Rectangle(corner, _SQUARE, _SQUARE, fill=False, edgecolor=GOLD, linewidth=2.5))


def _shades(colour: str) -> LinearSegmentedColormap:
    return LinearSegmentedColormap.from_list("", [(0, SHADE), (0.7, colour), (1, INK)])
