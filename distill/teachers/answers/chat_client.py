"""`ChatClient`: gets one chat completion, in a form that the server takes, waiting out passing faults."""

import random
import re
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cached_property
from http import HTTPStatus
from typing import Any, NamedTuple

from compress.errors import DecoctError
from distill.host.formatting import duration
from distill.host.progress import note, warn
from distill.teachers.answers.chat_endpoint import Endpoint
from distill.teachers.answers.prompt import Message, without_system_role

# How long one row is tried for, and how long one reply may take.
PATIENCE_SECONDS = 900.0
_REPLY_SECONDS = 300.0
_CONNECT_SECONDS = 5.0
FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 0.5, 30.0
_NOTE_SECONDS = 60.0
# A server that has never been reached gets this many tries. So many errors of 500 are the row's fault.
_TRIES_TO_CONNECT, _TRIES_FOR_A_ROW = 2, 8
# The most that any server lists, and the most that the strictest do.
_TOP_LOGPROBS, _FEW_TOP_LOGPROBS = 20, 5
_REASONING_TOKENS = 4096

# Servers agree on neither statuses nor codes, so their words are searched too.
_NO_QUOTA = re.compile(r"insufficient.(quota|balance|credit)|billing_|credit balance|budget.{0,12}exceeded")
_BAD_KEY = re.compile(r"(invalid|incorrect).api.key|api.key.(not.valid|invalid|expired)")
_NO_MODEL = re.compile(r"(invalid|unknown|valid) model|model\b.{0,100}(not.found|not exist)|model_not_found")
_TOO_LONG = re.compile(r"context.(length|size|window)|maximum model length|too (long|large)")
_NO_SYSTEM_ROLE = re.compile(r"system (role|message)|support 'system'|roles must alternate")


class RowRejectedError(Exception):
    """The server will not answer this row, though it may answer others."""


class Failure(NamedTuple):
    """A request that failed. `status` is 0 if no response came; `signs` has its code and words, to search."""

    status: int
    message: str
    signs: str = ""
    retry_after: float = 0.0


@dataclass(frozen=True)
class Dialect:
    """The parts of the protocol that a server takes for a model, as learnt from what it refuses."""

    top_logprobs: int
    # Ollama reads only this name, and OpenAI's reasoning models only the other.
    limit_name: str = "max_tokens"
    reasons: bool = False
    temperature: bool = True
    schema: bool = True
    system_role: bool = True

    def without_refused(self, signs: str) -> "Dialect":
        """Returns the dialect without the part that an error names, or unchanged if it names none."""
        if self.top_logprobs and re.search(r"log.?prob", signs):
            has_fewer = self.top_logprobs > _FEW_TOP_LOGPROBS
            return replace(self, top_logprobs=_FEW_TOP_LOGPROBS if has_fewer else 0)
        if self.limit_name == "max_tokens" and re.search(r"max_(completion_)?tokens", signs):
            return replace(self, limit_name="max_completion_tokens", reasons=True)
        if self.temperature and "temperature" in signs:
            return replace(self, temperature=False)
        if self.schema and re.search(r"response_format|schema|grammar", signs):
            return replace(self, schema=False)
        if self.system_role and _NO_SYSTEM_ROLE.search(signs):
            return replace(self, system_role=False)
        return self


class ChatClient:
    """Asks `model` for replies that follow `schema`, in at most `reply_tokens`. Threads may share it."""

    def __init__(
        self, endpoint: Endpoint, model: str, schema: Mapping[str, Any], reply_tokens: int, logprobs: bool
    ) -> None:
        self._endpoint, self._model, self._schema, self._reply_tokens = endpoint, model, schema, reply_tokens
        self._dialect = Dialect(_TOP_LOGPROBS if logprobs else 0)
        self._lock = threading.Lock()
        self._was_reached = False
        self._completions = 0
        self._noted_at = -_NOTE_SECONDS

    def connect(self) -> None:
        """Makes the client, which finds a missing key. It sends nothing."""
        with self._lock:
            _ = self._openai

    def complete(self, messages: Sequence[Message], deadline: float, stop: threading.Event) -> Any:
        """Returns the response's JSON, or its text if it is not JSON.

        Raises `RowRejectedError` for a fault of this row, and `DecoctError` for one that ends the asking. It
        waits for passing faults until the `deadline`, on the monotonic clock, or until `stop` is set.
        """
        completions_before, failures = self._completions, 0
        while True:
            dialect = self._dialect
            result = self._send(messages, dialect, deadline)
            if not isinstance(result, Failure):
                self._completions += 1
                if dialect.reasons or not _ran_out_while_reasoning(result):
                    return result
                self._learn(dialect, replace(dialect, reasons=True))
            elif not self._adapt(dialect, result):
                failures += 1
                self._raise_unless_passing(result, failures, self._completions > completions_before)
                self._wait(result, failures, deadline, stop)
            if stop.is_set():
                raise DecoctError("The request was called off.")

    @cached_property
    def _openai(self) -> Any:
        return self._endpoint.open_client()

    def _request(self, messages: Sequence[Message], dialect: Dialect) -> dict[str, Any]:
        request: dict[str, Any] = {
            "model": self._model,
            "messages": messages if dialect.system_role else without_system_role(messages),
            dialect.limit_name: self._reply_tokens + (_REASONING_TOKENS if dialect.reasons else 0),
        }
        if dialect.temperature:
            request["temperature"] = 0
        if dialect.top_logprobs:
            request |= {"logprobs": True, "top_logprobs": dialect.top_logprobs}
        if dialect.schema:
            schema = {"name": "answer", "strict": True, "schema": self._schema}
            request["response_format"] = {"type": "json_schema", "json_schema": schema}
        return request

    def _send(self, messages: Sequence[Message], dialect: Dialect, deadline: float) -> Any:
        """Makes one request. An error is returned as a `Failure`, so that no traceback holds its secrets."""
        import openai

        seconds = min(_REPLY_SECONDS, max(0.01, deadline - time.monotonic()))
        timeout = openai.Timeout(seconds, connect=min(seconds, _CONNECT_SECONDS))
        try:
            create = self._openai.chat.completions.with_raw_response.create
            response = create(**self._request(messages, dialect), timeout=timeout).http_response
        except openai.APIStatusError as error:
            self._was_reached = True
            return self._failure(error.status_code, error.body, _retry_after(error.response.headers))
        except openai.APIConnectionError as error:
            return Failure(0, self._endpoint.quote(str(error.__cause__ or "") or error.message))
        self._was_reached = True
        try:
            body = response.json()
        except ValueError:
            return response.text
        # A gateway that has begun its response reports an error under the status 200.
        if isinstance(body, dict) and isinstance(fault := body.get("error"), dict):
            code = fault.get("code")
            return self._failure(code if isinstance(code, int) else HTTPStatus.INTERNAL_SERVER_ERROR, fault)
        return body

    def _failure(self, status: int, body: Any, retry_after: float = 0.0) -> Failure:
        fields = body if isinstance(body, dict) else {}
        message = str(fields.get("message") or body or "no reason given")
        signs = " ".join([*(str(fields.get(key) or "") for key in ("code", "type", "param")), message])
        return Failure(int(status), self._endpoint.quote(message), signs.lower(), retry_after)

    def _adapt(self, sent: Dialect, failure: Failure) -> bool:
        """Drops a part of the request that the server refused. Returns whether there was one."""
        # OpenAI refuses log-probabilities with a 403, and llama.cpp a chat template's rule with a 500.
        is_about_request = failure.status in (400, 403, 422, 501) or _NO_SYSTEM_ROLE.search(failure.signs)
        if not is_about_request or _TOO_LONG.search(failure.signs):
            return False
        dialect = sent.without_refused(failure.signs)
        if self._learn(sent, dialect) and sent.schema and not dialect.schema:
            warn(
                f"{self._endpoint.host} refused the schema of the answers ({failure.message}), so it is "
                "asked without one. An answer that is not a label leaves its row unlabelled."
            )
        return dialect != sent

    def _learn(self, sent: Dialect, dialect: Dialect) -> bool:
        """Replaces the dialect, unless another thread has done so since `sent`."""
        with self._lock:
            is_first = self._dialect == sent
            if is_first:
                self._dialect = dialect
        return is_first

    def _raise_unless_passing(self, failure: Failure, failures: int, others_are_answered: bool) -> None:
        host, status, signs = self._endpoint.host, failure.status, failure.signs
        said = f"status {status}: {failure.message}"
        if status == 0:
            if not self._was_reached and failures >= _TRIES_TO_CONNECT:
                raise DecoctError(
                    f"Cannot reach {host} ({failure.message}). Start the server, or correct OPENAI_BASE_URL."
                )
        elif status == HTTPStatus.PAYMENT_REQUIRED or _NO_QUOTA.search(signs):
            raise DecoctError(f"The quota at {host} is used up ({said}). Add credit, and run this again.")
        elif status == HTTPStatus.UNAUTHORIZED or _BAD_KEY.search(signs):
            cause = "refused the key" if self._endpoint.has_key else "needs a key"
            raise DecoctError(f"{host} {cause} ({said}). Set OPENAI_API_KEY to a key for that server.")
        elif status == HTTPStatus.NOT_FOUND or (status < 500 and _NO_MODEL.search(signs)):
            raise DecoctError(
                f"{host} has no model {self._model} ({said}). Check the name, and that OPENAI_BASE_URL has "
                "the whole address, which usually ends in /v1."
            )
        elif _is_about_row(failure) or (
            status == 500 and failures >= _TRIES_FOR_A_ROW and others_are_answered
        ):
            raise RowRejectedError(said)
        elif status < 500 and status not in (408, 409, 429):
            raise DecoctError(
                f"{host} refused the request ({said}). Check OPENAI_BASE_URL, and that the key may use "
                f"{self._model}."
            )

    def _wait(self, failure: Failure, failures: int, deadline: float, stop: threading.Event) -> None:
        host, now = self._endpoint.host, time.monotonic()
        said = f"status {failure.status}: {failure.message}" if failure.status else failure.message
        backoff = min(_LONGEST_WAIT_SECONDS, FIRST_WAIT_SECONDS * 2 ** min(failures - 1, 16))
        # Requests that were refused together should not all come back together.
        seconds = max(failure.retry_after, backoff * random.uniform(0.75, 1))
        if now + seconds >= deadline:
            asked = f", and asks for a wait of {duration(seconds)}" if seconds == failure.retry_after else ""
            raise DecoctError(f"{host} is not answering ({said}){asked}. Try again later.")
        if seconds > 4 * FIRST_WAIT_SECONDS and now - self._noted_at > _NOTE_SECONDS:
            self._noted_at = now
            note(f"Waiting for {host} ({said}).")
        stop.wait(seconds)


def _is_about_row(failure: Failure) -> bool:
    if failure.status == HTTPStatus.TOO_MANY_REQUESTS:
        # One request of more tokens than a minute allows would never pass.
        return "request too large" in failure.signs
    if failure.status == HTTPStatus.FORBIDDEN:
        return bool(re.search("moderation|flagged", failure.signs))
    return failure.status in (400, 413, 422)


def _ran_out_while_reasoning(body: Any) -> bool:
    """Whether the token limit ended a reply in its reasoning, which servers hide or put in another field."""
    with suppress(LookupError, TypeError, AttributeError):
        choice = body["choices"][0]
        message = choice["message"]
        content = message.get("content") or ""
        has_reasoning = message.get("reasoning") or message.get("reasoning_content") or "<think>" in content
        return choice["finish_reason"] == "length" and bool(has_reasoning or not content.strip())
    return False


def _retry_after(headers: Mapping[str, str]) -> float:
    """Returns the seconds that the server asks for, as a number or a date; 0 if it names none."""
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError, TypeError):
        return max(0.0, (parsedate_to_datetime(headers["retry-after"]) - datetime.now(UTC)).total_seconds())
    return 0.0
