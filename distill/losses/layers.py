"""Losses between a student's layers and a teacher's."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from compress.errors import DecoctError
from compress.inherit import ridge
from compress.model.mixers.attention import MASKED
from compress.model.outputs import Dimensions, Outputs, Signals
from distill.config import losses as config
from distill.data.batches import Batch
from distill.losses.base import Loss


def layer_pairs(layers: config.LayerMap, student: int, teacher: int) -> list[tuple[int, int]]:
    """Pairs student layers with the teacher layers that they learn from, given both depths.

    `uniform`, `top` and `bottom` are TinyBERT's. `halves` joins the middles and the ends. `sixths` takes the
    teacher's layer at each sixth of its depth but the first, so a pass may learn from several. Under those
    two, students of every depth share the same cached layers.
    """
    if isinstance(layers, dict):
        if not layers or max(layers) > student or max(layers.values()) > teacher:
            raise DecoctError(
                f"The layer map {layers} must take student layers 1 to {student} to teacher layers "
                f"1 to {teacher}."
            )
        return list(layers.items())
    if layers == "sixths":
        targets = sorted({math.ceil(sixth * teacher / 6) for sixth in range(2, 7)})
        return [(math.ceil(target * student / teacher), target) for target in targets]
    own = range(1, student + 1)
    pairs = {
        "halves": {student // 2: teacher // 2, student: teacher},
        "uniform": {layer: math.ceil(layer * teacher / student) for layer in own},
        "top": {layer: layer + teacher - student for layer in own},
        "bottom": {layer: layer for layer in own},
    }[layers]
    return [(layer, target) for layer, target in pairs.items() if layer >= 1 and 1 <= target <= teacher]


def masked_mse(student: Tensor, teacher: Tensor, mask: Tensor) -> Tensor:
    """Returns the mean squared difference where `mask`, which broadcasts, is true."""
    difference = torch.where(mask, student.float() - teacher.float(), 0.0)
    return difference.square().sum() / (mask.sum().clamp(min=1) * (difference.numel() // mask.numel()))


class HiddenStates(Loss):
    """MSE from a learned projection of each mapped layer to the teacher's, summed (TinyBERT, Jiao et al.).

    It gives a target for every token, where the logits give one for a row.
    """

    Settings = config.HiddenStateSettings
    mean_over = "tokens"

    def __init__(self, settings: Any, student: Dimensions, teacher: Dimensions) -> None:
        super().__init__(settings, student, teacher)
        self.pairs = self._pairs(student, teacher)
        self.projections = nn.ModuleList(nn.Linear(student.width, teacher.width) for _ in self.pairs)
        self.student_signals = Signals(hidden=tuple(layer for layer, _ in self.pairs))
        self.teacher_signals = Signals(hidden=tuple(target for _, target in self.pairs))

    def _pairs(self, student: Dimensions, teacher: Dimensions) -> list[tuple[int, int]]:
        layers: config.LayerMap = "halves" if self.settings.layers == "auto" else self.settings.layers
        return layer_pairs(layers, student.depth, teacher.depth)

    def forward(self, student: Outputs, teacher: Outputs, batch: Batch) -> Tensor:
        terms = [
            masked_mse(project(student.hidden[layer]), teacher.hidden[target], batch.mask[..., None])
            for project, (layer, target) in zip(self.projections, self.pairs, strict=True)
        ]
        return torch.stack(terms).sum()

    def fit(self, examples: Sequence[tuple[Outputs, Outputs, Batch]]) -> None:
        """Sets the projections by ridge regression, on (student outputs, teacher outputs, batch)."""
        for project, (layer, target) in zip(self.projections, self.pairs, strict=True):
            inputs = torch.cat([student.hidden[layer][b.mask] for student, _, b in examples])
            targets = torch.cat([teacher.hidden[target][b.mask] for _, teacher, b in examples]).float()
            centred = inputs - inputs.mean(0)
            weight = ridge(centred.T @ centred, centred.T @ targets)
            project.load_state_dict({"weight": weight.T, "bias": targets.mean(0) - inputs.mean(0) @ weight})


class EmbeddingStates(HiddenStates):
    """MSE from a learned projection of the student's embedding output to the teacher's (TinyBERT)."""

    Settings = config.LossSettings  # type: ignore[assignment]

    def _pairs(self, student: Dimensions, teacher: Dimensions) -> list[tuple[int, int]]:
        return [(0, 0)]


class AttentionScores(Loss):
    """MSE between attention scores before the softmax, summed over mapped layers (TinyBERT).

    Both models need the same number of heads.
    """

    Settings = config.AttentionSettings
    mean_over = "pairs of tokens"

    def __init__(self, settings: Any, student: Dimensions, teacher: Dimensions) -> None:
        super().__init__(settings, student, teacher)
        pairs = layer_pairs(settings.layers, student.depth, teacher.depth)
        self.pairs = [(layer, target) for layer, target in pairs if student.heads[layer - 1]]
        if not self.pairs:
            raise config.no_attention("attention")
        for layer, target in self.pairs:
            have, need = student.heads[layer - 1], teacher.heads[target - 1]
            if need not in (0, have):
                raise DecoctError(
                    f"The attention loss compares head with head, but the student has {have} and the teacher "
                    f"{need}. Use --set student.heads={need}, or the relations loss, which needs no match."
                )
        self.student_signals = Signals(attention=tuple(layer for layer, _ in self.pairs))
        self.teacher_signals = Signals(attention=tuple(target for _, target in self.pairs))

    def forward(self, student: Outputs, teacher: Outputs, batch: Batch) -> Tensor:
        real = batch.mask[:, None, :, None] & batch.mask[:, None, None, :]
        terms = [
            masked_mse(student.attention[layer].scores(), teacher.attention[target].scores(), real)
            for layer, target in self.pairs
        ]
        return torch.stack(terms).sum()


class Relations(Loss):
    """KL between query-query, key-key and value-value relations, summed (MiniLMv2, Wang et al., 2021).

    It joins the student's last attention to one of the teacher's, by default its last. Both are split afresh
    into `heads` relation heads, so their widths and head counts may differ.
    """

    Settings = config.RelationSettings
    mean_over = "tokens"

    def __init__(self, settings: Any, student: Dimensions, teacher: Dimensions) -> None:
        super().__init__(settings, student, teacher)
        attending = [number for number, heads in enumerate(student.heads, 1) if heads]
        if not attending:
            raise config.no_attention("relations")
        self.layer, self.target = attending[-1], settings.teacher_layer or teacher.depth
        # Refuses a layer that the teacher lacks.
        layer_pairs({self.layer: self.target}, student.depth, teacher.depth)
        sides = (student, self.layer), (teacher, self.target)
        widths = [model.heads[n - 1] * model.head_sizes[n - 1] for model, n in sides]
        common = math.gcd(*widths)
        # The paper takes 48; a narrow student takes fewer, to keep 8 numbers in each.
        most = max(1, min(48, min(widths) // 8))
        self.heads = settings.heads or max(n for n in range(1, most + 1) if common % n == 0)
        if common % self.heads:
            raise DecoctError(f"losses.relations.heads ({self.heads}) must divide both widths, {widths}.")
        self.student_signals = Signals(attention=(self.layer,))
        self.teacher_signals = Signals(attention=(self.target,))

    def forward(self, student: Outputs, teacher: Outputs, batch: Batch) -> Tensor:
        terms = []
        for part in ("query", "key", "value"):
            log_q = self._log_relations(getattr(student.attention[self.layer], part), batch.mask)
            log_p = self._log_relations(getattr(teacher.attention[self.target], part), batch.mask)
            divergence = (log_p.exp() * (log_p - log_q)).sum(-1).mean(1)
            terms.append(torch.where(batch.mask, divergence, 0.0).sum() / batch.mask.sum().clamp(min=1))
        return torch.stack(terms).sum()

    def _log_relations(self, vectors: Tensor, mask: Tensor) -> Tensor:
        joined = torch.where(mask[..., None], vectors.transpose(1, 2).flatten(2), 0.0)
        split = joined.unflatten(-1, (self.heads, -1)).transpose(1, 2)
        scores = (split @ split.transpose(-1, -2)).float() / math.sqrt(split.shape[-1])
        return scores.masked_fill(~mask[:, None, None, :], MASKED).log_softmax(-1)
