"""The fingerprint of a command: all that decides its result, by which a repeat is recognised."""

import hashlib
import inspect
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, is_dataclass, replace
from typing import Any

from compress.errors import DecoctError
from compress.settings import changed_data, keys
from distill.config.migrations import FORMAT_VERSION
from distill.config.recipe import Recipe, StudentSettings
from distill.losses.registry import is_built_in, loss_class
from distill.pipeline.job import Job, Learner


@dataclass(frozen=True)
class Fingerprint:
    """All that decides a command's result, with no path in it, so that files may be moved.

    `recipe` has only the settings that differ from their defaults, so a new key changes no fingerprint.
    """

    recipe: dict[str, Any]
    content: dict[str, Any]

    @classmethod
    def of(cls, job: Job[Learner]) -> "Fingerprint":
        content = job.learner.content_digests()
        content["data"] = [[role, table.digest] for role, table in job.data.inputs.by_role()]
        content |= {f"loss {name}": _plugin_digest(name) for name in job.plan.losses if not is_built_in(name)}
        if job.teacher:
            content["teacher"] = job.teacher.fingerprint
        recipe = _changed_settings(_without_paths(job.learner.deciding_settings(job.recipe)))
        return cls(recipe, content)

    @property
    def digest(self) -> str:
        # The keys are not sorted, since the order of the stages matters.
        return hashlib.sha256(json.dumps([self.recipe, self.content]).encode()).hexdigest()

    @property
    def record(self) -> dict[str, Any]:
        """The plain data that is stored with the work."""
        return {"recipe": self.recipe, "content": self.content}

    def matches(self, record: Mapping[str, Any]) -> bool:
        """Whether a stored `record` is of this command. Its recipe is migrated before it is compared."""
        try:
            stored = Fingerprint(_changed_settings(Recipe.from_data(record["recipe"])), record["content"])
        except (KeyError, DecoctError):
            return False
        return stored.digest == self.digest


def _plugin_digest(loss: str) -> str:
    """A digest of the methods of a loss from outside, since a researcher who edits one means another run."""
    digest = hashlib.sha256()
    for method in filter(inspect.isfunction, vars(loss_class(loss)).values()):
        with suppress(OSError):
            digest.update(inspect.getsource(method).encode())
    return digest.hexdigest()


def _without_paths(recipe: Recipe) -> Recipe:
    """Blanks every name that a content digest stands for."""
    return replace(
        recipe,
        teacher=replace(recipe.teacher, name=None),
        data=replace(recipe.data, train=(), val=(), test=(), encoding=None),
        student=replace(recipe.student, checkpoint=recipe.student.checkpoint and "checkpoint"),
        inherit=replace(recipe.inherit, vectors=recipe.inherit.vectors and "vectors"),
        asking=replace(recipe.asking, base=None, assistant=None, concurrency=None),
    )


def _changed_settings(recipe: Recipe) -> dict[str, Any]:
    """The recipe as plain data, without what is at its default and without its MLflow settings."""
    values: dict[str, Any] = {}
    for key in keys(recipe):
        section = getattr(recipe, key)
        if isinstance(section, StudentSettings):
            values[key] = {
                name: value for name, value in sorted(section.to_data().items()) if value is not None
            }
        elif isinstance(section, dict):
            values[key] = {name: changed_data(settings) for name, settings in section.items()}
        else:
            values[key] = changed_data(section) if is_dataclass(section) else section
    del values["tracking"], values["settled"]
    return {key: value for key, value in values.items() if value} | {"format_version": FORMAT_VERSION}
