"""Rewrites every table between two markers in the README and the manual, and draws the benchmarks' plots."""

from experiments.pages.blocks import PAGES, filled
from experiments.pages.plots import draw

for page in PAGES:
    page.write_text(filled(page.read_text(encoding="utf-8")), encoding="utf-8")
draw()
