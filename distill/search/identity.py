"""Names a study by its command, so that a repeat resumes it and other machines find it in `--storage`."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from compress.runtime.folder import CARD
from compress.settings import changed_data
from distill.config.migrations import card_lists_data
from distill.host.collection import MODELS
from distill.pipeline.distillation import Distillation
from distill.pipeline.fingerprint import Fingerprint
from distill.pipeline.job import Job
from distill.report.origin import public_name, saved_recipe
from distill.report.study import STUDY, Study
from distill.search.settings import SearchSettings, Sizes

DEFAULT_NAME = "decoct"
_DIGEST_LENGTH = 12


@dataclass(frozen=True)
class Identity:
    """The name `request` that a study goes by in `--out`, and the `fingerprint` that is stored beside it.

    With `--storage`, the request ends in a space and the study's name in that database. A study that an
    earlier decoct began has no fingerprint.
    """

    request: str
    fingerprint: dict[str, Any] | None

    @classmethod
    def of(cls, fingerprint: Fingerprint, prefix: str) -> "Identity":
        """Names a new study. `prefix` starts its name in `--storage`, and is empty without that."""
        # Keys come in the order of the `--set` flags, which matters only for the stages.
        parts = [fingerprint.record, list(fingerprint.recipe.get("stages", ()))]
        digest = hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
        return cls(f"{digest} {prefix}{digest[:_DIGEST_LENGTH]}" if prefix else digest, fingerprint.record)

    @property
    def name(self) -> str:
        """The study's name in its database."""
        return self.request.partition(" ")[2] or DEFAULT_NAME

    @property
    def prefix(self) -> str:
        return self.name[:-_DIGEST_LENGTH]


def study_fingerprint(
    job: Job[Distillation], search: SearchSettings, fixed: Iterable[str], minutes: float | None, prefix: str
) -> Fingerprint:
    """Leaves out the device, `trials` and `finalists`, in which the commands of one study may differ."""
    recipe = replace(job.recipe, training=replace(job.recipe.training, device="auto"))
    fingerprint = Fingerprint.of(replace(job, recipe=recipe))
    settings = changed_data(replace(search, trials=None, finalists=SearchSettings.finalists))
    settings["minutes"] = minutes
    settings["fixed losses"] = sorted(key for key in fixed if key.startswith("losses."))
    settings["name in storage"] = prefix
    return replace(fingerprint, content=fingerprint.content | {"search": settings})


def setup_agrees(setup: dict[str, Any], job: Job[Distillation], short_share: float, timed: bool) -> bool:
    """Whether a study's `setup` note has this command's settings. A `timed` one may have lowered its rows."""
    asked = changed_data(job.plan.transfer)
    if timed:
        asked.pop("rows", None)
    elif (setup["max_rows"], setup["short_share"]) != (job.plan.data.max_rows, short_share):
        return False
    # A count is stored as the rows that were made, which may be fewer than were asked for.
    counts = asked.keys() & {"rows", "probes", "augmented"}
    stored = asked | setup["transfer"]
    return all((stored[key] or 0) <= v if key in counts else stored[key] == v for key, v in asked.items())


def results_agree(out: Path, job: Job[Distillation], sizes: Sizes) -> bool:
    """Whether any models and study.json in `out` have this command's data, seed, teacher and limits."""
    for card in out.glob(f"{MODELS}/*/{CARD}"):
        seed = saved_recipe(card.parent).get("training", {}).get("seed")
        if seed != job.recipe.training.seed or not card_lists_data(card, job.data.digests):
            return False
    if not (out / STUDY).exists():
        return True
    study = Study.load(out)
    teacher = public_name(job.learner.context.teacher.name)
    return (study.teacher_name, study.budget) == (teacher, sizes.limits(job.recipe.budget))
