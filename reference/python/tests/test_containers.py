"""Tensors in torch.save, DCP and GGUF files. The weights are simulated."""

import shutil
import struct

import pulsepack
import pytest
from cli_support import tree
from weights_support import need

torch = need("torch")

import torch.distributed.checkpoint as dcp  # noqa: E402
from safetensors.torch import save_file  # noqa: E402
from torch_support import nudge  # noqa: E402


def save_torch(weights, folder, step):
    # The pickle grows, a tensor like the others comes first from step 2 on, and the file has another name.
    extra = {"new": torch.zeros_like(weights["w0"])} if step > 1 else {}
    torch.save({"history": [0.5] * 11 * step, **extra, "model": weights}, folder / f"epoch={step}.ckpt")


def save_dcp(weights, folder, step):
    dcp.save({"note": "x" * step, "model": weights}, checkpoint_id=folder, no_dist=True)


def save_gguf(weights, folder, step):
    def text(value):
        return struct.pack("<Q", len(value)) + value.encode()

    header = struct.pack("<4sIQQ", b"GGUF", 3, len(weights), 2)
    header += text("general.name") + struct.pack("<I", 8) + text("x" * 45 * step)
    header += (
        text("tokens") + struct.pack("<IIQ", 9, 8, 9000) + b"".join(text(f"{i**7:x}") for i in range(9000))
    )
    data = b""
    for name, tensor in weights.items():
        header += text(name) + struct.pack("<IQIQ", 1, tensor.numel(), 1, len(data))
        data += tensor.view(torch.uint8).numpy().tobytes()
    (folder / "model.gguf").write_bytes(header + bytes(-len(header) % 32) + data)


def save_run(folder, save, dtype=torch.bfloat16, steps=3):
    torch.manual_seed(0)
    weights = {f"w{i}": (0.02 * torch.randn(600_000)).to(dtype) for i in range(4)}
    for step in range(1, steps + 1):
        nudge(weights)
        (folder / f"step-{step}").mkdir(parents=True)
        save(weights, folder / f"step-{step}", step)
        (folder / f"step-{step}" / "step.txt").write_text(str(step))
    return sorted(folder.iterdir())


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize(
    ("save", "dtype", "digest"),
    [
        (save_torch, torch.bfloat16, "sha256"),
        (save_dcp, torch.float32, "xxh3"),
        (save_gguf, torch.float16, "sha256"),
    ],
)
def test_a_step_costs_about_what_it_does_in_safetensors(tmp_path, cli, save, dtype, digest):
    # Covers FEA-6.
    plain = save_run(tmp_path / "plain", lambda it, to, _: save_file(it, to / "model.safetensors"), dtype)
    run = save_run(tmp_path / "run", save, dtype)
    expected = pulsepack.archive(tmp_path / "plain-store", *plain)
    for step, folder in enumerate(run, 1):
        (published,) = pulsepack.archive(tmp_path / "store", folder, digest=digest)
        assert step == 1 or published.delta_size < 1.3 * expected[step - 1].delta_size
        assert published.checkpoint_digest in cli("digest", folder, "--digest", digest).stdout
        cli("pull", "store", "copy")
        assert tree(tmp_path / "copy") == tree(folder)
    assert all(step.was_there for step in pulsepack.archive(tmp_path / "store", *run))
    cli("verify", "store", "--step", 2, "--against", run[1])
    cli("prune", "store", "--keep-every", 3, "--keep-anchors", 1)
    cli("restore", "store", "out", "--base", run[1])
    assert tree(tmp_path / "out") == tree(run[2])
    shutil.rmtree(tmp_path / "store" / "anchors")
    cli("repair", "store", "--from", run[0])
    cli("verify", "store", "--deep")


def names_the_feature(store):
    return [b"segments" in path.read_bytes() for path in sorted(store.glob("manifests/*.manifest"))]


def test_a_store_remembers_that_containers_are_off(tmp_path):
    run, store = save_run(tmp_path / "run", save_torch, steps=4), tmp_path / "store"
    pulsepack.archive(store, run[0], containers=False)
    pulsepack.archive(store, run[1])
    pulsepack.archive(store, run[2], containers=True)
    (last,) = pulsepack.archive(store, run[3])
    assert names_the_feature(store) == [False, False, True, True] and last.delta_size < last.size / 50


@pytest.mark.parametrize("data", [b"GGUF" * 30_000, b"PK" + bytes(100_000)], ids=["gguf", "zip"])
def test_small_containers_and_their_lookalikes_are_plain_bytes(tmp_path, data):
    (folder := tmp_path / "step-1").mkdir()
    (folder / "weights.bin").write_bytes(data)
    torch.save(torch.get_rng_state(), folder / "rng_state.pth")
    pulsepack.archive(tmp_path / "store", folder)
    assert names_the_feature(tmp_path / "store") == [False]
    assert pulsepack.open(tmp_path / "store").read_file("weights.bin") == data
