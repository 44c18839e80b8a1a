"""Distils a large Transformer into a tiny one. Only the names in `__all__` are public.

Each is imported on first use, so that running a model never loads the training stack.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from compress.errors import DecoctError
    from compress.model.outputs import Signals
    from decoct.benchmarking import attach_bench, bench
    from decoct.exporting import export
    from decoct.inference import data, evaluate, predict
    from decoct.inspecting import inspect
    from decoct.loading import load
    from decoct.pushing import push
    from decoct.serving import serve
    from decoct.training import distill, finetune, pretrain, prune, search, sweep
    from decoct.upkeep import answers, cache, sync, ui
    from distill.losses.base import Loss
    from distill.losses.registry import register_loss

__version__ = "0.1.0"
__all__ = [
    "DecoctError",
    "Loss",
    "Signals",
    "answers",
    "attach_bench",
    "bench",
    "cache",
    "data",
    "distill",
    "evaluate",
    "export",
    "finetune",
    "inspect",
    "load",
    "predict",
    "pretrain",
    "prune",
    "push",
    "register_loss",
    "search",
    "serve",
    "sweep",
    "sync",
    "ui",
]

_NAMES_BY_MODULE = {
    "compress.errors": ("DecoctError",),
    "compress.model.outputs": ("Signals",),
    "decoct.benchmarking": ("attach_bench", "bench"),
    "decoct.exporting": ("export",),
    "decoct.inference": ("data", "evaluate", "predict"),
    "decoct.loading": ("load",),
    "decoct.pushing": ("push",),
    "decoct.inspecting": ("inspect",),
    "decoct.serving": ("serve",),
    "decoct.training": ("distill", "finetune", "pretrain", "prune", "search", "sweep"),
    "decoct.upkeep": ("answers", "cache", "sync", "ui"),
    "distill.losses.base": ("Loss",),
    "distill.losses.registry": ("register_loss",),
}


def __getattr__(name: str) -> Any:
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            if module == "decoct.training":
                import_module("distill.host.allocation").limit_thread_spinning()
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'decoct' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
