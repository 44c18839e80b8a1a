"""Adds the native model to a model folder, and checks that it answers as the folder's ONNX graph does."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from compress.export.settings import Format
from compress.native.build import built_library, built_module
from compress.native.files import copy_runtime, packed_model
from compress.native.model import load_native
from compress.native.predictor import as_predictor
from compress.runtime.folder import NATIVE_MODEL
from compress.runtime.loading import load_predictor, load_tokenizer
from compress.runtime.predictor import Tokens
from compress.task import Input, sides
from compress.vocabulary.tokens import plain
from distill.host.home import native_builds

_CHECKED_ROWS = 200
# The same arithmetic in another order moves an output by about a millionth of the largest.
_TOLERANCE = 1e-3


def build_runtime(export_format: Format) -> None:
    """Builds what an export will need, so that a missing compiler is found before any long work."""
    built_library(native_builds())
    if export_format == "wasm":
        built_module(native_builds())


def add_native_model(folder: Path, export_format: Format) -> None:
    (folder / NATIVE_MODEL).write_bytes(packed_model(folder))
    copy_runtime(folder, export_format, native_builds())


def answers_as_the_graph(folder: Path, file: Path, texts: Sequence[Input]) -> bool:
    """Whether a native model has the tokens and the outputs of the model folder that it was made from."""
    model, graph = load_native(file, 1, native_builds), load_predictor(folder)
    tokenizer = plain(load_tokenizer(folder))
    rows = [text for text in texts[:_CHECKED_ROWS] if not graph.is_blank(text)]
    if not rows:
        return True
    singles = [side for text in rows for side in sides(text)]
    ids = [each.ids for each in tokenizer.encode_batch_fast(singles, add_special_tokens=False)]
    if ids != list(map(model.token_ids, singles)):
        return False
    if graph.task.per_token:
        # Its answers are entities, which a near tie can change, so the first token's logits are compared.
        windows = [graph.tokens([text]).ids[0] for text in rows]
        actual = np.array(list(map(model.run, windows)))
        expected = np.array([logits[0] for logits in graph.run(Tokens(windows))])
    else:
        actual, expected = (np.vstack(each.outputs(rows)) for each in (as_predictor(model), graph))
    return bool(np.allclose(actual, expected, rtol=0, atol=_TOLERANCE * np.abs(expected).max(initial=1)))
