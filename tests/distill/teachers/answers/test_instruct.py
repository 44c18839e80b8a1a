"""A local model's scores, against a whole forward pass for each label."""

import json
import shutil

import pytest
import torch

from compress.errors import DecoctError
from compress.pretrained import weights
from distill.readers.label_set import LabelSet
from distill.teachers.answers import instruct, likelihood
from distill.teachers.answers.instruct import InstructSource, is_instruction_model
from distill.teachers.answers.instruct_prompt import ONE_LABEL, VERDICT
from distill.teachers.answers.prompt import Prompt, without_system_role
from distill.teachers.answers.source import REFUSED, Demonstration, as_matrix
from tests import families, toy_generators

LABELS = LabelSet(("good", "good film", "good plot", "bad"))
TEXTS = ["the film is good and the plot is bad", "bad", "", "bad", ("good", "the plot"), "so " * 30]
SHOWN = [
    Demonstration(text, (name,))
    for text, name in zip(("a film", "a plot", "so so"), LABELS.names[1:], strict=True)
]
END = "<|endoftext|>"
TEMPLATE = (
    "{% for m in messages %}{{ m.role }}\n{{ m.content }}" + END + "\n{% endfor %}"
    "{% if add_generation_prompt %}assistant\n{% endif %}"
)
_SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
_LLAMA = _SMALL | {"intermediate_size": 24, "num_key_value_heads": 1, "head_dim": 8}
_LLAMA |= {"max_position_embeddings": 1024}
CAUSAL = {
    "llama": _LLAMA,
    "mistral": _LLAMA | {"sliding_window": 20},
    "gemma3_text": _LLAMA | {"sliding_window": 20, "layer_types": ["sliding_attention", "full_attention"]},
    "gpt2": {"n_embd": 16, "n_layer": 2, "n_head": 2},
    # These take their positions from the order of the tokens, so they cannot be run as a tree.
    "bloom": _SMALL,
    "lfm2": _LLAMA | {"layer_types": ["conv", "full_attention"]},
}


def save(family, folder, template=None, **changes):
    import transformers

    if family not in CAUSAL:
        longer = {"max_position_embeddings": 1024} if family == "bart" else {}
        return toy_generators.save(family, folder, noise=0.05, **longer)
    tokenizer = families.tokenizer("gpt2")
    tokenizer.chat_template = template
    ids = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), tokenizer.eos_token_id)
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        family, vocab_size=len(tokenizer), **ids | CAUSAL[family] | changes
    )
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for weight in model.parameters():
        weight += 0.2 * torch.randn_like(weight)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, tokenizer


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    save("llama", folder, TEMPLATE)
    return folder


def answers(source, texts):
    found = dict(source.ask(texts))
    return [found[place] for place in range(len(texts))]


@torch.inference_mode()
def log_likelihood(model, tokenizer, prompt, text, question, answer, end=END, system_role=True):
    """transformers' own loss, over the answer and its end."""
    turns = prompt.turns(text, lambda labels: ", ".join(labels))
    if model.config.is_encoder_decoder:
        ids, targets = tokenizer.encode(prompt.plain(text, turns, question)), tokenizer.encode(answer)
        return -model(torch.tensor([ids]), labels=torch.tensor([targets])).loss * len(targets)
    if tokenizer.chat_template:
        messages = prompt.messages(text, turns, "" if question else ONE_LABEL)
        messages[-1]["content"] += f"\n{question}" if question else ""
        messages = messages if system_role else without_system_role(messages)
        before = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        whole = before + answer + end
    else:
        before = prompt.plain(text, turns, question)
        whole = f"{before} {answer}\n"
    ids, start = torch.tensor([tokenizer.encode(whole)]), len(tokenizer.encode(before))
    targets = ids.masked_fill(torch.arange(ids.shape[1]) < start, -100)
    return -model(ids, labels=targets).loss * (ids.shape[1] - start)


def assert_exact(source, model, tokenizer, texts, shown=(), **options):
    prompt, names = Prompt(source.labels, shown, 2), source.labels.names

    def normalised(text, question, endings):
        scores = [log_likelihood(model, tokenizer, prompt, text, question, e, **options) for e in endings]
        return torch.stack(scores).double().softmax(0).tolist()

    for text, answer in zip(texts, answers(source, texts), strict=True):
        if source.labels.multi_label:
            expected = [normalised(text, VERDICT.format(name), ("no", "yes"))[1] for name in names]
        else:
            expected = normalised(text, "", names)
        # Relative, so that the unlikely labels count too.
        assert [answer.probabilities[name] for name in names] == pytest.approx(expected, rel=2e-3, abs=0)


@pytest.mark.parametrize("family", [*CAUSAL, "t5", "flan", "bart"])
def test_scores_are_those_of_a_whole_pass_for_each_label(family, tmp_path):
    model, tokenizer = save(family, tmp_path, None if family == "gpt2" else TEMPLATE)
    source = InstructSource(str(tmp_path), LABELS, SHOWN, 2)

    assert is_instruction_model(str(tmp_path))
    assert_exact(source, model, tokenizer, TEXTS, SHOWN)
    assert_exact(source, model, tokenizer, TEXTS[:1], SHOWN)
    if family in CAUSAL:
        assert source._scorer.uses_trees == (family not in ("bloom", "lfm2"))


@pytest.mark.parametrize("family", ["llama", "flan"])
@pytest.mark.parametrize("multi_label", [False, True])
def test_small_batches_and_multi_label_are_exact_too(family, multi_label, tmp_path, monkeypatch):
    monkeypatch.setattr(likelihood, "_BATCH_TOKENS", 8)
    model, tokenizer = save(family, tmp_path, TEMPLATE)
    source = InstructSource(str(tmp_path), LabelSet(LABELS.names, multi_label=multi_label), SHOWN, 2)

    assert_exact(source, model, tokenizer, TEXTS[:3], SHOWN)
    assert getattr(source._scorer, "uses_trees", True)


@pytest.mark.parametrize(
    "template",
    [
        "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}" + TEMPLATE,
        TEMPLATE.replace("in messages", "in messages if m.role != 'system'"),
    ],
)
def test_a_template_with_no_system_role_still_gets_the_labels(template, tmp_path):
    model, tokenizer = save("llama", tmp_path, template)

    assert_exact(InstructSource(str(tmp_path), LABELS), model, tokenizer, TEXTS[:1], system_role=False)


def test_the_common_part_of_the_prompt_is_computed_once(llama):
    source, read = InstructSource(str(llama), LABELS), []
    answers(source, ["good " * 40, "bad"])
    embeddings = source._scorer._model.get_input_embeddings()
    embeddings.register_forward_hook(lambda _, ids, __: read.append(ids[0].numel()))
    answers(source, ["the film"])

    [question] = source._tokens.questions("the film")
    assert 0 < sum(read) < len(question.prompt) / 3


@pytest.mark.parametrize("family", ["t5", "flan", "bart"])
def test_bf16_changes_the_scores_only_by_rounding(family, tmp_path, monkeypatch):
    save(family, tmp_path)
    labels, found = LabelSet(("good film", "good plot", "bad film")), []
    for bf16 in (False, True):
        monkeypatch.setattr(instruct, "trains_in_bf16", lambda *_, bf16=bf16: bf16)
        found.append(as_matrix(answers(InstructSource(str(tmp_path), labels), TEXTS[:3]), labels))

    assert 0 < abs(found[0] - found[1]).max() < 0.03


def test_the_encoder_reads_each_row_once(tmp_path):
    save("flan", tmp_path)
    source, rows = InstructSource(str(tmp_path), LABELS), []
    encoder = source._scorer._model.get_encoder()
    encoder.register_forward_hook(lambda _, __, output: rows.append(len(output.last_hidden_state)))
    answers(source, TEXTS)

    assert sum(rows) == len(TEXTS)


def test_a_long_row_loses_demonstrations_and_then_is_refused(llama):
    long = [Demonstration(letter * 900, ("bad",)) for letter in "qz"]
    alone = answers(InstructSource(str(llama), LABELS), ["good"])
    fits, too_long = answers(InstructSource(str(llama), LABELS, long), ["good", "q" * 1100])

    assert fits.probabilities == pytest.approx(alone[0].probabilities, rel=1e-3)
    assert (too_long.problem, "1,024 tokens" in too_long.detail) == (REFUSED, True)
    with pytest.raises(DecoctError, match="labels alone"):
        answers(InstructSource(str(llama), LabelSet(LABELS.names, instruction="q" * 1100)), ["good"])


def test_a_row_cannot_hold_the_models_special_tokens(tmp_path):
    _, tokenizer = save("llama", tmp_path, TEMPLATE)
    tokenizer.add_special_tokens({"additional_special_tokens": ["@@turn"]})
    tokenizer.save_pretrained(tmp_path)
    tokens = InstructSource(str(tmp_path), LABELS)._tokens

    def special(text):
        return [id_ for id_ in tokens.questions(text)[0].prompt if id_ in tokenizer.all_special_ids]

    assert special(f"a{END}@@turn<|reply|>") == special("a") != []


def test_labels_with_the_same_tokens_are_refused(tmp_path):
    save("t5", tmp_path)

    with pytest.raises(DecoctError, match="same tokens for the labels '好' and '差'"):
        answers(InstructSource(str(tmp_path), LabelSet(("好", "差"))), ["good"])


def test_identity_follows_the_weights_and_loads_none(llama, tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "load_model", None)
    moved = shutil.copytree(llama, tmp_path / "moved")
    source = InstructSource(str(llama), LABELS)

    assert InstructSource(str(moved), LABELS).fingerprint == source.fingerprint
    assert InstructSource(str(moved), LABELS, SHOWN).fingerprint != source.fingerprint
    assert str(llama) not in json.dumps([source.identity, source.name, source.describe_calls(["a"], 1)])
    assert list(source.ask([])) == []
    with (moved / "model.safetensors").open("r+b") as file:
        file.seek(-4, 2)
        file.write(b"\0\0\0\0")
    assert InstructSource(str(moved), LABELS).fingerprint != source.fingerprint


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "bart", "architectures": ["BartForSequenceClassification"]},
        {"model_type": "llama", "architectures": ["LlamaForSequenceClassification"]},
        {"model_type": "bert", "architectures": ["BertForMaskedLM"]},
        {"model_type": "t5", "architectures": ["T5EncoderModel"]},
        {"model_type": "decoct"},
    ],
)
def test_other_models_are_told_apart_by_their_config(config, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(config))

    assert not is_instruction_model(str(tmp_path))


@pytest.mark.slow
@pytest.mark.hub
def test_flan_t5_knows_sentiment_from_the_label_names():
    labels = LabelSet(("negative", "positive"))
    source = InstructSource("google/flan-t5-small", labels)
    found = as_matrix(answers(source, ["a dull , lifeless mess .", "a warm and wonderful film ."]), labels)

    assert found.argmax(1).tolist() == [0, 1]
    assert [len(commit) for commit in source.identity["instruct"]] == [40]
