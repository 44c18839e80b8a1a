"""The C source under sanitisers, on other processors and systems, and from C and Ruby."""

import platform
import sys
from pathlib import Path

import pytest

from compress.native import build
from tests import browser, native_models
from tests.native_models import program, run
from tests.places import EXAMPLES

pytestmark = pytest.mark.slow
on_x86_linux = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="uses qemu"
)

TEXTS = [text for text in native_models.TEXTS if text is not None and "\0" not in text]
CLASSIFY = EXAMPLES / "native" / "classify.c"
ARM_LIBRARIES = Path("/usr/aarch64-linux-gnu")


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    native_models.write(folder := tmp_path_factory.mktemp("native"), "hybrid", "int4")
    return folder


@pytest.fixture(scope="module")
def check(exported):
    """Checks what one of the examples printed."""
    expected = [
        [a["label"] or "", a["score"] or 0.0, a["trusted"]]
        for a in native_models.load(exported).predict(TEXTS)
    ]

    def check(printed):
        rows = (line.split("\t") for line in printed.splitlines())
        assert [
            [label, float(score), bool(trusted)] for label, score, trusted in rows
        ] == native_models.nearly(expected)

    return check


def test_no_damaged_file_and_no_text_trips_a_sanitiser(tmp_path):
    cases = {
        "hybrid": "int4",
        "pairs": "int8",
        "several labels": "float16",
        "legal BIOES": "int8",
        "embedder": "int4",
    }
    for case, precision in cases.items():
        native_models.write(tmp_path / case, case, precision)
    flags = (
        "-fsanitize=address,undefined,float-cast-overflow",
        "-fno-sanitize-recover=all",
        "-I",
        build.SOURCES,
    )
    run(program("cc"), *flags, Path(__file__).with_name("fuzz.c"), "-o", tmp_path / "fuzz")

    counts = run(tmp_path / "fuzz", 120, *tmp_path.glob("*/model.decoct"))

    assert min(map(int, counts.split())) > 100


def test_the_source_is_c99_with_no_warning():
    strict = ("-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-fsyntax-only")

    assert run(program("cc"), *strict, build.SOURCES / "decoct.c") == ""


@on_x86_linux
@pytest.mark.parametrize("processor", [None, "Haswell", "Nehalem"])
def test_the_c_example_runs_on_this_processor_and_on_older_ones(processor, exported, check, tmp_path):
    run(program("cc"), "-I", exported, CLASSIFY, exported / "libdecoct.so", "-o", tmp_path / "classify")
    emulator = [program("qemu-x86_64"), "-cpu", processor] if processor else []

    check(run(*emulator, tmp_path / "classify", exported / "model.decoct", *TEXTS))


@on_x86_linux
def test_the_arm_build_gives_the_same_answers(exported, check, tmp_path):
    if not ARM_LIBRARIES.exists():
        browser.give_up("needs Arm's C library (Debian: apt-get install libc6-arm64-cross)")
    sources = ("-I", exported, CLASSIFY, exported / "decoct.c")
    run(*build.zig(), "-O1", "-g0", "-target", "aarch64-linux-gnu", *sources, "-o", tmp_path / "classify")

    emulator = (program("qemu-aarch64"), "-L", ARM_LIBRARIES)
    check(run(*emulator, tmp_path / "classify", exported / "model.decoct", *TEXTS))


def test_it_compiles_for_windows_and_exports_its_functions(tmp_path):
    flags = ("-target", "x86_64-windows-gnu", "-DDECOCT_SHARED", "-fno-sanitize=all", "-O0", "-g0")
    run(*build.zig(), *flags, "-c", build.SOURCES / "decoct.c", "-o", tmp_path / "decoct.obj")

    assert b"-export:decoct_predict" in (tmp_path / "decoct.obj").read_bytes()


def test_the_ruby_example_calls_the_library(exported, check):
    check(run(program("ruby"), EXAMPLES / "native" / "classify.rb", exported, *TEXTS))
