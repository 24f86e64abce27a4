"""Forks of another store or of a model on a mock of the hub. The weights are simulated."""

import dataclasses
import json
import os
import pickle
import shutil
import subprocess
import sys
import types
import uuid

import pulsepack
import pytest
from cli_support import EXIT_CODES, server, size_of, tree
from cloud_support import Bucket, Mock
from hub_support import MODEL, loopback_hub  # noqa: F401
from pulsepack.engines import EngineSync
from rank_support import on_ranks
from sglang_support import mock_sglang
from weights_support import copied, make_steps, make_weights, need, same, stepped

STEPS = make_steps(6)
SIZE = sum(array.nbytes for array in STEPS[0].values())
SMALL = SIZE / 20


def publish(store, *steps, **arguments):
    with pulsepack.Publisher(store, **arguments) as publisher:
        return [publisher.publish(weights) for weights in steps]


def load(store, step=None, **arguments):
    return pulsepack.Follower(store, **arguments).load(step)


def memory_store():
    obstore = need("obstore")
    from pulsepack.obstore import Obstore

    return Obstore(obstore.store.MemoryStore())


@pytest.fixture
def parent(tmp_path):
    publish(tmp_path / "lab/sft", STEPS[0])
    return tmp_path / "lab/sft"


@pytest.fixture
def snapshot(parent, tmp_path):
    pulsepack.restore(parent, tmp_path / "snapshot")
    return tmp_path / "snapshot"


@pytest.fixture(params=["store", "hub"])
def origin(request, hub, parent, snapshot):
    """Either holds STEPS[0]."""
    hub.push(tree(snapshot))
    return MODEL if request.param == "hub" else parent


@pytest.fixture
def store(tmp_path):
    return tmp_path / "lab/sweep/7"


@pytest.fixture
def fork(store, origin):
    publish(store, *STEPS[1:3], origin=origin)
    return store


@pytest.fixture
def lose_origin(hub, parent):
    return lambda: (hub.revisions.clear(), parent.rename(parent.with_name("moved")))


def test_a_fork_stores_only_its_differences_and_is_read_like_any_run(cli, store, origin, tmp_path):
    first, second = publish(store, *STEPS[1:3], origin=origin)
    assert SIZE - 200 < first.borrowed_size <= SIZE and second.borrowed_size == 0
    assert first.anchor_size < SMALL and size_of(store) < SMALL
    assert [kept.borrowed_size for kept in pulsepack.log(store)] == [first.borrowed_size, 0]
    assert pulsepack.usage(store)["total"].stored_size < SMALL
    assert same(load(store, 0), STEPS[1])
    assert pulsepack.restore(store, tmp_path / "out").weights_digest == pulsepack.digest(STEPS[2])
    with pulsepack.open(store) as step:
        assert step.get_tensor("layer.weight").tobytes() == STEPS[2]["layer.weight"].tobytes()
        assert origin != MODEL or step.fetched_bytes < SMALL
    cli("verify", store, "--deep")


def test_a_publisher_restarts_with_the_same_arguments(hub, fork, origin, parent, caplog):
    publish(parent, make_weights(seed=9))
    hub.push({"README.md": b"moved on"})
    with pulsepack.Publisher(fork, origin=origin) as publisher:
        assert publisher.publish(STEPS[2], 1).was_there
        assert publisher.publish(STEPS[3], wait=False).result().delta_size < SMALL
    assert same(load(fork), STEPS[3]) and not caplog.records
    assert list(pulsepack.tags(parent).values()) == [0] * (origin != MODEL)


def test_the_first_step_may_be_the_origin_itself_and_go_out_in_the_background(store, origin):
    weights = copied(STEPS[0])
    with pulsepack.Publisher(store, origin=origin) as publisher:
        upload = publisher.publish(weights, wait=False)
        weights["embed"][...] = 0
    assert upload.result().anchor_size < 3000 and same(load(store), STEPS[0])


@pytest.mark.parametrize("background_anchors", [True, False])
def test_a_fork_that_prunes_itself_stays_small(store, origin, background_anchors):
    weights, keep = copied(STEPS[0]), pulsepack.Retention(keep_steps=2)
    settings = {"origin": origin, "prune": keep, "background_anchors": background_anchors}
    with pulsepack.Publisher(store, **settings) as publisher:
        # A publisher lets up to 100 more steps gather before it cuts a path.
        for step in range(110):
            weights["embed"][step, 0] = 1
            publisher.publish(weights)
    assert pulsepack.log(store)[0].step > 0 and size_of(store) < 2 * SMALL
    assert same(load(store), weights) and pulsepack.verify(store, deep=True).faults == ()


def test_an_anchor_that_is_asked_for_needs_no_origin(store, origin, lose_origin):
    publish(store, *STEPS[1:4], origin=origin, anchor_every=2)
    lose_origin()
    assert pulsepack.log(store)[-1].anchor_size > SIZE / 2 and same(load(store), STEPS[3])


def test_a_parent_that_prunes_as_it_goes_keeps_the_forks_step(tmp_path, store):
    parent = tmp_path / "lab/sft"
    with pulsepack.Publisher(parent, prune=pulsepack.Retention(keep_steps=1), anchor_every=1) as publisher:
        for number, weights in enumerate(STEPS):
            publisher.publish(weights)
            if number == 1:
                publish(store, STEPS[2], origin=parent)
    kept = {it.step for it in pulsepack.log(parent)}
    assert kept & {0, 1, 2} == {1} and same(load(store), STEPS[2])


@pytest.mark.parametrize("step", [0, "best"])
def test_archive_forks_from_a_chosen_step(tmp_path, run, store, step, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pulsepack.archive("lab/sft", run[0], step=0)
    pulsepack.tag("lab/sft", "best")
    pulsepack.archive("lab/sft", run[4])
    for was_there in (False, True):
        added = pulsepack.archive(store, *run[1:3], origin="lab/sft", origin_step=step)
        assert [it.was_there for it in added] == [was_there] * 2
    assert pulsepack.runs(store)[0].origin.step == 0 and pulsepack.log(store)[0].borrowed_size == 120_000
    assert pulsepack.verify(store, against=run[2]).same_weights


def test_torch_tensors_are_cast_before_they_are_compared_with_the_origin(store, origin):
    torch = need("torch")
    master = {name: torch.from_numpy(array.astype("f4")) for name, array in STEPS[1].items()}
    [published] = publish(store, master, origin=origin, dtype="bfloat16")
    assert published.anchor_size < SMALL and same(load(store), STEPS[1])


@pytest.mark.parametrize("name", ["llama", "qwen3_moe"])
@pytest.mark.parametrize("has_base", [True, False])
def test_a_model_forks_from_the_hub_and_a_server_of_that_model_follows(hub, store, tmp_path, name, has_base):
    need("transformers")
    from model_support import differing, make_model, train_a_little

    served = make_model(name)
    served.save_pretrained(tmp_path / "saved", max_shard_size="30KB")
    commit = hub.push(tree(tmp_path / "saved"))
    base = hub.cache(commit) if has_base else None
    trained = make_model(name)
    with pulsepack.Publisher(store, origin=MODEL, base=base) as publisher:
        first = publisher.publish(trained)
        publisher.publish(train_a_little(trained))
    assert first.borrowed_size > 0.8 * first.size
    shutil.rmtree(hub.home, ignore_errors=True)
    hub.take_sent()
    pulsepack.Follower(store).prepare(served).commit()
    assert differing(served, trained) == [] and hub.take_sent() == 0


def test_a_follower_that_holds_the_origin_fetches_only_the_differences(fork, lose_origin):
    lose_origin()
    weights, follower = copied(STEPS[0]), pulsepack.Follower(fork)
    update = follower.prepare(weights)
    assert same(weights, STEPS[0]) and update.costs.fetched_bytes < SMALL
    assert sum(len(patch.values) for patch in update.patches()) < SIZE / 50
    update.commit()
    assert same(weights, STEPS[2]) and follower.prepare(weights) is None


def test_a_partial_follower_holds_a_part_of_the_origin(fork, lose_origin):
    lose_origin()
    weights = {"embed": STEPS[0]["embed"].copy()}
    pulsepack.Follower(fork, partial=True).prepare(weights).commit()
    assert same(weights, {"embed": STEPS[2]["embed"]})


def test_a_publisher_and_a_follower_go_on_while_their_fork_is_detached(fork, origin, lose_origin):
    follower = pulsepack.Follower(fork)
    weights = follower.load()
    with pulsepack.Publisher(fork, origin=origin) as publisher:
        publisher.publish(STEPS[3])
        pulsepack.detach(fork)
        lose_origin()
        publisher.publish(STEPS[4])
    update = follower.prepare(weights)
    update.commit()
    assert same(weights, STEPS[4]) and update.costs.fetched_bytes < SMALL and same(load(fork), STEPS[4])


def test_a_follower_that_holds_other_weights_takes_the_origin(fork):
    weights = make_weights(seed=9) | {"norm": STEPS[0]["norm"].copy()}
    update = pulsepack.Follower(fork).prepare(weights)
    update.commit()
    assert same(weights, STEPS[2]) and update.costs.fetched_bytes > SIZE / 2


@pytest.mark.parametrize("in_memory", [False, True])
def test_a_shared_directory_starts_from_a_local_copy_of_the_origin(
    fork, snapshot, lose_origin, tmp_path, in_memory
):
    lose_origin()
    update = pulsepack.Follower(fork, dir=tmp_path / "shared", base=snapshot, in_memory=in_memory).prepare()
    assert same({name: update.whole(name, "numpy") for name in update.shapes}, STEPS[2])
    assert update.costs.fetched_bytes < SMALL


@pytest.fixture
def sibling(fork, origin):
    weights = stepped(STEPS[0], seed=77)
    publish(fork.with_name("8"), weights, origin=origin)
    return fork.with_name("8"), weights


@pytest.mark.parametrize("in_memory", [False, True])
def test_a_shared_directory_moves_to_a_sibling_by_the_differences(fork, sibling, tmp_path, in_memory):
    place = {"dir": tmp_path / "shared", "in_memory": in_memory}
    first = pulsepack.Follower(fork, **place)
    for step in (0, 1):
        first.prepare(step=step).commit()
    update = pulsepack.Follower(sibling[0], start_over=True, **place).prepare()
    assert same({name: update.whole(name, "numpy") for name in update.shapes}, sibling[1])
    assert update.costs.fetched_bytes < SMALL


def test_tensors_move_to_a_sibling(fork, sibling):
    weights = load(fork)
    update = pulsepack.Follower(sibling[0]).prepare(weights)
    update.commit()
    assert same(weights, sibling[1])


def test_a_lost_origin_is_named_with_pythons_ways_out(fork, origin, snapshot, lose_origin, tmp_path):
    lose_origin()
    for read in (
        lambda **more: load(fork, **more),
        lambda **more: pulsepack.open(fork, **more).get_tensor("embed"),
        lambda **more: pulsepack.restore(fork, tmp_path / "out", **more),
        lambda **more: pulsepack.Follower(fork, dir=tmp_path / "shared", **more).prepare(),
        lambda **more: pulsepack.copy(fork, tmp_path / "mirror", **more),
    ):
        with pytest.raises(pulsepack.MissingError, match=r"Options\(origin=") as raised:
            read()
        assert (MODEL if origin == MODEL else "../../sft") in str(raised.value)
        assert " --" not in str(raised.value)
        read(options=pulsepack.Options(origin=snapshot))
    assert same(load(tmp_path / "mirror"), STEPS[2])
    restored = pulsepack.restore(fork, tmp_path / "again", base=snapshot)
    assert restored.weights_digest == pulsepack.digest(STEPS[2])
    pulsepack.detach(fork, base=snapshot)
    assert pulsepack.verify(fork, deep=True).faults == ()


def test_options_keep_their_places_across_a_change_of_directory(store, parent, tmp_path, monkeypatch):
    monkeypatch.chdir(parent.parent)
    publisher = pulsepack.Publisher(store, origin="sft")
    options = pulsepack.Options(origin=["nowhere", "moved"])
    monkeypatch.chdir(tmp_path)
    with publisher:
        publisher.publish(STEPS[1])
    parent.rename(parent.with_name("moved"))
    assert same(load(store, options=pickle.loads(pickle.dumps(options))), STEPS[1])


def test_verify_reports_the_origin_as_the_command_does(cli, fork):
    assert dataclasses.asdict(pulsepack.verify(fork))["origin"] == cli.json("verify", fork)["origin"]


def test_verify_names_the_way_out_of_a_lost_origin(fork, lose_origin):
    lose_origin()
    with pytest.raises(pulsepack.MissingError, match=r"the origin.*Options\(origin="):
        pulsepack.verify(fork)


def test_runs_lists_a_lab_and_detach_frees_the_parent(cli, fork, origin, parent, lose_origin):
    (fork.parent / "bad").mkdir()
    (fork.parent / "bad/chain").write_bytes((fork / "chain").read_bytes()[:-1])
    sft, seven, bad = pulsepack.runs(parent.parent)
    assert (seven.path, seven.location, seven.head, seven.steps) == ("sweep/7", str(fork), 1, 2)
    assert (sft.origin, sft.forks, seven.origin_path) == (
        None,
        *((0, None) if origin == MODEL else (1, "sft")),
    )
    assert dataclasses.asdict(seven.origin) == cli.json("log", fork)["origin"]
    assert 0 < seven.size < SMALL < sft.size and isinstance(bad.error, pulsepack.CorruptError)
    detached = pulsepack.detach(fork)
    assert (detached.origin, detached.removed_pin) == (seven.origin, origin != MODEL)
    assert detached.written_size > SIZE / 2 and pulsepack.tags(parent) == {}
    assert pulsepack.detach(fork) == (None, 0, False)
    lose_origin()
    assert same(load(fork), STEPS[2]) and pulsepack.log(fork)[0].borrowed_size == 0


@pytest.mark.parametrize("kind", ["directory", "file", "minio"])
def test_each_listed_location_opens_its_run(tmp_path, run, kind):
    lab, query = tmp_path / "lab", ""
    if kind == "minio":
        lab, query = f"s3://pulsepack-test/{uuid.uuid4().hex}", f"?endpoint={server('PULSEPACK_TEST_MINIO')}"
    lab = lab.as_uri() if kind == "file" else lab
    pulsepack.archive(f"{lab}/sft{query}", run[0])
    pulsepack.archive(f"{lab}/lr=1e-5 ü/50%25{query}", run[1], origin=f"{lab}/sft{query}")
    listed = pulsepack.runs(f"{lab}/{query}")
    assert [it.origin_path for it in listed] == ["sft", None]
    assert [pulsepack.verify(it.location, deep=True).run for it in listed] == [it.run for it in listed]


def test_a_signed_parent_takes_its_own_key_or_goes_unprotected(tmp_path, store):
    parent, keys = tmp_path / "lab/sft", {name: tmp_path / f"{name}.key" for name in ("key", "origin_key")}
    for name in keys:
        pulsepack.keygen(tmp_path / name)
    publish(parent, STEPS[0], key=keys["origin_key"])
    with pytest.raises(pulsepack.UntrustedError, match=r"origin_key=.*origin_unprotected=True"):
        publish(store, STEPS[1], origin=parent, key=keys["key"])
    publish(store.with_name("8"), STEPS[1], origin=parent, origin_unprotected=True)
    assert pulsepack.tags(parent) == {}
    publish(store, STEPS[1], origin=parent, **keys)
    assert same(load(store, trust=tmp_path / "key.pub"), STEPS[1]) and len(pulsepack.tags(parent)) == 1
    assert pulsepack.detach(store, **keys).removed_pin


def test_a_failed_first_step_can_be_tried_again(hub, store, snapshot):
    hub.push(tree(snapshot))
    with pulsepack.Publisher(store, origin=MODEL) as publisher:
        hub.token = "closed"
        with pytest.raises(pulsepack.DeniedError, match=MODEL):
            publisher.publish(STEPS[1])
        hub.token = None
        assert publisher.publish(STEPS[1]).anchor_size < SMALL


def test_a_publisher_holds_its_origin_from_the_start(store, parent):
    for typo in (parent.with_name("typo"), "hf://lab/typo"):
        with pytest.raises(pulsepack.NotFoundError, match="typo"):
            pulsepack.Publisher(store, origin=typo)
    with pulsepack.Publisher(store, origin=parent):
        assert len(pulsepack.tags(parent)) == 1
    assert not pulsepack.tags(parent)
    with pulsepack.Publisher(store, origin=parent) as publisher:
        publish(parent, make_weights(seed=9))
        pulsepack.prune(parent, pulsepack.Retention(keep_steps=1))
        assert publisher.publish(STEPS[1]).anchor_size < SMALL
    assert same(load(store), STEPS[1])


def test_a_pin_that_is_deleted_before_the_first_step_is_set_again(store, parent):
    with pulsepack.Publisher(store, origin=parent) as publisher:
        (pin,) = pulsepack.tags(parent)
        pulsepack.untag(parent, pin)
        publisher.publish(STEPS[1])
    assert pulsepack.tags(parent) == {pin: 0}


def test_a_publishers_base_stands_in_for_the_hub(hub, store, snapshot):
    hub.push(tree(snapshot))
    for steps in (STEPS[1:3], STEPS[3:5]):
        publish(store, *steps, origin=MODEL, base=snapshot)
    assert hub.take_sent() < SMALL and size_of(store) < 2 * SMALL
    assert same(load(store), STEPS[4])


def test_a_store_object_can_be_a_fork(origin, parent, tmp_path, caplog):
    store = memory_store()
    assert publish(store, *STEPS[1:3], origin=origin)[0].anchor_size < SMALL
    options = pulsepack.Options(origin=() if origin == MODEL else parent)
    if origin != MODEL:
        assert "Options(origin=" in caplog.text
        with pytest.raises(pulsepack.MissingError, match="a place that you give"):
            load(store)
    assert same(load(store, options=options), STEPS[2])
    pulsepack.copy(store, mirror := memory_store(), options=options)
    assert pulsepack.detach(store, options=options).removed_pin == (origin != MODEL)
    assert same(load(store), STEPS[2]) and same(load(mirror), STEPS[2])


def test_a_stores_bearer_token_does_not_reach_the_hub(hub, fork):
    bucket = Bucket()
    bucket.objects = {f"lab/{key}": data for key, data in tree(fork.parents[1]).items()}
    with Mock(bucket) as server:
        options = pulsepack.Options(bearer_token="of-the-store")
        assert same(load(f"{server.url}/bucket/lab/sweep/7", options=options), STEPS[2])
    assert {it.headers["Authorization"] for it in server.requests} == {"Bearer of-the-store"}
    assert all(it.headers["Authorization"] is None for it in hub.requests)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"origin": ""}, "origin must be"),
        ({"origin": b"sft"}, "origin must be"),
        ({"origin": ["sft"]}, "origin must be"),
        ({"origin": "a\0b"}, "NUL"),
        ({"origin": "hf://a b"}, "hf://OWNER/NAME"),
        ({"origin": MODEL, "origin_step": 3}, "no steps"),
        ({"origin": "sft", "origin_step": -1}, "origin_step must be"),
        ({"origin": "sft", "origin_step": True}, "origin_step must be"),
        ({"origin": "sft", "origin_key": 7}, "key"),
        ({"origin": "sft", "origin_unprotected": "false"}, "True or False"),
        ({"origin_step": 0}, "need origin"),
        ({"origin_unprotected": True}, "need origin"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_written(store, run, arguments, said, monkeypatch):
    monkeypatch.chdir(run[0])
    with pytest.raises(pulsepack.UsageError, match=said):
        publish(store, STEPS[0], **arguments)
    with pytest.raises(pulsepack.UsageError, match=said):
        pulsepack.archive(store, run[0], **arguments)
    assert not (store / "chain").exists()


def test_an_origin_is_never_a_store_object_and_never_changes(fork, snapshot, parent):
    for refused in (
        lambda: pulsepack.Publisher(fork, origin=memory_store()),
        lambda: pulsepack.Options(origin=memory_store()),
        lambda: pulsepack.runs(memory_store()),
    ):
        with pytest.raises(pulsepack.UsageError, match="must be a directory"):
            refused()
    with pytest.raises(pulsepack.UsageError, match=r"another origin.*leave out origin="):
        publish(fork, STEPS[3], origin="hf://lab/other")
    with pytest.raises(pulsepack.NotFoundError, match="an origin is a store"):
        publish(fork.with_name("8"), STEPS[1], origin=snapshot)


def publish_shards(rank, environment, store, steps, arguments):
    import torch
    from pulsepack.distributed import ShardedPublisher
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.tensor import Shard, distribute_tensor

    # The ranks come from a process that may be older than the test.
    for name in [name for name in os.environ if name.startswith(("HF_", "HUGGINGFACE_"))]:
        del os.environ[name]
    os.environ.update(environment)
    mesh = init_device_mesh("cpu", (2,))

    def sharded(array):
        return distribute_tensor(torch.from_numpy(array.astype("f4")), mesh, [Shard(0)], src_data_rank=None)

    results = []
    # Each step has a publisher of its own, as after a restart.
    for step in steps:
        try:
            with ShardedPublisher(store, dtype="bfloat16", **arguments[rank]) as publisher:
                results.append(publisher.publish({name: sharded(it) for name, it in STEPS[step].items()}))
        except pulsepack.Error as error:
            results.append(error)
    return results


@pytest.mark.parametrize("is_far", [False, True])
def test_ranks_make_a_fork_and_continue_it(hub, store, origin, is_far):
    need("torch")
    with Mock(Bucket()) as server:
        if is_far:
            store = f"s3://bucket/run?endpoint={server.url}"
        environment = hub.environment | {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"}
        ours, theirs = on_ranks(2, publish_shards, environment, store, [1, 2], [{"origin": origin}] * 2)
        assert ours == theirs and ours[0].borrowed_size > SIZE - 200
        assert ours[0].anchor_size < SMALL and ours[1].delta_size < SMALL
        store = f"{server.url}/bucket/run" if is_far else store
        options = pulsepack.Options(origin=origin if is_far else ())
        assert pulsepack.verify(store, deep=True, options=options).steps == 2
        assert same(load(store, options=options), STEPS[2])


def test_ranks_stand_alone_if_the_origin_is_unrelated(hub, store, tmp_path):
    need("torch")
    publish(tmp_path / "lab/other", make_weights(seed=9))
    arguments = [{"origin": tmp_path / "lab/other"}] * 2
    [ours], [theirs] = on_ranks(2, publish_shards, hub.environment, store, [1], arguments)
    assert ours == theirs and ours.borrowed_size == 0 and pulsepack.tags(tmp_path / "lab/other") == {}
    assert same(load(store), STEPS[1]) and size_of(store) < ours.anchor_size + 2000


def test_all_ranks_fail_if_the_hub_lacks_the_model(hub, store):
    need("torch")
    for [error] in on_ranks(2, publish_shards, hub.environment, store, [1], [{"origin": MODEL}] * 2):
        assert isinstance(error, pulsepack.NotFoundError) and MODEL in str(error)


@pytest.mark.parametrize("is_on_hub", [False, True])
def test_a_trainer_forks_and_resumes(hub, store, tmp_path, monkeypatch, is_on_hub):
    need("accelerate")
    from pulsepack.transformers import PublishCallback
    from torch_support import make_llama, train

    make_llama().bfloat16().save_pretrained(tmp_path / "saved")
    hub.push(tree(tmp_path / "saved"))
    pulsepack.archive(tmp_path / "lab/sft", tmp_path / "saved", step=0)
    monkeypatch.chdir(tmp_path)
    arguments = {"dtype": "bfloat16", "origin": MODEL if is_on_hub else "lab/sft"}
    first, second = PublishCallback(store, **arguments), PublishCallback(store, rewind=True, **arguments)
    monkeypatch.chdir(tmp_path / "saved")
    train(tmp_path, first)
    trained = train(tmp_path, second, steps=4, resume=str(tmp_path / "checkpoint-2"))
    kept = [it for it in pulsepack.log(store) if not it.abandoned]
    assert [it.step for it in kept] == [0, 1, 2, 3, 4] and kept[0].borrowed_size > 0.8 * kept[0].size
    del trained["lm_head.weight"]
    assert pulsepack.verify(store, step=4).weights_digest == pulsepack.digest(trained)


@pytest.mark.parametrize("where", ["arguments", "sync"])
@pytest.mark.parametrize("given", [None, "lab/sft"])
def test_trl_tells_the_server_where_the_origin_is(store, tmp_path, monkeypatch, where, given):
    need("trl")
    import pulsepack.trl

    class Trainer:
        vllm_generation = types.SimpleNamespace(mode="server", vllm_client=types.SimpleNamespace(base_url=""))
        accelerator = types.SimpleNamespace(is_main_process=True)

        def add_callback(self, callback):
            pass

    made, options = [], {"options": pulsepack.Options(retries=3, origin=MODEL)}
    monkeypatch.setattr(pulsepack.trl, "EngineSync", lambda *_, options, **__: made.append(options))
    monkeypatch.chdir(tmp_path)
    arguments = options if where == "arguments" else {"sync": options}
    pulsepack.trl.with_pulsepack(Trainer, store, origin=given, **arguments)()
    assert made == [pulsepack.Options(retries=3, origin=[MODEL, given and tmp_path / given])]


def test_an_engine_follows_a_fork_and_moves_to_its_sibling(fork, sibling, tmp_path):
    with mock_sglang() as server:
        usual = {"dir": tmp_path / "policy", "api_key": "admin"}
        assert EngineSync(fork, server.url, **usual).update().step == 1
        assert server.digest == pulsepack.digest(STEPS[2])
        assert EngineSync(sibling[0], server.url, start_over=True, **usual).update().fetched_bytes < SMALL
        assert server.digest == pulsepack.digest(sibling[1])


def test_the_sync_command_is_told_where_the_origin_is(store, parent, lose_origin, tmp_path):
    publish(store, STEPS[1], origin=parent)
    lose_origin()
    with mock_sglang() as server:

        def sync(*flags):
            command = [sys.executable, "-m", "pulsepack.engines", store, server.url, "--once"]
            environment = os.environ | {"SGLANG_ADMIN_API_KEY": "admin"}
            return subprocess.run(
                [*command, "--dir", "policy", *flags],
                cwd=tmp_path,
                env=environment,
                capture_output=True,
                text=True,
                timeout=60,
            )

        refused = sync()
        assert refused.returncode == EXIT_CODES["missing"] and "--origin" in refused.stderr
        assert "=" not in refused.stderr.split("cannot be read")[1].replace(str(tmp_path), "")
        assert json.loads(sync("--origin", "lab/moved", "--json").stdout)["step"] == 0
        assert server.digest == pulsepack.digest(STEPS[1])
