"""A score for every unit. The lowest go first, whichever layer they are in."""

import torch
from torch import Tensor, nn

from compress.model.student import Student
from compress.pruning.survey import Survey, readers
from compress.pruning.units import LAYERS, Importance, Site, sites


def scores(student: Student, importance: Importance, found: Survey) -> dict[Site, Tensor]:
    """Taylor's are losses. The others compare only within a kind, so they are given as ranks from 0 to 1."""
    counts = sites(student.config)
    if importance == "taylor":
        return {site: found.taylor[site] for site in counts}
    if importance == "random":
        return _ranks({site: torch.rand(count) for site, count in counts.items()})
    return _ranks(magnitudes(student))


@torch.no_grad()
def magnitudes(student: Student) -> dict[Site, Tensor]:
    """The norm of the weights that read a unit, times that of the weights that write it."""
    config, stack, counts = student.config, student.encoder, sites(student.config)
    reading = {site: torch.zeros(count) for site, count in counts.items()}
    for name, site in readers(student).items():
        if site in counts and isinstance(module := student.get_submodule(name), nn.Linear):
            reading[site] += _squares(module.weight.T, counts[site])
    found = {}
    for site, count in counts.items():
        if site.kind == "ffn":
            writing = _squares(stack.ffns[site.block].layer.up.weight, count)
        elif site.kind == "heads":
            writing = _squares(stack.mixers[site.block].layer.value.weight, count)
        elif site.kind == "embedding" and config.norm == "pre":
            writing = _squares(student.token_table.T, count)
        else:
            # What a norm gives out is scaled by its gain, whatever went in.
            names = [name for name, at in readers(student).items() if at == site and name.endswith("norm")]
            writing = sum((_squares(student.get_submodule(n).weight, count) for n in names), reading[site] * 0)
        found[site] = (reading[site] * writing).sqrt()
    passes = config.encoder.passes
    found[LAYERS] = torch.stack([found["heads", p.mixer].sum() + found["ffn", p.ffn].sum() for p in passes])
    return found


def _squares(weight: Tensor, units: int) -> Tensor:
    return weight.reshape(units, -1).square().sum(1).cpu()


def _ranks(values: dict[Site, Tensor]) -> dict[Site, Tensor]:
    """Among all units of the kind. A unit of no magnitude at all has rank 0."""
    ranked = {}
    for site, own in values.items():
        kind = torch.cat([each for other, each in values.items() if other.kind == site.kind]).sort().values
        ranked[site] = torch.searchsorted(kind, own, right=True) / len(kind) * (own > 0)
    return ranked
