import string

import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from compress.errors import DecoctError
from compress.vocabulary.tokens import plain, whole_words
from compress.vocabulary.trimming import COMPULSORY_CHARACTERS, Vocabulary

pytestmark = pytest.mark.slow

SENTENCES = [
    "the film is a quiet triumph",
    "the plot is dull and the acting is wooden",
    "the café scenes are wonderful , the ending is not",
]
# In the tokenizer, but not in the text that is counted.
RARE = "zebras juggle quixotic xylophones"
# Numbered last, as RoBERTa's mask is, so that trimming has to move them.
SPECIAL = ["[PAD]", "[CLS]", "[SEP]"]
TEMPLATE = {"single": "[CLS] $A [SEP]", "pair": "[CLS] $A [SEP] $B:1 [SEP]:1"}


def corpus():
    # Unigram learns only what several distinct words share.
    words = " ".join([*SENTENCES, RARE]).split()
    endings = [word + ending for word in words for ending in ".,!"]
    return [*SENTENCES, RARE, *endings] * 5 + [f"{char} a{char}" for char in string.printable.strip()]


def wordpiece():
    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=False)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    trainer = trainers.WordPieceTrainer(vocab_size=500, special_tokens=["[UNK]"], show_progress=False)
    tokenizer.train_from_iterator(corpus(), trainer)
    tokenizer.post_processor = processors.BertProcessing(*reversed(add_special(tokenizer)))
    return tokenizer


def bpe():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=500, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(corpus(), trainer)
    wrap = processors.RobertaProcessing(*reversed(add_special(tokenizer)))
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), wrap])
    return tokenizer


def unigram():
    tokenizer = Tokenizer(models.Unigram())
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    trainer = trainers.UnigramTrainer(
        vocab_size=500, special_tokens=["[UNK]"], unk_token="[UNK]", show_progress=False
    )
    tokenizer.train_from_iterator(corpus(), trainer)
    tokenizer.post_processor = processors.TemplateProcessing(
        **TEMPLATE, special_tokens=add_special(tokenizer)
    )
    return tokenizer


def add_special(tokenizer):
    tokenizer.add_special_tokens(SPECIAL)
    return [(token, tokenizer.token_to_id(token)) for token in ("[CLS]", "[SEP]")]


def listed_wordpiece(pieces):
    vocab = {piece: id_ for id_, piece in enumerate(["[UNK]", *pieces])}
    tokenizer = Tokenizer(models.WordPiece(vocab, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    return tokenizer


def vocabulary_of(tokenizer, texts=SENTENCES):
    ids = [id_ for encoding in plain(tokenizer).encode_batch(texts) for id_ in encoding.ids]
    return Vocabulary(
        tokenizer, np.bincount(np.array(ids, dtype=np.int64), minlength=tokenizer.get_vocab_size())
    )


def size_with(vocabulary, ids):
    """The least size that keeps all these ids."""
    return max(vocabulary.smallest, int(np.flatnonzero(np.isin(vocabulary.ranked, ids)).max()) + 1)


@pytest.fixture(scope="module", params=[wordpiece, bpe, unigram])
def source(request):
    return request.param()


def test_every_size_is_a_valid_vocabulary(source):
    vocabulary = vocabulary_of(source)
    assert sorted(vocabulary.ranked) == list(range(source.get_vocab_size()))
    assert vocabulary.smallest < vocabulary.largest
    for size in range(vocabulary.smallest, vocabulary.largest + 1):
        trimmed, kept = vocabulary.trim(size, 512)
        assert trimmed.get_vocab() == {source.id_to_token(old): new for new, old in enumerate(kept.tolist())}
        assert len(kept) == size
        encoding = trimmed.encode(f"{RARE} café {string.ascii_letters} 1234567890 {string.punctuation}")
        assert trimmed.token_to_id("[UNK]") not in encoding.ids


def test_text_whose_tokens_are_kept_splits_as_before(source):
    vocabulary = vocabulary_of(source)
    before = [encoding.ids for encoding in source.encode_batch(SENTENCES)]
    size = size_with(vocabulary, np.concatenate(before))
    trimmed, kept = vocabulary.trim(size, 64)
    assert size < vocabulary.largest
    assert [kept[encoding.ids].tolist() for encoding in trimmed.encode_batch(SENTENCES)] == before


def test_a_dropped_word_splits_into_kept_pieces(source):
    vocabulary = vocabulary_of(source)
    trimmed, _ = vocabulary.trim(vocabulary.smallest, 64)
    before, after = (each.encode(" xylophones", add_special_tokens=False) for each in (source, trimmed))
    assert len(after) > len(before)
    assert "".join(token.lstrip("#Ġ▁") for token in after.tokens) == "xylophones"


def test_frequent_words_outrank_rare_ones(source):
    vocabulary = vocabulary_of(source)
    ids = {word: id_ for id_, word in whole_words(source).items()}
    the, triumph, unseen = (size_with(vocabulary, [ids[word]]) for word in ("the", "triumph", "quixotic"))
    assert the < triumph < unseen


def test_special_ids_are_remapped(source):
    vocabulary = vocabulary_of(source)
    trimmed, kept = vocabulary.trim(vocabulary.smallest, 64)
    before, after = source.encode("a [PAD]", "b"), trimmed.encode("a [PAD]", "b")
    assert after.ids[0] == trimmed.token_to_id("[CLS]") != before.ids[0]
    assert after.ids[-1] == trimmed.token_to_id("[SEP]") != before.ids[-1]
    assert [source.id_to_token(old) for old in kept[after.ids].tolist()] == after.tokens
    assert "[PAD]" in after.tokens
    assert after.type_ids[-1] == before.type_ids[-1]


def test_an_added_word_is_kept_only_if_it_earns_its_place(source):
    tokenizer = plain(source)
    tokenizer.add_tokens(["unseenword", "seenword"])
    vocabulary = vocabulary_of(tokenizer, ["seenword"])
    old = tokenizer.token_to_id("seenword")
    trimmed, kept = vocabulary.trim(size_with(vocabulary, [old]), 64)
    assert kept[trimmed.encode("seenword", add_special_tokens=False).ids].tolist() == [old]
    assert trimmed.token_to_id("unseenword") is None


def test_file_bytes_is_the_size_on_disk(source, tmp_path):
    vocabulary, path = vocabulary_of(source), tmp_path / "tokenizer.json"
    for size in (vocabulary.smallest, vocabulary.largest):
        trimmed, _ = vocabulary.trim(size, 64)
        trimmed.save(str(path), pretty=False)
        assert len(vocabulary.trim(size, 64)[0].to_str().encode()) == path.stat().st_size
        assert Tokenizer.from_file(str(path)).encode(RARE).ids == trimmed.encode(RARE).ids


def test_earlier_padding_and_truncation_are_forgotten(source):
    used = plain(source, max_length=4)
    used.enable_padding(length=50)
    vocabulary = vocabulary_of(used)
    trimmed, _ = vocabulary.trim(vocabulary.largest, 8)
    assert trimmed.encode("the").tokens == source.encode("the").tokens
    long = trimmed.encode("the film " * 20)
    assert (len(long), long.tokens[-1]) == (8, "[SEP]")
    assert plain(used).encode(RARE).ids == source.encode(RARE).ids
    assert whole_words(used) == whole_words(source)
    assert (used.padding["length"], used.truncation["max_length"]) == (50, 4)


def test_whole_words_are_single_tokens_in_running_text(source):
    words = whole_words(source)
    assert {"the", "café", "triumph"} <= set(words.values())
    for id_, word in words.items():
        assert word.isalpha()
        assert source.encode(f" {word}", add_special_tokens=False).ids == [id_]


def test_no_text_still_gives_a_vocabulary(source):
    vocabulary = vocabulary_of(source, [])
    trimmed, _ = vocabulary.trim(vocabulary.smallest, 64)
    assert trimmed.token_to_id("[UNK]") not in trimmed.encode(RARE).ids


def test_an_impossible_size_names_the_range(source):
    vocabulary = vocabulary_of(source)
    for size in (vocabulary.smallest - 1, source.get_vocab_size() + 1):
        with pytest.raises(DecoctError, match=f"from {vocabulary.smallest} to {source.get_vocab_size()}"):
            vocabulary.trim(size, 64)


def test_the_smallest_bpe_loses_no_text():
    vocabulary, text = vocabulary_of(bpe()), "naïve 中文 😀\tзебра"
    trimmed, _ = vocabulary.trim(vocabulary.smallest, 64)
    assert vocabulary.smallest == 256 + len(SPECIAL)
    assert trimmed.decode(trimmed.encode(text).ids) == text


def test_placeholders_come_last():
    vocabulary = vocabulary_of(listed_wordpiece(["[unused0]", "[unused1]", "a", "##a", "word"]), ["a"])
    assert vocabulary.ranked[vocabulary.largest :].tolist() == [1, 2]


def test_thousands_of_characters_are_not_all_compulsory():
    characters = [chr(0x4E00 + offset) for offset in range(2000)]
    tokenizer = listed_wordpiece([*characters, *(f"##{char}" for char in characters)])
    vocabulary = vocabulary_of(tokenizer, ["".join(characters), characters[-1]])
    assert vocabulary.smallest == 1 + COMPULSORY_CHARACTERS
    assert characters[-1] in vocabulary.trim(vocabulary.smallest, 64)[0].get_vocab()
    # BERT splits these characters apart, so no text produces their `##` forms.
    assert set(vocabulary.trim(2001, 64)[0].get_vocab()) == {"[UNK]", *characters}


@pytest.mark.parametrize(
    ("model", "kind"),
    [(models.WordLevel({"a": 0}, "a"), "WordLevel"), (models.BPE({"a": 0}, []), "BPE over characters")],
)
def test_other_tokenizers_are_refused(model, kind):
    with pytest.raises(DecoctError, match=f"is {kind}, which cannot be trimmed"):
        Vocabulary(Tokenizer(model), np.ones(1))


@pytest.mark.hub
def test_distilbert(tmp_path):
    from transformers import AutoTokenizer

    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    source = AutoTokenizer.from_pretrained(name).backend_tokenizer
    vocabulary = vocabulary_of(source)
    trimmed, kept = vocabulary.trim(2000, 64)

    assert kept[trimmed.encode(SENTENCES[0]).ids].tolist() == source.encode(SENTENCES[0]).ids
    assert source.encode("Masterpiece").tokens == ["[CLS]", "masterpiece", "[SEP]"]
    encoding = trimmed.encode("Masterpiece")
    assert len(encoding) > 3
    assert "".join(token.removeprefix("##") for token in encoding.tokens[1:-1]) == "masterpiece"
    assert [trimmed.token_to_id(token) for token in ("[PAD]", "[UNK]", "[CLS]", "[SEP]")] == [0, 1, 2, 3]
    assert (encoding.ids[0], encoding.ids[-1]) == (2, 3)
    assert "[UNK]" not in trimmed.encode("“Straße” – it’s £5, or €6…").tokens
    assert vocabulary.largest == 30522 - 994  # The rest are [unused0] to [unused993].

    trimmed.save(str(tmp_path / "tokenizer.json"), pretty=False)
    assert len(vocabulary.trim(2000, 64)[0].to_str().encode()) == (tmp_path / "tokenizer.json").stat().st_size
