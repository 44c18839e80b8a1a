"""Students of 1 MB that learn from a limited number of a teacher's answers.

    python -m experiments.asking DATA_FOLDER --work SCRATCH_FOLDER [--runs NAME ...]

Each run starts with no stored answers and an empty cache, leaves one file under `results/asking`, and is
skipped if that file exists. The training files' labels are a teacher function's answers, or else unused,
apart from eight rows that SmolLM2 is shown. That run needs `llama-server` on the path.
"""

import json
import os
import random
import time
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import torch

import decoct
from distill.readers.examples import Source
from distill.report.result import Result
from experiments.commands import figures, run_each, versions
from experiments.llama_server import SMOLLM, llama_server

_CALLS, _FLAN = 2000, "google/flan-t5-base"
_WRONG_SHARE, _ADDED_INTENTS = 0.1, 7
_FOUR = {
    "exchange_rate": "exchange rate",
    "change_pin": "change PIN",
    "terminate_account": "delete account",
    "request_refund": "refund",
}


class GoldTeacher:
    """Answers with each text's gold label, or for a `wrong_share` of the texts with any label at random."""

    def __init__(self, gold: dict[str, str], wrong_share: float = 0.0) -> None:
        self.gold, self.wrong_share, self.labels = gold, wrong_share, sorted(set(gold.values()))
        self.asked: list[str] = []

    def __call__(self, texts: list[str]) -> list[str]:
        self.asked.extend(texts)
        return list(map(self.answer, texts))

    def answer(self, text: str) -> str:
        draw = random.Random(text)
        return draw.choice(self.labels) if draw.random() < self.wrong_share else self.gold[text]

    def counts(self) -> dict[str, int]:
        return {"texts_asked": len(self.asked), "asked_twice": len(self.asked) - len(set(self.asked))}


def banking(
    data: Path, work: Path, wrong_share: float = 0.0, selection: str = "uncertainty"
) -> dict[str, Any]:
    teacher = GoldTeacher(_gold(data / "banking77/train.csv"), wrong_share)
    result = decoct.distill(
        teacher,
        list(teacher.gold),
        work / "tiny",
        labels=teacher.labels,
        test=data / "banking77/test.csv",
        max_calls=_CALLS,
        max_size="1MB",
        minutes=15,
        settings={"asking.selection": selection},
    )
    return teacher.counts() | _figures(result, work)


def new_intents(data: Path, work: Path) -> dict[str, Any]:
    """Makes a model of 70 intents, and updates it with the texts of the other seven."""
    teacher, test = GoldTeacher(_gold(data / "banking77/train.csv")), data / "banking77/test.csv"
    added = teacher.labels[:: len(teacher.labels) // _ADDED_INTENTS]
    old = decoct.distill(
        teacher,
        [text for text, label in teacher.gold.items() if label not in added],
        work / "tiny",
        labels=[label for label in teacher.labels if label not in added],
        test=[(text, label) for text, label in _gold(test).items() if label not in added],
        max_calls=_CALLS,
        max_size="1MB",
        # Counts in place of minutes, so that the two models are trained alike.
        settings={"transfer.augmented": 10_000, "training.epochs": 6},
    )
    texts = [text for text, label in teacher.gold.items() if label in added]
    new = decoct.distill(teacher, texts, work / "tiny-2", from_=old.folder, labels=added, test=test)
    assert new.comparison and new.comparison.against and new.comparison.against.shared
    recalls = {each.label: each.recall for each in new.comparison.classes if each.label in added}
    comparison = {"old_intents": asdict(new.comparison.against.shared), "recall_of_added": recalls}
    return teacher.counts() | comparison | _figures(new, work) | {"old": _figures(old, work)}


def flan(data: Path, work: Path) -> dict[str, Any]:
    texts, test = list(_gold(data / "sst2/train.tsv")), data / "sst2/dev.tsv"
    flags: dict[str, Any] = {"max_calls": _CALLS, "max_size": "1MB", "minutes": 15}
    result = decoct.distill(_FLAN, texts, work / "tiny", labels="negative,positive", test=test, **flags)
    return _with_teacher(result, _FLAN, test) | _figures(result, work)


def smollm(data: Path, work: Path) -> dict[str, Any]:
    """Four intents, which a model of 135M parameters can tell apart once it is shown two rows of each."""
    gold, test = (_gold(data / f"banking77/{part}.csv") for part in ("train", "test"))
    shown = {text for name in _FOUR for text in [text for text in gold if gold[text] == name][:2]}
    rows = [(text, _FOUR[name] if text in shown else None) for text, name in gold.items() if name in _FOUR]
    scored = [(text, _FOUR[name]) for text, name in test.items() if name in _FOUR]
    teacher, threads = f"openai:{SMOLLM}", torch.get_num_threads()
    # Counts in place of minutes, since the server's speed decides the time.
    settings = {"transfer.augmented": 5_000, "training.epochs": 10}
    flags: dict[str, Any] = {"labels": list(_FOUR.values()), "max_calls": 150, "max_size": "1MB"}
    with llama_server(context=640, threads=threads) as address:
        os.environ["OPENAI_BASE_URL"] = address
        result = decoct.distill(teacher, rows, work / "tiny", test=scored, settings=settings, **flags)
        return _with_teacher(result, teacher, scored) | _figures(result, work)


def _with_teacher(result: Result, teacher: str, test: Source) -> dict[str, Any]:
    """Scores the teacher on the test rows, with calls that are not the run's."""
    scored = decoct.evaluate(result.folder, test, teacher=teacher)
    return {"teacher_score": scored.teacher_score, "agreement": scored.agreement}


def _gold(file: Path) -> dict[str, str]:
    return {row.text: str(row.label) for row in decoct.data(file).examples}


def _figures(result: Result, work: Path) -> dict[str, Any]:
    assistant = json.loads(Path(f"{result.folder}-assistant", "metrics.json").read_bytes())
    return figures(result.folder, work) | {"assistant_score": assistant["score"]}


RUNS: dict[str, Callable[[Path, Path], dict[str, Any]]] = {
    "banking77": banking,
    "banking77-random": partial(banking, selection="random"),
    "banking77-noisy": partial(banking, wrong_share=_WRONG_SHARE),
    "banking77-update": new_intents,
    "sst2-flan": flan,
    "four-intents-smollm": smollm,
}


def measure(name: str, data: Path, work: Path) -> dict[str, Any]:
    os.environ["DECOCT_HOME"] = str(work / name / "home")
    started = time.monotonic()
    found = json.loads(json.dumps(RUNS[name](data, work / name)).replace(f"{data}/", ""))
    spent = {"wall_seconds": round(time.monotonic() - started, 1), "threads": torch.get_num_threads()}
    return spent | found | {"versions": versions()}


if __name__ == "__main__":
    run_each(__doc__, "asking", list(RUNS), measure)
