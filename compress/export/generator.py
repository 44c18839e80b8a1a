"""Writes a generator's decoding step in ONNX, for `compress.runtime.decoding`. See docs/generation.md.

The encoder and the decoder are one graph, so that their table is stored once. The encoder is under an If,
and runs only in the first step.
"""

from collections.abc import Iterable

import onnx
from onnx import NodeProto, TensorProto, helper
from torch import nn

from compress.export import mixers
from compress.export.student import IDS, MASK, after, before, embed, encode, feed_forward
from compress.export.writer import TO_THE_END, Axes, GraphWriter
from compress.model.mixers.attention import SelfAttention
from compress.model.mixers.conv_attention import ConvAttention
from compress.model.mixers.convolution import Convolution
from compress.model.student import Student
from compress.runtime.decoding import NEW_IDS, PAST, PRESENT, START

# A placeholder for the If, while the graph is flat for quantising: input 0 in the first step, then input 1.
_AT_FIRST = "AtFirst"


class _Step:
    """Writes one step's graph. `past` declares a cached input, and `keep` its value for the next step."""

    def __init__(self, student: Student) -> None:
        self.student = student
        self.graph = GraphWriter(student, fused=False)
        self.pasts: dict[str, Axes] = {}
        self.presents: dict[str, tuple[str, Axes]] = {}
        add, constant = self.graph.add, self.graph.constant
        end = add("Add", START, add("Gather", add("Shape", NEW_IDS), constant(1)))
        self.new, self.seen = (add("Range", first, end, constant(1)) for first in (START, constant(0)))

    def past(self, *axes: str | int) -> str:
        name = f"{PAST}{len(self.pasts)}"
        self.pasts[name] = ("rows", *axes)
        return name

    def keep(self, past: str, value: str) -> str:
        axes = tuple(f"{axis}_now" if axis in ("written", "read") else axis for axis in self.pasts[past])
        self.presents[past.replace(PAST, PRESENT)] = value, axes
        return value

    def keys_and_values(self, mixer: SelfAttention, states: str, length: str) -> list[tuple[str, str]]:
        """Returns, for keys and for values, those of `states` and the input that has the earlier ones."""
        graph = self.graph
        heads, size = mixer.head_count, mixer.head_size
        key, value = (graph.layer(layer, states) for layer in (mixer.key, mixer.value))
        return [
            (mixers.split_heads(mixer, graph, key, as_keys=True), self.past(heads, size, length)),
            (mixers.split_heads(mixer, graph, value), self.past(heads, length, size)),
        ]

    def source(self) -> list[list[str]]:
        """Encodes the source, and returns the keys and values of each stored cross-attention."""
        states = encode(self.graph, self.student)[-1] if self.student.config.task.has_source else ""
        pairs = [self.keys_and_values(each.layer, states, "read") for each in self.student.decoder.crosses]
        return [
            [self.keep(old, self.graph.add(_AT_FIRST, new, old)) for new, old in keys_and_values]
            for keys_and_values in pairs
        ]

    def attend(self, mixer: SelfAttention, states: str, key: str, value: str, added: str) -> str:
        query = mixers.split_heads(mixer, self.graph, self.graph.layer(mixer.query, states))
        return mixers.attend(mixer, self.graph, query, key, value, added)

    def mix(self, mixer: nn.Module, states: str) -> str:
        graph, add, constant = self.graph, self.graph.add, self.graph.constant
        if isinstance(mixer, ConvAttention):
            states = add("Add", states, self.mix(mixer.local, states))
        if isinstance(mixer, SelfAttention):
            both = zip(self.keys_and_values(mixer, states, "written"), (3, 2), strict=True)
            key, value = (self.keep(old, add("Concat", old, new, axis=axis)) for (new, old), axis in both)
            learned = self.student.decoder.learned
            added = mixers.score_bias(mixer, graph, constant(0.0), self.new, self.seen, learned)
            return self.attend(mixer, states, key, value, added)
        if isinstance(mixer, Convolution):
            reach = -mixer.offsets[0]
            if not reach:
                return mixers.convolve(mixer, graph, states)
            old = self.past(reach, self.student.config.hidden_size)
            joined = add("Concat", old, states, axis=1)
            self.keep(old, graph.slice(joined, -reach, TO_THE_END, axis=1))
            return mixers.convolve(mixer, graph, joined)
        assert isinstance(mixer, mixers.Recurrent)
        count = 2 if isinstance(mixer.cells[0], nn.LSTM) else 1
        cached = [self.past(mixer.output.in_features) for _ in range(count)]
        carried = [add("Unsqueeze", old, constant([0])) for old in cached]
        change, *lasts = mixers.run_recurrent(mixer, graph, states, "", *carried)
        for old, last in zip(cached, lasts, strict=True):
            self.keep(old, add("Squeeze", last, constant([0])))
        return change

    def logits(self) -> str:
        student, graph, decoder = self.student, self.graph, self.student.decoder
        source = self.source()
        tokens, head = student.embeddings.tokens, student.next_token
        embeddings = student.decoder_embeddings if source else student.embeddings
        states = embed(graph, student, embeddings, graph.layer(tokens, NEW_IDS), self.new)
        for step in decoder.passes:
            mixer, ffn = decoder.mixers[step.mixer], decoder.ffns[step.ffn]
            if mixer.layer is not None:
                states = after(graph, mixer, states, self.mix(mixer.layer, before(graph, mixer, states)))
            if step.cross is not None:
                cross, (key, value) = decoder.crosses[step.cross], source[step.cross]
                padding = mixers.padding_bias(graph, MASK)
                change = self.attend(cross.layer, before(graph, cross, states), key, value, padding)
                states = after(graph, cross, states, change)
            states = after(graph, ffn, states, feed_forward(graph, ffn.layer, before(graph, ffn, states)))
        table = graph.once("Transpose", graph.weight((head.own or tokens).get_parameter("weight")))
        logits = graph.add("MatMul", graph.layer(head.narrow, graph.layer(decoder.norm, states)), table)
        return logits if head.bias is None else graph.add("Add", logits, graph.weight(head.bias))


def generator_graph(student: Student) -> onnx.ModelProto:
    """Returns a generator's float graph, which can run only after `encode_only_once`."""
    step = _Step(student)
    config = student.config
    outputs = {"logits": (step.logits(), ("rows", "new", config.vocab_size))}
    inputs: dict[str, Axes] = dict.fromkeys((IDS, MASK) if config.task.has_source else (), ("rows", "length"))
    inputs |= {NEW_IDS: ("rows", "new"), START: ()}
    return step.graph.model(inputs, outputs | step.presents, step.pasts)


def encode_only_once(model: onnx.ModelProto) -> None:
    """Moves under an If all that only the first step needs. Weights stay outside, to be expanded once."""
    graph = model.graph
    if all(node.op_type != _AT_FIRST for node in graph.node):
        return
    nodes = [NodeProto.FromString(node.SerializeToString()) for node in graph.node]
    forks = [node for node in nodes if node.op_type == _AT_FIRST]
    always, varies = {output.name for output in graph.output}, {value.name for value in graph.input}
    for node in reversed(nodes):
        if node.op_type != _AT_FIRST and always.intersection(node.output):
            always.update(node.input)
    inside, outside = list[NodeProto](), list[NodeProto]()
    for node in nodes:
        if varies.intersection(node.input):
            varies.update(node.output)
        only_at_first = node.output[0] in varies and not always.intersection(node.output)
        (inside if only_at_first else outside).append(node)

    def subgraph(name: str, body: Iterable[NodeProto], index: int) -> onnx.GraphProto:
        ends = [helper.make_node("Identity", [fork.input[index]], [name + fork.output[0]]) for fork in forks]
        results = [helper.make_tensor_value_info(end.output[0], TensorProto.FLOAT, None) for end in ends]
        return helper.make_graph([*body, *ends], name, [], results)

    begun = helper.make_node("Cast", [START], ["begun"], to=TensorProto.BOOL)
    later, first = subgraph("kept_", (), 1), subgraph("read_", inside, 0)
    results = [fork.output[0] for fork in forks]
    choice = helper.make_node("If", ["begun"], results, then_branch=later, else_branch=first)
    at = outside.index(forks[0])
    graph.ClearField("node")
    graph.node.extend([*outside[:at], begun, choice, *outside[at + len(forks) :]])
