"""The commands and code of the README and the examples, as they are written; and the manual's links."""

import json
import re
import shlex
import shutil
from functools import partial

import pytest
from typer.main import get_command

import decoct
from decoct.cli import app
from decoct.training import sweep
from distill.report.study import Study
from tests import forks, toys
from tests.chat_server import chat_server
from tests.places import EXAMPLES, ROOT

pytestmark = pytest.mark.slow

WORKED = [
    ROOT / "README.md",
    *(EXAMPLES / f"{user}.md" for user in ("engineer", "llm", "analyst", "researcher")),
]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(EXAMPLES.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
# A few steps on a few rows are enough to show that a command runs.
BRIEF = {"transfer.probes": 20, "transfer.augmented": 20, "training.epochs": 1}
# A machine that is busy with other tests may be slower than any limit that a page would show.
LATER_FLAGS = {
    "distill": ["--max-latency", "1s"],
    "search": ["--trials", "2", "--workers", "1", "--set", "search.finalists=1"],
    "bench": ["--seconds", "0.1", "--runtime", "torch"],
}
MADE = {
    "README": ["tiny/model.onnx"],
    "engineer": ["tiny/model.onnx", "tiny/README.md"],
    "llm": ["tiny-assistant/model.safetensors", "untrusted.jsonl", "tiny-2/model.onnx", "answers.csv"],
    "analyst": ["sorter-teacher/model.safetensors", "sorter/model.onnx", "answered.xlsx"],
    "researcher": ["ablation/results.tex", "cosine/results.csv", "study/report.html"],
}


def each_page(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.relative_to(ROOT).as_posix())


def steps(page):
    """In order: each decoct command as a list of words, and each block of Python as text."""
    text = re.sub(r" *\\\n *", " ", page.read_text(encoding="utf-8"))
    for command, code in re.findall(
        r"^    decoct ([^\n]*)|^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL
    ):
        yield code or shlex.split(command.split(" > ")[0], comments=True)


def brief_sweep(file, out, **given):
    """With one seed."""
    if isinstance(file, dict):
        file["seeds"] = [0]
    else:
        file.write_text(re.sub(r"seeds: .*", "seeds: [0]", file.read_text()))
    return sweep(file, out, **given | {"settings": BRIEF})


@pytest.fixture
def clone(tmp_path, monkeypatch, teacher_folder):
    """A folder comes before the hub's model of that name, so toys stand in for the real ones."""
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    unlabelled = tmp_path / "examples" / "unlabelled-reviews.txt"
    unlabelled.write_text("".join(unlabelled.read_text().splitlines(keepends=True)[:50]))
    shutil.copytree(teacher_folder, tmp_path / toys.SST2_TEACHER)
    base = toys.transformers_model(head="AutoModel")
    toys.save_pretrained(base, tmp_path / "sentence-transformers" / "all-MiniLM-L6-v2")
    shutil.copytree(tmp_path / "sentence-transformers/all-MiniLM-L6-v2", tmp_path / "intfloat/e5-small-v2")
    monkeypatch.chdir(tmp_path)
    # The LLM is a stand-in that knows the labels.
    gold = {row.text: row.label for row in decoct.data(EXAMPLES / "reviews.csv").examples}
    with chat_server(lambda text: gold.get(text, "positive")) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        yield tmp_path
    assert len(server.texts) == len(set(server.texts))


@each_page(WORKED)
@pytest.mark.usefixtures("forked_workers")
def test_a_worked_example_runs(page, clone, monkeypatch):
    opened = []
    # The dashboard serves until it is stopped, and has tests of its own.
    monkeypatch.setattr("distill.commands.ui.serve", lambda *page: opened.append(page))
    monkeypatch.setattr("distill.commands.bench.footprint.subprocess", forks)
    monkeypatch.setattr(decoct, "sweep", brief_sweep)
    brief = [word for key, value in BRIEF.items() for word in ("--set", f"{key}={value}")]

    for step in steps(page):
        if isinstance(step, str):
            exec(step, {})
        else:
            later = brief * (step[0] in ("distill", "search")) + LATER_FLAGS.get(step[0], [])
            assert not app([*step, *later], standalone_mode=False), step

    assert [name for name in MADE[page.stem] if not (clone / name).is_file()] == []
    dashboards = [step[1:] for step in steps(page) if step[0] == "ui"]
    assert opened == [(5000, Study.load(clone / named[0]).run_id if named else None) for named in dashboards]


def test_the_notebook_runs(clone, monkeypatch, capsys):
    cells, names = json.loads((EXAMPLES / "distil.ipynb").read_bytes())["cells"], {}
    monkeypatch.setattr(decoct, "distill", partial(decoct.distill, settings=BRIEF))
    shutil.move("distilbert", "examples")
    monkeypatch.chdir("examples")

    for cell in cells:
        if cell["cell_type"] == "code" and cell["metadata"].get("tags") != ["install"]:
            exec("".join(cell["source"]), names)

    assert capsys.readouterr().out.count("'trusted': ") >= 3
    assert names["report"].score == names["result"].score and (clone / "examples/report.html").is_file()


@each_page(PAGES)
def test_every_command_in_the_manual_has_the_flags_that_it_is_shown_with(page):
    commands = get_command(app).commands
    for step in steps(page):
        if isinstance(step, str):
            compile(step, page, "exec")
        else:
            assert commands[step[0]].make_context(step[0], step[1:]).args == []


def test_the_demo_is_the_readmes_quick_start():
    makefile = re.sub(r"\\\n", "", (ROOT / "Makefile").read_text(encoding="utf-8"))
    teacher = re.search(r"^TEACHER := (.*)", makefile, re.MULTILINE)[1]
    lines = re.findall(r"^\t\$\(BIN\)/decoct (.*)", makefile.replace("$(TEACHER)", teacher), re.MULTILINE)
    distil, predict = map(shlex.split, lines)
    shown = list(steps(ROOT / "README.md"))

    assert distil == [*shown[0][:-1], "demo", "--overwrite"]
    assert predict[:3] == [word.replace("tiny", "demo") for word in shown[1]]


@each_page(PAGES)
def test_links_lead_somewhere(page):
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_readme_leads_to_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text(encoding="utf-8")))

    assert listed == {page.name for page in (ROOT / "docs").glob("*.md")}
