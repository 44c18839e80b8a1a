"""`distill --from OLD`: repeats an old model's recipe on its rows and new ones, and compares the two."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from compress.errors import DecoctError, first_few
from compress.paths import PathName, expanded
from compress.runtime.folder import METRICS, RECIPE, is_model_folder, read_config, read_json
from compress.runtime.loading import load_predictor
from compress.settings import section
from distill.commands.evaluate import evaluate_model
from distill.config.migrations import FORMAT_VERSION
from distill.config.recipe import ROLES, Recipe
from distill.config.sources import absolute_name, read_recipe, without_resolved
from distill.data.rows import Rows
from distill.data.splits import overlapping
from distill.host.progress import note, silence, warn
from distill.pipeline.context import Context
from distill.readers.examples import Example
from distill.readers.folders import parallel_names
from distill.readers.labels import MISSING_MARKS, label_ids, label_key
from distill.readers.table import Table
from distill.report.evaluation import Evaluation
from distill.report.origin import public_name, saved_section
from distill.tasks.classification import label_names
from distill.teachers.answers import store
from distill.teachers.answers.opening import is_answers_file
from distill.transfer.corpus import Inputs, split


@dataclass(frozen=True)
class EarlierModel:
    """A model folder that is being updated, with its `metrics.json`."""

    folder: Path
    metrics: dict[str, Any]

    @classmethod
    def open(cls, model: PathName) -> "EarlierModel":
        folder = expanded(model).absolute()
        metrics = read_json(folder / METRICS)
        if not (is_model_folder(folder) and (folder / RECIPE).exists() and "run_id" in metrics):
            raise DecoctError(f"--from takes a folder that decoct distill made, and {model} is not one.")
        return cls(folder, metrics)

    def recipe(self, keeps_shape: bool) -> dict[str, Any]:
        """Returns its recipe as plain data, with all reopened that depends on the rows.

        A stored recipe has no `--minutes`, so without `keeps_shape` its budget may choose larger blocks.
        """
        stored = read_recipe(self.folder / RECIPE)
        values = without_resolved(stored)[0]
        del values["settled"]
        student = section(stored.get("student"), "student")
        if keeps_shape and str(student.get("preset")).startswith("hybrid"):
            student.pop("max_length", None)
            values["student"] = student | section(values.get("student"), "student")
        values["format_version"] = FORMAT_VERSION
        # A time limit may have left these, which would drop the new rows.
        values["data"] |= {"max_rows": None}
        values["transfer"] = section(values.get("transfer"), "transfer") | {"rows": None}
        values["transfer"]["fragments"] = values["transfer"].get("fragments") or None
        values["tracking"] = section(values.get("tracking"), "tracking") | {"name": None}
        if asking := self.metrics.get("asking"):
            earlier = {"earlier": asking["fingerprints"], "free_until": asking["until"]}
            earlier |= {"update_calls": None, "assistant": None}
            values["asking"] = section(values.get("asking"), "asking") | earlier
            return values
        return self._with_its_teacher_remade(values)

    def with_its_rows(self, given: dict[str, list[Any]], files: dict[str, Any]) -> dict[str, list[Any]]:
        """Returns the sources of each role. `files` is its recipe's `data`.

        Its training rows come before the `given` ones. Its other rows are used where none are given.
        """
        sources = dict(given)
        for role in ROLES:
            if role == "train" or role not in given:
                new = [each for each in given.get(role, ()) if not _is_among(each, files[role])]
                sources[role] = [*self._sources(role, files[role]), *new]
        return sources

    def _sources(self, role: str, files: list[str]) -> list[Any]:
        """Returns its files of this role, or its tables if they were given in memory."""
        if gone := [file for file in files if expanded(file).is_absolute() and not _exists(file)]:
            raise DecoctError(
                f"{self.folder.name} was made from {gone[0]}, which is no longer there. "
                f"Put it back, or correct its path in {self.folder / RECIPE}."
            )
        digests = self._digests(role)
        if role == "train" and is_answers_file(saved_section(self.folder, "teacher").get("name")):
            digests = digests[1:]
        tables = [] if files else list(map(store.load_table, digests))
        if None in tables:
            raise DecoctError(
                f"{self.folder.name} was given its rows in memory, and they were not kept. Give them with "
                f"the new ones, and in place of --from, --recipe {self.folder / RECIPE}"
            )
        return files or tables

    def with_new_labels_and_calls(self, recipe: Recipe, inputs: Inputs, keeps_calls: bool) -> Recipe:
        """Adds the labels that only the new rows have. Unless it `keeps_calls`, they get at most one each."""
        old, teacher, asking = self._digests("train"), recipe.teacher, recipe.asking
        new_rows = [row for table in inputs.train if table.digest not in old for row in table.examples]
        if teacher.labels:
            teacher = replace(teacher, labels=self._all_labels(recipe, new_rows))
        if recipe.data.ignore_labels and saved_section(self.folder, "data").get("ignore_labels"):
            note("Labels are ignored, as before. To use them, add --set data.ignore_labels=false.")
        names = (teacher.name, saved_section(self.folder, "teacher").get("name"))
        if asking.earlier and len({name and public_name(name) for name in names}) > 1:
            note(
                f"The teacher is not that of {self.folder.name}, whose stored answers are therefore not used."
            )
            return replace(recipe, teacher=teacher, asking=replace(asking, earlier=(), free_until=None))
        if asking.max_calls and not keeps_calls:
            unanswered = sum(not row.has_gold and row.probabilities is None for row in new_rows)
            asking = replace(asking, update_calls=unanswered)
        if asking.earlier and self.metrics["asking"]["calls"] and not store.load_answers(asking.earlier):
            warn(
                f"The answers that {self.folder.name} learnt from are not in {store.store_path()}. "
                "Where they are, write them out with decoct answers, and add that file as --data."
            )
        return replace(recipe, teacher=teacher, asking=asking)

    def compare(self, new: Path, context: Context) -> Evaluation | None:
        """Scores the `new` model against this one, on held-out rows that neither was trained on."""
        data, teacher = context.data, context.teacher
        rows = self._unseen(data.corpus.scored, context)
        examples = _examples_of(rows, data.inputs.test or data.inputs.val or data.inputs.train)
        label_map, network = data.settings.label_map, None
        is_by_answers = bool(teacher.asking) and not rows.labelled.any()
        if is_by_answers:
            examples, label_map = _labelled_by_teacher(examples, context), {}
        elif not rows.labelled.any():
            network = teacher.predictor(torch.device("cpu"))
        if not examples:
            note(f"To compare it with {self.folder.name}, run decoct evaluate --against on rows new to both.")
            return None
        table = replace(data.inputs.train[0], examples=examples, skipped=[], left_out={})
        old = self.folder.name, load_predictor(self.folder)
        evaluation = evaluate_model(
            load_predictor(new), network, [table], label_map, data.task.metric, against=old
        )
        return replace(evaluation, metric="agreement") if is_by_answers else evaluation

    def _unseen(self, rows: Rows, context: Context) -> Rows:
        """Returns the held-out rows that this model was not trained on, by making its split again."""
        data = context.data
        tables = (
            [t for t in getattr(data.inputs, role) if t.digest in self._digests(role)] for role in ROLES
        )
        inputs, recipe = Inputs(*tables), Recipe.from_data(read_recipe(self.folder / RECIPE))
        if not inputs.train:
            return rows
        asking = recipe.asking if recipe.asking.assistant else None
        with silence():
            learnt = split(inputs, data.task, recipe.data, recipe.guarantee, asking).train
        keys = (map(data.task.split_key, each.texts) for each in (rows, learnt))
        return rows.take(np.flatnonzero(~overlapping(*keys)))

    def _digests(self, role: str) -> list[str]:
        files = (self.metrics.get("fingerprint") or {}).get("content", {}).get("data", ())
        found = [digest for its_role, digest in files if its_role == role]
        return found or (self.metrics.get("trained_on", []) if role == "train" else [])

    def _all_labels(self, recipe: Recipe, new_rows: list[Example]) -> tuple[str, ...]:
        """Returns its own labels, then those of `--labels`, then those that the new rows have."""
        own = read_config(self.folder)["labels"]
        labels = list(own)
        given = [name for name in recipe.teacher.labels if label_key(name) not in map(label_key, own)]
        labels += given
        in_rows = [name for row in new_rows for name in (*label_names(row), *dict(row.probabilities or ()))]
        for name in dict.fromkeys(in_rows):
            try:
                label_ids([Example("", name)], labels, recipe.data.label_map)
            except DecoctError:
                if label_key(name) not in MISSING_MARKS:
                    labels.append(name)
        if added := labels[len(own) :]:
            note(f"New labels: {first_few(added, 20)}.")
        return tuple(labels)

    def _with_its_teacher_remade(self, values: dict[str, Any]) -> dict[str, Any]:
        """Names the teacher's base in its place, if the teacher was fine-tuned on this model's own rows."""
        name = section(values.get("teacher"), "teacher").get("name") or ""
        teacher, own_rows = expanded(name), self.metrics.get("trained_on")
        made = read_json(teacher / METRICS) if name else {}
        if teacher.is_absolute() and teacher.name.endswith("-teacher") and not teacher.exists():
            # It may have been moved along with the model.
            teacher = self.folder.with_name(teacher.name)
            made = read_json(teacher / METRICS)
        elif "base" not in made or (made.get("trained_on") != own_rows and not name.endswith("-teacher")):
            return values
        values["teacher"] |= {"name": saved_section(teacher, "teacher").get("name")}
        if made:
            values["finetune"] = {"method": made["method"]}
        if section(values.get("student"), "student").get("checkpoint") == name:
            # It began as that teacher, pruned, which the defaults will choose again.
            values = {
                key: value for key, value in values.items() if key not in ("student", "stages", "prune")
            }
        return values


def _exists(file: str) -> bool:
    return all(expanded(part).exists() for part in parallel_names(file) or [file])


def _is_among(source: Any, files: list[str]) -> bool:
    return isinstance(source, str | os.PathLike) and absolute_name(source) in files


def _examples_of(rows: Rows, tables: list[Table]) -> list[Example]:
    """Returns the example that each row was read as; of repeats, one that has gold."""
    examples = sorted((row for table in tables for row in table.examples), key=lambda row: row.has_gold)
    by_text = {row.input: row for row in examples}
    return [by_text[text] for text in rows.texts if text in by_text]


def _labelled_by_teacher(examples: list[Example], context: Context) -> list[Example]:
    """Returns the examples with the teacher's stored answers in the place of gold."""
    task = context.data.task
    decisions = context.teacher.decisions(task, task.rows(examples, {}), "")
    answers = [task.readable(each, "") for each in decisions]
    if task.spec.output == "labels":
        return [replace(row, labels=tuple(answer)) for row, answer in zip(examples, answers, strict=True)]
    return [replace(row, label=answer) for row, answer in zip(examples, answers, strict=True)]
