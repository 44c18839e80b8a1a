"""A question and a passage to the part of the passage that answers it."""

from typing import Any

import numpy as np

from compress.runtime.predictor import Prediction, softmax
from compress.runtime.windows import SpanPredictor, Windows, words_of

LABELS = ("start", "end")
_LONGEST_ANSWER = 30


class Answerer(SpanPredictor):
    """The first token stands for "no answer", which is then an empty text. It must win in every window."""

    def _decode(self, text: Any, windows: Windows, logits: list[np.ndarray]) -> Prediction:
        nothing, unsure = min((rows[0].sum(), float(softmax(rows.T)[:, 0].prod())) for rows in logits)
        options = [
            _best(rows, windows.lead, part) for part, rows in zip(windows.ranges, logits, strict=True) if part
        ]
        if not options or (self.task.abstains and nothing > max(options)[0]):
            return {"answer": "", "start": None, "end": None, "score": round(unsure, 6)}

        _, first, last, score = max(options)
        start, end = windows.spans[first][0], windows.spans[last][1]
        if words := [word for word in words_of(text[1]) if word[0] < end and word[1] > start]:
            start, end = words[0][0], words[-1][1]
        return {"answer": text[1][start:end], "start": start, "end": end, "score": round(score, 6)}


def _best(logits: np.ndarray, lead: int, part: range) -> tuple[float, int, int, float]:
    """A window's best span: its summed logits, its first and last token in the passage, its probability."""
    starts, ends = logits[lead : lead + len(part)].T
    padded = np.concatenate([ends, np.full(_LONGEST_ANSWER - 1, -np.inf, ends.dtype)])
    sums = starts[:, None] + np.lib.stride_tricks.sliding_window_view(padded, _LONGEST_ANSWER)
    first, more = divmod(int(sums.argmax()), _LONGEST_ANSWER)
    chances = softmax(logits.T)
    score = chances[0, lead + first] * chances[1, lead + first + more]
    return float(sums[first, more]), part.start + first, part.start + first + more, float(score)
