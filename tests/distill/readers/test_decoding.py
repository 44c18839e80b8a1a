"""From bytes to characters."""

import pytest

from compress.errors import DecoctError
from distill.readers.sources import stream_examples
from tests.distill.readers.files import ROWS, pairs, table_text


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
