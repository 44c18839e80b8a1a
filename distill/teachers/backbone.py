"""Loads a pretrained network with its tokenizer, from the hub, a transformers folder or a decoct folder."""

import copy
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tokenizers import Tokenizer
from torch import Tensor, nn

from compress import cost, inherit
from compress.errors import DecoctError
from compress.export.folder import load_student
from compress.model.forward import TorchForward, TorchSteps
from compress.model.outputs import Dimensions
from compress.model.student import Student
from compress.paths import expanded
from compress.pretrained import encoders, generation, generators, hub
from compress.pretrained.files import pinned, without_commit
from compress.runtime.folder import inference_bytes, is_model_folder, read_config
from compress.runtime.generator import generator_for
from compress.runtime.loading import PREDICTORS, load_tokenizer
from compress.runtime.predictor import Predictor
from compress.settings import changed_data
from compress.task import GENERATIVE, TaskName, TaskSpec
from compress.vocabulary.tokens import plain, with_prefix
from distill.config.sections import HYPOTHESIS
from distill.host.progress import note
from distill.tasks import TASKS
from distill.teachers.adapter import Adapter
from distill.teachers.fidelity import check_against_transformers
from distill.teachers.layer_mix import LayerMix, saved_mix
from distill.teachers.task_detection import (
    check_task,
    generator_task,
    implied_generator_task,
    no_head_error,
    resolve_prefix,
    teacher_task,
)
from distill.teachers.transformers_decoding import transformers_generator
from distill.teachers.zero_shot import ZeroShot, check_zero_shot

_LEAST_ROOM = 8


@dataclass(frozen=True)
class Backbone:
    """A pretrained network, whose tokenizer, embedding table and hidden states a student inherits.

    It is usually the teacher's own network, which `networks.py` runs.
    """

    name: str
    network: Adapter | Student
    tokenizer: Tokenizer
    labels: tuple[str, ...]
    max_length: int
    pad_id: int
    file_bytes: int
    # All that decides the outputs, apart from the weights and the tokenizer.
    architecture: str
    # A generator's instruction or an embedder's prompt, as given. The tokenizer puts it before each text.
    prefix: str | None = None
    # The keys of a generator's config that only transformers' `generate` follows, and the model for that.
    decoding_rules: tuple[str, ...] = ()
    transformers_model: Any = None

    @property
    def dimensions(self) -> Dimensions:
        return self.network.dimensions

    @property
    def table(self) -> Tensor:
        return self.network.token_table.detach().cpu()

    @property
    def parameters(self) -> int:
        if isinstance(self.network, Student):
            return cost.parameters(self.network.config)
        return sum(weight.numel() for weight in self.network.parameters())

    @cached_property
    def digest(self) -> str:
        """A digest of its content: a model that is moved keeps its cache, and one that changes does not."""
        description = f"{self.architecture}\n{self.tokenizer.to_str()}"
        if isinstance(network := self.network, Adapter) and network.ignores_segments:
            # Of a single text, only XLNet reads the segments.
            is_xlnet = network.model.config.model_type == "xlnet"
            if self.task.pairs or self.is_zero_shot or is_xlnet:
                description += "\nno segments"
        return weights_digest(self.network, description)

    @property
    def task(self) -> TaskSpec:
        return self.dimensions.task

    def set_task(self, *, pairs: bool, abstains: bool) -> None:
        """Records what only the data can say of a transformers model's task. A decoct folder has its own."""
        if isinstance(self.network, Adapter):
            task = replace(self.task, pairs=pairs, abstains=abstains)
            self.network.dimensions = replace(self.dimensions, task=task)

    def predictor(self) -> Predictor:
        if self.transformers_model is not None and isinstance(self.network, Student):
            return transformers_generator(
                plain(self.tokenizer, self.max_length), self.network, self.transformers_model
            )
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
            return self.network.config.is_prunable
        head = self.network.head
        return not (
            self.is_zero_shot
            or isinstance(head, LayerMix)
            or encoders.unsupported(self.network.model.config, head)
        )

    def as_student(self) -> Student | None:
        if isinstance(self.network, Student):
            return self.network
        if not self.can_be_a_student:
            return None
        head: Any = self.network.head
        return encoders.from_transformers(self.network.model, self.task, head, self.network.ignores_segments)


def load_backbone(
    name: str,
    task: TaskName | None = None,
    labels: Sequence[str] = (),
    hypothesis: str = HYPOTHESIS,
    prefix: str | None = None,
) -> Backbone:
    """Loads a model on the CPU, in float32, for inference. With `labels`, an NLI model chooses among them.

    `prefix` is a generator's instruction, or an embedder's prompt in place of its default one.
    """
    folder = expanded(name)
    if is_model_folder(folder):
        student = load_student(folder).requires_grad_(False)
        own = replace(student.config.task, trust=None)
        student.config = replace(student.config, task=own)
        check_task(name, own.name, task)
        if labels:
            raise DecoctError(
                f"--labels needs an NLI model from transformers, and {name} is a decoct folder."
            )
        if prefix:
            raise DecoctError(f"{name} is a decoct folder, which needs no --prefix. Remove it.")
        return Backbone(
            name=name,
            network=student,
            tokenizer=plain(load_tokenizer(folder)),
            labels=tuple(read_config(folder)["labels"]),
            max_length=student.config.max_length,
            pad_id=0,
            file_bytes=inference_bytes(folder),
            architecture=json.dumps(changed_data(student.config)),
        )

    name = pinned(name)
    config = hub.open_config(name)
    if labels:
        check_zero_shot(config, labels, hypothesis)
    if (task := task or implied_generator_task(name, prefix, labelled=False)) in GENERATIVE:
        return open_generator(name, config, task, prefix)[0]
    task = teacher_task(name, config, task)
    if prefix and TaskSpec(task).output != "vector":
        raise DecoctError(
            f"Prefixes are for generators and embedders, and {name} is {TASKS[task].model}. Remove --prefix."
        )
    loaded = hub.open_model(name, config, task, prefix)
    if loaded.missing:
        raise no_head_error(name, f"its checkpoint lacks {min(loaded.missing)}, or has it in another shape")
    if loaded.unused_prompts:
        prompts = " or ".join(json.dumps(text, ensure_ascii=False) for text in loaded.unused_prompts.values())
        note(f"{without_commit(name)} has no default prompt, so none is used. --prefix takes {prompts}.")
    settings = {k: v for k, v in config.to_dict().items() if k[0] != "_" and k != "transformers_version"}
    # What turns the logits into an answer, where a model has its own way.
    settings |= {key: value for key in ("sigmoid", "similarity") if (value := getattr(loaded.task, key))}
    head, max_length = loaded.head or saved_mix(name, config), loaded.max_length
    network = Adapter(loaded.model, loaded.task, head, loaded.ignores_segments)
    check_against_transformers(without_commit(name), network, loaded.transformers_tokenizer)
    if labels:
        network = ZeroShot(loaded, labels, hypothesis)
        # One label or several: the same weights give other logits.
        settings["zero_shot"] = [loaded.task.name, network.sentences]
        if (max_length := max_length - network.longest_ending) < _LEAST_ROOM:
            raise DecoctError(
                f"teacher.hypothesis with the longest label takes {network.longest_ending} of the "
                f"{loaded.max_length} tokens that {name} reads. Shorten them, to leave room for the text."
            )
    if network.head is not None:
        settings["head"] = network.head.description
    return Backbone(
        name=name,
        network=network.requires_grad_(False).eval(),
        tokenizer=loaded.tokenizer,
        labels=tuple(labels) or loaded.labels,
        max_length=max_length,
        pad_id=network.pad_id,
        file_bytes=sum(weight.nbytes for weight in network.parameters())
        + len(loaded.tokenizer.to_str().encode()),
        architecture=json.dumps(settings, sort_keys=True, default=str),
        prefix=prefix,
    )


def open_generator(
    name: str, config: Any, task: TaskName, prefix: str | None
) -> tuple[Backbone, hub.Pretrained]:
    """Loads a generator. Returns it converted to the student class, and as transformers has it."""
    task = generator_task(name, config, task)
    prefix = resolve_prefix(name, config, task, prefix)
    loaded = hub.open_model(name, config, task)
    if loaded.missing:
        raise DecoctError(f"{name} cannot write: its checkpoint lacks {min(loaded.missing)}.")
    network = generators.from_transformers(loaded.model, loaded.task, loaded.max_length).requires_grad_(False)
    tokenizer, shape = with_prefix(loaded.tokenizer, prefix), json.dumps(changed_data(network.config))
    size = sum(weight.nbytes for weight in network.parameters()) + len(tokenizer.to_str().encode())
    rules = generation.decoding_rules(loaded.model.generation_config)
    backbone = Backbone(name, network, tokenizer, (), loaded.max_length, 0, size, shape, prefix, tuple(rules))
    # A language model teaches by reading, so its rules for writing do not reach a student.
    if loaded.task.has_source and rules:
        backbone = replace(backbone, architecture=shape + json.dumps(rules), transformers_model=loaded.model)
    return backbone, loaded


def weights_digest(network: nn.Module, description: str) -> str:
    digest = hashlib.sha256(description.encode())
    for name, tensor in sorted(network.state_dict().items()):
        digest.update(name.encode())
        digest.update(tensor.cpu().contiguous().numpy().data)
    return digest.hexdigest()


def torch_predictor(
    network: Any, tokenizer: Tokenizer, labels: Sequence[str], either: bool = False
) -> Predictor:
    """Returns a predictor that runs `network` in float, on the device where it is now."""
    # Only the exported graph has the familiarity output.
    task = replace(network.dimensions.task, trust=None)
    if task.generates:
        if not isinstance(network.embeddings.tokens, nn.Embedding):
            # Or every step would generate the whole table.
            inherit.fold_embeddings(network := copy.deepcopy(network))
        return generator_for(tokenizer, TorchSteps(network), task)
    return PREDICTORS[task.name](tokenizer, TorchForward(network), labels, task, either)
