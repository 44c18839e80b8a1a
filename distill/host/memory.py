"""Tells a want of memory from torch's and ONNX Runtime's other errors."""

import re

_WORDS = re.compile(
    r"out of memory|can't allocate memory|not enough memory|failed to allocate|bad_alloc", re.IGNORECASE
)


def is_out_of_memory(error: Exception) -> bool:
    """Only CUDA has a class of error for it."""
    return isinstance(error, MemoryError) or bool(_WORDS.search(str(error)))
