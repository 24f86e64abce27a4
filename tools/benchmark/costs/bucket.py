"""Keeps a folder of stores in the test server's bucket."""

import contextlib
import hashlib
import hmac
import http.client
import os
import time
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlsplit

BUCKET = "pulsepack-test"


def _signed_headers(method: str, host: str, path: str) -> dict[str, str]:
    """AWS Signature Version 4, for a path that needs no escapes."""
    now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    headers = {"host": host, "x-amz-content-sha256": "UNSIGNED-PAYLOAD", "x-amz-date": now}
    names, scope = ";".join(headers), f"{now[:8]}/us-east-1/s3/aws4_request"
    request = "\n".join([method, path, "", *map(":".join, headers.items()), "", names, "UNSIGNED-PAYLOAD"])
    text = "\n".join(["AWS4-HMAC-SHA256", now, scope, hashlib.sha256(request.encode()).hexdigest()])
    signature = f"AWS4{os.environ['AWS_SECRET_ACCESS_KEY']}".encode()
    for part in [*scope.split("/"), text]:
        signature = hmac.digest(signature, part.encode(), "sha256")
    credential = f"Credential={os.environ['AWS_ACCESS_KEY_ID']}/{scope}"
    authorization = f"AWS4-HMAC-SHA256 {credential}, SignedHeaders={names}, Signature={signature.hex()}"
    return headers | {"authorization": authorization}


class Bucket:
    def __init__(self, server: str, folder: Path) -> None:
        self._server, self._folder = server, folder
        self._prefix = f"/{BUCKET}/costs-{os.urandom(4).hex()}/"

    def url_of(self, store: str, endpoint: str) -> str:
        return f"s3:/{self._prefix}{store}?endpoint={endpoint}"

    def keys_of(self, paths: Iterable[str]) -> list[str]:
        return [path.removeprefix(self._prefix) for path in paths]

    def remove(self, keys: list[str], endpoint: str | None = None) -> None:
        self._send(endpoint or self._server, dict.fromkeys(keys))

    def reset(self, keys: list[str]) -> None:
        """Makes these objects as the folder has them."""
        files = {key: self._folder / key for key in keys}
        self._send(self._server, {key: file if file.is_file() else None for key, file in files.items()})

    def _send(self, endpoint: str, objects: dict[str, Path | None]) -> None:
        host = urlsplit(endpoint).netloc
        with contextlib.closing(http.client.HTTPConnection(host)) as connection:
            for key, file in objects.items():
                method, path = "PUT" if file else "DELETE", self._prefix + key
                body = file.read_bytes() if file else None
                connection.request(method, path, body, _signed_headers(method, host, path))
                reply = connection.getresponse()
                if (text := reply.read()) or reply.status >= 300:
                    raise OSError(f"{method} {path} gave {reply.status}: {text.decode()}")
