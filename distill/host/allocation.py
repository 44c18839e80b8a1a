"""How memory is taken and given back, in processes that are decoct's own."""

import atexit
import gc
import os
from pathlib import Path


def collect_seldom() -> None:
    """Importing torch and reading rows make millions of lasting objects, which each collection visits."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def use_huge_pages() -> None:
    """A large tensor, such as a generator's logits, is mapped afresh at each step, a page at a time.

    Torch reads this before its first tensor, and would warn if the kernel had no such pages.
    """
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
