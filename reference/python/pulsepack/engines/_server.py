"""An inference server's HTTP routes."""

import contextlib
import http.client
import ipaddress
import json
import math
import os
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any

from .._hints import Hint
from ..errors import DeniedError, IoError, UnavailableError, UsageError
from ._connections import opener_for

LONGEST_WAIT = 10**9
"""In seconds. The system's clocks overflow not far beyond."""
_SHORTEST_REQUEST = 0.5
_LONGEST_MESSAGE = 500
_LARGEST_ANSWER = 16 << 20
_deadline = ContextVar("deadline", default=math.inf)


class EngineError(IoError):
    """The server refused a request, or could not load a step."""

    origin = "engine"
    status: int | None = None
    body = b""


def keys_in_environment() -> tuple[str | None, str | None]:
    """The API key and the admin key."""
    return os.environ.get("PULSEPACK_API_KEY"), os.environ.get("SGLANG_ADMIN_API_KEY")


def is_on_this_machine(url: str) -> bool:
    try:
        host = urllib.parse.urlsplit(url).hostname or ""
        return host in ("localhost", "0.0.0.0") or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def check_address(url: str) -> None:
    if set(url) & set("@?"):
        # The message must not show what may be a secret.
        raise UsageError(
            "a server's address cannot have a password or a query; put its key in PULSEPACK_API_KEY"
        )
    if url.rstrip("/").endswith("/v1"):
        raise UsageError(f"give the server's address without /v1, unlike {url[:200]!r}")
    with contextlib.suppress(ValueError):
        parts = urllib.parse.urlsplit(url)
        is_plain = url.isascii() and url.isprintable() and not set(url) & set(" #")
        if is_plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            parts.hostname.encode("idna")
            return
    raise UsageError(
        f"the server's address must be like http://HOST:PORT or https://HOST, unlike {url[:200]!r}"
    )


@contextlib.contextmanager
def requests_until(deadline: float) -> Iterator[None]:
    """Cuts off the requests of this thread at `deadline`, which is a time.monotonic()."""
    token = _deadline.set(deadline)
    try:
        yield
    finally:
        _deadline.reset(token)


class Server:
    """A key that is not given comes from the environment, unless it would cross a network unencrypted.

    addresses: where to connect, in place of wherever the URL's host leads.
    name: what messages call the server, by default its URL.
    """

    def __init__(
        self,
        url: str,
        api_key: str | None,
        timeout: float,
        admin_key: str | None = None,
        addresses: Sequence[str] = (),
        name: str | None = None,
    ) -> None:
        check_address(url)
        if not 0 < timeout < LONGEST_WAIT:
            raise UsageError(f"timeout must be a positive number of seconds, not {timeout}")
        self.url = url.rstrip("/")
        self.name = name or self.url
        self.timeout = timeout
        is_pinned_here = bool(addresses) and all(ipaddress.ip_address(it).is_loopback for it in addresses)
        self.is_local = is_pinned_here or is_on_this_machine(url)
        self._advice = (
            "put the server's --api-key in PULSEPACK_API_KEY, "
            "and SGLang's --admin-api-key in SGLANG_ADMIN_API_KEY"
        )
        self._hints: list[Hint] = []
        keys = [api_key, admin_key]
        if self.is_local or url.lower().startswith("https://"):
            keys = [given or found for given, found in zip(keys, keys_in_environment(), strict=True)]
        elif not any(keys) and any(keys_in_environment()):
            self._advice = "the key in the environment goes to another machine only by https"
            self._hints = [Hint("allow_plain_http")]
        self._keys = list(dict.fromkeys(key.strip() for key in keys if key))
        if not all(key.isascii() and key.isprintable() for key in self._keys):
            raise UsageError("the API key has a control character, or one that is not ASCII")
        self._key_of_route: dict[str, str] = {}
        # A proxy would take the key off the machine.
        self._opener = opener_for(addresses, may_use_proxy=not self.is_local and not addresses)

    def get(self, route: str) -> Any:
        return self._request(route, None)

    def post(self, route: str, **body: object) -> Any:
        return self._request(route, json.dumps(body).encode())

    def has(self, route: str) -> bool:
        try:
            self.get(route)
        except EngineError as error:
            if error.status != http.HTTPStatus.NOT_FOUND:
                raise
            return False
        return True

    def _request(self, route: str, body: bytes | None) -> Any:
        """Which route takes which key depends on how the server was started, so each is tried."""
        *others, last = sorted(self._keys, key=lambda key: key != self._key_of_route.get(route)) or [""]
        for key in others:
            with contextlib.suppress(DeniedError):
                return self._send(route, body, key)
        return self._send(route, body, last)

    def _send(self, route: str, body: bytes | None, key: str) -> Any:
        request = urllib.request.Request(f"{self.url}/{route}", body, {"Content-Type": "application/json"})
        if key:
            request.add_unredirected_header("Authorization", f"Bearer {key}")
        seconds = min(self.timeout, max(_deadline.get() - time.monotonic(), _SHORTEST_REQUEST))
        try:
            status, is_json, data = self._exchange(request, seconds)
        except (OSError, http.client.HTTPException) as error:
            raise UnavailableError(f"{self.name} did not answer /{route}: {str(error)!r}")._with(
                origin="engine"
            ) from None
        is_denied = status in (http.HTTPStatus.UNAUTHORIZED, http.HTTPStatus.FORBIDDEN)
        if not is_denied:
            self._key_of_route[route] = key
        if status >= http.HTTPStatus.MULTIPLE_CHOICES:
            said = data[:_LONGEST_MESSAGE].decode(errors="replace")
            text = f"{self.name} answered /{route} with {status}: {said!r}"
            if is_denied:
                raise DeniedError(f"{text}; {self._advice}")._with(*self._hints, origin="engine")
            refusal = EngineError(text)
            refusal.status, refusal.body = status, data
            raise refusal
        try:
            return json.loads(data or b"null")
        except ValueError:
            # SGLang answers some orders in words.
            if body is not None and not is_json:
                return None
            raise EngineError(
                f"{self.name} did not answer /{route} with JSON; is it vLLM or SGLang?"
            ) from None

    def _exchange(self, request: urllib.request.Request, seconds: float) -> tuple[int, bool, bytes]:
        end = time.monotonic() + seconds
        try:
            reply = self._opener.open(request, timeout=seconds)
        except urllib.error.HTTPError as refusal:
            reply = refusal
        with reply:
            data = bytearray()
            # The socket's timeout starts again with each byte.
            while piece := reply.read1(1 << 16):
                data += piece
                if len(data) > _LARGEST_ANSWER:
                    raise ConnectionError("the answer is larger than 16 MiB")
                if time.monotonic() > end:
                    raise TimeoutError("timed out")
            if reply.length:
                raise ConnectionError("the answer was cut off")
            return reply.status, "json" in reply.headers.get_content_type(), bytes(data)
