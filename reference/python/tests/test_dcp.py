"""DCP's writer and reader in one process."""

import collections
import gc
import io
import json
import logging
import os
import pickle
import random
import shutil
import weakref
import zipfile

import numpy as np
import pulsepack
import pytest
from cli_support import rot, size_of
from dcp_support import Reader, Writer, alone, blank, dcp, failure, load, save, simple_state, torch, whole
from rank_support import new_bucket
from torch_support import make_llama, make_tokenizer
from weights_support import need

pytestmark = alone
safetensors = need("safetensors.torch")
Point = collections.namedtuple("Point", "x y")


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


class Counter:
    def __init__(self, count):
        self.count = count

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


def varied_state(n):
    kinds = torch.float8_e4m3fn, torch.bfloat16, torch.complex64, torch.bool, torch.int64, torch.uint16
    return {
        "model": {str(kind): torch.full((3, 4), n).to(kind) for kind in kinds}
        | {
            "scalar": torch.tensor(n),
            "empty": torch.ones(0, 2),
            "strided": torch.arange(6.0).view(2, 3).T * n,
        }
        | {"f4": torch.full((2, 3), n, dtype=torch.uint8).view(torch.float4_e2m1fn_x2), "_extra_state": [n]},
        "list": [torch.tensor([n]), {"deep": n}, None],
        "values": {"point": Point(n, 2), 7: {n}, "": b"\0" * n, "a/b\n\0": "é" * n, "range": range(n)},
        "../up": {"w": torch.tensor([n])},
        "dcp.json": n,
        "": n,
    }


def test_state_comes_back_as_from_dcps_own_writer(store, tmp_path):
    ours, theirs = Counter(0), Counter(0)
    save(varied_state(3) | {"counter": Counter(3)}, store)
    dcp.save(varied_state(3) | {"counter": Counter(3)}, checkpoint_id=tmp_path / "files")
    loaded, expected = varied_state(0) | {"counter": ours}, varied_state(0) | {"counter": theirs}
    load(loaded, store)
    dcp.load(expected, checkpoint_id=tmp_path / "files")
    assert (loaded.pop("counter").count, expected.pop("counter").count) == (3, 3)
    assert whole(loaded) == whole(expected) != whole(varied_state(0))
    pulsepack.restore(store, tmp_path / "out" / "step")
    assert os.listdir(tmp_path / "out") == ["step"]


def test_a_whole_state_loads_without_a_template(store):
    state = simple_state(2) | {"list": [torch.ones(2), 5]}
    save(state, store)
    loaded = dcp.state_dict_loader._load_state_dict_from_keys(storage_reader=Reader(store))
    assert whole(loaded) == whole(state)


def test_a_state_without_tensors(store):
    save({"step": 5}, store)
    assert load({"step": 0}, store) == {"step": 5}


@pytest.mark.parametrize(
    ("state", "model_key", "places"),
    [
        ({"model": {"a.w": 0}, "ema": {"a.w": 0}, "rng": 0}, None, "a.w ema/ema.a.w rng/rng"),
        ({"model": {"ema.w": 0}, "ema": {"w": 0}}, None, "ema.w ema/_ema.w"),
        ({"weight": 0, "bias": 0}, None, "bias weight"),
        ({"a.w": 0, "cls": 0, "optimizer": {"m": 0}}, None, "a.w cls optimizer/optimizer.m"),
        ({"app": {"model": {"w": 0}, "optim": {"m": 0}}}, None, "w app/optim/app.optim.m"),
        ({"a": {"model": {"w": 0}}, "b": {"model": {"w": 0}}}, None, "a/a.model.w b/b.model.w"),
        ({"policy": {"w": 0}, "rng": 0}, None, "policy/policy.w rng/rng"),
        ({"policy": {"w": 0}, "model": {"w": 0}}, "policy", "w model/model.w"),
        ({"model": {"module._orig_mod.a._checkpoint_wrapped_module.w": 0}}, None, "a.w"),
        ({"model": {"module.w": 0, "w": 0}}, None, "module.w w"),
        ({"model": {"_orig_mod.w": 0, "w": 0}}, None, "_orig_mod.w w"),
    ],
)
def test_the_model_has_its_own_names_and_each_other_key_a_folder(store, state, model_key, places):
    state = torch.utils._pytree.tree_map(lambda _: torch.rand(2), state)
    save(state, store, model_key=model_key)
    found = [
        os.path.join(os.path.dirname(it.file), name) for name, it in pulsepack.open(store).tensors.items()
    ]
    assert sorted(found) == sorted(places.split())
    assert whole(load(blank(state), store)) == whole(state)


def test_a_step_that_was_made_by_the_manual_loads(store, tmp_path):
    folder, value = tmp_path / "step", io.BytesIO()
    (folder / "optim").mkdir(parents=True)
    safetensors.save_file({"w": torch.ones(2)}, folder / "model.safetensors")
    torch.save(0.5, value)
    with zipfile.ZipFile(folder / "optim/values.zip", "w") as archive:
        archive.writestr("optim.a%2Fb.pt", value.getvalue())
    entries = {
        "model.w": {"path": ["model", "w"], "tensor": "w"},
        "left.out": {"path": ["left", "out"], "tensor": "left.out"},
        "optim.a/b": {"path": ["optim", "a/b"], "file": "optim/values.zip"},
    }
    (folder / "dcp.json").write_text(json.dumps({"version": 1, "entries": entries}))
    pulsepack.archive(store, folder, step=0)
    state = load({"model": {"w": torch.zeros(2)}, "optim": {"a/b": 0}}, store)
    assert whole(state) == whole({"model": {"w": torch.ones(2)}, "optim": {"a/b": 0.5}})


def test_a_damaged_index_is_refused_or_read(store):
    from pulsepack.dcp._files import read_index

    save(simple_state(rows=1), store)
    step, chance = pulsepack.open(store), random.Random(0)
    text, refused = step.read_file("dcp.json"), 0
    assert len(read_index(text, step.tensors)) == 4
    for _ in range(3000):
        at = chance.randrange(len(text))
        noise = chance.choice([b"", b"[", b"{}", b"null", b'"', b"7", b"\xff", b"[" * 10**4, b'"tensor":[],'])
        try:
            read_index(text[:at] + noise + text[at + chance.randrange(12) :], step.tensors)
        except (pulsepack.BadCheckpointError, pulsepack.UnsupportedError) as error:
            refused += "dcp.json" in str(error)
    assert refused > 2000


def test_a_transformers_model_restores_and_follows_without_its_optimizer(store, tmp_path):
    model, other = make_llama(), make_llama()
    model.lm_head.weight.data += 1
    files = {"config.json": model.config.to_json_string()}
    state = {"model": model, "optim": {"m": torch.randn(10**6)}, "ema": other.state_dict()}
    save(state, store, files=files, tokenizer=make_tokenizer())
    assert "lm_head.weight" not in pulsepack.open(store).tensors
    pulsepack.restore(store, tmp_path / "out", exclude=["optim"])
    assert whole(type(model).from_pretrained(tmp_path / "out").state_dict()) == whole(model.state_dict())
    assert (tmp_path / "out/tokenizer.json").exists()
    update = pulsepack.Follower(store).prepare(other)
    update.commit()
    assert whole(other.state_dict()) == whole(model.state_dict())
    assert update.costs.fetched_bytes < size_of(store) / 3
    untied = {"model": blank(model.state_dict())}
    assert whole(load(untied, store)["model"]) == whole(model.state_dict())
    files["config.json"] = files["config.json"].replace('"num_hidden_layers": 2', '"num_hidden_layers": 3')
    assert "would be random" in str(failure(save, state, store, files=files))


def test_a_step_of_bf16_weights_costs_what_it_does_as_safetensors(store, tmp_path):
    with pulsepack.Publisher(tmp_path / "plain") as publisher:
        for version in range(3):
            weights = simple_state(version, rows=4000)["model"]
            ours, plain = save({"model": weights, "step": version}, store), publisher.publish(weights)
            assert (ours.delta_size or ours.anchor_size) < 1.1 * (plain.delta_size or plain.anchor_size)
            assert ours.weights_digest == plain.weights_digest


def test_bf16_weights_that_change_everywhere_still_get_the_smallest_deltas(store, tmp_path):
    weights = simple_state()["model"]
    with pulsepack.Publisher(tmp_path / "plain") as publisher:
        for _ in range(2):
            weights["layer.weight"] *= 1.01
            ours, plain = save({"model": weights}, store), publisher.publish(weights)
            as_state = save({"ema": weights}, tmp_path / "state")
    assert ours.delta_size < 1.01 * plain.delta_size < as_state.delta_size


@pytest.mark.parametrize("keep_copy", [True, False])
@pytest.mark.parametrize("digest", ["sha256", "xxh3"])
def test_a_new_writer_has_the_last_ones_copy_unless_none_is_kept(store, keep_copy, digest):
    steps = [save(simple_state(n), store, keep_copy=keep_copy, digest=digest) for n in range(3)]
    Writer(store).close()
    steps.append(save(simple_state(3), store, keep_copy=keep_copy, digest=digest))
    assert [it.costs.fetched_bytes > 10**6 for it in steps] == [False, not keep_copy, not keep_copy, True]
    assert all(it.delta_size < it.size for it in steps[1:])
    for n in range(4):
        assert whole(load(simple_state(9), store, n)) == whole(simple_state(n))


def test_a_save_keeps_none_of_the_states_tensors_alive(store):
    state = simple_state()
    state["strided"] = torch.ones(4, 4).T
    memory = [weakref.ref(it.untyped_storage()) for it in (state["strided"], state["model"]["layer.weight"])]
    writer = Writer(store)
    gc.disable()
    try:
        dcp.save(state, storage_writer=writer)
        del state
        assert [it() for it in memory] == [None, None]
    finally:
        gc.enable()


def test_an_async_save_has_the_state_of_its_call(store):
    state, writer = simple_state(), Writer(store)
    saving = dcp.async_save(state, storage_writer=writer, checkpoint_id="7")
    state["model"]["layer.weight"].zero_()
    saving.result()
    assert writer.published.step == Reader(store).step == 7
    assert whole(load(simple_state(1), store)) == whole(simple_state())
    dcp.save(state, storage_writer=writer)
    assert writer.published.step == 8
    assert pickle.loads(pickle.dumps(writer)).published == writer.published


def test_a_load_that_cannot_work_names_the_cause_and_writes_nothing(store):
    rule = pulsepack.Retention(files=[pulsepack.FileRetention("optim", 1)])
    for version in range(2):
        save(simple_state(version), store, prune=rule)
    more, other = simple_state(5), simple_state(5)
    more["model"]["bias"] = torch.ones(1)
    other["optim"]["state"]["layer.weight"]["exp_avg"] = torch.ones(2)
    for state, step, named in (more, 1, "model.bias"), (other, 1, "exp_avg"), (simple_state(5), 0, "optim/"):
        before = whole(state)
        error = failure(load, state, store, step)
        assert named in str(error)
        assert whole(state) == before
    assert isinstance(error, pulsepack.PrunedError)
    reader, weights = Reader(store, 0), {"model": simple_state(5)["model"]}
    dcp.load(weights, storage_reader=reader)
    assert whole(weights["model"]) == whole(simple_state(0)["model"])
    assert reader.fetched_bytes < 1_200_000


def test_a_follower_gets_the_weights_of_a_step_that_lost_its_optimizer(store):
    for version in range(3):
        save(simple_state(version), store)
    pulsepack.prune(store, pulsepack.Retention(files=[pulsepack.FileRetention("optim", 1)]))
    follower, weights = pulsepack.Follower(store), simple_state(9)["model"]
    for version in 0, 1, 2, 0:
        follower.prepare(weights, version).commit()
        assert whole(weights) == whole(simple_state(version)["model"])
    with pytest.raises(pulsepack.PrunedError, match="exp_avg"):
        follower.load(0)


def test_saves_of_weights_alone_do_not_cost_the_last_optimizer_state(store):
    rule, holders = pulsepack.Retention(files=[pulsepack.FileRetention("optim", 2)]), []
    for version in range(9):
        state = simple_state(version, rows=9)
        save(state if version in (0, 1, 6) else {"model": state["model"]}, store, prune=rule)
        holders.append(
            [n for n in range(version + 1) if "optim/values.zip" in pulsepack.open(store, n).files]
        )
    assert holders == [[0], [0, 1], *[[1]] * 4, *[[6]] * 3]
    assert whole(load(simple_state(0, rows=9), store, 6)) == whole(simple_state(6, rows=9))


@pytest.mark.parametrize("damaged", ["anchors", "deltas"])
@pytest.mark.parametrize("rewind", [False, True])
def test_a_damaged_step_that_is_saved_again_is_mended(store, rewind, damaged):
    for version in range(2):
        save(simple_state(version), store)
    Writer(store).close()
    pulsepack.tag(store, "best", 1)
    pack = max(store.glob(f"{damaged}/*.pack"), key=lambda it: it.stat().st_size)
    pack.write_bytes(bytes(pack.stat().st_size))
    with pytest.raises((pulsepack.CorruptError, dcp.CheckpointException)):
        load(simple_state(9), store)
    assert not save(simple_state(1), store, 1, rewind=rewind).was_there
    save(simple_state(2), store)
    for step, version in ("best", 1), (2, 2):
        assert whole(load(simple_state(9), store, step)) == whole(simple_state(version))


def test_only_a_place_without_a_run_is_a_reason_to_start_from_scratch(store):
    assert Reader.latest(store) is Reader.latest(new_bucket()) is None
    with pytest.raises(pulsepack.NotFoundError, match="bucket"):
        Reader.latest(new_bucket().replace("pulsepack-test", "no-such-bucket"))
    save(simple_state(), store)
    assert Reader.latest(store).step == 0
    (store / "chain").unlink()
    for opener in Reader, Reader.latest:
        with pytest.raises(pulsepack.MissingError, match="its chain is lost"):
            opener(store)


def test_a_store_that_was_deleted_starts_anew_and_one_that_lost_its_chain_does_not(store):
    save(simple_state(0), store, 5)
    shutil.rmtree(store)
    assert save(simple_state(1), store).step == 0
    (store / "chain").unlink()
    assert isinstance(failure(save, simple_state(2), store), pulsepack.MissingError)


def test_damage_fails_a_load_before_any_value_is_set(store):
    save(simple_state(1), store)
    rot(max(store.rglob("*.pack"), key=lambda it: it.stat().st_size))
    state = simple_state(5)
    assert isinstance(failure(load, state, store), pulsepack.CorruptError)
    assert state["step"] == 5


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_only_a_load_of_that_entry_unpickles_it(cli, store, tmp_path):
    sprung = tmp_path / "sprung"
    for version in range(2):
        save(simple_state(version) | {"trap": Trap(str(sprung))}, store)
    for verb in ["verify", "--deep"], ["stats"], ["ls", "--tensors"], ["compare", 0, 1], ["restore", "out"]:
        cli(verb[0], store, *verb[1:])
    cli("publish", "again", "out", "--step", 1)
    pulsepack.Follower(store).load(framework="torch")
    assert whole(load(simple_state(5), tmp_path / "again")) == whole(simple_state(1))
    assert not sprung.exists()
    load({"trap": None}, store)
    assert sprung.exists()


def test_a_writer_takes_the_publishers_settings(store, tmp_path):
    for name in "trainer", "other":
        pulsepack.keygen(tmp_path / name)
    key, fork = tmp_path / "trainer.key", tmp_path / "fork"
    for version in range(3):
        save(simple_state(version), store, 10 * version, key=key, digest="xxh3", metadata={"loss": version})
    pulsepack.tag(store, "best", 10, key=key)
    assert Reader(store, "best", trust=tmp_path / "trainer.pub").info.weights_digest.startswith("xxh3:")
    assert pulsepack.open(store).metadata() == {"loss": "2"}
    with pytest.raises(pulsepack.UntrustedError):
        Reader(store, trust=tmp_path / "other.pub")
    assert "key" in str(failure(save, simple_state(3), store))
    assert save(simple_state(2), store, 20, key=key).was_there
    assert "rewind=True" in str(failure(save, simple_state(3), store, 20, key=key))
    save(simple_state(3), store, 20, key=key, rewind=True)
    assert whole(load(simple_state(9), store)) == whole(simple_state(3))
    assert save(simple_state(4), fork, origin=store, origin_key=key).borrowed_size >= 1_200_000
    assert whole(load(simple_state(9), fork)) == whole(simple_state(4))


def test_a_reader_stays_with_its_step(store):
    with pytest.raises(pulsepack.NotFoundError):
        Reader(store)
    save(simple_state(0), store)
    reader, state = Reader(store, "latest"), simple_state(5)
    save(simple_state(1), store)
    dcp.load(state, storage_reader=reader)
    assert state["step"] == 0
    dcp.load(state, storage_reader=reader, checkpoint_id="latest")
    assert state["step"] == reader.step == 1


def test_steps_of_other_writers(store, tmp_path):
    with pulsepack.Publisher(store) as publisher:
        publisher.publish({"a.w": np.ones(3, np.float32)})
    assert load({"a.w": torch.zeros(3, dtype=torch.bfloat16)}, store)["a.w"].tolist() == [1, 1, 1]
    dcp.save(simple_state(), checkpoint_id=tmp_path / "files")
    pulsepack.archive(store, tmp_path / "files", step=1)
    with pytest.raises(pulsepack.UsageError, match="FileSystemReader"):
        Reader(store)


def test_moments_that_a_new_optimizer_has_no_place_for_get_a_warning(store, caplog):
    save(simple_state(), store)
    load({"model": simple_state()["model"]}, store)
    assert "no place" not in caplog.text
    load({"optim": {"state": {}, "param_groups": [{"lr": 0}]}}, store)
    assert (
        "no place for 1 of the tensors of step 0, such as 'optim.state.layer.weight.exp_avg'" in caplog.text
    )


@pytest.mark.parametrize(
    ("state", "settings", "message"),
    [
        ({"a": {"w": torch.ones(2, dtype=torch.complex128)}}, {}, "'a.w' has the dtype complex128"),
        ({"a": {"w": torch.ones(2, device="meta")}}, {}, "'a.w' is sharded, wrapped, sparse or without data"),
        ({"a": {"w": torch.ones(2)}}, {"model_key": "policy"}, "no key 'policy'"),
        ({"a": {"w": torch.ones(2)}}, {"files": {"config.json": "{}"}}, "name it with model_key="),
        ({"a": {"w": torch.ones(2)}}, {"digest": "md5"}, "'md5' is not sha256"),
    ],
)
def test_a_bad_save_is_refused_and_logged(store, caplog, state, settings, message):
    error = failure(save, state, store, **settings)
    assert isinstance(error, pulsepack.UsageError)
    assert message in str(error)
    assert [it.levelno for it in caplog.records if message in it.getMessage() and it.name == "pulsepack"] == [
        logging.ERROR
    ]
    assert save(simple_state(), store).step == 0


def test_bad_arguments(store):
    for settings in (
        {"step": "latest"},
        {"step": -1},
        {"timeout": 0},
        {"files": 5},
        {"files": {"dcp.json": ""}},
    ):
        with pytest.raises(pulsepack.UsageError):
            Writer(store, **settings)
    with pytest.raises(pulsepack.UsageError, match="number of a step"):
        dcp.save(simple_state(), storage_writer=Writer(store), checkpoint_id="checkpoint-5")
    assert "needs step=" in str(failure(save, simple_state(), store, rewind=True))
