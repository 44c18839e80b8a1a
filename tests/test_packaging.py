"""The sdist, and the wheel that is built from it."""

import ast
import configparser
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.places import ROOT

pytestmark = pytest.mark.slow

PACKAGES = ("compress", "distill", "decoct")
LEFT_OUT = shutil.ignore_patterns(".*", "__pycache__", "node_modules", "package-lock.json")


def files_in(*folders, root):
    return {
        p.relative_to(root).as_posix() for name in folders for p in (root / name).rglob("*") if p.is_file()
    }


def requirements(text):
    lines = (line.strip() for line in text.splitlines())
    found = [Requirement(line) for line in lines if line and line[0] not in "#%"]
    return {canonicalize_name(each.name): each.specifier for each in found}


@pytest.fixture(scope="module")
def declared():
    (settings := configparser.ConfigParser(interpolation=None)).read(ROOT / "setup.cfg")
    extras = settings["options.extras_require"]
    optional = [extras[name] for name in ("datasets", "openai", "peft", "postgres", "zig")]
    return requirements("\n".join([settings["options"]["install_requires"], *optional]))


def test_the_sdist_and_the_wheel_build_clean_and_hold_all_that_they_need(tmp_path):
    source, others = tmp_path / "source", ("docs", "examples", "experiments", "tests")
    for name in (*PACKAGES, *others):
        shutil.copytree(ROOT / name, source / name, ignore=LEFT_OUT)
    for path in filter(lambda path: path.is_file(), ROOT.iterdir()):
        shutil.copy(path, source)
    command = [sys.executable, "-m", "build", "--outdir", tmp_path, source]
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}

    built = subprocess.run(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )

    assert built.returncode == 0, built.stdout
    assert [line for line in built.stdout.splitlines() if "warning" in line.lower()] == []
    with zipfile.ZipFile(*tmp_path.glob("*.whl")) as wheel, tarfile.open(*tmp_path.glob("*.tar.gz")) as sdist:
        installed = {name for name in wheel.namelist() if ".dist-info/" not in name}
        archived = {name.partition("/")[2] for name in sdist.getnames()}
    assert installed == files_in(*PACKAGES, root=source)
    assert archived >= files_in(*others, root=source) | {"Makefile", "constraints.txt", "LICENSE"}


def test_every_library_that_is_imported_is_declared(declared):
    trees = [
        ast.parse((ROOT / name).read_bytes())
        for name in files_in(*PACKAGES, root=ROOT)
        if name.endswith(".py")
    ]
    nodes = [node for tree in trees for node in ast.walk(tree)]
    modules = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    modules |= {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    libraries = {name.split(".")[0] for name in modules} - sys.stdlib_module_names - {*PACKAGES}
    homes = packages_distributions()

    assert len(libraries) > 20
    assert [name for name in libraries if not declared.keys() & map(canonicalize_name, homes[name])] == []


def test_the_light_install_and_the_pinned_versions_keep_to_the_declared_bounds(declared):
    light, pinned = (
        requirements((ROOT / name).read_text()) for name in ("requirements-light.txt", "constraints.txt")
    )

    assert light.items() <= declared.items()
    assert [
        name for name, bounds in declared.items() if str(pinned[name]).removeprefix("==") not in bounds
    ] == []
