"""Opens the model that `decoct export` is given, and reads what its folder says of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from compress import cost
from compress.errors import DecoctError
from compress.export import transformers_format
from compress.export.settings import ExportSettings
from compress.model.student import Student
from compress.native.files import packed_model
from compress.paths import expanded
from compress.pretrained import hub
from compress.pretrained.files import pinned
from compress.runtime.folder import (
    METRICS,
    NATIVE_MODEL,
    is_model_folder,
    onnx_bytes,
    read_json,
)
from compress.settings import parse
from compress.task import GENERATIVE, Input, TaskName, TaskSpec
from compress.vocabulary.tokens import plain, whole_words
from distill.pipeline.native import answers_as_the_graph
from distill.readers.examples import Columns, Source
from distill.readers.sources import stream_examples
from distill.report.origin import saved_recipe, saved_section
from distill.students.checkpoints import open_checkpoint
from distill.tasks import task_for
from distill.tasks.base import Task
from distill.teachers.backbone import load_backbone
from distill.teachers.task_detection import implied_generator_task, teacher_task

_MADE_UP_ROWS = 1000


@dataclass(frozen=True)
class Model:
    """The model to export, loaded as a `Student` whatever format it came in."""

    name: str
    student: Student
    tokenizer: Tokenizer
    labels: tuple[str, ...]

    @classmethod
    def open(cls, name: str, task: TaskName | None = None, prefix: str | None = None) -> "Model":
        name = pinned(name)
        if task in GENERATIVE or implied_generator_task(name, prefix, labelled=False):
            model = load_backbone(name, task, prefix=prefix)
            assert isinstance(model.network, Student)
            # A model folder has a limit of its own on an output's length, and says when that is reached.
            if keys := [key for key in model.decoding_rules if key not in ("max_length", "max_new_tokens")]:
                raise DecoctError(
                    f"{name} sets {', '.join(keys)} in its generation config, which a model "
                    "folder cannot keep. Distil it, so that the student learns its outputs; or remove "
                    "those keys from a copy of it."
                )
            return cls(name, model.network, plain(model.tokenizer, model.max_length), ())
        if task or prefix:
            raise DecoctError("decoct export takes --task and --prefix only for a generator. Remove them.")
        if not is_model_folder(expanded(name)):
            teacher_task(name, hub.open_config(name), None)
        student, tokenizer, labels = open_checkpoint(name, "exported")
        if labels is None:
            raise DecoctError(f"{name} has no trained classification head, so there is nothing to export.")
        return cls(name, student, plain(tokenizer, student.config.max_length), tuple(labels))

    @property
    def spec(self) -> TaskSpec:
        return self.student.config.task

    @property
    def task(self) -> Task:
        return task_for(self.spec, self.labels, saved_recipe(expanded(self.name)).get("metric"))

    @property
    def metrics(self) -> dict[str, Any]:
        """The `metrics.json` of a model folder."""
        folder = expanded(self.name)
        return read_json(folder / METRICS) if is_model_folder(folder) else {}

    @property
    def has_threshold(self) -> bool:
        """Whether it has a guarantee or a `min_score`, which hold only for the file that they were set on."""
        return bool(self.spec.trust and (self.spec.trust.min_score or self.metrics.get("guarantee")))

    def is_stored_as(self, asked: Mapping[str, Any], most_bytes: int | None) -> bool:
        """Whether the folder's own files have the `export` settings that were `asked` for, and fit."""
        folder = expanded(self.name)
        if (
            not (is_model_folder(folder) and saved_section(folder, "export"))
            or asked["format"] == "transformers"
        ):
            return False
        # A student that was trained for another format is stored in ONNX too.
        saved = saved_section(folder, "export") | {"format": "onnx"}
        own, wanted = (
            parse(ExportSettings, each, "export") for each in (saved, saved | dict(asked, format="onnx"))
        )
        if own != wanted:
            return False
        if asked["format"] == "onnx":
            return most_bytes is None or onnx_bytes(folder) <= most_bytes
        with TemporaryDirectory(prefix="decoct-") as name:
            # A graph that multiplies in fewer bits has no native twin.
            size = (file := Path(name, NATIVE_MODEL)).write_bytes(packed_model(folder))
            return size <= (most_bytes or size) and answers_as_the_graph(folder, file, self.made_up_texts())

    def made_up_texts(self) -> list[Input]:
        words = list(whole_words(self.tokenizer).values())[:5000] or ["a"]
        random = np.random.default_rng(0)
        texts = [" ".join(random.choice(words, random.integers(3, 25))) for _ in range(_MADE_UP_ROWS)]
        return list(zip(texts, reversed(texts), strict=True) if self.spec.pairs else texts)

    def with_pairs_from(self, sources: Sequence[Source], columns: Columns) -> "Model":
        """Sets from the data whether the model reads pairs, which a transformers model does not say."""
        may_read_pairs = self.spec.has_classes or self.spec.output == "number"
        if sources and may_read_pairs and not is_model_folder(expanded(self.name)):
            first = next(stream_examples(sources[0], replace(columns, task=self.spec.name)))
            if first.pair is not None:
                self.student.config = replace(self.student.config, task=replace(self.spec, pairs=True))
        return self

    def columns(self, given: Columns) -> Columns:
        pairs = None if self.spec.output == "vector" else self.spec.pairs
        return replace(given, task=self.spec.name, pairs=pairs)

    def transformers_files(self, precision: cost.Precision) -> dict[str, bytes]:
        return transformers_format.transformers_files(self.student, self.tokenizer, self.labels, precision)
