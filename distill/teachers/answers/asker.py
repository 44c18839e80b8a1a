"""`Asker`: puts questions to a source within a limit of calls, and never the same one twice."""

import math
import time
from collections.abc import Callable, Sequence

import numpy as np

from compress.errors import DecoctError
from compress.task import Input, flat
from distill.data.splits import seeded_order
from distill.host.formatting import printable
from distill.host.progress import note, progress, warn
from distill.teachers.answers import store
from distill.teachers.answers.source import Answer, AnswerSource, as_matrix
from distill.teachers.answers.table import TableSource

# The limit for a paid teacher, where none is given.
DEFAULT_CALLS = 2000
# A teacher that has never answered gets this many texts, to show that it can.
_TRIAL_CALLS = 24
# Under a deadline, the clock is looked at after so many.
_CALLS_AT_ONCE = 48
_SAMPLE_ROWS = 50


class Asker:
    """Asks `source` about texts that have no stored answer, at most `max_calls` times in its life.

    `earlier` are the fingerprints of teachers whose stored answers stand in for this one's.
    """

    def __init__(self, source: AnswerSource, max_calls: int, earlier: Sequence[str] = ()) -> None:
        self.source, self.max_calls, self.calls = source, max_calls, 0
        self.stored = store.load_answers([*earlier, source.fingerprint])
        # A file's answers need no calls.
        self._given = source.answers if isinstance(source, TableSource) else {}

    @property
    def calls_left(self) -> int:
        return self.max_calls - self.calls

    def unasked(self, texts: Sequence[Input]) -> list[Input]:
        """Returns the distinct texts that have not been asked about, in their order."""
        return [text for text in dict.fromkeys(texts) if text not in self.stored and text not in self._given]

    def announce(self, sample: Sequence[Input], calls: int) -> None:
        """Says what the coming calls will cost. It belongs before the first of them."""
        if calls:
            note(self.source.describe_calls(sample, calls))

    def warn_of_other_prompts(self, texts: Sequence[Input]) -> None:
        """Warns if this teacher has answered some of these texts with another prompt or other code."""
        unasked = set(self.unasked(texts))
        for each in reversed(store.stored_teachers()):
            if each.name == self.source.name and (
                known := unasked & {*store.load_answers([each.fingerprint])}
            ):
                warn(
                    f"{each.name} has answered {len(known):,} of these texts with other labels, gold rows, "
                    "instructions or code, and is asked afresh. To use those answers, stop now and add "
                    f"--set asking.earlier={each.fingerprint}"
                )
                return

    def ask(
        self, texts: Sequence[Input], title: str = "Asking the teacher", deadline: float = math.inf
    ) -> None:
        """Asks about the first texts that have no stored answer, until the calls or the time run out.

        `deadline` is on the monotonic clock. The first few texts are asked about however late it is.
        """
        todo = self.unasked(texts)[: self.calls_left]
        if not todo:
            return
        with progress(title, len(todo)) as advance:
            while todo:
                most = len(todo) if deadline == math.inf else _CALLS_AT_ONCE
                size = most if self._has_answered() else _TRIAL_CALLS
                self._ask(todo[:size], advance)
                todo = todo[size:] if time.monotonic() < deadline else []

    def ask_about_sample(self, texts: Sequence[Input], spent: int = 0) -> set[Input]:
        """Asks about the texts, or a seeded sample as large as the calls allow, and returns those.

        Stored answers count as calls, so that a repeat asks nothing and the sample stays fair. `spent` are
        the calls of the command's earlier samples.
        """
        distinct = list(dict.fromkeys(texts))
        if isinstance(self.source, TableSource):
            return set(distinct)
        sample = [
            distinct[place] for place in seeded_order(list(map(flat, distinct)), 0)[: self.max_calls - spent]
        ]
        if len(sample) < len(distinct):
            warn(f"--max-calls lets the teacher answer {len(sample):,} of {len(distinct):,} rows.")
        self.announce(sample[:_SAMPLE_ROWS], len(self.unasked(sample)))
        self.ask(sample)
        return set(sample)

    def ask_without_storing(self, texts: Sequence[Input]) -> list[Answer | None]:
        """Returns each text's answer, from the store or a new call, and keeps none of the new ones."""
        todo = self.unasked(texts)[: self.calls_left]
        self.calls += len(todo)
        new = {todo[place]: answer for place, answer in self.source.ask(todo)} if todo else {}
        return [new.get(text, known) for text, known in zip(texts, self.answers(texts), strict=True)]

    def _ask(self, texts: list[Input], advance: Callable[[int], None]) -> None:
        self.calls += len(texts)
        arrivals = ((texts[place], answer) for place, answer in self.source.ask(texts))
        for text, stored in store.save_answers(self.source, arrivals):
            self.stored[text] = stored
            advance(1)
        self._check_it_can_answer()

    def answers(self, texts: Sequence[Input]) -> list[Answer | None]:
        """Returns each text's stored answer, or None where it has not been asked about."""
        return [self.stored[text].answer if text in self.stored else self._given.get(text) for text in texts]

    def probabilities(self, texts: Sequence[Input]) -> np.ndarray:
        """Returns the stored answers as [rows, labels], with NaN in each row that has none."""
        return as_matrix(self.answers(texts), self.source.labels)

    def _own_answers(self) -> list[Answer]:
        return [each.answer for each in self.stored.values() if each.teacher == self.source.fingerprint]

    def _has_answered(self) -> bool:
        return any(answer.problem is None for answer in self._own_answers())

    def _check_it_can_answer(self) -> None:
        """Stops a teacher that has given nothing usable, before it uses up the calls."""
        answers = self._own_answers()
        if len(answers) < _TRIAL_CALLS or self._has_answered():
            return
        # The fault is the teacher's and not the texts', so they are asked again once it is mended.
        store.forget_unanswered(self.source.fingerprint)
        self.stored = {
            text: each for text, each in self.stored.items() if each.teacher != self.source.fingerprint
        }
        last = answers[-1]
        raise DecoctError(
            f"{self.source.name} gave no usable answer for its first {len(answers):,} texts, so it is asked "
            f"no more. The last was {last.problem}: {printable(last.detail, 300)}"
        )
