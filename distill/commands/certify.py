"""The part of `decoct export` that sets a guarantee on a finished model: its fresh rows and its teacher."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from compress.errors import DecoctError
from compress.paths import PathName, expanded
from compress.runtime.folder import METRICS, read_json
from compress.settings import parse
from compress.task import Input, flat
from distill.config.recipe import data_section
from distill.config.sections import HYPOTHESIS, DataSettings, GuaranteeSettings
from distill.data.rows import Rows
from distill.data.splits import overlapping
from distill.data.tokens import encode
from distill.host.devices import choose_device
from distill.host.progress import note
from distill.pipeline.certification import Certification
from distill.pipeline.evaluator import teacher_may_know
from distill.readers.examples import Columns, Example, Source
from distill.readers.sources import read_examples
from distill.report.origin import lineage, saved_section, teacher_of
from distill.tasks.base import Task
from distill.teachers.answers.asker import Asker
from distill.teachers.answers.for_student import asker_for
from distill.teachers.answers.function import TeacherFunction
from distill.teachers.answers.source import as_decisions
from distill.teachers.backbone import load_backbone
from distill.teachers.networks import EncoderTeacher
from distill.transfer.certification import candidates, check_task, needed_rows, too_few_rows

_LEARNT_ROLES = ("train", "val")


def check_certifiable(model: str, task: Task, guarantee: GuaranteeSettings, export_format: str) -> None:
    check_task(guarantee, task)
    if export_format == "transformers":
        raise DecoctError(f"A model in {export_format} format has no `trusted`. Remove {guarantee.flag}.")
    if not task.spec.trust:
        raise DecoctError(
            f"{model} does not say which answers are trusted, so {guarantee.flag} has nothing to set. "
            "Distil it with this version of decoct."
        )


def teacher_to_agree_with(
    folder: Path,
    task: Task,
    guarantee: GuaranteeSettings,
    teacher: PathName | TeacherFunction | None,
    max_calls: int | None,
) -> str | Asker | None:
    """Returns the teacher that was named, or else the model's own. One that gives only answers is opened."""
    own = teacher_of(folder) if read_json(folder / METRICS).get("asking") else None
    if not (guarantee.min_agreement and (named := teacher or own)):
        return None
    check_task(guarantee, task)
    return asker_for(folder, task.spec, task.labels, named, max_calls) or str(named)


def fresh_certification(
    model: str,
    task: Task,
    guarantee: GuaranteeSettings,
    sources: Sequence[Source],
    columns: Columns,
    test: Rows,
    teacher: str | Asker | None,
) -> Certification:
    """Returns the certification of `model` on those rows of `sources` that it has not learnt from."""
    folder = expanded(model)
    if not sources:
        raise too_few_rows(guarantee, "Give them with --data: rows that the model has not learnt from.")
    if guarantee.min_agreement:
        columns = _without_labels(columns)
    saved, learnt = _data_settings(folder), learnt_digests(folder)
    examples, digests = list[Example](), set[str]()
    for source in sources:
        table = read_examples(source, columns)
        note(table.describe(expects_labels=False))
        examples += table.examples
        digests |= {table.digest, *_other_digests(source, saved.columns(task.spec.name, task.spec.pairs))}
        if not digests.isdisjoint(learnt):
            raise DecoctError(
                f"The model was trained or calibrated on {table.name}, so that cannot certify it. "
                "Give --data with fresh rows."
            )
    given = task.rows(examples, saved.label_map)
    known = _learnt_texts(folder, task)
    rows = candidates(given, task, guarantee, known + test.texts)
    if count := int(overlapping(map(flat, given.texts), map(flat, known)).sum()):
        note(f"Left out of the guarantee: {count:,} rows that the model was trained or calibrated on.")
    if len(rows) < needed_rows(guarantee):
        raise too_few_rows(
            guarantee, f"--data has {len(rows):,} that are new to the model and not in --test. Give more."
        )
    if isinstance(teacher, Asker):
        return _asked_certification(guarantee, task, rows, test, teacher)
    teacher = teacher or teacher_of(folder)
    if guarantee.min_agreement:
        if not teacher:
            raise DecoctError(f"{model} has no recipe that names its teacher. Name it with --teacher.")
        answers = teacher_answers(folder, teacher, task, rows.with_unlabelled(test.texts))
        rows, test = replace(rows, labels=answers[: len(rows)]), replace(test, labels=answers[len(rows) :])
    may_know = bool(teacher and teacher_may_know(teacher, rows, digests))
    return Certification(guarantee, task, rows, test, may_know)


def _asked_certification(
    guarantee: GuaranteeSettings, task: Task, rows: Rows, test: Rows, teacher: Asker
) -> Certification:
    """Returns the certification on the rows that the calls reach. A refusal counts as a disagreement."""
    sample = teacher.ask_about_sample(rows.texts)
    answers = zip(rows.texts, teacher.answers(rows.texts), strict=True)
    rows = rows.take(np.flatnonzero([text in sample and answer is not None for text, answer in answers]))
    if len(rows) < needed_rows(guarantee):
        raise too_few_rows(guarantee, f"The teacher has been asked about {len(rows):,}. Raise --max-calls.")
    tested = teacher.ask_about_sample(test.texts, spent=len(sample))
    test = test.take(np.flatnonzero([text in tested for text in test.texts]))

    def answered(part: Rows) -> Rows:
        return replace(part, labels=as_decisions(teacher.probabilities(part.texts), teacher.source.labels))

    return Certification(guarantee, task, answered(rows), answered(test))


def teacher_answers(folder: Path, teacher: str, task: Task, rows: Rows) -> np.ndarray:
    """Returns a teacher's decisions, through the cache. A model's own teacher is opened as it was then."""
    is_own = teacher == teacher_of(folder)
    saved = saved_section(folder, "teacher") if is_own else {}
    try:
        backbone = load_backbone(
            teacher, task.spec.name, saved.get("labels") or (), saved.get("hypothesis") or HYPOTHESIS
        )
    except DecoctError as error:
        if not is_own:
            raise
        raise DecoctError(
            f"{error}\nThat is the model's own teacher. Say where it is with --teacher."
        ) from None
    if sorted(map(str.casefold, backbone.labels)) != sorted(map(str.casefold, task.labels)):
        raise DecoctError(
            f"The labels differ: the model has {list(task.labels)}, and the teacher "
            f"{list(backbone.labels)}. Give a teacher with the same."
        )
    backbone.set_task(pairs=task.spec.pairs, abstains=False)
    sample = encode(backbone.tokenizer, rows.texts[:1])
    return EncoderTeacher(backbone, choose_device("auto"), sample).decisions(task, rows, "Asking the teacher")


def learnt_digests(folder: Path) -> list[str]:
    """Returns the digests of the files that a model, or one it began as, was trained or calibrated on."""
    digests = set[str]()
    for each in lineage(folder):
        metrics = read_json(each / METRICS)
        files = (metrics.get("fingerprint") or {}).get("content", {}).get("data", ())
        digests.update(digest for role, digest in files if role in _LEARNT_ROLES)
        digests.update(metrics.get("trained_on", ()), metrics.get("learnt_from", ()))
    return sorted(digests)


def _learnt_texts(folder: Path, task: Task) -> list[Input]:
    """Returns the texts of those files, as far as they are still where the recipes say."""
    texts: list[Input] = []
    for each in lineage(folder):
        saved = _data_settings(each)
        columns = _without_labels(saved.columns(task.spec.name, task.spec.pairs))
        names: tuple[str, ...] = ()
        for role in _LEARNT_ROLES:
            for path in getattr(saved, role):
                with suppress(DecoctError):
                    table = read_examples(path, replace(columns, role=role, training_names=names))
                    texts += [example.input for example in table.examples]
                    if role == "train":
                        names = names or tuple(table.names)
    return texts


def _other_digests(source: Source, trained_with: Columns) -> set[str]:
    """Returns the digests that a run or an export would have recorded, which depend on the columns read."""
    digests = set[str]()
    if not isinstance(source, Iterator):
        for columns in (trained_with, _without_labels(trained_with)):
            with suppress(DecoctError):
                digests.add(read_examples(source, columns).digest)
    return digests


def _data_settings(folder: Path) -> DataSettings:
    return parse(DataSettings, data_section(saved_section(folder, "data")), "data")


def _without_labels(columns: Columns) -> Columns:
    return replace(columns, ignore_labels=True, label=None)
