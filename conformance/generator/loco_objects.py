"""Contributions, rounds and snapshots. Each builder's stages start with the name that it is given."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from runner.cases import Json
from runner.files import Tree

from .coder import chunks
from .edits import Editor
from .flat import Style, flatten, little
from .keys import Signer
from .loco_arithmetic import BF16, Floats, Sent
from .model import checksum_of_blocks, digests_of, item_digests, layout_of, safetensors, sha256, u64
from .objects import header
from .residual import Streams
from .sections import Method, planes, stored, varint

# Shapes by name, in the order in which a case's files hold the tensors.
Shapes = dict[str, list[int]]
BLOCK = 1 << 18
RUN = bytes(range(16))


def extents(shapes: Shapes) -> dict[str, range]:
    found, start = {}, 0
    for name, shape in shapes.items():
        found[name] = range(start, start := start + math.prod(shape))
    return found


def block_slices(shapes: Shapes) -> Iterator[slice]:
    for _, extent in sorted(extents(shapes).items(), key=lambda item: item[0].encode()):
        yield from (slice(start, min(start + BLOCK, extent.stop)) for start in extent[::BLOCK])


def digest(shapes: Shapes, values: Floats) -> bytes:
    places = extents(shapes).items()
    tensors = {name: ("F32", shapes[name], values[at.start : at.stop].tobytes()) for name, at in places}
    layout = layout_of({"a.safetensors": safetensors(tensors)})
    return bytes(digests_of(layout, item_digests(layout))["weights_digest"])


@dataclass
class Builder:
    shapes: Shapes
    edit: Editor
    style: Style = field(default_factory=Style)
    methods: tuple[Method, ...] = (stored,)
    rotated: bool = False
    pack_blocks: int = 100

    def payload(self, stage: str, sent: Sent, block: slice) -> bytes:
        """Stages: STAGE for the fields, STAGE_summed for the checksum's input, STAGE_streams, STAGE_bytes."""
        mask = sent.mask[block]
        fields = {"count": int(mask.sum()), "values": sent.values[block][mask].tobytes(), "width": 4}
        fields = self.edit(stage, fields | {"positions": np.flatnonzero(mask).tolist()})
        streams = Streams()
        streams.subset(fields["positions"], len(mask))
        group = planes(fields["values"], fields["width"], self.rotated, self.methods)
        listed = fields["positions"] if fields["count"] < len(mask) else []
        summed = {"positions": np.array(listed, "<u4").tobytes(), "values": fields["values"]}
        checksum = u64(checksum_of_blocks(list(self.edit(f"{stage}_summed", summed).values())))
        # The streams are as in a residual, after its format byte.
        subset = self.edit(f"{stage}_streams", streams.payload(4, 0)[1:])
        payload = checksum + varint(fields["count"]) + group + subset if mask.any() else b""
        return bytes(self.edit(f"{stage}_bytes", payload))

    def packs(self, name: str, sent: Sent) -> tuple[list[Json], list[bytes]]:
        """Stages: NAME_blockN as for payload, NAME_payloads, NAME_pack, and then NAME_pack_stored."""
        blocks = enumerate(block_slices(self.shapes))
        payloads = [self.payload(f"{name}_block{i}", sent, block) for i, block in blocks]
        entries, objects = [], []
        for part in chunks(self.edit(f"{name}_payloads", payloads), self.pack_blocks):
            pack = self.edit(f"{name}_pack", header("Pack") + b"".join(part))
            entries.append({"sha256": sha256(pack), "payload_sizes": list(map(len, part))})
            objects.append(self.edit(f"{name}_pack_stored", pack))
        return entries, objects

    def envelope(self, name: str, kind: str, value: Json, key: Signer | None) -> bytes:
        """Stages: NAME for the root table, NAME_body, NAME_envelope, NAME_signature and NAME_stored."""
        body = flatten(kind, self.edit(name, {"profile_version": 1, **value}), self.style)
        body = self.edit(f"{name}_body", body)
        grants = [key.public + u64(0) + bytes(64)] if key else []
        parts: Json = {"header": header(kind), "run": RUN, "grants": grants, "size": len(body), "signer": key}
        parts = self.edit(f"{name}_envelope", parts | {"label": f"pulsepack 1 {kind.lower()}\0".encode()})
        out = parts["header"] + parts["run"] + little(len(parts["grants"]), 4) + little(parts["size"], 4)
        out += b"".join(parts["grants"]) + body
        if parts["signer"]:
            out += self.edit(f"{name}_signature", parts["signer"].sign(parts["label"] + sha256(out)))
        return bytes(self.edit(f"{name}_stored", out + sha256(out)))

    def contribution(
        self, name: str, number: int, rank: int, theta: Floats, sent: Sent, key: Signer | None
    ) -> tuple[bytes, dict[str, bytes | None], list[bytes]]:
        """The object, and its packs by file name and in order."""
        entries, objects = self.packs(name, sent)
        value = {"round": number, "rank": rank, "theta": digest(self.shapes, theta), "gate": BF16}
        root = self.envelope(name, "Contribution", value | {"packs": entries}, key)
        return root, pack_files(entries, objects), objects

    def snapshot(self, number: int, theta: Floats, momentum: Floats, key: Signer | None) -> Tree:
        """Stages: those of packs as theta and momentum, and of envelope as snapshot. It leaves +0 out."""
        value: Json = {"round": number}
        files: Tree = {}
        for name, values in ("theta", theta), ("momentum", momentum):
            value[name], objects = self.packs(name, Sent(values, values.view(np.uint32) != 0))
            files |= {f"-{file}": data for file, data in pack_files(value[name], objects).items()}
        files[".snapshot"] = self.envelope("snapshot", "Snapshot", value, key)
        return {f"snapshots/{number:010}{suffix}": data for suffix, data in files.items()}


def pack_files(entries: list[Json], objects: list[bytes]) -> Tree:
    return {f"{entry['sha256'].hex()}.pack": data for entry, data in zip(entries, objects, strict=True)}
