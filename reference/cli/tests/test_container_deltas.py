"""`diff` follows tensors that move inside a container. The files are simulated, in torch.save's layout."""

import zipfile

import numpy as np
import pulsepack
import pytest
from cli_support import safetensors_bytes, tree

TENSORS = list(np.random.default_rng(0).integers(1 << 16, size=(3, 600_000), dtype="<u2"))
SIZE = sum(tensor.nbytes for tensor in TENSORS)


def save(path, tensors=TENSORS, pickle=10, tail=0):
    path.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(zipfile.ZipInfo("state/data.pkl"), b"N" * pickle)
        for i, tensor in enumerate(tensors):
            archive.writestr(zipfile.ZipInfo(f"state/data/{i}"), tensor.tobytes())
        archive.writestr(zipfile.ZipInfo("state/version"), "3" + " " * tail)


def nudged():
    return [tensor ^ (np.arange(tensor.size) % 200 == 0).astype("<u2") for tensor in TENSORS]


def round_trip(cli, *options):
    """Returns the delta's share of the tensors, and the features that it names."""
    made = cli.json("diff", "old", "new", "-o", "delta", *options)
    applied = cli.json("patch", "old", "delta", "-o", "out")
    assert tree(cli.cwd / "out") == tree(cli.cwd / "new")
    assert (
        made["checkpoint_digest"]
        == applied["checkpoint_digest"]
        == cli.json("digest", "new")["checkpoint_digest"]
    )
    return made["delta_size"] / SIZE, cli.json("inspect", "delta")["read_features"]


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("state.pt", {"pickle": 11}),
        ("state.pt", {"tail": 1}),
        ("state.pt", {"tensors": nudged()[::-1]}),
        ("renamed.pt", {}),
    ],
    ids=["shifted", "longer", "reordered", "renamed"],
)
def test_moved_tensors_cost_only_their_changes(cli, tmp_path, name, change):
    save(tmp_path / "old" / "state.pt")
    save(tmp_path / "new" / name, **{"tensors": nudged()} | change)
    for folder in ("old", "new"):
        (tmp_path / folder / "step.txt").write_text(folder)
    share, features = round_trip(cli)
    assert share < 0.02 and features == ["delta-segments"]


@pytest.mark.parametrize("tensors", [nudged(), [TENSORS[0][:50_000]], []], ids=["in place", "others", "none"])
def test_a_delta_that_gains_nothing_is_plain_version_1(cli, tmp_path, tensors):
    save(tmp_path / "old" / "state.pt")
    save(tmp_path / "new" / "state.pt", tensors)
    assert round_trip(cli)[1] == []
    cli("diff", "old", "new", "-o", "plain", "--containers", "off")
    assert (tmp_path / "delta").read_bytes() == (tmp_path / "plain").read_bytes()


@pytest.mark.parametrize("option", ["--containers=off", "--opaque=*.pt"])
def test_containers_can_be_left_as_plain_bytes(cli, tmp_path, option):
    save(tmp_path / "old" / "state.pt")
    save(tmp_path / "new" / "state.pt", pickle=11)
    share, features = round_trip(cli, option)
    assert share > 0.9 and features == []


def test_a_wrong_base_is_refused_and_tensors_alone_are_patched(cli, tmp_path):
    weights = {"w": np.arange(9, dtype=np.float32)}
    for step, folder in enumerate(("old", "new")):
        save(tmp_path / folder / "state.pt", pickle=10 + step)
        (tmp_path / folder / "model.safetensors").write_bytes(
            safetensors_bytes({"w": ("F32", weights["w"] + step)})
        )
    assert round_trip(cli)[1] == ["delta-segments"]
    pulsepack.patch(weights, (tmp_path / "delta").read_bytes())
    assert weights["w"].tolist() == list(range(1, 10))
    save(tmp_path / "old" / "state.pt", nudged())
    cli("patch", "old", "delta", "-o", "wrong", fails="wrong_base")
    assert not (tmp_path / "wrong").exists()
