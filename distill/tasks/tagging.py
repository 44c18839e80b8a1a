"""Token classification, such as named entity recognition."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
from tokenizers import Encoding, Tokenizer

from compress.errors import DecoctError
from compress.runtime.predictor import Prediction, Predictor
from compress.runtime.spans import first_pieces, spans_of
from compress.runtime.tags import OUTSIDE, entities, parts
from compress.task import Input
from compress.vocabulary.tokens import plain
from distill.data.passages import pieces
from distill.data.rows import Rows, object_array
from distill.data.tokens import Ragged, chunks
from distill.readers.examples import Example
from distill.readers.labels import UNLABELLED
from distill.tasks.base import Predictions, Task
from distill.tasks.breakdown import ClassMetrics, Confidences, Confusion
from distill.tasks.metrics import Metric, f1

Entities = tuple[tuple[str, int, int], ...]
# A prefix, such as B, and a kind.
Tag = tuple[str, str]

# Longer rows are cut between sentences, since attention's cost grows with the square of the length.
_TRAINING_TOKENS = 96
# By whether a word starts its entity, and whether it ends it.
_PREFIXES = {(True, True): "SBI", (True, False): "BI", (False, True): "EI", (False, False): "I"}


class Tagging(Task, name="tagging"):
    """A tag for each word. Gold is a row's entities as (kind, start, end) in characters, in any scheme."""

    calibrates = True
    model = "a tagger"
    pipeline_tag = "token-classification"
    gold_fields = ("tags",)

    @property
    def classes(self) -> tuple[str, ...]:
        """The kinds of entity among the model's labels."""
        return tuple(dict.fromkeys(kind for _, kind in map(parts, self.labels) if kind))

    def gold(self, examples: Sequence[Example], label_map: Mapping[str, str]) -> np.ndarray:
        kinds = {kind.casefold(): kind for kind in self.classes}
        for old, new in label_map.items():
            if new != OUTSIDE and new.casefold() not in kinds:
                known = ", ".join(self.classes)
                raise DecoctError(f"data.label_map.{old} is {new!r}, which is not O or one of {known}.")
        kinds |= {old.casefold(): kinds.get(new.casefold(), OUTSIDE) for old, new in label_map.items()}
        return object_array([None if e.tags is None else self._entities(e, e.tags, kinds) for e in examples])

    def _entities(self, example: Example, tags: Sequence[str], kinds: Mapping[str, str]) -> Entities:
        """Reads the entities from a row's tags, which may be ids. `kinds` maps the data's to the model's."""
        by_id = {str(number): label for number, label in enumerate(self.labels)}
        named = [tag if tag in self.labels else by_id.get(tag, tag) for tag in tags]
        words = spans_of(example.text.split(" "))
        found = []
        for kind, first, stop in entities(named):
            if kind.casefold() not in kinds:
                raise DecoctError(
                    f"{example.place}: the tag {tags[first]!r} is of a kind that the model lacks; it has "
                    f"{', '.join(self.classes)}.\nMatch each such kind with "
                    "--set data.label_map.THEIRS=OURS, or to O to drop it, or pass --ignore-labels."
                )
            if (known := kinds[kind.casefold()]) != OUTSIDE:
                found.append((known, words[first][0], words[stop - 1][1]))
        return tuple(found)

    def for_training(self, rows: Rows, evaluation: Sequence[Input], tokenizer: Tokenizer) -> Rows:
        untruncated = plain(tokenizer)
        length = min(_TRAINING_TOKENS, tokenizer.truncation["max_length"] - 2)
        texts: list[Input] = []
        gold = []
        for text, found in zip(map(str, rows.texts), rows.labels, strict=True):
            for start, end in pieces(text, untruncated, length):
                texts.append(text[start:end])
                clipped = ((kind, max(a, start) - start, min(b, end) - start) for kind, a, b in found or ())
                gold.append(None if found is None else tuple((kind, a, b) for kind, a, b in clipped if a < b))
        return Rows(texts, object_array(gold))

    def targets(self, rows: Rows, tokenizer: Tokenizer) -> Ragged:
        """Returns each word's tag id, in the model's own scheme, at the word's first token."""
        ids = {parts(label): number for number, label in enumerate(self.labels)}
        encodings = chain.from_iterable(map(tokenizer.encode_batch, chunks(rows.texts)))
        encoded = zip(rows.texts, encodings, rows.labels, strict=True)
        return Ragged.of([_token_tags(str(text), encoding, gold, ids) for text, encoding, gold in encoded])

    def predictor_inputs(self, rows: Rows) -> Sequence[Any]:
        """Splits a row with gold tags into the file's own words, so that the entities line up."""
        pairs = zip(rows.texts, rows.labels, strict=True)
        return [text if gold is None else str(text).split(" ") for text, gold in pairs]

    def decide(self, predictor: Predictor, outputs: Sequence[Prediction]) -> np.ndarray:
        return object_array([tuple(map(_span, row["entities"])) for row in outputs])

    def metrics(self) -> dict[str, Metric]:
        return {
            "f1": lambda rows: float(f1(*rows.sum(0))),
            "precision": lambda rows: rows[:, 0].sum() / max(1, rows[:, 1].sum()),
            "recall": lambda rows: rows[:, 0].sum() / max(1, rows[:, 2].sum()),
        }

    def compare(self, decisions: np.ndarray, gold: np.ndarray) -> np.ndarray:
        """Counts each row's correct, predicted and gold entities."""
        return np.array([(len({*a} & {*b}), len(a), len(b)) for a, b in zip(decisions, gold, strict=True)])

    def confusion(self, decisions: np.ndarray, gold: np.ndarray) -> Confusion:
        """Matches entities that have the same bounds, as the score does. The last label is for no entity."""
        ids = {kind: number for number, kind in enumerate(self.classes)}
        none = len(ids)
        pairs = []
        for row in zip(gold, decisions, strict=True):
            true, predicted = ({(start, end): ids[kind] for kind, start, end in each} for each in row)
            pairs += [(true.get(span, none), predicted.get(span, none)) for span in true | predicted]
        return Confusion.of([*ids, "(none)" if "none" in ids else "none"], pairs)

    def per_class(self, decisions: np.ndarray, gold: np.ndarray) -> list[ClassMetrics]:
        return super().per_class(decisions, gold)[:-1]

    def confidences(self, student: Predictions, gold: np.ndarray) -> Confidences:
        rows = zip(student.outputs, gold, strict=True)
        return [(entity["score"], _span(entity) in true) for row, true in rows for entity in row["entities"]]

    def correct(self, decisions: np.ndarray, gold: np.ndarray) -> np.ndarray:
        return np.array([{*found} == {*true} for found, true in zip(decisions, gold, strict=True)])

    def mistakes(self, predictor: Predictor, student: Predictions, gold: np.ndarray) -> np.ndarray:
        """Returns the score of each row's surest wrong entity. One that was missed has no score."""
        rows = zip(student.outputs, gold, strict=True)
        wrong = ([each["score"] for each in row["entities"] if _span(each) not in true] for row, true in rows)
        return np.array([max(scores, default=0.0) for scores in wrong])

    def distances(self, student: Predictions, teacher: Predictions) -> np.ndarray:
        """Counts the entities that only one of the models found."""
        shared, by_student, by_teacher = self.compare(student.decisions, teacher.decisions).T
        return by_student + by_teacher - 2 * shared

    def readable(self, decision: Any, text: str) -> list[dict[str, Any]]:
        return [{"label": kind, "text": text[a:b], "start": a, "end": b} for kind, a, b in decision]

    def with_classes(self, classes: Sequence[str]) -> Task:
        return super().with_classes([f"B-{kind}" for kind in classes if kind not in self.classes])

    def translate(self, decisions: np.ndarray, source: Task, names: Mapping[str, str]) -> np.ndarray:
        return object_array([tuple((names.get(kind, kind), a, b) for kind, a, b in row) for row in decisions])

    def restrict(
        self, decisions: np.ndarray, gold: np.ndarray, classes: Sequence[str]
    ) -> tuple[np.ndarray, np.ndarray]:
        def kept(rows: np.ndarray) -> np.ndarray:
            return object_array([tuple(entity for entity in row if entity[0] in classes) for row in rows])

        return kept(decisions), kept(gold)


def _span(entity: Prediction) -> tuple[str, int, int]:
    return entity["label"], entity["start"], entity["end"]


def _token_tags(text: str, encoding: Encoding, gold: Entities | None, ids: Mapping[Tag, int]) -> list[int]:
    row = [UNLABELLED] * max(1, len(encoding))
    if gold is not None:
        words = spans_of(text.split(" "))
        not_special = [place for place, side in enumerate(encoding.sequence_ids) if side is not None]
        offsets = encoding.offsets
        for word, piece in zip(words, first_pieces(words, [offsets[p] for p in not_special]), strict=True):
            if piece >= 0:
                row[not_special[piece]] = next((ids[t] for t in _tags(word, gold) if t in ids), UNLABELLED)
    return row


def _tags(word: tuple[int, int], gold: Entities) -> list[Tag]:
    """Returns the tags that would be right for a word: that of BIOES first, then those of poorer schemes."""
    for kind, start, end in gold:
        if start <= word[0] and word[1] <= end:
            return [(prefix, kind) for prefix in _PREFIXES[word[0] == start, word[1] == end]]
    return [(OUTSIDE, "")]
