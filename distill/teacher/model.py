"""Loads a teacher, from the hub, a transformers folder or a decoct folder, behind one interface."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from compress import checkpoints, cost, hub
from compress.errors import DecoctError
from compress.export.folder import load_student
from compress.model.outputs import Dimensions
from compress.model.student import Student
from compress.paths import expanded
from compress.runtime.folder import is_model_folder, read_config, shipped_bytes
from compress.runtime.loading import PREDICTORS, load_tokenizer
from compress.runtime.predictor import Predictor
from compress.task import ONE_LABEL, Task, TaskName
from compress.vocabulary import plain
from distill.teacher.adapter import Adapter
from distill.teacher.kinds import check_task, no_head, teacher_task
from distill.teacher.mixture import LayerMix, saved_mix
from distill.teacher.zero_shot import HYPOTHESIS, ZeroShot, check_zero_shot

_LEAST_ROOM = 8


@dataclass(frozen=True)
class Teacher:
    name: str
    network: Adapter | Student
    tokenizer: Tokenizer
    labels: tuple[str, ...]
    max_length: int
    pad_id: int
    file_bytes: int
    # All that decides the outputs, apart from the weights and the tokenizer.
    architecture: str

    @property
    def dimensions(self) -> Dimensions:
        return self.network.dimensions

    @property
    def table(self) -> Tensor:
        return self.network.token_table.detach().cpu()

    @property
    def parameters(self) -> int:
        return sum(weight.numel() for weight in self.network.parameters())

    @cached_property
    def digest(self) -> str:
        """Of the content: a teacher that is moved keeps its cache, and one that is changed does not."""
        return weights_digest(self.network, f"{self.architecture}\n{self.tokenizer.to_str()}")

    @property
    def task(self) -> Task:
        return self.dimensions.task

    def set_task(self, *, pairs: bool, abstains: bool) -> None:
        """What only the data can say of a transformers model. A decoct folder has said it itself."""
        if isinstance(self.network, Adapter):
            task = replace(self.task, pairs=pairs, abstains=abstains)
            self.network.dimensions = replace(self.dimensions, task=task)

    def predictor(self) -> Predictor:
        either = isinstance(self.network, Adapter) and not self.task.per_token and not self.is_zero_shot
        return torch_predictor(self.network, plain(self.tokenizer, self.max_length), self.labels, either)

    @property
    def is_zero_shot(self) -> bool:
        return isinstance(self.network, ZeroShot)

    def flops(self, length: int) -> int:
        if isinstance(self.network, Student):
            return cost.flops(self.network.config, length)
        return self.network.flops(length)

    @property
    def can_be_a_student(self) -> bool:
        if isinstance(self.network, Student):
            return self.network.config.is_plain
        head = self.network.head
        return not (
            self.is_zero_shot
            or isinstance(head, LayerMix)
            or checkpoints.unsupported(self.network.model.config, head)
        )

    def as_student(self) -> Student | None:
        if isinstance(self.network, Student):
            return self.network
        head: Any = self.network.head
        return (
            checkpoints.from_transformers(self.network.model, self.task, head)
            if self.can_be_a_student
            else None
        )


def load_teacher(
    name: str, task: TaskName | None = None, labels: Sequence[str] = (), hypothesis: str = HYPOTHESIS
) -> Teacher:
    """On the CPU, in float32, with dropout off. With `labels`, an NLI model chooses among them."""
    folder = expanded(name)
    if is_model_folder(folder):
        student = load_student(folder).requires_grad_(False)
        own = student.config.task
        check_task(name, own.name, task)
        if labels:
            raise DecoctError(
                f"--labels needs an NLI model from transformers, and {name} is a decoct folder."
            )
        return Teacher(
            name=name,
            network=student,
            tokenizer=plain(load_tokenizer(folder)),
            labels=tuple(read_config(folder)["labels"]),
            max_length=student.config.max_length,
            pad_id=0,
            file_bytes=shipped_bytes(folder),
            architecture=(
                repr(student.config) + ("" if own == ONE_LABEL else repr(own))
                if student.config.is_plain
                else json.dumps(asdict(student.config))
            ),
        )

    config = hub.open_config(name)
    if labels:
        check_zero_shot(config, labels, hypothesis)
    loaded = hub.open_model(name, config, teacher_task(name, config, task))
    if loaded.missing:
        raise no_head(name, f"its checkpoint lacks {min(loaded.missing)}")
    settings = {k: v for k, v in config.to_dict().items() if k[0] != "_" and k != "transformers_version"}
    network, max_length = (
        Adapter(loaded.model, loaded.task, loaded.head or saved_mix(name, config)),
        loaded.max_length,
    )
    if labels:
        network = ZeroShot(
            loaded.model, replace(loaded.task, pairs=False), loaded.tokenizer, labels, hypothesis
        )
        # One label or several: the same weights give other logits.
        settings["zero_shot"] = [loaded.task.name, network.sentences]
        if (max_length := max_length - network.longest_ending) < _LEAST_ROOM:
            raise DecoctError(
                f"teacher.hypothesis with the longest label takes {network.longest_ending} of the "
                f"{loaded.max_length} tokens that {name} reads. Shorten them, to leave room for the text."
            )
    if network.head is not None:
        settings["head"] = repr(network.head)
    return Teacher(
        name=name,
        network=network.requires_grad_(False).eval(),
        tokenizer=loaded.tokenizer,
        labels=tuple(labels) or loaded.labels,
        max_length=max_length,
        pad_id=network.pad_id,
        file_bytes=sum(weight.nbytes for weight in network.parameters())
        + len(loaded.tokenizer.to_str().encode()),
        architecture=json.dumps(settings, sort_keys=True, default=str),
    )


def weights_digest(network: nn.Module, description: str) -> str:
    digest = hashlib.sha256(description.encode())
    for name, tensor in sorted(network.state_dict().items()):
        digest.update(name.encode())
        digest.update(tensor.cpu().contiguous().numpy().data)
    return digest.hexdigest()


def torch_predictor(
    network: Any, tokenizer: Tokenizer, labels: Sequence[str], either: bool = False
) -> Predictor:
    """Runs `network` in float, on the device where it is now."""
    device, task = next(network.parameters()).device, network.dimensions.task

    @torch.no_grad()
    def forward(ids: np.ndarray, segments: np.ndarray | None) -> np.ndarray:
        inputs = torch.from_numpy(ids).to(device)
        kinds = None if segments is None else torch.from_numpy(segments).to(device)
        return network(inputs, torch.ones_like(inputs), segments=kinds).logits.cpu().numpy()

    return PREDICTORS[task.name](tokenizer, forward, labels, task, either)
