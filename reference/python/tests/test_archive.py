"""Anchors by cost, browsing and tags from Python. The weights are simulated."""

from pathlib import Path

import ml_dtypes
import numpy as np
import pulsepack
import pytest
from cli_support import rewrite_chain


def publish_run(store, steps, share, **settings):
    random = np.random.default_rng(0)
    weights = {f"w{i}": random.normal(0, 0.02, 2**19).astype(ml_dtypes.bfloat16) for i in range(4)}
    with pulsepack.Publisher(
        store, background_anchors=False, files={"config.json": "{}"}, **settings
    ) as publisher:
        for step in range(steps):
            for tensor in weights.values():
                tensor.view(np.uint16)[random.integers(tensor.size, size=int(share * tensor.size))] ^= 1
            publisher.publish(weights, metadata={"loss": step})
    return weights


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


def size_of(store):
    return sum(path.stat().st_size for path in store.rglob("*") if path.is_file())


@pytest.mark.parametrize(("steps", "share", "anchors"), [(400, 0.002, 1), (60, 0.05, None)])
def test_anchors_by_cost_keep_the_store_small_and_restores_cheap(tmp_path, steps, share, anchors):
    publish_run(tmp_path / "auto", steps, share)
    log = pulsepack.log(tmp_path / "auto")
    sizes = [step.anchor_size for step in log if step.anchor_size]
    for step in [
        steps - 1,
        *(i - 1 for i in range(2, steps) if len(log[i].delta_sizes) > 1 or log[i].anchor_size),
    ]:
        before = bytes_read()
        pulsepack.Follower(tmp_path / "auto").load(step)
        assert 0.9 * sizes[0] < bytes_read() - before < 1.5 * sizes[0]
    if anchors is None:
        assert 1 < len(sizes) < steps / 8
    else:
        publish_run(tmp_path / "fixed", steps, share, anchor_every=50)
        assert len(sizes) == anchors and size_of(tmp_path / "auto") < 0.35 * size_of(tmp_path / "fixed")


def test_a_loop_over_steps_fetches_about_one_tensors_share(tmp_path):
    weights, fetched = publish_run(tmp_path, 30, 0.05), 0
    for step in range(30):
        with pulsepack.open(tmp_path, step=step) as opened:
            tensor = opened.get_tensor("w1")
            assert (opened.keys(), opened.metadata()) == (list(weights), {"loss": str(step)})
            fetched += opened.fetched_bytes
    assert tensor.tobytes() == weights["w1"].tobytes() and opened.read_file("config.json") == b"{}"
    assert fetched < 0.5 * size_of(tmp_path)
    with pytest.raises(pulsepack.NotFoundError, match="step 29 has no tensor 'w9'"):
        opened.get_tensor("w9")


def test_a_tag_says_which_step_it_has_left(tmp_path, caplog):
    with pulsepack.Publisher(tmp_path) as publisher:
        for step in 17, 39:
            publisher.publish({"w": np.full(4, step, np.float32)}, step)
    assert pulsepack.tag(tmp_path, "paper", 17) == 17
    assert "has left" not in caplog.text
    assert pulsepack.tag(tmp_path, "paper") == 39
    assert "paper names step 39, and has left step 17" in caplog.text


def test_steps_are_compared_by_number_or_tag(tmp_path):
    old = {"same": np.ones(3), "changed": np.ones(300_000), "retyped": np.ones(2), "removed": np.ones(1)}
    new = {"same": old["same"], "changed": old["changed"].copy(), "retyped": np.ones(3), "added": np.ones(1)}
    new["changed"][::1000] = 2
    with pulsepack.Publisher(tmp_path) as publisher:
        publisher.publish(old)
        assert pulsepack.tag(tmp_path, "first") == 0
        publisher.publish(new)
    files, tensors = pulsepack.compare(tmp_path, "first")
    assert [file.name for file in files] == ["model.safetensors"]
    assert tensors == [
        (kind, kind, *((300, 300_000) if kind == "changed" else (None, None)))
        for kind in ("added", "changed", "removed", "retyped")
    ]
    assert pulsepack.compare(tmp_path, 1, 0).tensors[1].changed_elements == 300
    assert pulsepack.compare(tmp_path, 1, "latest") == ([], [])
    assert pulsepack.Follower(tmp_path).load("first").keys() == old.keys()
    assert pulsepack.prune(tmp_path, pulsepack.Retention(keep_steps=1)) == []
    assert (pulsepack.tags(tmp_path), pulsepack.untag(tmp_path, "first")) == ({"first": 0}, 0)
    assert pulsepack.prune(tmp_path, pulsepack.Retention(keep_steps=1)) == [0]
    assert pulsepack.usage(tmp_path)["total"].stored_size == size_of(tmp_path)


def test_a_publisher_follows_the_store_and_logs_what_it_prunes(tmp_path, caplog):
    store, folder = tmp_path / "store", tmp_path / "step-0"
    folder.mkdir()
    for name in ("config.json", "notes.txt", ".env"):
        (folder / name).write_text("{}")
    pulsepack.archive(store, folder, exclude=".env", anchor_every=1)
    with pulsepack.Publisher(
        store, files=folder, background_anchors=False, prune=pulsepack.Retention(keep_steps=2)
    ) as publisher:
        assert all(publisher.publish({"w": np.full(9, step)}).anchor_size for step in range(2))
    assert "dropped 1 step: 0" in caplog.text and "'.env' is left out" in caplog.text
    with pytest.raises(pulsepack.NotFoundError):
        pulsepack.open(store).read_file(".env")
    assert pulsepack.prune(store, pulsepack.Retention(files=[pulsepack.FileRetention("*.txt", 1)])) == []
    assert "files from 1 step: 1 ('notes.txt')" in caplog.text


def test_refusals_and_notices_advise_arguments_and_never_flags(tmp_path, caplog):
    def save(name, data=b"weights"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_bytes(data)
        return (tmp_path / name).parent

    store, out = tmp_path / "store", tmp_path / "out"
    save("out/checkpoint-1/model.pt")
    save("out/checkpoint-2/model.pt", b"")
    save("out/checkpoint-3/m-001-of-002.pt")
    save("out/other/model.pt", b"other weights")
    with pytest.raises(pulsepack.Error, match=r"archive\(opaque='model.pt'\)") as raised:
        pulsepack.archive(store, out)
    assert raised.value.hints == (("opaque", "'model.pt'"),)
    assert "archive(exclude='m-002-of-002.pt')" in caplog.text and "step_pattern=" in caplog.text
    with pytest.raises(pulsepack.Error, match="rewind=True"):
        pulsepack.archive(store, save("fork/checkpoint-1/model.pt", b"forked!").parent)
    with pytest.raises(pulsepack.Error, match=r"step=.*step_pattern="):
        pulsepack.archive(store, save("step-300-2/model.pt"))
    assert " --" not in caplog.text


def test_a_tag_without_a_step_is_listed_and_can_be_deleted(tmp_path, cli, run, caplog):
    store = tmp_path / "store"
    pulsepack.archive(store, *run[:2])
    tags = [{"name": "Latest", "serial": 1}, {"name": "gone", "serial": 0}, {"name": "lost", "serial": 3}]
    rewrite_chain(store / "chain", write_features=["tags"], tags=tags)
    assert pulsepack.open(store, "Latest").info.step == cli.json("ls", store, "--step", "Latest")["step"] == 1
    assert pulsepack.tags(store) == {"Latest": 1} and "lost names no step" in caplog.text
    assert [tag["step"] for tag in cli.json("tag", store)["tags"]] == [1, None, None]
    assert "names no step" in cli("verify", store, fails="malformed").stdout
    with pytest.raises(pulsepack.MalformedError, match="untag"):
        pulsepack.archive(store, run[2])
    assert pulsepack.untag(store, "lost") is cli.json("tag", store, "gone", "--delete")["step"] is None
    pulsepack.archive(store, run[2])
    cli("verify", store)


def test_a_restore_has_only_the_digests_that_it_checked(tmp_path, run):
    (step,) = pulsepack.archive(tmp_path / "store", run[0])
    for out, options, expected in [
        ("whole", {}, (step.weights_digest, step.checkpoint_digest)),
        ("weights", {"tensors": "*"}, (step.weights_digest, None)),
        ("one", {"tensors": "layers.0.*"}, (None, None)),
    ]:
        restored = pulsepack.restore(tmp_path / "store", tmp_path / out, **options)
        assert (restored.weights_digest, restored.checkpoint_digest) == expected


def test_half_a_second_save_of_the_first_step_abandons_nothing(tmp_path):
    store, out = tmp_path / "store", tmp_path / "out"
    for step in 10, 20:
        (out / f"step_{step}").mkdir(parents=True)
        (out / f"step_{step}/model.bin").write_bytes(bytes([step]) * 3000)
        (out / f"step_{step}/optimizer.bin").write_bytes(bytes([step]) * 1500)
    pulsepack.archive(store, out, keep_sources=0)
    (out / "step_10").mkdir()
    (out / "step_10/model.bin").write_bytes(b"n" * 3000)
    with pytest.raises(pulsepack.BadCheckpointError, match="not completely saved"):
        pulsepack.archive(store, out, rewind=True)
    assert pulsepack.log(store)[-1].step == 20
    (out / "step_10/optimizer.bin").write_bytes(b"n" * 1500)
    pulsepack.archive(store, out, rewind=True)
    assert pulsepack.log(store)[-1].step == 10


def test_an_open_step_that_is_pruned_says_so(tmp_path):
    with pulsepack.Publisher(tmp_path, anchor_every=1) as publisher:
        for step in range(3):
            publisher.publish({"w": np.full(9, step)})
    opened = pulsepack.open(tmp_path, 1)
    pulsepack.prune(tmp_path, pulsepack.Retention(keep_steps=1))
    with pytest.raises(pulsepack.PrunedError, match="step 1 was pruned"):
        opened.get_tensor("w")
