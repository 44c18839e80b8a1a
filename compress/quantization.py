"""Rewrites a traced ONNX graph so that each matrix is stored, and perhaps multiplied, in fewer bits."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, numpy_helper
from onnx.helper import make_node, make_opsetid

RUNTIME_DOMAIN = "com.microsoft"
# Without VNNI, x86 adds pairs of 8-bit products in 16 bits. Weights of 7 bits cannot overflow that.
_SAFE_LEVELS = 63


@dataclass(frozen=True)
class Form:
    """How one matrix ships. With `native` it is also multiplied in so many bits, and otherwise in float32.

    Only a table can have 4 bits. Its `fine` rows get 4 more.
    """

    bits: int
    native: bool = False
    fine: tuple[int, ...] = ()


def matrices(graph: onnx.GraphProto) -> dict[str, TensorProto]:
    return {t.name: t for t in graph.initializer if len(t.dims) == 2 and t.data_type == TensorProto.FLOAT}


def multiplied(graph: onnx.GraphProto) -> dict[str, str]:
    """The output of each product of tokens with a matrix, and that matrix."""
    known = matrices(graph)
    transposed = {
        n.output[0]: n.input[0] for n in graph.node if n.op_type == "Transpose" and n.input[0] in known
    }
    products = (node for node in graph.node if node.op_type == "MatMul" and node.input[1] in transposed)
    return {node.output[0]: transposed[node.input[1]] for node in products}


def quantise_graph(model: onnx.ModelProto, forms: Mapping[str, Form], fused: bool = False) -> None:
    """A matrix that `forms` lacks stays in float32. `fused` allows operators that only ONNX Runtime has."""
    graph, rewrite = model.graph, _Rewrite(fused)
    stored, products = matrices(graph), multiplied(graph)
    weights = {name: numpy_helper.to_array(stored[name]) for name, form in forms.items() if form.bits < 32}
    tables = weights.keys() & {node.input[0] for node in graph.node if node.op_type == "Gather"}
    tables -= {*products.values()}
    # The runtime expands these once, as it loads the graph. Those that no node reads are dropped below.
    for name, weight in weights.items():
        rewrite.store(name, weight, forms[name], name in tables)
    for node in graph.node:
        if (name := products.get(node.output[0], "")) in weights and forms[name].native:
            rewrite.product(node.input[0], name, node.output[0], forms[name].bits)
        elif node.op_type == "Gather" and (name := node.input[0]) in tables and forms[name].bits > 4:
            # Only the rows looked up are expanded, so a table stays small in memory too.
            rows = rewrite.add("Gather", f"{name}.stored", node.input[1])
            rewrite.expand(rows, name, forms[name].bits, node.output[0])
        else:
            rewrite.nodes.append(node)
    for place in reversed(range(len(graph.initializer))):
        if graph.initializer[place].name in weights:
            del graph.initializer[place]
    graph.initializer.extend(numpy_helper.from_array(v, name) for name, v in rewrite.constants.items())
    replace_nodes(model, rewrite.nodes)


def quantise(matrix: np.ndarray, levels: int, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Whole numbers within +-`levels`, and the scales, shared along `axis`, that bring them back."""
    scales = np.maximum(np.abs(matrix).max(axis, keepdims=True), 1e-12) / levels
    return np.rint(matrix / scales).astype(np.int8), scales.astype(np.float32)


def replace_nodes(model: onnx.ModelProto, nodes: Iterable[NodeProto]) -> None:
    """Also drops the nodes and weights that no output needs any more, and declares the domains in use."""
    graph = model.graph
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
    versions = {opset.domain: opset.version for opset in model.opset_import}
    model.ClearField("opset_import")
    domains = sorted({"", *(node.domain for node in kept)})
    model.opset_import.extend(make_opsetid(domain, versions.get(domain, 1)) for domain in domains)


class Builder:
    """Collects new nodes and constants. Their names begin with `prefix`."""

    def __init__(self, prefix: str) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: dict[str, np.ndarray] = {}
        self._prefix = prefix

    def add(self, kind: str, *inputs: str, out: str = "", **attributes: Any) -> str:
        out = out or f"{self._prefix}.{len(self.nodes)}"
        self.nodes.append(make_node(kind, inputs, [out], **attributes))
        return out

    def constant(self, value: Any, name: str = "") -> str:
        """A small value needs no name, and is stored once however often it is asked for."""
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        name = name or f"{self._prefix}.{array.dtype}.{array.tolist()}"
        self.constants[name] = array
        return name

    def floats(self, value: str, out: str = "") -> str:
        return self.add("Cast", value, out=out, to=TensorProto.FLOAT)


class _Rewrite(Builder):
    def __init__(self, fused: bool) -> None:
        super().__init__("quantised")
        self._fused = fused
        self._narrowed: dict[tuple[str, int], tuple[str, str]] = {}

    def store(self, name: str, weight: np.ndarray, form: Form, table: bool) -> None:
        """Makes `name` the output of nodes that expand its stored form."""
        if form.bits == 4:
            self._store_in_nibbles(name, weight, list(form.fine))
            return
        if form.bits == 16:
            limit = np.finfo(np.float16).max
            values, scales = weight.clip(-limit, limit).astype(np.float16), np.ones(0)
        else:
            values, scales = quantise(weight, _SAFE_LEVELS if form.native else 127, axis=0 if table else 1)
        self.constant(scales.ravel() if form.native else scales, f"{name}.scales")
        stored = self.constant(values.T if form.native else values, f"{name}.stored")
        # A generator's table is looked up, however it is multiplied.
        self.expand(stored, name, form.bits, f"{name}.turned" if form.native else name)
        if form.native:
            self.add("Transpose", f"{name}.turned", out=name)

    def expand(self, values: str, name: str, bits: int, out: str) -> None:
        if bits == 16:
            self.floats(values, out)
        else:
            self.add("Mul", self.floats(values), f"{name}.scales", out=out)

    def product(self, states: str, name: str, out: str, bits: int) -> None:
        """In int8, with a scale for each token and each output.

        The usual single scale for a whole batch is twice as far from float, and makes a row's result depend
        on the other rows and on its padding.
        """
        if (states, bits) not in self._narrowed:
            self._narrowed[states, bits] = self._narrow(states, bits)
        narrow, scale = self._narrowed[states, bits]
        weight, scales, middle = f"{name}.stored", f"{name}.scales", self.constant(np.uint8(128))
        if bits == 16:
            self.floats(self.add("MatMul", narrow, weight), out)
            return
        if self._fused:
            one = self.constant(1.0)
            raw = self.add("MatMulIntegerToFloat", narrow, weight, one, scales, middle, domain=RUNTIME_DOMAIN)
        else:
            raw = self.add("Mul", self.floats(self.add("MatMulInteger", narrow, weight, middle)), scales)
        self.add("Mul", raw, scale, out=out)

    def _narrow(self, states: str, bits: int) -> tuple[str, str]:
        if bits == 16:
            return self.add("Cast", states, to=TensorProto.FLOAT16), ""
        largest = self.add("ReduceMax", self.add("Abs", states), self.constant([-1]))
        scale = self.add("Mul", self.add("Max", largest, self.constant(1e-12)), self.constant(1 / 127))
        scaled = self.add("Div", states, scale)
        return self.add("QuantizeLinear", scaled, self.constant(1.0), self.constant(np.uint8(128))), scale

    def _store_in_nibbles(self, name: str, table: np.ndarray, fine: list[int]) -> None:
        """Sixteen even steps, with a scale for each column and a one-byte scale for each row."""
        columns = np.maximum(np.sqrt(np.square(table).mean(0)), 1e-12)
        reach = np.abs(table / columns).max(1, keepdims=True) / 8
        columns = columns * max(reach.max(), 1e-12) / 255
        rows = np.ceil(np.abs(table / columns).max(1, keepdims=True) / 8).clip(1, 255)
        exact = table / columns / rows + 8
        coarse = np.floor(exact).clip(0, 15)
        steps = self._nibbles(coarse, f"{name}.stored")
        if fine:
            rest = np.floor(16 * (exact - coarse)[fine]).clip(0, 15)
            moves = self.add("Sub", self._nibbles(rest, f"{name}.rest"), self.constant(7.5))
            places = self.constant(np.array(fine, np.int32)[:, None], f"{name}.fine")
            places = self.add("Cast", places, to=TensorProto.INT64)
            steps = self.add(
                "ScatterND", steps, places, self.add("Div", moves, self.constant(16.0)), reduction="add"
            )
        row_scales = self.floats(self.constant(rows.astype(np.uint8), f"{name}.rows"))
        scaled = self.add("Mul", self.add("Sub", steps, self.constant(7.5)), row_scales)
        self.add("Mul", scaled, self.constant(columns.astype(np.float32), f"{name}.scales"), out=name)

    def _nibbles(self, numbers: np.ndarray, name: str) -> str:
        """Stores a row's first half in the high bits of its bytes, and its second half in the low ones."""
        width = numbers.shape[1]
        high, low = np.split(np.pad(numbers, ((0, 0), (0, width % 2))).astype(np.uint8), 2, axis=1)
        both, base = self.floats(self.constant(high * 16 + low, name)), self.constant(16.0)
        first = self.add("Floor", self.add("Div", both, base))
        joined = self.add("Concat", first, self.add("Sub", both, self.add("Mul", first, base)), axis=1)
        return self.add("Slice", joined, self.constant([0]), self.constant([width]), self.constant([1]))
