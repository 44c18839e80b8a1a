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

from compress.errors import DecoctError
from distill.readers import records
from distill.readers.examples import Columns
from distill.readers.sources import as_sources, read_examples, stream_examples
from tests.distill.readers.files import ROWS, pairs, table_text
from tests.places import DATA, ROOT, needs_data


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
        ("data.jsonl", '{"text": "a", "label": {"x": "y"}}\n', "line 1: the label is an object"),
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
@pytest.mark.slow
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
    code = f"import sys, distill.readers.sources; print(*sorted(set(sys.modules) & {heavy}))"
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
@pytest.mark.slow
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
@pytest.mark.slow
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
@pytest.mark.slow
def test_benchmark_files_without_a_header_in_another_encoding(save, file, encoding):
    body = (DATA / file).read_text(encoding="utf-8").split("\n", 1)[1]
    # A few accents in English do not show which code page it is.
    columns = Columns(encoding="cp1252" if encoding == "cp1252" else None)
    table = read_examples(save(body, Path(file).name, encoding), columns)
    assert table.digest == read_examples(DATA / file).digest
