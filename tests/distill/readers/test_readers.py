import csv
import gzip
import io
import json
import random
import subprocess
import sys
import tracemalloc
import zipfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from openpyxl import load_workbook

from compress.errors import DecoctError
from distill.readers import records
from distill.readers.examples import Columns, Example
from distill.readers.sources import as_sources, open_sheet, read_examples, stream_examples
from distill.report.spreadsheet import write_workbook
from tests.places import DATA, ROOT, needs_data

ROWS = [
    ("A quiet, moving triumph", "positive"),
    ("The café scenes drag; it’s long", "negative"),
    ('She said "never again" and left', "negative"),
    ("two lines\nof praise", "positive"),
    ("NA", "negative"),
    ("null", "positive"),
]


@pytest.fixture
def save(tmp_path):
    def save(content, name="data.csv", encoding="utf-8"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return save


def table_text(rows, **dialect):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return out.getvalue()


def pairs(source, **columns):
    return [(example.text, example.label) for example in read_examples(source, Columns(**columns)).examples]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_encodings_line_ends_and_delimiters(save, encoding, line_end, delimiter):
    text = table_text([("text", "label"), *ROWS], delimiter=delimiter).replace("\n", line_end)
    assert pairs(save(text, encoding=encoding)) == ROWS


@pytest.mark.parametrize(
    ("encoding", "texts"),
    [
        ("gb18030", ["很快，好吃", "没有送水"]),
        ("gb18030", ["味道不错，送餐的速度也很快，下次还会再来", "等了两个小时，饭都凉了，服务态度很差"]),
        ("cp1252", ["Größe", "ação não", "l’été"]),
        ("cp1252", ["a ação foi boa"]),
        (
            "cp1251",
            ["Очень хороший фильм, всем советую посмотреть", "Скучно и слишком долго для такого сюжета"],
        ),
        (
            "cp932",
            ["とても面白い映画でした。また見たいと思います。", "話が長くて、途中で眠ってしまいました。"],
        ),
        ("cp949", ["정말 재미있는 영화였습니다 다시 보고 싶어요", "이야기가 너무 길어서 지루했습니다"]),
    ],
)
def test_code_pages_are_read_and_announced(save, capsys, encoding, texts):
    path = save(table_text([["text"], *([text] for text in texts)]), encoding=encoding)
    assert pairs(path) == [(text, None) for text in texts]
    assert encoding in capsys.readouterr().err


def test_one_accent_far_down_decides_the_encoding(save):
    path = save("plain words\n" * 20_000 + "a naïve plot\n", "data.txt", "cp1252")
    assert pairs(path)[-1] == ("a naïve plot", None)


def test_damaged_utf8_is_not_taken_for_a_code_page(save):
    path = save("café\nnaïve\n".encode() + "crème\n".encode("cp1252"), "data.txt")
    with pytest.raises(DecoctError, match="line 3: not valid UTF-8"):
        stream_examples(path)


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


@pytest.mark.parametrize(
    "content",
    [
        '{"text": "good", "label": 1}\n{"Label": 0.0, "Text": "bad"}\n',
        '[{"text": "good", "label": 1},\n {"text": "bad", "label": "0"}]',
        '{\n "text": "good",\n "label": 1\n}\n{\n "text": "bad",\n "label": 0\n}',
        '{"version": 2, "data": [{"text": "good", "label": 1}, {"text": "bad", "label": 0}]}',
        '{"text": ["good", "bad"], "label": [1, 0]}',
        '{"text": {"0": "good", "1": "bad"}, "label": {"0": 1, "1": 0}}',
        '[["good", 1], ["bad", 0]]',
        '["good", 1]\n["bad", 0]\n',
    ],
)
def test_shapes_of_json(save, content):
    assert pairs(save(content, "data.json")) == [("good", "1"), ("bad", "0")]


def test_a_label_key_that_first_appears_far_down(save):
    path = save('{"text": "no label"}\n' * 5000 + '{"text": "last", "label": "a"}\n', "data.jsonl")
    assert read_examples(path).examples[-1] == Example("last", "a", "data.jsonl", 5001)


def test_half_an_emoji_is_replaced(save):
    assert pairs(save('{"text": "cut \\ud83d"}', "data.jsonl")) == [("cut \ufffd", None)]


def zipped():
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        archive.writestr("xl/workbook.xml", "")
    return out.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("data.csv", "", "is empty"),
        ("data.txt", "\ufeff \n\n", "is empty"),
        ("data.csv", "text,label\n", "header and no rows"),
        ("data.csv", "text\n", "header and no rows"),
        ("data.csv", "label\n1\n0\n", "no text was found"),
        ("data.json", "[]", "no rows"),
        ("data.csv", zipped(), "xlsx"),
        ("data.csv.gz", gzip.compress(b"text\none\n", mtime=0)[:-9], "gzip file that is damaged"),
        ("data.parquet", b"PAR1\x15\x04", "Parquet"),
        ("data.bin", random.Random(0).randbytes(4000), "binary"),
        ("data.xml", "<rows/>", "not read"),
        ("data.csv", "text,label\n" + "fine,a\n" * 5000 + "slow, dull,b\n", "line 5002: 3 cells"),
        ("data.csv", 'text,label\nfine,a\n"never closed,b\nfine,a\n', "line 3: a quoted cell"),
        ("data.jsonl", '{"text": "a"}\n{"text": "b"\n{"text": "c"}\n', "line 2: not valid JSON"),
        ("data.json", '[{"text": "a"},\n{"text": "b"}', "never closed"),
        ("data.json", "[" * 100_000, "nested too deeply"),
        ("data.jsonl", '{"text": "a", "label": {"x": 1}}\n', "line 1: the label is an object"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_bad_files_are_refused_at_the_call(save, name, content, message):
    with pytest.raises(DecoctError, match=message):
        stream_examples(save(content, name))


def test_missing_files_and_folders(tmp_path):
    with pytest.raises(DecoctError, match="does not exist"):
        stream_examples(tmp_path / "absent.csv")
    with pytest.raises(DecoctError, match="is a folder"):
        stream_examples(tmp_path)
    with pytest.raises(DecoctError):
        stream_examples("a text taken for a path " * 100)


def test_data_in_memory():
    expected = [("good", "1"), ("bad", None)]
    assert pairs([("good", 1), ("bad", None)]) == expected
    assert pairs([{"review": "good", "label": 1.0}, {"review": "bad"}]) == expected
    assert pairs({"text": ["good", "bad"], "label": [1, float("nan")]}) == expected
    assert pairs(zip(["good", "bad"], [1, None], strict=True)) == expected
    assert pairs(["text", None, "bad"]) == [("text", None), ("bad", None)]
    assert [example.text for example in stream_examples(iter(["", "a"]), keep_empty=True)] == ["", "a"]


def test_dataframe():
    pandas = pytest.importorskip("pandas")
    labels = pandas.array([1, None, 0], dtype="Int64")
    frame = pandas.DataFrame({"id": [7, 8, 9], "Text": ["good", "bad", None], "label": labels})
    assert pairs(frame) == [("good", "1"), ("bad", None)]
    assert pairs(frame["Text"]) == [("good", None), ("bad", None)]
    assert pairs(pandas.DataFrame([("a good film", "x"), ("a bad one", "y")]))[1] == ("a bad one", "y")
    assert len(as_sources([frame, frame])) == 2


def test_a_dataset_gives_its_class_names():
    class ClassLabel:
        names = ("positive", "negative")

    class Dataset(list):
        column_names = ("sentence", "label")
        features = property(lambda self: {"sentence": object(), "label": ClassLabel()})

    data = Dataset([{"sentence": "good", "label": 0}, {"sentence": "unseen", "label": -1}])
    assert pairs(data) == [("good", "positive"), ("unseen", "-1")]
    with pytest.raises(DecoctError, match="keys train, test"):
        read_examples({"train": data, "test": data})


def test_as_sources(save):
    existing = str(save("one\n", "my corpus"))
    for several in ([Path("a"), Path("b")], ["a.csv", "some/missing file.jsonl"], [existing, "typo.tsv"]):
        assert as_sources(several) == several
    for one in (
        "a.csv",
        Path("a"),
        ["good", "bad"],
        ["I cannot open report.csv"],
        [("a.csv", "x")],
        ["x" * 5000],
    ):
        assert as_sources(one) == [one]


def test_digest_follows_the_content_alone(save):
    digest = read_examples(ROWS).digest
    assert read_examples(save(table_text([("text", "label"), *ROWS]), encoding="utf-16")).digest == digest
    assert read_examples([*ROWS[:-1], ("null", "negative")]).digest != digest
    assert read_examples([("ab", "c")]).digest != read_examples([("a", "bc")]).digest


@pytest.mark.parametrize("name", ["data.tsv", "data.json", "data.txt"])
def test_streaming_does_not_hold_the_file(save, name):
    texts = [f"row {row} " + "word " * 200 for row in range(12_000)]
    content = {
        "data.tsv": "text\tlabel\n" + "\ta\n".join(texts),
        "data.json": json.dumps([{"text": text} for text in texts]),
        "data.txt": "\n".join(texts),
    }[name]
    path = save(content, name)
    tracemalloc.start()
    try:
        assert sum(1 for _ in stream_examples(path)) == len(texts)
        assert tracemalloc.get_traced_memory()[1] < len(content) / 2
    finally:
        tracemalloc.stop()


def test_reading_imports_nothing_heavy():
    heavy = {"torch", "pandas", "transformers", "sklearn", "numpy"}
    code = f"import sys, distill.data.readers; print(*sorted(set(sys.modules) & {heavy}))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).strip() == ""


texts = st.text(
    st.sampled_from(list("\",;|\t\n \\'{[")) | st.characters(categories=["L", "N", "P", "S"]), min_size=1
).filter(lambda text: text == text.strip())
labelled_rows = st.lists(st.tuples(texts, st.sampled_from(["0", "1", "Very good", None])), min_size=1)
seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=list(HealthCheck),
)


@seeded
@given(
    rows=labelled_rows,
    delimiter=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    line_end=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    order=st.sampled_from([1, -1]),
)
def test_tables_round_trip(save, rows, delimiter, quoting, line_end, encoding, order):
    table = [row[::order] for row in [("text", "label"), *rows]]
    text = table_text(table, delimiter=delimiter, quoting=quoting, lineterminator=line_end)
    assert pairs(save(text, encoding=encoding)) == rows


@seeded
@given(rows=labelled_rows, as_array=st.booleans(), escaped=st.booleans(), chunk=st.integers(1, 40))
def test_json_round_trips_wherever_chunks_end(save, monkeypatch, rows, as_array, escaped, chunk):
    monkeypatch.setattr(records, "CHUNK_CHARACTERS", chunk)
    lines = [json.dumps({"text": text, "label": label}, ensure_ascii=escaped) for text, label in rows]
    assert pairs(save(f"[{','.join(lines)}]" if as_array else "\n".join(lines), "data.json")) == rows


@seeded
@given(
    content=st.text(list('text,label;"\t\n 01[]{}:')), suffix=st.sampled_from(["csv", "tsv", "json", "txt"])
)
def test_any_content_is_read_or_refused_in_words(save, content, suffix):
    try:
        assert all(text for text, _ in pairs(save(content, f"data.{suffix}")))
    except DecoctError as error:
        assert f"data.{suffix}" in str(error)


@needs_data
@pytest.mark.parametrize(
    ("file", "rows", "columns", "classes"),
    [
        ("sst2/train.tsv", 67_349, ("sentence", "label"), 2),
        ("sst2/dev.tsv", 872, ("sentence", "label"), 2),
        ("banking77/train.csv", 10_003, ("text", "category"), 77),
        ("banking77/test.csv", 3_080, ("text", "category"), 77),
        ("waimai/reviews.csv", 11_987, ("review", "label"), 2),
        ("wikitext2/valid.txt", 2_461, (None, None), 0),
    ],
)
def test_benchmark_files(file, rows, columns, classes):
    table = read_examples(DATA / file)
    counts = Counter(example.label for example in table.examples)
    assert (len(table.examples), (table.text_column, table.label_column)) == (rows, columns)
    assert (len(counts), None in counts) == (max(classes, 1), not classes)


@needs_data
@pytest.mark.parametrize(
    ("file", "encoding"),
    [("sst2/dev.tsv", "cp1252"), ("banking77/test.csv", "utf-16"), ("waimai/reviews.csv", "gb18030")],
)
def test_benchmark_files_without_a_header_in_another_encoding(save, file, encoding):
    body = (DATA / file).read_text(encoding="utf-8").split("\n", 1)[1]
    assert read_examples(save(body, Path(file).name, encoding)).digest == read_examples(DATA / file).digest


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


def test_a_sheet_of_json_keeps_alike_keys_apart_and_numbers_as_numbers(save, tmp_path):
    row = '{"text": "good", "userId": 1, "user_id": "007", "more": {"n": [1.5]}, "id": 12345678901234567891}'
    sheet = open_sheet(save(row, "data.jsonl"), Columns())
    write_workbook(tmp_path / "out.xlsx", [sheet.names, *(values for values, _ in sheet.rows)])
    assert list(load_workbook(tmp_path / "out.xlsx").active.values) == [
        ("text", "userId", "user_id", "more", "id"),
        ("good", 1, "007", '{"n": [1.5]}', "12345678901234567891"),
    ]
