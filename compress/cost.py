"""What a student costs, computed from its config, so that nothing need be built to know it."""

from dataclasses import dataclass, replace
from typing import Literal

from compress.model.config import StackConfig, StudentConfig

Precision = Literal["int8", "float32"]

# Upper bounds on an exported graph's nodes and names; tests hold real exports to them.
_GRAPH_BYTES, _BYTES_PER_MIXER, _BYTES_PER_PASS, _BYTES_PER_MATRIX = 2_500, 900, 1_500, 250


@dataclass(frozen=True)
class _Weights:
    tables: list[tuple[int, int]]  # rows, width
    linears: list[tuple[int, int]]  # inputs, outputs
    norms: list[int]

    @property
    def in_matrices(self) -> int:
        return sum(rows * columns for rows, columns in self.tables + self.linears)

    @property
    def in_vectors(self) -> int:
        return sum(outputs for _, outputs in self.linears) + 2 * sum(self.norms)


def parameters(config: StudentConfig) -> int:
    """Each stored weight once, embeddings and head included."""
    weights = _weights(config)
    return weights.in_matrices + weights.in_vectors


def block_parameters(config: StudentConfig) -> int:
    """Those of the stored mixers and FFNs."""
    return parameters(config) - parameters(replace(config, stacks={"encoder": StackConfig((), (), ())}))


def graph_bytes(config: StudentConfig, precision: Precision) -> int:
    """An upper bound on the size of `model.onnx`, within a few kilobytes of it."""
    weights, stack = _weights(config), config.encoder
    matrices = weights.tables + weights.linears
    structure = _GRAPH_BYTES + _BYTES_PER_MIXER * len(stack.mixers) + _BYTES_PER_PASS * len(stack.passes)
    structure += _BYTES_PER_MATRIX * len(matrices)
    if precision == "float32":
        return structure + 4 * parameters(config)
    scales = sum(columns for _, columns in matrices)
    return structure + weights.in_matrices + 4 * (scales + weights.in_vectors)


def flops(config: StudentConfig, length: int) -> int:
    """Two for each multiply-add of the matrix products on one row. Sharing saves none of them."""
    hidden, stack = config.hidden_size, config.encoder
    each_token = config.embedding_size * hidden if config.factorised else 0
    for step in stack.passes:
        width = stack.mixers[step.mixer].width
        each_token += 4 * hidden * width + 2 * length * width + 2 * hidden * stack.ffns[step.ffn].width
    return 2 * (length * each_token + sum(inputs * outputs for inputs, outputs in _head(config)))


def _head(config: StudentConfig) -> list[tuple[int, int]]:
    hidden = config.hidden_size
    return [(hidden, hidden)] * (config.pooler != "none") + [(hidden, config.outputs)]


def _weights(config: StudentConfig) -> _Weights:
    size, hidden, stack = config.embedding_size, config.hidden_size, config.encoder
    rows = [config.vocab_size, config.segments, config.max_length * (config.positions == "learned")]
    linears = [(size, hidden)] * config.factorised + _head(config)
    for mixer in stack.mixers:
        linears += [(hidden, mixer.width)] * 3 + [(mixer.width, hidden)]
    for ffn in stack.ffns:
        linears += [(hidden, ffn.width), (ffn.width, hidden)]
    norms = [size if config.norm == "post" else hidden] + [hidden] * (len(stack.mixers) + len(stack.ffns))
    return _Weights([(count, size) for count in rows if count], linears, norms)
