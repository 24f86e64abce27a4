"""A mock of a bucket and of the services that give credentials, written from their documentation. Loopback
only.
"""

import base64
import copy
import hashlib
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit
from xml.sax.saxutils import escape

MODIFIED = "<LastModified>2026-01-01T00:00:00Z</LastModified>"


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def serve(self):
        self.body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        url = urlsplit(self.path)
        self.route, self.query = url.path, dict(parse_qsl(url.query))
        self.server.requests.append(copy.copy(self))  # one handler serves a whole connection
        with self.server.lock:
            status, body, *headers = self.server.answer(self)
        body = json.dumps(body) if isinstance(body, dict) else body
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers[0] if headers else {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    @property
    def form(self):
        return dict(parse_qsl(self.body.decode()))

    @property
    def access_key(self):
        return re.match(r"(?:\S+ Credential=([^/]+))?", self.headers["Authorization"] or "")[1]


class Mock(ThreadingHTTPServer):
    """`answer(request)` gives a status, a body and perhaps headers."""

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), Request)
        self.answer, self.requests, self.lock = answer, [], threading.Lock()
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def error(status, code, message=""):
    return status, f"<Error><Code>{code}</Code><Message>{escape(message)}</Message></Error>"


class Bucket:
    """`quirk(request)` may answer first."""

    def __init__(self, quirk=lambda request: None):
        self.objects, self.quirk = {}, quirk

    def __call__(self, request):
        return self.quirk(request) or self.plain_answer(request)

    def plain_answer(self, request):
        key = request.route.removeprefix("/bucket").lstrip("/")
        held = self.objects.get(key)
        tag = hashlib.md5(request.body if request.command == "PUT" else held or b"").hexdigest()
        version = {"ETag": f'"{tag}"', "x-goog-generation": int(tag[:8], 16)}
        if request.command == "PUT":
            now = held is not None and hashlib.md5(held).hexdigest()
            etag, generation = request.headers["If-Match"], request.headers["x-goog-if-generation-match"]
            if (
                (request.headers["If-None-Match"] and now)
                or (etag and etag.strip('"') != now)
                or (generation and int(generation) != int((now or "0")[:8], 16))
            ):
                return error(412, "PreconditionFailed")
            self.objects[key] = request.body
            return 200, b"", version
        if request.command == "DELETE":
            self.objects.pop(key, None)
            return 204, b""
        if not key:
            listed = {
                name: len(it) for name, it in self.objects.items() if name.startswith(request.query["prefix"])
            }
            entries = (
                f"<Contents><Key>{name}</Key><Size>{size}</Size>{MODIFIED}</Contents>"
                for name, size in listed.items()
            )
            return 200, f"<ListBucketResult>{''.join(entries)}</ListBucketResult>"
        if held is None:
            return error(404, "NoSuchKey")
        if asked := re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers["Range"] or ""):
            first, last = map(int, asked.groups())
            return (
                206,
                held[first : last + 1],
                version | {"Content-Range": f"bytes {first}-{last}/{len(held)}"},
            )
        return 200, held, version


def has_right_md5(request):
    return request.headers["Content-MD5"] == base64.b64encode(hashlib.md5(request.body).digest()).decode()


def temporary_keys(name, seconds=3600):
    expiry = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + seconds))
    return {
        "AccessKeyId": name,
        "SecretAccessKey": f"secret-of-{name}",
        "Token": f"token-of-{name}",
        "Expiration": expiry,
    }
