"""A student's parameters, file size and FLOPs, computed from its config without building it."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from compress.model.config import FULL_ATTENTION, NO_STACK, FeedForwardConfig, MixerConfig, StudentConfig
from compress.task import SINGLE_LABEL

Precision = Literal["int8", "int4", "float16", "float32"]
# Under int4 only the token table has 4 bits, and this share of its rows, the most used, has 8.
FINE_SHARE = 1 / 8

# Upper bounds on an exported graph's nodes and names; tests hold real exports to them.
_GRAPH_BYTES, _BYTES_PER_MIXER, _BYTES_PER_PASS, _BYTES_PER_MATRIX = 2_500, 900, 1_500, 250
_UNPACKING_BYTES, _TASK_BYTES = 1_000, 500
# The nodes of the familiarity output, and its `trust` in config.json, which is known only after training.
_TRUST_BYTES = 1_200
_BYTES_PER_LSH, _BYTES_PER_TAP = 3_000, 150
_DECODER_BYTES, _BYTES_PER_DECODER_PASS = 3_000, 2_000


@dataclass(frozen=True)
class _Weights:
    """The shapes of a model's stored weights."""

    tables: list[tuple[int, int]]  # rows, width
    linears: list[tuple[int, int]]  # inputs, outputs
    norms: list[int]
    # Numbers in neither a matrix nor its bias nor a norm.
    loose: int = 0
    bare: bool = False

    @property
    def in_matrices(self) -> int:
        return sum(rows * columns for rows, columns in self.tables + self.linears)

    @property
    def in_vectors(self) -> int:
        biases = 0 if self.bare else sum(outputs for _, outputs in self.linears) + sum(self.norms)
        return biases + sum(self.norms) + self.loose


def parameters(config: StudentConfig) -> int:
    """Counts each stored weight once, embeddings and head included."""
    weights = _weights(config)
    return weights.in_matrices + weights.in_vectors


def block_parameters(config: StudentConfig) -> int:
    """Counts the weights of the stored mixers and FFNs alone."""
    return parameters(config) - parameters(replace(config, stacks=dict.fromkeys(config.stacks, NO_STACK)))


def graph_bytes(config: StudentConfig, precision: Precision) -> int:
    """Returns an upper bound on the size of `model.onnx`, within a few kilobytes of it."""
    weights = _weights(config)
    matrices = weights.tables + weights.linears
    structure = _GRAPH_BYTES + _BYTES_PER_MATRIX * len(matrices) + _extra_graph_bytes(config)
    for stack in config.stacks.values():
        structure += _BYTES_PER_MIXER * len(stack.mixers) + _BYTES_PER_PASS * len(stack.passes)
    if config.task != SINGLE_LABEL:
        # Thresholds are chosen after the budget is spent, and each may gain a digit in config.json.
        structure += _TASK_BYTES + len(config.task.thresholds)
    if config.prototypes:
        structure += _TRUST_BYTES
    return structure + weight_bytes(config, precision) + (_UNPACKING_BYTES if precision == "int4" else 0)


def weight_bytes(config: StudentConfig, precision: Precision) -> int:
    """Returns the size of the weights alone, with their scales."""
    weights = _weights(config)
    matrices = weights.tables + weights.linears
    if precision == "float32":
        return 4 * parameters(config)
    if precision == "float16":
        return 2 * weights.in_matrices + 4 * weights.in_vectors
    # An output layer has a scale for each token.
    scales = sum(columns for _, columns in matrices) + (config.vocab_size if config.task.generates else 0)
    in_int8 = weights.in_matrices + 4 * (scales + weights.in_vectors)
    if precision == "int8":
        return in_int8
    rows, width = weights.tables[0]
    table = four_bit_bytes(rows, width, math.ceil(FINE_SHARE * rows))
    return in_int8 - rows * width + table


def four_bit_bytes(rows: int, width: int, fine_rows: int) -> int:
    """Returns the size of a 4-bit table: each row has a byte for its scale, and `fine_rows` have 8 bits."""
    return rows * (math.ceil(width / 2) + 1) + fine_rows * fine_row_bytes(width)


def fine_row_bytes(width: int) -> int:
    """Returns the extra size of an 8-bit row in a 4-bit table: four more bits a number, and its index."""
    return math.ceil(width / 2) + 4


def flops(config: StudentConfig, length: int) -> int:
    """Counts the FLOPs of one row: two for each multiply-add of a matrix product. Sharing saves none.

    A generator is counted for `length` new tokens, after a source of as many if it reads one.
    """
    hidden = config.hidden_size
    each_token = len(config.stacks) * config.embedding_size * hidden if config.factorised else 0
    among_tokens = 0
    for stack in config.stacks.values():
        for step in stack.passes:
            crosses = [] if step.cross is None else [stack.crosses[step.cross]]
            for mixer in [stack.mixers[step.mixer], *crosses]:
                each_token += sum(map(math.prod, _linears(mixer, hidden)))
                among_tokens += _attention_products(mixer, length)
            each_token += sum(map(math.prod, _ffn(stack.ffns[step.ffn], hidden)))
    head = sum(inputs * outputs for inputs, outputs in _head(config))
    if config.task.generates:
        return 2 * (length * (each_token + head + config.vocab_size * config.embedding_size) + among_tokens)
    return 2 * (length * each_token + among_tokens + head * (length if config.task.per_token else 1))


def _linears(mixer: MixerConfig, hidden: int) -> list[tuple[int, int]]:
    """Returns the shapes of a mixer's matrices. Each has a bias, and multiplies each token once."""
    width, taps = mixer.width, mixer.kernel * hidden
    half = width // mixer.directions
    gates = half * (4 if mixer.kind == "lstm" else 3)
    recurrent = [(hidden, gates), (half, gates)] * mixer.directions + [(half * mixer.directions, hidden)]
    attention = [(hidden, width)] * 3 + [(width, hidden)]
    return {
        "attention": attention,
        "conv-attention": [(mixer.kernel, hidden), *attention],
        "lsh": [(hidden, width)] * 2 + [(width, hidden)],
        "lstm": recurrent,
        "gru": recurrent,
        "gated-conv": [(taps, 2 * hidden)],
        "dilated-conv": [(taps, width), (width, hidden)],
        "separable-conv": [(mixer.kernel, hidden), (hidden, width), (width, hidden)],
        "none": [],
    }[mixer.kind]


def _ffn(ffn: FeedForwardConfig, hidden: int) -> list[tuple[int, int]]:
    return [(hidden, ffn.width)] * (2 if ffn.gated else 1) + [(ffn.width, hidden)]


def _attention_products(mixer: MixerConfig, length: int) -> int:
    """Counts the multiply-adds between tokens, which only attention and LSH have."""
    if mixer.kind != "lsh":
        return 2 * length * length * mixer.width if mixer.kind in FULL_ATTENTION else 0
    chunk = min(mixer.chunk, length)
    return mixer.rounds * (length + -length % chunk) * mixer.width * (4 * chunk + mixer.buckets // 2)


def _extra_graph_bytes(config: StudentConfig) -> int:
    """Bounds the graph bytes beyond plain attention's: other mixers, learned biases and a decoder."""
    total = _DECODER_BYTES if config.task.generates else 0
    total += _BYTES_PER_DECODER_PASS * len(config.decoder.passes)
    for stack in config.stacks.values():
        used = [stack.mixers[step.mixer] for step in stack.passes]
        total += sum(_BYTES_PER_LSH if m.kind == "lsh" else _BYTES_PER_TAP * m.kernel for m in used)
        # LSH's rotations, in float32.
        total += sum(4 * m.rounds * m.head_size * (m.buckets // 2) for m in stack.mixers)
        if stack.distances:
            total += 8 * stack.farthest * used[0].heads + _BYTES_PER_PASS * len(used)
    return total


def _head(config: StudentConfig) -> list[tuple[int, int]]:
    hidden = config.hidden_size
    if config.task.generates:
        return [(hidden, config.embedding_size)] if config.factorised else []
    pooler = [] if config.pooler == "none" else [(hidden, hidden)]
    return [*pooler, (hidden, config.outputs)]


def _weights(config: StudentConfig) -> _Weights:
    size, hidden = config.embedding_size, config.hidden_size
    rows = [config.vocab_size, config.segments, config.vocab_size if config.untied else 0]
    linears, norms = _head(config), []
    loose = config.vocab_size if config.task.generates and config.factorised else 0
    for stack in config.stacks.values():
        rows.append(config.max_length if config.positions == "learned" else 0)
        linears += [(size, hidden)] if config.factorised else []
        mixers = [mixer for mixer in stack.mixers + stack.crosses if mixer.kind != "none"]
        linears += [each for mixer in mixers for each in _linears(mixer, hidden)]
        linears += [each for ffn in stack.ffns for each in _ffn(ffn, hidden)]
        norms += [size if config.norm == "post" else hidden] + [hidden] * (len(mixers) + len(stack.ffns))
        loose += stack.distances * mixers[0].heads if stack.distances else 0
    tables = [(count, size) for count in rows if count]
    if config.prototypes:
        tables += [(config.vocab_size, 1), (hidden, config.prototypes)]
        loose += hidden
    return _Weights(tables, linears, norms, loose, config.bare)
