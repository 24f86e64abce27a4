"""Stores that are Python objects. The weights are simulated."""

import os
import subprocess
import sys
import uuid

import numpy as np
import pulsepack
import pytest
import store_suite
from cloud_support import Bucket, Mock
from pulsepack._stores import location_of
from weights_support import need

obstore = need("obstore")

from pulsepack.obstore import Obstore  # noqa: E402


def empty_store(kind, tmp_path):
    if kind == "memory":
        return Obstore(obstore.store.MemoryStore())
    if kind == "folder":
        return Obstore(obstore.store.LocalStore(tmp_path / uuid.uuid4().hex, mkdir=True))
    if "PULSEPACK_TEST_MINIO" not in os.environ:
        assert os.environ.get("CI") != "true", "MinIO is not running"
        pytest.skip("NOT TESTED: MinIO is not running; run the tests through tools/with-servers")
    settings = {"endpoint": os.environ["PULSEPACK_TEST_MINIO"], "client_options": {"allow_http": True}}
    keys = {name: os.environ[f"AWS_{name.upper()}"] for name in ("access_key_id", "secret_access_key")}
    return Obstore(obstore.store.S3Store("pulsepack-test", prefix=uuid.uuid4().hex, **settings, **keys))


@pytest.fixture(params=["memory", "minio", "folder"])
def store(request, tmp_path):
    return empty_store(request.param, tmp_path)


def weights_at(step):
    weights = np.random.default_rng(0).standard_normal(700_000, np.float32)
    weights[step::100] += 1
    return {"w": weights}


def test_a_run_goes_through_a_store_object(store, tmp_path):
    # obstore cannot replace a local file on a condition.
    is_single = store.location.startswith("LocalStore")
    failed = [check for check in pulsepack.check_store(store) if check.outcome != "ok"]
    assert [check.name for check in failed] == ["conditional replace"] * is_single
    assert all("single_writer=True" in check.detail for check in failed)
    follower, held = pulsepack.Follower(store), weights_at(9)
    with pulsepack.Publisher(store, anchor_every=2, single_writer=is_single) as publisher:
        for step in range(4):
            publisher.publish(weights_at(step))
            follower.prepare(held).commit()
            assert follower.prepare(held) is None
    assert np.array_equal(held["w"], weights_at(3)["w"])
    pulsepack.tag(store, "first", 0, single_writer=is_single)
    assert pulsepack.prune(store, pulsepack.Retention(keep_steps=1), single_writer=is_single) == [1, 2]
    assert pulsepack.restore(store, tmp_path / "out", step="first").weights_digest == pulsepack.digest(
        weights_at(0)
    )
    assert np.array_equal(pulsepack.open(store).get_tensor("w"), held["w"])


@pytest.mark.parametrize("kind", ["memory", "minio", "folder"])
def test_the_adapter_passes_the_suite_of_the_built_in_stores(kind, tmp_path):
    # Skips here if MinIO is not running, and not in the middle of the suite.
    locations = [location_of(empty_store(kind, tmp_path))]

    def new_location():
        locations.append(location_of(empty_store(kind, tmp_path)))
        return locations[-1]

    outcomes = store_suite.run(new_location)
    # Without a conditional replace, there can be only one writer.
    expected = ["OneOfEightRacingWritersWins/object"] * (kind == "folder")
    assert [name for name, passed in outcomes.items() if not passed] == expected
    assert len(outcomes) >= 9


def test_the_adapter_keeps_the_protocol(store):
    assert (store.get("chain", None), store.size_of("a/b"), store.get_range("a/b", 0, 1)) == (
        None,
        None,
        None,
    )
    store.remove("a/b")
    assert store.compare_and_swap("a/b", b"12345", None) and not store.compare_and_swap("a/b", b"x", None)
    data, version = store.get("a/b", None)
    assert (data, store.get("a/b", version)[1]) == (b"12345", version)
    assert [store.get_range("a/b", offset, 3) for offset in (1, 4, 9)] == [b"234", b"5", b""]
    assert store.list("a/") == store.list("a/b") == {"a/b": 5}


def test_a_store_objects_traffic_is_counted_like_a_directorys(tmp_path):
    costs = []
    for store in (tmp_path / "store", Obstore(obstore.store.MemoryStore())):
        with pulsepack.Publisher(store) as publisher:
            held, follower = weights_at(publisher.publish(weights_at(0)).step), pulsepack.Follower(store)
            assert follower.prepare(held) is None
            uploaded = publisher.publish(weights_at(1)).costs.uploaded_bytes
        costs.append((uploaded, follower.prepare(held).costs.fetched_bytes))
    assert costs[0] == pytest.approx(costs[1], rel=0.01) and min(costs[0]) > 10_000


@pytest.mark.parametrize("ending", ["publisher.close()", "del publisher", "pass"])
def test_an_anchor_goes_to_a_store_object_in_the_background_however_the_program_ends(tmp_path, ending):
    program = f"""
import threading, numpy as np, obstore, pulsepack
from pulsepack.obstore import Obstore
has_returned = threading.Event()

class Slow(Obstore):
    def put(self, key, data):
        assert not key.endswith(".step1.anchor") or has_returned.wait(30)
        super().put(key, data)

store = Slow(obstore.store.LocalStore("store", mkdir=True))
publisher = pulsepack.Publisher(store, anchor_every=1, single_writer=True)
del store
for step in range(2):
    publisher.publish({{"w": np.arange(step, 99_999 + step, dtype=np.float32)}})
threading.Timer(0.2, has_returned.set).start()
{ending}
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, timeout=100)
    assert (done.returncode, done.stderr) == (0, b"")
    assert [step.anchor_size is not None for step in pulsepack.log(tmp_path / "store")] == [True, True]


def test_the_child_of_a_fork_finishes_its_anchor_and_may_not_use_the_parents_obstore(tmp_path):
    program = """
import os, pathlib, sys, time, numpy as np, obstore, pulsepack
from pulsepack.obstore import Obstore

class Files:
    location = "files"
    path = staticmethod(lambda key: pathlib.Path("store", key))
    def get(self, key, known):
        return (data := self.path(key).read_bytes(), data.hex()) if self.path(key).exists() else None
    def get_range(self, key, offset, size): return self.path(key).read_bytes()[offset:][:size]
    def size_of(self, key): return self.path(key).stat().st_size if self.path(key).exists() else None
    def compare_and_swap(self, key, data, expected): raise NotImplementedError
    def remove(self, key): self.path(key).unlink(missing_ok=True)
    def list(self, prefix): return {}
    def put(self, key, data):
        time.sleep(0.3 * key.endswith(".step1.anchor"))
        self.path(key).parent.mkdir(parents=True, exist_ok=True)
        self.path(key).write_bytes(data)

inherited = Obstore(obstore.store.MemoryStore())
publisher = pulsepack.Publisher(Files(), anchor_every=1, single_writer=True)
publisher.publish({"w": np.arange(99_999, dtype=np.float32)})
if os.fork():
    sys.exit(os.wait()[1])
try:
    pulsepack.log(inherited)
except pulsepack.UsageError as error:
    print(error)
publisher.publish({"w": np.arange(1, 100_000, dtype=np.float32)})
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, timeout=100)
    assert done.returncode == 0 and b"before the process forked" in done.stdout
    assert [step.anchor_size is not None for step in pulsepack.log(tmp_path / "store")] == [True, True]


def test_an_objects_failures_get_their_classes():
    class Broken(Obstore):
        def put(self, key, data):
            raise self.failure

    store = Broken(obstore.store.MemoryStore())
    for store.failure, expected in [
        (PermissionError("no"), pulsepack.DeniedError),
        (OSError("down"), pulsepack.UnavailableError),
    ]:
        with pytest.raises(expected, match=str(store.failure)):
            pulsepack.Publisher(store).publish(weights_at(0))
    with pytest.raises(pulsepack.UsageError, match=r"pulsepack\.obstore\.Obstore"):
        pulsepack.log(obstore.store.MemoryStore())


def test_wrong_ranges_from_a_store_object_are_not_taken_for_damage(caplog):
    class Misplacing(Obstore):
        """Gives a pack's ranges from one byte too late, as a faulty proxy may."""

        def get_range(self, key, offset, size):
            data = super().get_range(key, offset, size)
            return data[1:] + b"\0" if key.endswith(".pack") else data

    store = Misplacing(obstore.store.MemoryStore())
    with pulsepack.Publisher(store) as publisher:
        publisher.publish(weights_at(0))
    assert np.array_equal(pulsepack.Follower(store).load()["w"], weights_at(0)["w"])
    assert "sent wrong bytes for a range" in caplog.text


def test_a_lost_reply_in_the_probe_is_no_lack_of_conditional_writes():
    class Resending(Obstore):
        def compare_and_swap(self, key, data, expected):
            if key.startswith("probes/"):
                super().compare_and_swap(key, data, expected)
            return super().compare_and_swap(key, data, expected)

    assert pulsepack.Publisher(Resending(obstore.store.MemoryStore())).publish(weights_at(0)).step == 0


def test_the_adapter_sends_large_objects_in_parts_and_keeps_caches_off_the_chain(tmp_path):
    store = empty_store("minio", tmp_path)
    data = os.urandom(11 << 20)
    store.put("deltas/a.pack", data)
    assert store.compare_and_swap("chain", b"1", None)
    pack, chain = (obstore.get(store._store, key) for key in ("deltas/a.pack", "chain"))
    assert pack.meta["e_tag"].endswith('-3"') and "immutable" in pack.attributes["Cache-Control"]
    assert chain.attributes["Cache-Control"] == "no-cache"
    assert pack.bytes() == data


def test_a_store_object_writes_as_the_run_remembers_or_not_at_all(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Mock(bucket := Bucket()) as mock:

        def adapter(write_settings=None, **config):
            settings = {"endpoint": mock.url, "skip_signature": True, "client_options": {"allow_http": True}}
            store = Obstore(
                obstore.store.S3Store("bucket", prefix="run", **settings, **config),
                write_settings=write_settings,
            )
            store.honours_preconditions = True
            return store

        def written_by(store, step):
            mock.requests.clear()
            pulsepack.Publisher(store).publish(weights_at(step))
            names = ("x-amz-server-side-encryption-aws-kms-key-id", "x-amz-storage-class")
            writes = (request for request in mock.requests if request.command == "PUT")
            return {tuple(request.headers[name] for name in names) for request in writes}

        url = f"s3://bucket/run?endpoint={mock.url}&anonymous=true&sse_kms_key_id=k&storage_class=STANDARD_IA"
        with pytest.raises(pulsepack.UsageError, match="encryption"):
            written_by(adapter({"sse": "AES256"}), 0)
        expected = {("k", "STANDARD_IA"), ("k", None)}
        assert written_by(url, 0) == expected
        before = dict(bucket.objects)
        for config in ({}, {"server_side_encryption": "aws:kms"}):
            with pytest.raises(pulsepack.UsageError, match="encryption"):
                written_by(adapter(**config), 1)
        assert bucket.objects == before and pulsepack.log(adapter())
        assert written_by(adapter(server_side_encryption="aws:kms", sse_kms_key_id="k"), 1) == expected

        copy = Obstore(obstore.store.MemoryStore())
        for key, data in bucket.objects.items():
            copy.put(key.removeprefix("run/"), data)
        assert pulsepack.Publisher(copy).publish(weights_at(2)).step == 2
        assert written_by(adapter(dict.fromkeys(["sse", "sse_kms_key_id", "storage_class"], "")), 2) == {
            (None, None)
        }
