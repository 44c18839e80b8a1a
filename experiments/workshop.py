"""A scratch folder with SST-2, banking77 and waimai under fixed names, a teacher for each, and one cache."""

import os
import shutil
from pathlib import Path

from filelock import FileLock

from experiments.commands import MINILM, TEACHER, timed
from experiments.task_data import split_waimai

FILES = {
    "sst2": ("sst2/train.tsv", "sst2/dev.tsv"),
    "banking77": ("banking77/train.csv", "banking77/test.csv"),
    "waimai": ("waimai/train.csv", "waimai/test.csv"),
}
# These get a head on their frozen features, which takes minutes and scores about what fine-tuning does.
_BASES = {"banking77": MINILM, "waimai": "google-bert/bert-base-chinese"}


class Workshop:
    def __init__(self, data: Path, work: Path) -> None:
        self.work = work.resolve()
        self.home = self.work / "home"
        os.environ["DECOCT_HOME"] = str(self.home)
        (self.work / "waimai").mkdir(parents=True, exist_ok=True)
        with FileLock(self.work / "files.lock"):
            if not self.files("waimai")[1].exists():
                for name in ("sst2", "banking77"):
                    shutil.copytree(data / name, self.work / name, dirs_exist_ok=True)
                split_waimai(data, *self.files("waimai"))

    def files(self, set_: str) -> list[Path]:
        return [self.work / name for name in FILES[set_]]

    def flags(self, set_: str) -> list[str | Path]:
        train, test = self.files(set_)
        return ["--data", train, "--test", test]

    def teacher(self, set_: str) -> str:
        """It is made when first asked for."""
        if set_ not in _BASES:
            return TEACHER
        out, method = self.work / f"{set_}-teacher", ["--set", "finetune.method=features"]
        with FileLock(out.with_suffix(".lock")):
            if not out.exists():
                timed(["finetune", _BASES[set_], *self.flags(set_), *method, "--out", out], self.home)
        return str(out)
