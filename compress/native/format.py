"""The native model's file: which students it can hold, how large it is, and how it is put together.

It has a header, and then the task, the network and the tokenizer. Imports no torch.
"""

import json
import math
import struct
import zlib
from collections.abc import Sequence
from dataclasses import asdict, replace

from tokenizers import Tokenizer

from compress import cost
from compress.errors import DecoctError
from compress.model.config import StudentConfig
from compress.native.encoding import doubles, numbers, string
from compress.native.tokenizer import pack_tokenizer, unsupported_tokenizer
from compress.runtime.tags import TagGrammar, parts
from compress.task import TaskSpec

MAGIC, VERSION = b"\x89decoct\n", 1
# Each of these is in the order of its enum in `c/decoct.c`.
_OUTPUTS = ("class", "labels", "number", "vector", "tags")
_SIMILARITIES = ("", "dot", "euclidean", "manhattan")
_TAG_PREFIXES = "OBIES"
MIXERS = (
    "none",
    "attention",
    "conv-attention",
    "lstm",
    "gru",
    "gated-conv",
    "dilated-conv",
    "separable-conv",
)

_MOST_LENGTH = 2**15
# Upper bounds on the numbers that describe a network, and on what is known only after training.
_NETWORK_BYTES, _BYTES_PER_BLOCK, _BYTES_PER_HEAD, _TRUST_BYTES, _BYTES_PER_THRESHOLD = 100, 32, 12, 2_000, 4


def check_task(task: TaskSpec) -> None:
    if task.output not in _OUTPUTS:
        raise _unsupported(f"a {task.name} model")


def check_tokenizer(tokenizer: Tokenizer) -> None:
    if found := unsupported_tokenizer(tokenizer):
        raise _unsupported(found, "Take a teacher with BERT's WordPiece tokenizer, such as MiniLM, or use")


def check_shape(config: StudentConfig) -> None:
    check_task(config.task)
    stack = config.encoder
    found = {
        "the lsh mixer": any(mixer.kind not in MIXERS for mixer in stack.mixers),
        "student.causal": any(mixer.causal for mixer in stack.mixers),
        "student.reversible": config.reversible,
        "student.positions=sinusoidal": config.positions == "sinusoidal",
        "T5's layers": config.bare or stack.distances or any(ffn.gated for ffn in stack.ffns),
        f"a max_length over {_MOST_LENGTH:,}": config.max_length > _MOST_LENGTH,
    }
    if named := [name for name, is_there in found.items() if is_there]:
        raise _unsupported(" or ".join(named), "Take a student without that, or use")


def _unsupported(what: str, advice: str = "Use") -> DecoctError:
    return DecoctError(f"The native runtime cannot run {what}. {advice} --format onnx, which runs any model.")


def model_file(
    config: StudentConfig, labels: Sequence[str], network: bytes, tokenizer: Tokenizer, source: str
) -> bytes:
    """Returns the whole file. `source` is the checksum of the `config.json` that it is made from."""
    body = _task(config, labels, source) + network + pack_tokenizer(tokenizer, config)
    return MAGIC + struct.pack("<II", VERSION, zlib.crc32(body)) + body


def size_bound(
    config: StudentConfig, labels: Sequence[str], tokenizer_bytes: int, precision: cost.Precision
) -> int:
    """Returns an upper bound on the size of a student's file, within a few kilobytes of it."""
    stack, task = config.encoder, replace(config.task, constrained=config.task.output == "tags")
    size = 16 + len(_task(replace(config, task=task), labels, "0" * 8)) + tokenizer_bytes
    size += cost.weight_bytes(config, precision) + _NETWORK_BYTES
    size += _BYTES_PER_BLOCK * (len(stack.mixers) + len(stack.ffns) + len(stack.passes))
    size += _BYTES_PER_HEAD * sum(mixer.heads for mixer in stack.mixers)
    size += _BYTES_PER_THRESHOLD * len(task.thresholds)
    if config.prototypes:
        # The prototypes are stored as a layer, with a bias.
        size += 4 * config.prototypes + (0 if task.trust else _TRUST_BYTES) + _NETWORK_BYTES
    if precision == "int4":
        # A bit for each row says which are fine, where ONNX has an index for each of those.
        size += math.ceil(config.vocab_size / 8) - 4 * math.ceil(cost.FINE_SHARE * config.vocab_size)
    return size


def _task(config: StudentConfig, labels: Sequence[str], source: str) -> bytes:
    task = config.task
    about = {key: value for key, value in asdict(task).items() if value and key != "name"}
    about |= {
        "task": task.name,
        "max_length": config.max_length,
        "vocab_size": config.vocab_size,
        "source": source,
    }
    reads_pairs = task.pairs and task.output != "vector"
    similarity = _SIMILARITIES.index(task.similarity)
    packed = [
        string(json.dumps(about, separators=(",", ":"))),
        numbers(_OUTPUTS.index(task.output), reads_pairs, task.sigmoid, similarity, config.outputs),
        *map(string, labels if len(labels) == config.outputs else [""] * config.outputs),
    ]
    if task.output == "labels":
        packed.append(doubles(*task.thresholds or [0.5] * config.outputs))
    if task.output == "tags":
        kinds = [parts(label)[1] for label in labels]
        for prefix, kind in map(parts, labels):
            packed.append(numbers(_TAG_PREFIXES.index(prefix), kinds.index(kind)) + string(kind))
        packed.append(numbers(task.constrained))
        if task.constrained:
            packed.append(TagGrammar(labels).allowed.tobytes())
    if trust := task.trust:
        packed += [numbers(len(trust.quantiles)), doubles(*trust.quantiles)]
        packed.append(doubles(trust.min_familiarity, trust.min_score))
    else:
        packed.append(numbers(0))
    return b"".join(packed)
