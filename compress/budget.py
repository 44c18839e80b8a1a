"""Parses size, time and latency budgets, and finds the largest student that fits one."""

import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

from compress import cost
from compress.errors import DecoctError
from compress.export.settings import Format
from compress.model.config import StudentConfig
from compress.settings import Positive, Size
from compress.size import size_bound, tokenizer_bytes
from compress.vocabulary.trimming import Vocabulary

_COUNTS = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9}
_BYTES = {"": 1, "b": 1, "k": 10**3, "m": 10**6, "g": 10**9, "kb": 10**3, "mb": 10**6, "gb": 10**9}
_BYTES |= {"kib": 2**10, "mib": 2**20, "gib": 2**30}
_NANOSECONDS = {"": 10**6, "us": 10**3, "ms": 10**6, "s": 10**9}
_AMOUNT = re.compile(r"((?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d*)?|\.\d+)(e\+?\d{1,2})?\s*([a-z]*)")

# A larger body is chosen only if it can keep this share of its vocabulary.
_LEAST_VOCABULARY = 0.75
# A table may be shortened to so many tokens, or to so many times those that the text shows.
_USEFUL_TOKENS, _TOKENS_PER_SEEN = 12_000, 4


@dataclass(frozen=True)
class Budget:
    """The `budget` section of a recipe: limits on the student and on the run."""

    # Each stored weight once, as in `1M`.
    max_params: Size | None = None
    # The bytes of every file that inference opens, as in `1MB`.
    max_size: Size | None = None
    # For the whole command, once the teacher is on disk.
    minutes: Positive | None = None
    # p95 from text to answer, for one row. A bare number is in milliseconds.
    max_latency: Positive | None = None
    # The CPU threads that `max_latency` counts on.
    threads: Size = 1
    # Where `max_latency` is measured.
    latency_device: str = "cpu"

    @property
    def limits_size(self) -> bool:
        return self.max_params is not None or self.max_size is not None


def parse_count(text: object, flag: str = "--max-params") -> int:
    return _parse_amount(text, _COUNTS, flag, "1M, 250k or 1500000")


def parse_bytes(text: object, flag: str = "--max-size") -> int:
    return _parse_amount(text, _BYTES, flag, "1MB, 500kB or 2.5MB")


def parse_milliseconds(text: object) -> float:
    """Parses a latency such as `5ms` or `300us`. A bare number is in milliseconds."""
    typed = str(text).replace("µ", "u").replace("μ", "u")
    return _parse_amount(typed, _NANOSECONDS, "--max-latency", "5ms, 0.5ms or 300us") / 10**6


def _parse_amount(text: object, units: dict[str, int], flag: str, examples: str) -> int:
    found = _AMOUNT.fullmatch(str(text).strip().lower().replace("_", ""))
    if found and found[3] in units:
        amount = int(Decimal(found[1].replace(",", "") + (found[2] or "")) * units[found[3]])
        if amount > 0:
            return amount
    raise DecoctError(f"{flag} takes an amount above zero, such as {examples}, not {text!r}.")


@dataclass(frozen=True)
class BudgetFitter:
    """Fits students to a size budget, for one tokenizer and label set. `shrink` predicts pruning's result."""

    budget: Budget
    vocabulary: Vocabulary
    labels: Sequence[str]
    precision: cost.Precision
    format: Format = "onnx"
    shrink: Callable[[StudentConfig], StudentConfig] | None = None

    def choose(self, ladder: Sequence[StudentConfig], share: float = _LEAST_VOCABULARY) -> int:
        """Returns the index of the last config that fits with this share of its vocabulary, or else 0."""
        for index, config in reversed(list(enumerate(ladder))):
            if self.fits(config, share):
                return index
        return 0

    def fits(self, config: StudentConfig, share: float = _LEAST_VOCABULARY) -> bool:
        """Whether the config is within the budget, with this share of its vocabulary."""
        least = min(round(config.vocab_size * share), self.vocabulary.largest)
        return not self._excess(replace(config, vocab_size=max(least, self.vocabulary.smallest)))

    def trim(self, config: StudentConfig, name: str) -> StudentConfig:
        """Returns the config with as much of its vocabulary as fits. `name` describes it in the error."""
        smallest = self.vocabulary.smallest
        if config.vocab_size < smallest:
            raise DecoctError(
                f"student.vocab_size must be at least {smallest}, for the special tokens and single "
                f"characters, not {config.vocab_size}."
            )
        self.check(replace(config, vocab_size=smallest), f"with its least vocabulary, {name}")
        sizes = range(smallest, min(config.vocab_size, self.vocabulary.largest) + 1)
        fitting = bisect_right(sizes, False, key=lambda n: bool(self._excess(replace(config, vocab_size=n))))
        return replace(config, vocab_size=sizes[fitting - 1])

    def width_for_labels(self, config: StudentConfig) -> int:
        """Returns an embedding size nearer to the number of labels, paid for by dropping unseen tokens."""
        useful = max(_USEFUL_TOKENS, _TOKENS_PER_SEEN * self.vocabulary.seen)
        affordable = config.vocab_size * config.embedding_size // useful // 8 * 8
        return max(config.embedding_size, min(affordable, config.outputs, config.hidden_size - 8))

    def check(self, config: StudentConfig, name: str) -> None:
        if excess := self._excess(config):
            raise DecoctError(f"The budget is too small: {name} {excess}")

    def size_bound(self, config: StudentConfig) -> int:
        """Returns an upper bound on the size of the files that inference opens."""
        return size_bound(config, self.labels, self._tokenizer_bytes(config), self.precision, self.format)

    def _tokenizer_bytes(self, config: StudentConfig) -> int:
        return tokenizer_bytes(
            self.vocabulary.trim(config.vocab_size, config.max_length)[0], config, self.format
        )

    def _excess(self, config: StudentConfig) -> str:
        """Says how the config exceeds the budget, or returns "" if it fits."""
        config = self.shrink(config) if self.shrink else config
        most_params, most_bytes = self.budget.max_params, self.budget.max_size
        if most_params is not None and (params := cost.parameters(config)) > most_params:
            return f"has {params:,} parameters. Raise --max-params from {most_params:,} to at least that."
        if most_bytes is not None and (size := self.size_bound(config)) > most_bytes:
            return (
                f"takes {size:,} bytes, {self._tokenizer_bytes(config):,} of them for the tokenizer. "
                f"Raise --max-size from {most_bytes:,} to {size:,} or more."
            )
        return ""
