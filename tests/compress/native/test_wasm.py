"""The WebAssembly module, in Node and in a browser."""

import json

import pytest

from compress.task import sides
from tests import browser, native_models, servers
from tests.native_models import TEXTS, nearly, program, rows_for, run
from tests.places import EXAMPLES

pytestmark = pytest.mark.slow

# As an edge worker loads it: from bytes and a compiled module.
ANSWER = """
import { readFileSync as read } from "node:fs";
import { load } from "./decoct.mjs";

const wasm = new WebAssembly.Module(read("decoct.wasm"));
const model = await load(read("model.decoct"), { wasm });
const failure = await load(read("model.decoct").subarray(0, 999), { wasm }).catch((error) => error.message);
console.log(JSON.stringify([model.predict(JSON.parse(read(0))), failure]));
"""


def in_utf16(answer, text):
    """Moves a tagger's offsets from characters to the units of a JavaScript string."""
    for entity in answer.get("entities", ()):
        entity |= {
            key: len(text[: entity[key]].encode("utf-16-le", "replace")) // 2 for key in ("start", "end")
        }
    return answer


@pytest.mark.parametrize("case", ["hybrid", "reranker", "several labels", "legal BIO", "embedder"])
def test_node_gives_the_torch_students_answers(case, tmp_path):
    reference = native_models.write(tmp_path, case, export_format="wasm")
    rows = TEXTS if reference.task.output == "tags" else rows_for(reference.task)

    printed = run(program("node"), "--input-type=module", "-e", ANSWER, input=json.dumps(rows), cwd=tmp_path)

    answers, failure = json.loads(printed)
    assert answers == nearly(list(map(in_utf16, reference.predict(rows), rows)))
    assert "cut off or damaged" in failure


def test_the_node_example_loads_a_folder(tmp_path):
    reference = native_models.write(tmp_path / "a model", "hybrid", export_format="wasm")

    printed = run(program("node"), EXAMPLES / "native" / "classify.mjs", "a model", *TEXTS[:5], cwd=tmp_path)

    assert [line.split("\t")[0] for line in printed.splitlines()] == [
        a["label"] for a in reference.predict(TEXTS[:5])
    ]
    assert (
        sum((tmp_path / "a model" / name).stat().st_size for name in ("decoct.wasm", "decoct.mjs")) < 100_000
    )


def test_the_page_answers_as_one_types_and_shows_text_as_text(tmp_path):
    models = {
        case: native_models.write(tmp_path / case, case, export_format="wasm")
        for case in ("hybrid", "pairs", "tagger")
    }
    markup = "<img src=x onerror=alert(1)> the film <b>is</b> good"
    typed = {"hybrid": TEXTS[0], "pairs": (TEXTS[0], TEXTS[1]), "tagger": markup}

    with servers.static(tmp_path) as address, browser.chromium() as chromium:
        for case, row in typed.items():
            answer = models[case].one(row)
            shown = answer["entities"][0] if case == "tagger" else answer
            with browser.visit(chromium, f"{address}/{case}/") as tab:
                for label, text in zip(("Your text", "The second"), sides(row), strict=False):
                    tab.page.get_by_label(label).fill(text)
                tab.page.get_by_text(f"{shown['label']}, {shown['score']:.1%}").wait_for()

                assert tab.page.locator("output *").count() == 0
                assert (tab.errors, tab.outside_requests) == ([], [])
