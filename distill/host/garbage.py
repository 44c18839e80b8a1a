"""Python's garbage collector, for processes that are decoct's own."""

import atexit
import gc


def collect_seldom() -> None:
    """Importing torch and reading rows make millions of lasting objects, which each collection visits."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
