"""No command calls a step whole, or weights the same, without having seen it. The weights are simulated."""

import shutil

import pytest
from cli_support import save_files, tree, write_run


@pytest.fixture
def run(tmp_path, cli):
    """Three steps in the store, of which only the last still has its optimizer."""
    folders = [save_files(folder, "optimizer.pt") for folder in write_run(tmp_path / "run", [1, 2, 3])]
    cli("publish", "store", *folders)
    cli("prune", "store", "--keep-steps", 3, "--keep-files", "optimizer.pt=1")
    return folders


@pytest.mark.parametrize("verb", ["restore", "pull"])
def test_a_step_without_a_pruned_file_is_given_only_if_asked_for(tmp_path, cli, run, verb):
    assert "'optimizer.pt' was pruned" in cli(verb, "store", "out", "--step", 1, fails="pruned").stderr
    cli(verb, "store", "out", "--step", 1, "--exclude", "config.json", fails="pruned")
    assert not (tmp_path / "out").exists()
    (run[0] / "optimizer.pt").unlink()
    for out, *flags in ["named", "--exclude", "*.pt"], ["any", "--skip-pruned"]:
        cli(verb, "store", out, "--step", 1, *flags)
        assert tree(tmp_path / out) == tree(run[0])


def test_a_pulled_directory_does_not_go_back_to_a_step_that_lost_a_file(tmp_path, cli, run):
    cli("pull", "store", "copy")
    cli("pull", "store", "copy", "--step", 1, fails="pruned")
    assert tree(tmp_path / "copy") == tree(run[2])


def test_tensors_need_only_their_own_files(cli, run):
    cli("restore", "store", "out", "--step", 1, "--tensors", "layers.0.*")
    assert "except for 1 pruned file" in cli("verify", "store", "--step", 1).stdout
    cli("prune", "store", "--keep-steps", 3, "--keep-files", "*.safetensors=1")
    cli("restore", "store", "gone", "--step", 1, "--tensors", "layers.0.*", fails="pruned")


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("name", ["pytorch_model.bin", "head.weights"])
def test_weights_outside_safetensors_are_never_taken_for_the_same(tmp_path, cli, name, mixed):
    first = write_run(tmp_path, [1])[0] if mixed else tmp_path / "step-1"
    save_files(first, name, "extra.pt", "notes.txt")
    second = save_files(shutil.copytree(first, tmp_path / "step-2"), name)
    third = save_files(shutil.copytree(second, tmp_path / "step-3"), "notes.txt")
    cli("publish", "store", first, second, third)

    assert not cli.json("verify", "store", "--against", first, fails="mismatch")["same_weights"]
    assert cli.json("verify", "store", "--against", second, fails="mismatch")["same_weights"]
    assert cli.json("compare", "store", 1, 3)["opaque_files"] == [name]
    assert "0 tensors" not in cli("compare", "store", 1, 2).stdout
    assert "0 tensors" in cli("compare", "store", 2, 3).stdout
    digest = cli("digest", first)
    assert "only the checkpoint digest covers" in digest.stderr and ("none" in digest.stdout) != mixed
    cli("digest", first, "--flat", fails=None if mixed else "usage")


def test_weights_that_the_store_excludes_are_not_called_the_same(cli, run):
    (run[0] / "adapter_model.bin").write_bytes(b"unseen")
    cli("publish", "other", run[0], "--exclude", "adapter_model.bin")
    against = ["verify", "other", "--against", run[0]]
    assert not cli.json(*against)["same_weights"]
    assert cli.json(*against, "--exclude", "adapter_model.bin")["same_weights"]


@pytest.mark.parametrize("verb", ["restore", "pull"])
def test_a_result_has_only_the_digests_that_were_checked(cli, run, verb):
    def digests(*command):
        result = cli.json(*command)
        return result["weights_digest"], result["checkpoint_digest"]

    weights, checkpoint = digests("digest", run[2])
    for out, flags, expected in [
        ("whole", [], (weights, checkpoint)),
        ("whole-again", ["--exclude", "absent"], (weights, checkpoint)),
        ("fast", ["--verify", "checksum"], (None, None)),
        ("model", ["--exclude", "*.pt"], (weights, None)),
        ("rest", ["--exclude", "*.safetensors"], (None, None)),
        ("pruned", ["--step", 1, "--skip-pruned"], (digests("digest", run[0])[0], None)),
    ]:
        assert digests(verb, "store", out, *flags) == expected, out
        if verb == "pull":
            assert digests(verb, "store", out, *flags) == expected, f"{out}, up to date"


def test_other_verbs_give_no_digest_that_they_did_not_check(cli, run):
    assert cli.json("verify", "store", "--step", 1)["checkpoint_digest"] is None
    assert cli.json("restore", "store", "one", "--tensors", "layers.0.*")["weights_digest"] is None
    made = cli.json("diff", run[0], run[1], "-o", "delta")["checkpoint_digest"]
    assert cli.json("patch", run[0], "delta", "-o", "new")["checkpoint_digest"] == made is not None
    assert (
        cli.json("patch", run[0], "delta", "-o", "fast", "--verify", "checksum")["checkpoint_digest"] is None
    )
