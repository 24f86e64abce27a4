"""A mock of the Hugging Face hub, with its host for downloads and its local cache. Loopback only."""

import contextlib
import hashlib
import json
import re
from urllib.parse import quote, unquote

import pytest
from cloud_support import Mock

MODEL = "hf://lab/model"
PAGE = 2


def file_answer(request, data):
    if not (asked := re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers["Range"] or "")):
        return 200, data
    first, last = int(asked[1]), min(int(asked[2]), len(data) - 1)
    if first > last:
        return 416, "", {"Content-Range": f"bytes */{len(data)}"}
    return 206, data[first : last + 1], {"Content-Range": f"bytes {first}-{last}/{len(data)}"}


class Hub:
    """`quirk(request)` may answer first, on either host."""

    def __init__(self, servers, home):
        self.commits, self.revisions, self.home = {}, {}, home
        self.token, self.redirects, self.quirk = None, False, lambda request: None
        self.server = servers.enter_context(Mock(lambda it: self.quirk(it) or self._answer(it)))
        self.downloads = servers.enter_context(Mock(lambda it: self.quirk(it) or self._download(it)))
        self.environment = {"HF_ENDPOINT": self.server.url, "HF_HOME": str(home)}
        self._sent = 0

    def push(self, files, repository="lab/model", branch="main"):
        """Makes a commit of `files`, which are bytes by path, and returns its hash."""
        commit = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        self.commits[repository, commit] = dict(files)
        self.revisions |= {(repository, branch): commit, (repository, commit): commit}
        return commit

    def cache(self, commit, repository="lab/model"):
        """Fills the cache as huggingface_hub does, with links to blobs, and returns the snapshot."""
        folder = self.home / "hub" / f"models--{repository.replace('/', '--')}"
        (folder / "blobs").mkdir(parents=True, exist_ok=True)
        for path, data in self.commits[repository, commit].items():
            blob = folder / "blobs" / hashlib.sha256(data).hexdigest()
            blob.write_bytes(data)
            link = folder / "snapshots" / commit / path
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(blob)
        return folder / "snapshots" / commit

    @property
    def requests(self):
        return self.server.requests + self.downloads.requests

    def take_sent(self):
        """The bytes of files that were downloaded since the last call, which also forgets the requests."""
        sent, self._sent = self._sent, 0
        self.server.requests.clear()
        self.downloads.requests.clear()
        return sent

    def _answer(self, request):
        if self.token and request.headers["Authorization"] != f"Bearer {self.token}":
            return 401, {"error": "Invalid username or password."}
        if asked := re.fullmatch(r"/api/models/(.+?)/(revision|tree)/([^/]+)(.*)", request.route):
            repository, verb, revision, folder = map(unquote, asked.groups())
            if (commit := self.revisions.get((repository, revision))) is None:
                return 404, {"error": "Not found"}
            if verb == "revision":
                return 200, {"sha": commit}
            return self._tree(request, self.commits[repository, commit], f"{folder}/"[1:])
        if self.redirects:
            return 302, "", {"Location": f"{self.downloads.url}{request.route}?signature=abc"}
        return self._download(request)

    def _tree(self, request, files, folder):
        entries = {}
        for path in sorted(path for path in files if path.startswith(folder)):
            name, is_deeper, _ = path.removeprefix(folder).partition("/")
            size = 0 if is_deeper else len(files[path])
            entries[name] = {
                "type": "directory" if is_deeper else "file",
                "path": folder + name,
                "size": size,
            }
            if size and not name.endswith(".json"):
                entries[name]["lfs"] = {"oid": hashlib.sha256(files[path]).hexdigest(), "size": size}
        if not entries:
            return 404, {"error": "Not found"}
        start = int(unquote(request.query.get("cursor", "0")).rstrip("="))
        link = f'<{self.server.url}{request.route}?cursor={quote(f"{start + PAGE}==")}>; rel="next"'
        page = json.dumps(list(entries.values())[start : start + PAGE])
        return 200, page, {"Link": link} if start + PAGE < len(entries) else {}

    def _download(self, request):
        asked = re.fullmatch(r"/(.+?)/resolve/([^/]+)/(.+)", request.route)
        repository, revision, path = map(unquote, asked.groups()) if asked else [None] * 3
        files = self.commits.get((repository, self.revisions.get((repository, revision))), {})
        if path not in files:
            return 404, "Entry not found"
        answer = file_answer(request, files[path])
        self._sent += len(answer[1]) * (request.command == "GET")
        return answer


@pytest.fixture(name="hub", autouse=True)
def loopback_hub(tmp_path, monkeypatch):
    """No test of a module that imports this can reach the real hub, or its user's cache and token."""
    with contextlib.ExitStack() as servers:
        hub = Hub(servers, tmp_path / "hf-home")
        for name in (
            "HF_TOKEN",
            "HF_HUB_OFFLINE",
            "HF_HUB_CACHE",
            "HUGGINGFACE_HUB_CACHE",
            "PULSEPACK_ORIGIN",
        ):
            monkeypatch.delenv(name, raising=False)
        for name, value in hub.environment.items():
            monkeypatch.setenv(name, value)
        yield hub
