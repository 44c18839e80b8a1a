"""Calibration, and how well `familiarity` tells unseen topics and intents from a student's own rows.

    python -m experiments.trust DATA_FOLDER --work SCRATCH_FOLDER [--runs NAME ...]

Each run distils a 1 MB student, leaves one file under `results/trust`, and is skipped if that file exists.
"""

import csv
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

import decoct
from compress.export.folder import load_student
from compress.model.heads import pool
from compress.model.outputs import LOGITS
from compress.runtime.loading import load_tokenizer
from experiments.commands import MINILM, TEACHER, figures, run_each, timed

# Counts and defaults in place of minutes, so that the students are the same on any machine.
_BANKING = "--max-size 1MB --set transfer.augmented=10000 --set training.epochs=6"
_SST2 = "--max-size 1MB --set transfer.fragments=false --set transfer.augmented=20000 --set training.epochs=6"
RUNS = {"sst2": _SST2, "banking77": _BANKING, "banking77-unseen": _BANKING}
_BINS, _KEPT = 10, 0.95


def measure(name: str, data: Path, work: Path) -> dict[str, Any]:
    out, (train, test), others = work / name, _files(name, data, work), _other_texts(name, data)
    teacher = TEACHER if name == "sst2" else MINILM
    flags: list[str | Path] = ["--data", train, "--test", test, *RUNS[name].split(), "--out", out]
    spent = timed(["distill", teacher, *flags], work / f"{name}-home")
    saved, model, rows = figures(out, work), decoct.load(out), decoct.data(test).examples
    texts = [row.text for row in rows]
    logits = model.logits(texts)
    names = [label.casefold() for label in model.labels]
    given = [str(row.label).casefold() for row in rows]
    # SST-2's file numbers its labels.
    gold = np.array([int(label) if name == "sst2" else names.index(label) for label in given])
    own, found = _signals(out, texts), {}
    for other, foreign in others.items():
        trusted = np.mean([answer["trusted"] for answer in model.predict(foreign)])
        separation = {key: _separation(own[key], values) for key, values in _signals(out, foreign).items()}
        found[other] = {
            "rows": len(foreign),
            "untrusted": round(1 - float(trusted), 4),
            "signals": separation,
        }
    calibration = {
        "before": _calibration_error(logits * saved["metrics"]["calibration"]["temperature"], gold),
        "after": _calibration_error(logits, gold),
    }
    saved = json.loads(json.dumps(saved).replace(f"{data}/", ""))
    return {"flags": RUNS[name], "calibration_error": calibration, "others": found} | spent | saved


def _files(name: str, data: Path, work: Path) -> list[Path]:
    """The training and test files. For `banking77-unseen`, both lack every fourth intent."""
    if name == "sst2":
        return [data / "sst2/train.tsv", data / "sst2/dev.tsv"]
    if name == "banking77":
        return [data / "banking77/train.csv", data / "banking77/test.csv"]
    for part in ("train", "test"):
        with (work / f"seen-{part}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("text", "category"), *_banking(data, part, seen=True)])
    return [work / "seen-train.csv", work / "seen-test.csv"]


def _banking(data: Path, part: str, seen: bool) -> list[tuple[str, str]]:
    rows = [(row.text, str(row.label)) for row in decoct.data(data / f"banking77/{part}.csv").examples]
    unseen = sorted({label for _, label in rows})[3::4]
    return [(text, label) for text, label in rows if (label not in unseen) == seen]


def _other_texts(name: str, data: Path) -> dict[str, list[str]]:
    """Rows that the student should not trust, none of which it has seen."""
    if name == "banking77-unseen":
        return {"unseen intents": [text for text, _ in _banking(data, "test", seen=False)]}
    dialogues = (data / "dialogsum/test.jsonl").read_text(encoding="utf-8").splitlines()
    near = "banking77/test.csv" if name == "sst2" else "sst2/dev.tsv"
    return {
        near.partition("/")[0]: [row.text for row in decoct.data(data / near).examples],
        "dialogsum": [json.loads(line)["dialogue"] for line in dialogues],
        "waimai": [row.text for row in decoct.data(data / "waimai/reviews.csv").examples[::12]],
    }


@torch.no_grad()
def _signals(folder: Path, texts: list[str]) -> dict[str, np.ndarray]:
    """The exported `familiarity`, each of its two parts in float, and two usual signals to compare with."""
    model, student, tokenizer = decoct.load(folder), load_student(folder), load_tokenizer(folder)
    texts = [text for text in texts if not model.is_blank(text)]
    logits, prototypes, tokens = model.logits(texts), [], []
    for encoding in tokenizer.encode_batch(texts):
        ids = torch.tensor([encoding.ids])
        states = student.encoder(student.embeddings(ids), ids >= 0, LOGITS)[0]
        prototypes.append(
            float(student.familiarity.similarity(pool(states, ids >= 0, student.config.pooling)))
        )
        tokens.append(float(student.familiarity.token_scores[ids].mean()))
    return {
        "softmax": softmax(logits.astype(np.float64), 1).max(1),
        "largest logit": logits.max(1),
        "prototypes": np.array(prototypes),
        "tokens": np.array(tokens),
        "familiarity": np.array([answer["familiarity"] for answer in model.predict(texts)]),
    }


def _separation(own: np.ndarray, foreign: np.ndarray) -> dict[str, float]:
    """The AUROC, and the share of foreign rows under the threshold that keeps 95 % of the student's own."""
    auroc = roc_auc_score([1] * len(own) + [0] * len(foreign), [*own, *foreign])
    rejected = (foreign < np.quantile(own, 1 - _KEPT)).mean()
    return {"auroc": round(float(auroc), 4), "rejected": round(float(rejected), 4)}


def _calibration_error(logits: np.ndarray, gold: np.ndarray) -> float:
    """The expected calibration error of the top label, in bins of equal width."""
    scores = softmax(logits.astype(np.float64), 1).max(1)
    bins = np.minimum((scores * _BINS).astype(int), _BINS - 1)
    gaps = np.bincount(bins, scores - (logits.argmax(1) == gold))
    return round(float(np.abs(gaps).sum() / len(gold)), 4)


if __name__ == "__main__":
    run_each(__doc__, "trust", list(RUNS), measure)
