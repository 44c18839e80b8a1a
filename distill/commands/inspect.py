"""`decoct inspect`: a model's attention on one text, and how similar its layers are to a teacher's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from tokenizers import Encoding

from compress.errors import DecoctError
from compress.model.outputs import Signals
from compress.model.student import Student
from compress.task import GENERATIVE, Input, sides
from compress.vocabulary.tokens import plain
from distill.data.tokens import align
from distill.teachers.adapter import Adapter
from distill.teachers.backbone import Backbone, load_backbone
from distill.teachers.task_detection import task_and_pairs

# Any two points lie on a line, so over two tokens every layer resembles every other.
FEWEST_TOKENS = 3


@dataclass(frozen=True)
class Activations:
    """A model's activations on one text. Attention is [A, L, L], by the number of each layer that has it.

    `hidden` has every layer's states, [L, H].
    """

    tokens: list[str]
    attention: dict[int, np.ndarray]
    hidden: list[np.ndarray]


def open_model(name: str, text: Input) -> Backbone:
    """Loads a model whose attention can be drawn. A base model, which has no task, will do."""
    task, pairs = task_and_pairs(name)
    if task in GENERATIVE:
        raise DecoctError(f"{name} is a generator, whose attention inspect does not draw.")
    model = load_backbone(name, task or "embedding")
    if not any(model.dimensions.heads):
        raise DecoctError(f"{name} has no layer of plain attention, so there is none to draw.")
    if isinstance(model.network, Student) and bool(pairs) == isinstance(text, str):
        fix = "pairs of texts. Give a second one" if pairs else "one text at a time. Give one, in quotes"
        raise DecoctError(f"{name} reads {fix}.")
    return model


def cut(text: Input, models: Sequence[Backbone], most: int | None = None) -> Input:
    """Truncates the text to what every model reads whole, in `most` tokens or its own maximum."""
    for model in models:
        length = min(most or model.max_length, model.max_length)
        encoding = plain(model.tokenizer, length).encode(*sides(text))
        if len(encoding) < len(model.tokenizer.encode(*sides(text))):
            # A later token of the same side replaces an earlier.
            ends = {side: end for side, (_, end) in zip(encoding.sequence_ids, encoding.offsets, strict=True)}
            kept = [part[: ends.get(side, 0)] for side, part in enumerate(sides(text))]
            text = kept[0] if isinstance(text, str) else (kept[0], kept[1])
    return text


@torch.no_grad()
def read(model: Backbone, text: Input) -> Activations:
    encoding = plain(model.tokenizer, model.max_length).encode(*sides(text))
    if not encoding.ids:
        raise DecoctError(f"{model.name} makes no tokens of this text. Give one with words in it.")
    ids = torch.tensor([encoding.ids])
    segments = None if isinstance(text, str) else torch.tensor([encoding.type_ids])
    if isinstance(model.network, Student):
        layers = tuple(range(1, model.dimensions.depth + 1))
        signals = Signals(hidden=layers, attention=tuple(n for n in layers if model.dimensions.heads[n - 1]))
        outputs = model.network(ids, torch.ones_like(ids), signals, segments)
        attention = {layer: each.scores().softmax(-1) for layer, each in outputs.attention.items()}
        hidden = [outputs.hidden[layer] for layer in layers]
    else:
        maps, hidden = _run_eagerly(model.network, ids, segments)
        attention = dict(enumerate(maps or (), 1))
    square = (len(encoding),) * 2
    if not attention or any(each is None or each.shape[2:] != square for each in attention.values()):
        raise DecoctError(
            f"{model.name} does not give attention from each token to each. Give another model."
        )
    return Activations(
        _readable_tokens(encoding, text),
        {layer: each[0].numpy() for layer, each in attention.items()},
        [states[0].numpy() for states in hidden],
    )


def similarity(student: Backbone, teacher: Backbone, text: Input) -> np.ndarray | None:
    """Returns the CKA of hidden states, [student layers, teacher layers], or None for too short a text."""
    tokenizer, teacher_tokenizer = (plain(model.tokenizer, model.max_length) for model in (student, teacher))
    # The states of special tokens are often so large that they would decide it alone.
    words = np.flatnonzero([side is not None for side in tokenizer.encode(*sides(text)).sequence_ids])
    places = align(tokenizer, teacher_tokenizer, [text]).values[words]
    if len(set(places.tolist())) < FEWEST_TOKENS:
        return None
    student_states = [states[words] for states in read(student, text).hidden]
    return linear_cka(student_states, [states[places] for states in read(teacher, text).hidden])


def linear_cka(student: Sequence[np.ndarray], teacher: Sequence[np.ndarray]) -> np.ndarray:
    """Returns the linear CKA (Kornblith et al., 2019) of each pair of layers, all [tokens, any width]."""
    first, second = (np.stack([_unit_gram(states) for states in each]) for each in (student, teacher))
    return first @ second.T


def _unit_gram(states: np.ndarray) -> np.ndarray:
    centred = states - states.mean(0, dtype=np.float64)
    gram = (centred @ centred.T).ravel()
    return gram / (np.linalg.norm(gram) or 1.0)


def _run_eagerly(network: Adapter, ids: torch.Tensor, segments: torch.Tensor | None) -> tuple[Any, Any]:
    """Returns attention and states from transformers, since queries and keys lack its masks and biases."""
    model = network.model
    body = model.get_encoder() if model.config.is_encoder_decoder else model.base_model
    # One row has no padding, so no token moves.
    inputs, _ = network.arguments(ids, torch.ones_like(ids), segments)
    with network.attention_by("eager"):
        result = body(**inputs, output_attentions=True, output_hidden_states=True)
    return result.get("attentions"), result.hidden_states[1:]


def _readable_tokens(encoding: Encoding, text: Input) -> list[str]:
    """Returns readable tokens. Byte-level and SentencePiece ones, in their own alphabet, show as text."""
    found = zip(encoding.tokens, encoding.sequence_ids, encoding.offsets, strict=True)
    return [
        token if side is None or token.isascii() else sides(text)[side][start:end].strip() or "_"
        for token, side, (start, end) in found
    ]
