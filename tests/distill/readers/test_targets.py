import gzip
import json

import pytest

import decoct
from decoct import DecoctError

PAIRS = [
    ("Two dogs, both brown, run.", "Zwei Hunde, beide braun, rennen."),
    ('A man says "hello" to her.', "Ein Mann sagt „hallo“ zu ihr."),
    ("A girl climbs into a house.", "Ein Mädchen klettert in ein Haus."),
    ("Several men are working hard.", "Mehrere Männer arbeiten hart."),
]


def read(source, task="translation", **columns):
    return [(row.text, *(row.targets or ())) for row in decoct.data(source, task=task, **columns).examples]


@pytest.mark.parametrize("header", ["source\ttarget\n", "en\tde\n", "Document\tSummary\n", "src\ttgt\n", ""])
@pytest.mark.parametrize("suffix", [".tsv", ".txt"])
def test_a_table_is_read_with_any_usual_header_or_none(tmp_path, header, suffix):
    (path := tmp_path / f"rows{suffix}").write_text(
        header + "".join(f"{a}\t{b}\n" for a, b in PAIRS), "utf-8"
    )

    assert read(path) == PAIRS


def test_names_say_more_than_order_and_need_no_task():
    rows = [{"id": n, "target": b, "source": a} for n, (a, b) in enumerate(PAIRS)]

    assert read(rows) == read(rows, task=None) == PAIRS
    assert read(rows, text_column="target", label_column="source") == [pair[::-1] for pair in PAIRS]
    assert (
        read(rows, ignore_labels=True)
        == read(rows, task="language-model", text_column="source")
        == [(a,) for a, _ in PAIRS]
    )


def test_a_source_that_names_a_site_is_not_the_text():
    assert read([{"source": "news", "text": a, "summary": b, "label": "x"} for a, b in PAIRS]) == PAIRS


def test_beside_a_label_a_source_and_a_target_are_for_a_classifier():
    rows = [{"source": a, "target": b, "label": n % 2} for n, (a, b) in enumerate(PAIRS)]

    assert [row.label for row in decoct.data(rows).examples] == ["0", "1", "0", "1"]


def test_parallel_files_and_one_of_them_alone(tmp_path):
    names = [tmp_path / f"train.{language}.gz" for language in ("en", "de")]
    for path, side in zip(names, zip(*PAIRS, strict=True), strict=True):
        path.write_bytes(gzip.compress("\r\n".join(side).encode("utf-8-sig")))

    assert read(f"{names[0]},{names[1]}") == read(PAIRS) == PAIRS
    assert read(f"{names[0]},{names[1]},{names[0]}") == [(a, b, a) for a, b in PAIRS]
    assert read(names[0]) == [(a,) for a, _ in PAIRS]


def test_several_references_come_as_numbered_columns_or_as_a_list(tmp_path):
    rows = [
        {"fname": "test_1", "dialogue": a, "summary1": b, "topic1": "some topic", "summary2": a}
        for a, b in PAIRS
    ]
    (path := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))

    listed = read([{"source": a, "targets": [b, a]} for a, b in PAIRS])

    assert read(path, "summarization") == listed == [(a, b, a) for a, b in PAIRS]


def test_targets_alone_are_not_taken_for_sources(tmp_path):
    (path := tmp_path / "rows.tsv").write_text("\n".join(["target", *(b for _, b in PAIRS)]), "utf-8")

    with pytest.raises(DecoctError, match="the source is in none of column 'target'"):
        read(path)


def test_a_blank_target_is_none_and_a_doubt_is_an_error():
    assert read([*PAIRS, ("No one wrote this one.", "")])[-1] == ("No one wrote this one.",)
    with pytest.raises(DecoctError, match="the target could be any of columns 'de', 'fr'"):
        read([{"en": a, "de": b, "fr": b} for a, b in PAIRS])
    with pytest.raises(DecoctError, match="line 1: a target is a text or a list"):
        read([{"source": a, "target": {"de": b}} for a, b in PAIRS])
