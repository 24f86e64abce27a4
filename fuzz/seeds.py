"""Derives a fuzz target's seeds from the conformance cases: seeds.py TARGET DIRECTORY"""

import hashlib
import io
import json
import pickle
import struct
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
CASES = ROOT / "conformance" / "cases"
LARGEST_SEED = 32 * 1024
MAGIC = b"\x89PPK\r\n\x1a\n"
RESEAL = b"\1"

Files = dict[str, bytes]


@dataclass(frozen=True)
class Case:
    request: dict[str, Any]
    files: Files  # only those that are small enough for a seed

    def under(self, folder: str) -> Files:
        """The files of a directory by their relative paths, or the one file of that name."""
        inside = {name: data for name, data in self.files.items() if f"{name}/".startswith(f"{folder}/")}
        return {name.removeprefix(f"{folder}/"): data for name, data in inside.items()}


def files_of(folder: Path) -> Files:
    archive = folder / "inputs.tar.xz"
    if not archive.exists():
        paths = [path for path in folder.rglob("*") if path.is_file() and path.stat().st_size <= LARGEST_SEED]
        return {str(path.relative_to(folder)): path.read_bytes() for path in sorted(paths)}
    files: Files = {}
    with tarfile.open(archive) as tar:
        # The cases that probe limits unpack to far more than a seed can hold.
        for member in tar:
            if member.offset_data + member.size > 16 * LARGEST_SEED:
                break
            if member.isfile() and (stream := tar.extractfile(member)):
                files[member.name] = stream.read()
    return files


def cases(*operations: str) -> Iterator[Case]:
    for path in sorted(CASES.glob("*/*/case.json")):
        request = json.loads(path.read_bytes())["request"]
        if request["operation"] in operations:
            yield Case(request, files_of(path.parent))


def bundle(files: Files) -> bytes:
    """Separators, unlike sizes, survive insertions and deletions."""
    return b"\n--8<--\n".join(name.encode() + b"\0" + data for name, data in files.items())


def store_with_features() -> Case:
    """A release's sample, which has segments, tags and file milestones."""
    files: Files = {}
    with tarfile.open(ROOT / "compatibility" / "releases" / "0.2.0.tar.xz") as tar:
        for member in tar:
            if "features" in Path(member.name).parts and (stream := tar.extractfile(member)):
                files[member.name] = stream.read()
    return Case({}, files)


def objects() -> Iterator[bytes]:
    for case in (*cases("restore", "patch"), store_with_features()):
        for data in case.files.values():
            # Pages are found inside other objects. A FlatBuffer may have bytes after it.
            at = data.find(MAGIC)
            while at >= 0:
                if data[at + 8 : at + 9] not in (b"\x0a", b"\x0b"):
                    yield data[at:]
                at = data.find(MAGIC, at + 1)


def safetensors() -> Iterator[bytes]:
    for case in cases("patch", "diff", "publish"):
        for name, data in case.files.items():
            if name.endswith(".safetensors"):
                end = 8 + int.from_bytes(data[:8], "little")
                yield struct.pack("<Q", len(data[end:])) + data[8:end]


def parsers() -> Iterator[bytes]:
    yield from objects()
    yield from safetensors()


def containers() -> Iterator[bytes]:
    for size in (600, 66_000):
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w") as entries:
            for name, data in (("a/data.pkl", b"."), ("a/data/0", bytes(size))):
                entries.writestr(zipfile.ZipInfo(name), data)
        yield archive.getvalue()
        yield archive.getvalue() * 2
        texts = struct.pack("<Q1sIIQQ1s", 1, b"k", 9, 8, 1, 1, b"v")
        tensor = struct.pack("<Q1sIQIQ", 1, b"w", 1, size // 2, 1, 0)
        yield struct.pack("<4sIQQ", b"GGUF", 3, 1, 1) + texts + tensor + bytes(size + 32)
    items = [{"relative_path": "__0_0.distcp", "offset": offset, "length": 9} for offset in (0, 300, 2**40)]
    yield from (pickle.dumps(items, protocol) for protocol in (2, 4))
    legacy = (
        0x1950A86A20F9469CFC6C,
        1001,
        {"little_endian": True},
        ("storage", "torch.FloatStorage", "0", "cpu", 2),
        ["0"],
    )
    yield b"".join(pickle.dumps(part, 2) for part in legacy) + bytes(16)
    header = b"{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }"
    yield struct.pack("<6sHH", b"\x93NUMPY", 1, len(header)) + header + bytes(24)
    yield struct.pack("<8s4B4Q", b"\x89HDF\r\n\x1a\n", 3, 8, 8, 0, 0, 0, 44, 0)
    yield bytes(257) + b"ustar" + bytes(762)
    yield b"PRIVATE KEY-----\\n" + b"A" * 63


def blocks() -> Iterator[bytes]:
    for case in cases("decode_block"):
        base = case.files.get("base", b"")[:LARGEST_SEED]
        fields = struct.pack("<BIH", case.request["encoding"], case.request["length"] - 1, len(base))
        yield fields + base + case.files.get("payload", b"")


def round_trip() -> Iterator[bytes]:
    bases = sorted({case.files["base"][:4096] for case in cases("decode_block") if "base" in case.files})
    for number, base in enumerate(bases):
        for variant, gap in enumerate((2, 14, 96), start=3 * number):
            changes = bytes(at % gap == 0 for at in range(len(base)))
            yield (
                bytes((variant % 4, number % 3, variant % 22, (240 + number % 16) * (variant % 20 == 0)))
                + base
                + changes
            )


def delta_file() -> Iterator[bytes]:
    for case in cases("patch"):
        yield RESEAL + bundle(case.under(case.request["delta"]) | case.under(case.request["base"]))


def store() -> Iterator[bytes]:
    for case in cases("restore"):
        yield RESEAL + bundle(case.under(case.request["store"]))


def loco() -> Iterator[bytes]:
    for number, case in enumerate(cases("loco_contribute", "loco_step", "loco_replay")):
        files = {
            name.removeprefix("store/"): data for name, data in case.files.items() if name != "case.json"
        }
        yield bytes([1 + number % 5]) + bundle(files)


def rank_messages() -> Iterator[bytes]:
    digest = dict.fromkeys("abcd", 1)
    hop = {"root": {"key": "deltas/1-a", "sha256": digest}, "target": digest, "base": digest}
    base = {
        "manifest": digest,
        "block_count": 1,
        "spans": [{"first": 0, "count": 1, "base_first": 0}],
        "path": [hop],
    }
    anchor = next(data for data in objects() if data[8] == 7)
    block = {"number": 0, "digest": {"hash": digest, "checksum": 0}, "base_checksum": 0}
    no_settings = struct.pack("<IHHi", 8, 4, 4, 4)
    schema = ROOT / "reference" / "src" / "publish" / "rank_messages.fbs"
    for root, message in (
        ("RankOrder", {"kind": 1, "base": base, "manifest": digest, "settings": list(no_settings)}),
        ("RankReport", {"tensors": digest, "blocks": [block], "packs": list(anchor)}),
        (
            "RankReport",
            {"failure": {"error_class": 3, "message": "a", "hints": [{"subject": "b"}], "edge": "c"}},
        ),
    ):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "seed.json").write_text(json.dumps(message))
            options = ["--binary", "-I", str(ROOT / "schema"), "--root-type", f"pulsepack.fb.{root}"]
            subprocess.run(["flatc", *options, schema, "seed.json"], cwd=folder, check=True)
            yield Path(folder, "seed.bin").read_bytes()


def origins() -> Iterator[bytes]:
    yield from (b"../../sft", b"./a/b", b"hf://owner/name@refs%2Fpr%2F1/folder", b"hf://name")
    yield json.dumps({"sha": "a" * 40}).encode()
    yield json.dumps([{"type": "file", "path": "a", "size": 1, "lfs": {"oid": "a" * 64}}]).encode()
    yield b'<https://hub.invalid/api/tree?cursor=a>; rel="next"'
    for case in cases("decode_block"):
        length, encoding = case.request["length"], case.request["encoding"]
        if length <= 256 and (payload := case.files.get("payload")):
            yield struct.pack("<QQQIB3x", length - 1, 0, 0, len(payload), encoding) + payload


SEEDS: dict[str, Callable[[], Iterator[bytes]]] = {
    derive.__name__: derive
    for derive in (parsers, containers, blocks, round_trip, delta_file, store, loco, rank_messages, origins)
}


def main(target: str, directory: str) -> None:
    seeds = {seed for seed in SEEDS[target]() if len(seed) <= LARGEST_SEED}
    if not seeds:
        sys.exit(f"error: {CASES} gives no seed for {target}")
    Path(directory).mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        (Path(directory) / hashlib.sha256(seed).hexdigest()[:16]).write_bytes(seed)


if __name__ == "__main__":
    main(*sys.argv[1:])
