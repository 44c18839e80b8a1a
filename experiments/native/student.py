"""The student that is measured, and the rows that it is measured on."""

from pathlib import Path

import decoct
from experiments.workshop import Workshop


def folder(shop: Workshop) -> Path:
    return shop.work / "1MB-5min-seed0"


def exported(shop: Workshop, export_format: str = "native") -> Path:
    out = shop.work / f"1MB-5min-{export_format}"
    return decoct.export(folder(shop), out, format=export_format, overwrite=True).folder


def dev_texts(shop: Workshop) -> list[str]:
    return [row.text for row in decoct.data(shop.files("sst2")[1]).examples]
