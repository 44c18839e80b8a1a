"""Opens a model that decoct made in the runtime that it was made for."""

from pathlib import Path

from compress.native.model import load_native
from compress.native.predictor import as_predictor
from compress.runtime.folder import native_file
from compress.runtime.loading import load_predictor
from compress.runtime.predictor import Predictor
from distill.host.home import native_builds


def open_shipped(model: Path, threads: int = 1) -> Predictor:
    """Opens a folder's native model if it has one, and otherwise its ONNX graph."""
    if file := native_file(model):
        return as_predictor(load_native(file, threads, native_builds))
    return load_predictor(model, threads)
