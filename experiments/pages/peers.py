"""The tables of `experiments.peers`."""

from collections.abc import Iterator

from distill.host.formatting import duration, size
from distill.report.standings import milliseconds
from experiments.pages.cells import Result, Rows, results

SETS = {"sst2": "SST-2", "banking77": "banking77"}
NAMES = {
    "decoct-quick": "decoct, `--minutes 5`",
    "teacher-int8": "the teacher in int8",
    "tfidf": "TF-IDF",
    "fasttext": "fastText",
    "model2vec": "model2vec",
    "setfit": "SetFit",
    "bert-tiny": "BERT-Tiny",
    "trainer": "Trainer",
    "textbrewer": "TextBrewer",
}


def measured(set_: str) -> Iterator[tuple[str, Result]]:
    return (
        (name, found) for peer, name in NAMES.items() for found in results("peers", f"{set_}-{peer}").values()
    )


def speed_up(found: Result) -> float:
    return found["speed_ups"]["teacher"]["ratio"]


def side_by_side() -> Rows:
    yield "data", "made by", "accuracy", "bytes", "p50", "times the teacher's speed", "to make", "threads"
    for set_, title in SETS.items():
        for name, found in measured(set_):
            speed = milliseconds(found["p50_ms"]), f"{speed_up(found):.1f}"
            making = duration(found["seconds"]), str(found["threads"])
            yield title, name, f"{found['score']:.2%}", size(found["bytes"]), *speed, *making
