"""A stand-in for a chat server, on loopback, for the faults that a real one cannot be made to show.

with chat_server(lambda text: "positive", script=[error(429, "Slow down")]) as server:
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    ...
    assert server.texts == [...]
"""

import json
import re
import threading
from collections import deque
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HOST = "127.0.0.1"


@dataclass(frozen=True)
class Reply:
    """A response. Its body is JSON data, or bytes that are sent as they are."""

    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


# Closes the connection with no response.
HANG_UP = Reply(b"", status=0)


@dataclass(frozen=True)
class Request:
    path: str
    headers: dict
    body: dict

    @property
    def text(self):
        """The row that is asked about: a text, or a pair."""
        last = self.body["messages"][-1]["content"]
        sides = [side for _, side in re.findall(r"<(\w*text)>(.*?)</\1>", last, re.DOTALL)]
        return sides[0] if len(sides) == 1 else tuple(sides)


def completion(content, finish_reason="stop", logprobs=None, message=None, **more):
    """A reply with this content. `message` and `more` add fields to the message and to the body."""
    message = {"role": "assistant", "content": content} | (message or {})
    choice = {"index": 0, "message": message, "finish_reason": finish_reason, "logprobs": logprobs}
    return Reply({"object": "chat.completion", "choices": [choice]} | more)


def error(status, message, headers=None, **fields):
    """An error as OpenAI writes it. `fields` are its code, type and param."""
    return Reply({"error": {"message": message} | fields}, status, headers or {})


class ChatServer:
    """Gives the `script`'s replies in turn, and after those `answer(text)`. Both may be changed as it runs.

    A reply is a `Reply`, a label, a list of labels, None for a refusal, or a function of the `Request` that
    returns one of those.
    """

    def __init__(self, answer, script):
        self.answer, self.script = answer, deque(script)
        self.url = None
        self.requests = []
        self.in_flight = self.most_in_flight = 0
        self._lock = threading.Lock()

    @property
    def texts(self):
        return [request.text for request in self.requests]

    def reply_to(self, request):
        with self._lock:
            self.requests.append(request)
            self.in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self.in_flight)
            scripted = [self.script.popleft()] if self.script else []
        try:
            reply = scripted[0] if scripted else self.answer(request.text)
            return _as_reply(reply(request) if callable(reply) else reply, request)
        finally:
            with self._lock:
                self.in_flight -= 1


@contextmanager
def chat_server(answer=lambda text: None, script=()):
    """Yields a running `ChatServer`, whose `url` is for OPENAI_BASE_URL."""
    stand_in = ChatServer(answer, script)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            headers = {name.lower(): value for name, value in self.headers.items()}
            reply = stand_in.reply_to(Request(self.path, headers, body))
            if reply is HANG_UP:
                return
            content = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
            usual = {"Content-Type": "application/json", "Content-Length": len(content)}
            # The client may have given up.
            with suppress(ConnectionError):
                self.send_response(reply.status)
                for name, value in (usual | reply.headers).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(content)

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        # With the usual 5, some of the connections that open together would wait a second.
        request_queue_size = 128

    with Server((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        stand_in.url = f"http://{HOST}:{server.server_port}/v1"
        try:
            yield stand_in
        finally:
            server.shutdown()


def _as_reply(reply, request):
    if isinstance(reply, Reply):
        return reply
    if reply is None:
        return completion(None, message={"refusal": "I cannot help with that."})
    if isinstance(reply, str):
        return completion(json.dumps({"label": reply}))
    properties = request.body["response_format"]["json_schema"]["schema"]["properties"]
    if properties.get("labels", {}).get("type") == "array":
        return completion(json.dumps({"labels": list(reply)}))
    return completion(json.dumps({name: name in reply for name in properties}))
