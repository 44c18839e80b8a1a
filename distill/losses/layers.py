"""Losses between a student's layers and a teacher's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from compress.errors import DecoctError
from compress.inherit import ridge
from compress.model.mixers import MASKED
from compress.model.outputs import Dimensions, Outputs, Signals
from compress.settings import Size
from distill.data.batches import Batch
from distill.losses.base import Loss

LayerMap = Literal["halves", "uniform", "top", "bottom"] | dict[Size, Size]


def layer_pairs(layers: LayerMap, student: int, teacher: int) -> dict[int, int]:
    """The teacher's layer for each student layer that has one, given both depths.

    `uniform`, `top` and `bottom` are TinyBERT's. `halves` joins the middles and the ends, so that students
    of every depth share two cached layers.
    """
    if isinstance(layers, dict):
        if not layers or max(layers) > student or max(layers.values()) > teacher:
            raise DecoctError(
                f"The layer map {layers} must take student layers 1 to {student} to teacher layers "
                f"1 to {teacher}."
            )
        return layers
    own = range(1, student + 1)
    pairs = {
        "halves": {student // 2: teacher // 2, student: teacher},
        "uniform": {layer: math.ceil(layer * teacher / student) for layer in own},
        "top": {layer: layer + teacher - student for layer in own},
        "bottom": {layer: layer for layer in own},
    }[layers]
    return {ours: theirs for ours, theirs in pairs.items() if ours >= 1 and 1 <= theirs <= teacher}


def no_attention(loss: str) -> DecoctError:
    return DecoctError(
        f"The {loss} loss needs a layer of plain attention, and this student has none: other mixers have no "
        "scores, and causal or reversible layers do not keep them all. "
        "Use the hidden loss, or student.mixer=attention."
    )


def masked_mse(ours: Tensor, theirs: Tensor, mask: Tensor) -> Tensor:
    """The mean squared difference where `mask`, which broadcasts, is true."""
    difference = torch.where(mask, ours.float() - theirs.float(), 0.0)
    return difference.square().sum() / (mask.sum().clamp(min=1) * (difference.numel() // mask.numel()))


class HiddenStates(Loss):
    """MSE from a learned projection of each mapped layer to the teacher's, summed (TinyBERT, Jiao et al.).

    It gives a target for every token, where the logits give one for a row.
    """

    @dataclass(frozen=True)
    class Settings(Loss.Settings):
        # Which teacher layer each pass learns from.
        layers: LayerMap = "halves"

    mean_over = "tokens"

    def __init__(self, settings: Any, student: Dimensions, teacher: Dimensions) -> None:
        super().__init__(settings, student, teacher)
        self.pairs = self._pairs(student, teacher)
        self.projections = nn.ModuleList(nn.Linear(student.width, teacher.width) for _ in self.pairs)
        self.student_signals = Signals(hidden=tuple(self.pairs))
        self.teacher_signals = Signals(hidden=tuple(self.pairs.values()))

    def _pairs(self, student: Dimensions, teacher: Dimensions) -> dict[int, int]:
        return layer_pairs(self.settings.layers, student.depth, teacher.depth)

    def forward(self, student: Outputs, teacher: Outputs, batch: Batch) -> Tensor:
        terms = [
            masked_mse(project(student.hidden[ours]), teacher.hidden[theirs], batch.mask[..., None])
            for project, (ours, theirs) in zip(self.projections, self.pairs.items(), strict=True)
        ]
        return torch.stack(terms).sum()

    def fit(self, examples: Sequence[tuple[Outputs, Outputs, Batch]]) -> None:
        """Sets the projections by ridge regression."""
        for project, (ours, theirs) in zip(self.projections, self.pairs.items(), strict=True):
            inputs = torch.cat([student.hidden[ours][batch.mask] for student, _, batch in examples])
            targets = torch.cat(
                [teacher.hidden[theirs][batch.mask] for _, teacher, batch in examples]
            ).float()
            centred = inputs - inputs.mean(0)
            weight = ridge(centred.T @ centred, centred.T @ targets)
            project.load_state_dict({"weight": weight.T, "bias": targets.mean(0) - inputs.mean(0) @ weight})


class EmbeddingStates(HiddenStates):
    """The same between the outputs of the two embedding layers (TinyBERT)."""

    Settings = Loss.Settings  # type: ignore[assignment]

    def _pairs(self, student: Dimensions, teacher: Dimensions) -> dict[int, int]:
        return {0: 0}


class AttentionScores(Loss):
    """MSE between attention scores before the softmax, summed over mapped layers (TinyBERT).

    Both models need the same number of heads.
    """

    @dataclass(frozen=True)
    class Settings(Loss.Settings):
        # Which teacher layer each pass learns from.
        layers: LayerMap = "uniform"

    mean_over = "pairs of tokens"

    def __init__(self, settings: Settings, student: Dimensions, teacher: Dimensions) -> None:
        super().__init__(settings, student, teacher)
        pairs = layer_pairs(settings.layers, student.depth, teacher.depth)
        self.pairs = {ours: theirs for ours, theirs in pairs.items() if student.heads[ours - 1]}
        if not self.pairs:
            raise no_attention("attention")
        for ours, theirs in self.pairs.items():
            if (need := teacher.heads[theirs - 1]) not in (0, have := student.heads[ours - 1]):
                raise DecoctError(
                    f"The attention loss compares head with head, but the student has {have} and the teacher "
                    f"{need}. Use --set student.heads={need}, or the relations loss, which needs no match."
                )
        self.student_signals = Signals(attention=tuple(self.pairs))
        self.teacher_signals = Signals(attention=tuple(self.pairs.values()))

    def forward(self, student: Outputs, teacher: Outputs, batch: Batch) -> Tensor:
        real = batch.mask[:, None, :, None] & batch.mask[:, None, None, :]
        terms = [
            masked_mse(student.attention[ours].scores(), teacher.attention[theirs].scores(), real)
            for ours, theirs in self.pairs.items()
        ]
        return torch.stack(terms).sum()


class Relations(Loss):
    """KL between query-query, key-key and value-value relations, summed (MiniLMv2, Wang et al., 2021).

    It joins the student's last attention to one of the teacher's, by default its last. Both are split afresh
    into `heads` relation heads, so their widths and head counts may differ.
    """

    @dataclass(frozen=True)
    class Settings(Loss.Settings):
        # Relation heads; by default up to 48, of 8 numbers or more.
        heads: Size | None = None
        # The layer whose relations are learnt; by default the teacher's last.
        teacher_layer: Size | None = None

    mean_over = "tokens"

    def __init__(self, settings: Settings, student: Dimensions, teacher: Dimensions) -> None:
        super().__init__(settings, student, teacher)
        if not (layers := [number for number, heads in enumerate(student.heads, 1) if heads]):
            raise no_attention("relations")
        pair = {layers[-1]: settings.teacher_layer or teacher.depth}
        ((self.ours, self.theirs),) = layer_pairs(pair, student.depth, teacher.depth).items()
        widths = [
            d.heads[n - 1] * d.head_sizes[n - 1] for d, n in ((student, self.ours), (teacher, self.theirs))
        ]
        common = math.gcd(*widths)
        # The paper takes 48; a narrow student takes fewer, to keep 8 numbers in each.
        most = max(1, min(48, min(widths) // 8))
        self.heads = settings.heads or max(n for n in range(1, most + 1) if common % n == 0)
        if common % self.heads:
            raise DecoctError(f"losses.relations.heads ({self.heads}) must divide both widths, {widths}.")
        self.student_signals = Signals(attention=(self.ours,))
        self.teacher_signals = Signals(attention=(self.theirs,))

    def forward(self, student: Outputs, teacher: Outputs, batch: Batch) -> Tensor:
        records, terms = (student.attention[self.ours], teacher.attention[self.theirs]), []
        for part in ("query", "key", "value"):
            ours, theirs = (self._log_relations(getattr(record, part), batch.mask) for record in records)
            divergence = (theirs.exp() * (theirs - ours)).sum(-1).mean(1)
            terms.append(torch.where(batch.mask, divergence, 0.0).sum() / batch.mask.sum().clamp(min=1))
        return torch.stack(terms).sum()

    def _log_relations(self, vectors: Tensor, mask: Tensor) -> Tensor:
        joined = torch.where(mask[..., None], vectors.transpose(1, 2).flatten(2), 0.0)
        split = joined.unflatten(-1, (self.heads, -1)).transpose(1, 2)
        scores = (split @ split.transpose(-1, -2)).float() / math.sqrt(split.shape[-1])
        return scores.masked_fill(~mask[:, None, None, :], MASKED).log_softmax(-1)
