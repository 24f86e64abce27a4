"""keygen, rotate-key, and what --trust refuses."""

import hashlib
import stat

import pytest
from cli_support import tree

READERS = (
    ["log", "store"],
    ["restore", "store", "out"],
    ["pull", "store", "pulled"],
    ["verify", "store"],
    ["verify", "store", "--step", "1"],
    ["repair", "store"],
    ["copy", "store", "out"],
)


@pytest.fixture(autouse=True)
def keys(cli):
    return {name: cli.json("keygen", name)["key"] for name in ("old", "new", "other")}


def test_keygen_writes_a_private_pair_and_never_replaces_one(cli, tmp_path, keys):
    assert len(set(keys.values())) == 3
    assert stat.S_IMODE((tmp_path / "old.key").stat().st_mode) == 0o600
    assert (tmp_path / "old.pub").read_text().startswith("-----BEGIN PUBLIC KEY-----")
    before = tree(tmp_path)
    assert "old" in cli("keygen", "old", fails="usage").stderr
    assert tree(tmp_path) == before


@pytest.mark.parametrize(
    ("kind", "words"),
    [("unsigned", "not signed"), ("foreign", "never handed over"), ("tampered", "signature")],
)
def test_trust_refuses(cli, run, tmp_path, kind, words):
    key = {"unsigned": [], "foreign": ["--key", "other.key"], "tampered": ["--key", "old.key"]}[kind]
    cli("publish", "store", run[0], *key)
    if kind == "tampered":
        # With the closing hash put right, only the signature can tell.
        chain = bytearray((tmp_path / "store/chain").read_bytes()[:-32])
        chain[-100] ^= 1
        (tmp_path / "store/chain").write_bytes(chain + hashlib.sha256(chain).digest())
    for reader in READERS:
        assert words in cli(*reader, "--trust", "old.pub", fails="untrusted").stderr
        assert not (tmp_path / "out").exists()


def test_after_a_rotation_the_old_public_key_reads_and_the_old_private_key_cannot_write(
    cli, run, tmp_path, keys
):
    cli("publish", "store", run[0], "--key", "old.key")
    cli("copy", "store", "mirror")
    rotate = ["rotate-key", "store", "--key", "old.key", "--new-key", "new.key"]
    assert cli.json(*rotate) == {"key": keys["new"], "generation": 2, "was_current": False}
    assert cli.json(*rotate)["was_current"]

    before = tree(tmp_path / "store")
    assert "rotated out" in cli("publish", "store", run[1], "--key", "old.key", fails="untrusted").stderr
    cli("rotate-key", "store", "--key", "old.key", "--new-key", "other.key", fails="untrusted")
    assert (
        "rotated out"
        in cli("rotate-key", "store", "--key", "new.key", "--new-key", "old.key", fails="usage").stderr
    )
    assert tree(tmp_path / "store") == before

    cli("publish", "store", run[1], "--key", "new.key")
    cli("copy", "store", "mirror", "--trust", "new.pub")
    for name in ("old", "new"):
        cli("restore", "mirror", f"out-{name}", "--trust", f"{name}.pub")
        assert tree(tmp_path / f"out-{name}") == tree(run[1])
    assert cli.json("verify", "store", "--trust", "old.pub")["key"] == keys["new"]


def test_rotation_needs_a_signed_store_and_two_private_keys(cli, run):
    cli("publish", "plain", run[0])
    assert (
        "not signed"
        in cli("rotate-key", "plain", "--key", "old.key", "--new-key", "new.key", fails="untrusted").stderr
    )
    cli("publish", "store", run[0], "--key", "old.key")
    cli("rotate-key", "store", "--new-key", "new.key", fails="usage")
    cli("rotate-key", "store", "--key", "old.key", "--new-key", "new.pub", fails="usage")
    cli("rotate-key", "store", "--key", "old.key", "--new-key", "old.key", fails="usage")
    cli("rotate-key", "nowhere", "--key", "old.key", "--new-key", "new.key", fails="not_found")
