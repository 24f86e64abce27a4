"""An inference server's HTTP routes, and what the drivers of all engines have in common."""

import http.client
import ipaddress
import json
import os
import urllib.error
import urllib.parse
import urllib.request
from dataclasses import dataclass
from typing import Any, Literal

from .._hints import Hint
from .._settings import Options
from .._stores import Store
from ..errors import DeniedError, IoError, UnavailableError, UsageError

_LONGEST_MESSAGE = 500


class EngineError(IoError):
    """The server refused a request, or could not load a step."""

    origin = "engine"
    status: int | None = None


@dataclass(frozen=True, kw_only=True)
class Synced:
    """A step that a server has taken."""

    step: int
    manifest: str
    fetched_bytes: int
    prepare_seconds: float
    """Fetching and verifying, while the server went on serving."""
    pause_seconds: float
    is_full_reload: bool


@dataclass(frozen=True)
class Source:
    """Where the steps come from, as arguments of Follower."""

    store: Store
    trust: str | None
    dir: str | None
    verify: Literal["digest", "checksum"]
    options: Options


def key_in_environment() -> str | None:
    return os.environ.get("PULSEPACK_API_KEY") or os.environ.get("SGLANG_ADMIN_API_KEY")


def _is_on_this_machine(url: str) -> bool:
    try:
        host = urllib.parse.urlsplit(url).hostname or ""
        return host in ("localhost", "0.0.0.0") or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class Server:
    """Without `api_key`, it gets the environment's key, unless that would cross a network unencrypted."""

    def __init__(self, url: str, api_key: str | None, timeout: float) -> None:
        if not url.startswith(("http://", "https://")):
            raise UsageError(f"the server's address must start with http:// or https://, unlike {url!r}")
        is_local = _is_on_this_machine(url)
        self._advice = "put the server's key in PULSEPACK_API_KEY; for SGLang it is the --admin-api-key"
        self._hints: list[Hint] = []
        if not api_key and (is_local or url.startswith("https://")):
            api_key = key_in_environment()
        elif not api_key and key_in_environment():
            self._advice = "the key in the environment goes to another machine only by https"
            self._hints = [Hint("allow_plain_http")]
        if api_key is not None and not (api_key := api_key.strip()).isprintable():
            raise UsageError("the API key has a control character")
        self.url = url.rstrip("/")
        self._api_key = api_key
        self._timeout = timeout
        # A proxy would take the key off the machine.
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({} if is_local else None))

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
        request = urllib.request.Request(f"{self.url}/{route}", body, {"Content-Type": "application/json"})
        if self._api_key:
            request.add_unredirected_header("Authorization", f"Bearer {self._api_key}")
        try:
            with self._opener.open(request, timeout=self._timeout) as reply:
                return json.loads(reply.read() or b"null")
        except urllib.error.HTTPError as reply:
            said = reply.read(_LONGEST_MESSAGE).decode(errors="replace")
            text = f"{self.url} answered /{route} with {reply.code}: {said!r}"
            if reply.code in (http.HTTPStatus.UNAUTHORIZED, http.HTTPStatus.FORBIDDEN):
                raise DeniedError(f"{text}; {self._advice}")._with(*self._hints, origin="engine") from None
            error = EngineError(text)
            error.status = reply.code
            raise error from None
        except (OSError, http.client.HTTPException) as error:
            raise UnavailableError(f"{self.url} did not answer /{route}: {error}")._with(
                origin="engine"
            ) from None
        except ValueError:
            raise EngineError(
                f"{self.url} did not answer /{route} with JSON; is it vLLM or SGLang?"
            ) from None
