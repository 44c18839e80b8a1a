"""A linear probe on frozen sentence vectors, which is quick enough to fit again after every round.

Probabilities here are [rows, choices, options], as in `compress.model.choices`: a row makes one choice among
its labels, or says yes or no to each.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from compress.model.choices import choices
from compress.task import TaskSpec

# The variance of the weights' prior, which is scikit-learn's C, for vectors of length 1.
_PRIOR_VARIANCE, _ITERATIONS = 10.0, 40
# The weights are fitted in units of this, which conditions the problem about as well as the biases'.
_SCALE = 10.0
_MOST_WEIGHT = 5.0
_NEIGHBOURS, _NEIGHBOURS_SHARE, _PROPAGATION_STEPS = 10, 0.6, 5
# An answered row keeps this share of its own answer, since a teacher is sometimes wrong.
_OWN_SHARE = 0.5
# The rows of a label that has fewer than this would be outvoted by their neighbours, and so stay.
_FEWEST_TO_SPREAD = 3 * _NEIGHBOURS
_ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class Probe:
    """Logistic regression, fitted to a teacher's probabilities."""

    task: TaskSpec
    weight: Tensor
    bias: Tensor

    @classmethod
    def fit(cls, task: TaskSpec, vectors: Tensor, targets: Tensor) -> "Probe":
        """Fits it with L-BFGS. `targets` are probabilities as [rows, labels]."""
        weight = torch.zeros(vectors.shape[1], targets.shape[1], requires_grad=True)
        probe = cls(task, weight, torch.zeros(targets.shape[1], requires_grad=True))
        optimiser = torch.optim.LBFGS(
            [probe.weight, probe.bias], max_iter=_ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
        )
        weighted = _with_rare_options_lifted(_as_choices(task, targets))

        def loss() -> Tensor:
            optimiser.zero_grad()
            errors = -(weighted * probe.log_probabilities(vectors)).sum()
            value = (errors + (_SCALE * weight).square().sum() / (2 * _PRIOR_VARIANCE)) / len(vectors)
            value.backward()
            return value.detach()

        with torch.enable_grad():
            optimiser.step(loss)
        return cls(task, probe.weight.detach(), probe.bias.detach())

    def log_probabilities(self, vectors: Tensor) -> Tensor:
        return choices(self.task, _SCALE * vectors @ self.weight + self.bias)[0].log_softmax(-1)

    def probabilities(self, vectors: Tensor) -> Tensor:
        """Returns each label's probability, as [rows, labels]."""
        return _as_labels(self.task, self.log_probabilities(vectors).exp())

    def margins(self, vectors: Tensor) -> Tensor:
        """Returns the gap in probability between the best two options, in each row's closest choice."""
        best, second = self.log_probabilities(vectors).exp().topk(2).values.unbind(-1)
        return (best - second).amin(1)


def unit_vectors(features: Tensor) -> Tensor:
    """Centres the rows' features and scales each to length 1, so that one prior suits any encoder."""
    features = features.float()
    return functional.normalize(features - features.mean(0), dim=1)


def propagated(probe: Probe, vectors: Tensor, targets: Tensor) -> Tensor:
    """Returns soft labels for every row, from the probe, the row's own answer and its nearest neighbours.

    This is label spreading (Zhou et al., 2004). It lets unasked rows shape the classes, and outvotes stray
    answers. `targets` has NaN in the rows that have no answer.
    """
    start, known = probe.probabilities(vectors), ~targets[:, 0].isnan()
    start[known] = _OWN_SHARE * targets[known] + (1 - _OWN_SHARE) * start[known]
    rows, neighbours, weights = _neighbour_graph(vectors)
    totals = torch.zeros(len(vectors)).index_add_(0, rows, weights)[:, None]
    spread = start
    for _ in range(_PROPAGATION_STEPS):
        around = torch.zeros_like(start).index_add_(0, rows, weights[:, None] * spread[neighbours]) / totals
        spread = (1 - _NEIGHBOURS_SHARE) * start + _NEIGHBOURS_SHARE * around
    before, after = _as_choices(probe.task, start), _as_choices(probe.task, spread)
    chosen = functional.one_hot(before.argmax(-1), before.shape[-1]).bool()
    is_rare = (chosen & (chosen.sum(0) < _FEWEST_TO_SPREAD)).any(-1, keepdim=True)
    # Averaging flattens, so the result is sharpened again.
    sharpened = functional.normalize(torch.where(is_rare, before, after).square(), p=1, dim=-1)
    return _as_labels(probe.task, sharpened)


def _as_choices(task: TaskSpec, probabilities: Tensor) -> Tensor:
    if task.output == "labels":
        return torch.stack([1 - probabilities, probabilities], -1)
    return probabilities[:, None]


def _as_labels(task: TaskSpec, by_choice: Tensor) -> Tensor:
    return by_choice[..., 1] if task.output == "labels" else by_choice[:, 0]


def _with_rare_options_lifted(targets: Tensor) -> Tensor:
    """Weighs rare labels up, by the root of their rarity. The prior would otherwise erase them."""
    counts = targets.sum(0).clamp(min=1)
    return targets * (counts.mean(-1, keepdim=True) / counts).sqrt().clamp(1, _MOST_WEIGHT)


def _neighbour_graph(vectors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the two ends and the weight of each edge between a row and its nearest, in both directions."""
    count = min(_NEIGHBOURS + 1, len(vectors))
    found = [(part @ vectors.T).topk(count) for part in vectors.split(_ROWS_AT_ONCE)]
    # The nearest of all is the row itself.
    cosines = torch.cat([each.values[:, 1:] for each in found]).flatten()
    neighbours = torch.cat([each.indices[:, 1:] for each in found]).flatten()
    rows = torch.arange(len(vectors)).repeat_interleave(count - 1)
    weights = cosines.clamp(min=0.01) ** 3
    return torch.cat([rows, neighbours]), torch.cat([neighbours, rows]), weights.repeat(2)
