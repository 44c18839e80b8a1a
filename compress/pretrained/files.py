"""Finds a model's files, in a folder or at one commit on the Hugging Face hub. Imports no torch.

A file that the hub could not be asked for is an error, and never a file that the model lacks.
"""

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from typing import Any

from compress.errors import DecoctError
from compress.paths import PathName, expanded, write_atomically
from compress.runtime import folder as layout
from compress.runtime.folder import is_model_folder, is_own, native_file

# The hub's client reads this only once, as it is imported.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

CONFIG, MODULES, ADAPTER_CONFIG = "config.json", "modules.json", "adapter_config.json"
# In the order in which transformers looks for them.
WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
# Every model has one of these at its top.
_ENTRY_FILES = (CONFIG, MODULES, ADAPTER_CONFIG, layout.NATIVE_MODEL)
_HUB_NAME = re.compile(r"(\w[\w.-]*(?:/[\w.-]+)?)(?:@(\w[\w.+-]*(?:/\w[\w.+-]*)*))?")
_COMMIT = re.compile(r"[0-9a-f]{40}")


@dataclass(frozen=True)
class Snapshot:
    """One commit of a hub repository. `listing` names all its files, if the hub has ever listed them."""

    repository: str
    commit: str
    listing: frozenset[str] | None
    reachable: bool

    @property
    def folder(self) -> Path:
        return _cache_of(self.repository) / "snapshots" / self.commit

    def find(self, file: str, rare: bool) -> Path | None:
        """Returns a file's path in the hub's cache, downloading it if need be. See `ModelFiles.find`."""
        from huggingface_hub import try_to_load_from_cache

        if self.listing is not None and file not in self.listing:
            return None
        cached = try_to_load_from_cache(self.repository, file, revision=self.commit)
        if isinstance(cached, str):
            return Path(cached)
        if cached is not None and self.listing is None:
            # The hub's client has recorded that there is no such file.
            return None
        try:
            return _download(self.repository, file, self.commit, self.reachable)
        except Exception as error:
            # A cache that another library filled holds what that library used, and must stay usable offline.
            is_filled = any((self.folder / name).is_file() for name in WEIGHT_FILES)
            if self.listing is None and (_status(error) == HTTPStatus.NOT_FOUND or (rare and is_filled)):
                return None
            raise DecoctError(
                f"Cannot get {file} of {self.repository}, which could change its answers: it is not in the "
                f"cache, and the hub did not give it ({_cause(error)}).\n"
                "Run the command once with the hub in reach. After that it works offline."
            ) from None


@dataclass(frozen=True)
class ModelFiles:
    """The files under `subfolder` of the model `name`. A hub model's are downloaded as they are asked for."""

    name: str
    root: Path
    snapshot: Snapshot | None = None
    subfolder: str = ""

    @property
    def folder(self) -> Path:
        return self.root / self.subfolder

    def within(self, subfolder: str) -> "ModelFiles":
        return replace(self, subfolder=self._path(subfolder))

    def find(self, file: str, rare: bool = False) -> Path | None:
        """Returns the file's path, or None if the model has no such file.

        A `rare` file is also taken to be absent if the hub is out of reach, and another library has cached
        the model without it.
        """
        path = self._path(file)
        if self.snapshot:
            return self.snapshot.find(path, rare)
        return self.root / path if (self.root / path).is_file() else None

    def first(self, files: tuple[str, ...]) -> Path | None:
        """Returns the first that exists of several equivalent files, preferring one that is on disk."""
        on_disk = [file for file in files if (self.folder / file).is_file()]
        return next(filter(None, map(self.find, on_disk or files)), None)

    def json(self, file: str, rare: bool = False, kind: type = dict) -> Any:
        """Returns a JSON file's content, which must be of that `kind`, or None if there is no such file."""
        if (path := self.find(file, rare)) is None:
            return None
        with suppress(ValueError):
            if isinstance(content := json.loads(path.read_bytes()), kind):
                return content
        raise DecoctError(f"{self.name} has a {self._path(file)} that is not valid. Save the model again.")

    def _path(self, file: str) -> str:
        path = PurePosixPath(self.subfolder, file)
        if path.is_absolute() or ".." in path.parts:
            raise DecoctError(f"{self.name} names {file}, which is outside its folder. Save the model again.")
        return path.as_posix()


def locate(name: str) -> ModelFiles:
    """Returns the files of a folder, or of a hub id with an optional @REVISION."""
    if (folder := expanded(name)).exists():
        if native_file(folder) and not is_model_folder(folder):
            raise DecoctError(f"{name} is a native export, with no float weights. Name its model folder.")
        if not any((folder / file).is_file() for file in _ENTRY_FILES):
            raise DecoctError(f"{name} is not a model folder: there is no config.json in it.")
        return ModelFiles(name, folder)
    before, at, _ = name.rpartition("@")
    if at and before and expanded(before).exists():
        raise DecoctError(f"{before} is a folder, and only a model on the hub has revisions.")
    if not (parts := hub_parts(name)):
        raise DecoctError(f"There is no folder {name}. Give a model folder, or a hub id such as owner/model.")
    snapshot = _resolve(*parts)
    return ModelFiles(without_commit(name), snapshot.folder, snapshot)


def own_model(name: PathName) -> Path | None:
    """Returns where a model of decoct's is, once it is downloaded if it is on the hub. None for any other.

    No library is ever downloaded.
    """
    if not isinstance(name, str) or not hub_parts(name) or expanded(f"{name}.partial").exists():
        return expanded(name) if is_own(expanded(name)) else None
    files = locate(name)
    if not is_own(files.folder):
        return None
    wanted = layout.FILES if is_model_folder(files.folder) else (layout.RECIPE, layout.METRICS)
    for file in (*wanted, layout.NATIVE_MODEL):
        files.find(file)
    return files.folder


def hub_parts(name: str) -> tuple[str, str | None] | None:
    """Splits a hub id into its repository and revision. Returns None for a folder or any other name."""
    found = None if expanded(name).exists() else _HUB_NAME.fullmatch(name)
    return (found[1], found[2]) if found else None


def pinned(name: str) -> str:
    """Returns a hub id as OWNER/MODEL@COMMIT, with the commit that it means now; any other name unchanged."""
    snapshot = locate(name).snapshot if hub_parts(name) else None
    return f"{snapshot.repository}@{snapshot.commit}" if snapshot else name


def without_commit(name: str) -> str:
    """Returns the name to show, without the commit that `pinned` added."""
    parts = hub_parts(name)
    return parts[0] if parts and _COMMIT.fullmatch(parts[1] or "") else name


def is_on_disk(name: str) -> bool:
    """Whether the model can be opened with no large download."""
    from huggingface_hub import try_to_load_from_cache

    if parts := hub_parts(name):
        with suppress(ValueError):
            found = (try_to_load_from_cache(parts[0], file, revision=parts[1]) for file in WEIGHT_FILES)
            return any(isinstance(path, str) for path in found)
    return expanded(name).exists()


def _resolve(repository: str, revision: str | None) -> Snapshot:
    """Finds the commit that a revision means, by asking the hub or else its cache."""
    from huggingface_hub import HfApi, constants
    from huggingface_hub.errors import HfHubHTTPError, RepositoryNotFoundError, RevisionNotFoundError

    if revision and _COMMIT.fullmatch(revision):
        stored = _stored_listing(repository, revision)
        if stored:
            return Snapshot(repository, revision, stored, reachable=True)
    name = f"{repository}@{revision}" if revision else repository
    listed_commit = listing = failure = None
    reachable = True
    try:
        info = HfApi().model_info(repository, revision=revision, timeout=constants.HF_HUB_ETAG_TIMEOUT)
        listed_commit, listing = info.sha, frozenset(each.rfilename for each in info.siblings or ())
    except Exception as error:
        # A mirror may serve files and no listings.
        is_unknown = isinstance(error, RepositoryNotFoundError | RevisionNotFoundError)
        failure = error
        reachable = isinstance(error, HfHubHTTPError) and not is_unknown
        # The client retries each file for half a minute while the hub is down.
        if _status(error) >= HTTPStatus.TOO_MANY_REQUESTS and is_on_disk(name):
            reachable = False
    if listing and listing.isdisjoint(_ENTRY_FILES):
        raise DecoctError(f"{repository} is not a transformers model: there is no config.json in it.")
    for file in _ENTRY_FILES:
        if listing and file not in listing:
            continue
        try:
            # This also records the revision's commit in the cache, for offline use.
            commit = _download(repository, file, revision, reachable).parent.name
        except Exception as error:
            failure = failure or error
            reachable = reachable and _status(error) == HTTPStatus.NOT_FOUND
            continue
        if listing and commit == listed_commit:
            _store_listing(repository, commit, listing)
            return Snapshot(repository, commit, listing, reachable=True)
        return Snapshot(repository, commit, _stored_listing(repository, commit), reachable)
    raise DecoctError(
        f"Cannot get {name}: there is no such folder here, and the hub did not give it ({_cause(failure)}).\n"
        "Check the spelling and the network; for a private model, log in with `hf auth login`."
    )


def _download(repository: str, file: str, revision: str | None, reachable: bool) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, file, revision=revision, local_files_only=not reachable))


def _cache_of(repository: str) -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE, "--".join(["models", *repository.split("/")]))


def _listing_path(repository: str, commit: str) -> Path:
    """Returns where a commit's list of files is kept: in the hub's cache, to be copied with the model."""
    return _cache_of(repository) / "decoct" / f"{commit}.json"


def _store_listing(repository: str, commit: str, listing: frozenset[str]) -> None:
    # A shared cache may be read-only.
    with suppress(OSError):
        path = _listing_path(repository, commit)
        path.parent.mkdir(exist_ok=True)
        write_atomically(path, json.dumps(sorted(listing)).encode())


def _stored_listing(repository: str, commit: str) -> frozenset[str] | None:
    with suppress(OSError, ValueError):
        return frozenset(json.loads(_listing_path(repository, commit).read_bytes()))
    return None


def _status(error: BaseException) -> int:
    """Returns the HTTP status that the hub answered with, or 0 if it gave none."""
    response = getattr(error, "response", getattr(error.__cause__, "response", None))
    return getattr(response, "status_code", 0)


def _cause(error: BaseException | None) -> str:
    from huggingface_hub import constants

    if constants.HF_HUB_OFFLINE:
        return "HF_HUB_OFFLINE is set"
    return first_sentence(getattr(error, "__cause__", None) or error)


def first_sentence(error: BaseException | None) -> str:
    """Returns the first sentence of a library's error message, on one line."""
    return " ".join(str(error).split()).split(". ")[0][:200].rstrip(".") or type(error).__name__
