"""The files that the task benchmarks make from the public data sets. Each is a pure function of those."""

import csv
import json
import random
from collections.abc import Iterable
from pathlib import Path

import decoct

_HELD_OUT_PARAGRAPHS, _HELD_OUT_ROWS = 400, 2000


def prepare(data: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    lines = (data / "wikitext2" / "test.txt").read_text(encoding="utf-8").splitlines()
    paragraphs = [line.strip() for line in lines if line.strip() and not line.strip().startswith("=")]
    sample = random.Random(0).sample(paragraphs, _HELD_OUT_PARAGRAPHS)
    (folder / "wikipedia-test.txt").write_text("\n".join(sample), encoding="utf-8")

    articles = json.loads((data / "xquad" / "en.json").read_bytes())["data"]
    parts = {
        "train": [each for number, each in enumerate(articles) if number % 3 != 2],
        "test": articles[2::3],
    }
    for name, part in parts.items():
        (folder / f"xquad-{name}.json").write_text(json.dumps({"data": part}), encoding="utf-8")


def split_waimai(data: Path, train: Path, test: Path) -> None:
    reviews = _rows(data / "waimai" / "reviews.csv")
    _write(train, (row for number, row in enumerate(reviews) if number % 5 != 4))
    _write(test, reviews[4::5])


def hold_out(train: Path, rows: int | None = None) -> None:
    """Splits a training file into `held-out.csv`, a `part.csv` of so many rows, and a tenth of that."""
    shuffled = _rows(train)
    random.Random(0).shuffle(shuffled)
    part = shuffled[_HELD_OUT_ROWS:][:rows]
    _write(train.with_name("held-out.csv"), shuffled[:_HELD_OUT_ROWS])
    _write(train.with_name("part.csv"), part)
    _write(train.with_name("few.csv"), part[: len(part) // 10])


def _rows(path: Path) -> list[tuple[str, str]]:
    return [(example.text, str(example.label)) for example in decoct.data(path).examples]


def _write(path: Path, rows: Iterable[tuple[str, str]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
