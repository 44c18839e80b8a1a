"""`decoct.push`, which uploads a model to the Hugging Face Hub. It imports no torch."""

import shutil
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory
from typing import Any

import yaml

from compress.errors import DecoctError
from compress.paths import PathName, expanded
from compress.pretrained.files import first_sentence
from compress.runtime.folder import EXPORT_FILES, LIBRARIES, RECIPE, WEB_GRAPHS
from decoct.loading import check_finished
from distill.host.workspace import damage_in, own_files
from distill.report.origin import saved_recipe

# Of these sections, only what is needed to score the model is uploaded. The rest names files and servers.
_SHARED_KEYS = {"data": ("label_map", "max_length"), "tracking": ("row_text",), "asking": ()}


def push(model: PathName, repository: str, *, public: bool = False) -> str:
    """Uploads a model folder or an export as OWNER/NAME, privately unless `public`. Returns its address.

    Only decoct's own files go, with no library, and with no path of this machine in the recipe.
    """
    from huggingface_hub import HfApi
    from huggingface_hub.utils import validate_repo_id

    folder = expanded(model)
    check_finished(model)
    names = own_files(folder) - set(LIBRARIES.values())
    if not names:
        raise DecoctError(f"{model} is not a model folder or an export that decoct made.")
    if damage := damage_in(folder, tuple(name for name in names if not (folder / name).is_dir())):
        raise DecoctError(f"{damage}. Copy the model again, whole.")
    if repository.count("/") != 1:
        raise DecoctError(f"Name the repository as OWNER/NAME, and not {repository!r}.")
    api = HfApi()
    with TemporaryDirectory(prefix="decoct-") as staged:
        _stage(folder, names, Path(staged))
        try:
            validate_repo_id(repository)
            address = api.create_repo(repository, private=not public, exist_ok=True)
            if not (public or api.model_info(repository).private):
                raise DecoctError(f"{repository} exists and is public. Add --public, or choose another name.")
            # An earlier model's files would be loaded in place of this one's.
            earlier = sorted({*WEB_GRAPHS, *(name for each in EXPORT_FILES.values() for name in each)})
            api.upload_folder(
                repo_id=repository,
                folder_path=staged,
                delete_patterns=earlier,
                commit_message="Upload the model",
            )
        except DecoctError:
            raise
        except Exception as error:
            raise DecoctError(
                f"Cannot upload to {repository} ({first_sentence(error)}).\n"
                "Check the name and the network, and log in with `hf auth login` and a token that may write."
            ) from None
    return str(address)


def _stage(folder: Path, names: set[str], staged: Path) -> None:
    for name in names:
        if name == RECIPE:
            recipe = yaml.safe_dump(_shareable(saved_recipe(folder)), sort_keys=False, allow_unicode=True)
            (staged / name).write_text(recipe, encoding="utf-8")
        elif (folder / name).is_file():
            shutil.copyfile(folder / name, staged / name)
    for name in WEB_GRAPHS:
        if name.partition("/")[0] in names:
            (staged / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(folder / name, staged / name)


def _shareable(recipe: dict[str, Any]) -> dict[str, Any]:
    for section, kept in _SHARED_KEYS.items():
        if isinstance(values := recipe.get(section), dict):
            recipe[section] = {key: value for key, value in values.items() if key in kept}
    recipe.pop("settled", None)
    return _without_paths(recipe)


def _without_paths(value: Any) -> Any:
    """Replaces each absolute path, at any depth, by its last name."""
    if isinstance(value, dict):
        return {key: _without_paths(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_without_paths, value))
    if not isinstance(value, str):
        return value
    # This class reads the paths of every system. A server's model may be named by a path: openai:/models/a.
    paths = map(PureWindowsPath, (value, value.partition(":")[2]))
    return next((path.name for path in paths if path.root), value)
