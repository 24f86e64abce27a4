"""Files that show whether they are whole, as the libraries that own their formats write them."""

import io
import os
import random
import struct
import tarfile
import zipfile

import numpy as np
import pulsepack
import pytest
from weights_support import need

torch = need("torch")

import torch.distributed.checkpoint as dcp  # noqa: E402
from torch.distributed.checkpoint.filesystem import SerializationFormat  # noqa: E402

WEIGHTS = {"a": torch.ones(300), "b": torch.ones(70_000, dtype=torch.bfloat16), "c": torch.arange(9)}


def write_zip_with_comment(file):
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("config.json", "{}" * 99)
        archive.writestr("empty", "")
        archive.comment = b"PK\5\6" * 9


def write_tar(file):
    with tarfile.open(fileobj=file, mode="w") as archive:
        member = tarfile.TarInfo("weights")
        member.size = 8704
        archive.addfile(member, io.BytesIO(b"w" * member.size))


def write_gguf(file):
    # One tensor of two blocks of Q4_K.
    header = struct.pack("<4sIQQQ1sIQQIQ", b"GGUF", 3, 1, 0, 1, b"w", 2, 256, 2, 12, 0)
    file.write(header + bytes(-len(header) % 32) + bytes(2 * 144))


def write_hdf5(file, flags=0):
    file.write(
        struct.pack("<8s8BHHI4Q", b"\x89HDF\r\n\x1a\n", 0, 0, 0, 0, 0, 8, 8, 0, 4, 16, flags, 0, 0, 956, 0)
    )
    file.write(bytes(900))


WRITERS = {
    "model.pt": lambda file: torch.save(WEIGHTS, file),
    "legacy.bin": lambda file: torch.save(
        WEIGHTS | {"tied": WEIGHTS["a"]}, file, _use_new_zipfile_serialization=False
    ),
    "model.npz": lambda file: np.savez(file, a=np.ones(99), b=np.ones(999)),
    "model.npy": lambda file: np.save(file, np.ones((30, 7), "<f2")),
    "model.keras": write_zip_with_comment,
    "model.nemo": write_tar,
    "model.gguf": write_gguf,
    "model.h5": write_hdf5,
}


def is_taken(cli, folder, *args):
    done = cli.start("digest", folder, *args)
    error = done.communicate()[1]
    assert done.returncode in (0, 16), error
    return done.returncode == 0


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_that_is_cut_anywhere_is_refused(tmp_path, cli, name):
    (folder := tmp_path / "step-1").mkdir()
    with (folder / name).open("wb") as file:
        WRITERS[name](file)
    assert is_taken(cli, folder)
    size = (folder / name).stat().st_size
    # A tar archive has its magic number further in.
    early = [] if name == "model.nemo" else [40, 3, 1]
    for cut in sorted([size - 1, size // 2, size // 5, *early, 0], reverse=True):
        os.truncate(folder / name, cut)
        with pytest.raises(pulsepack.BadCheckpointError, match=f"{name}' is not whole"):
            pulsepack.archive(tmp_path / "store", folder, containers=False)
    assert not (tmp_path / "store" / "chain").exists()
    assert is_taken(cli, folder, "--opaque", name) and not is_taken(cli, folder / name)


def test_an_hdf5_file_that_is_still_open_is_refused(tmp_path, cli):
    with (tmp_path / "model.h5").open("wb") as file:
        write_hdf5(file, flags=1)
    assert "never closed" in cli("digest", "model.h5", fails="bad_checkpoint").stderr


def test_a_zip_archive_that_lacks_its_middle_is_refused(tmp_path, cli):
    torch.save(WEIGHTS, tmp_path / "weights")
    data = (tmp_path / "weights").read_bytes()
    entry = data.rindex(b"PK\1\2")
    too_long = data[: entry + 20] + struct.pack("<II", len(data), len(data)) + data[entry + 28 :]
    no_directory = data[:entry] + bytes(40) + data[entry + 40 :]
    for damaged in data[:5000] + data[9000:], too_long, no_directory, data[:5000] + data:
        (tmp_path / "weights").write_bytes(damaged)
        assert not is_taken(cli, "weights")


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("form", SerializationFormat)
def test_dcp_needs_all_that_its_metadata_names(tmp_path, cli, form):
    folder = tmp_path / "step-1"
    writer = dcp.FileSystemWriter(folder / "model", thread_count=5, serialization_format=form)
    dcp.save(WEIGHTS | {"note": "x", "other": "y"}, storage_writer=writer, no_dist=True)
    assert is_taken(cli, folder)
    path = max(folder.glob("model/*.distcp"), key=lambda path: path.stat().st_size)
    data = path.read_bytes()
    # The last of these leaves a whole archive, if the file has several.
    for cut in len(data) - 1, 0, data.rfind(b"PK\5\6", 0, -30) + 22:
        path.write_bytes(data[:cut])
        assert not is_taken(cli, folder)
    assert is_taken(cli, folder, "--opaque", path.name)
    path.unlink()
    assert path.name in cli("publish", "store", folder, fails="bad_checkpoint").stderr
    assert is_taken(cli, folder, "--exclude", path.name)
    path.write_bytes(data)
    os.truncate(folder / "model" / ".metadata", 300)
    assert not is_taken(cli, folder)


def test_tensors_are_found_by_zip64_offsets(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1000)
    tensor = random.Random(0).randbytes(300_000)
    for step in 1, 2:
        with zipfile.ZipFile(tmp_path / f"step-{step}.pt", "w") as archive:
            archive.writestr("m/data.pkl", b"." * 2001 * step)
            archive.writestr("m/data/0", tensor)
        (published,) = pulsepack.archive(tmp_path / "store", tmp_path / f"step-{step}.pt")
    assert published.delta_size < 10_000


def test_python_gives_no_answer_that_lacks_weights(tmp_path):
    for step in 1, 2:
        (folder := tmp_path / f"step-{step}").mkdir()
        for name in "model.pt", "optimizer.pt":
            torch.save(torch.full((9,), step), folder / name)
        pulsepack.archive(tmp_path / "store", folder)
    with pytest.raises(pulsepack.UsageError, match="no tensors"):
        pulsepack.digest(folder)
    pulsepack.prune(
        tmp_path / "store",
        pulsepack.Retention(keep_steps=2, files=[pulsepack.FileRetention("optimizer.pt", 1)]),
    )
    with pytest.raises(pulsepack.PrunedError, match=r"optimizer\.pt"):
        pulsepack.restore(tmp_path / "store", tmp_path / "out", step=1)
    assert not (tmp_path / "out").exists()
    pulsepack.restore(tmp_path / "store", tmp_path / "out", step=1, exclude="optimizer.pt")


def test_a_folder_brings_its_tokenizer_and_notes_but_no_other_weights(tmp_path):
    kept = ["checkpoint-notes.md", "tokenizer.bin", "vocab.npy"]
    for name in [*kept, "model.npy", "checkpoint-5/config.json", "consolidated.00"]:
        (tmp_path / "start" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "start" / name).write_text("{}")
    pulsepack.Publisher(tmp_path / "store", files=tmp_path / "start").publish({"w": np.zeros(9, np.float32)})
    assert set(pulsepack.open(tmp_path / "store").files) == {*kept, "model.safetensors"}
