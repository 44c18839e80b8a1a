"""Makes each peer on SST-2 and banking77, scores it, and times it in turns with the teacher.

    pip install -r experiments/peers/requirements.txt
    python -m experiments.peers DATA_FOLDER --work SCRATCH_FOLDER [--sets NAME ...] [--peers NAME ...]

Each run leaves one file under `results/peers`, and is skipped if that file exists.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from compress.bench.hardware import hardware
from compress.export.files import serialise
from compress.quantization import Storage, matrices, quantise_graph
from compress.runtime.session import feed, open_session
from compress.vocabulary.tokens import plain
from distill.teachers.backbone import load_backbone
from distill.teachers.runtimes import int8_graph
from experiments.commands import data_parser, once, timed, versions
from experiments.peers import berts, shallow
from experiments.peers.contest import Contest, Made, Rows, opened
from experiments.peers.few_shot import setfit
from experiments.speed_ups import speed_ups
from experiments.workshop import FILES, Workshop


def _decoct(flags: str, data: list[str | Path], contest: Contest) -> Made:
    """The whole command, from a cold cache."""
    out = contest.folder / "student"
    timed(["distill", contest.teacher, *data, *flags.split(), "--out", out], contest.folder / "home")
    return opened(out)


def _int8_teacher(contest: Contest) -> Made:
    """The graph that decoct labels with, since it takes any teacher, with its tables in int8 too."""
    teacher = load_backbone(contest.teacher)
    model = int8_graph(teacher)
    tokenizer = plain(teacher.tokenizer, teacher.max_length)
    # Not a mix of layers' centres and spreads, which are no weights and would round to nothing.
    read = {name for node in model.graph.node if node.op_type in ("Gather", "Gemm") for name in node.input}
    quantise_graph(model, dict.fromkeys(read & matrices(model.graph).keys(), Storage(8)))
    session = open_session(graph := serialise(model), 1)

    def label(text: str) -> int:
        ids = np.array([tokenizer.encode(text).ids])
        return int(session.run(["logits"], feed(ids, np.ones_like(ids), None))[0].argmax())

    return Made(lambda texts: [*map(label, texts)], len(graph) + len(tokenizer.to_str().encode()))


PEERS: dict[str, Callable[[Contest], Made] | str] = {
    "teacher-int8": _int8_teacher,
    "tfidf": shallow.tfidf,
    "fasttext": shallow.fasttext,
    "model2vec": shallow.model2vec,
    "setfit": setfit,
    "bert-tiny": berts.fine_tuned,
    "trainer": berts.trainer,
    "textbrewer": berts.textbrewer,
    "decoct-quick": "--max-size 1MB --minutes 5",
}
_PACKAGES = {name: name for name in ("fasttext", "model2vec", "setfit", "textbrewer")}
_PACKAGES["tfidf"] = "scikit-learn"


def measure(set_: str, peer: str, shop: Workshop, limit: float) -> dict[str, Any]:
    name = shop.teacher(set_)
    teacher = load_backbone(name).predictor()
    train, test = (Rows.read(file, teacher.labels) for file in shop.files(set_))
    with TemporaryDirectory(dir=shop.work) as folder:
        contest, make = Contest(name, list(teacher.labels), train, test, Path(folder), limit), PEERS[peer]
        made = _decoct(make, shop.flags(set_), contest) if isinstance(make, str) else make(contest)
        return {
            "seconds": round(contest.seconds, 1),
            "threads": torch.get_num_threads(),
            "score": test.accuracy(made.predict),
            "bytes": made.bytes,
            **speed_ups(lambda text: made.predict([text]), {"teacher": teacher.one}, test.texts),
            "curve": contest.curve,
            "hardware": hardware(),
            "versions": versions(*filter(None, [_PACKAGES.get(peer)])),
        }


def main() -> None:
    parser = data_parser(__doc__, "peers")
    parser.add_argument("--sets", nargs="+", choices=FILES, default=["sst2", "banking77"])
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--minutes", type=float, default=60, help="for each of the two distillers")
    options = parser.parse_args()

    shop = Workshop(options.data, options.work)
    for set_ in options.sets:
        for peer in options.peers:
            run = partial(measure, set_, peer, shop, 60 * options.minutes)
            once(options.results / f"{set_}-{peer}.json", shop.work, run)


if __name__ == "__main__":
    main()
