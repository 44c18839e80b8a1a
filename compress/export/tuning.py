"""Chooses a student's quantisation: int8 or float arithmetic by timing, and each matrix's bits by error."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Literal

import numpy as np
import torch

from compress import cost
from compress.clock import CallTimer
from compress.export.files import MAX_FILE_BYTES, with_session
from compress.export.graph import TOKEN_TABLE, GraphBuilder
from compress.export.settings import ExportSettings
from compress.model.choices import differences
from compress.model.student import Student
from compress.quantization import Storage
from compress.runtime.decoding import OnnxSteps
from compress.runtime.predictor import BATCH_TOKENS, equal_length_batches, padded
from compress.runtime.session import Session, feed, open_session

Forms = Mapping[str, Storage]
# Ids, mask and segment ids.
Inputs = tuple[np.ndarray, np.ndarray, np.ndarray | None]

# Narrower than this, quantising each token's vector takes longer than the products save.
_LEAST_WIDTH_FOR_INT8, _MOST_TIME_RATIO = 160, 0.9
_ROUNDS, _TIMED_ROWS = 7, 5
# The tokens to check on: as many as these FLOPs buy, within limits.
_CHECK_FLOPS, _CHECK_TOKENS = 3e11, (6_000, 60_000)
# To blame a matrix for error, it alone is quantised. These FLOPs are for all, since a ranking needs few rows.
BLAME_FLOPS, _LEAST_BLAME_TOKENS = 1e12, 1_500
MOST_PADDING_DRIFT = 0.03
_INT8_PRODUCT = Storage(8, native=True)


@dataclass(frozen=True)
class CheckRows:
    """The token ids on which quantisation is checked, held-out rows first, and each id's count elsewhere."""

    rows: Sequence[Sequence[int]]
    counts: np.ndarray
    segments: Sequence[Sequence[int]] | None = None

    def inputs(self, rows: Sequence[int] | np.ndarray) -> Inputs:
        """Returns these rows as a batch, padded on the right."""
        ids, mask = padded([self.rows[row] for row in rows])
        return ids, mask, padded([self.segments[row] for row in rows])[0] if self.segments else None

    def logits(self, session: Session, inputs: Inputs) -> torch.Tensor:
        return torch.from_numpy(session.run(["logits"], feed(*inputs))[0])

    def float_logits(self, student: Student, inputs: Inputs) -> torch.Tensor:
        ids, mask, segments = (part if part is None else torch.from_numpy(part) for part in inputs)
        return student(ids, mask, segments=segments).logits


@dataclass(frozen=True)
class GeneratorCheckRows(CheckRows):
    """A generator's check rows: `rows` are the decoder's, and `inputs` adds any sources' ids and mask."""

    sources: Sequence[Sequence[int]] = ()

    def inputs(self, rows: Sequence[int] | np.ndarray) -> Inputs:
        ids, mask, _ = super().inputs(rows)
        return (ids, *padded([self.sources[row] for row in rows])) if self.sources else (ids, mask, None)

    def logits(self, session: Session, inputs: Inputs) -> torch.Tensor:
        ids, source, mask = inputs
        steps = OnnxSteps(session)
        return torch.from_numpy(steps.step(ids, steps.begin(None if mask is None else (source, mask)))[0])

    def float_logits(self, student: Student, inputs: Inputs) -> torch.Tensor:
        ids, *source = (torch.from_numpy(part) for part in inputs if part is not None)
        return student(ids, ids, source=tuple(source) if self.sources else None).logits


@dataclass(frozen=True)
class QuantisationReport:
    """How far the quantised graph is from the float model. `widened` has the matrices with more bits."""

    arithmetic: Literal["float", "int8"]
    drift: float = 0.0
    agreement: float = 1.0
    rows: int = 0
    first_drift: float = 0.0
    widened: dict[str, str] = field(default_factory=dict)


class Quantiser:
    """Builds a student's quantised graph, keeping more bits wherever the error exceeds the tolerance."""

    def __init__(self, student: Student, settings: ExportSettings, text: CheckRows, threads: int = 1) -> None:
        self._student, self._settings, self._text, self._threads = student, settings, text, threads
        self._graphs = GraphBuilder(student, settings.fuse)
        flops = cost.flops(student.config, 1)
        tokens = np.clip(_CHECK_FLOPS / flops, *_CHECK_TOKENS)
        lengths = np.array([len(row) for row in text.rows], np.int64)
        lengths = lengths[: 1 + np.searchsorted(lengths.cumsum(), tokens)]
        self._batches = [text.inputs(batch) for batch in equal_length_batches(lengths, BATCH_TOKENS)]
        to_blame = max(BLAME_FLOPS / flops / len(self._graphs.matrices), _LEAST_BLAME_TOKENS)
        self._blame_step = max(1, int(lengths.sum() / to_blame))
        self._errors: dict[tuple[object, ...], tuple[float, float]] = {}

    def unchecked(self, most_bytes: float = math.inf) -> bytes:
        """Returns the graph without measuring its error, for a student that is only to be timed."""
        return self._graphs.build(self._initial_forms(most_bytes))

    def checked(self, most_bytes: float = math.inf) -> tuple[bytes, QuantisationReport]:
        """Returns the graph, widened until it meets the tolerance or fills `most_bytes`, and a report."""
        most_bytes = min(most_bytes, MAX_FILE_BYTES)
        first = forms = self._initial_forms(most_bytes)
        while self._error(forms)[0] > self._settings.tolerance:
            if (wider := self._widen_worst(forms, most_bytes)) == forms:
                break
            forms = wider
        if _INT8_PRODUCT in forms.values() and self._padding_drift(forms) > MOST_PADDING_DRIFT:
            forms = {name: replace(form, native=False) for name, form in forms.items()}
        drift, agreement = self._error(forms)
        return self._graphs.build(forms), QuantisationReport(
            "int8" if _INT8_PRODUCT in first.values() else "float",
            drift=round(drift, 5),
            agreement=round(agreement, 5),
            rows=sum(len(ids) for ids, _, _ in self._batches),
            first_drift=round(self._error(first)[0], 5),
            widened={_short_name(key): _describe(forms[key]) for key in forms if forms[key] != first[key]},
        )

    def _initial_forms(self, most_bytes: float) -> Forms:
        """Returns each matrix's format at the requested precision, with the faster arithmetic."""
        precision, arithmetic = self._settings.weights, self._settings.arithmetic
        bits = {"float32": 32, "float16": 16}.get(precision, 8)
        stored = dict.fromkeys(self._graphs.matrices, Storage(bits))
        if precision == "int4":
            stored[TOKEN_TABLE] = self._four_bits(math.ceil(cost.FINE_SHARE * len(self._ranked_rows)))
        native = stored | dict.fromkeys(self._graphs.multiplied, Storage(bits, native=True))
        if arithmetic == "float" or self._settings.is_native:
            return stored
        if bits != 8:
            return native
        if arithmetic == "int8":
            return native if len(self._graphs.build(native)) <= most_bytes else stored
        if self._student.config.hidden_size < _LEAST_WIDTH_FOR_INT8:
            return stored
        graphs = [self._graphs.build(forms) for forms in (stored, native)]
        rows = [self._text.inputs([row]) for row in range(len(self._text.rows))[:_TIMED_ROWS]]
        calls = [partial(self._run, rows, open_session(graph, self._threads)) for graph in graphs]
        in_float, in_int8 = best_times(calls, self._threads)
        return native if in_int8 < _MOST_TIME_RATIO * in_float and len(graphs[1]) <= most_bytes else stored

    def _run(self, batches: Sequence[Inputs], session: Session) -> list[torch.Tensor]:
        return [self._text.logits(session, inputs) for inputs in batches]

    def _widen_worst(self, forms: Forms, most_bytes: float) -> Forms:
        """Widens the matrices behind half of the error by one step, where the budget has room."""
        # A step of a generator is costly, so its matrices are blamed together by their part in a block.
        together = self._student.config.task.generates
        groups: dict[str, dict[str, Storage]] = defaultdict(dict)
        for name, form in forms.items():
            if form.bits < 32:
                groups[name.split(".")[-2] if together else name][name] = form
        blame = {key: self._error(group, self._blame_step)[0] ** 2 for key, group in groups.items()}
        widened = dict(forms)
        left = sum(blame.values()) / 2
        room = most_bytes - len(self._graphs.build(forms))
        for key in sorted(blame, key=blame.__getitem__, reverse=True):
            # Bits for a matrix that is not at fault would be wasted.
            if left <= 0 or blame[key] < 0.02 * sum(blame.values()):
                break
            for name, form in groups[key].items():
                wider = self._wider(name, form, room)
                extra = self._bytes(name, wider) - self._bytes(name, form)
                if wider != form and extra <= room:
                    widened[name] = wider
                    room -= extra
                    left -= blame[key] / len(groups[key])
        return widened if len(self._graphs.build(widened)) <= most_bytes else forms

    def _wider(self, name: str, form: Storage, room: float) -> Storage:
        if form.bits > 4:
            return Storage(form.bits if form.native else 2 * form.bits)
        rows, width = self._graphs.matrices[name]
        if len(form.fine) >= rows / 2 and self._bytes(name, Storage(8)) - self._bytes(name, form) <= room:
            return Storage(8)
        more = min(len(form.fine), (room - 16) // cost.fine_row_bytes(width) if room < math.inf else room)
        return self._four_bits(len(form.fine) + max(0, int(more)))

    def _bytes(self, name: str, form: Storage) -> int:
        rows, width = self._graphs.matrices[name]
        if form.bits == 4:
            return cost.four_bit_bytes(rows, width, len(form.fine))
        return rows * width * form.bits // 8

    def _four_bits(self, fine: int) -> Storage:
        return Storage(4, fine=tuple(sorted(self._ranked_rows[:fine].tolist())))

    @cached_property
    def _ranked_rows(self) -> np.ndarray:
        """The table's rows by their expected squared error, which grows with their use and their size."""
        sizes = self._student.token_table.detach().square().sum(1).numpy()
        return np.argsort(-(self._text.counts + 0.3) * sizes, kind="stable")

    def _error(self, forms: Forms, step: int = 1) -> tuple[float, float]:
        """Returns the mean drift and the agreement with the float model, on every `step`th batch."""
        key = (step, *forms.items())
        if key not in self._errors:
            run = partial(self._run, self._batches[::step])
            # With one matrix quantised to be blamed, the graph can be far larger than the exported one.
            quantised = with_session(self._graphs.model(forms), torch.get_num_threads(), run)
            moved, held = differences(self._student.config.task, quantised, self._float_logits[::step])
            self._errors[key] = float(moved.mean()), float(held.float().mean())
        return self._errors[key]

    @cached_property
    @torch.no_grad()
    def _float_logits(self) -> list[torch.Tensor]:
        return [self._text.float_logits(self._student, inputs) for inputs in self._batches]

    def _padding_drift(self, forms: Forms) -> float:
        """Returns the most that a probability moves between a row alone and that row in a padded batch."""
        session = open_session(self._graphs.build(forms), torch.get_num_threads())
        task = self._student.config.task
        rows = range(len(self._text.rows))[:32]
        alone = [self._text.logits(session, self._text.inputs([row])) for row in rows]
        batch = self._text.logits(session, self._text.inputs(rows)).split(1)
        together = [each[:, : own.shape[1]] for each, own in zip(batch, alone, strict=True)]
        moved = differences(task, together, alone)[0]
        # Of thousands of tokens, rounding alone moves some.
        return float(moved.mean() if task.generates else moved.max())


def best_times(calls: Sequence[Callable[[], object]], threads: int) -> list[float]:
    """Times the calls in turns. Each counts at its best, in milliseconds, since cold caches only add time."""
    best = [math.inf] * len(calls)
    for _ in range(_ROUNDS):
        for index, call in enumerate(calls):
            timer = CallTimer(threads)
            call()
            best[index] = min(best[index], timer.milliseconds())
    return best


def _short_name(name: str) -> str:
    return name.removeprefix("model.").removesuffix(".weight").replace(".layer.", ".")


def _describe(form: Storage) -> str:
    if form.bits == 4:
        return f"8 bits in {len(form.fine):,} rows"
    return f"{form.bits} bits" + (", multiplied in float" if form.bits < 32 else "")
