"""The bytes of a model folder's `config.json`, which a size budget must know before there is a model."""

import json
from collections.abc import Sequence
from typing import Any

from tokenizers import Tokenizer

from compress.model.config import StudentConfig
from compress.runtime import folder
from compress.settings import plain_data
from compress.task import SINGLE_LABEL

# The keys that formats 3 to 7 added, with the values that earlier formats imply. config.json omits those.
_DEFAULTS: dict[str, Any] = {"causal": False, "kernel": 0, "dilation": 1, "rounds": 0, "chunk": 0}
_DEFAULTS |= {"buckets": 0, "reversible": False, "ffn_chunk": 0, "cross": None, "crosses": [], "distances": 0}
_DEFAULTS |= {"farthest": 0, "gated": False, "bare": False, "untied": False, "opening": [], "end": ""}
_DEFAULTS |= {"no_repeat": 0, "sigmoid": False, "similarity": "", "prototypes": 0, "constrained": False}


def config_and_tokenizer_bytes(config: StudentConfig, labels: Sequence[str], tokenizer: Tokenizer) -> int:
    return len(config_json(config, labels)) + len(tokenizer.to_str().encode())


def config_json(
    config: StudentConfig,
    labels: Sequence[str],
    graph: bytes = b"",
    weights: bytes = b"",
    tokenizer: bytes = b"",
) -> bytes:
    """Returns the content of `config.json`. Its length does not depend on the other files' bytes."""
    shape = _without_defaults(plain_data(config))
    task = shape.pop("task")
    files = {folder.GRAPH: graph, folder.WEIGHTS: weights, folder.TOKENIZER: tokenizer}
    checksums = {name: folder.checksum([data]) for name, data in files.items()}
    checksums[folder.LABELS] = folder.labels_checksum(labels)
    content = {
        "model_type": folder.MODEL_TYPE,
        "format_version": _first_format(config),
        "task": task.pop("name"),
        **{key: value for key, value in task.items() if value},
        folder.LABELS: list(labels),
        "max_length": config.max_length,
        "graphs": {"model": folder.GRAPH},
        folder.CHECKSUMS: checksums,
    }
    lines = [f" {json.dumps(key)}: {json.dumps(value)}" for key, value in content.items()]
    # Without spaces, since these bytes count, and a stored recipe's shape must still fit its budget.
    lines.append(f' "shape": {json.dumps(shape, separators=(",", ":"))}')
    return ("{\n" + ",\n".join(lines) + "\n}\n").encode()


def _without_defaults(data: Any) -> Any:
    """Returns plain data without the keys, at any depth, that have their value in `_DEFAULTS`."""
    if isinstance(data, list):
        return [_without_defaults(each) for each in data]
    if not isinstance(data, dict):
        return data
    return {key: _without_defaults(v) for key, v in data.items() if (key, v) not in _DEFAULTS.items()}


def _first_format(config: StudentConfig) -> int:
    """Returns the earliest format version that can hold the model, so that older releases can read it."""
    kinds = {mixer.kind for stack in config.stacks.values() for mixer in stack.mixers}
    if config.task.constrained or "conv-attention" in kinds:
        return 7
    if config.prototypes:
        return 6
    if config.task.sigmoid or config.task.similarity:
        return 5
    if config.is_plain:
        return 1 if config.task == SINGLE_LABEL else 2
    return 4 if config.task.generates else 3
