"""The `export` section of a recipe. Imports no torch."""

from dataclasses import dataclass
from typing import Literal

from compress.cost import Precision
from compress.errors import DecoctError
from compress.settings import Share

Format = Literal["onnx", "transformers"]


@dataclass(frozen=True)
class ExportSettings:
    """`tolerance` is the share of probability that quantising may move between labels, on average.

    With `format` at transformers, the student is held to the shapes that its stock classes have.
    """

    precision: Precision = "int8"
    tolerance: Share = 0.005
    arithmetic: Literal["auto", "float", "int8"] = "auto"
    fuse: bool = False
    format: Format = "onnx"

    def __post_init__(self) -> None:
        if self.arithmetic == "int8" and self.precision not in ("int8", "int4"):
            raise DecoctError(f"export.arithmetic=int8 needs int8 weights, and these are {self.precision}.")
