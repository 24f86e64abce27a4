"""Which folders a first pull takes over. The weights are simulated."""

import shutil

import numpy as np
import pytest
from cli_support import hashes, safetensors_bytes, save_files, tree, write_run


def shard(**values):
    return safetensors_bytes({name: ("U8", np.full(999, value, np.uint8)) for name, value in values.items()})


@pytest.fixture
def run(tmp_path, cli):
    folders = [save_files(tmp_path / f"step-{step}", "optimizer.pt") for step in (1, 2, 3)]
    for step, folder in enumerate(folders, 1):
        save_files(folder, "config.json", text="{}")
        (folder / "model.safetensors").write_bytes(shard(frozen=0, trained=step))
    cli("publish", "store", *folders)
    return folders


@pytest.mark.parametrize(
    "files",
    [
        {"model.safetensors": shard(frozen=0, trained=9)},
        {"model.safetensors": shard(frozen=0, trained=1), "optimizer.pt": b"mine"},
        {"pytorch_model.bin": b"mine" * 99, "optimizer.pt": b"step-1"},
    ],
    ids=["fine-tuned", "own optimizer", "other names"],
)
def test_a_folder_with_another_checkpoint_is_refused(tmp_path, cli, run, files):
    mine = save_files(tmp_path / "mine", "config.json")
    for name, data in files.items():
        (mine / name).write_bytes(data)
    before = hashes(mine)
    assert "--overwrite" in cli("pull", "store", mine, fails="usage").stderr
    assert hashes(mine) == before
    cli("pull", "store", mine, "--follow", fails="usage")
    cli("pull", "store", mine, "--start-over", fails="usage")
    cli("pull", "store", mine, "--overwrite")
    assert tree(mine) == files | tree(run[2])


def test_a_folder_with_any_kept_step_is_adopted_however_it_is_sharded(tmp_path, cli, run):
    later = save_files(
        shutil.copytree(run[2], tmp_path / "later"), "config.json", "lora/adapter.bin", "ema.pt"
    )
    cli("pull", "store", later, "--step", 1)
    assert tree(later).items() >= tree(run[0]).items()
    (hub := tmp_path / "hub").mkdir()
    (hub / "model.safetensors").write_bytes(shard(frozen=0))
    (hub / "rest.safetensors").write_bytes(shard(trained=2))
    cli("pull", "store", hub)


def test_the_last_copy_of_a_pruned_file_is_not_overwritten(cli, run):
    cli("prune", "store", "--keep-steps", 3, "--keep-files", "optimizer.pt=1")
    assert "optimizer.pt" in cli("pull", "store", run[0], fails="usage").stderr
    cli("pull", "store", run[0], "--exclude", "optimizer.pt")
    assert tree(run[0]) == tree(run[2]) | {"optimizer.pt": b"step-1"}


@pytest.mark.parametrize("verb", ["restore", "pull"])
def test_a_base_need_not_be_whole(tmp_path, cli, verb):
    (folder,) = write_run(tmp_path / "run", [1])
    cli("publish", "store", folder)
    base = shutil.copytree(folder, tmp_path / "base")
    (base / "README.md").symlink_to("nowhere")
    (base / "optimizer-00001-of-00002.pt").write_bytes(b"PK\3\4")
    for pack in (tmp_path / "store").glob("anchors/*.pack"):
        pack.write_bytes(b"")
    cli(verb, "store", "out", "--base", base)
    assert tree(tmp_path / "out") == tree(folder)


@pytest.mark.parametrize("flags", [[], ["--start-over"]])
def test_a_pulled_folder_that_now_holds_another_checkpoint_is_refused(tmp_path, cli, flags):
    first, second = write_run(tmp_path / "run", [1, 2])
    (other,) = write_run(tmp_path / "other", [9], seed=7)
    cli("publish", "store", first, second)
    cli("pull", "store", "copy")
    shutil.copytree(first, tmp_path / "copy", dirs_exist_ok=True)
    cli("pull", "store", "copy")
    if flags:
        shutil.rmtree(tmp_path / "store")
        cli("publish", "store", second)
    cli("log", "store")  # so that the file system's clock has moved on
    shutil.copytree(other, tmp_path / "copy", dirs_exist_ok=True)
    assert "--overwrite" in cli("pull", "store", "copy", *flags, fails="usage").stderr
    assert tree(tmp_path / "copy") == tree(other)
    cli("pull", "store", "copy", *flags, "--overwrite")
    assert tree(tmp_path / "copy") == tree(second)
