"""Declares `c/decoct.h` to ctypes. An export keeps its own library, so these declarations never change."""

from ctypes import CDLL, POINTER, Structure, c_char_p, c_double, c_float, c_int, c_int32, c_size_t, c_void_p
from pathlib import Path
from typing import Any


class Answer(Structure):
    _fields_ = (
        ("score", c_double),
        ("familiarity", c_double),
        ("label", c_char_p),
        ("outputs", POINTER(c_float)),
        ("chosen", POINTER(c_int32)),
        ("scores", POINTER(c_double)),
        *((name, c_int32) for name in ("count", "index", "blank", "trusted", "truncated")),
    )


class Span(Structure):
    _fields_ = (("start", c_size_t), ("end", c_size_t))


class Entity(Structure):
    _fields_ = (("score", c_double), ("label", c_char_p), ("span", Span))


_TEXT = (c_char_p, c_size_t)
# The result and the arguments of each function.
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "error": (c_char_p, c_int),
    "load": (c_int, *_TEXT, c_void_p),
    "free": (None, c_void_p),
    "outputs": (c_int32, c_void_p),
    "label": (c_char_p, c_void_p, c_int32),
    "about": (c_char_p, c_void_p),
    "instructions": (c_char_p, c_void_p),
    "is_blank": (c_int32, c_void_p, *_TEXT),
    "session_new": (c_int, c_void_p, c_void_p),
    "session_free": (None, c_void_p),
    "predict": (c_int, c_void_p, *_TEXT, c_void_p),
    "predict_pair": (c_int, c_void_p, *_TEXT, *_TEXT, c_void_p),
    "tag": (c_int, c_void_p, *_TEXT, c_void_p, c_size_t, c_void_p, c_size_t, c_void_p),
    "tokenize": (c_int, c_void_p, *_TEXT, c_void_p, c_size_t, c_void_p),
    "run": (c_int, c_void_p, c_void_p, c_size_t, c_void_p),
}


def open_library(path: Path) -> CDLL:
    """Opens a build of the runtime. Raises OSError if it is missing, or is for another kind of machine."""
    library = CDLL(str(path.absolute()))
    for name, (result, *arguments) in _FUNCTIONS.items():
        function = getattr(library, f"decoct_{name}")
        function.restype, function.argtypes = result, arguments
    return library
