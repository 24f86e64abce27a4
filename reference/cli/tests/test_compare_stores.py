"""Comparing steps of two stores. The weights are simulated."""

import itertools
import zipfile

import numpy as np
import pulsepack
import pytest
from cli_support import safetensors_bytes, save_files

KINDS = list(itertools.product(["sha256", "xxh3"], repeat=2))
# Two blocks, of which the second is short.
BITS = np.random.default_rng(0).integers(1 << 16, size=600_000, dtype="<u2")


def flipped(count):
    bits = BITS.copy()
    bits[np.linspace(0, bits.size - 1, count, dtype=int)] ^= 1
    return bits


def save(folder, **tensors):
    save_files(folder, "config.json", text="{}")
    named = {name: ("BF16", bits) for name, bits in tensors.items()}
    (folder / "model.safetensors").write_bytes(safetensors_bytes(named))
    return folder


def save_container(folder, bits):
    """In torch.save's layout."""
    folder.mkdir()
    with zipfile.ZipFile(folder / "state.pt", "w") as archive:
        archive.writestr(zipfile.ZipInfo("state/data.pkl"), b"N" * 10)
        archive.writestr(zipfile.ZipInfo("state/data/0"), bits.tobytes())
        archive.writestr(zipfile.ZipInfo("state/version"), "3")
    return folder


@pytest.mark.parametrize(("one", "other"), KINDS)
def test_only_what_differs_is_reported_whatever_the_digests(cli, tmp_path, one, other):
    old = save(tmp_path / "step-1", same=BITS, moved=BITS, grown=BITS[:4], gone=BITS[:2])
    new = save(tmp_path / "step-2", same=BITS, moved=flipped(7), grown=BITS[:5], fresh=BITS[:2])
    cli("publish", "a", old, "--digest", one)
    cli("publish", "b", old, new, "--digest", other)
    same = cli.json("compare", "a", 1, 1, "--with", "b")
    assert (same["files"], same["tensors"]) == ([], [])
    wanted = [
        ("fresh", "added", None, None),
        ("gone", "removed", None, None),
        ("grown", "retyped", None, None),
        ("moved", "changed", 7, BITS.size),
    ]
    found = cli.json("compare", "a", 1, "latest", "--with", "b")
    assert (found["old_step"], found["new_step"]) == (1, 2)
    assert found["files"] == [{"name": "model.safetensors", "kind": "changed"}]
    assert [tuple(it[name] for name in pulsepack.Difference._fields) for it in found["tensors"]] == wanted
    assert pulsepack.compare(tmp_path / "a", 1, other=tmp_path / "b").tensors == wanted
    uncounted = pulsepack.compare(tmp_path / "a", 1, other=tmp_path / "b", count=False)
    assert uncounted.tensors == [(name, kind, None, None) for name, kind, _, _ in wanted]


def test_a_step_of_one_store_is_no_base_for_the_deltas_of_the_other(tmp_path, caplog):
    for store, counts in (("a", [0, 10]), ("b", [20, 30])):
        with pulsepack.Publisher(tmp_path / store) as publisher:
            for count in counts:
                publisher.publish({"w": np.where(np.arange(BITS.size) < count, ~BITS, BITS)})
    for old, new in itertools.product(range(2), repeat=2):
        found = pulsepack.compare(tmp_path / "a", old, new, other=tmp_path / "b")
        assert found.tensors == [("w", "changed", 20 + 10 * (new - old), BITS.size)]
    assert not caplog.records


@pytest.mark.parametrize(("one", "other"), KINDS)
def test_a_file_that_the_stores_cut_differently_is_compared_by_its_bytes(cli, tmp_path, one, other):
    run = save_container(tmp_path / "step-1", BITS), save_container(tmp_path / "step-2", flipped(1))
    cli("publish", "cut", *run, "--digest", one)
    cli("publish", "plain", *run, "--digest", other, "--containers", "off")
    for store, is_cut in (("cut", True), ("plain", False)):
        manifest = min((tmp_path / store).rglob("*.manifest"))
        assert ("segments" in cli.json("inspect", manifest)["read_features"]) == is_cut

    def check():
        for (a, b), flags in itertools.product([("cut", "plain"), ("plain", "cut")], [[], ["--no-count"]]):
            assert cli.json("compare", a, 1, 1, "--with", b, *flags)["files"] == []
            assert cli.json("compare", a, 1, 2, "--with", b, *flags)["opaque_files"] == ["state.pt"]

    check()
    cli("prune", "cut", "--keep-files", "state.pt=1")
    assert cli.json("ls", "cut", "--step", 1)["files"][0]["pruned"]
    check()


def test_trust_holds_for_the_other_store_unless_it_has_its_own(cli, run, tmp_path):
    for name in ("a", "b"):
        cli("keygen", name)
        cli("publish", name, run[0], "--key", f"{name}.key")
    cli("publish", "unsigned", run[0])
    cli("copy", "a", "mirror")
    compare = "compare", "a", 1, 1, "--trust", "a.pub"
    assert cli.json(*compare, "--with", "mirror")["files"] == []
    assert cli.json(*compare, "--with", "b", "--with-trust", "b.pub")["files"] == []
    for other in (["b"], ["unsigned"], ["mirror", "--with-trust", "b.pub"], ["a", "--with-trust", "b.pub"]):
        cli(*compare, "--with", *other, fails="untrusted")
    cli(*compare, "--with-trust", "b.pub", fails="usage")

    def in_python(**more):
        return pulsepack.compare(tmp_path / "a", 1, trust=tmp_path / "a.pub", **more)

    assert in_python(other=tmp_path / "b", other_trust=tmp_path / "b.pub") == ([], [])
    with pytest.raises(pulsepack.UntrustedError):
        in_python(other=tmp_path / "b")
    with pytest.raises(pulsepack.UsageError, match="needs other="):
        in_python(other_trust=tmp_path / "b.pub")


def test_an_error_names_the_store_that_lacks_the_step(cli, run):
    cli("publish", "first", run[0])
    cli("publish", "second", run[1])
    assert (
        "second: the store has no step 1"
        in cli("compare", "first", 1, 1, "--with", "second", fails="not_found").stderr
    )
    assert (
        "first: the store has no step 2"
        in cli("compare", "first", 2, 2, "--with", "second", fails="not_found").stderr
    )
