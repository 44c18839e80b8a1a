"""`NativeModel`, which answers texts through the C runtime. Imports only the standard library."""

import json
import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from ctypes import CDLL, POINTER, addressof, byref, c_float, c_int32, c_size_t, c_void_p
from itertools import accumulate, chain, islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from compress.errors import DecoctError
from compress.native.build import built_library
from compress.native.library import Answer, Entity, Span, open_library
from compress.runtime.folder import (
    CHECKSUMS,
    CONFIG,
    LIBRARY,
    METRICS,
    file_checksum,
    is_model_folder,
    read_json,
    stored_task,
)
from compress.runtime.inputs import as_input, is_words, rows_of
from compress.task import sides

Prediction = dict[str, Any]
T = TypeVar("T")

# Each thread takes so many rows at a time.
_THREAD_ROWS = 64
_USUAL_ENTITIES = 64
# What `git clone` and `hf download` leave in a folder.
_DOWNLOAD_MARKS = (".git", ".cache/huggingface/download")


class _Session(NamedTuple):
    """One thread's memory in the runtime, and the answer that it writes at `address`."""

    handle: int
    answer: Answer
    address: int


def load_native(file: Path, threads: int, cache: Callable[[], Path]) -> "NativeModel":
    """Loads a model with the library beside it, or else with one that is built in `cache()`."""
    folder, library = file.absolute().parent, None
    if _may_run_library(folder):
        # It may be for another kind of machine.
        with suppress(OSError):
            library = open_library(folder / LIBRARY)
    model = NativeModel(file, library or open_library(built_library(cache())), threads)
    model.reopen = load_native, (file.absolute(), threads, cache)
    if is_model_folder(folder) and file_checksum(folder / CONFIG) != model.source:
        raise DecoctError(
            f"{folder / CONFIG} has changed since {file.name} was made from it. Export the model again with "
            f"--format native; or delete {file.name}, to run it in ONNX Runtime."
        )
    return model


def _may_run_library(folder: Path) -> bool:
    """Whether the folder's library is whole, and did not come with a download. A library is a program."""
    for place in (folder, *folder.parents):
        # The hub's cache keeps each commit in a folder under `snapshots`.
        if place.name == "snapshots" or any(os.path.lexists(place / mark) for mark in _DOWNLOAD_MARKS):
            return False
    recorded = read_json(folder / METRICS).get(CHECKSUMS) or {}
    return (folder / LIBRARY).is_file() and recorded.get(LIBRARY) == file_checksum(folder / LIBRARY)


class NativeModel:
    """A native model, with the answers of its task's `Predictor`. Any number of threads may share it."""

    def __init__(self, file: Path, library: CDLL, threads: int = 1) -> None:
        self._library, self._threads = library, threads
        content, handle = file.read_bytes(), c_void_p()
        if status := library.decoct_load(content, len(content), byref(handle)):
            raise DecoctError(f"Cannot load {file}. {library.decoct_error(status).decode()}")
        self._handle = handle
        self._idle: list[_Session] = []
        # At exit another thread may still be running the model.
        weakref.finalize(self, _free, library, handle, self._idle).atexit = False
        about = json.loads(library.decoct_about(handle))
        outputs = range(library.decoct_outputs(handle))
        self.labels = tuple(library.decoct_label(handle, index).decode() for index in outputs)
        self.task, self.max_length, self.source = stored_task(about), about["max_length"], about["source"]
        self.vocab_size: int = about["vocab_size"]
        self.instructions: str = library.decoct_instructions(handle).decode()
        self.takes_pairs = self.task.pairs or self.task.output == "vector"
        self._output = self.task.output
        # The function and the arguments that load it again, in another process.
        self.reopen: tuple[Any, ...] = ()

    def predict(self, texts: Any) -> list[Prediction]:
        """Returns the answers for a text, or for each text or pair in a list, an array or a table."""
        return [self.one(texts)] if isinstance(texts, str) else list(self.stream(texts))

    def stream(self, texts: Any) -> Iterator[Prediction]:
        """Yields the same answers as `predict`, in constant memory."""
        return self.map_rows(self.answer, rows_of(texts, self.task))

    def one(self, text: Any) -> Prediction:
        """Returns the answer for one row."""
        return self.answer(text if isinstance(text, str) else next(rows_of([text], self.task)))

    def logits(self, texts: Any) -> Any:
        """Returns the logits in a numpy array, a row for each text. A blank text's are NaN."""
        from compress.native.predictor import as_predictor

        return as_predictor(self).logits(texts)

    def embed(self, texts: Any) -> Any:
        """Returns an embedder's vectors in a numpy array. A blank text's row is NaN."""
        if self._output != "vector":
            raise DecoctError(f"A {self.task.name} model has no embeddings. Call predict or logits.")
        return self.logits(texts)

    def answer(self, row: Any) -> Prediction:
        """Returns the answer for a plain row: a text, a pair, a tagger's words, or a missing value."""
        if self._output == "tags":
            return {"entities": self._entities(row)}
        return self._predict(row, self._as_prediction)

    def outputs(self, row: Any) -> tuple[list[float] | None, bool]:
        """Returns what a row's answer is made from, or None if it is blank; and whether it was truncated."""

        def read(answer: Answer, texts: int) -> tuple[list[float] | None, bool]:
            width = len(self.labels)
            count = width * texts if self._output == "vector" else width + bool(self.task.trust)
            return None if answer.blank else answer.outputs[:count], bool(answer.truncated)

        return self._predict(row, read)

    def is_blank(self, row: Any) -> bool:
        """Whether the text, or either text of a pair, is missing, shows nothing, or comes to no tokens."""
        text = " ".join(row) if self._output == "tags" and is_words(row) else row
        return any(self._library.decoct_is_blank(self._handle, t, len(t)) for t in self._encoded(text))

    def token_ids(self, text: str) -> list[int]:
        """Returns a text's token ids, without the special ones around it."""
        encoded, count = text.encode(errors="replace"), c_size_t()
        ids = (c_int32 * len(encoded))()
        with self._session() as session:
            self._check(
                self._library.decoct_tokenize(session, encoded, len(encoded), ids, len(ids), byref(count))
            )
        return ids[: count.value]

    def run(self, ids: Sequence[int]) -> list[float]:
        """Returns the network's logits for one window of token ids: a tagger's, for the first token."""
        outputs = POINTER(c_float)()
        with self._session() as session:
            self._check(
                self._library.decoct_run(session, (c_int32 * len(ids))(*ids), len(ids), byref(outputs))
            )
            return outputs[: len(self.labels)]

    def map_rows(self, function: Callable[[Any], T], rows: Iterator[Any]) -> Iterator[T]:
        """Applies a function to each row, in order, on the model's threads. The C holds no lock."""
        if self._threads == 1:
            yield from map(function, rows)
            return
        with ThreadPoolExecutor(self._threads) as pool:
            while (parts := [list(islice(rows, _THREAD_ROWS)) for _ in range(self._threads)])[0]:
                yield from chain.from_iterable(pool.map(lambda part: list(map(function, part)), parts))

    def __reduce__(self) -> tuple[Any, ...]:
        return self.reopen

    def _predict(self, row: Any, read: Callable[[Answer, int], T]) -> T:
        texts, session = self._encoded(row), self._take_session()
        try:
            if len(texts) == 1:
                status = self._library.decoct_predict(
                    session.handle, texts[0], len(texts[0]), session.address
                )
            else:
                both = texts[0], len(texts[0]), texts[1], len(texts[1])
                status = self._library.decoct_predict_pair(session.handle, *both, session.address)
            self._check(status)
            return read(session.answer, len(texts))
        finally:
            self._idle.append(session)

    def _encoded(self, row: Any) -> list[bytes]:
        if isinstance(row, str) and not self.task.pairs:
            return [row.encode(errors="replace")]
        return [t.encode(errors="replace") for t in sides(as_input(row, self.task, False, self.takes_pairs))]

    def _as_prediction(self, answer: Answer, texts: int) -> Prediction:
        is_blank = answer.blank
        if self._output == "vector" and texts == 1:
            return {
                "embedding": None if is_blank else [round(x, 6) for x in answer.outputs[: len(self.labels)]]
            }
        score = None if is_blank else answer.score
        if self._output in ("number", "vector"):
            return {"score": score}
        found: Prediction = {"label": None if is_blank else self.labels[answer.index], "score": score}
        if self._output == "labels":
            found["labels"] = [self.labels[index] for index in answer.chosen[: answer.count]]
            found["scores"] = answer.scores[: answer.count]
        if self.task.trust:
            found["familiarity"] = None if is_blank else answer.familiarity
            found["trusted"] = bool(answer.trusted)
        return found

    def _entities(self, row: Any) -> list[Prediction]:
        words = None
        if is_words(row):
            starts = accumulate((len(word.encode(errors="replace")) + 1 for word in row), initial=0)
            words = (Span * len(row))(*(Span(start, end - 1) for start, end in pairwise(starts)))
            row = " ".join(row)
        [text], count = self._encoded(row), c_size_t(_USUAL_ENTITIES)
        entities = (Entity * 0)()
        with self._session() as session:
            while count.value > len(entities):
                entities = (Entity * max(count.value, len(text) // 16))()
                given = session, text, len(text), words, len(words or ())
                self._check(self._library.decoct_tag(*given, entities, len(entities), byref(count)))
        # The runtime counts bytes, and Python characters.
        found, end_byte, end = [], 0, 0
        for entity in entities[: count.value]:
            start = end + len(text[end_byte : entity.span.start].decode())
            name = text[entity.span.start : entity.span.end].decode()
            end_byte, end = entity.span.end, start + len(name)
            label = entity.label.decode()
            found.append({"label": label, "text": name, "start": start, "end": end, "score": entity.score})
        return found

    def _take_session(self) -> _Session:
        try:
            return self._idle.pop()
        except IndexError:
            handle, answer = c_void_p(), Answer()
            self._check(self._library.decoct_session_new(self._handle, byref(handle)))
            assert handle.value is not None
            return _Session(handle.value, answer, addressof(answer))

    @contextmanager
    def _session(self) -> Iterator[int]:
        session = self._take_session()
        try:
            yield session.handle
        finally:
            self._idle.append(session)

    def _check(self, status: int) -> None:
        if status:
            raise DecoctError(self._library.decoct_error(status).decode())


def _free(library: CDLL, model: c_void_p, sessions: list[_Session]) -> None:
    for session in sessions:
        library.decoct_session_free(session.handle)
    library.decoct_free(model)
