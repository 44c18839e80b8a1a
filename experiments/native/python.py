"""The runtime from Python: one row, many rows, the quickest student, and its tokens."""

import gzip
import shutil
import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from transformers import AutoTokenizer

import decoct
from compress.bench.latency import compare
from compress.export.folder import save_student
from compress.export.settings import ExportSettings
from compress.export.tuning import CheckRows, Quantiser
from compress.model.shapes import Shape
from compress.model.student import Student
from compress.native.model import NativeModel
from compress.runtime.loading import load_tokenizer
from compress.vocabulary.tokens import plain
from distill.pipeline.native import add_native_model
from distill.teachers.backbone import load_backbone
from experiments.commands import TEACHER, figures, timed
from experiments.native import student
from experiments.peers import shallow
from experiments.peers.contest import Contest, Made, Rows
from experiments.speed_ups import speed_ups
from experiments.tasks import TAGGER
from experiments.workshop import Workshop

_ROUNDS, _TIMES_THE_TEACHER = 15, 1000
_TOKENIZERS = (TEACHER, TAGGER, "google-bert/bert-base-multilingual-cased")


def latency(shop: Workshop) -> dict[str, Any]:
    native = student.exported(shop)
    rivals = {
        "teacher": load_backbone(TEACHER).predictor().one,
        "onnx": decoct.load(student.folder(shop)).one,
    }
    found = speed_ups(decoct.load(native).one, rivals, student.dev_texts(shop))
    return found | {"bytes": (native / "model.decoct").stat().st_size}


def throughput(shop: Workshop) -> dict[str, Any]:
    """All of dev in one call, on one thread, with the models taking turns."""
    model = decoct.load(student.exported(shop))
    train, dev = (Rows.read(file, model.labels) for file in shop.files("sst2"))
    made = {"decoct": Made(lambda texts: [model.labels.index(a["label"]) for a in model.predict(texts)], 0)}
    with TemporaryDirectory(dir=shop.work) as folder:
        contest = Contest(TEACHER, list(model.labels), train, dev, Path(folder), 0)
        made |= {"fastText": shallow.fasttext(contest), "model2vec": shallow.model2vec(contest)}
    seconds: dict[str, list[float]] = {name: [] for name in made}
    for _ in range(_ROUNDS):
        for name, each in made.items():
            # The time of every thread, since a tokenizer may take several.
            started = time.process_time()
            each.predict(dev.texts)
            seconds[name].append(time.process_time() - started)
    rates = {name: round(len(dev.texts) / statistics.median(each)) for name, each in seconds.items()}
    return {
        "rows_per_second": rates,
        "scores": {name: dev.accuracy(each.predict) for name, each in made.items()},
    }


def quickest(shop: Workshop, at_median: bool = False) -> dict[str, Any]:
    """Distils under a limit of a thousandth of the teacher's p95 on dev.

    A student's time grows with a row's length, and the teacher's hardly does. So for a thousand times the
    teacher `at_median`, the limit is a thousandth of its median, times a long row over a median one.
    """
    teacher, texts = load_backbone(TEACHER).predictor(), student.dev_texts(shop)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    [taken] = compare([teacher.one], texts[:100])
    median, long = np.percentile(list(map(len, teacher.tokens(texts).ids)), [50, 95])
    limit = (taken.p50_ms * long / median if at_median else taken.p95_ms) / _TIMES_THE_TEACHER
    flags = f"--format native --max-size 1MB --max-latency {limit:.4f}ms --minutes 10"
    out, home = shop.work / "quickest", shop.work / "quickest-home"
    shutil.rmtree(home, ignore_errors=True)
    spent = timed(
        ["distill", TEACHER, *shop.flags("sst2"), *flags.split(), "--out", out, "--overwrite"], home
    )
    found = speed_ups(decoct.load(out).one, {"teacher": teacher.one}, texts)
    return {"flags": flags, "threads": threads} | spent | found | figures(out, shop.work)


def tokens(shop: Workshop, data: Path) -> dict[str, Any]:
    """Counts the lines of every data file whose ids differ from the library's, under four vocabularies."""
    files = [path for path in sorted(data.glob("*/*")) if path.is_file()]
    contents = (gzip.decompress(p.read_bytes()) if p.suffix == ".gz" else p.read_bytes() for p in files)
    lines = [line for content in contents for line in content.decode().split("\n")]
    tokenizers = {"the student's": load_tokenizer(student.folder(shop))}
    tokenizers |= {name: AutoTokenizer.from_pretrained(name).backend_tokenizer for name in _TOKENIZERS}
    differing = {}
    for name, tokenizer in tokenizers.items():
        with TemporaryDirectory(dir=shop.work) as folder:
            model = _with_tokenizer(plain(tokenizer, 16), Path(folder))
        expected = plain(tokenizer).encode_batch_fast(lines, add_special_tokens=False)
        differing[name] = sum(
            model.token_ids(line) != row.ids for line, row in zip(lines, expected, strict=True)
        )
    return {"files": len(files), "lines": len(lines), "differing": differing}


def _with_tokenizer(tokenizer: Any, folder: Path) -> NativeModel:
    """Returns a native model of random weights."""
    size = tokenizer.get_vocab_size()
    network = Student(Shape(size, embedding_size=8, hidden_size=16).config(outputs=2, max_length=16)).eval()
    graph = Quantiser(network, ExportSettings(format="native"), CheckRows([[0]], np.zeros(size))).unchecked()
    save_student(folder, network, tokenizer, ("a", "b"), graph)
    add_native_model(folder, "native")
    model = decoct.load(folder)
    assert isinstance(model, NativeModel)
    return model
