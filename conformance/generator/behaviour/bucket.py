"""As much of S3 as spec/stores.md uses, over a directory. It checks the order of writes and deletions."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from xml.sax.saxutils import escape

from audit.stored_run import StoredRun
from runner.cases import Json
from runner.files import Tree, read_tree, write_tree
from runner.trial import demand

from ..objects import header
from .web_server import Reply, Request, honest_reply, serving

BUCKET = "bucket"
LOCATION = f"s3://{BUCKET}/run"


def error(status: int, code: str) -> Reply:
    return Reply(status, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode())


@dataclass
class Bucket:
    folder: Path
    # A rival's commit, which lands just before the first write of the chain.
    rival: Tree = field(default_factory=dict)
    # Takes the place of the reply to a write of the chain. Its argument makes the write.
    on_commit: Callable[[Callable[[], Reply]], Reply] = lambda write: write()
    has_preconditions: bool = True
    refused_probes: int = 0
    commits: int = 0
    prefix: str = "run/"
    # Sees each request, once it has had its effect.
    watch: Callable[[Request, Reply], None] = lambda request, reply: None

    def __post_init__(self) -> None:
        settings = StoredRun(self.folder).body.settings if self.content("chain") else None
        self.options = {option.name: option.value for option in settings.bucket} if settings else {}
        self.lapses: list[str] = []
        # A fork's parent is beside it, in the bucket as on the disk.
        beside = self.folder.with_name("parent")
        self.parent = Bucket(beside, prefix="parent/") if beside != self.folder and beside.is_dir() else None

    @contextmanager
    def serving(self) -> Iterator[Json]:
        """Gives the field that a request needs."""
        with serving(self.respond) as url:
            yield {"endpoint": url}
        # Only now, since a writer without the feature may store objects before it refuses.
        demand(not self.lapses, f"FEA-10: writes lacked options of the chain: {self.lapses[:3]}")

    def content(self, key: str) -> bytes | None:
        return (self.folder / key).read_bytes() if (self.folder / key).is_file() else None

    def etag(self, key: str) -> str | None:
        content = self.content(key)
        return None if content is None else f'"{hashlib.sha256(content).hexdigest()[:32]}"'

    def respond(self, request: Request) -> Reply:
        name = request.query.get("prefix") or request.path.removeprefix(f"{BUCKET}/")
        store = self.parent if self.parent and name.startswith(self.parent.prefix) else self
        store.refused_probes = self.refused_probes  # They test the bucket, and not one store.
        reply = store.reply_to(request)
        self.refused_probes = store.refused_probes
        self.watch(request, reply)
        return reply

    def reply_to(self, request: Request) -> Reply:
        if request.path.rstrip("/") == BUCKET and request.method == "GET":
            return self.listing(request.query.get("prefix", ""))
        key = request.path.removeprefix(f"{BUCKET}/{self.prefix}")
        demand(key != request.path and ".." not in key, f"STO-1: {request.path!r} is outside the store")
        if request.method == "DELETE":
            return self.delete(key)
        if request.method == "PUT" and not key.startswith("probes/"):
            self.check_options(key, request)
        if request.method == "PUT" and key == "chain":
            write_tree(self.rival, self.folder)
            self.rival = {}
            return self.on_commit(lambda: self.commit(request))
        if request.method == "PUT":
            return self.put(key, request)
        reply = honest_reply(request, self.content(key))
        reply.headers["ETag"] = self.etag(key) or ""
        return error(404, "NoSuchKey") if reply.status == 404 else reply

    def check_options(self, key: str, request: Request) -> None:
        """Those of the first chain. Only packs need the storage class: they are nearly all of a store."""
        headers = {"sse": "x-amz-server-side-encryption"}
        if request.body.startswith(header("Pack")):
            headers["storage_class"] = "x-amz-storage-class"
        for option in headers.keys() & self.options.keys():
            if request.headers.get(headers[option]) != self.options[option]:
                self.lapses.append(f"{option} for {key}")

    def listing(self, prefix: str) -> Reply:
        objects = {
            self.prefix + key: data for key, data in read_tree(self.folder).items() if data is not None
        }
        entries = "".join(
            f"<Contents><Key>{escape(name)}</Key><Size>{len(data)}</Size></Contents>"
            for name, data in objects.items()
            if name.startswith(prefix)
        )
        return Reply(
            200, f"<ListBucketResult><IsTruncated>false</IsTruncated>{entries}</ListBucketResult>".encode()
        )

    def put(self, key: str, request: Request) -> Reply:
        version, wanted = self.etag(key), request.headers.get("If-Match")
        is_refused = (request.headers.get("If-None-Match") == "*" and version) or (
            wanted and wanted != version
        )
        if is_refused and self.has_preconditions:
            self.refused_probes += key.startswith("probes/")
            return error(412, "PreconditionFailed")
        write_tree({key: request.body}, self.folder)
        return Reply(200, headers={"ETag": self.etag(key) or ""})

    def commit(self, request: Request) -> Reply:
        demand(self.refused_probes >= 2, "STO-15: the chain was written before two probes had been refused")
        is_conditional = "If-Match" in request.headers or "If-None-Match" in request.headers
        demand(is_conditional, "WRI-4: the chain was written without a precondition")
        demand("no-cache" in request.headers.get("Cache-Control", ""), "STO-16: the chain may be cached")
        reply = self.put("chain", request)
        if reply.status == 200:
            self.commits += 1
            StoredRun(self.folder).named_keys()  # fails if one is absent
        return reply

    def delete(self, key: str) -> Reply:
        named = {"chain", *StoredRun(self.folder).named_keys()} if self.content("chain") else set()
        demand(key not in named, f"PRU-9, WRI-6: {key} was deleted while the chain led to it")
        (self.folder / key).unlink(missing_ok=True)
        return Reply(204)
