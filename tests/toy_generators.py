"""Tiny T5, BART and GPT-2 models in transformers' own classes, and a toy language to translate."""

import csv
import random

import torch

from tests import families, toy_tasks, toys

_T5 = {"d_model": 32, "d_kv": 6, "d_ff": 48, "num_layers": 2, "num_heads": 4, "decoder_start_token_id": 0}
_T5 |= {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 12, "dropout_rate": 0.0}
FAMILIES = {
    "t5": ("t5", _T5),
    "flan": ("t5", _T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}),
    "bart": ("bart", families.FAMILIES["bart"][3] | {"forced_eos_token_id": None}),
    "gpt2": ("gpt2", families.FAMILIES["gpt2"][3]),
}
PREFIX = "so very:"
_OPPOSITES = dict(zip(toys.GOOD + toys.BAD, toys.BAD + toys.GOOD, strict=True))


def tokenizer(kind):
    import transformers

    if kind != "t5":
        return families.tokenizer(kind)
    words = families.tokenizer("xlm-roberta").get_vocab()
    pieces = [
        (piece, -3.0 if len(piece) > 1 else -6.0) for piece in sorted(words, key=words.get) if piece[0] != "<"
    ]
    special = [(piece, 0.0) for piece in ("<pad>", "</s>", "<unk>")]
    return transformers.T5Tokenizer(vocab=special + pieces, extra_ids=0, model_max_length=40)


def save(family, folder, noise=0.3, **changes):
    """Returns the model and its tokenizer. With this much `noise`, any mistake in a weight shows."""
    import transformers

    kind, settings = FAMILIES[family]
    words = tokenizer(kind)
    ids = {f"{role}_token_id": getattr(words, f"{role}_token_id") for role in ("pad", "bos", "eos")}
    torch.manual_seed(0)
    # T5's table has spare rows.
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=len(words) + 2 * (kind == "t5"), **ids | settings | changes
    )
    head = transformers.AutoModelForCausalLM if kind == "gpt2" else transformers.AutoModelForSeq2SeqLM
    model = head.from_config(config).eval().requires_grad_(False)
    if family == "flan":
        model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight), requires_grad=False)
    if kind == "bart":
        model.generation_config.update(forced_bos_token_id=words.bos_token_id, no_repeat_ngram_size=2)
    for weight in model.parameters():
        weight += noise * torch.randn_like(weight)
    model.save_pretrained(folder)
    words.save_pretrained(folder)
    return model, words


def translated(text):
    """ "the film is so good" becomes "bad is the film"."""
    words = text.split()
    return f"{_OPPOSITES[words[-1]]} is the {words[1]}"


def sources(count, seed=0):
    rng, found = random.Random(seed), {}
    while len(found) < count:
        found[" ".join(toy_tasks.clause(rng, toys.GOOD + toys.BAD))] = None
    return list(found)


def write(folder):
    """train.csv and test.csv with targets, and train.txt without."""
    texts = sources(660)
    for name, part in (("train", texts[:600]), ("test", texts[600:])):
        with (folder / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("source", "target"), *((text, translated(text)) for text in part)])
        (folder / f"{name}.txt").write_text("\n".join(part))
    return folder
