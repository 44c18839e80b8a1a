"""Writes the model card, `README.md`. It names files and folders without paths, since it is shared."""

import re
from collections import Counter
from collections.abc import Sequence

from compress.model.config import StudentConfig
from compress.task import Output, TaskSpec
from distill.readers.table import Table
from distill.report.origin import public_name
from distill.report.result import Result
from distill.report.summary import footnotes, table
from distill.tasks import TASKS

LIMITS = (
    "## Limits",
    "It has learnt the teacher's mistakes and biases too, and it knows only text like its training rows: "
    "score it on your own with `decoct evaluate`. The terms of the teacher and of the data may apply to it.",
)

# The snippets of Python that run a model without decoct.
_ONNX = """\
import json
import numpy as np
from onnxruntime import InferenceSession
from tokenizers import Tokenizer

labels = json.load(open("config.json"))["labels"]
row = Tokenizer.from_file("tokenizer.json").encode({texts})
inputs = {{"input_ids": [row.ids], "attention_mask": [row.attention_mask]{segments}}}
logits = InferenceSession("model.onnx").run(None, {{k: np.int64(v) for k, v in inputs.items()}})[0][0]
{answer}"""

_GENERATOR = """\
import numpy as np
from onnxruntime import InferenceSession
from tokenizers import Tokenizer

tokenizer, model = Tokenizer.from_file("tokenizer.json"), InferenceSession("model.onnx")
text, ids = tokenizer.encode("Your text here").ids, [*map(tokenizer.token_to_id, {opening!r})]
{given}
shapes = {{each.name: each.shape[1:] for each in model.get_inputs() if each.name.startswith("past")}}
past, start = [np.zeros([1, *(n if type(n) is int else 0 for n in s)], "f") for s in shapes.values()], 0
while len(ids) < {most} and (not start or ids[-1] != tokenizer.token_to_id({end!r})):
    step = {{"decoder_input_ids": np.int64([ids[start:]]), "start": np.array(start, np.int64)}}
    logits, *past = model.run(None, source | step | dict(zip(shapes, past)))
    ids, start = [*ids, int(logits[0, -1].argmax())], len(ids)
print(tokenizer.decode(ids))"""
_SOURCE = 'source = {"input_ids": np.int64([text]), "attention_mask": np.int64([[1] * len(text)])}'

_TRANSFORMERS = """\
import numpy as np
from transformers import {kind}, AutoTokenizer

model, tokenizer = {kind}.from_pretrained("."), AutoTokenizer.from_pretrained(".")
inputs = tokenizer({texts}, truncation=True, return_tensors="pt")
labels, row = model.config.id2label, inputs.encodings[0]
logits = {logits}
{answer}"""

# For each form of output, the line that prints the answer.
_ANSWERS: dict[Output, str] = {
    "class": "print(labels[logits.argmax()])",
    "labels": "print([labels[n] for n in np.flatnonzero(1 / (1 + np.exp(-logits)) >= {thresholds})])",
    "number": "print(logits[0])",
    "tags": "print([(token, labels[n]) for token, n in zip(row.tokens, logits.argmax(1))])",
    "span": "print(row.tokens[logits[:, 0].argmax() : logits[:, 1].argmax() + 1])",
}
_LOGITS = "print(logits)"
_AUTO_CLASSES = {"tags": "AutoModelForTokenClassification", "span": "AutoModelForQuestionAnswering"}


def model_card(
    result: Result,
    config: StudentConfig,
    labels: Sequence[str],
    teacher: str,
    checkpoint: str | None,
    tables: Sequence[tuple[str, Table]],
    taught: bool = True,
) -> str:
    """Returns a student's card. If it was not `taught`, the teacher gave it only a tokenizer."""
    made = "distilled from" if taught else "pretrained on text alone, with the tokenizer of"
    header, *rows = (f"| {' | '.join(row)} |" for row in table(result, _code_in_a_cell))
    start = f", starting from {code(public_name(checkpoint))}" if checkpoint else ""
    machine = f"The CPU: {result.hardware['cpu']}, {result.hardware['cores']} cores."
    paragraphs = [
        f"---\npipeline_tag: {TASKS[config.task.name].pipeline_tag}\ntags: [decoct, distillation, onnx]\n---",
        f"# {code(result.folder.name)}",
        opening(config.task, labels, f"{made} {code(public_name(teacher))}{start}"),
        "\n".join([header, "| --- | ---: | ---: | --- |", *rows]),
        " ".join([*footnotes(result, code), machine]),
        *usage(config),
        *shape(config),
        *data(tables),
        f"It was trained on {result.transfer_rows:,} rows ({result.transfer_tokens:,} tokens), single-word "
        "and augmented rows included. `recipe.yaml` holds every setting.",
        *LIMITS,
    ]
    return "\n\n".join(paragraphs) + "\n"


def opening(task: TaskSpec, labels: Sequence[str], made: str) -> str:
    """Returns the card's first paragraph: what the model is, how it was `made`, and its labels."""
    pairs = " of pairs" if task.pairs and not task.per_token else ""
    sentence = f"{TASKS[task.name].model.capitalize()}{pairs} that decoct {made}."
    if task.has_classes or task.output == "tags":
        return f"{sentence} Its labels are {', '.join(map(code, labels))}."
    return sentence


def data(tables: Sequence[tuple[str, Table]]) -> list[str]:
    """Returns the section that lists each data file, with its role, rows and digest."""
    lines = (
        f"- {role}: {code(t.name)}, {len(t.examples):,} rows, sha256 {t.digest[:12]}" for role, t in tables
    )
    return ["## Data", "\n".join(lines)]


def usage(config: StudentConfig, for_transformers: bool = False) -> list[str]:
    packages = "transformers torch" if for_transformers else "onnxruntime tokenizers"
    task = config.task
    lines = _transformers_snippet(task) if for_transformers else _onnx_snippet(task, config.max_length)
    install = f"In this folder, after `pip install {packages}`:"
    return ["## Run it", install, f"```python\n{lines}\n```", _caveat(task, config.max_length)]


def native_usage(task: TaskSpec, export_format: str) -> list[str]:
    """Returns how to run a native or WebAssembly export."""
    row = f"[{_example_texts(task)}]" if task.pairs else _example_texts(task)
    if export_format == "wasm":
        lines = f'import {{ load }} from "./decoct.mjs";\n\nconsole.log((await load(".")).predict([{row}]));'
        page = "Or run `python -m http.server --bind 127.0.0.1` here, and open its address to type in a page."
        return ["## Run it", "In this folder, in Node or a browser:", f"```js\n{lines}\n```", page]
    lines = f'import decoct\n\nprint(decoct.load(".").predict([{row}]))'
    in_c = "From C or any FFI, build `decoct.c` and give it `model.decoct`. `decoct.h` has the functions."
    return [
        "## Run it",
        "In this folder, with decoct and no other package:",
        f"```python\n{lines}\n```",
        in_c,
    ]


def _onnx_snippet(spec: TaskSpec, max_length: int) -> str:
    if spec.generates:
        given = _SOURCE if spec.has_source else "source, ids = {}, ids + text"
        return _GENERATOR.format(opening=spec.opening, end=spec.end, given=given, most=max_length)
    segments = ', "token_type_ids": [row.type_ids]' if spec.pairs else ""
    thresholds = 'json.load(open("config.json"))["thresholds"]'
    answer = _ANSWERS.get(spec.output, _LOGITS).format(thresholds=thresholds)
    return _ONNX.format(texts=_example_texts(spec), segments=segments, answer=answer)


def _transformers_snippet(spec: TaskSpec) -> str:
    logits = "model(**inputs).logits[0].detach().numpy()"
    if spec.output == "span":
        logits = "np.stack([part[0].detach().numpy() for part in model(**inputs).values()], 1)"
    kind = _AUTO_CLASSES.get(spec.output, "AutoModelForSequenceClassification")
    answer = _ANSWERS.get(spec.output, _LOGITS).format(thresholds=list(spec.thresholds) or 0.5)
    return _TRANSFORMERS.format(kind=kind, texts=_example_texts(spec), logits=logits, answer=answer)


def _caveat(spec: TaskSpec, max_length: int) -> str:
    """Returns the paragraph on where the snippet answers differently from decoct."""
    if spec.generates and not spec.has_source:
        return f"These lines need fewer than {max_length} tokens; decoct keeps the end of a longer text."
    long_text = "as decoct does" if spec.truncates else "where decoct reads it all"
    return (
        f"These lines read only the first {max_length} tokens of a long text, {long_text}. "
        "They also answer a blank text, which decoct does not."
    )


def _example_texts(spec: TaskSpec) -> str:
    if spec.output == "span":
        return '"Your question?", "Its passage."'
    return '"Your text here", "And its pair"' if spec.pairs else '"Your text here"'


def shape(config: StudentConfig) -> list[str]:
    stacks = []
    for name, stack in config.stacks.items():
        kinds = Counter[str](mixer.kind for mixer in stack.mixers if mixer.kind != "none")
        kinds.update(["cross-attention"] * len(stack.crosses))
        mixers = "".join(f"{number} {kind} and " for kind, number in kinds.items())
        where = f" in the {name}" if config.task.generates else ""
        stacks.append(f"{len(stack.passes)} passes over {mixers}{len(stack.ffns)} feed-forward blocks{where}")
    return [
        "## Shape",
        f"{config.vocab_size:,} tokens of {config.embedding_size} numbers, hidden size {config.hidden_size}, "
        f"{'; '.join(stacks)}. {describe_max_length(config)}",
    ]


def describe_max_length(config: StudentConfig) -> str:
    """Returns a sentence on how much of a long text the model reads."""
    if config.task.generates and not config.task.has_source:
        return f"It sees {config.max_length} tokens, of the text's end and of its own."
    if config.task.truncates:
        return f"It reads the first {config.max_length} tokens of a text."
    return f"It reads {config.max_length} tokens at a time, and decoct gives it longer text in windows."


def _code_in_a_cell(text: str) -> str:
    """Returns a code span for a table, where a bar would end the cell even inside one."""
    return code(text).replace("|", "\\|")


def code(text: str) -> str:
    """Returns a Markdown code span, in which no name or label can act as markup."""
    text = " ".join(text.split())
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"`{text}`" if fence == "`" else f"{fence} {text} {fence}"
