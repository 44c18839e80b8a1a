"""The log of `decoct serve`, read as data: the fallback's answers, and a person's corrections."""

import json

import pytest

from compress.task import TaskSpec
from decoct.server.row_log import RowLog
from distill.readers.examples import Columns
from distill.readers.sources import read_examples
from tests.distill.readers.files import fields

TEXTS = [f"the kettle that I bought on day {n} still boils fast" for n in range(4)]
GUESS = {"label": "guess", "score": 0.6, "familiarity": 0.01, "trusted": False}
GOOD = {"label": "good", "score": 0.8}
BOTH = {"label": "late", "score": 0.9, "labels": ["late", "rude"], "scores": [0.9, 0.4]}


def logged(folder, task, answers, *edits):
    """Returns a log of these answers, in which a person has changed the first lines by `edits`."""
    path = folder / "log.jsonl"
    RowLog(path, TaskSpec(task)).append(zip(TEXTS, [GUESS] * 4, answers, strict=True))
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    for line, edit in zip(lines, edits, strict=False):
        line.update(edit)
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


@pytest.mark.parametrize("flags", [{}, {"label": "label"}, {"text": "review", "label": "sentiment"}])
def test_only_a_corrected_label_is_gold_whatever_the_flags_of_other_files(tmp_path, flags):
    edits = {"label": "bad"}, {"label": "good"}, {"label": None}
    log = logged(tmp_path, "classification", [GOOD, None, GOOD, GOOD], *edits)
    answer = (("good", 0.8),)

    found = fields(log, "label probabilities", **flags)
    assert found == [("bad", answer), ("good", None), (None, None), (None, answer)]


@pytest.mark.parametrize("task", [None, "multi-label"])
def test_several_labels_are_corrected_as_a_set(tmp_path, task):
    edits = {"labels": ["late"]}, {"labels": []}, {"labels": ["rude", "late"]}
    log = logged(tmp_path, "multi-label", [BOTH, None, BOTH, BOTH | {"labels": [], "scores": []}], *edits)
    answer = (("late", 0.9), ("rude", 0.4))

    found = fields(log, "labels probabilities", task=task)
    assert found == [(("late",), answer), ((), None), (None, answer), (None, ())]
    assert read_examples(log).answers_are_multi_label


@pytest.mark.parametrize("task", ["classification", "multi-label"])
def test_a_log_without_answers_is_plain_text(tmp_path, task):
    table = read_examples(logged(tmp_path, task, [None] * 4), Columns(task=task))

    assert table.digest == read_examples(TEXTS).digest
    assert (table.label_column, table.answer_columns) == (None, [])
