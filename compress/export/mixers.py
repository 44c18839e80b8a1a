"""Each mixer of `compress.model.mixers`, in ONNX."""

from functools import singledispatch

from torch import nn

from compress.export.writer import Writer
from compress.model.mixers import MASKED, SelfAttention
from compress.quantization import RUNTIME_DOMAIN


@singledispatch
def write_mixer(mixer: nn.Module, graph: Writer, states: str, mask: str) -> str:
    raise TypeError(f"{type(mixer).__name__} has no ONNX form")


@write_mixer.register
def _attention(mixer: SelfAttention, graph: Writer, states: str, mask: str) -> str:
    add, heads, added = graph.add, mixer.query.out_features // mixer.head_size, _added(mixer, graph, mask)
    vectors = [graph.layer(layer, states) for layer in (mixer.query, mixer.key, mixer.value)]
    if graph.fused:
        # This operator needs a row of biases for each query, and padding alone gives one for all.
        length = graph.once("Shape", mask, start=1)
        square = graph.once("Expand", added, graph.once("Concat", length, length, axis=0))
        mixed = add("MultiHeadAttention", *vectors, "", "", square, domain=RUNTIME_DOMAIN, num_heads=heads)
        return graph.layer(mixer.output, mixed)
    query, key, value = (
        add("Transpose", add("Reshape", each, graph.constant([0, 0, heads, mixer.head_size])), perm=order)
        for each, order in zip(vectors, ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]), strict=True)
    )
    scores = add("Mul", add("MatMul", query, key), graph.constant(mixer.head_size**-0.5))
    mixed = add("MatMul", add("Softmax", add("Add", scores, added), axis=-1), value)
    together = graph.constant([0, 0, heads * mixer.head_size])
    return graph.layer(mixer.output, add("Reshape", add("Transpose", mixed, perm=[0, 2, 1, 3]), together))


def _added(mixer: SelfAttention, graph: Writer, mask: str) -> str:
    """All that is added to the scores. Mixers with the same biases share it."""
    once = graph.once
    padding = once("Mul", once("Sub", graph.constant(1.0), graph.numbers(mask, 1, 2)), graph.constant(MASKED))
    if not mixer.biases.numel():
        return padding
    slope, offset, ahead = map(graph.constant, mixer.biases.cpu().numpy())
    distance = once("Sub", graph.numbers(graph.places(mask)), graph.numbers(graph.places(mask), 1))
    far = once("Mul", slope, once("Abs", once("Sub", distance, offset)))
    later = once("Mul", ahead, graph.numbers(once("Greater", distance, graph.constant(0.0))))
    return once("Sub", padding, once("Add", far, later))
