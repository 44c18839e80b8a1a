"""Process-wide settings for memory and threads, and the test for running out of memory. Imports no torch."""

import atexit
import ctypes
import gc
import os
import platform
import re
from pathlib import Path

_OUT_OF_MEMORY = re.compile(
    r"out of memory|can't allocate memory|not enough memory|failed to allocate|bad_alloc", re.IGNORECASE
)


def reduce_garbage_collection() -> None:
    """Makes garbage collection rare: each visits the millions of lasting objects of torch and the rows."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def use_huge_pages() -> None:
    """Turns on torch's huge pages: a large tensor, such as a generator's logits, is mapped at each step.

    Torch reads this before its first tensor, and would warn if the kernel had no such pages.
    """
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def limit_thread_spinning() -> None:
    """Has torch's threads sleep soon when they wait for one another. Torch reads this as it is imported.

    By default they spin for milliseconds. On a busy machine that keeps the awaited thread off its core, and
    a small student then trains many times more slowly than on one thread.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")


def release_free_memory() -> None:
    """Returns the heap's free pages to the system, which glibc does by itself only for those at its end.

    A model that changes its shape leaves gigabytes of holes that its new tensors do not fit.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def is_out_of_memory(error: Exception) -> bool:
    """Whether an error of torch or ONNX Runtime means that memory ran out. Only CUDA has a class for it."""
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))
