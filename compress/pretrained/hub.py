"""Opens transformers models by hub id or folder. Never runs remote code, and never reads a pickle."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, normalizers

from compress.errors import DecoctError
from compress.paths import expanded
from compress.task import GENERATIVE, Task, TaskName
from compress.vocabulary.tokens import plain

_HUB_ID = re.compile(r"\w[\w.-]*(/[\w.-]+)?")
_HEADS: dict[TaskName, str] = {
    "tagging": "ForTokenClassification",
    "question-answering": "ForQuestionAnswering",
    "embedding": "",
}
_ROW_HEAD = "ForSequenceClassification"
PROBLEMS: dict[TaskName, str] = {
    "classification": "single_label_classification",
    "multi-label": "multi_label_classification",
    "regression": "regression",
}
# Under this key, a config that decoct wrote says what transformers has no word for, such as pairs.
OWN_KEY = "decoct_task"


@dataclass(frozen=True)
class Pretrained:
    model: Any
    tokenizer: Tokenizer
    max_length: int
    # The weights that the checkpoint lacks, and that transformers has made up.
    missing: frozenset[str]
    task: Task
    labels: tuple[str, ...]
    # An embedder's `SentenceHead`.
    head: Any
    # transformers' own, to save with the model.
    stock_tokenizer: Any


def open_config(name: str) -> Any:
    """Quick, so that a model of the wrong kind is refused before its weights are downloaded."""
    folder = expanded(name)
    if folder.exists() and not (folder / "config.json").is_file():
        raise DecoctError(f"{name} is not a model folder: there is no config.json in it.")
    if not folder.exists() and not _HUB_ID.fullmatch(name):
        raise DecoctError(f"There is no folder {name}. Give a model folder, or a hub id such as owner/model.")
    with _opening(name) as transformers:
        return transformers.AutoConfig.from_pretrained(_place(name), trust_remote_code=False)


def head_class(task: TaskName) -> str:
    """How the names of transformers' classes for the task end."""
    if task in GENERATIVE:
        return "ForCausalLM" if task == "language-model" else "ForSeq2SeqLM"
    return _HEADS.get(task, _ROW_HEAD)


def reads_segments(config: Any) -> bool:
    """GPT-2 takes segment ids too, but would read them as words."""
    return config.model_type == "xlnet" or getattr(config, "type_vocab_size", 0) > 1


def own_task(name: str, config: Any) -> TaskName | None:
    """What the model has a trained head for. None for a base model."""
    if (said := getattr(config, OWN_KEY, {}).get("task")) in GENERATIVE:
        return said
    architectures = config.architectures or [_ROW_HEAD]
    for task, head in _HEADS.items():
        if head and any(each.endswith((head, f"{head}Simple")) for each in architectures):
            return task
    if not any(each.endswith(_ROW_HEAD) for each in architectures):
        return "embedding" if model_file(name, "modules.json") else None
    if config.problem_type == "multi_label_classification":
        return "multi-label"
    return "regression" if config.num_labels == 1 or config.problem_type == "regression" else "classification"


def open_model(name: str, config: Any, task: TaskName = "classification") -> Pretrained:
    """With the head for `task`, which is random unless the checkpoint has one of that kind and size."""
    import torch

    from compress.pretrained.sentence import read_head
    from compress.runtime.answerer import LABELS

    if task == "tagging" and config.model_type == "bart":
        raise DecoctError(f"{name} is a BART, for which transformers has no tagger. Choose another model.")
    if task == "question-answering":
        config.num_labels = len(LABELS)
    with _opening(name) as transformers:
        tokenizer = transformers.AutoTokenizer.from_pretrained(_place(name), trust_remote_code=False)
        model, report = getattr(transformers, f"AutoModel{head_class(task)}").from_pretrained(
            _place(name),
            config=config,
            dtype=torch.float32,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
            trust_remote_code=False,
            use_safetensors=True,
        )
    missing = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
    backend = getattr(tokenizer, "backend_tokenizer", None)
    # Given no tokenizer files, transformers makes one that knows only its special tokens.
    if backend is None or backend.get_vocab_size() <= len(tokenizer.all_special_tokens):
        raise DecoctError(f"{name} has no tokenizer.json. Save its tokenizer there with save_pretrained.")
    # RoBERTa and its kin number positions from just after the padding id.
    positions = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    padding = getattr(positions, "padding_idx", None)
    longest = getattr(config, "max_position_embeddings", 512) - (0 if padding is None else padding + 1)
    max_length = int(min(tokenizer.model_max_length, longest if longest > 0 else 512))

    head, labels = None, tuple(str(config.id2label[number]) for number in range(config.num_labels))
    if task == "embedding":
        settings = partial(model_settings, name)
        head = read_head(name, config.hidden_size, settings, partial(model_file, name))
        reading = settings("sentence_bert_config.json") or {}
        max_length = min(max_length, reading.get("max_seq_length") or max_length)
        if reading.get("do_lower_case"):
            steps = [normalizers.Lowercase(), backend.normalizer]
            backend.normalizer = normalizers.Sequence([step for step in steps if step is not None])
        missing = {key for key in missing if "pooler" not in key}
    labels = {"embedding": (), "regression": ("score",), "question-answering": LABELS}.get(task, labels)
    own = getattr(config, OWN_KEY, {})
    pairs = task == "question-answering" or (task not in _HEADS and bool(own.get("pairs")))
    normalised, thresholds = bool(head and head.normalised), tuple(own.get("thresholds", ()))
    found = Task(task, pairs, normalised, bool(own.get("abstains")), thresholds)
    if found.generates:
        found, labels = _writing(name, task, model, backend), ()
    return Pretrained(
        model.eval(), plain(backend), max_length, frozenset(missing), found, labels, head, tokenizer
    )


def _writing(name: str, task: TaskName, model: Any, tokenizer: Tokenizer) -> Task:
    """Of the model's generation config: how an output starts and ends, and what it may not repeat."""
    settings, has_source = model.generation_config, Task(task).has_source
    end = settings.eos_token_id[0] if isinstance(settings.eos_token_id, list) else settings.eos_token_id
    first = settings.decoder_start_token_id if has_source else settings.bos_token_id
    if None in (first, end) or None in map(tokenizer.id_to_token, (first, end)):
        raise DecoctError(
            f"The generation config of {name} does not say which tokens start and end an output."
        )
    opening = [first] if settings.forced_bos_token_id is None else [first, settings.forced_bos_token_id]
    return Task(
        task,
        opening=tuple(map(tokenizer.id_to_token, opening)),
        end=tokenizer.id_to_token(end),
        no_repeat=settings.no_repeat_ngram_size or 0,
    )


def save_model(loaded: Pretrained, folder: Path) -> None:
    """A folder that transformers opens, and can pad a batch for."""
    import transformers

    tokenizer, bars = loaded.stock_tokenizer, transformers.logging.is_progress_bar_enabled()
    if tokenizer.pad_token is None and loaded.model.config.pad_token_id is not None:
        tokenizer.pad_token = tokenizer.convert_ids_to_tokens(loaded.model.config.pad_token_id)
    tokenizer.model_max_length = loaded.max_length
    if reads_segments(loaded.model.config) and "token_type_ids" not in tokenizer.model_input_names:
        # The tokenizers of ALBERT and XLNet would leave out the segment ids that the model was trained with.
        names = [*tokenizer.model_input_names, "token_type_ids"]
        tokenizer.model_input_names = tokenizer.init_kwargs["model_input_names"] = names
    transformers.logging.disable_progress_bar()
    try:
        loaded.model.save_pretrained(folder)
    finally:
        if bars:
            transformers.logging.enable_progress_bar()
    tokenizer.save_pretrained(folder)


def model_file(name: str, file: str) -> Path | None:
    """One of a model's files, downloaded if need be. None if it has no such file."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if (folder := expanded(name)).exists():
        return folder / file if (folder / file).is_file() else None
    # The hub's client raises many kinds of error for a file that is not there.
    with suppress(Exception):
        known = try_to_load_from_cache(name, file)
        return Path(known if isinstance(known, str) else hf_hub_download(name, file))
    return None


def model_settings(name: str, file: str) -> Any:
    path = model_file(name, file)
    try:
        return path and json.loads(path.read_bytes())
    except ValueError:
        raise DecoctError(f"{name} has a {file} that is not valid JSON. Save the model again.") from None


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
