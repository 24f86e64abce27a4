"""The envelope of spec/chain.md. The objects of PULSELoCo have one too."""

from .cursor import Cursor, u32, u64
from .digests import sha256
from .errors import limit, require
from .flatbuffers import Table, build, parse
from .objects import Kind, check_header, header
from .signatures import Grant, Signer, check_grants, verify


class Envelope:
    def __init__(self, data: bytes, kind: Kind) -> None:
        limit(len(data), kind.size_limit, f"the size of a {kind.root_type}")
        is_intact = len(data) >= 72 and data[-32:] == sha256(data[:-32])
        require(is_intact, f"CHN-1: a {kind.root_type} is damaged", "corrupt")
        cursor = Cursor(data[:-32], "CHN-2")
        check_header(cursor.take(16), kind.number)
        self.kind, self.run = kind, cursor.take(16)
        key_count, body_size = cursor.number(4), cursor.number(4)
        limit(key_count, 256, "the number of keys")
        self.grants = [Grant(cursor.take(32), cursor.number(8), cursor.take(64)) for _ in range(key_count)]
        self.body = cursor.take(body_size)
        self.signed_hash = sha256(data[: cursor.position])
        self.signature = cursor.take(64 if key_count else 0)
        cursor.end()

    def open(self, label: bytes, trusted: list[bytes]) -> Table:
        """Authenticates the body, and only then parses it."""
        check_grants(self.run, self.grants)
        if self.grants:
            verify(self.grants[-1].key, self.signature, label + self.signed_hash)  # SIG-5, LOCO-16
        is_trusted = not trusted or any(grant.key in trusted for grant in self.grants)
        require(is_trusted, "SIG-6, LOCO-17: no trusted key is there", "untrusted")
        return parse(self.kind.root_type, self.body)


def build_envelope(
    kind: Kind, label: bytes, run: bytes, grants: list[Grant], body: Table, signer: Signer | None
) -> bytes:
    buffer = build(kind.root_type, body)
    data = header(kind.number) + run + u32(len(grants)) + u32(len(buffer))
    data += b"".join(grant.key + u64(grant.generation) + grant.signature for grant in grants) + buffer
    if signer:
        data += signer.sign(label + sha256(data))
    limit(len(data) + 32, kind.size_limit, f"the size of a {kind.root_type}")
    return data + sha256(data)
