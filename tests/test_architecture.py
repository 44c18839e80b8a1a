import ast

import pytest

import decoct
from tests.places import ROOT

LAYERS = ["compress", "distill", "decoct", "experiments"]


def imports(path):
    nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    return {name.split(".")[0] for name in names}


def importers(library):
    paths = (path for layer in LAYERS for path in (ROOT / layer).rglob("*.py"))
    return {path.relative_to(ROOT).as_posix() for path in paths if library in imports(path)}


@pytest.mark.parametrize("layer", LAYERS[:-1])
def test_imports_go_one_way(layer):
    users = {path.split("/")[0] for path in importers(layer)}

    assert users
    assert users <= set(LAYERS[LAYERS.index(layer) :])


@pytest.mark.parametrize(
    ("library", "files"),
    [
        ("onnxruntime", {"compress/runtime/session.py"}),
        ("torch_pruning", {"compress/pruning/surgery.py"}),
        ("pickle", set()),
    ],
)
def test_a_library_that_needs_care_has_one_importer(library, files):
    assert importers(library) == files


@pytest.mark.parametrize(
    ("library", "package"), [("mlflow", "distill/tracking"), ("optuna", "distill/search")]
)
def test_a_heavy_library_stays_in_one_package(library, package):
    assert {path.rpartition("/")[0] for path in importers(library)} <= {package}


PUBLIC = """DecoctError Loss Signals attach_bench bench cache data distill evaluate export finetune inspect
load predict pretrain prune register_loss search sweep sync ui"""


def test_the_public_names_are_these_and_each_loads():
    assert decoct.__all__ == PUBLIC.split()
    assert [getattr(decoct, name).__name__ for name in decoct.__all__] == decoct.__all__
