import subprocess
import sys

import pulsepack
import pytest
from weights_support import need

torch = need("torch")

from torch_support import bits, make_llama, nudge  # noqa: E402


def test_torch_is_optional():
    check = "import sys, numpy, pulsepack; pulsepack.digest({'w': numpy.ones(1)})\n"
    check += "assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)


@pytest.mark.parametrize("as_if_on_a_gpu", [False, True])
def test_tensors_are_followed_in_place(tmp_path, monkeypatch, as_if_on_a_gpu):
    if as_if_on_a_gpu:
        monkeypatch.setattr(pulsepack._tensors, "_is_addressable", lambda tensor: False)

    def make():
        torch.manual_seed(0)
        tied = torch.randn(1100, 512).bfloat16()
        return {
            "embed": tied,
            "head": tied.detach(),
            "turned": torch.randn(700, 400).T,
            "fp8": torch.randn(999).to(torch.float8_e4m3fn),
            "fp4": torch.randint(256, (9, 40), dtype=torch.uint8).view(torch.float4_e2m1fn_x2),
            "complex": torch.randn(300, dtype=torch.complex64),
            "count": torch.tensor(3),
            "empty": torch.ones(0, 2),
        }

    trainer = make()
    with torch.inference_mode():
        engine = make()
    follower = pulsepack.Follower(tmp_path)
    with pulsepack.Publisher(tmp_path) as publisher:
        publisher.publish(trainer)
        for share in (0.01, 0.9):
            nudge(trainer, share)
            publisher.publish(trainer)
            update = follower.prepare(engine)
            patch = next(patch for patch in update.patches() if patch.name == "embed")
            assert patch.dtype == torch.bfloat16
            assert torch.equal(trainer["embed"].reshape(-1)[patch.indices].reshape(-1), patch.values)
            update.commit()
            assert bits(engine) == bits(trainer)
    assert bits(follower.load(framework="torch")) == bits(trainer)


def test_tensors_without_memory_of_their_own_are_refused():
    for tensor in (
        torch.ones(2, device="meta"),
        torch.ones(2).to_sparse(),
        torch.ones(2, dtype=torch.cdouble),
    ):
        with pytest.raises(pulsepack.UsageError, match="'w'"):
            pulsepack.digest({"w": tensor})


def test_a_run_from_a_snapshot_restores_to_what_transformers_loads(tmp_path):
    transformers = need("transformers")
    load = transformers.LlamaForCausalLM.from_pretrained
    hub, store = tmp_path / "hub", tmp_path / "store"
    make_llama().bfloat16().save_pretrained(hub, max_shard_size="20KB")
    model = load(hub, dtype=torch.float32)
    as_saved = pulsepack.digest(hub)
    (hub / "pytorch_model.bin").write_text("weights that would go stale")

    with pulsepack.Publisher(store, base=hub, dtype=torch.bfloat16, files={"notes.txt": "n"}) as publisher:
        assert publisher.publish(model.state_dict()).weights_digest == as_saved
        nudge({name: tensor.data for name, tensor in model.named_parameters()})
        model.model.norm.weight.data += 0.5
        publisher.publish(dict(model.named_parameters()))
        with pytest.raises(pulsepack.UsageError, match="no tensor 'value_head'"):
            publisher.publish(model.state_dict() | {"value_head": torch.ones(1)})
    pulsepack.Publisher(tmp_path / "plain", dtype="bfloat16", files=hub).publish(model.state_dict())

    expected = bits(model.bfloat16().state_dict())
    for name in ("store", "plain"):
        pulsepack.restore(tmp_path / name, tmp_path / f"{name}.out")
        assert bits(load(tmp_path / f"{name}.out").state_dict()) == expected
    names = {file.name for file in hub.iterdir()} - {"pytorch_model.bin"} | {"notes.txt"}
    assert {file.name for file in (tmp_path / "store.out").iterdir()} == names

    engine = load(hub)
    pulsepack.Follower(store).prepare(engine.state_dict()).commit()
    assert bits(engine.state_dict()) == expected
