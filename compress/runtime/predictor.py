"""`Predictor`, the base class that turns texts into answers, and the registry of each task's subclass."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from functools import cached_property
from itertools import chain, groupby
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
from tokenizers import Tokenizer

from compress.errors import DecoctError
from compress.runtime.ascii_tokenizer import AsciiTokenizer
from compress.runtime.inputs import as_input, replace_surrogates, rows_of
from compress.runtime.tokenizing import Window, WindowTokenizer
from compress.task import Input, TaskName, TaskSpec, is_blank, sides

BATCH_TOKENS = 2048
# A stream is read this far ahead, so that rows of equal length can share a batch.
STREAM_ROWS, _STREAM_CHARACTERS = 1024, 4_000_000
# So much text goes to the tokenizer at once, and so many tokens of windows wait for the network.
_TOKENISED_CHARACTERS, WAITING_TOKENS = 200_000, 65_536
# A row with more characters than this for each token of a window is tokenised in pieces.
_CHARACTERS_A_TOKEN = 8

T = TypeVar("T")


class Tokens(NamedTuple):
    """Rows of token ids and, for pairs, of segment ids."""

    ids: list[list[int]]
    segments: list[list[int]] | None = None


# Token ids [rows, length] with no padding, and their segment ids if any, to logits.
Forward = Callable[[np.ndarray, np.ndarray | None], np.ndarray]
# The logits of each row, from the network or from a cache.
Run = Callable[[Tokens], Sequence[np.ndarray] | np.ndarray]
Prediction = dict[str, Any]
# Each task's predictor. Import it from `loading`, which has imported them all.
PREDICTORS: dict[TaskName, type["Predictor"]] = {}


class Predictor:
    """A tokenizer and a network that answer texts. A task's subclass turns the logits into its answers.

    A subclass names the tasks that it serves, as in `class Tagger(Predictor, tasks=["tagging"])`.
    Nothing is padded, so a row's answer does not depend on its neighbours. A transformers model does not say
    whether it reads pairs, so with `either` both are taken. A generator has no `forward`, but its own `run`.
    """

    # The keys of an answer that become a table's columns, with MLflow's types. A list in a string is JSON.
    columns: ClassVar[dict[str, str]]
    blank_answer: ClassVar[Prediction]

    def __init_subclass__(cls, tasks: Sequence[TaskName] = ()) -> None:
        PREDICTORS.update(dict.fromkeys(tasks, cls))

    def __init__(
        self,
        tokenizer: Tokenizer,
        forward: Forward | None,
        labels: Sequence[str],
        task: TaskSpec,
        either: bool = False,
    ) -> None:
        self.labels, self.task, self.either = tuple(labels), task, either
        self._tokenizer, self._forward = tokenizer, forward
        truncation = tokenizer.truncation
        self.max_length: int = truncation["max_length"] if truncation else sys.maxsize // 2
        self._ascii_tokenizer = AsciiTokenizer.of(tokenizer)
        self._read_characters: dict[str, bool] = {}

    @classmethod
    def columns_for(cls, task: TaskSpec) -> dict[str, str]:
        """Returns the `columns` of a model with this task, with those of its `trust` if it has one."""
        return cls.columns | ({"familiarity": "double", "trusted": "boolean"} if task.trust else {})

    @property
    def takes_pairs(self) -> bool:
        """Whether the model accepts pairs of texts, always or optionally."""
        return self.task.pairs or self.either

    def predict(self, texts: Any) -> list[Prediction]:
        """Returns the answers for a text, or for each text or pair in a list, an array or a table.

        A blank or missing text gets an answer with nothing in it, in its place.
        """
        return [self.one(texts)] if isinstance(texts, str) else list(self.stream(texts))

    def one(self, text: Any) -> Prediction:
        """Returns the answer for one row."""
        row = text if isinstance(text, str) else next(rows_of([text], self.task))
        return self._no_answer(row) if self.is_blank(row) else self.answers(self.outputs([row]))[0]

    def stream(self, texts: Any) -> Iterator[Prediction]:
        """Yields the same answers as `predict`, in constant memory."""
        return chain.from_iterable(map(self.answer_rows, read_ahead(rows_of(texts, self.task))))

    def answer_rows(
        self, rows: Sequence[Any], answers: Callable[[Any], list[Prediction]] | None = None
    ) -> list[Prediction]:
        """Returns an answer for each row, blank ones included. `answers` replaces the method of that name."""
        marked = [(row, self.is_blank(row)) for row in rows]
        asked = [row for row, blank in marked if not blank]
        found = iter((answers or self.answers)(self.outputs(asked)) if asked else ())
        return [self._no_answer(row) if blank else next(found) for row, blank in marked]

    def logits(self, texts: Any) -> np.ndarray:
        """Returns the logits, a row for each text and a column for each label. A blank text's are NaN."""
        if self.task.per_token:
            raise DecoctError(f"A {self.task.name} model has logits for each token. Call predict.")
        rows = list(rows_of(texts, self.task))
        logits = self.outputs(rows)
        logits[[self.is_blank(row) for row in rows]] = np.nan
        return logits

    def is_blank(self, row: Any) -> bool:
        """Whether the text, or either text of a pair, is missing, shows nothing, or comes to no tokens."""
        return not all(any(map(self._is_read, side)) for side in sides(self._as_input(row)))

    def outputs(self, texts: Sequence[Any], run: Run | None = None) -> Any:
        """Returns each text's raw result, which `answers` formats and a metric scores."""
        raise NotImplementedError

    def answers(self, outputs: Any) -> list[Prediction]:
        """Turns `outputs` into the dicts that a user gets."""
        return outputs

    def tokens(self, texts: Sequence[Any]) -> Tokens:
        """Returns the network's input for these texts: a row for each window."""
        inputs = [self._as_input(text) for text in texts]
        return tokens_of(list(chain.from_iterable(self._windows(inputs))), self._has_segments(inputs))

    def cut_rows(self, texts: Sequence[Any]) -> int:
        """Counts the texts that are truncated."""
        return 0

    def run(self, tokens: Tokens) -> Sequence[np.ndarray] | np.ndarray:
        """Returns the network's logits for each row of tokens, batching rows of equal length."""
        assert self._forward is not None
        ids, segments = tokens
        if len(ids) == 1:
            # Next to a tiny network, each call into numpy is a noticeable part of the time.
            return self._forward(np.array(ids, np.int64), np.array(segments, np.int64) if segments else None)
        logits: list[Any] = [None] * len(ids)
        for batch in equal_length_batches(np.array([len(row) for row in ids]), BATCH_TOKENS):
            parts = (np.array([rows[i] for i in batch], np.int64) if rows else None for rows in tokens)
            for row, result in zip(batch.tolist(), self._forward(*parts), strict=True):  # type: ignore[arg-type]
                logits[row] = result
        return logits

    def __getstate__(self) -> dict[str, Any]:
        """Pickling leaves out what holds further copies of the vocabulary."""
        copies = ("_ascii_tokenizer", "_window_tokenizer")
        return {key: value for key, value in vars(self).items() if key not in copies}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._ascii_tokenizer = AsciiTokenizer.of(self._tokenizer)

    def _no_answer(self, row: Any) -> Prediction:
        """Returns the answer for a blank row, as a copy that the caller may change."""
        return deepcopy(self.blank_answer)

    def _windows(self, inputs: Sequence[Input]) -> Iterator[Iterable[Window]]:
        """Yields the windows of tokens of each row."""
        for text, short in zip(inputs, self._short_rows(inputs), strict=True):
            yield [short] if short else self._long_row_windows(text)

    def _long_row_windows(self, text: Input) -> Iterable[Window]:
        return self._window_tokenizer.windows(text)

    def _short_rows(self, inputs: Sequence[Input]) -> list[Window | None]:
        """Returns the window of each row that plainly fits in one, and None for the others."""
        most = _CHARACTERS_A_TOKEN * self.max_length
        alone = inputs[0] if len(inputs) == 1 else None
        if self._ascii_tokenizer and isinstance(alone, str) and len(alone) <= most:
            ids = self._ascii_tokenizer.ids(alone)
            if ids:
                return [Window(ids)]
        rows: list[Window | None] = [None] * len(inputs)
        has_segments = self._has_segments(inputs)
        short = (number for number, text in enumerate(inputs) if _characters(text) <= most)
        for numbers in chunks(short, lambda number: _characters(inputs[number]), _TOKENISED_CHARACTERS):
            encodings = self._tokenizer.encode_batch_fast([inputs[number] for number in numbers])
            for number, encoding in zip(numbers, encodings, strict=True):
                if len(encoding) < self.max_length:
                    # A tokenizer that adds no special tokens makes nothing of a blank row.
                    segments = (encoding.type_ids or [0]) if has_segments else None
                    rows[number] = Window(encoding.ids or [0], segments)
        return rows

    def _run_windows(
        self, rows: Iterable[Iterable[Window]], has_segments: bool, run: Run | None
    ) -> Iterator[Iterator[tuple[Window, np.ndarray]]]:
        """Yields, for each row, its windows with their logits. Only a few windows are held at once."""
        numbered = ((number, window) for number, windows in enumerate(rows) for window in windows)
        # A cache is asked once, since it shows its progress.
        most = sys.maxsize if run else WAITING_TOKENS

        def results() -> Iterator[tuple[int, Window, np.ndarray]]:
            for batch in chunks(numbered, lambda each: len(each[1].ids), most):
                found = (run or self.run)(tokens_of([window for _, window in batch], has_segments))
                for (number, window), logits in zip(batch, found, strict=True):
                    yield number, window, logits

        for _, group in groupby(results(), key=lambda result: result[0]):
            yield ((window, logits) for _, window, logits in group)

    def _has_segments(self, inputs: Sequence[Input]) -> bool:
        return self.task.pairs or (self.either and not all(isinstance(each, str) for each in inputs))

    @cached_property
    def _window_tokenizer(self) -> WindowTokenizer:
        return WindowTokenizer(self._tokenizer, self.max_length)

    def _is_read(self, character: str) -> bool:
        """Whether the character shows, and the tokenizer does not drop it."""
        if (known := self._read_characters.get(character)) is None:
            encoding = self._tokenizer.encode(character, add_special_tokens=False)
            known = self._read_characters[character] = len(encoding) > 0 and not is_blank(character)
        return known

    def _as_input(self, row: Any) -> Input:
        return as_input(row, self.task, self.either, self.takes_pairs)


class TruncatingPredictor(Predictor):
    """A predictor that truncates a long text to one window, as the model's own library does."""

    def cut_rows(self, texts: Sequence[Any]) -> int:
        return sum(self._are_truncated(texts))

    def _long_row_windows(self, text: Input) -> Iterable[Window]:
        keep_end = (self._tokenizer.truncation or {}).get("direction") == "left"
        return [self._window_tokenizer.truncated(str(text), keep_end)]

    def _are_truncated(self, texts: Sequence[Any]) -> list[bool]:
        inputs = [self._as_input(text) for text in texts]
        rows = zip(inputs, self._short_rows(inputs), strict=True)
        return [not (short or self._window_tokenizer.fits(str(text))) for text, short in rows]


def clean_input(text: Input) -> Input:
    """Applies `replace_surrogates` to a text, or to both of a pair."""
    if isinstance(text, str):
        return replace_surrogates(text)
    return replace_surrogates(text[0]), replace_surrogates(text[1])


def tokens_of(windows: Sequence[Any], has_segments: bool) -> Tokens:
    segments = [window.segments for window in windows] if has_segments else None
    return Tokens([window.ids for window in windows], segments)


def read_ahead(rows: Iterable[T]) -> Iterator[list[T]]:
    """Splits a stream of rows into the lists that are answered together."""
    return chunks(rows, _characters, _STREAM_CHARACTERS, STREAM_ROWS)


def chunks(
    items: Iterable[T], size: Callable[[T], int], most: int, most_items: int | None = None
) -> Iterator[list[T]]:
    """Yields lists of items, each ending once their sizes add up to `most`, or it has `most_items`."""
    chunk: list[T] = []
    total = 0
    for item in items:
        chunk.append(item)
        total += size(item)
        if total >= most or len(chunk) == most_items:
            yield chunk
            chunk, total = [], 0
    if chunk:
        yield chunk


def _characters(row: object) -> int:
    if isinstance(row, tuple | list):
        return sum(map(_characters, row))
    return len(row) if isinstance(row, str) else 0


def padded(rows: Sequence[Sequence[int]]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows as a matrix padded with zeros on the right, and its attention mask."""
    lengths = np.array([len(row) for row in rows])
    mask = np.arange(lengths.max()) < lengths[:, None]
    matrix = np.zeros(mask.shape, np.int64)
    matrix[mask] = np.concatenate(rows)
    return matrix, mask.astype(np.int64)


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def equal_length_batches(lengths: np.ndarray, tokens: int) -> Iterator[np.ndarray]:
    """Yields row numbers, in batches of one length and at most `tokens` tokens (or one row)."""
    order = np.argsort(lengths, kind="stable")
    for group in np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1):
        if len(group):
            rows = max(1, tokens // max(1, int(lengths[group[0]])))
            yield from np.split(group, range(rows, len(group), rows))
