"""decoct's answers against those of transformers, sentence-transformers, PEFT and SetFit themselves."""

import copy
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Dropout, LayerNorm, Normalize, Pooling
from setfit import SetFitHead, SetFitModel
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from torch import nn

import decoct
from compress.runtime.classifier import sigmoid
from compress.runtime.predictor import softmax
from compress.vocabulary.tokens import plain
from distill.data.batches import batch_inputs
from distill.data.tokens import Ragged, encode
from distill.teachers.backbone import load_backbone, torch_predictor
from distill.teachers.generation_labeller import GenerationLabeller
from distill.teachers.task_detection import task_and_pairs
from tests import families, toy_generators, toys
from tests import saved_models as saved
from tests.saved_models import LONG, PAIRS, TEXTS, edit

pytestmark = pytest.mark.slow

CPU = torch.device("cpu")
PROMPTED = {"prompts": {"query": "so very: ", "document": "too: "}, "default_prompt_name": "query"}


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, atol=2e-4, rtol=1e-4)


def predictors(name, task=None, prefix=None):
    """The teacher and, if it can be one, the student with its weights that pruning starts from."""
    teacher = load_backbone(name, task, prefix=prefix)
    yield teacher.predictor()
    if student := teacher.as_student():
        tokenizer = plain(teacher.tokenizer, teacher.max_length)
        yield torch_predictor(student, tokenizer, teacher.labels, either=True)


def scores(predictor, texts):
    return [answer["score"] for answer in predictor.predict(texts)]


def piped(name, texts, **options):
    rows = [text if isinstance(text, str) else {"text": text[0], "text_pair": text[1]} for text in texts]
    return transformers.pipeline("text-classification", name, device="cpu")(rows, truncation=True, **options)


def sharded(folder):
    model, tokenizer = families.build("bert")
    model.save_pretrained(folder, max_shard_size="20KB")
    return families.save(folder, tokenizer)


def changed(file, family="bert", labels=None, **changes):
    def build(folder):
        name = saved.classifier(folder, family, labels=labels)
        edit(folder / file, **changes)
        return name

    return build


def with_tokens(folder, *special, words=()):
    model, tokenizer = families.build("bert")
    tokenizer.add_tokens(list(words))
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    tokenizer.add_tokens(list(special), special_tokens=True)
    return families.save(folder, model, tokenizer)


TOKENIZER = "tokenizer_config.json"
CLASSIFIERS = {
    "pickled weights": lambda folder: saved.as_pickle(saved.classifier(folder)),
    "shards": sharded,
    "no architectures": changed("config.json", architectures=...),
    "one logit": changed("config.json", labels=["toxic"]),
    "one number": changed("config.json", labels=["stars"], problem_type="regression"),
    "several labels": changed("config.json", problem_type="multi_label_classification"),
    "labels out of order": changed("config.json", id2label={"1": "a", "0": "b"}, label2id={"a": 0, "b": 1}),
    "cased": changed(TOKENIZER, do_lower_case=False),
    "a space first": changed(TOKENIZER, "roberta", add_prefix_space=True),
    "padded on the left": changed(TOKENIZER, padding_side="left"),
    "no segment ids": changed(TOKENIZER, model_input_names=["input_ids", "attention_mask"]),
    "added words": lambda folder: with_tokens(folder, words=["very good", "zoe"]),
    "a special token with no row": lambda folder: with_tokens(folder, "<spare>"),
}


@pytest.mark.parametrize("case", CLASSIFIERS)
def test_a_classifier_answers_as_transformers_pipeline(case, tmp_path):
    name = CLASSIFIERS[case](tmp_path)
    expected = piped(name, TEXTS + PAIRS)

    for predictor in predictors(name):
        answers = predictor.predict(TEXTS) + predictor.predict(PAIRS)
        assert_close([each["score"] for each in answers], [each["score"] for each in expected])
        if predictor.task.name != "regression":
            assert [each["label"] for each in answers] == [each["label"] for each in expected]


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_teacher_cuts_the_side_that_its_tokenizer_does(side, tmp_path):
    name = changed(TOKENIZER, truncation_side=side, model_max_length=12)(tmp_path)
    teacher = load_backbone(name)
    expected = transformers.AutoTokenizer.from_pretrained(name)(LONG, truncation=True)["input_ids"]

    assert plain(teacher.tokenizer, teacher.max_length).encode(LONG).ids == expected


def test_one_logit_is_also_a_classifier_of_no_and_yes(tmp_path):
    name = saved.classifier(tmp_path, labels=["toxic"])
    expected = [each["score"] for each in piped(name, TEXTS)]

    for predictor in predictors(name, "classification"):
        assert predictor.labels == ("not toxic", "toxic")
        assert_close(softmax(predictor.logits(TEXTS))[:, 1], expected)
    assert_close(scores(decoct.load(name, task="multi-label"), TEXTS), expected)


@pytest.mark.parametrize("wrapper", ["_orig_mod.", "module."])
def test_weights_that_were_saved_inside_a_wrapper_are_found(wrapper, tmp_path):
    expected = [each["score"] for each in piped(saved.classifier(tmp_path), TEXTS)]

    name = saved.as_pickle(tmp_path, lambda key: wrapper + key)

    assert_close(scores(decoct.load(name), TEXTS), expected)


def pooled(*modes, include_prompt=True, **options):
    return lambda folder: saved.embedder(folder, [Pooling(32, modes, include_prompt)], **options)


def in_a_subfolder(folder):
    """As sentence-transformers saved its first models, with flags for the pooling."""
    saved.embedder(folder)
    (inner := folder / "0_Transformer").mkdir()
    for pattern in ("config.json", "model.*", "tokenizer*"):
        for file in folder.glob(pattern):
            file.rename(inner / file.name)
    (folder / "sentence_bert_config.json").unlink()
    edit(inner / "sentence_roberta_config.json", max_seq_length=9, do_lower_case=False)
    modules = json.loads((folder / "modules.json").read_text())
    modules[0]["path"] = inner.name
    (folder / "modules.json").write_text(json.dumps(modules))
    flags = {
        "pooling_mode_mean_tokens": True,
        "pooling_mode_cls_token": True,
        "pooling_mode_max_tokens": False,
    }
    edit(folder / "1_Pooling/config.json", pooling_mode=..., **flags)
    return str(folder)


def with_input_settings(family="bert", limit=None, **settings):
    def build(folder):
        name = saved.embedder(folder, family=family)
        edit(folder / "sentence_bert_config.json", **settings)
        edit(folder / TOKENIZER, **({"model_max_length": limit} if limit else {}))
        return name

    return build


def cut_on_the_left(folder):
    name = saved.embedder(folder, **PROMPTED)
    edit(folder / TOKENIZER, truncation_side="left", model_max_length=12)
    return name


def layers():
    return [
        Pooling(32),
        Normalize(),
        Dense(32, 16, bias=False, activation_function=nn.GELU(), use_residual=True),
        Dropout(),
        saved.shaken(LayerNorm(16)),
        Dense(16, 16, use_residual=True),
    ]


EMBEDDERS = {
    "every pooling": pooled(*Pooling.POOLING_MODES),
    "every pooling, without the prompt": pooled(*Pooling.POOLING_MODES, include_prompt=False, **PROMPTED),
    "a prompt": pooled("mean", **PROMPTED),
    "a prompt in byte pairs": pooled("mean", family="roberta", **PROMPTED),
    "a prompt in pieces": pooled("cls", family="xlm-roberta", **PROMPTED),
    "a prompt that joins the text": pooled("max", prompts={"a": "(so) the.film"}, default_prompt_name="a"),
    "a decoder": pooled("lasttoken", family="roberta", prompts={"a": "Do:\nso:"}, default_prompt_name="a"),
    "no default prompt": pooled("mean", prompts=PROMPTED["prompts"]),
    "a prompt that is cut": cut_on_the_left,
    "fewer dimensions": pooled("mean", truncate_dim=7),
    "fewer after normalising": lambda folder: saved.embedder(
        folder, [Pooling(32), Normalize()], truncate_dim=7
    ),
    "pickled layers": lambda folder: saved.embedder(folder, layers(), safe=False),
    "an old layout": in_a_subfolder,
    "lower case": with_input_settings("roberta", do_lower_case=True),
    "longer than its tokenizer": with_input_settings(limit=8, max_seq_length=20),
    "a length for the call": with_input_settings(processing_kwargs={"text": {"max_length": 9}}),
    **{name: pooled("mean", similarity_fn_name=name) for name in ("dot", "euclidean", "manhattan")},
}


@pytest.mark.parametrize("case", EMBEDDERS)
def test_an_embedder_answers_as_sentence_transformers(case, tmp_path):
    name, texts = EMBEDDERS[case](tmp_path / "model"), [*TEXTS, LONG]
    library = SentenceTransformer(name, device="cpu")
    expected = library.encode(texts, batch_size=1)
    similarities = library.similarity_pairwise(expected[:2], expected[2:4])

    for predictor in predictors(name):
        assert_close(predictor.embed(texts), expected)
        assert_close(scores(predictor, list(zip(texts[:2], texts[2:4], strict=True))), similarities)


def test_padding_changes_no_pooling(tmp_path):
    name = EMBEDDERS["every pooling, without the prompt"](tmp_path / "model")
    teacher = load_backbone(name)

    ids, mask, _ = batch_inputs(encode(teacher.tokenizer, TEXTS), np.arange(len(TEXTS)), CPU)

    assert_close(teacher.network(ids, mask).logits, SentenceTransformer(name, device="cpu").encode(TEXTS))


@pytest.mark.parametrize("prompt", ["too: ", ""])
def test_a_prefix_replaces_the_default_prompt(prompt, tmp_path):
    name = saved.embedder(tmp_path / "model", **PROMPTED)
    expected = SentenceTransformer(name, device="cpu").encode(TEXTS, prompt=prompt)

    for predictor in predictors(name, prefix=prompt):
        assert_close(predictor.embed(TEXTS), expected)


def with_a_pooled_head(folder):
    encoder = saved.sentence_model(folder)[0]
    modules = [
        encoder,
        Pooling(32, "cls"),
        Dense(32, 8),
        Dense(8, 1, True, None, module_output_name="scores"),
    ]
    CrossEncoder(modules=modules, device="cpu").save(str(folder), create_model_card=False)
    return str(folder)


IDENTITY = "torch.nn.modules.linear.Identity"
CROSS_ENCODERS = {
    "a sigmoid": saved.cross_encoder,
    "no activation": lambda folder: saved.cross_encoder(folder, activation_fn=nn.Identity()),
    "a length": lambda folder: saved.cross_encoder(folder, max_length=30),
    "its own modules": with_a_pooled_head,
    "version 3": changed("config.json", labels=["a"], sbert_ce_default_activation_function=IDENTITY),
    "version 4": changed("config.json", labels=["a"], sentence_transformers={"activation_fn": IDENTITY}),
    "trained as a regression": changed(
        "config.json", labels=["a"], problem_type="regression", sentence_transformers={"version": "4.1.0"}
    ),
}


@pytest.mark.parametrize("case", CROSS_ENCODERS)
def test_a_cross_encoder_answers_as_sentence_transformers(case, tmp_path):
    name = CROSS_ENCODERS[case](tmp_path / "model")
    library = CrossEncoder(name, device="cpu")
    expected = library.predict(PAIRS)

    assert task_and_pairs(name) == ("regression", True)
    for predictor in predictors(name):
        assert len(predictor.tokens([(LONG, LONG * 2)]).ids[0]) == library.max_seq_length
        assert_close(scores(predictor, PAIRS), expected)


def test_a_cross_encoder_with_a_sigmoid_for_each_label_is_multi_label(tmp_path):
    name = saved.cross_encoder(tmp_path / "model", ("a", "b", "c"), activation_fn=nn.Sigmoid())
    assert_close(scores(decoct.load(name), PAIRS), CrossEncoder(name, device="cpu").predict(PAIRS).max(1))


NAMES, SEVERAL = ["red", "green", "blue"], np.array([[n % 2, n % 3 == 0, n > 5] for n in range(12)], int)
SETFITS = {
    "two names": lambda: {"head": LogisticRegression(), "gold": ["no", "yes"] * 6},
    "names as objects": lambda: {"head": LogisticRegression(), "gold": np.array(NAMES * 4, object)},
    "numbers with names": lambda: {
        "head": LogisticRegression(C=100),
        "gold": [2, 0, 1] * 4,
        "labels": NAMES,
        "normalize_embeddings": True,
        "body": PROMPTED,
    },
    "one against the rest": lambda: {"head": OneVsRestClassifier(LogisticRegression()), "gold": SEVERAL},
    "several outputs": lambda: {"head": MultiOutputClassifier(LogisticRegression()), "gold": SEVERAL},
    "torch": lambda: {"head": SetFitHead(32, 3, temperature=0.5, device="cpu"), "labels": NAMES},
    "torch, several": lambda: {"head": SetFitHead(32, 3, bias=False, device="cpu", multitarget=True)},
}


@pytest.mark.parametrize("case", SETFITS)
@torch.no_grad()
def test_a_setfit_model_answers_as_setfit(case, tmp_path):
    name = saved.setfit(tmp_path / "model", **SETFITS[case]())
    library = SetFitModel.from_pretrained(name, device="cpu")
    vectors = library.encode(TEXTS)
    chosen, expected = library.model_head.predict(vectors), library.model_head.predict_proba(vectors)
    if isinstance(expected, list):
        expected = np.stack(expected, 1)[..., 1]

    for predictor in predictors(name):
        assert predictor.task.name == ("multi-label" if chosen.ndim == 2 else "classification")
        probabilities = (sigmoid if chosen.ndim == 2 else softmax)(predictor.logits(TEXTS))
        assert_close(probabilities, expected)
        if chosen.ndim == 1:
            labels = library.predict(TEXTS, as_numpy=True)
            assert [answer["label"] for answer in predictor.predict(TEXTS)] == list(labels)
    assert_close(decoct.load(name, task="embedding").embed(TEXTS), library.model_body.encode(TEXTS))


@pytest.mark.parametrize("protocol", [4, 5])
def test_a_setfit_head_may_be_a_plain_pickle(protocol, tmp_path):
    head = LogisticRegression()
    name = saved.setfit(tmp_path / "model", head, NAMES * 4)
    expected = decoct.load(name).predict(TEXTS)

    Path(name, "model_head.pkl").write_bytes(pickle.dumps(head, protocol))

    assert decoct.load(name).predict(TEXTS) == expected


LAYERS = {"target_modules": ["query", "value"], "task_type": "SEQ_CLS"}
ADAPTERS = {
    "LoRA": lambda: peft.LoraConfig(r=2, **LAYERS),
    "DoRA and rsLoRA": lambda: peft.LoraConfig(r=2, use_dora=True, use_rslora=True, bias="all", **LAYERS),
    "PiSSA": lambda: peft.LoraConfig(r=2, init_lora_weights="pissa", **LAYERS),
    "no task type": lambda: peft.LoraConfig(
        r=2, target_modules=["key", "word_embeddings"], modules_to_save=["classifier", "pooler"]
    ),
    "AdaLoRA": lambda: peft.AdaLoraConfig(init_r=2, target_r=2, total_step=10, **LAYERS),
    "IA3": lambda: peft.IA3Config(task_type="SEQ_CLS"),
    "LoHa": lambda: peft.LoHaConfig(r=2, **LAYERS),
    "LoKr": lambda: peft.LoKrConfig(r=2, **LAYERS),
    "OFT": lambda: peft.OFTConfig(oft_block_size=4, **LAYERS),
}


@torch.no_grad()
def logits_of(model, tokenizer, texts=TEXTS):
    return [model(**tokenizer(text, return_tensors="pt"))[0][0] for text in texts]


@pytest.mark.parametrize("case", ADAPTERS)
def test_an_adapter_answers_as_it_did_in_peft(case, tmp_path):
    base, name = saved.classifier(tmp_path / "base", task="base"), str(tmp_path / "adapter")
    trained = saved.adapted(name, base, "AutoModelForSequenceClassification", ADAPTERS[case](), num_labels=3)

    for predictor in predictors(name):
        assert_close(predictor.logits(TEXTS), torch.stack(logits_of(trained, families.tokenizer("bert"))))


def test_an_adapter_beside_a_whole_model_belongs_on_it(tmp_path):
    name = saved.classifier(tmp_path / "model")
    base = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    saved.adapted(name, name, "AutoModelForSequenceClassification", ADAPTERS["LoRA"]())
    # Not a pipeline, which in transformers 5.17 answers otherwise than PEFT.
    model = peft.PeftModel.from_pretrained(base, name).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    expected = [
        model(**tokenizer(text, return_tensors="pt")).logits.softmax(-1).max().item() for text in TEXTS
    ]
    edit(f"{name}/adapter_config.json", base_model_name_or_path="/somewhere/else")

    assert decoct.load(name).labels == toys.LABELS
    assert_close(scores(decoct.load(name), TEXTS), expected)


def test_an_adapter_brings_its_own_tokens(tmp_path):
    base, tokenizer = (
        saved.classifier(tmp_path / "base", "distilbert", "base"),
        families.tokenizer("distilbert"),
    )
    model = transformers.AutoModelForTokenClassification.from_pretrained(base, num_labels=3)
    tokenizer.add_tokens(["very good"])
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    config = peft.LoraConfig(r=2, target_modules=["q_lin"], task_type="TOKEN_CLS")
    trained = saved.shaken(peft.get_peft_model(model, config))
    teacher = load_backbone(families.save(tmp_path / "adapter", trained, tokenizer))
    ids = torch.tensor([teacher.tokenizer.encode(TEXTS[0]).ids])

    assert teacher.task.name == "tagging"
    assert_close(teacher.network(ids, torch.ones_like(ids)).logits[0], logits_of(trained, tokenizer)[0])


def test_an_adapter_on_an_embedder_keeps_its_pooling_and_prompt(tmp_path):
    base = saved.embedder(tmp_path / "base", [Pooling(32, "cls"), Normalize()], **PROMPTED)
    library = SentenceTransformer(base, device="cpu")
    library.add_adapter(peft.LoraConfig(r=2, target_modules=["value"]))
    saved.shaken(library).save(str(tmp_path / "whole"), create_model_card=False)
    shutil.copytree(
        tmp_path / "whole", tmp_path / "alone", ignore=lambda _, all: {n for n in all if "adapter" not in n}
    )

    for folder in ("whole", "alone"):
        assert_close(decoct.load(tmp_path / folder).embed(TEXTS), library.encode(TEXTS))


SOURCES = toy_generators.sources(2)


@torch.no_grad()
def generated(model, tokenizer, **options):
    texts = []
    for source in SOURCES:
        inputs = tokenizer(source, return_tensors="pt")
        ids = model.generate(**inputs, do_sample=False, **options)[0]
        new = ids if model.config.is_encoder_decoder else ids[inputs["input_ids"].shape[1] :]
        texts.append(tokenizer.decode(new, skip_special_tokens=True).strip())
    return texts


def written(predictor):
    return [answer["text"].strip() for answer in predictor.predict(SOURCES)]


@pytest.mark.parametrize("family", ["t5", "bart", "gpt2"])
def test_a_generator_follows_its_generation_config(family, tmp_path):
    model, tokenizer = toy_generators.save(family, tmp_path)
    task = "language-model" if family == "gpt2" else "translation"
    unruled = generated(model, tokenizer, max_new_tokens=10)
    words = model.generate(**tokenizer(SOURCES[0], return_tensors="pt"), max_new_tokens=10)[0, -6:].tolist()
    name, usual, end = str(tmp_path), model.generation_config, tokenizer.eos_token_id
    configs = [
        {"max_new_tokens": 10, "repetition_penalty": 1.7, "suppress_tokens": words[:1]},
        {"max_length": 18, "min_length": 12, "forced_eos_token_id": end, "sequence_bias": [[[end], 9.0]]},
        {"max_new_tokens": 10, "eos_token_id": [end, words[1]]},
        {"max_new_tokens": 8, "num_beams": 3, "length_penalty": 2.0, "bad_words_ids": [words[:2]]},
    ]
    for config in configs:
        model.generation_config = copy.deepcopy(usual)
        model.generation_config.update(**config)
        model.generation_config.save_pretrained(name)

        assert written(decoct.load(name, task=task)) == generated(model, tokenizer) != unruled
        if task == "translation":
            # As a teacher it writes greedily, and each token is recorded.
            teacher = load_backbone(name, task)
            rows = Ragged.of(teacher.predictor().tokens(SOURCES).ids)
            records = GenerationLabeller(teacher, CPU, 4, rows).label(rows, "")
            taught = [teacher.tokenizer.decode(ids).strip() for ids in records.tokens]
            assert taught == generated(model, tokenizer, num_beams=1)
            assert np.isfinite(records.values).all()


def test_an_adapted_language_model_goes_on_as_in_transformers(tmp_path):
    base, name = saved.generator(tmp_path / "base", "gpt2"), tmp_path / "adapter"
    config = peft.LoraConfig(r=2, task_type="CAUSAL_LM", fan_in_fan_out=True)
    trained = saved.adapted(name, base, "AutoModelForCausalLM", config)
    expected = generated(trained, toy_generators.tokenizer("gpt2"), max_new_tokens=8)

    assert written(decoct.load(name, max_new_tokens=8)) == expected
