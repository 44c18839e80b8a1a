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

import torch

from compress.bench.hardware import hardware
from distill.teachers.backbone import load_backbone
from experiments.commands import data_parser, once, timed, versions
from experiments.peers import berts, shallow
from experiments.peers.contest import Contest, Made, Rows, as_teacher_in_int8, opened
from experiments.peers.few_shot import setfit
from experiments.speed_ups import speed_ups
from experiments.workshop import FILES, Workshop


def _decoct(flags: str, data: list[str | Path], contest: Contest) -> Made:
    """The whole command, from a cold cache."""
    out = contest.folder / "student"
    timed(["distill", contest.teacher, *data, *flags.split(), "--out", out], contest.folder / "home")
    return opened(out)


PEERS: dict[str, Callable[[Contest], Made] | str] = {
    "teacher-int8": lambda contest: as_teacher_in_int8(contest.teacher),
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
