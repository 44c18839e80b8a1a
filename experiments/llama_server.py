"""A real `llama-server` on loopback, for tests and benchmarks, with a small model that is converted once.

conda-forge's llama.cpp has no converter. This one knows only SmolLM2: Llama's layers, and a byte-level BPE.
"""

import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import platformdirs
from filelock import FileLock

from compress.errors import DecoctError
from compress.pretrained.files import CONFIG, ModelFiles, locate
from compress.pretrained.weights import read_tensors, weight_files

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROGRAM = "llama-server"
_HOST = "127.0.0.1"
_START_SECONDS = 120


@contextmanager
def llama_server(
    model: str = SMOLLM, slots: int = 8, context: int = 2048, threads: int = 2, flags: Sequence[str] = ()
) -> Iterator[str]:
    """Serves a hub model, and yields the address for OPENAI_BASE_URL. Each slot holds `context` tokens."""
    if (program := shutil.which(PROGRAM)) is None:
        raise DecoctError(f"There is no {PROGRAM} on the path. Install llama.cpp, as from conda-forge.")
    path = converted(model)
    with socket.create_server((_HOST, 0)) as listener:
        port = listener.getsockname()[1]
    command = [program, "--model", str(path), "--host", _HOST, "--port", str(port), "--offline"]
    command += ["--parallel", str(slots), "--ctx-size", str(slots * context), "--threads", str(threads)]
    # With one KV cache the slots' tokens make one batch. conda-forge's build is slow on small batches.
    command += ["--kv-unified"]
    # Each slot keeps its last prompt anyway. Copies of the older ones would take gigabytes.
    command += ["--cache-ram", "0", *flags]
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not _is_ready(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"{PROGRAM} did not start:\n{log.read().decode(errors='replace')}")
                time.sleep(0.05)
            yield f"http://{_HOST}:{port}/v1"
        finally:
            process.kill()
            process.wait()


def converted(model: str) -> Path:
    """Returns a hub model's GGUF file, which is kept in the user's cache folder under the model's commit."""
    files = locate(model)
    if files.snapshot is None:
        raise DecoctError(f"{model} is a folder. Give a hub id, such as {SMOLLM}.")
    folder = platformdirs.user_cache_path("decoct-experiments", appauthor=False, ensure_exists=True)
    path = folder / f"{files.snapshot.commit}-q8_0.gguf"
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            _write_gguf(files, path.with_suffix(".partial"))
            path.with_suffix(".partial").replace(path)
    return path


def _write_gguf(files: ModelFiles, path: Path) -> None:
    config = files.json(CONFIG)
    if config["model_type"] != "llama" or config.get("rope_scaling"):
        raise DecoctError(f"{files.name} is not built as SmolLM2 is. Use llama.cpp's own converter.")
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    _add_tokenizer(writer, files, config)
    _add_tensors(writer, files, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer: gguf.GGUFWriter, files: ModelFiles, config: dict[str, Any]) -> None:
    tokenizer = files.json("tokenizer.json")
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {each["content"] for each in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges([each if isinstance(each, str) else " ".join(each) for each in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(files.json("tokenizer_config.json")["chat_template"])


def _add_tensors(writer: gguf.GGUFWriter, files: ModelFiles, config: dict[str, Any]) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    eight_bits = gguf.GGMLQuantizationType.Q8_0
    for key, tensor in read_tensors(files.name, weight_files(files, None)).items():
        module, weight = key.removesuffix(".weight"), tensor.float().numpy()
        if count := heads.get(module.rpartition(".")[2]):
            weight = _interleaved(weight, count)
        name = f"{names[module]}.weight"
        if weight.ndim == 1:
            writer.add_tensor(name, weight)
        else:
            writer.add_tensor(name, gguf.quantize(weight, eight_bits), raw_dtype=eight_bits)


def _interleaved(weight: np.ndarray, heads: int) -> np.ndarray:
    """Reorders a projection's rows: llama.cpp rotates neighbouring pairs, transformers a head's halves."""
    return weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


def _is_ready(port: int) -> bool:
    with suppress(OSError, HTTPException), closing(HTTPConnection(_HOST, port, timeout=5)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False
