"""A scratch folder with SST-2, banking77 and waimai under fixed names, a teacher for each, and one cache."""

import os
import shutil
from pathlib import Path

from filelock import FileLock

from experiments.commands import MINILM, TEACHER, timed
from experiments.task_data import hold_out, split_waimai

FILES = {
    "sst2": ("sst2/train.tsv", "sst2/dev.tsv"),
    "banking77": ("banking77/train.csv", "banking77/test.csv"),
    "waimai": ("waimai/train.csv", "waimai/test.csv"),
}
# These get a head on their frozen features, which takes minutes and scores about what fine-tuning does.
_BASES = {"banking77": MINILM, "waimai": "google-bert/bert-base-chinese"}
_WAIMAI_PART_ROWS = 2500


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
                hold_out(self.files("banking77")[0])
                hold_out(self.files("waimai")[0], _WAIMAI_PART_ROWS)

    def files(self, set_: str) -> list[Path]:
        return [self.work / name for name in FILES[set_]]

    def flags(self, set_: str) -> list[str | Path]:
        train, test = self.files(set_)
        return ["--data", train, "--test", test]

    def teacher(self, name: str) -> str:
        """Returns a set's teacher, made when first asked for. That of `SET-FILE` learns from that file."""
        set_, _, file = name.partition("-")
        if set_ not in _BASES:
            return TEACHER
        out, method = self.work / f"{name}-teacher", ["--set", "finetune.method=features"]
        data = ["--data", self.work / set_ / f"{file}.csv"] if file else self.flags(set_)
        with FileLock(out.with_suffix(".lock")):
            if not out.exists():
                timed(["finetune", _BASES[set_], *data, *method, "--out", out], self.home)
        return str(out)
