"""A page's `<!-- module.table -->`, and all up to the next `<!-- end -->`, is that function's table."""

import re
from importlib import import_module
from pathlib import Path

from experiments.pages.cells import markdown

ROOT = Path(__file__).parents[2]
PAGES = (ROOT / "README.md", ROOT / "docs" / "benchmarks.md", ROOT / "docs" / "recipe-reference.md")
_BLOCK = re.compile(r"<!-- (\w+)\.(\w+) -->\n.*?<!-- end -->", re.DOTALL)


def filled(page: str) -> str:
    def table(block: re.Match[str]) -> str:
        rows = getattr(import_module(f"{__package__}.{block[1]}"), block[2])
        return f"<!-- {block[1]}.{block[2]} -->\n{markdown(rows())}\n<!-- end -->"

    return _BLOCK.sub(table, page)
