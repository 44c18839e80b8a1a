"""Where a model came from: its saved recipe, its teacher, and that teacher's licence. Imports no torch."""

from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml

from compress.paths import expanded
from compress.pretrained.files import hub_parts, without_commit
from compress.runtime.folder import CARD, RECIPE, is_model_folder

_LICENCE_KEYS = ("license", "license_name", "license_link")
_LONGEST_LINE_OF_TEACHERS = 10
# Of these sections of a recipe, only what is needed to score the model is shared.
_SHARED_KEYS = {
    "teacher": ("name", "runtime", "components", "labels", "hypothesis", "dimensions"),
    "data": ("label_map", "max_length"),
    "tracking": ("row_text",),
    "asking": (),
}
_PATH_KEYS = (("teacher", "name"), ("student", "checkpoint"), ("inherit", "vectors"))


def saved_recipe(folder: Path) -> dict[str, Any]:
    """Returns a model folder's recipe as plain data. Empty if there is none to read."""
    try:
        return dict(yaml.safe_load((folder / RECIPE).read_bytes()))
    except (OSError, yaml.YAMLError, TypeError, ValueError):
        return {}


def saved_section(folder: Path, name: str) -> dict[str, Any]:
    found = saved_recipe(folder).get(name)
    return found if isinstance(found, dict) else {}


def shareable_recipe(folder: Path) -> str:
    """Returns a folder's recipe in YAML, with no path, and nothing that describes the data or a prompt."""
    recipe = saved_recipe(folder)
    recipe.pop("settled", None)
    for section, kept in _SHARED_KEYS.items():
        if isinstance(values := recipe.get(section), dict):
            recipe[section] = {key: value for key, value in values.items() if key in kept}
    for section, key in _PATH_KEYS:
        if name := (recipe.get(section) or {}).get(key):
            # This class reads every system's paths. A server's model may be named by one: openai:/models/a.
            paths = map(PureWindowsPath, (name, name.partition(":")[2]))
            recipe[section][key] = next((path.name for path in paths if path.root), name)
    return yaml.safe_dump(recipe, sort_keys=False, allow_unicode=True)


def teacher_of(folder: Path) -> str | None:
    return saved_section(folder, "teacher").get("name") if is_model_folder(folder) else None


def teaching_network(folder: Path) -> str | None:
    """Returns the model that labelled a student's transfer set: its assistant, or else its teacher."""
    return saved_section(folder, "asking").get("assistant") or teacher_of(folder)


def first_teacher(model: str) -> str:
    """Follows a model's teachers back to the one that was not distilled itself, which may be `model`."""
    for _ in range(_LONGEST_LINE_OF_TEACHERS):
        model = teacher_of(expanded(model)) or model
    return model


def lineage(folder: Path) -> list[Path]:
    """Returns a model's folder, that of the model which it was pruned or trained on from, and so on."""
    folders: list[Path] = []
    while folder not in folders:
        folders.append(folder)
        folder = expanded(saved_section(folder, "student").get("checkpoint") or folder)
    return folders


def licence_of(model: str) -> dict[str, str]:
    """Returns the licence keys in a model's card, from its folder or the hub. Empty if there are none."""
    from huggingface_hub import hf_hub_download

    # The hub's client raises many kinds of error, and none of them should stop an export.
    with suppress(Exception):
        card = expanded(model) / CARD
        if parts := hub_parts(model):
            card = Path(hf_hub_download(parts[0], CARD, revision=parts[1]))
        before, matter, _ = card.read_text(encoding="utf-8-sig").split("---", 2)
        found = {} if before.strip() else yaml.safe_load(matter)
        return {key: found[key] for key in _LICENCE_KEYS if found.get(key)}
    return {}


def public_name(model: str) -> str:
    """Returns a name that is safe to share: a hub id without its commit, or a folder without its path."""
    return expanded(model).resolve().name if is_local(model) else without_commit(model)


def is_local(model: str) -> bool:
    """Whether it names a folder, even one that is gone, and not a model on the hub."""
    return expanded(model).exists() or expanded(model).is_absolute()
