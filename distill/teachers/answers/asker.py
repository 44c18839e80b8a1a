"""`Asker`: puts questions to a source within a limit of calls, and never the same one twice."""

from collections.abc import Sequence

import numpy as np

from compress.errors import DecoctError
from compress.task import Input
from distill.host.formatting import printable
from distill.host.progress import note, progress
from distill.teachers.answers import store
from distill.teachers.answers.source import Answer, AnswerSource, as_matrix

# The limit for a paid teacher, where none is given.
DEFAULT_CALLS = 2000
# A teacher that has never answered gets this many texts, to show that it can.
_TRIAL_CALLS = 24


class Asker:
    """Asks `source` about texts that have no stored answer, at most `max_calls` times in its life.

    `earlier` are the fingerprints of teachers whose stored answers stand in for this one's.
    """

    def __init__(self, source: AnswerSource, max_calls: int, earlier: Sequence[str] = ()) -> None:
        self.source, self.max_calls, self.calls = source, max_calls, 0
        self._fingerprints = [*earlier, source.fingerprint]
        self.stored = store.load_answers(self._fingerprints)

    @property
    def calls_left(self) -> int:
        return self.max_calls - self.calls

    def unasked(self, texts: Sequence[Input]) -> list[Input]:
        """Returns the distinct texts that have not been asked about, in their order."""
        return [text for text in dict.fromkeys(texts) if text not in self.stored]

    def announce(self, sample: Sequence[Input], calls: int) -> None:
        """Says what the coming calls will cost. It belongs before the first of them."""
        if calls:
            note(self.source.describe_calls(sample, calls))

    def ask(self, texts: Sequence[Input], title: str = "Asking the teacher") -> None:
        """Asks about the first of these texts that have no stored answer, as far as the calls reach."""
        todo = self.unasked(texts)[: self.calls_left]
        if not todo:
            return
        with progress(title, len(todo)) as advance:
            trial = 0 if self._has_answered() else _TRIAL_CALLS
            for part in filter(None, (todo[:trial], todo[trial:])):
                self.calls += len(part)
                arrivals = ((part[place], answer) for place, answer in self.source.ask(part))
                for _ in store.save_answers(self.source, arrivals):
                    advance(1)
                self.stored = store.load_answers(self._fingerprints)
                self._check_it_can_answer()

    def answers(self, texts: Sequence[Input]) -> list[Answer | None]:
        """Returns each text's stored answer, or None where it has not been asked about."""
        return [self.stored[text].answer if text in self.stored else None for text in texts]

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
        last = answers[-1]
        raise DecoctError(
            f"{self.source.name} gave no usable answer for its first {len(answers):,} texts, so it is asked "
            f"no more. The last was {last.problem}: {printable(last.detail, 300)}"
        )
