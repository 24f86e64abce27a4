"""PULSELoCo with PyTorch. The trainers are threads, each with a connection of its own."""

import copy
import importlib
import itertools
import socket
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pulsepack
import pytest
from pulsepack import loco
from pulsepack.loco._key_values import KeyValueStore
from weights_support import need

torch = need("torch")
loco_torch = importlib.import_module("pulsepack.loco.torch")


def tied_model():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Embedding(20, 16), torch.nn.LayerNorm(16), torch.nn.Linear(16, 20))
    model[2].weight = model[0].weight
    model[1].bias.requires_grad = False
    return model


@pytest.fixture
def connect():
    """Clients of one TCPStore on loopback."""
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    server = torch.distributed.TCPStore("127.0.0.1", port, is_master=True, master_listen_fd=listener.detach())
    return lambda: torch.distributed.TCPStore("127.0.0.1", server.port)


def on_two_ranks(work):
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(work, range(2)))


def test_a_training_loop_stays_in_step_and_publishes_its_bf16_view(tmp_path, connect):
    start = tied_model()

    def train(rank):
        model = copy.deepcopy(start)
        optimizer = torch.optim.Adam(model.parameters(), 1e-3)
        tokens = torch.arange(10) + 10 * rank
        with pulsepack.Publisher(tmp_path / "chain") as chain:
            settings = {"every": 4, "publisher": None if rank else chain, "rank": rank, "trainers": 2}
            with loco_torch.Synchronizer(model, connect(), **settings) as synchronizer:
                for step in range(1, 13):
                    optimizer.zero_grad()
                    torch.nn.functional.cross_entropy(model(tokens), 19 - tokens).backward()
                    optimizer.step()
                    synced = synchronizer.step()
                    assert (synced and synced.members) == (None if step % 4 else [0, 1])
        return model.state_dict()

    first, second = on_two_ranks(train)
    assert pulsepack.digest(first) == pulsepack.digest(second) != pulsepack.digest(start.state_dict())
    assert [kept.step for kept in pulsepack.log(tmp_path / "chain")] == [0, 1, 2, 3]
    served = pulsepack.Follower(tmp_path / "chain").load(framework="torch")
    assert {"0.weight", "1.bias", "2.bias"} <= served.keys()
    assert all(torch.equal(tensor, first[name].bfloat16()) for name, tensor in served.items())
    with pytest.raises(pulsepack.UsageError, match="keep it in FP32"):
        loco_torch.Synchronizer(start.bfloat16(), tmp_path / "rounds", rank=0)


def test_a_key_value_store_carries_stragglers_large_objects_and_newcomers(connect):
    def weights(seed):
        return {"w": np.random.default_rng(seed).random(2_700_000, np.float32)}

    store = connect()
    fast = loco.Trainer(store, weights(0), rank=0, deadline=0, gate="everything")
    slow = loco.Trainer(connect(), weights(0), rank=1)
    assert fast.sync(weights(1)).size > 4 << 20
    keys = store.num_keys()
    assert fast.clean(keep_rounds=0) > 4 << 20
    fast.sync(weights(2))
    fast.clean(keep_rounds=0)
    assert store.num_keys() <= keys + 12
    assert not slow.sync(weights(3)).included
    assert np.array_equal(slow.error["w"], weights(0)["w"] - weights(3)["w"])
    newcomer = loco.Trainer(connect(), weights(4), rank=2)
    assert {pulsepack.digest(trainer.theta) for trainer in (fast, slow, newcomer)} == {fast.digest}


def test_collectives_carry_payloads_with_subnormals_whatever_the_float_mode(tmp_path):
    tiny = torch.full((40,), 2.0**-140)
    theta, momentum, error = ({"w": torch.zeros(40)} for _ in range(3))
    distributed = torch.distributed
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        distributed.init_process_group("gloo", f"file://{tmp_path}/group", world_size=1, rank=0)
    torch.set_flush_denormal(True)
    try:
        payload = loco.contribute(theta, {"w": tiny}, error, gate="everything")
        loco.outer_step(theta, momentum, loco_torch.all_gather(payload), lr=1, mu=0)
    finally:
        torch.set_flush_denormal(False)
        distributed.destroy_process_group()
    assert torch.equal(theta["w"], tiny)


def test_a_range_of_a_key_value_object_fetches_only_its_pieces(connect, monkeypatch):
    monkeypatch.setattr("pulsepack.loco._key_values._PIECE_SIZE", 4)
    client = Mock(wraps=connect())
    store, content = KeyValueStore(client), bytes(range(10))
    store.put("a/b", content)
    assert store.get("a/b")[0] == content and store.get_range("a/c", 0, 1) is None
    for offset, size in itertools.product(range(14), range(1, 12)):
        assert store.get_range("a/b", offset, size) == content[offset : offset + size]
    client.reset_mock()
    store.get_range("a/b", 4, 4)
    # One request is for the pointer.
    assert len(client.mock_calls) == 2
