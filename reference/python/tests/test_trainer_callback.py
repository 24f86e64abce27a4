"""The Trainer callback, on a tiny model with random weights."""

import os

import pulsepack
import pytest
from rank_support import on_ranks
from weights_support import need

torch = need("torch")
transformers = need("transformers")
need("accelerate")

from pulsepack.transformers import PublishCallback  # noqa: E402
from torch_support import train  # noqa: E402


def live_steps(store):
    return [step.step for step in pulsepack.log(store) if not step.abandoned]


def test_a_run_restores_to_what_transformers_loads(tmp_path):
    store = tmp_path / "store"
    trained = train(tmp_path, PublishCallback(store, every=2, dtype="bfloat16"))
    assert live_steps(store) == [0, 2, 4, 5]
    assert len({step.weights_digest for step in pulsepack.log(store)}) == 4
    pulsepack.restore(store, tmp_path / "out")
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    assert loaded.dtype == torch.bfloat16
    assert all(torch.equal(tensor, trained[name]) for name, tensor in loaded.state_dict().items())


def test_a_resumed_run_rewinds_only_if_asked(tmp_path):
    store, checkpoint = tmp_path / "store", str(tmp_path / "checkpoint-2")
    train(tmp_path, PublishCallback(store, dtype="bfloat16"))
    # With fewer steps the learning rate falls faster, so the runs part at step 4.
    with pytest.raises(pulsepack.ConflictError, match="rewind=True"):
        train(tmp_path, PublishCallback(store, dtype="bfloat16"), steps=4, resume=checkpoint)
    trained = train(
        tmp_path, PublishCallback(store, dtype="bfloat16", rewind=True), steps=4, resume=checkpoint
    )
    assert live_steps(store) == [0, 1, 2, 3, 4]
    assert pulsepack.log(store)[-1].weights_digest == pulsepack.digest(trained)


def train_on_rank(rank, folder):
    os.environ |= {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    os.environ["MASTER_ADDR"] = "127.0.0.1"
    return pulsepack.digest(train(folder, PublishCallback(folder / "store", dtype="bfloat16"), steps=2))


def test_two_ranks_publish_one_chain(tmp_path):
    digests = on_ranks(2, train_on_rank, tmp_path)
    assert live_steps(tmp_path / "store") == [0, 1, 2]
    assert digests == [pulsepack.log(tmp_path / "store")[-1].weights_digest] * 2


@pytest.mark.parametrize("mark", ["ds_id", "_fsdp_flattened"])
def test_parameters_marked_as_hidden_shards_are_refused(tmp_path, mark):
    model = torch.nn.Linear(2, 2)
    setattr(model.bias, mark, True)
    with pytest.raises(pulsepack.UsageError, match="not supported"):
        PublishCallback(tmp_path).on_train_begin(None, transformers.TrainerState(), None, model=model)
