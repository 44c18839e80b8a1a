"""Finds the runtimes in which a model can be timed, and opens it in them. ONNX alone needs no torch."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from compress.bench.runners import GenerationRunner, NativeRunner, OnnxRunner, Runner
from compress.errors import DecoctError, suggestion
from compress.native.model import load_native
from compress.paths import expanded
from compress.pretrained.files import own_model
from compress.runtime.decoding import OnnxSteps
from compress.runtime.folder import GRAPH, damaged, is_model_folder, native_file, read_config, stored_task
from compress.runtime.generator import generator_for
from compress.runtime.loading import load_tokenizer
from compress.runtime.session import has_cuda_provider, open_session
from distill.host.home import native_builds
from distill.host.progress import note

_FOLDER_ONNX, _NATIVE = "onnx", "native"
_TEACHER_ONNX = ("onnx-fp32", "onnx-int8")
_GPU_TORCH = tuple(f"torch-{bits}-{mode}" for bits in ("fp32", "fp16", "bf16") for mode in ("eager", "graph"))


@dataclass(frozen=True)
class Candidate:
    """One model in one runtime. Plain data, so that another process can open it too."""

    model: str
    runtime: str
    gpu: int | None
    threads: int
    tokenizer_json: str
    max_length: int
    pad_id: int = 0
    graph: str | None = None
    # A generator's task, as JSON in the keys of a folder's config.
    generation: str | None = None

    @property
    def cpu_threads(self) -> int | None:
        """The threads that compute, or None if a GPU does."""
        return self.threads if self.gpu is None else None

    def tokenizer(self) -> Tokenizer | None:
        """Returns the model's tokenizer, unless the runtime has its own."""
        if self.runtime == _NATIVE:
            return None
        tokenizer = Tokenizer.from_str(self.tokenizer_json)
        tokenizer.no_padding()
        tokenizer.enable_truncation(self.max_length)
        return tokenizer

    def open(self, network: Any = None) -> Runner:
        """Loads the model in its runtime. `network` is the torch model, if that is loaded already."""
        if self.runtime == _NATIVE:
            return NativeRunner(load_native(Path(str(self.graph)), self.threads, native_builds))
        task = stored_task(json.loads(self.generation)) if self.generation else None
        if self.graph is not None:
            session = open_session(Path(self.graph), self.threads, self.gpu)
            if task is None:
                return OnnxRunner(session)
            generator = generator_for(self.tokenizer(), OnnxSteps(session), task)
            return GenerationRunner(generator, self.cpu_threads)

        import torch

        from compress.bench.torch_runners import open_runner
        from compress.model.forward import TorchSteps

        device = torch.device("cpu") if self.gpu is None else torch.device("cuda", self.gpu)
        network = network or _load_in_torch(self.model).network
        if task is None:
            return open_runner(network, self.runtime, device, self.max_length)
        if self.runtime not in ("torch", _GPU_TORCH[0]):
            raise ValueError("in torch, a generator runs only eagerly and in fp32")
        generator = generator_for(self.tokenizer(), TorchSteps(network.to(device)), task)
        return GenerationRunner(generator, self.cpu_threads)


def usable_runtimes(model: str, wanted: Sequence[str], gpu: int | None) -> list[str]:
    """Returns the runtimes in which to time `model`, its usual one first. Loads no model."""
    torch = ("torch",) if gpu is None else _GPU_TORCH
    # The CUDA provider would hand int8 products back to the CPU.
    teacher_onnx = _TEACHER_ONNX if gpu is None else _TEACHER_ONNX[:1]
    for name in wanted:
        if not any(_matches(name, each) for each in (*torch, *teacher_onnx, _NATIVE)):
            known = dict.fromkeys(["torch", "onnx", _NATIVE, *torch, *teacher_onnx])
            raise DecoctError(f"There is no runtime {name!r} on this device. {suggestion(name, known)}")
    if folder := own_model(model):
        offered: tuple[str, ...] = (_NATIVE,) if native_file(folder) else ()
        if is_model_folder(folder):
            read_config(folder)
            offered += (_FOLDER_ONNX, *torch)
    else:
        _check_teacher(model)
        offered = (*torch, *teacher_onnx)
    chosen = [each for each in offered if not wanted or any(_matches(name, each) for name in wanted)]
    if not chosen:
        raise DecoctError(f"{model} runs in {', '.join(offered)}. Add one of those with --runtime.")
    obstacles = {each: _obstacle(each, gpu) for each in chosen}
    reasons = list(dict.fromkeys(filter(None, obstacles.values())))
    if all(obstacles.values()):
        raise DecoctError(f"Cannot time {model}: {'; '.join(reasons)}.")
    for reason in reasons:
        note(f"{model}: skipping {', '.join(k for k in chosen if obstacles[k] == reason)}: {reason}.")
    return [each for each in chosen if not obstacles[each]]


def open_candidates(
    model: str, runtimes: Sequence[str], gpu: int | None, threads: int
) -> list[tuple[Candidate, Runner]]:
    """Opens `model` in each runtime, and skips those that fail."""
    folder = own_model(model) or expanded(model)
    teacher, found = None, list[tuple[Candidate, Runner]]()
    if _NATIVE in runtimes:
        file = native_file(folder)
        assert file is not None
        runner = NativeRunner(load_native(file, threads, native_builds))
        found.append(
            (Candidate(model, _NATIVE, gpu, threads, "", runner.model.max_length, graph=str(file)), runner)
        )
        if not (runtimes := [each for each in runtimes if each != _NATIVE]):
            return found
    if is_model_folder(folder):
        config = read_config(folder)
        task = stored_task(config)
        base = Candidate(model, "", gpu, threads, load_tokenizer(folder).to_str(), config["max_length"])
    else:
        teacher = _load_in_torch(model)
        task = teacher.task
        tokenizer = teacher.tokenizer.to_str()
        base = Candidate(model, "", gpu, threads, tokenizer, teacher.max_length, teacher.pad_id)
    if task.generates:
        base = replace(base, generation=json.dumps(asdict(task) | {"task": task.name}))
    for runtime in runtimes:
        candidate = replace(base, runtime=runtime)
        with skip_on_failure(candidate):
            if runtime == _FOLDER_ONNX:
                candidate = replace(candidate, graph=str(folder / GRAPH))
            elif teacher and runtime in _TEACHER_ONNX:
                from distill.commands.bench.graphs import serving_graph

                candidate = replace(candidate, graph=str(serving_graph(teacher, int8=runtime == "onnx-int8")))
            found.append((candidate, candidate.open(teacher.network if teacher else None)))
    return found


@contextmanager
def skip_on_failure(candidate: Candidate, what: str = "") -> Iterator[None]:
    """Turns a runtime's failure into a note: not every model can be exported, captured or run in FP16."""
    try:
        yield
    except DecoctError:
        raise
    except Exception as error:
        if candidate.runtime == _FOLDER_ONNX and candidate.gpu is None and not what:
            raise damaged(expanded(candidate.model) / GRAPH, error) from None
        cause = (str(error).strip() or type(error).__name__).splitlines()[0][:200].rstrip(".")
        note(f"{candidate.model}: skipping {candidate.runtime}{what}: {cause}.")


def _matches(name: str, runtime: str) -> bool:
    return f"{runtime}-".startswith(f"{name}-")


def _check_teacher(model: str) -> None:
    if not (_installed("torch") and _installed("transformers")):
        raise DecoctError(
            f"{model} is not a decoct model folder. For any other, install torch and transformers."
        )

    from compress.pretrained import hub

    hub.open_config(model)


def _obstacle(runtime: str, gpu: int | None) -> str | None:
    """Returns why a runtime cannot be used on this machine, or None if it can."""
    if runtime == _NATIVE:
        return None if gpu is None else "the native runtime is for CPUs"
    if runtime.startswith("onnx"):
        return None if gpu is None or has_cuda_provider() else "on a GPU, ONNX needs onnxruntime-gpu"
    if not _installed("torch"):
        return "torch is not installed"
    if gpu is None:
        return None

    import torch

    from compress.bench.torch_runners import gpu_runtimes

    if not torch.cuda.is_available():
        return "this build of torch cannot use the GPU; install one for its CUDA version"
    return None if runtime in gpu_runtimes(torch.device("cuda", gpu)) else "this GPU has no bf16"


def _installed(package: str) -> bool:
    try:
        return find_spec(package) is not None
    except ImportError:
        return False


def _load_in_torch(model: str) -> Any:
    """Loads a model in torch. T5 or BART takes as long whatever it is asked, so it gets no instruction."""
    from compress.pretrained import generators, hub
    from distill.teachers.backbone import load_backbone

    if folder := own_model(model):
        return load_backbone(str(folder))
    config = hub.open_config(model)
    if config.is_encoder_decoder and generators.can_generate(config) and not hub.trained_task(model, config):
        return load_backbone(model, "translation", prefix="")
    return load_backbone(model)
