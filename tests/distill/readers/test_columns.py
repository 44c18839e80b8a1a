import pytest

from compress.errors import DecoctError
from distill.readers.examples import Columns
from distill.readers.sources import read_examples

ROWS = [
    ("a quiet and moving triumph", "good"),
    ("the plot goes nowhere at all", "bad"),
    ("worth every minute of it", "good"),
    ("i left before the end", "bad"),
]


@pytest.fixture
def read(tmp_path):
    def read(top, row="{text},{label}", rows=ROWS, **columns):
        lines = [row.format(text=text, label=label, n=n, bit=n % 2) for n, (text, label) in enumerate(rows)]
        path = tmp_path / "data.csv"
        path.write_text(top + "\n".join(lines), encoding="utf-8")
        return [(example.text, example.label) for example in read_examples(path, Columns(**columns)).examples]

    return read


@pytest.mark.parametrize(
    ("top", "row"),
    [
        (" TEXT , Label \n", "{text},{label}"),
        ("sentiment,Review Text\n", "{label},{text}"),
        ("Bewertung,Klasse\n", "{text},{label}"),
        ("Nr,Bewertung,Klasse\n", "{n},{text},{label}"),
        ("text,verdict\n", "{text},{label}"),
        ("answer,label\n", "{text},{label}"),
        (",text,label\n", "{n},{text},{label}"),
        (",0,1\n", "{n},{text},{label}"),
        ("text,label,,\n", "{text},{label},,"),
        ("title,text,category,label\n", "title {n},{text},{bit},{label}"),
        ("review,what they wrote,label\n", "{n},{text},{label}"),
        ("user_id,date,text,verdict,helpfulness\n", "{bit},2024-01-0{bit},{text},{label},0.{bit}5"),
        ("Reviews\n\ntext,label\n", "{text},{label}"),
        ("Reviews,\nExported,2024-01-01\n,\ntext,label\n", "{text},{label}"),
        ("Kundenstimmen\nBewertung;Klasse\n", "{text};{label}"),
        ("Reviews, spring 2024\ntext;label\n", "{text};{label}"),
        ("Reviews\nBewertung;Klasse\n", "{text};{label}"),
        ("sep=;\n", "{text};{label}"),
        ("```csv\n", "{text},{label}"),
        ("", "{text},{label}"),
        ("", "{text}, {label}"),
        ("", "{label}\t{text}"),
        ("", "{n},{text},{label}"),
        ("", "row-{n}|{label}|{text}"),
    ],
)
def test_header_text_and_label_are_found(read, top, row):
    assert read(top, row) == ROWS


@pytest.mark.parametrize(
    ("top", "row"),
    [
        ("id,text\n", "{n},{text}"),
        ("text,idx\n", "{text},{bit}"),
        ("text,source\n", "{text},{label}"),
        ("text,shop\n", "{text},same"),
        ("text,label,stars\n", "{text},,{bit}"),
        ("", "{n},{text}"),
        ("", "{text}"),
    ],
)
def test_labels_are_optional_and_never_an_id(read, top, row):
    assert read(top, row) == [(text, None) for text, _ in ROWS]


@pytest.mark.parametrize(
    "first",
    [("text", "good"), ("what is this", "question"), ("great", "good"), ("a film of a rare class", "odd")],
)
def test_a_first_row_of_data_is_not_taken_for_a_header(read, first):
    rows = [first, *ROWS, ("is it any good", "question")]
    assert read("", rows=rows) == rows


def test_a_survey_question_is_a_header(read):
    rows = [(f"{text} {n}", label) for n in range(5) for text, label in ROWS]
    assert read("What did you think of the film?,Overall verdict\n", rows=rows) == rows


def test_labels_are_found_in_a_file_sorted_by_them(read):
    rows = [(f"review number {n}", "good" if n < 3000 else "bad") for n in range(4000)]
    assert read("answer,verdict\n", rows=rows) == rows


def test_columns_are_named_by_header_or_number(read):
    top, row = "First Note,second,verdict,stars\n", "other words go here {n},{text},{label},{bit}"
    assert read(top, row, text=" SECOND", label="Verdict") == ROWS
    assert read(top, row, text="2", label="3") == ROWS
    assert read(top, row, text="first_note", ignore_labels=True)[0] == ("other words go here 0", None)


def test_a_named_column_makes_its_row_the_header(read):
    assert read("Antwort\n", "{text}", text="antwort") == [(text, None) for text, _ in ROWS]


@pytest.mark.parametrize(
    ("top", "row", "columns", "message"),
    [
        ("review,body\n", "{text},{text}", {"pairs": False}, "'review', 'body'.*--text-column"),
        ("", "{text},{text},{text},{label}", {}, "columns 1 .*, 2 .*--text-column"),
        ("text,verdict,stars\n", "{text},{label},{bit}", {}, "'verdict', 'stars'.*--label-column"),
        ("text,topic,sentiment\n", "{text},{bit},{label}", {}, "'topic', 'sentiment'.*--label-column"),
        ("text,text\n", "{text},{text}", {"text": "text"}, "several columns.*1 or 2"),
        ("text,label\n", "{text},{label}", {"label": "lable"}, "Did you mean 'label'.*--label-column"),
        ("text,label\n", "{text},{label}", {"text": "3"}, "--text-column.*from 1 to 2"),
        ("", "{text},{label}", {"text": "review"}, "no header.*--text-column"),
        ("text,label\n", "{text},{label}", {"text": "1", "label": "text"}, "both name"),
        ("id,label\n", "{n},{label}", {}, "no text.*--text-column"),
    ],
)
def test_what_is_unclear_names_the_flag(read, top, row, columns, message):
    with pytest.raises(DecoctError, match=message):
        read(top, row, **columns)


def test_unquoted_commas_without_a_header_are_an_error(read):
    with pytest.raises(DecoctError, match="line 5: 3 cells"):
        read("", rows=[*ROWS, ("slow, and dull", "bad")])
