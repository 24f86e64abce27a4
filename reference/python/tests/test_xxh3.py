"""The digest `xxh3`, with every verb that hashes. The weights are simulated."""

import re
import shutil
import threading

import numpy as np
import pulsepack
import pytest
from cli_support import tree, write_run
from weights_support import copied, make_steps, same

XXH3 = re.compile("xxh3:[0-9a-f]{32}")


@pytest.fixture
def saves(tmp_path, cli):
    """Only the first publish names the digest."""
    folders = write_run(tmp_path / "out", range(1, 6))
    cli("publish", "store", folders[0], "--digest", "xxh3")
    cli("publish", "store", "out", "--encoding", "fast")
    return folders


@pytest.mark.parametrize("encoding", ["auto", "fast", "overwrite", "dense"])
@pytest.mark.parametrize("wait", [True, False])
def test_a_follower_needs_no_option(tmp_path, encoding, wait):
    steps = make_steps(4)
    with pulsepack.Publisher(tmp_path, digest="xxh3", encoding=encoding) as publisher:
        publisher.publish(steps[0])
        weights = copied(steps[0])
        follower = pulsepack.Follower(tmp_path)
        assert follower.prepare(weights) is None
        for step in steps[1:]:
            published = publisher.publish(step) if wait else publisher.publish(step, wait=False).result()
            follower.prepare(weights).commit()
            assert same(weights, step)
            assert follower.held.weights_digest == published.weights_digest
            assert published.weights_digest == pulsepack.digest(step, digest="xxh3")
    assert same(pulsepack.Follower(tmp_path).load(1), steps[1])


@pytest.mark.parametrize("encoding", ["auto", "fast"])
@pytest.mark.parametrize("tensor", ["embed", "norm"])
def test_a_touched_weight_is_noticed_before_and_after_prepare(tmp_path, encoding, tensor):
    first, second = make_steps(2)
    second["norm"] = first["norm"]
    with pulsepack.Publisher(tmp_path, digest="xxh3", encoding=encoding) as publisher:
        publisher.publish(first)
        publisher.publish(second)
    for is_prepared in (False, True):
        follower = pulsepack.Follower(tmp_path)
        weights = follower.load(0)
        update = follower.prepare(weights) if is_prepared else None
        weights[tensor].view("u2").flat[7] ^= 1
        touched = copied(weights)
        with pytest.raises(pulsepack.WrongBaseError, match=tensor):
            (update or follower.prepare(weights)).commit()
        assert same(weights, touched)


def test_the_two_kinds_never_look_alike(saves, cli):
    head = cli.json("log", "store")["steps"][-1]
    plain, quick = cli.json("digest", saves[-1]), cli.json("digest", saves[-1], "--digest", "xxh3")
    for name in ("weights_digest", "checkpoint_digest"):
        assert XXH3.fullmatch(head[name])
        assert head[name] == quick[name]
        assert head[name].removeprefix("xxh3:") not in plain[name]
    (manifest,) = (cli.cwd / "store" / "manifests").glob("*.step5.manifest")
    assert cli.json("inspect", manifest)["weights_digest"] == head["weights_digest"]
    assert "--digest xxh3" in cli("log", "store").stdout


@pytest.mark.parametrize(("made_with", "asked"), [("xxh3", "sha256"), ("sha256", "xxh3")])
def test_a_store_cannot_change_its_digest(tmp_path, cli, made_with, asked):
    first, second = write_run(tmp_path / "out", [1, 2])
    cli("publish", "store", first, "--digest", made_with)
    before = tree(tmp_path / "store")
    for checkpoint in (first, second, "out"):
        said = cli("publish", "store", checkpoint, "--digest", asked, fails="usage").stderr
        assert f"made with the digest {made_with}" in said
    with (
        pytest.raises(pulsepack.UsageError, match=made_with),
        pulsepack.Publisher(tmp_path / "store", digest=asked) as publisher,
    ):
        publisher.publish(make_steps(1)[0])
    assert tree(tmp_path / "store") == before


def test_an_unknown_digest_is_refused_by_name(tmp_path):
    with pytest.raises(pulsepack.UsageError, match="'md5' is not sha256 or xxh3"):
        pulsepack.Publisher(tmp_path, digest="md5")
    with pytest.raises(pulsepack.UsageError, match="digest cannot be this value of the type bool"):
        pulsepack.Publisher(tmp_path, digest=True)


def test_local_files_are_recognised(saves, cli, tmp_path):
    assert cli.json("publish", "store", saves[2])["was_there"]
    assert cli.json("verify", "store", "--step", 3, "--against", saves[2])["same_weights"]
    cli("verify", "store", "--step", 3, "--against", saves[3], fails="mismatch")
    shutil.copytree(saves[1], tmp_path / "served")
    cli("pull", "store", "served")
    assert tree(tmp_path / "served") == tree(saves[-1])
    assert XXH3.fullmatch(cli.json("pull", "store", "served")["checkpoint_digest"])
    cli("publish", "store", "out", "--keep-sources", 1)
    assert [path.exists() for path in saves] == [False] * 4 + [True]


def test_every_edit_keeps_the_digest(saves, cli, tmp_path):
    cli("rewind", "store", "--step", 4)
    cli("compact", "store")
    cli("prune", "store", "--keep-steps", 2)
    cli("copy", "store", "mirror")
    (tmp_path / "store" / "chain").unlink()
    cli("repair", "store", "--recover-chain", "--unsigned")
    shutil.rmtree(tmp_path / "store" / "anchors")
    cli("repair", "store", "--from", saves[2], "--from", saves[3])
    for store in ("store", "mirror"):
        assert XXH3.fullmatch(cli.json("publish", store, saves[4], "--step", 9)["checkpoint_digest"])
        cli("verify", store, "--deep")
        cli("restore", store, f"{store}-4", "--step", 4)
        assert tree(tmp_path / f"{store}-4") == tree(saves[3])


@pytest.mark.parametrize("digest", ["sha256", "xxh3"])
def test_weights_that_are_written_during_a_publish_still_make_a_sound_step(tmp_path, cli, digest):
    (weights,) = make_steps(1)
    bits = weights["embed"].view("u2").reshape(-1)
    is_done = threading.Event()

    def train():
        while not is_done.is_set():
            np.bitwise_xor(bits[::97], 1, out=bits[::97])

    trainer = threading.Thread(target=train)
    with pulsepack.Publisher(tmp_path / "store", digest=digest, anchor_every=0) as publisher:
        trainer.start()
        try:
            published = [publisher.publish(weights) for _ in range(60)]
        finally:
            is_done.set()
            trainer.join()
    assert all(step.anchor_size is None for step in published[1:])
    cli("verify", "store", "--deep")
