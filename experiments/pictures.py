"""Draws the README's two pictures from the SST-2 study, which `experiments.search` must have left in --work.

    python -m experiments.pictures --work SCRATCH_FOLDER

The screenshot needs Chromium.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

from distill.report import plots
from distill.report.study import Study
from experiments.pages.plots import IMAGES

# To turn off, and then to turn on.
COLUMNS = ("Dataset", "Source", "val_score", "params", "bytes", "p95_ms", "frontier")


def screenshot(address: str, path: Path) -> None:
    """The table of runs, best first."""
    flags = ["--no-sandbox", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page(viewport={"width": 1500, "height": 640})
        page.goto(f"{address}&orderByKey=metrics.`val_score`&orderByAsc=false")
        page.get_by_role("link", name="teacher", exact=True).wait_for()
        # The panel of MLflow's assistant.
        page.get_by_role("button", name="Close").last.click()
        page.get_by_role("button", name="Columns").click()
        for name in COLUMNS:
            page.get_by_placeholder("Search columns").fill(name)
            page.locator(".du-bois-light-tree-title").filter(has_text=re.compile(f"^{name}$")).last.click()
        page.keyboard.press("Escape")
        page.wait_for_timeout(3000)
        page.screenshot(path=path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--port", default="5077")
    options = parser.parse_args()

    (IMAGES / "frontier.png").write_bytes(plots.frontier(Study.load(options.work / "sst2")))
    command = [sys.executable, "-m", "decoct", "ui", "--port", options.port]
    environment = os.environ | {"DECOCT_HOME": str(options.work / "home")}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout is not None
            screenshot(server.stdout.readline().strip(), IMAGES / "mlflow.png")
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
