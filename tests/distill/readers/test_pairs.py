import json
from dataclasses import asdict

import pytest

from compress.errors import DecoctError
from distill.readers.examples import Columns
from distill.readers.sources import read_examples, stream_examples
from tests.distill.readers.files import fields, saved
from tests.places import DATA, needs_data

PAIRS = [
    ("a man is playing a flute", "a man plays the flute"),
    ("the cat sleeps on the sofa", "stocks fell again on Monday"),
    ("two dogs run on a beach", "some dogs are running outside"),
    ("she is slicing an onion", "he is riding a bicycle"),
]
BITS, SCORES, NONE = ["1", "0", "1", "0"], ["4.75", "0.2", "3.5", "0.25"], [None] * 4


@pytest.fixture
def table(tmp_path):
    def table(header, row, name="data.csv", pairs=PAIRS):
        cells = zip(range(4), pairs, BITS, SCORES, strict=True)
        lines = [row.format(n=n, a=a, b=b, bit=bit, score=score) for n, (a, b), bit, score in cells]
        content = "\n".join([header, *lines]).strip()
        return saved(tmp_path, name, content.replace(",", "\t") if name.endswith("tsv") else content)

    return table


@pytest.mark.parametrize(
    ("header", "row", "columns", "labels"),
    [
        ("hypothesis,premise,label", "{b},{a},{bit}", {}, BITS),
        ("text,text_pair,label", "{a},{b},{bit}", {}, BITS),
        ("query,document,relevance", "{a},{b},{bit}", {}, BITS),
        ("query,passage,label", "{a},{b},{bit}", {"pairs": True}, BITS),
        ("query,passage,rating", "{a},{b},{score}", {"task": "regression"}, SCORES),
        ("anchor,positive", "{a},{b}", {"task": "embedding"}, NONE),
        ("english,german", "{a},{b}", {}, NONE),
        ("sentence1,sentence2,topic,score", "{a},{b},{bit},{score}", {}, SCORES),
        ("sentence1,sentence2,topic,score", "{a},{b},{bit},{score}", {"task": "classification"}, BITS),
        ("text,reply,label", "{a},{b},{bit}", {"pair": "Reply"}, BITS),
        ("text,reply,label", "{a},{b},{bit}", {"pairs": True}, BITS),
        ("left,right,far", "{a},{b},{a}", {"text": "1", "pair": "2", "ignore_labels": True}, NONE),
        ("", "{a},{b},{score}", {}, SCORES),
        ("", "{n},{bit},{a},{b}", {"task": "regression"}, BITS),
    ],
)
def test_pairs_and_their_labels_are_found(table, header, row, columns, labels):
    assert fields(table(header, row), "input label", **columns) == list(zip(PAIRS, labels, strict=True))


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("query,passage,label", {}),
        ("question,context,label", {"task": "classification"}),
        ("text,reply,label", {"task": "regression"}),
        ("text,text_pair,label", {"pairs": False}),
        ("sentence1,sentence2,label", {"text": "sentence1"}),
    ],
)
def test_what_can_be_one_text_stays_one(table, header, columns):
    single = read_examples([(a, bit) for (a, _), bit in zip(PAIRS, BITS, strict=True)])
    assert read_examples(table(header, "{a},{b},{bit}"), Columns(**columns)).digest == single.digest


MNLI = "index,promptID,pairID,genre,sentence1_parse,sentence2_parse,sentence1,sentence2"
STSB = "index,genre,filename,year,old_index,source1,source2,sentence1,sentence2"


@pytest.mark.parametrize(
    ("glue", "header", "row", "labels"),
    [
        ("mrpc", "Quality,#1 ID,#2 ID,#1 String,#2 String", "{bit},70{n},71{n},{a},{b}", BITS),
        ("mrpc", "index,#1 ID,#2 ID,#1 String,#2 String", "{n},70{n},71{n},{a},{b}", NONE),
        ("stsb", STSB + ",score", "{n},news,MSR{bit},2012,{n},none,none,{a},{b},{score}", SCORES),
        ("stsb", STSB, "{n},news,MSR{bit},2012,{n},none,none,{a},{b}", NONE),
        ("qqp", "id,qid1,qid2,question1,question2,is_duplicate", "{n},1{n},2{n},{a},{b},{bit}", BITS),
        ("qqp", "id,question1,question2", "{n},{a},{b}", NONE),
        ("qqp", "question1,question2,label,idx", "{a},{b},{bit},{n}", BITS),
        ("mnli", MNLI + ",label1,gold_label", "{n},{n},{n}e,g{bit},({a}),({b}),{a},{b},x,{bit}", BITS),
        ("mnli", MNLI + ",label1,gold_label", "{n},{n},{n}e,g{bit},({a}),({b}),{a},{b},x,-", NONE),
        ("mnli", MNLI, "{n},{n},{n}e,g{bit},({a}),({b}),{a},{b}", NONE),
        ("qnli", "index,question,sentence,label", "{n},{a},{b},{bit}", BITS),
        (None, "index,sentence1,sentence2,label", "{n},{a},{b},{bit}", BITS),
        (None, "premise,hypothesis,label,idx", "{a},{b},{bit},{n}", BITS),
    ],
)
def test_glue_layouts(table, glue, header, row, labels):
    read = read_examples(table(header, row, "dev.tsv"))
    assert [(each.input, each.label) for each in read.examples] == list(zip(PAIRS, labels, strict=True))
    assert json.loads(json.dumps(asdict(read)))["glue"] == glue


def test_quotes_at_the_far_ends_of_a_pair_join_nothing(table):
    quoted = [('"it opens here', 'and closes here"'), *PAIRS[1:]]
    path = table("index,sentence1,sentence2,label", "{n},{a},{b},{bit}", "dev.tsv", quoted)
    assert fields(path, "input") == quoted


def test_cola(tmp_path):
    path = saved(
        tmp_path, "dev.tsv", "gj04\t1\t\tThe wind blew.\ngj04\t0\t*\tBlew it the.\nc-05\t1\t\tI ran."
    )
    assert fields(path, "text label") == [("The wind blew.", "1"), ("Blew it the.", "0"), ("I ran.", "1")]
    assert read_examples(path).glue == "cola"


def test_pairs_in_memory():
    assert fields(PAIRS, "input label", pairs=True) == list(zip(PAIRS, NONE, strict=True))
    assert fields(PAIRS, "input", task="embedding") == PAIRS
    assert fields(PAIRS, "text label") == PAIRS
    assert fields([(*pair, 0.5) for pair in PAIRS], "input label") == [(pair, "0.5") for pair in PAIRS]
    assert fields([("cat", "a small tame animal", 1)], "pair", task="regression") == ["a small tame animal"]
    assert fields([(pair, 1) for pair in PAIRS], "input label", pairs=True) == [(pair, "1") for pair in PAIRS]
    assert fields([{"text_a": "a", "text_b": "b", "label": 2}], "input label") == [(("a", "b"), "2")]


def test_a_missing_second_text(table, tmp_path):
    plain = saved(tmp_path, "data.txt", "one text\nand another\n")
    for source in (plain, table("text,label", "{a},{bit}"), [("a text", 1)], [{"tokens": ["a"]}]):
        with pytest.raises(DecoctError, match="--pair-column"):
            stream_examples(source, Columns(pairs=True))
    for source in (plain, table("text", "{a}")):
        for task in ("question-answering", "embedding"):
            assert set(fields(source, "pair", pairs=True, task=task)) == {None}
    assert fields(["a\tb"], "input", pairs=True) == [("a", "b")]


def test_half_a_pair_is_skipped_or_kept(tmp_path):
    path = saved(tmp_path, "data.csv", "text_a,text_b\none,two\nthree,\n,four\n")
    assert read_examples(path).skipped == [3, 4]
    kept = [example.input for example in stream_examples(path, keep_empty=True)]
    assert kept == [("one", "two"), ("three", ""), ("", "four")]


def test_numbers_are_labels_only_where_the_task_says_so(tmp_path):
    path = saved(tmp_path, "data.csv", "id;text;topic;warmth\n1;fine;a;4,5\n2;poor;a;-0,25\n3;so so;a;2,0\n")
    assert fields(path, "label", task="regression") == ["4.5", "-0.25", "2"]
    assert fields(path, "label") == ["a"] * 3
    assert "numbers from -0.25 to 4.5" in read_examples(path, Columns(task="regression")).describe()


def test_a_score_that_is_no_number_hides_neither_its_row_nor_its_column(table):
    path = table("a man is eating food,a man eats some bread,n/a", "{a},{b},{score}")
    assert fields(path, "label") == ["n/a", *SCORES]


def test_slices(table):
    path = table("text,shop,verdict", "{a},shop {bit},{bit}")
    assert fields(path, "group label", group="Shop") == [(f"shop {bit}", bit) for bit in BITS]
    with pytest.raises(DecoctError, match=r"Did you mean 'shop'.*--by"):
        fields(path, "group", group="shops")
    path = table("text,label", "{a},{bit}")
    assert fields(path, "group label", group="label") == list(zip(BITS, BITS, strict=True))


def test_digests():
    assert read_examples([("good", "1")]).digest[:16] == "ef18d607ec7fb283"
    rows = [{"text": "a b"}, {"text": "a b", "text_pair": "c"}, {"text": "a b", "labels": []}]
    rows += [{"text": "a b", "labels": ["O"]}, {"tokens": ["a", "b"], "tags": ["O", "O"]}]
    assert len({read_examples([row]).digest for row in rows}) == len(rows)


@needs_data
def test_stsb():
    read = read_examples(DATA / "stsb/dev.csv")
    assert read.describe().splitlines() == [
        "dev.csv: CSV, 1,500 rows",
        "text column: 1; pair column: 2; label column: 3",
        "labels: numbers from 0 to 5",
    ]
