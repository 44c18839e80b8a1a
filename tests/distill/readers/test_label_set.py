"""`--labels`: names, descriptions and an instruction, typed or in a file."""

import numpy as np
import openpyxl
import pytest

from compress.errors import DecoctError
from distill.readers.label_set import LabelSet, as_label_set, read_label_set

NAMES = ("no", "1", "null", "NUM:date")
DESCRIBED = {"no": "a refusal, however kind", "1": "the first: of many"}
BARE = {
    "list.yaml": "- no\n- 1\n- null\n- NUM:date\n",
    "under.yml": "labels: [no, 1, null, 'NUM:date']",
    "list.json": '["no", 1, "null", "NUM:date"]',
    "lines.txt": "\ufeffno\r\n1\r\n\r\nnull\r\nNUM:date\r\n",
    "yaml.txt": "labels:\n- no\n- 1\n- null\n- NUM:date\n",
    "bullets.md": "# Our labels\n- no\n- 1\n- null\n- NUM:date\n",
    "line.txt": "no, 1, null, NUM:date\n",
    "column.csv": "label\nno\n1\nnull\nNUM:date\n",
}
WITH_DESCRIPTIONS = {
    "mapping.yaml": "no: a refusal, however kind\n1: 'the first: of many'\nnull:\nNUM:date: ~\n",
    "items.yaml": (
        "labels:\n- name: no\n  description: a refusal, however kind\n- 1: 'the first: of many'\n"
        "- name: null\n- NUM:date\n"
    ),
    "mapping.json": (
        '{"no": "a refusal, however kind",\n\t"1": "the first: of many", "null": null, "NUM:date": ""}'
    ),
    "lines.txt": "no: a refusal, however kind\n1\tthe first: of many\nnull:\nNUM:date",
    "bare.csv": 'no,"a refusal, however kind"\n1,the first: of many\nnull,\nNUM:date,\n',
    "titled.csv": (
        "Our labels;;\nid;Description;Name\n0;a refusal, however kind;no\n1;the first: of many;1\n2;;null\n"
        "3;;NUM:date\n"
    ),
}


@pytest.mark.parametrize("name", BARE)
def test_names_stay_words_and_keep_their_order(save, name):
    assert as_label_set(str(save(BARE[name], name))) == LabelSet(NAMES)


@pytest.mark.parametrize("name", WITH_DESCRIPTIONS)
def test_descriptions(save, name):
    assert read_label_set(save(WITH_DESCRIPTIONS[name], name)) == LabelSet(NAMES, DESCRIBED)


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in [("Label", "Meaning"), ("no", DESCRIBED["no"]), (1, DESCRIBED["1"]), ("null",), ("NUM:date",)]:
        book.active.append(row)
    book.save(tmp_path / "labels.xlsx")

    assert as_label_set(tmp_path / "labels.xlsx") == LabelSet(NAMES, DESCRIBED)


@pytest.mark.parametrize(
    ("setting", "multi_label"),
    [("", False), ("multi_label: true", True), ("multi-label: no", False), ("task: multilabel", True)],
)
def test_an_instruction_and_the_task(save, setting, multi_label):
    path = save(
        f"instruction: |\n  Sort it.\n  Be strict.\nlabels:\n  b: second\n  a:\n{setting}", "labels.yaml"
    )

    assert as_label_set([path]) == LabelSet(("b", "a"), {"b": "second"}, "Sort it.\nBe strict.", multi_label)


@pytest.mark.parametrize(
    "value", ["b/c, a.txt ,1", ["b/c", "a.txt", 1], ["b/c,a.txt,1"], np.array(["b/c", "a.txt", "1"])]
)
def test_labels_that_are_typed(value):
    assert as_label_set(value) == LabelSet(("b/c", "a.txt", "1"))


def test_one_label_may_stand_alone(save):
    described = save("spam: unwanted, and in bulk\n", "labels.txt")

    assert as_label_set("spam") == as_label_set(["spam"]) == LabelSet(("spam",))
    assert as_label_set(described) == LabelSet(("spam",), {"spam": "unwanted, and in bulk"})


def test_a_dict_gives_descriptions():
    assert as_label_set({"b": "second", "a": None}) == LabelSet(("b", "a"), {"b": "second"})


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("labels.yaml", "labels.yaml does not exist"),
        (["my/labels"], "labels does not exist"),
        ("labels.ymal", "labels.ymal does not exist"),
        ([], "has no labels"),
        ("a,,b", "label 2 is blank"),
        (["card_lost", "Card lost"], "'card_lost' and 'Card lost' are the same label"),
        ({0: "bad", 1: "good"}, "could be names or descriptions"),
        (3, "cannot be a value of type int"),
    ],
)
def test_bad_values(value, message):
    with pytest.raises(DecoctError, match=message):
        as_label_set(value)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("l.yaml", "", "has no labels"),
        ("l.yaml", "a: one\nb: two\na: three", "has 'a' twice"),
        ("l.json", '{"a": "one", "b": "two", "a": "three"}', "has 'a' twice"),
        ("l.yaml", "a: one\nb: two: three", "line 2: not valid YAML"),
        ("l.json", '["a",\n"b" "c"]', "line 2: not valid JSON"),
        ("l.yaml", "instructions: Sort it.\nlabels: [a, b]", "Did you mean 'instruction'"),
        ("l.yaml", "instruction: Sort it.\na: one\nb: two", "has no key `labels`"),
        ("l.yaml", "labels: [a, b]\ntask: regression", "Make it classification or multi-label"),
        ("l.yaml", "labels: [a, b]\ntask: classification\nmulti_label: true", "Remove one"),
        ("l.yaml", "labels:\n  a: [one, two]\n  b: three", "the description of 'a' is a list"),
        ("l.yaml", "labels:\n- {name: a, desc: one}\n- b", "Give it `name` and `description`"),
        ("l.csv", "name,description\na,one, two\nb,three", "line 2: 3 cells"),
        ("l.csv", "name,description\na,one\n,two", "label 2 is blank"),
    ],
)
def test_bad_files(save, name, content, message):
    with pytest.raises(DecoctError, match=message):
        read_label_set(save(content, name))
