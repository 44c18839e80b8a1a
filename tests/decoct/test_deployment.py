"""An exported model where people deploy it: without torch. This installs packages."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

import decoct
from tests.places import ROOT

pytestmark = pytest.mark.slow


def run(*command, **options):
    ran = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


@pytest.fixture(scope="module")
def shipped(distilled, tmp_path_factory):
    """With the operators of both 4-bit tables and int8 arithmetic."""
    settings = {"export.arithmetic": "int8", "export.tolerance": 1}
    out = tmp_path_factory.mktemp("shipped") / "model"
    return decoct.export(distilled.folder, out, precision="int4", settings=settings).folder


def test_the_cards_lines_need_two_packages_and_the_light_install_needs_no_torch(shipped, files, tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    python = tmp_path / "env" / ("Scripts" if os.name == "nt" else "bin") / "python"
    install = (sys.executable, "-m", "pip", "--python", python, "install", "--no-compile")
    install += ("-c", ROOT / "constraints.txt")
    clean = {"env": {**os.environ, "PYTHONPATH": "", "ORT_DISABLE_TELEMETRY": "1"}, "cwd": shipped}
    card = (shipped / "README.md").read_text()

    run(*install, *re.search(r"`pip install (.*?)`", card)[1].split())
    lines = re.search(r"```python\n(.*?)\n```", card, re.DOTALL)[1]
    assert (
        run(python, "-c", lines, **clean).strip()
        == decoct.load(shipped).predict("Your text here")[0]["label"]
    )

    source = tmp_path / "source"
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "tests", "docs", "e*ts", "examples", "build")
    )
    run(*install, "-r", ROOT / "requirements-light.txt")
    run(*install, "--no-deps", source)
    light = (python, "-m", "decoct")
    loaded = run(
        python, "-c", "import decoct; print(decoct.load('.').predict('so bad')[0]['label'])", **clean
    )
    assert loaded.strip() == json.loads(run(*light, "predict", ".", "so bad", **clean))["label"]
    assert (
        json.loads(run(*light, "evaluate", ".", "--data", files / "test.csv", "--json", **clean))["score"]
        > 0.9
    )
    timed = json.loads(run(*light, "bench", ".", "--seconds", "0.2", "--json", **clean))
    assert {entry["runtime"] for entry in timed} == {"onnx"}
    served = """import decoct, http.client
with decoct.serve(".", port=0, background=True) as server:
    connection = http.client.HTTPConnection(server.address.removeprefix("http://"))
    connection.request("POST", "/predict", '{"texts": ["so bad"]}', {"Content-Type": "application/json"})
    print(connection.getresponse().read().decode())"""
    assert json.loads(run(python, "-c", served, **clean))["predictions"][0]["label"] == loaded.strip()
    refused = subprocess.run(
        [*light, "export", ".", "--out", tmp_path / "out"], capture_output=True, text=True, **clean
    )
    assert (refused.returncode, "Install decoct with its dependencies" in refused.stderr) == (2, True)
