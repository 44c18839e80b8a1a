"""Writes each mixer of `compress.model.mixers` in ONNX."""

from typing import Any

import torch
from onnx import TensorProto
from onnx.helper import make_node
from torch import Tensor, nn

from compress.export.writer import TO_THE_END, GraphWriter
from compress.model.mixers.attention import MASKED, LearnedBias, SelfAttention
from compress.model.mixers.conv_attention import ConvAttention
from compress.model.mixers.convolution import Convolution, Depthwise, Gated, Separable
from compress.model.mixers.hashed import SELF_PENALTY, HashedAttention
from compress.model.mixers.recurrent import Recurrent
from compress.quantization import RUNTIME_DOMAIN


def write_mixer(
    mixer: nn.Module, graph: GraphWriter, states: str, mask: str, learned: LearnedBias | None
) -> str:
    """Writes any mixer's forward pass, and returns the change to the states."""
    match mixer:
        case ConvAttention():
            local = write_mixer(mixer.local, graph, states, mask, None)
            return _attention(mixer, graph, graph.add("Add", states, local), mask, learned)
        case SelfAttention():
            return _attention(mixer, graph, states, mask, learned)
        case HashedAttention():
            return _hashed(mixer, graph, states, mask)
        case Recurrent():
            lengths = graph.once("ReduceSum", mask, graph.constant([1]), keepdims=0)
            return run_recurrent(mixer, graph, states, graph.once("Cast", lengths, to=TensorProto.INT32))[0]
        case Convolution():
            masked = graph.add("Mul", states, graph.as_floats(mask, 2))
            pads = graph.constant([0, -mixer.offsets[0], 0, 0, mixer.offsets[-1], 0])
            return convolve(mixer, graph, graph.add("Pad", masked, pads))
    raise TypeError(f"{type(mixer).__name__} has no ONNX form")


def _attention(
    mixer: SelfAttention, graph: GraphWriter, states: str, mask: str, learned: LearnedBias | None
) -> str:
    positions = graph.positions(mask)
    added = score_bias(mixer, graph, padding_bias(graph, mask), positions, positions, learned)
    vectors = [graph.layer(layer, states) for layer in (mixer.query, mixer.key, mixer.value)]
    if graph.fused:
        # This operator needs a row of biases for each query, and padding alone gives one for all.
        length = graph.once("Shape", mask, start=1)
        square = graph.once("Expand", added, graph.once("Concat", length, length, axis=0))
        inputs = (*vectors, "", "", square)
        mixed = graph.add("MultiHeadAttention", *inputs, domain=RUNTIME_DOMAIN, num_heads=mixer.head_count)
        return graph.layer(mixer.output, mixed)
    query, key, value = (split_heads(mixer, graph, each, as_keys=n == 1) for n, each in enumerate(vectors))
    return attend(mixer, graph, query, key, value, added)


def split_heads(mixer: SelfAttention, graph: GraphWriter, vectors: str, as_keys: bool = False) -> str:
    """Reshapes to [B, A, L, D], or for keys to [B, A, D, L]."""
    shape = graph.constant([0, 0, mixer.head_count, mixer.head_size])
    order = [0, 2, 3, 1] if as_keys else [0, 2, 1, 3]
    return graph.add("Transpose", graph.add("Reshape", vectors, shape), perm=order)


def attend(mixer: SelfAttention, graph: GraphWriter, query: str, key: str, value: str, added: str) -> str:
    add = graph.add
    scores = add("Mul", add("MatMul", query, key), graph.constant(mixer.head_size**-0.5))
    mixed = add("MatMul", add("Softmax", add("Add", scores, added), axis=-1), value)
    together = graph.constant([0, 0, mixer.query.out_features])
    return graph.layer(mixer.output, add("Reshape", add("Transpose", mixed, perm=[0, 2, 1, 3]), together))


def padding_bias(graph: GraphWriter, mask: str) -> str:
    is_padding = graph.once("Sub", graph.constant(1.0), graph.as_floats(mask, 1, 2))
    return graph.once("Mul", is_padding, graph.constant(MASKED))


def score_bias(
    mixer: SelfAttention, graph: GraphWriter, added: str, queries: str, keys: str, learned: LearnedBias | None
) -> str:
    """Adds the causal mask and position biases to `added`. Mixers with the same biases share the nodes."""
    once, constant = graph.once, graph.constant
    distance = once("Sub", graph.as_floats(keys), graph.as_floats(queries, 1))
    if mixer.causal:
        added = once("Add", added, once("Mul", _is_later(graph, distance), constant(MASKED)))
    if learned is not None:
        # With three axes it is no matrix, and stays in float.
        table = graph.weight(learned.table.weight, learned.buckets.cpu()[None])
        far = float(learned.farthest)
        row = once("Add", once("Clip", distance, constant(-far), constant(far)), constant(far))
        rows = once("Gather", table, once("Cast", row, to=TensorProto.INT64), axis=1)
        added = once("Add", added, once("Transpose", rows, perm=[0, 3, 1, 2]))
    return once("Sub", added, _penalty(graph, distance, mixer.biases)) if mixer.biases.numel() else added


def _penalty(graph: GraphWriter, distance: str, biases: Tensor) -> str:
    once = graph.once
    slope, offset, ahead = map(graph.constant, biases.cpu().numpy())
    far = once("Mul", slope, once("Abs", once("Sub", distance, offset)))
    return once("Add", far, once("Mul", ahead, _is_later(graph, distance)))


def _is_later(graph: GraphWriter, distance: str) -> str:
    return graph.as_floats(graph.once("Greater", distance, graph.constant(0.0)))


def run_recurrent(
    mixer: Recurrent, graph: GraphWriter, states: str, lengths: str, *carried: str
) -> list[str]:
    """Writes an LSTM or a GRU. Returns the change, then the last of each `carried` state, [1, B, width]."""
    add, is_lstm = graph.add, isinstance(mixer.cells[0], nn.LSTM)
    # ONNX has the gates in another order than torch.
    gates = [0, 3, 1, 2] if is_lstm else [1, 0, 2]
    width = mixer.output.in_features // len(mixer.cells)
    rows = torch.arange(len(gates) * width).view(-1, width)[gates].flatten()

    def stacked(*names: str) -> str:
        parts = [graph.weight(cell.get_parameter(f"{n}_l0"), rows) for cell in mixer.cells for n in names]
        shape = [len(mixer.cells), -1] if len(names) > 1 else [len(mixer.cells), len(rows), -1]
        return graph.once("Reshape", graph.once("Concat", *parts, axis=0), graph.constant(shape))

    mixed = add(
        "LSTM" if is_lstm else "GRU",
        add("Transpose", states, perm=[1, 0, 2]),
        *(stacked("weight_ih"), stacked("weight_hh"), stacked("bias_ih", "bias_hh")),
        lengths,
        *carried,
        direction="forward" if len(mixer.cells) == 1 else "bidirectional",
        hidden_size=width,
        **dict[str, Any]({} if is_lstm else {"linear_before_reset": 1}),
    )
    lasts = [f"{mixed}.{n}" for n in range(len(carried))]
    graph.nodes[-1].output.extend(lasts)
    joined = add("Reshape", add("Transpose", mixed, perm=[2, 0, 1, 3]), graph.constant([0, 0, -1]))
    return [graph.layer(mixer.output, joined), *lasts]


def convolve(mixer: Convolution, graph: GraphWriter, padded: str) -> str:
    """Writes a convolution over states that are already `padded` as far as its taps reach."""
    add, first, last = graph.add, mixer.offsets[0], mixer.offsets[-1]
    taps = [graph.slice(padded, n - first, n - last or TO_THE_END, axis=1) for n in mixer.offsets]
    if isinstance(mixer, Depthwise):
        columns = graph.once("Transpose", graph.weight(mixer.depthwise.weight))
        weights = (graph.once("Gather", columns, graph.constant(tap)) for tap in range(len(taps)))
        products = [add("Mul", *pair) for pair in zip(taps, weights, strict=True)]
        inputs = add("Add", add("Sum", *products), graph.weight(mixer.depthwise.bias))
        if not isinstance(mixer, Separable):
            return inputs
    else:
        inputs = add("Concat", *taps, axis=2)
    filtered = graph.layer(mixer.get_submodule("filters"), inputs)
    if not isinstance(mixer, Gated):
        return graph.layer(mixer.get_submodule("output"), add("Relu", filtered))
    half = mixer.filters.out_features // 2
    values, gates = (graph.slice(filtered, start, start + half, axis=2) for start in (0, half))
    return add("Mul", values, add("Sigmoid", gates))


def _hashed(mixer: HashedAttention, graph: GraphWriter, states: str, mask: str) -> str:
    """Writes LSH attention for all rounds at once: [B, A, R * L, D] is chunked to [B, A, R, chunks, C, D]."""
    add, once, constant = graph.add, graph.once, graph.constant
    heads, (rounds, size, _) = mixer.heads, mixer.rotations.shape
    length = once("Shape", mask, start=1)
    chunk = once("Min", length, constant([mixer.chunk]))
    spare = once("Mod", once("Neg", length), chunk)
    pads, whole = once("Concat", constant([0]), spare, axis=0), once("Add", length, spare)
    real, padded = once("Pad", mask, pads, "", constant([1])), add("Pad", states, pads, "", constant([1]))

    def project(layer: nn.Module) -> str:
        split = add("Reshape", graph.layer(layer, padded), constant([0, 0, heads, size]))
        return add("Transpose", split, perm=[0, 2, 1, 3])

    def argsort(keys: str) -> str:
        """Sorts [B, A, R, L] along its last axis. Equal keys keep their order."""
        graph.nodes.append(make_node("TopK", [keys, whole], [f"{keys}.sorted", f"{keys}.order"], largest=0))
        return f"{keys}.order"

    def in_chunks(values: str, *rest: int) -> str:
        shape = (constant([0, 0, rounds, -1]), chunk, *([constant(list(rest))] if rest else []))
        return add("Reshape", values, once("Concat", *shape, axis=0))

    def with_earlier(chunks: str, fill: float = 0.0) -> str:
        # One Pad could also drop the last chunk, but ONNX Runtime 1.17 gives garbage if that is the only one.
        longer = add("Pad", chunks, constant([1, 0]), constant(fill), constant([3]))
        earlier = graph.slice(longer, 0, -1, axis=3)
        return add("Concat", earlier, chunks, axis=4)

    query, value = project(mixer.query), project(mixer.value)
    spread = once("Concat", constant([1, heads, rounds]), whole, axis=0)
    is_real = once("Expand", graph.as_floats(real, 1, 2), spread)
    buckets = constant(0.0)
    if mixer.buckets > 1:
        rotated = add("MatMul", add("Unsqueeze", query, constant([2])), graph.weight(mixer.rotations))
        directions = add("Concat", rotated, add("Neg", rotated), axis=-1)
        buckets = graph.as_floats(add("ArgMax", directions, axis=-1, keepdims=0))
    is_padding = once("Sub", constant(1.0), is_real)
    order = argsort(add("Max", buckets, once("Mul", is_padding, constant(float(mixer.buckets)))))
    flat = add("Reshape", order, constant([0, 0, -1, 1]))
    query, value = (in_chunks(add("GatherND", each, flat, batch_dims=2), size) for each in (query, value))
    key = graph.unit_length(query)
    scores = add("MatMul", query, add("Transpose", with_earlier(key), perm=[0, 1, 2, 3, 5, 4]))

    def for_keys(values: str, fill: float) -> str:
        return add("Unsqueeze", with_earlier(values, fill), constant([4]))

    positions = in_chunks(graph.as_floats(order))
    distance = add("Sub", for_keys(positions, -1.0), add("Unsqueeze", positions, constant([5])))
    scores = add("Add", scores, for_keys(in_chunks(once("Mul", is_padding, constant(MASKED))), MASKED))
    is_itself = add("Equal", distance, constant(0.0))
    scores = add("Add", scores, add("Where", is_itself, constant(SELF_PENALTY), constant(0.0)))
    if mixer.biases.numel():
        scores = add("Sub", scores, _penalty(graph, distance, mixer.biases[..., None, None]))
    top = add("ReduceMax", scores, constant([-1]))
    weights = add("Exp", add("Max", add("Sub", scores, top), constant(-60.0)))
    total = add("ReduceSum", weights, constant([-1]))
    mixed = add("Div", add("MatMul", weights, with_earlier(value)), total)
    sums = add("Add", top, add("Log", total))
    back = add("Unsqueeze", argsort(order), constant([-1]))
    mixed, sums = (
        add("GatherND", add("Reshape", each, constant([0, 0, 0, -1, width])), back, batch_dims=3)
        for each, width in ((mixed, size), (sums, 1))
    )
    mixed = add("ReduceSum", add("Mul", mixed, add("Softmax", sums, axis=2)), constant([2]), keepdims=0)
    joined = add("Reshape", add("Transpose", mixed, perm=[0, 2, 1, 3]), constant([0, 0, heads * size]))
    return graph.layer(mixer.output, add("Slice", joined, constant([0]), length, constant([1])))
