"""The bytes of a model folder's `config.json`, which a size budget must know before there is a model."""

import json
from collections.abc import Sequence
from typing import Any

from tokenizers import Tokenizer

from compress.model.config import LATER, StudentConfig
from compress.runtime.folder import FORMAT_VERSION, GRAPH, MODEL_TYPE, WEIGHTS, checksum
from compress.settings import plain_data
from compress.task import ONE_LABEL


def bytes_beside_the_graph(config: StudentConfig, labels: Sequence[str], tokenizer: Tokenizer) -> int:
    return len(config_json(config, labels)) + len(tokenizer.to_str().encode())


def config_json(
    config: StudentConfig, labels: Sequence[str], graph: bytes = b"", weights: bytes = b""
) -> bytes:
    """Its length does not depend on `graph` and `weights`."""
    shape = _in_use(plain_data(config))
    task = shape.pop("task")
    content = {
        "model_type": MODEL_TYPE,
        "format_version": (1 if config.task == ONE_LABEL else 2) if config.is_plain else FORMAT_VERSION,
        "task": task.pop("name"),
        **{key: value for key, value in task.items() if value},
        "labels": list(labels),
        "max_length": config.max_length,
        "graphs": {"model": GRAPH},
        "crc32": {GRAPH: checksum([graph]), WEIGHTS: checksum([weights])},
        "shape": shape,
    }
    lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in content.items())
    return ("{\n" + ",\n".join(lines) + "\n}\n").encode()


def _in_use(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _in_use(value) for key, value in data.items() if key not in LATER or value != LATER[key]}
    return [_in_use(each) for each in data] if isinstance(data, list) else data
