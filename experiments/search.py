"""What the search is worth: its first rung against its last, its sampler against chance, and a real study.

    python -m experiments.search DATA_FOLDER --work SCRATCH_FOLDER [--parts NAME ...] [--sets NAME ...]

Each run leaves one file under `results/search`, and is skipped if that file exists.
"""

import json
import shutil
from functools import partial
from pathlib import Path
from typing import Any

import decoct
from distill.report.study import STUDY
from experiments.commands import data_parser, once, timed
from experiments.workshop import Workshop

STUDY_FLAGS = "--min-size 250kB --max-size 1MB --minutes 30 --workers 2"
# The small studies, whose full runs take about half a minute.
LEAST, MOST = 150_000, 500_000
_SMALL = {
    "transfer.fragments": False,
    "transfer.augmented": 5000,
    "training.tokens": 1_000_000,
    "training.batch_tokens": 1024,
    "tracking.enabled": False,
}
SETS, SEEDS = ("sst2", "banking77"), (0, 1, 2)
# A part's studies. Random trials, all trained in full, are a fair sample of the space.
ARMS: dict[str, dict[str, dict[str, Any]]] = {
    "rungs": {"rungs": {"trials": 10, "finalists": 10, "sampler": "random"}},
    "samplers": {
        "default": {"trials": 18, "finalists": 0},
        "random": {"trials": 18, "finalists": 0, "sampler": "random"},
    },
}


def small_study(name: str, set_: str, search: dict[str, Any], seed: int, shop: Workshop) -> dict[str, Any]:
    settings = _SMALL | {f"search.{key}": value for key, value in search.items()}
    sizes: dict[str, Any] = {"min_size": LEAST, "max_size": MOST}
    out, [train, test] = shop.work / "search" / name, shop.files(set_)
    found = decoct.search(
        shop.teacher(set_), train, out, test=test, seed=seed, settings=settings, overwrite=True, **sizes
    )
    return {"settings": settings, "study": json.loads(found.to_json())}


def study(set_: str, shop: Workshop) -> dict[str, Any]:
    """The whole command, from an empty cache."""
    out, home = shop.work / f"{set_}-study", shop.work / f"{set_}-study-home"
    for folder in (out, out.with_suffix(".partial"), home):
        shutil.rmtree(folder, ignore_errors=True)
    spent = timed(["search", shop.teacher(set_), *shop.flags(set_), *STUDY_FLAGS.split(), "--out", out], home)
    return {"flags": STUDY_FLAGS, **spent, "study": json.loads((out / STUDY).read_bytes())}


def main() -> None:
    parser, parts = data_parser(__doc__, "search"), [*ARMS, "study"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    options = parser.parse_args()
    shop, results = Workshop(options.data, options.work), Path(options.results)

    arms = [arm for part in options.parts for arm in ARMS.get(part, {}).items()]
    for seed in options.seeds:
        for set_ in options.sets:
            for arm, search in arms:
                name = f"{set_}-{arm}-seed{seed}"
                once(
                    results / f"{name}.json", shop.work, partial(small_study, name, set_, search, seed, shop)
                )
    if "study" in options.parts:
        for set_ in options.sets:
            once(results / f"{set_}-study.json", shop.work, partial(study, set_, shop))


if __name__ == "__main__":
    main()
