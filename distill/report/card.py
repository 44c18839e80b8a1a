"""The model card. It names files and folders without their paths, since it travels with the model."""

import re
from collections.abc import Sequence

from compress.model.config import StudentConfig
from compress.paths import expanded
from distill.data.readers import Table
from distill.report.result import Result
from distill.report.summary import footnotes, table

_USAGE = """\
import json
import numpy as np
from onnxruntime import InferenceSession
from tokenizers import Tokenizer

labels = json.load(open("config.json"))["labels"]
ids = np.array([Tokenizer.from_file("tokenizer.json").encode("Your text here").ids], dtype=np.int64)
inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
logits = InferenceSession("model.onnx").run(None, inputs)[0]
print(labels[logits[0].argmax()])"""
LIMITS = (
    "## Limits",
    "It has learnt the teacher's mistakes and biases too, and it knows only text like its training rows: "
    "score it on your own with `decoct evaluate`. The terms of the teacher and of the data may apply to it.",
)


def model_card(
    result: Result,
    config: StudentConfig,
    labels: Sequence[str],
    teacher: str,
    checkpoint: str | None,
    tables: Sequence[tuple[str, Table]],
) -> str:
    header, *rows = (f"| {' | '.join(row)} |" for row in table(result))
    start = f", starting from {code(public_name(checkpoint))}" if checkpoint else ""
    data = [
        f"- {role}: {code(t.name)}, {len(t.examples):,} rows, sha256 {t.digest[:12]}" for role, t in tables
    ]
    paragraphs = [
        "---\npipeline_tag: text-classification\ntags: [decoct, distillation, onnx]\n---",
        f"# {code(result.folder.name)}",
        f"A text classifier that decoct distilled from {code(public_name(teacher))}{start}. "
        f"Its labels are {', '.join(map(code, labels))}.",
        "\n".join([header, "| --- | ---: | ---: | --- |", *rows]),
        f"{' '.join(footnotes(result))} The CPU: {result.hardware['cpu']}, {result.hardware['cores']} cores.",
        *usage(),
        *shape(config),
        "## Data",
        "\n".join(data),
        f"It was trained on {result.transfer_rows:,} rows ({result.transfer_tokens:,} tokens), probes and "
        "augmented rows included. `recipe.yaml` holds every setting.",
        *LIMITS,
    ]
    return "\n\n".join(paragraphs) + "\n"


def usage(packages: str = "onnxruntime tokenizers", lines: str = _USAGE) -> list[str]:
    return ["## Run it", f"In this folder, after `pip install {packages}`:", f"```python\n{lines}\n```"]


def shape(config: StudentConfig) -> list[str]:
    stack = config.encoder
    return [
        "## Shape",
        f"{config.vocab_size:,} tokens of {config.embedding_size} numbers, hidden size {config.hidden_size}, "
        f"{len(stack.passes)} passes over {len(stack.mixers)} attention and {len(stack.ffns)} feed-forward "
        f"blocks. It reads the first {config.max_length} tokens of a text.",
    ]


def public_name(model: str) -> str:
    """A hub id as it is; of a folder, only its name."""
    folder = expanded(model)
    return folder.resolve().name if folder.exists() or folder.is_absolute() else model


def code(text: str) -> str:
    """A code span, in which no name or label can act as markup."""
    text = " ".join(text.split())
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"`{text}`" if fence == "`" else f"{fence} {text} {fence}"
