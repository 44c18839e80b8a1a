"""A student's attention is traced as one node. This spells it out, in standard operators or a fused one."""

import onnx
from onnx import NodeProto, numpy_helper
from onnx.helper import get_attribute_value

from compress.model.mixers import TRACED_DOMAIN
from compress.quantization import RUNTIME_DOMAIN, Builder, replace_nodes


def spell_out_attention(model: onnx.ModelProto, fused: bool) -> None:
    builder, squares = Builder("attention"), dict[str, str]()
    for node in model.graph.node:
        if node.domain != TRACED_DOMAIN:
            builder.nodes.append(node)
            continue
        sizes = {attribute.name: get_attribute_value(attribute) for attribute in node.attribute}
        if not fused:
            _standard(builder, node, sizes["heads"], sizes["head_size"])
            continue
        *vectors, added = node.input
        if added not in squares:
            squares[added] = _square(builder, added)
        inputs = (*vectors, "", "", squares[added])
        builder.add(
            "MultiHeadAttention", *inputs, out=node.output[0], domain=RUNTIME_DOMAIN, num_heads=sizes["heads"]
        )
    model.graph.initializer.extend(numpy_helper.from_array(v, name) for name, v in builder.constants.items())
    replace_nodes(model, builder.nodes)


def _standard(builder: Builder, node: NodeProto, heads: int, head_size: int) -> None:
    add, apart = builder.add, builder.constant([0, 0, heads, head_size])
    query, key, value = (
        add("Transpose", add("Reshape", vectors, apart), perm=order)
        for vectors, order in zip(node.input, ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]), strict=False)
    )
    scores = add("Mul", add("MatMul", query, key), builder.constant(head_size**-0.5))
    mixed = add("MatMul", add("Softmax", add("Add", scores, node.input[3]), axis=-1), value)
    together = builder.constant([0, 0, heads * head_size])
    add("Reshape", add("Transpose", mixed, perm=[0, 2, 1, 3]), together, out=node.output[0])


def _square(builder: Builder, added: str) -> str:
    """The fused operator needs a row of biases for each query, and padding alone gives one for all."""
    length = builder.add("Shape", added, start=3)
    return builder.add("Expand", added, builder.add("Concat", length, length, axis=0))
