import ast
import re
from functools import cache

import pytest

import decoct
from tests.places import ROOT

pytestmark = pytest.mark.slow

LAYERS = ["compress", "distill", "decoct", "experiments"]


PAGE = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")


def parts_in_order(package):
    """As the architecture page's table of that package lists them."""
    rows = PAGE.split(f"| `{package}/` |")[1].split("\n\n")[0].splitlines()[2:]
    return [name for row in rows for name in re.findall(r"`(\w+)(?:\.py|/)`", row.split("|")[1])]


@cache
def imports(path):
    nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [f"{n.module}.{alias.name}" for n in nodes if isinstance(n, ast.ImportFrom) for alias in n.names]
    return [name.split(".") for name in names]


def importers(library):
    paths = (path for layer in LAYERS for path in (ROOT / layer).rglob("*.py"))
    return {
        path.relative_to(ROOT).as_posix() for path in paths if any(n[0] == library for n in imports(path))
    }


@pytest.mark.parametrize("layer", LAYERS[:-1])
def test_imports_go_one_way(layer):
    users = {path.split("/")[0] for path in importers(layer)}

    assert users
    assert users <= set(LAYERS[LAYERS.index(layer) :])


@pytest.mark.parametrize("package", ["compress", "distill"])
def test_a_packages_parts_import_only_earlier_ones(package):
    order, folder = parts_in_order(package), ROOT / package
    for path in set(folder.rglob("*.py")) - {folder / "__init__.py"}:
        own = order.index(path.relative_to(folder).parts[0].removesuffix(".py"))
        used = {name[1] for name in imports(path) if name[0] == package}

        assert used <= set(order[: own + 1]), path


def test_the_architecture_page_names_files_that_exist():
    named = set(re.findall(r"`([\w/]+(?:\.py|/))`", PAGE))
    paths = [path for top in (*LAYERS, "tests") for path in (ROOT / top, *(ROOT / top).rglob("*"))]
    known = "\n".join(path.as_posix() + "/" * path.is_dir() for path in paths) + "\n"

    assert len(named) > 40
    assert [name for name in named if f"/{name}\n" not in known] == []


@pytest.mark.parametrize("library", ["onnxruntime", "torch_pruning", "pickle"])
def test_a_library_that_needs_care_has_one_importer(library):
    assert len(importers(library)) == 1


@pytest.mark.parametrize("library", ["mlflow", "optuna"])
def test_a_heavy_library_stays_in_one_package(library):
    assert len({path.rpartition("/")[0] for path in importers(library)}) == 1


PUBLIC = """DecoctError Loss Signals answers attach_bench bench cache data distill evaluate export finetune
inspect load predict pretrain prune push register_loss search serve sweep sync ui"""


def test_the_public_names_are_these_and_each_loads():
    assert decoct.__all__ == PUBLIC.split()
    assert [getattr(decoct, name).__name__ for name in decoct.__all__] == decoct.__all__
