"""The ways to run a teacher over rows of equal length: torch in FP32 or BF16, and ONNX Runtime in int8."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Protocol

import numpy as np
import onnx
import torch

from compress.export.files import save_graph
from compress.export.graph import strip, trace
from compress.model.outputs import Signals
from compress.quantization import Storage, multiplied, quantise_graph
from compress.runtime.session import feed, open_session
from distill.config.sections import RuntimeName
from distill.host.devices import autocast, has_bf16
from distill.host.progress import note
from distill.teachers.adapter import Adapter
from distill.teachers.backbone import Backbone
from distill.teachers.cache import cache_folder

# Below the first, exporting takes longer than it saves. Above the second, it takes too much memory.
_ONNX_PARAMETERS = range(5_000_000, 450_000_000)
_BATCH_TOKENS = {"cpu": 1024, "mps": 8192, "cuda": 32_768}
# The states of so many tokens stay in one core's cache.
_TOKENS_FOR_A_CORE = 256


class Runtime(Protocol):
    """Runs a teacher on batches. It is quickest with `workers` threads at once, each with `batch_tokens`."""

    name: RuntimeName
    device: torch.device
    workers: int
    batch_tokens: int

    def __call__(
        self, ids: np.ndarray, layers: Sequence[int], segments: np.ndarray | None = None
    ) -> list[torch.Tensor]:
        """Returns the logits, and then the hidden states [B, L, H] of each of `layers`."""


class TorchRuntime:
    def __init__(self, teacher: Backbone, device: torch.device, name: RuntimeName = "torch") -> None:
        self.name, self.device, self._network = name, device, teacher.network
        self.workers, self.batch_tokens = 1, _BATCH_TOKENS[device.type]

    @torch.no_grad()
    def __call__(
        self, ids: np.ndarray, layers: Sequence[int], segments: np.ndarray | None = None
    ) -> list[torch.Tensor]:
        inputs = torch.from_numpy(ids).to(self.device)
        segment_ids = None if segments is None else torch.from_numpy(segments).to(self.device)
        if next(self._network.parameters()).device != inputs.device:
            self._network.to(self.device)
        signals = Signals(True, tuple(layers))
        with autocast(self.device, self.name == "torch-bf16"):
            outputs = self._network(inputs, torch.ones_like(inputs), signals, segment_ids)
        return [outputs.logits.float(), *(outputs.hidden[layer].float() for layer in layers)]


class OnnxRuntime:
    """Runs a teacher on the CPU as an int8 ONNX graph, which is exported once and cached."""

    def __init__(self, teacher: Backbone) -> None:
        self.name: RuntimeName = "onnx-int8"
        self.device, self._pairs = torch.device("cpu"), teacher.task.pairs
        self.workers, self.batch_tokens = torch.get_num_threads(), _TOKENS_FOR_A_CORE
        graph = f"{self.name} pairs" if self._pairs else self.name
        path = cache_folder({"teacher": teacher.digest, "graph": graph}) / "model.onnx"
        try:
            self._session = open_session(path, 1)
        except Exception:
            save_graph(int8_graph(teacher), path)
            self._session = open_session(path, 1)

    def __call__(
        self, ids: np.ndarray, layers: Sequence[int], segments: np.ndarray | None = None
    ) -> list[torch.Tensor]:
        names = ["logits", *(f"hidden_{layer}" for layer in layers)]
        segment_ids = np.zeros_like(ids) if self._pairs and segments is None else segments
        results = self._session.run(names, feed(ids, np.ones_like(ids), segment_ids))
        return [torch.from_numpy(result) for result in results]


def default_runtime(teacher: Backbone, device: torch.device) -> RuntimeName:
    """Chooses a runtime by device and size, and not by timing, so that a command finds its cache again."""
    if device.type != "cpu":
        return "torch-bf16" if has_bf16(device) else "torch"
    return "onnx-int8" if teacher.parameters in _ONNX_PARAMETERS and not teacher.is_zero_shot else "torch"


def open_runtime(name: RuntimeName, teacher: Backbone, device: torch.device) -> Runtime:
    return OnnxRuntime(teacher) if name == "onnx-int8" else TorchRuntime(teacher, device, name)


def int8_graph(teacher: Backbone) -> onnx.ModelProto:
    """Exports the teacher as an int8 ONNX graph that also gives every hidden state."""
    note("Converting the teacher to int8 ONNX, once.")
    network, layers = teacher.network.cpu(), range(teacher.dimensions.depth + 1)
    # Converting draws random numbers, which a run that finds the graph in the cache would not.
    with torch.random.fork_rng([]):
        # Writing a student's graph takes a quarter of the time of torch's exporter.
        network = teacher.as_student() or network
    with network.attention_by("eager") if isinstance(network, Adapter) else nullcontext():
        model = trace(network, layers)
    quantise_graph(
        model, dict.fromkeys(multiplied(model.graph).values(), Storage(8, native=True)), fused=True
    )
    strip(model)
    return model
