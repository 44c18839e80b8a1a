"""Scores the units that pruning can remove, from one pass over real text. The lowest go first."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from compress.model.choices import choices
from compress.model.outputs import Signals
from compress.model.student import Student
from compress.pruning.units import EMBEDDING, HIDDEN, LAYERS, Importance, Site, sites
from compress.task import TaskSpec

# A pooler has as many outputs as the hidden size, and loses as many, but not the same ones.
POOLED = Site("hidden", 1)


@dataclass
class Moments:
    """Running weighted sums over tokens: of 1, of the vector, and of its outer product or its squares."""

    total: Tensor | float = 0.0
    first: Tensor | float = 0.0
    second: Tensor | float = 0.0

    def add(self, vectors: Tensor, weights: Tensor, outer: bool) -> None:
        vectors, weights = vectors.flatten(0, -2), weights.reshape(-1, 1)
        weighted = vectors * weights
        # In place: new sums for each batch, scattered among its activations, would fragment the heap.
        self.total += weights.sum()
        self.first += weighted.sum(0)
        self.second += weighted.T @ vectors if outer else (weighted * vectors).sum(0)

    def means(self) -> tuple[Tensor, Tensor]:
        total = torch.as_tensor(self.total).clamp(min=1e-30)
        return self.first / total, self.second / total


@dataclass
class UnitStatistics:
    """The statistics from which pruning chooses units and refits the rest."""

    # Each unit's estimated KL if it is removed.
    taylor: dict[Site, Tensor] = field(default_factory=dict)
    # By module name: of a linear layer's inputs, or of a norm's standardised ones.
    moments: dict[str, Moments] = field(default_factory=lambda: defaultdict(Moments))


def input_sites(student: Student) -> dict[str, Site]:
    """Returns the name of every linear layer, recurrent cell and norm, with the site of its inputs."""
    found = {}
    table = EMBEDDING if student.config.factorised else HIDDEN
    for name, module in student.named_modules():
        # A depthwise filter only keeps its weights in a linear layer.
        if not isinstance(module, nn.Linear | nn.RNNBase | nn.LayerNorm) or name.endswith("depthwise"):
            continue
        match name.split("."):
            case ["embeddings", "norm" | "projection"]:
                found[name] = table
            case ["encoder", "ffns", block, "layer", "down"]:
                found[name] = Site("ffn", int(block))
            case ["encoder", "mixers", block, "layer", "output"]:
                found[name] = Site("heads", int(block))
            case ["head", "classifier"] if student.config.pooler != "none":
                found[name] = POOLED
            case ["encoder" | "head", *_]:
                found[name] = HIDDEN
    return found


def input_weights(module: nn.Module) -> tuple[Tensor, Tensor]:
    """Returns the weight and the bias that a module of `input_sites` applies to its inputs."""
    suffix = "_ih_l0" if isinstance(module, nn.RNNBase) else ""
    return module.get_parameter(f"weight{suffix}").data, module.get_parameter(f"bias{suffix}").data


def measure_units(
    student: Student, batches: Iterable[Sequence[Any]], temperature: float = 1.0
) -> UnitStatistics:
    """Measures a student on `batches` of ids, masks and any segment ids, without labels or training.

    The first-order Taylor estimate of Molchanov et al. (2019), for each row: the change in the logits if a
    unit were held at its mean, squared, in the metric of the KL at `temperature`. A loss's own gradient
    would not do, since it is zero while the student still equals its teacher.
    """
    found, rows = UnitStatistics(), 0
    trainable = [weight for weight in student.parameters() if weight.requires_grad]
    training = student.training
    student.requires_grad_(False).eval_for_gradients()
    try:
        for ids, mask, *segments in batches:
            with torch.enable_grad():
                changes = _Probe(student, mask, found).changes(ids, temperature, *segments)
            rows += len(ids)
            for site, change in changes.items():
                found.taylor[site] = found.taylor.get(site, 0.0) + change.square().sum(0) / 2
    finally:
        student.train(training)
        for weight in trainable:
            weight.requires_grad_(True)
    found.taylor = {site: (total / rows).cpu() for site, total in found.taylor.items()}
    return found


class _Probe:
    """Measures one batch. Each site gets a gate of zeros, whose gradient is each row's change per unit."""

    def __init__(self, student: Student, mask: Tensor, found: UnitStatistics) -> None:
        self._student, self._mask, self._found = student, mask, found
        self._gates: dict[Site, Tensor] = {}

    def changes(self, ids: Tensor, temperature: float, segments: Tensor | None = None) -> dict[Site, Tensor]:
        student = self._student
        last: list[Tensor] = []
        depth = len(student.config.encoder.passes)
        with ExitStack() as hooks:
            for name, site in input_sites(student).items():
                module = student.get_submodule(name)
                watch = self._norm if isinstance(module, nn.LayerNorm) else self._linear
                if not isinstance(module, nn.LayerNorm):
                    hooks.enter_context(module.register_forward_pre_hook(partial(self._gated, site)))
                hooks.enter_context(module.register_forward_hook(partial(watch, name, site)))
            hooks.enter_context(student.encoder.norm.register_forward_pre_hook(lambda _, x: last.extend(x)))
            outputs = student(ids, self._mask, Signals(hidden=tuple(range(depth))), segments)
        states = [*outputs.hidden.values(), *last]
        change = _random_projection(student.config.task, outputs.logits, self._mask, temperature)
        gradients = torch.autograd.grad(change, [*states[1:], *self._gates.values()])
        steps = zip(states, states[1:], gradients, strict=False)
        found = {LAYERS: torch.stack([((b - a).detach() * grad).sum((1, 2)) for a, b, grad in steps], 1)}
        counts = sites(student.config)
        for site, gradient in zip(self._gates, gradients[depth:], strict=True):
            found[site] = gradient.unflatten(1, (counts.get(site, gradient.shape[1]), -1)).sum(2)
        return found

    def _gate(self, site: Site, vectors: Tensor) -> Tensor:
        if site not in self._gates:
            self._gates[site] = vectors.new_zeros(len(vectors), vectors.shape[-1], requires_grad=True)
        return self._gates[site][:, None] if vectors.ndim == 3 else self._gates[site]

    def _centred(self, vectors: Tensor) -> Tensor:
        vectors = vectors.detach()
        return vectors - (vectors[self._mask.bool()] if vectors.ndim == 3 else vectors).mean(0)

    def _gated(self, site: Site, _: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
        return torch.addcmul(inputs[0], self._gate(site, inputs[0]), self._centred(inputs[0]))

    def _linear(self, name: str, _site: Site, _: nn.Module, inputs: tuple[Tensor, ...], out: Any) -> None:
        # A recurrent cell also returns its last state.
        self._record(name, inputs[0].detach(), out[0] if isinstance(out, tuple) else out, outer=True)

    def _norm(
        self, name: str, site: Site, norm: nn.LayerNorm, inputs: tuple[Tensor, ...], out: Tensor
    ) -> Tensor:
        """Gates a channel's part in the norm's variance, by which it scales all the others."""
        standard = nn.functional.layer_norm(inputs[0].detach(), norm.normalized_shape, eps=norm.eps)
        swing = (self._gate(site, out) * self._centred(standard.square())).mean(-1, keepdim=True) / 2
        out = out - swing * standard * norm.weight
        self._record(name, standard, out, outer=False)
        return out

    def _record(self, name: str, vectors: Tensor, out: Tensor, outer: bool) -> None:
        """Adds to a layer's moments. A token counts by its gradient, so padding counts for nothing."""
        moments = self._found.moments[name]
        out.register_hook(lambda gradient: moments.add(vectors, gradient.norm(dim=-1), outer))


def _random_projection(task: TaskSpec, logits: Tensor, mask: Tensor, temperature: float) -> Tensor:
    """Projects the logits on a random direction. For a number or a vector, every direction counts alike."""
    if task.continuous:
        return (logits * (2 * torch.randint_like(logits, 2) - 1)).sum()
    options, real = choices(task, logits, mask)
    return (options * random_direction(options.detach() / temperature) * real[..., None]).sum() / temperature


def random_direction(logits: Tensor) -> Tensor:
    """Returns a random vector for each row, whose covariance is the KL's curvature, diag(p) - pp'."""
    probabilities = logits.softmax(-1)
    noise = probabilities.sqrt() * (2 * torch.randint_like(probabilities, 2) - 1)
    return noise - probabilities * noise.sum(-1, keepdim=True)


def scores(student: Student, importance: Importance, statistics: UnitStatistics) -> dict[Site, Tensor]:
    """Scores every unit. Taylor scores are losses; the others compare only within a kind, as ranks."""
    counts = sites(student.config)
    if importance == "taylor":
        return {site: statistics.taylor[site] for site in counts}
    if importance == "random":
        return _ranks({site: torch.rand(count) for site, count in counts.items()})
    return _ranks(magnitudes(student, statistics))


@torch.no_grad()
def magnitudes(student: Student, statistics: UnitStatistics) -> dict[Site, Tensor]:
    """Returns the variance of what each unit adds to the layers that read it: weights times activity.

    Weights alone pick no better than chance in a pretrained model, whose neurons differ most in how often
    they fire.
    """
    counts = sites(student.config)
    # A recurrent mixer has no heads to lose, but counts as one towards its layer.
    counts = {Site("heads", block): 1 for block in range(len(student.encoder.mixers))} | counts
    sizes = {site: torch.zeros(count) for site, count in counts.items()}
    for name, site in input_sites(student).items():
        if site in counts and not isinstance(module := student.get_submodule(name), nn.LayerNorm):
            mean, second = statistics.moments[name].means()
            units, channels = counts[site], len(mean) // counts[site]
            covariance = (second - mean.outer(mean)).view(units, channels, units, channels)
            own = covariance.diagonal(dim1=0, dim2=2).permute(2, 0, 1)
            weights = input_weights(module)[0].T.reshape(units, channels, -1)
            sizes[site] += (own @ weights * weights).sum((1, 2)).clamp(min=0).cpu()
    blocks = [(Site("heads", step.mixer), Site("ffn", step.ffn)) for step in student.config.encoder.passes]
    sizes[LAYERS] = torch.stack([sizes[heads].sum() + sizes[ffn].sum() for heads, ffn in blocks])
    return {site: sizes[site] for site in sites(student.config)}


def _ranks(values: dict[Site, Tensor]) -> dict[Site, Tensor]:
    """Ranks each unit from 0 to 1 among all of its kind. A unit of no magnitude at all has rank 0."""
    ranked = {}
    for site, own in values.items():
        kind = torch.cat([each for other, each in values.items() if other.kind == site.kind]).sort().values
        ranked[site] = torch.searchsorted(kind, own, right=True) / len(kind) * (own > 0)
    return ranked
