"""Packs a student's network for the native runtime, with the very numbers that its ONNX graph holds.

The two files then give the same answers, so the check of the quantisation and any guarantee hold for both.
"""

from collections import defaultdict
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from torch import Tensor, nn

from compress.model.config import FULL_ATTENTION, MixerConfig
from compress.model.student import Student
from compress.native.encoding import doubles, numbers
from compress.native.format import MIXERS
from compress.quantization import four_bit_table, in_float16, quantise

# Each of these is in the order of its enum in `c/decoct.c`.
_ACTIVATIONS = ("none", "gelu", "gelu_tanh", "relu", "tanh")
_POOLINGS = ("mean", "max", "first")


def pack_network(student: Student, graph: bytes) -> bytes:
    config, embeddings, head = student.config, student.embeddings, student.head
    packer = _Packer(graph)
    packed = [
        numbers(config.vocab_size, config.embedding_size, config.hidden_size, config.max_length),
        numbers(
            config.norm == "post", _ACTIVATIONS.index(config.activation), _POOLINGS.index(config.pooling)
        ),
        numbers(_ACTIVATIONS.index(config.pooler), config.task.normalised),
        doubles(config.norm_eps),
        packer.layers(embeddings.tokens),
        numbers(config.segments) + packer.layers(embeddings.segments),
        numbers(embeddings.positions is not None) + packer.layers(embeddings.positions),
        packer.layers(embeddings.norm, embeddings.projection),
        numbers(len(config.encoder.mixers)),
        *map(packer.mixer, config.encoder.mixers, student.encoder.mixers),
        numbers(len(config.encoder.ffns)),
    ]
    for ffn, block in zip(config.encoder.ffns, student.encoder.ffns, strict=True):
        packed.append(numbers(ffn.width) + packer.layers(block.norm, block.layer.up, block.layer.down))
    packed.append(numbers(len(config.encoder.passes)))
    packed += [numbers(step.mixer, step.ffn) for step in config.encoder.passes]
    packed += [packer.layers(student.encoder.norm, head.pooler, head.classifier), numbers(config.prototypes)]
    if config.prototypes:
        familiarity = student.familiarity
        packed += [_floats(familiarity.centre), packer.matrix(familiarity.prototypes)]
        packed += [bytes(4 * config.prototypes), packer.matrix(familiarity.token_scores, is_table=True)]
    return b"".join(packed)


class _Packer:
    """Packs each matrix in as many bits as a graph gives it.

    A graph keeps no names, so a matrix is known by its scales, which may be in another order there.
    """

    def __init__(self, graph: bytes) -> None:
        self._held: dict[tuple[np.dtype, int], list[np.ndarray]] = defaultdict(list)
        self._fine_rows: list[int] = []
        for array in map(numpy_helper.to_array, onnx.load_from_string(graph).graph.initializer):
            self._held[array.dtype, array.size].append(array)
            if array.dtype == np.int32 and array.ndim == 2:
                self._fine_rows = array.ravel().tolist()

    def mixer(self, config: MixerConfig, block: Any) -> bytes:
        kind, layer = numbers(MIXERS.index(config.kind)), block.layer
        if layer is None:
            return kind
        sizes = numbers(config.heads, config.head_size, config.kernel or 1, config.dilation)
        packed = [kind, sizes, self.layers(block.norm)]
        if config.kind in FULL_ATTENTION:
            biases = [[bias.slope, bias.offset, bias.ahead] for bias in config.biases]
            packed.append(self.layers(layer.local.depthwise) if config.kind == "conv-attention" else b"")
            packed.append(np.array(biases or np.zeros((config.heads, 3)), "<f4").tobytes())
            packed.append(self.layers(layer.query, layer.key, layer.value))
        elif config.kind in ("lstm", "gru"):
            for cell in layer.cells:
                packed += [self.matrix(cell.weight_ih_l0), _floats(cell.bias_ih_l0)]
                packed += [self.matrix(cell.weight_hh_l0), _floats(cell.bias_hh_l0)]
        else:
            packed.append(self.layers(getattr(layer, "depthwise", None), layer.filters))
        return b"".join(packed) + self.layers(getattr(layer, "output", None))

    def layers(self, *layers: nn.Module | None) -> bytes:
        """Packs tables, dense layers and norms. A layer that is missing, or does nothing, takes no bytes."""
        packed = []
        for layer in layers:
            if isinstance(layer, nn.Embedding):
                packed.append(self.matrix(layer.weight, is_table=True))
            elif isinstance(layer, nn.Linear):
                packed += [self.matrix(layer.weight), _floats(layer.bias)]
            elif isinstance(layer, nn.LayerNorm):
                packed += [_floats(layer.weight), _floats(layer.bias)]
        return b"".join(packed)

    def matrix(self, weight: Tensor, is_table: bool = False) -> bytes:
        values = weight.detach().numpy()
        levels, scales = quantise(values, 127, axis=0 if is_table else 1)
        if self._holds(scales):
            return numbers(8) + levels.tobytes() + scales.tobytes()
        if self._holds(halves := in_float16(values)):
            return numbers(16) + halves.tobytes()
        if is_table and self._holds(four_bit_table(values, []).column_scales):
            table, is_fine = four_bit_table(values, self._fine_rows), np.zeros(len(values), bool)
            is_fine[self._fine_rows] = True
            flags = np.packbits(is_fine, bitorder="little")
            parts = table.coarse, table.column_scales, table.row_scales, flags, table.rest
            return numbers(4) + b"".join(part.tobytes() for part in parts)
        return numbers(32) + _floats(weight)

    def _holds(self, array: np.ndarray) -> bool:
        alike = self._held[array.dtype, array.size]
        return any(np.array_equal(np.sort(array, None), np.sort(each, None)) for each in alike)


def _floats(weight: Tensor) -> bytes:
    return weight.detach().numpy().astype("<f4").tobytes()
