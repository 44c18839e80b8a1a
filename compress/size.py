"""The bytes that `--max-size` counts in each format, bounded before there is a model."""

from collections.abc import Sequence

from tokenizers import Tokenizer

from compress import cost
from compress.export.config import config_json
from compress.export.settings import NATIVE_FORMATS, Format
from compress.model.config import StudentConfig
from compress.native import format as native
from compress.native.tokenizer import pack_tokenizer


def tokenizer_bytes(tokenizer: Tokenizer, config: StudentConfig, export_format: Format) -> int:
    if export_format not in NATIVE_FORMATS:
        return len(tokenizer.to_str().encode())
    native.check_tokenizer(tokenizer)
    return len(pack_tokenizer(tokenizer, config))


def size_bound(
    config: StudentConfig,
    labels: Sequence[str],
    tokenizer: int,
    precision: cost.Precision,
    export_format: Format,
) -> int:
    """Returns an upper bound on the size of the files that inference opens, given the `tokenizer_bytes`."""
    if export_format in NATIVE_FORMATS:
        return native.size_bound(config, labels, tokenizer, precision)
    return cost.graph_bytes(config, precision) + tokenizer + len(config_json(config, labels))
