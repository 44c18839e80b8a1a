"""Loads a teacher, from the hub, a transformers folder or a decoct folder, behind one interface."""

import hashlib
import json
from dataclasses import dataclass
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
from compress.runtime.classifier import Classifier, load_tokenizer
from compress.runtime.folder import is_model_folder, read_config, shipped_bytes
from compress.vocabulary import plain
from distill.teacher.adapter import Adapter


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

    def classifier(self) -> Classifier:
        return torch_classifier(self.network, plain(self.tokenizer, self.max_length), self.labels)

    def flops(self, length: int) -> int:
        if isinstance(self.network, Student):
            return cost.flops(self.network.config, length)
        return self.network.flops(length)

    def as_student(self) -> Student | None:
        if isinstance(self.network, Student):
            return self.network
        model = self.network.model
        return None if checkpoints.unsupported(model.config) else checkpoints.from_transformers(model)


def load_teacher(name: str) -> Teacher:
    """On the CPU, in float32, with dropout off."""
    folder = expanded(name)
    if is_model_folder(folder):
        student = load_student(folder).requires_grad_(False)
        return Teacher(
            name=name,
            network=student,
            tokenizer=plain(load_tokenizer(folder)),
            labels=tuple(read_config(folder)["labels"]),
            max_length=student.config.max_length,
            pad_id=0,
            file_bytes=shipped_bytes(folder),
            architecture=repr(student.config),
        )
    config = hub.open_config(name)
    check_kind(name, config)
    loaded = hub.open_classifier(name, config)
    if loaded.missing:
        raise DecoctError(_no_head(name, f"its checkpoint lacks {min(loaded.missing)}"))
    if config.pad_token_id is None:
        raise DecoctError(f"{name} has no pad_token_id in its config.json. Set the one it was trained with.")
    settings = {k: v for k, v in config.to_dict().items() if k[0] != "_" and k != "transformers_version"}
    weights = sum(weight.nbytes for weight in loaded.model.parameters())
    return Teacher(
        name=name,
        network=Adapter(loaded.model.requires_grad_(False)).eval(),
        tokenizer=loaded.tokenizer,
        labels=tuple(str(config.id2label[number]) for number in range(config.num_labels)),
        max_length=loaded.max_length,
        pad_id=config.pad_token_id,
        file_bytes=weights + len(loaded.tokenizer.to_str().encode()),
        architecture=json.dumps(settings, sort_keys=True, default=str),
    )


def weights_digest(network: nn.Module, description: str) -> str:
    digest = hashlib.sha256(description.encode())
    for name, tensor in sorted(network.state_dict().items()):
        digest.update(name.encode())
        digest.update(tensor.cpu().contiguous().numpy().data)
    return digest.hexdigest()


def torch_classifier(network: nn.Module, tokenizer: Tokenizer, labels: tuple[str, ...]) -> Classifier:
    """Runs `network` in float, on the device where it is now."""
    device = next(network.parameters()).device

    @torch.no_grad()
    def forward(ids: np.ndarray) -> np.ndarray:
        inputs = torch.from_numpy(ids).to(device)
        return network(inputs, torch.ones_like(inputs)).logits.cpu().numpy()

    return Classifier(tokenizer, forward, labels)


def check_kind(name: str, config: Any) -> None:
    architectures = config.architectures or []
    if architectures and not any(each.endswith("ForSequenceClassification") for each in architectures):
        raise DecoctError(_no_head(name, f"it is a {architectures[0]}"))
    kinds = {
        "gives a number, not a label": config.num_labels == 1 or config.problem_type == "regression",
        "gives several labels a row": config.problem_type == "multi_label_classification",
        "is an encoder-decoder": getattr(config, "is_encoder_decoder", False),
    }
    for kind, applies in kinds.items():
        if applies:
            raise DecoctError(f"{name} {kind}. decoct takes encoders that give each text one label.")


def _no_head(name: str, evidence: str) -> str:
    return (
        f"{name} has no trained classification head ({evidence}), so its labels would be noise.\n"
        "Give a model that is fine-tuned for your task, or fine-tune this one first."
    )
