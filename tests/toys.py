"""A toy language, and tiny models of it, built in the tests."""

import random
import string

import torch
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

SST2_TEACHER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
# Not in sort order, so that matching labels by sorting them would show.
LABELS = ("POSITIVE", "NEGATIVE")
GOOD = ["good", "great", "fine", "lovely", "warm", "bright", "clever", "moving"]
BAD = ["bad", "awful", "dull", "poor", "cold", "silly", "slow", "empty"]
NOUNS = [
    "film",
    "plot",
    "cast",
    "story",
    "score",
    "script",
    "ending",
    "scene",
    "actor",
    "play",
    "book",
    "song",
]
FILLERS = ["very", "quite", "rather", "truly", "often", "always", "mostly", "simply", "so", "too"]


def sentences(count, seed):
    """Distinct (text, label) pairs, in which the adjectives decide the label."""
    rng, rows = random.Random(seed), {}
    while len(rows) < count:
        label = rng.choice(LABELS)
        adjectives = GOOD if label == "POSITIVE" else BAD
        clauses = [
            " ".join(
                [
                    "the",
                    rng.choice(NOUNS),
                    "is",
                    *rng.sample(FILLERS, rng.randint(0, 2)),
                    rng.choice(adjectives),
                ]
            )
            for _ in range(rng.randint(1, 3))
        ]
        rows[" , and ".join(clauses)] = label
    return list(rows.items())


def tokenizer():
    characters = string.ascii_lowercase + string.digits
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.punctuation, *characters]
    pieces += [f"##{character}" for character in characters]
    pieces += ["the", "is", "and", *GOOD, *BAD, *NOUNS, *FILLERS]
    pieces += [a + b + c for a in "bdkz" for b in "aeiou" for c in "jqvxz"]
    built = Tokenizer(models.WordPiece({piece: id_ for id_, piece in enumerate(pieces)}, unk_token="[UNK]"))
    built.add_special_tokens(pieces[:5])
    built.normalizer = normalizers.BertNormalizer()
    built.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    built.post_processor = processors.TemplateProcessing(
        single="[CLS] $A [SEP]",
        pair="[CLS] $A [SEP] $B:1 [SEP]:1",
        special_tokens=[("[CLS]", 2), ("[SEP]", 3)],
    )
    built.decoder = decoders.WordPiece()
    return built


def transformers_model(family="bert", head="AutoModelForSequenceClassification", **changes):
    """Random weights, large enough that a mistake in any of them shows in the outputs."""
    import transformers

    settings = {
        "vocab_size": tokenizer().get_vocab_size(),
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "hidden_dim" if family == "distilbert" else "intermediate_size": 48,
        "max_position_embeddings": 64,
        "pad_token_id": 0,
        "id2label": dict(enumerate(LABELS)),
    }
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **(settings | changes))
    model = getattr(transformers, head).from_config(config)
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.1 * torch.randn_like(weight)
    return model.eval()


def save_pretrained(model, folder):
    from transformers import PreTrainedTokenizerFast

    model.save_pretrained(folder)
    special = {"pad_token": "[PAD]", "unk_token": "[UNK]", "cls_token": "[CLS]", "sep_token": "[SEP]"}
    PreTrainedTokenizerFast(tokenizer_object=tokenizer(), **special).save_pretrained(folder)
    return str(folder)


def trained_teacher(folder):
    model, encoder = transformers_model().train(), tokenizer()
    encoder.enable_padding()
    rows = sentences(3200, seed=99)
    optimiser = torch.optim.AdamW(model.parameters(), 3e-3)
    for start in range(0, len(rows), 32):
        texts, labels = zip(*rows[start : start + 32], strict=True)
        ids = torch.tensor([encoding.ids for encoding in encoder.encode_batch(list(texts))])
        gold = torch.tensor([LABELS.index(label) for label in labels])
        model(input_ids=ids, attention_mask=ids != 0, labels=gold).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    return save_pretrained(model.eval(), folder)


def padded_ids(vocab_size, lengths=(9, 4, 1, 7), pad_id=0):
    generator = torch.Generator().manual_seed(0)
    mask = (torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]).long()
    ids = torch.randint(5, vocab_size, mask.shape, generator=generator)
    return ids.masked_fill(mask == 0, pad_id), mask


def quick(changes=None):
    """Recipe settings for a run of a few seconds."""
    settings = {
        "student.preset": "nano",
        "student.depth": 2,
        "teacher.components": 8,
        "transfer.augmented": 300,
        "training.epochs": 4,
        "tracking.enabled": False,
    }
    return settings | (changes or {})
