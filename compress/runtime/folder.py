"""The model folder's layout, and reading its config. Imports only the standard library."""

import json
import sys
import zlib
from collections.abc import Iterable
from functools import partial, reduce
from pathlib import Path
from typing import Any

from compress.errors import DecoctError
from compress.task import TASK_TABLE, TaskSpec, Trust

MODEL_TYPE = "decoct"
# Format 2 has more tasks, 3 more mixers, 4 generators, 5 a score's sigmoid or similarity, 6 trust, and
# 7 conv-attention and constrained decoding. A model is written in the first that can hold it.
FORMAT_VERSION = 7

CONFIG, GRAPH, TOKENIZER = "config.json", "model.onnx", "tokenizer.json"
WEIGHTS, RECIPE, METRICS, CARD = "model.safetensors", "recipe.yaml", "metrics.json", "README.md"
# What inference opens, and so what a size budget counts.
INFERENCE_FILES = (CONFIG, GRAPH, TOKENIZER)
FILES = (*INFERENCE_FILES, WEIGHTS, RECIPE, METRICS, CARD)
# The files of a folder that is exported in transformers format.
TOKENIZER_CONFIG = "tokenizer_config.json"
TRANSFORMERS_FILES = (CONFIG, WEIGHTS, TOKENIZER, TOKENIZER_CONFIG, METRICS, CARD)
# Where transformers.js looks for its graph: in float, and on WebAssembly quantised.
WEB_GRAPHS = ("onnx/model.onnx", "onnx/model_quantized.onnx")
# The native runtime's model, source and library. A folder that was made with `--format native` has them too.
NATIVE_MODEL, NATIVE_SOURCES = "model.decoct", ("decoct.c", "decoct.h")
LIBRARIES = {"linux": "libdecoct.so", "darwin": "libdecoct.dylib", "win32": "decoct.dll"}
LIBRARY = LIBRARIES.get(sys.platform, LIBRARIES["linux"])
# What runs a native model in JavaScript: the module, its loader and typings, and a page.
WASM_MODULE, WEB_FILES = "decoct.wasm", ("decoct.mjs", "decoct.d.mts", "index.html")
# The files without which an export is not whole, by its format.
EXPORT_FILES = {
    "onnx": FILES,
    "transformers": TRANSFORMERS_FILES,
    "native": (NATIVE_MODEL, *NATIVE_SOURCES, RECIPE, METRICS, CARD),
    "wasm": (NATIVE_MODEL, WASM_MODULE, *WEB_FILES, RECIPE, METRICS, CARD),
}
# Keys of the config. The first has a checksum for each of `CHECKED`.
CHECKSUMS, LABELS = "crc32", "labels"
CHECKED = (GRAPH, WEIGHTS, TOKENIZER, LABELS)
_KEYS = {"format_version": int, "task": str, "labels": list, "shape": dict}


def is_model_folder(folder: Path) -> bool:
    return read_json(folder / CONFIG).get("model_type") == MODEL_TYPE


def native_file(model: Path) -> Path | None:
    """Returns the native model that a path names, or that its folder holds."""
    file = model if model.suffix == Path(NATIVE_MODEL).suffix and not model.is_dir() else model / NATIVE_MODEL
    return file if file.is_file() else None


def native_files(model: Path) -> list[str]:
    """Returns the names of a folder's native model and of what came with it, if it has one."""
    if not (model / NATIVE_MODEL).exists():
        return []
    if (model / WASM_MODULE).exists():
        return [NATIVE_MODEL, WASM_MODULE, *WEB_FILES]
    return [NATIVE_MODEL, *NATIVE_SOURCES, *LIBRARIES.values()]


def is_own(model: Path) -> bool:
    """Whether decoct made the model, and so runs it without torch."""
    return is_model_folder(model) or native_file(model) is not None


def read_config(folder: Path) -> dict[str, Any]:
    """Returns a model folder's config.json. Refuses one that is foreign, too new or damaged."""
    config = read_json(folder / CONFIG)
    if config.get("model_type") != MODEL_TYPE:
        raise DecoctError(f"{folder} is not a decoct model folder: its {CONFIG} is missing or another's.")
    version = config.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise DecoctError(
            f"{folder} is in format {version}, and this decoct reads up to {FORMAT_VERSION}. Upgrade decoct."
        )
    wrong = [key for key, kind in _KEYS.items() if not isinstance(config.get(key), kind)]
    if wrong or config["task"] not in TASK_TABLE:
        raise damaged(folder / CONFIG, ValueError(f"its {[*wrong, 'task'][0]} is missing or wrong"))
    return config


def stored_task(config: dict[str, Any]) -> TaskSpec:
    """Returns the task that a model folder's config describes."""
    flags = ("pairs", "normalised", "abstains", "sigmoid", "constrained")
    options: dict[str, Any] = {key: bool(config.get(key)) for key in flags}
    options |= {key: config.get(key, "") for key in ("end", "similarity")}
    options |= {key: tuple(config.get(key, ())) for key in ("thresholds", "opening")}
    if trust := config.get("trust"):
        options["trust"] = Trust(**trust | {"quantiles": tuple(trust["quantiles"])})
    return TaskSpec(config["task"], no_repeat=config.get("no_repeat", 0), **options)


def checksum(chunks: Iterable[bytes]) -> str:
    return f"{reduce(lambda so_far, chunk: zlib.crc32(chunk, so_far), chunks, 0):08x}"


def labels_checksum(labels: Iterable[str]) -> str:
    return checksum([json.dumps(list(labels)).encode()])


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return checksum(iter(partial(file.read, 1 << 20), b""))


def has_changed(folder: Path, part: str) -> bool:
    """Whether a file, or `LABELS`, fails its checksum. A folder need not have one for every part."""
    config = read_json(folder / CONFIG)
    known = config.get(CHECKSUMS)
    if not isinstance(known, dict) or part not in known:
        return False
    if part == LABELS:
        return not isinstance(config.get(LABELS), list) or labels_checksum(config[LABELS]) != known[part]
    return file_checksum(folder / part) != known[part]


def describe_change(folder: Path, part: str) -> str:
    """Returns the message for a part that fails its checksum."""
    subject = f"{folder / CONFIG}'s list of labels" if part == LABELS else folder / part
    return f"{subject} has changed since it was written"


def check_intact(folder: Path, *parts: str) -> None:
    """Refuses parts that fail their checksums: other weights, tokens or labels load, and answer wrongly."""
    for part in parts:
        if has_changed(folder, part):
            raise DecoctError(
                f"{describe_change(folder, part)}. Copy the model folder again, whole; "
                f'or if you changed it, remove "{part}" from {CHECKSUMS} in {CONFIG}.'
            )


def damaged(path: Path, error: Exception) -> DecoctError:
    """Returns the error for a file that is missing or cannot be read."""
    cause = "is missing" if not path.exists() else f"cannot be read ({str(error).splitlines()[0][:150]})"
    return DecoctError(f"{path} {cause}. Copy the model folder again, whole.")


def inference_bytes(folder: Path) -> int:
    """Returns the size of the files that `decoct.load` opens."""
    native = native_file(folder)
    return native.stat().st_size if native else onnx_bytes(folder)


def onnx_bytes(folder: Path) -> int:
    return sum((folder / name).stat().st_size for name in INFERENCE_FILES)


def read_json(path: Path) -> dict[str, Any]:
    """Returns a file's JSON object, or an empty one if the file is missing or holds none."""
    try:
        found = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return found if isinstance(found, dict) else {}
