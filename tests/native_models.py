"""Students with random weights, as model folders with a native model, and texts that are hard to read."""

import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, models

from compress.export.folder import save_student
from compress.export.settings import ExportSettings
from compress.export.tuning import CheckRows, Quantiser
from compress.model.shapes import Shape
from compress.model.student import Student
from compress.native.model import load_native
from compress.runtime.loading import load_predictor
from compress.task import TaskSpec, Trust
from compress.vocabulary.tokens import plain
from distill.host.home import native_builds
from distill.pipeline.native import add_native_model
from distill.teachers.backbone import torch_predictor
from tests import browser, toys

TRUST = Trust(tuple(np.linspace(-0.5, 1, 11).tolist()), min_familiarity=0.1, min_score=0.55)
LABELS = ("één", "two", "三")
BIO, BIOES = ("O", "B-a", "I-a", "B-b", "I-b"), ("O", "B-a", "I-a", "E-a", "S-a", "NOUN")
HYBRID = Shape(
    embedding_size=10, hidden_size=40, ffn_size=70, mixer=("lstm", "conv-attention"), sharing="none"
)
BERT = Shape(
    embedding_size=24, hidden_size=24, ffn_size=40, positions="learned", norm="post", pooling="first"
)
BERT = replace(BERT, pooler="tanh", heads=(3, 1), sharing="none")
CONVOLVED = Shape(embedding_size=7, hidden_size=18, ffn_size=33, depth=6, kernel=4, activation="relu")
CONVOLVED = replace(
    CONVOLVED, mixer=("gated-conv", "dilated-conv", "separable-conv", "none", "dilated-conv", "gru")
)
WIDE = Shape(
    embedding_size=16, hidden_size=144, ffn_size=272, mixer=("gru", "attention"), activation="gelu_tanh"
)

# A task, its labels, a shape and a max_length.
CASES = {
    "hybrid": (TaskSpec(trust=TRUST), LABELS, HYBRID, 100),
    "pairs": (TaskSpec(pairs=True), LABELS, BERT, 24),
    "several labels": (
        TaskSpec("multi-label", thresholds=(0.3, 0.5, 0.6), trust=TRUST),
        LABELS,
        CONVOLVED,
        20,
    ),
    "number": (
        TaskSpec("regression", sigmoid=True),
        ("score",),
        replace(WIDE, pooling="max", pooler="gelu"),
        30,
    ),
    "reranker": (TaskSpec("regression", pairs=True), ("score",), replace(HYBRID, norm="post"), 21),
    "tagger": (TaskSpec("tagging"), BIO, HYBRID, 12),
    "legal BIO": (TaskSpec("tagging", constrained=True), BIO, BERT, 17),
    "legal BIOES": (TaskSpec("tagging", constrained=True), BIOES, HYBRID, 40),
    "embedder": (TaskSpec("embedding", normalised=True), tuple(map(str, range(20))), HYBRID, 16),
    "distances": (TaskSpec("embedding", similarity="euclidean"), tuple(map(str, range(5))), BERT, 16),
}

_SENTENCES = [text for text, _ in toys.sentences(60, seed=5)]
TEXTS = [
    *_SENTENCES[:12],
    "a",
    "",
    " \u200b\u0301",
    None,
    "The CAFÉ's 电影 costs €5,ok?\t[SEP]x \ud83d 😀b\0c",
]
TEXTS += ["naïve\u00a0co\u00adop e\u0301 — «film»", "z" * 150 + " good"]
TEXTS += [" ".join(_SENTENCES[:count]) for count in (2, 3, 5, 8, 13, 30)]
PAIRS = [(first, second) for first in TEXTS[9::2] for second in TEXTS[10::3]] + [None]


def rows_for(task):
    if task.output == "vector":
        return [*TEXTS, *PAIRS[:20]]
    if task.output == "tags":
        return [*TEXTS, ["the", "film,", "电影", "\u200b", "is", "very good"]]
    return PAIRS if task.pairs else TEXTS


def tokenizer(more=()):
    """The toy tokenizer, with tokens in other scripts."""
    base = toys.tokenizer()
    pieces = dict.fromkeys([*sorted(base.get_vocab(), key=base.token_to_id), "电", "€", "##€", "—", *more])
    built = Tokenizer.from_str(base.to_str())
    built.model = models.WordPiece({piece: id_ for id_, piece in enumerate(pieces)}, unk_token="[UNK]")
    return built


def write(folder, case, precision="float32", encoder=None, export_format="native"):
    """Writes a case's model folder, and returns the predictor of its torch student.

    That has no `familiarity`, so a float model with one is run from its graph.
    """
    task, labels, shape, max_length = CASES[case]
    encoder = plain(encoder or tokenizer(), max_length) if not (encoder and encoder.truncation) else encoder
    shape = replace(shape, vocab_size=encoder.get_vocab_size())
    config = shape.config(outputs=len(labels), max_length=max_length, task=task, segments=2 * task.pairs)
    torch.manual_seed(0)
    student = Student(replace(config, prototypes=5 if task.trust else 0)).eval()
    with torch.no_grad():
        for weight in student.stored_weights().values():
            weight += (0.1 if weight.ndim == 1 else 1.2 / weight.shape[1] ** 0.5) * torch.randn_like(weight)
        student.token_table.mul_(6)
        if task.trust:
            student.familiarity.prototypes *= 0.4
    settings, text = ExportSettings(precision, format="native"), CheckRows([[0]], np.zeros(shape.vocab_size))
    folder.mkdir(parents=True, exist_ok=True)
    save_student(folder, student, encoder, labels, Quantiser(student, settings, text).unchecked())
    add_native_model(folder, export_format)
    return (
        load_predictor(folder)
        if task.trust and precision == "float32"
        else torch_predictor(student, encoder, labels)
    )


def load(folder, threads=1):
    return load_native(folder / "model.decoct", threads, native_builds)


def nearly(answers, tolerance=2e-4):
    """Makes each number in nested answers equal to those near it."""
    if isinstance(answers, dict):
        return {key: nearly(value, tolerance) for key, value in answers.items()}
    if isinstance(answers, list):
        return [nearly(each, tolerance) for each in answers]
    return pytest.approx(answers, abs=tolerance) if isinstance(answers, float) else answers


def program(name):
    return shutil.which(name) or browser.give_up(f"needs {name} on the path")


def run(*command, **options):
    ran = subprocess.run(list(map(str, command)), capture_output=True, encoding="utf-8", **options)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout
