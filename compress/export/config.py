"""The bytes of a model folder's `config.json`, which a size budget must know before there is a model."""

import json
from collections.abc import Sequence

from tokenizers import Tokenizer

from compress.model.config import StudentConfig
from compress.runtime.folder import FORMAT_VERSION, GRAPH, MODEL_TYPE
from compress.settings import plain_data


def bytes_beside_the_graph(config: StudentConfig, labels: Sequence[str], tokenizer: Tokenizer) -> int:
    return len(config_json(config, labels)) + len(tokenizer.to_str().encode())


def config_json(config: StudentConfig, labels: Sequence[str]) -> bytes:
    content = {
        "model_type": MODEL_TYPE,
        "format_version": FORMAT_VERSION,
        "task": "classification",
        "labels": list(labels),
        "max_length": config.max_length,
        "graphs": {"model": GRAPH},
        "shape": plain_data(config),
    }
    lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in content.items())
    return ("{\n" + ",\n".join(lines) + "\n}\n").encode()
