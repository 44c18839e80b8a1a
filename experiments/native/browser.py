"""The WebAssembly module beside onnxruntime-web, in Chromium, on one thread and served from this machine."""

import shutil
import statistics
import subprocess
from pathlib import Path
from typing import Any

from experiments.native import student
from experiments.workshop import Workshop
from tests import browser, servers

_PACKAGES = ("onnxruntime-web@1.31.1", "@huggingface/tokenizers@0.2.0")
_ROUNDS = 5


def measure(shop: Workshop) -> dict[str, Any]:
    """Medians of rounds in which the two take turns, each in a new profile with nothing cached."""
    site, texts = shop.work / "site", student.dev_texts(shop)
    shutil.copytree(student.exported(shop, "wasm"), site / "wasm", dirs_exist_ok=True)
    shutil.copytree(student.folder(shop), site / "folder", dirs_exist_ok=True)
    shutil.copyfile(Path(__file__).with_suffix(".html"), site / "index.html")
    subprocess.run(
        ["npm", "install", "--prefix", site, "--ignore-scripts", "--no-audit", *_PACKAGES], check=True
    )
    rounds: dict[str, list[Any]] = {"decoct": [], "onnx": []}
    with servers.static(site) as address, browser.chromium() as chromium:
        for name in list(rounds) * _ROUNDS:
            with browser.visit(chromium, address) as tab:
                rounds[name].append(
                    tab.page.evaluate("([name, texts]) => measure(name, texts)", [name, texts])
                )
        version = chromium.version
    onnx = site / "node_modules" / "onnxruntime-web" / "dist"
    files = {
        "decoct": [site / "wasm" / "decoct.wasm", site / "wasm" / "decoct.mjs"],
        "onnx": [onnx / name for name in ("ort.wasm.min.mjs", "ort-wasm-simd-threaded.wasm")],
    }
    found = {
        name: {
            "first_answer_ms": round(statistics.median(each["first"] for each in taken), 1),
            "row_ms": round(statistics.median(each["row"] for each in taken), 4),
            "runtime_bytes": sum(path.stat().st_size for path in files[name]),
        }
        for name, taken in rounds.items()
    }
    labels = zip(*(taken[0]["labels"] for taken in rounds.values()), strict=True)
    return found | {
        "differing_labels": sum(a != b for a, b in labels),
        "chromium": version,
        "packages": _PACKAGES,
    }
