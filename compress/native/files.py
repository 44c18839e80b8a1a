"""Writes the files of a native or WebAssembly export, from a model folder."""

import shutil
from pathlib import Path

from compress.export.folder import load_student
from compress.native.build import SOURCES, built_library, built_module
from compress.native.format import model_file
from compress.native.network import pack_network
from compress.runtime import folder as layout
from compress.runtime.loading import load_tokenizer

_WEB = Path(__file__).parent / "web"


def packed_model(folder: Path) -> bytes:
    """Returns `model.decoct` for a model folder, with the weights of its graph and its thresholds."""
    student, labels = load_student(folder), layout.read_config(folder)[layout.LABELS]
    network = pack_network(student, (folder / layout.GRAPH).read_bytes())
    source = layout.file_checksum(folder / layout.CONFIG)
    return model_file(student.config, labels, network, load_tokenizer(folder), source)


def copy_runtime(out: Path, export_format: str, cache: Path) -> None:
    """Puts beside a native model what runs it: the C source and a library, or WebAssembly and its page."""
    if export_format == "wasm":
        paths = [built_module(cache), *(_WEB / name for name in layout.WEB_FILES)]
    else:
        paths = [built_library(cache), *(SOURCES / name for name in layout.NATIVE_SOURCES)]
    for path in paths:
        shutil.copyfile(path, out / path.name)
