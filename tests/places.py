"""Where the tests find the checkout, the released formats and the benchmark data."""

from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXAMPLES, RELEASED = ROOT / "examples", ROOT / "tests" / "released"
DATA = ROOT.parent / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the benchmark data is not beside the checkout")
