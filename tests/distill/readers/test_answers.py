import csv
import json

import pytest

from compress.errors import DecoctError
from distill.readers.examples import Answer, Columns
from distill.readers.sources import read_examples, stream_examples
from tests.distill.readers.files import fields, saved
from tests.places import DATA, needs_data

# The space at its start is wider than the gap between its two cats.
PASSAGE = " " * 12 + "A cat, a cat and [1] a dog."
FIRST, SECOND = Answer("cat", 2), Answer("cat", 9)
QA = {"task": "question-answering"}


def squad(*answers):
    questions = [{"id": f"q{n}", "question": "Which one?", **each} for n, each in enumerate(answers, 1)]
    article = {"title": "Pets", "paragraphs": [{"context": PASSAGE, "qas": questions}]}
    return {"version": "v2.0", "data": [article]}


def answer(text, start):
    return {"answers": [{"text": text, "answer_start": start}]}


def test_squad(tmp_path):
    document = squad(answer("cat", 14), answer(" cat", 22), {"answers": [], "is_impossible": True}, {})
    path = saved(tmp_path, "dev.json", json.dumps(document))
    for source in (path, document, saved(tmp_path, "articles.json", json.dumps(document["data"]))):
        assert fields(source, "answers line") == [((FIRST,), 1), ((SECOND,), 2), ((), 3), (None, 4)]
    assert set(fields(path, "input group", group="title")) == {(("Which one?", PASSAGE.strip()), "Pets")}
    assert set(fields(path, "has_gold", ignore_labels=True)) == {False}
    assert set(fields(path, "input label", pairs=False)) == {("Which one?", None)}
    assert read_examples(path).describe().endswith("2 answerable, 1 with no answer; 1 without a label")


@pytest.mark.parametrize(
    ("gold", "answers"),
    [
        ({"answers": {"text": ["cat", "cat"], "answer_start": [14, 21]}}, (FIRST, SECOND)),
        ({"answers": {"text": [], "answer_start": []}}, ()),
        ({"answers": ["cat"]}, (FIRST,)),
        (answer("cat", 21), (SECOND,)),
        ({"answer": "cat"}, (FIRST,)),
        ({"answer": "cat", "answer_start": 21}, (SECOND,)),
        ({"answer": "[1]"}, (Answer("[1]", 17),)),
        ({"answer": None}, None),
    ],
)
def test_flat_records(tmp_path, gold, answers):
    record = {"title": "Pets", "context": PASSAGE, "question": "Which one?", **gold}
    with (tmp_path / "data.csv").open("w", newline="") as file:
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows([record, record.values()])
    for source in ([record], tmp_path / "data.csv", saved(tmp_path, "data.jsonl", json.dumps(record))):
        assert fields(source, "text label answers", **QA) == [("Which one?", None, answers)]


def test_answers_as_pandas_prints_them():
    cell = "{'text': array(['cat'], dtype=object), 'answer_start': array([21], dtype=int32)}"
    assert fields([("Which one?", PASSAGE, cell)], "answers", **QA) == [(SECOND,)]


def test_what_is_wrong_is_named():
    with pytest.raises(DecoctError, match=r"line 2 \(question q2\): the answer 'cow' is not in its passage"):
        stream_examples(squad(answer("cat", 14), answer("cow", 14)))
    with pytest.raises(DecoctError, match="--pair-column"):
        stream_examples([{"question": "Which one?", "answer": "the first cat"}], Columns(pairs=True, **QA))
    with pytest.raises(DecoctError, match="both columns 'question' and 'context'"):
        read_examples([{"paragraphs": [{"qas": [{"question": "Which one?"}]}]}])
    with pytest.raises(DecoctError, match='article 2: "paragraphs"'):
        stream_examples([*squad({})["data"], {"title": "Empty"}])


@needs_data
@pytest.mark.parametrize("language", ["en", "zh"])
def test_xquad(language):
    examples = read_examples(DATA / f"xquad/{language}.json", Columns(group="title")).examples
    assert (len(examples), len({example.group for example in examples})) == (1190, 48)
    assert all(
        example.pair.startswith(text, start) for example in examples for text, start in example.answers
    )


def test_records_with_a_list_of_answers_are_questions_without_being_told():
    records = [{"question": "Which one?", "context": PASSAGE, **answer("cat", 14)}]
    assert fields(records, "input answers") == [(("Which one?", PASSAGE.strip()), (FIRST,))]
