"""Columns whose names and content disagree, and flags that were meant for another file."""

import pytest

from compress.errors import DecoctError
from distill.config.sections import DataSettings
from distill.readers.sources import read_examples
from distill.transfer.corpus import Inputs
from tests.distill.readers.files import fields, pairs, saved

THINGS = ["lamp", "desk", "sofa", "kettle", "drill", "rug"]
ROWS = [
    (f"the {thing} {words}", label)
    for thing in THINGS
    for words, label in (("works very well", "good"), ("broke in a week", "bad"))
]
TEXTS = [text for text, _ in ROWS]
QUESTIONS = ["How was your order?", "What would you change?", "Anything else to add?"]


@pytest.fixture
def table(tmp_path):
    def table(header, row, name="data.csv"):
        lines = [
            row.format(
                n=n,
                text=text,
                label=label,
                stars=1 + 4 * (label == "good"),
                bit=n // 2 % 2,
                aisle=["kitchen", "garden", "office"][n % 3],
                asked=QUESTIONS[n % 3],
                other=f"what of order {n}",
            )
            for n, (text, label) in enumerate(ROWS)
        ]
        return saved(tmp_path, name, "\n".join([header, *lines]).lstrip("\n"))

    return table


@pytest.mark.parametrize("model_reads_pairs", [None, False])
@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("respondent,question,response,label", "{n},How was your order?,{text},{label}"),
        ("question,response,verdict", "{asked},{text},{label}"),
        ("question,comment,label", "{asked},{text},{label}"),
        ("prompt,input,label", "Say whether this review is good or bad,{text},{label}"),
        ("content,said,label", "text/html,{text},{label}"),
        ("review,comment", "{label},{text}"),
        ("text,body,label", "{n},{text},{label}"),
        ("text,words,label", "doc_{n}.txt,{text},{label}"),
        ("document,said,label", "https://shop.example/{n},{text},{label}"),
        ("text,said,label", ",{text},{label}"),
        ("", "Say whether this review of a product is good or bad or neither,{text},{label}"),
    ],
)
def test_a_column_that_says_nothing_of_its_row_is_not_the_text(table, header, row, model_reads_pairs):
    found = fields(table(header, row), "input label", pairs=model_reads_pairs)
    assert found == ROWS


def test_a_surveys_question_is_neither_a_label_nor_a_source(table):
    assert pairs(table("question,response", "{asked},{text}")) == [(text, None) for text in TEXTS]
    assert fields(table("question,response", "How was it?,{aisle}"), "text")[:2] == ["kitchen", "garden"]
    path = table("prompt,said,summary", "Sum this up,{text},{other}")
    assert fields(path, "text", task="summarization") == TEXTS


def test_a_query_that_repeats_stays_beside_its_passages(table):
    for header in ("query,passage,label", "query,document,label"):
        assert fields(table(header, "{asked},{text},{bit}"), "pair") == TEXTS


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("text,label,category,stars,comment", "{text},{label},{aisle},{stars},{text} and {text} and {text}"),
        ("review,sentiment,stars,aisle", "{text},{label},{stars},{aisle}"),
        ("text,category,region,annotator", "{text},{label},{aisle},{bit}"),
        ("text,category,category_id", "{text},{label},{stars}"),
        ("text,class,aisle", "{text},{label},{aisle}"),
        ("question,answer,label", "{text},{aisle} {n},{label}"),
        ("sentence,context,label", "{text},{text} and {text} and {text},{label}"),
        ("text,topic,verdict", "{text},{other},{label}"),
    ],
)
def test_an_ordinary_table_raises_no_question(table, header, row):
    assert pairs(table(header, row)) == ROWS


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("review,category,stars", "{text},{aisle},{stars}", "'category', 'stars'.*--label-column"),
        ("review,category,star_rating", "{text},Books,{stars}.5", "'category', 'star_rating'.*--label"),
        ("text,topic,mood", "{text},{aisle},{label}", "'topic', 'mood'.*--label-column"),
        ("tweet,target,stance", "{text},{aisle},{label}", "'target', 'stance'.*--label-column"),
        ("text,label,verdict", "{text},item-{n},{label}", "'label', 'verdict'.*--label-column"),
        ("question,response", "{other},{text}", "'question', 'response'.*--text-column"),
        ("description,said", "the {aisle}{n},{text} and {text}", "'description', 'said'.*--text-column"),
        ("question,notes", "How was it?,{text}", "'question', 'notes'.*--text-column"),
        ("text,label", "{label},{text}", "'text', 'label'.*--text-column"),
    ],
)
def test_two_plausible_columns_are_both_named(table, header, row, message):
    with pytest.raises(DecoctError, match=message):
        read_examples(table(header, row))


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("question,response,label", "How was it?,,{label}", "'question' is the same in every row"),
        ("review,aisle,label", ",{aisle},{label}", "no text in column 'review'"),
        ("aisle,label", "{aisle},{label}", "no text was found"),
    ],
)
def test_nothing_stands_in_for_a_missing_text(table, header, row, message):
    with pytest.raises(DecoctError, match=message):
        read_examples(table(header, row))


def test_the_models_labels_settle_which_column_is_meant(table):
    path = table("review,category,verdict", "{text},{aisle},{label}")
    assert pairs(path, labels=("BAD", "GOOD")) == ROWS
    assert fields(path, "label", labels=("garden", "kitchen", "office"))[0] == "kitchen"
    with pytest.raises(DecoctError, match="'gold', 'predicted'"):
        pairs(table("text,gold,predicted", "{text},{bit},{label}"), labels=("bad", "good"))


TRAIN = "id,said,category,verified,verdict", "{n},{text},{aisle},{bit},{label}"


def read_test_file(table, test, **flags):
    inputs = Inputs.read(DataSettings(**flags), [table(*TRAIN)], [], [table(*test, "test.csv")])
    return [(example.input, example.label) for example in inputs.examples("test")]


@pytest.mark.parametrize("flags", [("said", "verdict"), ("2", "5")])
@pytest.mark.parametrize(
    "test",
    [
        TRAIN,
        ("text,label", "{text},{label}"),
        ("sentiment,review", "{label},{text}"),
        ("", "{label},{text}"),
        ("verdict,label,text,said,id", "{label},{bit},{other},{text},{n}"),
        ("text,n,label,date,id", "{text},{n},{label},2024-01-01,{n}"),
    ],
)
def test_a_test_file_is_read_by_its_own_columns(table, test, flags):
    assert read_test_file(table, test, text_column=flags[0], label_column=flags[1]) == ROWS


def test_a_number_keeps_its_place_in_a_table_of_the_same_shape(table):
    assert read_test_file(table, ("", TRAIN[1]), label_column="5") == ROWS


@pytest.mark.parametrize(
    ("test", "label", "message"),
    [
        (("text,category", "{text},{aisle}"), "verdict", "test.csv lacks.*--label-column verdict"),
        (("text,verified", "{text},{bit}"), "5", "test.csv lacks.*--label-column 5"),
        (("text,mood,tone", "{text},{label},{bit}"), "verdict", "'mood', 'tone'"),
        (("text", "{text}"), "verdict", "test.csv lacks"),
        (("text,label,a,b,mended", "{text},{bit},{n},{n},{label}"), "5", "'mended'.*'label'"),
    ],
)
def test_a_test_file_without_a_clear_column_is_refused(table, test, label, message):
    with pytest.raises(DecoctError, match=message):
        read_test_file(table, test, label_column=label)


def test_lists_that_only_look_like_probabilities():
    assert fields([("one", ["0.1", "0.2"]), ("two", ["0.3", "0.1"])], "labels")[1] == ("0.3", "0.1")
    assert fields([("one", [1.0, 0.0]), ("two", [0.0, 1.0])], "labels") == [("0",), ("1",)]
    assert fields([("one", [3, 17]), ("two", [2, 5])], "labels") == [("3", "17"), ("2", "5")]


@pytest.mark.parametrize("header", ["", "text\tlabels\tid\n"])
@pytest.mark.parametrize("between", [",", ", ", " "])
def test_lists_of_ids_as_goemotions_writes_them(tmp_path, header, between):
    ids = [("3", "10"), ("27",), ("0",), ("3",)] * 3
    lines = [f"{TEXTS[n]}\t{between.join(each)}\te{n}xk" for n, each in enumerate(ids)]
    path = saved(tmp_path, "train.tsv", header + "\n".join(lines))

    assert fields(path, "labels", task="multi-label") == ids
    if between == ",":
        with pytest.raises(DecoctError, match=r"3,10 could be several labels or one number.*multi-label"):
            read_examples(path)


def test_ticks_of_one_and_minus_one():
    rows = [{"text": text, "late": 1 - n % 2 * 2, "rude": -1} for n, text in enumerate(TEXTS)]
    assert fields(rows, "labels", task="multi-label") == [("late",), ()] * 6
