"""`LabelSet`: the labels that a teacher chooses among, with what an LLM is told about them."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class LabelSet:
    """Label names in the model's order. `descriptions` may cover only some of them."""

    names: tuple[str, ...]
    descriptions: Mapping[str, str] = field(default_factory=dict)
    instruction: str | None = None
    multi_label: bool = False
