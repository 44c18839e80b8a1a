"""A student's latency against its teacher's, in turns within one run.

    python -m experiments.speed DATA_FOLDER --work SCRATCH_FOLDER

The students are those that `experiments.frontier` left in the same scratch folder. Leaves `results/speed`.
"""

from functools import partial
from typing import Any

import decoct
from compress.bench.hardware import hardware
from distill.teachers.backbone import load_backbone
from experiments.commands import TEACHER, data_parser, once, versions
from experiments.speed_ups import speed_ups
from experiments.workshop import Workshop

STUDENTS = ("1MB-5min", "1MB-30min", "1MB-30min-transformer")


def latency(student: str, shop: Workshop) -> dict[str, Any]:
    train, dev = ([row.text for row in decoct.data(file).examples] for file in shop.files("sst2"))
    if not (int8 := shop.work / "teacher-int8").exists():
        decoct.export(TEACHER, int8, data=train[:500])
    rivals = {"torch": load_backbone(TEACHER).predictor().one, "int8": decoct.load(int8).one}
    found = speed_ups(decoct.load(shop.work / f"{student}-seed0").one, rivals, dev)
    return found | {"hardware": hardware(), "versions": versions()}


def main() -> None:
    options = data_parser(__doc__, "speed").parse_args()
    shop = Workshop(options.data, options.work)
    for name in STUDENTS:
        if (shop.work / f"{name}-seed0").exists():
            once(options.results / f"latency-{name}.json", shop.work, partial(latency, name, shop))


if __name__ == "__main__":
    main()
