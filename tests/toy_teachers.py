"""Functions that teach the toy language, and remember what they were asked."""

from tests import toys

LABELS = ["positive", "negative"]
ROWS = toys.sentences(700, seed=1)
TEXTS = [text for text, _ in ROWS[:600]]
TEST = [(text, label.lower()) for text, label in ROWS[600:]]


def sentiment(text):
    return "positive" if set(text.split()) & set(toys.GOOD) else "negative"


class Recorder:
    """A teacher that gives `answer(text)` for each text."""

    def __init__(self, answer=sentiment):
        self.answer, self.asked = answer, []

    def __call__(self, texts):
        self.asked.extend(texts)
        return list(map(self.answer, texts))


# For a run whose student is not looked at.
BRIEF = {"training.epochs": 0.1, "transfer.augmented": 0, "transfer.probes": 0, "export.precision": "float32"}
