"""Draws the README's two pictures from the SST-2 study, which `experiments.search` must have left in --work.

    python -m experiments.pictures --work SCRATCH_FOLDER

The screenshot needs Chromium.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from distill.report import plots
from distill.report.study import Study
from experiments.pages.plots import IMAGES
from tests.browser import chromium, visit


def screenshot(address: str, path: Path) -> None:
    """The page as a new browser profile shows it."""
    with chromium() as browser, visit(browser, address, width=1900, height=720) as tab:
        tab.page.get_by_role("link", name="trial-").first.wait_for()
        tab.page.wait_for_timeout(3000)
        tab.page.screenshot(path=path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--port", default="5077")
    options = parser.parse_args()

    (IMAGES / "frontier.png").write_bytes(plots.frontier(Study.load(options.work / "sst2-study")))
    command = [sys.executable, "-m", "decoct", "ui", options.work / "sst2-study", "--port", options.port]
    environment = os.environ | {"DECOCT_HOME": str(options.work / "sst2-study-home")}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            screenshot(server.stdout.readline().strip(), IMAGES / "mlflow.png")
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
