"""Runs the files in `sweeps/` with `decoct.sweep`, one run at a time, so that several copies can share them.

    python -m experiments.ablations DATA_FOLDER --work SCRATCH_FOLDER [--variants NAME ...]

Each run leaves one file under `results/ablations`, and is skipped if that file exists.
"""

import itertools
import re
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Any

import torch
import yaml

import decoct
from experiments.commands import data_parser, figures, once, versions
from experiments.distance import distance, unseen_reviews
from experiments.workshop import Workshop

SWEEPS = Path(__file__).parent / "sweeps"


def cells() -> dict[tuple[str, str, int], dict[str, Any]]:
    """Each data set, variant and seed, as a sweep of its own."""
    found = {}
    for file in sorted(SWEEPS.glob("*.yaml")):
        sweep = yaml.safe_load(file.read_bytes())
        for set_, seed, name in itertools.product(sweep["data"], sweep["seeds"], sweep["variants"]):
            own = {"data": {set_: sweep["data"][set_]}, "variants": {name: sweep["variants"][name]}}
            found[set_, name, seed] = sweep | own | {"seeds": [seed]}
    return found


def file_name(set_: str, variant: str) -> str:
    return re.sub(r"\W+", "-", f"{set_} {variant}".lower())


def measure(sweep: dict[str, Any], out: Path, shop: Workshop) -> dict[str, Any]:
    [(set_, files)] = sweep["data"].items()
    teacher = shop.teacher(files.get("teacher", set_).removesuffix("-teacher"))
    with chdir(shop.work):
        [row] = decoct.sweep(sweep, out, overwrite=True).rows
    [run] = row.results
    scored = [row.text for row in decoct.data(shop.work / files["test"]).examples]
    return {
        "distance": distance(run.folder, teacher, unseen_reviews() if set_ == "sst2" else scored),
        "threads": torch.get_num_threads(),
        "versions": versions(),
        **figures(run.folder, shop.work),
    }


def main() -> None:
    parser = data_parser(__doc__, "ablations")
    for place, flag in enumerate(("--sets", "--variants", "--seeds")):
        known = list(dict.fromkeys(key[place] for key in cells()))
        parser.add_argument(flag, nargs="+", type=type(known[0]), choices=known, default=known, metavar="")
    options = parser.parse_args()

    shop = Workshop(options.data, options.work)
    for (set_, variant, seed), sweep in cells().items():
        if set_ in options.sets and variant in options.variants and seed in options.seeds:
            path = options.results / f"{file_name(set_, variant)}-seed{seed}.json"
            once(path, shop.work, partial(measure, sweep, shop.work / "ablations" / path.stem, shop))


if __name__ == "__main__":
    main()
