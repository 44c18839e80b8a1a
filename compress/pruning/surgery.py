"""Rebuilds a student smaller: without some units, or with ALBERT's factorised embeddings or tied layers.

This is the only importer of torch-pruning, whose dependency graph says which channels go together.
"""

import copy
import re
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch
import torch_pruning
from torch import Tensor, nn

from compress.errors import DecoctError
from compress.inherit import imitate_embeddings, ridge
from compress.model.config import Pass, StudentConfig
from compress.model.mixers.convolution import Depthwise
from compress.model.mixers.recurrent import Recurrent
from compress.model.student import Student
from compress.pruning.importance import POOLED, Moments, UnitStatistics, input_sites, input_weights
from compress.pruning.units import HIDDEN, LAYERS, Removal, Site, after_removing, tied_config, used_blocks

_BLOCK = re.compile(r"encoder\.(mixers|ffns)\.(\d+)\.(.*)")
_DRAWS = 65_536


def remove(student: Student, removal: Removal, statistics: UnitStatistics | None = None) -> Student:
    """Returns a copy without the units. With `statistics`, the others are refitted to make up for them."""
    config = student.config
    model = copy.deepcopy(student).cpu().eval().requires_grad_(True)
    channels = {site: _channels(config, site, units) for site, units in removal.items() if site != LAYERS}
    if HIDDEN in channels and isinstance(model.head.pooler, nn.Linear):
        importance = statistics.taylor[POOLED] if statistics else model.head.classifier.weight.norm(dim=0)
        channels[POOLED] = importance.argsort(stable=True)[: len(channels[HIDDEN])].tolist()
    for name, site in input_sites(model).items():
        if statistics and channels.get(site):
            _compensate(model.get_submodule(name), channels[site], statistics.moments[name])
    graph = _dependencies(model)
    for site, numbers in channels.items():
        root = _root(model, site)
        graph.get_pruning_group(root, graph.get_pruner_of_module(root).prune_out_channels, numbers).prune()
    passes = [step for n, step in enumerate(config.encoder.passes) if n not in removal.get(LAYERS, ())]
    return rebuild(model, after_removing(config, removal), passes).to(student.token_table.device)


def rebuild(source: Student, config: StudentConfig, passes: Sequence[Pass]) -> Student:
    """Returns a student of `config`, whose blocks are those of `source` that `passes` apply."""
    kept = dict(zip(("mixers", "ffns"), used_blocks(passes), strict=True))
    weights = {}
    for name, tensor in source.state_dict().items():
        if not (block := _BLOCK.fullmatch(name)):
            weights[name] = tensor
        elif int(block[2]) in kept[block[1]]:
            weights[f"encoder.{block[1]}.{kept[block[1]].index(int(block[2]))}.{block[3]}"] = tensor
    student = Student(config)
    student.load_state_dict(weights)
    return student.eval()


def _channels(config: StudentConfig, site: Site, units: Sequence[int]) -> list[int]:
    size = config.encoder.mixers[site.block].head_size if site.kind == "heads" else 1
    return [unit * size + offset for unit in units for offset in range(size)]


def _root(model: Student, site: Site) -> nn.Module:
    """Returns a module whose outputs are the site's channels."""
    if site.kind == "ffn":
        return model.encoder.ffns[site.block].layer.up
    if site.kind == "heads":
        return model.encoder.mixers[site.block].layer.value
    if site == POOLED:
        return model.head.pooler
    if site == HIDDEN and model.config.factorised:
        return model.embeddings.projection
    return model.embeddings.tokens


class _MixerPruner(torch_pruning.BasePruningFunc):
    """Removes hidden channels from a recurrent or depthwise mixer, which reads and writes the same ones."""

    def prune_out_channels(self, layer: Any, idxs: Sequence[int]) -> nn.Module:
        stay = [channel for channel in range(self.get_out_channels(layer)) if channel not in idxs]
        for cell in layer.cells if isinstance(layer, Recurrent) else ():
            cell.weight_ih_l0 = nn.Parameter(cell.get_parameter("weight_ih_l0")[:, stay])
        torch_pruning.prune_linear_out_channels(self._writer(layer), idxs)
        return layer

    def get_out_channels(self, layer: Any) -> int:
        return self._writer(layer).out_features

    prune_in_channels, get_in_channels = prune_out_channels, get_out_channels

    def _writer(self, layer: Any) -> nn.Linear:
        return layer.output if isinstance(layer, Recurrent) else layer.depthwise


def _dependencies(model: Student) -> torch_pruning.DependencyGraph:
    ids = torch.zeros((2, 3), dtype=torch.int64)
    pruners = dict.fromkeys((Recurrent, Depthwise), _MixerPruner())
    with torch.enable_grad(), warnings.catch_warnings(action="ignore"), ExitStack() as hooks:
        for module in model.modules():
            # The trace would take their slices and joins along the tokens for ones along the channels.
            if type(module) in pruners:
                hooks.enter_context(
                    module.register_forward_hook(lambda _, inputs, out: (inputs[0] * 1, None))
                )
        return torch_pruning.DependencyGraph().build_dependency(
            model,
            (ids, ids == 0),
            forward_fn=lambda model, inputs: model(*inputs).logits,
            customized_pruners=pruners,
        )


@torch.no_grad()
def _compensate(module: nn.Module, gone: list[int], moments: Moments) -> None:
    """Refits the weights of the inputs that stay, so that the output is on average what it was."""
    mean, second = (each.cpu().double() for each in moments.means())
    stay = torch.ones(len(mean), dtype=torch.bool).index_fill(0, torch.tensor(gone), False)
    weight, bias = input_weights(module)
    if isinstance(module, nn.LayerNorm):
        shift = mean[stay].mean()
        bias += weight * shift
        weight *= (second[stay].mean() - shift**2).clamp(min=1e-6).sqrt()
        return
    covariance = second - mean.outer(mean)
    lost = weight[:, ~stay].double()
    extra = ridge(covariance[stay][:, stay], covariance[stay][:, ~stay] @ lost.T).T
    bias += lost @ mean[~stay] - extra @ mean[stay]
    weight[:, stay] += extra.float()


def factorise_embeddings(source: Student, size: int, counts: Tensor) -> Student:
    """Returns the student with a table of width `size` and a projection, fitted best for high `counts`."""
    config = source.config
    if config.positions == "sinusoidal":
        raise DecoctError("--factorise cannot narrow a table with sinusoidal positions. Leave it out.")
    widest = min(config.embedding_size, config.hidden_size)
    if size >= widest:
        raise DecoctError(f"--factorise takes a size below this model's {widest}, not {size}.")
    student = Student(replace(config, embedding_size=size)).eval()
    student.encoder, student.head = source.encoder, source.head
    generator = torch.Generator().manual_seed(0)
    draws = torch.multinomial((counts + 1.0).sqrt(), _DRAWS, replacement=True, generator=generator)
    with torch.no_grad():
        imitate_embeddings(student, source, torch.arange(config.vocab_size), draws)
    return student


def tie_layers(source: Student, groups: int) -> Student:
    """Returns the student with `groups` runs of layers, each of which shares the blocks of its middle one.

    A mean would not do: the units of two layers that were trained apart do not correspond.
    """
    return rebuild(source, *tied_config(source.config, groups))
