"""Brings stored data that an earlier version of decoct wrote up to the present format."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from compress.errors import DecoctError
from compress.settings import parse, section
from distill.config.sections import TransferSettings
from distill.report.origin import public_name
from distill.tracking.run import flattened

if TYPE_CHECKING:
    from distill.config.recipe import Recipe

FORMAT_VERSION = 2
# What a recipe in format 1, which lacks these keys, was run with.
FORMAT_1_DEFAULTS: dict[str, dict[str, Any]] = {
    "inherit": {"components": 0, "dropout": 0.1},
    "transfer": {"splice_rate": 0.0},
    "training": {"optimiser": "adamw"},
}
# The fixed defaults in a recipe that was stored with no fingerprint, where a rule now resolves the key.
_FIXED_DEFAULTS = {"export.precision": "int8", "losses.hidden.layers": "halves", "teacher.components": 64}


def migrate(values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a stored recipe's plain data with the keys that its format lacks. Refuses an unknown format."""
    version = str(values.get("format_version", FORMAT_VERSION))
    if version == str(FORMAT_VERSION):
        return dict(values)
    if version != "1":
        raise DecoctError(f"This recipe is in format {version}, which is unknown here. Upgrade decoct.")
    filled = {name: old | section(values.get(name), name) for name, old in FORMAT_1_DEFAULTS.items()}
    return {**values, **filled}


def with_format_1_defaults(recipe: "Recipe") -> "Recipe":
    """Returns the recipe with format 1's defaults in place of today's. What the user set stays.

    It is for runs that join others stored in that format, and must be trained alike.
    """
    sections: dict[str, Any] = {}
    for name, old in FORMAT_1_DEFAULTS.items():
        own = getattr(recipe, name)
        unset = {key: value for key, value in old.items() if getattr(own, key) == getattr(type(own), key)}
        sections[name] = replace(own, **unset)
    return replace(recipe, format_version=1, **sections)


def with_stored_transfer(recipe: "Recipe", stored: Mapping[str, Any]) -> "Recipe":
    """Returns the recipe with the transfer set that a study stored, and with the defaults of its format."""
    if "splice_rate" not in stored:
        recipe = with_format_1_defaults(recipe)
    return replace(
        recipe, transfer=parse(TransferSettings, {**FORMAT_1_DEFAULTS["transfer"], **stored}, "transfer")
    )


def is_setup_of(setup: Mapping[str, Any], space: Mapping[str, Any]) -> bool:
    """Whether a study that was stored with no fingerprint searches this space."""
    # Later versions search the maximum length of fewer tasks, and the precision too.
    compared = {*setup["space"], *space} - {"student.max_length"} - ({"export.precision"} - {*setup["space"]})
    return all(setup["space"].get(key) == space.get(key) for key in compared)


def is_plan_of(stored: "Recipe", asked: "Recipe", planned: "Recipe") -> bool:
    """Whether a resolved recipe that was stored with no fingerprint came from the command `asked`.

    `planned` is that command, resolved as far as it can be before any work.
    """
    if stored.format_version == 1:
        planned = with_format_1_defaults(planned)
    theirs, given, ours = (_by_key(recipe) for recipe in (stored, asked, planned))
    # A time limit, a number of tokens, and having nothing to prune all became counts, and were not kept.
    counted = list[str]()
    if asked.budget.minutes or (stored.prunes and stored.transfer.rows == 1):
        counted += ["transfer.rows", "transfer.probes", "transfer.augmented"]
    if asked.budget.minutes or asked.training.tokens:
        counted += ["epochs", "training.tokens"]

    def was_resolved(key: str) -> bool:
        if key.endswith(tuple(counted)):
            # A count that the user set can only have been lowered.
            return given.get(key) is None or (theirs.get(key) or 0) <= given[key]
        if key == "data.val_rows":
            return given[key] is None and theirs[key] is None
        if key in _FIXED_DEFAULTS and key not in stored.settled:
            return given.get(key) in (None, "auto") and theirs.get(key) == _FIXED_DEFAULTS[key]
        if key in ("transfer.entity_rate", "training.fixed_shapes"):
            return given[key] is None
        if key.startswith("finetune."):
            return ours.get(key) in (None, "auto")
        return key in stored.settled and (given.get(key) in (None, "auto") or given[key] is True)

    differing = [key for key in theirs | ours if theirs.get(key) != ours.get(key)]
    return list(stored.stages) == list(planned.stages) and all(map(was_resolved, differing))


def card_lists_data(card: Path, digests: Sequence[str]) -> bool:
    """Whether a model card lists exactly these data digests. Without a fingerprint, only it has them."""
    listed = re.findall(r" rows, sha256 (\w{12})$", card.read_text("utf-8", "replace"), re.MULTILINE)
    return listed == [digest[:12] for digest in digests]


def _by_key(recipe: "Recipe") -> dict[str, Any]:
    """The settings that decide a model, under their dotted keys. Of a path, only its last part counts."""
    values = dict(flattened(recipe.to_data() | {"tracking": {}, "settled": {}}))
    for key in ("teacher.name", "student.checkpoint", "inherit.vectors"):
        values[key] = values[key] and public_name(str(values[key]))
    for role in ("train", "val", "test"):
        values[f"data.{role}"] = [Path(path).name for path in getattr(recipe.data, role)]
    return {key: value for key, value in values.items() if key not in ("budget.minutes", "data.encoding")}
