"""A generator's step, written out in ONNX, for `compress.runtime.steps`. docs/generation.md has its inputs.

The encoder and the decoder are one graph, so that their table is stored once. The encoder is under an If,
and runs only in the first step.
"""

from collections.abc import Iterable

import onnx
from onnx import NodeProto, TensorProto, helper
from torch import nn

from compress.export import mixers
from compress.export.student import IDS, MASK, after, before, embedded, encoded, fed_forward
from compress.export.writer import Axes, Writer
from compress.model.mixers.attention import SelfAttention
from compress.model.mixers.convolution import Convolution
from compress.model.student import Student
from compress.runtime.steps import NEW_IDS, PAST, PRESENT, START

# Stands for the If while the graph is flat, to be quantised: its first input at first, and then its second.
_AT_FIRST = "AtFirst"


class _Step:
    """Each `keep` declares a tensor that one step hands to the next."""

    def __init__(self, student: Student) -> None:
        self.student, self.graph = student, Writer(student, fused=False)
        self.pasts, self.presents = dict[str, Axes](), dict[str, tuple[str, Axes]]()
        add, constant = self.graph.add, self.graph.constant
        end = add("Add", START, add("Gather", add("Shape", NEW_IDS), constant(1)))
        self.new, self.seen = (add("Range", first, end, constant(1)) for first in (START, constant(0)))

    def past(self, *axes: str | int) -> str:
        self.pasts[name := f"{PAST}{len(self.pasts)}"] = ("rows", *axes)
        return name

    def keep(self, past: str, value: str) -> str:
        axes = tuple(f"{axis}_now" if axis in ("written", "read") else axis for axis in self.pasts[past])
        self.presents[past.replace(PAST, PRESENT)] = value, axes
        return value

    def pair(self, mixer: SelfAttention, states: str, length: str) -> list[tuple[str, str]]:
        """For keys and for values: those of `states`, and the input with those of earlier steps."""
        graph, size = self.graph, mixer.head_size
        heads = mixer.query.out_features // size
        key, value = (graph.layer(layer, states) for layer in (mixer.key, mixer.value))
        return [
            (mixers.in_heads(mixer, graph, key, as_keys=True), self.past(heads, size, length)),
            (mixers.in_heads(mixer, graph, value), self.past(heads, length, size)),
        ]

    def source(self) -> list[list[str]]:
        """The keys and values of each stored cross-attention."""
        states = encoded(self.graph, self.student)[-1] if self.student.config.task.has_source else ""
        pairs = [self.pair(cross.layer, states, "read") for cross in self.student.decoder.crosses]
        return [[self.keep(old, self.graph.add(_AT_FIRST, new, old)) for new, old in pair] for pair in pairs]

    def attended(self, mixer: SelfAttention, states: str, key: str, value: str, added: str) -> str:
        query = mixers.in_heads(mixer, self.graph, self.graph.layer(mixer.query, states))
        return mixers.attend(mixer, self.graph, query, key, value, added)

    def mixed(self, mixer: nn.Module, states: str) -> str:
        graph, add, constant = self.graph, self.graph.add, self.graph.constant
        if isinstance(mixer, SelfAttention):
            both = zip(self.pair(mixer, states, "written"), (3, 2), strict=True)
            key, value = (self.keep(old, add("Concat", old, new, axis=axis)) for (new, old), axis in both)
            learned = self.student.decoder.learned
            added = mixers.score_bias(mixer, graph, constant(0.0), self.new, self.seen, learned)
            return self.attended(mixer, states, key, value, added)
        if isinstance(mixer, Convolution):
            if not (reach := -mixer.offsets[0]):
                return mixers.convolve(mixer, graph, states)
            joined = add("Concat", old := self.past(reach, self.student.config.hidden_size), states, axis=1)
            self.keep(old, add("Slice", joined, *(constant([n]) for n in (-reach, 2**31, 1))))
            return mixers.convolve(mixer, graph, joined)
        assert isinstance(mixer, mixers.Recurrent)
        olds = [self.past(mixer.output.in_features) for _ in range(1 + isinstance(mixer.cells[0], nn.LSTM))]
        change, *lasts = mixers.recur(
            mixer, graph, states, "", *(add("Unsqueeze", n, constant([0])) for n in olds)
        )
        for old, last in zip(olds, lasts, strict=True):
            self.keep(old, add("Squeeze", last, constant([0])))
        return change

    def logits(self) -> str:
        student, graph, decoder, source = self.student, self.graph, self.student.decoder, self.source()
        tokens, head = student.embeddings.tokens, student.next_token
        embeddings = student.decoder_embeddings if source else student.embeddings
        states = embedded(graph, student, embeddings, graph.layer(tokens, NEW_IDS), self.new)
        for step in decoder.passes:
            mixer, ffn = decoder.mixers[step.mixer], decoder.ffns[step.ffn]
            if mixer.layer is not None:
                states = after(graph, mixer, states, self.mixed(mixer.layer, before(graph, mixer, states)))
            if step.cross is not None:
                cross, (key, value) = decoder.crosses[step.cross], source[step.cross]
                padding = mixers.padding_bias(graph, MASK)
                change = self.attended(cross.layer, before(graph, cross, states), key, value, padding)
                states = after(graph, cross, states, change)
            states = after(graph, ffn, states, fed_forward(graph, ffn.layer, before(graph, ffn, states)))
        table = graph.once("Transpose", graph.weight((head.own or tokens).get_parameter("weight")))
        logits = graph.add("MatMul", graph.layer(head.narrow, graph.layer(decoder.norm, states)), table)
        return logits if head.bias is None else graph.add("Add", logits, graph.weight(head.bias))


def generator_graph(student: Student) -> onnx.ModelProto:
    """It runs only after `branch`."""
    step, config = _Step(student), student.config
    outputs = {"logits": (step.logits(), ("rows", "new", config.vocab_size))}
    inputs: dict[str, Axes] = dict.fromkeys((IDS, MASK) if config.task.has_source else (), ("rows", "length"))
    inputs |= {NEW_IDS: ("rows", "new"), START: ()}
    return step.graph.model(inputs, outputs | step.presents, step.pasts)


def branch(model: onnx.ModelProto) -> None:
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

    def side(name: str, body: Iterable[NodeProto], place: int) -> onnx.GraphProto:
        ends = [helper.make_node("Identity", [fork.input[place]], [name + fork.output[0]]) for fork in forks]
        results = [helper.make_tensor_value_info(end.output[0], TensorProto.FLOAT, None) for end in ends]
        return helper.make_graph([*body, *ends], name, [], results)

    choice = [
        helper.make_node("Cast", [START], ["begun"], to=TensorProto.BOOL),
        helper.make_node(
            "If",
            ["begun"],
            [fork.output[0] for fork in forks],
            then_branch=side("kept_", (), 1),
            else_branch=side("read_", inside, 0),
        ),
    ]
    at = outside.index(forks[0])
    graph.ClearField("node")
    graph.node.extend([*outside[:at], *choice, *outside[at + len(forks) :]])
