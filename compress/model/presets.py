"""The preset shapes, in families. A budget chooses within one family."""

from dataclasses import replace

from compress.model.shapes import Shape
from compress.task import GENERATIVE, TaskName

_BERT_SHAPE = Shape(
    vocab_size=30_522,
    heads=12,
    sharing="none",
    positions="learned",
    norm="post",
    pooling="first",
    pooler="tanh",
    dropout=0.1,
)

PRESETS = {
    "nano": Shape(vocab_size=8_000, embedding_size=8, hidden_size=32, ffn_size=64),
    "micro": Shape(vocab_size=12_000, embedding_size=12, hidden_size=64, ffn_size=128),
    "mini": Shape(vocab_size=16_000, embedding_size=24),
    "tiny": Shape(),
    "small": Shape(vocab_size=30_000, embedding_size=64, hidden_size=128, ffn_size=384, depth=4, groups=2),
    "medium": Shape(
        vocab_size=30_000, embedding_size=96, hidden_size=192, heads=8, ffn_size=768, depth=4, sharing="none"
    ),
    "tinybert-4": replace(_BERT_SHAPE, embedding_size=312, hidden_size=312, ffn_size=1200, depth=4),
    "tinybert-6": replace(_BERT_SHAPE, embedding_size=768, hidden_size=768, ffn_size=3072, depth=6),
    "albert": replace(
        _BERT_SHAPE,
        vocab_size=30_000,
        embedding_size=128,
        hidden_size=768,
        ffn_size=3072,
        depth=12,
        sharing="all",
        activation="gelu_tanh",
        dropout=0.0,
        embedding_dropout=0.0,
    ),
}
_SIZES = ("nano", "micro", "mini", "tiny", "small", "medium")
PRESETS |= {
    f"albert-{size}": replace(PRESETS[size], positions="learned", norm="post", pooling="first", pooler="tanh")
    for size in _SIZES
}
# An LSTM, then attention over convolutions. docs/benchmarks.md compares the alternatives.
_HYBRID = Shape(
    depth=3, mixer=("lstm", "conv-attention", "conv-attention"), sharing="none", embedding_dropout=0.0
)
_DEEP_HYBRID = replace(_HYBRID, vocab_size=30_000, depth=4, mixer=(*_HYBRID.mixer, "conv-attention"))
_HYBRIDS = {
    "hybrid-nano": replace(_HYBRID, vocab_size=7_000, embedding_size=8, hidden_size=32, ffn_size=64),
    "hybrid-micro": replace(_HYBRID, vocab_size=10_000, embedding_size=16, hidden_size=48, ffn_size=96),
    "hybrid-mini": replace(_HYBRID, vocab_size=11_000, embedding_size=24, hidden_size=64, ffn_size=128),
    "hybrid-tiny": replace(_HYBRID, vocab_size=18_000, embedding_size=40),
    "hybrid-small": replace(_DEEP_HYBRID, embedding_size=64, hidden_size=128, ffn_size=384),
    "hybrid-medium": replace(_DEEP_HYBRID, embedding_size=96, hidden_size=192, heads=8, ffn_size=768),
}
PRESETS |= _HYBRIDS
# Every generated token costs a product with the whole table, so it is smaller than a classifier's.
_GENERATORS = {
    "gen-nano": Shape(vocab_size=3_000, embedding_size=24, hidden_size=64, ffn_size=128),
    "gen-tiny": Shape(vocab_size=6_000, embedding_size=48, hidden_size=128, ffn_size=256, depth=3),
    "gen-small": Shape(vocab_size=8_000, embedding_size=96, hidden_size=192, ffn_size=512, depth=4, groups=2),
    "gen-medium": Shape(
        vocab_size=16_000, embedding_size=128, hidden_size=256, heads=8, ffn_size=1024, depth=6, groups=3
    ),
}
PRESETS |= _GENERATORS
# For each family: the student without a budget, and what a budget chooses from, smallest first.
DEFAULT_PRESETS = {
    "hybrid": "hybrid-tiny",
    "onnx": "tiny",
    "transformers": "albert-tiny",
    "generator": "gen-small",
}
LADDERS = {
    "hybrid": tuple(_HYBRIDS),
    "onnx": _SIZES,
    "transformers": tuple(f"albert-{size}" for size in _SIZES),
    "generator": tuple(_GENERATORS),
}


def with_blocks_up_to(limit: str, name: str, shape: Shape) -> tuple[str, Shape]:
    """Limits a hybrid preset's blocks to another's. Its embeddings stay: they cost bytes, and little time."""
    name = min(name, limit, key=LADDERS["hybrid"].index)
    width = min(shape.embedding_size, PRESETS[name].hidden_size - 8)
    return name, replace(PRESETS[name], vocab_size=shape.vocab_size, embedding_size=width)


def family(task: TaskName | None, export_format: str) -> str:
    """Returns the Transformers' key in `DEFAULT_PRESETS` and `LADDERS`, for a task and a format."""
    if task in GENERATIVE:
        return "generator"
    return "transformers" if export_format == "transformers" else "onnx"
