"""The table of tasks, and the description of a task that a model folder stores. Standard library only."""

import unicodedata
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from compress.errors import DecoctError, suggestion

# A key of `TASK_TABLE`.
TaskName: TypeAlias = str
# The form of a model's output: one of its classes, any number of its labels, a number, a vector, a tag for
# each token, a span of the passage, or generated text.
Output = Literal["class", "labels", "number", "vector", "tags", "span", "text"]


class TaskTraits(NamedTuple):
    """A row of the table: what code that does not know a task may ask about it, through `TaskSpec`."""

    output: Output
    # Other names that a user may type.
    aliases: tuple[str, ...] = ()
    has_source: bool = False
    # The default of `data.max_length`, where the usual one is too short.
    default_max_length: int | None = None


TASK_TABLE: dict[TaskName, TaskTraits] = {
    "classification": TaskTraits("class", ("text-classification",)),
    "multi-label": TaskTraits("labels", ("multilabel",)),
    "regression": TaskTraits("number", ("reranking",)),
    "tagging": TaskTraits("tags", ("ner", "token-classification")),
    "question-answering": TaskTraits("span", ("qa",)),
    "embedding": TaskTraits("vector", ("embeddings",)),
    "translation": TaskTraits("text", has_source=True),
    "summarization": TaskTraits("text", ("summarisation",), has_source=True, default_max_length=512),
    "language-model": TaskTraits("text", ("text-generation", "lm")),
}
GENERATIVE = tuple(name for name, traits in TASK_TABLE.items() if traits.output == "text")

# What a model reads: a text, or two. A question comes before its passage.
Input: TypeAlias = str | tuple[str, str]

# Spaces, controls, format characters such as the zero-width space, and marks, which need a letter to sit on.
BLANK_CATEGORIES = frozenset({"Zs", "Zl", "Zp", "Cc", "Cf", "Mn", "Me"})
# Hangul's fillers and the empty Braille cell, which Unicode counts as letters and a symbol.
FILLERS = "\u115f\u1160\u3164\uffa0\u2800"


@dataclass(frozen=True)
class Trust:
    """When a classifier's answer is `trusted`: its text is familiar enough, and its `score` high enough.

    `quantiles` are the network's familiarity output on held-out rows, at evenly spaced ranks. The rank of a
    new row among them is its `familiarity`.
    """

    quantiles: tuple[float, ...]
    min_familiarity: float = 0.05
    min_score: float = 0.0


@dataclass(frozen=True)
class TaskSpec:
    """A model's task and the options that it was trained with. Its properties are the task's traits."""

    name: TaskName = "classification"
    # Whether a row is two texts.
    pairs: bool = False
    # Whether an embedding has unit length.
    normalised: bool = False
    # Whether a question may have no answer.
    abstains: bool = False
    # The probability from which each of several labels applies; 0.5 if not given.
    thresholds: tuple[float, ...] = ()
    # The tokens from which a decoder starts, and the one at which it stops.
    opening: tuple[str, ...] = ()
    end: str = ""
    # No n-gram of this length is generated twice; 0 allows any.
    no_repeat: int = 0
    # Whether a regression's answer is the sigmoid of its logit.
    sigmoid: bool = False
    # How an embedder scores a pair, if not by the cosine: "dot", "euclidean" or "manhattan".
    similarity: str = ""
    # A model that has none says nothing of `familiarity` or `trusted`.
    trust: Trust | None = None
    # Whether a tagger gives the likeliest legal sequence of tags, and not each word's likeliest tag.
    constrained: bool = False

    def __post_init__(self) -> None:
        if self.name not in TASK_TABLE:
            raise ValueError(f"the task must be one of {', '.join(TASK_TABLE)}")

    @property
    def output(self) -> Output:
        return TASK_TABLE[self.name].output

    @property
    def generates(self) -> bool:
        return self.output == "text"

    @property
    def has_classes(self) -> bool:
        """Whether a whole row gets one or more of a fixed set of labels."""
        return self.output in ("class", "labels")

    @property
    def truncates(self) -> bool:
        """Whether a long text is cut at the maximum length, and not read in windows."""
        return self.output in ("vector", "text")

    @property
    def has_source(self) -> bool:
        """Whether an encoder reads one text, and a decoder generates another."""
        return TASK_TABLE[self.name].has_source

    @property
    def per_token(self) -> bool:
        """Whether the logits are [B, L, outputs], and not [B, outputs]."""
        return self.output in ("tags", "span")

    @property
    def continuous(self) -> bool:
        """Whether the logits are the answer itself, and stand for no probabilities."""
        return self.output in ("number", "vector")


SINGLE_LABEL = TaskSpec()


def task_name(typed: object) -> TaskName:
    """Returns the table's name for a task that a user typed, in any case or by an alias."""
    wanted = str(typed).strip().lower().replace("_", "-")
    for name, traits in TASK_TABLE.items():
        if wanted == name or wanted in traits.aliases:
            return name
    raise DecoctError(f"Unknown task {typed!r}. {suggestion(wanted, TASK_TABLE)}")


def is_blank(text: str) -> bool:
    """Whether a text shows nothing: it is empty, or has only spaces and invisible characters."""
    return all(unicodedata.category(each) in BLANK_CATEGORIES or each in FILLERS for each in text)


def sides(text: Input) -> tuple[str, ...]:
    """Returns a row's one or two texts."""
    return (text,) if isinstance(text, str) else text


def flat(text: Input) -> str:
    """Returns a row as one string, for comparing. A pair never equals a text, or a pair split elsewhere."""
    return text if isinstance(text, str) else " \u241f ".join(text)
