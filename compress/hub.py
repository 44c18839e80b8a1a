"""Opens transformers models by hub id or folder. Never runs remote code, and never reads a pickle."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from tokenizers import Tokenizer

from compress.errors import DecoctError
from compress.paths import expanded
from compress.vocabulary import plain

_HUB_ID = re.compile(r"\w[\w.-]*(/[\w.-]+)?")


@dataclass(frozen=True)
class Pretrained:
    model: Any
    tokenizer: Tokenizer
    max_length: int
    # The weights that the checkpoint lacks, and that transformers has made up.
    missing: frozenset[str]


def open_config(name: str) -> Any:
    """Quick, so that a model of the wrong kind is refused before its weights are downloaded."""
    folder = expanded(name)
    if folder.exists() and not (folder / "config.json").is_file():
        raise DecoctError(f"{name} is not a model folder: there is no config.json in it.")
    if not folder.exists() and not _HUB_ID.fullmatch(name):
        raise DecoctError(f"There is no folder {name}. Give a model folder, or a hub id such as owner/model.")
    with _opening(name) as transformers:
        return transformers.AutoConfig.from_pretrained(_place(name), trust_remote_code=False)


def open_classifier(name: str, config: Any) -> Pretrained:
    import torch

    with _opening(name) as transformers:
        tokenizer = transformers.AutoTokenizer.from_pretrained(_place(name), trust_remote_code=False)
        model, report = transformers.AutoModelForSequenceClassification.from_pretrained(
            _place(name),
            config=config,
            dtype=torch.float32,
            output_loading_info=True,
            trust_remote_code=False,
            use_safetensors=True,
        )
    backend = getattr(tokenizer, "backend_tokenizer", None)
    # Given no tokenizer files, transformers makes one that knows only its special tokens.
    if backend is None or backend.get_vocab_size() <= len(tokenizer.all_special_tokens):
        raise DecoctError(f"{name} has no tokenizer.json. Save its tokenizer there with save_pretrained.")
    # RoBERTa and its kin number positions from just after the padding id.
    positions = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    padding = getattr(positions, "padding_idx", None)
    longest = getattr(config, "max_position_embeddings", 512) - (0 if padding is None else padding + 1)
    max_length = int(min(tokenizer.model_max_length, longest if longest > 0 else 512))
    return Pretrained(model.eval(), plain(backend), max_length, frozenset(report["missing_keys"]))


def is_on_disk(name: str) -> bool:
    from huggingface_hub import try_to_load_from_cache

    if expanded(name).exists():
        return True
    with suppress(ValueError):
        indexes = ("model.safetensors", "model.safetensors.index.json")
        return any(isinstance(try_to_load_from_cache(name, file), str) for file in indexes)
    return False


def _place(name: str) -> str:
    folder = expanded(name)
    return str(folder) if folder.exists() else name


@contextmanager
def _opening(name: str) -> Iterator[Any]:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    # Or transformers asks a service of the hub's to convert a model that has only pickled weights.
    os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"
    import transformers

    verbosity, bars = transformers.logging.get_verbosity(), transformers.logging.is_progress_bar_enabled()
    transformers.logging.set_verbosity_error()
    if is_on_disk(name):
        transformers.logging.disable_progress_bar()
    try:
        yield transformers
    except Exception as error:
        raise DecoctError(_explanation(name, error)) from None
    finally:
        transformers.logging.set_verbosity(verbosity)
        if bars:
            transformers.logging.enable_progress_bar()


def _explanation(name: str, error: Exception) -> str:
    cause = " ".join(str(error).split()) or type(error).__name__
    if "trust_remote_code" in cause:
        return f"{name} needs code of its own, which decoct does not run. Choose a built-in architecture."
    if "model.safetensors" in cause and isinstance(error, OSError):
        return (
            f"{name} has no model.safetensors, and decoct reads no pickled weights. If you trust it, "
            "load it in transformers, call save_pretrained on it and its tokenizer, and give that folder."
        )
    cause = cause.split(". ")[0][:200].rstrip(".")
    if expanded(name).exists():
        return f"Cannot open the model in {name}: {cause}. Save it again with save_pretrained."
    return (
        f"Cannot get {name}: there is no such folder here, and the hub did not give it ({cause}).\n"
        "Check the spelling and the network; for a private model, log in with `hf auth login`."
    )
