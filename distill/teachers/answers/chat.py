"""An LLM behind OpenAI's chat protocol as a teacher: at OpenAI, or in vLLM, Ollama or llama.cpp."""

import contextvars
import json
import queue
import re
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from statistics import fmean
from typing import Any

from compress.errors import DecoctError
from compress.task import Input
from distill.host.formatting import count
from distill.readers.label_set import LabelSet
from distill.teachers.answers import chat_client
from distill.teachers.answers.chat_client import ChatClient, RowRejectedError
from distill.teachers.answers.chat_endpoint import Endpoint
from distill.teachers.answers.chat_logprobs import read_tokens
from distill.teachers.answers.chat_replies import reply_form
from distill.teachers.answers.prompt import Message, Prompt
from distill.teachers.answers.source import MALFORMED, REFUSED, Answer, AnswerSource, Demonstration

PREFIX = "openai:"
CONCURRENCY = 8
# For the spaces and the code block that a model may put round its JSON.
_SPARE_TOKENS = 48
_TOKENS_A_MESSAGE = 4
_SAMPLED_ROWS = 100
# On some systems Ctrl-C is seen only when a wait ends.
_POLL_SECONDS = 0.25
# Tokenizers split text at least this finely.
_WORD = re.compile(r"[^\W\d_]{1,16}|\d{1,3}")

_Arrival = tuple[int, Answer | Exception]


class ChatSource(AnswerSource):
    """Asks a chat model about each text in a request of its own, `concurrency` of them at a time.

    With a `timeout`, each `ask` gives up after that many seconds, instead of waiting out the server's faults.
    """

    def __init__(
        self,
        model: str,
        labels: LabelSet,
        demonstrations: Sequence[Demonstration] = (),
        shown: int = 16,
        concurrency: int | None = None,
        timeout: float | None = None,
    ) -> None:
        if not model.strip():
            raise DecoctError(f"Name the model after {PREFIX}, as its server knows it: {PREFIX}MODEL.")
        if concurrency is not None and concurrency < 1:
            raise DecoctError(f"The number of requests at a time must be 1 or more, not {concurrency}.")
        self.name, self.labels, self._model, self._timeout = PREFIX + model, labels, model, timeout
        self._prompt, self._form = Prompt(labels, demonstrations, shown), reply_form(labels)
        self.demonstrations = demonstrations if shown else ()
        self._endpoint = Endpoint()
        self.place = f"at {self._endpoint.host}"
        # No token is shorter than a byte.
        limit = len(self._form.longest().encode()) + _SPARE_TOKENS
        self._client = ChatClient(self._endpoint, model, self._form.schema, limit, self._form.uses_logprobs)
        self._concurrency = concurrency or CONCURRENCY
        # The requests of an `ask` that gave up may still be in flight during the next.
        self._slots = threading.Semaphore(self._concurrency)

    @property
    def identity(self) -> dict[str, Any]:
        return {"chat": self._model, "prompt": self._prompt.identity, "reply": self._form.request}

    def connect(self) -> None:
        """Refuses a missing key now, and not at the first question. It makes no request."""
        self._client.connect()

    def describe_calls(self, sample: Sequence[Input], calls: int) -> str:
        self._endpoint.check_key()
        rows = sample[:: max(1, len(sample) // _SAMPLED_ROWS)] or [""]
        chats = [self._messages(text) for text in rows]
        read = fmean(sum(_about_tokens(each["content"]) for each in chat) for chat in chats)
        written = _about_tokens(self._form.write(self.labels.names[:1]))
        # OpenAI counts the schema as a part of the prompt.
        read += _about_tokens(json.dumps(self._form.schema, ensure_ascii=False))
        where = f"{self._endpoint.host}{', on this machine' if self._endpoint.is_loopback else ''}"
        return (
            f"Asking {self.name} in at most {calls:,} calls: about {count(calls * read)} tokens in and "
            f"{count(calls * written)} out, and more if it reasons. The text goes to {where}."
        )

    def ask(self, texts: Sequence[Input]) -> Iterator[tuple[int, Answer]]:
        self.connect()
        deadline = None if self._timeout is None else time.monotonic() + self._timeout
        arrivals, stop = queue.SimpleQueue[_Arrival](), threading.Event()
        waiting, in_flight = enumerate(texts), 0
        failure: Exception | None = None
        try:
            while True:
                # A request starts only once an answer has been taken, so a crash loses just those in flight.
                for place, text in islice(waiting, 0 if failure else self._concurrency - in_flight):
                    work = self._work, place, self._messages(text), deadline, stop, arrivals
                    # A daemon thread, unlike a pool's, does not hold up the exit after Ctrl-C.
                    threading.Thread(target=contextvars.copy_context().run, args=work, daemon=True).start()
                    in_flight += 1
                if not in_flight:
                    break
                place, result = self._next(arrivals, deadline, failure)
                in_flight -= 1
                if isinstance(result, Answer):
                    yield place, result
                else:
                    failure = failure or result
                    stop.set()
        except KeyboardInterrupt:
            stop.set()
            arrived = [arrivals.get() for _ in range(arrivals.qsize())]
            yield from ((place, result) for place, result in arrived if isinstance(result, Answer))
            raise
        finally:
            stop.set()
        if failure:
            raise failure

    def _next(
        self, arrivals: queue.SimpleQueue[_Arrival], deadline: float | None, failure: Exception | None
    ) -> _Arrival:
        """Waits for the next arrival. A server that trickles its reply never trips a request's timeout."""
        while True:
            try:
                return arrivals.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                if deadline is not None and time.monotonic() > deadline:
                    raise failure or self._too_slow() from None

    def _work(
        self,
        place: int,
        messages: Sequence[Message],
        deadline: float | None,
        stop: threading.Event,
        arrivals: queue.SimpleQueue[_Arrival],
    ) -> None:
        """Asks about one row, on its own thread, and always leaves one arrival."""
        result: Answer | Exception
        try:
            with self._slots:
                deadline = deadline or time.monotonic() + chat_client.PATIENCE_SECONDS
                if time.monotonic() > deadline:
                    raise self._too_slow()
                result = self._answer(self._client.complete(messages, deadline, stop), messages)
        except RowRejectedError as error:
            result = Answer(None, REFUSED, str(error))
        except Exception as error:
            result = error
        arrivals.put((place, result))

    def _too_slow(self) -> DecoctError:
        return DecoctError(f"{self._endpoint.host} did not answer within {self._timeout:g} s.")

    def _messages(self, text: Input) -> list[Message]:
        return self._prompt.messages(text, self._prompt.turns(text, self._form.write), self._form.request)

    def _answer(self, body: Any, messages: Sequence[Message]) -> Answer:
        quote = self._endpoint.quote
        try:
            choice = body["choices"][0]
            message, ending = choice.get("message") or {}, choice.get("finish_reason")
            content, refusal = str(message.get("content") or ""), message.get("refusal")
        except (LookupError, TypeError, AttributeError):
            return Answer(None, MALFORMED, f"the response is not a chat completion: {quote(str(body))}")
        if refusal or ending == "content_filter":
            return Answer(None, REFUSED, quote(str(refusal or "the server's content filter stopped it")))
        if read := _tokens_of_cut_prompt(body, messages):
            return Answer(
                None,
                REFUSED,
                f"the server cut the prompt to {read:,} tokens. Give it a longer context; in Ollama, with "
                "OLLAMA_CONTEXT_LENGTH",
            )
        probabilities = self._form.read(content, read_tokens(choice.get("logprobs")))
        if probabilities is None:
            cause = "reached its limit of tokens" if ending == "length" else "is not among the labels"
            return Answer(None, MALFORMED, f"the reply {cause}: {quote(content) or 'it is empty'}")
        return Answer(probabilities)


def _tokens_of_cut_prompt(body: Mapping[str, Any], messages: Sequence[Message]) -> int | None:
    """Returns how many tokens the server read, if that shows that it silently dropped part of the prompt."""
    try:
        usage = body["usage"]
        read = int(usage["prompt_tokens"])
        # Some gateways leave cached tokens out of that count.
        cached = int((usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0)
    except (LookupError, TypeError, ValueError):
        return None
    words = sum(len(_WORD.findall(each["content"])) for each in messages)
    # Ollama cuts a prompt to the length of its context, which is a power of two unless someone chose another.
    is_ollama = body.get("system_fingerprint") == "fp_ollama"
    fills_context = is_ollama and any(abs(read - 2**power) <= 2 for power in range(11, 21))
    return read if read > 0 and (fills_context or read + cached < 0.9 * words) else None


def _about_tokens(text: str) -> float:
    """A token is about four bytes of UTF-8 in English, and a little less in other scripts."""
    return len(text.encode()) / 4 + _TOKENS_A_MESSAGE
