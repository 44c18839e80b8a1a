"""Removes units from a student. The only importer of torch-pruning, whose graph says what goes with what."""

import copy
import re
import warnings
from collections.abc import Sequence

import torch
import torch_pruning
from torch import nn

from compress.inherit import ridge
from compress.model.config import Pass, StudentConfig
from compress.model.student import Student
from compress.pruning.survey import POOLED, Moments, Survey, readers
from compress.pruning.units import HIDDEN, LAYERS, Cut, Site, blocks_of, without

_BLOCK = re.compile(r"encoder\.(mixers|ffns)\.(\d+)\.(.*)")


def remove(student: Student, cut: Cut, found: Survey | None = None) -> Student:
    """A new student. With a survey, the units that stay take over what they can of the others' work."""
    config, model = student.config, copy.deepcopy(student).cpu().eval().requires_grad_(True)
    channels = {site: _channels(config, site, units) for site, units in cut.items() if site != LAYERS}
    if HIDDEN in channels and isinstance(model.head.pooler, nn.Linear):
        worth = found.taylor[POOLED] if found else model.head.classifier.weight.norm(dim=0)
        channels[POOLED] = worth.argsort(stable=True)[: len(channels[HIDDEN])].tolist()
    for name, site in readers(model).items() if found else ():
        if found and channels.get(site):
            _make_up(model.get_submodule(name), channels[site], found.moments[name])
    graph = _dependencies(model)
    for site, numbers in channels.items():
        root = _root(model, site)
        graph.get_pruning_group(root, graph.get_pruner_of_module(root).prune_out_channels, numbers).prune()
    passes = [step for n, step in enumerate(config.encoder.passes) if n not in cut.get(LAYERS, ())]
    return rebuilt(model, without(config, cut), passes).to(student.token_table.device)


def rebuilt(source: Student, config: StudentConfig, passes: Sequence[Pass]) -> Student:
    """A student of `config`, whose blocks are those of `source` that `passes` apply."""
    kept, weights = dict(zip(("mixers", "ffns"), blocks_of(passes), strict=True)), {}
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
    """A module whose outputs are the site's channels."""
    if site.kind == "ffn":
        return model.encoder.ffns[site.block].layer.up
    if site.kind == "heads":
        return model.encoder.mixers[site.block].layer.value
    if site == POOLED:
        return model.head.pooler
    return (
        model.embeddings.projection if site == HIDDEN and model.config.factorised else model.embeddings.tokens
    )


def _dependencies(model: Student) -> torch_pruning.DependencyGraph:
    ids = torch.zeros((2, 3), dtype=torch.int64)
    with torch.enable_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return torch_pruning.DependencyGraph().build_dependency(
            model, (ids, ids == 0), forward_fn=lambda model, inputs: model(*inputs).logits
        )


@torch.no_grad()
def _make_up(module: nn.Module, gone: list[int], moments: Moments) -> None:
    """Changes the weights of the inputs that stay, so that the output is on average what it was."""
    mean, second = (each.cpu().double() for each in moments.means())
    stay = torch.ones(len(mean), dtype=torch.bool).index_fill(0, torch.tensor(gone), False)
    weight, bias = module.get_parameter("weight").data, module.get_parameter("bias").data
    if isinstance(module, nn.LayerNorm):
        shift = mean[stay].mean()
        bias += weight * shift
        weight *= (second[stay].mean() - shift**2).clamp(min=1e-6).sqrt()
        return
    covariance, lost = second - mean.outer(mean), weight[:, ~stay].double()
    extra = ridge(covariance[stay][:, stay], covariance[stay][:, ~stay] @ lost.T).T
    bias += lost @ mean[~stay] - extra @ mean[stay]
    weight[:, stay] += extra.float()
