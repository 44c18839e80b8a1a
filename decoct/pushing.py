"""`decoct.push`, which uploads a model to the Hugging Face Hub. It imports no torch."""

import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from compress.errors import DecoctError
from compress.paths import PathName, expanded
from compress.pretrained.files import first_sentence
from compress.runtime.folder import CHECKSUMS, EXPORT_FILES, LIBRARIES, METRICS, RECIPE, WEB_GRAPHS, read_json
from decoct.loading import check_finished
from distill.host.progress import warn
from distill.host.workspace import damage_in, own_files
from distill.report.origin import shareable_recipe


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
            is_private = api.model_info(repository).private
            if public and is_private:
                warn(f"{repository} exists and stays private. Its settings on the Hub can make it public.")
            if not (public or is_private):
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
            (staged / name).write_text(shareable_recipe(folder), encoding="utf-8")
        elif name == METRICS:
            # The fingerprint repeats the whole recipe, and the checksums are of the files as they are here.
            metrics = {
                k: v for k, v in read_json(folder / name).items() if k not in ("fingerprint", CHECKSUMS)
            }
            (staged / name).write_text(json.dumps(metrics, indent=2) + "\n", encoding="utf-8")
        elif (folder / name).is_file():
            shutil.copyfile(folder / name, staged / name)
    for name in WEB_GRAPHS:
        if name.partition("/")[0] in names:
            (staged / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(folder / name, staged / name)
