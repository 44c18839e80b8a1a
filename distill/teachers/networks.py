"""Teachers that are torch networks, and so are their students' backbones too.

Under `torchrun` each process labels a share of the rows, and all end with every row cached.
"""

import copy
from abc import abstractmethod
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import torch
from safetensors.numpy import load, save

from compress.model.outputs import Signals
from compress.runtime.predictor import Predictor
from distill.config.sections import TeacherSettings
from distill.data.batches import batch_inputs
from distill.data.rows import Rows
from distill.data.tokens import Ragged
from distill.host.formatting import count
from distill.host.processes import SINGLE_PROCESS, ProcessGroup
from distill.host.progress import note
from distill.tasks.base import Task
from distill.teachers.backbone import Backbone
from distill.teachers.base import Teacher, TeacherSize
from distill.teachers.generation_labeller import GenerationLabeller, TokenRecords
from distill.teachers.labelling import CachedOutputs, CheckedRuntime, Labeller, checked_runtime
from distill.teachers.runtimes import TorchRuntime
from distill.transfer.building import EncodedRows

_TOKENS_PER_MESSAGE = 200_000


class NetworkTeacher(Teacher):
    """Runs a backbone's network through the cache. `sample` has training rows to measure speeds on."""

    def __init__(self, backbone: Backbone, device: torch.device, sample: Ragged) -> None:
        self.name, self._backbone, self._device, self._sample = backbone.name, backbone, device, sample

    @property
    def fingerprint(self) -> str:
        return self._backbone.digest

    @property
    @abstractmethod
    def _scorer(self) -> Labeller | GenerationLabeller:
        """The labeller that runs the network at full precision."""

    def decisions(self, task: Task, rows: Rows, title: str) -> np.ndarray:
        return task.decisions(self._backbone.predictor(), rows, partial(self._scorer.run, title=title))

    def unscored_tokens(self, ids: Ragged) -> int:
        return int(ids.lengths[self._scorer.missing(ids)].sum())

    def predictor(self, device: torch.device) -> Predictor:
        self._backbone.network.to(device)
        return self._backbone.predictor()

    def size(self, length: int) -> TeacherSize:
        return TeacherSize(self._backbone.parameters, self._backbone.file_bytes, self._backbone.flops(length))


class EncoderTeacher(NetworkTeacher):
    """Gives logits, hidden states and attention. It labels rows only after `start`."""

    _labeller: Labeller
    _labelling_speed: float

    def __init__(self, backbone: Backbone, device: torch.device, sample: Ragged) -> None:
        super().__init__(backbone, device, sample)
        # Checking a runtime takes seconds, so all the trials of a search share these.
        self._runtimes: dict[str, CheckedRuntime] = {}

    @cached_property
    def _scorer(self) -> Labeller:
        return Labeller(self._backbone, TorchRuntime(self._backbone, self._device))

    def check_signals(self, signals: Signals) -> None:
        # Some architectures do not show their attention, and say so only when asked for it.
        network = self._backbone.network
        ids, mask, segments = batch_inputs(self._sample, np.arange(1), next(network.parameters()).device)
        network(ids, mask.long(), signals, segments)

    def start(self, settings: TeacherSettings, signals: Signals) -> tuple[Teacher, TeacherSettings]:
        checked = self._checked_runtime(settings)
        name = checked.runtime.name
        drift = f", within {checked.drift:.3f} of torch's outputs" if name != "torch" else ""
        note(f"Teacher: {count(self._backbone.parameters)} parameters, on {name}{drift}.")
        started = copy.copy(self)
        started._labeller = Labeller(
            self._backbone, checked.runtime, signals.hidden, settings.components or 0
        )
        started._labelling_speed = checked.speed
        return started, replace(settings, runtime=name)

    def label(self, rows: EncodedRows, group: ProcessGroup = SINGLE_PROCESS) -> CachedOutputs:
        labeller = _with_shared_basis(self._labeller, group)
        _label_in_shares(labeller, rows.ids, "Labelling", group)
        return labeller.label(rows.ids, "Labelling")

    def labelling_speed(self) -> float:
        return self._labelling_speed

    def scoring_speed(self) -> float:
        # The check of any runtime times plain torch too.
        checked = next(iter(self._runtimes.values()), None)
        return (checked or self._checked_runtime(TeacherSettings(runtime="torch"))).torch_speed

    def uncached(self, rows: EncodedRows) -> np.ndarray:
        return self._labeller.missing(rows.ids)

    def cache_bytes(self, lengths: np.ndarray) -> int:
        return self._labeller.disk_bytes(lengths)

    def _checked_runtime(self, settings: TeacherSettings) -> CheckedRuntime:
        if settings.runtime not in self._runtimes:
            checked = checked_runtime(settings, self._backbone, self._device, self._sample)
            self._runtimes[settings.runtime] = self._runtimes[checked.runtime.name] = checked
        return self._runtimes[settings.runtime]


class GenerativeTeacher(NetworkTeacher):
    """Generates a text for each source, or as a language model reads each text.

    At every token it gives its `top_k` likeliest tokens and their probabilities.
    """

    def __init__(self, backbone: Backbone, device: torch.device, sample: Ragged, top_k: int) -> None:
        super().__init__(backbone, device, sample)
        self._top_k = top_k

    @cached_property
    def labeller(self) -> GenerationLabeller:
        return GenerationLabeller(self._backbone, self._device, self._top_k, self._sample)

    @property
    def _scorer(self) -> GenerationLabeller:
        return self.labeller

    def check_signals(self, signals: Signals) -> None:
        """A generator's losses were checked with its recipe."""

    def start(self, settings: TeacherSettings, signals: Signals) -> tuple[Teacher, TeacherSettings]:
        note(f"Teacher: {count(self._backbone.parameters)} parameters, on torch.")
        return self, settings

    def label(self, rows: EncodedRows, group: ProcessGroup = SINGLE_PROCESS) -> TokenRecords:
        _label_in_shares(self.labeller, rows.ids, "Labelling", group)
        return self.labeller.label(rows.ids, "Labelling")

    def labelling_speed(self) -> float:
        return 1 / self.labeller.speed.seconds_per_token

    def uncached(self, rows: EncodedRows) -> np.ndarray:
        return self.labeller.missing(rows.ids)

    def cache_bytes(self, lengths: np.ndarray) -> int:
        return self.labeller.disk_bytes(lengths)


def _with_shared_basis(labeller: Labeller, group: ProcessGroup) -> Labeller:
    """Returns the labeller with the first process's principal components. Others' may differ in sign."""
    if group.size == 1:
        return labeller
    return labeller.with_basis(load(group.broadcast(save({"basis": labeller.basis})))["basis"])


def _label_in_shares(
    labeller: Labeller | GenerationLabeller, rows: Ragged, title: str, group: ProcessGroup
) -> None:
    """Fills every process's cache with the rows. A single process is left to label them as it needs them."""
    if group.size == 1:
        return
    todo = np.flatnonzero(group.any(labeller.missing(rows)))
    shares = [todo[rank :: group.size] for rank in range(group.size)]
    labeller.label(rows.take(shares[group.rank]), title)
    group.barrier()
    # Processes that share a disk lack nothing by now.
    lacking = group.any(labeller.missing(rows))
    for source, share in enumerate(shares):
        _send(labeller, rows.take(share[lacking[share]]), source, group)


def _send(labeller: Labeller | GenerationLabeller, rows: Ragged, source: int, group: ProcessGroup) -> None:
    """Copies the cached outputs for `rows` from the process `source` to the others."""
    for part in np.array_split(np.arange(len(rows)), 1 + rows.tokens // _TOKENS_PER_MESSAGE):
        if len(part):
            some = rows.take(part)
            message = save(labeller.stored(some)) if group.rank == source else b""
            labeller.store(some, load(group.broadcast(message, source)))
