"""Narrows a generator's FFNs in one cut. The neurons that stay take over some of the others' work."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from compress.inherit import ridge
from compress.model.config import StudentConfig
from compress.model.stack import FeedForward
from compress.model.student import Student
from compress.pruning.survey import random_direction


class Sample(NamedTuple):
    """A batch, as a generator takes it."""

    ids: Tensor
    mask: Tensor
    source: tuple[Tensor, Tensor] | None


def with_width(config: StudentConfig, most: int) -> StudentConfig:
    """With no FFN wider than `most`."""
    stacks = {
        name: replace(stack, ffns=tuple(replace(ffn, width=min(ffn.width, most)) for ffn in stack.ffns))
        for name, stack in config.stacks.items()
    }
    return replace(config, stacks=stacks)


def narrowed(source: Student, width: int, samples: Sequence[Sample]) -> Student:
    """On the CPU. Each FFN keeps the neurons whose loss would move the next tokens' probabilities most."""
    source.requires_grad_(False).eval_for_gradients()
    ffns = {
        name: module
        for name, module in source.named_modules()
        if isinstance(module, FeedForward) and module.down.in_features > width
    }
    worth, dependence = _surveyed(source, ffns, samples)
    kept = {name: each.argsort(descending=True, stable=True)[:width] for name, each in worth.items()}
    weights = source.state_dict()
    for name, down in _refitted(source, ffns, kept, samples, dependence).items():
        reading = (key for key in list(weights) if key.startswith((f"{name}.up.", f"{name}.gate.")))
        weights |= {key: weights[key][kept[name]] for key in reading} | {f"{name}.down.weight": down}
    student = Student(with_width(source.config, width))
    student.load_state_dict(weights)
    return student.eval()


def _surveyed(
    source: Student, ffns: dict[str, FeedForward], samples: Sequence[Sample]
) -> tuple[dict[str, Tensor], list[Tensor]]:
    """Each neuron's worth, by the estimate of `survey`; and at each pass, how much each token matters."""
    worth, dependence = dict[str, Tensor](), list[Tensor]()
    for ids, mask, read in samples:
        with _watched(ffns) as passes, torch.enable_grad():
            logits = source(ids, mask, source=read).logits
            change = (logits * random_direction(logits.detach()) * mask[..., None]).sum()
        slopes = torch.autograd.grad(change, [neurons for _, neurons in passes])
        for (name, neurons), slope in zip(passes, slopes, strict=True):
            effects = neurons.detach() * slope
            # The rows are few, so their tokens count one by one too.
            found = effects.sum(1).square().sum(0) + effects.square().sum((0, 1))
            worth[name] = worth.get(name, 0.0) + found
            dependence.append(slope.norm(dim=-1, keepdim=True))
    return worth, dependence


@torch.no_grad()
def _refitted(
    source: Student,
    ffns: dict[str, FeedForward],
    kept: dict[str, Tensor],
    samples: Sequence[Sample],
    dependence: Sequence[Tensor],
) -> dict[str, Tensor]:
    """Each FFN's last matrix, plus the regression of what its lost neurons gave on those that stay."""
    among, across, each_pass = dict[str, Tensor](), dict[str, Tensor](), iter(dependence)
    for ids, mask, read in samples:
        with _watched(ffns) as passes:
            source(ids, mask, source=read)
        for name, neurons in passes:
            staying = neurons[..., kept[name]]
            lost = nn.functional.linear(neurons.index_fill(2, kept[name], 0.0), ffns[name].down.weight)
            weighted = (staying * next(each_pass)).flatten(0, 1).T
            among[name] = among.get(name, 0.0) + weighted @ staying.flatten(0, 1)
            across[name] = across.get(name, 0.0) + weighted @ lost.flatten(0, 1)
    extra = {name: ridge(among[name].cpu().double(), across[name].cpu().double()) for name in ffns}
    return {name: ffn.down.weight[:, kept[name]].cpu() + extra[name].T.float() for name, ffn in ffns.items()}


@contextmanager
def _watched(ffns: dict[str, FeedForward]) -> Iterator[list[tuple[str, Tensor]]]:
    """Gathers each pass's neurons, [B, L, width], by their FFN's name."""
    passes: list[tuple[str, Tensor]] = []
    with ExitStack() as hooks:
        for name, ffn in ffns.items():

            def gather(_: nn.Module, inputs: tuple[Tensor, ...], name: str = name) -> None:
                passes.append((name, inputs[0].requires_grad_(True)))

            hooks.enter_context(ffn.down.register_forward_pre_hook(gather))
        yield passes
