"""`Endpoint`: the chat server that the environment names, and the secrets that no message may show."""

import base64
import ipaddress
import os
import re
from importlib.util import find_spec
from typing import Any
from urllib.parse import unquote, urlsplit

from compress.errors import DecoctError
from distill.host.formatting import printable

_OPENAI_URL = "https://api.openai.com/v1"
# OpenAI quotes a wrong key by its first and last characters.
_MASKED_KEY = r"[\w-]+\*{3,}[\w-]*"
# A shorter secret is a stand-in such as "x", and is hidden only where it is a whole word.
_SHORTEST_SECRET = 8
_QUOTED_CHARACTERS = 300


class Endpoint:
    """Reads OPENAI_BASE_URL and OPENAI_API_KEY. Only OpenAI's own server is known to need a key."""

    def __init__(self) -> None:
        if find_spec("openai") is None:
            raise DecoctError(
                "A teacher named openai:MODEL needs decoct's openai extra. Install it: pip install openai"
            )
        self._key = os.environ.get("OPENAI_API_KEY", "").strip()
        try:
            parts = urlsplit(os.environ.get("OPENAI_BASE_URL", "").strip() or _OPENAI_URL)
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        # The address is not quoted, since it may hold a password.
        if not is_valid or parts.query or parts.fragment or "@" in parts.path:
            raise DecoctError("OPENAI_BASE_URL must be an address such as http://127.0.0.1:8080/v1.")
        login, _, self.host = parts.netloc.rpartition("@")
        self.is_loopback = _is_loopback(parts.hostname or "")
        # The HTTP library logs each address, so a login goes in a header instead.
        self._url = parts._replace(netloc=self.host).geturl()
        self._login = base64.b64encode(unquote(login).encode()).decode()
        password = parts.password or login
        self._secrets = {self._key, self._login, password, unquote(password)} - {""}

    @property
    def has_key(self) -> bool:
        return bool(self._key or self._login)

    def check_key(self) -> None:
        if not self.has_key and self._url.rstrip("/") == _OPENAI_URL:
            raise DecoctError(
                "OpenAI needs a key. Set OPENAI_API_KEY, or set OPENAI_BASE_URL to another server's address."
            )
        if not (self._key.isascii() and self._key.isprintable()):
            raise DecoctError("OPENAI_API_KEY has a character that no key has. Copy it again.")

    def open_client(self) -> Any:
        """Returns an `openai.OpenAI` that sends text to this host alone, and tries each request once."""
        import openai

        self.check_key()
        return openai.OpenAI(
            api_key=self._key or "none",
            base_url=self._url,
            default_headers={"Authorization": f"Basic {self._login}"} if self._login else None,
            # Its own retries would repeat a request for an empty quota, and cannot be called off.
            max_retries=0,
            http_client=openai.DefaultHttpxClient(follow_redirects=False, trust_env=not self.is_loopback),
        )

    def quote(self, text: str) -> str:
        """Returns a server's words for a message: on one short line, and with any secret hidden."""
        for secret in sorted(self._secrets, key=len, reverse=True):
            pattern = re.escape(secret)
            if len(secret) < _SHORTEST_SECRET:
                pattern = rf"(?<!\w){pattern}(?!\w)"
            text = re.sub(pattern, "[hidden]", text)
        shortened = text[: 2 * _QUOTED_CHARACTERS]
        return printable(re.sub(_MASKED_KEY, "[hidden]", shortened).strip(), _QUOTED_CHARACTERS)


def _is_loopback(hostname: str) -> bool:
    try:
        return ipaddress.ip_address(hostname).is_loopback
    except ValueError:
        return hostname == "localhost"
