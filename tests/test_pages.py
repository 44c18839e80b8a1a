import json
import re
import shutil

import pytest

from experiments import commands
from experiments.pages.blocks import PAGES, filled
from experiments.pages.cells import markdown, spread
from experiments.pages.keys import SECTIONS
from tests.places import ROOT


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_has_the_figures_of_the_result_files(page):
    text = page.read_text(encoding="utf-8")

    assert "<!-- end -->" in text
    assert filled(text) == text, "Run python -m experiments.pages"


def test_the_recipe_reference_has_every_section():
    page = (ROOT / "docs" / "recipe-reference.md").read_text(encoding="utf-8")

    assert set(re.findall(r"<!-- keys\.(\w+) -->", page)) == {*SECTIONS, "losses"}
    assert "| `max_length` | a whole number | `256` | Tokens of a training row," in page


def test_a_table_follows_its_result_files(tmp_path, monkeypatch):
    shutil.copytree(commands.RESULTS / "frontier", tmp_path / "frontier")
    monkeypatch.setattr(commands, "RESULTS", tmp_path)
    result = json.loads((tmp_path / "frontier" / "1MB-5min-seed0.json").read_bytes())
    for seed, score in enumerate([0.50, 0.52, 0.54]):
        result["metrics"]["score"] = score
        (tmp_path / "frontier" / f"1MB-5min-seed{seed}.json").write_text(json.dumps(result))

    page = filled("before\n<!-- frontier.scores -->\nstale\n<!-- end -->\nafter")

    assert "| `--max-size 1MB --minutes 5` | the default | 52.00% ± 2.00 |" in page
    assert (page[:7], page[-6:], "stale" in page) == ("before\n", "\nafter", False)


def test_figures_stand_to_the_right_and_words_to_the_left():
    rows = [("run", "kind", "score"), ("1", "tiny", spread([0.5])), ("2", "`lstm`", "")]

    assert markdown(iter(rows)).splitlines()[1:] == [
        "| --- | --- | ---: |",
        "| 1 | tiny | 50.00% |",
        "| 2 | `lstm` | |",
    ]
