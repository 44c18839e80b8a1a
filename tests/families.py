"""Each teacher family at a tiny size: its real transformers class, and a tokenizer of its real kind."""

import json
import string
from functools import cache

import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers

from tests import toys

HEADS = {
    "classification": "AutoModelForSequenceClassification",
    "tagging": "AutoModelForTokenClassification",
    "question-answering": "AutoModelForQuestionAnswering",
    "embedding": "AutoModel",
    "base": "AutoModel",
}
TAGS = ("O", "B-THING", "I-THING")

_BERTS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
_ROBERTAS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
_XLNETS = ["<unk>", "<s>", "</s>", "<cls>", "<sep>", "<pad>", "<mask>", "<eod>", "<eop>"]
_SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
_USUAL = _SIZES | {"intermediate_size": 48, "max_position_embeddings": 66}
_RELATIVE = _USUAL | {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "pooler_hidden_size": 32}
_BART = {"d_model": 32, "max_position_embeddings": 66} | {
    f"{stack}_{key}": size
    for stack in ("encoder", "decoder")
    for key, size in (("layers", 2), ("attention_heads", 4), ("ffn_dim", 48))
}
# The tokenizer's class, its kind and its special tokens, and the model's settings.
FAMILIES = {
    "bert": ("BertTokenizer", "WordPiece", _BERTS, _USUAL),
    "distilbert": ("DistilBertTokenizer", "WordPiece", _BERTS, _USUAL | {"hidden_dim": 48}),
    "roberta": ("RobertaTokenizer", "BPE", _ROBERTAS, _USUAL | {"type_vocab_size": 1}),
    "xlm-roberta": ("XLMRobertaTokenizer", "Unigram", _ROBERTAS, _USUAL | {"type_vocab_size": 1}),
    "albert": (
        "AlbertTokenizer",
        "Unigram",
        ["<pad>", "<unk>", *_BERTS[2:]],
        _USUAL | {"embedding_size": 16},
    ),
    "electra": ("BertTokenizer", "WordPiece", _BERTS, _USUAL | {"embedding_size": 16}),
    "ernie": ("BertTokenizer", "WordPiece", _BERTS, _USUAL | {"use_task_id": True}),
    "xlnet": (
        "XLNetTokenizer",
        "Unigram",
        _XLNETS,
        {"d_model": 32, "n_layer": 2, "n_head": 4, "d_head": 8, "d_inner": 48},
    ),
    "gpt2": ("GPT2Tokenizer", "BPE", ["<|endoftext|>"], _SIZES | {"n_positions": 66}),
    "mpnet": ("MPNetTokenizer", "WordPiece", [*_ROBERTAS, "[UNK]"], _USUAL),
    "deberta": ("DebertaTokenizer", "BPE", _BERTS, _RELATIVE | {"position_biased_input": False}),
    "deberta-v2": (
        "DebertaV2Tokenizer",
        "Unigram",
        _BERTS,
        _RELATIVE | {"position_biased_input": False, "position_buckets": 8, "share_att_key": True},
    ),
    "modernbert": ("PreTrainedTokenizerFast", "BPE", _BERTS, _USUAL | {"local_attention": 4}),
    "bart": ("RobertaTokenizer", "BPE", _ROBERTAS, _BART),
}


def tokenizer(family):
    import transformers

    name, kind, special, _ = FAMILIES[family]
    if kind == "WordPiece":
        pieces = [p for p, _ in sorted(toys.tokenizer().get_vocab().items(), key=lambda item: item[1])[5:]]
        return getattr(transformers, name)(vocab=_numbered([*special, *pieces]))
    if kind == "Unigram":
        words = ["the", "is", "and", *toys.GOOD, *toys.BAD, *toys.NOUNS, *toys.FILLERS]
        characters = "▁" + string.ascii_letters + string.digits + string.punctuation
        scored = [(special, 0.0), ([f"▁{word}" for word in words], -3.0), (characters, -6.0)]
        return getattr(transformers, name)(vocab=[(p, score) for pieces, score in scored for p in pieces])
    pieces, merges = _byte_pairs()
    # GPT-2's one special token comes last, so its id 0 is an ordinary character.
    vocab = _numbered([*pieces, *special] if family == "gpt2" else [*special, *pieces])
    if family != "modernbert":
        return getattr(transformers, name)(vocab=vocab, merges=merges)
    built = Tokenizer(models.BPE(vocab, merges))
    built.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    built.post_processor = processors.TemplateProcessing(
        "[CLS] $A [SEP]", "[CLS] $A [SEP] $B [SEP]", [("[CLS]", 2), ("[SEP]", 3)]
    )
    roles = {f"{token[1:-1].lower()}_token": token for token in special}
    return getattr(transformers, name)(tokenizer_object=built, **roles)


def build(family, task="classification", labels=None, **changes):
    """The model, with random weights in which any mistake shows, and its tokenizer."""
    import transformers

    words = tokenizer(family)
    settings = {"vocab_size": len(words), **FAMILIES[family][3]}
    for role in ("pad", "bos", "eos", *(("cls", "sep") if family == "modernbert" else ())):
        settings[f"{role}_token_id"] = getattr(words, f"{role}_token_id")
    if task in ("classification", "tagging"):
        settings["id2label"] = dict(enumerate(labels or (TAGS if task == "tagging" else toys.LABELS)))
        settings["label2id"] = {label: number for number, label in settings["id2label"].items()}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **(settings | changes))
    model = getattr(transformers, HEADS[task]).from_config(config)
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.1 * torch.randn_like(weight)
    return model.eval().requires_grad_(False), words


def save(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return str(folder)


def _numbered(pieces):
    return {piece: id_ for id_, piece in enumerate(pieces)}


@cache
def _byte_pairs():
    built = Tokenizer(models.BPE())
    built.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=600, initial_alphabet=alphabet, show_progress=False)
    built.train_from_iterator([text for text, _ in toys.sentences(200, seed=0)], trainer)
    model = json.loads(built.to_str())["model"]
    return sorted(model["vocab"], key=model["vocab"].get), [tuple(merge) for merge in model["merges"]]
