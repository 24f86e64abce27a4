"""What publishing, deleting and pruning ask of a store, counted. The weights are simulated."""

import os
import threading
from collections import Counter

import numpy as np
import pulsepack
import pulsepack.loco
import pytest
from pulsepack import FileRetention, Retention


class CountingStore:
    location = "memory"

    def __init__(self):
        self.objects = {}
        self.lock = threading.Lock()
        self.reset()

    def reset(self, watched=None):
        """Requests such as ("get", "page") then wait a moment for another of their kind."""
        self.requests, self.bytes_read = Counter(), 0
        self.watched, self.waiting, self.overlap = watched, 0, threading.Event()

    def note(self, request, key, data=b""):
        kind = request, key.rsplit(".")[-1]
        with self.lock:
            self.requests[kind] += 1
            self.bytes_read += len(data or b"")
            if kind != self.watched or self.requests[kind] > 100:
                return data
            self.waiting += 1
            if self.waiting > 1:
                self.overlap.set()
        self.overlap.wait(0.1)
        with self.lock:
            self.waiting -= 1
        return data

    def get(self, key, known):
        data = self.note("get", key, self.objects.get(key))
        return None if data is None else (data, str(hash(data)))

    def get_range(self, key, offset, size):
        return (
            self.note("get", key, self.objects[key][offset : offset + size]) if key in self.objects else None
        )

    def size_of(self, key):
        return len(self.objects[key]) if key in self.objects else None

    def put(self, key, data):
        self.note("put", key)
        self.objects[key] = data

    def compare_and_swap(self, key, data, expected):
        with self.lock:
            if (str(hash(self.objects[key])) if key in self.objects else None) != expected:
                return False
            self.objects[key] = data
            return True

    def remove(self, key):
        self.note("remove", key)
        self.objects.pop(key, None)

    def list(self, prefix):
        return {key: len(data) for key, data in self.objects.copy().items()}


def save(folder, steps, size=2000, optimizer=False):
    """Each step changes a hundredth of the bytes."""
    random = np.random.default_rng(steps[0])
    weights = random.integers(0, 256, size, np.uint8)
    for step in steps:
        weights[random.integers(0, size, size // 100)] += 1
        (folder / f"checkpoint-{step}").mkdir(parents=True)
        weights.tofile(folder / f"checkpoint-{step}/model.bin")
        if optimizer:
            (folder / f"checkpoint-{step}/optimizer.pt").write_bytes(random.bytes(100))
    return [folder / f"checkpoint-{step}" for step in steps]


@pytest.fixture(scope="module")
def long_run(tmp_path_factory):
    folder, store = tmp_path_factory.mktemp("run"), CountingStore()
    save(folder, range(100, 500), optimizer=True)
    pulsepack.archive(store, folder, anchor_every=8)
    return folder, store.objects


@pytest.fixture
def store(long_run):
    store = CountingStore()
    store.objects = dict(long_run[1])
    return store


def test_a_new_step_of_an_output_folder_reads_no_chain_page(store, tmp_path):
    save(tmp_path, [500], optimizer=True)
    pulsepack.archive(store, tmp_path)
    assert store.requests["get", "page"] == 0


def test_a_second_pass_reads_each_manifest_once_and_several_at_a_time(store, long_run):
    store.reset(watched=("get", "manifest"))
    assert len(pulsepack.archive(store, long_run[0])) == 400
    assert store.requests["get", "manifest"] <= 400 + 16 and store.overlap.is_set()


@pytest.mark.parametrize("watched", [("get", "manifest"), ("get", "page")])
def test_the_search_for_a_final_model_overlaps_its_requests(store, tmp_path, watched):
    save(tmp_path, [500], optimizer=True)
    (tmp_path / "model.bin").write_bytes(os.urandom(2000))
    store.reset(watched)
    assert [step.step for step in pulsepack.archive(store, tmp_path)] == [500, 501]
    assert store.overlap.is_set()


@pytest.mark.parametrize("request_kind", ["get", "put", "remove"])
def test_an_insert_moves_chain_pages_side_by_side(store, tmp_path, request_kind):
    store.reset(watched=(request_kind, "page"))
    pulsepack.archive(store, *save(tmp_path, [1], optimizer=True), same_run=True)
    assert store.overlap.is_set()


def test_pruning_by_file_trims_edges_side_by_side(store):
    store.reset(watched=("put", "delta"))
    pulsepack.prune(store, Retention(files=[FileRetention("optimizer.pt", 2)]))
    assert store.overlap.is_set()


def test_pruning_as_a_run_goes_reads_the_old_chain_pages_once(store, tmp_path):
    policy = Retention(files=[FileRetention("optimizer.pt", 2)])
    paths = save(tmp_path, range(500, 521), optimizer=True)
    pulsepack.archive(store, paths[0], prune=policy)
    store.reset()
    pulsepack.archive(store, *paths[1:], prune=policy)
    assert store.requests["get", "page"] < 2 * (420 // 32)


def test_pruning_as_a_run_goes_reads_the_kept_manifests_once(tmp_path):
    """With many tensors, each step has pages of digests, which any kept manifest might share."""
    store, weights = CountingStore(), {f"w{i}": np.zeros(1, np.float32) for i in range(2100)}
    reads = []
    policy = Retention(keep_steps=1, keep_every=2)
    with pulsepack.Publisher(store, prune=policy, anchor_every=1, background_anchors=False) as publisher:
        for step in range(24):
            weights["w7"] += 1
            publisher.publish(weights, step)
            reads.append(store.requests["get", "manifest"])
    assert any(key.endswith(".digests") for key in store.objects)
    assert reads[23] - reads[19] <= reads[9] - reads[5] + 2


@pytest.mark.parametrize("was_published", [False, True])
def test_deleting_checkpoints_reads_the_store_back_about_once(tmp_path, was_published):
    store = CountingStore()
    save(tmp_path, range(30), size=200_000)
    if was_published:
        pulsepack.archive(store, tmp_path)
        store.reset()
    pulsepack.archive(store, tmp_path, keep_sources=1)
    assert os.listdir(tmp_path) == ["checkpoint-29"]
    assert store.requests["get", "pack"] <= 30


@pytest.mark.parametrize("damaged", [0, 1, 4])
def test_no_checkpoint_goes_whose_path_is_damaged(tmp_path, damaged):
    store = CountingStore()
    save(tmp_path, range(8), size=200_000)
    pulsepack.archive(store, tmp_path)
    [key] = [key for key in store.objects if key.endswith(f".step{damaged}.pack")]
    store.objects[key] = store.objects[key][:-1] + bytes([store.objects[key][-1] ^ 1])
    pulsepack.archive(store, tmp_path, keep_sources=1)
    assert sorted(os.listdir(tmp_path)) == [f"checkpoint-{step}" for step in range(damaged, 8)]


def test_a_checkpoint_that_changes_after_it_was_read_back_stays(tmp_path):
    paths = save(tmp_path, range(4), size=200_000)
    weights = paths[1] / "model.bin"

    class Store(CountingStore):
        def put(self, key, data):
            # By now step 1 has been read back, with step 0 as its base.
            if key.endswith(".step2.manifest"):
                before = weights.stat()
                with weights.open("r+b") as file:
                    file.write(b"changed")
                os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
            super().put(key, data)

    pulsepack.archive(Store(), tmp_path, keep_sources=1)
    assert sorted(os.listdir(tmp_path)) == ["checkpoint-1", "checkpoint-3"]


def test_a_long_run_in_a_directory_takes_a_new_trainer_in(tmp_path):
    def start(rank):
        theta = {"w": np.ones(8, np.float32)}
        return pulsepack.loco.Trainer(tmp_path, theta, rank=rank), theta

    def train(trainer, theta, rounds):
        members.extend(trainer.sync({"w": theta["w"] + np.float32(0.1)}).members for _ in range(rounds))

    members = []
    first = start(0)
    with first[0]:
        train(*first, 270)
        second = start(5)
        with second[0]:
            thread = threading.Thread(target=train, args=[*second, 5])
            thread.start()
            train(*first, 5)
            thread.join()
    assert [list(ranks) for ranks in members[270:]] == [[0, 5]] * 10


def test_a_trainer_that_joins_late_fetches_rounds_side_by_side():
    store, theta = CountingStore(), {"w": np.ones(8, np.float32)}
    with pulsepack.loco.Trainer(store, theta, rank=0) as trainer:
        for _ in range(40):
            trainer.sync({"w": theta["w"] + np.float32(0.1)})
    store.reset(watched=("get", "contribution"))
    late = {"w": np.ones(8, np.float32)}
    pulsepack.loco.Trainer(store, late, rank=1).close()
    assert np.array_equal(late["w"], theta["w"])
    assert store.requests["get", "contribution"] == 40 and store.overlap.is_set()
