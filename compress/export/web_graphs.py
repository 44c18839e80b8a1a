"""The ONNX graphs that transformers.js loads from a folder in transformers format."""

import copy
from dataclasses import replace

import onnx
from onnx import TensorProto, helper

from compress import cost
from compress.export.files import MAX_FILE_BYTES, serialise
from compress.export.settings import ExportSettings
from compress.export.tuning import CheckRows, Quantiser
from compress.model.student import Student
from compress.runtime.folder import WEB_GRAPHS


def web_graphs(student: Student, text: CheckRows, tolerance: float) -> dict[str, bytes]:
    """Returns the float graph and the quantised one, by path. A model too large for one file has neither."""
    logits_only = copy.copy(student)
    logits_only.config = replace(student.config, prototypes=0)
    if cost.graph_bytes(logits_only.config, "float32") > MAX_FILE_BYTES:
        return {}
    in_float, in_int8 = (ExportSettings(precision, tolerance, "float") for precision in ("float32", "int8"))
    graphs = (
        Quantiser(logits_only, in_float, text).unchecked(),
        Quantiser(logits_only, in_int8, text).checked()[0],
    )
    if student.config.task.output == "span":
        return dict(zip(WEB_GRAPHS, map(_with_start_and_end, graphs), strict=True))
    return dict(zip(WEB_GRAPHS, graphs, strict=True))


def _with_start_and_end(graph: bytes) -> bytes:
    """Splits a question answerer's logits into the two outputs that transformers has."""
    model = onnx.load_from_string(graph)
    model.graph.ClearField("output")
    for column, name in enumerate(("start_logits", "end_logits")):
        model.graph.initializer.append(helper.make_tensor(f"{name}.column", TensorProto.INT64, [], [column]))
        model.graph.node.append(helper.make_node("Gather", ["logits", f"{name}.column"], [name], axis=2))
        model.graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", "length"]))
    return serialise(model)
