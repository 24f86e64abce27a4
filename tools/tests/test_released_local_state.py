"""This build must pick up what every release left on local disks. See compatibility/README.md."""

import fcntl
import json
import shutil
import subprocess
from pathlib import Path

import pytest
from cli_support import hashes

RELEASES = sorted((Path(__file__).parents[2] / "compatibility" / "local").glob("*.tar.xz"))


@pytest.fixture(params=RELEASES, ids=lambda archive: archive.name)
def expected(request, tmp_path):
    """Unpacks a copy without the anchors' packs, so that starting again from nothing cannot pass."""
    subprocess.run(["tar", "-xJf", request.param, "-C", tmp_path], check=True)
    for pack in tmp_path.glob("*/anchors/*.pack"):
        pack.unlink()
    return json.loads((tmp_path / "expected.json").read_text())


def pulled_files(directory):
    return {name: value for name, value in hashes(directory).items() if not name.startswith(".pulsepack")}


def test_the_first_release_is_kept():
    assert "0.1.0.tar.xz" in [archive.name for archive in RELEASES]


def test_a_pulled_directory_goes_on_by_deltas(cli, expected):
    pulled = cli.json("pull", "store", "pulled")
    assert (pulled["previous_step"], pulled["from_anchor"], pulled["deltas"]) == (2, False, 2)
    assert pulled_files(cli.cwd / "pulled") == expected["steps"]["4"]


def test_a_pulled_directory_remembers_its_chain(cli, expected):
    shutil.copy(cli.cwd / "older-chain", cli.cwd / "store" / "chain")
    cli("pull", "store", "pulled", fails="rollback")


def test_an_interrupted_journal_is_finished_without_the_store(cli, expected):
    assert pulled_files(cli.cwd / "torn") not in expected["steps"].values()
    cli("digest", "torn", fails="torn")
    assert "finished the commit of step 3" in cli("pull", "nowhere", "torn", fails="not_found").stderr
    assert pulled_files(cli.cwd / "torn") == expected["steps"]["3"]


def test_a_half_done_restore_is_resumed(cli, expected):
    cli("restore", "two-steps", "restoring/out")
    assert hashes(cli.cwd / "restoring" / "out") == expected["restored"]
    assert [path.name for path in (cli.cwd / "restoring").iterdir()] == ["out"]


@pytest.mark.parametrize("leader", ["alive", "gone"])
def test_a_mirror_gives_the_step_of_its_patch_file(expected, tmp_path, leader):
    pulsepack = pytest.importorskip("pulsepack")
    mirror = tmp_path / "mirror"
    with (mirror / ".pulsepack" / "ranks" / "lead.lock").open() as lock:
        if leader == "alive":
            fcntl.flock(lock, fcntl.LOCK_EX)
        update = pulsepack.Follower(tmp_path / "store", dir=mirror).prepare()
        weights = {patch.name: patch.values.reshape(patch.shape) for patch in update.patches()}
        assert pulsepack.digest(weights) == expected["weights_digest"]
        update.commit()
    assert pulled_files(mirror) == expected["steps"]["3" if leader == "alive" else "4"]


def test_a_mirror_gives_its_weights_and_its_chain_to_ranks_in_memory(expected, tmp_path):
    pulsepack = pytest.importorskip("pulsepack")
    place = {"dir": tmp_path / "mirror", "in_memory": True}
    chain = (tmp_path / "store" / "chain").read_bytes()
    shutil.copy(tmp_path / "older-chain", tmp_path / "store" / "chain")
    with pytest.raises(pulsepack.UnavailableError, match="older"):
        pulsepack.Follower(tmp_path / "store", **place).prepare()
    (tmp_path / "store" / "chain").write_bytes(chain)
    update = pulsepack.Follower(tmp_path / "store", **place).prepare()
    weights = {patch.name: patch.values.reshape(patch.shape) for patch in update.patches()}
    assert pulsepack.digest(weights) == expected["weights_digest"]
