import pytest

from compress.errors import DecoctError
from distill.readers.examples import Columns
from distill.readers.sources import read_examples, stream_examples
from tests.distill.readers.files import dataset, fields, saved

TICKS = "id,comment_text,toxic,insult\na1,you fool,1,1\na2,nice day,0,0\na3,go away,1,\na4,unseen,-1,-1\n"


@pytest.mark.parametrize("header", ["text,labels", "text,genres", "text,what"])
@pytest.mark.parametrize(
    "cell", ["a;b c", "a | b c", "a, b c", "['a', 'b c']", "['a' 'b c']", '[""a"",""b c""]']
)
def test_labels_listed_in_a_cell(tmp_path, header, cell):
    path = saved(tmp_path, "data.csv", f'{header}\nthe first text,"{cell}"\nthe second,\nthe third one,a\n')
    assert fields(path, "labels label", task="multi-label") == [
        (("a", "b c"), None),
        ((), None),
        (("a",), None),
    ]


def test_a_comma_inside_a_name():
    rows = [("one", "arts, crafts;music"), ("two", "arts, crafts")]
    assert fields(rows, "labels", task="multi-label") == [("arts, crafts", "music"), ("arts, crafts",)]


def test_lists_need_no_task():
    rows = [("one", [3, 1.0]), ("two", []), ("three", "a;b"), ("four", None)]
    assert fields(rows, "labels") == [("3", "1"), (), ("a;b",), None]
    assert fields(rows, "has_gold", ignore_labels=True) == [False] * 4
    assert read_examples(rows).describe().endswith("3 (1), 1 (1), a;b (1); 1.0 a row; 1 without a label")
    assert fields([("one", [0, 1, 1]), ("two", [0, 0, 0])], "labels") == [("1", "2"), ()]
    assert fields(dataset([{"text": "one", "labels": [1]}], labels=["joy", "fear"]), "labels") == [("fear",)]


def test_a_column_for_each_label(tmp_path):
    path = saved(tmp_path, "data.csv", TICKS)
    assert fields(path, "labels", task="multi-label") == [("toxic", "insult"), (), ("toxic",), None]
    assert read_examples(path, Columns(task="multi-label")).label_column == "toxic, insult"
    more = TICKS + "a5,more words,0,1\n" * 20
    with pytest.raises(DecoctError, match="--task multi-label"):
        read_examples(saved(tmp_path, "data.csv", more))
    path = saved(tmp_path, "data.csv", more + "a6,a slip,2,0\n")
    with pytest.raises(DecoctError, match="line 26: column 'toxic' holds '2'"):
        stream_examples(path, Columns(task="multi-label"))
