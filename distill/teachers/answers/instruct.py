"""A local instruction-tuned model as a teacher. It generates nothing: every label is scored."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import torch
from scipy.special import softmax

from compress.errors import DecoctError
from compress.paths import expanded
from compress.pretrained import heads, hub
from compress.pretrained.files import ModelFiles, pinned
from compress.pretrained.layout import read_layout
from compress.pretrained.tokenizer import open_tokenizer
from compress.runtime.folder import is_model_folder
from compress.task import GENERATIVE, Input, flat
from distill.host.devices import device_name, trains_in_bf16
from distill.readers.label_set import LabelSet
from distill.report.origin import public_name
from distill.teachers.answers.instruct_prompt import ONE_LABEL, VERDICT, TokenPrompt
from distill.teachers.answers.likelihood import CausalScorer, EncoderDecoderScorer
from distill.teachers.answers.prompt import Prompt
from distill.teachers.answers.source import MALFORMED, REFUSED, Answer, AnswerSource, Demonstration

# T5 has no table of positions. Flan-T5 was tuned on prompts of up to this many tokens.
_USUAL_CONTEXT = 2048
# The prompts for about this many questions are in memory at once.
_QUESTIONS_AT_ONCE = 256
_CHAT_TEMPLATE = "chat_template.jinja"
# The files of a folder that can decide its answers: weights, configs, the tokenizer and its template.
_DECIDING_SUFFIXES = (".safetensors", ".bin", ".json", ".model", ".txt", ".jinja")
_CPU = torch.device("cpu")


def is_instruction_model(name: str) -> bool:
    """Whether a hub id or folder is a causal or encoder-decoder language model, with no other task's head."""
    if is_model_folder(expanded(name)):
        return False
    from transformers.models.auto import modeling_auto

    config = hub.open_config(name)
    if config.is_encoder_decoder:
        generators = modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES
    else:
        generators = modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    # BERT has a causal class too, so the class that was saved decides.
    is_generator = not set(config.architectures or ()).isdisjoint(generators.values())
    return is_generator and hub.trained_task(name, config) in (None, *GENERATIVE)


class InstructSource(AnswerSource):
    """Gives each label the likelihood of its whole name as the model's answer, normalised over the labels.

    With multi-label, each label has the probability of yes against no. The weights load when first needed.
    """

    def __init__(
        self,
        name: str,
        labels: LabelSet,
        demonstrations: Sequence[Demonstration] = (),
        shown: int = 16,
        device: torch.device = _CPU,
    ) -> None:
        self.name, self.labels, self._device = public_name(name), labels, device
        # The weights that load later must be those of the identity.
        self._location = pinned(name)
        self._prompt = Prompt(labels, demonstrations, shown)
        self.demonstrations = demonstrations if shown else ()

    @cached_property
    def identity(self) -> dict[str, Any]:
        layout = read_layout(self._location)
        parts = [layout.base] if layout.base == layout.encoder else [layout.base, layout.encoder]
        return {
            "instruct": [_version(files) for files in parts],
            "prompt": self._prompt.identity,
            "plain": self._prompt.plain("TEXT", [("SHOWN", "LABEL")]),
            "reply": VERDICT if self.labels.multi_label else ONE_LABEL,
        }

    def describe_calls(self, sample: Sequence[Input], calls: int) -> str:
        return (
            f"Asking {self.name} about at most {calls:,} texts, on {device_name(self._device)}. "
            "The text stays on this machine."
        )

    def ask(self, texts: Sequence[Input]) -> Iterator[tuple[int, Answer]]:
        # Rows of like length need little padding.
        places = sorted(range(len(texts)), key=lambda place: len(flat(texts[place])))
        size = max(1, _QUESTIONS_AT_ONCE // (len(self.labels.names) if self.labels.multi_label else 1))
        for start in range(0, len(places), size):
            rows = {place: self._tokens.questions(texts[place]) for place in places[start : start + size]}
            scores = self._scorer.score([each for questions in rows.values() for each in questions or ()])
            for place, questions in rows.items():
                if questions is None:
                    detail = f"the text does not fit in the {self._tokens.context:,} tokens that it reads"
                    yield place, Answer(None, REFUSED, detail)
                else:
                    yield place, self._answer(np.array(list(islice(scores, len(questions)))))

    def _answer(self, scores: np.ndarray) -> Answer:
        """Takes the log-likelihoods as [questions, endings]."""
        if not np.isfinite(scores.max(axis=1)).all():
            return Answer(None, MALFORMED, "the model's scores are not numbers")
        probabilities = softmax(scores, axis=1)
        chosen = probabilities[:, 1] if self.labels.multi_label else probabilities[0]
        return Answer(dict(zip(self.labels.names, chosen.tolist(), strict=True)))

    @cached_property
    def _config(self) -> Any:
        return hub.open_config(self._location)

    @cached_property
    def _tokens(self) -> TokenPrompt:
        layout, config = read_layout(self._location), self._config
        # This downloads it, for the tokenizer to find.
        layout.holder_of(_CHAT_TEMPLATE).find(_CHAT_TEMPLATE, rare=True)
        tokenizer = open_tokenizer(layout, config)
        context = getattr(config.get_text_config(), "max_position_embeddings", None) or _USUAL_CONTEXT
        return TokenPrompt(self.name, self._prompt, tokenizer, config.is_encoder_decoder, context)

    @cached_property
    def _scorer(self) -> CausalScorer | EncoderDecoderScorer:
        config = self._config
        loaded = hub.open_base(self._location, config, heads.default_generator_task(config))
        if loaded.missing:
            raise DecoctError(
                f"{self.name} lacks {min(loaded.missing)}, so it cannot score words. Give a whole model."
            )
        model = loaded.model.to(self._device)
        if not config.is_encoder_decoder:
            # It stays in FP32, where its comparison with a plain pass can tell a fault from rounding.
            return CausalScorer(model)
        width = model.get_input_embeddings().embedding_dim
        return EncoderDecoderScorer(model, bf16=trains_in_bf16(self._device, width))


def _version(files: ModelFiles) -> str:
    """Returns a hub model's commit, or a digest of a folder's files."""
    if files.snapshot:
        return files.snapshot.commit
    digest = hashlib.sha256()
    for path in sorted(files.folder.iterdir()):
        if path.suffix in _DECIDING_SUFFIXES and path.is_file():
            with path.open("rb") as file:
                digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
