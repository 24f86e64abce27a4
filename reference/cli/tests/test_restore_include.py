"""Restoring only the files that match. The weights are simulated."""

import numpy as np
import pulsepack
import pytest
from cli_support import safetensors_bytes, save_files, tree

UNET = {"attention": ("U8", np.arange(9, dtype="u1")), "norm": ("U8", np.ones(4, "u1"))}


@pytest.fixture
def files(cli, tmp_path):
    """Those of step 1. The store also has a step 2."""
    for step in (1, 2):
        names = "config.json", "optimizer.pt", "unet/config.json", "vae/model.safetensors"
        folder = save_files(tmp_path / f"step-{step}", *names)
        (folder / "unet/model.safetensors").write_bytes(safetensors_bytes(UNET))
        cli("publish", "store", folder)
    return tree(tmp_path / "step-1")


@pytest.mark.parametrize(
    ("include", "exclude", "wanted"),
    [
        (["config.json"], [], ["config.json", "unet/config.json"]),
        (["./config.json"], [], ["config.json"]),
        (["unet/", "*.pt"], [], ["optimizer.pt", "unet/config.json", "unet/model.safetensors"]),
        (["unet"], ["*.json"], ["unet/model.safetensors"]),
        (["*.pt"], ["*.pt"], []),
    ],
)
def test_only_the_files_that_match_are_written(cli, files, tmp_path, include, exclude, wanted):
    flags = [f"--include={glob}" for glob in include] + [f"--exclude={glob}" for glob in exclude]
    assert cli.json("restore", "store", "out", "--step", 1, *flags)["files"] == len(wanted)
    pulsepack.restore(tmp_path / "store", tmp_path / "python", step=1, include=include, exclude=exclude)
    assert tree(tmp_path / "out") == tree(tmp_path / "python") == {name: files[name] for name in wanted}


@pytest.mark.parametrize(
    ("glob", "has_weights", "has_all"),
    [("*", True, True), ("*.safetensors", True, False), ("unet", False, False)],
)
def test_a_digest_is_given_only_if_all_that_it_covers_was_written(cli, files, glob, has_weights, has_all):
    whole, restored = cli.json("digest", "step-2"), cli.json("restore", "store", "out", "--include", glob)
    assert restored["weights_digest"] == (whole["weights_digest"] if has_weights else None)
    assert restored["checkpoint_digest"] == (whole["checkpoint_digest"] if has_all else None)


def test_a_glob_that_matches_no_file_writes_nothing(cli, files, tmp_path):
    before = set(tmp_path.iterdir())
    done = cli("restore", "store", "out", "--include", "*.json", "--include", "*.bin", fails="not_found")
    assert "no file of the step matches '*.bin'" in done.stderr
    with pytest.raises(pulsepack.NotFoundError, match="'config'"):
        pulsepack.restore(tmp_path / "store", tmp_path / "out", include="config")
    assert set(tmp_path.iterdir()) == before


def test_tensors_are_chosen_among_the_included_files(cli, files, tmp_path):
    cli("restore", "store", "out", "--include", "unet", "--tensors", "*o*r*")
    assert list(tree(tmp_path / "out")) == ["unet/model.safetensors"]
    assert pulsepack.digest(tmp_path / "out") == pulsepack.digest({"norm": UNET["norm"][1]})
    done = cli("restore", "store", "none", "--include", "vae", "--tensors", "norm", fails="not_found")
    assert "no tensor of the included files matches 'norm'" in done.stderr


def test_a_pruned_file_matters_only_if_it_is_included(cli, files, tmp_path):
    cli("prune", "store", "--keep-files", "optimizer.pt=1")
    flags = ["--step", 1, "--include", "./config.json"]
    cli("restore", "store", "first", *flags)
    cli("restore", "store", "second", *flags, "--include", "*.pt", fails="pruned")
    skipped = cli.json("restore", "store", "second", *flags, "--include", "*.pt", "--skip-pruned")
    assert skipped["pruned_files"] == ["optimizer.pt"]
    assert tree(tmp_path / "first") == tree(tmp_path / "second") == {"config.json": files["config.json"]}
