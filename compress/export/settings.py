"""The `export` section of a recipe. Imports no torch."""

from dataclasses import dataclass
from typing import Literal

from compress.cost import Precision
from compress.errors import DecoctError
from compress.settings import Share

Format = Literal["onnx", "transformers", "native", "wasm"]
# The formats whose model is `model.decoct`.
NATIVE_FORMATS = ("native", "wasm")


@dataclass(frozen=True)
class ExportSettings:
    # How the weights are stored. Under `int4`, only the token table has 4 bits. `auto` is `int4` where that
    # lets a hybrid preset keep more under `--max-size`, or where the student starts from a model in `int4`;
    # and else `int8`.
    precision: Literal["auto", Precision] = "auto"
    # The share of probability that quantising may move between labels, on average.
    tolerance: Share = 0.005
    # How int8 weights are multiplied. `auto` times both ways, for a wide model.
    arithmetic: Literal["auto", "float", "int8"] = "auto"
    # Whether to use operators that only ONNX Runtime has.
    fuse: bool = False
    # With `transformers`, the student is held to the shapes that its BERT and ALBERT have. With `native` or
    # `wasm`, the folder gets that export's files too, and the budgets count them.
    format: Format = "onnx"

    def __post_init__(self) -> None:
        if self.arithmetic == "int8" and self.weights not in ("int8", "int4"):
            raise DecoctError(f"export.arithmetic=int8 needs int8 weights, and these are {self.precision}.")
        if self.arithmetic == "int8" and self.is_native:
            raise DecoctError("The native runtime multiplies in float. Remove export.arithmetic=int8.")

    @property
    def is_native(self) -> bool:
        return self.format in NATIVE_FORMATS

    @property
    def weights(self) -> Precision:
        """The precision of the weights, where no student's builder has resolved `auto`."""
        return "int8" if self.precision == "auto" else self.precision
