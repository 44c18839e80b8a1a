"""The two ways to fine-tune an encoder: training all of it, or only a head on its frozen features."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from compress.model.outputs import Dimensions, Outputs, Signals
from compress.runtime.predictor import equal_length_batches
from distill.config.losses import LossSettings, SoftLabelSettings
from distill.config.sections import TrainingSettings
from distill.data.batches import Batch, BatchSampler, batch_inputs, gold_batch, to_device
from distill.data.tokens import Ragged
from distill.host.progress import progress, silence
from distill.losses.base import Loss
from distill.losses.objective import Objective
from distill.teachers.adapter import Adapter
from distill.teachers.layer_mix import LayerMix, features_of
from distill.training.schedule import Stage
from distill.training.trainer import Trainer

# A new last layer has far to go, and a pretrained body has not, so the layer learns this many times faster.
_LAST_LAYER_SPEED = 30.0
_READING_TOKENS, _HEAD_ROWS, _HEAD_RATE = 2048, 64, 3e-3
_HEAD_EPOCHS, HEAD_STEPS = 30, (600, 6000)
SOFT_LOSS: dict[str, LossSettings] = {"soft": SoftLabelSettings(temperature=1.0)}


@dataclass(frozen=True)
class GoldDataset:
    """Rows with their targets in memory: gold, or else soft labels as `logits`.

    With `features`, a batch holds those in place of its token ids.
    """

    ids: Ragged
    targets: np.ndarray | Ragged
    device: torch.device
    pad_id: int
    copies: np.ndarray | None = None
    features: Tensor | None = None
    logits: Tensor | None = None

    def batch(self, rows: np.ndarray, signals: Signals) -> tuple[Batch, Outputs]:
        batch = gold_batch(self.ids, self.targets, rows, self.device, self.pad_id)
        if self.features is not None:
            batch = replace(batch, ids=to_device(self.features[rows].numpy(), self.device))
        if self.logits is None:
            return batch, Outputs(torch.empty(0))
        return batch, Outputs(to_device(self.logits[rows].numpy(), self.device))

    @property
    def losses(self) -> dict[str, LossSettings]:
        return {"gold": Loss.Settings()} if self.logits is None else SOFT_LOSS


@dataclass(frozen=True)
class Features:
    """For each row, every layer's mean, [layers, H], and the input of the model's last layer, [1, H]."""

    layers: Tensor
    last_inputs: Tensor

    def take(self, rows: np.ndarray) -> "Features":
        return Features(self.layers[rows], self.last_inputs[rows])

    def followed_by(self, other: "Features") -> "Features":
        return Features(
            torch.cat([self.layers, other.layers]), torch.cat([self.last_inputs, other.last_inputs])
        )


def trainer_for(network: Any, dataset: GoldDataset, settings: TrainingSettings) -> Trainer:
    """Returns the trainer of `network` on the dataset's targets. A row of features counts as one token."""
    lengths = dataset.ids.lengths if dataset.features is None else np.ones_like(dataset.ids.lengths)
    batches = BatchSampler(lengths, settings.batch_tokens or _HEAD_ROWS, settings.seed, dataset.copies)
    objective = Objective(network, dataset.losses, network.dimensions)
    return Trainer(objective.to(dataset.device), dataset, batches, settings)


def freeze(network: Adapter, layers: int | None) -> None:
    """Freezes the embeddings and the first `layers`. ALBERT's layers are all one, which goes on learning."""
    if not layers:
        return
    base, depth = network.model.base_model, network.dimensions.depth
    stacks = [each for each in base.modules() if isinstance(each, nn.ModuleList) and len(each) == depth]
    tables = [each for each in base.modules() if isinstance(each, nn.Embedding)]
    for module in (getattr(base, "embeddings", None), *tables, stacks[0][:layers] if stacks else None):
        if module is not None:
            module.requires_grad_(False)


def last_layer(network: Adapter) -> nn.Linear:
    """Returns the layer of the transformers model that gives the logits."""
    linear = [module for module in network.model.modules() if isinstance(module, nn.Linear)]
    return next(each for each in reversed(linear) if each.out_features == network.dimensions.labels)


def speed_up_last_layer(network: Adapter) -> None:
    """Stores the last layer's weight smaller. Adam's steps have one size, so it then learns faster."""
    parametrize.register_parametrization(last_layer(network), "weight", _Scaled())


def restore_last_layer(network: Adapter) -> None:
    """Undoes `speed_up_last_layer`, if that was done."""
    if parametrize.is_parametrized(last_layer(network)):
        parametrize.remove_parametrizations(last_layer(network), "weight")


def feature_trainer(
    network: Adapter, dataset: GoldDataset, features: Features, settings: TrainingSettings
) -> Trainer:
    """Gives `network` a new `LayerMix` as its head, and returns the trainer of that head alone.

    First it fits the model's own last layer, which is what transformers uses without decoct.
    """
    layers, last_inputs = features.layers, features.last_inputs
    last = last_layer(network)
    own, trainer = _new_head(network, replace(dataset, features=last_inputs), settings, last.bias is not None)
    with silence():
        trainer.run(head_stages(trainer), None, lambda metrics, step: None, None)
    with torch.no_grad():
        last.weight.copy_(own.classifier.weight / own.spread)
        if last.bias is not None:
            last.bias.copy_(own.classifier.bias - last.weight @ own.centre[0])
    network.head, trainer = _new_head(network, replace(dataset, features=layers), settings, has_bias=True)
    return trainer


def head_stages(trainer: Trainer) -> list[Stage]:
    """Returns the one stage in which a head on features trains, with defaults of its own."""
    settings, steps_per_epoch = trainer.settings, len(trainer.batches)
    steps = int(np.clip(_HEAD_EPOCHS * steps_per_epoch, *HEAD_STEPS))
    if settings.epochs:
        steps = max(1, round(settings.epochs * steps_per_epoch))
    return [Stage("head", tuple(trainer.objective.terms), steps, settings.learning_rate or _HEAD_RATE)]


class _HeadOnly(nn.Module):
    """Makes a head answer the call of a whole model, with features in place of token ids."""

    def __init__(self, head: LayerMix, dimensions: Dimensions) -> None:
        super().__init__()
        self.head, self.dimensions = head, replace(dimensions, width=0)

    def forward(self, features: Tensor, *_: object) -> Outputs:
        return Outputs(self.head(features.float()))


class _Scaled(nn.Module):
    def forward(self, weight: Tensor) -> Tensor:
        return weight * _LAST_LAYER_SPEED

    def right_inverse(self, weight: Tensor) -> Tensor:
        return weight / _LAST_LAYER_SPEED


@torch.no_grad()
def read_features(network: Adapter, texts: Ragged, device: torch.device) -> Features:
    """Runs the frozen network once over the token ids of `texts`."""
    signals, last = Signals(hidden=tuple(range(network.dimensions.depth + 1))), last_layer(network)
    layers = torch.empty(len(texts), len(signals.hidden), network.dimensions.width, dtype=torch.float16)
    last_inputs, seen = torch.empty(len(texts), 1, last.in_features), list[Tensor]()
    batches = list(equal_length_batches(texts.lengths, _READING_TOKENS))
    network.to(device).eval()
    with (
        last.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs)),
        progress("Reading", texts.tokens) as advance,
    ):
        for place in np.random.default_rng(0).permutation(len(batches)):
            rows = batches[place]
            ids, mask, segments = batch_inputs(texts, rows, device)
            states = network(ids, mask, signals, segments).hidden.values()
            layers[rows] = features_of(list(states), mask).half().cpu()
            # A decoder's last layer is given every token, and the last one counts.
            last_inputs[rows] = seen.pop().reshape(len(rows), -1, last.in_features)[:, -1:].float().cpu()
            advance(ids.numel())
    return Features(layers, last_inputs)


def _new_head(
    network: Adapter, dataset: GoldDataset, settings: TrainingSettings, has_bias: bool
) -> tuple[LayerMix, Trainer]:
    """Returns a head of zero weights that standardises the dataset's features, and its trainer."""
    assert dataset.features is not None
    _, layers, width = dataset.features.shape
    head, sample = LayerMix(layers, width, network.dimensions.labels), dataset.features[:20_000].float()
    head.spread = sample.std(0, correction=0).clamp(min=1e-4)
    if has_bias:
        head.centre = sample.mean(0)
    for weight in head.classifier.parameters():
        nn.init.zeros_(weight)
    head.classifier.bias.requires_grad_(has_bias)
    return head, trainer_for(
        _HeadOnly(head, network.dimensions), dataset, replace(settings, batch_tokens=None)
    )
