"""`inspect` shows what the schema has, and keeps the names and types of its JSON fields."""

import hashlib
import re
import struct
import subprocess
from pathlib import Path

import flatbuffers
import pytest
from cli_support import rewrite_chain, tree
from hub_support import MODEL, loopback_hub  # noqa: F401

ROOT = Path(__file__).parents[3]
# The schema's fields that are shown under another name, or folded into their parent.
RENAMED = {
    "Manifest.size": "checkpoint_size",
    "Snapshot.theta": "theta_packs",
    "Snapshot.momentum": "momentum_packs",
    "Snapshot.error": "error_packs",
    "Page.stored": "size",
}
SHOWN_AS_ONE_VALUE = {"Hash", "Id", "MetadataEntry"}


@pytest.fixture
def samples(tmp_path):
    subprocess.run(["tar", "-xJf", ROOT / "compatibility/releases/0.2.0.tar.xz", "-C", tmp_path], check=True)
    return tmp_path


def objects_in(value):
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for child in value if isinstance(value, list) else ():
        yield from objects_in(child)


def header(kind):
    return b"\x89PPK\r\n\x1a\n" + struct.pack("<HHI", kind, 1, 0)


def test_every_field_of_the_schema_is_shown(cli, samples, run, hub):
    hub.push(tree(run[0]))
    cli("publish", "fork", run[1], "--origin", MODEL)
    settings = {"bucket": [{"name": "sse", "value": "AES256"}]}
    rewrite_chain(samples / "features/chain", write_features=["settings", "tags"], settings=settings)
    patterns = "*/chain", "paged/pages/*", "features/*/*", "loco/*/*", "trainer-state/*.snapshot", "?.delta"
    patterns += ("fork/anchors/*",)
    paths = [
        path for pattern in patterns for path in samples.glob(pattern) if path.read_bytes()[:4] == b"\x89PPK"
    ]
    shown = {frozenset(found) for path in paths for found in objects_in(cli.json("inspect", path))}

    schema = re.sub("//.*", "", "".join(path.read_text() for path in ROOT.glob("schema/*.fbs")))
    types = dict(re.findall(r"(?:table|struct) (\w+) {(.*?)}", schema, re.DOTALL))
    assert {"Chain", "Segment", "Round"} < types.keys()
    for name in types.keys() - SHOWN_AS_ONE_VALUE:
        assert "=" not in types[name], f"inspect shows absent numbers as 0, and {name} has another default"
        fields = re.findall(r"^ *(\w+):", types[name], re.MULTILINE)
        wanted = {RENAMED.get(f"{name}.{field}", field) for field in fields}
        assert any(wanted <= found for found in shown), f"nothing shows all of {name}: {fields}"


def test_values_agree_with_the_store(cli, samples):
    chain = cli.json("inspect", "features/chain")
    head = chain["steps"][-1]
    assert chain["tags"] == [{"name": "best", "serial": 2}]
    assert (chain["epoch"], chain["pages"], head["abandoned"]) == (0, [], False)
    path = samples / "features" / head["manifest"]["key"]
    assert head["manifest"]["sha256"] == hashlib.sha256(path.read_bytes()).hexdigest()

    manifest, listed = cli.json("inspect", path), cli.json("log", "features")["steps"][-1]
    assert (manifest["size"], manifest["checkpoint_size"]) == (path.stat().st_size, listed["size"])
    assert (manifest["run"], manifest["weights_digest"]) == (chain["run"], listed["weights_digest"])
    files = {file["path"]: file for file in manifest["file_pages"][0]["files"]}
    assert files["model.safetensors"]["kind"] == "safetensors"
    assert [segment["size"] for segment in files["optimizer.pt"]["segments"]] == [2**17]
    assert re.fullmatch("[0-9a-f]{16}", manifest["digest_pages"][0]["items"][0]["checksum"])

    edge = cli.json("inspect", samples / "features" / head["edges"][0]["key"])
    assert (edge["target"], edge["spans"]) == (head["manifest"]["sha256"], len(edge["span_list"]))
    index = edge["packs"][0]["index"]
    assert index["runs"] == len(index["chunks"]) == 1
    assert sum(encoding["blocks"] for encoding in index["encodings"]) == len(index["blocks"])
    assert cli.json("inspect", "loco/rounds/0000000001.round")["mu"] == pytest.approx(0.9)


def test_text_from_users_stays_text(cli, run, tmp_path):
    evil = '\x1b[2J\u202e", "kind": "x\\'
    cli("publish", "store", run[0], "--meta", f"a={evil}")
    rewrite_chain(tmp_path / "store/chain", write_features=[evil], tags=[{"name": evil}])
    chain = cli.json("inspect", "store/chain")
    manifest = tmp_path / "store" / chain["steps"][0]["manifest"]["key"]
    assert (chain["kind"], chain["write_features"]) == ("chain", [evil])
    assert chain["tags"] == [], "the fields of a feature that is not named are not looked at"
    assert cli.json("inspect", manifest)["metadata"] == {"a": evil}
    for path in ("store/chain", manifest):
        assert cli("inspect", path).stdout.replace("\n", "").isprintable()


def test_an_invalid_object_is_not_shown(cli, run, tmp_path):
    cli("publish", "store", run[0])
    rewrite_chain(tmp_path / "store/chain", steps=[])
    assert "no head" in cli("inspect", "store/chain", fails="malformed").stderr
    (tmp_path / "page").write_bytes(header(4) + b"\xff" * 64)
    assert not cli("inspect", "page", fails="malformed").stdout


def test_a_shared_vector_that_readers_skip_cannot_expand_without_bound(cli, tmp_path):
    builder = flatbuffers.Builder()
    builder.StartVector(24, 1000, 8)
    for _ in range(3000):
        builder.PrependUint64(1)
    segments, path = builder.EndVector(), builder.CreateString("a")
    builder.StartObject(4)
    builder.PrependUOffsetTRelativeSlot(0, path, 0)
    builder.PrependUint8Slot(1, 1, 0)
    builder.PrependUOffsetTRelativeSlot(3, segments, 0)
    file = builder.EndObject()
    builder.StartVector(4, 1000, 4)
    for _ in range(1000):
        builder.PrependUOffsetTRelative(file)
    files = builder.EndVector()
    builder.StartObject(1)
    builder.PrependUOffsetTRelativeSlot(0, files, 0)
    builder.Finish(builder.EndObject())
    (tmp_path / "page").write_bytes(header(4) + builder.Output())
    assert [file["segments"] for file in cli.json("inspect", "page")["files"]] == [[]] * 1000
