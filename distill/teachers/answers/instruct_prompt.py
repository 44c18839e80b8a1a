"""`TokenPrompt`: a `Prompt` and its possible answers, in the tokens of a local model."""

import re
from collections.abc import Sequence
from typing import Any

from jinja2 import TemplateError

from compress.errors import DecoctError
from compress.pretrained.files import first_sentence
from compress.task import Input
from distill.teachers.answers.likelihood import Ids, Question, common_prefix
from distill.teachers.answers.prompt import Prompt, Turn, without_system_role

ONE_LABEL = "Answer with the label alone."
# With several labels to a row, each is asked about in turn.
VERDICT = 'Does the label "{}" apply to this text? Answer yes or no.'
_VERDICTS = ("no", "yes")
# Holds the reply's place while the chat template is applied. A row cannot hold it: see `as_data`.
_REPLY = "<|reply|>"


class TokenPrompt:
    """Uses the model's chat template if it has one. Prompts and answers are at most `context` tokens."""

    def __init__(
        self, name: str, prompt: Prompt, tokenizer: Any, is_encoder_decoder: bool, context: int
    ) -> None:
        self._name, self._prompt, self._tokenizer, self.context = name, prompt, tokenizer, context
        self._is_encoder_decoder = is_encoder_decoder
        self._is_chat = bool(tokenizer.chat_template) and not is_encoder_decoder
        special = [each.content for each in tokenizer.added_tokens_decoder.values() if each.special]
        self._special = re.compile("|".join(map(re.escape, special)) or "(?!)")
        labels = prompt.labels
        self._questions = [VERDICT.format(name) for name in labels.names] if labels.multi_label else [""]
        self._shared, self._endings = self._tokenize_endings(
            _VERDICTS if labels.multi_label else labels.names
        )
        if self.questions("") is None:
            raise DecoctError(
                f"The instruction and the labels alone are more than the {context:,} tokens that {name} "
                "reads. Shorten the descriptions, or choose a model with a longer context."
            )

    def questions(self, text: Input) -> list[Question] | None:
        """Returns a row's one question, or with multi-label one for each label; None if it is too long.

        The farthest demonstrations are left out until it fits.
        """
        turns = self._prompt.turns(text, lambda labels: ", ".join(labels) or "none")
        turns = [(self._without_special_tokens(shown), reply) for shown, reply in turns]
        text = self._without_special_tokens(text)
        room = self.context - (0 if self._is_encoder_decoder else max(map(len, self._endings)))
        for first in range(len(turns) + 1):
            prompts = self._ids([self._render(text, turns[first:], each)[0] for each in self._questions])
            prompts = [ids[: len(ids) - self._shared] for ids in prompts]
            if max(map(len, prompts)) <= room:
                return [Question(ids, self._endings) for ids in prompts]
        return None

    def _tokenize_endings(self, answers: Sequence[str]) -> tuple[int, list[Ids]]:
        """Tokenises each answer with its end, as it would follow a prompt.

        Also returns how many of a prompt's last tokens may merge with an answer. The endings hold those.
        """
        shared = 0
        if self._is_encoder_decoder:
            endings = self._tokenizer(text_target=list(answers))["input_ids"]
        else:
            before, after = self._render("", [], self._questions[0])
            gap = "" if self._is_chat else " "
            alone, *whole = self._ids([before, *(before + gap + answer + after for answer in answers)])
            start = len(common_prefix([alone, *whole]))
            shared, endings = len(alone) - start, [ids[start:] for ids in whole]
        first_with: dict[tuple[int, ...], str] = {}
        for answer, ids in zip(answers, endings, strict=True):
            if (other := first_with.setdefault(tuple(ids), answer)) != answer:
                raise DecoctError(
                    f"{self._name} has the same tokens for the labels {other!r} and {answer!r}, so it cannot "
                    "tell them apart. Rename them, or choose a model for their language."
                )
        return shared, endings

    def _render(self, text: Input, turns: Sequence[Turn], question: str) -> tuple[str, str]:
        """Returns the text before the answer, and that which ends it."""
        if not self._is_chat:
            return self._prompt.plain(text, turns, question), "\n"
        messages = self._prompt.messages(text, turns, "" if question else ONE_LABEL)
        if question:
            messages[-1]["content"] += f"\n{question}"
        messages.append({"role": "assistant", "content": _REPLY})
        try:
            try:
                chat = self._tokenizer.apply_chat_template(messages, tokenize=False)
            except TemplateError:
                chat = ""
            # A template with no system role either refuses that message or drops it.
            if messages[0]["content"].strip() not in chat:
                chat = self._tokenizer.apply_chat_template(without_system_role(messages), tokenize=False)
        except TemplateError as error:
            raise DecoctError(
                f"The chat template of {self._name} fails: {first_sentence(error)}. Choose another model."
            ) from None
        before, _, after = chat.rpartition(_REPLY)
        end = self._special.search(after)
        return before, after[: end.end()] if end else after or "\n"

    def _ids(self, texts: list[str]) -> list[Ids]:
        # A chat template writes its own special tokens.
        return self._tokenizer(texts, add_special_tokens=not self._is_chat, verbose=False)["input_ids"]

    def _without_special_tokens(self, text: Input) -> Input:
        """Breaks up this tokenizer's special tokens, which need not look like those of other models."""

        def broken(side: str) -> str:
            return self._special.sub(lambda found: f"{found[0][0]} {found[0][1:]}", side)

        return broken(text) if isinstance(text, str) else (broken(text[0]), broken(text[1]))
