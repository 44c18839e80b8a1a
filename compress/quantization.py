"""Int8 rewrites of a traced ONNX graph: one to make a student small, one to make a teacher fast."""

from collections.abc import Iterable

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, numpy_helper
from onnx.helper import make_node, make_opsetid

# Without VNNI, x86 adds pairs of 8-bit products in 16 bits. Weights of 7 bits cannot overflow that.
_SAFE_LEVELS = 63


def store_in_int8(model: onnx.ModelProto) -> None:
    """Stores each matrix in 8 bits, with a scale for each output. The arithmetic stays in float.

    At a student's size int8 arithmetic is no faster, and it would make results depend on the CPU.
    """
    graph = model.graph
    tables = {node.input[0] for node in graph.node if node.op_type == "Gather"}
    matrices = _matrices(graph)
    nodes = []
    for name, tensor in matrices.items():
        values, scales = quantise(numpy_helper.to_array(tensor), 127, axis=0 if name in tables else 1)
        tensor.CopyFrom(numpy_helper.from_array(values, f"{name}.int8"))
        graph.initializer.append(numpy_helper.from_array(scales, f"{name}.scales"))
        if name not in tables:
            # The runtime folds this once, as it loads the graph.
            nodes += _expanded(f"{name}.int8", f"{name}.scales", name)
    for node in graph.node:
        if node.op_type == "Gather" and (table := node.input[0]) in matrices:
            # Only the rows looked up are expanded, so a table stays small in memory too.
            rows = node.output[0]
            nodes.append(make_node("Gather", [f"{table}.int8", node.input[1]], [f"{rows}.int8"]))
            nodes += _expanded(f"{rows}.int8", f"{table}.scales", rows)
        else:
            nodes.append(node)
    _replace_nodes(graph, nodes)


def compute_in_int8(model: onnx.ModelProto) -> None:
    """Runs each linear layer in int8, with a scale for each token and each output. For ONNX Runtime only.

    The usual single scale for a whole batch is twice as far from float, and makes a row's result depend on
    the other rows, which a cache cannot allow.
    """
    graph = model.graph
    matrices = _matrices(graph)
    transposed = {n.output[0]: n.input[0] for n in graph.node if n.op_type == "Transpose"}
    constants = {"last": np.array([-1]), "step": np.float32(1 / 127), "least": np.float32(1e-12)}
    constants |= {"one": np.float32(1), "middle": np.uint8(128)}
    nodes, scaled = [], set()
    for node in graph.node:
        weight = transposed.get(node.input[1]) if node.op_type == "MatMul" else None
        if weight not in matrices:
            nodes.append(node)
            continue
        states, out = node.input[0], node.output[0]
        if f"{weight}.int8" not in constants:
            values, scales = quantise(numpy_helper.to_array(matrices[weight]), _SAFE_LEVELS, axis=1)
            constants |= {f"{weight}.int8": values.T, f"{weight}.scales": scales.ravel()}
        if states not in scaled:
            scaled.add(states)
            nodes += _each_token_in_uint8(states)
        inputs = [f"{states}.uint8", f"{weight}.int8", "one", f"{weight}.scales", "middle"]
        nodes.append(make_node("MatMulIntegerToFloat", inputs, [f"{out}.raw"], domain="com.microsoft"))
        nodes.append(make_node("Mul", [f"{out}.raw", f"{states}.scale"], [out]))
    graph.initializer.extend(numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items())
    model.opset_import.append(make_opsetid("com.microsoft", 1))
    _replace_nodes(graph, nodes)


def quantise(matrix: np.ndarray, levels: int, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Whole numbers within +-`levels`, and the scales, shared along `axis`, that bring them back."""
    scales = np.maximum(np.abs(matrix).max(axis, keepdims=True), 1e-12) / levels
    return np.rint(matrix / scales).astype(np.int8), scales.astype(np.float32)


def _matrices(graph: onnx.GraphProto) -> dict[str, TensorProto]:
    return {t.name: t for t in graph.initializer if len(t.dims) == 2 and t.data_type == TensorProto.FLOAT}


def _expanded(values: str, scales: str, result: str) -> list[NodeProto]:
    return [
        make_node("Cast", [values], [f"{result}.float"], to=TensorProto.FLOAT),
        make_node("Mul", [f"{result}.float", scales], [result]),
    ]


def _each_token_in_uint8(states: str) -> list[NodeProto]:
    return [
        make_node("Abs", [states], [f"{states}.abs"]),
        make_node("ReduceMax", [f"{states}.abs", "last"], [f"{states}.max"]),
        make_node("Max", [f"{states}.max", "least"], [f"{states}.range"]),
        make_node("Mul", [f"{states}.range", "step"], [f"{states}.scale"]),
        make_node("Div", [states, f"{states}.scale"], [f"{states}.scaled"]),
        make_node("QuantizeLinear", [f"{states}.scaled", "one", "middle"], [f"{states}.uint8"]),
    ]


def _replace_nodes(graph: onnx.GraphProto, nodes: Iterable[NodeProto]) -> None:
    """Also drops the nodes and weights that no output needs any more."""
    needed, kept = {output.name for output in graph.output}, []
    for node in reversed(list(nodes)):
        if needed.intersection(node.output):
            needed.update(node.input)
            kept.append(NodeProto.FromString(node.SerializeToString()))
    graph.ClearField("node")
    graph.ClearField("value_info")
    graph.node.extend(reversed(kept))
    for place in reversed(range(len(graph.initializer))):
        if graph.initializer[place].name not in needed:
            del graph.initializer[place]
