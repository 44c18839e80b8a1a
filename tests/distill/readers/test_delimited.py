"""CSV, TSV and plain text."""

import pytest

from compress.errors import DecoctError
from distill.readers.examples import Columns, Example
from distill.readers.sources import read_examples, stream_examples
from tests.distill.readers.files import pairs, table_text


def test_bare_quotes_in_tsv_are_characters(save):
    path = save('sentence\tlabel\n" a stray quote\t1\nthe "best" one\t0\n"Jaws" again\t1\n', "data.tsv")
    assert pairs(path) == [('" a stray quote', "1"), ('the "best" one', "0"), ('"Jaws" again', "1")]


def test_stray_quotes_that_pair_up_swallow_no_rows(save):
    path = save('sentence\tlabel\n" opens here\t1\nbetween\t0\ncloses here "\t1\n', "data.tsv")
    assert pairs(path) == [('" opens here', "1"), ("between", "0"), ('closes here "', "1")]


def test_lines_and_skipped_rows(save):
    path = save('Survey 2024,\n\ntext,label\n"one\ntwo",a\n,b\nthree,\ntext,label\nfour,b\n')
    table = read_examples(path)
    assert table.examples == [
        Example("one\ntwo", "a", "data.csv", 4),
        Example("three", None, "data.csv", 7),
        Example("four", "b", "data.csv", 9),
    ]
    assert table.skipped == [1, 2, 6, 8]
    assert table.describe().splitlines() == [
        "data.csv: CSV, 3 rows",
        "text column: text; label column: label",
        "labels: a (1), b (1); 1 without a label",
        "skipped: 4 (no text, or a title or header), at line 1, 2, 6, 8",
    ]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("data.csv", "id,text\n1,one\n2,\n3,three\n"),
        ("data.csv", "id,text\r\r\n1,one\r\r\n2,\r\r\n3,three\r\r\n"),
        ("data.csv", "text\none\n\nthree\n"),
        ("data.txt", "one\n\nthree\n"),
        ("data.jsonl", '{"text": "one"}\n{"text": null}\n\n{"text": "three"}\n'),
    ],
)
def test_keep_empty_keeps_rows_aligned(save, name, content):
    path = save(content, name)
    assert [example.text for example in stream_examples(path, keep_empty=True)] == ["one", "", "three"]
    assert [example.text for example in stream_examples(path)] == ["one", "three"]


def test_labels_lose_what_spreadsheets_add(save):
    path = save("text;label\na;1.0\nb; Positive \nc;0,0\nd;-1\ne;1.5\n")
    assert [label for _, label in pairs(path)] == ["1", "Positive", "0", "-1", "1.5"]


@pytest.mark.parametrize(
    "lines",
    [
        ["slow, dull", "warm, funny", "long, loud"],
        ["\tan indented line", "\tand another"],
        ["[music] a caption", "{braces} too"],
        ["text", "is also a word"],
        ["it cost 1,000", "it cost 2,000", "it cost 3,000", "it cost 4,000"],
        ['"Quoted from end to end"', "one line\u2028with a separator"],
    ],
)
def test_plain_text_is_one_row_a_line(save, lines):
    path = save("\n".join(lines), "data.txt")
    assert read_examples(path).format == "plain text"
    assert pairs(path) == [(line.strip(), None) for line in lines]


def test_column_flags_leave_plain_text_alone(save):
    assert pairs(save("one\ntwo\n", "data.txt"), text="review", label="stars") == [
        ("one", None),
        ("two", None),
    ]


@pytest.mark.parametrize("delimiter", ["\t", ";", ","])
@pytest.mark.parametrize("header", [[], [("text", "label")]])
def test_a_table_saved_as_txt(save, delimiter, header):
    rows = [("i feel fine", "joy"), ("so very alone", "sad"), ("what a day", "joy"), ("it is over", "sad")]
    assert pairs(save(table_text(header + rows, delimiter=delimiter), "data.txt")) == rows


def test_one_column_with_unquoted_commas(save):
    path = save('text\nslow, dull\n"warm, ""funny"""\nlong, loud\n')
    assert pairs(path) == [("slow, dull", None), ('warm, "funny"', None), ("long, loud", None)]


def test_one_column_with_commas_and_no_spaces(save):
    lines = ["很快,好吃", "太慢了", "量大,味道足", "不错,下次再来"]
    assert pairs(save("\n".join(["review", *lines]))) == [(line, None) for line in lines]


def test_a_very_long_cell(save):
    long = "word " * 200_000 + "end"
    assert pairs(save(table_text([("text", "label"), (long, "a")]))) == [(long, "a")]


@pytest.mark.parametrize("layout", ["{0}\t{1}", "{1}\t{0}"])
@pytest.mark.parametrize(("order", "line"), [((0, 1), 4), ((1, 0), 2)])
def test_a_bare_quote_beside_a_cell_of_two_lines_is_an_error(save, layout, order, line):
    texts = ['"first line\nsecond line"', '"Jaws" is great']
    rows = [("text", "label"), *((texts[n], "good") for n in order), ("plain", "bad")]
    with pytest.raises(DecoctError, match=f"line {line}: a quoted cell"):
        read_examples(save("\n".join(layout.format(*row) for row in rows), "data.tsv"))


@pytest.mark.parametrize(
    ("scores", "read"),
    [
        (["1,200", "950.5"], None),
        (["1,200", "950"], None),
        (["1.200", "4,5"], None),
        (["4,750", "3"], ["4.750", "3"]),
        (["1.125", "950"], ["1.125", "950"]),
    ],
)
def test_thousands_are_not_taken_for_decimals(save, scores, read):
    path, columns = save(f"text;score\na b;{scores[0]}\nc d;{scores[1]}\n"), Columns(task="regression")
    if read:
        assert [example.label for example in read_examples(path, columns).examples] == read
    else:
        with pytest.raises(DecoctError, match=r"line 2: .* could mark thousands"):
            read_examples(path, columns)


def test_a_header_repeated_in_another_case_is_skipped(save):
    assert pairs(save("text,label\none,a\nText,Label\ntwo,b\n")) == [("one", "a"), ("two", "b")]
