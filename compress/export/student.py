"""A student's forward pass, written out in ONNX. Each export is checked against the module itself.

Torch's exporter would take ten seconds for what takes this a hundredth, and adds guards against NaN that
cost a tiny model much of its speed.
"""

from collections.abc import Sequence

import numpy as np
import onnx

from compress.export.mixers import attention, write_mixer
from compress.export.writer import Axes, Writer
from compress.model.embeddings import Embeddings
from compress.model.heads import Head
from compress.model.mixers import MASKED
from compress.model.mixers.attention import LearnedBias
from compress.model.stack import FeedForward, Residual, Stack
from compress.model.student import Student

INPUTS = IDS, MASK, SEGMENTS = "input_ids", "attention_mask", "token_type_ids"
_TOKENS: Axes = ("rows", "length")


def student_graph(student: Student, layers: Sequence[int] = (), fused: bool = False) -> onnx.ModelProto:
    """The outputs are `logits`, then `hidden_<layer>` for each of `layers`."""
    graph, config = Writer(student, fused), student.config
    hidden = encoded(graph, student)
    answers = _TOKENS if config.task.per_token else _TOKENS[:1]
    outputs = {"logits": (_head(graph, student.head, hidden[-1]), (*answers, config.outputs))}
    outputs |= {f"hidden_{layer}": (hidden[layer], (*_TOKENS, config.hidden_size)) for layer in layers}
    return graph.model(dict.fromkeys(INPUTS[: 2 + config.task.pairs], _TOKENS), outputs)


def encoded(graph: Writer, student: Student) -> list[str]:
    """The encoder's hidden states."""
    vectors = graph.layer(student.embeddings.tokens, IDS)
    return _stack(
        graph, student.encoder, embedded(graph, student, student.embeddings, vectors, graph.places(IDS))
    )


def embedded(graph: Writer, student: Student, embeddings: Embeddings, vectors: str, places: str) -> str:
    add, pairs = graph.add, student.config.task.pairs
    if embeddings.segments is not None:
        vectors = add(
            "Add", vectors, graph.layer(embeddings.segments, SEGMENTS if pairs else graph.constant([0]))
        )
    if embeddings.positions is not None:
        vectors = add("Add", vectors, graph.layer(embeddings.positions, places))
    elif embeddings.sinusoidal:
        columns = np.arange(size := student.config.embedding_size)
        rates = graph.constant(np.float32(10_000.0 ** (-(columns - columns % 2) / size)), "rates")
        angles, even = add("Mul", graph.numbers(places, 1), rates), columns % 2 == 0
        waves = add("Where", graph.constant(even, "even"), add("Sin", angles), add("Cos", angles))
        vectors = add("Add", vectors, waves)
    return graph.layer(embeddings.projection, graph.layer(embeddings.norm, vectors))


def _stack(graph: Writer, stack: Stack, states: str) -> list[str]:
    hidden, other = [states], states
    for step in stack.passes:
        for block in (stack.mixers[step.mixer], stack.ffns[step.ffn]):
            if stack.reversible:
                other, states = states, graph.add("Add", other, _change(graph, block, states))
            elif block.layer is not None:
                states = after(graph, block, states, _change(graph, block, states, stack.learned))
        hidden.append(graph.add("Mean", other, states) if stack.reversible else states)
    return [*hidden[:-1], graph.layer(stack.norm, hidden[-1])]


def before(graph: Writer, block: Residual, states: str) -> str:
    return graph.layer(block.norm, states) if block.pre_norm else states


def after(graph: Writer, block: Residual, states: str, change: str) -> str:
    states = graph.add("Add", states, change)
    return states if block.pre_norm else graph.layer(block.norm, states)


def fed_forward(graph: Writer, layer: FeedForward, states: str) -> str:
    inner = graph.layer(layer.activation, graph.layer(layer.up, states))
    return graph.layer(
        layer.down, graph.add("Mul", inner, graph.layer(layer.gate, states)) if layer.gate else inner
    )


def _change(graph: Writer, block: Residual, states: str, learned: LearnedBias | None = None) -> str:
    layer, states = block.layer, before(graph, block, states)
    if isinstance(layer, FeedForward):
        return fed_forward(graph, layer, states)
    return (
        attention(layer, graph, states, MASK, learned) if learned else write_mixer(layer, graph, states, MASK)
    )


def _head(graph: Writer, head: Head, states: str) -> str:
    add, pooled = graph.add, not head.task.per_token
    states = _pool(graph, states, head.pooling) if pooled else states
    for layer in (head.pooler, head.activation, head.classifier):
        states = graph.layer(layer, states, pooled)
    if not head.task.normalised:
        return states
    squares = add("ReduceSumSquare", states, graph.constant([-1]))
    return add("Div", states, add("Sqrt", add("Add", squares, graph.constant(1e-12))))


def _pool(graph: Writer, states: str, pooling: str) -> str:
    add, one, along = graph.add, graph.constant(1.0), graph.constant([1])
    if pooling == "first":
        return add("Gather", states, graph.constant(0), axis=1)
    weights = graph.numbers(MASK, 2)
    if pooling == "max":
        lowered = add("Add", states, add("Mul", add("Sub", one, weights), graph.constant(MASKED)))
        return add("ReduceMax", lowered, along, keepdims=0)
    total, count = (
        add("ReduceSum", each, along, keepdims=0) for each in (add("Mul", states, weights), weights)
    )
    return add("Div", total, add("Max", count, one))
