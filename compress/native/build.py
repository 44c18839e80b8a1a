"""Compiles the native runtime, once for each version of its source. Imports only the standard library."""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from compress.errors import DecoctError
from compress.runtime.folder import LIBRARY, WASM_MODULE

SOURCES = Path(__file__).parent / "c"
# Zig would otherwise build for this very processor. The source chooses its instructions as it runs.
_ZIG = (sys.executable, "-m", "ziglang", "cc", "-mcpu=baseline")
_LIBRARY_FLAGS = ("-O2", "-g0", "-shared", "-fPIC", "-fvisibility=hidden", "-DDECOCT_SHARED")
_WASM_FLAGS = ("-O2", "-g0", "-target", "wasm32-freestanding", "-msimd128", "-mbulk-memory", "-nostdlib")
_WASM_LINKING = ("-fvisibility=hidden", "-Wl,--no-entry", "-rdynamic", "-s")
_OTHER_COMPILER = "It needs GCC 9, Clang 9 or later. Name one in CC, or `pip install ziglang` and set CC=zig."


def c_compiler() -> Sequence[str]:
    """Returns the command in `CC`, or the system's compiler, or else the one in the `ziglang` package."""
    named = os.environ.get("CC") or next(filter(shutil.which, ("cc", "gcc", "clang")), "zig")
    return zig() if named == "zig" else shlex.split(named, posix=os.name == "posix")


def zig() -> Sequence[str]:
    if find_spec("ziglang") is None:
        raise DecoctError("There is no C compiler to build this runtime with. Run `pip install ziglang`.")
    return _ZIG


def built_library(cache: Path) -> Path:
    """Returns the shared library, for any processor of this machine's kind."""
    path = _version_folder(cache) / f"{sys.platform}-{platform.machine()}" / LIBRARY
    if not path.exists():
        flags = [flag for flag in _LIBRARY_FLAGS if flag != "-fPIC" or sys.platform != "win32"]
        _compile([*c_compiler(), *flags, str(SOURCES / "decoct.c")], path)
    return path


def built_module(cache: Path) -> Path:
    """Returns the WebAssembly module."""
    path = _version_folder(cache) / WASM_MODULE
    if not path.exists():
        _compile([*zig(), *_WASM_FLAGS, *_WASM_LINKING, str(SOURCES / "wasm.c")], path)
    return path


def _version_folder(cache: Path) -> Path:
    source = b"".join(path.read_bytes() for path in (*sorted(SOURCES.glob("*.[ch]")), Path(__file__)))
    return cache / hashlib.sha256(source).hexdigest()[:16]


def _compile(command: Sequence[str], out: Path) -> None:
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=out.parent) as folder:
            # Under its own name and no path, since a library records the name that it was built under.
            done = subprocess.run([*command, "-o", out.name], cwd=folder, capture_output=True, text=True)
            if done.returncode:
                first = "\n".join(done.stderr.splitlines()[:5])
                raise DecoctError(
                    f"{command[0]} could not build the native runtime:\n{first}\n{_OTHER_COMPILER}"
                )
            Path(folder, out.name).replace(out)
    except OSError as error:
        raise DecoctError(f"Cannot build the native runtime: {error}. Check CC and DECOCT_HOME.") from None
