"""Rewrites a traced ONNX graph so that each matrix is stored, and perhaps multiplied, in fewer bits."""

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, numpy_helper
from onnx.helper import make_node, make_opsetid

RUNTIME_DOMAIN = "com.microsoft"
# Without VNNI, x86 adds pairs of 8-bit products in 16 bits. Weights of 7 bits cannot overflow that.
_SAFE_LEVELS = 63


@dataclass(frozen=True)
class Storage:
    """A matrix's storage format. With `native` it is also multiplied in so many bits, and not in float32.

    Only a table can have 4 bits. Its `fine` rows get 4 more.
    """

    bits: int
    native: bool = False
    fine: tuple[int, ...] = ()


def matrices(graph: onnx.GraphProto) -> dict[str, TensorProto]:
    """Returns the graph's two-dimensional float weights, by name."""
    return {t.name: t for t in graph.initializer if len(t.dims) == 2 and t.data_type == TensorProto.FLOAT}


def multiplied(graph: onnx.GraphProto) -> dict[str, str]:
    """Maps the output of each product of activations with a weight matrix to that matrix's name."""
    known = matrices(graph)
    transposes = (node for node in graph.node if node.op_type == "Transpose")
    transposed = {node.output[0]: node.input[0] for node in transposes if node.input[0] in known}
    products = (node for node in graph.node if node.op_type == "MatMul" and node.input[1] in transposed)
    return {node.output[0]: transposed[node.input[1]] for node in products}


def quantise_graph(model: onnx.ModelProto, forms: Mapping[str, Storage], fused: bool = False) -> None:
    """Quantises in place the matrices that `forms` names. `fused` allows ONNX Runtime's own operators."""
    graph = model.graph
    rewrite = _QuantisedNodes(fused)
    stored, products = matrices(graph), multiplied(graph)
    weights = {name: numpy_helper.to_array(stored[name]) for name, form in forms.items() if form.bits < 32}
    tables = weights.keys() & {node.input[0] for node in graph.node if node.op_type == "Gather"}
    tables -= {*products.values()}
    # The runtime expands these once, as it loads the graph. Those that no node reads are dropped below.
    for name, weight in weights.items():
        rewrite.store(name, weight, forms[name], name in tables)
    for node in graph.node:
        name = node.input[0] if node.op_type == "Gather" else products.get(node.output[0], "")
        if node.op_type == "MatMul" and name in weights and forms[name].native:
            rewrite.product(node.input[0], name, node.output[0], forms[name].bits)
        elif node.op_type == "Gather" and name in tables and forms[name].bits > 4:
            # Only the rows looked up are expanded, so a table stays small in memory too.
            rows = rewrite.add("Gather", f"{name}.stored", node.input[1])
            rewrite.dequantise(rows, name, forms[name].bits, node.output[0])
        else:
            rewrite.nodes.append(node)
    _drop_weights(graph, weights.keys())
    graph.initializer.extend(numpy_helper.from_array(v, name) for name, v in rewrite.constants.items())
    replace_nodes(model, rewrite.nodes)


def quantise(matrix: np.ndarray, levels: int, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Quantises symmetrically. Returns integers within +-`levels`, and their scales, shared along `axis`."""
    scales = np.maximum(np.abs(matrix).max(axis, keepdims=True), 1e-12) / levels
    return np.rint(matrix / scales).astype(np.int8), scales.astype(np.float32)


class FourBitTable(NamedTuple):
    """A table whose numbers are `(coarse - 7.5 + (rest - 7.5) / 16) * row scale * column scale`.

    Only its fine rows have a `rest`. A row's first half is in the high bits of its bytes, and its second half
    in the low ones.
    """

    coarse: np.ndarray
    rest: np.ndarray
    row_scales: np.ndarray
    column_scales: np.ndarray


def four_bit_table(table: np.ndarray, fine: list[int]) -> FourBitTable:
    """Quantises a table to 4 bits, with a scale for each column and a one-byte scale for each row."""

    def packed(numbers: np.ndarray) -> np.ndarray:
        even = np.pad(numbers, ((0, 0), (0, table.shape[1] % 2)))
        high, low = np.split(even.astype(np.uint8), 2, axis=1)
        return high * 16 + low

    columns = np.maximum(np.sqrt(np.square(table).mean(0)), 1e-12)
    reach = np.abs(table / columns).max(1, keepdims=True) / 8
    columns = columns * max(reach.max(), 1e-12) / 255
    rows = np.ceil(np.abs(table / columns).max(1, keepdims=True) / 8).clip(1, 255)
    exact = table / columns / rows + 8
    coarse = np.floor(exact).clip(0, 15)
    rest = np.floor(16 * (exact - coarse)[fine]).clip(0, 15)
    return FourBitTable(packed(coarse), packed(rest), rows.astype(np.uint8), columns.astype(np.float32))


def in_float16(matrix: np.ndarray) -> np.ndarray:
    limit = np.finfo(np.float16).max
    return matrix.clip(-limit, limit).astype(np.float16)


def replace_nodes(model: onnx.ModelProto, nodes: Iterable[NodeProto]) -> None:
    """Sets the graph's nodes, drops what no output needs any more, and declares the domains in use."""
    graph = model.graph
    needed, kept = {output.name for output in graph.output}, []
    for node in reversed(list(nodes)):
        if needed.intersection(node.output):
            needed.update(node.input)
            kept.append(NodeProto.FromString(node.SerializeToString()))
    graph.ClearField("node")
    graph.ClearField("value_info")
    graph.node.extend(reversed(kept))
    _drop_weights(graph, {tensor.name for tensor in graph.initializer} - needed)
    versions = {opset.domain: opset.version for opset in model.opset_import}
    model.ClearField("opset_import")
    domains = sorted({"", *(node.domain for node in kept)})
    model.opset_import.extend(make_opsetid(domain, versions.get(domain, 1)) for domain in domains)


def _drop_weights(graph: onnx.GraphProto, names: Container[str]) -> None:
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name in names:
            del graph.initializer[index]


class NodeList:
    """Collects the ONNX nodes and constants of a graph. Their names begin with `prefix`."""

    def __init__(self, prefix: str) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: dict[str, np.ndarray] = {}
        self._prefix = prefix

    def add(self, kind: str, *inputs: str, out: str = "", **attributes: Any) -> str:
        """Appends a node of the operator `kind`, and returns the name of its output."""
        out = out or f"{self._prefix}.{len(self.nodes)}"
        self.nodes.append(make_node(kind, inputs, [out], **attributes))
        return out

    def constant(self, value: Any, name: str = "") -> str:
        """Stores a constant and returns its name. A small value needs none, and is stored only once."""
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        name = name or f"{self._prefix}.{array.dtype}.{array.tolist()}"
        self.constants[name] = array
        return name

    def floats(self, value: str, out: str = "") -> str:
        return self.add("Cast", value, out=out, to=TensorProto.FLOAT)


class _QuantisedNodes(NodeList):
    def __init__(self, fused: bool) -> None:
        super().__init__("quantised")
        self._fused = fused
        self._activations: dict[tuple[str, int], tuple[str, str]] = {}

    def store(self, name: str, weight: np.ndarray, form: Storage, table: bool) -> None:
        """Stores a weight in its format, and adds the nodes that dequantise it to `name`."""
        if form.bits == 4:
            self._store_in_nibbles(name, weight, list(form.fine))
            return
        if form.bits == 16:
            values, scales = in_float16(weight), np.ones(0)
        else:
            values, scales = quantise(weight, _SAFE_LEVELS if form.native else 127, axis=0 if table else 1)
        self.constant(scales.ravel() if form.native else scales, f"{name}.scales")
        stored = self.constant(values.T if form.native else values, f"{name}.stored")
        # A generator's table is looked up, however it is multiplied.
        self.dequantise(stored, name, form.bits, f"{name}.turned" if form.native else name)
        if form.native:
            self.add("Transpose", f"{name}.turned", out=name)

    def dequantise(self, values: str, name: str, bits: int, out: str) -> None:
        if bits == 16:
            self.floats(values, out)
        else:
            self.add("Mul", self.floats(values), f"{name}.scales", out=out)

    def product(self, states: str, name: str, out: str, bits: int) -> None:
        """Multiplies `states` by a matrix in FP16, or in int8 with a scale for each token and output.

        The usual single scale for a whole batch is twice as far from float, and makes a row's result depend
        on the other rows and on its padding.
        """
        if (states, bits) not in self._activations:
            self._activations[states, bits] = self._quantise_activations(states, bits)
        narrow, scale = self._activations[states, bits]
        weight, scales = f"{name}.stored", f"{name}.scales"
        zero = self.constant(np.uint8(128))
        if bits == 16:
            self.floats(self.add("MatMul", narrow, weight), out)
            return
        if self._fused:
            one = self.constant(1.0)
            raw = self.add("MatMulIntegerToFloat", narrow, weight, one, scales, zero, domain=RUNTIME_DOMAIN)
        else:
            raw = self.add("Mul", self.floats(self.add("MatMulInteger", narrow, weight, zero)), scales)
        self.add("Mul", raw, scale, out=out)

    def _quantise_activations(self, states: str, bits: int) -> tuple[str, str]:
        """Returns the activations in FP16, or in uint8 with each token's scale."""
        if bits == 16:
            return self.add("Cast", states, to=TensorProto.FLOAT16), ""
        largest = self.add("ReduceMax", self.add("Abs", states), self.constant([-1]))
        scale = self.add("Mul", self.add("Max", largest, self.constant(1e-12)), self.constant(1 / 127))
        scaled = self.add("Div", states, scale)
        return self.add("QuantizeLinear", scaled, self.constant(1.0), self.constant(np.uint8(128))), scale

    def _store_in_nibbles(self, name: str, table: np.ndarray, fine: list[int]) -> None:
        stored, width = four_bit_table(table, fine), table.shape[1]
        steps = self._unpacked(stored.coarse, width, f"{name}.stored")
        if fine:
            moves = self.add("Sub", self._unpacked(stored.rest, width, f"{name}.rest"), self.constant(7.5))
            indices = self.constant(np.array(fine, np.int32)[:, None], f"{name}.fine")
            indices = self.add("Cast", indices, to=TensorProto.INT64)
            corrections = self.add("Div", moves, self.constant(16.0))
            steps = self.add("ScatterND", steps, indices, corrections, reduction="add")
        row_scales = self.floats(self.constant(stored.row_scales, f"{name}.rows"))
        scaled = self.add("Mul", self.add("Sub", steps, self.constant(7.5)), row_scales)
        self.add("Mul", scaled, self.constant(stored.column_scales, f"{name}.scales"), out=name)

    def _unpacked(self, nibbles: np.ndarray, width: int, name: str) -> str:
        both, base = self.floats(self.constant(nibbles, name)), self.constant(16.0)
        first = self.add("Floor", self.add("Div", both, base))
        joined = self.add("Concat", first, self.add("Sub", both, self.add("Mul", first, base)), axis=1)
        return self.add("Slice", joined, self.constant([0]), self.constant([width]), self.constant([1]))
