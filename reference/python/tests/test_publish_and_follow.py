import functools
import http.server
import shutil
import signal
import threading

import ml_dtypes
import numpy as np
import pulsepack
import pytest
from cli_support import rot, safetensors_bytes
from weights_support import copied, make_steps, make_weights, same, stepped


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


def publish_all(store, steps, **settings):
    with pulsepack.Publisher(store, **settings) as publisher:
        return [publisher.publish(weights) for weights in steps]


def test_a_follower_keeps_up(cli, store, tmp_path):
    pulsepack.keygen(tmp_path / "trainer")
    steps = make_steps(5)
    follower = pulsepack.Follower(store, trust=tmp_path / "trainer.pub")
    with pytest.raises(pulsepack.NotFoundError):
        follower.load()
    with pulsepack.Publisher(store, key=tmp_path / "trainer.key", anchor_every=2) as publisher:
        publisher.publish(steps[0], step=0)
        weights = follower.load()
        for step in range(1, 5):
            published = publisher.publish(steps[step], step=10 * step, metadata={"loss": step})
            assert published.delta_size < published.size / 50
            update = follower.prepare(weights)
            assert (update.step, update.metadata) == (10 * step, {"loss": str(step)})
            assert same(weights, steps[step - 1])
            update.commit(check=step % 2)
            update.commit()
            assert same(weights, steps[step])
            assert follower.held.weights_digest == published.weights_digest == pulsepack.digest(weights)
            assert follower.prepare(weights) is None
    assert sum(step.anchor_size is not None for step in pulsepack.log(store)) >= 2
    cli("restore", store, "out", "--trust", "trainer.pub")
    assert pulsepack.digest(tmp_path / "out") == pulsepack.digest(weights)


def test_files_and_memory_continue_one_another(cli, store, run):
    cli("publish", store, run[0])
    follower = pulsepack.Follower(store)
    weights = follower.load()
    cli("publish", store, *run[1:3])
    follower.prepare(weights).commit()
    assert pulsepack.digest(weights) == pulsepack.digest(run[2])
    [published] = publish_all(store, [stepped(weights)], files=run[0])
    assert (published.step, published.anchor_size) == (4, None)
    cli("restore", store, "out")
    assert pulsepack.digest(cli.cwd / "out") == pulsepack.digest(stepped(weights))
    assert (cli.cwd / "out/config.json").read_bytes() == (run[0] / "config.json").read_bytes()


def test_a_restarted_trainer_continues_or_rewinds(store):
    steps = make_steps(4)
    publish_all(store, steps[:3])
    follower = pulsepack.Follower(store)
    weights = follower.load()
    other = stepped(steps[0], seed=9)
    with pulsepack.Publisher(store) as publisher:
        assert publisher.publish(steps[2], step=2).was_there
        assert publisher.publish(steps[3]).anchor_size is None
        with pytest.raises(pulsepack.ConflictError, match="rewind=True"):
            publisher.publish(other, step=1)
        assert publisher.publish(other, step=1, rewind=True).anchor_size is None
    assert [step.abandoned for step in pulsepack.log(store)] == [False, True, True, True, False]
    follower.prepare(weights).commit()
    assert same(weights, other)


def test_a_failed_publish_leaves_the_copy_at_the_last_step(store):
    steps = make_steps(2)
    with pulsepack.Publisher(store) as publisher:
        publisher.publish(steps[0], step=5)
        with pytest.raises(pulsepack.ConflictError):
            publisher.publish(stepped(steps[0], share=0.6), step=4)
        # Now only the copy can serve as a base.
        (store / "anchors").rename(store / "hidden")
        assert publisher.publish(steps[1]).anchor_size is None
        (store / "hidden").rename(store / "anchors")
    assert same(pulsepack.Follower(store).load(), steps[1])


def test_without_waiting(store):
    steps = make_steps(2)
    weights = copied(steps[0])
    publisher = pulsepack.Publisher(store)
    future = publisher.publish(weights, step=3, wait=False)
    weights["embed"][...] = 0
    assert future.result().weights_digest == pulsepack.digest(steps[0])
    publisher.publish(weights, step=2, wait=False)
    with pytest.raises(pulsepack.ConflictError):
        publisher.publish(steps[1])
    assert publisher.publish(steps[1]).step == 4
    publisher.publish(weights, step=2, wait=False)
    with pytest.raises(pulsepack.ConflictError):
        publisher.close()
    with pytest.raises(pulsepack.UsageError, match="closed"):
        publisher.publish(weights)


def test_tensors_and_files_may_change_between_steps(store, tmp_path):
    first = make_weights()
    second = stepped(first) | {"new": pulsepack.RawTensor("F6_E2M3", (4,), np.arange(3, dtype="u1"))}
    notes = tmp_path / "notes.txt"
    with pulsepack.Publisher(store, files=[notes]) as publisher:
        for step, weights in enumerate([first, stepped(first), second]):
            notes.write_text("x" * step)
            assert (publisher.publish(weights).delta_size is None) == (step == 0)
    follower = pulsepack.Follower(store)
    with pytest.raises(pulsepack.WrongBaseError, match="'new', which was not given"):
        follower.prepare(first)
    assert follower.load()["new"].data.tolist() == [0, 1, 2]
    pulsepack.Follower(store, partial=True).prepare(first).commit()
    assert same(first, stepped(make_weights()))
    pulsepack.restore(store, tmp_path / "out", exclude="*.safetensors")
    assert [file.read_text() for file in (tmp_path / "out").iterdir()] == ["xx"]


def test_master_weights_are_rounded_to_nearest_even(store):
    bits = np.random.default_rng(0).integers(0, 2**32, 700_000, np.uint32)
    bits[::2] = bits[::2] & 0xFFFF0000 | 0x8000
    master = np.nan_to_num(bits.view("f4"), posinf=np.inf, neginf=-np.inf)
    others = {"nan": np.array([0x7F800001], "u4").view("f4"), "count": np.arange(3)}
    publish_all(store, [{"w": master, "back": master[::-1], **others}], dtype="bfloat16")
    loaded = pulsepack.Follower(store).load()
    assert np.isnan(loaded.pop("nan")).all()
    expected = master.astype(ml_dtypes.bfloat16)
    assert same(loaded, {"w": expected, "back": expected[::-1], "count": others["count"]})


@pytest.mark.parametrize("background_anchors", [False, True])
def test_pruning_as_it_goes(store, background_anchors):
    steps = make_steps(12)
    retention = pulsepack.Retention(keep_steps=2)
    publish_all(store, steps, anchor_every=2, prune=retention, background_anchors=background_anchors)
    # A slow upload puts off the next anchor. Up to twice `anchor_every` older steps then stay, as a path.
    oldest_allowed = range(6, 11) if background_anchors else [10]
    assert [kept.step for kept in pulsepack.log(store)] in [list(range(step, 12)) for step in oldest_allowed]
    assert same(pulsepack.Follower(store).load(), steps[-1])
    with pytest.raises(pulsepack.PrunedError):
        pulsepack.Follower(store).load(step=1)


def test_a_new_follower_recognises_its_weights_or_rebuilds_them(store):
    steps = make_steps(4)
    publish_all(store, steps)
    unrelated = make_weights(seed=7)
    pulsepack.Follower(store).prepare(unrelated).commit()
    assert same(unrelated, steps[3])
    shutil.rmtree(store / "anchors")
    pulsepack.Follower(store).prepare(steps[1]).commit()
    assert same(steps[1], steps[3])
    assert pulsepack.Follower(store).prepare(steps[3]) is None


@pytest.mark.parametrize("name", ["embed", "norm"])
@pytest.mark.parametrize("when", ["before prepare", "before commit"])
def test_changed_weights_are_refused_and_then_rebuilt(store, name, when):
    steps = make_steps(2)
    steps[1]["norm"] = steps[0]["norm"]
    publish_all(store, steps)
    follower = pulsepack.Follower(store)
    weights = follower.load(step=0)
    update = follower.prepare(weights) if when == "before commit" else None
    weights[name].flat[-1] = 7
    before = copied(weights)
    with pytest.raises(pulsepack.WrongBaseError, match=name):
        update.commit() if update else follower.prepare(weights)
    assert same(weights, before)
    follower.prepare(weights).commit()
    assert same(weights, steps[1])


def test_wrong_shapes_replaced_tensors_and_stale_updates(store):
    steps = make_steps(3)
    publish_all(store, steps)
    follower = pulsepack.Follower(store)
    weights = follower.load(step=0)
    for wrong in (weights["norm"].reshape(2, 48), weights["norm"].view("f2")):
        with pytest.raises(pulsepack.WrongBaseError, match=r"'norm' is .*, but step 2 has it as BF16 \[96\]"):
            follower.prepare(weights | {"norm": wrong})
    with pytest.raises(pulsepack.WrongBaseError, match="no tensor 'extra'"):
        follower.prepare(weights | {"extra": np.ones(1)})
    update = follower.prepare(weights)
    weights["norm"] = weights["norm"].copy()
    with pytest.raises(pulsepack.WrongBaseError, match="'norm' was replaced"):
        update.commit()
    assert same(weights, steps[0])
    stale = follower.prepare(weights, step=1)
    follower.prepare(weights).commit()
    with pytest.raises(pulsepack.ConflictError):
        stale.commit(check=False)
    assert same(weights, steps[2])


def test_a_follower_refuses_a_foreign_run(store):
    publish_all(store, make_steps(1))
    follower = pulsepack.Follower(store)
    weights = follower.load()
    shutil.rmtree(store)
    publish_all(store, make_steps(2))
    with pytest.raises(pulsepack.RollbackError):
        follower.prepare(weights)


def test_patches_are_sparse_where_an_engine_can_take_that(store):
    types = {"bf16": ml_dtypes.bfloat16, "e4m3": ml_dtypes.float8_e4m3fn, "fnuz": ml_dtypes.float8_e5m2fnuz}
    old = {f"{name}_{kind}": np.ones(99, dtype) for name, dtype in types.items() for kind in ("nan", "max")}
    old |= {
        "embed": make_weights()["embed"],
        "most": np.ones(99),
        "ints": np.ones(99, "i4"),
        "idle": np.ones(9),
    }
    new = copied(old) | stepped({"embed": old["embed"]}) | stepped({"most": old["most"]}, share=0.9)
    new["ints"][3] = 2
    for name, dtype in types.items():
        new[f"{name}_nan"][3], new[f"{name}_max"][3] = np.nan, ml_dtypes.finfo(dtype).max
    publish_all(store, [old, new])
    patches = list(pulsepack.Follower(store).prepare(old).patches())
    dense = {patch.name for patch in patches if patch.indices is None}
    assert dense == {"bf16_nan", "e4m3_nan", "fnuz_nan", "most", "ints"}
    assert "idle" not in [patch.name for patch in patches]
    for name, shape, dtype, values, indices in patches:
        assert (shape, dtype) == (old[name].shape, old[name].dtype)
        assert indices is None or indices.dtype == np.int32
        old[name].reshape(-1)[slice(None) if indices is None else indices] = values
    assert same(old, new)


def test_ctrl_c_stops_a_call_and_the_follower_goes_on(store):
    """The server is a Python thread, so it can answer only while the GIL is free."""
    publish_all(store, [make_weights()])
    handler = functools.partial(StallingHandler, directory=store)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.released = threading.Event()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        follower = pulsepack.Follower(f"http://127.0.0.1:{server.server_port}/")
        previous = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            with pytest.raises(KeyboardInterrupt):
                follower.load()
            server.released.set()
            assert same(follower.load(), make_weights())
        finally:
            signal.signal(signal.SIGINT, previous)
            server.shutdown()


class StallingHandler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.server.released.is_set():
            super().do_GET()
        else:
            signal.raise_signal(signal.SIGINT)
            self.server.released.wait(60)


def test_a_relative_store_is_found_again_after_a_cancellation(store, monkeypatch):
    monkeypatch.chdir(store.parent)
    with pulsepack.Publisher(store.name) as publisher:
        publisher.publish(make_weights())
        monkeypatch.chdir(store)
        publisher._core.cancel()
        assert publisher.publish(make_weights(1)).step == 1
    assert len(pulsepack.log(store)) == 2


def test_other_tensors_are_not_taken_for_the_loaded_ones(store):
    steps = make_steps(2)
    publish_all(store, steps)
    follower = pulsepack.Follower(store)
    loaded = follower.load()
    assert follower.prepare(steps[1]) is None
    follower.prepare(steps[0]).commit()
    assert same(steps[0], loaded)
    with pytest.raises(pulsepack.WrongBaseError, match="'norm' is no longer"):
        follower.prepare(loaded | {"norm": -loaded["norm"]})


def test_a_snapshot_lends_its_names_and_its_other_tensors(store, tmp_path, caplog):
    hub = tmp_path / "hub"
    hub.mkdir()
    ones, mask = np.ones(8, "f4"), np.arange(8, dtype="u1")
    (hub / "model.safetensors").write_bytes(safetensors_bytes({"mask": ("U8", mask), "wte": ("F32", ones)}))
    trained = ones * 3
    weights = {"transformer.wte": trained, "lm_head": trained}
    published = publish_all(store, [weights] * 2, base=hub, dtype="bfloat16")
    assert caplog.text.count("such as 'mask'") == 1
    assert same(pulsepack.Follower(store).load(), {"mask": mask, "wte": trained.astype(ml_dtypes.bfloat16)})
    pulsepack.restore(store, tmp_path / "out")
    assert pulsepack.digest(tmp_path / "out") == published[1].weights_digest
    assert pulsepack.digest(weights, base=hub, dtype="bfloat16") == published[1].weights_digest


@pytest.mark.parametrize("how", ["base", "files"])
def test_no_stale_weights_are_carried(store, tmp_path, how):
    hub, weights = tmp_path / "hub", {"w": np.ones(8, "f4")}
    stale = ["__0_0.distcp", "model.npz", "model.nemo", "best[1].pth.tar", "MODEL.BIN", "last.ckpt/meta"]
    kept = ["config.json", "sub/tokenizer.model", "best1.txt"]
    for name in [*stale, "pytorch_model.bin.index.json", "original/params.json", *kept]:
        (hub / name).parent.mkdir(parents=True, exist_ok=True)
        (hub / name).write_text("{}")
    (hub / "not-fetched.gguf").symlink_to("nowhere")
    (hub / "model.safetensors").write_bytes(safetensors_bytes({"w": ("F32", weights["w"])}))
    publish_all(store, [weights], **{how: hub})
    assert sorted(pulsepack.open(store).files) == sorted([*kept, "model.safetensors"])


@pytest.mark.parametrize("prefix", ["module._orig_mod.", "transformer.", "module.transformer._orig_mod."])
def test_every_call_matches_names_by_one_rule(store, tmp_path, prefix):
    old, new = ({f"{prefix}h.w": np.full(8, value, "f4")} for value in (0, 1))
    (hub := tmp_path / "hub").mkdir()
    (hub / "model.safetensors").write_bytes(safetensors_bytes({"h.w": ("F32", np.zeros(8, "f4"))}))
    [published] = publish_all(store, [new], base=hub)
    assert pulsepack.digest(new, base=hub) == published.weights_digest
    assert (
        pulsepack.patch({"h.w": np.zeros(8, "f4")}, pulsepack.diff(old, new, base=hub))
        == published.weights_digest
    )
    pulsepack.Follower(store).prepare(old).commit()
    assert same(old, new)


@pytest.mark.parametrize("index", ["{", "[]", '{"weight_map": {"w": 1}}'])
def test_a_base_with_a_broken_shard_index_is_refused(tmp_path, index):
    weights = {"w": np.ones(8, "f4")}
    (tmp_path / "model.safetensors").write_bytes(safetensors_bytes({"w": ("F32", weights["w"])}))
    (tmp_path / "model.safetensors.index.json").write_text(index)
    with pytest.raises(pulsepack.UsageError, match="cannot use the shard index"):
        pulsepack.digest(weights, base=tmp_path)


def test_a_name_in_two_files_is_kept_apart(cli, store, tmp_path):
    expected = {}
    for value, part in enumerate(("unet", "vae")):
        (tmp_path / "pipeline" / part).mkdir(parents=True)
        array = expected[f"{part}/m.safetensors:w"] = np.full(3, value, "u1")
        (tmp_path / "pipeline" / part / "m.safetensors").write_bytes(safetensors_bytes({"w": ("U8", array)}))
    cli("publish", store, "pipeline")
    assert same(pulsepack.Follower(store).load(), expected)


@pytest.mark.parametrize(("share", "calls"), [(0.001, 1), (0.3, 3)])
def test_sparse_writes_to_a_strided_tensor_are_joined(tmp_path, monkeypatch, share, calls):
    old = {"w": np.arange(3 * 2**20, dtype=np.int16).reshape(1024, -1)}
    new = stepped(old, share=share)
    new["w"][:100] = old["w"][:100] + 1  # most of the first block, which is then written whole
    sizes = []
    write = pulsepack._access.Access.write

    def counted(self, offset, positions, values):
        sizes.extend([positions.size + values.size] if positions.size else [])
        write(self, offset, positions, values)

    monkeypatch.setattr(pulsepack._access.Access, "write", counted)
    strided = {"w": np.asfortranarray(old["w"])}
    pulsepack.patch(strided, pulsepack.diff(old, new))
    assert same(strided, new)
    assert len(sizes) == calls
    assert max(sizes) <= 2 * 2**20


def test_a_restarted_publisher_does_not_build_on_a_damaged_step(tmp_path):
    weights = make_weights()
    with pulsepack.Publisher(tmp_path) as publisher:
        publisher.publish(weights, 5)
    rot(next(tmp_path.glob("anchors/*.pack")))
    with pulsepack.Publisher(tmp_path) as publisher:
        assert not publisher.publish(weights, 5).was_there
        assert publisher.publish(weights, 5).was_there
        weights["norm"][0] = 7
        publisher.publish(weights)
    assert pulsepack.digest(pulsepack.Follower(tmp_path).load()) == pulsepack.digest(weights)
